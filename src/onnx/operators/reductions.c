/* Reductions, cumulative sums and softmax. */
#include "onnx/node.h"

#include <math.h>

typedef kiln_tensor *reduction(kiln_tensor *x, kiln_axes axes, bool keepdims);

static kiln_tensor *reduced(onnx_node *node, reduction *reduce) {
    kiln_axes axes = kiln_onnx_axes(node, kiln_onnx_list_or_input(node, "axes", 1),
                                    kiln_onnx_input_shape(node, 0).rank);
    if (!axes.count && !kiln_onnx_integer(node, "noop_with_empty_axes", 0)) axes = KILN_ALL_AXES;
    kiln_tensor *x = kiln_onnx_input(node, 0),
                *y = reduce(kiln_onnx_widened(x), axes, kiln_onnx_integer(node, "keepdims", 1));
    return y ? kiln_astype(y, kiln_tensor_dtype(x)) : NULL;
}

/* Over an empty axis these give the identity: the lowest value for max, the highest for min. */
static kiln_tensor *min_or_max(kiln_tensor *x, kiln_axes axes, bool keepdims, bool is_min) {
    if (!x || kiln_tensor_size(x)) return (is_min ? kiln_min : kiln_max)(x, axes, keepdims);
    kiln_tensor *like = kiln_any(x, axes, keepdims);
    return like ? kiln_full_of(kiln_tensor_device(x), kiln_tensor_dtype(x), kiln_tensor_shape(like),
                               kiln_onnx_type_limit(kiln_tensor_dtype(x), is_min))
                : NULL;
}

static kiln_tensor *max_of(kiln_tensor *x, kiln_axes axes, bool keepdims) {
    return min_or_max(x, axes, keepdims, false);
}
static kiln_tensor *min_of(kiln_tensor *x, kiln_axes axes, bool keepdims) {
    return min_or_max(x, axes, keepdims, true);
}
static kiln_tensor *l1_norm(kiln_tensor *x, kiln_axes axes, bool keepdims) {
    return kiln_sum(kiln_abs(x), axes, keepdims);
}
static kiln_tensor *sum_of_squares(kiln_tensor *x, kiln_axes axes, bool keepdims) {
    return kiln_sum(kiln_square(x), axes, keepdims);
}
static kiln_tensor *l2_norm(kiln_tensor *x, kiln_axes axes, bool keepdims) {
    /* The squares of integers overflow long before their norm does. */
    if (kiln_tensor_dtype(x) < KILN_F16) x = kiln_astype(x, KILN_F64);
    return kiln_sqrt(sum_of_squares(x, axes, keepdims));
}
static kiln_tensor *log_of_sum(kiln_tensor *x, kiln_axes axes, bool keepdims) {
    return kiln_log(kiln_sum(x, axes, keepdims));
}
static kiln_tensor *log_sum_exp(kiln_tensor *x, kiln_axes axes, bool keepdims) {
    return (kiln_tensor_size(x) ? kiln_logsumexp : log_of_sum)(x, axes, keepdims);
}

static kiln_tensor *reduce_l1(onnx_node *node) { return reduced(node, l1_norm); }
static kiln_tensor *reduce_l2(onnx_node *node) { return reduced(node, l2_norm); }
static kiln_tensor *reduce_log_sum(onnx_node *node) { return reduced(node, log_of_sum); }
static kiln_tensor *reduce_log_sum_exp(onnx_node *node) { return reduced(node, log_sum_exp); }
static kiln_tensor *reduce_max(onnx_node *node) { return reduced(node, max_of); }
static kiln_tensor *reduce_mean(onnx_node *node) { return reduced(node, kiln_mean); }
static kiln_tensor *reduce_min(onnx_node *node) { return reduced(node, min_of); }
static kiln_tensor *reduce_prod(onnx_node *node) { return reduced(node, kiln_prod); }
static kiln_tensor *reduce_sum(onnx_node *node) { return reduced(node, kiln_sum); }
static kiln_tensor *reduce_sum_square(onnx_node *node) { return reduced(node, sum_of_squares); }

static int axis_of(onnx_node *node, int otherwise) {
    return kiln_onnx_axis(node, kiln_onnx_integer(node, "axis", otherwise),
                          kiln_onnx_input_shape(node, 0).rank);
}

static kiln_tensor *arg_reduce(onnx_node *node, reduction *find) {
    int axis = axis_of(node, 0);
    bool keepdims = kiln_onnx_integer(node, "keepdims", 1);
    kiln_tensor *x = kiln_onnx_input(node, 0);
    if (!kiln_onnx_integer(node, "select_last_index", 0)) return find(x, KILN_AXES(axis), keepdims);
    return kiln_sub(kiln_scalar_int(kiln_tensor_shape(x).dims[axis] - 1),
                    find(kiln_flip(x, KILN_AXES(axis)), KILN_AXES(axis), keepdims));
}

static kiln_tensor *arg_max(onnx_node *node) { return arg_reduce(node, kiln_argmax); }
static kiln_tensor *arg_min(onnx_node *node) { return arg_reduce(node, kiln_argmin); }

