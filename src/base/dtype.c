/* The table of data types, and conversions between their values. */
#include "base/dtype.h"

#include <math.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "values are stored low byte first");

static const struct {
    const char *name, *short_name;
    size_t size;
} dtypes[] = {
    [KILN_BOOL] = {"bool", "bool", 1},
    [KILN_I8] = {"int8", "i8", 1},
    [KILN_I16] = {"int16", "i16", 2},
    [KILN_I32] = {"int32", "i32", 4},
    [KILN_I64] = {"int64", "i64", 8},
    [KILN_U8] = {"uint8", "u8", 1},
    [KILN_U16] = {"uint16", "u16", 2},
    [KILN_U32] = {"uint32", "u32", 4},
    [KILN_U64] = {"uint64", "u64", 8},
    [KILN_F16] = {"float16", "f16", 2},
    [KILN_BF16] = {"bfloat16", "bf16", 2},
    [KILN_F32] = {"float32", "f32", 4},
    [KILN_F64] = {"float64", "f64", 8},
    [KILN_F8_E4M3FN] = {"float8_e4m3fn", "f8e4m3", 1},
    [KILN_F8_E5M2] = {"float8_e5m2", "f8e5m2", 1},
    [KILN_C64] = {"complex64", "c64", 8},
    [KILN_C128] = {"complex128", "c128", 16},
};

size_t kiln_dtype_size(kiln_dtype dtype) {
    return kiln_dtype_is_valid(dtype) ? dtypes[dtype].size : 0;
}

const char *kiln_dtype_name(kiln_dtype dtype) {
    return kiln_dtype_is_valid(dtype) ? dtypes[dtype].name : "no type";
}

const char *kiln_dtype_short_name(kiln_dtype dtype) {
    return kiln_dtype_is_valid(dtype) ? dtypes[dtype].short_name : "none";
}

kiln_status kiln_dtype_parse(const char *name, kiln_dtype *dtype) {
    for (int i = 0; name && kiln_dtype_is_valid(i); i++) {
        if (strcmp(name, dtypes[i].name) == 0 || strcmp(name, dtypes[i].short_name) == 0) {
            *dtype = (kiln_dtype)i;
            return KILN_OK;
        }
    }
    return kiln_fail(KILN_E_TYPE,
                     "unknown data type '%s'; the types are bool, i8 to i64, u8 to u64, f16, bf16, "
                     "f32, f64, f8e4m3, f8e5m2, c64 and c128",
                     name ? name : "");
}

kiln_bits kiln_bits_wrap(kiln_dtype dtype, uint64_t bits) {
    if (dtype == KILN_BOOL) return bits & 1;
    unsigned spare = 64 - 8 * (unsigned)dtypes[kiln_part_type(dtype)].size;
    return kiln_dtype_is_signed(dtype) ? (uint64_t)((int64_t)(bits << spare) >> spare)
                                       : bits << spare >> spare;
}

/* The floats narrower than float32. The last two fields are magnitudes, as bits. */
static const struct narrow_format {
    int mantissa, bias;
    kiln_bits sign, nan, overflow;
} narrow_formats[KILN_DTYPE_COUNT] = {
    [KILN_F16] = {10, 15, 0x8000, 0x7e00, 0x7c00},
    [KILN_BF16] = {7, 127, 0x8000, 0x7fc0, 0x7f80},
    [KILN_F8_E4M3FN] = {3, 7, 0x80, 0x7f, 0x7e},
    [KILN_F8_E5M2] = {2, 15, 0x80, 0x7f, 0x7c},
};

static kiln_bits narrow_from_double(kiln_dtype dtype, double value) {
    struct narrow_format f = narrow_formats[dtype];
    kiln_bits sign = signbit(value) ? f.sign : 0;
    if (!isfinite(value)) return sign | (isnan(value) ? f.nan : f.overflow);
    int exponent = value == 0 ? 1 - f.bias : ilogb(value);
    if (exponent < 1 - f.bias) exponent = 1 - f.bias;
    /* The implicit leading bit, and any carry from rounding, overflow into the exponent field. */
    kiln_bits bits = ((kiln_bits)(exponent + f.bias - 1) << f.mantissa) +
                     (kiln_bits)rint(ldexp(fabs(value), f.mantissa - exponent));
    return sign | (bits < f.overflow ? bits : f.overflow);
}

