/* Activations by name, and the operators that are one of them. */
#include "onnx/operators/activations.h"

#include <math.h>

onnx_activation kiln_onnx_activation(onnx_node *node, ProtobufCBinaryData name) {
    static const double defaults[][2] = {[ONNX_LEAKY_RELU] = {0.01},
                                         [ONNX_THRESHOLDED_RELU] = {1},
                                         [ONNX_ELU] = {1},
                                         [ONNX_AFFINE] = {1, 0},
                                         [ONNX_SCALED_TANH] = {1, 1},
                                         [ONNX_HARD_SIGMOID] = {0.2, 0.5},
                                         [ONNX_PARAMETRIC_SOFTPLUS] = {1, 1},
                                         [ONNX_SELU] = {1.6732632423543772, 1.0507009873554805},
                                         [ONNX_CLIP] = {-INFINITY, INFINITY}};
    int kind = kiln_onnx_find_word(name, "Relu Tanh Sigmoid Softsign Softplus HardSwish LeakyRelu "
                                         "ThresholdedRelu Elu Affine ScaledTanh HardSigmoid "
                                         "ParametricSoftplus Selu Clip");
    if (kind >= 0)
        return (onnx_activation){kind,
                                 (kind >= ONNX_LEAKY_RELU) + (kind >= ONNX_AFFINE),
                                 {defaults[kind][0], defaults[kind][1]}};
    (void)ONNX_FAIL(node, KILN_E_UNAVAILABLE, "there is no activation '%.*s'",
                    (int)kiln_least((int64_t)name.len, 100), name.len ? (char *)name.data : "");
    return (onnx_activation){0};
}

static kiln_tensor *ramp(kiln_tensor *x, kiln_tensor *slope, kiln_tensor *middle) {
    return kiln_clip(kiln_add(kiln_mul(x, slope), middle), kiln_scalar(0), kiln_scalar(1));
}

kiln_tensor *kiln_onnx_activate(const onnx_activation *how, kiln_tensor *x) {
    kiln_tensor *alpha = kiln_scalar(how->parameters[0]), *beta = kiln_scalar(how->parameters[1]);
    switch (how->kind) {
    case ONNX_RELU: return kiln_relu(x);
    case ONNX_TANH: return kiln_tanh(x);
    case ONNX_SIGMOID: return kiln_sigmoid(x);
    case ONNX_SOFTSIGN: return kiln_div(x, kiln_add(kiln_abs(x), kiln_scalar(1)));
    case ONNX_SOFTPLUS: return kiln_softplus(x);
    case ONNX_HARD_SWISH: return kiln_mul(x, ramp(x, kiln_scalar(1.0 / 6), kiln_scalar(0.5)));
    case ONNX_LEAKY_RELU: return kiln_leaky_relu(x, how->parameters[0]);
    case ONNX_THRESHOLDED_RELU: return kiln_where(kiln_greater(x, alpha), x, kiln_scalar(0));
    case ONNX_ELU: return kiln_elu(x, how->parameters[0]);
    case ONNX_AFFINE: return kiln_add(kiln_mul(x, alpha), beta);
    case ONNX_SCALED_TANH: return kiln_mul(kiln_tanh(kiln_mul(x, beta)), alpha);
    case ONNX_HARD_SIGMOID: return ramp(x, alpha, beta);
    case ONNX_PARAMETRIC_SOFTPLUS: return kiln_mul(kiln_softplus(kiln_mul(x, beta)), alpha);
    case ONNX_SELU: return kiln_mul(kiln_elu(x, how->parameters[0]), beta);
    default: return kiln_clip(x, alpha, beta);
    }
}

/* An activation of several steps works in float32, and rounds once. */
static kiln_tensor *named(onnx_node *node) {
    const char *name = (node->delegate ? node->delegate : node->step->kind)->name;
    onnx_activation how =
        kiln_onnx_activation(node, (ProtobufCBinaryData){strlen(name), (uint8_t *)name});
    how.parameters[0] = kiln_onnx_real(node, "alpha", how.parameters[0]);
    how.parameters[1] =
        kiln_onnx_real(node, how.kind == ONNX_SELU ? "gamma" : "beta", how.parameters[1]);
    return kiln_onnx_like_input(node, 0, kiln_onnx_activate(&how, kiln_onnx_wide_input(node, 0)));
}

/* clang-format off */
const onnx_operator kiln_onnx_activations[] = {
    {"Affine", 1, 1, named},
    {"Elu", 1, 1, named},
    {"HardSigmoid", 1, 1, named},
    {"HardSwish", 1, 1, named},
    {"LeakyRelu", 1, 1, named},
    {"ParametricSoftplus", 1, 1, named},
    {"ScaledTanh", 1, 1, named},
    {"Selu", 1, 1, named},
    {"Softsign", 1, 1, named},
    {"ThresholdedRelu", 1, 1, named},
    {0},
};
/* clang-format on */
