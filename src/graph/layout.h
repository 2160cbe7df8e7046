/* Orders in memory other than row-major. */
#ifndef KILN_GRAPH_LAYOUT_H
#define KILN_GRAPH_LAYOUT_H

#include <stdint.h>

enum { KILN_MOST_LAYOUT_AXES = 6, KILN_WIDEST_PANEL = 64 };

/* The tensor is reshaped to `dims`, whose axes then lie in `order`. Rank 0 is row-major. */
typedef struct kiln_layout {
    int rank;
    int8_t order[KILN_MOST_LAYOUT_AXES];
    int64_t dims[KILN_MOST_LAYOUT_AXES];
    int64_t padding; /* unused elements after each run along the last axis in memory */
} kiln_layout;

#endif
