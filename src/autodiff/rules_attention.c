/* The gradients of attention. */
#include "autodiff/rules.h"

#include <kiln/creation.h>
#include <kiln/grad.h>

#include "graph/decompose.h"

typedef struct decomposition {
    const kiln_adjoint *attention;
    bool is_log_sum_exp;
} decomposition;

static kiln_status decompose(void *context, kiln_tensor *const *inputs, size_t count,
                             kiln_tensor **outputs) {
    const decomposition *self = context;
    const kiln_adjoint *y = self->attention;
    kiln_tensor *lengths = y->entry->source_count > count ? y->sources[count] : NULL, *second;
    *outputs = kiln_decompose_attention(inputs[0], inputs[1], lengths,
                                        kiln_unpack_attention(y->entry->attributes),
                                        self->is_log_sum_exp ? &second : NULL);
    if (*outputs && self->is_log_sum_exp) *outputs = second;
    return *outputs ? KILN_OK : kiln_earlier_failure();
}

/* The primitive's gradient is that of its decomposition. */
static kiln_status of_decomposition(decomposition self, kiln_tensor *g) {
    const kiln_adjoint *y = self.attention;
    kiln_tensor *inputs[] = {kiln_graph_alias(y->sources[0]), kiln_graph_alias(y->sources[1])},
                *output, *shares[2];
    kiln_pullback *pullback = kiln_vjp(decompose, &self, inputs, 2, &output, 1);
    kiln_status status = kiln_pull_back(pullback, &g, shares);
    kiln_pullback_free(pullback);
    KILN_TRY(status);
    for (int k = 0; k < 2; k++) KILN_GIVE(y, k, shares[k]);
    return KILN_OK;
}

kiln_status kiln_attention_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    return of_decomposition((decomposition){y, false}, g);
}

kiln_status kiln_log_sum_exp_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    if (y->inputs[0]->entry->kind != KILN_NODE_ATTENTION) return kiln_refuse_gradient(y, g);
    return of_decomposition((decomposition){y->inputs[0], true}, g);
}
