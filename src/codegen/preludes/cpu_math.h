/* Exponentials, logarithms, and the functions that are made from them. */
#define SPLIT_EXP FOR_REAL(split_exp)
/* Beyond these, exp() is infinite and zero. */
#define EXP_LARGEST BY_TYPE(90, 711)
#define EXP_SMALLEST BY_TYPE(-104, -746)

/* For |r| up to ln(2) / 2. */
INLINE REALS FOR_REAL(small_expm1)(REALS r) { return MULTIPLY_ADD(r * r, POLYNOMIAL(EXP, r), r); }

INLINE REALS FOR_REAL(nearest_power)(REALS x) {
    return MULTIPLY_ADD(x, S(LOG2_E), S(ROUNDER)) - ROUNDER;
}

/* Gives p and n, where exp(x) = (1 + p) * 2^n. */
INLINE REALS SPLIT_EXP(REALS x, REALS *n) {
    *n = FOR_REAL(nearest_power)(x);
    return FOR_REAL(small_expm1)(MULTIPLY_ADD(*n, S(-LN2_LOW), MULTIPLY_ADD(*n, S(-LN2_HIGH), x)));
}

/* Results of zero are selected and not computed, since an underflow is slow. */
INLINE REALS FOR_REAL(exp)(REALS x) {
    mask vanishes = LESS(x, S(EXP_SMALLEST));
    REALS n, p = SPLIT_EXP(SELECT(vanishes, S(0), AT_MOST(x, EXP_LARGEST)), &n);
    return SELECT(vanishes, S(0), SCALE(p + 1, n));
}

INLINE REALS FOR_REAL(exp2)(REALS x) {
    mask vanishes = LESS(x, S(-BIAS - MANTISSA - 1));
    x = SELECT(vanishes, S(0), AT_MOST(x, BIAS + 2));
    REALS n = x + ROUNDER - ROUNDER;
    return SELECT(vanishes, S(0),
                  SCALE(FOR_REAL(small_expm1)((x - n) * (LN2_HIGH + LN2_LOW)) + 1, n));
}

/* For n from 1 - BIAS to BIAS. */
INLINE REALS FOR_REAL(power_of_two)(REALS n) {
    return (REALS)((UNSIGNED)(n + (ROUNDER + BIAS)) << MANTISSA);
}

INLINE REALS FOR_REAL(expm1)(REALS x) {
    REALS n, p = SPLIT_EXP(AT_LEAST(AT_MOST(x, EXP_LARGEST), -40), &n);
    REALS inverse = FOR_REAL(power_of_two)(-AT_MOST(n, 60));
    return WITH_SIGN(SCALE(p + (1 - inverse), n), x);
}

INLINE REALS FOR_REAL(tanh)(REALS x) {
    REALS n, p = SPLIT_EXP(AT_MOST(MAGNITUDE(x + x), 40), &n);
    REALS power = FOR_REAL(power_of_two)(n), t = MULTIPLY_ADD(power, p, power - 1);
    return TIMES_SIGN(t / (t + 2), x);
}

/* (exp|x| + sign * exp(-|x|)) / 2, with 2^n taken out so that nothing overflows early. */
INLINE REALS FOR_REAL(hyperbolic)(REALS x, REAL sign) {
    REALS n, p = SPLIT_EXP(AT_MOST(MAGNITUDE(x), EXP_LARGEST), &n);
    REALS ratio = FOR_REAL(power_of_two)(AT_MOST(n, 30) * -2) * sign;
    return SCALE((1 + ratio) + MULTIPLY_ADD(-ratio, p / (1 + p), p), n - 1);
}

INLINE REALS FOR_REAL(sinh)(REALS x) { return TIMES_SIGN(FOR_REAL(hyperbolic)(x, -1), x); }
INLINE REALS FOR_REAL(cosh)(REALS x) { return FOR_REAL(hyperbolic)(x, 1); }

INLINE REALS FOR_REAL(erf)(REALS x) {
    REALS a = AT_MOST(MAGNITUDE(x), BY_TYPE(4, 6)),
          small = MULTIPLY_ADD(POLYNOMIAL(ERF, a * a), a, a);
    REALS n, p = SPLIT_EXP(POLYNOMIAL(ERFC, a - 1), &n), power = FOR_REAL(power_of_two)(n);
    return TIMES_SIGN(SELECT(LESS(a, S(1)), small, 1 - MULTIPLY_ADD(power, p, power)), x);
}

