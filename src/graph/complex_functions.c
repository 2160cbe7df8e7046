/* The elementary functions of complex numbers, mostly in the forms of Kahan's "Branch Cuts for
 * Complex Elementary Functions". They do not overflow early, and have the branch cuts and the
 * special values of C's Annex G. A branch that is not taken gets harmless arguments, so that it
 * adds no NaN to a gradient. */
#include "graph/complex.h"

#include <math.h>

typedef kiln_tensor *real;
typedef kiln_parts parts;

static real add(real a, real b) { return kiln_map2(KILN_OP_ADD, a, b); }
static real sub(real a, real b) { return kiln_map2(KILN_OP_SUB, a, b); }
static real mul(real a, real b) { return kiln_map2(KILN_OP_MUL, a, b); }
static real over(real a, real b) { return kiln_map2(KILN_OP_DIV, a, b); }
static real both(real a, real b) { return kiln_map2(KILN_OP_AND, a, b); }
static real either(real a, real b) { return kiln_map2(KILN_OP_OR, a, b); }
static real plus(real x, double number) { return kiln_map_number(KILN_OP_ADD, x, number); }
static real times(real x, double number) { return kiln_map_number(KILN_OP_MUL, x, number); }
static real equals(real x, double number) { return kiln_map_number(KILN_OP_EQ, x, number); }
static real below(real x, double number) { return kiln_map_number(KILN_OP_LT, x, number); }
static real above(real x, double number) { return kiln_map2(KILN_OP_LT, kiln_like(x, number), x); }
static real negated(real x) { return kiln_map1(KILN_OP_NEG, x); }
static real size_of(real x) { return kiln_map1(KILN_OP_ABS, x); }
static real sign_of(real x) { return kiln_map2(KILN_OP_COPYSIGN, kiln_like(x, 1), x); }
static real is_infinite(real x) { return equals(size_of(x), INFINITY); }
static real is_not_finite(real x) { return kiln_map1(KILN_OP_NOT, below(size_of(x), INFINITY)); }
static real angle(real y, real x) { return kiln_map2(KILN_OP_ATAN2, y, x); }
static real modulus(parts z) { return kiln_map2(KILN_OP_HYPOT, z.re, z.im); }

static real number_where(real condition, double number, real x) {
    return kiln_select(condition, kiln_like(x, number), x);
}

static real number_unless(real condition, double number, real x) {
    return kiln_select(condition, x, kiln_like(x, number));
}

static parts choose(real condition, parts a, parts b) {
    return (parts){kiln_select(condition, a.re, b.re), kiln_select(condition, a.im, b.im)};
}

static parts constant(parts like, double re) {
    return (parts){kiln_like(like.re, re), kiln_like(like.re, 0)};
}
static parts scaled(parts z, real factor) { return (parts){mul(z.re, factor), mul(z.im, factor)}; }
static parts swapped(parts z) { return (parts){z.im, z.re}; }
static real is_zero(parts z) { return both(equals(z.re, 0), equals(z.im, 0)); }
static real exceeds(parts z, double limit) {
    return either(above(size_of(z.re), limit), above(size_of(z.im), limit));
}

/* a * b, where a zero `b` wins over an `a` that is not finite. */
static real times_exactly(real a, real b) {
    return mul(kiln_select(both(equals(b, 0), is_not_finite(a)), sign_of(a), a), b);
}

static parts multiply(parts a, parts b) {
    return (parts){sub(mul(a.re, b.re), mul(a.im, b.im)), add(mul(a.re, b.im), mul(a.im, b.re))};
}

