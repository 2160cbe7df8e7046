/* From the items that one kernel covers to its expression. */
#ifndef KILN_KERNELGEN_TRANSLATE_H
#define KILN_KERNELGEN_TRANSLATE_H

#include "graph/dag.h"
#include "kernelgen/expression.h"

/* Why fusion chose to store an item that it might have computed in its reader. */
typedef enum kiln_cause {
    KILN_CAUSE_NONE,
    KILN_CAUSE_SHARED,
    KILN_CAUSE_FULL,
    KILN_CAUSE_OBSTACLE
} kiln_cause;

/* What fusion has decided of an item so far. */
typedef struct kiln_decision {
    bool stored;        /* it is an input, or a kernel writes it to memory */
    bool needs_memory;  /* however the kernels that read it are made */
    bool worth_storing; /* rather than computing it twice */
    bool inflated;      /* it is much larger than what it is made from */
    bool is_prologue;   /* only matrix-vector products read it, and each may compute it again */
    kiln_cause cause;
    int result, next_result; /* a list of the RESULT items of a call or an attention; 0 ends it */
} kiln_decision;

/* A kernel's share of a stored item. A concatenation has a part for each source, and all else one.
 */
typedef struct kiln_result {
    int item, part;
    int64_t start; /* of a part, along the axis */
} kiln_result;

enum { KILN_MOST_RESULTS = 8, KILN_MOST_HALVINGS = 3 };

/* The elements of a result whose position, divided by `run`, is even (side 0) or odd. */
typedef struct kiln_half {
    int64_t run;
    int side;
} kiln_half;

/* One kernel. Its results are in the order of their items. */
typedef struct kiln_job {
    kiln_result results[KILN_MOST_RESULTS];
    int result_count;
    /* It makes a half of its one result, or a half of that, and so on. */
    kiln_half halves[KILN_MOST_HALVINGS];
    int half_count;

    /* What the translation finds. */
    kiln_expression expression;
    int reduction;       /* its first, or -1 */
    int64_t halving_run; /* halving it in such runs may avoid the obstacle; or 0 */
} kiln_job;

/* The item whose value a result starts from: its own, or a source such as the value of a write. */
int kiln_result_top(const kiln_dag *dag, const kiln_result *result);

/* Builds the job's expression and sets `*obstacle` to -1, or sets it to an item that cannot be
 * computed in this kernel. Free the expression in any case. */
kiln_status kiln_translate(const kiln_dag *dag, const kiln_decision *decisions, kiln_job *job,
                           int *obstacle);

#endif
