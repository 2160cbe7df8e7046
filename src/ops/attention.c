/* Scaled dot-product attention, with grouped heads. */
#include <kiln/creation.h>
#include <kiln/foreign.h>
#include <kiln/nn.h>
#include <kiln/views.h>

#include "ops/contraction.h"
#include "ops/layers.h"
#include "ops/named.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { QUERIES, KEYS, VALUES, OPERANDS };

typedef struct attention {
    kiln_contraction contraction;
    kiln_tensor *operands[OPERANDS];
    kiln_tensor *mask; /* in the shape of the logits, or NULL */
    /* Where the caller keeps these between the passes, or NULL. If `result` is, both are given. */
    kiln_tensor *result, **log_sum_exp;
    kiln_shape batch; /* the axes before the heads */
    int64_t heads, key_heads, queries, keys;
    bool has_heads; /* some operand has an axis for them */
} attention;

/* The size along an axis that counts from the end, or 1 where there is none. */
static int64_t size_from_end(const kiln_tensor *x, int back) {
    const kiln_shape *shape = kiln_shape_of(x);
    return back <= shape->rank ? shape->dims[shape->rank - back] : 1;
}

static kiln_status refuse_shapes(const attention *self, const char *rule) {
    return kiln_fail(KILN_E_SHAPE, "attention: %s, but q is %s, k is %s and v is %s", rule,
                     KILN_SHAPE_CHARS(self->operands[QUERIES]),
                     KILN_SHAPE_CHARS(self->operands[KEYS]),
                     KILN_SHAPE_CHARS(self->operands[VALUES]));
}

static kiln_status measure(attention *self) {
    const kiln_tensor *q = self->operands[QUERIES], *k = self->operands[KEYS],
                      *v = self->operands[VALUES];
    for (int i = 0; i < OPERANDS; i++) {
        kiln_shape batch = *kiln_shape_of(self->operands[i]);
        if (batch.rank < 2)
            return refuse_shapes(self, "each needs an axis of tokens and one of features");
        self->has_heads |= batch.rank > 2;
        batch.rank = (int)kiln_most(batch.rank - 3, 0);
        if (!kiln_broadcast_with(&self->batch, &batch))
            return refuse_shapes(self, "the axes before the heads must broadcast");
    }
    self->heads = size_from_end(q, 3);
    self->key_heads = size_from_end(k, 3);
    self->queries = size_from_end(q, 2);
    self->keys = size_from_end(k, 2);
    if (size_from_end(q, 1) != size_from_end(k, 1))
        return refuse_shapes(self, "q and k must be equally wide");
    if (size_from_end(v, 2) != self->keys || size_from_end(v, 3) != self->key_heads)
        return refuse_shapes(self, "k and v must have the same heads and tokens");
    if (self->key_heads ? self->heads % self->key_heads : self->heads)
        return refuse_shapes(self, "the heads of q must be a multiple of those of k");
    return kiln_check_rank("attention", self->batch.rank + 5);
}

/* The batch axes, and then these. */
static kiln_shape after_batch(const attention *self, kiln_shape rest) {
    kiln_shape shape = self->batch;
    for (int i = 0; i < rest.rank; i++) shape.dims[shape.rank++] = rest.dims[i];
    return shape;
}

/* The queries that share one head of the keys. */
static int64_t group_size(const attention *self) {
    return self->key_heads ? self->heads / self->key_heads : 1;
}

/* The shape [batch..., key heads, group, rows, columns]. */
static kiln_shape grouped(const attention *self, int64_t rows, int64_t columns) {
    return after_batch(self, KILN_SHAPE(self->key_heads, group_size(self), rows, columns));
}

/* Starts a view of an operand with the axes [batch..., key heads, group]. */
static void view_heads(const attention *self, int which, kiln_view *view) {
    const kiln_shape *own = kiln_shape_of(self->operands[which]);
    kiln_view_begin(view);
    for (int i = 0; i < self->batch.rank; i++) {
        int axis = own->rank - 3 - (self->batch.rank - i);
        bool moves = axis >= 0 && own->dims[axis] != 1;
        kiln_view_add_axis(view, self->batch.dims[i], moves ? axis : 0, moves);
    }
    int axis = (int)kiln_most(own->rank - 3, 0), moves = own->rank > 2;
    kiln_view_add_axis(view, self->key_heads, axis,
                       which == QUERIES ? moves * group_size(self) : moves);
    kiln_view_add_axis(view, group_size(self), axis, which == QUERIES && moves);
}

static kiln_tensor *scores_of(const attention *self) {
    kiln_factors factors;
    kiln_factors_begin(&factors, self->operands[QUERIES], self->operands[KEYS]);
    int q = kiln_shape_of(self->operands[QUERIES])->rank,
        k = kiln_shape_of(self->operands[KEYS])->rank;
    view_heads(self, QUERIES, &factors.views[0]);
    view_heads(self, KEYS, &factors.views[1]);
    kiln_factors_add_axis(&factors, self->queries, q - 2, 1, 0, 0);
    kiln_factors_add_axis(&factors, self->keys, 0, 0, k - 2, 1);
    kiln_factors_add_axis(&factors, size_from_end(self->operands[KEYS], 1), q - 1, 1, k - 1, 1);
    return kiln_contract(&self->contraction, &factors, 1);
}

