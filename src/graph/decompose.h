/* The meaning of contraction, attention, scan, scatter, dequantise and sort, in plainer nodes. The
 * tests hold the kernels to these, and a device or mesh that has no better way runs them. Each
 * takes the arguments of its primitive. */
#ifndef KILN_GRAPH_DECOMPOSE_H
#define KILN_GRAPH_DECOMPOSE_H

#include "graph/encoding.h"
#include "graph/primitives.h"

kiln_tensor *kiln_decompose_contraction(kiln_tensor *a, kiln_tensor *b, uint32_t axes,
                                        kiln_dtype dtype);
kiln_tensor *kiln_decompose_attention(kiln_tensor *logits, kiln_tensor *values,
                                      kiln_tensor *lengths, kiln_attention_options options,
                                      kiln_tensor **log_sum_exp);
kiln_tensor *kiln_decompose_scan(kiln_op op, kiln_tensor *x, int axis);
/* Logits or weights, with `fill` where the query does not see the key. */
kiln_tensor *kiln_where_visible(kiln_tensor *x, kiln_tensor *lengths,
                                kiln_attention_options options, double fill);
/* It compares every write with every element, so it is only for small cases. */
kiln_tensor *kiln_decompose_scatter(const kiln_scatter *scatter, kiln_tensor *base,
                                    kiln_tensor *values, kiln_tensor *const *indices);
kiln_tensor *kiln_decompose_dequantize(kiln_tensor *words, const kiln_encoding *encoding,
                                       const kiln_shape *shape);
/* It compares every pair of elements, so it is only for small cases too. */
kiln_tensor *kiln_decompose_sort(kiln_tensor *x, kiln_sort_options options);

#endif
