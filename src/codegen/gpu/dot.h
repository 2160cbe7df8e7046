/* A dot is a software pipeline of two independent parts, as in CUTLASS's main loop. A loader copies
 * the operands to shared memory some iterations ahead, and a matrix unit multiplies them. */
#ifndef KILN_CODEGEN_GPU_DOT_H
#define KILN_CODEGEN_GPU_DOT_H

#include "codegen/gpu/lowering.h"

typedef enum gpu_route {
    GPU_ROUTE_AT_DOT,    /* copied to shared memory just before the dot */
    GPU_ROUTE_REGISTERS, /* computed directly in the matrix unit's fragments */
    GPU_ROUTE_HELD,      /* the same, but once, before the loop */
    GPU_ROUTE_ONCE,      /* loop-invariant, so copied before the loop */
    GPU_ROUTE_STREAMED   /* addressable in advance, so pipelined through a ring of stages */
} gpu_route;

typedef struct gpu_operand {
    kiln_ref value;
    int outer, k_axis; /* its M or N axis, and the K axis */
    gpu_route route;
    bool is_packed; /* it is decoded from words, each of which serves several lanes along K */
    /* Dead lanes along K hold zeros. While the dot is written, its base is the current stage's. */
    gpu_shared_tile tile;
    kiln_layout layout;        /* of the threads that load it */
    int copy_lanes;            /* per asynchronous copy; 0 if it must pass through registers */
    int64_t ring;              /* the byte offset of its first stage */
    struct gpu_stream *stream; /* if TMA loads it */
} gpu_operand;

/* Whether M or N, and not K, is contiguous in shared memory. */
static inline bool gpu_is_mn_major(const gpu_operand *operand) {
    return operand->tile.axes[0] == operand->outer;
}

static inline int gpu_tile_k(const gpu_operand *operand) {
    return operand->tile.extents[gpu_is_mn_major(operand)];
}

/* These index both a dot's operands and the dims of its accumulator's layout. */
enum { GPU_COLUMNS, GPU_ROWS };

typedef struct gpu_dot {
    kiln_ref statement, var;
    kiln_dtype type; /* of the operands */
    bool allows_tf32;
    bool whole_rows; /* the kernel also reduces or multiplies along its rows, so each should stay
                        within one warp */
    bool overwrites; /* the variable is still its initial zero */
    bool stays_in_flight; /* a wgmma may still run when the next iteration begins */
    gpu_operand operands[2];
    bool decodes;            /* its rows are packed and routed REGISTERS */
    struct gpu_words *words; /* that those are decoded from, if they are loaded a step ahead */
    const struct gpu_pipeline *holder; /* before which its rows are loaded, if they are HELD */
    const struct gpu_unit *unit;
    const kiln_layout *layout; /* the variable's */
} gpu_dot;

typedef struct gpu_unit {
    bool (*accepts)(const gpu_lowering *, const gpu_dot *);
    /* Distributes the accumulator over the threads. Each dim arrives with its axis set, and a power
     * of two as its extent. */
    void (*distribute)(const gpu_lowering *, const gpu_dot *, kiln_layout *);
    /* Adds the product to r<var>[], or starts to. The tiles are complete and visible. */
    void (*multiply)(gpu_lowering *, const gpu_dot *);
} gpu_unit;

extern const gpu_unit kiln_gpu_unit_fma, kiln_gpu_unit_mma, kiln_gpu_unit_mma_f64,
    kiln_gpu_unit_wgmma, kiln_gpu_unit_cooperative;

enum { GPU_MOST_OPERANDS = 10, GPU_WARP_GROUP = 128 };

/* A counted loop without jumps, and the operands of the dots that run in each of its steps. */
typedef struct gpu_pipeline {
    kiln_ref loop, end;
    int stages;
    int operand_count, dot_count;
    gpu_operand *operands[GPU_MOST_OPERANDS]; /* those routed ONCE or STREAMED */
    gpu_dot *first_dot, *last_dot;
    const char *count; /* of steps */
    gpu_point ahead;   /* the iteration that is being loaded */
} gpu_pipeline;

