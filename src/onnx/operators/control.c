/* Operators that run a subgraph. Outside a capture, each turn of a loop replays its body's
 * captures. Inside one, the loop is unrolled. */
#include "onnx/node.h"

#include <stdlib.h>

enum { MOST_UNROLLED = 1 << 16 };

static kiln_status run_branch(onnx_node *node) {
    uint8_t condition = 0;
    if (kiln_onnx_read(node, 0, KILN_BOOL, &condition, 1) != 1)
        (void)ONNX_FAIL(node, KILN_E_SHAPE, "its condition must be one value");
    if (node->has_failed) return kiln_earlier_failure();
    onnx_value *results = kiln_allocate(node->output_count, sizeof *results);
    if (!results) return KILN_E_NOMEM;
    kiln_status status =
        kiln_onnx_run_graph(node->run, &node->step->subgraphs[condition != 0], NULL, results);
    for (size_t i = 0; i < node->output_count && status == KILN_OK; i++) {
        results[i].from_shapes |= node->inputs[0].from_shapes;
        kiln_onnx_set_output(node, i, results[i]);
    }
    kiln_onnx_release_all(results, node->output_count);
    return status;
}

/* A body's inputs are a prefix, the carried values and any slices. Its outputs are a prefix, the
 * carried values, and those that are collected. All of these hold their values. */
typedef struct loop {
    onnx_node *node;
    const onnx_graph *body;
    size_t input_prefix, output_prefix, carried_count, collected_count, turns;
    onnx_value *inputs, *outputs;
    onnx_value *collected; /* by turns */
    size_t capacity;
} loop;

static kiln_status open_loop(loop *self, size_t input_count) {
    const onnx_graph *body = self->body = self->node->step->subgraphs;
    if (!body->proto || body->proto->n_input != input_count ||
        body->output_count < self->output_prefix + self->carried_count ||
        body->output_count < self->output_prefix + self->node->output_count)
        return kiln_fail(KILN_E_FORMAT, "it needs a body with %zu inputs, and enough outputs",
                         input_count);
    self->collected_count = body->output_count - self->output_prefix - self->carried_count;
    self->inputs = kiln_allocate(input_count, sizeof(onnx_value));
    self->outputs = kiln_allocate(body->output_count, sizeof(onnx_value));
    return self->inputs && self->outputs ? KILN_OK : KILN_E_NOMEM;
}

static kiln_status close_loop(loop *self, kiln_status status) {
    if (self->inputs) kiln_onnx_release_all(self->inputs, self->body->proto->n_input);
    if (self->outputs) kiln_onnx_release_all(self->outputs, self->body->output_count);
    kiln_onnx_release_all(self->collected, self->turns * self->collected_count);
    return status;
}

/* Takes over `value`. */
static void replace(onnx_value *slot, onnx_value value) {
    kiln_onnx_release(*slot);
    *slot = value;
}

static onnx_value taken(onnx_value *slot) {
    onnx_value value = *slot;
    *slot = (onnx_value){0};
    return value;
}

/* Borrows `x`, which stands for a part of `like`. */
static kiln_status set_tensor(onnx_value *slot, onnx_value like, kiln_tensor *x) {
    like.tensor = kiln_retain(x), like.sequence = NULL, like.from_shapes = true;
    replace(slot, like);
    return x ? KILN_OK : kiln_earlier_failure();
}

static kiln_status turn(loop *self) {
    if (kiln_onnx_is_traced() && self->turns == MOST_UNROLLED)
        return kiln_fail(KILN_E_LIMIT, "a loop in a capture may have at most %d turns",
                         MOST_UNROLLED);
    KILN_TRY(kiln_onnx_check_interrupt(self->node->run));
    if (!KILN_RESERVE(self->collected, self->capacity, (self->turns + 1) * self->collected_count))
        return KILN_E_NOMEM;
    KILN_TRY(kiln_onnx_run_graph(self->node->run, self->body, self->inputs, self->outputs));
    onnx_value *results = self->outputs + self->output_prefix;
    for (size_t i = 0; i < self->carried_count; i++)
        replace(&self->inputs[self->input_prefix + i], taken(results++));
    for (size_t i = 0; i < self->collected_count; i++)
        self->collected[self->turns * self->collected_count + i] = taken(results++);
    self->turns++;
    return KILN_OK;
}

