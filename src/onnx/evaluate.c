/* Walking a model's graph, and building lazy tensors from it. Small values that need no input's
 * values are built on the host, where they can be read while the rest is being captured. */
#include "onnx/node.h"

#include <stdlib.h>
#include <string.h>

/* A product of two values that the model has itself cast to float32 stays in that. */
static kiln_precision precision_of(const onnx_node *node) {
    const kiln_model *model = node->run->model;
    bool is_upcast = node->input_count >= 2;
    for (size_t i = 0; i < 2 && is_upcast; i++)
        is_upcast =
            kiln_onnx_has_input(node, i) && node->run->values[node->step->inputs[i]].is_cast;
    if (!kiln_onnx_is_mixed(model) || node->device == model->host || is_upcast)
        return KILN_PRECISION_FULL;
    return model->floats == KILN_F16 ? KILN_PRECISION_F16 : KILN_PRECISION_BF16;
}

static kiln_status apply(onnx_node *node) {
    const onnx_operator *kind = node->step->kind;
    memset((void *)node->outputs, 0, node->output_count * sizeof(kiln_tensor *));
    kiln_precision before = kiln_set_default_precision(precision_of(node));
    kiln_tensor *first = kind->apply   ? kind->apply(node)
                         : kind->unary ? kind->unary(kiln_onnx_input(node, 0))
                                       : kiln_onnx_input(node, 0);
    for (size_t i = 1; i < node->input_count && kind->binary && !kind->apply; i++)
        first = kind->binary(first, kiln_onnx_input(node, i));
    kiln_set_default_precision(before);
    if (!(node->outputs[0] = first) || node->has_failed) return kiln_earlier_failure();
    for (size_t i = 1; i < node->output_count; i++)
        if (kiln_onnx_wants_output(node, i) && !node->outputs[i])
            return kiln_fail(KILN_E_UNAVAILABLE, "its output %zu is not supported", i);
    return KILN_OK;
}

static kiln_status apply_step(onnx_node *node) {
    const kiln_model *model = node->run->model;
    onnx_value *values = node->run->values, origin = {0};
    for (size_t i = 0; i < node->input_count; i++) {
        if (!kiln_onnx_has_input(node, i)) continue;
        const onnx_value *input = &values[node->step->inputs[i]];
        origin.from_inputs |= input->from_inputs;
        origin.from_shapes |= input->from_shapes;
        if (kiln_tensor_device(input->tensor) != model->host) node->device = model->device;
    }
    const char *name = node->step->kind->name;
    bool is_cast = strcmp(name, "Cast") == 0 ||
                   (strcmp(name, "Transpose") == 0 && values[node->step->inputs[0]].is_cast);
    KILN_TRY(apply(node));
    for (size_t i = 0; i < node->output_count && node->device == model->host; i++) {
        if (kiln_tensor_device(node->outputs[i]) != model->host ||
            kiln_tensor_size(node->outputs[i]) <= ONNX_MOST_ON_HOST)
            continue;
        node->device = model->device;
        KILN_TRY(apply(node));
    }
    for (size_t i = 0; i < node->output_count; i++) {
        if (!kiln_onnx_wants_output(node, i)) continue;
        onnx_value *output = &values[node->step->outputs[i]];
        bool is_on_host = kiln_tensor_device(node->outputs[i]) == model->host;
        *output = (onnx_value){node->outputs[i], !is_on_host && origin.from_inputs,
                               origin.from_inputs || origin.from_shapes, is_cast};
    }
    return KILN_OK;
}

static kiln_status evaluate_graph(onnx_run *run, const onnx_graph *graph);

