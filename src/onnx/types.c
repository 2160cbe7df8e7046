/* ONNX's element types. The integers of 2 and 4 bits are held in 8, and the small floats that Kiln
 * lacks in bfloat16, which has all their values. */
#include "onnx/model.h"

#include <inttypes.h>
#include <math.h>

/* By ONNX's codes. Those that are missing, which are strings and complex numbers, have no name and
 * the dtype 0. */
/* clang-format off */
static const onnx_type types[] = {
    [1] = {.dtype = KILN_F32}, {.dtype = KILN_U8}, {.dtype = KILN_I8}, {.dtype = KILN_U16},
    {.dtype = KILN_I16}, {.dtype = KILN_I32}, {.dtype = KILN_I64},
    [9] = {.dtype = KILN_BOOL}, {.dtype = KILN_F16}, {.dtype = KILN_F64}, {.dtype = KILN_U32},
    {.dtype = KILN_U64},
    [16] = {.dtype = KILN_BF16},
    {NULL, KILN_F8_E4M3FN, 0, 3, 7, 448, true, true},
    {"float8_e4m3fnuz", KILN_BF16, 8, 3, 8, 240, true},
    {NULL, KILN_F8_E5M2, 0, 2, 15, 57344, true, true},
    {"float8_e5m2fnuz", KILN_BF16, 8, 2, 16, 57344, true},
    {"uint4", KILN_U8, 4},
    {"int4", KILN_I8, 4},
    {"float4_e2m1fn", KILN_BF16, 4, 1, 1, 6, false, true},
    {"float8_e8m0fnu", KILN_BF16, 8, 0, 127, 0x1p127, true},
    {"uint2", KILN_U8, 2},
    {"int2", KILN_I8, 2},
    {"float6_e2m3fn", KILN_BF16, 6, 3, 1, 7.5, false, true},
    {"float6_e3m2fn", KILN_BF16, 6, 2, 3, 28, false, true},
};
/* clang-format on */

static bool exists(int64_t code) {
    return code == KILN_ONNX__TENSOR_PROTO__DATA_TYPE__BOOL ||
           (code >= 0 && code < (int64_t)KILN_LENGTH(types) && types[code].dtype);
}

const onnx_type *kiln_onnx_type(int64_t code) {
    if (exists(code)) return &types[code];
    kiln_fail(KILN_E_UNAVAILABLE,
              "ONNX's type %" PRId64 " is not supported: a model has no strings or complex numbers",
              code);
    return NULL;
}

kiln_dtype kiln_onnx_dtype(int64_t code) {
    const onnx_type *type = kiln_onnx_type(code);
    if (type && type->name) kiln_fail(KILN_E_TYPE, "its result cannot be of %s", type->name);
    return type && !type->name ? type->dtype : KILN_AUTO;
}

const onnx_type *kiln_onnx_type_of(kiln_dtype dtype, const onnx_type *narrow) {
    for (int64_t code = 0; code < (int64_t)KILN_LENGTH(types) && !narrow; code++)
        if (exists(code) && !types[code].name && types[code].dtype == dtype) return &types[code];
    return narrow;
}

/* Without a negative zero, its bits stand for NaN. With no mantissa there is no sign or zero. */
static float decoded(const onnx_type *type, unsigned bits) {
    if (!type->mantissa_bits) return bits == UINT8_MAX ? NAN : ldexpf(1, (int)bits - type->bias);
    unsigned sign = 1u << (type->bits - 1), one = 1u << type->mantissa_bits;
    if (bits == sign && !type->has_negative_zero) return NAN;
    int exponent = (int)((bits & ~sign) >> type->mantissa_bits);
    float size = ldexpf((float)(bits % one + (exponent ? one : 0)),
                        (exponent ? exponent : 1) - type->bias - type->mantissa_bits);
    return bits & sign ? -size : size;
}

void *kiln_onnx_unpack(const onnx_type *type, const unsigned char *packed, size_t count,
                       int spacing) {
    uint16_t meanings[256];
    unsigned mask = (1u << type->bits) - 1;
    for (unsigned bits = 0; bits <= mask; bits++) {
        bool is_negative = type->dtype == KILN_I8 && bits > mask / 2;
        meanings[bits] = (uint16_t)(is_negative ? bits | ~mask : bits);
        if (type->dtype == KILN_BF16)
            memcpy(&meanings[bits], (const char *)&(float){decoded(type, bits)} + 2, 2);
    }
    size_t size = kiln_dtype_size(type->dtype);
    unsigned char *elements = kiln_allocate(count, size);
    for (size_t i = 0, at = 0; i < count && elements; i++, at += (size_t)spacing) {
        unsigned word =
            packed[at / 8] | (at % 8 + (size_t)type->bits > 8 ? packed[at / 8 + 1] << 8 : 0);
        uint16_t meaning = meanings[word >> at % 8 & mask];
        elements[i * size] = (unsigned char)meaning;
        if (size == 2) elements[i * size + 1] = (unsigned char)(meaning >> 8);
    }
    return elements;
}

/* Integers wrap. The standard leaves a float that is out of range undefined, and its tests have 0.
 */
static kiln_tensor *as_small_integer(kiln_tensor *x, const onnx_type *type) {
    kiln_tensor *spare = kiln_scalar_int(8 - type->bits);
    kiln_tensor *y = kiln_shift_right(kiln_shift_left(kiln_astype(x, type->dtype), spare), spare);
    if (kiln_tensor_dtype(x) < KILN_F16) return y;
    return kiln_where(kiln_equal(y, kiln_trunc(kiln_astype(x, KILN_F32))), y, kiln_scalar_int(0));
}

/* To the nearest multiple of the spacing at x's own exponent, or at the subnormals'. */
static kiln_tensor *rounded(kiln_tensor *x, const onnx_type *type) {
    enum { EXPONENT_BITS = 0x7f800000 };
    kiln_tensor *power = kiln_bitcast(
        kiln_bitwise_and(kiln_bitcast(x, KILN_I32), kiln_scalar_int(EXPONENT_BITS)), KILN_F32);
    kiln_tensor *spacing = kiln_mul(
        kiln_clip(power, kiln_scalar(ldexp(1, 1 - type->bias)), kiln_scalar(type->largest * 2)),
        kiln_scalar(ldexp(1, -type->mantissa_bits)));
    return kiln_mul(kiln_round(kiln_div(x, spacing)), spacing);
}

static kiln_tensor *as_small_float(kiln_tensor *x, const onnx_type *type, bool saturates) {
    x = kiln_astype(x, KILN_F32);
    kiln_tensor *largest = kiln_scalar(type->largest);
    if (saturates || !type->has_nan) x = kiln_clip(x, kiln_scalar(-type->largest), largest);
    if (!type->name && (saturates || type->dtype == KILN_F8_E5M2)) return x;
    x = rounded(x, type);
    if (!type->has_negative_zero) x = kiln_where(kiln_equal(x, kiln_scalar(0)), kiln_scalar(0), x);
    return kiln_where(kiln_less_equal(kiln_abs(x), largest), x,
                      kiln_scalar(type->has_nan ? NAN : -0.0));
}

kiln_tensor *kiln_onnx_cast(kiln_tensor *x, const onnx_type *type, bool saturates) {
    if (!type) return NULL;
    if (type->largest) x = as_small_float(x, type, saturates);
    return type->name && !type->largest ? as_small_integer(x, type) : kiln_astype(x, type->dtype);
}
