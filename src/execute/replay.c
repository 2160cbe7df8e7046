/* Running a capture on the present values of its inputs. */
#include "execute/replay.h"

#include "base/error.h"
#include "execute/evaluate.h"
#include "execute/guards.h"
#include "execute/memory.h"
#include "graph/random.h"

#include <stdlib.h>

static kiln_tensor *tensor_for(const kiln_captured_input *input, kiln_tensor *const *passed) {
    return input->fixed ? input->fixed : passed[input->passed_at];
}

/* Two names for one tensor matter only where it is written. */
static bool repeats_anew(const kiln_capture *capture, kiln_tensor *const *passed) {
    for (size_t i = 0; i < capture->input_count; i++)
        for (size_t k = 0; capture->inputs[i].result >= 0 && k < capture->input_count; k++)
            if (k != i &&
                tensor_for(&capture->inputs[i], passed) == tensor_for(&capture->inputs[k], passed))
                return true;
    return false;
}

bool kiln_capture_inputs_overlap(const kiln_capture *capture, kiln_tensor *const *passed) {
    for (size_t i = 0; i < capture->input_count; i++) {
        if (!capture->inputs[i].is_stored_to) continue;
        kiln_span stored = kiln_shared_span(tensor_for(&capture->inputs[i], passed));
        for (size_t k = 0; stored.bytes && k < capture->input_count; k++)
            if (k != i && kiln_spans_overlap(
                              stored, kiln_shared_span(tensor_for(&capture->inputs[k], passed))))
                return true;
    }
    return false;
}

bool kiln_capture_matches_parts(const kiln_capture *capture, kiln_tensor *const *inputs,
                                size_t count) {
    if (!capture->has_ended || count != capture->passed_count || (count && !inputs)) return false;
    for (size_t i = 0; i < count; i++) {
        const kiln_captured_input *input = &capture->inputs[capture->input_of[i]];
        const kiln_signature *wanted = &input->signature;
        const kiln_tensor *given = inputs[i];
        if (!given || given != tensor_for(input, inputs) || given->device != wanted->device ||
            given->dtype != wanted->dtype || !kiln_shape_equal(&given->shape, &wanted->shape))
            return false;
    }
    /* A write can change how even a fixed tensor is stored. */
    for (size_t i = 0; i < capture->input_count; i++)
        if (tensor_for(&capture->inputs[i], inputs)->packing !=
            capture->inputs[i].signature.packing)
            return false;
    return !repeats_anew(capture, inputs) && !kiln_capture_inputs_overlap(capture, inputs);
}

static kiln_status replace_with_copy(kiln_buffer **buffer, size_t bytes) {
    kiln_buffer *copy = kiln_buffer_duplicate(*buffer, bytes);
    kiln_buffer_release(*buffer);
    *buffer = copy;
    return copy ? KILN_OK : kiln_earlier_failure();
}

static kiln_status take_argument(kiln_run *self, const kiln_captured_input *input) {
    kiln_buffer **buffer = &self->arguments[input->argument];
    *buffer = kiln_stored_memory(tensor_for(input, self->passed), input->overwritten);
    if (!*buffer) return kiln_earlier_failure();
    bool must_keep = (*buffer)->read_only || ((*buffer)->shared && !input->by_kernel);
    if ((*buffer)->address % KILN_VECTOR_ALIGNMENT || (input->overwritten && must_keep))
        return replace_with_copy(buffer, kiln_signature_bytes(&input->signature));
    return KILN_OK;
}

/* Those that are only read come first, so that one which shares memory with them is copied. */
static kiln_status take_arguments(kiln_run *self) {
    const kiln_capture *capture = self->capture;
    for (int overwritten = 0; overwritten < 2; overwritten++)
        for (size_t i = 0; i < capture->input_count; i++) {
            const kiln_captured_input *input = &capture->inputs[i];
            if (input->argument >= 0 && input->overwritten == overwritten && !input->layout.rank &&
                (input->fixed || self->passed))
                KILN_TRY(take_argument(self, input));
        }
    for (size_t i = 0; i < capture->argument_count; i++)
        if (capture->constants[i])
            self->arguments[i] = kiln_buffer_retain(capture->constants[i]->buffer);
    return KILN_OK;
}

static kiln_status take_weights(kiln_run *self) {
    kiln_capture *capture = self->capture;
    for (size_t i = 0; i < capture->input_count; i++) {
        kiln_captured_input *input = &capture->inputs[i];
        if (!input->layout.rank) continue;
        KILN_TRY(kiln_pack_tensor(input->fixed, &input->layout, true, &input->packed));
        self->arguments[input->argument] = kiln_buffer_retain(input->packed.kept->buffer);
    }
    KILN_TRY(kiln_fold_weights(&capture->schedule.setup, self->arguments, &capture->folded));
    for (size_t i = 0; i < capture->schedule.setup.output_count; i++)
        self->arguments[capture->argument_count + i] =
            kiln_buffer_retain(capture->folded.outputs[i]->buffer);
    return KILN_OK;
}

static kiln_status check_input(const kiln_run *self, const kiln_captured_input *input,
                               const kiln_guard *guard) {
    const kiln_signature *type = &input->signature;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *x =
        input->fixed || self->passed
            ? tensor_for(input, self->passed)
            : kiln_graph_buffer(self->arguments[input->argument], type->dtype, &type->shape);
    kiln_status status =
        x ? kiln_check_tensor_range(x, guard->allowed, guard->message) : kiln_earlier_failure();
    kiln_scope_close(scope);
    return status;
}

