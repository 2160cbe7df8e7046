/* Products and normalizations. */
#include "onnx/operators/integers.h"

#include <stdio.h>
#include <stdlib.h>

static kiln_tensor *scaled(kiln_tensor *x, double factor) {
    return factor == 1 || !x ? x
                             : kiln_astype(kiln_mul(x, kiln_scalar(factor)), kiln_tensor_dtype(x));
}

static kiln_tensor *transposed_if(bool transposes, kiln_tensor *x) {
    return transposes && kiln_tensor_shape(x).rank > 1 ? kiln_swap_axes(x, -2, -1) : x;
}

/* Two operands that were dequantised are multiplied as the integers that they were. */
static kiln_tensor *product(onnx_node *node, kiln_dtype accumulator) {
    bool transposes[] = {kiln_onnx_integer(node, "transA", 0),
                         kiln_onnx_integer(node, "transB", 0)};
    onnx_quantized a, b;
    if (kiln_onnx_input_shape(node, 1).rank < 2 ||
        !kiln_onnx_was_quantized(node, 0, ONNX_NO_INPUT, &a) ||
        !kiln_onnx_was_quantized(node, 1, transposes[1] ? -2 : -1, &b))
        return kiln_matmul_with(transposed_if(transposes[0], kiln_onnx_input(node, 0)),
                                transposed_if(transposes[1], kiln_onnx_input(node, 1)), accumulator,
                                KILN_PRECISION_FULL);
    a.codes = transposed_if(transposes[0], a.codes),
    b.codes = transposed_if(transposes[1], b.codes);
    kiln_tensor *y = kiln_onnx_scaled_matmul(node, a, b);
    return accumulator == KILN_AUTO ? kiln_onnx_like_input(node, 0, y) : y;
}

static kiln_tensor *matmul(onnx_node *node) { return product(node, KILN_AUTO); }

static kiln_tensor *gemm(onnx_node *node) {
    kiln_tensor *a = kiln_onnx_input(node, 0),
                *y = product(node, kiln_tensor_dtype(kiln_onnx_widened(a)));
    double beta = kiln_onnx_real(node, "beta", 1);
    y = scaled(y, kiln_onnx_real(node, "alpha", 1));
    if (kiln_onnx_has_input(node, 2) && beta != 0)
        y = kiln_add(y, scaled(kiln_onnx_widened(kiln_onnx_input(node, 2)), beta));
    return y ? kiln_astype(y, kiln_tensor_dtype(a)) : NULL;
}

static kiln_tensor *einsum(onnx_node *node) {
    const onnx_attribute *equation = kiln_onnx_find_attribute(node->step->proto, "equation");
    char text[1024];
    if (!equation || !equation->s.len || equation->s.len >= sizeof text)
        return ONNX_FAIL(node, KILN_E_FORMAT, "it needs an equation of under %zu characters",
                         sizeof text);
    (void)snprintf(text, sizeof text, "%.*s", (int)equation->s.len, equation->s.data);
    kiln_tensor **operands = kiln_allocate(node->input_count, sizeof(kiln_tensor *));
    for (size_t i = 0; i < node->input_count && operands; i++)
        operands[i] = kiln_onnx_input(node, i);
    kiln_tensor *result = operands ? kiln_einsum(text, operands, node->input_count) : NULL;
    free((void *)operands);
    return result;
}

static int rank_of(onnx_node *node) { return kiln_onnx_input_shape(node, 0).rank; }

static kiln_tensor *epsilon(const onnx_node *node) {
    return kiln_scalar(kiln_onnx_real(node, "epsilon", 1e-5));
}

static kiln_tensor *by_channel(onnx_node *node, kiln_tensor *values) {
    return kiln_onnx_unsqueezed(values, 0, rank_of(node) - 1 - kiln_tensor_shape(values).rank);
}

/* The scale and shift depend on weights alone, so a capture works them out once. */
static kiln_tensor *batch_norm(onnx_node *node) {
    kiln_tensor *x = kiln_onnx_wide_input(node, 0), *mean = kiln_onnx_wide_input(node, 3),
                *variance = kiln_onnx_wide_input(node, 4);
    if (kiln_onnx_integer(node, "training_mode", 0)) {
        kiln_axes others = kiln_onnx_axis_range(1, rank_of(node));
        others.axes[0] = 0;
        kiln_tensor *batch[] = {kiln_mean(x, others, false), kiln_var(x, others, false, 0)};
        double momentum = kiln_onnx_real(node, "momentum", 0.9);
        for (size_t i = 1; i < node->output_count && i < 3; i++)
            node->outputs[i] =
                kiln_onnx_like_input(node, 2 + i,
                                     kiln_add(scaled(kiln_onnx_wide_input(node, 2 + i), momentum),
                                              scaled(batch[i - 1], 1 - momentum)));
        mean = batch[0], variance = batch[1];
    }
    kiln_tensor *scale =
        kiln_mul(kiln_onnx_wide_input(node, 1), kiln_rsqrt(kiln_add(variance, epsilon(node))));
    kiln_tensor *shift = kiln_sub(kiln_onnx_wide_input(node, 2), kiln_mul(mean, scale));
    return kiln_onnx_like_input(
        node, 0, kiln_add(kiln_mul(x, by_channel(node, scale)), by_channel(node, shift)));
}

