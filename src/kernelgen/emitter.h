/* The state that the emitters of each kind of kernel share. */
#ifndef KILN_KERNELGEN_EMITTER_H
#define KILN_KERNELGEN_EMITTER_H

#include "kernelgen/emit.h"

/* The position along a group: `base`, plus the lane of `axis` if there is one. */
typedef struct kiln_counting {
    kiln_ref base, axis;
    int64_t tile; /* divides the base, and is above every lane; 0 if nothing is known */
} kiln_counting;

typedef struct kiln_emitter {
    const kiln_plan *plan;
    const kiln_expression *expression;
    const kiln_tiling *tiling;
    kiln_form *form;
    kiln_ir *ir;
    kiln_dtype index_type;
    bool specialized; /* sizes and strides that do not vary are constants, not parameters */
    bool promises;    /* parameters say what they are multiples of */
    bool writes_an_input;
    int64_t grid[3];
    kiln_ref tickets[3]; /* if not 0, these stand for the program ids */

    kiln_counting counts[KILN_ROLE_COUNT];
    kiln_ref coordinates[KILN_MAX_VARIABLES]; /* if not 0, a variable's value, whatever its group
                                                 counts */
    unsigned bounded; /* bit i: the tiles of role i have a bound even if they are whole */
    kiln_role pixels; /* of a factor that is an image, or 0 */
    kiln_ref stored;  /* if not 0, a mask for every store */
    kiln_ref k_limit; /* if not 0, the end of K, in place of its size */
    /* On a GPU, attention masks its loads instead of bounding K, so whole tiles test no lane. */
    kiln_ref live_keys;
    kiln_ref only_row; /* the axis of a product that has one row, which is its only live lane */
    int64_t window;    /* the count of the steps while a window is unrolled, or else -1 */
    kiln_ref *terms, *indices, *buffers; /* 0 where there is none yet */
    kiln_binding bindings[KILN_MAX_PARAMS];
    int64_t owners[KILN_MAX_PARAMS]; /* what each parameter stands for */
    int liftable;                    /* how many more numbers may become parameters */
} kiln_emitter;

static inline kiln_ref kiln_emit_int(kiln_emitter *e, int64_t value) {
    return kiln_ir_int(e->ir, e->index_type, value);
}

static inline kiln_ref kiln_emit_apply(kiln_emitter *e, kiln_op op, kiln_ref a, kiln_ref b) {
    return kiln_ir_binary(e->ir, op, a, b);
}

/* emit.c */

/* Gives the grid this many instances along an axis, and returns this instance's number there. */
kiln_ref kiln_emit_grid_axis(kiln_emitter *e, int axis, int64_t count);
int64_t kiln_emit_tile_count(const kiln_emitter *e, kiln_role role);
/* Starts the tile at `position` along a group, or the only one if that is 0. */
void kiln_emit_open_tile(kiln_emitter *e, kiln_role role, kiln_ref position);
/* Puts the outer group and the splits on the grid's last axis. */
void kiln_emit_open_outer(kiln_emitter *e);
kiln_ref kiln_emit_split_number(kiln_emitter *e);
/* Opens this instance's tile of rows and of columns, and the outer group. */
void kiln_emit_open_grid(kiln_emitter *e);
/* With one iteration there is no loop, and every statement shares one axis and so its loads. */
bool kiln_emit_loops(const kiln_emitter *e);
/* The loop over this instance's steps and tiles of K. */
void kiln_emit_open_k(kiln_emitter *e);
void kiln_emit_close_k(kiln_emitter *e);
/* A variable with an axis for each open tile that has any of these loop variables. */
kiln_ref kiln_emit_variable(kiln_emitter *e, kiln_variable_set variables, kiln_dtype dtype,
                            kiln_bits initial);
/* Those along K of one stage, or with a stage of 0 all the others. */
void kiln_emit_stores(kiln_emitter *e, int stage);

/* Opens the outer group and a tile of rows, those with the most work first. Gives whether this
 * instance is only a gap in that order, or 0 if none is. */
kiln_ref kiln_emit_open_attention_rows(kiln_emitter *e);
void kiln_emit_attention(kiln_emitter *e);
void kiln_emit_attention_backward(kiln_emitter *e);
void kiln_emit_scan(kiln_emitter *e);
void kiln_emit_softmax(kiln_emitter *e);
void kiln_emit_scatter(kiln_emitter *e);
void kiln_emit_winograd(kiln_emitter *e);
void kiln_emit_winograd_filters(kiln_emitter *e);

/* emit_blocks.c and emit_rounding.c */

void kiln_emit_block_products(kiln_emitter *e);
void kiln_emit_rounding(kiln_emitter *e);
/* In either of those, the value of a reduction that the activations need. */
kiln_ref kiln_emit_prologue(kiln_emitter *e, const kiln_term *reduction);

/* emit_terms.c */

/* A size, a stride or an offset. A parameter is made once for each `owner`, and never shared by
 * two, since sizes that are equal by chance should not give another kernel. Groups have the
 * negative owners. */
kiln_ref kiln_emit_number(kiln_emitter *e, int64_t owner, int64_t value);
/* The numbers that a group owns. */
typedef enum kiln_number {
    KILN_SIZE,
    KILN_OUTPUTS,
    KILN_TILE,
    KILN_TILES,
    KILN_ITERATIONS,
    KILN_SHARE
} kiln_number;

kiln_ref kiln_emit_group_number(kiln_emitter *e, kiln_role role, kiln_number which, int64_t value);
kiln_ref kiln_emit_variable_size(kiln_emitter *e, int variable);
kiln_ref kiln_emit_buffer(kiln_emitter *e, int operand);
kiln_ref kiln_emit_index(kiln_emitter *e, kiln_index index);
/* Its reductions have their values already, unless they are windows. */
kiln_ref kiln_emit_term(kiln_emitter *e, kiln_term_id term);
/* Forgets every term and index that depends on these variables, because they have moved. */
void kiln_emit_forget(kiln_emitter *e, kiln_variable_set variables);

/* Adds a times b, summed along the role, to `sums`: by a `dot`, or else lane by lane. */
void kiln_emit_product(kiln_emitter *e, kiln_ref sums, kiln_ref a, kiln_ref b, kiln_role along,
                       const kiln_term *product, bool by_dot);

#endif
