/* The order that sorting and searching use. */
#ifndef KILN_GRAPH_SORTING_H
#define KILN_GRAPH_SORTING_H

#include "graph/primitives.h"
#include "ir/sort_keys.h"

/* Signed integers that compare as the real numbers `x` sort: the two zeros are equal, and so are
 * all NaNs, which are above infinity. */
kiln_tensor *kiln_sort_keys(kiln_tensor *x, bool descending);
/* Along the last axis: the positions of a stable sort by `keys`, whose ties keep the `order` that
 * an earlier sort gave. */
kiln_tensor *kiln_refine_order(kiln_tensor *order, kiln_tensor *keys, bool descending);

#endif
