/* Distributions, from the graph's random bits. */
#include "ops/creation.h"

#include "graph/random.h"
#include "ops/layers.h"

#include <inttypes.h>
#include <math.h>

static kiln_status check_floats(const char *operation, const kiln_device *device, kiln_dtype *dtype,
                                const kiln_shape *shape) {
    KILN_TRY(kiln_check_new_tensor(operation, device, dtype, KILN_F32, shape));
    if (kiln_dtype_is_float(*dtype)) return KILN_OK;
    return kiln_fail(KILN_E_TYPE, "%s: needs a float type, not %s", operation,
                     kiln_dtype_name(*dtype));
}

static kiln_dtype working_type(kiln_dtype dtype) { return dtype == KILN_F64 ? KILN_F64 : KILN_F32; }

/* In [0, 1), with only as many bits as the type's significand, so that none rounds up to 1. */
static kiln_tensor *uniform(kiln_device *device, kiln_dtype dtype, const kiln_shape *shape) {
    static const int digits[KILN_DTYPE_COUNT] = {
        [KILN_F16] = 11, [KILN_BF16] = 8,      [KILN_F32] = 24,
        [KILN_F64] = 53, [KILN_F8_E4M3FN] = 4, [KILN_F8_E5M2] = 3};
    bool wide = dtype == KILN_F64;
    kiln_tensor *bits =
        kiln_graph_random(device, wide ? KILN_U64 : KILN_U32, shape, kiln_random_draw());
    bits = kiln_map_int(KILN_OP_SHR, bits, (wide ? 64 : 32) - digits[dtype]);
    /* Processors convert signed integers faster than unsigned ones. */
    kiln_tensor *whole =
        kiln_cast(kiln_cast(bits, wide ? KILN_I64 : KILN_I32), working_type(dtype));
    return kiln_cast(kiln_map_number(KILN_OP_MUL, whole, ldexp(1, -digits[dtype])), dtype);
}

kiln_tensor *kiln_rand(kiln_device *device, kiln_dtype dtype, kiln_shape shape) {
    if (check_floats("rand", device, &dtype, &shape)) return NULL;
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope, uniform(device, dtype, &shape));
}

kiln_tensor *kiln_dropout(kiln_tensor *x, double p) {
    if (kiln_check_tensor("dropout", x)) return NULL;
    if (!(p >= 0 && p <= 1))
        return KILN_REFUSE(KILN_E_ARGUMENT, "dropout: p must be from 0 to 1, not %g", p);
    kiln_scope scope = kiln_scope_open();
    kiln_dtype dtype = kiln_layer_type(kiln_tensor_dtype(x));
    if (p == 0) return kiln_finish_distinct(scope, kiln_cast(x, dtype), x);
    kiln_tensor *is_dropped =
        kiln_map_number(KILN_OP_LT, uniform(kiln_tensor_device(x), KILN_F32, kiln_shape_of(x)), p);
    kiln_tensor *kept = kiln_map_number(KILN_OP_MUL, kiln_layer_input(x), p < 1 ? 1 / (1 - p) : 0);
    return kiln_finish(scope, kiln_cast(kiln_select(is_dropped, kiln_like(kept, 0), kept), dtype));
}

/* The Box-Muller transform. */
kiln_tensor *kiln_randn(kiln_device *device, kiln_dtype dtype, kiln_shape shape) {
    if (check_floats("randn", device, &dtype, &shape)) return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *tail = uniform(device, working_type(dtype), &shape);
    kiln_tensor *angle = uniform(device, working_type(dtype), &shape);
    kiln_tensor *logarithm =
        kiln_map1(KILN_OP_LOG, kiln_map2(KILN_OP_SUB, kiln_like(tail, 1), tail));
    kiln_tensor *radius = kiln_map1(KILN_OP_SQRT, kiln_map_number(KILN_OP_MUL, logarithm, -2));
    kiln_tensor *cosine = kiln_map1(KILN_OP_COS, kiln_map_number(KILN_OP_MUL, angle, 2 * M_PI));
    return kiln_finish(scope, kiln_cast(kiln_map2(KILN_OP_MUL, radius, cosine), dtype));
}

static kiln_tensor *with_bits(kiln_op op, kiln_tensor *x, uint64_t value) {
    return kiln_map_int(op, x, (int64_t)value);
}

/* The high 64 bits of x * factor, from products of 32-bit halves. */
static kiln_tensor *multiply_high(kiln_tensor *x, uint64_t factor) {
    kiln_tensor *low = with_bits(KILN_OP_AND, x, UINT32_MAX), *high = with_bits(KILN_OP_SHR, x, 32);
    kiln_tensor *carry = with_bits(KILN_OP_SHR, with_bits(KILN_OP_MUL, low, (uint32_t)factor), 32);
    kiln_tensor *a = kiln_map2(KILN_OP_ADD, with_bits(KILN_OP_MUL, high, (uint32_t)factor), carry);
    kiln_tensor *b = kiln_map2(KILN_OP_ADD, with_bits(KILN_OP_MUL, low, factor >> 32),
                               with_bits(KILN_OP_AND, a, UINT32_MAX));
    carry = kiln_map2(KILN_OP_ADD, with_bits(KILN_OP_SHR, a, 32), with_bits(KILN_OP_SHR, b, 32));
    return kiln_map2(KILN_OP_ADD, with_bits(KILN_OP_MUL, high, factor >> 32), carry);
}

