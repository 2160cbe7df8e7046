/* Elementwise operations of one operand. */
#include "ops/lanewise.h"

#include <math.h>

static kiln_tensor *simple(const char *operation, kiln_type_rule rule, kiln_op op, kiln_tensor *x) {
    kiln_scope scope = kiln_scope_open();
    kiln_align_operands(operation, rule, &x, 1);
    return kiln_finish(scope, kiln_map1(op, x));
}

static kiln_tensor *composed(const char *operation, kiln_type_rule rule,
                             kiln_tensor *(*formula)(kiln_tensor *), kiln_tensor *x) {
    kiln_scope scope = kiln_scope_open();
    kiln_align_operands(operation, rule, &x, 1);
    return kiln_finish(scope, formula(x));
}

static kiln_tensor *real(const char *operation, kiln_op op, kiln_tensor *x) {
    return simple(operation, KILN_RULE_FLOATS, op, x);
}

static bool is_float(const kiln_tensor *x) { return kiln_dtype_is_inexact(kiln_tensor_dtype(x)); }

static kiln_tensor *rounding(const char *operation, kiln_op op, kiln_tensor *x) {
    if (kiln_check_tensor(operation, x)) return NULL;
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope, is_float(x) ? kiln_map1(op, x) : kiln_copy(x));
}

/* Halving keeps the modulus of the largest numbers finite. */
static kiln_tensor *complex_sign(kiln_tensor *z) {
    kiln_parts parts = kiln_parts_of(z);
    kiln_tensor *is_large =
        kiln_map2(KILN_OP_LT, kiln_like(parts.re, 1), kiln_map1(KILN_OP_ABS, parts.re));
    kiln_tensor *scale = kiln_select(is_large, kiln_like(parts.re, 0.5), kiln_like(parts.re, 1));
    parts = (kiln_parts){kiln_map2(KILN_OP_MUL, parts.re, scale),
                         kiln_map2(KILN_OP_MUL, parts.im, scale)};
    kiln_tensor *size = kiln_map2(KILN_OP_HYPOT, parts.re, parts.im);
    kiln_tensor *is_zero = kiln_map_number(KILN_OP_EQ, size, 0), *zero = kiln_like(size, 0);
    size = kiln_select(is_zero, kiln_like(size, 1), size);
    return kiln_graph_pair(
        (kiln_parts){kiln_select(is_zero, zero, kiln_map2(KILN_OP_DIV, parts.re, size)),
                     kiln_select(is_zero, zero, kiln_map2(KILN_OP_DIV, parts.im, size))});
}

/* What is neither above nor below zero is 0 or NaN, and its own magnitude. */
static kiln_tensor *sign(kiln_tensor *x) {
    if (kiln_is_complex(x)) return complex_sign(x);
    kiln_tensor *zero = kiln_like(x, 0);
    kiln_tensor *rest =
        kiln_select(kiln_map2(KILN_OP_LT, x, zero), kiln_like(x, -1), kiln_map1(KILN_OP_ABS, x));
    return kiln_select(kiln_map2(KILN_OP_LT, zero, x), kiln_like(x, 1), rest);
}

static kiln_tensor *square(kiln_tensor *x) { return kiln_map2(KILN_OP_MUL, x, x); }

static kiln_tensor *reciprocal(kiln_tensor *x) {
    return kiln_map2(KILN_OP_DIV, kiln_like(x, 1), x);
}

static kiln_tensor *reciprocal_root(kiln_tensor *x) {
    return kiln_cast(reciprocal(kiln_map1(KILN_OP_SQRT, kiln_widen(x))), kiln_tensor_dtype(x));
}

static kiln_tensor *truth_like(const kiln_tensor *x, bool value) {
    return x ? kiln_graph_constant(kiln_tensor_device(x), KILN_BOOL, kiln_shape_of(x), value)
             : NULL;
}

static kiln_tensor *is_nan(kiln_tensor *x) {
    return is_float(x) ? kiln_map2(KILN_OP_NE, x, x) : truth_like(x, false);
}

static kiln_tensor *is_infinite(kiln_tensor *x) {
    if (kiln_is_complex(x))
        return kiln_map2(KILN_OP_OR, is_infinite(kiln_graph_part(x, false)),
                         is_infinite(kiln_graph_part(x, true)));
    if (!is_float(x)) return truth_like(x, false);
    return kiln_map_number(KILN_OP_EQ, kiln_map1(KILN_OP_ABS, kiln_widen(x)), INFINITY);
}

static kiln_tensor *is_finite(kiln_tensor *x) {
    if (kiln_is_complex(x))
        return kiln_map2(KILN_OP_AND, is_finite(kiln_graph_part(x, false)),
                         is_finite(kiln_graph_part(x, true)));
    if (!is_float(x)) return truth_like(x, true);
    return kiln_map_number(KILN_OP_LT, kiln_map1(KILN_OP_ABS, kiln_widen(x)), INFINITY);
}

static kiln_tensor *sign_bit(kiln_tensor *x) {
    size_t size = kiln_dtype_size(kiln_tensor_dtype(x));
    if (is_float(x)) x = kiln_bitcast(x, KILN_I8 + __builtin_ctzll(size));
    return kiln_map_int(KILN_OP_LT, x, 0);
}

