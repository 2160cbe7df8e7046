/* The state that the writers of a kernel's statements share with emit_terms.c. */
#ifndef KILN_KERNELGEN_EMITTER_H
#define KILN_KERNELGEN_EMITTER_H

#include "kernelgen/emit.h"

/* How far a group has been counted: `base`, plus the lane of `axis` if there is one. */
typedef struct kiln_counting {
    kiln_ref base, axis;
    int64_t tile; /* divides the base, and is above every lane; 0 if nothing is known */
} kiln_counting;

typedef struct kiln_emitter {
    const kiln_plan *plan;
    const kiln_expression *expression;
    const kiln_tiling *tiling;
    kiln_ir *ir;
    kiln_dtype index_type;
    bool specialized; /* sizes and strides are constants, not parameters */
    bool promises;    /* parameters say what they are multiples of */

    kiln_counting counts[KILN_ROLE_COUNT];
    int64_t window; /* the count of the steps while a window is written out, or else -1 */
    kiln_ref *terms, *indices, *buffers; /* 0 where there is none yet */
    kiln_binding *bindings;
    int64_t owners[KILN_MAX_PARAMS]; /* what each parameter stands for */
    int liftable;                    /* how many more numbers may become parameters */
} kiln_emitter;

/* emit.c. Several expressions can write one kernel, each through an emitter of its own. Free them
 * on failure too. */
kiln_status kiln_emitters_begin(kiln_emitter *emitters, int count, const kiln_plan *plans,
                                const kiln_tiling *tilings, bool specialized,
                                kiln_binding *bindings);
void kiln_emitters_free(kiln_emitter *emitters, int count);
/* Starts the tile at `position` along a group, or the only one if that is 0. */
void kiln_emit_open_tile(kiln_emitter *e, kiln_role role, kiln_ref position);
void kiln_emit_store(kiln_emitter *e, kiln_ref value);
/* Ends the kernel, through the last of its emitters, and appends the step. */
kiln_status kiln_emit_step(kiln_emitter *e, const char *kind, kiln_program *program,
                           kiln_step *step);

/* emit_terms.c */

/* A size, a stride or an offset. A parameter is made once for each `owner`, and never shared by
 * two, since sizes that are equal by chance should not give another kernel. */
kiln_ref kiln_emit_number(kiln_emitter *e, int64_t owner, int64_t value);
/* The owners of emit.c's numbers, which are negative. */
static inline int64_t kiln_owner(kiln_role role, int which) {
    return -1 - 8 * (int64_t)role - which;
}

kiln_ref kiln_emit_buffer(kiln_emitter *e, int operand);
kiln_ref kiln_emit_index(kiln_emitter *e, kiln_index index);
/* Its reductions have their values already, unless they are windows. */
kiln_ref kiln_emit_term(kiln_emitter *e, kiln_term_id term);
/* Forgets all that varies with the depth, because that has moved. */
void kiln_emit_forget_k(kiln_emitter *e);

#endif
