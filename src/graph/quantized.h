/* Quantised tensors. One is a DEQUANTIZE node, or a few views of one, and never gets memory of its
 * own: realizing it realizes its words, and a capture takes those as its input. */
#ifndef KILN_GRAPH_QUANTIZED_H
#define KILN_GRAPH_QUANTIZED_H

#include "graph/dag.h"
#include "graph/encoding.h"
#include "graph/tensor.h"

static inline const kiln_encoding *kiln_encoding_of(const kiln_operation *dequantize) {
    return (const void *)kiln_attributes(dequantize);
}

/* The float32 weights that `words` holds, as encoding.h describes. All axes of `shape` but the last
 * count its rows. */
kiln_tensor *kiln_graph_dequantize(kiln_tensor *words, const kiln_encoding *encoding,
                                   const kiln_shape *shape);

/* The `packing` of a new node, whose sources are linked. */
uint64_t kiln_packing_of(const kiln_node *node);
/* Of a quantised node: the DEQUANTIZE node below its views. */
const kiln_node *kiln_dequantize_node(const kiln_node *node);
/* The quantised node once more, over other words, which may be on another device. */
kiln_tensor *kiln_with_words(const kiln_node *node, kiln_tensor *words);
/* The words of a quantised tensor. Any other is returned as it is. */
kiln_tensor *kiln_stored_form(kiln_tensor *x);
/* The same values as an ordinary tensor. Any other is returned as it is. */
kiln_tensor *kiln_unquantized(kiln_tensor *x);

/* If the primitive only rearranges whole rows or blocks of quantised tensors, does that to their
 * words. Otherwise false. */
bool kiln_rearrange_words(const kiln_primitive *primitive, kiln_tensor **result);

/* The item whose memory a DEQUANTIZE item reads, and in `*offset` the word that it starts at. A
 * slice of whole panels is read where it lies. */
int kiln_words_item(const kiln_dag *dag, int item, int64_t *offset);

#endif
