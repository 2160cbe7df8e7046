/* What can be read from a lazy tensor's last few nodes, to do less work or move fewer bytes. */
#ifndef KILN_GRAPH_STRUCTURE_H
#define KILN_GRAPH_STRUCTURE_H

#include "graph/tensor.h"

/* A set of axes along which the tensor is known to be constant. */
uint32_t kiln_repeats(kiln_tensor *x);
/* That set for a view and a reshape, given the source's. */
uint32_t kiln_repeats_of_view(const kiln_view *view, uint32_t source);
uint32_t kiln_repeats_of_reshape(const kiln_shape *to, const kiln_shape *from, uint32_t source);

/* The sum of `x` over `axes`, leaving out the work on an operand's zero padding. False, with
 * nothing done, if it is no product of such an operand. */
bool kiln_sum_around_padding(kiln_tensor *x, uint32_t axes, kiln_precision precision,
                             kiln_tensor **sum);

/* The tensor on another ordinary device. What only spreads its source out is redone there. */
kiln_tensor *kiln_transferred(kiln_tensor *x, kiln_device *device);

#endif
