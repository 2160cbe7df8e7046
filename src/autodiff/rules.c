/* The table of gradient rules: one for each primitive that has sources, and one for each named
 * operation. Where a function has a kink, the rule follows PyTorch. */
#include "autodiff/rules.h"

#include <kiln/elementwise.h>

static kiln_status unchanged(const kiln_adjoint *y, kiln_tensor *g) {
    return kiln_accumulate(y->inputs[0], g);
}

kiln_status kiln_refuse_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    (void)g;
    const kiln_entry *entry = y->entry;
    if (entry->kind == KILN_NODE_CALL)
        return kiln_fail(KILN_E_ARGUMENT,
                         "grad: the kernel %s has no gradient. Give it one with custom_vjp, or "
                         "put stop_gradient on its arguments",
                         (const char *)entry->attributes);
    return kiln_fail(KILN_E_ARGUMENT, "grad: %s has no gradient",
                     entry->kind == KILN_NODE_MAP    ? kiln_ops[entry->op].name
                     : entry->kind < KILN_NODE_KINDS ? kiln_node_names[entry->kind]
                                                     : "an operation");
}

static kiln_status of_singular_norm(const kiln_adjoint *y, kiln_tensor *g) {
    return kiln_accumulate(y->inputs[0], kiln_mul(g, y->sources[1]));
}

static kiln_status of_singular_vectors(const kiln_adjoint *y, kiln_tensor *g) {
    (void)y, (void)g;
    return kiln_fail(KILN_E_ARGUMENT, "grad: a norm of singular values has no second derivative");
}

static kiln_gradient_rule *const rules[KILN_NAMED_END] = {
    [KILN_NODE_MAP] = kiln_map_gradient,
    [KILN_NODE_VIEW] = kiln_view_gradient,
    [KILN_NODE_RESHAPE] = unchanged,
    [KILN_NODE_PAD] = kiln_pad_gradient,
    [KILN_NODE_CONCAT] = kiln_concat_gradient,
    [KILN_NODE_UPDATE] = kiln_update_gradient,
    [KILN_NODE_REDUCE] = kiln_reduce_gradient,
    [KILN_NODE_CONTRACTION] = kiln_contraction_gradient,
    [KILN_NODE_ATTENTION] = kiln_attention_gradient,
    [KILN_NODE_RESULT] = kiln_refuse_gradient, /* only attention's own rule reads it */
    [KILN_NODE_SCAN] = kiln_scan_gradient,
    [KILN_NODE_GATHER] = kiln_gather_gradient,
    [KILN_NODE_SCATTER] = kiln_scatter_gradient,
    [KILN_NODE_DEQUANTIZE] = kiln_refuse_gradient, /* its words are integers, so none reaches it */
    [KILN_NODE_SORT] = kiln_sort_gradient,
    [KILN_NODE_PAIR] = kiln_pair_gradient,
    [KILN_NODE_PART] = kiln_complex_part_gradient,
    [KILN_NODE_FFT] = kiln_fft_gradient,
    [KILN_NODE_TRANSFER] = unchanged,
    [KILN_NODE_CALL] = kiln_refuse_gradient,

    [KILN_NAMED_RELU] = kiln_relu_gradient,
    [KILN_NAMED_CLIP] = kiln_clip_gradient,
    [KILN_NAMED_ELU] = kiln_activation_gradient,
    [KILN_NAMED_SIGMOID] = kiln_activation_gradient,
    [KILN_NAMED_SILU] = kiln_activation_gradient,
    [KILN_NAMED_SOFTPLUS] = kiln_activation_gradient,
    [KILN_NAMED_GELU] = kiln_activation_gradient,
    [KILN_NAMED_GELU_TANH] = kiln_activation_gradient,
    [KILN_NAMED_LOGADDEXP] = kiln_logaddexp_gradient,
    [KILN_NAMED_REMAINDER] = kiln_remainder_gradient,
    [KILN_NAMED_DEVIATION] = kiln_deviation_gradient,
    [KILN_NAMED_MAX_POOL] = kiln_max_pool_gradient,
    [KILN_NAMED_SOFTMAX] = kiln_softmax_gradient,
    [KILN_NAMED_LOG_SOFTMAX] = kiln_log_softmax_gradient,
    [KILN_NAMED_SUM_EXP] = kiln_sum_exp_gradient,
    [KILN_NAMED_NORM] = kiln_norm_gradient,
    [KILN_NAMED_ATTENTION] = kiln_fused_attention_gradient,
    [KILN_NAMED_SINGULAR_NORM] = of_singular_norm,
    [KILN_NAMED_SINGULAR_VECTORS] = of_singular_vectors,
    [KILN_NAMED_PART] = kiln_part_gradient,
    [KILN_NAMED_PARTS] = kiln_parts_gradient,
    [KILN_NAMED_INPUT] = unchanged,
};

kiln_gradient_rule *kiln_rule_for(int kind) { return rules[kind]; }
