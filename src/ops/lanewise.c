/* What all elementwise operations share: bringing operands to one device, shape and type. */
#include "ops/lanewise.h"

kiln_status kiln_common_extent(const char *operation, kiln_tensor *const *operands, int count,
                               kiln_extent *extent) {
    extent->shape.rank = 0;
    extent->device = kiln_common_device(operation, operands, (size_t)count);
    if (!extent->device) return kiln_earlier_failure();
    for (int i = 0; i < count; i++) {
        if (kiln_broadcast_with(&extent->shape, kiln_shape_of(operands[i]))) continue;
        if (count == 2)
            return kiln_fail(KILN_E_SHAPE, "%s: cannot broadcast %s with %s", operation,
                             KILN_SHAPE_CHARS(operands[0]), KILN_SHAPE_CHARS(operands[1]));
        return kiln_fail(KILN_E_SHAPE, "%s: cannot broadcast %s, %s and %s together", operation,
                         KILN_SHAPE_CHARS(operands[0]), KILN_SHAPE_CHARS(operands[1]),
                         KILN_SHAPE_CHARS(operands[2]));
    }
    return kiln_shape_check(operation, &extent->shape);
}

/* Each tensor finds its float by itself, so that int8 with uint8 gives float16. */
static kiln_dtype float_type(kiln_dtype promoted, kiln_tensor *const *operands, int count) {
    bool mixed_signs = count == 2 && kiln_dtype_is_signed(promoted) &&
                       !kiln_is_scalar(operands[0]) && !kiln_is_scalar(operands[1]);
    if (!mixed_signs) return kiln_float_type_for(promoted);
    return kiln_promote_types(kiln_float_type_for(kiln_tensor_dtype(operands[0])),
                              kiln_float_type_for(kiln_tensor_dtype(operands[1])));
}

/* KILN_AUTO if the rule refuses the operands. */
static kiln_dtype working_type(kiln_type_rule rule, kiln_tensor *const *operands, int count) {
    kiln_dtype dtype = kiln_result_type(operands, (size_t)count);
    bool is_float = kiln_dtype_is_inexact(dtype), is_bool = dtype == KILN_BOOL;
    if (rule & KILN_RULE_REAL && kiln_dtype_is_complex(dtype)) return KILN_AUTO;
    switch (rule & ~KILN_RULE_REAL) {
    case KILN_RULE_NO_BOOL: return is_bool ? KILN_AUTO : dtype;
    case KILN_RULE_NUMBERS: return is_bool ? KILN_I8 : dtype;
    case KILN_RULE_BITS: return is_float ? KILN_AUTO : dtype;
    case KILN_RULE_INTEGERS: return is_float ? KILN_AUTO : is_bool ? KILN_I8 : dtype;
    case KILN_RULE_FLOATS: return float_type(dtype, operands, count);
    case KILN_RULE_QUOTIENT: return is_float ? dtype : KILN_F64;
    case KILN_RULE_TRUTH: return KILN_BOOL;
    default: return dtype;
    }
}

kiln_dtype kiln_compute_type(kiln_dtype dtype, kiln_tensor *const *operands, int count) {
    for (int i = 0; i < count && kiln_dtype_is_float8(dtype); i++)
        if (kiln_is_scalar(operands[i])) return KILN_F32;
    return dtype;
}

static kiln_status align(const char *operation, kiln_type_rule rule, kiln_tensor **operands,
                         int count, kiln_dtype *result) {
    kiln_extent extent;
    KILN_TRY(kiln_common_extent(operation, operands, count, &extent));
    *result = working_type(rule, operands, count);
    kiln_dtype dtype = kiln_compute_type(*result, operands, count);
    if (dtype == KILN_AUTO)
        return kiln_fail(KILN_E_TYPE, "%s: not defined for %s%s%s", operation,
                         kiln_dtype_name(kiln_tensor_dtype(operands[0])), count > 1 ? " and " : "",
                         count > 1 ? kiln_dtype_name(kiln_tensor_dtype(operands[1])) : "");
    for (int i = 0; i < count; i++) {
        operands[i] = kiln_operand_as(operation, operands[i], extent.device, dtype, &extent.shape);
        if (!operands[i]) return kiln_earlier_failure();
    }
    return KILN_OK;
}

kiln_dtype kiln_align_operands(const char *operation, kiln_type_rule rule, kiln_tensor **operands,
                               int count) {
    kiln_dtype result = KILN_AUTO;
    if (align(operation, rule, operands, count, &result) == KILN_OK) return result;
    for (int i = 0; i < count; i++) operands[i] = NULL;
    return KILN_AUTO;
}
