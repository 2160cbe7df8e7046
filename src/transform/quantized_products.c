/* Chooses how each product with quantised weights is summed. Integer dot products suit few tokens,
 * which wait for memory. With more, a device decodes the weights for its tensor cores or its AMX,
 * if it has those. */
#include "transform/rewriter.h"

#include "graph/encoding.h"
#include "transform/strides.h"

enum { MOST_GPU_TOKENS = 8, FEWEST_AMX_TOKENS = 32 };

/* How many times the contraction uses each weight of this source, if those are quantised and it
 * sums their whole rows. Else 0. */
static int64_t tokens_for(const kiln_dag *dag, int item, int side) {
    int source = kiln_item_source(dag, item, side);
    kiln_strides strides;
    if (!kiln_find_strides(dag, source, &strides) ||
        dag->items[strides.base].kind != KILN_NODE_DEQUANTIZE)
        return 0;
    const kiln_operation *all = kiln_item_operation(dag, source),
                         *weights = kiln_item_operation(dag, strides.base);
    int64_t length = weights->dims[weights->rank - 1], summed = 1, tokens = 1;
    for (int axis = all->rank; axis-- > 0;) {
        if (all->dims[axis] == kiln_item_operation(dag, item)->dims[axis]) {
            tokens *= strides.along[axis] ? 1 : all->dims[axis];
            continue;
        }
        if (strides.along[axis] != summed) return 0;
        summed *= all->dims[axis];
    }
    return summed == length && length % KILN_BLOCK_STEP == 0 ? tokens : 0;
}

/* Rounding the activations to bfloat16 loses less than int8 would, and nothing of their range. */
static kiln_precision precision_for(const kiln_dag *dag, int item, int64_t tokens) {
    const kiln_target *target = &kiln_item_device(dag, item)->target;
    if (target->has_amx && tokens >= FEWEST_AMX_TOKENS) return KILN_PRECISION_BF16;
    if (!kiln_target_is_gpu(target) || tokens <= (dag->has_varying_sizes ? 1 : MOST_GPU_TOKENS))
        return (kiln_precision)KILN_PRECISION_BLOCKS;
    if (kiln_mixed_type(dag, item)) return kiln_item_attributes(dag, item)[1];
    if (target->matrix_units & KILN_MATRIX_MMA) return KILN_PRECISION_BF16;
    return target->has_dot_products ? (kiln_precision)KILN_PRECISION_BLOCKS : KILN_PRECISION_FULL;
}

static bool choose_precision(kiln_rewriter *r, int item, kiln_tensor **replacement) {
    const kiln_dag *dag = r->dag;
    if (dag->items[item].kind != KILN_NODE_CONTRACTION ||
        kiln_item_operation(dag, item)->dtype != KILN_F32)
        return false;
    int side = tokens_for(dag, item, 1) > 0;
    int64_t tokens = tokens_for(dag, item, side);
    if (!tokens) return false;
    *replacement = kiln_graph_contract(
        kiln_rewriter_source(r, item, !side), kiln_rewriter_source(r, item, side),
        (uint32_t)*kiln_item_attributes(dag, item), KILN_F32, precision_for(dag, item, tokens));
    return true;
}

kiln_status kiln_quantized_products(kiln_transformed *graph) {
    return kiln_rewrite(graph, choose_precision, NULL);
}