/* With no turns, the body's declaration gives the type and the other sizes. */
static kiln_tensor *nothing_collected(const loop *self, size_t position) {
    kiln_model_port port;
    size_t declared = self->output_prefix + self->carried_count + position;
    if (kiln_onnx_describe(self->body->proto->output[declared], false, &port, &(onnx_port){0}))
        return NULL;
    for (int i = 0; i < port.shape.rank; i++) port.shape.dims[i] = kiln_most(port.shape.dims[i], 0);
    kiln_tensor *x = kiln_zeros(self->node->device, port.dtype, port.shape);
    return kiln_slice(kiln_unsqueeze(x, 0), 0, 0, 0, 1);
}

static kiln_tensor *stacked(const loop *self, size_t position, onnx_value *like) {
    if (!self->turns) return nothing_collected(self, position);
    kiln_tensor **parts = kiln_allocate(self->turns, sizeof(kiln_tensor *));
    for (size_t i = 0; i < self->turns && parts; i++) {
        onnx_value part = self->collected[i * self->collected_count + position];
        part.from_shapes = true;
        parts[i] = kiln_onnx_moved(self->node->run->model, part, self->node->device);
        like->from_inputs |= part.from_inputs, like->narrow = part.narrow;
    }
    kiln_tensor *whole = parts ? kiln_stack(parts, self->turns, 0) : NULL;
    free((void *)parts);
    return whole;
}

static int64_t item_of(const onnx_node *node, const char *name, size_t position) {
    const onnx_attribute *list = kiln_onnx_find_attribute(node->step->proto, name);
    return list && position < list->n_ints ? list->ints[position] : 0;
}

/* A Loop has none of a Scan's attributes. */
static kiln_status give_results(const loop *self, onnx_value *results) {
    onnx_node *node = self->node;
    for (size_t i = 0; i < self->carried_count && i < node->output_count; i++)
        results[i] = self->inputs[self->input_prefix + i];
    for (size_t i = 0; self->carried_count + i < node->output_count; i++) {
        onnx_value *y = &results[self->carried_count + i];
        *y = (onnx_value){.from_shapes = true};
        kiln_tensor *x = stacked(self, i, y);
        if (item_of(node, "scan_output_directions", i)) x = kiln_flip(x, KILN_AXES(0));
        int axis = x ? kiln_onnx_axis(node, item_of(node, "scan_output_axes", i),
                                      kiln_tensor_shape(x).rank)
                     : 0;
        if (!(y->tensor = kiln_move_axis(x, 0, axis)) || node->has_failed)
            return kiln_earlier_failure();
    }
    return KILN_OK;
}

static kiln_status set_outputs(const loop *self) {
    onnx_value *results = kiln_allocate(self->node->output_count, sizeof *results);
    kiln_status status = results ? give_results(self, results) : KILN_E_NOMEM;
    for (size_t i = 0; i < self->node->output_count && status == KILN_OK; i++)
        kiln_onnx_set_output(self->node, i, results[i]);
    free(results);
    return status;
}

/* Sets the body's count of turns, and reads its condition. */
static kiln_status start_turn(loop *self, uint8_t *goes_on) {
    const kiln_model *model = self->node->run->model;
    onnx_value condition = self->inputs[1];
    if (kiln_tensor_size(condition.tensor) != 1 || kiln_tensor_dtype(condition.tensor) != KILN_BOOL)
        return kiln_fail(KILN_E_SHAPE, "its condition must be one bool");
    if (condition.from_inputs && kiln_capturing())
        return kiln_fail(KILN_E_ARGUMENT, "its condition depends on the values of the inputs, so "
                                          "it cannot be captured");
    KILN_TRY(kiln_read(condition.tensor, goes_on, 1));
    kiln_scope scope = kiln_scope_open();
    kiln_status status =
        set_tensor(self->inputs, (onnx_value){0},
                   kiln_from_data(model->host, KILN_I64, KILN_SCALAR_SHAPE,
                                  &(int64_t){(int64_t)self->turns}, sizeof(int64_t)));
    kiln_scope_close(scope);
    return status;
}

