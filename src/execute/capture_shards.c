/* The public entries of a capture. A sharded tensor goes in and comes out as its parts. */
#include "execute/capture.h"

#include "base/error.h"
#include "graph/tape.h"

#include <stdlib.h>

/* Appends to the `known` arrangements. `*all` stays NULL as long as no tensor is sharded. */
static kiln_status describe(kiln_tensor *const *tensors, size_t count, size_t known,
                            kiln_arrangement **all) {
    if (!tensors || !(*all || kiln_any_composite(tensors, count))) return KILN_OK;
    kiln_arrangement *longer = kiln_allocate(known + count, sizeof *longer);
    if (!longer) return KILN_E_NOMEM;
    for (size_t i = 0; *all && i < known; i++) longer[i] = (*all)[i];
    for (size_t i = 0; i < count; i++)
        if (tensors[i] && tensors[i]->composite)
            longer[known + i] =
                (kiln_arrangement){tensors[i]->device, tensors[i]->shape, *tensors[i]->composite};
    free(*all);
    *all = longer;
    return KILN_OK;
}

/* The results belong to the current scope. */
static kiln_status reassemble(const kiln_arrangement *all, size_t count, kiln_tensor *const *parts,
                              kiln_tensor **tensors) {
    for (size_t t = 0; t < count; t++) {
        if (!all[t].device) {
            tensors[t] = *parts++;
            continue;
        }
        kiln_composite own = all[t].composite;
        own.repeats = 0;
        KILN_EACH_PART(i, &own) own.parts[i] = *parts++;
        if (!(tensors[t] = kiln_composite_tensor(all[t].device, &all[t].shape, &own)))
            return kiln_earlier_failure();
    }
    return KILN_OK;
}

static kiln_status begin(kiln_capture *capture, kiln_tensor *const *inputs, size_t count,
                         kiln_tensor **placeholders) {
    capture->whole_input_count = count;
    KILN_TRY(describe(inputs, count, 0, &capture->sharded_inputs));
    if (!capture->sharded_inputs || !placeholders)
        return kiln_capture_begin_parts(capture, inputs, count, placeholders);
    size_t part_count;
    kiln_tensor **parts = kiln_list_parts(inputs, count, &part_count);
    kiln_scope scope = kiln_scope_open();
    kiln_status status =
        parts ? kiln_capture_begin_parts(capture, parts, part_count, parts) : KILN_E_NOMEM;
    if (status == KILN_OK) status = reassemble(capture->sharded_inputs, count, parts, placeholders);
    for (size_t t = 0; t < count && status == KILN_OK; t++)
        if (placeholders[t]->composite)
            capture->sharded_inputs[t].placeholder = kiln_retain(placeholders[t]);
    kiln_scope_close(scope);
    free((void *)parts);
    return status;
}

kiln_capture *kiln_capture_begin(kiln_tensor *const *inputs, size_t count,
                                 kiln_tensor **placeholders) {
    if (kiln_capturing() || kiln_tape_current()) {
        kiln_fail(KILN_E_ARGUMENT, "jit: this thread is %s already",
                  kiln_capturing() ? "capturing" : "tracing for a gradient");
        return NULL;
    }
    kiln_capture *capture = kiln_allocate(1, sizeof *capture);
    if (capture) pthread_mutex_init(&capture->weights_lock, NULL);
    if (!capture || begin(capture, inputs, count, placeholders) == KILN_OK) return capture;
    kiln_capture_free(capture);
    return NULL;
}

static kiln_status check_is_current(const kiln_capture *capture) {
    if (!capture) return kiln_earlier_failure();
    if (kiln_trace_current() == &capture->trace) return KILN_OK;
    return kiln_fail(KILN_E_ARGUMENT, "jit: this thread is not making that capture");
}

kiln_status kiln_capture_add_inputs(kiln_capture *capture, kiln_tensor *const *inputs,
                                    size_t count) {
    KILN_TRY(check_is_current(capture));
    if (count && !inputs) return kiln_fail(KILN_E_ARGUMENT, "jit: the inputs are NULL");
    KILN_TRY(describe(inputs, count, capture->whole_input_count, &capture->sharded_inputs));
    capture->whole_input_count += count;
    kiln_tensor **parts = kiln_list_parts(inputs, count, &count);
    kiln_status status = parts ? kiln_capture_add_parts(capture, parts, count) : KILN_E_NOMEM;
    free((void *)parts);
    return status;
}

