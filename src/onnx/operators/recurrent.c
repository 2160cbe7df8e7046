/* RNN, GRU and LSTM, and onnxruntime's LSTM with 8-bit weights. */
#include "onnx/operators/activations.h"
#include "onnx/operators/integers.h"
#include "onnx/operators/recurrence.h"

enum {
    X,
    W,
    R,
    BIAS,
    LENGTHS,
    FIRST_HIDDEN,
    FIRST_CELL,
    PEEPHOLES,
    W_SCALE,
    R_SCALE = W_SCALE + 2
};
/* The state. The input's share of the gates, and whether each step counts, only pass through. */
enum { HIDDEN, CELL, HISTORY, FROM_INPUT, COUNTS };
/* By their numbers of gates. */
typedef enum cell_kind { PLAIN = 1, GRU = 3, LSTM = 4 } cell_kind;

typedef struct network {
    cell_kind kind;
    int passes;
    int64_t steps, batch, width;
    bool is_batch_first, is_quantized;
    onnx_activation activations[ONNX_MOST_PASSES][3];
} network;

static void read_activations(onnx_node *node, network *self) {
    const onnx_node_proto *proto = node->step->proto;
    const onnx_attribute *names = kiln_onnx_find_attribute(proto, "activations"),
                         *numbers[] = {kiln_onnx_find_attribute(proto, "activation_alpha"),
                                       kiln_onnx_find_attribute(proto, "activation_beta")};
    size_t each = self->kind == PLAIN ? 1 : (size_t)self->kind - 1, used[2] = {0};
    for (size_t i = 0; i < each * (size_t)self->passes; i++) {
        onnx_activation *own = &self->activations[i / each][i % each];
        *own = (onnx_activation){i % each || self->kind == PLAIN ? ONNX_TANH : ONNX_SIGMOID};
        if (!names || !names->n_strings) continue;
        if (i >= names->n_strings)
            (void)ONNX_FAIL(node, KILN_E_FORMAT, "it has too few activations");
        if (node->has_failed) return;
        *own = kiln_onnx_activation(node, names->strings[i]);
        for (int k = 0; k < own->parameter_count && k < 2; k++)
            if (numbers[k] && used[k] < numbers[k]->n_floats)
                own->parameters[k] = numbers[k]->floats[used[k]++];
    }
}

static kiln_tensor *activated(const onnx_node *node, const onnx_activation *how, kiln_tensor *x) {
    double bound = kiln_onnx_real(node, "clip", 0);
    return kiln_onnx_activate(how, bound > 0 ? kiln_clip(x, kiln_scalar(-bound), kiln_scalar(bound))
                                             : x);
}

static kiln_tensor *of_pass(onnx_node *node, size_t position, int pass) {
    return kiln_onnx_select(kiln_onnx_input(node, position), 0, pass);
}

/* x times the gates from `first` up to `end` of W or R. */
static kiln_tensor *product(onnx_node *node, const network *self, kiln_tensor *x, size_t position,
                            int pass, int first, int end) {
    kiln_tensor *weight = of_pass(node, position, pass);
    if (!self->is_quantized)
        return kiln_matmul(
            x, kiln_swap_axes(kiln_onnx_widened(
                                  kiln_slice(weight, 0, first * self->width, end * self->width, 1)),
                              0, 1));
    size_t scale = position == W ? W_SCALE : R_SCALE;
    onnx_quantized right = {weight, of_pass(node, scale, pass),
                            node->inputs[scale + 1].is_zero ? NULL
                                                            : of_pass(node, scale + 1, pass)};
    return kiln_onnx_scaled_matmul(node, kiln_onnx_quantize_dynamically(node, x), right);
}

/* The bias of W, or that of R. */
static kiln_tensor *bias(onnx_node *node, int pass, int half) {
    return kiln_onnx_has_input(node, BIAS)
               ? kiln_onnx_chunk(kiln_onnx_widened(of_pass(node, BIAS, pass)), half, 2)
               : kiln_scalar(0);
}

static kiln_tensor *first_state(onnx_node *node, const network *self, size_t position, int pass,
                                kiln_dtype dtype) {
    kiln_tensor *x =
        kiln_onnx_has_input(node, position)
            ? kiln_onnx_select(kiln_onnx_input(node, position), self->is_batch_first, pass)
            : kiln_scalar(0);
    return kiln_onnx_required(
        node, kiln_full_of(node->device, dtype, KILN_SHAPE(self->batch, self->width), x));
}