static kiln_status repeat(loop *self) {
    onnx_node *node = self->node;
    int64_t most = kiln_onnx_read_integer(node, 0, INT64_MAX);
    if (node->has_failed) return kiln_earlier_failure();
    KILN_TRY(open_loop(self, 2 + self->carried_count));
    for (size_t i = 1; i < node->input_count; i++)
        self->inputs[i] = kiln_onnx_retain(node->inputs[i]);
    if (!kiln_onnx_has_input(node, 1))
        KILN_TRY(set_tensor(&self->inputs[1], (onnx_value){0},
                            kiln_ones(node->run->model->host, KILN_BOOL, KILN_SCALAR_SHAPE)));
    while ((int64_t)self->turns < most) {
        uint8_t goes_on = 0;
        KILN_TRY(start_turn(self, &goes_on));
        if (!goes_on) break;
        KILN_TRY(turn(self));
        replace(&self->inputs[1], taken(self->outputs));
    }
    return set_outputs(self);
}

static kiln_status run_loop(onnx_node *node) {
    loop self = {node, NULL, 2, 1, node->input_count > 2 ? node->input_count - 2 : 0};
    return close_loop(&self, repeat(&self));
}

/* Outside a capture the position is data, so that every slice is made by one cached program. */
static kiln_tensor *slice_at(kiln_tensor *x, int axis, int64_t at) {
    if (kiln_onnx_is_traced()) return kiln_onnx_select(x, axis, at);
    return kiln_take(
        x, kiln_from_data(kiln_tensor_device(x), KILN_I64, KILN_SCALAR_SHAPE, &at, sizeof at),
        axis);
}

/* `length` is that of the first, or -1 before it is known. With no turns left, only checks. */
static kiln_status take_slices(loop *self, const onnx_value *inputs, size_t count,
                               int64_t *length) {
    onnx_node *node = self->node;
    for (size_t i = 0; i < count; i++) {
        kiln_shape shape = kiln_tensor_shape(inputs[i].tensor);
        int axis = kiln_onnx_axis(node, item_of(node, "scan_input_axes", i), shape.rank);
        if (node->has_failed) return kiln_earlier_failure();
        if (*length >= 0 && shape.dims[axis] != *length)
            return kiln_fail(KILN_E_SHAPE, "the inputs that it scans differ in length");
        *length = shape.dims[axis];
        int64_t at = (int64_t)self->turns;
        if (at == *length) continue;
        if (item_of(node, node->opset < 9 ? "directions" : "scan_input_directions", i))
            at = *length - 1 - at;
        KILN_TRY(set_tensor(&self->inputs[self->carried_count + i], inputs[i],
                            slice_at(inputs[i].tensor, axis, at)));
    }
    return KILN_OK;
}

static kiln_status scan(loop *self, const onnx_value *inputs, size_t count) {
    size_t scanned = (size_t)kiln_onnx_bounded(self->node, "num_scan_inputs", 0, 1, (int64_t)count);
    if (self->node->has_failed) return kiln_earlier_failure();
    self->carried_count = count - scanned;
    KILN_TRY(open_loop(self, count));
    for (size_t i = 0; i < self->carried_count; i++) self->inputs[i] = kiln_onnx_retain(inputs[i]);
    for (int64_t length = -1;;) {
        kiln_scope scope = kiln_scope_open();
        kiln_status status = take_slices(self, inputs + self->carried_count, scanned, &length);
        kiln_scope_close(scope);
        if (status != KILN_OK || (int64_t)self->turns == length) return status;
        KILN_TRY(turn(self));
    }
}