/* Smith's method, which divides by the larger part of b first. Halving keeps its sums in range. */
static parts divide(parts a, parts b) {
    real by_real = kiln_map2(KILN_OP_LE, size_of(b.im), size_of(b.re)), by_zero = is_zero(b);
    real scale = number_where(either(exceeds(a, 1e37), exceeds(b, 1e37)), 0.5, kiln_like(a.re, 1));
    a = scaled(choose(by_real, a, (parts){a.im, negated(a.re)}), scale);
    b = scaled(choose(by_real, b, (parts){b.im, negated(b.re)}), scale);
    real ratio = over(b.im, number_where(by_zero, 1, b.re)), divisor = add(b.re, mul(b.im, ratio));
    return (parts){over(add(a.re, times_exactly(a.im, ratio)), divisor),
                   over(sub(a.im, times_exactly(a.re, ratio)), divisor)};
}

static parts square_root(parts z) {
    real is_large = exceeds(z, 1), sign = sign_of(z.im);
    parts w = scaled(z, number_where(is_large, 0.125, kiln_like(z.re, 0x1p63)));
    real larger = mul(kiln_map1(KILN_OP_SQRT, add(size_of(w.re), modulus(w))),
                      number_where(is_large, 2, kiln_like(z.re, 0x1p-32)));
    real smaller = over(z.im, times(number_where(is_zero(z), 1, larger), 2));
    parts root = choose(below(z.re, 0), (parts){mul(smaller, sign), mul(larger, sign)},
                        (parts){larger, smaller});
    return choose(is_infinite(z.im), (parts){size_of(z.im), z.im}, root);
}

/* cos y and sin y. An infinite x wins over a y that is not finite. */
static parts direction(parts z) {
    real cosine = kiln_map1(KILN_OP_COS, z.im);
    return (parts){number_where(both(is_infinite(z.re), is_not_finite(z.im)), 1, cosine),
                   kiln_map1(KILN_OP_SIN, z.im)};
}

/* exp(x) can overflow where its product with a sine does not, so beyond this it is split in two. */
static const double SPLIT_EXPONENT = 80;

static parts exponential(parts z) {
    real is_split = above(z.re, SPLIT_EXPONENT);
    real first = kiln_map1(KILN_OP_EXP, kiln_select(is_split, times(z.re, 0.5), z.re)),
         second = number_unless(is_split, 1, first);
    parts unit = direction(z);
    unit.im = number_where(both(equals(z.re, -INFINITY), is_not_finite(z.im)), 0, unit.im);
    return (parts){mul(mul(first, unit.re), second),
                   times_exactly(second, times_exactly(first, unit.im))};
}

static parts exponential_minus_one(parts z) {
    parts whole = exponential(z);
    real is_small = below(size_of(z.re), 1), sine = kiln_map1(KILN_OP_SIN, times(z.im, 0.5));
    real near = mul(kiln_map1(KILN_OP_EXPM1, number_unless(is_small, 0, z.re)),
                    kiln_map1(KILN_OP_COS, z.im));
    near = add(near, sub(kiln_like(near, 0), times(mul(sine, sine), 2)));
    return (parts){kiln_select(is_small, near, plus(whole.re, -1)), whole.im};
}

static real log_modulus(parts z) {
    real is_large = exceeds(z, 1e30), is_tiny = kiln_map1(KILN_OP_NOT, exceeds(z, 1e-30)),
         one = kiln_like(z.re, 1);
    real scale = number_where(is_large, 0.5, number_where(is_tiny, 0x1p60, one));
    real shift =
        number_where(is_large, M_LN2, number_where(is_tiny, -60 * M_LN2, kiln_like(one, 0)));
    return add(kiln_map1(KILN_OP_LOG, modulus(scaled(z, scale))), shift);
}

/* log(1 + z), given both. Near the unit circle, |1 + z|^2 - 1 is formed without the 1. */
static parts logarithm_of(parts whole, parts z) {
    real excess = add(mul(z.re, plus(z.re, 2)), mul(z.im, z.im)),
         is_near = below(size_of(excess), 0.5);
    real near = times(kiln_map1(KILN_OP_LOG1P, number_unless(is_near, 0, excess)), 0.5);
    return (parts){kiln_select(is_near, near, log_modulus(whole)), angle(whole.im, whole.re)};
}

