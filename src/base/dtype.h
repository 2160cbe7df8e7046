/* Properties of the data types, and scalar values. */
#ifndef KILN_BASE_DTYPE_H
#define KILN_BASE_DTYPE_H

#include <kiln/core.h>

/* The real types, which are those that kernels hold. */
enum { KILN_DTYPE_COUNT = KILN_F8_E5M2 + 1 };

static inline bool kiln_dtype_is_valid(kiln_dtype t) { return (unsigned)t <= KILN_C128; }
static inline bool kiln_dtype_is_complex(kiln_dtype t) { return t >= KILN_C64; }
static inline bool kiln_dtype_is_float(kiln_dtype t) { return t >= KILN_F16 && t < KILN_C64; }
/* A float, or complex. */
static inline bool kiln_dtype_is_inexact(kiln_dtype t) { return t >= KILN_F16; }
/* The type of a complex type's parts. Any other is its own. */
static inline kiln_dtype kiln_part_type(kiln_dtype t) {
    return t == KILN_C64 ? KILN_F32 : t == KILN_C128 ? KILN_F64 : t;
}
static inline bool kiln_dtype_is_half(kiln_dtype t) { return t == KILN_F16 || t == KILN_BF16; }
static inline bool kiln_dtype_is_float8(kiln_dtype t) {
    return t == KILN_F8_E4M3FN || t == KILN_F8_E5M2;
}
/* A float that is held as its bits, and computed with in float32. */
static inline bool kiln_dtype_is_narrow(kiln_dtype t) {
    return kiln_dtype_is_half(t) || kiln_dtype_is_float8(t);
}
static inline bool kiln_dtype_is_signed(kiln_dtype t) { return t >= KILN_I8 && t <= KILN_I64; }
static inline bool kiln_dtype_is_unsigned(kiln_dtype t) { return t >= KILN_U8 && t <= KILN_U64; }
static inline bool kiln_dtype_is_integer(kiln_dtype t) { return t >= KILN_I8 && t <= KILN_U64; }

/* "f32", "bf16", "u8", "bool". */
const char *kiln_dtype_short_name(kiln_dtype dtype);

/* One value of a known type, as its bit pattern. Signed integers are sign-extended to 64 bits and
 * all else is zero-extended; a bool is 0 or 1. For a complex type it is the real part of a value
 * with no imaginary one. */
typedef uint64_t kiln_bits;

/* Wraps an integer, or truncates a bit pattern, to the width of `dtype`. */
kiln_bits kiln_bits_wrap(kiln_dtype dtype, uint64_t bits);
/* Floats round to nearest even; integers truncate and saturate, and NaN gives 0. */
kiln_bits kiln_bits_from_double(kiln_dtype dtype, double value);
double kiln_bits_to_double(kiln_dtype dtype, kiln_bits bits);
/* A cast. Floats convert as above, integers wrap, and any non-zero value becomes true. */
kiln_bits kiln_bits_convert(kiln_dtype to, kiln_dtype from, kiln_bits bits);

/* The smallest and largest values of the type. For floats they are the infinities, if it has any.
 */
kiln_bits kiln_bits_lowest(kiln_dtype dtype);
kiln_bits kiln_bits_highest(kiln_dtype dtype);

/* The address need not be aligned. */
kiln_bits kiln_bits_load(kiln_dtype dtype, const void *address);
void kiln_bits_store(kiln_dtype dtype, void *address, kiln_bits bits);

#endif
