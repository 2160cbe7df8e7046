/* onnxruntime's attention operators, and its rotary embedding. */
#include "onnx/operators/attention.h"
#include "onnx/operators/integers.h"

#include <stdlib.h>

static int64_t heads_of(onnx_node *node, const char *name) {
    return kiln_onnx_bounded(node, name, 0, 1, INT32_MAX);
}

static int64_t tokens_of(const kiln_tensor *x) { return kiln_tensor_shape(x).dims[2]; }

static kiln_tensor *appended(onnx_node *node, kiln_tensor *past, kiln_tensor *x) {
    return kiln_onnx_required(node, kiln_concat((kiln_tensor *[]){past, x}, 2, 2));
}

/* A vector has each item's length, and perhaps after those where each starts. With more axes, a
 * mask is 1 where a key counts. */
static kiln_tensor *allowed_keys(onnx_node *node, size_t position, const onnx_attention *all) {
    kiln_tensor *mask = kiln_onnx_input(node, position);
    kiln_shape shape = kiln_tensor_shape(mask);
    int64_t batch = kiln_tensor_shape(all->queries).dims[0], keys = tokens_of(all->keys);
    if (shape.rank == 4)
        mask =
            kiln_slice(kiln_slice(mask, 2, keys - tokens_of(all->queries), keys, 1), 3, 0, keys, 1);
    for (int rank = shape.rank; rank > 1 && rank < 4; rank++) mask = kiln_unsqueeze(mask, 1);
    if (shape.rank != 1) return kiln_greater(mask, kiln_scalar_int(0));
    kiln_tensor *key = kiln_onnx_iota(node, keys, 3, 4);
    mask = kiln_onnx_unsqueezed(mask, 0, 3);
    kiln_tensor *allowed = kiln_less(key, kiln_slice(mask, 0, 0, batch, 1));
    return shape.dims[0] == 2 * batch
               ? kiln_logical_and(allowed,
                                  kiln_greater_equal(key, kiln_slice(mask, 0, batch, KILN_OPEN, 1)))
               : allowed;
}

static kiln_tensor *attend(onnx_node *node, onnx_attention all, size_t mask, size_t bias) {
    if (node->has_failed) return NULL;
    if (kiln_onnx_has_input(node, mask)) {
        kiln_tensor *filter = kiln_full(node->device, KILN_F32, KILN_SCALAR_SHAPE,
                                        kiln_onnx_real(node, "mask_filter_value", -10000));
        all.bias = kiln_onnx_required(
            node, kiln_where(allowed_keys(node, mask, &all), kiln_scalar(0), filter));
    }
    if (kiln_onnx_has_input(node, bias))
        all.bias =
            kiln_onnx_required(node, all.bias ? kiln_add(all.bias, kiln_onnx_input(node, bias))
                                              : kiln_onnx_input(node, bias));
    all.is_causal = kiln_onnx_integer(node, "unidirectional", 0);
    all.scale = kiln_onnx_real(node, "scale", 0);
    return kiln_onnx_merge_heads(kiln_onnx_attend(node, all, NULL));
}

/* From the projections side by side. The past and the present have the keys and then the values. */
static onnx_attention projected(onnx_node *node, kiln_tensor *x, size_t past) {
    kiln_onnx_refuse_attribute(node, "do_rotary");
    kiln_onnx_refuse_attribute(node, "past_present_share_buffer");
    onnx_list sizes = kiln_onnx_list(node, "qkv_hidden_sizes");
    int64_t heads = heads_of(node, "num_heads"), start = 0, whole = kiln_tensor_shape(x).dims[2];
    kiln_tensor *parts[3];
    for (int i = 0; i < 3; i++) {
        int64_t size = kiln_clamp(sizes.count == 3 ? sizes.at[i] : whole / 3, 0, whole);
        parts[i] = kiln_onnx_split_heads(node, kiln_slice(x, 2, start, start + size, 1), heads);
        if (i && kiln_onnx_has_input(node, past))
            parts[i] =
                appended(node, kiln_onnx_select(kiln_onnx_input(node, past), 0, i - 1), parts[i]);
        start += size;
    }
    if (kiln_onnx_wants_output(node, 1))
        node->outputs[1] = kiln_onnx_required(node, kiln_stack(parts + 1, 2, 0));
    return (onnx_attention){parts[0], parts[1], parts[2]};
}

