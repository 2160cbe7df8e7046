/* A dot is a pipeline of two parts that vary apart. A feeder brings the operands into shared
 * memory, some steps of the loop ahead of their use, and a matrix unit multiplies them. */
#ifndef KILN_CODEGEN_GPU_DOT_H
#define KILN_CODEGEN_GPU_DOT_H

#include "codegen/gpu/window.h"

typedef enum gpu_route {
    GPU_ROUTE_AT_DOT,    /* put in shared memory where the dot stands */
    GPU_ROUTE_REGISTERS, /* worked out in the matrix unit's own fragments */
    GPU_ROUTE_ONCE,      /* the same in every step, so put there before the loop */
    GPU_ROUTE_STREAMED   /* known in advance, so fed through a ring of stages */
} gpu_route;

typedef struct gpu_operand {
    kiln_ref value;
    int outer, inner; /* its axis of the result, and the summed axis */
    gpu_route route;
    /* With zeros at dead inner lanes. While the dot is written, its base is the current stage's. */
    gpu_shared_tile tile;
    kiln_layout layout; /* under which threads bring it in */
    int copy_lanes;     /* per asynchronous copy; 0 if it must pass through registers */
    int64_t ring;       /* the byte offset of its first stage */
    kiln_gpu_window window;
} gpu_operand;

/* Whether its outer axis is the contiguous one in shared memory. */
static inline bool gpu_is_across(const gpu_operand *operand) {
    return operand->tile.axes[0] == operand->outer;
}

static inline int gpu_tile_depth(const gpu_operand *operand) {
    return operand->tile.extents[gpu_is_across(operand)];
}

/* These index both a dot's operands and the spreads of its variable's layout. */
enum { GPU_COLUMNS, GPU_ROWS };

typedef struct gpu_dot {
    kiln_ref var;
    kiln_dtype type; /* of the operands */
    bool allows_tf32;
    bool whole_rows; /* other statements run along its rows, so each should be within one warp */
    bool lingers;    /* the unit may still be at work when the next step begins */
    gpu_operand operands[2];
    const struct gpu_unit *unit;
    const kiln_layout *layout; /* the variable's */
} gpu_dot;

typedef struct gpu_unit {
    bool (*accepts)(const gpu_lowering *, const gpu_dot *);
    /* Deals out the accumulator. Each spread comes with its axis, and a power of two as its extent.
     */
    void (*spread)(const gpu_lowering *, const gpu_dot *, kiln_layout *);
    /* Adds the product to r<var>[]. The tiles are complete and visible. */
    void (*multiply)(gpu_lowering *, const gpu_dot *);
} gpu_unit;

extern const gpu_unit kiln_gpu_unit_fma, kiln_gpu_unit_mma, kiln_gpu_unit_wgmma,
    kiln_gpu_unit_cooperative;

/* A counted loop without jumps, and the operands of the dots that run in each of its steps. */
typedef struct gpu_pipeline {
    kiln_ref loop, end;
    int stages;
    int operand_count, dot_count;
    gpu_operand *operands[KILN_MAX_TENSOR_MAPS]; /* those that go ONCE or STREAMED */
    gpu_dot *first_dot;
    const char *count; /* of steps */
    gpu_point ahead;   /* the step that is being fed */
    int64_t barriers;  /* the byte offset of the copy engine's */
} gpu_pipeline;

/* A store that the copy engine makes, from two boxes of shared memory that each warp fills in turn.
 */
typedef struct gpu_boxed_store {
    kiln_ref store;
    kiln_gpu_window window;
    int64_t boxes; /* their byte offset */
} gpu_boxed_store;

enum {
    GPU_BOX_ROWS = 16,
    GPU_BOX_ROW_BYTES = 128,
    GPU_BOX_BYTES = GPU_BOX_ROWS * GPU_BOX_ROW_BYTES
};

/* Moves the STREAMED operands. The loop's counter is named step<loop>. */
typedef struct gpu_feeder {
    void (*open)(gpu_lowering *, gpu_pipeline *);       /* before the loop */
    void (*begin_step)(gpu_lowering *, gpu_pipeline *); /* sets each tile's base */
    void (*end_step)(gpu_lowering *, gpu_pipeline *);
    void (*close)(gpu_lowering *, gpu_pipeline *); /* after the loop */
} gpu_feeder;

extern const gpu_feeder kiln_gpu_feeder_threads, kiln_gpu_feeder_engine;

/* dot_plan.c: chooses units and the layouts of accumulators; then, once every axis has its spread,
 * routes, tiles and pipelines. */
void kiln_gpu_plan_accumulators(gpu_lowering *g);
void kiln_gpu_plan_operands(gpu_lowering *g);

/* feed_threads.c */

void kiln_gpu_write_dot(gpu_lowering *g, gpu_dot *dot);
/* Brings in the operands that go ONCE. */
void kiln_gpu_feed_once(gpu_lowering *g, gpu_pipeline *pipeline);
/* Sets the number of stages, at most `usual` unless there is a hint, and reserves their memory. */
void kiln_gpu_reserve_rings(gpu_lowering *g, gpu_pipeline *pipeline, int usual, kiln_ref until);
void kiln_gpu_point_at_stage(gpu_lowering *g, gpu_pipeline *pipeline, const char *stage);

/* feed_engine.c */

bool kiln_gpu_engine_accepts(gpu_lowering *g, gpu_pipeline *pipeline);
/* Writes the feeding warp's part of the kernel, and opens the block of the others. */
void kiln_gpu_open_roles(gpu_lowering *g);

/* unit_mma.c */

/* Gives a warp's lanes their places in a 16 by 8 block of sums. */
void kiln_gpu_spread_fragment(kiln_layout *layout);
/* Deals blocks of 16 by 16 such sums to the warps. */
void kiln_gpu_spread_blocks(const gpu_lowering *g, const gpu_dot *dot, kiln_layout *layout);
/* The four A registers for the 16 rows that start at `row`, and 16 lanes of a half type from `k`.
 */
const char *kiln_gpu_row_fragment(gpu_lowering *g, const gpu_dot *dot, int row, int k);

/* unit_cooperative.c: for a variable that has blocks. Collecting adds them to its registers. */
void kiln_gpu_clear_blocks(gpu_lowering *g, kiln_ref var, bool declares);
void kiln_gpu_collect_blocks(gpu_lowering *g, kiln_ref var);

/* unit_wgmma.c: waits until at most `pending` of the dot's steps are unfinished. */
void kiln_gpu_await_wgmma(gpu_lowering *g, const gpu_dot *dot, int pending);

#endif
