/* Attention and rotary embeddings. */
#include "onnx/operators/attention.h"

#include <math.h>

enum { QUERIES, KEYS, VALUES, MASK, PAST_KEYS, PAST_VALUES, LENGTHS };

kiln_tensor *kiln_onnx_split_heads(onnx_node *node, kiln_tensor *x, int64_t heads) {
    if (x && kiln_tensor_shape(x).rank != 3)
        return ONNX_FAIL(node, KILN_E_SHAPE, "it needs [batch, tokens, features], not %s",
                         kiln_shape_text((kiln_shape[]){kiln_tensor_shape(x)}).chars);
    return kiln_onnx_required(node, kiln_swap_axes(kiln_onnx_split_axis(x, 2, heads), 1, 2));
}

kiln_tensor *kiln_onnx_merge_heads(kiln_tensor *x) {
    kiln_shape shape = kiln_tensor_shape(x);
    return kiln_reshape(kiln_swap_axes(x, 1, 2),
                        KILN_SHAPE(shape.dims[0], shape.dims[2], shape.dims[1] * shape.dims[3]));
}

/* An input as [batch, heads, tokens, features]. */
static kiln_tensor *split_heads(onnx_node *node, size_t position, const char *heads) {
    kiln_tensor *x = kiln_onnx_input(node, position);
    return kiln_tensor_shape(x).rank == 4
               ? x
               : kiln_onnx_split_heads(node, x, kiln_onnx_integer(node, heads, 0));
}

static kiln_tensor *merge_heads(onnx_node *node, kiln_tensor *y) {
    return kiln_onnx_input_shape(node, 0).rank == 4 ? y : kiln_onnx_merge_heads(y);
}

/* Appends K or V to its cache, and sets the `present` output. */
static kiln_tensor *keys_or_values(onnx_node *node, size_t position, size_t past) {
    kiln_tensor *x = split_heads(node, position, "kv_num_heads");
    if (kiln_onnx_has_input(node, past))
        x = kiln_concat((kiln_tensor *[]){kiln_onnx_input(node, past), x}, 2, 2);
    if (position < node->output_count) node->outputs[position] = x;
    return x;
}

static kiln_tensor *repeat_heads(kiln_tensor *x, int64_t heads) {
    int64_t own = kiln_tensor_shape(x).dims[1];
    return own && own != heads ? kiln_repeat(x, heads / own, 1) : x;
}

static kiln_tensor *masked(kiln_tensor *allowed, kiln_tensor *bias) {
    return kiln_where(allowed, bias, kiln_scalar(-INFINITY));
}

kiln_tensor *kiln_onnx_masked(onnx_node *node, kiln_tensor *allowed, kiln_tensor *bias) {
    return kiln_onnx_required(
        node, masked(allowed, bias ? bias : kiln_zeros(node->device, KILN_F32, KILN_SCALAR_SHAPE)));
}

/* The additive attention bias, from all masks. `*has_any` is false if there are none. */
static kiln_tensor *bias_of(onnx_node *node, kiln_dtype dtype, int64_t queries, int64_t keys,
                            bool *has_any) {
    int64_t left = kiln_onnx_integer(node, "left_window_size", -1);
    int64_t right = kiln_onnx_integer(node, "is_causal", 0)
                        ? 0
                        : kiln_onnx_integer(node, "right_window_size", -1);
    *has_any = kiln_onnx_has_input(node, MASK) || kiln_onnx_has_input(node, LENGTHS) || left >= 0 ||
               right >= 0;
    kiln_tensor *bias = kiln_zeros(node->device, dtype, KILN_SHAPE(1, 1, 1, 1)),
                *key = kiln_onnx_iota(node, keys, 3, 4);
    if (kiln_onnx_has_input(node, MASK)) {
        kiln_tensor *mask = kiln_onnx_input(node, MASK);
        kiln_shape shape = kiln_tensor_shape(mask);
        mask = kiln_tensor_dtype(mask) == KILN_BOOL ? masked(mask, bias) : kiln_add(mask, bias);
        bias = shape.rank && shape.dims[shape.rank - 1] < keys
                   ? kiln_onnx_padded(mask, 3, 0, keys - shape.dims[shape.rank - 1],
                                      kiln_scalar(-INFINITY))
                   : mask;
    }
    kiln_tensor *first = kiln_scalar_int(
        kiln_onnx_has_input(node, PAST_KEYS) ? kiln_onnx_input_shape(node, PAST_KEYS).dims[2] : 0);
    if (kiln_onnx_has_input(node, LENGTHS)) {
        kiln_tensor *lengths = kiln_onnx_unsqueezed(kiln_onnx_input(node, LENGTHS), 0, 3);
        bias = masked(kiln_less(key, lengths), bias);
        first = kiln_sub(lengths, kiln_scalar_int(queries));
    }
    kiln_tensor *offset = kiln_sub(key, kiln_add(kiln_onnx_iota(node, queries, 2, 4), first));
    if (right >= 0) bias = masked(kiln_less_equal(offset, kiln_scalar_int(right)), bias);
    return left >= 0 ? masked(kiln_greater_equal(offset, kiln_scalar_int(-left)), bias) : bias;
}