static parts logarithm(parts z) { return logarithm_of(z, (parts){plus(z.re, -1), z.im}); }

static parts power(parts base, parts exponent) {
    parts result = exponential(multiply(exponent, logarithm(base)));
    result = choose(both(is_zero(base), above(exponent.re, 0)), constant(base, 0), result);
    return choose(is_zero(exponent), constant(base, 1), result);
}

static parts hyperbolic(parts z, bool is_sine) {
    real is_split = above(size_of(z.re), SPLIT_EXPONENT);
    real half = kiln_map1(KILN_OP_EXP, times(number_unless(is_split, 0, size_of(z.re)), 0.5)),
         x = number_where(is_split, 0, z.re);
    real even = kiln_select(is_split, times(half, 0.5), kiln_map1(KILN_OP_COSH, x)),
         odd = kiln_select(is_split, mul(even, sign_of(z.re)), kiln_map1(KILN_OP_SINH, x));
    parts unit = direction(z);
    real re = is_sine ? times_exactly(unit.re, odd) : mul(even, unit.re);
    real im = is_sine ? times_exactly(even, unit.im)
                      : kiln_select(equals(odd, 0), times_exactly(unit.im, odd),
                                    times_exactly(odd, unit.im));
    return (parts){mul(re, half), times_exactly(half, im)};
}

static parts hyperbolic_tangent(parts z) {
    real is_far =
        either(is_infinite(z.re), both(above(size_of(z.re), 22), below(size_of(z.im), INFINITY)));
    real tangent = kiln_map1(KILN_OP_TAN, z.im);
    real sine = kiln_map1(KILN_OP_SINH, number_where(is_far, 0, z.re)),
         secant2 = plus(mul(tangent, tangent), 1);
    real cosine = kiln_map1(KILN_OP_SQRT, plus(mul(sine, sine), 1)),
         divisor = plus(mul(secant2, mul(sine, sine)), 1);
    parts near = {
        kiln_select(equals(z.re, 0), z.re, mul(over(mul(secant2, cosine), divisor), sine)),
        times_exactly(over(kiln_like(divisor, 1), divisor), tangent)};
    real decay = kiln_map1(KILN_OP_EXP, times(size_of(z.re), -2));
    real far = kiln_select(is_infinite(z.re), times(sign_of(z.im), 0),
                           mul(times(over(tangent, secant2), 4), decay));
    return choose(is_far, (parts){sign_of(z.re), far}, near);
}

/* Beyond this, 1 is lost beside z^2. */
static const double FAR = 1e9;

static parts inverse_sine_or_cosine(parts z, bool is_sine) {
    real is_far = exceeds(z, FAR), sign = sign_of(z.im);
    parts w = choose(is_far, constant(z, 0), z), far = choose(is_far, z, constant(z, 1));
    parts a = square_root((parts){plus(negated(w.re), 1), negated(w.im)}),
          b = square_root((parts){plus(w.re, 1), w.im});
    real height = kiln_select(is_far, mul(plus(log_modulus(far), M_LN2), sign),
                              kiln_map1(KILN_OP_ASINH, sub(mul(a.re, b.im), mul(a.im, b.re))));
    real is_on_axis = both(equals(z.re, 0), is_not_finite(z.im)), distance = mul(far.im, sign);
    if (is_sine) {
        real re = kiln_select(is_far, angle(far.re, distance),
                              angle(w.re, sub(mul(a.re, b.re), mul(a.im, b.im))));
        return (parts){kiln_select(is_on_axis, z.re, re), height};
    }
    real re = kiln_select(is_far, angle(distance, far.re), times(angle(a.re, b.re), 2));
    return (parts){number_where(is_on_axis, M_PI_2, re), negated(height)};
}

static parts inverse_hyperbolic_cosine(parts z) {
    parts w = inverse_sine_or_cosine(z, false);
    real sign = sign_of(z.im);
    return (parts){negated(mul(w.im, sign)), mul(w.re, sign)};
}

