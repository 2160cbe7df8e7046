/* The kernels of a sort. */
#ifndef KILN_ALGORITHMS_SORT_H
#define KILN_ALGORITHMS_SORT_H

#include "graph/primitives.h"

typedef struct kiln_sorted {
    kiln_tensor *values, *positions;
} kiln_sorted;

/* What kiln_graph_sort() gives, as calls of kernels for `target`. With `gives_positions` it sets
 * the positions, and the values too if `needs_values`. */
kiln_status kiln_call_sort(kiln_device *target, kiln_tensor *x, kiln_sort_options options,
                           bool needs_values, kiln_sorted *result);

#endif
