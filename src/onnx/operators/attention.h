/* What the standard's attention and onnxruntime's share. Tensors are [batch, heads, tokens, width].
 */
#ifndef KILN_ONNX_OPERATORS_ATTENTION_H
#define KILN_ONNX_OPERATORS_ATTENTION_H

#include "onnx/node.h"

typedef struct onnx_attention {
    kiln_tensor *queries, *keys, *values;
    kiln_tensor *bias;  /* added to the scores, or NULL */
    kiln_tensor *sinks; /* a logit for each head that joins the softmax and has no value, or NULL */
    bool is_causal;     /* with the last query at the last key */
    double scale, cap;  /* 0 for the default, and for none */
} onnx_attention;

/* The scores after scaling, capping, biasing and the softmax. */
enum { ONNX_ATTENTION_STAGES = 4 };

/* One kernel, unless there is a cap or a sink, or `stages` is not NULL. */
kiln_tensor *kiln_onnx_attend(onnx_node *node, onnx_attention all, kiln_tensor **stages);

/* From [batch, tokens, heads * width], and back. The first fails the node if it gives NULL. */
kiln_tensor *kiln_onnx_split_heads(onnx_node *node, kiln_tensor *x, int64_t heads);
kiln_tensor *kiln_onnx_merge_heads(kiln_tensor *x);
/* `bias` where `allowed`, and else -inf. A NULL bias is zero. */
kiln_tensor *kiln_onnx_masked(onnx_node *node, kiln_tensor *allowed, kiln_tensor *bias);
/* Rotates as many of the first pairs of x as the angles, which are [batch, tokens, pairs], have. */
kiln_tensor *kiln_onnx_rotated(kiln_tensor *x, kiln_tensor *cosine, kiln_tensor *sine,
                               bool is_interleaved);

#endif
