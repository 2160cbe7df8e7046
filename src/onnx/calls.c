/* Calling a model: from the caller's inputs to the values of a run, and back. */
#include "onnx/run.h"

#include <stdlib.h>

/* Each set of optional inputs has a plan. Beyond this many, a call makes one for itself. */
enum { MOST_PLANS = 32 };

/* The arrays have an item for each of the model's inputs, required or not. */
typedef struct feed {
    kiln_model_value *inputs;
    bool *is_given;
} feed;

static size_t port_count(const kiln_model *model) {
    return model->input_count + model->optional_count;
}

/* Threads that race may each add a plan for the same inputs. */
static onnx_plan *plan_for(kiln_model *model, const bool *is_given, bool *is_kept) {
    size_t count = 0;
    pthread_mutex_lock(&model->lock);
    onnx_plan *plan = model->plans;
    for (; plan && memcmp(plan->is_given, is_given, port_count(model)) != 0; count++)
        plan = plan->next;
    pthread_mutex_unlock(&model->lock);
    *is_kept = count < MOST_PLANS || plan;
    if (plan || !(plan = kiln_onnx_plan(model, is_given)) || !*is_kept) return plan;
    pthread_mutex_lock(&model->lock);
    plan->next = model->plans;
    model->plans = plan;
    pthread_mutex_unlock(&model->lock);
    return plan;
}

static onnx_value tensor_from_caller(const kiln_model *model, size_t port, kiln_tensor *x) {
    if (kiln_tensor_device(x) != model->device) x = kiln_to(x, model->device);
    kiln_dtype floats = model->floats == KILN_F64 ? KILN_F64 : KILN_F32;
    if (model->inputs[port].dtype == KILN_F32 && kiln_tensor_dtype(x) != floats)
        x = kiln_astype(x, floats);
    return (onnx_value){kiln_retain(x), true, .narrow = model->input_ports[port].narrow};
}

static kiln_status take_input(onnx_run *run, size_t port, const kiln_model_value *input) {
    onnx_value *value = &run->values[run->model->input_ports[port].value];
    if (input->kind == KILN_MODEL_NONE) return KILN_OK;
    if (input->kind == KILN_MODEL_SEQUENCE &&
        !(value->sequence = kiln_onnx_new_sequence(input->count)))
        return KILN_E_NOMEM;
    onnx_value *items = value->sequence ? value->sequence->items : value;
    for (size_t i = 0; i < input->count; i++)
        if (!(items[i] = tensor_from_caller(run->model, port, input->tensors[i])).tensor)
            return kiln_earlier_failure();
    return KILN_OK;
}

/* Each is a tensor of its own, in the current scope. */
static kiln_status give_output(const kiln_model *model, size_t port, onnx_value value,
                               kiln_model_value *output) {
    const onnx_value *items = value.sequence ? value.sequence->items : &value;
    size_t count = value.sequence ? value.sequence->count : value.tensor != NULL;
    *output = (kiln_model_value){value.sequence ? KILN_MODEL_SEQUENCE
                                 : value.tensor ? KILN_MODEL_TENSOR
                                                : KILN_MODEL_NONE,
                                 kiln_allocate(count, sizeof(kiln_tensor *))};
    for (; output->tensors && output->count < count; output->count++) {
        kiln_scope scope = kiln_scope_open();
        onnx_value item = items[output->count];
        item.from_shapes |= !kiln_onnx_is_traced(); /* a literal would need a kernel */
        kiln_tensor *x = kiln_onnx_moved(model, item, model->device);
        bool was_promoted =
            model->outputs[port].dtype == KILN_F32 && kiln_tensor_dtype(x) == model->floats;
        x = kiln_scope_return(scope, was_promoted ? kiln_astype(x, KILN_F32) : kiln_copy(x));
        if (!(output->tensors[output->count] = x)) return kiln_earlier_failure();
    }
    return output->tensors ? KILN_OK : KILN_E_NOMEM;
}

static kiln_status compute(onnx_run *run, const feed *given, onnx_value *results) {
    const kiln_model *model = run->model;
    kiln_scope scope = kiln_scope_open();
    kiln_status status = KILN_OK;
    for (size_t port = 0; port < port_count(model) && status == KILN_OK; port++)
        if (given->is_given[port]) status = take_input(run, port, &given->inputs[port]);
    kiln_scope_close(scope);
    if (status == KILN_OK) status = kiln_onnx_run_graph(run, &model->graph, NULL, results);
    for (size_t port = 0; port < port_count(model); port++)
        kiln_onnx_set(run, model->input_ports[port].value, (onnx_value){0});
    if (status == KILN_E_SHAPE) kiln_onnx_blame_axes(model, given->inputs);
    return status;
}

static void free_lists(kiln_model_value *outputs, size_t count) {
    for (size_t i = 0; i < count; i++) {
        free((void *)outputs[i].tensors);
        outputs[i] = (kiln_model_value){0};
    }
}

