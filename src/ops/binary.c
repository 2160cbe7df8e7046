/* Arithmetic and logic on two operands. */
#include "ops/lanewise.h"
#include "ops/named.h"

#include <math.h>

static kiln_tensor *simple(const char *operation, kiln_type_rule rule, kiln_op op, kiln_tensor *a,
                           kiln_tensor *b) {
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *operands[] = {a, b};
    kiln_dtype dtype = kiln_align_operands(operation, rule, operands, 2);
    return kiln_finish(scope, kiln_cast(kiln_graph_map(op, KILN_AUTO, operands), dtype));
}

/* For real numbers. The formula never sees a narrow float. */
static kiln_tensor *composed(const char *operation, kiln_type_rule rule,
                             kiln_tensor *(*formula)(kiln_tensor *, kiln_tensor *), kiln_tensor *a,
                             kiln_tensor *b) {
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *operands[] = {a, b};
    kiln_dtype dtype = kiln_align_operands(operation, rule | KILN_RULE_REAL, operands, 2);
    kiln_tensor *result = formula(kiln_widen(operands[0]), kiln_widen(operands[1]));
    return kiln_finish(scope, kiln_cast(result, dtype));
}

static bool is_float(const kiln_tensor *x) { return kiln_dtype_is_float(kiln_tensor_dtype(x)); }

static bool is_unsigned(const kiln_tensor *x) {
    return kiln_dtype_is_unsigned(kiln_tensor_dtype(x));
}

/* Where C's division, which left `rest`, rounded up and not down. */
static kiln_tensor *rounded_up(kiln_tensor *rest, kiln_tensor *divisor) {
    kiln_tensor *signs_differ = kiln_map2(KILN_OP_XOR, kiln_map_number(KILN_OP_LT, rest, 0),
                                          kiln_map_number(KILN_OP_LT, divisor, 0));
    return kiln_map2(KILN_OP_AND, kiln_map_number(KILN_OP_NE, rest, 0), signs_differ);
}

static kiln_tensor *floor_remainder(kiln_tensor *a, kiln_tensor *b) {
    kiln_tensor *rest = kiln_map2(KILN_OP_REM, a, b);
    if (is_unsigned(a)) return rest;
    rest = kiln_select(rounded_up(rest, b), kiln_map2(KILN_OP_ADD, rest, b), rest);
    return is_float(a)
               ? KILN_NAMED(KILN_NAMED_REMAINDER, kiln_map2(KILN_OP_COPYSIGN, rest, b), a, b)
               : rest;
}

/* floor(a / b) would be wrong where the quotient rounds to a whole number, as in 1 // 0.1. So the
 * exact remainder comes off first, which leaves a quotient that is whole but for rounding. */
static kiln_tensor *float_floor_quotient(kiln_tensor *a, kiln_tensor *b) {
    kiln_tensor *rest = kiln_map2(KILN_OP_REM, a, b), *plain = kiln_map2(KILN_OP_DIV, a, b);
    kiln_tensor *near = kiln_map2(KILN_OP_DIV, kiln_map2(KILN_OP_SUB, a, rest), b);
    near = kiln_select(rounded_up(rest, b), kiln_map_number(KILN_OP_SUB, near, 1), near);
    kiln_tensor *whole = kiln_map1(KILN_OP_FLOOR, near);
    kiln_tensor *fell_short =
        kiln_map2(KILN_OP_LT, kiln_like(a, 0.5), kiln_map2(KILN_OP_SUB, near, whole));
    whole = kiln_select(fell_short, kiln_map_number(KILN_OP_ADD, whole, 1), whole);
    return kiln_stopped(kiln_select(kiln_map_number(KILN_OP_EQ, b, 0), plain,
                                    kiln_map2(KILN_OP_COPYSIGN, whole, plain)));
}

static kiln_tensor *floor_quotient(kiln_tensor *a, kiln_tensor *b) {
    if (is_float(a)) return float_floor_quotient(a, b);
    kiln_tensor *quotient = kiln_map2(KILN_OP_DIV, a, b);
    if (is_unsigned(a)) return quotient;
    kiln_tensor *excess = rounded_up(kiln_map2(KILN_OP_REM, a, b), b);
    return kiln_map2(KILN_OP_SUB, quotient, kiln_cast(excess, kiln_tensor_dtype(a)));
}

static kiln_tensor *truncated_quotient(kiln_tensor *a, kiln_tensor *b) {
    kiln_tensor *quotient = kiln_map2(KILN_OP_DIV, a, b);
    return is_float(a) ? kiln_map1(KILN_OP_TRUNC, quotient) : quotient;
}

