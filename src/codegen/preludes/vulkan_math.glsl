/* The functions of <math.h>, which Vulkan lacks or computes too roughly. This text is given once for
 * each float type, as R with so many BITS. Each result is within a few units in the last place, and
 * is as C has it at NaN, the infinities and signed zeros. */
#if BITS == 32
#define R float
#define BY_TYPE(narrow, wide) (narrow)
bool has_sign(R x) { return floatBitsToInt(x) < 0; }
/* Not by and, or and two masks, which LLVM 15 under lavapipe can merge wrongly on AVX-512. */
R with_sign(R x, bool negative) { return uintBitsToFloat(floatBitsToUint(x) + (has_sign(x) != negative ? 0x80000000u : 0u)); }
R upper_half(R x) { return uintBitsToFloat(floatBitsToUint(x) & 0xfffff000u); }
#define POWER_OF_TWO(n) intBitsToFloat((n + 127) << 23)

/* Two words of zeros, then the bits of 2 / pi. */
const uint two_over_pi[40] = uint[](
    0x00000000u, 0x00000000u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u,
    0x3c439041u, 0xfe5163abu, 0xdebbc561u, 0xb7246e3au, 0x424dd2e0u, 0x06492eeau, 0x09d1921cu,
    0xfe1deb1cu, 0xb129a73eu, 0xe88235f5u, 0x2ebb4484u, 0xe99c7026u, 0xb45f7e41u, 0x3991d639u,
    0x835339f4u, 0x9c845f8bu, 0xbdf9283bu, 0x1ff897ffu, 0xde05980fu, 0xef2f118bu, 0x5a0a6d1fu,
    0x6d367ecfu, 0x27cb09b7u, 0x4f463f66u, 0x9e5fea2du, 0x7527bac7u, 0xebe5f17bu, 0x3d0739f7u,
    0x8a5292eau, 0x6bfb5fb1u, 0x1f8d5d08u, 0x56033046u, 0xfc7b6babu);
#else
#define R double
#define BY_TYPE(narrow, wide) (wide)
bool has_sign(R x) { return int(unpackDouble2x32(x).y) < 0; }
R with_sign(R x, bool negative) { return packDouble2x32(unpackDouble2x32(x) & uvec2(~0u, 0x7fffffffu) | uvec2(0, negative ? 0x80000000u : 0u)); }
R upper_half(R x) { return packDouble2x32(unpackDouble2x32(x) & uvec2(0xf8000000u, ~0u)); }
#define POWER_OF_TWO(n) packDouble2x32(uvec2(0, (n + 1023) << 20))
#endif

#define INF R(uintBitsToFloat(0x7f800000u))
#define NOT_A_NUMBER R(uintBitsToFloat(0x7fc00000u))
#define PI R(3.14159265358979323846LF)
#define LN2 R(0.69314718055994530942LF)
#define LN2_HIGH R(BY_TYPE(0.693359375LF, 0.693147180369123816490LF))
#define LN2_LOW R(BY_TYPE(-2.12194440054690583e-4LF, 1.90821492927058770002e-10LF))
#define LOG2_E R(1.44269504088896340736LF)
#define BEYOND_EXP R(BY_TYPE(110, 760))

R kiln_copysign(R x, R y) { return with_sign(x, has_sign(y)); }

/* x * 2^n, in two steps so that the result may be subnormal. */
R scale(R x, int n) {
    const int first = n >> 1, second = n - first;
    precise R y = x * POWER_OF_TWO(first) * POWER_OF_TWO(second);
    return y;
}

/* Gives m, where x = m * 2^e and m is from 0.5 to below 1, for x above 0. */
R split(R x, out int e) {
    const bool is_small = x < R(1e-30);
    const R m = frexp(is_small ? scale(x, 64) : x, e);
    if (is_small) e -= 64;
    return m;
}

/* For |r| up to ln(2) / 2. */
R small_expm1(R r) {
    R p = 1;
    [[unroll]] for (int i = BY_TYPE(8, 14); i > 2; i--) p = fma(p * r, R(1) / R(i), R(1));
    return fma(r * r, p * 0.5, r);
}