/* As [batch..., key heads, group, tokens, width]. */
static kiln_tensor *by_heads(const attention *self, int which) {
    kiln_tensor *x = self->operands[which];
    kiln_view view;
    view_heads(self, which, &view);
    kiln_view_add_axis(&view, which == QUERIES ? self->queries : self->keys,
                       kiln_shape_of(x)->rank - 2, 1);
    kiln_view_add_axis(&view, size_from_end(x, 1), kiln_shape_of(x)->rank - 1, 1);
    return kiln_viewed(x, &view);
}

/* The shape of the result or of a mask, as the caller sees it. */
static kiln_shape with_heads(const attention *self, int64_t columns) {
    return self->has_heads ? after_batch(self, KILN_SHAPE(self->heads, self->queries, columns))
                           : KILN_SHAPE(self->queries, columns);
}

static kiln_tensor *masked(attention *self, kiln_tensor *logits, kiln_tensor *mask) {
    if (!logits ||
        (kiln_is_scalar(mask) && kiln_tensor_dtype(mask) != KILN_BOOL && !kiln_scalar_value(mask)))
        return logits;
    bool is_boolean = kiln_tensor_dtype(mask) == KILN_BOOL;
    kiln_shape whole = with_heads(self, size_from_end(self->operands[KEYS], 2));
    mask = kiln_operand_as("attention", mask, self->contraction.device,
                           is_boolean ? KILN_BOOL : self->contraction.sums, &whole);
    self->mask = mask =
        kiln_reshaped(kiln_narrowed(mask, whole.rank - 1, 0, self->keys), kiln_shape_of(logits));
    return is_boolean ? kiln_select(mask, logits, kiln_like(logits, -INFINITY))
                      : kiln_map2(KILN_OP_ADD, logits, mask);
}

static kiln_status check_mask(const attention *self, kiln_tensor *mask) {
    if (!kiln_is_scalar(mask) && kiln_dtype_is_integer(kiln_tensor_dtype(mask)))
        return kiln_fail(KILN_E_TYPE,
                         "attention: a mask is of bools, or of floats to add, not of %s",
                         kiln_dtype_name(kiln_tensor_dtype(mask)));
    kiln_shape whole = with_heads(self, self->keys);
    return kiln_check_broadcasts_to("attention", mask, &whole);
}

/* A number only leaves keys out. A tensor is checked, and `*lengths` then has one for each head. */
static kiln_status take_length(attention *self, kiln_tensor *length, kiln_tensor **lengths) {
    if (!kiln_dtype_is_integer(kiln_tensor_dtype(length)))
        return kiln_fail(KILN_E_TYPE, "attention: the length must be an integer, not %s",
                         kiln_dtype_name(kiln_tensor_dtype(length)));
    kiln_short_text message;
    (void)snprintf(message.chars, sizeof message.chars,
                   "attention: the length must be from 0 to the %" PRId64 " keys", self->keys);
    if (kiln_is_scalar(length)) {
        double count = kiln_scalar_value(length);
        if (count == (double)KILN_OPEN) return KILN_OK;
        if (count < 0 || count > (double)self->keys)
            return kiln_fail(KILN_E_INDEX, "%s", message.chars);
        self->keys = (int64_t)count;
        return KILN_OK;
    }
    if (kiln_tensor_size(length) == 1) length = kiln_reshaped(length, &KILN_SCALAR_SHAPE);
    KILN_TRY(kiln_check_broadcasts_to("attention", length, &self->batch));
    KILN_TRY(kiln_require_range(length, 0, self->keys, message.chars));
    kiln_shape each = after_batch(self, KILN_SHAPE(1, 1, 1, 1)), all = grouped(self, 1, 1);
    length = kiln_broadcast(kiln_cast(length, KILN_I32), &self->batch);
    *lengths = kiln_broadcast(kiln_reshaped(length, &each), &all);
    return *lengths ? KILN_OK : kiln_earlier_failure();
}

/* Replaces what the forward pass would compute by what the caller has kept of it. */
static kiln_tensor *take_kept(const attention *self, kiln_tensor *kept, int64_t columns,
                              const kiln_tensor *computed) {
    kiln_shape shape = with_heads(self, columns);
    if (!computed ||
        !kiln_common_device("attention", (kiln_tensor *[]){kept, self->operands[KEYS]}, 2))
        return NULL;
    if (!kiln_shape_equal(&kept->shape, &shape))
        return KILN_REFUSE(KILN_E_SHAPE, "attention: what was kept is %s, and should be %s",
                           KILN_SHAPE_CHARS(kept), kiln_shape_text(&shape).chars);
    return kiln_distinct(kiln_reshaped(kiln_cast(kept, computed->dtype), &computed->shape));
}