/* A query whose keys are all masked gives zeros, not NaN. */
static kiln_tensor *zero_masked_rows(kiln_tensor *y, kiln_tensor *bias) {
    return kiln_where(kiln_equal(kiln_max(bias, KILN_AXES(-1), true), kiln_scalar(-INFINITY)),
                      kiln_scalar(0), y);
}

/* Whether the only mask is one under which the last query sees the last key. */
static bool is_only_causal(onnx_node *node, int64_t queries, int64_t keys) {
    int64_t past =
        kiln_onnx_has_input(node, PAST_KEYS) ? kiln_onnx_input_shape(node, PAST_KEYS).dims[2] : 0;
    return kiln_onnx_integer(node, "is_causal", 0) &&
           kiln_onnx_integer(node, "left_window_size", -1) < 0 &&
           !kiln_onnx_has_input(node, MASK) && !kiln_onnx_has_input(node, LENGTHS) &&
           past + queries == keys;
}

/* A sink is one more key, whose weight is dropped. */
static kiln_tensor *softmax_of(kiln_tensor *scores, kiln_tensor *sinks) {
    if (!sinks) return kiln_softmax(scores, KILN_AXES(3));
    kiln_shape shape = kiln_tensor_shape(scores);
    shape.dims[3] = 1;
    kiln_tensor *parts[] = {scores, kiln_expand(kiln_onnx_unsqueezed(sinks, 0, 2), shape)};
    return kiln_slice(kiln_softmax(kiln_concat(parts, 2, 3), KILN_AXES(3)), 3, 0, -1, 1);
}

kiln_tensor *kiln_onnx_attend(onnx_node *node, onnx_attention all, kiln_tensor **stages) {
    if (node->has_failed || !all.queries || !all.keys || !all.values) return NULL;
    kiln_shape shape = kiln_tensor_shape(all.queries);
    kiln_dtype dtype = kiln_tensor_dtype(all.queries),
               wide = kiln_tensor_dtype(kiln_onnx_widened(all.queries));
    double scale = all.scale != 0 ? all.scale : 1 / sqrt((double)shape.dims[3]);
    if (all.cap <= 0 && !all.sinks && !stages)
        return kiln_astype(kiln_attention(all.queries, all.keys, all.values,
                                          all.bias ? all.bias : kiln_scalar(0), all.is_causal,
                                          scale, kiln_scalar_int(KILN_OPEN)),
                           dtype);
    kiln_tensor *own[ONNX_ATTENTION_STAGES], *keys = repeat_heads(all.keys, shape.dims[1]),
                                             *values = repeat_heads(all.values, shape.dims[1]),
                                             *cap = kiln_scalar(all.cap);
    if (!stages) stages = own;
    int64_t count = kiln_tensor_shape(keys).dims[2];
    if (all.is_causal)
        all.bias = kiln_onnx_masked(
            node,
            kiln_tril(kiln_ones(node->device, KILN_BOOL, KILN_SHAPE(1, 1, shape.dims[2], count)),
                      count - shape.dims[2]),
            all.bias);
    stages[0] = kiln_mul(
        kiln_matmul_with(all.queries, kiln_swap_axes(keys, 2, 3), wide, KILN_PRECISION_FULL),
        kiln_scalar(scale));
    stages[1] = all.cap > 0 ? kiln_mul(kiln_tanh(kiln_div(stages[0], cap)), cap) : stages[0];
    stages[2] = all.bias ? kiln_add(stages[1], all.bias) : stages[1];
    stages[3] = softmax_of(stages[2], all.sinks);
    kiln_tensor *y = kiln_matmul(kiln_astype(stages[3], kiln_tensor_dtype(values)), values);
    if (kiln_tensor_size(all.bias))
        y = zero_masked_rows(y, all.bias), stages[3] = zero_masked_rows(stages[3], all.bias);
    return kiln_astype(y, dtype);
}

