/* NumPy 2's rules for types: promotion, scalars and casts. */
#include "ops/promotion.h"

#include "graph/quantized.h"

#include <inttypes.h>
#include <math.h>

static kiln_dtype wider(kiln_dtype a, kiln_dtype b) { return a > b ? a : b; }

kiln_dtype kiln_float_type_for(kiln_dtype dtype) {
    if (kiln_dtype_is_inexact(dtype)) return dtype;
    size_t size = kiln_dtype_size(dtype);
    return size == 1 ? KILN_F16 : size == 2 ? KILN_F32 : KILN_F64;
}

/* Relies on the order of kiln_dtype: bool, signed, unsigned and float, each from narrow to wide,
 * and then float8 and complex. */
kiln_dtype kiln_promote_types(kiln_dtype a, kiln_dtype b) {
    if (!kiln_dtype_is_valid(a) || !kiln_dtype_is_valid(b)) return KILN_AUTO;
    kiln_dtype low = a < b ? a : b, high = wider(a, b);
    if (low == high || low == KILN_BOOL) return high;
    if (kiln_dtype_is_complex(high))
        return kiln_complex_type(kiln_promote_types(kiln_part_type(low), kiln_part_type(high)));
    /* Either half type holds every float8. */
    if (kiln_dtype_is_float8(high))
        return kiln_dtype_is_half(low)
                   ? low
                   : kiln_promote_types(kiln_dtype_is_float8(low) ? KILN_F16 : low, KILN_F16);
    if (kiln_dtype_is_float(high)) {
        if (kiln_dtype_size(low) == 1) return high;
        return wider(wider(kiln_float_type_for(low), high), KILN_F32);
    }
    if (kiln_dtype_is_signed(low) == kiln_dtype_is_signed(high)) return high;
    return high == KILN_U64 ? KILN_F64 : wider(low, (kiln_dtype)(KILN_I16 + (high - KILN_U8)));
}

/* The type of Python's number of each kind, which also puts the kinds in order. */
static kiln_dtype kind_of(kiln_dtype dtype) {
    if (kiln_dtype_is_complex(dtype)) return KILN_C128;
    return kiln_dtype_is_float(dtype) ? KILN_F64 : kiln_dtype_is_integer(dtype) ? KILN_I64 : dtype;
}

kiln_dtype kiln_result_type(kiln_tensor *const *operands, size_t count) {
    if (!operands || count == 0) return KILN_AUTO;
    kiln_dtype plain = KILN_BOOL, floats = KILN_BOOL, scalars = KILN_BOOL;
    for (size_t i = 0; i < count; i++) {
        if (!operands[i]) return KILN_AUTO;
        kiln_dtype dtype = kiln_tensor_dtype(operands[i]);
        if (kiln_is_scalar(operands[i]))
            scalars = wider(scalars, kind_of(dtype));
        else if (kiln_dtype_is_inexact(dtype))
            floats = kiln_promote_types(floats, dtype);
        else
            plain = kiln_promote_types(plain, dtype);
    }
    if (floats == KILN_BOOL) return scalars > kind_of(plain) ? scalars : plain;
    /* Integers meet the float one by one, so that int8, uint8 and float16 give float16. */
    for (size_t i = 0; plain != KILN_BOOL && i < count; i++)
        if (!kiln_is_scalar(operands[i]))
            floats = kiln_promote_types(floats, kiln_tensor_dtype(operands[i]));
    return scalars == KILN_C128 ? kiln_promote_types(floats, KILN_C64) : floats;
}

static kiln_bits scalar_bits(kiln_tensor *scalar) {
    kiln_bits bits = 0;
    kiln_graph_is_constant(scalar, &bits);
    return bits;
}

double kiln_scalar_value(kiln_tensor *scalar) {
    if (kiln_is_complex(scalar)) return NAN;
    return kiln_bits_to_double(kiln_tensor_dtype(scalar), scalar_bits(scalar));
}

static int integer_beyond(kiln_dtype dtype, kiln_dtype from, kiln_bits bits) {
    if (kiln_dtype_is_signed(from) && (int64_t)bits < 0)
        return (int64_t)bits < (int64_t)kiln_bits_lowest(dtype) ? -1 : 0;
    return bits > kiln_bits_highest(dtype);
}

int kiln_scalar_beyond(kiln_tensor *x, kiln_dtype dtype) {
    kiln_dtype from = kiln_tensor_dtype(x);
    if (!kiln_is_scalar(x) || !kiln_dtype_is_integer(from) || !kiln_dtype_is_integer(dtype))
        return 0;
    return integer_beyond(dtype, from, scalar_bits(x));
}