/* Before opset 21, GroupNormalization has a scale and a bias for each group, not each channel. */
static kiln_tensor *group_parameter(onnx_node *node, size_t position, int64_t groups) {
    kiln_tensor *values = kiln_onnx_wide_input(node, position);
    int64_t channels = kiln_onnx_input_shape(node, 0).dims[1];
    if (node->opset < 21 && groups < channels && kiln_tensor_size(values) == groups)
        values = kiln_repeat(values, channels / groups, 0);
    return by_channel(node, values);
}

static kiln_tensor *normalized_groups(onnx_node *node, int64_t groups) {
    kiln_shape shape = kiln_onnx_input_shape(node, 0);
    if (shape.rank < 2) return ONNX_FAIL(node, KILN_E_SHAPE, "it needs an axis of channels");
    kiln_tensor *x = kiln_onnx_split_axis(kiln_onnx_wide_input(node, 0), 1, groups);
    if (!x) return NULL;
    for (int axis = 2; axis < shape.rank; axis++) x = kiln_onnx_merge_axes(x, 2);
    x = kiln_reshape(kiln_layer_norm(x, KILN_AXES(2), kiln_scalar(1), kiln_scalar(0),
                                     kiln_onnx_real(node, "epsilon", 1e-5)),
                     shape);
    return kiln_onnx_like_input(
        node, 0,
        kiln_add(kiln_mul(x, group_parameter(node, 1, groups)), group_parameter(node, 2, groups)));
}

static kiln_tensor *instance_norm(onnx_node *node) {
    return normalized_groups(node, kiln_most(kiln_onnx_input_shape(node, 0).dims[1], 1));
}

static kiln_tensor *group_norm(onnx_node *node) {
    return normalized_groups(
        node, kiln_onnx_integer(node, "num_groups", kiln_onnx_integer(node, "groups", 0)));
}

static kiln_axes trailing_axes(onnx_node *node) {
    return kiln_onnx_axis_range(
        kiln_onnx_axis(node, kiln_onnx_integer(node, "axis", -1), rank_of(node)), rank_of(node));
}

static kiln_tensor *layer_norm(onnx_node *node) {
    kiln_axes axes = trailing_axes(node);
    kiln_dtype stash = kiln_onnx_dtype(kiln_onnx_integer(node, "stash_type", 1));
    if (stash == KILN_AUTO) return NULL;
    if (node->output_count > 1)
        node->outputs[1] = kiln_astype(kiln_mean(kiln_onnx_wide_input(node, 0), axes, true), stash);
    if (node->output_count > 2)
        node->outputs[2] =
            kiln_astype(kiln_rsqrt(kiln_add(kiln_var(kiln_onnx_wide_input(node, 0), axes, true, 0),
                                            epsilon(node))),
                        stash);
    return kiln_layer_norm(kiln_onnx_input(node, 0), axes, kiln_onnx_input(node, 1),
                           kiln_onnx_input_or(node, 2, 0), kiln_onnx_real(node, "epsilon", 1e-5));
}

static kiln_tensor *rms_norm(onnx_node *node) {
    kiln_axes axes = trailing_axes(node);
    kiln_tensor *x = kiln_onnx_wide_input(node, 0),
                *inverse =
                    kiln_rsqrt(kiln_add(kiln_mean(kiln_square(x), axes, true), epsilon(node)));
    if (node->output_count > 1) node->outputs[1] = inverse;
    return kiln_onnx_like_input(node, 1,
                                kiln_mul(kiln_mul(x, inverse), kiln_onnx_wide_input(node, 1)));
}

static kiln_tensor *lp_normalization(onnx_node *node) {
    kiln_axes axis =
        KILN_AXES(kiln_onnx_axis(node, kiln_onnx_integer(node, "axis", -1), rank_of(node)));
    kiln_tensor *x = kiln_onnx_wide_input(node, 0);
    kiln_tensor *norm = kiln_onnx_integer(node, "p", 2) == 1
                            ? kiln_sum(kiln_abs(x), axis, true)
                            : kiln_sqrt(kiln_sum(kiln_square(x), axis, true));
    return kiln_onnx_like_input(
        node, 0, kiln_where(kiln_equal(norm, kiln_scalar(0)), kiln_scalar(0), kiln_div(x, norm)));
}

static kiln_tensor *local_response_norm(onnx_node *node) {
    int64_t size = kiln_onnx_integer(node, "size", 0);
    if (size < 1 || rank_of(node) < 2)
        return ONNX_FAIL(node, KILN_E_FORMAT, "it needs a size, and an axis of channels");
    kiln_tensor *x = kiln_onnx_wide_input(node, 0),
                *squares =
                    kiln_onnx_padded(kiln_square(x), 1, (size - 1) / 2, size / 2, kiln_scalar(0));
    kiln_tensor *nearby =
        scaled(kiln_mean(kiln_windows(squares, 1, size, 1, 1), KILN_AXES(-1), false),
               kiln_onnx_real(node, "alpha", 1e-4));
    return kiln_onnx_like_input(
        node, 0,
        kiln_div(x, kiln_pow(kiln_add(nearby, kiln_scalar(kiln_onnx_real(node, "bias", 1))),
                             kiln_scalar(kiln_onnx_real(node, "beta", 0.75)))));
}

