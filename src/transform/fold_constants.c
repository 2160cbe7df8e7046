/* Constant folding: what a capture makes from its weights alone, it makes once. This pass finds
 * it, and the scheduler moves its kernels to a program of their own. */
#include "transform/passes.h"

#include <stdlib.h>

/* Weights that were made narrow to save memory are to stay so. Where sizes vary, every capture
 * would keep tables of its own, such as a mask, so only what has the size of a weight is kept. */
static bool is_small_enough(const kiln_dag *dag, const kiln_operation *own,
                            const kiln_operation *weight) {
    enum { ALWAYS_BYTES = 1 << 20 };
    size_t bytes = kiln_operation_bytes(own),
           weight_bytes = weight ? kiln_operation_bytes(weight) : 0;
    if (dag->has_varying_sizes && (!weight || own->size != weight->size)) return false;
    return bytes <= ALWAYS_BYTES || bytes <= weight_bytes + weight_bytes / 4;
}

kiln_status kiln_fold_constants(kiln_transformed *graph) {
    kiln_dag *dag = &graph->dag;
    if (!dag->has_weights) return KILN_OK;
    /* For each item, the largest input that it is made from. */
    const kiln_operation **largest = kiln_allocate(dag->item_count, sizeof(kiln_operation *));
    if (!largest) return KILN_E_NOMEM;
    for (int i = 0; i < (int)dag->item_count; i++) {
        kiln_item *item = &dag->items[i];
        if (kiln_item_is_input(item)) {
            largest[i] = &item->node->operation;
            continue;
        }
        item->constant = item->kind != KILN_NODE_RANDOM && item->kind < KILN_NODE_TRANSFER;
        for (int k = 0; k < item->source_count; k++) {
            int source = kiln_item_source(dag, i, k);
            item->constant &= dag->items[source].constant;
            if (largest[source] && (!largest[i] || kiln_operation_bytes(largest[source]) >
                                                       kiln_operation_bytes(largest[i])))
                largest[i] = largest[source];
        }
        /* The sums of a whole weight, which take a zero point out of a product, count as one. */
        if (item->kind == KILN_NODE_REDUCE && largest[i] && dag->has_varying_sizes &&
            kiln_item_operation(dag, kiln_item_source(dag, i, 0))->size == largest[i]->size &&
            item->node->operation.size < largest[i]->size)
            largest[i] = &item->node->operation;
        item->foldable = item->constant && is_small_enough(dag, &item->node->operation, largest[i]);
    }
    free((void *)largest);
    return KILN_OK;
}