kiln_status kiln_capture_end(kiln_capture *capture, kiln_tensor *const *outputs, size_t count) {
    KILN_TRY(check_is_current(capture));
    capture->whole_output_count = count;
    KILN_TRY(describe(outputs, count, 0, &capture->sharded_outputs));
    if (!capture->sharded_outputs) return kiln_capture_end_parts(capture, outputs, count);
    kiln_tensor **parts = kiln_list_parts(outputs, count, &count);
    kiln_status status = parts ? kiln_capture_end_parts(capture, parts, count) : KILN_E_NOMEM;
    free((void *)parts);
    return status;
}

static bool is_arranged_alike(const kiln_capture *capture, kiln_tensor *const *inputs,
                              size_t count) {
    if (count != capture->whole_input_count || (count && !inputs)) return false;
    for (size_t t = 0; t < count; t++) {
        const kiln_arrangement *wanted =
            capture->sharded_inputs ? &capture->sharded_inputs[t] : NULL;
        const kiln_tensor *given = inputs[t];
        if (!given || (given->composite ? given->device : NULL) != (wanted ? wanted->device : NULL))
            return false;
        if (given->composite &&
            !(kiln_shape_equal(&given->shape, &wanted->shape) &&
              kiln_same_partition(given->composite->count, &given->composite->partition,
                                  &wanted->composite.partition)))
            return false;
    }
    return true;
}

bool kiln_capture_matches(const kiln_capture *capture, kiln_tensor *const *inputs, size_t count) {
    if (!capture || capture->trace.precision != kiln_default_precision() ||
        !is_arranged_alike(capture, inputs, count))
        return false;
    if (!capture->sharded_inputs) return kiln_capture_matches_parts(capture, inputs, count);
    kiln_tensor **parts = kiln_list_parts(inputs, count, &count);
    bool matches = parts && kiln_capture_matches_parts(capture, parts, count);
    free((void *)parts);
    return matches;
}

/* The parts are released with a scope of their own, so the outputs are kept across its end. */
static kiln_status replay_into_shards(kiln_capture *capture, kiln_tensor *const *inputs,
                                      kiln_tensor **outputs) {
    kiln_tensor **parts = kiln_allocate(capture->output_count, sizeof *parts);
    size_t whole = capture->whole_output_count;
    kiln_scope scope = kiln_scope_open();
    kiln_status status = parts ? kiln_capture_replay_parts(capture, inputs, parts) : KILN_E_NOMEM;
    if (status == KILN_OK) status = reassemble(capture->sharded_outputs, whole, parts, outputs);
    for (size_t t = 0; t < whole; t++)
        outputs[t] = status == KILN_OK ? kiln_retain(outputs[t]) : NULL;
    kiln_scope_close(scope);
    free((void *)parts);
    return status == KILN_OK ? kiln_give_to_scope(outputs, whole) : status;
}

kiln_status kiln_capture_replay(kiln_capture *capture, kiln_tensor *const *inputs, size_t count,
                                kiln_tensor **outputs) {
    if (!capture) return kiln_earlier_failure();
    for (size_t i = 0; i < count && inputs; i++)
        if (!inputs[i]) return kiln_earlier_failure();
    if (kiln_capturing())
        return kiln_fail(KILN_E_ARGUMENT, "jit: a replay cannot be part of another capture");
    if (kiln_tape_current())
        return kiln_fail(KILN_E_ARGUMENT, "grad: a replay has no gradient: call its function");
    if (!kiln_capture_matches(capture, inputs, count))
        return kiln_fail(KILN_E_ARGUMENT, "jit: the inputs are not like those that were captured");
    if (capture->output_count && !outputs)
        return kiln_fail(KILN_E_ARGUMENT, "jit: the outputs are NULL");
    kiln_tensor **parts = capture->sharded_inputs ? kiln_list_parts(inputs, count, &count) : NULL;
    if (capture->sharded_inputs && !parts) return KILN_E_NOMEM;
    kiln_status status =
        (capture->sharded_outputs ? replay_into_shards : kiln_capture_replay_parts)(
            capture, parts ? parts : inputs, outputs);
    free((void *)parts);
    return status;
}
