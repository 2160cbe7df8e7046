/* Building lazy tensors from a graph's steps. Small values that need no input's values are built on
 * the host, where they can be read while the rest is being captured. */
#include "onnx/node.h"

#include <stdlib.h>

/* After a selection the host keeps larger values, since no kernel would see the same shapes twice.
 * It fetches larger ones still to pick from. */
enum { MOST_SELECTED = 1 << 17, MOST_PICKED_FROM = 1 << 22 };

/* A product of two values that the model has itself cast to float32 stays in that. */
static kiln_precision precision_of(const onnx_node *node) {
    const kiln_model *model = node->run->model;
    bool is_upcast = node->input_count >= 2 && node->inputs[0].is_cast && node->inputs[1].is_cast;
    if (!kiln_onnx_is_mixed(model) || node->device == model->host || is_upcast)
        return KILN_PRECISION_FULL;
    return model->floats == KILN_F16 ? KILN_PRECISION_F16 : KILN_PRECISION_BF16;
}

static kiln_tensor *first_output(onnx_node *node, const onnx_operator *kind) {
    kiln_tensor *first = kind->apply   ? kind->apply(node)
                         : kind->unary ? kind->unary(kiln_onnx_input(node, 0))
                                       : kiln_onnx_input(node, 0);
    for (size_t i = 1; i < node->input_count && kind->binary; i++)
        first = kind->binary(first, kiln_onnx_input(node, i));
    return first;
}

kiln_tensor *kiln_onnx_delegate(onnx_node *node, const char *name, kiln_tensor *const *inputs,
                                size_t count) {
    onnx_node inner = *node;
    inner.input_count = count, inner.output_count = 1,
    inner.delegate = kiln_onnx_operator_named(name);
    inner.has_failed |= !(inner.inputs = kiln_allocate(count, sizeof(onnx_value)));
    for (size_t i = 0; i < count && inner.inputs; i++)
        inner.inputs[i] = (onnx_value){kiln_onnx_required(&inner, inputs[i]), true};
    kiln_tensor *y = inner.has_failed ? NULL : first_output(&inner, inner.delegate);
    free(inner.inputs);
    return kiln_onnx_required(node, inner.has_failed ? NULL : y);
}

static kiln_status apply(onnx_node *node) {
    memset((void *)node->outputs, 0, node->output_count * sizeof(kiln_tensor *));
    kiln_precision before = kiln_set_default_precision(precision_of(node));
    kiln_tensor *first = first_output(node, node->step->kind);
    kiln_set_default_precision(before);
    if (!(node->outputs[0] = first) || node->has_failed) return kiln_earlier_failure();
    for (size_t i = 1; i < node->output_count; i++)
        if (kiln_onnx_wants_output(node, i) && !node->outputs[i])
            return kiln_fail(KILN_E_UNAVAILABLE, "its output %zu is not supported", i);
    return KILN_OK;
}

static bool is_after_selection(const onnx_run *run) {
    return run->stretch && run->stretch->mode == ONNX_ON_HOST;
}

static bool needs_values(const onnx_node *node, size_t position) {
    return node->inputs[position].tensor &&
           !kiln_onnx_has_bit(node->step->kind->measures | node->step->kind->reads, position);
}

/* Replaces the inputs with copies on the host, if all are small enough. */
static kiln_status fetch_inputs(onnx_node *node) {
    onnx_run *run = node->run;
    for (size_t i = 0; i < node->input_count; i++) {
        bool picks = i == 0 && node->step->kind->traits & ONNX_PICKS;
        if (needs_values(node, i) &&
            kiln_tensor_size(node->inputs[i].tensor) > (picks ? MOST_PICKED_FROM : MOST_SELECTED))
            return KILN_OK;
    }
    if (!run->on_host &&
        !(run->on_host = kiln_allocate(run->model->value_count, sizeof(kiln_tensor *))))
        return KILN_E_NOMEM;
    for (size_t i = 0; i < node->input_count; i++) {
        onnx_value *input = &node->inputs[i];
        if (!needs_values(node, i) || kiln_tensor_device(input->tensor) == run->model->host)
            continue;
        kiln_tensor **copy = &run->on_host[node->step->inputs[i]];
        if (!*copy && !(*copy = kiln_retain(kiln_onnx_copied(input->tensor, run->model->host))))
            return kiln_earlier_failure();
        *input = (onnx_value){*copy, .from_shapes = true, .narrow = input->narrow};
    }
    return KILN_OK;
}