/* Appends the results for one item of the batch to those so far. */
static kiln_status scan_item(onnx_node *node, int64_t item, onnx_value *scratch) {
    size_t count = node->input_count - 1;
    for (size_t i = 0; i < count; i++) {
        scratch[i] = node->inputs[i + 1];
        if (!(scratch[i].tensor = kiln_onnx_select(kiln_onnx_input(node, i + 1), 0, item)))
            return kiln_earlier_failure();
    }
    loop self = {node};
    kiln_status status = scan(&self, scratch, count);
    if (status == KILN_OK) status = give_results(&self, scratch);
    for (size_t i = 0; i < node->output_count && status == KILN_OK; i++) {
        kiln_tensor *y =
            kiln_unsqueeze(kiln_onnx_moved(node->run->model, scratch[i], node->device), 0);
        if (item) y = kiln_concat((kiln_tensor *[]){node->outputs[i], y}, 2, 0);
        if (!(node->outputs[i] = y)) status = kiln_earlier_failure();
        kiln_onnx_set_output(node, i, (onnx_value){y, true, true});
    }
    return close_loop(&self, status);
}

/* In opset 8 every input and output has an axis for the batch, and the first input gives lengths.
 */
static kiln_status scan_batches(onnx_node *node) {
    int64_t batch = node->input_count > 1 ? kiln_onnx_input_shape(node, 1).dims[0] : 0;
    if (kiln_onnx_has_input(node, 0) || !batch)
        return kiln_fail(KILN_E_UNAVAILABLE, "in opset 8 it needs a batch, and no sequence_lens");
    onnx_value *scratch = kiln_allocate(node->input_count + node->output_count, sizeof *scratch);
    kiln_status status = scratch ? KILN_OK : KILN_E_NOMEM;
    for (int64_t item = 0; item < batch && status == KILN_OK; item++)
        status = scan_item(node, item, scratch);
    free(scratch);
    return status;
}

static kiln_status run_scan(onnx_node *node) {
    if (node->opset < 9) return scan_batches(node);
    loop self = {node};
    kiln_status status = scan(&self, node->inputs, node->input_count);
    return close_loop(&self, status == KILN_OK ? set_outputs(&self) : status);
}

static kiln_status map_items(loop *self) {
    const onnx_node *node = self->node;
    const onnx_sequence *first = node->inputs[0].sequence;
    for (size_t i = 0; i < node->input_count; i++)
        if (!first || (node->inputs[i].sequence && node->inputs[i].sequence->count != first->count))
            return kiln_fail(KILN_E_SHAPE, "it needs sequences of one length");
    KILN_TRY(open_loop(self, node->input_count));
    while (self->turns < first->count) {
        for (size_t i = 0; i < node->input_count; i++) {
            const onnx_value *x = &node->inputs[i];
            replace(&self->inputs[i],
                    kiln_onnx_retain(x->sequence ? x->sequence->items[self->turns] : *x));
        }
        KILN_TRY(turn(self));
    }
    for (size_t i = 0; i < self->turns * self->collected_count; i++)
        if (!self->collected[i].tensor) return kiln_fail(KILN_E_TYPE, "its body must give tensors");
    for (size_t i = 0; i < node->output_count; i++) {
        onnx_value y = {.sequence = kiln_onnx_new_sequence(self->turns)};
        if (!y.sequence) return KILN_E_NOMEM;
        for (size_t k = 0; k < self->turns; k++)
            y.sequence->items[k] = taken(&self->collected[k * self->collected_count + i]);
        kiln_onnx_set(node->run, node->step->outputs[i], y);
    }
    return KILN_OK;
}

static kiln_status run_map(onnx_node *node) {
    loop self = {node};
    return close_loop(&self, map_items(&self));
}

/* clang-format off */
const onnx_operator kiln_onnx_control[] = {
    {"If", 1, 1, .run = run_branch, .reads = ONNX_INPUT(0), .graphs = {"else_branch", "then_branch"}},
    {"Loop", 1, 0, .run = run_loop, .reads = ONNX_INPUT(0) | ONNX_INPUT(1), .traits = ONNX_ITERATES,
     .graphs = {"body"}},
    {"Scan", 8, 0, .run = run_scan, .traits = ONNX_ITERATES, .graphs = {"body"}},
    {"SequenceMap", 17, 1, .run = run_map, .traits = ONNX_ITERATES | ONNX_BOXES, .graphs = {"body"}},
    {0},
};
/* clang-format on */