static kiln_tensor *self_attention(onnx_node *node) {
    enum { BIAS = 2, MASK, PAST, SCORE_BIAS };
    kiln_onnx_ranked(node, 0, 3);
    kiln_tensor *x = kiln_matmul(kiln_onnx_input(node, 0), kiln_onnx_input(node, 1));
    if (kiln_onnx_has_input(node, BIAS)) x = kiln_add(x, kiln_onnx_input(node, BIAS));
    return attend(node, projected(node, x, PAST), MASK, SCORE_BIAS);
}

static kiln_tensor *quantized_attention(onnx_node *node) {
    enum { BIAS = 2, SCALES, MASK = SCALES + 2, ZEROS, PAST = ZEROS + 2 };
    kiln_onnx_ranked(node, 0, 3);
    kiln_tensor *x = kiln_onnx_scaled_matmul(node, kiln_onnx_quantized(node, 0, SCALES, ZEROS),
                                             kiln_onnx_quantized(node, 1, SCALES + 1, ZEROS + 1));
    x = kiln_onnx_like_input(node, BIAS, kiln_add(x, kiln_onnx_input(node, BIAS)));
    return attend(node, projected(node, x, PAST), MASK, ONNX_NO_INPUT);
}

/* The queries, keys or values. Five axes are [batch, tokens, heads, this and those after it,
 * width]. Four are a cache that has its bias already. */
static kiln_tensor *projection(onnx_node *node, size_t which, int64_t *bias_used) {
    enum { BIAS = 3 };
    int64_t heads = heads_of(node, "num_heads");
    size_t from = which;
    while (from && !kiln_onnx_has_input(node, from)) from--;
    kiln_tensor *x = kiln_onnx_input(node, from);
    int rank = kiln_tensor_shape(x).rank;
    if (rank != 5 && from != which) return kiln_onnx_input(node, which);
    if (rank == 5) x = kiln_swap_axes(kiln_onnx_select(x, 3, (int64_t)(which - from)), 1, 2);
    if (rank == 4) return x;
    if (rank != 5) x = kiln_onnx_split_heads(node, x, heads);
    if (!kiln_onnx_required(node, x) || !kiln_onnx_has_input(node, BIAS)) return x;
    int64_t start = *bias_used, width = kiln_tensor_shape(x).dims[3];
    kiln_tensor *bias =
        kiln_slice(kiln_onnx_input(node, BIAS), 0, start, *bias_used += heads * width, 1);
    return kiln_onnx_required(node, kiln_add(x, kiln_reshape(bias, KILN_SHAPE(heads, 1, width))));
}

static kiln_tensor *multi_head_attention(onnx_node *node) {
    enum { MASK = 4, SCORE_BIAS, PAST, PAST_LENGTH = PAST + 2 };
    kiln_onnx_refuse_inputs(node, PAST_LENGTH, node->input_count);
    kiln_tensor *parts[3];
    int64_t bias_used = 0;
    for (size_t i = 0; i < 3; i++) {
        parts[i] = projection(node, i, &bias_used);
        if (i && kiln_onnx_has_input(node, PAST + i - 1))
            parts[i] = appended(node, kiln_onnx_input(node, PAST + i - 1), parts[i]);
        if (i && i < node->output_count) node->outputs[i] = parts[i];
    }
    return attend(node, (onnx_attention){parts[0], parts[1], parts[2]}, MASK, SCORE_BIAS);
}

enum {
    PAST_KEYS = 3,
    LAST_KEYS = 5,
    TOTAL,
    COSINES,
    SINES,
    POSITIONS,
    SCORE_BIAS,
    SINKS,
    CACHE_SCALES,
    NORM_WEIGHTS = CACHE_SCALES + 2,
    QUERY_LENGTHS = NORM_WEIGHTS + 2
};

/* Where a grouped attention's new tokens go. */
typedef struct cache {
    int64_t tokens, capacity;
    bool is_full;         /* in every item they come straight after the past, and end the cache */
    kiln_tensor *starts;  /* [batch, 1] */
    kiln_tensor *lengths; /* likewise, with the new tokens */
} cache;