/* Equal operands are set apart because two infinities have no difference. */
static kiln_tensor *log_of_summed_exponentials(kiln_tensor *a, kiln_tensor *b) {
    kiln_tensor *high = kiln_map2(KILN_OP_MAX, a, b), *low = kiln_map2(KILN_OP_MIN, a, b);
    kiln_tensor *gap = kiln_select(kiln_map2(KILN_OP_EQ, a, b), kiln_like(a, 0),
                                   kiln_map2(KILN_OP_SUB, low, high));
    kiln_tensor *rest = kiln_map1(KILN_OP_LOG1P, kiln_map1(KILN_OP_EXP, gap));
    return KILN_NAMED(KILN_NAMED_LOGADDEXP, kiln_map2(KILN_OP_ADD, high, rest), a, b);
}

static int64_t width_of(const kiln_tensor *x) {
    return 8 * (int64_t)kiln_dtype_size(kiln_tensor_dtype(x));
}

/* The width is a power of two, so any higher bit of the count, its sign too, is out of range. */
static kiln_tensor *shift_or_else(kiln_op op, kiln_tensor *x, kiln_tensor *count,
                                  kiln_tensor *emptied) {
    kiln_tensor *excess = kiln_map_int(KILN_OP_AND, count, -width_of(x));
    return kiln_select(kiln_map_int(KILN_OP_EQ, excess, 0), kiln_map2(op, x, count), emptied);
}

static kiln_tensor *shifted_left(kiln_tensor *x, kiln_tensor *count) {
    return shift_or_else(KILN_OP_SHL, x, count, kiln_like(x, 0));
}

static kiln_tensor *shifted_right(kiln_tensor *x, kiln_tensor *count) {
    kiln_tensor *emptied =
        is_unsigned(x) ? kiln_like(x, 0) : kiln_map_int(KILN_OP_SHR, x, width_of(x) - 1);
    return shift_or_else(KILN_OP_SHR, x, count, emptied);
}

/* `known` is the exponent if it is a scalar, and otherwise NaN. */
static kiln_tensor *power(kiln_tensor *base, kiln_tensor *exponent, double known) {
    if (known == 0) return kiln_like(base, 1);
    if (known == 1) return base;
    if (known == 2) return kiln_map2(KILN_OP_MUL, base, base);
    if (known == 0.5) return kiln_map1(KILN_OP_SQRT, base);
    if (known == -1) return kiln_map2(KILN_OP_DIV, kiln_like(base, 1), base);
    if (known != 3 && known != -2) return kiln_map2(KILN_OP_POW, base, exponent);
    kiln_tensor *wide = kiln_widen(base);
    wide = known == 3 ? kiln_map2(KILN_OP_MUL, power(wide, NULL, 2), wide)
                      : power(power(wide, NULL, -1), NULL, 2);
    return kiln_cast(wide, kiln_tensor_dtype(base));
}

kiln_tensor *kiln_pow(kiln_tensor *a, kiln_tensor *b) {
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *operands[] = {a, b};
    kiln_dtype dtype = kiln_align_operands("pow", KILN_RULE_NUMBERS, operands, 2);
    double known = kiln_is_scalar(b) ? kiln_scalar_value(b) : NAN;
    if (known < 0 && kiln_dtype_is_integer(kiln_tensor_dtype(operands[0])))
        operands[0] = KILN_REFUSE(
            KILN_E_ARGUMENT, "pow: integers cannot be raised to the negative power %.0f", known);
    return kiln_finish_distinct(scope, kiln_cast(power(operands[0], operands[1], known), dtype), a);
}

kiln_tensor *kiln_add(kiln_tensor *a, kiln_tensor *b) {
    return simple("add", KILN_RULE_ANY, KILN_OP_ADD, a, b);
}

kiln_tensor *kiln_sub(kiln_tensor *a, kiln_tensor *b) {
    return simple("sub", KILN_RULE_NO_BOOL, KILN_OP_SUB, a, b);
}

kiln_tensor *kiln_mul(kiln_tensor *a, kiln_tensor *b) {
    return simple("mul", KILN_RULE_ANY, KILN_OP_MUL, a, b);
}

kiln_tensor *kiln_div(kiln_tensor *a, kiln_tensor *b) {
    return simple("div", KILN_RULE_QUOTIENT, KILN_OP_DIV, a, b);
}

kiln_tensor *kiln_floor_div(kiln_tensor *a, kiln_tensor *b) {
    return composed("floor_div", KILN_RULE_NUMBERS, floor_quotient, a, b);
}

kiln_tensor *kiln_remainder(kiln_tensor *a, kiln_tensor *b) {
    return composed("remainder", KILN_RULE_NUMBERS, floor_remainder, a, b);
}

kiln_tensor *kiln_trunc_div(kiln_tensor *a, kiln_tensor *b) {
    return composed("trunc_div", KILN_RULE_NUMBERS, truncated_quotient, a, b);
}