static bool outgrows_host(const onnx_node *node) {
    int64_t most = is_after_selection(node->run) ? MOST_SELECTED : ONNX_MOST_ON_HOST;
    for (size_t i = 0; i < node->output_count && !(node->step->kind->traits & ONNX_SELECTS); i++)
        if (kiln_tensor_device(node->outputs[i]) == node->run->model->host &&
            kiln_tensor_size(node->outputs[i]) > most)
            return true;
    return false;
}

static kiln_status apply_somewhere(onnx_node *node) {
    const kiln_model *model = node->run->model;
    unsigned traits = node->step->kind->traits;
    if (is_after_selection(node->run) && !(traits & (ONNX_HEAVY | ONNX_RANDOM)))
        KILN_TRY(fetch_inputs(node));
    bool has_weight =
        node->step->own != ONNX_ABSENT && model->values[node->step->own].constant.tensor;
    node->device =
        traits & (ONNX_RANDOM | ONNX_ITERATES) || has_weight ? model->device : model->host;
    for (size_t i = 0; i < node->input_count; i++) {
        const kiln_tensor *x = node->inputs[i].tensor;
        if (needs_values(node, i) &&
            (kiln_tensor_device(x) != model->host ||
             (traits & ONNX_HEAVY && kiln_tensor_size(x) > ONNX_MOST_ON_HOST)))
            node->device = model->device;
    }
    KILN_TRY(apply(node));
    if (node->device != model->host || !outgrows_host(node)) return KILN_OK;
    node->device = model->device;
    return apply(node);
}

/* What only moves the elements of a narrow type gives that type. */
static kiln_status apply_step(onnx_node *node) {
    const onnx_operator *kind = node->step->kind;
    onnx_value origin = {.from_inputs = kind->traits & ONNX_RANDOM},
               first = node->input_count ? node->inputs[0] : origin;
    for (size_t i = 0; i < node->input_count; i++) {
        origin.from_inputs |= node->inputs[i].from_inputs && !kiln_onnx_has_bit(kind->measures, i);
        origin.from_shapes |= node->inputs[i].from_inputs || node->inputs[i].from_shapes;
    }
    origin.is_cast = kiln_onnx_is(node->step, "Cast") ||
                     (first.is_cast && kiln_onnx_is(node->step, "Transpose"));
    node->narrow = first.narrow;
    KILN_TRY(apply_somewhere(node));
    for (size_t i = 0; i < node->output_count; i++) {
        if (!kiln_onnx_wants_output(node, i)) continue;
        onnx_value y = origin;
        y.tensor = node->outputs[i];
        y.from_inputs &= kiln_tensor_device(y.tensor) != node->run->model->host;
        if (node->narrow && kiln_tensor_dtype(y.tensor) == node->narrow->dtype)
            y.narrow = node->narrow;
        kiln_onnx_set_output(node, i, y);
    }
    return KILN_OK;
}

kiln_status kiln_onnx_open_node(onnx_run *run, const onnx_step *step, onnx_node *node) {
    size_t inputs = step->proto->n_input, outputs = step->proto->n_output;
    *node = (onnx_node){run,
                        step,
                        run->model->opset,
                        run->model->device,
                        inputs,
                        outputs,
                        kiln_allocate(inputs + outputs, sizeof(onnx_value))};
    if (!node->inputs) return KILN_E_NOMEM;
    node->outputs = (kiln_tensor **)(node->inputs + inputs);
    for (size_t i = 0; i < inputs; i++)
        if (step->inputs[i] != ONNX_ABSENT)
            KILN_TRY(kiln_onnx_get(run, step->inputs[i], &node->inputs[i]));
    return KILN_OK;
}

void kiln_onnx_close_node(onnx_node *node) { free(node->inputs); }

kiln_status kiln_onnx_evaluate(onnx_run *run, const onnx_step *const *steps, size_t count) {
    for (size_t i = 0; i < count; i++) {
        onnx_node node;
        kiln_scope scope = kiln_scope_open();
        const char *origin = kiln_set_origin(steps[i]->origin);
        kiln_status status = kiln_onnx_open_node(run, steps[i], &node);
        if (status == KILN_OK)
            status = (steps[i]->kind->run ? steps[i]->kind->run : apply_step)(&node);
        kiln_onnx_close_node(&node);
        kiln_set_origin(origin);
        kiln_scope_close(scope);
        if (status != KILN_OK) return kiln_onnx_blame(steps[i]);
    }
    return KILN_OK;
}
