/* How the lanes of a tile are dealt out to the threads of a work group and their registers. */
#ifndef KILN_CODEGEN_GPU_LAYOUT_H
#define KILN_CODEGEN_GPU_LAYOUT_H

#include "ir/ir.h"

enum {
    KILN_GPU_LANE_BITS = 5, /* the low bits of a thread's number: its place in the warp */
    KILN_GPU_WARP = 1 << KILN_GPU_LANE_BITS,
    KILN_GPU_THREAD_BITS = 10,
    KILN_GPU_MAX_RANK = 8
};

/* One axis. Each bit of a lane's number is a bit of its thread's number or else, in order, a bit
 * of its slot's. So lane = (a part fixed by the thread) + (an offset fixed by the slot). */
typedef struct kiln_spread {
    int axis;   /* a position in ir->axes */
    int extent; /* the lanes to cover: the axis's size, or more where a matrix unit pads it */
    int weights[KILN_GPU_THREAD_BITS]; /* what each bit of the thread's number adds to the lane */
    int origin; /* the first lane, where it covers only a slice of the axis */
} kiln_spread;

/* A tile: the product of spreads that share no thread bit, copied over the bits that none uses.
 * Slots are numbered with the first axis fastest. */
typedef struct kiln_layout {
    int rank;
    kiln_spread spreads[KILN_GPU_MAX_RANK];
} kiln_layout;

unsigned kiln_spread_thread_bits(const kiln_spread *spread);
/* The greatest part that a thread can add, which is also the set of lane bits that threads fix. */
int kiln_spread_reach(const kiln_spread *spread);
/* How many consecutive lanes one thread holds: a power of two. */
int kiln_spread_run(const kiln_spread *spread);
int kiln_spread_slots(const kiln_spread *spread);
int kiln_spread_offset(const kiln_spread *spread, int slot);
/* The slot with that offset, or -1. */
int kiln_spread_slot(const kiln_spread *spread, int64_t offset);

unsigned kiln_layout_thread_bits(const kiln_layout *layout);
/* Saturates at INT32_MAX. */
int kiln_layout_slots(const kiln_layout *layout);
/* NULL if it lacks the axis. */
const kiln_spread *kiln_layout_find(const kiln_layout *layout, int axis);

#endif
