/* Stubs for a build without protobuf-c or onnx.proto. */
#include "io/common.h"

#ifndef KILN_HAVE_ONNX

kiln_model *kiln_model_load(kiln_device *device, const char *path, kiln_dtype floats) {
    (void)device, (void)path, (void)floats;
    kiln_fail(KILN_E_UNAVAILABLE, "this build cannot read ONNX: install libonnx-dev, "
                                  "libprotobuf-c-dev and protobuf-c-compiler, and build again");
    return NULL;
}

void kiln_model_free(kiln_model *model) { (void)model; }

const kiln_model_port *kiln_model_inputs(const kiln_model *model, size_t *count) {
    (void)model;
    if (count) *count = 0;
    return NULL;
}

const kiln_model_port *kiln_model_optional_inputs(const kiln_model *model, size_t *count) {
    return kiln_model_inputs(model, count);
}

const kiln_model_port *kiln_model_outputs(const kiln_model *model, size_t *count) {
    return kiln_model_inputs(model, count);
}

kiln_status kiln_model_run(kiln_model *model, kiln_tensor *const *inputs, size_t count,
                           kiln_tensor **outputs) {
    (void)model, (void)inputs, (void)count, (void)outputs;
    return kiln_earlier_failure();
}

kiln_status kiln_model_run_named(kiln_model *model, const char *const *names,
                                 kiln_tensor *const *inputs, size_t count, kiln_tensor **outputs) {
    (void)names;
    return kiln_model_run(model, inputs, count, outputs);
}

kiln_status kiln_model_run_values(kiln_model *model, const char *const *names,
                                  const kiln_model_value *inputs, size_t count,
                                  kiln_model_value *outputs) {
    (void)inputs, (void)outputs;
    return kiln_model_run_named(model, names, NULL, count, NULL);
}

kiln_model_type kiln_model_port_type(const kiln_model *model, const kiln_model_port *port) {
    (void)model, (void)port;
    return (kiln_model_type){0};
}

const char *kiln_model_operator(size_t position) {
    (void)position;
    return NULL;
}

#endif
