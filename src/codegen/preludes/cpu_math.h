/* Functions of float32 vectors, within three units in the last place, and as C has them at NaN,
 * the infinities, denormals and signed zeros. The polynomials are minimax fits. */
#define S splat_f32
#define INF __builtin_inff()
#define POLY2(x, a, b) fma_f32(x, S(a), S(b))
#define POLY3(x, a, b, c) fma_f32(x, POLY2(x, a, b), S(c))
#define POLY4(x, a, b, c, d) fma_f32(x, POLY3(x, a, b, c), S(d))
#define POLY5(x, a, b, c, d, e) fma_f32(x, POLY4(x, a, b, c, d), S(e))
#define POLY6(x, a, b, c, d, e, f) fma_f32(x, POLY5(x, a, b, c, d, e), S(f))
#define POLY7(x, a, b, c, d, e, f, g) fma_f32(x, POLY6(x, a, b, c, d, e, f), S(g))
#define POLY8(x, a, b, c, d, e, f, g, h) fma_f32(x, POLY7(x, a, b, c, d, e, f, g), S(h))
/* Adding this leaves a number rounded to an integer, in the low bits. */
#define ROUNDER 0x1.8p23f
/* The high part is short, so its products with exponents are exact. */
#define LN2_HIGH 0.693359375f
#define LN2_LOW -2.12194440e-4f
#define LN2 0.6931471805599453
#define LOG2_E 1.4426950408889634

INLINE f32v magnitude(f32v x) { return (f32v)((u32v)x & 0x7fffffff); }
INLINE f32v with_sign(f32v x, f32v sign) {
    return (f32v)(((u32v)x & 0x7fffffff) | ((u32v)sign & 0x80000000));
}

#ifndef HAS_SCALE
/* x * 2^n, in two steps so that the result may be denormal. */
INLINE f32v scale_f32(f32v x, f32v n) {
    i32v whole = (i32v)((u32v)(n + ROUNDER) - (u32v)S(ROUNDER)), half = whole >> 1;
    return x * (f32v)((u32v)(half + 127) << 23) * (f32v)((u32v)(whole - half + 127) << 23);
}
#endif

/* For |r| up to ln(2) / 2. */
INLINE f32v small_expm1(f32v r) {
    f32v p = POLY5(r, 0.00139475951f, 0.00836724695f, 0.0416662656f, 0.166665375f, 0.5f);
    return fma_f32(r * r, p, r);
}

/* Gives p and n, where exp(x) = (1 + p) * 2^n. */
INLINE f32v split_exp(f32v x, f32v *n) {
    *n = fma_f32(x, S(LOG2_E), S(ROUNDER)) - ROUNDER;
    return small_expm1(fma_f32(*n, S(-LN2_LOW), fma_f32(*n, S(-LN2_HIGH), x)));
}

/* Results of zero are selected and not computed, since an underflow is slow. */
INLINE f32v exp_f32(f32v x) {
    mask vanishes = lt_f32(x, S(-104));
    f32v n, p = split_exp(select_f32(vanishes, S(0), lesser_f32(S(89), x)), &n);
    return select_f32(vanishes, S(0), scale_f32(p + 1, n));
}

INLINE f32v exp2_f32(f32v x) {
    mask vanishes = lt_f32(x, S(-151));
    x = select_f32(vanishes, S(0), lesser_f32(S(129), x));
    f32v n = x + ROUNDER - ROUNDER;
    return select_f32(vanishes, S(0), scale_f32(small_expm1((x - n) * (f32)LN2) + 1, n));
}

INLINE f32v expm1_f32(f32v x) {
    f32v n, p = split_exp(greater_f32(S(-30), lesser_f32(S(89), x)), &n);
    f32v half = scale_f32(S(0.5f), n);
    return with_sign(select_f32(eq_f32(n, S(0)), p, fma_f32(half, p, half - 0.5f) * 2), x);
}

INLINE f32v tanh_f32(f32v x) {
    f32v n, p = split_exp(lesser_f32(S(20), magnitude(x + x)), &n);
    f32v power = scale_f32(S(1), n), t = fma_f32(power, p, power - 1);
    return with_sign(t / (t + 2), x);
}

INLINE f32v erf_f32(f32v x) {
    f32v a = lesser_f32(S(4), magnitude(x)), z = a * a, n;
    f32v small = POLY7(z, 7.8891193e-05f, -0.000802084105f, 0.00518953521f, -0.0268544443f,
                       0.112836003f, -0.37612626f, 0.128379166f);
    f32v large = POLY7(a, -1.41338387e-05f, 0.000352332165f, -0.00376466033f, 0.0240255091f,
                       -0.106549107f, -0.634958327f, -0.128697157f);
    f32v p = split_exp(fma_f32(large, a, -a), &n);
    large = 1 - scale_f32(p + 1, n);
    return with_sign(select_f32(lt_f32(a, S(1)), fma_f32(small, a, a), large), x);
}