/* Gives p, where exp(high + low) = (1 + p) * 2^n. */
R split_exp(R high, R low, out int n) {
    const R whole = kiln_rint((high + low) * LOG2_E);
    precise R r = (high - whole * LN2_HIGH) + (low - whole * LN2_LOW);
    n = int(whole);
    return small_expm1(r);
}

/* exp(x) * 2^shift */
R scaled_exp(R x, int shift) {
    int n;
    const R p = split_exp(clamp(x, -BEYOND_EXP, BEYOND_EXP), R(0), n);
    return isnan(x) ? x : scale(p + 1, n + shift);
}

R kiln_exp(R x) { return scaled_exp(x, 0); }

R kiln_exp2(R x) {
    precise R clamped = clamp(x, -1.5 * BEYOND_EXP, 1.5 * BEYOND_EXP), whole = kiln_rint(clamped), r = clamped - whole;
    return isnan(x) ? x : scale(small_expm1(r * LN2) + 1, int(whole));
}

R kiln_expm1(R x) {
    if (abs(x) > 40 || isnan(x)) return kiln_exp(x) - 1;
    int n;
    precise R p = split_exp(x, R(0), n), power = POWER_OF_TWO(n), y = power * p + (power - 1);
    return kiln_copysign(y, x);
}

R kiln_tanh(R x) {
    const R t = kiln_expm1(min(abs(x + x), R(39)));
    return isnan(x) ? x : kiln_copysign(kiln_divide(t, t + 2), x);
}

R kiln_sinh(R x) {
    if (abs(x) > 20) return kiln_copysign(scaled_exp(abs(x), -1), x);
    const R t = kiln_expm1(abs(x));
    return kiln_copysign(0.5 * (t + kiln_divide(t, t + 1)), x);
}

R kiln_cosh(R x) {
    const R h = scaled_exp(abs(x), -1);
    return abs(x) > 20 ? h : h + kiln_divide(R(0.25), h);
}

/* Gives f, where x = (1 + f) * 2^e and 1 + f is within a factor of sqrt(2) of 1. */
R split_log(R x, out int e) {
    R m = split(x, e);
    if (m < 0.70710678) m += m, e--;
    return m - 1;
}

/* Gives t, where log((1 + s) / (1 - s)) = 2 * s + s * t. */
R log_tail(R s) {
    R t = 0;
    [[unroll]] for (int i = BY_TYPE(13, 25); i > 1; i -= 2) t = (t + R(2) / R(i)) * (s * s);
    return t;
}

/* log(x) * factor, where high + low is log(2) * factor. */
R scaled_log(R x, R factor, R high, R low) {
    if (isnan(x) || x <= 0 || isinf(x)) return x == 0 ? -INF : x < 0 ? NOT_A_NUMBER : x;
    int e;
    precise R f = split_log(x, e), s = kiln_divide(f, 2 + f);
    precise R y = e * high + ((f - s * (f - log_tail(s))) * factor + e * low);
    return y;
}

R kiln_log(R x) { return scaled_log(x, R(1), LN2_HIGH, LN2_LOW); }
R kiln_log2(R x) { return scaled_log(x, LOG2_E, R(1), R(0)); }
R kiln_log10(R x) { return scaled_log(x, R(0.43429448190325182765LF), R(0.30078125LF), R(2.4874566398119521374e-4LF)); }

R kiln_log1p(R x) {
    precise R u = 1 + x, lost = x - (u - 1);
    return u == 1 ? x : u == 0 || isinf(u) ? kiln_log(u) : kiln_log(u) + lost / u;
}

R kiln_asinh(R x) {
    const R a = abs(x);
    return kiln_copysign(a > 1e9 ? kiln_log(a) + LN2 : kiln_log1p(a + kiln_divide(a * a, 1 + kiln_sqrt(1 + a * a))), x);
}

R kiln_acosh(R x) {
    const R t = x - 1;
    return x < 1 ? NOT_A_NUMBER : x > 1e9 ? kiln_log(x) + LN2 : kiln_log1p(t + kiln_sqrt(t * (t + 2)));
}

