/* Replaying the two parts of a recurrence, or inside a capture unrolling it. */
#include "onnx/operators/recurrence.h"

#include <stdlib.h>

enum { COUNTER = ONNX_MOST_STATES - 1, ALL_STATES = ONNX_MOST_PASSES * ONNX_MOST_STATES };

void kiln_onnx_assign(onnx_node *node, kiln_tensor *x, kiln_tensor *value) {
    node->has_failed |= kiln_assign(x, value) != KILN_OK;
}

void kiln_onnx_record(onnx_node *node, kiln_tensor *x, kiln_tensor *time, kiln_tensor *value) {
    node->has_failed |= kiln_set_item(x, &(kiln_subscript){KILN_SUBSCRIPT_TENSOR, .tensor = time},
                                      1, value) != KILN_OK;
}

/* A call's inputs are those of the node that are not constants, and then a state's tensors. */
typedef struct part {
    onnx_node *node;
    const onnx_recurrence *recurrence;
    int pass; /* -1 for the start */
    const onnx_state *state;
} part;

static bool is_passed(const onnx_node *node, size_t position) {
    return kiln_onnx_has_input(node, position) &&
           node->run->values[node->step->inputs[position]].tensor;
}

/* The clip tells the scheduler that the index needs no check. */
static void take_step(onnx_node *node, const onnx_recurrence *self, int pass,
                      const onnx_state *state) {
    kiln_tensor *counter = state->at[COUNTER];
    self->step(node, self->context, pass,
               kiln_clip(counter, kiln_scalar_int(0), kiln_scalar_int(self->steps - 1)), state);
    kiln_onnx_assign(node, counter,
                     kiln_add(counter, kiln_scalar_int(self->is_reversed[pass] ? -1 : 1)));
}

/* A replay has a fixed list of outputs, so an empty tensor stands for each that is not needed. */
static void give_states(onnx_node *node, const onnx_recurrence *self, onnx_value *outputs) {
    onnx_state states[ONNX_MOST_PASSES] = {0};
    self->start(node, self->context, states);
    for (int i = 0; i < ALL_STATES && !node->has_failed; i++) {
        kiln_tensor *x = states[i / ONNX_MOST_STATES].at[i % ONNX_MOST_STATES];
        outputs[i] = (onnx_value){kiln_retain(kiln_onnx_required(
            node, x ? x : kiln_zeros(node->run->model->host, KILN_BOOL, KILN_SHAPE(0))))};
    }
}

static kiln_status trace(void *context, onnx_value *inputs, onnx_value *outputs) {
    const part *self = context;
    onnx_node node;
    kiln_status status = kiln_onnx_open_node(self->node->run, self->node->step, &node);
    for (size_t i = 0; i < node.input_count && status == KILN_OK; i++)
        if (is_passed(&node, i)) node.inputs[i] = *inputs++;
    onnx_state state = {0};
    for (int i = 0; self->state && i < ONNX_MOST_STATES; i++)
        if (self->state->at[i]) state.at[i] = inputs++->tensor;
    if (status == KILN_OK && self->state) take_step(&node, self->recurrence, self->pass, &state);
    if (status == KILN_OK && !self->state) give_states(&node, self->recurrence, outputs);
    kiln_onnx_close_node(&node);
    return node.has_failed ? kiln_earlier_failure() : status;
}

static kiln_status replay(part self, int64_t times, onnx_value *outputs) {
    onnx_node *node = self.node;
    onnx_value *inputs = kiln_allocate(node->input_count + ONNX_MOST_STATES, sizeof *inputs);
    if (!inputs) return KILN_E_NOMEM;
    const onnx_stretch *stretch = node->run->stretch;
    onnx_call call = {stretch->forms[self.pass + 1],
                      stretch,
                      inputs,
                      .output_count = outputs ? ALL_STATES : 0,
                      trace,
                      &self};
    for (size_t i = 0; i < node->input_count; i++)
        if (is_passed(node, i)) inputs[call.input_count++] = node->inputs[i];
    for (int i = 0; self.state && i < ONNX_MOST_STATES; i++)
        if (self.state->at[i]) inputs[call.input_count++] = (onnx_value){self.state->at[i]};
    kiln_status status = KILN_OK;
    for (; times > 0 && status == KILN_OK; times--)
        if ((status = kiln_onnx_check_interrupt(node->run)) == KILN_OK)
            status = kiln_onnx_replay(node->run->model, &call, outputs);
    free(inputs);
    return status;
}

static void start(onnx_node *node, const onnx_recurrence *self, onnx_state *states) {
    if (kiln_onnx_is_traced()) {
        self->start(node, self->context, states);
        return;
    }
    onnx_value outputs[ALL_STATES] = {0};
    node->has_failed |= replay((part){node, self, -1}, 1, outputs) != KILN_OK;
    for (int i = 0; i < ALL_STATES; i++) {
        kiln_tensor **x = &states[i / ONNX_MOST_STATES].at[i % ONNX_MOST_STATES];
        if (kiln_tensor_device(outputs[i].tensor) == node->device)
            *x = kiln_onnx_required(node, kiln_copy(outputs[i].tensor));
        kiln_onnx_release(outputs[i]);
    }
}

bool kiln_onnx_recur(onnx_node *node, const onnx_recurrence *self, onnx_state *states) {
    enum { MOST_UNROLLED = 1 << 16 };
    if (kiln_onnx_is_traced() && self->steps > MOST_UNROLLED)
        (void)ONNX_FAIL(node, KILN_E_LIMIT, "in a capture it may have at most %d steps",
                        MOST_UNROLLED);
    if (!node->has_failed) start(node, self, states);
    for (int pass = 0; pass < self->passes && !node->has_failed; pass++) {
        int64_t first = self->is_reversed[pass] ? self->steps - 1 : 0;
        states[pass].at[COUNTER] = kiln_onnx_required(
            node, kiln_full_of(node->device, KILN_I32, KILN_SCALAR_SHAPE, kiln_scalar_int(first)));
        for (int64_t i = 0; kiln_onnx_is_traced() && i < self->steps && !node->has_failed; i++)
            take_step(node, self, pass, &states[pass]);
        if (!kiln_onnx_is_traced() && !node->has_failed)
            node->has_failed =
                replay((part){node, self, pass, &states[pass]}, self->steps, NULL) != KILN_OK;
    }
    return !node->has_failed;
}
