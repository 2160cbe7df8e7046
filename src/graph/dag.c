/* The memory of a graph's arrays. */
#include "graph/dag.h"

#include <stdlib.h>

int *kiln_dag_add(kiln_dag *dag, kiln_item item) {
    if (dag->item_count == INT32_MAX) {
        kiln_fail(KILN_E_LIMIT, "one evaluation can have at most 2^31 - 1 operations");
        return NULL;
    }
    item.first_source = dag->source_count;
    size_t end = dag->source_count + (size_t)item.source_count;
    if (!KILN_RESERVE(dag->items, dag->item_capacity, dag->item_count + 1) ||
        !KILN_RESERVE(dag->sources, dag->source_capacity, end + 1))
        return NULL;
    dag->items[dag->item_count++] = item;
    dag->source_count = end;
    return dag->sources + item.first_source;
}

void kiln_dag_free(kiln_dag *dag) {
    free(dag->items);
    free(dag->sources);
    free(dag->layouts);
    *dag = (kiln_dag){0};
}
