/* The random operators. They draw from Kiln's own sequence, so a `seed` attribute has no effect. */
#include "onnx/node.h"

/* `otherwise` is a type for an operator without a `dtype`. */
static kiln_dtype result_type(const onnx_node *node, kiln_dtype otherwise) {
    int64_t code = kiln_onnx_integer(node, "dtype", 0);
    kiln_dtype dtype = code ? kiln_onnx_dtype(code) : otherwise;
    return dtype == KILN_F32 && node->run->model->floats == KILN_F64 ? KILN_F64 : dtype;
}

static kiln_tensor *drawn(onnx_node *node, bool is_normal) {
    bool is_like = kiln_onnx_has_input(node, 0);
    kiln_shape shape = is_like ? kiln_onnx_input_shape(node, 0)
                               : kiln_onnx_shape(node, kiln_onnx_list(node, "shape"));
    kiln_dtype dtype = result_type(node, is_like ? kiln_onnx_input_dtype(node, 0) : KILN_F32);
    if (node->has_failed || dtype == KILN_AUTO) return NULL;
    double start = kiln_onnx_real(node, is_normal ? "mean" : "low", 0),
           scale = is_normal ? kiln_onnx_real(node, "scale", 1)
                             : kiln_onnx_real(node, "high", 1) - start;
    kiln_tensor *x = (is_normal ? kiln_randn : kiln_rand)(node->device, dtype, shape);
    return kiln_add(kiln_mul(x, kiln_scalar(scale)), kiln_scalar(start));
}

static kiln_tensor *normal(onnx_node *node) { return drawn(node, true); }
static kiln_tensor *uniform(onnx_node *node) { return drawn(node, false); }

static kiln_tensor *bernoulli(onnx_node *node) {
    kiln_tensor *chances = kiln_onnx_wide_input(node, 0);
    kiln_dtype dtype = result_type(node, kiln_onnx_input_dtype(node, 0));
    if (!chances || dtype == KILN_AUTO) return NULL;
    return kiln_astype(
        kiln_less(kiln_rand(node->device, KILN_F32, kiln_tensor_shape(chances)), chances), dtype);
}

/* The largest of the logits plus Gumbel noise is a draw from their softmax. */
static kiln_tensor *multinomial(onnx_node *node) {
    kiln_shape shape = kiln_onnx_ranked(node, 0, 2);
    int64_t count = kiln_onnx_bounded(node, "sample_size", 1, 0, INT32_MAX);
    kiln_dtype dtype = result_type(node, KILN_I32);
    if (node->has_failed || dtype == KILN_AUTO) return NULL;
    kiln_tensor *u =
        kiln_rand(node->device, KILN_F32, KILN_SHAPE(shape.dims[0], count, shape.dims[1]));
    kiln_tensor *noisy = kiln_sub(kiln_unsqueeze(kiln_onnx_wide_input(node, 0), 1),
                                  kiln_log(kiln_negative(kiln_log(u))));
    return kiln_astype(kiln_argmax(noisy, KILN_AXES(2), false), dtype);
}

/* Its draws are on the model's device, wherever its input is. */
static kiln_tensor *dropout(onnx_node *node) {
    double ratio = kiln_onnx_read_integer(node, 2, false) ? kiln_onnx_read_real(node, 1, 0.5) : 0;
    kiln_shape shape = kiln_onnx_input_shape(node, 0);
    if (!(ratio >= 0 && ratio < 1))
        return ONNX_FAIL(node, KILN_E_ARGUMENT, "its ratio must be in [0, 1)");
    if (ratio) node->device = node->run->model->device;
    kiln_tensor *x = kiln_onnx_input(node, 0),
                *kept = ratio ? kiln_greater_equal(kiln_rand(node->device, KILN_F32, shape),
                                                   kiln_scalar(ratio))
                              : kiln_ones(node->device, KILN_BOOL, shape);
    if (kiln_onnx_wants_output(node, 1))
        node->outputs[1] = node->opset < 10 ? kiln_onnx_like_input(node, 0, kept) : kept;
    return ratio ? kiln_where(kept, kiln_mul(x, kiln_scalar(1 / (1 - ratio))), kiln_scalar(0)) : x;
}

/* clang-format off */
const onnx_operator kiln_onnx_random[] = {
    {"Bernoulli", 15, 1, bernoulli, .traits = ONNX_RANDOM},
    {"Dropout", 7, 1, dropout, .reads = ONNX_INPUTS_FROM(1)},
    {"Multinomial", 7, 1, multinomial, .traits = ONNX_RANDOM},
    {"RandomNormal", 1, 0, normal, .traits = ONNX_RANDOM},
    {"RandomNormalLike", 1, 1, normal, .measures = ONNX_INPUT(0), .traits = ONNX_RANDOM},
    {"RandomUniform", 1, 0, uniform, .traits = ONNX_RANDOM},
    {"RandomUniformLike", 1, 1, uniform, .measures = ONNX_INPUT(0), .traits = ONNX_RANDOM},
    {0},
};
/* clang-format on */
