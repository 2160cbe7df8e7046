/* The circular functions and their inverses. */
#define HALF_PI ((REAL)0x1.921fb54442d18p0)
#define HALF_PI_LOW BY_TYPE(-0x1.777a5cp-25, 0x1.1a62633145c07p-54)
#define HALF_PI_LOWEST BY_TYPE(-0x1.ee59dap-50, -0x1.f1976b7ed8fbcp-110)

/* Takes whole quarter turns from |x|, by Cody and Waite's method, and gives the sine and the cosine
 * of the rest. Their number is in the low bits of the result. */
INLINE UNSIGNED FOR_REAL(quarter_turns)(REALS x, REALS *sine, REALS *cosine) {
    REALS a = MAGNITUDE(x), shifted = MULTIPLY_ADD(a, S(0.6366197723675814), S(ROUNDER)),
          n = shifted - ROUNDER;
    REALS rough = LESS_PRODUCT(a, n, S(HALF_PI)), second = n * HALF_PI_LOW, r = rough - second;
    REALS low = MULTIPLY_ADD(n, S(-HALF_PI_LOWEST), LESS_PRODUCT(second, n, S(HALF_PI_LOW)));
    REALS z = r * r;
    low += rough - r - second;
    *sine = r + MULTIPLY_ADD(r * z, POLYNOMIAL(SIN, z), low);
    *cosine = 1 + MULTIPLY_ADD(z, MULTIPLY_ADD(z, POLYNOMIAL(COS, z), S(-0.5)), -r * low);
    return (UNSIGNED)shifted;
}

#define IS_ODD(turns) LESS((REALS)((turns) << (BITS - 1) | (UNSIGNED)S(1)), S(0))

/* sin(|x| + more * pi / 2) */
INLINE REALS FOR_REAL(turned_sine)(REALS x, int more) {
    REALS sine, cosine;
    UNSIGNED turns = FOR_REAL(quarter_turns)(x, &sine, &cosine) + more;
    return TIMES_SIGN(SELECT(IS_ODD(turns), cosine, sine), turns << (BITS - 2));
}

INLINE REALS FOR_REAL(moderate_tan)(REALS x) {
    REALS sine, cosine;
    mask is_odd = IS_ODD(FOR_REAL(quarter_turns)(x, &sine, &cosine));
    return TIMES_SIGN(SELECT(is_odd, -cosine, sine) / SELECT(is_odd, sine, cosine), x);
}

#define PERIODIC(name, moderate)                                                                   \
    OUTLINE REALS FOR_REAL(name)(REALS x) {                                                        \
        REALS result = moderate;                                                                   \
        mask is_large = LESS(S(BY_TYPE(0x1p19, 0x1p40)), MAGNITUDE(x));                            \
        BY_LIBRARY(result, is_large,                                                               \
                   BY_TYPE(__builtin_##name##f(x[lane]), __builtin_##name(x[lane])))               \
        return result;                                                                             \
    }
PERIODIC(sin, TIMES_SIGN(FOR_REAL(turned_sine)(x, 0), x))
PERIODIC(cos, FOR_REAL(turned_sine)(x, 1))
PERIODIC(tan, FOR_REAL(moderate_tan)(x))

/* asin(|x|) up to a half, and beyond that acos(|x|) / 2. */
INLINE REALS FOR_REAL(small_asin)(REALS x, mask is_small) {
    REALS a = MAGNITUDE(x), z = SELECT(is_small, a * a, MULTIPLY_ADD(a, S(-0.5), S(0.5)));
    REALS s = SELECT(is_small, a, FOR_REAL(sqrt)(z));
    return MULTIPLY_ADD(s * z, POLYNOMIAL(ASIN, z), s);
}

INLINE REALS FOR_REAL(asin)(REALS x) {
    mask is_small = LESS(MAGNITUDE(x), S(0.5));
    REALS angle = FOR_REAL(small_asin)(x, is_small);
    return TIMES_SIGN(SELECT(is_small, angle, MULTIPLY_ADD(angle, S(-2), S(HALF_PI)) + HALF_PI_LOW),
                      x);
}

INLINE REALS FOR_REAL(acos)(REALS x) {
    mask is_small = LESS(MAGNITUDE(x), S(0.5));
    REALS angle = TIMES_SIGN(FOR_REAL(small_asin)(x, is_small), x);
    REALS turns = SELECT(is_small, S(1), SELECT(LESS(x, S(0)), S(2), S(0)));
    return MULTIPLY_ADD(
        turns, S(HALF_PI),
        MULTIPLY_ADD(turns, S(HALF_PI_LOW), SELECT(is_small, -angle, angle + angle)));
}

INLINE REALS FOR_REAL(atan2)(REALS y, REALS x) {
    REALS a = MAGNITUDE(y), b = MAGNITUDE(x);
    mask is_steep = LESS(b, a), is_behind = LESS(TIMES_SIGN(S(1), x), S(0));
    REALS t = SELECT(is_steep, b, a) / SELECT(is_steep, a, b);
    t = SELECT(EQUAL(a, b), SELECT(EQUAL(a, S(0)), S(0), S(1)), t);
    REALS z = t * t, angle = MULTIPLY_ADD(t * z, POLYNOMIAL(ATAN, z), t);
    REALS turns = SELECT(is_steep, S(1), SELECT(is_behind, S(2), S(0)));
    angle = MULTIPLY_ADD(turns, S(HALF_PI_LOW), SELECT(is_steep ^ is_behind, -angle, angle));
    return TIMES_SIGN(MULTIPLY_ADD(turns, S(HALF_PI), angle), y);
}

INLINE REALS FOR_REAL(atan)(REALS x) { return FOR_REAL(atan2)(x, S(1)); }
