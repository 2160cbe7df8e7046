/* The kind of kernel that an expression calls for, and the part that each loop variable plays in
 * it. */
#ifndef KILN_KERNELGEN_PLAN_H
#define KILN_KERNELGEN_PLAN_H

#include <kiln/linalg.h>

#include "codegen/cpu/register_tile.h"
#include "kernelgen/blocks.h"
#include "kernelgen/costs.h"
#include "kernelgen/slides.h"
#include "runtime/executable.h"

#define KILN_MAX_POINTS ((int64_t)1 << 60)

typedef enum kiln_plan_kind {
    KILN_PLAN_MAP, /* whose reductions, if any, are small windows that are unrolled */
    KILN_PLAN_REDUCE,
    KILN_PLAN_CONTRACTION,
    KILN_PLAN_SCAN,
    KILN_PLAN_ATTENTION, /* the rows are queries, K the keys, and the columns the values' width */
    KILN_PLAN_SCATTER,   /* the rows are the writes, which may meet */
    KILN_PLAN_SOFTMAX,   /* on a GPU, of long rows, each of which is K. All else is outer. */
    KILN_PLAN_BLOCKS,    /* block products: the rows are tokens, the columns rows of the weights */
    KILN_PLAN_ROUNDING,  /* their helper, for the activations of its first product */
    KILN_PLAN_FILTERS /* the helper that transforms a convolution's filters for Winograd's method */
} kiln_plan_kind;

extern const char *const kiln_plan_names[];

/* Variables that are fused into one loop, the first of them fastest. */
typedef struct kiln_group {
    int count;
    uint8_t variables[KILN_MAX_VARIABLES];
    kiln_variable_set set;
    int64_t size;
    bool is_straight; /* every index is a multiple of the count, so none needs a division */
} kiln_group;

/* Rows, columns and K are cut into tiles. Outer and steps are taken one value at a time. */
typedef enum kiln_role {
    KILN_ROLE_OUTER, /* kept */
    KILN_ROLE_ROWS,
    KILN_ROLE_COLUMNS,
    KILN_ROLE_STEPS, /* reduced */
    KILN_ROLE_K,
    KILN_ROLE_INNER, /* of attention's first product, always in one tile */
    KILN_ROLE_COUNT
} kiln_role;

/* One side of a contraction, judged by its largest load. */
typedef struct kiln_factor {
    kiln_term_id term;
    int64_t own_run, k_run; /* how many elements lie side by side in memory along each */
    int64_t footprint;      /* the elements that it is made from */
    bool has_aligned_runs;  /* each of those starts at a multiple of 16 bytes */
    bool is_plain;          /* it is that load itself, with no mask */
    bool is_matrix;         /* and has one stride along its own variables, and one along K */
    bool is_aligned;        /* and each of its runs starts at a multiple of 16 bytes */
    /* It is that load, of aligned runs of channels at the pixels of a padded image, with the taps
     * of any window in another group. TMA can make that load. */
    bool is_image;
    bool is_quantized;  /* it is whole rows of quantised weights, perhaps cast */
    kiln_role pixels;   /* their role, if it is an image or a copy of it would be; or 0 */
    kiln_slides slides; /* whose taps are in another group, so a copy has each pixel once */
} kiln_factor;

typedef struct kiln_block_product {
    kiln_term_id term;
    int rounds_like; /* the first product that wants the same activations, rounded alike */
    /* If a helper rounds them: its two operands, which token it is, and the words that one has in
     * each. */
    int codes, scales;
    kiln_index token;
    int64_t code_words, scale_words;
} kiln_block_product;

