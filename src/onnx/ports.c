/* A model's inputs and outputs: what the file declares, and checking a call against that. */
#include "onnx/run.h"

#include <ctype.h>
#include <inttypes.h>

/* The type of the tensors inside an optional or a sequence. */
static const KilnOnnx__TypeProto *unwrapped(const KilnOnnx__TypeProto *type, onnx_port *about) {
    if ((about->is_optional = type->value_case == KILN_ONNX__TYPE_PROTO__VALUE_OPTIONAL_TYPE))
        type = type->optional_type->elem_type;
    if (type &&
        (about->is_sequence = type->value_case == KILN_ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE))
        type = type->sequence_type->elem_type;
    return type;
}

kiln_status kiln_onnx_describe(const KilnOnnx__ValueInfoProto *proto, bool needs_type,
                               kiln_model_port *port, onnx_port *about) {
    *port = (kiln_model_port){kiln_onnx_text(proto->name), KILN_AUTO};
    const KilnOnnx__TypeProto *inner = proto->type ? unwrapped(proto->type, about) : NULL;
    if ((!inner || !inner->value_case) && !needs_type) return KILN_OK;
    if (!inner || inner->value_case != KILN_ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
        return kiln_fail(KILN_E_UNAVAILABLE, "'%.200s' is not a tensor or a sequence of tensors",
                         port->name);
    const KilnOnnx__TypeProto__Tensor *type = inner->tensor_type;
    if (type->elem_type || needs_type) {
        const onnx_type *element = kiln_onnx_type(type->elem_type);
        if (!element) return kiln_io_blame(port->name);
        port->dtype = element->dtype;
        about->narrow = element->name ? element : NULL;
    }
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
        model->input_ports[port].value = graph->inputs[i];
        KILN_TRY(kiln_onnx_describe(graph->proto->input[i], !optional, &model->inputs[port],
                                    &model->input_ports[port]));
    }
    return KILN_OK;
}

kiln_status kiln_onnx_describe_ports(kiln_model *model) {
    const onnx_graph_proto *graph = model->root;
    size_t count = graph->n_input + graph->n_output;
    model->inputs = kiln_arena_zeroed(&model->arena, count, sizeof *model->inputs);
    model->input_ports = kiln_arena_zeroed(&model->arena, count, sizeof *model->input_ports);
    if (!model->inputs || !model->input_ports) return KILN_E_NOMEM;
    model->outputs = model->inputs + graph->n_input;
    model->output_ports = model->input_ports + graph->n_input;
    KILN_TRY(describe_inputs(model, false, &model->input_count));
    KILN_TRY(describe_inputs(model, true, &model->optional_count));
    for (size_t i = 0; i < graph->n_output; i++)
        KILN_TRY(kiln_onnx_describe(graph->output[i], false, &model->outputs[i],
                                    &model->output_ports[i]));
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

kiln_model_type kiln_model_port_type(const kiln_model *model, const kiln_model_port *port) {
    if (!model || !port) return (kiln_model_type){0};
    const onnx_port *about = &model->input_ports[port - model->inputs];
    return (kiln_model_type){about->narrow ? about->narrow->name : NULL, about->is_sequence,
                             about->is_optional};
}

static kiln_status check_tensor(const kiln_model *model, const kiln_model_port *port,
                                const kiln_tensor *x, bool checks_shape) {
    if (!x) return kiln_earlier_failure();
    kiln_shape shape = kiln_tensor_shape(x);
    kiln_dtype dtype = kiln_tensor_dtype(x);
    if (dtype != port->dtype && !(port->dtype == KILN_F32 && dtype == model->floats))
        return kiln_fail(KILN_E_TYPE, "the input '%.200s' should be %s, not %s", port->name,
                         kiln_dtype_name(port->dtype), kiln_dtype_name(dtype));
    if (!port->has_shape || !checks_shape) return KILN_OK;
    bool fits = shape.rank == port->shape.rank;
    for (int k = 0; k < shape.rank && fits; k++)
        fits = port->shape.dims[k] < 0 || port->shape.dims[k] == shape.dims[k];
    if (!fits)
        return kiln_fail(
            KILN_E_SHAPE, "the input '%.200s' should have the shape %s (-1 is any size), not %s",
            port->name, kiln_shape_text(&port->shape).chars, kiln_shape_text(&shape).chars);
    return KILN_OK;
}

/* As in onnxruntime, the items of a sequence may have any shapes. */
kiln_status kiln_onnx_check_input(const kiln_model *model, size_t port,
                                  const kiln_model_value *input) {
    const onnx_port *about = &model->input_ports[port];
    kiln_model_kind wanted = about->is_sequence ? KILN_MODEL_SEQUENCE : KILN_MODEL_TENSOR;
    if (input->kind == KILN_MODEL_NONE && about->is_optional) return KILN_OK;
    if (input->kind != wanted || (input->count != 1 && !about->is_sequence) ||
        (input->count && !input->tensors))
        return kiln_fail(KILN_E_TYPE, "the input '%.200s' should be a %s", model->inputs[port].name,
                         about->is_sequence ? "sequence" : "tensor");
    for (size_t i = 0; i < input->count; i++)
        KILN_TRY(check_tensor(model, &model->inputs[port], input->tensors[i], !about->is_sequence));
    return KILN_OK;
}

/* Callers mostly name the inputs in order. */
kiln_status kiln_onnx_find_port(const kiln_model *model, const char *name, size_t hint,
                                size_t *port) {
    size_t total = model->input_count + model->optional_count;
    for (size_t i = 0; i < total && name; i++)
        if (strcmp(model->inputs[ *port = (hint + i) % total].name, name) == 0) return KILN_OK;
    return kiln_fail(KILN_E_ARGUMENT, "no input is named '%.200s'", kiln_onnx_text(name));
}

static int64_t size_of(const kiln_model_value *input, int axis) {
    return kiln_tensor_shape(input->tensors[0]).dims[axis];
}

/* Finds an earlier input in which the axis of this name has another size. */
static bool blame_axis(const kiln_model *model, const kiln_model_value *inputs, size_t input,
                       int axis) {
    const char *name = model->inputs[input].axis_names[axis];
    if (!name || !isalpha((unsigned char)*name)) return false; /* such as "?" or "-1" */
    int64_t size = size_of(&inputs[input], axis);
    for (size_t i = 0; i < input; i++)
        for (int k = 0; k < model->inputs[i].shape.rank && inputs[i].kind == KILN_MODEL_TENSOR;
             k++) {
            const char *other = model->inputs[i].axis_names[k];
            int64_t other_size = size_of(&inputs[i], k);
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

void kiln_onnx_blame_axes(const kiln_model *model, const kiln_model_value *inputs) {
    for (size_t i = 0; i < model->input_count; i++)
        for (int axis = 0;
             axis < model->inputs[i].shape.rank && inputs[i].kind == KILN_MODEL_TENSOR; axis++)
            if (blame_axis(model, inputs, i, axis)) return;
}
