/* Graph to graph: what is done to a graph before it is scheduled. */
#ifndef KILN_TRANSFORM_TRANSFORM_H
#define KILN_TRANSFORM_TRANSFORM_H

#include "graph/dag.h"

typedef struct kiln_transformed {
    kiln_dag dag;
    /* For each item of the original, the one that has its value now; or -1. */
    int *item_of;
    size_t original_count;
    /* It holds the nodes that passes have made, and borrows the original's. */
    kiln_node **nodes;
    size_t node_count, node_capacity;
} kiln_transformed;

/* Runs every pass on a copy of `original`. Fills a zeroed `result`; free it on failure too. */
kiln_status kiln_transform(const kiln_dag *original, kiln_transformed *result);
void kiln_transformed_free(kiln_transformed *result);

#endif
