/* PyTorch exports attention as (q * s) @ (k * s). A GPU copies its operands to the tensor cores far
 * faster than it computes them, so such scales move to the logits. */
#include "transform/rewriter.h"

#include <stdlib.h>

enum { LONGEST_CHAIN = 16 };

static bool is_uniform(const kiln_dag *dag, int item) {
    item = kiln_below_views(dag, item);
    return dag->items[item].kind == KILN_NODE_CONSTANT || kiln_item_operation(dag, item)->size == 1;
}

/* Which source of the item scales its other one, or -1. */
static int scale_of(const kiln_dag *dag, int item) {
    bool multiplies = kiln_item_is_map(dag, item, KILN_OP_MUL);
    if (!multiplies && !kiln_item_is_map(dag, item, KILN_OP_DIV)) return -1;
    if (is_uniform(dag, kiln_item_source(dag, item, 1))) return 1;
    return multiplies && is_uniform(dag, kiln_item_source(dag, item, 0)) ? 0 : -1;
}

/* The scaling below the factor's views and casts, or -1. */
static int find_scaling(const kiln_dag *dag, int item) {
    for (int depth = 0; depth < LONGEST_CHAIN; depth++, item = kiln_item_source(dag, item, 0)) {
        if (!kiln_dtype_is_float(kiln_item_operation(dag, item)->dtype)) break;
        if (scale_of(dag, item) >= 0) return item;
        if (!kiln_item_is_view(dag, item) && !kiln_item_is_map(dag, item, KILN_OP_CAST)) break;
    }
    return -1;
}

static kiln_tensor *unscaled(kiln_rewriter *r, int item, int scaling) {
    if (item == scaling) return kiln_rewriter_source(r, item, !scale_of(r->dag, item));
    kiln_tensor *x = unscaled(r, kiln_item_source(r->dag, item, 0), scaling);
    return kiln_item_is_view(r->dag, item) ? kiln_view_again(r->dag, item, x)
                                           : kiln_cast(x, kiln_item_operation(r->dag, item)->dtype);
}

static bool hoist_scales(kiln_rewriter *r, int item, kiln_tensor **product) {
    const kiln_dag *dag = r->dag;
    const bool *makes_logits = r->context;
    if (!makes_logits[item] || dag->items[item].kind != KILN_NODE_CONTRACTION) return false;
    int sides[] = {kiln_item_source(dag, item, 0), kiln_item_source(dag, item, 1)};
    int scalings[] = {find_scaling(dag, sides[0]), find_scaling(dag, sides[1])};
    if ((scalings[0] < 0 && scalings[1] < 0) || !kiln_item_device(dag, item)->target.matrix_units ||
        !(kiln_mixed_type(dag, item) ||
          kiln_dtype_is_half(kiln_item_operation(dag, *sides)->dtype)))
        return false;
    const kiln_operation *own = kiln_item_operation(dag, item);
    kiln_tensor *factors[2], *all = NULL;
    for (int side = 0; side < 2; side++) {
        int scaling = scalings[side];
        factors[side] =
            scaling < 0 ? kiln_rewriter_tensor(r, sides[side]) : unscaled(r, sides[side], scaling);
        if (scaling < 0) continue;
        kiln_tensor *scale = kiln_rewriter_source(r, scaling, scale_of(dag, scaling));
        scale = kiln_cast(kiln_reshaped(kiln_collapsed(scale, UINT32_MAX), &KILN_SCALAR_SHAPE),
                          own->dtype);
        all = kiln_map2(kiln_item_operation(dag, scaling)->op, all ? all : kiln_like(scale, 1),
                        scale);
        if (!all) return true;
    }
    kiln_shape shape = kiln_operation_shape(own);
    *product =
        kiln_map2(KILN_OP_MUL,
                  kiln_graph_contract(factors[0], factors[1], (uint32_t)*kiln_attributes(own),
                                      own->dtype, kiln_attributes(own)[1]),
                  kiln_broadcast(all, &shape));
    return true;
}

kiln_status kiln_hoist_scales(kiln_transformed *graph) {
    const kiln_dag *dag = &graph->dag;
    bool *makes_logits = kiln_allocate(dag->item_count, sizeof *makes_logits);
    if (!makes_logits) return KILN_E_NOMEM;
    for (int i = (int)dag->item_count; i-- > 0;) {
        const kiln_item *own = &dag->items[i];
        if (own->kind == KILN_NODE_ATTENTION) makes_logits[kiln_item_source(dag, i, 0)] = true;
        if (!makes_logits[i] || (own->kind != KILN_NODE_MAP && !kiln_item_is_view(dag, i)))
            continue;
        for (int k = 0; k < own->source_count; k++)
            makes_logits[kiln_item_source(dag, i, k)] = true;
    }
    kiln_status status = kiln_rewrite(graph, hoist_scales, makes_logits);
    free(makes_logits);
    return status;
}
