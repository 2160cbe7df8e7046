/* The table of data types, and conversions between their values. */
#include "base/dtype.h"

#include <math.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "values are stored low byte first");

static const struct {
    const char *name, *short_name;
    size_t size;
} dtypes[KILN_DTYPE_COUNT] = {
    [KILN_BOOL] = {"bool", "bool", 1},     [KILN_I8] = {"int8", "i8", 1},
    [KILN_I16] = {"int16", "i16", 2},      [KILN_I32] = {"int32", "i32", 4},
    [KILN_I64] = {"int64", "i64", 8},      [KILN_U8] = {"uint8", "u8", 1},
    [KILN_U16] = {"uint16", "u16", 2},     [KILN_U32] = {"uint32", "u32", 4},
    [KILN_U64] = {"uint64", "u64", 8},     [KILN_F16] = {"float16", "f16", 2},
    [KILN_BF16] = {"bfloat16", "bf16", 2}, [KILN_F32] = {"float32", "f32", 4},
    [KILN_F64] = {"float64", "f64", 8},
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
    for (int i = 0; name && i < KILN_DTYPE_COUNT; i++) {
        if (strcmp(name, dtypes[i].name) == 0 || strcmp(name, dtypes[i].short_name) == 0) {
            *dtype = (kiln_dtype)i;
            return KILN_OK;
        }
    }
    return kiln_fail(KILN_E_TYPE,
                     "unknown data type '%s'; the types are bool, i8 to i64, u8 to u64, f16, bf16, "
                     "f32 and f64",
                     name ? name : "");
}

kiln_bits kiln_bits_wrap(kiln_dtype dtype, uint64_t bits) {
    if (dtype == KILN_BOOL) return bits & 1;
    unsigned spare = 64 - 8 * (unsigned)dtypes[dtype].size;
    return kiln_dtype_is_signed(dtype) ? (uint64_t)((int64_t)(bits << spare) >> spare)
                                       : bits << spare >> spare;
}

/* The two half types differ only in how many bits their exponents have. */
static int mantissa_bits(kiln_dtype half) { return half == KILN_F16 ? 10 : 7; }
static int exponent_bias(kiln_dtype half) { return half == KILN_F16 ? 15 : 127; }

static kiln_bits half_from_double(kiln_dtype half, double value) {
    int mantissa = mantissa_bits(half), bias = exponent_bias(half);
    kiln_bits sign = signbit(value) ? 0x8000 : 0, infinity = (kiln_bits)(2 * bias + 1) << mantissa;
    if (isnan(value)) return sign | infinity | (kiln_bits)1 << (mantissa - 1);
    if (isinf(value)) return sign | infinity;
    int exponent = value == 0 ? 1 - bias : ilogb(value);
    if (exponent < 1 - bias) exponent = 1 - bias;
    /* The implicit leading bit, and any carry from rounding, overflow into the exponent field. */
    kiln_bits bits = ((kiln_bits)(exponent + bias - 1) << mantissa) +
                     (kiln_bits)rint(ldexp(fabs(value), mantissa - exponent));
    return sign | (bits < infinity ? bits : infinity);
}

static double half_to_double(kiln_dtype half, kiln_bits bits) {
    int mantissa = mantissa_bits(half), bias = exponent_bias(half);
    int field = (int)(bits & 0x7fff) >> mantissa, fraction = (int)bits & ((1 << mantissa) - 1);
    double magnitude = field == 2 * bias + 1 ? (fraction ? NAN : INFINITY)
                       : field == 0          ? ldexp(fraction, 1 - bias - mantissa)
                                    : ldexp(fraction + (1 << mantissa), field - bias - mantissa);
    return bits & 0x8000 ? -magnitude : magnitude;
}

static kiln_bits float_bits(float value) { return kiln_bits_load(KILN_F32, &value); }

kiln_bits kiln_bits_from_double(kiln_dtype dtype, double value) {
    if (dtype == KILN_F64) return kiln_bits_load(KILN_F64, &value);
    if (dtype == KILN_F32) return float_bits((float)value);
    if (kiln_dtype_is_half(dtype)) return half_from_double(dtype, value);
    if (dtype == KILN_BOOL) return value != 0;
    if (isnan(value)) return 0;
    kiln_bits lowest = kiln_bits_lowest(dtype), highest = kiln_bits_highest(dtype);
    if (value <= (double)(int64_t)lowest) return lowest;
    if (value >= (double)highest) return highest;
    return value < 0 ? (kiln_bits)(int64_t)value : (kiln_bits)value;
}

double kiln_bits_to_double(kiln_dtype dtype, kiln_bits bits) {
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
    if (kiln_dtype_is_half(dtype)) return half_to_double(dtype, bits);
    return kiln_dtype_is_signed(dtype) ? (double)(int64_t)bits : (double)bits;
}

kiln_bits kiln_bits_convert(kiln_dtype to, kiln_dtype from, kiln_bits bits) {
    if (to == from) return bits;
    if (kiln_dtype_is_float(from))
        return kiln_bits_from_double(to, kiln_bits_to_double(from, bits));
    if (to == KILN_BOOL) return bits != 0;
    if (kiln_dtype_is_integer(to)) return kiln_bits_wrap(to, bits);
    if (to == KILN_F64) return kiln_bits_from_double(to, kiln_bits_to_double(from, bits));
    /* Straight to float32, since a double in between would round 64-bit integers twice. Half
     * types go through float32, as they do on every device. */
    float value = kiln_dtype_is_signed(from) ? (float)(int64_t)bits : (float)bits;
    return kiln_bits_from_double(to, value);
}

kiln_bits kiln_bits_lowest(kiln_dtype dtype) {
    if (kiln_dtype_is_float(dtype)) return kiln_bits_from_double(dtype, -INFINITY);
    return kiln_dtype_is_signed(dtype) ? ~kiln_bits_highest(dtype) : 0;
}

kiln_bits kiln_bits_highest(kiln_dtype dtype) {
    if (kiln_dtype_is_float(dtype)) return kiln_bits_from_double(dtype, INFINITY);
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