/* Gives f and e, where x = (1 + f) * 2^e and 1 + f is within a factor of sqrt(2) of 1. */
INLINE REALS FOR_REAL(split_log)(REALS x, REALS *e) {
    mask is_denormal = LESS(x, S(BY_TYPE(0x1p-126, 0x1p-1022)));
    UNSIGNED bits = (UNSIGNED)SELECT(is_denormal, x * BY_TYPE(0x1p24, 0x1p54), x);
    UNSIGNED field = (bits + ((UNSIGNED)S(1) - (UNSIGNED)S(0.7071067811865476))) >> MANTISSA;
    *e = (REALS)(field + (UNSIGNED)S(ROUNDER)) -
         SELECT(is_denormal, S(ROUNDER + BIAS + BY_TYPE(24, 54)), S(ROUNDER + BIAS));
    return (REALS)(bits + (UNSIGNED)S(1) - (field << MANTISSA)) - 1;
}

/* log(1 + f) - f, by log(1 + f) = 2 atanh(s), where 2 s = f - s f. */
INLINE REALS FOR_REAL(log_beyond_linear)(REALS f) {
    REALS s = f / (f + 2), z = s * s;
    return s * MULTIPLY_ADD(z + z, POLYNOMIAL(ATANH, z), -f);
}

/* `result` where x is positive and finite, and elsewhere what any logarithm of x is. */
INLINE REALS FOR_REAL(finish_log)(REALS x, REALS result) {
    result = SELECT(LESS(x, S(INF)), result, x);
    result = SELECT(LESS(x, S(0)), S(NOT_A_NUMBER), result);
    return SELECT(EQUAL(x, S(0)), S(-INF), result);
}

INLINE REALS FOR_REAL(log_plus)(REALS x, REALS correction) {
    REALS e, f = FOR_REAL(split_log)(x, &e);
    REALS low = MULTIPLY_ADD(e, S(LN2_LOW), FOR_REAL(log_beyond_linear)(f) + correction);
    return FOR_REAL(finish_log)(x, MULTIPLY_ADD(e, S(LN2_HIGH), f + low));
}

INLINE REALS FOR_REAL(log)(REALS x) { return FOR_REAL(log_plus)(x, S(-0.0)); }

INLINE REALS FOR_REAL(log1p_plus)(REALS x, REALS more) {
    REALS sum = x + 1;
    return FOR_REAL(log_plus)(sum, (x - (sum - 1)) / sum + more);
}

INLINE REALS FOR_REAL(log1p)(REALS x) { return WITH_SIGN(FOR_REAL(log1p_plus)(x, S(-0.0)), x); }

INLINE REALS FOR_REAL(log2)(REALS x) {
    REALS e, f = FOR_REAL(split_log)(x, &e);
    REALS low = MULTIPLY_ADD(f, S(BY_TYPE(0x1.4ae0cp-26, 0x1.777d0ffda0d24p-56)),
                             FOR_REAL(log_beyond_linear)(f) * LOG2_E);
    return FOR_REAL(finish_log)(x, e + MULTIPLY_ADD(f, S(LOG2_E), low));
}

/* Only the last addition rounds by much, so that powers of ten give whole numbers. */
INLINE REALS FOR_REAL(log10)(REALS x) {
    const REAL log10_e = 0x1.bcb7b1526e50ep-2;
    REALS e, f = FOR_REAL(split_log)(x, &e);
    REALS low = MULTIPLY_ADD(f, S(BY_TYPE(-0x1.5b235ep-27, 0x1.95355baaafad3p-57)),
                             FOR_REAL(log_beyond_linear)(f) * log10_e);
    low = MULTIPLY_ADD(f, S(log10_e),
                       MULTIPLY_ADD(e, S(BY_TYPE(0x1.3509f8p-18, -0x1.80433b83b532ap-44)), low));
    return FOR_REAL(finish_log)(x, MULTIPLY_ADD(e, S(BY_TYPE(0x1.344p-2, 0x1.34413509f8p-2)), low));
}

/* log(1 + t) for a moderate `a`, and log(2 a) for a large one, whose square could overflow. */
INLINE REALS FOR_REAL(area)(REALS a, REALS t) {
    mask is_large = LESS(S(0x1p28), a);
    return FOR_REAL(log1p_plus)(SELECT(is_large, a - 1, t),
                                SELECT(is_large, S(LN2_HIGH + LN2_LOW), S(0)));
}

