/* Loading a model, and running it through one capture for each set of shapes. */
#include "onnx/model.h"

#include <kiln/grad.h>

#include "base/hash.h"

#include <errno.h>
#include <stdlib.h>

static kiln_status load(kiln_model *model) {
    KILN_TRY(kiln_onnx_parse(model));
    KILN_TRY(kiln_onnx_check_operators(model));
    KILN_TRY(kiln_onnx_link(model));
    KILN_TRY(kiln_onnx_describe_ports(model));
    KILN_TRY(kiln_onnx_load_constants(model));
    for (size_t i = model->input_count; i < model->input_count + model->optional_count; i++)
        if (model->inputs[i].dtype == KILN_AUTO)
            model->inputs[i].dtype = model->constants[model->input_values[i]].dtype;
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
    for (size_t i = 0; i < model->value_count && model->constants; i++) {
        kiln_release(model->constants[i].tensor);
        free(model->constants[i].bytes);
        free(model->constants[i].shape);
    }
    kiln_onnx_free_graph(&model->graph);
    if (model->proto) kiln_onnx__model_proto__free_unpacked(model->proto, NULL);
    void *parts[] = {model->path,    model->constants,    model->inputs,
                     model->outputs, model->input_values, model};
    for (size_t i = 0; i < KILN_LENGTH(parts); i++) free(parts[i]);
}

/* Calls that give different optional inputs need different captures. */
static uint64_t key_of(const kiln_model *model, const onnx_feed *feed) {
    kiln_hash hash = {0};
    for (size_t i = model->input_count; i < feed->count; i++)
        kiln_hash_word(&hash, kiln_onnx_port(model, feed, i) + 1);
    return hash.low;
}

static atomic_bool *reads_inputs_for(kiln_model *model, const onnx_feed *feed) {
    return &model->reads_inputs[feed->count > model->input_count];
}

/* `outputs` is only scratch space here. */
static const kiln_cached_capture *add_capture(kiln_model *model, const onnx_feed *feed,
                                              kiln_tensor **outputs) {
    kiln_tensor **placeholders = kiln_allocate(feed->count, sizeof(kiln_tensor *));
    kiln_scope scope = kiln_scope_open();
    kiln_capture *capture =
        placeholders ? kiln_capture_begin(feed->tensors, feed->count, placeholders) : NULL;
    const kiln_cached_capture *cached = NULL;
    bool reads_inputs = false;
    onnx_feed traced = {placeholders, feed->count, feed->optional};
    if (capture && kiln_onnx_evaluate(model, &traced, outputs, &reads_inputs) == KILN_OK)
        cached =
            kiln_capture_cache_add(model->captures, key_of(model, feed), capture, feed->tensors,
                                   feed->count, outputs, model->graph.output_count, NULL);
    if (reads_inputs) *reads_inputs_for(model, feed) = true;
    if (!cached) kiln_capture_free(capture);
    kiln_scope_close(scope);
    free((void *)placeholders);
    return cached;
}

static kiln_status replay(kiln_model *model, const onnx_feed *feed, kiln_tensor **outputs) {
    const kiln_cached_capture *cached =
        kiln_capture_cache_find(model->captures, key_of(model, feed), feed->tensors, feed->count);
    const atomic_bool *reads_inputs = reads_inputs_for(model, feed);
    if (!cached && !*reads_inputs) cached = add_capture(model, feed, outputs);
    if (!cached)
        return *reads_inputs ? kiln_onnx_evaluate(model, feed, outputs, &(bool){0})
                             : kiln_earlier_failure();
    kiln_status status = kiln_capture_replay(cached->capture, feed->tensors, feed->count, outputs);
    kiln_cached_capture_release(cached);
    return status;
}

static kiln_status run(kiln_model *model, const onnx_feed *feed, kiln_tensor **outputs) {
    KILN_TRY(kiln_onnx_check_feed(model, feed));
    if (kiln_capturing() || kiln_differentiating())
        return kiln_onnx_evaluate(model, feed, outputs, &(bool){0});
    kiln_status status = replay(model, feed, outputs);
    for (size_t i = 0; i < model->graph.output_count && status != KILN_OK; i++) outputs[i] = NULL;
    return status;
}

kiln_status kiln_model_run(kiln_model *model, kiln_tensor *const *inputs, size_t count,
                           kiln_tensor **outputs) {
    if (!model) return kiln_earlier_failure();
    if (count != model->input_count || (count && !inputs) || !outputs)
        return kiln_fail(KILN_E_ARGUMENT, "%s takes %zu inputs, and needs room for its outputs",
                         model->path, model->input_count);
    return run(model, &(onnx_feed){inputs, count}, outputs);
}

kiln_status kiln_model_run_named(kiln_model *model, const char *const *names,
                                 kiln_tensor *const *inputs, size_t count, kiln_tensor **outputs) {
    if (!model) return kiln_earlier_failure();
    if ((count && (!names || !inputs)) || !outputs)
        return kiln_fail(KILN_E_ARGUMENT, "model_run_named: a list is NULL");
    for (size_t i = 0; i < count; i++)
        if (!inputs[i]) return kiln_earlier_failure();
    kiln_tensor **ordered =
        kiln_allocate(model->input_count + model->optional_count, sizeof(kiln_tensor *));
    size_t *optional = kiln_allocate(count, sizeof *optional);
    kiln_status status = KILN_E_NOMEM;
    if (ordered && optional)
        status = kiln_onnx_match_names(model, names, inputs, count, ordered, optional) == KILN_OK
                     ? run(model, &(onnx_feed){ordered, count, optional}, outputs)
                     : kiln_io_blame(model->path);
    free((void *)ordered);
    free(optional);
    return status;
}
