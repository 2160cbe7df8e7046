/* Layers that hand a state from one call to the next. */
#include "onnx/operators/attention.h"
#include "onnx/operators/recurrence.h"

#include <math.h>

static kiln_tensor *causal_convolution(onnx_node *node) {
    enum { BIAS = 2, PAST };
    static const char *const other_layouts[] = {"channels_last", "state_window", "state_length",
                                                "input_channels", "input_channel_offset"};
    for (size_t i = 0; i < KILN_LENGTH(other_layouts); i++)
        kiln_onnx_refuse_attribute(node, other_layouts[i]);
    kiln_onnx_refuse_inputs(node, PAST + 1, node->input_count);
    kiln_onnx_bounded(node, "state_channels_last", 0, -1, 0);
    kiln_shape x = kiln_onnx_ranked(node, 0, 3), w = kiln_onnx_ranked(node, 1, 3);
    int64_t dilation = kiln_onnx_bounded(node, "dilation", 1, 1, 1 << 30);
    if (w.dims[2] < 1 || w.dims[2] > 1 << 30)
        return ONNX_FAIL(node, KILN_E_SHAPE, "its kernel is empty, or too long");
    kiln_shape history = KILN_SHAPE(x.dims[0], x.dims[1], (w.dims[2] - 1) * dilation);
    kiln_tensor *parts[] = {kiln_full_of(node->device, kiln_onnx_input_dtype(node, 0), history,
                                         kiln_onnx_input_or(node, PAST, 0)),
                            kiln_onnx_input(node, 0)};
    kiln_tensor *whole = kiln_concat(parts, 2, 2);
    if (node->output_count > 1) node->outputs[1] = kiln_slice(whole, 2, x.dims[2], KILN_OPEN, 1);
    if (!x.dims[2]) return whole ? parts[1] : NULL;
    kiln_tensor *y =
        kiln_conv1d(whole, kiln_onnx_input(node, 1), kiln_onnx_input_or(node, BIAS, 0),
                    (kiln_window){.dilation = {dilation}}, x.dims[1], KILN_PRECISION_FULL);
    return kiln_onnx_choice(node, "activation", "none silu swish") ? kiln_silu(y) : y;
}

enum { QUERIES, KEYS, VALUES, PAST, DECAY, BETA };
/* The state. The inputs, at their own positions, have time first and only pass through. */
enum { MEMORY = PAST, HISTORY = BETA + 1, MEMORIES };

typedef struct linear_heads {
    int64_t queries, keys, values; /* the values' heads are those of the state */
} linear_heads;

/* [tokens, batch, heads, width], with each head repeated to make up `wanted`. */
static kiln_tensor *by_time(onnx_node *node, size_t position, int64_t heads, int64_t wanted) {
    kiln_tensor *x = kiln_onnx_split_heads(node, kiln_onnx_wide_input(node, position), heads);
    return kiln_onnx_required(
        node, kiln_move_axis(kiln_repeat(x, kiln_most(wanted / heads, 1), 1), 2, 0));
}

static void start(onnx_node *node, const void *context, onnx_state *states) {
    const linear_heads *heads = context;
    kiln_tensor **state = states->at;
    state[QUERIES] = by_time(node, QUERIES, heads->queries, heads->values);
    state[KEYS] = by_time(node, KEYS, heads->keys, heads->values);
    state[VALUES] = by_time(node, VALUES, heads->values, 1);
    if (kiln_onnx_has_input(node, DECAY))
        state[DECAY] = kiln_onnx_required(node, kiln_exp(by_time(node, DECAY, heads->values, 1)));
    if (kiln_onnx_has_input(node, BETA))
        state[BETA] =
            by_time(node, BETA, kiln_most(kiln_onnx_input_shape(node, BETA).dims[2], 1), 1);
    if (node->has_failed) return;
    kiln_shape q = kiln_tensor_shape(state[QUERIES]);
    kiln_dtype dtype = kiln_tensor_dtype(state[QUERIES]);
    int64_t width = kiln_tensor_shape(state[VALUES]).dims[3];
    state[MEMORY] = kiln_onnx_required(
        node,
        kiln_full_of(node->device, dtype, KILN_SHAPE(q.dims[1], heads->values, q.dims[3], width),
                     kiln_onnx_input_or(node, PAST, 0)));
    state[HISTORY] = kiln_onnx_required(
        node, kiln_zeros(node->device, dtype, KILN_SHAPE(q.dims[0], q.dims[1], q.dims[2], width)));
    if (kiln_onnx_wants_output(node, 2))
        state[MEMORIES] = kiln_onnx_required(
            node, kiln_zeros(node->device, dtype,
                             KILN_SHAPE(q.dims[0], q.dims[1], heads->values, q.dims[3], width)));
}