static cache cache_of(onnx_node *node) {
    kiln_shape shape = kiln_onnx_ranked(node, 0, 3);
    int64_t tokens = shape.dims[1], batch = shape.dims[0],
            past = kiln_onnx_has_input(node, PAST_KEYS)
                       ? kiln_onnx_ranked(node, PAST_KEYS, 4).dims[2]
                       : 0,
            total = kiln_onnx_read_integer(node, TOTAL, past + tokens);
    int64_t *last = kiln_onnx_read_all(node, LAST_KEYS, KILN_I64);
    cache self = {tokens, kiln_most(total, past), total == past + tokens};
    if (last && kiln_tensor_size(node->inputs[LAST_KEYS].tensor) != batch)
        (void)ONNX_FAIL(node, KILN_E_SHAPE, "it needs a length for each item of the batch");
    for (int64_t i = 0; last && i < batch && !node->has_failed; i++) {
        if (last[i] < 0 || last[i] >= self.capacity || (total != tokens && last[i] + 1 < tokens))
            (void)ONNX_FAIL(node, KILN_E_INDEX,
                            "a length does not fit the cache and the new tokens");
        self.is_full &= last[i] + 1 == total;
    }
    free(last);
    self.lengths = kiln_add(kiln_reshape(kiln_onnx_input(node, LAST_KEYS), KILN_SHAPE(batch, 1)),
                            kiln_scalar_int(1));
    self.starts = total == tokens ? kiln_zeros(node->device, KILN_I32, KILN_SHAPE(batch, 1))
                                  : kiln_sub(self.lengths, kiln_scalar_int(tokens));
    return self;
}

static kiln_tensor *cached(onnx_node *node, const cache *self, size_t past, kiln_tensor *x) {
    bool has_past = kiln_onnx_has_input(node, past);
    if (self->is_full) return has_past ? appended(node, kiln_onnx_input(node, past), x) : x;
    kiln_tensor *offset = kiln_sub(kiln_onnx_iota(node, self->capacity, 2, 4),
                                   kiln_onnx_unsqueezed(self->starts, 0, 2));
    kiln_tensor *inside = kiln_clip(offset, kiln_scalar_int(0), kiln_scalar_int(self->tokens - 1));
    x = kiln_where(kiln_equal(offset, inside), kiln_take_along_axis(x, inside, 2), kiln_scalar(0));
    if (!has_past) return kiln_onnx_required(node, x);
    kiln_tensor *old = kiln_onnx_input(node, past);
    old = kiln_onnx_padded(old, 2, 0, self->capacity - tokens_of(old), kiln_scalar(0));
    return kiln_onnx_required(node, kiln_where(kiln_less(offset, kiln_scalar_int(0)), old, x));
}

static kiln_tensor *rotated_at(onnx_node *node, kiln_tensor *x, kiln_tensor *positions,
                               size_t cosines, int64_t pairs, bool is_interleaved) {
    kiln_tensor *angles[2];
    for (size_t i = 0; i < 2; i++)
        angles[i] = kiln_slice(kiln_take(kiln_onnx_input(node, cosines + i), positions, 0), -1, 0,
                               pairs, 1);
    return kiln_onnx_required(node, kiln_onnx_rotated(x, angles[0], angles[1], is_interleaved));
}

/* The queries, keys or values, from their own input or from the first. */
static kiln_tensor *grouped_projection(onnx_node *node, const cache *self, size_t which,
                                       kiln_tensor *positions) {
    int64_t heads = heads_of(node, "num_heads"), groups = heads_of(node, "kv_num_heads"),
            own = which ? groups : heads, start = which ? heads + ((int64_t)which - 1) * groups : 0;
    kiln_tensor *x =
        kiln_onnx_has_input(node, 1)
            ? kiln_onnx_split_heads(node, kiln_onnx_input(node, which), own)
            : kiln_slice(kiln_onnx_split_heads(node, kiln_onnx_input(node, 0), heads + 2 * groups),
                         1, start, start + own, 1);
    if (which < 2 && kiln_onnx_has_input(node, NORM_WEIGHTS + which)) {
        double epsilon = kiln_onnx_real(node, which ? "k_norm_epsilon" : "q_norm_epsilon",
                                        kiln_onnx_real(node, "qk_norm_epsilon", 1e-6));
        x = kiln_rms_norm(x, kiln_onnx_input(node, NORM_WEIGHTS + which), epsilon);
    }
    if (which < 2 && kiln_onnx_integer(node, "do_rotary", 0))
        x = rotated_at(node, x, positions, COSINES, KILN_OPEN,
                       kiln_onnx_integer(node, "rotary_interleaved", 0));
    return kiln_onnx_required(node, which ? cached(node, self, PAST_KEYS + which - 1, x) : x);
}

