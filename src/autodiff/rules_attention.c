/* The gradients of attention. With P for the softmax and dO for the cotangent:
 *
 *     dV = P' dO      dS = P * (dO V' - sum(dO * O))      dQ = scale dS K      dK = scale dS' Q
 *
 * Each product computes its own P from the log-sum-exp, a tile at a time, so none is stored. */
#include "autodiff/rules.h"

#include <kiln/grad.h>

#include "graph/decompose.h"

#include <math.h>

static kiln_status decompose(void *context, kiln_tensor *const *inputs, size_t count,
                             kiln_tensor **output) {
    const kiln_adjoint *y = context;
    kiln_tensor *lengths = y->entry->source_count > count ? y->sources[count] : NULL;
    *output = kiln_decompose_attention(inputs[0], inputs[1], lengths,
                                       kiln_unpack_attention(y->entry->attributes), NULL);
    return *output ? KILN_OK : kiln_earlier_failure();
}

/* The primitive's gradient is that of its decomposition. */
kiln_status kiln_attention_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    kiln_tensor *inputs[] = {kiln_graph_alias(y->sources[0]), kiln_graph_alias(y->sources[1])},
                *output, *shares[2];
    kiln_pullback *pullback = kiln_vjp(decompose, (void *)y, inputs, 2, &output, 1);
    kiln_status status = kiln_pull_back(pullback, &g, shares);
    kiln_pullback_free(pullback);
    KILN_TRY(status);
    for (int k = 0; k < 2; k++) KILN_GIVE(y, k, shares[k]);
    return KILN_OK;
}

typedef struct backward {
    kiln_tensor *const *sources;
    kiln_named_attention named;
    kiln_dtype sums;
    kiln_tensor *g;
    /* For each query. */
    kiln_tensor *log_sum_exp, *deltas;
    kiln_tensor *shift;      /* the log-sum-exp, as a term of an exponent of 2 */
    kiln_tensor *correction; /* of P, or NULL */
    bool adds_mask;
} backward;

static kiln_tensor *transposed(kiln_tensor *x) {
    if (!x) return NULL;
    int last = x->shape.rank - 1;
    kiln_view view;
    kiln_view_whole(&view, &x->shape);
    for (int i = 0; i < 2; i++) {
        view.axis[last - i] = last - !i;
        view.shape.dims[last - i] = x->shape.dims[last - !i];
    }
    return kiln_viewed(x, &view);
}

/* A tensor of [..., queries, keys], or with 1 for the keys, in the order of the tile `like`. */
static kiln_tensor *for_tile(kiln_tensor *x, kiln_attention_pass pass, const kiln_tensor *like) {
    if (!like) return NULL;
    return kiln_broadcast(pass == KILN_ATTENTION_BY_KEYS ? transposed(x) : x, &like->shape);
}

/* A kernel's inner products have one length, so the narrower pair is padded. */
static kiln_tensor *inner_products(const backward *self, kiln_tensor *of_queries,
                                   kiln_tensor *of_keys, kiln_attention_pass pass) {
    int last = of_keys->shape.rank - 1;
    int64_t before[KILN_MAX_RANK] = {0}, after[KILN_MAX_RANK] = {0};
    int64_t width = kiln_most(self->sources[KILN_ATTENTION_K]->shape.dims[last],
                              self->sources[KILN_ATTENTION_V]->shape.dims[last]);
    after[last] = width - of_keys->shape.dims[last];
    kiln_tensor *sides[] = {of_queries, of_keys};
    int first = pass == KILN_ATTENTION_BY_KEYS;
    kiln_shape shape = sides[first]->shape;
    shape.dims[last] = sides[!first]->shape.dims[last - 1];
    shape.dims[shape.rank++] = width;
    for (int i = 0; i < 2; i++) {
        kiln_view view;
        kiln_view_whole(&view, &shape);
        int own = last - (i == first);
        view.step[own == last ? last - 1 : last] = 0;
        view.axis[own] = last - 1;
        view.axis[last + 1] = last;
        sides[i] = kiln_viewed(kiln_padded(sides[i], before, after, 0), &view);
    }
    uint32_t inner = 1u << (last + 1);
    return kiln_squeezed(kiln_graph_contract(sides[first], sides[!first], inner, self->sums,
                                             self->named.options.precision),
                         inner);
}

