/* Weights in blocks of a few bits, which become quantised tensors as the model loads. */
#ifndef KILN_ONNX_OPERATORS_PACKED_H
#define KILN_ONNX_OPERATORS_PACKED_H

#include "onnx/node.h"

/* For DequantizeLinear of a constant matrix in blocks: sets the step's own constant, if it can. */
kiln_status kiln_onnx_pack_dequantized(kiln_model *model, onnx_step *step);
/* The result of such a step, from that constant. */
kiln_tensor *kiln_onnx_blocks_as_matrix(onnx_node *node, kiln_tensor *packed);

#endif
