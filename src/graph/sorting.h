/* Sorting, in plain primitives. */
#ifndef KILN_GRAPH_SORTING_H
#define KILN_GRAPH_SORTING_H

#include "graph/primitives.h"

/* The stable order of `keys`, a vector of integers from 0 to `limit`: the keys in that order, and
 * in `*order` the position that each came from. kiln_can_sort() must allow it. */
kiln_tensor *kiln_sort_keys(kiln_tensor *keys, int64_t limit, kiln_tensor **order);
bool kiln_can_sort(int64_t count, int64_t limit);

#endif