R kiln_atanh(R x) {
    const R a = abs(x);
    return a > 1 ? NOT_A_NUMBER : kiln_copysign(a == 1 ? INF : 0.5 * kiln_log1p(kiln_divide(a + a, 1 - a)), x);
}

/* a^y for finite a above 0. The exponent multiplies the logarithm's error, so that is kept in two parts,
 * of which the first is short enough to be multiplied exactly. */
R positive_power(R a, R y) {
    int e, n;
    precise R f = split_log(a, e), s = kiln_divide(f, 2 + f), s_high = upper_half(s), f_high = upper_half(f);
    precise R s_low = (((f - 2 * s_high) - s_high * f_high) - s_high * (f - f_high)) / (2 + f);
    precise R rest = 2 * s_low + s * log_tail(s) + e * LN2_LOW;
    precise R high = upper_half(e * LN2_HIGH + 2 * s_high + rest), low = ((e * LN2_HIGH - high) + 2 * s_high) + rest;
    if (abs(y * high) > BEYOND_EXP) return y * high > 0 ? INF : R(0);
    precise R y_high = upper_half(y), p = split_exp(y_high * high, (y - y_high) * high + y * low, n);
    const R result = scale(p + 1, n);
    return kiln_trunc(a) == a && kiln_trunc(y) == y && y > 0 ? kiln_rint(result) : result;
}

R kiln_pow(R x, R y) {
    const R a = abs(x);
    if (y == 0 || x == 1 || a == 1 && isinf(y)) return 1;
    if (isnan(x) || isnan(y) || x < 0 && !isinf(x) && kiln_trunc(y) != y) return NOT_A_NUMBER;
    const R size = a == 0 || isinf(a) || isinf(y) ? (a > 1 == y > 0 ? INF : R(0)) : positive_power(a, y);
    return with_sign(size, has_sign(x) && kiln_trunc(y) == y && kiln_trunc(y * 0.5) != y * 0.5);
}

/* Each step takes away a multiple that is within a factor of two, which is exact. */
R kiln_fmod(R x, R y) {
    if (isnan(x) || isnan(y) || isinf(x) || y == 0) return NOT_A_NUMBER;
    precise R rest = abs(x);
    int e;
    const R m = split(abs(y), e);
    while (rest >= abs(y)) {
        const R own = split(rest, e);
        rest -= scale(m, own < m ? e - 1 : e);
    }
    return kiln_copysign(rest, x);
}

R kiln_hypot(R x, R y) {
    if (isinf(x) || isinf(y)) return INF;
    if (isnan(x) || isnan(y) || x == 0 || y == 0) return abs(x) + abs(y);
    int e;
    split(max(abs(x), abs(y)), e);
    const R a = scale(x, -e), b = scale(y, -e);
    return scale(kiln_sqrt(a * a + b * b), e);
}

/* Gives r, where a = r + quarters * pi / 2, modulo 2 pi. The mantissa is multiplied, as an integer, by
 * just those bits of 2 / pi that can matter. */
R reduce_angle(R a, out uint quarters) {
    quarters = 0;
    if (a < 0.78) return a;
    const int words = BY_TYPE(3, 6), digits = BY_TYPE(24, 53);
    int e;
    precise R whole = scale(split(a, e), digits), upper = kiln_floor(whole * (1.0 / 4294967296.0));
    const uint m[2] = uint[](uint(whole - upper * 4294967296.0), uint(upper));
    const int first = e - digits + 62;
    uint product[words];
    [[unroll]] for (int i = 0; i < words; i++) product[i] = 0;
    [[unroll]] for (int part = 0; part < BY_TYPE(1, 2); part++) {
        uint carry = 0;
        [[unroll]] for (int i = words - 1; i >= part; i--) {
            const int at = (first >> 5) + i;
            uint high, low, over, more;
            umulExtended(two_over_pi[at] << (first & 31) | two_over_pi[at + 1] >> 1 >> (31 - (first & 31)), m[part], high, low);
            product[i - part] = uaddCarry(uaddCarry(low, carry, over), product[i - part], more);
            carry = high + over + more;
        }
    }
    quarters = (product[0] + 0x20000000u) >> 30;
    product[0] -= quarters << 30;
    const bool is_negative = int(product[0]) < 0;
    R r = 0;
    [[unroll]] for (int i = words - 1; i >= 0; i--) r = r * (1.0 / 4294967296.0) + R(is_negative ? ~product[i] : product[i]);
    return with_sign(r * (PI / 2147483648.0), is_negative);
}

