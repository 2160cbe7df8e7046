/* Copies between devices that go straight from a slice, and straight into a concatenation. */
#ifndef KILN_TRANSFORM_TRANSFERS_H
#define KILN_TRANSFORM_TRANSFERS_H

#include "graph/dag.h"

/* The item itself, unless it is a reshape: then the first below it that is none. */
int kiln_below_reshapes(const kiln_dag *dag, int item);

/* The item whose memory a transfer reads: an input that its source is a slice of, or else that
 * source. */
int kiln_transfer_origin(const kiln_dag *dag, int transfer);
/* The region to copy from there into memory of the transfer's own. */
kiln_region kiln_transfer_region(const kiln_dag *dag, int transfer);
/* The same into its place as this part of a concatenation. False if the part is no transfer that
 * serves only that, or one copy cannot do it. */
bool kiln_transfer_into_place(const kiln_dag *dag, int concat, int part, kiln_region *region);

#endif
