/* Recording a function of tensors as one graph, and scheduling that graph once. */
#include "execute/capture.h"

#include "base/error.h"
#include "execute/memory.h"
#include "schedule/constants.h"
#include "transform/layouts.h"

#include <stdlib.h>

bool kiln_capturing(void) { return kiln_trace_current() != NULL; }

void kiln_capture_generalize(kiln_capture *capture) {
    if (capture) capture->is_general = true;
}

static kiln_signature signature_of(const kiln_tensor *tensor) {
    return (kiln_signature){tensor->device, tensor->dtype, tensor->shape};
}

static kiln_status check_tensors(const char *what, kiln_tensor *const *tensors, size_t count) {
    if (count && !tensors) return kiln_fail(KILN_E_ARGUMENT, "jit: the %ss are NULL", what);
    for (size_t i = 0; i < count; i++) {
        if (!tensors[i]) return kiln_earlier_failure();
        if (!tensors[i]->device)
            return kiln_fail(KILN_E_ARGUMENT, "jit: %s %zu is a scalar with no device", what, i);
    }
    return KILN_OK;
}

kiln_status kiln_capture_begin_parts(kiln_capture *capture, kiln_tensor *const *inputs,
                                     size_t count, kiln_tensor **placeholders) {
    KILN_TRY(check_tensors("input", inputs, count));
    if (count && !placeholders) return kiln_fail(KILN_E_ARGUMENT, "jit: `placeholders` is NULL");
    if (!(capture->input_of = kiln_allocate(count, sizeof(size_t)))) return KILN_E_NOMEM;
    capture->passed_count = count;
    kiln_trace_begin(&capture->trace);
    for (size_t i = 0; i < count; i++) {
        const kiln_trace_input *input = kiln_trace_input_for(&capture->trace, inputs[i]);
        if (!input) return kiln_earlier_failure();
        capture->input_of[i] = (size_t)(input - capture->trace.inputs);
        placeholders[i] = input->placeholder;
    }
    return KILN_OK;
}

kiln_status kiln_capture_add_parts(kiln_capture *capture, kiln_tensor *const *inputs,
                                   size_t count) {
    KILN_TRY(check_tensors("input", inputs, count));
    size_t capacity = capture->passed_count;
    if (!KILN_RESERVE(capture->input_of, capacity, capacity + count)) return KILN_E_NOMEM;
    for (size_t i = 0; i < count; i++) {
        kiln_trace_input *input = kiln_trace_input_for(&capture->trace, inputs[i]);
        if (!input) return kiln_earlier_failure();
        input->is_added = true;
        input->used_directly = false;
        capture->input_of[capture->passed_count++] = (size_t)(input - capture->trace.inputs);
    }
    return KILN_OK;
}

static bool is_written(const kiln_trace_input *input) {
    return input->placeholder->node != input->first_node;
}

/* All that a replay computes: the outputs, then the guards, then the inputs that were written. */
typedef struct roots {
    kiln_tensor **tensors;
    int *items;
    size_t count;
} roots;

static kiln_status list_roots(kiln_trace *trace, kiln_tensor *const *outputs, size_t count,
                              roots *all) {
    KILN_TRY(check_tensors("output", outputs, count));
    for (size_t i = 0; i < count; i++)
        if (!kiln_trace_resolve(outputs[i])) return kiln_earlier_failure();
    size_t most = count + trace->guard_count + trace->input_count;
    all->tensors = kiln_allocate(most, sizeof(kiln_tensor *));
    all->items = kiln_allocate(most, sizeof(int));
    if (!all->tensors || !all->items) return KILN_E_NOMEM;
    for (size_t i = 0; i < count; i++) all->tensors[all->count++] = kiln_trace_resolve(outputs[i]);
    for (size_t i = 0; i < trace->guard_count; i++)
        all->tensors[all->count++] = trace->guards[i].holds;
    for (size_t i = 0; i < trace->input_count; i++)
        if (is_written(&trace->inputs[i]))
            all->tensors[all->count++] = trace->inputs[i].placeholder;
    return KILN_OK;
}

