/* Replacing items of a graph. A rule looks at the old graph, and builds a replacement with the
 * ordinary primitives:
 *
 *     static bool double_to_sum(kiln_rewriter *r, int item, kiln_tensor **sum) {
 *         if (!is_times_two(r->dag, item)) return false;
 *         kiln_tensor *x = kiln_rewriter_source(r, item, 0);
 *         *sum = kiln_map2(KILN_OP_ADD, x, x);
 *         return true;
 *     } */
#ifndef KILN_TRANSFORM_REWRITER_H
#define KILN_TRANSFORM_REWRITER_H

#include "graph/compose.h"
#include "transform/passes.h"

typedef struct kiln_rewriter {
    const kiln_dag *dag; /* as it was before the pass */
    void *context;
    kiln_transformed *graph;
    kiln_dag fresh;
    int *moved; /* for each old item, its position in `fresh`; NULL until a rule has applied */
    kiln_tensor *stored; /* a rule may name a part of its replacement that must go to memory */
} kiln_rewriter;

/* False keeps the item. Otherwise `*replacement` has its type and shape, or is NULL on failure.
 * Tensors last until the end of the pass. */
typedef bool kiln_rule(kiln_rewriter *, int item, kiln_tensor **replacement);

/* Offers each item to the rule, sources first, and then drops those that nothing needs. */
kiln_status kiln_rewrite(kiln_transformed *graph, kiln_rule *rule, void *context);

/* Puts the items in another order, in which sources still come first. */
kiln_status kiln_reorder(kiln_transformed *graph, const int *order);
/* A tensor that stands for an earlier item, or for whatever has replaced it. */
kiln_tensor *kiln_rewriter_tensor(kiln_rewriter *rewriter, int item);

static inline kiln_tensor *kiln_rewriter_source(kiln_rewriter *rewriter, int item, int which) {
    return kiln_rewriter_tensor(rewriter, kiln_item_source(rewriter->dag, item, which));
}

/* The view or reshape `item`, of `x` in place of its own source. */
kiln_tensor *kiln_view_again(const kiln_dag *dag, int item, kiln_tensor *x);

#endif
