/* Cross-entropy. Both passes make each probability where they use it, and store none. */
#include "graph/tensor.h"
#include "ops/layers.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct classes {
    int axis;
    uint32_t mask;
    int64_t count;
    kiln_shape rows; /* that of the logits, with size 1 along the axis */
} classes;

static bool labels_fit(const kiln_tensor *logits, const kiln_tensor *labels, int axis) {
    if (kiln_dtype_is_float(labels->dtype)) return kiln_shape_equal(&logits->shape, &labels->shape);
    bool fits = labels->shape.rank + 1 == logits->shape.rank;
    for (int i = 0; fits && i < labels->shape.rank; i++)
        fits = labels->shape.dims[i] == logits->shape.dims[i + (i >= axis)];
    return fits;
}

static kiln_status check_loss(kiln_tensor *logits, kiln_tensor *labels,
                              kiln_loss_options *options) {
    const char *operation = "cross_entropy";
    KILN_TRY(kiln_check_axis(operation, logits, &options->axis));
    KILN_TRY(kiln_check_tensor(operation, labels));
    if (!kiln_common_device(operation, (kiln_tensor *[]){logits, labels}, 2))
        return kiln_earlier_failure();
    if (labels->dtype == KILN_BOOL)
        return kiln_fail(KILN_E_TYPE, "%s: labels are integers, or probabilities, not bools",
                         operation);
    if (!labels_fit(logits, labels, options->axis))
        return kiln_fail(KILN_E_SHAPE,
                         "%s: %s labels of shape %s do not match logits of shape %s, whose classes "
                         "are along axis %d",
                         operation, kiln_dtype_name(labels->dtype), KILN_SHAPE_CHARS(labels),
                         KILN_SHAPE_CHARS(logits), options->axis);
    if (logits->shape.dims[options->axis] > INT32_MAX)
        return kiln_fail(KILN_E_LIMIT, "%s: there may be at most 2^31 - 1 classes", operation);
    if (!(options->label_smoothing >= 0 && options->label_smoothing <= 1))
        return kiln_fail(KILN_E_ARGUMENT, "%s: label_smoothing must be from 0 to 1, not %g",
                         operation, options->label_smoothing);
    if ((unsigned)options->reduction > KILN_LOSS_NONE)
        return kiln_fail(KILN_E_ARGUMENT, "%s: %d is not a reduction", operation,
                         (int)options->reduction);
    return KILN_OK;
}

/* Each row's class as an int32, and 0 where `*counts` is false. */
static kiln_tensor *checked_labels(kiln_tensor *labels, const classes *all, int64_t ignored,
                                   kiln_tensor **counts) {
    labels = kiln_cast(kiln_reshaped(labels, &all->rows), KILN_I64);
    *counts = kiln_map_int(KILN_OP_NE, labels, ignored);
    labels = kiln_select(*counts, labels, kiln_like_int(labels, 0));
    kiln_short_text message;
    (void)snprintf(message.chars, sizeof message.chars,
                   "cross_entropy: a label is neither one of the %" PRId64 " classes nor %" PRId64,
                   all->count, ignored);
    return kiln_require_range(labels, 0, all->count - 1, message.chars)
               ? NULL
               : kiln_cast(labels, KILN_I32);
}

/* With p for the probabilities that the labels give, a row's loss is sum(p) * log(sum(exp(x))) -
 * sum(p * x). A label's own logit is picked in the loop that sums, which a gather could not join.
 */
static kiln_tensor *row_losses(kiln_tensor *x, kiln_tensor *labels, const classes *all,
                               double smoothing) {
    kiln_tensor *shift, *logarithm = kiln_shifted_log_sum_exp(x, all->mask, &shift);
    if (!logarithm || !labels) return NULL;
    kiln_tensor *shifted = kiln_map2(KILN_OP_SUB, x, kiln_broadcast(shift, &x->shape)), *loss;
    if (kiln_dtype_is_float(labels->dtype)) {
        labels = kiln_cast(labels, x->dtype);
        loss = kiln_map2(
            KILN_OP_SUB,
            kiln_map2(KILN_OP_MUL, logarithm, kiln_reduce(KILN_OP_ADD, labels, all->mask)),
            kiln_reduce(KILN_OP_ADD, kiln_map2(KILN_OP_MUL, labels, shifted), all->mask));
    } else {
        kiln_tensor *is_label =
            kiln_map2(KILN_OP_EQ, kiln_counted(x, all->axis), kiln_broadcast(labels, &x->shape));
        kiln_tensor *picked =
            kiln_reduce(KILN_OP_ADD, kiln_select(is_label, x, kiln_like(x, 0)), all->mask);
        loss = kiln_map2(KILN_OP_SUB, logarithm, kiln_map2(KILN_OP_SUB, picked, shift));
    }
    if (!smoothing) return loss;
    kiln_tensor *uniform = kiln_map2(KILN_OP_SUB, logarithm, kiln_average(shifted, all->mask));
    return kiln_map2(KILN_OP_ADD, kiln_map_number(KILN_OP_MUL, loss, 1 - smoothing),
                     kiln_map_number(KILN_OP_MUL, uniform, smoothing));
}

/* As the first factor, it is computed before the logits are read. Their gradient needs it, and can
 * then share the kernel of the loss. */
static kiln_tensor *inverse_count(kiln_tensor *counts, kiln_dtype dtype) {
    kiln_tensor *count =
        kiln_reduce(KILN_OP_ADD, kiln_cast(counts, dtype), kiln_axis_range(0, counts->shape.rank));
    return kiln_map2(KILN_OP_DIV, kiln_like(count, 1), count);
}

kiln_tensor *kiln_cross_entropy_with(kiln_tensor *logits, kiln_tensor *labels,
                                     kiln_loss_options options) {
    if (check_loss(logits, labels, &options)) return NULL;
    classes all = {options.axis, 1u << options.axis, logits->shape.dims[options.axis],
                   logits->shape};
    all.rows.dims[all.axis] = 1;
    uint32_t every_axis = kiln_axis_range(0, all.rows.rank);
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *counts = NULL;
    if (!kiln_dtype_is_float(labels->dtype))
        labels = checked_labels(labels, &all, options.ignore_index, &counts);
    kiln_tensor *loss = row_losses(kiln_layer_input(logits), labels, &all, options.label_smoothing);
    if (!loss) return kiln_finish(scope, NULL);
    kiln_dtype dtype = loss->dtype;
    if (counts) loss = kiln_select(counts, loss, kiln_like(loss, 0));
    if (options.reduction == KILN_LOSS_MEAN && !counts)
        loss = kiln_average(loss, every_axis);
    else if (options.reduction != KILN_LOSS_NONE)
        loss = kiln_reduce(KILN_OP_ADD, loss, every_axis);
    if (options.reduction == KILN_LOSS_MEAN && counts)
        loss = kiln_map2(KILN_OP_MUL, inverse_count(counts, dtype), loss);
    loss = kiln_squeezed(loss, options.reduction == KILN_LOSS_NONE ? all.mask : every_axis);
    return kiln_finish(scope, kiln_cast(loss, kiln_layer_type(logits->dtype)));
}

kiln_tensor *kiln_cross_entropy(kiln_tensor *logits, kiln_tensor *labels) {
    return kiln_cross_entropy_with(logits, labels, KILN_DEFAULT_LOSS);
}
