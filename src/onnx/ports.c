/* A model's inputs and outputs: what the file declares, and checking a call against that. */
#include "onnx/model.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static kiln_status describe(const KilnOnnx__ValueInfoProto *proto, bool needs_type,
                            kiln_model_port *port) {
    *port = (kiln_model_port){proto->name, KILN_AUTO};
    if (!proto->type && !needs_type) return KILN_OK;
    if (!proto->type || proto->type->value_case != KILN_ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
        return kiln_fail(KILN_E_UNAVAILABLE,
                         "'%.200s' is not a tensor, and no other kind of value is supported",
                         port->name);
    const KilnOnnx__TypeProto__Tensor *type = proto->type->tensor_type;
    if ((type->elem_type || needs_type) &&
        (port->dtype = kiln_onnx_dtype(type->elem_type)) == KILN_AUTO)
        return kiln_io_blame(port->name);
    if (!(port->has_shape = type->shape != NULL)) return KILN_OK;
    if (type->shape->n_dim > KILN_MAX_RANK)
        return kiln_fail(KILN_E_LIMIT, "'%.200s' has more than %d axes", port->name, KILN_MAX_RANK);
    for (int i = 0; i < (port->shape.rank = (int)type->shape->n_dim); i++) {
        const KilnOnnx__TensorShapeProto__Dimension *size = type->shape->dim[i];
        bool is_fixed =
            size->value_case == KILN_ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE &&
            size->dim_value >= 0;
        port->shape.dims[i] = is_fixed ? size->dim_value : -1;
        if (size->value_case == KILN_ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM &&
            *size->dim_param)
            port->axis_names[i] = size->dim_param;
    }
    return KILN_OK;
}

static kiln_status describe_inputs(kiln_model *model, bool optional, size_t *count) {
    const onnx_graph *graph = &model->graph;
    for (size_t i = 0; i < graph->proto->n_input; i++) {
        if ((graph->inputs[i] < graph->first_required) != optional) continue;
        size_t port = model->input_count + model->optional_count;
        ++*count;
        model->input_values[port] = graph->inputs[i];
        KILN_TRY(describe(graph->proto->input[i], !optional, &model->inputs[port]));
    }
    return KILN_OK;
}

kiln_status kiln_onnx_describe_ports(kiln_model *model) {
    const onnx_graph_proto *graph = model->proto->graph;
    model->inputs = kiln_allocate(graph->n_input, sizeof *model->inputs);
    model->input_values = kiln_allocate(graph->n_input, sizeof *model->input_values);
    model->outputs = kiln_allocate(graph->n_output, sizeof *model->outputs);
    if (!model->inputs || !model->input_values || !model->outputs) return KILN_E_NOMEM;
    KILN_TRY(describe_inputs(model, false, &model->input_count));
    KILN_TRY(describe_inputs(model, true, &model->optional_count));
    for (size_t i = 0; i < graph->n_output; i++)
        KILN_TRY(describe(graph->output[i], false, &model->outputs[i]));
    return KILN_OK;
}

const kiln_model_port *kiln_model_inputs(const kiln_model *model, size_t *count) {
    if (count) *count = model ? model->input_count : 0;
    return model ? model->inputs : NULL;
}

const kiln_model_port *kiln_model_optional_inputs(const kiln_model *model, size_t *count) {
    if (count) *count = model ? model->optional_count : 0;
    return model ? model->inputs + model->input_count : NULL;
}

const kiln_model_port *kiln_model_outputs(const kiln_model *model, size_t *count) {
    if (count) *count = model ? model->graph.output_count : 0;
    return model ? model->outputs : NULL;
}

static kiln_status check_input(const kiln_model *model, const kiln_model_port *port,
                               const kiln_tensor *x) {
    if (!x) return kiln_earlier_failure();
    kiln_shape shape = kiln_tensor_shape(x);
    kiln_dtype dtype = kiln_tensor_dtype(x);
    if (dtype != port->dtype && !(port->dtype == KILN_F32 && dtype == model->floats))
        return kiln_fail(KILN_E_TYPE, "the input '%.200s' should be %s, not %s", port->name,
                         kiln_dtype_name(port->dtype), kiln_dtype_name(dtype));
    if (!port->has_shape) return KILN_OK;
    bool fits = shape.rank == port->shape.rank;
    for (int k = 0; k < shape.rank && fits; k++)
        fits = port->shape.dims[k] < 0 || port->shape.dims[k] == shape.dims[k];
    if (!fits)
        return kiln_fail(
            KILN_E_SHAPE, "the input '%.200s' should have the shape %s (-1 is any size), not %s",
            port->name, kiln_shape_text(&port->shape).chars, kiln_shape_text(&shape).chars);
    return KILN_OK;
}

kiln_status kiln_onnx_check_feed(const kiln_model *model, const onnx_feed *feed) {
    for (size_t i = 0; i < feed->count; i++)
        KILN_TRY(
            check_input(model, &model->inputs[kiln_onnx_port(model, feed, i)], feed->tensors[i]));
    return KILN_OK;
}

/* The search starts at `hint`, since callers mostly name the inputs in order. */
static kiln_status find_port(const kiln_model *model, const char *name, size_t hint, size_t *port) {
    size_t total = model->input_count + model->optional_count;
    for (size_t i = 0; i < total && name; i++)
        if (strcmp(model->inputs[ *port = (hint + i) % total].name, name) == 0) return KILN_OK;
    return kiln_fail(KILN_E_ARGUMENT, "no input is named '%.200s'", kiln_onnx_text(name));
}

kiln_status kiln_onnx_match_names(const kiln_model *model, const char *const *names,
                                  kiln_tensor *const *inputs, size_t count, kiln_tensor **ordered,
                                  size_t *optional) {
    for (size_t i = 0, port = 0; i < count; i++) {
        KILN_TRY(find_port(model, names[i], i, &port));
        if (ordered[port])
            return kiln_fail(KILN_E_ARGUMENT, "the input '%.200s' is given twice", names[i]);
        ordered[port] = inputs[i];
    }
    for (size_t port = 0; port < model->input_count; port++)
        if (!ordered[port])
            return kiln_fail(KILN_E_ARGUMENT, "the input '%.200s' is missing",
                             model->inputs[port].name);
    for (size_t port = model->input_count, at = port; at < count; port++)
        if (ordered[port]) ordered[at++] = ordered[ *optional++ = port];
    return KILN_OK;
}

/* Finds an earlier input in which the axis of this name has another size. */
static bool blame_axis(const kiln_model *model, kiln_tensor *const *inputs, size_t input,
                       int axis) {
    const char *name = model->inputs[input].axis_names[axis];
    if (!name || !isalpha((unsigned char)*name)) return false; /* such as "?" or "-1" */
    int64_t size = kiln_tensor_shape(inputs[input]).dims[axis];
    for (size_t i = 0; i < input; i++)
        for (int k = 0; k < model->inputs[i].shape.rank; k++) {
            const char *other = model->inputs[i].axis_names[k];
            int64_t other_size = kiln_tensor_shape(inputs[i]).dims[k];
            if (!other || strcmp(other, name) != 0 || other_size == size) continue;
            kiln_fail(KILN_E_SHAPE,
                      "%s; %.200s is %" PRId64 " in the input '%.200s', but %" PRId64
                      " in '%.200s'",
                      kiln_last_error()->message, name, other_size, model->inputs[i].name, size,
                      model->inputs[input].name);
            return true;
        }
    return false;
}

void kiln_onnx_blame_axes(const kiln_model *model, kiln_tensor *const *inputs) {
    for (size_t i = 0; i < model->input_count; i++)
        for (int axis = 0; axis < model->inputs[i].shape.rank; axis++)
            if (blame_axis(model, inputs, i, axis)) return;
}