/* Before the main program runs, so that a bad index leaves every tensor as it was. */
static kiln_status check_guards(const kiln_run *self) {
    const kiln_capture *capture = self->capture;
    kiln_buffer **outputs =
        self->arguments + capture->argument_count + capture->schedule.setup.output_count;
    if (capture->check_replay)
        KILN_TRY(kiln_replay_run(capture->check_replay, self->arguments, self->keys, outputs));
    for (size_t i = 0; i < capture->trace.guard_count; i++) {
        const kiln_guard *guard = &capture->trace.guards[i];
        const kiln_captured_check *check = &capture->checks[i];
        if (guard->message && check->input >= 0)
            KILN_TRY(check_input(self, &capture->inputs[check->input], guard));
        else if (guard->message)
            KILN_TRY(kiln_check_buffer_range(self->arguments[check->position], check->dtype,
                                             check->count, guard->allowed, guard->message));
    }
    return KILN_OK;
}

/* A result that is an input's shared memory would change behind its tensor's back. */
static kiln_node *node_for(const kiln_run *self, int result, const kiln_signature *signature) {
    kiln_buffer *buffer = kiln_buffer_retain(self->results[result]);
    if (buffer->shared && replace_with_copy(&buffer, kiln_signature_bytes(signature)) != KILN_OK)
        return NULL;
    kiln_node *node = kiln_node_of_buffer(buffer, signature->dtype, &signature->shape);
    kiln_buffer_release(buffer);
    return node;
}

static kiln_status write_back(const kiln_run *self, const kiln_captured_input *input) {
    kiln_tensor *tensor = tensor_for(input, self->passed);
    kiln_buffer *result = self->results[input->result];
    if (input->by_kernel) {
        kiln_buffer *own = kiln_tensor_memory(tensor, false);
        if (!own) return kiln_earlier_failure();
        bool is_in_place = own == result, is_shared = own->shared && !own->read_only;
        kiln_buffer_release(own);
        if (is_in_place) return KILN_OK;
        if (is_shared) {
            if (!(own = kiln_tensor_memory(tensor, true))) return kiln_earlier_failure();
            kiln_status status =
                kiln_buffer_copy(own, 0, result, 0, kiln_signature_bytes(&input->signature));
            kiln_buffer_release(own);
            return status;
        }
    }
    return kiln_tensor_set_node(tensor, node_for(self, input->result, &input->signature));
}

kiln_status kiln_run_prepare(kiln_run *self) {
    kiln_capture *capture = self->capture;
    if (capture->is_deferred) KILN_TRY(kiln_capture_compile(&capture, 1));
    KILN_TRY(take_arguments(self));
    pthread_mutex_lock(&capture->weights_lock);
    kiln_status status = take_weights(self);
    pthread_mutex_unlock(&capture->weights_lock);
    KILN_TRY(status);
    return check_guards(self);
}

static kiln_status replay(kiln_run *self, kiln_tensor **outputs) {
    kiln_capture *capture = self->capture;
    kiln_random_replay(&capture->trace.random, capture->draws, capture->scalar_count, self->keys);
    KILN_TRY(kiln_run_prepare(self));
    KILN_TRY(kiln_replay_run(capture->replay, self->arguments, self->keys, self->results));
    KILN_TRY(kiln_await_shared(self->arguments, capture->argument_count));
    for (size_t i = 0; i < capture->input_count; i++)
        if (capture->inputs[i].result >= 0) KILN_TRY(write_back(self, &capture->inputs[i]));
    for (size_t i = 0; i < capture->output_count; i++) {
        const kiln_captured_output *output = &capture->outputs[i];
        if ((outputs[i] = kiln_tensor_create(node_for(self, output->result, &output->signature))))
            continue;
        while (i-- > 0) kiln_release(outputs[i]);
        return kiln_earlier_failure();
    }
    return kiln_give_to_scope(outputs, capture->output_count);
}

static size_t buffer_count(const kiln_capture *capture) {
    return kiln_capture_buffer_count(capture) + capture->schedule.output_count;
}

kiln_status kiln_run_begin(kiln_run *self, kiln_capture *capture, kiln_tensor *const *passed) {
    *self = (kiln_run){capture, passed,
                       .keys = kiln_allocate(capture->scalar_count + buffer_count(capture), 8)};
    if (!self->keys) return KILN_E_NOMEM;
    self->arguments = (kiln_buffer **)(self->keys + capture->scalar_count);
    self->results = self->arguments + kiln_capture_buffer_count(capture);
    return KILN_OK;
}

void kiln_run_end(kiln_run *self) {
    for (size_t i = 0; self->keys && i < buffer_count(self->capture); i++)
        kiln_buffer_release(self->arguments[i]);
    free(self->keys);
}

kiln_status kiln_capture_replay_parts(kiln_capture *capture, kiln_tensor *const *inputs,
                                      kiln_tensor **outputs) {
    kiln_run self;
    kiln_status status = kiln_run_begin(&self, capture, inputs);
    if (status == KILN_OK) status = replay(&self, outputs);
    kiln_run_end(&self);
    for (size_t i = 0; status != KILN_OK && i < capture->output_count; i++) outputs[i] = NULL;
    return status;
}
