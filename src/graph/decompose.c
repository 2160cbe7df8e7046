/* Contraction, attention and scatter, written out. */
#include "graph/decompose.h"

#include "graph/compose.h"

#include <math.h>

kiln_tensor *kiln_graph_attention(kiln_tensor *logits, kiln_tensor *values, kiln_tensor *lengths,
                                  kiln_attention_options options) {
    if (!logits || !values) return NULL;
    const kiln_shape *shape = &logits->shape;
    int key = shape->rank - 1, query = key - 1;
    kiln_tensor *seen =
        lengths ? kiln_broadcast(lengths, shape)
                : kiln_graph_constant(logits->device, KILN_I32, shape, (kiln_bits)shape->dims[key]);
    if (options.causal)
        seen = kiln_map2(
            KILN_OP_ADD, seen,
            kiln_map_int(KILN_OP_ADD, kiln_counted(logits, query), 1 - shape->dims[query]));
    if (lengths || options.causal)
        logits = kiln_select(kiln_map2(KILN_OP_LT, kiln_counted(logits, key), seen), logits,
                             kiln_like(logits, -INFINITY));
    if (lengths)
        values = kiln_select(kiln_map2(KILN_OP_LT, kiln_counted(values, query),
                                       kiln_broadcast(lengths, &values->shape)),
                             values, kiln_like(values, 0));
    kiln_tensor *top = kiln_reduce(KILN_OP_MAX, logits, 1u << key);
    kiln_tensor *weights =
        kiln_map1(KILN_OP_EXP, kiln_map2(KILN_OP_SUB, logits, kiln_broadcast(top, shape)));
    weights = kiln_map2(KILN_OP_DIV, weights,
                        kiln_broadcast(kiln_reduce(KILN_OP_ADD, weights, 1u << key), shape));
    weights = kiln_select(kiln_broadcast(kiln_map_number(KILN_OP_EQ, top, -INFINITY), shape),
                          kiln_like(weights, 0), weights);
    return kiln_matmul_with(kiln_cast(weights, values->dtype), values, logits->dtype,
                            options.precision);
}
