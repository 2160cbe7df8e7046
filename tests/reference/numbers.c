/* The reference's types: their ranges, rounding, promotion and casts. */
#include "reference/reference.h"

#include <float.h>

int ref_digits(kiln_dtype dtype) {
    switch (dtype) {
    case KILN_BOOL: return 1;
    case KILN_F16: return 11;
    case KILN_BF16: return 8;
    case KILN_F32: return 24;
    case KILN_F64: return 53;
    default: return 8 * (int)kiln_dtype_size(dtype) - kiln_dtype_is_signed(dtype);
    }
}

ref_number ref_highest(kiln_dtype dtype) {
    switch (dtype) {
    case KILN_F16: return 65504;
    case KILN_BF16: return 0x1.fep127;
    case KILN_F32: return FLT_MAX;
    case KILN_F64: return DBL_MAX;
    default: return (ref_number)(UINT64_MAX >> (64 - ref_digits(dtype)));
    }
}

ref_number ref_lowest(kiln_dtype dtype) {
    if (kiln_dtype_is_float(dtype)) return -ref_highest(dtype);
    return kiln_dtype_is_signed(dtype) ? -ref_highest(dtype) - 1 : 0;
}

uint64_t ref_bits(ref_number whole) {
    return whole < 0 ? (uint64_t)(int64_t)whole : (uint64_t)whole;
}

ref_number ref_wrap(kiln_dtype dtype, uint64_t bits) {
    switch (dtype) {
    case KILN_BOOL: return bits != 0;
    case KILN_I8: return (int8_t)bits;
    case KILN_I16: return (int16_t)bits;
    case KILN_I32: return (int32_t)bits;
    case KILN_I64: return (int64_t)bits;
    case KILN_U8: return (uint8_t)bits;
    case KILN_U16: return (uint16_t)bits;
    case KILN_U32: return (uint32_t)bits;
    default: return bits;
    }
}

ref_number ref_round(kiln_dtype dtype, ref_number value) {
    if (dtype == KILN_BOOL) return value != 0;
    if (dtype == KILN_F64) return (double)value;
    if (dtype == KILN_F32) return (float)value;
    if (!kiln_dtype_is_half(dtype)) return ref_wrap(dtype, ref_bits(value));
    double wide = (double)value;
    if (wide == 0 || !isfinite(wide)) return wide;
    int exponent = (int)kiln_most(ilogb(wide), dtype == KILN_F16 ? -14 : -126);
    double unit = ldexp(1, exponent + 1 - ref_digits(dtype)), rounded = rint(wide / unit) * unit;
    return fabs(rounded) > ref_highest(dtype) ? copysign(INFINITY, wide) : rounded;
}

ref_element ref_between(kiln_dtype dtype, ref_number value, ref_number low, ref_number high) {
    if (low == high) return (ref_element){.value = ref_round(dtype, value)};
    value = ref_round(dtype, value);
    low = ref_round(dtype, low);
    high = ref_round(dtype, high);
    if (low == high) return (ref_element){.value = value};
    if (!kiln_dtype_is_float(dtype) || !isfinite(low) || !isfinite(high) || !isfinite(value))
        return REF_UNKNOWN;
    return (ref_element){.value = value, .slack = (double)fmaxl(value - low, high - value)};
}

static bool holds(kiln_dtype wide, kiln_dtype narrow) {
    if (kiln_dtype_is_float(narrow) && !kiln_dtype_is_float(wide)) return false;
    return ref_digits(wide) >= ref_digits(narrow) && ref_highest(wide) >= ref_highest(narrow) &&
           ref_lowest(wide) <= ref_lowest(narrow);
}

kiln_dtype ref_promote(kiln_dtype a, kiln_dtype b) {
    static const kiln_dtype by_size[] = {KILN_BOOL, KILN_U8,  KILN_I8,   KILN_U16,
                                         KILN_I16,  KILN_U32, KILN_I32,  KILN_U64,
                                         KILN_I64,  KILN_F16, KILN_BF16, KILN_F32};
    for (size_t i = 0; i < KILN_LENGTH(by_size); i++)
        if (holds(by_size[i], a) && holds(by_size[i], b)) return by_size[i];
    return KILN_F64;
}

kiln_dtype ref_working_type(kiln_dtype dtype) { return dtype == KILN_F64 ? KILN_F64 : KILN_F32; }

/* The rule of kiln_astype(): saturate to a wide integer type, and wrap from there. */
static ref_number truncated(kiln_dtype to, ref_number value) {
    kiln_dtype through = to == KILN_I32 || kiln_dtype_size(to) < 4 ? KILN_I32 : KILN_I64;
    ref_number highest = ref_highest(to == KILN_U64 ? to : through);
    return isnan(value) ? 0 : fminl(fmaxl(truncl(value), ref_lowest(through)), highest);
}

static ref_element converted(kiln_dtype to, kiln_dtype from, ref_element x) {
    if (isinf(x.slack)) return x;
    if (!kiln_dtype_is_float(from))
        return (ref_element){.value =
                                 ref_round(to, kiln_dtype_is_half(to) ? (float)x.value : x.value)};
    ref_number low = x.value - x.slack, high = x.value + x.slack;
    if (to == KILN_BOOL)
        return x.slack > 0 && low <= 0 && high >= 0 ? REF_UNKNOWN
                                                    : (ref_element){.value = x.value != 0};
    if (!kiln_dtype_is_float(to))
        return truncated(to, low) != truncated(to, high)
                   ? REF_UNKNOWN
                   : (ref_element){.value = ref_round(to, truncated(to, x.value))};
    ref_element result = x.slack > 0 ? ref_between(to, x.value, low, high)
                                     : (ref_element){.value = ref_round(to, x.value)};
    result.rounding = x.rounding;
    return result;
}

ref_array *ref_astype(ref_array *x, kiln_dtype dtype) {
    if (!x || x->dtype == dtype) return x;
    ref_array *result = ref_zeros(dtype, x->shape);
    for (int64_t i = 0; i < x->size; i++)
        result->elements[i] = converted(dtype, x->dtype, x->elements[i]);
    return result;
}