typedef struct kiln_plan {
    const kiln_expression *expression;
    const kiln_target *target;
    const kiln_cpu_costs *cpu; /* of the target, whichever it is */
    const kiln_gpu_costs *gpu;
    kiln_usage usage;
    kiln_plan_kind kind;
    kiln_group groups[KILN_ROLE_COUNT];
    kiln_work work;
    bool is_general; /* it is to serve other sizes too, in which these variables differ: */
    kiln_variable_set varies;
    bool is_tiny;    /* not worth a kernel of its own, so it shares a general one */
    bool transposes; /* a large operand is contiguous along the rows */
    bool streams;    /* it fills a buffer too large for the caches, in runs of whole lines */
    size_t widest;   /* the bytes of the widest element that it reads or writes */

    int reduction_count;
    int pass_count;         /* loops over K, one after another */
    kiln_term_id reduction; /* the last */
    bool reduces_runs;      /* memory is contiguous along K */
    /* Reduction axes that are contiguous but shorter than a vector, such as the 4 in a sum over
     * [1024, C, 4]. A first kernel keeps them as vector lanes, and a second one reduces them. */
    kiln_group short_run;
    kiln_term_id row_load;  /* of a softmax: the largest, which is contiguous along K */
    kiln_factor factors[2]; /* with the rows, and with the columns */
    /* The rows are a strip of windows that overlap, and K their taps, so that one thread can make
     * them all from the same loads. Its weights are factors[1], if they should be packed. */
    bool has_strips;
    bool has_long_strips; /* K is too long for one tile, as in the gradient of a filter */
    kiln_slide strip;
    bool has_panels; /* the columns are one panel of packed weights, and the others are outer */
    int panel_word;  /* the elements of K that lie side by side in those, or 0 without panels */

    /* Once kiln_plan_winograd() has regrouped it. The taps are then in no group. */
    struct {
        kiln_role tiles; /* the role of the pixels, or 0 */
        kiln_slide slides[KILN_MOST_SLIDES];
        int filters; /* the operand that holds them transformed */
    } winograd;

    kiln_block_product products[KILN_MOST_BLOCK_PRODUCTS];
    int product_count;
    int64_t row_step; /* in the weights, from one column to the next */
} kiln_plan;

/* Makes a scan count forwards along its axis, and a long reduction read its largest operand
 * forwards. Either stores backwards if it must. */
kiln_status kiln_plan_face_forward(kiln_expression *expression);
/* Fills a plan that is zeroed but for `is_general` and `varies`. It borrows the expression. Free it
 * on failure too. */
kiln_status kiln_plan_make(kiln_plan *plan, const kiln_expression *expression,
                           const kiln_target *target);
/* Looks again at an expression that has been amended or resized, and keeps the groups. */
kiln_status kiln_plan_review(kiln_plan *plan, const kiln_expression *expression);
void kiln_plan_free(kiln_plan *plan);

static inline int64_t kiln_plan_size(const kiln_plan *plan, kiln_role role) {
    return plan->groups[role].size;
}

static inline int64_t kiln_plan_outputs(const kiln_plan *plan) {
    return kiln_variables_size(&plan->expression->indices, plan->expression->kept);
}

/* Tensor cores round their sums toward zero, so the main product of a split one keeps them short.
 */
static inline bool kiln_plan_sums_by_tiles(const kiln_plan *plan) {
    return plan->expression->terms[plan->reduction].value == KILN_PRECISION_SPLIT;
}

/* The elements in each of a softmax's vectors. */
static inline int64_t kiln_plan_row_lanes(const kiln_plan *plan) {
    return 16 /
           (int64_t)kiln_most(kiln_dtype_size(plan->expression->terms[plan->row_load].dtype), 2);
}

/* Whether the splits of a scan are single tiles, which pass on their totals within one kernel. That
 * needs a device that goes on running the instances that others wait for. Elsewhere a first kernel
 * reduces each split. */
static inline bool kiln_plan_looks_back(const kiln_plan *plan) {
    return plan->target->language == KILN_LANGUAGE_CUDA;
}

/* Whether the column of a DEQUANTIZE term is the position along K. */
bool kiln_plan_reads_whole_rows(const kiln_plan *plan, const kiln_term *weights);

/* Whether it is a contraction of a type that the target has wgmma for. */
bool kiln_plan_suits_wgmma(const kiln_plan *plan);

/* The role of a factor's variables that are not its pixels. */
static inline kiln_role kiln_plan_channels(const kiln_plan *plan, int side) {
    return plan->factors[side].pixels == KILN_ROLE_K ? KILN_ROLE_ROWS + side : KILN_ROLE_K;
}

/* Whether it is a product whose columns are whole rows of each result, with padding after them. */
bool kiln_plan_stores_padded_rows(const kiln_plan *plan);
/* What each instance reads anew for the reductions that all of them share, such as a norm's. */
double kiln_prologue_bytes(const kiln_plan *plan);
/* How a CPU multiplies these two terms of a contraction. */
kiln_grouping kiln_plan_grouping(const kiln_plan *plan, kiln_term_id left, kiln_term_id right);

/* Whether K can be shared among instances (split-K), and the sums finished by a second kernel. */
bool kiln_plan_can_split(const kiln_plan *plan);

static inline bool kiln_plan_varies(const kiln_plan *plan, kiln_role role) {
    return plan->groups[role].set & plan->varies;
}

void kiln_group_append(const kiln_plan *plan, kiln_group *group, int variable);
/* How many of the group's variables, from the one at `first`, have one stride in the index. */
int kiln_group_run(const kiln_indices *indices, const kiln_group *group, int first,
                   kiln_index index);

#endif
