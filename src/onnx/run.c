/* Running a graph, a stretch at a time. */
#include "onnx/run.h"

#include <stdlib.h>

static void forget(onnx_run *run, const int *values, size_t count) {
    for (size_t i = 0; i < count; i++) kiln_onnx_set(run, values[i], (onnx_value){0});
}

/* Gives references to these values. */
static kiln_status collect(const onnx_run *run, const int *numbers, size_t count,
                           onnx_value *values) {
    kiln_scope scope = kiln_scope_open();
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < count && status == KILN_OK; i++) {
        status = kiln_onnx_get(run, numbers[i], &values[i]);
        kiln_onnx_retain(values[i]);
    }
    kiln_scope_close(scope);
    return status;
}

/* Letting go of the intermediate values is what allows the scheduler to fuse them away. */
static kiln_status evaluate(onnx_run *run, const onnx_stretch *stretch, onnx_value *outputs) {
    const onnx_stretch *outer = run->stretch;
    run->stretch = stretch;
    kiln_status status = kiln_onnx_evaluate(run, stretch->steps, stretch->step_count);
    if (status == KILN_OK)
        status = collect(run, stretch->outputs.at, stretch->outputs.count, outputs);
    for (size_t i = 0; i < stretch->step_count; i++)
        forget(run, stretch->steps[i]->outputs, stretch->steps[i]->proto->n_output);
    run->stretch = outer;
    return status;
}

static void exchange(onnx_run *run, const onnx_values *numbers, onnx_value *others) {
    for (size_t i = 0; i < numbers->count; i++) {
        onnx_value own = run->values[numbers->at[i]];
        run->values[numbers->at[i]] = others[i];
        others[i] = own;
    }
}

typedef struct tracing {
    onnx_run *run;
    const onnx_stretch *stretch;
} tracing;

/* A small constant in which layers differ is overridden by a weight. */
static kiln_status trace(void *context, onnx_value *inputs, onnx_value *outputs) {
    onnx_run *run = ((tracing *)context)->run;
    const onnx_stretch *stretch = ((tracing *)context)->stretch;
    for (size_t i = 0; i < stretch->weight_count; i++) {
        const onnx_constant *constant = &run->model->values[stretch->weight_values[i]].constant;
        if (!constant->tensor)
            kiln_onnx_set(
                run, stretch->weight_values[i],
                (onnx_value){kiln_retain(stretch->weights[i]), .narrow = constant->narrow});
    }
    exchange(run, &stretch->inputs, inputs);
    kiln_status status = evaluate(run, stretch, outputs);
    exchange(run, &stretch->inputs, inputs);
    forget(run, stretch->weight_values, stretch->weight_count);
    return status;
}

static kiln_status replay(onnx_run *run, const onnx_stretch *stretch, onnx_value *outputs) {
    size_t count = stretch->inputs.count;
    onnx_value *inputs = kiln_allocate(count, sizeof *inputs + sizeof(bool));
    if (!inputs) return KILN_E_NOMEM;
    bool *is_read = (bool *)(inputs + count);
    kiln_status status = collect(run, stretch->inputs.at, count, inputs);
    for (size_t i = 0; i < count; i++) is_read[i] = run->plan->facts[stretch->inputs.at[i]].is_read;
    onnx_call call = {
        stretch->forms[0],       stretch, inputs, is_read, count, stretch->outputs.count, trace,
        &(tracing){run, stretch}};
    if (status == KILN_OK) status = kiln_onnx_replay(run->model, &call, outputs);
    kiln_onnx_release_all(inputs, count);
    return status;
}

static kiln_status run_stretch(onnx_run *run, const onnx_stretch *stretch) {
    onnx_value *outputs = kiln_allocate(stretch->outputs.count, sizeof *outputs);
    if (!outputs) return KILN_E_NOMEM;
    kiln_status status =
        (stretch->mode == ONNX_CAPTURED ? replay : evaluate)(run, stretch, outputs);
    for (size_t i = 0; i < stretch->outputs.count; i++)
        kiln_onnx_set(run, stretch->outputs.at[i], outputs[i]);
    forget(run, stretch->dying.at, stretch->dying.count);
    free(outputs);
    return status;
}

kiln_status kiln_onnx_run_graph(onnx_run *run, const onnx_graph *graph, const onnx_value *inputs,
                                onnx_value *outputs) {
    for (size_t i = 0; inputs && i < graph->proto->n_input; i++)
        kiln_onnx_set(run, graph->inputs[i], kiln_onnx_retain(inputs[i]));
    const onnx_stretches *stretches = &run->plan->graphs[graph->number];
    kiln_status status = KILN_OK;
    if (kiln_onnx_is_traced())
        status = kiln_onnx_evaluate(run, graph->order, graph->order_count);
    else
        for (size_t i = 0; i < stretches->count && status == KILN_OK; i++)
            status = run_stretch(run, &stretches->at[i]);
    if (status == KILN_OK) status = collect(run, graph->outputs, graph->output_count, outputs);
    for (int value = graph->first; value < graph->end; value++)
        if (run->values[value].tensor || run->values[value].sequence)
            kiln_onnx_set(run, value, (onnx_value){0});
    return status;
}
