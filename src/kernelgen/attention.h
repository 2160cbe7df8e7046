/* Attention as one kernel. */
#ifndef KILN_KERNELGEN_ATTENTION_H
#define KILN_KERNELGEN_ATTENTION_H

#include "kernelgen/plan.h"
#include "runtime/program.h"

enum { KILN_SCORES, KILN_SOFTMAX, KILN_MIXTURE, KILN_ATTENTION_STAGES };

typedef struct kiln_attention {
    kiln_expression expressions[KILN_ATTENTION_STAGES];
    /* Outer, rows and keys count alike in all three. The softmax has the first two as its columns.
     */
    kiln_plan plans[KILN_ATTENTION_STAGES];
    /* Terms of the softmax: the load of the scores, and what it is the softmax of. */
    kiln_term_id scores, logits;
    bool zeroes_nan; /* a row that would be NaN has weights of 0 */
} kiln_attention;

/* Appends the step. The operands have their slots, apart from the scores and the weights. */
kiln_status kiln_emit_attention(kiln_program *program, const kiln_attention *attention,
                                bool specialized);

#endif
