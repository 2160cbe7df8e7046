/* What each elementwise function computes. Bools count as 0 and 1, and any result but 0 is true. */
#include "reference/reference.h"

typedef __int128 whole;

#define ON(type, name, formula)                                                                    \
    static type type##_##name(type a, type b) {                                                    \
        (void)a, (void)b;                                                                          \
        return formula;                                                                            \
    }
#define ON_BOTH(name, formula) ON(double, name, formula) ON(whole, name, formula)

static double float_remainder(double a, double b) {
    double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static double float_quotient(double a, double b) {
    if (b == 0) return a / b;
    double rest = fmod(a, b);
    return round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
}

static whole power(whole base, whole exponent) {
    if (exponent < 0) return base == 1 ? 1 : base == -1 ? 1 - 2 * (exponent & 1) : 0;
    if (exponent == 0) return 1;
    uint64_t root = (uint64_t)power(base, exponent / 2);
    return root * root * (exponent & 1 ? (uint64_t)base : 1);
}

static double logistic(double x) { return 1 / (1 + exp(-x)); }

/* clang-format off */
ON_BOTH(negative, -a) ON_BOTH(abs, a < 0 ? -a : a) ON_BOTH(sign, a > 0 ? 1 : a < 0 ? -1 : a)
ON_BOTH(add, a + b) ON_BOTH(sub, a - b) ON_BOTH(relu, a < 0 ? 0 : a)
ON_BOTH(equal, a == b) ON_BOTH(not_equal, a != b) ON_BOTH(less, a < b) ON_BOTH(less_equal, a <= b)
ON_BOTH(greater, a > b) ON_BOTH(greater_equal, a >= b)
ON_BOTH(logical_not, !a) ON_BOTH(logical_and, a && b) ON_BOTH(logical_or, a || b)
ON_BOTH(logical_xor, !a != !b)
ON(double, mul, a * b) ON(whole, mul, (uint64_t)a * (uint64_t)b)
ON(double, square, a * a) ON(whole, square, (uint64_t)a * (uint64_t)a)
ON(double, reciprocal, 1 / a) ON(whole, reciprocal, a ? 1 / a : 0)
ON(double, maximum, isnan(a) || a > b ? a : b) ON(whole, maximum, a > b ? a : b)
ON(double, minimum, isnan(a) || a < b ? a : b) ON(whole, minimum, a < b ? a : b)
ON(double, floor_div, float_quotient(a, b))
ON(whole, floor_div, b ? a / b - (a % b && (a < 0) != (b < 0)) : 0)
ON(double, remainder, float_remainder(a, b)) ON(whole, remainder, b ? (a % b + b) % b : 0)
ON(double, fmod, fmod(a, b)) ON(whole, fmod, b ? a % b : 0)
ON(double, pow, pow(a, b)) ON(whole, pow, power(a, b))
ON(double, floor, floor(a)) ON(whole, floor, a) ON(double, ceil, ceil(a)) ON(whole, ceil, a)
ON(double, trunc, trunc(a)) ON(whole, trunc, a)
ON(double, isnan, isnan(a)) ON(whole, isnan, 0) ON(double, isinf, isinf(a)) ON(whole, isinf, 0)
ON(double, isfinite, isfinite(a)) ON(whole, isfinite, 1)
ON(whole, bitwise_and, a & b) ON(whole, bitwise_or, a | b) ON(whole, bitwise_xor, a ^ b)
ON(whole, shift_left, b < 0 || b > 63 ? 0 : (uint64_t)a << b)
ON(whole, shift_right, a >> (b < 0 || b > 63 ? 64 : b))
ON(double, div, a / b) ON(double, sqrt, sqrt(a)) ON(double, rsqrt, 1 / sqrt(a))
ON(double, exp, exp(a)) ON(double, exp2, exp2(a)) ON(double, expm1, expm1(a))
ON(double, log, log(a)) ON(double, log2, log2(a)) ON(double, log10, log10(a))
ON(double, log1p, log1p(a)) ON(double, erf, erf(a))
ON(double, sin, sin(a)) ON(double, cos, cos(a)) ON(double, tan, tan(a))
ON(double, asin, asin(a)) ON(double, acos, acos(a)) ON(double, atan, atan(a))
ON(double, sinh, sinh(a)) ON(double, cosh, cosh(a)) ON(double, tanh, tanh(a))
ON(double, asinh, asinh(a)) ON(double, acosh, acosh(a)) ON(double, atanh, atanh(a))
ON(double, hypot, hypot(a, b)) ON(double, sigmoid, logistic(a))
/* clang-format on */

#define UNARY(name, rule) #name, kiln_##name, NULL, rule
#define BINARY(name, rule) #name, NULL, kiln_##name, rule
#define ALL_TYPES(form, name, rule, at_ends)                                                       \
    { form(name, rule), double_##name, whole_##name, at_ends, 0 }
#define FLOATS(form, name, rule, at_ends, ulps)                                                    \
    { form(name, rule), double_##name, NULL, at_ends, ulps }
#define INTEGERS(name, rule)                                                                       \
    { BINARY(name, rule), NULL, whole_##name, false, 0 }

    /* The commonest come first. */
    const ref_function ref_functions[] = {
        ALL_TYPES(BINARY, add, REF_ANY, true),
        ALL_TYPES(BINARY, mul, REF_ANY, true),
        ALL_TYPES(BINARY, sub, REF_NO_BOOL, true),
        ALL_TYPES(BINARY, maximum, REF_ANY, true),
        ALL_TYPES(UNARY, relu, REF_ANY, true),
        ALL_TYPES(UNARY, negative, REF_NO_BOOL, true),
        FLOATS(BINARY, div, REF_QUOTIENT, true, 0),
        FLOATS(UNARY, exp, REF_REAL, true, 4),
        ALL_TYPES(BINARY, less, REF_TEST, true),
        ALL_TYPES(BINARY, minimum, REF_ANY, true),
        ALL_TYPES(UNARY, abs, REF_ANY, true),
        ALL_TYPES(UNARY, sign, REF_NO_BOOL, true),
        ALL_TYPES(UNARY, square, REF_NUMBERS, true),
        ALL_TYPES(UNARY, reciprocal, REF_NUMBERS, false),
        ALL_TYPES(UNARY, floor, REF_ANY, true),
        ALL_TYPES(UNARY, ceil, REF_ANY, true),
        ALL_TYPES(UNARY, trunc, REF_ANY, true),
        ALL_TYPES(BINARY, floor_div, REF_NUMBERS, false),
        ALL_TYPES(BINARY, remainder, REF_NUMBERS, false),
        ALL_TYPES(BINARY, fmod, REF_NUMBERS, false),
        {BINARY(pow, REF_NUMBERS), double_pow, whole_pow, false, 8},
        ALL_TYPES(BINARY, equal, REF_TEST, false),
        ALL_TYPES(BINARY, not_equal, REF_TEST, false),
        ALL_TYPES(BINARY, less_equal, REF_TEST, true),
        ALL_TYPES(BINARY, greater, REF_TEST, true),
        ALL_TYPES(BINARY, greater_equal, REF_TEST, true),
        ALL_TYPES(UNARY, isnan, REF_TEST, true),
        ALL_TYPES(UNARY, isinf, REF_TEST, true),
        ALL_TYPES(UNARY, isfinite, REF_TEST, true),
        ALL_TYPES(UNARY, logical_not, REF_TEST, false),
        ALL_TYPES(BINARY, logical_and, REF_TEST, false),
        ALL_TYPES(BINARY, logical_or, REF_TEST, false),
        ALL_TYPES(BINARY, logical_xor, REF_TEST, false),
        INTEGERS(bitwise_and, REF_BITS),
        INTEGERS(bitwise_or, REF_BITS),
        INTEGERS(bitwise_xor, REF_BITS),
        INTEGERS(shift_left, REF_SHIFT),
        INTEGERS(shift_right, REF_SHIFT),
        FLOATS(UNARY, sqrt, REF_REAL, true, 0),
        FLOATS(UNARY, rsqrt, REF_REAL, false, 2),
        FLOATS(UNARY, exp2, REF_REAL, true, 4),
        FLOATS(UNARY, expm1, REF_REAL, true, 4),
        FLOATS(UNARY, log, REF_REAL, true, 4),
        FLOATS(UNARY, log2, REF_REAL, true, 4),
        FLOATS(UNARY, log10, REF_REAL, true, 4),
        FLOATS(UNARY, log1p, REF_REAL, true, 4),
        FLOATS(UNARY, erf, REF_REAL, true, 4),
        FLOATS(UNARY, sin, REF_REAL, false, 4),
        FLOATS(UNARY, cos, REF_REAL, false, 4),
        FLOATS(UNARY, tan, REF_REAL, false, 4),
        FLOATS(UNARY, asin, REF_REAL, true, 4),
        FLOATS(UNARY, acos, REF_REAL, true, 4),
        FLOATS(UNARY, atan, REF_REAL, true, 4),
        FLOATS(UNARY, sinh, REF_REAL, true, 4),
        FLOATS(UNARY, cosh, REF_REAL, true, 4),
        FLOATS(UNARY, tanh, REF_REAL, true, 4),
        FLOATS(UNARY, asinh, REF_REAL, true, 4),
        FLOATS(UNARY, acosh, REF_REAL, true, 4),
        FLOATS(UNARY, atanh, REF_REAL, true, 4),
        FLOATS(BINARY, hypot, REF_REAL, true, 4),
        FLOATS(UNARY, sigmoid, REF_LAYER, true, 6),
};

const size_t ref_function_count = KILN_LENGTH(ref_functions);
