/* Loading and freeing a model. */
#include "onnx/plan.h"

#include <errno.h>
#include <stdlib.h>

static kiln_status load(kiln_model *model) {
    KILN_TRY(kiln_onnx_parse(model));
    KILN_TRY(kiln_onnx_inline_functions(model));
    KILN_TRY(kiln_onnx_check_operators(model));
    KILN_TRY(kiln_onnx_link(model));
    KILN_TRY(kiln_onnx_order(model));
    KILN_TRY(kiln_onnx_describe_ports(model));
    KILN_TRY(kiln_onnx_load_constants(model));
    for (size_t i = model->input_count; i < model->input_count + model->optional_count; i++)
        if (model->inputs[i].dtype == KILN_AUTO)
            model->inputs[i].dtype = model->values[model->input_ports[i].value].constant.dtype;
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
    *model = (kiln_model){
        kiln_duplicate_text(path), .device = device,
        .host = kiln_device_get(device == kiln_device_get("direct") ? "direct:1" : "direct"),
        .floats = floats == KILN_F32 ? KILN_AUTO : floats, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (model->path && model->host && load(model) == KILN_OK) return model;
    kiln_io_blame(path);
    int reason = errno;
    kiln_model_free(model);
    errno = reason;
    return NULL;
}

void kiln_model_free(kiln_model *model) {
    if (!model) return;
    for (onnx_plan *next; model->plans; model->plans = next) {
        next = model->plans->next;
        kiln_onnx_free_plan(model->plans);
    }
    for (size_t i = 0; i < model->value_count && model->values; i++)
        kiln_onnx_free_constant(&model->values[i].constant);
    if (model->proto) kiln_onnx__model_proto__free_unpacked(model->proto, NULL);
    kiln_arena_free(&model->arena);
    free(model->values);
    free(model->path);
    free(model);
}
