/* The gradient rules, and their table. */
#ifndef KILN_AUTODIFF_RULES_H
#define KILN_AUTODIFF_RULES_H

#include "autodiff/adjoint.h"

/* For a kiln_node_kind or a kiln_named_kind. NULL if there is none. */
kiln_gradient_rule *kiln_rule_for(int kind);
/* Fails with a message that names the step. */
kiln_status kiln_refuse_gradient(const kiln_adjoint *y, kiln_tensor *g);

/* rules_elementwise.c */
kiln_gradient_rule kiln_map_gradient, kiln_relu_gradient, kiln_clip_gradient,
    kiln_activation_gradient, kiln_logaddexp_gradient, kiln_remainder_gradient,
    kiln_deviation_gradient;
/* rules_movement.c */
kiln_gradient_rule kiln_view_gradient, kiln_pad_gradient, kiln_concat_gradient,
    kiln_update_gradient, kiln_gather_gradient, kiln_scatter_gradient, kiln_sort_gradient,
    kiln_part_gradient, kiln_parts_gradient;
/* New nodes for the value of an activation whose gradient keeps its input; or else the value. */
kiln_tensor *kiln_activation_again(const kiln_adjoint *y);
/* rules_reductions.c */
kiln_gradient_rule kiln_reduce_gradient, kiln_contraction_gradient, kiln_scan_gradient,
    kiln_max_pool_gradient, kiln_softmax_gradient, kiln_log_softmax_gradient, kiln_sum_exp_gradient,
    kiln_norm_gradient;
/* rules_complex.c */
kiln_gradient_rule kiln_pair_gradient, kiln_complex_part_gradient, kiln_fft_gradient;
/* rules_attention.c */
kiln_gradient_rule kiln_attention_gradient, kiln_fused_attention_gradient;

#endif
