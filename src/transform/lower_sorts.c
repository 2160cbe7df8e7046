/* The values and the positions of a sort are separate nodes. Where a graph has both, they share
 * their kernels. */
#include "transform/rewriter.h"

#include "algorithms/sort.h"

#include <stdlib.h>

/* The next item that is the other result of the same sort, or -1. */
static int partner_of(const kiln_dag *dag, int item) {
    enum { FARTHEST = 256 };
    kiln_sort_options own = kiln_unpack_sort(kiln_item_attributes(dag, item));
    for (int i = item + 1; i < kiln_least((int64_t)dag->item_count, item + FARTHEST); i++) {
        if (dag->items[i].kind != KILN_NODE_SORT ||
            kiln_item_source(dag, i, 0) != kiln_item_source(dag, item, 0))
            continue;
        kiln_sort_options other = kiln_unpack_sort(kiln_item_attributes(dag, i));
        if (other.count == own.count && other.descending == own.descending &&
            other.gives_positions != own.gives_positions)
            return i;
    }
    return -1;
}

static bool lower_sort(kiln_rewriter *r, int item, kiln_tensor **replacement) {
    const kiln_dag *dag = r->dag;
    kiln_tensor **made_earlier = r->context;
    if (dag->items[item].kind != KILN_NODE_SORT) return false;
    if ((*replacement = made_earlier[item])) return true;
    kiln_sort_options options = kiln_unpack_sort(kiln_item_attributes(dag, item));
    bool gives_positions = options.gives_positions;
    int partner = partner_of(dag, item);
    options.gives_positions |= partner >= 0;
    kiln_sorted sorted;
    if (kiln_call_sort(kiln_item_device(dag, item), kiln_rewriter_source(r, item, 0), options,
                       partner >= 0, &sorted))
        return true;
    *replacement = gives_positions ? sorted.positions : sorted.values;
    if (partner >= 0) made_earlier[partner] = gives_positions ? sorted.values : sorted.positions;
    return true;
}

kiln_status kiln_lower_sorts(kiln_transformed *graph) {
    kiln_tensor **made_earlier = kiln_allocate(graph->dag.item_count, sizeof *made_earlier);
    kiln_status status =
        made_earlier ? kiln_rewrite(graph, lower_sort, made_earlier) : KILN_E_NOMEM;
    free((void *)made_earlier);
    return status;
}
