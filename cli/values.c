/* Decoding and encoding single elements. */
#include "values.h"

#include "command.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A float16 is a float32 with 13 fewer bits of significand, and an exponent lower by 112. */
enum { HALF_SHIFT = 13, HALF_REBIAS = 112 << 10, HALF_SIGN = 0x8000, HALF_INFINITY = 0x7c00 };

typedef union element {
    uint64_t u64;
    int64_t i64;
    uint32_t u32;
    float f32;
    double f64;
} element;

int cli_significand_bits(kiln_dtype dtype) {
    static const int bits[] = {[KILN_F16] = 11, [KILN_BF16] = 8,      [KILN_F32] = 24,
                               [KILN_F64] = 53, [KILN_F8_E4M3FN] = 4, [KILN_F8_E5M2] = 3};
    return bits[dtype];
}

static double decode_half(uint32_t bits) {
    uint32_t magnitude = bits & ~(uint32_t)HALF_SIGN;
    double value = (element){.u32 = magnitude << HALF_SHIFT}.f32 * 0x1p112;
    if (magnitude >= HALF_INFINITY) value = magnitude == HALF_INFINITY ? INFINITY : NAN;
    return bits & HALF_SIGN ? -value : value;
}

double cli_element(kiln_dtype dtype, const void *data, size_t position) {
    size_t size = kiln_dtype_size(dtype), unused_bits = 64 - 8 * size;
    element raw = {0};
    memcpy(&raw, (const char *)data + position * size, size);
    switch (dtype) {
    case KILN_F64: return raw.f64;
    case KILN_F32: return raw.f32;
    case KILN_BF16: return (element){.u32 = raw.u32 << 16}.f32;
    case KILN_F16: return decode_half(raw.u32);
    case KILN_F8_E5M2: return decode_half(raw.u32 << 8);
    case KILN_F8_E4M3FN: /* whose bias is lower by 8 */
        if ((raw.u32 & 0x7f) == 0x7f) return NAN;
        return 256 * decode_half((raw.u32 & 0x80) << 8 | (raw.u32 & 0x7f) << 7);
    case KILN_I8:
    case KILN_I16:
    case KILN_I32:
    case KILN_I64: return (double)((element){.u64 = raw.u64 << unused_bits}.i64 >> unused_bits);
    default: return (double)raw.u64;
    }
}

void cli_set_element(kiln_dtype dtype, void *data, size_t position, double value) {
    element raw = {.f32 = (float)value};
    if (dtype == KILN_F64) raw.f64 = value;
    if (dtype == KILN_BF16) raw.u32 >>= 16;
    if (dtype == KILN_F16 && value != 0) {
        uint32_t magnitude = (element){.f32 = fabsf(raw.f32)}.u32;
        raw.u32 = ((magnitude >> HALF_SHIFT) - HALF_REBIAS) | (value < 0 ? HALF_SIGN : 0);
    }
    size_t size = kiln_dtype_size(dtype);
    memcpy((char *)data + position * size, &raw, size);
}

void *cli_read(kiln_tensor *tensor) {
    if (!tensor) return NULL;
    size_t count = (size_t)kiln_tensor_size(tensor);
    size_t size = kiln_dtype_size(kiln_tensor_dtype(tensor));
    void *data = cli_allocate(count, size);
    if (data && kiln_read(tensor, data, count * size) == KILN_OK) return data;
    free(data);
    return NULL;
}

double *cli_read_doubles(kiln_tensor *tensor) {
    size_t count = (size_t)kiln_tensor_size(tensor);
    kiln_dtype dtype = kiln_tensor_dtype(tensor);
    void *data = cli_read(tensor);
    double *values = data ? cli_allocate(count, sizeof *values) : NULL;
    for (size_t i = 0; values && i < count; i++) values[i] = cli_element(dtype, data, i);
    free(data);
    return values;
}