kiln_tensor *kiln_negative(kiln_tensor *x) {
    return simple("negative", KILN_RULE_NO_BOOL, KILN_OP_NEG, x);
}

kiln_tensor *kiln_abs(kiln_tensor *x) {
    if (kiln_check_tensor("abs", x)) return NULL;
    bool has_sign = is_float(x) || kiln_dtype_is_signed(kiln_tensor_dtype(x));
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope, has_sign ? kiln_map1(KILN_OP_ABS, x) : kiln_copy(x));
}

kiln_tensor *kiln_sign(kiln_tensor *x) { return composed("sign", KILN_RULE_NO_BOOL, sign, x); }

kiln_tensor *kiln_square(kiln_tensor *x) {
    return composed("square", KILN_RULE_NUMBERS, square, x);
}

kiln_tensor *kiln_reciprocal(kiln_tensor *x) {
    return composed("reciprocal", KILN_RULE_NUMBERS, reciprocal, x);
}

kiln_tensor *kiln_rsqrt(kiln_tensor *x) {
    return composed("rsqrt", KILN_RULE_FLOATS, reciprocal_root, x);
}

kiln_tensor *kiln_sqrt(kiln_tensor *x) { return real("sqrt", KILN_OP_SQRT, x); }
kiln_tensor *kiln_exp(kiln_tensor *x) { return real("exp", KILN_OP_EXP, x); }
kiln_tensor *kiln_exp2(kiln_tensor *x) { return real("exp2", KILN_OP_EXP2, x); }
kiln_tensor *kiln_expm1(kiln_tensor *x) { return real("expm1", KILN_OP_EXPM1, x); }
kiln_tensor *kiln_log(kiln_tensor *x) { return real("log", KILN_OP_LOG, x); }
kiln_tensor *kiln_log2(kiln_tensor *x) { return real("log2", KILN_OP_LOG2, x); }
kiln_tensor *kiln_log10(kiln_tensor *x) { return real("log10", KILN_OP_LOG10, x); }
kiln_tensor *kiln_log1p(kiln_tensor *x) { return real("log1p", KILN_OP_LOG1P, x); }
kiln_tensor *kiln_sin(kiln_tensor *x) { return real("sin", KILN_OP_SIN, x); }
kiln_tensor *kiln_cos(kiln_tensor *x) { return real("cos", KILN_OP_COS, x); }
kiln_tensor *kiln_tan(kiln_tensor *x) { return real("tan", KILN_OP_TAN, x); }
kiln_tensor *kiln_asin(kiln_tensor *x) { return real("asin", KILN_OP_ASIN, x); }
kiln_tensor *kiln_acos(kiln_tensor *x) { return real("acos", KILN_OP_ACOS, x); }
kiln_tensor *kiln_atan(kiln_tensor *x) { return real("atan", KILN_OP_ATAN, x); }
kiln_tensor *kiln_sinh(kiln_tensor *x) { return real("sinh", KILN_OP_SINH, x); }
kiln_tensor *kiln_cosh(kiln_tensor *x) { return real("cosh", KILN_OP_COSH, x); }
kiln_tensor *kiln_tanh(kiln_tensor *x) { return real("tanh", KILN_OP_TANH, x); }
kiln_tensor *kiln_asinh(kiln_tensor *x) { return real("asinh", KILN_OP_ASINH, x); }
kiln_tensor *kiln_acosh(kiln_tensor *x) { return real("acosh", KILN_OP_ACOSH, x); }
kiln_tensor *kiln_atanh(kiln_tensor *x) { return real("atanh", KILN_OP_ATANH, x); }
kiln_tensor *kiln_erf(kiln_tensor *x) { return real("erf", KILN_OP_ERF, x); }

kiln_tensor *kiln_floor(kiln_tensor *x) { return rounding("floor", KILN_OP_FLOOR, x); }
kiln_tensor *kiln_ceil(kiln_tensor *x) { return rounding("ceil", KILN_OP_CEIL, x); }
kiln_tensor *kiln_trunc(kiln_tensor *x) { return rounding("trunc", KILN_OP_TRUNC, x); }

/* NumPy rounds bools to float16. */
kiln_tensor *kiln_round(kiln_tensor *x) {
    if (kiln_tensor_dtype(x) == KILN_BOOL) return real("round", KILN_OP_RINT, x);
    return rounding("round", KILN_OP_RINT, x);
}

kiln_tensor *kiln_isnan(kiln_tensor *x) { return composed("isnan", KILN_RULE_ANY, is_nan, x); }
kiln_tensor *kiln_isinf(kiln_tensor *x) { return composed("isinf", KILN_RULE_ANY, is_infinite, x); }

kiln_tensor *kiln_isfinite(kiln_tensor *x) {
    return composed("isfinite", KILN_RULE_ANY, is_finite, x);
}

kiln_tensor *kiln_signbit(kiln_tensor *x) {
    return composed("signbit", KILN_RULE_NUMBERS | KILN_RULE_REAL, sign_bit, x);
}

kiln_tensor *kiln_logical_not(kiln_tensor *x) {
    return simple("logical_not", KILN_RULE_TRUTH, KILN_OP_NOT, x);
}

kiln_tensor *kiln_bitwise_not(kiln_tensor *x) {
    return simple("bitwise_not", KILN_RULE_BITS, KILN_OP_NOT, x);
}
