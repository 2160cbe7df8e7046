/* Recording a function of tensors as one graph, and scheduling that graph once. */
#include "execute/capture.h"

#include "base/error.h"
#include "execute/guards.h"
#include "execute/memory.h"

#include <stdlib.h>

bool kiln_capturing(void) { return kiln_trace_current() != NULL; }

void kiln_capture_generalize(kiln_capture *capture) {
    if (capture) capture->is_general = true;
}

void kiln_capture_defer(kiln_capture *capture) {
    if (capture) capture->is_deferred = true;
}

kiln_status kiln_capture_compile(kiln_capture *const *captures, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (captures && !captures[i]) return kiln_earlier_failure();
        if (!captures || !captures[i]->has_ended)
            return kiln_fail(KILN_E_ARGUMENT, "jit: only a capture that has ended can be compiled");
    }
    const kiln_schedule **schedules = kiln_allocate(count, sizeof(kiln_schedule *));
    if (!schedules) return KILN_E_NOMEM;
    size_t waiting = 0;
    for (size_t i = 0; i < count; i++)
        if (captures[i]->is_deferred) schedules[waiting++] = &captures[i]->schedule;
    kiln_status status = kiln_schedules_compile(schedules, waiting);
    for (size_t i = 0; i < count && status == KILN_OK; i++) captures[i]->is_deferred = false;
    free((void *)schedules);
    return status;
}

