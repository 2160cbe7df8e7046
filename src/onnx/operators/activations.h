/* The activations that recurrent and fused operators name in their attributes. */
#ifndef KILN_ONNX_OPERATORS_ACTIVATIONS_H
#define KILN_ONNX_OPERATORS_ACTIVATIONS_H

#include "onnx/node.h"

typedef enum onnx_activation_kind {
    ONNX_RELU,
    ONNX_TANH,
    ONNX_SIGMOID,
    ONNX_SOFTSIGN,
    ONNX_SOFTPLUS,
    ONNX_HARD_SWISH,
    ONNX_LEAKY_RELU,
    ONNX_THRESHOLDED_RELU,
    ONNX_ELU,
    ONNX_AFFINE,
    ONNX_SCALED_TANH,
    ONNX_HARD_SIGMOID,
    ONNX_PARAMETRIC_SOFTPLUS,
    ONNX_SELU,
    ONNX_CLIP
} onnx_activation_kind;

typedef struct onnx_activation {
    onnx_activation_kind kind;
    int parameter_count;
    double parameters[2]; /* alpha and beta */
} onnx_activation;

/* With its default parameters. Fails the node if the name is unknown. */
onnx_activation kiln_onnx_activation(onnx_node *node, ProtobufCBinaryData name);
kiln_tensor *kiln_onnx_activate(const onnx_activation *how, kiln_tensor *x);

#endif
