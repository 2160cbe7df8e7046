/* From the items that one kernel covers to its expression. */
#ifndef KILN_KERNELGEN_TRANSLATE_H
#define KILN_KERNELGEN_TRANSLATE_H

#include "graph/snapshot.h"
#include "kernelgen/expression.h"

/* What fusion has decided of an item so far. */
typedef struct kiln_standing {
    bool stored;        /* it is an input, or kernels of its own write it to memory */
    bool needs_memory;  /* however the kernels that read it are made */
    bool worth_storing; /* rather than working it out twice */
    bool inflated;      /* it is much larger than what it is made from */
    bool is_unrounded;  /* a product of halves for a wider sum, which stays with its cast */
} kiln_standing;

/* One kernel's share of a stored item. A concatenation has a part for each source, and a last
 * writer one to fill and one to write; an update has one, for its value; so has all else. */
typedef struct kiln_job {
    int root, part;
    kiln_expression expression;
    struct kiln_attention *attention; /* if not NULL, this takes the expression's place */
} kiln_job;

/* The item whose value a job starts from: the root itself, or a source. -1 if there is none. */
int kiln_job_top(const kiln_snapshot *snapshot, const kiln_job *job);

/* Builds the job's expression and sets `*obstacle` to -1, or sets it to an item that has to be
 * stored first. Free the expression in any case. */
kiln_status kiln_translate(const kiln_snapshot *snapshot, const kiln_standing *standings,
                           kiln_job *job, int *obstacle);

#endif