static kiln_signature signature_of(const kiln_tensor *tensor) {
    return (kiln_signature){tensor->device, tensor->dtype, tensor->shape, tensor->packing};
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

static kiln_status list_roots(kiln_capture *capture, kiln_tensor *const *outputs, size_t count,
                              roots *all) {
    kiln_trace *trace = &capture->trace;
    KILN_TRY(check_tensors("output", outputs, count));
    for (size_t i = 0; i < count; i++)
        if (!kiln_trace_resolve(outputs[i])) return kiln_earlier_failure();
    size_t most = count + trace->guard_count + trace->input_count;
    all->tensors = kiln_allocate(most, sizeof(kiln_tensor *));
    all->items = kiln_allocate(most, sizeof(int));
    if (!all->tensors || !all->items) return KILN_E_NOMEM;
    for (size_t i = 0; i < count; i++) all->tensors[all->count++] = kiln_trace_resolve(outputs[i]);
    for (size_t i = 0; i < trace->guard_count; i++) {
        KILN_TRY(kiln_prepare_guard(&trace->guards[i], capture->is_exported));
        all->tensors[all->count++] = trace->guards[i].tensor;
    }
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
    capture->checks = kiln_allocate(trace->guard_count, sizeof *capture->checks);
    capture->constants = kiln_allocate(snapshot->input_count, sizeof(kiln_kept *));
    capture->draws = kiln_duplicate(snapshot->scalars, snapshot->scalar_count, sizeof(kiln_bits));
    if (!capture->inputs || !capture->outputs || !capture->checks || !capture->constants ||
        !capture->draws)
        return KILN_E_NOMEM;
    capture->input_count = trace->input_count;
    capture->output_count = output_count;
    capture->argument_count = snapshot->input_count;
    capture->scalar_count = snapshot->scalar_count;
    return KILN_OK;
}

static void describe_inputs(kiln_capture *capture) {
    const kiln_trace *trace = &capture->trace;
    for (size_t i = 0; i < trace->input_count; i++) {
        const kiln_trace_input *input = &trace->inputs[i];
        capture->inputs[i] = (kiln_captured_input){
            signature_of(input->original),
            input->used_directly ? kiln_retain(input->original) : NULL,
            .argument = -1,
            .result = -1,
            .is_stored_to = input->is_stored_to,
            .by_kernel = kiln_node_is_kernel_result(input->placeholder->node)};
    }
    for (size_t i = capture->passed_count; i-- > 0;)
        capture->inputs[capture->input_of[i]].passed_at = i;
}

/* Data that the function makes anew for each capture is kept once. */
static kiln_kept *keep_constant(kiln_buffer *buffer) {
    enum { FEWEST_BYTES = 1024 };
    if (buffer->bytes >= FEWEST_BYTES && !buffer->shared) return kiln_keep_contents(buffer);
    kiln_hash key = {0};
    kiln_make_unique(&key);
    return kiln_kept_add(key, buffer);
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
static kiln_status mark_inputs(kiln_capture *capture, kiln_snapshot *snapshot) {
    bool has_weights = snapshot->dag.has_weights = capture->passed_count;
    for (kiln_item *item = snapshot->dag.items;
         item < snapshot->dag.items + snapshot->dag.item_count; item++) {
        if (item->kind == KILN_NODE_BUFFER) {
            item->constant = has_weights && !item->shared;
            if (!(capture->constants[item->argument] =
                      keep_constant(snapshot->inputs[item->argument])))
                return kiln_earlier_failure();
        } else if (item->kind == KILN_NODE_PLACEHOLDER) {
            const kiln_trace_input *input = &capture->trace.inputs[item->node->scalar];
            capture->inputs[item->node->scalar].argument = item->argument;
            item->spare = is_written(input) && !input->first_node->packing;
            item->constant = has_weights && input->used_directly && !is_written(input) &&
                             !kiln_tensor_is_shared(input->original);
        }
    }
    return KILN_OK;
}

/* Exported code checks after its run, so there a guard is one more result. */
static void mark_checks(const kiln_capture *capture, kiln_dag *dag, const roots *all) {
    const kiln_trace *trace = &capture->trace;
    for (size_t i = 0; i < all->count; i++) dag->items[all->items[i]].wanted = false;
    for (size_t i = 0; i < all->count; i++) {
        size_t guard = i - capture->output_count;
        kiln_item *item = &dag->items[all->items[i]];
        *(guard < trace->guard_count && trace->guards[guard].message && !capture->is_exported
              ? &item->checked
              : &item->wanted) = true;
    }
}

static bool overwrites(const kiln_program *program, int argument) {
    for (size_t slot = 0; slot < program->slot_count; slot++) {
        if (program->slots[slot].input != argument) continue;
        for (size_t i = 0; i < program->step_count; i++)
            if (kiln_step_writes(&program->steps[i], (int)slot)) return true;
    }
    return false;
}

static int position_of(const kiln_capture *capture, const int *positions, int item) {
    return capture->is_exported ? item : positions[item];
}

static void describe_results(kiln_capture *capture, const roots *all) {
    const kiln_trace *trace = &capture->trace;
    const kiln_schedule *schedule = &capture->schedule;
    const int *item = all->items;
    for (size_t i = 0; i < capture->output_count; i++)
        capture->outputs[i] = (kiln_captured_output){
            signature_of(all->tensors[i]), position_of(capture, schedule->output_of, *item++)};
    for (size_t i = 0; i < trace->guard_count; i++) {
        const kiln_tensor *checked = trace->guards[i].tensor;
        capture->checks[i] = (kiln_captured_check){
            checked->node->operation.kind == KILN_NODE_PLACEHOLDER ? (int)checked->node->scalar
                                                                   : -1,
            position_of(capture, schedule->input_of, *item++), checked->dtype,
            (size_t)kiln_tensor_size(checked)};
    }
    for (size_t i = 0; i < trace->input_count; i++) {
        kiln_captured_input *input = &capture->inputs[i];
        bool is_read = schedule->program && input->argument >= 0;
        if (is_read) input->layout = schedule->layouts[input->argument];
        if (!is_written(&trace->inputs[i])) continue;
        input->result = position_of(capture, schedule->output_of, *item++);
        input->overwritten = is_read && overwrites(schedule->program, input->argument);
    }
}

static kiln_status begin_history(const kiln_capture *capture, kiln_history *history) {
    size_t count = 0;
    int64_t *sizes = kiln_allocate(capture->passed_count, KILN_MAX_RANK * sizeof *sizes);
    if (!sizes) return KILN_E_NOMEM;
    for (size_t i = 0; i < capture->passed_count; i++) {
        const kiln_shape *shape = &capture->inputs[capture->input_of[i]].signature.shape;
        for (int axis = 0; axis < shape->rank; axis++) sizes[count++] = shape->dims[axis];
    }
    kiln_status status = kiln_history_begin(history, sizes, count);
    free(sizes);
    return status;
}

/* Sizes that vary change some choices, so the first graph is scheduled again as later ones will be.
 */
static kiln_status start_history(kiln_capture *first) {
    if (!(first->history = kiln_history_create())) return KILN_E_NOMEM;
    KILN_TRY(begin_history(first, first->history));
    first->graph.dag.has_varying_sizes = true;
    kiln_status status = kiln_schedule_rehearse(&first->graph.dag, first->history);
    kiln_history_end(first->history);
    kiln_snapshot_free(&first->graph, NULL, NULL);
    return status;
}

kiln_status kiln_capture_follow(kiln_capture *capture, kiln_capture *earlier) {
    if (!capture || !earlier) return kiln_earlier_failure();
    if (capture->has_ended || !earlier->has_ended)
        return kiln_fail(KILN_E_ARGUMENT, "jit: a capture in progress follows one that has ended");
    if (earlier->original) earlier = earlier->original;
    pthread_mutex_lock(&earlier->weights_lock);
    kiln_status status = earlier->history ? KILN_OK : start_history(earlier);
    kiln_history_release(capture->history);
    capture->history = kiln_history_retain(earlier->history);
    pthread_mutex_unlock(&earlier->weights_lock);
    capture->is_general = true;
    return status;
}

/* The written inputs are the last roots. */
static int *list_successors(const kiln_capture *capture, const roots *all) {
    const kiln_trace *trace = &capture->trace;
    const kiln_dag *dag = &capture->graph.dag;
    int *successors = kiln_allocate(dag->item_count + trace->input_count, sizeof(int));
    if (!successors) return NULL;
    int *by_input = successors + dag->item_count;
    for (size_t i = trace->input_count, root = all->count; i-- > 0;)
        if (is_written(&trace->inputs[i])) by_input[i] = all->items[--root];
    for (size_t i = 0; i < dag->item_count; i++)
        if (dag->items[i].kind == KILN_NODE_PLACEHOLDER)
            successors[i] = by_input[dag->items[i].node->scalar];
    return successors;
}

static kiln_status schedule(kiln_capture *capture, const int *successors) {
    kiln_schedule_options options = {!capture->is_general, capture->history, capture->is_deferred,
                                     successors};
    capture->graph.dag.has_varying_sizes = !options.specialized;
    if (options.history) KILN_TRY(begin_history(capture, options.history));
    kiln_status status = kiln_schedule_make(&capture->graph, options, &capture->schedule);
    if (options.history) kiln_history_end(options.history);
    return status;
}

kiln_status kiln_capture_create_replays(kiln_capture *capture) {
    kiln_program *checks = capture->schedule.checks.program;
    if (checks && !(capture->check_replay = kiln_replay_create(checks)))
        return kiln_earlier_failure();
    capture->replay = kiln_replay_create(capture->schedule.program);
    return capture->replay ? KILN_OK : kiln_earlier_failure();
}

static kiln_status compile(kiln_capture *capture, const roots *all, size_t output_count) {
    kiln_snapshot *snapshot = &capture->graph;
    KILN_TRY(kiln_snapshot_take(snapshot, capture->trace.id, all->tensors, all->count, all->items));
    for (size_t i = 0; i < snapshot->dag.item_count && capture->is_exported; i++)
        if (snapshot->dag.items[i].kind == KILN_NODE_TRANSFER ||
            snapshot->dag.items[i].kind == KILN_NODE_COLLECTIVE)
            return kiln_fail(KILN_E_ARGUMENT, "export: the function moves data between devices");
    KILN_TRY(allocate_tables(capture, snapshot, output_count));
    describe_inputs(capture);
    KILN_TRY(check_inputs_disjoint(capture));
    KILN_TRY(mark_inputs(capture, snapshot));
    mark_checks(capture, &snapshot->dag, all);
    if (capture->is_exported) {
        describe_results(capture, all);
        return KILN_OK;
    }
    int *successors = list_successors(capture, all);
    kiln_status status = successors ? schedule(capture, successors) : KILN_E_NOMEM;
    free(successors);
    KILN_TRY(status);
    describe_results(capture, all);
    return kiln_capture_create_replays(capture);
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
    kiln_status status = list_roots(capture, outputs, count, &all);
    kiln_trace_end(&capture->trace);
    if (status == KILN_OK) status = compile(capture, &all, count);
    if (capture->history && !capture->is_exported) kiln_snapshot_free(&capture->graph, NULL, NULL);
    kiln_trace_release_tensors(&capture->trace);
    release_placeholders(capture);
    free((void *)all.tensors);
    free(all.items);
    capture->has_ended = status == KILN_OK && !capture->is_exported;
    return status;
}

void kiln_capture_free(kiln_capture *capture) {
    if (!capture || capture->borrowers--) return;
    kiln_replay_free(capture->replay);
    kiln_replay_free(capture->check_replay);
    kiln_replay_free(capture->foreign_replay);
    kiln_folded_free(&capture->schedule.setup, &capture->folded);
    for (size_t i = 0; i < capture->input_count; i++) {
        kiln_release(capture->inputs[i].fixed);
        kiln_packed_free(&capture->inputs[i].packed);
        if (capture->inputs[i].prepared) kiln_node_release(capture->inputs[i].prepared);
    }
    free(capture->inputs);
    pthread_mutex_destroy(&capture->weights_lock);
    if (capture->original) {
        kiln_capture_free(capture->original);
        free(capture);
        return;
    }
    kiln_trace_free(&capture->trace);
    kiln_schedule_release(&capture->schedule);
    kiln_snapshot_free(&capture->graph, NULL, NULL);
    kiln_history_release(capture->history);
    for (size_t i = 0; i < capture->argument_count; i++) kiln_kept_release(capture->constants[i]);
    release_placeholders(capture);
    free(capture->sharded_inputs);
    free(capture->sharded_outputs);
    free(capture->input_of);
    free(capture->outputs);
    free(capture->checks);
    free((void *)capture->constants);
    free(capture->draws);
    free(capture);
}
