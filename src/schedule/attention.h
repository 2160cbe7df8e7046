/* Attention: a product, a softmax of it and a second product become one kernel, which never stores
 * the scores. It is found among formulas, so it does not matter how the three were written. */
#ifndef KILN_SCHEDULE_ATTENTION_H
#define KILN_SCHEDULE_ATTENTION_H

#include "runtime/program.h"
#include "schedule/fusion.h"
#include "schedule/plan.h"

enum { KILN_SCORES, KILN_SOFTMAX, KILN_MIXTURE, KILN_ATTENTION_STAGES };

typedef struct kiln_attention {
    kiln_formula formulas[KILN_ATTENTION_STAGES];
    /* Outer, rows and keys count alike in all three. The softmax has the first two as its columns.
     */
    kiln_plan plans[KILN_ATTENTION_STAGES];
    /* Terms of the softmax: the load of the scores, and what it is the softmax of. */
    kiln_term_id scores, logits;
    bool zeroes_nan; /* a row that would be NaN has weights of 0 */
} kiln_attention;

/* Gives each such job an attention, and drops the two jobs that it replaces. */
kiln_status kiln_find_attention(const kiln_snapshot *snapshot, kiln_fusion *fusion);
void kiln_attention_free(kiln_attention *attention);

/* Appends the step. The operands have their slots, apart from the scores and the weights. */
kiln_status kiln_emit_attention(kiln_program *program, const kiln_attention *attention,
                                bool specialized);

#endif
