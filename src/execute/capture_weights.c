/* A second capture of the same program, for other weights. */
#include "execute/capture.h"

#include "base/error.h"

#include <stdlib.h>

static kiln_status check_alike(kiln_tensor *const *weights, kiln_tensor *const *others,
                               size_t count) {
    for (size_t i = 0; i < count; i++) {
        const kiln_tensor *a = weights[i], *b = others[i];
        if (!a || !b) return kiln_earlier_failure();
        if (a->device != b->device || a->dtype != b->dtype || a->packing != b->packing ||
            !kiln_shape_equal(&a->shape, &b->shape) ||
            (a->composite && !kiln_same_partition(a->composite->count, &a->composite->partition,
                                                  &b->composite->partition)))
            return kiln_fail(KILN_E_ARGUMENT, "jit: weight %zu is not like the one it replaces", i);
    }
    return KILN_OK;
}

/* The search starts at `*next`, since weights are mostly listed in the order of their use. */
static kiln_tensor *replacement(kiln_tensor *fixed, kiln_tensor *const *weights,
                                kiln_tensor *const *others, size_t count, size_t *next) {
    for (size_t tried = 0; fixed && tried < count; tried++) {
        size_t i = (*next)++ % count;
        if (weights[i] == fixed) return others[i];
    }
    return fixed;
}

/* Takes no field that a replay or a later capture may be changing. */
static kiln_capture *borrow(kiln_capture *from) {
    kiln_capture *own = kiln_allocate(1, sizeof *own);
    if (!own) return NULL;
    *own = (kiln_capture){.original = from->original ? from->original : from,
                          .sharded_inputs = from->sharded_inputs,
                          .sharded_outputs = from->sharded_outputs,
                          .whole_input_count = from->whole_input_count,
                          .whole_output_count = from->whole_output_count,
                          .trace = from->trace,
                          .is_deferred = from->is_deferred,
                          .has_ended = true,
                          .input_of = from->input_of,
                          .passed_count = from->passed_count,
                          .output_count = from->output_count,
                          .inputs = kiln_allocate(from->input_count, sizeof *own->inputs),
                          .outputs = from->outputs,
                          .checks = from->checks,
                          .schedule = from->schedule,
                          .argument_count = from->argument_count,
                          .constants = from->constants,
                          .weights_lock = PTHREAD_MUTEX_INITIALIZER,
                          .draws = from->draws,
                          .scalar_count = from->scalar_count};
    own->original->borrowers++;
    return own;
}

static kiln_status replace_weights(kiln_capture *own, kiln_capture *from,
                                   kiln_tensor *const *weights, kiln_tensor *const *others,
                                   size_t count) {
    if (!own->inputs || !weights || !others) return KILN_E_NOMEM;
    bool is_written = false;
    pthread_mutex_lock(&from->weights_lock);
    for (size_t next = 0; own->input_count < from->input_count; own->input_count++) {
        kiln_captured_input *input = &own->inputs[own->input_count];
        *input = from->inputs[own->input_count];
        kiln_tensor *fixed = replacement(input->fixed, weights, others, count, &next);
        is_written |= fixed != input->fixed && input->result >= 0;
        input->fixed = kiln_retain(fixed);
        input->packed = (kiln_packed){0};
        input->prepared = NULL;
    }
    pthread_mutex_unlock(&from->weights_lock);
    return is_written ? kiln_fail(KILN_E_ARGUMENT, "jit: the function writes to a weight")
                      : kiln_capture_create_replays(own);
}

kiln_capture *kiln_capture_with_weights(kiln_capture *capture, kiln_tensor *const *weights,
                                        kiln_tensor *const *others, size_t count) {
    if (!capture) return NULL;
    if (!capture->has_ended || (count && (!weights || !others))) {
        kiln_fail(KILN_E_ARGUMENT, "jit: other weights need a capture that has ended, and lists");
        return NULL;
    }
    kiln_capture *own = check_alike(weights, others, count) == KILN_OK ? borrow(capture) : NULL;
    if (!own) return NULL;
    size_t parts = 0;
    kiln_tensor **old = kiln_list_parts(weights, count, &parts),
                **fresh = kiln_list_parts(others, count, &parts);
    kiln_status status = replace_weights(own, capture, old, fresh, parts);
    free((void *)old);
    free((void *)fresh);
    if (status == KILN_OK) return own;
    kiln_capture_free(own);
    return NULL;
}
