/* Comparing, and choosing by a condition. */
#include <kiln/creation.h>

#include "ops/lanewise.h"
#include "ops/named.h"

/* What `a op b` gives, once it is known whether a is less than b or greater. */
static bool outcome(kiln_op op, bool is_less) {
    return op == KILN_OP_NE || (op != KILN_OP_EQ && is_less);
}

/* A signed integer and a uint64 have no common integer type, but where the signed one is not
 * negative, uint64 will do. */
static kiln_tensor *compare_mixed_signs(kiln_op op, kiln_tensor *a, kiln_tensor *b,
                                        const kiln_shape *shape) {
    bool first_is_signed = kiln_dtype_is_signed(kiln_tensor_dtype(a));
    kiln_tensor *negative =
        kiln_broadcast(kiln_map_int(KILN_OP_LT, first_is_signed ? a : b, 0), shape);
    kiln_tensor *as_unsigned = kiln_map2(op, kiln_broadcast(kiln_cast(a, KILN_U64), shape),
                                         kiln_broadcast(kiln_cast(b, KILN_U64), shape));
    return kiln_select(negative, kiln_like(negative, outcome(op, first_is_signed)), as_unsigned);
}

static kiln_tensor *compared(const char *operation, kiln_op op, kiln_tensor *a, kiln_tensor *b,
                             bool swapped) {
    kiln_tensor *operands[] = {a, b};
    kiln_extent extent;
    if (kiln_common_extent(operation, operands, 2, &extent)) return NULL;
    kiln_dtype dtype = kiln_compute_type(kiln_result_type(operands, 2), operands, 2);
    if (kiln_dtype_is_complex(dtype) && op != KILN_OP_EQ && op != KILN_OP_NE)
        return KILN_REFUSE(KILN_E_TYPE, "%s: not defined for %s", operation,
                           kiln_dtype_name(dtype));
    kiln_tensor *left = operands[swapped], *right = operands[!swapped];
    int order = kiln_scalar_beyond(left, dtype) - kiln_scalar_beyond(right, dtype);
    if (order)
        return kiln_graph_constant(extent.device, KILN_BOOL, &extent.shape, outcome(op, order < 0));
    if (kiln_dtype_is_float(dtype) && kiln_dtype_is_integer(kiln_tensor_dtype(a)) &&
        kiln_dtype_is_integer(kiln_tensor_dtype(b)))
        return compare_mixed_signs(op, left, right, &extent.shape);
    return kiln_map2(op, kiln_operand_as(operation, left, extent.device, dtype, &extent.shape),
                     kiln_operand_as(operation, right, extent.device, dtype, &extent.shape));
}

static kiln_tensor *compare(const char *operation, kiln_op op, kiln_tensor *a, kiln_tensor *b,
                            bool swapped) {
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope, compared(operation, op, a, b, swapped));
}

kiln_tensor *kiln_equal(kiln_tensor *a, kiln_tensor *b) {
    return compare("equal", KILN_OP_EQ, a, b, false);
}

kiln_tensor *kiln_not_equal(kiln_tensor *a, kiln_tensor *b) {
    return compare("not_equal", KILN_OP_NE, a, b, false);
}

kiln_tensor *kiln_less(kiln_tensor *a, kiln_tensor *b) {
    return compare("less", KILN_OP_LT, a, b, false);
}

kiln_tensor *kiln_less_equal(kiln_tensor *a, kiln_tensor *b) {
    return compare("less_equal", KILN_OP_LE, a, b, false);
}

kiln_tensor *kiln_greater(kiln_tensor *a, kiln_tensor *b) {
    return compare("greater", KILN_OP_LT, a, b, true);
}

kiln_tensor *kiln_greater_equal(kiln_tensor *a, kiln_tensor *b) {
    return compare("greater_equal", KILN_OP_LE, a, b, true);
}

kiln_tensor *kiln_isclose(kiln_tensor *a, kiln_tensor *b, double relative, double absolute,
                          bool equal_nan) {
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *operands[] = {a, b};
    kiln_align_operands("isclose", KILN_RULE_QUOTIENT, operands, 2);
    a = kiln_widen(operands[0]);
    b = kiln_widen(operands[1]);
    kiln_tensor *gap = kiln_map1(KILN_OP_ABS, kiln_map2(KILN_OP_SUB, a, b));
    kiln_tensor *allowed = kiln_map_number(
        KILN_OP_ADD, kiln_map_number(KILN_OP_MUL, kiln_map1(KILN_OP_ABS, b), relative), absolute);
    kiln_tensor *near =
        kiln_map2(KILN_OP_AND, kiln_map2(KILN_OP_LE, gap, allowed), kiln_isfinite(b));
    near = kiln_map2(KILN_OP_OR, near, kiln_map2(KILN_OP_EQ, a, b));
    if (equal_nan)
        near = kiln_map2(KILN_OP_OR, near, kiln_map2(KILN_OP_AND, kiln_isnan(a), kiln_isnan(b)));
    return kiln_finish(scope, near);
}

kiln_tensor *kiln_where(kiln_tensor *condition, kiln_tensor *a, kiln_tensor *b) {
    kiln_tensor *operands[] = {condition, a, b};
    kiln_extent extent;
    if (kiln_common_extent("where", operands, 3, &extent)) return NULL;
    kiln_dtype dtype = kiln_result_type(operands + 1, 2);
    kiln_scope scope = kiln_scope_open();
    for (int i = 0; i < 3; i++)
        operands[i] = kiln_operand_as("where", operands[i], extent.device,
                                      i == 0 ? KILN_BOOL : dtype, &extent.shape);
    return kiln_finish(scope, kiln_graph_map(KILN_OP_SELECT, KILN_AUTO, operands));
}

kiln_tensor *kiln_clip(kiln_tensor *x, kiln_tensor *low, kiln_tensor *high) {
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *operands[] = {x, low, high};
    kiln_dtype dtype = kiln_result_type(operands, 3);
    if (kiln_scalar_beyond(low, dtype) < 0)
        operands[1] = kiln_scalar_int((int64_t)kiln_bits_lowest(dtype));
    if (kiln_scalar_beyond(high, dtype) > 0)
        operands[2] = kiln_scalar_uint(kiln_bits_highest(dtype));
    kiln_align_operands("clip", KILN_RULE_REAL, operands, 3);
    kiln_tensor *raised = kiln_map2(KILN_OP_MAX, operands[0], operands[1]);
    kiln_tensor *clipped = kiln_map2(KILN_OP_MIN, raised, operands[2]);
    if (clipped && kiln_is_scalar(low) && kiln_is_scalar(high))
        clipped = KILN_NAMED(KILN_NAMED_CLIP, clipped, operands[0], operands[1], operands[2]);
    return kiln_finish(scope, kiln_cast(clipped, dtype));
}
