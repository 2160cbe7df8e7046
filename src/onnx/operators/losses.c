/* The two losses. */
#include "onnx/node.h"

static kiln_tensor *picked_loss(onnx_node *node, kiln_tensor *log_chances) {
    enum { MEAN, SUM, NONE };
    int reduction = kiln_onnx_choice(node, "reduction", "mean sum none");
    kiln_tensor *labels = kiln_onnx_input(node, 1), *counts = kiln_scalar_bool(true);
    if (!log_chances || !labels) return NULL;
    if (kiln_onnx_has_attribute(node, "ignore_index")) {
        counts =
            kiln_not_equal(labels, kiln_scalar_int(kiln_onnx_integer(node, "ignore_index", 0)));
        labels = kiln_where(counts, labels, kiln_scalar_int(0));
    }
    kiln_tensor *weights =
        kiln_onnx_has_input(node, 2)
            ? kiln_take(kiln_onnx_wide_input(node, 2), labels, 0)
            : kiln_ones(node->device, kiln_tensor_dtype(log_chances), kiln_tensor_shape(labels));
    kiln_tensor *picked =
        kiln_squeeze(kiln_take_along_axis(log_chances, kiln_unsqueeze(labels, 1), 1), KILN_AXES(1));
    kiln_tensor *loss =
        kiln_where(counts, kiln_mul(kiln_negative(picked), weights), kiln_scalar(0));
    if (reduction != NONE) loss = kiln_sum(loss, KILN_ALL_AXES, false);
    if (reduction == MEAN)
        loss = kiln_div(
            loss, kiln_sum(kiln_where(counts, weights, kiln_scalar(0)), KILN_ALL_AXES, false));
    return kiln_onnx_like_input(node, 0, loss);
}

static kiln_tensor *negative_log_likelihood(onnx_node *node) {
    return picked_loss(node, kiln_onnx_wide_input(node, 0));
}

static kiln_tensor *softmax_cross_entropy(onnx_node *node) {
    kiln_tensor *log_chances = kiln_log_softmax(kiln_onnx_wide_input(node, 0), KILN_AXES(1));
    if (node->output_count > 1) node->outputs[1] = kiln_onnx_like_input(node, 0, log_chances);
    return picked_loss(node, log_chances);
}

/* clang-format off */
const onnx_operator kiln_onnx_losses[] = {
    {"NegativeLogLikelihoodLoss", 12, 2, negative_log_likelihood},
    {"SoftmaxCrossEntropyLoss", 12, 2, softmax_cross_entropy},
    {0},
};
/* clang-format on */
