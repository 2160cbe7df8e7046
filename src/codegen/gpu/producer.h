/* Warp specialisation, on Hopper. A producer warp group runs ahead through the work group's
 * instances, and has TMA bring their tiles to shared memory, so the next instance's loads overlap
 * this one's end. The consumers compute, and give their results to TMA too. */
#ifndef KILN_CODEGEN_GPU_PRODUCER_H
#define KILN_CODEGEN_GPU_PRODUCER_H

#include "codegen/gpu/dot.h"
#include "codegen/gpu/window.h"

/* Streams that the same statements use. Each stage has a "full" mbarrier and an "empty" one. */
typedef struct gpu_channel {
    kiln_ref first_use, last_use; /* statements of the loop's body if `is_per_step`, else of the
                                     kernel's */
    bool is_per_step;
    int stages, stream_count;
    int64_t stage_bytes;
    int64_t barriers; /* their byte offset */
} gpu_channel;

/* A load that TMA makes, into a ring of tiles. */
typedef struct gpu_stream {
    kiln_ref load, first_use, last_use;
    bool is_per_step;
    bool is_optional; /* threads read it, and could load it themselves */
    gpu_shared_tile tile;
    kiln_gpu_window window;
    gpu_channel *channel;
    int64_t ring; /* the byte offset of its first stage */
} gpu_stream;

typedef struct gpu_tma_store {
    kiln_ref store;
    kiln_gpu_window window;
} gpu_tma_store;

typedef struct gpu_producer {
    gpu_pipeline *pipeline;
    /* Consumers are one team of `threads`, or two that take alternate instances. Then one's
     * epilogue overlaps the other's loop (CUTLASS's "ping-pong"). */
    int teams;
    /* As in FlashAttention-3, the loop's last dot may start only after the first of the next step,
     * and so overlap the work between them. */
    const gpu_dot *held_dot;
    bool takes_turns; /* two warp groups start their dots alternately */
    int stream_count, channel_count, store_count;
    gpu_stream streams[KILN_MAX_TENSOR_MAPS];
    gpu_channel channels[KILN_MAX_TENSOR_MAPS];
    gpu_tma_store stores[KILN_MAX_TENSOR_MAPS];
    int64_t boxes;       /* the byte offset where the stores are staged */
    int64_t other_bytes; /* of shared memory, that the rest of the kernel has proved to need */
} gpu_producer;

/* Each warp stages its stores in two boxes, which it uses alternately. */
enum {
    GPU_BOX_ROWS = 16,
    GPU_BOX_ROW_BYTES = 128,
    GPU_BOX_BYTES = GPU_BOX_ROWS * GPU_BOX_ROW_BYTES
};

static inline int gpu_consumers(const gpu_lowering *g) { return g->threads * g->producer->teams; }

static inline int64_t gpu_boxes_bytes(const gpu_lowering *g) {
    return 2 * GPU_BOX_BYTES * gpu_consumers(g) / KILN_GPU_WARP;
}

/* producer_plan.c */

/* Sets `producer`, if TMA can feed this loop. */
void kiln_gpu_plan_producer(gpu_lowering *g, gpu_pipeline *pipeline);
/* Once the body is written: false if the plan holds, or cannot be made to fit. */
bool kiln_gpu_revise_producer(gpu_lowering *g);

/* loader_tma.c */

/* Writes the producer's part of the kernel, and opens the consumers' block. */
void kiln_gpu_specialize_warps(gpu_lowering *g);
/* In the consumers' loop over the instances: goes on to the next if this is the other team's. */
void kiln_gpu_skip_other_team(gpu_lowering *g);
/* Waits for the streams that this statement is the first to use, or frees those that it is the last
 * to use. */
void kiln_gpu_acquire_streams(gpu_lowering *g, kiln_ref statement);
void kiln_gpu_release_streams(gpu_lowering *g, kiln_ref statement);
/* Two warp groups or teams run what is between these calls alternately. */
void kiln_gpu_begin_turn(gpu_lowering *g);
void kiln_gpu_end_turn(gpu_lowering *g);

/* store_boxes.c */

/* False unless TMA can make this store. */
bool kiln_gpu_plan_tma_store(gpu_lowering *g, kiln_ref store, gpu_tma_store *plan);
/* The next statement, if it is a store that goes box by box with this one; else 0. What the two
 * have in common is then held for one box, and not for the whole tile. */
kiln_ref kiln_gpu_partner_store(const gpu_lowering *g, kiln_ref store);
/* Makes its partner too. */
void kiln_gpu_store_boxes(gpu_lowering *g, const gpu_tma_store *plan);

#endif