static void start(onnx_node *node, const void *context, onnx_state *states) {
    const network *self = context;
    kiln_tensor *x = kiln_swap_axes(kiln_onnx_wide_input(node, X), 0, self->is_batch_first);
    kiln_dtype dtype = kiln_tensor_dtype(x);
    for (int pass = 0; pass < self->passes && kiln_onnx_required(node, x); pass++) {
        kiln_tensor **state = states[pass].at;
        kiln_tensor *gates =
            kiln_add(product(node, self, x, W, pass, 0, self->kind), bias(node, pass, 0));
        state[FROM_INPUT] = kiln_onnx_required(
            node, self->kind == GRU ? gates : kiln_add(gates, bias(node, pass, 1)));
        state[HIDDEN] = first_state(node, self, FIRST_HIDDEN, pass, dtype);
        if (self->kind == LSTM) state[CELL] = first_state(node, self, FIRST_CELL, pass, dtype);
        if (kiln_onnx_wants_output(node, 0))
            state[HISTORY] = kiln_onnx_required(
                node,
                kiln_zeros(node->device, dtype, KILN_SHAPE(self->steps, self->batch, self->width)));
        if (kiln_onnx_has_input(node, LENGTHS))
            state[COUNTS] =
                kiln_onnx_required(node, kiln_less(kiln_onnx_iota(node, self->steps, 0, 3),
                                                   kiln_reshape(kiln_onnx_input(node, LENGTHS),
                                                                KILN_SHAPE(self->batch, 1))));
    }
}

static kiln_tensor *gru_step(onnx_node *node, const network *self, int pass,
                             kiln_tensor *from_input, kiln_tensor *hidden) {
    const onnx_activation *f = self->activations[pass];
    bool resets_product = kiln_onnx_integer(node, "linear_before_reset", 0);
    int count = resets_product ? 3 : 2;
    kiln_tensor *from_state = product(node, self, hidden, R, pass, 0, count), *parts[3];
    kiln_tensor *biases = kiln_full_of(node->device, kiln_tensor_dtype(hidden),
                                       KILN_SHAPE(3 * self->width), bias(node, pass, 1));
    for (int i = 0; i < count; i++)
        parts[i] = kiln_add(kiln_onnx_chunk(from_state, i, count), kiln_onnx_chunk(biases, i, 3));
    kiln_tensor *update = activated(node, f, kiln_add(kiln_onnx_chunk(from_input, 0, 3), parts[0])),
                *reset = activated(node, f, kiln_add(kiln_onnx_chunk(from_input, 1, 3), parts[1]));
    parts[2] = resets_product
                   ? kiln_mul(reset, parts[2])
                   : kiln_add(product(node, self, kiln_mul(reset, hidden), R, pass, 2, 3),
                              kiln_onnx_chunk(biases, 2, 3));
    kiln_tensor *candidate =
        activated(node, f + 1, kiln_add(kiln_onnx_chunk(from_input, 2, 3), parts[2]));
    return kiln_add(kiln_mul(kiln_sub(kiln_scalar(1), update), candidate),
                    kiln_mul(update, hidden));
}

/* The gates are in the order input, output, forget, candidate, and so are the peepholes. */
static kiln_tensor *lstm_gate(onnx_node *node, const network *self, int pass, kiln_tensor *gates,
                              int which, kiln_tensor *cell) {
    kiln_tensor *x = kiln_onnx_chunk(gates, which, 4);
    if (kiln_onnx_has_input(node, PEEPHOLES))
        x = kiln_add(x, kiln_mul(cell, kiln_onnx_chunk(of_pass(node, PEEPHOLES, pass), which, 3)));
    return activated(node, self->activations[pass], x);
}

static kiln_tensor *lstm_step(onnx_node *node, const network *self, int pass, kiln_tensor *gates,
                              kiln_tensor **cell) {
    const onnx_activation *f = self->activations[pass];
    kiln_tensor *input = lstm_gate(node, self, pass, gates, 0, *cell);
    kiln_tensor *forget = kiln_onnx_integer(node, "input_forget", 0)
                              ? kiln_sub(kiln_scalar(1), input)
                              : lstm_gate(node, self, pass, gates, 2, *cell);
    *cell = kiln_add(kiln_mul(forget, *cell),
                     kiln_mul(input, activated(node, f + 1, kiln_onnx_chunk(gates, 3, 4))));
    return kiln_mul(lstm_gate(node, self, pass, gates, 1, *cell), kiln_onnx_activate(f + 2, *cell));
}