static kiln_tensor *attention(onnx_node *node) {
    onnx_attention all = {
        split_heads(node, QUERIES, "q_num_heads"), keys_or_values(node, KEYS, PAST_KEYS),
        keys_or_values(node, VALUES, PAST_VALUES), .scale = kiln_onnx_real(node, "scale", 0),
        kiln_onnx_real(node, "softcap", 0)};
    if (!all.queries || !all.keys || !all.values) return NULL;
    int64_t queries = kiln_tensor_shape(all.queries).dims[2],
            keys = kiln_tensor_shape(all.keys).dims[2];
    bool has_bias, wants_scores = kiln_onnx_wants_output(node, 3);
    kiln_tensor *bias = bias_of(node, kiln_tensor_dtype(kiln_onnx_widened(all.queries)), queries,
                                keys, &has_bias),
                *stages[ONNX_ATTENTION_STAGES] = {0};
    all.is_causal = is_only_causal(node, queries, keys);
    if (has_bias && !all.is_causal) all.bias = kiln_onnx_required(node, bias);
    kiln_tensor *y = kiln_onnx_attend(node, all, wants_scores ? stages : NULL);
    if (wants_scores)
        node->outputs[3] = kiln_onnx_like_input(
            node, QUERIES, stages[kiln_onnx_integer(node, "qk_matmul_output_mode", 0) & 3]);
    return merge_heads(node, y);
}

kiln_tensor *kiln_onnx_rotated(kiln_tensor *x, kiln_tensor *cosine, kiln_tensor *sine,
                               bool is_interleaved) {
    cosine = kiln_unsqueeze(cosine, 1), sine = kiln_unsqueeze(sine, 1);
    kiln_shape shape = kiln_tensor_shape(x);
    int64_t pairs = kiln_tensor_shape(cosine).dims[3], step = is_interleaved ? 2 : 1;
    shape.dims[3] = 2 * pairs;
    kiln_tensor *real = kiln_slice(x, 3, 0, step * pairs, step),
                *imaginary = kiln_slice(x, 3, is_interleaved ? 1 : pairs, 2 * pairs, step);
    kiln_tensor *parts[] = {kiln_sub(kiln_mul(real, cosine), kiln_mul(imaginary, sine)),
                            kiln_add(kiln_mul(real, sine), kiln_mul(imaginary, cosine))};
    parts[0] = kiln_reshape(kiln_stack(parts, 2, is_interleaved ? 4 : 3), shape);
    parts[1] = kiln_slice(x, 3, 2 * pairs, KILN_OPEN, 1);
    return kiln_concat(parts, 2, 3);
}

static kiln_tensor *angles(onnx_node *node, size_t position, int64_t pairs) {
    kiln_tensor *table = kiln_onnx_input(node, position);
    if (kiln_onnx_has_input(node, 3)) table = kiln_take(table, kiln_onnx_input(node, 3), 0);
    return kiln_slice(table, -1, 0, pairs, 1);
}

static kiln_tensor *rotary_embedding(onnx_node *node) {
    kiln_tensor *x = split_heads(node, 0, "num_heads");
    int64_t rotated = kiln_onnx_integer(node, "rotary_embedding_dim", 0),
            pairs = (rotated ? rotated : kiln_tensor_shape(x).dims[3]) / 2;
    return merge_heads(node, kiln_onnx_rotated(x, angles(node, 1, pairs), angles(node, 2, pairs),
                                               kiln_onnx_integer(node, "interleaved", 0)));
}

/* clang-format off */
const onnx_operator kiln_onnx_attention[] = {
    {"Attention", 1, 3, attention, .traits = ONNX_HEAVY},
    {"RotaryEmbedding", 1, 3, rotary_embedding},
    {0},
};
/* clang-format on */