static kiln_status check_float_fits(const char *operation, kiln_dtype to, double value) {
    double lowest = (double)(int64_t)kiln_bits_lowest(to);
    double end = ldexp(1, 8 * (int)kiln_dtype_size(to) - kiln_dtype_is_signed(to));
    if (trunc(value) >= lowest && value < end) return KILN_OK;
    return kiln_fail(isnan(value) ? KILN_E_ARGUMENT : KILN_E_OVERFLOW,
                     "%s: %.17g is out of range for %s", operation, value, kiln_dtype_name(to));
}

kiln_status kiln_convert_value(const char *operation, kiln_dtype to, kiln_dtype from,
                               kiln_bits *bits) {
    if (!kiln_dtype_is_integer(to) || kiln_dtype_is_float(from)) {
        double value = kiln_bits_to_double(from, *bits);
        if (kiln_dtype_is_integer(to)) KILN_TRY(check_float_fits(operation, to, value));
        *bits = kiln_bits_from_double(to, value);
        return KILN_OK;
    }
    int side = integer_beyond(to, from, *bits);
    if (side == 0) return KILN_OK;
    return kiln_fail(KILN_E_OVERFLOW, "%s: %s%" PRIu64 " is out of range for %s", operation,
                     side < 0 ? "-" : "", side < 0 ? -*bits : *bits, kiln_dtype_name(to));
}

/* The primitive cast saturates. NumPy's goes through a wider signed integer, so 300.0 and -1.0
 * become 44 and 255 as uint8. */
static kiln_tensor *cast_as_numpy(kiln_tensor *x, kiln_dtype to) {
    if (!kiln_dtype_is_float(kiln_tensor_dtype(x)) || !kiln_dtype_is_integer(to))
        return kiln_cast(x, to);
    kiln_dtype through = to == KILN_I32 || kiln_dtype_size(to) < 4 ? KILN_I32 : KILN_I64;
    kiln_tensor *wrapped = kiln_cast(kiln_cast(x, through), to);
    if (to != KILN_U64) return wrapped;
    return kiln_select(kiln_map_number(KILN_OP_LT, x, 0), wrapped, kiln_cast(x, to));
}

static kiln_tensor *complex_scalar_as(kiln_tensor *x, kiln_device *device, kiln_dtype dtype,
                                      const kiln_shape *shape) {
    kiln_bits bits[] = {x->node->scalar, (kiln_bits)*kiln_attributes(&x->node->operation)};
    kiln_dtype type = kiln_part_type(dtype);
    kiln_tensor *parts[2];
    for (int i = 0; i < 2; i++)
        parts[i] =
            kiln_graph_constant(device, type, shape, kiln_bits_convert(type, KILN_F64, bits[i]));
    return dtype == KILN_BOOL ? kiln_map2(KILN_OP_OR, parts[0], parts[1])
                              : kiln_graph_pair((kiln_parts){parts[0], parts[1]});
}

kiln_tensor *kiln_operand_as(const char *operation, kiln_tensor *x, kiln_device *device,
                             kiln_dtype dtype, const kiln_shape *shape) {
    if (kiln_is_complex(x) && !kiln_dtype_is_complex(dtype) && dtype != KILN_BOOL)
        return KILN_REFUSE(KILN_E_TYPE, "%s: cannot convert %s to %s; take the real part first",
                           operation, kiln_dtype_name(kiln_tensor_dtype(x)),
                           kiln_dtype_name(dtype));
    if (!kiln_is_scalar(x)) return kiln_broadcast(cast_as_numpy(x, dtype), shape);
    if (kiln_is_complex(x)) return complex_scalar_as(x, device, dtype, shape);
    kiln_bits bits = scalar_bits(x);
    if (kiln_convert_value(operation, dtype, kiln_tensor_dtype(x), &bits)) return NULL;
    return kiln_graph_constant(device, dtype, shape, bits);
}

kiln_tensor *kiln_astype(kiln_tensor *x, kiln_dtype dtype) {
    if (kiln_check_tensor("astype", x) || kiln_check_dtype("astype", dtype)) return NULL;
    kiln_scope scope = kiln_scope_open();
    return kiln_finish_distinct(
        scope, kiln_unquantized(kiln_operand_as("astype", x, x->device, dtype, &x->shape)), x);
}

kiln_tensor *kiln_bitcast(kiln_tensor *x, kiln_dtype dtype) {
    if (kiln_check_tensor("bitcast", x) || kiln_check_dtype("bitcast", dtype)) return NULL;
    kiln_dtype from = kiln_tensor_dtype(x);
    if (kiln_dtype_size(from) != kiln_dtype_size(dtype))
        return KILN_REFUSE(KILN_E_TYPE, "bitcast: %s and %s differ in size", kiln_dtype_name(from),
                           kiln_dtype_name(dtype));
    if (from == dtype || from == KILN_BOOL || dtype == KILN_BOOL) return kiln_astype(x, dtype);
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope, kiln_graph_map(KILN_OP_BITCAST, dtype, &x));
}
