/* Orders in memory other than row-major: for weights, and for what passes between convolutions. */
#ifndef KILN_TRANSFORM_LAYOUTS_H
#define KILN_TRANSFORM_LAYOUTS_H

#include "graph/snapshot.h"

/* Gives a snapshot, whose constant items are marked, a layout for each item. */
kiln_status kiln_choose_layouts(kiln_snapshot *snapshot);

#endif