static kiln_tensor *cumulative(onnx_node *node, kiln_tensor *(*scan)(kiln_tensor *, int),
                               int identity) {
    int axis = kiln_onnx_axis(node, kiln_onnx_input_list(node, 1).at[0],
                              kiln_onnx_input_shape(node, 0).rank);
    kiln_axes flipped = {kiln_onnx_integer(node, "reverse", 0) != 0, {axis}};
    kiln_tensor *x = kiln_flip(kiln_onnx_input(node, 0), flipped);
    if (kiln_onnx_integer(node, "exclusive", 0))
        x = kiln_onnx_padded(x, axis, 1, -1, kiln_scalar_int(identity));
    return x ? kiln_astype(kiln_flip(scan(x, axis), flipped), kiln_tensor_dtype(x)) : NULL;
}

static kiln_tensor *cumulative_sum(onnx_node *node) { return cumulative(node, kiln_cumsum, 0); }
static kiln_tensor *cumulative_product(onnx_node *node) {
    return cumulative(node, kiln_cumprod, 1);
}

/* Before opset 13, softmax is over `axis` and all later axes together. */
static kiln_axes softmax_axes(onnx_node *node) {
    int axis = axis_of(node, node->opset < 13 ? 1 : -1);
    return kiln_onnx_axis_range(axis,
                                node->opset < 13 ? kiln_onnx_input_shape(node, 0).rank : axis + 1);
}

static kiln_tensor *softmax(onnx_node *node) {
    kiln_axes axes = softmax_axes(node);
    return kiln_softmax(kiln_onnx_input(node, 0), axes);
}

static kiln_tensor *log_softmax(onnx_node *node) {
    kiln_axes axes = softmax_axes(node);
    return kiln_log_softmax(kiln_onnx_input(node, 0), axes);
}

static kiln_tensor *hardmax(onnx_node *node) {
    kiln_axes axes = softmax_axes(node);
    kiln_shape shape = kiln_onnx_input_shape(node, 0), counted = shape;
    kiln_tensor *x = kiln_onnx_input(node, 0);
    if (!kiln_tensor_size(x)) return x;
    for (int i = 0; i < shape.rank; i++)
        if (i < axes.axes[0] || i >= axes.axes[0] + axes.count) counted.dims[i] = 1;
    kiln_tensor *positions =
        kiln_reshape(kiln_onnx_iota(node, kiln_shape_size(&counted), 0, 1), counted);
    return kiln_onnx_like_input(node, 0, kiln_equal(positions, kiln_argmax(x, axes, true)));
}

/* By doubling, since the sum of all the exponentials may not fit one range. */
static kiln_tensor *log_cumulative_sum_exp(onnx_node *node) {
    int axis = axis_of(node, 0);
    kiln_tensor *x = kiln_onnx_wide_input(node, 0);
    for (int64_t span = 1; span < kiln_onnx_input_shape(node, 0).dims[axis]; span *= 2)
        x = kiln_logaddexp(x, kiln_onnx_padded(x, axis, span, -span, kiln_scalar(-INFINITY)));
    return kiln_onnx_like_input(node, 0, x);
}

/* clang-format off */
const onnx_operator kiln_onnx_reductions[] = {
    {"ArgMax", 1, 1, arg_max},
    {"ArgMin", 1, 1, arg_min},
    {"CumProd", 1, 2, cumulative_product, .reads = ONNX_INPUTS_FROM(1)},
    {"CumSum", 1, 2, cumulative_sum, .reads = ONNX_INPUTS_FROM(1)},
    {"Hardmax", 1, 1, hardmax},
    {"LogCumSumExp", 1, 1, log_cumulative_sum_exp},
    {"LogSoftmax", 1, 1, log_softmax},
    {"ReduceL1", 1, 1, reduce_l1, .reads = ONNX_INPUTS_FROM(1)},
    {"ReduceL2", 1, 1, reduce_l2, .reads = ONNX_INPUTS_FROM(1)},
    {"ReduceLogSum", 1, 1, reduce_log_sum, .reads = ONNX_INPUTS_FROM(1)},
    {"ReduceLogSumExp", 1, 1, reduce_log_sum_exp, .reads = ONNX_INPUTS_FROM(1)},
    {"ReduceMax", 1, 1, reduce_max, .reads = ONNX_INPUTS_FROM(1)},
    {"ReduceMean", 1, 1, reduce_mean, .reads = ONNX_INPUTS_FROM(1)},
    {"ReduceMin", 1, 1, reduce_min, .reads = ONNX_INPUTS_FROM(1)},
    {"ReduceProd", 1, 1, reduce_prod, .reads = ONNX_INPUTS_FROM(1)},
    {"ReduceSum", 1, 1, reduce_sum, .reads = ONNX_INPUTS_FROM(1)},
    {"ReduceSumSquare", 1, 1, reduce_sum_square, .reads = ONNX_INPUTS_FROM(1)},
    {"Softmax", 1, 1, softmax},
    {0},
};
/* clang-format on */