/* sin(r + quarters * pi / 2), for |r| up to pi / 4. */
R shifted_sin(R r, uint quarters) {
    const bool is_cosine = (quarters & 1u) != 0;
    R p = 1;
    [[unroll]] for (int i = BY_TYPE(10, 18); i > 2; i -= 2)
        p = 1 - p * (r * r) * (is_cosine ? R(1) / R(i * (i - 1)) : R(1) / R(i * (i + 1)));
    const R y = is_cosine ? 1 - 0.5 * p * (r * r) : r - r * (p * (r * r) * (R(1) / R(6)));
    return (quarters & 2u) != 0 ? -y : y;
}

R kiln_sin(R x) {
    if (isinf(x) || isnan(x)) return NOT_A_NUMBER;
    uint quarters;
    const R r = reduce_angle(abs(x), quarters), y = shifted_sin(r, quarters);
    return with_sign(y, y < 0 != has_sign(x));
}

R kiln_cos(R x) {
    if (isinf(x) || isnan(x)) return NOT_A_NUMBER;
    uint quarters;
    const R r = reduce_angle(abs(x), quarters);
    return shifted_sin(r, quarters + 1);
}

R kiln_tan(R x) { return kiln_divide(kiln_sin(x), kiln_cos(x)); }

R kiln_atan2(R y, R x) {
    if (isnan(x) || isnan(y)) return NOT_A_NUMBER;
    const R a = abs(y), b = abs(x);
    const R ratio = a == 0 ? R(0) : a == b ? R(1) : kiln_divide(min(a, b), max(a, b));
    const R t = ratio > 0.42 ? kiln_divide(ratio - 1, ratio + 1) : ratio;
    R p = 0;
    [[unroll]] for (int i = BY_TYPE(21, 45); i > 1; i -= 2) p = (R(1) / R(i) - p) * (t * t);
    R angle = t - t * p;
    if (ratio > 0.42) angle += PI / 4;
    if (a > b) angle = PI / 2 - angle;
    return kiln_copysign(has_sign(x) ? PI - angle : angle, y);
}

R kiln_atan(R x) { return kiln_atan2(x, R(1)); }
R kiln_asin(R x) { return abs(x) > 1 ? NOT_A_NUMBER : kiln_atan2(x, kiln_sqrt((1 - x) * (1 + x))); }
R kiln_acos(R x) { return abs(x) > 1 ? NOT_A_NUMBER : kiln_atan2(kiln_sqrt((1 - x) * (1 + x)), x); }

R kiln_erf(R x) {
    const R a = min(abs(x), R(6)), z = a * a;
    R p = 0;
    if (a < 1) {
        [[unroll]] for (int i = BY_TYPE(10, 19); i > 0; i--) p = (p + R(1) / R(2 * i + 1)) * z * (R(-1) / R(i));
        return kiln_copysign(a + a * (R(0.12837916709551257390LF) + p * R(1.12837916709551257390LF)), x);
    }
#if BITS == 32
    /* A fit of log(erfc(b)), as this function is hot in neural networks. */
    const float b = min(a, 4.0);
    p = (((-1.41338387e-05 * b + 0.000352332165) * b - 0.00376466033) * b + 0.0240255091) * b - 0.106549107;
    p = kiln_exp(((p * b - 0.634958327) * b - 0.128697157) * b - b);
#else
    /* Laplace's continued fraction for erfc. */
    for (int i = 200; i > 0; i--) p = (0.5 * i) / (a + p);
    p = kiln_exp(-z) / (a + p) * R(0.56418958354775628695LF);
#endif
    return isnan(x) ? x : kiln_copysign(1 - p, x);
}

#undef R
#undef BITS
#undef BY_TYPE
#undef POWER_OF_TWO