static kiln_tensor *grouped_attention(onnx_node *node) {
    kiln_onnx_refuse_inputs(node, CACHE_SCALES, NORM_WEIGHTS);
    kiln_onnx_refuse_inputs(node, QUERY_LENGTHS, node->input_count);
    kiln_onnx_refuse_attribute(node, "sliding_window_cache");
    cache self = cache_of(node);
    kiln_tensor *query = kiln_add(self.starts, kiln_onnx_iota(node, self.tokens, 1, 2)), *parts[3];
    for (size_t i = 0; i < 3; i++) {
        parts[i] = grouped_projection(
            node, &self, i,
            kiln_onnx_has_input(node, POSITIONS) ? kiln_onnx_input(node, POSITIONS) : query);
        if (i && i < node->output_count) node->outputs[i] = parts[i];
    }
    bool is_causal = kiln_onnx_integer(node, "causal", 1);
    onnx_attention all = {parts[0],
                          parts[1],
                          parts[2],
                          .is_causal = is_causal && self.is_full,
                          kiln_onnx_real(node, "scale", 0),
                          kiln_onnx_real(node, "softcap", 0)};
    if (kiln_onnx_has_input(node, SCORE_BIAS)) {
        kiln_tensor *bias = kiln_onnx_input(node, SCORE_BIAS);
        all.bias = kiln_onnx_required(
            node, kiln_onnx_padded(bias, 3, 0,
                                   self.capacity - kiln_onnx_ranked(node, SCORE_BIAS, 4).dims[3],
                                   kiln_scalar(0)));
    }
    int64_t window = kiln_onnx_integer(node, "local_window_size", -1);
    kiln_tensor *key = kiln_onnx_iota(node, self.capacity, 3, 4),
                *behind = kiln_sub(kiln_unsqueeze(kiln_unsqueeze(query, 1), 3), key);
    if (!self.is_full)
        all.bias = kiln_onnx_masked(node, kiln_less(key, kiln_onnx_unsqueezed(self.lengths, 0, 2)),
                                    all.bias);
    if (!self.is_full && is_causal)
        all.bias = kiln_onnx_masked(node, kiln_greater_equal(behind, kiln_scalar_int(0)), all.bias);
    if (window >= 0 && window < self.capacity)
        all.bias = kiln_onnx_masked(node, kiln_less(behind, kiln_scalar_int(window)), all.bias);
    if (kiln_onnx_has_input(node, SINKS))
        all.sinks = kiln_onnx_input(node, SINKS);
    else if (kiln_onnx_integer(node, "smooth_softmax", 0) == 1)
        all.sinks = kiln_onnx_required(node, kiln_zeros(node->device, KILN_F32, KILN_SHAPE(1)));
    return kiln_onnx_merge_heads(kiln_onnx_attend(node, all, NULL));
}

/* One position stands for that of the first token. */
static kiln_tensor *rotary_embedding(onnx_node *node) {
    kiln_onnx_refuse_attribute(node, "is_packed_batching");
    kiln_shape shape = kiln_onnx_input_shape(node, 0);
    int64_t pairs = kiln_onnx_ranked(node, 2, 2).dims[1],
            heads = kiln_onnx_integer(node, "num_heads", 0),
            rotated = kiln_onnx_integer(node, "rotary_embedding_dim", 0);
    kiln_tensor *x = kiln_onnx_input(node, 0), *positions = kiln_onnx_input(node, 1);
    if (shape.rank != 4)
        x = kiln_onnx_split_heads(node, x, heads ? heads : shape.dims[2] / kiln_most(2 * pairs, 1));
    if (kiln_tensor_shape(positions).rank < 2)
        positions = kiln_add(positions, kiln_onnx_iota(node, tokens_of(x), 1, 2));
    x = rotated_at(node, x, positions, 2,
                   (rotated > 0 ? rotated : kiln_tensor_shape(x).dims[3]) / 2,
                   kiln_onnx_integer(node, "interleaved", 0));
    return shape.rank == 4 ? x : kiln_onnx_merge_heads(x);
}

/* clang-format off */
const onnx_operator kiln_onnx_fused_attention[] = {
    {"com.microsoft.Attention", 1, 2, self_attention, .traits = ONNX_HEAVY},
    {"com.microsoft.GroupQueryAttention", 1, 1, grouped_attention,
     .reads = ONNX_INPUT(LAST_KEYS) | ONNX_INPUT(TOTAL), .traits = ONNX_HEAVY},
    {"com.microsoft.MultiHeadAttention", 1, 1, multi_head_attention, .traits = ONNX_HEAVY},
    {"com.microsoft.QAttention", 1, 5, quantized_attention, .traits = ONNX_HEAVY},
    {"com.microsoft.RotaryEmbedding", 1, 4, rotary_embedding},
    {0},
};
/* clang-format on */