/* Gives f and e, where x = (1 + f) * 2^e and 1 + f is within a factor of sqrt(2) of 1. */
INLINE f32v split_log(f32v x, f32v *e) {
    mask is_denormal = lt_f32(x, S(0x1p-126f));
    u32v bits = (u32v)select_f32(is_denormal, x * 0x1p24f, x);
    i32v exponent = (i32v)(bits - 0x3f3504f3) >> 23;
    *e = CONVERT(exponent, f32v) - select_f32(is_denormal, S(24), S(0));
    return (f32v)(bits - ((u32v)exponent << 23)) - 1;
}

/* log(1 + f) - f */
INLINE f32v log_beyond_linear(f32v f) {
    f32v p = POLY8(f, -0.0785731077f, 0.128809616f, -0.131292373f, 0.141813099f, -0.166245207f,
                   0.200022802f, -0.250008106f, 0.333333164f);
    return f * f * fma_f32(f, p, S(-0.5f));
}

/* `result` where x is positive and finite, and elsewhere what any logarithm of x is. */
INLINE f32v finish_log(f32v x, f32v result) {
    result = select_f32(lt_f32(x, S(INF)), result, x);
    result = select_f32(lt_f32(x, S(0)), S(__builtin_nanf("")), result);
    return select_f32(eq_f32(x, S(0)), S(-INF), result);
}

INLINE f32v log_plus(f32v x, f32v correction) {
    f32v e, f = split_log(x, &e);
    f32v low = fma_f32(e, S(LN2_LOW), log_beyond_linear(f) + correction);
    return finish_log(x, fma_f32(e, S(LN2_HIGH), f + low));
}

INLINE f32v log_f32(f32v x) { return log_plus(x, S(-0.0f)); }

INLINE f32v log1p_f32(f32v x) {
    f32v sum = x + 1;
    return with_sign(log_plus(sum, (x - (sum - 1)) / sum), x);
}

INLINE f32v log2_f32(f32v x) {
    f32v e, f = split_log(x, &e);
    return finish_log(x, e + fma_f32(f, S(LOG2_E), log_beyond_linear(f) * (f32)LOG2_E));
}

/* The exponent multiplies the logarithm's error, so that is computed in float64. */
OUTLINE f32v pow_f32(f32v x, f32v y) {
    f32v a = magnitude(x), e;
    f64v f = CONVERT(split_log(a, &e), f64v), s = f / (f + 2), z = s * s;
    f64v series = ((((z * (1. / 11) + 1. / 9) * z + 1. / 7) * z + 1. / 5) * z + 1. / 3) * z + 1;
    f64v t = (CONVERT(finish_log(a, e), f64v) + s * series * (2 * LOG2_E)) * CONVERT(y, f64v);
    f32v rough = greater_f32(S(-200), lesser_f32(S(200), CONVERT(t, f32v)));
    f32v n = rough + ROUNDER - ROUNDER, r = CONVERT((t - CONVERT(n, f64v)) * LN2, f32v);
    r = select_f32(eq_f32(magnitude(n), S(200)), S(0), r);
    f32v result = scale_f32(small_expm1(r) + 1, n);

    mask is_odd = ne_f32(trunc_f32(y * 0.5f), y * 0.5f), is_fraction = ne_f32(trunc_f32(y), y);
    result = select_f32(is_odd & ~is_fraction, with_sign(result, x), result);
    mask is_complex = is_fraction & lt_f32(x, S(0)) & lt_f32(S(-INF), x);
    result = select_f32(is_complex, S(__builtin_nanf("")), result);
    mask is_one = eq_f32(y, S(0)) | eq_f32(x, S(1));
    return select_f32(is_one | (eq_f32(a, S(1)) & eq_f32(magnitude(y), S(INF))), S(1), result);
}

/* sin(x + phase * pi), for |x| under a million. */
INLINE f32v shifted_sin(f32v x, f64 phase) {
    f64v wide = CONVERT(x, f64v);
    f64v periods = wide * 0.3183098861837907 + phase + 0x1.8p52 - 0x1.8p52, shift = periods - phase;
    f64v r = wide - shift * 0x1.921fb54p1 - shift * 0x1.10b4611a62633p-29, z = r * r;
    f64v p = (z * -2.39038904e-08 + 2.75263301e-06) * z - 0.000198408889;
    p = (p * z + 0.00833333097) * z - 0.166666666;
    u32v sign = (u32v)CONVERT(periods, i32v) << 31;
    return (f32v)((u32v)CONVERT(r * (p * z + 1), f32v) ^ sign);
}

#define PERIODIC(name, phase)                                                                      \
    OUTLINE f32v name##_f32(f32v x) {                                                              \
        mask is_moderate = lt_f32(magnitude(x), S(1e6f));                                          \
        f32v result = shifted_sin(select_f32(is_moderate, x, S(0)), phase);                        \
        FOR_LANES_OF(is_moderate ^ ALL_LANES) result[lane] = __builtin_##name##f(x[lane]);         \
        return result;                                                                             \
    }
PERIODIC(sin, 0)
PERIODIC(cos, 0.5)