kiln_tensor *kiln_fmod(kiln_tensor *a, kiln_tensor *b) {
    return simple("fmod", KILN_RULE_NUMBERS | KILN_RULE_REAL, KILN_OP_REM, a, b);
}

kiln_tensor *kiln_maximum(kiln_tensor *a, kiln_tensor *b) {
    return simple("maximum", KILN_RULE_ANY | KILN_RULE_REAL, KILN_OP_MAX, a, b);
}

kiln_tensor *kiln_minimum(kiln_tensor *a, kiln_tensor *b) {
    return simple("minimum", KILN_RULE_ANY | KILN_RULE_REAL, KILN_OP_MIN, a, b);
}

kiln_tensor *kiln_atan2(kiln_tensor *a, kiln_tensor *b) {
    return simple("atan2", KILN_RULE_FLOATS, KILN_OP_ATAN2, a, b);
}

kiln_tensor *kiln_hypot(kiln_tensor *a, kiln_tensor *b) {
    return simple("hypot", KILN_RULE_FLOATS, KILN_OP_HYPOT, a, b);
}

kiln_tensor *kiln_copysign(kiln_tensor *a, kiln_tensor *b) {
    return simple("copysign", KILN_RULE_FLOATS, KILN_OP_COPYSIGN, a, b);
}

/* Floats of one sign are in the order of their bits. */
kiln_tensor *kiln_nextafter(kiln_tensor *a, kiln_tensor *b) {
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *operands[] = {a, b};
    kiln_align_operands("nextafter", KILN_RULE_FLOATS | KILN_RULE_REAL, operands, 2);
    if (!(a = operands[0])) return kiln_finish(scope, NULL);
    b = operands[1];
    kiln_dtype dtype = kiln_tensor_dtype(a),
               integer = (kiln_dtype)(KILN_I8 + __builtin_ctzll(kiln_dtype_size(dtype)));
    kiln_tensor *is_zero = kiln_map_number(KILN_OP_EQ, a, 0), *bits = kiln_bitcast(a, integer);
    kiln_tensor *grows =
        kiln_map2(KILN_OP_XOR, kiln_map2(KILN_OP_LT, a, b), kiln_map_int(KILN_OP_LT, bits, 0));
    bits =
        kiln_map2(KILN_OP_ADD, bits, kiln_select(grows, kiln_like(bits, 1), kiln_like(bits, -1)));
    kiln_tensor *least = kiln_map_int(
        KILN_OP_OR,
        kiln_map_int(KILN_OP_AND, kiln_bitcast(b, integer), (int64_t)kiln_bits_lowest(integer)), 1);
    kiln_tensor *next = kiln_bitcast(kiln_select(is_zero, least, bits), dtype);
    kiln_tensor *differ =
        kiln_map2(KILN_OP_OR, kiln_map2(KILN_OP_LT, a, b), kiln_map2(KILN_OP_LT, b, a));
    return kiln_finish(scope,
                       kiln_select(differ, next, kiln_select(kiln_map2(KILN_OP_NE, a, a), a, b)));
}

kiln_tensor *kiln_logaddexp(kiln_tensor *a, kiln_tensor *b) {
    return composed("logaddexp", KILN_RULE_FLOATS, log_of_summed_exponentials, a, b);
}

kiln_tensor *kiln_logical_and(kiln_tensor *a, kiln_tensor *b) {
    return simple("logical_and", KILN_RULE_TRUTH, KILN_OP_AND, a, b);
}

kiln_tensor *kiln_logical_or(kiln_tensor *a, kiln_tensor *b) {
    return simple("logical_or", KILN_RULE_TRUTH, KILN_OP_OR, a, b);
}

kiln_tensor *kiln_logical_xor(kiln_tensor *a, kiln_tensor *b) {
    return simple("logical_xor", KILN_RULE_TRUTH, KILN_OP_XOR, a, b);
}

kiln_tensor *kiln_bitwise_and(kiln_tensor *a, kiln_tensor *b) {
    return simple("bitwise_and", KILN_RULE_BITS, KILN_OP_AND, a, b);
}

kiln_tensor *kiln_bitwise_or(kiln_tensor *a, kiln_tensor *b) {
    return simple("bitwise_or", KILN_RULE_BITS, KILN_OP_OR, a, b);
}

kiln_tensor *kiln_bitwise_xor(kiln_tensor *a, kiln_tensor *b) {
    return simple("bitwise_xor", KILN_RULE_BITS, KILN_OP_XOR, a, b);
}

kiln_tensor *kiln_shift_left(kiln_tensor *a, kiln_tensor *b) {
    return composed("shift_left", KILN_RULE_INTEGERS, shifted_left, a, b);
}

kiln_tensor *kiln_shift_right(kiln_tensor *a, kiln_tensor *b) {
    return composed("shift_right", KILN_RULE_INTEGERS, shifted_right, a, b);
}