/* A step beyond an item's length leaves its state, so the reverse pass starts at that length. */
static void step(onnx_node *node, const void *context, int pass, kiln_tensor *time,
                 const onnx_state *state) {
    const network *self = context;
    kiln_tensor *old = state->at[HIDDEN], *cell = state->at[CELL], *hidden;
    kiln_tensor *gates = kiln_take(state->at[FROM_INPUT], time, 0);
    if (self->kind == GRU) {
        hidden = gru_step(node, self, pass, gates, old);
    } else {
        gates = kiln_add(gates, product(node, self, old, R, pass, 0, self->kind));
        hidden = self->kind == LSTM ? lstm_step(node, self, pass, gates, &cell)
                                    : activated(node, self->activations[pass], gates);
    }
    kiln_tensor *output = hidden;
    if (state->at[COUNTS]) {
        kiln_tensor *counts = kiln_take(state->at[COUNTS], time, 0);
        output = kiln_where(counts, hidden, kiln_scalar(0));
        hidden = kiln_where(counts, hidden, old);
        if (self->kind == LSTM) cell = kiln_where(counts, cell, state->at[CELL]);
    }
    if (state->at[HISTORY]) kiln_onnx_record(node, state->at[HISTORY], time, output);
    kiln_onnx_assign(node, old, hidden);
    if (self->kind == LSTM) kiln_onnx_assign(node, state->at[CELL], cell);
}

static kiln_tensor *joined(onnx_node *node, const network *self, const onnx_state *states,
                           int which) {
    kiln_tensor *passes[] = {states[0].at[which], states[1].at[which]};
    kiln_tensor *y = kiln_stack(passes, (size_t)self->passes, which == HISTORY);
    return kiln_onnx_like_input(node, X, self->is_batch_first ? kiln_move_axis(y, -2, 0) : y);
}

static void check_shapes(onnx_node *node, const network *self) {
    int64_t gates = self->kind * self->width, features = kiln_onnx_input_shape(node, X).dims[2];
    for (size_t position = W; position <= R; position++) {
        int64_t inner = position == W ? features : self->width;
        kiln_shape found = kiln_onnx_input_shape(node, position),
                   wanted = self->is_quantized ? KILN_SHAPE(self->passes, inner, gates)
                                               : KILN_SHAPE(self->passes, gates, inner);
        if (!kiln_shape_equal(&found, &wanted))
            (void)ONNX_FAIL(node, KILN_E_SHAPE, "input %zu should have the shape %s, not %s",
                            position, kiln_shape_text(&wanted).chars,
                            kiln_shape_text(&found).chars);
    }
}

static kiln_tensor *recurrent(onnx_node *node, cell_kind kind, bool is_quantized) {
    enum { FORWARD, REVERSE, BOTH };
    int direction = kiln_onnx_choice(node, "direction", "forward reverse bidirectional");
    bool is_batch_first = kiln_onnx_integer(node, "layout", 0);
    kiln_shape x = kiln_onnx_ranked(node, X, 3), r = kiln_onnx_ranked(node, R, 3);
    network self = {kind,
                    1 + (direction == BOTH),
                    x.dims[is_batch_first],
                    x.dims[!is_batch_first],
                    r.dims[is_quantized ? 1 : 2],
                    is_batch_first,
                    is_quantized};
    check_shapes(node, &self);
    read_activations(node, &self);
    onnx_state states[ONNX_MOST_PASSES] = {0};
    onnx_recurrence recurrence = {self.steps, self.passes, {direction == REVERSE, true},
                                  &self,      start,       step};
    if (!kiln_onnx_recur(node, &recurrence, states)) return NULL;
    if (kiln_onnx_wants_output(node, 2) && kind == LSTM)
        node->outputs[2] = kiln_onnx_required(node, joined(node, &self, states, CELL));
    kiln_tensor *last = kiln_onnx_required(node, joined(node, &self, states, HIDDEN));
    if (node->output_count > 1) node->outputs[1] = last;
    return kiln_onnx_wants_output(node, 0) ? joined(node, &self, states, HISTORY) : last;
}

static kiln_tensor *rnn(onnx_node *node) { return recurrent(node, PLAIN, false); }
static kiln_tensor *gru(onnx_node *node) { return recurrent(node, GRU, false); }
static kiln_tensor *lstm(onnx_node *node) { return recurrent(node, LSTM, false); }
static kiln_tensor *quantized_lstm(onnx_node *node) {
    for (size_t position = W_SCALE; position < R_SCALE + 2; position++)
        kiln_onnx_input_shape(node, position);
    return node->has_failed ? NULL : recurrent(node, LSTM, true);
}

/* clang-format off */
const onnx_operator kiln_onnx_recurrent[] = {
    {"GRU", 7, 3, gru, .traits = ONNX_ITERATES},
    {"LSTM", 7, 3, lstm, .traits = ONNX_ITERATES},
    {"RNN", 7, 3, rnn, .traits = ONNX_ITERATES},
    {"com.microsoft.DynamicQuantizeLSTM", 1, 3, quantized_lstm, .traits = ONNX_ITERATES},
    {0},
};
/* clang-format on */
