/* A dot is a pipeline of two parts that vary apart. A feeder brings the operands into shared
 * memory, some steps of the loop ahead of their use, and a matrix unit multiplies them. */
#ifndef KILN_CODEGEN_GPU_DOT_H
#define KILN_CODEGEN_GPU_DOT_H

#include "codegen/gpu/values.h"

typedef enum kiln_gpu_route {
    KILN_ROUTE_AT_DOT,    /* put in shared memory where the dot stands */
    KILN_ROUTE_REGISTERS, /* worked out in the matrix unit's own fragments */
    KILN_ROUTE_ONCE,      /* the same in every step, so put there before the loop */
    KILN_ROUTE_STREAMED   /* known in advance, so fed through a ring of stages */
} kiln_gpu_route;

typedef struct kiln_gpu_operand {
    kiln_ref value;
    int outer, inner; /* its axis of the result, and the summed axis */
    int near;         /* the one of them along which memory is most nearly contiguous */
    kiln_gpu_route route;
    /* Contiguous along `near`, with zeros at dead inner lanes. While the dot is written, its base
     * is that of the current stage. */
    kiln_shared_tile tile;
    kiln_layout layout; /* under which threads bring it in */
    int copy_lanes;     /* per asynchronous copy; 0 if it must pass through registers */
    int64_t ring;       /* the byte offset of its first stage */
} kiln_gpu_operand;

/* These index both a dot's operands and the spreads of its variable's layout. */
enum { KILN_COLUMNS, KILN_ROWS };

typedef struct kiln_gpu_dot {
    kiln_ref ref, var;
    kiln_dtype type; /* of the operands */
    kiln_gpu_operand operands[2];
    bool whole_rows; /* later statements run along its rows, so each should be within one warp */
    const struct kiln_gpu_unit *unit;
    const kiln_layout *layout; /* the variable's */
} kiln_gpu_dot;

typedef struct kiln_gpu_unit {
    /* This and spread() see only the type, whole_rows, and the operands' values and axes. */
    bool (*accepts)(const kiln_gpu *, const kiln_gpu_dot *);
    /* Deals out the accumulator. Each spread comes with its axis and its size as the extent. If
     * `keep_rows`, the rows are as this unit spread them for another dot, and should stay. */
    void (*spread)(const kiln_gpu *, const kiln_gpu_dot *, bool keep_rows, kiln_layout *);
    int depth_bytes; /* of the inner axis in one instruction; the axis is padded to a multiple */
    /* Whether the rows operand may come from kiln_gpu_row_fragments(). */
    bool takes_registers;
    /* Finishes a tile whose axes and least extents are set, with kiln_gpu_measure_tile(). */
    void (*shape)(kiln_shared_tile *, const kiln_gpu_operand *);
    const char *publish; /* if set, comes between a thread's writes to tiles and the barrier */
    const char *prelude; /* if set, what its code needs beyond the dialect's */
    /* Adds the product to r<var>[]. The tiles are complete and visible. */
    void (*multiply)(kiln_gpu *, const kiln_gpu_dot *);
} kiln_gpu_unit;

enum { KILN_GPU_MAX_STREAMS = 16 };

/* A counted loop without jumps, and the operands of the dots that run in each of its steps. */
typedef struct kiln_gpu_pipeline {
    kiln_ref loop, end;
    int stages;
    int operand_count; /* those that go ONCE or STREAMED */
    kiln_gpu_operand *operands[KILN_GPU_MAX_STREAMS];
    const char *publish;
    const struct kiln_gpu_feeder *feeder;
    const char *count; /* of steps; set before open(). The counter is named step<loop> */
} kiln_gpu_pipeline;

/* Moves the STREAMED operands. The others are in place, without a barrier, before open(). */
typedef struct kiln_gpu_feeder {
    bool (*accepts)(kiln_gpu *, const kiln_gpu_pipeline *);
    void (*open)(kiln_gpu *, kiln_gpu_pipeline *);       /* before the loop */
    void (*begin_step)(kiln_gpu *, kiln_gpu_pipeline *); /* sets each tile's base */
    void (*end_step)(kiln_gpu *, kiln_gpu_pipeline *);
    void (*close)(kiln_gpu *, kiln_gpu_pipeline *); /* after the loop */
} kiln_gpu_feeder;

extern const kiln_gpu_unit kiln_gpu_unit_fma, kiln_gpu_unit_mma;
extern const kiln_gpu_feeder kiln_gpu_feeder_threads;

/* dot_plan.c: chooses units and the layouts of accumulators; then, once every axis has its
 * spread, routes, tiles and pipelines. */
void kiln_gpu_plan_accumulators(kiln_gpu *gpu);
void kiln_gpu_plan_operands(kiln_gpu *gpu);

/* dot.c */

void kiln_gpu_write_dot(kiln_gpu *gpu, kiln_gpu_dot *dot);
void kiln_gpu_open_pipeline(kiln_gpu *gpu, kiln_gpu_pipeline *pipeline, const char *count);
/* Bringing an operand to its tile. The start issues copies or loads; the finish stores what was
 * loaded. Copies then need kiln_copy_commit() and kiln_copy_wait(), and all needs a barrier. */
void kiln_gpu_start_operand(kiln_gpu *gpu, const kiln_gpu_operand *operand, kiln_point *point);
void kiln_gpu_finish_operand(kiln_gpu *gpu, const kiln_gpu_operand *operand, kiln_point *point);
/* The four A registers of mma.sync or wgmma for the 16 rows in row slots 2 * `block` and the
 * next, and the 16 inner lanes from `inner`. For operands of half types. */
void kiln_gpu_row_fragments(kiln_gpu *gpu, const kiln_gpu_dot *dot, int block, int inner,
                            const char *fragments[4]);

#endif
