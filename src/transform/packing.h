/* Orders in memory other than row-major: for weights, and for what passes between convolutions. */
#ifndef KILN_TRANSFORM_PACKING_H
#define KILN_TRANSFORM_PACKING_H

#include "graph/snapshot.h"

/* Gives a snapshot, whose constant items are marked, a packing for each item. */
kiln_status kiln_choose_packings(kiln_snapshot *snapshot);

#endif