static kiln_status run_feed(kiln_model *model, const feed *given, kiln_model_value *outputs) {
    size_t count = model->graph.output_count;
    for (size_t port = 0; port < port_count(model); port++)
        if (given->is_given[port])
            KILN_TRY(kiln_onnx_check_input(model, port, &given->inputs[port]));
    bool is_kept;
    onnx_plan *plan = plan_for(model, given->is_given, &is_kept);
    if (!plan) return kiln_io_blame(model->path);
    onnx_run run = {model, plan, kiln_allocate(model->value_count, sizeof(onnx_value))};
    onnx_value *results = run.values ? kiln_allocate(count, sizeof *results) : NULL;
    kiln_status status = results ? compute(&run, given, results) : KILN_E_NOMEM;
    for (size_t i = 0; i < count && status == KILN_OK; i++)
        status = give_output(model, i, results[i], &outputs[i]);
    kiln_onnx_release_all(results, count);
    free(run.values);
    free((void *)run.on_host);
    if (!is_kept) kiln_onnx_free_plan(plan);
    if (status == KILN_OK) return status;
    free_lists(outputs, count);
    return kiln_io_blame(model->path);
}

/* Without `names`, the inputs are the required ones in order. */
static kiln_status match_names(const kiln_model *model, const char *const *names,
                               const kiln_model_value *inputs, size_t count, const feed *given) {
    for (size_t i = 0, port = 0; i < count; port = ++i) {
        if (names) KILN_TRY(kiln_onnx_find_port(model, names[i], i, &port));
        if (names && given->is_given[port])
            return kiln_fail(KILN_E_ARGUMENT, "the input '%.200s' is given twice", names[i]);
        given->inputs[port] = inputs[i], given->is_given[port] = true;
    }
    for (size_t port = 0; port < model->input_count; port++)
        if (!given->is_given[port])
            return kiln_fail(KILN_E_ARGUMENT, "the input '%.200s' is missing",
                             model->inputs[port].name);
    return KILN_OK;
}

static kiln_status run_values(kiln_model *model, const char *const *names,
                              const kiln_model_value *inputs, size_t count,
                              kiln_model_value *outputs) {
    for (size_t i = 0; i < model->graph.output_count; i++) outputs[i] = (kiln_model_value){0};
    feed given = {kiln_allocate(port_count(model), sizeof(kiln_model_value) + sizeof(bool))};
    if (!given.inputs) return KILN_E_NOMEM;
    given.is_given = (bool *)(given.inputs + port_count(model));
    kiln_status status = match_names(model, names, inputs, count, &given) == KILN_OK
                             ? run_feed(model, &given, outputs)
                             : kiln_io_blame(model->path);
    free(given.inputs);
    return status;
}

static kiln_status run_tensors(kiln_model *model, const char *const *names,
                               kiln_tensor *const *inputs, size_t count, kiln_tensor **outputs) {
    size_t output_count = model->graph.output_count;
    for (size_t i = 0; i < count; i++)
        if (!inputs[i]) return kiln_earlier_failure();
    kiln_model_value *values = kiln_allocate(count + output_count, sizeof *values);
    if (!values) return KILN_E_NOMEM;
    for (size_t i = 0; i < count; i++)
        values[i] = (kiln_model_value){KILN_MODEL_TENSOR, (kiln_tensor **)&inputs[i], 1};
    kiln_model_value *results = values + count;
    kiln_status status = run_values(model, names, values, count, results);
    for (size_t i = 0; i < output_count && status == KILN_OK; i++)
        if (results[i].kind != KILN_MODEL_TENSOR)
            status = kiln_fail(KILN_E_TYPE, "%s: the output '%.200s' is not a tensor", model->path,
                               model->outputs[i].name);
    for (size_t i = 0; i < output_count; i++)
        outputs[i] = status == KILN_OK ? results[i].tensors[0] : NULL;
    free_lists(results, output_count);
    free(values);
    return status;
}

kiln_status kiln_model_run(kiln_model *model, kiln_tensor *const *inputs, size_t count,
                           kiln_tensor **outputs) {
    if (!model) return kiln_earlier_failure();
    if (count != model->input_count || (count && !inputs) || !outputs)
        return kiln_fail(KILN_E_ARGUMENT, "%s takes %zu inputs, and needs room for its outputs",
                         model->path, model->input_count);
    return run_tensors(model, NULL, inputs, count, outputs);
}

kiln_status kiln_model_run_named(kiln_model *model, const char *const *names,
                                 kiln_tensor *const *inputs, size_t count, kiln_tensor **outputs) {
    if (!model) return kiln_earlier_failure();
    if ((count && (!names || !inputs)) || !outputs)
        return kiln_fail(KILN_E_ARGUMENT, "model_run_named: a list is NULL");
    return run_tensors(model, names, inputs, count, outputs);
}

kiln_status kiln_model_run_values(kiln_model *model, const char *const *names,
                                  const kiln_model_value *inputs, size_t count,
                                  kiln_model_value *outputs) {
    if (!model) return kiln_earlier_failure();
    if ((count && (!names || !inputs)) || !outputs)
        return kiln_fail(KILN_E_ARGUMENT, "model_run_values: a list is NULL");
    return run_values(model, names, inputs, count, outputs);
}