static kiln_status allocate_tables(kiln_capture *capture, const kiln_snapshot *snapshot,
                                   size_t output_count) {
    const kiln_trace *trace = &capture->trace;
    capture->inputs = kiln_allocate(trace->input_count, sizeof *capture->inputs);
    capture->outputs = kiln_allocate(output_count, sizeof *capture->outputs);
    capture->guard_results = kiln_allocate(trace->guard_count, sizeof(int));
    capture->constants = kiln_allocate(snapshot->input_count, sizeof(kiln_buffer *));
    capture->draws = kiln_duplicate(snapshot->scalars, snapshot->scalar_count, sizeof(kiln_bits));
    if (!capture->inputs || !capture->outputs || !capture->guard_results || !capture->constants ||
        !capture->draws)
        return KILN_E_NOMEM;
    capture->input_count = trace->input_count;
    capture->output_count = output_count;
    capture->argument_count = snapshot->input_count;
    capture->scalar_count = snapshot->scalar_count;
    return KILN_OK;
}

/* A written input may be overwritten, unless a guard could yet call the write off. */
static void describe_inputs(kiln_capture *capture, kiln_snapshot *snapshot) {
    const kiln_trace *trace = &capture->trace;
    for (size_t i = 0; i < trace->input_count; i++) {
        const kiln_trace_input *input = &trace->inputs[i];
        capture->inputs[i] = (kiln_captured_input){
            signature_of(input->original),
            input->used_directly ? kiln_retain(input->original) : NULL,
            .argument = -1,
            .result = -1,
            .is_stored_to = input->is_stored_to,
            .by_kernel = input->placeholder->node->operation.kind == KILN_NODE_RESULT};
    }
    for (size_t i = capture->passed_count; i-- > 0;)
        capture->inputs[capture->input_of[i]].passed_at = i;
    for (size_t i = 0; i < snapshot->item_count; i++) {
        kiln_item *item = &snapshot->items[i];
        if (item->kind == KILN_NODE_BUFFER)
            capture->constants[item->argument] =
                kiln_buffer_retain(snapshot->inputs[item->argument]);
        if (item->kind != KILN_NODE_PLACEHOLDER) continue;
        capture->inputs[item->node->scalar].argument = item->argument;
        item->spare = !trace->guard_count && is_written(&trace->inputs[item->node->scalar]);
    }
}

static kiln_status check_inputs_disjoint(const kiln_capture *capture) {
    kiln_tensor **passed = kiln_allocate(capture->passed_count, sizeof(kiln_tensor *));
    if (!passed) return KILN_E_NOMEM;
    for (size_t i = 0; i < capture->passed_count; i++)
        passed[i] = capture->trace.inputs[capture->input_of[i]].original;
    bool overlap = kiln_capture_inputs_overlap(capture, passed);
    free((void *)passed);
    return overlap ? kiln_fail(KILN_E_UNAVAILABLE,
                               "jit: a kernel stores to memory that another tensor of the function "
                               "overlaps, so the function cannot be captured")
                   : KILN_OK;
}

/* Weights are what the function reaches by itself and only reads. One without arguments is given
 * its data in that way, so it has none. */
static kiln_status prepare_weights(kiln_capture *capture, kiln_snapshot *snapshot) {
    if (!capture->passed_count) return KILN_OK;
    for (size_t i = 0; i < snapshot->item_count; i++) {
        kiln_item *item = &snapshot->items[i];
        item->constant = item->kind == KILN_NODE_BUFFER && !item->shared;
        if (item->kind != KILN_NODE_PLACEHOLDER) continue;
        const kiln_trace_input *input = &capture->trace.inputs[item->node->scalar];
        item->constant =
            input->used_directly && !is_written(input) && !kiln_tensor_is_shared(input->original);
    }
    kiln_mark_constants(snapshot);
    KILN_TRY(kiln_choose_layouts(snapshot));
    for (size_t i = 0; i < snapshot->item_count; i++)
        if (snapshot->items[i].kind == KILN_NODE_PLACEHOLDER)
            capture->inputs[snapshot->items[i].node->scalar].layout = snapshot->layouts[i];
    return KILN_OK;
}

static bool overwrites(const kiln_program *program, int argument) {
    for (size_t slot = 0; slot < program->slot_count; slot++) {
        if (program->slots[slot].input != argument) continue;
        for (size_t i = 0; i < program->step_count; i++)
            if (kiln_step_writes(&program->steps[i], (int)slot)) return true;
    }
    return false;
}