INLINE REALS FOR_REAL(asinh)(REALS x) {
    REALS a = MAGNITUDE(x), root = FOR_REAL(sqrt)(MULTIPLY_ADD(a, a, S(1)));
    return WITH_SIGN(FOR_REAL(area)(a, MULTIPLY_ADD(a, a / (1 + root), a)), x);
}

INLINE REALS FOR_REAL(acosh)(REALS x) {
    REALS t = x - 1, result = FOR_REAL(area)(x, t + FOR_REAL(sqrt)(MULTIPLY_ADD(t, t, t + t)));
    return SELECT(LESS(x, S(1)), S(NOT_A_NUMBER), result);
}

INLINE REALS FOR_REAL(atanh)(REALS x) {
    REALS a = MAGNITUDE(x);
    return WITH_SIGN(FOR_REAL(log1p_plus)((a + a) / (1 - a), S(0)) * (REAL)0.5, x);
}

/* log(a), as the result plus `*low`, to ten more bits: 2 (s + s^3 / 3 + ...), with each `_low`
 * holding what a rounding has lost. */
INLINE REALS FOR_REAL(long_log)(REALS a, REALS *low) {
    const REAL third = 1. / 3, third_low = BY_TYPE(-0x1.555556p-27, 0x1.5555555555555p-56);
    REALS e, f = FOR_REAL(split_log)(a, &e), d = f + 2, inverse = 1 / d, s = f * inverse;
    REALS s_low = MULTIPLY_ADD(-s, 2 - d + f, LESS_PRODUCT(f, s, d)) * inverse;
    REALS z = s * s, cube = z * s, w = cube * third;
    REALS cube_excess = MULTIPLY_ADD(LESS_PRODUCT(z, s, s), s, LESS_PRODUCT(cube, z, s));
    REALS w_low =
        MULTIPLY_ADD(cube, MULTIPLY_ADD(z, POLYNOMIAL(POW, z), S(third_low)),
                     MULTIPLY_ADD(cube_excess, S(-third), -LESS_PRODUCT(w, cube, S(third))));
    REALS half = s + w,
          half_low = s - half + w + MULTIPLY_ADD(s_low, MULTIPLY_ADD(z, z, z), s_low) + w_low;
    REALS whole = e * LN2_HIGH, high = MULTIPLY_ADD(half, S(2), whole);
    *low =
        MULTIPLY_ADD(half, S(2), whole - high) + MULTIPLY_ADD(e, S(LN2_LOW), half_low + half_low);
    return FOR_REAL(finish_log)(a, high);
}

/* The exponent multiplies the logarithm's error. Limiting it changes no result. */
OUTLINE REALS FOR_REAL(pow)(REALS x, REALS y) {
    REALS low, high = FOR_REAL(long_log)(MAGNITUDE(x), &low);
    REALS limited = AT_LEAST(AT_MOST(y, 0x1p70), -0x1p70), t = limited * high;
    REALS t_low = MULTIPLY_ADD(limited, low, -LESS_PRODUCT(t, limited, high));
    mask vanishes = LESS(t, S(EXP_SMALLEST - 1)), is_extreme = vanishes | LESS(S(EXP_LARGEST), t);
    t = SELECT(is_extreme, S(0), t), t_low = SELECT(is_extreme, S(0), t_low);
    REALS n = FOR_REAL(nearest_power)(t + t_low);
    REALS r = MULTIPLY_ADD(n, S(-LN2_HIGH), t) + MULTIPLY_ADD(n, S(-LN2_LOW), t_low);
    REALS result =
        SELECT(is_extreme, SELECT(vanishes, S(0), S(INF)), SCALE(FOR_REAL(small_expm1)(r) + 1, n));

    REALS half = y * (REAL)0.5;
    mask is_whole = EQUAL(FOR_REAL(trunc)(y), y), is_even = EQUAL(FOR_REAL(trunc)(half), half);
    result = SELECT(is_whole & ~is_even, TIMES_SIGN(result, x), result);
    result = SELECT(~is_whole & LESS(x, S(0)) & LESS(S(-INF), x), S(NOT_A_NUMBER), result);
    return SELECT(EQUAL(y, S(0)) | EQUAL(x, S(1)), S(1), result);
}