/* Where a query does not see a key, it may be anything. */
static kiln_tensor *probabilities(const backward *self, kiln_attention_pass pass) {
    kiln_tensor *scores = inner_products(self, self->sources[KILN_ATTENTION_Q],
                                         self->sources[KILN_ATTENTION_K], pass);
    if (!self->adds_mask) {
        kiln_tensor *operands[] = {scores, kiln_like(scores, self->named.scale * M_LOG2E),
                                   for_tile(self->shift, pass, scores)};
        return kiln_map1(KILN_OP_EXP2, kiln_graph_map(KILN_OP_FMA, KILN_AUTO, operands));
    }
    kiln_tensor *logits = kiln_plus(kiln_map_number(KILN_OP_MUL, scores, self->named.scale),
                                    for_tile(self->sources[KILN_ATTENTION_MASK], pass, scores));
    kiln_tensor *powers =
        kiln_map1(KILN_OP_EXP, kiln_minus(logits, for_tile(self->log_sum_exp, pass, scores)));
    return self->correction ? kiln_times(powers, for_tile(self->correction, pass, scores)) : powers;
}

static kiln_tensor *logit_gradients(const backward *self, kiln_attention_pass pass) {
    kiln_tensor *p = probabilities(self, pass),
                *dp = inner_products(self, self->g, self->sources[KILN_ATTENTION_V], pass);
    return kiln_times(p, kiln_minus(dp, for_tile(self->deltas, pass, dp)));
}

static kiln_tensor *weighted_sums(const backward *self, kiln_tensor *weights, kiln_tensor *values,
                                  kiln_attention_pass pass) {
    kiln_tensor *mask = self->sources[KILN_ATTENTION_MASK];
    if (mask && !self->adds_mask) weights = kiln_only_where(for_tile(mask, pass, weights), weights);
    kiln_attention_options options = self->named.options;
    options.pass = pass;
    return kiln_graph_attention(weights, values, self->sources[KILN_ATTENTION_LENGTHS], options,
                                NULL);
}

/* Beside a mask of -1e9 the log-sum-exp has lost its logarithm to rounding, so P is summed once
 * more. A query that sees nothing gets zeros. */
static kiln_status renormalize(backward *self) {
    kiln_tensor *is_empty = kiln_map_number(KILN_OP_EQ, self->log_sum_exp, -INFINITY);
    self->log_sum_exp = kiln_zero_where(is_empty, self->log_sum_exp);
    kiln_shape column = self->sources[KILN_ATTENTION_V]->shape;
    column.dims[column.rank - 1] = 1;
    kiln_tensor *totals = weighted_sums(self, probabilities(self, KILN_ATTENTION_BY_QUERIES),
                                        kiln_graph_constant(self->g->device, self->sums, &column,
                                                            kiln_bits_from_double(self->sums, 1)),
                                        KILN_ATTENTION_BY_QUERIES);
    self->correction = kiln_zero_where(is_empty, kiln_over(kiln_like(totals, 1), totals));
    return self->correction ? KILN_OK : kiln_earlier_failure();
}

/* A gradient of this gradient goes through the decomposition, whose every step has a rule. */
kiln_status kiln_fused_attention_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    if (kiln_tape_current()) {
        KILN_GIVE(y, KILN_ATTENTION_RESULT, g);
        return KILN_OK;
    }
    kiln_tensor *const *sources = y->sources, *mask = sources[KILN_ATTENTION_MASK];
    backward self = {sources,
                     *(const kiln_named_attention *)y->entry->attributes,
                     sources[KILN_ATTENTION_LOG_SUM_EXP]->dtype,
                     g,
                     sources[KILN_ATTENTION_LOG_SUM_EXP],
                     .adds_mask = mask && mask->dtype != KILN_BOOL};
    self.deltas = kiln_reduce(KILN_OP_ADD, kiln_times(kiln_widen(g), kiln_widen(y->value)),
                              1u << (g->shape.rank - 1));
    self.shift = kiln_map_number(KILN_OP_MUL, self.log_sum_exp, -M_LOG2E);
    if (self.adds_mask) KILN_TRY(renormalize(&self));
    for (int k = KILN_ATTENTION_Q; k <= KILN_ATTENTION_K; k++) {
        kiln_attention_pass pass =
            k == KILN_ATTENTION_Q ? KILN_ATTENTION_BY_QUERIES : KILN_ATTENTION_BY_KEYS;
        kiln_tensor *other = sources[k == KILN_ATTENTION_Q ? KILN_ATTENTION_K : KILN_ATTENTION_Q];
        KILN_GIVE(y, k,
                  kiln_map_number(KILN_OP_MUL,
                                  weighted_sums(&self, logit_gradients(&self, pass), other, pass),
                                  self.named.scale));
    }
    KILN_GIVE(y, KILN_ATTENTION_V,
              weighted_sums(&self, probabilities(&self, KILN_ATTENTION_BY_KEYS), g,
                            KILN_ATTENTION_BY_KEYS));
    KILN_GIVE(y, KILN_ATTENTION_MASK,
              kiln_where_visible(logit_gradients(&self, KILN_ATTENTION_BY_QUERIES),
                                 sources[KILN_ATTENTION_LENGTHS], self.named.options, 0));
    return KILN_OK;
}