static void describe_results(kiln_capture *capture, const roots *all) {
    const kiln_trace *trace = &capture->trace;
    const int *output_of = capture->schedule.output_of, *item = all->items;
    for (size_t i = 0; i < capture->output_count; i++)
        capture->outputs[i] =
            (kiln_captured_output){signature_of(all->tensors[i]), output_of[*item++]};
    for (size_t i = 0; i < trace->guard_count; i++) capture->guard_results[i] = output_of[*item++];
    for (size_t i = 0; i < trace->input_count; i++) {
        kiln_captured_input *input = &capture->inputs[i];
        if (!is_written(&trace->inputs[i])) continue;
        input->result = output_of[*item++];
        input->overwritten =
            input->argument >= 0 && overwrites(capture->schedule.program, input->argument);
    }
}

static kiln_status compile(kiln_capture *capture, kiln_snapshot *snapshot, const roots *all,
                           size_t output_count) {
    KILN_TRY(kiln_snapshot_take(snapshot, capture->trace.id, all->tensors, all->count, all->items));
    snapshot->target = capture->target;
    snapshot->has_fixed_sizes = !capture->is_general || capture->target;
    for (size_t i = 0; i < snapshot->item_count && capture->target; i++)
        if (snapshot->items[i].kind == KILN_NODE_TRANSFER ||
            snapshot->items[i].kind == KILN_NODE_COLLECTIVE)
            return kiln_fail(KILN_E_ARGUMENT, "export: the function moves data between devices");
    KILN_TRY(allocate_tables(capture, snapshot, output_count));
    describe_inputs(capture, snapshot);
    KILN_TRY(check_inputs_disjoint(capture));
    KILN_TRY(prepare_weights(capture, snapshot));
    KILN_TRY(kiln_schedule_make(snapshot, &capture->schedule));
    describe_results(capture, all);
    if (capture->target) return KILN_OK;
    capture->kept = kiln_allocate(kiln_capture_buffer_count(capture), sizeof(kiln_buffer *));
    if (!capture->kept) return KILN_E_NOMEM;
    capture->replay = kiln_replay_create(capture->schedule.program);
    return capture->replay ? KILN_OK : kiln_earlier_failure();
}

static void release_placeholders(kiln_capture *capture) {
    for (size_t i = 0; capture->sharded_inputs && i < capture->whole_input_count; i++) {
        kiln_release(capture->sharded_inputs[i].placeholder);
        capture->sharded_inputs[i].placeholder = NULL;
    }
}

kiln_status kiln_capture_end_parts(kiln_capture *capture, kiln_tensor *const *outputs,
                                   size_t count) {
    roots all = {0};
    kiln_snapshot snapshot = {0};
    kiln_status status = list_roots(&capture->trace, outputs, count, &all);
    kiln_trace_end(&capture->trace);
    if (status == KILN_OK) status = compile(capture, &snapshot, &all, count);
    kiln_snapshot_free(&snapshot, NULL, NULL);
    kiln_trace_release_tensors(&capture->trace);
    release_placeholders(capture);
    free((void *)all.tensors);
    free(all.items);
    capture->has_ended = status == KILN_OK && !capture->target;
    return status;
}

void kiln_capture_free(kiln_capture *capture) {
    if (!capture) return;
    kiln_trace_free(&capture->trace);
    kiln_replay_free(capture->replay);
    kiln_program_release(capture->schedule.program);
    kiln_program_release(capture->schedule.setup);
    for (size_t i = 0; i < capture->input_count; i++) {
        kiln_release(capture->inputs[i].fixed);
        kiln_packed_free(&capture->inputs[i].packed);
    }
    for (size_t i = 0; capture->kept && i < kiln_capture_buffer_count(capture); i++)
        kiln_buffer_release(capture->kept[i]);
    free((void *)capture->kept);
    pthread_mutex_destroy(&capture->weights_lock);
    for (size_t i = 0; i < capture->argument_count; i++) kiln_buffer_release(capture->constants[i]);
    release_placeholders(capture);
    free(capture->sharded_inputs);
    free(capture->sharded_outputs);
    free(capture->input_of);
    free(capture->inputs);
    free(capture->outputs);
    free(capture->guard_results);
    free((void *)capture->constants);
    free(capture->draws);
    free(capture);
}