/* Loads the STREAMED operands. The loop's counter is named step<loop>. */
typedef struct gpu_loader {
    void (*open)(gpu_lowering *, gpu_pipeline *);       /* before the loop */
    void (*begin_step)(gpu_lowering *, gpu_pipeline *); /* sets each tile's base */
    void (*end_step)(gpu_lowering *, gpu_pipeline *);
    void (*close)(gpu_lowering *, gpu_pipeline *); /* after the loop */
} gpu_loader;

extern const gpu_loader kiln_gpu_loader_threads, kiln_gpu_loader_tma;

/* dot_plan.c: the first chooses matrix units and the layouts of accumulators. The second, once
 * every axis has a layout, chooses routes, shared tiles and pipelines. */
void kiln_gpu_plan_accumulators(gpu_lowering *g);
void kiln_gpu_plan_operands(gpu_lowering *g);

/* loader_threads.c */

void kiln_gpu_write_dot(gpu_lowering *g, gpu_dot *dot);
/* Loads the operands that are routed HELD or ONCE. */
void kiln_gpu_load_invariants(gpu_lowering *g, gpu_pipeline *pipeline);

/* loader_words.c: for a loop whose first dot `decodes`. */

/* Before the loop: loads those of the first step. */
void kiln_gpu_open_words(gpu_lowering *g, const gpu_pipeline *pipeline);
/* At the start of a step: makes them the values of its loads, and loads those of the next. */
void kiln_gpu_advance_words(gpu_lowering *g, const gpu_pipeline *pipeline);

/* unit_mma.c */

/* Moves the point to the first element of one of the four registers of kiln_gpu_row_fragment(). */
void kiln_gpu_move_to_fragment(gpu_lowering *g, const gpu_dot *dot, int row, int k, int word,
                               gpu_point *point);

/* Sets the layout of mma.sync's 16 by 8 accumulator fragment within a warp. */
void kiln_gpu_distribute_fragment(kiln_layout *layout);
/* Distributes 16 by 16 blocks of such fragments over the warps. */
void kiln_gpu_distribute_blocks(const gpu_lowering *g, const gpu_dot *dot, kiln_layout *layout);
/* The four registers of an A fragment: 16 rows from `row`, by 32 bytes along K from `k`. */
const char *kiln_gpu_row_fragment(gpu_lowering *g, const gpu_dot *dot, int row, int k);
/* The name that the instructions have for the operands' type, or NULL if they cannot take it. */
const char *kiln_gpu_operand_type(const gpu_lowering *g, const gpu_dot *dot);

/* unit_cooperative.c: for a variable with `has_matrices`. Collecting adds its cooperative matrices
 * to its registers. */
void kiln_gpu_clear_matrices(gpu_lowering *g, kiln_ref var, bool declares);
void kiln_gpu_collect_matrices(gpu_lowering *g, kiln_ref var);
/* Loads the rows of a dot, which are routed HELD, if `guard` is true. */
void kiln_gpu_hold_blocks(gpu_lowering *g, const gpu_dot *dot, const char *guard);

/* unit_wgmma.c: a wgmma runs on while the threads do other work. */

/* Waits for those that must have ended before the statement runs. */
void kiln_gpu_await_dots_before(gpu_lowering *g, kiln_ref statement);
void kiln_gpu_await_dots(gpu_lowering *g);
/* Waits for all but the dot's latest step, if it `stays_in_flight`, or else for all. */
void kiln_gpu_await_step(gpu_lowering *g, const gpu_pipeline *pipeline);
/* For a dot that is held back to the next step: declares the registers that hold its fragments, or
 * starts it, in a block with this head. */
void kiln_gpu_declare_fragments(gpu_lowering *g, const gpu_dot *dot);
void kiln_gpu_start_held_dot(gpu_lowering *g, const char *head);

#endif
