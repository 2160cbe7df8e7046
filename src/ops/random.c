/* Distributions, from the graph's random bits. */
#include "ops/creation.h"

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

/* In [0, 1), with no more digits than the type has, so that none can round up to 1. */
static kiln_tensor *uniform(kiln_device *device, kiln_dtype dtype, const kiln_shape *shape) {
    static const int digits[KILN_DTYPE_COUNT] = {
        [KILN_F16] = 11, [KILN_BF16] = 8, [KILN_F32] = 24, [KILN_F64] = 53};
    bool wide = dtype == KILN_F64;
    kiln_tensor *bits = kiln_graph_random(device, wide ? KILN_U64 : KILN_U32, shape);
    bits = kiln_map_int(KILN_OP_SHR, bits, (wide ? 64 : 32) - digits[dtype]);
    /* Processors convert signed integers faster than unsigned ones. */
    kiln_tensor *whole =
        kiln_cast(kiln_cast(bits, wide ? KILN_I64 : KILN_I32), working_type(dtype));
    return kiln_cast(kiln_map_number(KILN_OP_MUL, whole, ldexp(1, -digits[dtype])), dtype);
}

kiln_tensor *kiln_rand(kiln_device *device, kiln_dtype dtype, kiln_shape shape) {
    if (check_floats("rand", device, &dtype, &shape)) return NULL;
    kiln_scope scope = kiln_scope_open();
    return kiln_scope_return(scope, uniform(device, dtype, &shape));
}

/* The Box-Muller transform. */
kiln_tensor *kiln_randn(kiln_device *device, kiln_dtype dtype, kiln_shape shape) {
    if (check_floats("randn", device, &dtype, &shape)) return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *tail = uniform(device, working_type(dtype), &shape);
    kiln_tensor *turn = uniform(device, working_type(dtype), &shape);
    kiln_tensor *logarithm =
        kiln_map1(KILN_OP_LOG, kiln_map2(KILN_OP_SUB, kiln_like(tail, 1), tail));
    kiln_tensor *radius = kiln_map1(KILN_OP_SQRT, kiln_map_number(KILN_OP_MUL, logarithm, -2));
    kiln_tensor *cosine = kiln_map1(KILN_OP_COS, kiln_map_number(KILN_OP_MUL, turn, 2 * M_PI));
    return kiln_scope_return(scope, kiln_cast(kiln_map2(KILN_OP_MUL, radius, cosine), dtype));
}

kiln_tensor *kiln_randint(kiln_device *device, kiln_dtype dtype, kiln_shape shape, int64_t low,
                          int64_t high) {
    if (kiln_check_new_tensor("randint", device, &dtype, KILN_I64, &shape)) return NULL;
    if (!kiln_dtype_is_integer(dtype))
        return KILN_REFUSE(KILN_E_TYPE, "randint: needs an integer type, not %s",
                           kiln_dtype_name(dtype));
    if (low >= high)
        return KILN_REFUSE(KILN_E_ARGUMENT,
                           "randint: the range [%" PRId64 ", %" PRId64 ") is empty", low, high);
    kiln_bits first = (kiln_bits)low, last = (kiln_bits)(high - 1);
    if (kiln_convert_value("randint", dtype, KILN_I64, &first) ||
        kiln_convert_value("randint", dtype, KILN_I64, &last))
        return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *bits = kiln_graph_random(device, KILN_U64, &shape);
    kiln_tensor *offset = kiln_map_int(KILN_OP_REM, bits, (int64_t)(last - first + 1));
    return kiln_scope_return(scope, kiln_cast(kiln_map_int(KILN_OP_ADD, offset, low), dtype));
}

kiln_tensor *kiln_kaiming_uniform(kiln_device *device, kiln_dtype dtype, kiln_shape shape,
                                  double slope) {
    if (check_floats("kaiming_uniform", device, &dtype, &shape)) return NULL;
    double fan_in = shape.rank ? (double)kiln_stride_of(&shape, 0) : 1;
    double bound = sqrt(6 / ((1 + slope * slope) * fan_in));
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *centred =
        kiln_map_number(KILN_OP_SUB, uniform(device, working_type(dtype), &shape), 0.5);
    return kiln_scope_return(scope,
                             kiln_cast(kiln_map_number(KILN_OP_MUL, centred, 2 * bound), dtype));
}