static kiln_status take_branch(onnx_node *node) {
    uint8_t condition = 0;
    if (kiln_onnx_read(node, 0, KILN_BOOL, &condition, 1) != 1)
        (void)ONNX_FAIL(node, KILN_E_SHAPE, "its condition must be one value");
    if (node->has_failed) return kiln_earlier_failure();
    const onnx_graph *taken = &node->step->subgraphs[condition];
    KILN_TRY(evaluate_graph(node->run, taken));
    onnx_value *values = node->run->values;
    bool from_shapes = values[node->step->inputs[0]].from_shapes;
    for (size_t i = 0; i < node->output_count; i++) {
        if (!kiln_onnx_wants_output(node, i)) continue;
        values[node->step->outputs[i]] = values[taken->outputs[i]];
        values[node->step->outputs[i]].from_shapes |= from_shapes;
    }
    return KILN_OK;
}

static kiln_status evaluate_graph(onnx_run *run, const onnx_graph *graph) {
    for (size_t i = 0; i < graph->step_count; i++) {
        const onnx_node_proto *proto = graph->steps[i].proto;
        onnx_node node = {run,
                          &graph->steps[i],
                          run->model->opset,
                          run->model->host,
                          proto->n_input,
                          proto->n_output,
                          kiln_allocate(proto->n_output, sizeof(kiln_tensor *))};
        kiln_status status = !node.outputs          ? KILN_E_NOMEM
                             : node.step->subgraphs ? take_branch(&node)
                                                    : apply_step(&node);
        free((void *)node.outputs);
        if (status != KILN_OK) return kiln_onnx_blame(node.step);
    }
    return KILN_OK;
}

static kiln_status evaluate_model(onnx_run *run, const onnx_feed *feed, kiln_tensor **outputs) {
    const kiln_model *model = run->model;
    for (size_t i = 0; i < model->value_count; i++)
        if ((model->constants[i].tensor || model->constants[i].bytes) &&
            !(run->values[i].tensor = kiln_onnx_constant(model, (int)i)))
            return kiln_earlier_failure();
    for (size_t i = 0; i < feed->count; i++) {
        kiln_tensor *x = kiln_to(feed->tensors[i], model->device);
        size_t port = kiln_onnx_port(model, feed, i);
        if (model->inputs[port].dtype == KILN_F32)
            x = kiln_astype(x, model->floats == KILN_F64 ? KILN_F64 : KILN_F32);
        if (!x) return kiln_earlier_failure();
        run->values[model->input_values[port]] = (onnx_value){x, true};
    }
    KILN_TRY(evaluate_graph(run, &model->graph));
    for (size_t i = 0; i < model->graph.output_count; i++) {
        kiln_tensor *x =
            kiln_onnx_moved(model, run->values[model->graph.outputs[i]], model->device);
        bool was_promoted =
            model->outputs[i].dtype == KILN_F32 && kiln_tensor_dtype(x) == model->floats;
        if (!(outputs[i] = kiln_retain(was_promoted ? kiln_astype(x, KILN_F32) : kiln_copy(x))))
            return kiln_earlier_failure();
    }
    return KILN_OK;
}

/* Closing the scope releases the intermediate tensors, which lets the scheduler fuse them away. */
kiln_status kiln_onnx_evaluate(kiln_model *model, const onnx_feed *feed, kiln_tensor **outputs,
                               bool *reads_inputs) {
    size_t count = model->graph.output_count;
    memset((void *)outputs, 0, count * sizeof(kiln_tensor *));
    onnx_run run = {model, kiln_allocate(model->value_count, sizeof(onnx_value)), reads_inputs};
    kiln_scope scope = kiln_scope_open();
    kiln_status status = run.values ? evaluate_model(&run, feed, outputs) : KILN_E_NOMEM;
    kiln_scope_close(scope);
    free(run.values);
    for (size_t i = 0; i < count; i++) {
        kiln_tensor *kept = outputs[i];
        outputs[i] = status == KILN_OK ? kiln_copy(kept) : NULL;
        if (!outputs[i] && status == KILN_OK) status = kiln_earlier_failure();
        kiln_release(kept);
    }
    if (status == KILN_E_SHAPE) kiln_onnx_blame_axes(model, feed->tensors);
    return status == KILN_OK ? status : kiln_io_blame(model->path);
}
