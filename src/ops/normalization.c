/* Softmax and its relatives, and the norms. The scheduler fuses each into one kernel. */
#include <kiln/creation.h>

#include "ops/layers.h"

/* `x op` a reduction of it. */
static kiln_tensor *with_reduced(kiln_op op, kiln_tensor *x, kiln_tensor *reduced) {
    return x ? kiln_map2(op, x, kiln_broadcast(reduced, kiln_shape_of(x))) : NULL;
}

static kiln_tensor *inverse(kiln_tensor *x) { return kiln_map2(KILN_OP_DIV, kiln_like(x, 1), x); }

/* No exponential of these overflows. */
static kiln_tensor *less_maximum(kiln_tensor *x, uint32_t mask) {
    return with_reduced(KILN_OP_SUB, x, kiln_reduce(KILN_OP_MAX, x, mask));
}

static kiln_tensor *log_of_summed_exponentials(kiln_tensor *x, uint32_t mask) {
    return kiln_map1(KILN_OP_LOG, kiln_reduce(KILN_OP_ADD, kiln_map1(KILN_OP_EXP, x), mask));
}

/* The same, where the maximum is 0. Its own 1 is left out of the sum, in which small terms would be
 * lost. */
static kiln_tensor *log_of_total(kiln_tensor *shifted, uint32_t mask) {
    if (!shifted) return NULL;
    kiln_tensor *ones =
        kiln_cast(kiln_map_number(KILN_OP_EQ, shifted, 0), kiln_tensor_dtype(shifted));
    kiln_tensor *rest = kiln_reduce(
        KILN_OP_ADD, kiln_map2(KILN_OP_SUB, kiln_map1(KILN_OP_EXP, shifted), ones), mask);
    return kiln_map1(
        KILN_OP_LOG1P,
        kiln_map2(KILN_OP_ADD, rest,
                  kiln_map_number(KILN_OP_SUB, kiln_reduce(KILN_OP_ADD, ones, mask), 1)));
}

static kiln_tensor *finish(kiln_scope scope, kiln_tensor *result, kiln_dtype dtype) {
    return kiln_finish(scope, kiln_cast(result, kiln_layer_type(dtype)));
}

kiln_tensor *kiln_softmax(kiln_tensor *x, kiln_axes axes) {
    uint32_t mask;
    if (kiln_check_axes("softmax", x, &axes, &mask)) return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *weights = kiln_map1(KILN_OP_EXP, less_maximum(kiln_layer_input(x), mask));
    kiln_tensor *scale = inverse(kiln_reduce(KILN_OP_ADD, weights, mask));
    return finish(scope, with_reduced(KILN_OP_MUL, weights, scale), kiln_tensor_dtype(x));
}

kiln_tensor *kiln_log_softmax(kiln_tensor *x, kiln_axes axes) {
    uint32_t mask;
    if (kiln_check_axes("log_softmax", x, &axes, &mask)) return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *shifted = less_maximum(kiln_layer_input(x), mask);
    kiln_tensor *result = with_reduced(KILN_OP_SUB, shifted, log_of_total(shifted, mask));
    return finish(scope, result, kiln_tensor_dtype(x));
}

kiln_tensor *kiln_logsumexp(kiln_tensor *x, kiln_axes axes, bool keepdims) {
    uint32_t mask;
    if (kiln_check_axes("logsumexp", x, &axes, &mask)) return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *values = kiln_layer_input(x), *shift = kiln_reduce(KILN_OP_MAX, values, mask);
    /* An infinite maximum is the answer, and subtracting it would give NaN. */
    shift = kiln_select(kiln_isinf(shift), kiln_like(shift, 0), shift);
    kiln_tensor *rest = log_of_summed_exponentials(with_reduced(KILN_OP_SUB, values, shift), mask);
    kiln_tensor *result = kiln_squeezed(kiln_map2(KILN_OP_ADD, rest, shift), keepdims ? 0 : mask);
    return finish(scope, result, kiln_tensor_dtype(x));
}

static kiln_tensor *normalize(const char *operation, kiln_tensor *x, kiln_axes axes, bool centres,
                              kiln_tensor *weight, kiln_tensor *bias, double epsilon) {
    kiln_tensor *operands[] = {x, weight, bias};
    uint32_t mask;
    if (!kiln_common_device(operation, operands, 3) ||
        kiln_check_axes(operation, x, &axes, &mask) ||
        kiln_check_broadcasts_to(operation, weight, kiln_shape_of(x)) ||
        kiln_check_broadcasts_to(operation, bias, kiln_shape_of(x)))
        return NULL;
    kiln_scope scope = kiln_scope_open();
    operands[0] = kiln_cast(x, kiln_layer_type(kiln_tensor_dtype(x)));
    kiln_dtype dtype = kiln_result_type(operands, 3);
    kiln_tensor *values = kiln_cast(operands[0], dtype == KILN_F64 ? KILN_F64 : KILN_F32);
    if (centres) values = with_reduced(KILN_OP_SUB, values, kiln_average(values, mask));
    kiln_tensor *mean_square = kiln_average(kiln_map2(KILN_OP_MUL, values, values), mask);
    kiln_tensor *deviation =
        kiln_map1(KILN_OP_SQRT, kiln_map_number(KILN_OP_ADD, mean_square, epsilon));
    kiln_tensor *result = with_reduced(KILN_OP_MUL, values, inverse(deviation));
    result = kiln_apply_parameter(operation, KILN_OP_MUL, result, weight);
    return finish(scope, kiln_apply_parameter(operation, KILN_OP_ADD, result, bias), dtype);
}

kiln_tensor *kiln_layer_norm(kiln_tensor *x, kiln_axes axes, kiln_tensor *weight, kiln_tensor *bias,
                             double epsilon) {
    return normalize("layer_norm", x, axes, true, weight, bias, epsilon);
}

kiln_tensor *kiln_rms_norm(kiln_tensor *x, kiln_tensor *weight, double epsilon) {
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(
        scope, normalize("rms_norm", x, KILN_AXES(-1), false, weight, kiln_scalar_int(0), epsilon));
}
