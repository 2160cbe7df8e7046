/* What the vector functions share. They are written once for float32 and float64, and are as C has
 * them at NaN, the infinities, denormals and signed zeros. docs/cpu.md gives their errors.
 *
 * Each type that a kernel needs has a copy of this and of the files that follow, under BITS. */
#ifndef BY_TYPE
#define BY_TYPE(for_32, for_64) (BITS == 32 ? (REAL)(for_32) : (REAL)(for_64))
#define FOR_REAL(name) JOIN(name##_f, BITS)
#define REAL JOIN(f, BITS)
#define REALS JOIN(REAL, v)
#define UNSIGNED JOIN(JOIN(u, BITS), v)
#define SIGNED JOIN(JOIN(i, BITS), v)
#define MANTISSA (BITS == 32 ? 23 : 52)
#define BIAS (BITS == 32 ? 127 : 1023)
#define S(x) FOR_REAL(splat)(x)
#define INF __builtin_inff()
#define NOT_A_NUMBER __builtin_nanf("")
/* Adding this leaves a number rounded to an integer, in the low bits. */
#define ROUNDER BY_TYPE(0x1.8p23, 0x1.8p52)
/* The high part is short, so its products with exponents are exact. */
#define LN2_HIGH BY_TYPE(0x1.62ep-1, 0x1.62e42fefa4p-1)
#define LN2_LOW BY_TYPE(0x1.0bfbe8p-15, -0x1.8432a1b0e2634p-43)
#define LOG2_E ((REAL)0x1.71547652b82fep0)

#define MULTIPLY_ADD FOR_REAL(fma)
#define SELECT FOR_REAL(select)
#define LESS FOR_REAL(lt)
#define EQUAL FOR_REAL(eq)
/* Both keep a NaN in `x`. */
#define AT_MOST(x, limit) FOR_REAL(lesser)(S(limit), x)
#define AT_LEAST(x, limit) FOR_REAL(greater)(S(limit), x)
#define SIGN_OF(x) ((UNSIGNED)(x) & (UNSIGNED)S(-0.0))
#define MAGNITUDE(x) ((REALS)((UNSIGNED)(x) & ~(UNSIGNED)S(-0.0)))
#define TIMES_SIGN(x, other) ((REALS)((UNSIGNED)(x) ^ SIGN_OF(other)))
#define WITH_SIGN(x, other) TIMES_SIGN(MAGNITUDE(x), other)
#define TERMS(name) ((const REAL[]){JOIN(name##_TERMS_, BITS)})
#define POLYNOMIAL(name, x) FOR_REAL(polynomial)(x, TERMS(name), sizeof TERMS(name) / sizeof(REAL))
#define LESS_PRODUCT FOR_REAL(less_product)
#define SCALE FOR_REAL(scale)
#endif

/* Horner's rule. A long one takes its high terms by Estrin's scheme, which has less latency. */
INLINE REALS FOR_REAL(polynomial)(REALS x, const REAL *terms, int count) {
    int low = count < 6 ? count - 1 : 2;
    REALS sums[20], power = x;
    _Pragma("GCC unroll 20") for (int i = 0; i < count; i++) sums[i] = S(terms[i]);
    _Pragma("GCC unroll 5") for (int step = 1; step < count - low; step *= 2) {
        _Pragma("GCC unroll 10") for (int i = low; i + step < count; i += 2 * step) sums[i] =
            MULTIPLY_ADD(sums[i + step], power, sums[i]);
        power *= power;
    }
    REALS sum = sums[low];
    _Pragma("GCC unroll 4") for (int i = low - 1; i >= 0; i--) sum = MULTIPLY_ADD(sum, x, sums[i]);
    return sum;
}

/* c - a * b, without rounding the product. Where there is no FMA, that takes Dekker's split. */
INLINE REALS LESS_PRODUCT(REALS c, REALS a, REALS b) {
#ifdef FUSES
    return MULTIPLY_ADD(-a, b, c);
#else
    REALS u = a * BY_TYPE(0x1p12 + 1, 0x1p27 + 1), v = b * BY_TYPE(0x1p12 + 1, 0x1p27 + 1);
    REALS a_high = u - (u - a), a_low = a - a_high, b_high = v - (v - b), b_low = b - b_high;
    REALS product = a * b;
    return c - product -
           (a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low);
#endif
}

#if !defined HAS_SCALE || BITS > WORD_BITS
/* x * 2^n, in two steps so that the result may be denormal. */
INLINE REALS SCALE(REALS x, REALS n) {
    UNSIGNED biased = (UNSIGNED)(n + (ROUNDER + 2 * BIAS)), half = biased >> 1 << MANTISSA;
    return x * (REALS)half * (REALS)((biased << MANTISSA) - half);
}
#endif

INLINE REALS FOR_REAL(hypot)(REALS x, REALS y) {
    REALS a = MAGNITUDE(x), b = MAGNITUDE(y), larger = FOR_REAL(greater)(a, b);
    REALS scale =
        SELECT(LESS(larger, S(BY_TYPE(0x1p-50, 0x1p-400))), S(BY_TYPE(0x1p100, 0x1p700)), S(1));
    scale = SELECT(LESS(S(BY_TYPE(0x1p50, 0x1p400)), larger), S(BY_TYPE(0x1p-80, 0x1p-600)), scale);
    REALS inverse = (REALS)((UNSIGNED)S(1) * 2 - (UNSIGNED)scale), u = a * scale, v = b * scale;
    REALS result = FOR_REAL(sqrt)(MULTIPLY_ADD(u, u, v * v)) * inverse;
    return SELECT(EQUAL(a, S(INF)) | EQUAL(b, S(INF)), S(INF), result);
}

/* Has the C library compute the lanes of `m`, which are rare. */
#define BY_LIBRARY(result, m, call)                                                                \
    if (__builtin_expect(bits_of(m) != 0, 0)) {                                                    \
        REALS lanes = result;                                                                      \
        FOR_LANES_OF(m) lanes[lane] = call;                                                        \
        result = lanes;                                                                            \
    }

/* C's fmod. A quotient that was rounded up leaves a negative rest, which is exact too. */
OUTLINE REALS FOR_REAL(rem)(REALS x, REALS y) {
    REALS a = MAGNITUDE(x), b = MAGNITUDE(y), quotient = FOR_REAL(trunc)(a / b);
    REALS rest = LESS_PRODUCT(a, quotient, b);
    REALS result = WITH_SIGN(SELECT(LESS(rest, S(0)), rest + b, rest), x);
#ifdef FUSES
    mask is_hard = (LESS(quotient, S(ROUNDER)) & EQUAL(rest, rest)) ^ ALL_LANES;
#else
    mask is_hard = ALL_LANES;
#endif
    BY_LIBRARY(result, is_hard,
               BY_TYPE(__builtin_fmodf(x[lane], y[lane]), __builtin_fmod(x[lane], y[lane])))
    return result;
}