static void step(onnx_node *node, const void *context, int pass, kiln_tensor *time,
                 const onnx_state *state) {
    (void)pass;
    const linear_heads *heads = context;
    kiln_tensor *now[BETA + 1] = {0}, *memory = state->at[MEMORY];
    for (int i = 0; i <= BETA; i++)
        if (i != MEMORY && state->at[i]) now[i] = kiln_take(state->at[i], time, 0);
    kiln_tensor *key = kiln_unsqueeze(now[KEYS], 3), *value = now[VALUES];
    if (state->at[DECAY]) memory = kiln_mul(memory, kiln_unsqueeze(now[DECAY], 3));
    if (state->at[BETA])
        value = kiln_mul(now[BETA],
                         kiln_sub(value, kiln_sum(kiln_mul(memory, key), KILN_AXES(2), false)));
    memory = kiln_add(memory, kiln_mul(key, kiln_unsqueeze(value, 2)));
    kiln_tensor *read = kiln_matmul(kiln_onnx_split_axis(now[QUERIES], 1, heads->values), memory);
    kiln_onnx_record(node, state->at[HISTORY], time, read ? kiln_onnx_merge_axes(read, 1) : NULL);
    if (state->at[MEMORIES]) kiln_onnx_record(node, state->at[MEMORIES], time, memory);
    kiln_onnx_assign(node, state->at[MEMORY], memory);
}

/* The rule of its update follows from which of the decay and beta it has. */
static kiln_tensor *linear_attention(onnx_node *node) {
    kiln_onnx_refuse_attribute(node, "state_window");
    kiln_shape q = kiln_onnx_ranked(node, QUERIES, 3);
    linear_heads heads = {kiln_onnx_bounded(node, "q_num_heads", 0, 1, INT32_MAX),
                          kiln_onnx_bounded(node, "kv_num_heads", 0, 1, INT32_MAX),
                          kiln_onnx_bounded(node, "v_num_heads", 0, 0, INT32_MAX)};
    if (!heads.values) heads.values = heads.keys;
    int rule = kiln_onnx_choice(node, "update_rule", "gated_delta gated delta linear");
    if (kiln_onnx_has_input(node, DECAY) != (rule < 2) ||
        kiln_onnx_has_input(node, BETA) == rule % 2)
        (void)ONNX_FAIL(node, KILN_E_FORMAT, "its decay and beta do not go with its update_rule");
    for (size_t i = KEYS; i <= BETA; i++)
        if (i != PAST && kiln_onnx_has_input(node, i) &&
            kiln_onnx_ranked(node, i, 3).dims[1] != q.dims[1])
            (void)ONNX_FAIL(node, KILN_E_SHAPE, "its inputs differ in length");
    onnx_state states[ONNX_MOST_PASSES] = {0};
    if (!kiln_onnx_recur(node, &(onnx_recurrence){q.dims[1], 1, .context = &heads, start, step},
                         states))
        return NULL;
    size_t like = kiln_onnx_has_input(node, PAST) ? PAST : QUERIES;
    if (node->output_count > 1)
        node->outputs[1] = kiln_onnx_like_input(node, like, states->at[MEMORY]);
    if (kiln_onnx_wants_output(node, 2))
        node->outputs[2] =
            kiln_onnx_like_input(node, like, kiln_swap_axes(states->at[MEMORIES], 0, 1));
    double scale = kiln_onnx_real(node, "scale", 0);
    if (scale == 0) scale = sqrt((double)heads.queries / (double)q.dims[2]);
    kiln_tensor *y = kiln_onnx_merge_heads(kiln_move_axis(states->at[HISTORY], 0, 2));
    return kiln_onnx_like_input(node, QUERIES, kiln_mul(y, kiln_scalar(scale)));
}

static kiln_tensor *tensor_scatter(onnx_node *node) {
    kiln_shape whole = kiln_onnx_input_shape(node, 0), part = kiln_onnx_ranked(node, 1, whole.rank);
    int axis = kiln_onnx_axis(node, kiln_onnx_integer(node, "axis", -2), whole.rank);
    if (!axis) return ONNX_FAIL(node, KILN_E_AXIS, "its axis cannot be that of the batch");
    kiln_tensor *at = kiln_onnx_iota(node, part.dims[axis], 1, 2);
    if (kiln_onnx_has_input(node, 2))
        at = kiln_add(at, kiln_unsqueeze(kiln_onnx_input(node, 2), 1));
    if (kiln_onnx_choice(node, "mode", "linear circular"))
        at = kiln_remainder(at, kiln_scalar_int(whole.dims[axis]));
    kiln_subscript key[KILN_MAX_RANK] = {
        {KILN_SUBSCRIPT_TENSOR, .tensor = kiln_onnx_iota(node, whole.dims[0], 0, 2)}};
    for (int i = 1; i < axis; i++)
        key[i] = (kiln_subscript){KILN_SUBSCRIPT_SLICE, KILN_OPEN, KILN_OPEN, 1};
    key[axis] = (kiln_subscript){KILN_SUBSCRIPT_TENSOR, .tensor = at};
    return kiln_at(kiln_onnx_input(node, 0), key, (size_t)axis + 1, KILN_AT_SET,
                   kiln_move_axis(kiln_onnx_input(node, 1), axis, 1));
}

/* clang-format off */
const onnx_operator kiln_onnx_state_layers[] = {
    {"CausalConvWithState", 1, 2, causal_convolution, .traits = ONNX_HEAVY},
    {"LinearAttention", 1, 3, linear_attention, .traits = ONNX_ITERATES},
    {"TensorScatter", 1, 2, tensor_scatter, .traits = ONNX_UPDATES},
    {"com.microsoft.CausalConvWithState", 1, 2, causal_convolution, .traits = ONNX_HEAVY},
    {"com.microsoft.LinearAttention", 1, 3, linear_attention, .traits = ONNX_ITERATES},
    {0},
};
/* clang-format on */