/* floor(range * fraction), for the 128-bit binary fraction with these two words. */
static kiln_tensor *scale_fraction(kiln_tensor *high, kiln_tensor *low, uint64_t range) {
    kiln_tensor *middle = with_bits(KILN_OP_MUL, high, range);
    kiln_tensor *sum = kiln_map2(KILN_OP_ADD, middle, multiply_high(low, range));
    kiln_tensor *carry = kiln_cast(kiln_map2(KILN_OP_LT, sum, middle), KILN_U64);
    return kiln_map2(KILN_OP_ADD, multiply_high(high, range), carry);
}

/* Block number `block` of the stream whose block 0 is `first`. */
static kiln_tensor *later_words(const kiln_tensor *first, kiln_bits key, int block) {
    if (!first) return NULL;
    kiln_tensor *blocks = kiln_graph_random(kiln_tensor_device(first), KILN_U64,
                                            &KILN_SHAPE(block + 1, kiln_tensor_size(first)), key);
    return kiln_reshaped(kiln_narrowed(blocks, 0, block, 1), kiln_shape_of(first));
}

/* Uniform uint64s below `range`, where 0 stands for 2^64.
 *
 * This is rejection sampling with one retry: a word is used modulo `range` unless it is past the
 * last whole multiple of `range`. No value's probability is off by more than 2^-64 of itself. A
 * range of up to 2^32 seldom retries, so one more word is enough for that; a larger one takes two.
 * All words come from one draw, so the range does not affect later random tensors. */
static kiln_tensor *below(kiln_device *device, const kiln_shape *shape, uint64_t range) {
    kiln_bits key = kiln_random_draw();
    kiln_tensor *first = kiln_graph_random(device, KILN_U64, shape, key);
    if ((range & (range - 1)) == 0) return with_bits(KILN_OP_AND, first, range - 1);
    kiln_tensor *second = later_words(first, key, 1);
    kiln_tensor *retry = range > UINT32_MAX
                             ? scale_fraction(second, later_words(first, key, 2), range)
                             : multiply_high(second, range);
    return kiln_select(with_bits(KILN_OP_LT, first, UINT64_MAX / range * range),
                       with_bits(KILN_OP_REM, first, range), retry);
}

static kiln_status read_bound(kiln_tensor *bound, kiln_dtype dtype, kiln_bits *bits) {
    if (!bound) return kiln_earlier_failure();
    if (!kiln_is_scalar(bound) || !kiln_dtype_is_integer(kiln_tensor_dtype(bound)) ||
        !kiln_graph_is_constant(bound, bits))
        return kiln_fail(KILN_E_TYPE, "randint: the bounds must be integer scalars");
    return kiln_convert_value("randint", dtype, kiln_tensor_dtype(bound), bits);
}

kiln_tensor *kiln_randint_inclusive(kiln_device *device, kiln_dtype dtype, kiln_shape shape,
                                    kiln_tensor *first, kiln_tensor *last) {
    if (kiln_check_new_tensor("randint", device, &dtype, KILN_I64, &shape)) return NULL;
    if (!kiln_dtype_is_integer(dtype))
        return KILN_REFUSE(KILN_E_TYPE, "randint: needs an integer type, not %s",
                           kiln_dtype_name(dtype));
    kiln_bits low = 0, high = 0;
    if (read_bound(first, dtype, &low) || read_bound(last, dtype, &high)) return NULL;
    if (kiln_dtype_is_signed(dtype) ? (int64_t)low > (int64_t)high : low > high)
        return KILN_REFUSE(KILN_E_ARGUMENT, "randint: the first value is above the last");
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *values = with_bits(KILN_OP_ADD, below(device, &shape, high - low + 1), low);
    return kiln_finish(scope, kiln_cast(values, dtype));
}

kiln_tensor *kiln_randint(kiln_device *device, kiln_dtype dtype, kiln_shape shape, int64_t low,
                          int64_t high) {
    if (!device) return NULL;
    if (low >= high)
        return KILN_REFUSE(KILN_E_ARGUMENT,
                           "randint: the range [%" PRId64 ", %" PRId64 ") is empty", low, high);
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope, kiln_randint_inclusive(device, dtype, shape, kiln_scalar_int(low),
                                                     kiln_scalar_int(high - 1)));
}

kiln_tensor *kiln_kaiming_uniform(kiln_device *device, kiln_dtype dtype, kiln_shape shape,
                                  double slope) {
    if (check_floats("kaiming_uniform", device, &dtype, &shape)) return NULL;
    double fan_in = shape.rank ? (double)kiln_stride_of(&shape, 0) : 1;
    double bound = sqrt(6 / ((1 + slope * slope) * fan_in));
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *centred =
        kiln_map_number(KILN_OP_SUB, uniform(device, working_type(dtype), &shape), 0.5);
    return kiln_finish(scope, kiln_cast(kiln_map_number(KILN_OP_MUL, centred, 2 * bound), dtype));
}