static kiln_tensor *attend(attention *self, kiln_tensor *mask, bool causal, double scale,
                           kiln_tensor *length) {
    kiln_tensor *lengths = NULL;
    kiln_dtype dtype = kiln_layer_type(kiln_result_type(self->operands, OPERANDS));
    for (int i = 0; i < OPERANDS; i++) self->operands[i] = kiln_cast(self->operands[i], dtype);
    if (kiln_contraction_begin(&self->contraction, "attention", self->operands, OPERANDS, KILN_AUTO,
                               KILN_PRECISION_FULL) ||
        measure(self) || check_mask(self, mask) || take_length(self, length, &lengths))
        return NULL;
    if (self->keys > INT32_MAX / 2 || self->queries > INT32_MAX / 2)
        return KILN_REFUSE(KILN_E_LIMIT, "attention: there may be at most 2^30 - 1 tokens");
    if (isnan(scale))
        scale = 1 / sqrt((double)kiln_most(size_from_end(self->operands[KEYS], 1), 1));
    kiln_tensor *logits = masked(self, kiln_map_number(KILN_OP_MUL, scores_of(self), scale), mask);
    kiln_attention_options options = {causal, KILN_MASKED_ROWS_ZERO, self->contraction.precision};
    kiln_shape shape = with_heads(self, size_from_end(self->operands[VALUES], 1));
    kiln_tensor *values = by_heads(self, VALUES), *log_sum_exp = NULL;
    bool is_traced = kiln_any_traced((kiln_tensor *[]){logits, values}, 2);
    kiln_tensor *computed = kiln_cast(
                    kiln_graph_attention(logits, values, lengths, options,
                                         is_traced || self->log_sum_exp ? &log_sum_exp : NULL),
                    dtype),
                *result = computed;
    if (self->result) {
        result = take_kept(self, self->result, shape.dims[shape.rank - 1], computed);
        if (!(log_sum_exp = take_kept(self, *self->log_sum_exp, 1, log_sum_exp))) return NULL;
    } else if (self->log_sum_exp) {
        kiln_shape column = with_heads(self, 1);
        *self->log_sum_exp = kiln_reshaped(log_sum_exp, &column);
    }
    if (!result || !is_traced) return kiln_reshaped(result, &shape);
    kiln_tensor *q = by_heads(self, QUERIES), *k = by_heads(self, KEYS);
    kiln_named_attention named = {options, scale};
    if (!q || !k) return NULL;
    return kiln_reshaped(KILN_NAMED_WITH(KILN_NAMED_ATTENTION, &named, result, computed, q, k,
                                         values, self->mask, lengths, log_sum_exp),
                         &shape);
}

static bool are_operands(kiln_tensor *q, kiln_tensor *k, kiln_tensor *v, kiln_tensor *mask,
                         kiln_tensor *length) {
    return !kiln_check_tensor("attention", q) && !kiln_check_tensor("attention", k) &&
           !kiln_check_tensor("attention", v) &&
           kiln_common_device("attention", (kiln_tensor *[]){q, k, v, mask, length}, 5);
}

kiln_tensor *kiln_attention(kiln_tensor *q, kiln_tensor *k, kiln_tensor *v, kiln_tensor *mask,
                            bool causal, double scale, kiln_tensor *length) {
    if (!are_operands(q, k, v, mask, length)) return NULL;
    attention self = {.operands = {q, k, v}};
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope, attend(&self, mask, causal, scale, length));
}

kiln_status kiln_attention_forward(kiln_tensor *q, kiln_tensor *k, kiln_tensor *v,
                                   kiln_tensor *mask, bool causal, double scale,
                                   kiln_tensor **result, kiln_tensor **log_sum_exp) {
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *all = kiln_scalar_int(KILN_OPEN), *made[2] = {0};
    attention self = {.operands = {q, k, v}, .log_sum_exp = &made[1]};
    if (are_operands(q, k, v, mask, all)) made[0] = attend(&self, mask, causal, scale, all);
    return kiln_finish_all(scope, made, (kiln_tensor * *[]){result, log_sum_exp}, 2);
}

kiln_tensor *kiln_attention_resume(kiln_tensor *q, kiln_tensor *k, kiln_tensor *v,
                                   kiln_tensor *mask, bool causal, double scale,
                                   kiln_tensor *result, kiln_tensor *log_sum_exp) {
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *all = kiln_scalar_int(KILN_OPEN);
    attention self = {.operands = {q, k, v}, .result = result, &log_sum_exp};
    bool is_valid = !kiln_check_tensor("attention", result) &&
                    !kiln_check_tensor("attention", log_sum_exp) &&
                    are_operands(q, k, v, mask, all);
    return kiln_finish(scope, is_valid ? attend(&self, mask, causal, scale, all) : NULL);
}
