/* What can be read from a lazy tensor's last few nodes, to do less work or move fewer bytes. */
#ifndef KILN_GRAPH_STRUCTURE_H
#define KILN_GRAPH_STRUCTURE_H

#include "graph/node.h"
#include "graph/tensor.h"

/* A set of axes along which the tensor is known to be constant. */
uint32_t kiln_repeats(kiln_tensor *x);
/* That set for a view and a reshape, given the source's. */
uint32_t kiln_repeats_of_view(const kiln_view *view, uint32_t source);
uint32_t kiln_repeats_of_reshape(const kiln_shape *to, const kiln_shape *from, uint32_t source);

/* The axis of `from` that a reshape leaves as this axis of `to`, or -1. */
int kiln_axis_before_reshape(const kiln_shape *to, int axis, const kiln_shape *from);

/* The tensor that `x` is a lazy view of, and that view; or else `x` itself. */
kiln_tensor *kiln_below_view(kiln_tensor *x, kiln_view *view);

/* Whether the integers are known to count up by one, as `start + arange(n)` does. */
bool kiln_counts_up(kiln_tensor *x);

/* For a check that the integers `x` are within `*allowed`. Gives the tensor to check instead, and
 * changes the interval to suit: `position + 1` is checked as `position`. Sets `*is_needed` to false
 * where the check cannot fail, as after a clip. */
kiln_tensor *kiln_simplify_range_check(kiln_tensor *x, kiln_interval *allowed, bool *is_needed);

/* The tensor on another ordinary device. What only spreads its source out is redone there. */
kiln_tensor *kiln_transferred(kiln_tensor *x, kiln_device *device);

#endif