static double narrow_to_double(kiln_dtype dtype, kiln_bits bits) {
    struct narrow_format f = narrow_formats[dtype];
    kiln_bits size = bits & (f.sign - 1);
    int field = (int)size >> f.mantissa, fraction = (int)size & ((1 << f.mantissa) - 1);
    double magnitude = field ? ldexp(fraction + (1 << f.mantissa), field - f.bias - f.mantissa)
                             : ldexp(fraction, 1 - f.bias - f.mantissa);
    if (size == f.overflow && dtype != KILN_F8_E4M3FN) magnitude = INFINITY;
    if (size > f.overflow) magnitude = NAN;
    return bits & f.sign ? -magnitude : magnitude;
}

static kiln_bits float_bits(float value) { return kiln_bits_load(KILN_F32, &value); }

kiln_bits kiln_bits_from_double(kiln_dtype dtype, double value) {
    dtype = kiln_part_type(dtype);
    if (dtype == KILN_F64) return kiln_bits_load(KILN_F64, &value);
    if (dtype == KILN_F32) return float_bits((float)value);
    if (kiln_dtype_is_narrow(dtype)) return narrow_from_double(dtype, value);
    if (dtype == KILN_BOOL) return value != 0;
    if (isnan(value)) return 0;
    kiln_bits lowest = kiln_bits_lowest(dtype), highest = kiln_bits_highest(dtype);
    if (value <= (double)(int64_t)lowest) return lowest;
    if (value >= (double)highest) return highest;
    return value < 0 ? (kiln_bits)(int64_t)value : (kiln_bits)value;
}

double kiln_bits_to_double(kiln_dtype dtype, kiln_bits bits) {
    dtype = kiln_part_type(dtype);
    if (dtype == KILN_F32) {
        float value;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    if (dtype == KILN_F64) {
        double value;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    if (kiln_dtype_is_narrow(dtype)) return narrow_to_double(dtype, bits);
    return kiln_dtype_is_signed(dtype) ? (double)(int64_t)bits : (double)bits;
}

kiln_bits kiln_bits_convert(kiln_dtype to, kiln_dtype from, kiln_bits bits) {
    to = kiln_part_type(to), from = kiln_part_type(from);
    if (to == from) return bits;
    if (kiln_dtype_is_float(from))
        return kiln_bits_from_double(to, kiln_bits_to_double(from, bits));
    if (to == KILN_BOOL) return bits != 0;
    if (kiln_dtype_is_integer(to)) return kiln_bits_wrap(to, bits);
    if (to == KILN_F64) return kiln_bits_from_double(to, kiln_bits_to_double(from, bits));
    /* Straight to float32, since a double in between would round 64-bit integers twice. Narrow
     * floats go through float32, as they do on every device. */
    float value = kiln_dtype_is_signed(from) ? (float)(int64_t)bits : (float)bits;
    return kiln_bits_from_double(to, value);
}

kiln_bits kiln_bits_lowest(kiln_dtype dtype) {
    if (kiln_dtype_is_inexact(dtype)) return kiln_bits_from_double(dtype, -INFINITY);
    return kiln_dtype_is_signed(dtype) ? ~kiln_bits_highest(dtype) : 0;
}

kiln_bits kiln_bits_highest(kiln_dtype dtype) {
    if (kiln_dtype_is_inexact(dtype)) return kiln_bits_from_double(dtype, INFINITY);
    if (dtype == KILN_BOOL) return 1;
    return UINT64_MAX >> (64 - 8 * dtypes[dtype].size + kiln_dtype_is_signed(dtype));
}

kiln_bits kiln_bits_load(kiln_dtype dtype, const void *address) {
    uint64_t bits = 0;
    memcpy(&bits, address, dtypes[dtype].size);
    return dtype == KILN_BOOL ? bits != 0 : kiln_bits_wrap(dtype, bits);
}

void kiln_bits_store(kiln_dtype dtype, void *address, kiln_bits bits) {
    memcpy(address, &bits, dtypes[dtype].size);
}