static kiln_tensor *mean_variance_norm(onnx_node *node) {
    kiln_axes axes =
        kiln_onnx_axes(node,
                       kiln_onnx_has_attribute(node, "axes") ? kiln_onnx_list(node, "axes")
                                                             : (onnx_list){3, {0, 2, 3}},
                       rank_of(node));
    if (!axes.count) axes = KILN_ALL_AXES;
    kiln_tensor *x = kiln_onnx_wide_input(node, 0);
    return kiln_onnx_like_input(
        node, 0,
        kiln_div(kiln_sub(x, kiln_mean(x, axes, true)),
                 kiln_add(kiln_std(x, axes, true, 0),
                          kiln_scalar(kiln_onnx_real(node, "epsilon", 1e-9)))));
}

static kiln_tensor *grouped_matmul(onnx_node *node) {
    kiln_onnx_ranked(node, 1, 3);
    kiln_tensor *groups = kiln_onnx_input(node, 2);
    kiln_tensor *operands[] = {kiln_onnx_wide_input(node, 0),
                               kiln_take(kiln_onnx_input(node, 1), groups, 0)};
    kiln_tensor *y = kiln_einsum(
        kiln_onnx_integer(node, "transB", 0) ? "mk,msnk->msn" : "mk,mskn->msn", operands, 2);
    if (kiln_onnx_has_input(node, 3))
        y = kiln_add(y, kiln_take(kiln_onnx_input(node, 3), groups, 0));
    return kiln_onnx_like_input(node, 0, y);
}

/* Gaussian elimination. Each step takes the row with the largest first element as its pivot, moves
 * the first row into its place, and drops the first row and column. */
static kiln_tensor *determinant(onnx_node *node) {
    enum { LARGEST = 256 };
    kiln_shape shape = kiln_onnx_input_shape(node, 0);
    int64_t size = shape.rank < 2 ? -1 : shape.dims[--shape.rank];
    if (size < 0 || size != shape.dims[--shape.rank] || size > LARGEST)
        return ONNX_FAIL(node, size > LARGEST ? KILN_E_LIMIT : KILN_E_SHAPE,
                         "it needs square matrices of at most %d rows", LARGEST);
    kiln_tensor *x = kiln_onnx_wide_input(node, 0), *zero = kiln_scalar(0);
    kiln_tensor *result =
        kiln_onnx_unsqueezed(kiln_ones(node->device, kiln_tensor_dtype(x), shape), 0, 2);
    for (; size > 0; size--) {
        kiln_tensor *best = kiln_argmax(kiln_abs(kiln_slice(x, -1, 0, 1, 1)), KILN_AXES(-2), true);
        kiln_tensor *is_best = kiln_equal(kiln_onnx_iota(node, size, 0, 2), best);
        kiln_tensor *row = kiln_sum(kiln_where(is_best, x, zero), KILN_AXES(-2), true),
                    *pivot = kiln_slice(row, -1, 0, 1, 1);
        result = kiln_mul(result, kiln_where(kiln_equal(best, zero), pivot, kiln_negative(pivot)));
        x = kiln_slice(kiln_where(is_best, kiln_slice(x, -2, 0, 1, 1), x), -2, 1, KILN_OPEN, 1);
        kiln_tensor *times =
            kiln_where(kiln_equal(pivot, zero), zero, kiln_div(kiln_slice(x, -1, 0, 1, 1), pivot));
        x = kiln_slice(kiln_sub(x, kiln_mul(times, row)), -1, 1, KILN_OPEN, 1);
    }
    return kiln_onnx_like_input(node, 0, kiln_reshape(result, shape));
}

/* clang-format off */
const onnx_operator kiln_onnx_layers[] = {
    {"BatchNormalization", 7, 5, batch_norm},
    {"Det", 11, 1, determinant, .traits = ONNX_HEAVY},
    {"Einsum", 1, 1, einsum, .traits = ONNX_HEAVY},
    {"Gemm", 7, 2, gemm, .traits = ONNX_HEAVY},
    {"GroupNormalization", 18, 3, group_norm},
    {"GroupedMatMul", 1, 3, grouped_matmul, .traits = ONNX_HEAVY},
    {"InstanceNormalization", 6, 3, instance_norm},
    {"LRN", 1, 1, local_response_norm},
    {"LayerNormalization", 1, 2, layer_norm},
    {"LpNormalization", 1, 1, lp_normalization},
    {"MatMul", 1, 2, matmul, .traits = ONNX_HEAVY},
    {"MeanVarianceNormalization", 9, 1, mean_variance_norm},
    {"RMSNormalization", 1, 2, rms_norm},
    {"SimplifiedLayerNormalization", 1, 2, rms_norm},
    {0},
};
/* clang-format on */
