/* Loading a model, and running it through one capture for each set of shapes. */
#include "onnx/model.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static kiln_status describe(const KilnOnnx__ValueInfoProto *proto, bool is_input,
                            kiln_model_port *port) {
    *port = (kiln_model_port){proto->name, KILN_AUTO};
    if (!proto->type && !is_input) return KILN_OK;
    if (!proto->type || proto->type->value_case != KILN_ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
        return kiln_fail(KILN_E_UNAVAILABLE,
                         "'%.200s' is not a tensor, and no other kind of value is supported",
                         port->name);
    const KilnOnnx__TypeProto__Tensor *type = proto->type->tensor_type;
    if ((type->elem_type || is_input) &&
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

static kiln_status load(kiln_model *model) {
    KILN_TRY(kiln_onnx_parse(model));
    KILN_TRY(kiln_onnx_link(model));
    const onnx_graph_proto *graph = model->proto->graph;
    model->inputs = kiln_allocate(graph->n_input, sizeof *model->inputs);
    model->outputs = kiln_allocate(graph->n_output, sizeof *model->outputs);
    if (!model->inputs || !model->outputs) return KILN_E_NOMEM;
    for (size_t i = 0; i < graph->n_input; i++) {
        if (model->input_values[i] == ONNX_ABSENT) continue;
        model->input_values[model->input_count] = model->input_values[i];
        KILN_TRY(describe(graph->input[i], true, &model->inputs[model->input_count++]));
    }
    for (size_t i = 0; i < graph->n_output; i++)
        KILN_TRY(describe(graph->output[i], false, &model->outputs[i]));
    return KILN_OK;
}

kiln_model *kiln_model_load(kiln_device *device, const char *path, kiln_dtype floats) {
    if (!device) return NULL;
    if (!path || (floats != KILN_AUTO && (floats < KILN_F16 || floats > KILN_F64))) {
        kiln_fail(path ? KILN_E_TYPE : KILN_E_ARGUMENT,
                  "load_onnx: expected a path, and a float type or none");
        return NULL;
    }
    kiln_model *model = kiln_allocate(1, sizeof *model);
    if (!model) return NULL;
    kiln_device *host =
        kiln_device_get(device == kiln_device_get("interp") ? "interp:1" : "interp");
    *model = (kiln_model){kiln_duplicate_text(path),
                          NULL,
                          device,
                          host,
                          floats == KILN_F32 ? KILN_AUTO : floats,
                          .captures = kiln_capture_cache_create(ONNX_MOST_CAPTURES, NULL)};
    if (model->path && host && model->captures && load(model) == KILN_OK) return model;
    kiln_io_blame(path);
    int reason = errno;
    kiln_model_free(model);
    errno = reason;
    return NULL;
}

void kiln_model_free(kiln_model *model) {
    if (!model) return;
    kiln_capture_cache_free(model->captures);
    for (size_t i = 0; i < model->name_count; i++) {
        kiln_release(model->constants[i].tensor);
        free(model->constants[i].bytes);
        free(model->constants[i].shape);
    }
    kiln_onnx_free_graph(&model->graph);
    if (model->proto) kiln_onnx__model_proto__free_unpacked(model->proto, NULL);
    void *parts[] = {model->path,   (void *)model->names, model->constants,
                     model->inputs, model->outputs,       model->input_values,
                     model};
    for (size_t i = 0; i < KILN_LENGTH(parts); i++) free(parts[i]);
}

const kiln_model_port *kiln_model_inputs(const kiln_model *model, size_t *count) {
    if (count) *count = model ? model->input_count : 0;
    return model ? model->inputs : NULL;
}

const kiln_model_port *kiln_model_outputs(const kiln_model *model, size_t *count) {
    if (count) *count = model ? model->graph.output_count : 0;
    return model ? model->outputs : NULL;
}

/* Axes with one name must have one size. */
static kiln_status check_named_axis(const kiln_model *model, kiln_tensor *const *inputs,
                                    size_t input, int axis) {
    const char *name = model->inputs[input].axis_names[axis];
    int64_t size = kiln_tensor_shape(inputs[input]).dims[axis];
    for (size_t i = 0; i <= input && name; i++)
        for (int k = 0; k < model->inputs[i].shape.rank; k++) {
            const char *other = model->inputs[i].axis_names[k];
            if (other && strcmp(other, name) == 0 && kiln_tensor_shape(inputs[i]).dims[k] != size)
                return kiln_fail(KILN_E_SHAPE,
                                 "%.200s is %" PRId64 " in the input '%.200s', but %" PRId64
                                 " in '%.200s'",
                                 name, kiln_tensor_shape(inputs[i]).dims[k], model->inputs[i].name,
                                 size, model->inputs[input].name);
        }
    return KILN_OK;
}

static kiln_status check_input(const kiln_model *model, kiln_tensor *const *inputs, size_t i) {
    if (!inputs[i]) return kiln_earlier_failure();
    const kiln_model_port *port = &model->inputs[i];
    kiln_shape shape = kiln_tensor_shape(inputs[i]);
    kiln_dtype dtype = kiln_tensor_dtype(inputs[i]);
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
    for (int k = 0; k < shape.rank; k++) KILN_TRY(check_named_axis(model, inputs, i, k));
    return KILN_OK;
}

static bool has_varying_sizes(const kiln_model *model) {
    bool varies = false;
    for (size_t i = 0; i < model->input_count; i++) {
        varies |= !model->inputs[i].has_shape;
        for (int k = 0; k < model->inputs[i].shape.rank; k++)
            varies |= model->inputs[i].shape.dims[k] < 0;
    }
    return varies;
}

/* `outputs` is only scratch space here. */
static const kiln_cached_capture *add_capture(kiln_model *model, kiln_tensor *const *inputs,
                                              kiln_tensor **outputs) {
    kiln_tensor **placeholders = kiln_allocate(model->input_count, sizeof(kiln_tensor *));
    kiln_scope scope = kiln_scope_open();
    kiln_capture *capture =
        placeholders ? kiln_capture_begin(inputs, model->input_count, placeholders) : NULL;
    if (has_varying_sizes(model)) kiln_capture_generalize(capture);
    const kiln_cached_capture *cached = NULL;
    bool reads_inputs = false;
    if (capture && kiln_onnx_evaluate(model, placeholders, outputs, &reads_inputs) == KILN_OK)
        cached = kiln_capture_cache_add(model->captures, 0, capture, inputs, model->input_count,
                                        outputs, model->graph.output_count, NULL);
    if (reads_inputs) model->reads_inputs = true;
    if (!cached) kiln_capture_free(capture);
    kiln_scope_close(scope);
    free((void *)placeholders);
    return cached;
}

static kiln_status run(kiln_model *model, kiln_tensor *const *inputs, kiln_tensor **outputs) {
    const kiln_cached_capture *cached =
        kiln_capture_cache_find(model->captures, 0, inputs, model->input_count);
    if (!cached && !model->reads_inputs) cached = add_capture(model, inputs, outputs);
    if (!cached)
        return model->reads_inputs ? kiln_onnx_evaluate(model, inputs, outputs, &(bool){0})
                                   : kiln_earlier_failure();
    kiln_status status = kiln_capture_replay(cached->capture, inputs, model->input_count, outputs);
    kiln_cached_capture_release(cached);
    return status;
}

kiln_status kiln_model_run(kiln_model *model, kiln_tensor *const *inputs, size_t count,
                           kiln_tensor **outputs) {
    if (!model) return kiln_earlier_failure();
    if (count != model->input_count || (count && !inputs) || !outputs)
        return kiln_fail(KILN_E_ARGUMENT, "%s takes %zu inputs, and needs room for its outputs",
                         model->path, model->input_count);
    for (size_t i = 0; i < count; i++) KILN_TRY(check_input(model, inputs, i));
    if (kiln_capturing()) return kiln_onnx_evaluate(model, inputs, outputs, &(bool){0});
    kiln_status status = run(model, inputs, outputs);
    for (size_t i = 0; i < model->graph.output_count && status != KILN_OK; i++) outputs[i] = NULL;
    return status;
}
