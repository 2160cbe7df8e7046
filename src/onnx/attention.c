/* Attention and rotary embeddings. */
#include "onnx/node.h"

#include <math.h>

enum { QUERIES, KEYS, VALUES, MASK, PAST_KEYS, PAST_VALUES, LENGTHS };

/* An input as [batch, heads, tokens, features]. */
static kiln_tensor *split_heads(onnx_node *node, size_t position, const char *heads) {
    kiln_shape shape = kiln_onnx_input_shape(node, position);
    if (shape.rank != 3 && shape.rank != 4)
        return ONNX_FAIL(node, KILN_E_SHAPE, "input %zu needs 3 or 4 axes", position);
    kiln_tensor *x = kiln_onnx_input(node, position);
    if (shape.rank == 3)
        x = kiln_swap_axes(kiln_onnx_split_axis(x, 2, kiln_onnx_integer(node, heads, 0)), 1, 2);
    node->has_failed |= !x;
    return x;
}

static kiln_tensor *merge_heads(onnx_node *node, kiln_tensor *y) {
    kiln_shape shape = kiln_tensor_shape(y);
    if (kiln_onnx_input_shape(node, 0).rank == 4) return y;
    return kiln_reshape(kiln_swap_axes(y, 1, 2),
                        KILN_SHAPE(shape.dims[0], shape.dims[2], shape.dims[1] * shape.dims[3]));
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
    return kiln_where(kiln_equal(kiln_max(bias, KILN_AXES(3), true), kiln_scalar(-INFINITY)),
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

static kiln_tensor *attention(onnx_node *node) {
    kiln_tensor *queries = split_heads(node, QUERIES, "q_num_heads");
    kiln_shape shape = kiln_tensor_shape(queries);
    kiln_tensor *keys = keys_or_values(node, KEYS, PAST_KEYS),
                *values = keys_or_values(node, VALUES, PAST_VALUES);
    if (!queries || !keys || !values) return NULL;
    kiln_dtype dtype = kiln_tensor_dtype(queries),
               wide = kiln_tensor_dtype(kiln_onnx_widened(queries));
    double cap = kiln_onnx_real(node, "softcap", 0),
           scale = kiln_onnx_real(node, "scale", 1 / sqrt((double)shape.dims[3]));
    bool has_bias, is_causal = is_only_causal(node, shape.dims[2], kiln_tensor_shape(keys).dims[2]);
    kiln_tensor *bias =
                    bias_of(node, wide, shape.dims[2], kiln_tensor_shape(keys).dims[2], &has_bias),
                *stages[4];
    if (cap <= 0 && !kiln_onnx_wants_output(node, 3))
        return merge_heads(
            node, kiln_astype(kiln_attention(queries, keys, values,
                                             has_bias && !is_causal ? bias : kiln_scalar(0),
                                             is_causal, scale, kiln_scalar_int(KILN_OPEN)),
                              dtype));
    keys = repeat_heads(keys, shape.dims[1]);
    values = repeat_heads(values, shape.dims[1]);
    stages[0] =
        kiln_mul(kiln_matmul_with(queries, kiln_swap_axes(keys, 2, 3), wide, KILN_PRECISION_FULL),
                 kiln_scalar(scale));
    stages[1] = cap > 0
                    ? kiln_mul(kiln_tanh(kiln_div(stages[0], kiln_scalar(cap))), kiln_scalar(cap))
                    : stages[0];
    stages[2] = has_bias ? kiln_add(stages[1], bias) : stages[1];
    stages[3] = kiln_softmax(stages[2], KILN_AXES(3));
    kiln_tensor *y = kiln_matmul(kiln_astype(stages[3], kiln_tensor_dtype(values)), values);
    if (has_bias && kiln_tensor_size(bias))
        y = zero_masked_rows(y, bias), stages[3] = zero_masked_rows(stages[3], bias);
    if (kiln_onnx_wants_output(node, 3))
        node->outputs[3] =
            kiln_astype(stages[kiln_onnx_integer(node, "qk_matmul_output_mode", 0) & 3], dtype);
    return merge_heads(node, kiln_astype(y, dtype));
}

static kiln_tensor *angles(onnx_node *node, size_t position, int64_t pairs) {
    kiln_tensor *table = kiln_onnx_input(node, position);
    if (kiln_onnx_has_input(node, 3)) table = kiln_take(table, kiln_onnx_input(node, 3), 0);
    return kiln_unsqueeze(kiln_slice(table, -1, 0, pairs, 1), 1);
}

static kiln_tensor *rotary_embedding(onnx_node *node) {
    kiln_tensor *x = split_heads(node, 0, "num_heads");
    kiln_shape shape = kiln_tensor_shape(x);
    int64_t rotary_dim = kiln_onnx_integer(node, "rotary_embedding_dim", 0),
            step = kiln_onnx_integer(node, "interleaved", 0) ? 2 : 1;
    shape.dims[3] = rotary_dim = rotary_dim ? rotary_dim : shape.dims[3];
    kiln_tensor *real = kiln_slice(x, 3, 0, step == 2 ? rotary_dim : rotary_dim / 2, step),
                *imaginary = kiln_slice(x, 3, step == 2 ? 1 : rotary_dim / 2, rotary_dim, step);
    kiln_tensor *cosine = angles(node, 1, rotary_dim / 2), *sine = angles(node, 2, rotary_dim / 2);
    kiln_tensor *parts[] = {kiln_sub(kiln_mul(real, cosine), kiln_mul(imaginary, sine)),
                            kiln_add(kiln_mul(real, sine), kiln_mul(imaginary, cosine))};
    parts[0] = kiln_reshape(kiln_stack(parts, 2, step == 2 ? 4 : 3), shape);
    parts[1] = kiln_slice(x, 3, rotary_dim, KILN_OPEN, 1);
    return merge_heads(node, kiln_concat(parts, 2, 3));
}

/* clang-format off */
const onnx_operator kiln_onnx_attention[] = {
    {"Attention", 1, 3, attention},
    {"RotaryEmbedding", 1, 3, rotary_embedding},
    {0},
};
/* clang-format on */
