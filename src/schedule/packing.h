/* Orders in memory other than row-major: for weights, and for what passes between convolutions. */
#ifndef KILN_SCHEDULE_PACKING_H
#define KILN_SCHEDULE_PACKING_H

#include "graph/tensor.h"

enum { KILN_MOST_PACKED_AXES = 6, KILN_WIDEST_PANEL = 64 };

/* The tensor is reshaped to `dims`, whose axes then lie in `order`. Rank 0 is row-major. */
typedef struct kiln_packing {
    int rank;
    int8_t order[KILN_MOST_PACKED_AXES];
    int64_t dims[KILN_MOST_PACKED_AXES];
} kiln_packing;

struct kiln_snapshot;

/* Gives a snapshot, whose constant items are marked, a packing for each item. */
kiln_status kiln_choose_packings(struct kiln_snapshot *snapshot);

/* A tensor's elements in a packing, and the node whose value they are. It holds both. */
typedef struct kiln_packed {
    kiln_node *node;
    kiln_buffer *buffer;
} kiln_packed;

/* Brings `packed` up to date. If it `replaces`, the tensor becomes a lazy view of that memory, so
 * that its elements are not kept twice. */
kiln_status kiln_pack_tensor(kiln_tensor *tensor, const kiln_packing *packing, bool replaces,
                             kiln_packed *packed);
void kiln_packed_free(kiln_packed *packed);

#endif