static parts inverse_hyperbolic_tangent(parts z) {
    real is_far = exceeds(z, FAR), sign = sign_of(z.re);
    parts w = choose(is_far, constant(z, 0), z), far = choose(is_far, z, constant(z, 1));
    real x = mul(w.re, sign), rest = plus(negated(x), 1), height2 = mul(w.im, w.im);
    real distance2 = add(mul(rest, rest), height2), is_at_pole = below(distance2, 1e-34);
    real re =
        times(kiln_map1(KILN_OP_LOG1P, times_exactly(over(kiln_like(x, 4), distance2), x)), 0.25);
    real pole = kiln_map1(KILN_OP_LOG, number_unless(is_at_pole, 1, size_of(w.im)));
    re = kiln_select(is_at_pole, times(plus(pole, -M_LN2), -0.5), re);
    parts near = {mul(re, sign),
                  times(angle(times(w.im, 2), sub(mul(rest, plus(x, 1)), height2)), 0.5)};
    real size = modulus(far), edge = times(sign_of(z.im), M_PI_2);
    parts inverse = {over(over(far.re, size), size), over(over(far.im, size), size)};
    real is_infinity = either(is_infinite(z.re), is_infinite(z.im));
    far =
        choose(is_infinity,
               (parts){times(sign, 0), kiln_select(kiln_map2(KILN_OP_NE, z.im, z.im), z.im, edge)},
               (parts){inverse.re, sub(edge, inverse.im)});
    return choose(is_far, far, near);
}

/* Swapping the parts is i conj(z), so it turns an odd function into its circular or hyperbolic
 * twin. */
bool kiln_complex_function(kiln_op op, const parts *operands, parts *result) {
    parts z = operands[0];
    switch (op) {
    case KILN_OP_MUL: *result = multiply(z, operands[1]); break;
    case KILN_OP_DIV: *result = divide(z, operands[1]); break;
    case KILN_OP_POW: *result = power(z, operands[1]); break;
    case KILN_OP_SQRT: *result = square_root(z); break;
    case KILN_OP_EXP: *result = exponential(z); break;
    case KILN_OP_EXP2: *result = exponential(scaled(z, kiln_like(z.re, M_LN2))); break;
    case KILN_OP_EXPM1: *result = exponential_minus_one(z); break;
    case KILN_OP_LOG: *result = logarithm(z); break;
    case KILN_OP_LOG2: *result = scaled(logarithm(z), kiln_like(z.re, M_LOG2E)); break;
    case KILN_OP_LOG10: *result = scaled(logarithm(z), kiln_like(z.re, M_LOG10E)); break;
    case KILN_OP_LOG1P: *result = logarithm_of((parts){plus(z.re, 1), z.im}, z); break;
    case KILN_OP_SINH: *result = hyperbolic(z, true); break;
    case KILN_OP_COSH: *result = hyperbolic(z, false); break;
    case KILN_OP_TANH: *result = hyperbolic_tangent(z); break;
    case KILN_OP_SIN: *result = swapped(hyperbolic(swapped(z), true)); break;
    case KILN_OP_COS: *result = hyperbolic((parts){negated(z.im), z.re}, false); break;
    case KILN_OP_TAN: *result = swapped(hyperbolic_tangent(swapped(z))); break;
    case KILN_OP_ASIN: *result = inverse_sine_or_cosine(z, true); break;
    case KILN_OP_ACOS: *result = inverse_sine_or_cosine(z, false); break;
    case KILN_OP_ATAN: *result = swapped(inverse_hyperbolic_tangent(swapped(z))); break;
    case KILN_OP_ASINH: *result = swapped(inverse_sine_or_cosine(swapped(z), true)); break;
    case KILN_OP_ACOSH: *result = inverse_hyperbolic_cosine(z); break;
    case KILN_OP_ATANH: *result = inverse_hyperbolic_tangent(z); break;
    default: return false;
    }
    return true;
}
