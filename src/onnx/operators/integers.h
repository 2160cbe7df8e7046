/* Linearly quantised tensors, and their products on integers. */
#ifndef KILN_ONNX_OPERATORS_INTEGERS_H
#define KILN_ONNX_OPERATORS_INTEGERS_H

#include "onnx/node.h"

/* (codes - zero) * scale. `zero` is NULL if it is known to be 0, and `scale` if there is none. */
typedef struct onnx_quantized {
    kiln_tensor *codes, *scale, *zero;
    kiln_tensor
        *known_zero; /* `zero` as a scalar, if it is one constant. That pads with no select. */
} onnx_quantized;

enum { ONNX_NO_INPUT = 1000 };

/* quantize.c */

/* From three inputs, of which the last two may be absent. */
onnx_quantized kiln_onnx_quantized(onnx_node *node, size_t codes, size_t scale, size_t zero);
/* Whether an input comes from DequantizeLinear of bytes, with one scale or with one for each
 * position along `axis`. ONNX_NO_INPUT as the axis allows only one. */
bool kiln_onnx_was_quantized(onnx_node *node, size_t position, int axis, onnx_quantized *found);
/* The scale and zero point broadcast to the codes. */
kiln_tensor *kiln_onnx_dequantize(onnx_quantized x);
/* To `type`, with `x` already divided by its scale. */
kiln_tensor *kiln_onnx_round_to(kiln_tensor *x, kiln_tensor *zero, const onnx_type *type);
/* To the scale and the zero point at `position` and after it, and the type of that or `like`. */
kiln_tensor *kiln_onnx_requantize(onnx_node *node, kiln_tensor *x, size_t position,
                                  kiln_dtype like);
/* To uint8, as DynamicQuantizeLinear does. */
onnx_quantized kiln_onnx_quantize_dynamically(onnx_node *node, kiln_tensor *x);

/* integer_products.c. Both give floats. */

/* `a` may have a scale for each row, and `b` for each column. */
kiln_tensor *kiln_onnx_scaled_matmul(onnx_node *node, onnx_quantized a, onnx_quantized b);
/* With the node's window. The weight may have a scale for each output. */
kiln_tensor *kiln_onnx_scaled_convolution(onnx_node *node, onnx_quantized x, onnx_quantized weight);

#endif
