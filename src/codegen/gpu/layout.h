/* Layouts: how a tile's elements (lanes) are distributed over a work group's threads and their
 * registers (slots). They are linear over bits, as Triton's linear layouts are. */
#ifndef KILN_CODEGEN_GPU_LAYOUT_H
#define KILN_CODEGEN_GPU_LAYOUT_H

#include "ir/ir.h"

enum {
    KILN_GPU_LANE_BITS = 5, /* the low bits of a thread's number: its index in the warp */
    KILN_GPU_WARP = 1 << KILN_GPU_LANE_BITS,
    KILN_GPU_THREAD_BITS = 10,
    KILN_GPU_MAX_RANK = 8
};

/* The layout of one axis: lane = (a base that depends on the thread) + (an offset that depends on
 * the slot). Each bit of the lane comes from a bit of the thread's number or else, in order, from
 * the slot's. With strides {4, 8}, thread 1 holds lanes 4 to 7, then 20 to 23, and so on. */
typedef struct kiln_dim_layout {
    int axis;   /* a position in ir->axes */
    int extent; /* the lanes to cover: the axis's size, or more where a matrix unit pads it */
    int strides[KILN_GPU_THREAD_BITS]; /* what each bit of the thread's number adds to the lane */
    int origin; /* the first lane, where it covers only a slice of the axis */
} kiln_dim_layout;

/* The layout of a tile. No two dims use the same thread bit, and the tile is replicated over the
 * bits that none uses. Slots are numbered with the first dim fastest. */
typedef struct kiln_layout {
    int rank;
    kiln_dim_layout dims[KILN_GPU_MAX_RANK];
} kiln_layout;

unsigned kiln_dim_thread_bits(const kiln_dim_layout *dim);
/* The largest base of any thread, which is also the mask of the lane bits that the thread sets. */
int kiln_dim_thread_span(const kiln_dim_layout *dim);
/* How many consecutive lanes one thread holds: a power of two. */
int kiln_dim_run(const kiln_dim_layout *dim);
int kiln_dim_slots(const kiln_dim_layout *dim);
int kiln_dim_offset(const kiln_dim_layout *dim, int slot);
/* The slot with that offset, or -1. */
int kiln_dim_slot(const kiln_dim_layout *dim, int64_t offset);

unsigned kiln_layout_thread_bits(const kiln_layout *layout);
/* Saturates at INT32_MAX. */
int kiln_layout_slots(const kiln_layout *layout);
/* NULL if it lacks the axis. */
const kiln_dim_layout *kiln_layout_find(const kiln_layout *layout, int axis);

#endif
