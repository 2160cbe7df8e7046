/* Replaying a capture in another framework's memory, and on its stream. */
#include <kiln/foreign.h>

#include "base/error.h"
#include "execute/in_place.h"
#include "execute/replay.h"
#include "graph/primitives.h"
#include "runtime/observe.h"

#include <stdlib.h>

_Static_assert((int)KILN_FOREIGN_ALIGNMENT == (int)KILN_VECTOR_ALIGNMENT, "kernels assume it");

static kiln_status check_device(const kiln_device *device) {
    if (device->driver && (device->driver->host_memory || device->driver->replay_on))
        return KILN_OK;
    return kiln_fail(KILN_E_UNAVAILABLE, "%.200s cannot work in foreign memory", device->name);
}

static kiln_status check_address(uint64_t address, size_t bytes) {
    if (!bytes || (address && address % KILN_FOREIGN_ALIGNMENT == 0)) return KILN_OK;
    return kiln_fail(KILN_E_ARGUMENT, "foreign memory is NULL, or not aligned to %d bytes",
                     KILN_FOREIGN_ALIGNMENT);
}

kiln_tensor *kiln_borrow_constant(kiln_device *device, kiln_dtype dtype, kiln_shape shape,
                                  uint64_t address) {
    if (!device || check_device(device) || kiln_shape_check("borrow_constant", &shape)) return NULL;
    if (!kiln_dtype_is_valid(dtype)) {
        kiln_fail(KILN_E_TYPE, "borrow_constant: %d is not a data type", (int)dtype);
        return NULL;
    }
    size_t bytes = (size_t)kiln_shape_size(&shape) * kiln_dtype_size(dtype);
    kiln_buffer *buffer = check_address(address, bytes)
                              ? NULL
                              : kiln_buffer_borrow(device, address, bytes, NULL, NULL);
    if (!buffer) return NULL;
    buffer->shared = false;
    buffer->read_only = true;
    kiln_tensor *tensor = kiln_graph_buffer(buffer, dtype, &shape);
    kiln_buffer_release(buffer);
    return tensor;
}

static kiln_status check_capture(const kiln_capture *capture) {
    if (!capture->has_ended || capture->sharded_inputs || capture->sharded_outputs)
        return kiln_fail(KILN_E_ARGUMENT,
                         "jit: a foreign call needs a capture that has ended, and is not sharded");
    for (const kiln_captured_input *input = capture->inputs;
         input < capture->inputs + capture->input_count; input++)
        if (input->fixed ? input->result >= 0 : input->signature.packing != 0)
            return kiln_fail(KILN_E_ARGUMENT, "jit: a foreign call cannot write to a weight, or "
                                              "pass a quantised tensor");
    const kiln_program *program = capture->schedule.program;
    for (size_t i = 1; i < program->slot_count; i++)
        if (program->slots[i].device != program->slots[0].device)
            return kiln_fail(KILN_E_ARGUMENT, "jit: a foreign call must keep to one device");
    return program->slot_count ? check_device(program->slots->device) : KILN_OK;
}

static kiln_status create_replay(kiln_capture *capture) {
    KILN_TRY(check_capture(capture));
    KILN_TRY(kiln_capture_compile(&capture, 1));
    kiln_program *program = kiln_program_in_place(capture);
    capture->foreign_replay = kiln_replay_create(program);
    kiln_program_release(program);
    return capture->foreign_replay ? KILN_OK : kiln_earlier_failure();
}

kiln_status kiln_capture_workspace(kiln_capture *capture, size_t *bytes) {
    if (!capture) return kiln_earlier_failure();
    pthread_mutex_lock(&capture->weights_lock);
    kiln_status status = capture->foreign_replay ? KILN_OK : create_replay(capture);
    pthread_mutex_unlock(&capture->weights_lock);
    if (status == KILN_OK && bytes) *bytes = kiln_replay_workspace(capture->foreign_replay);
    return status;
}

static kiln_status check_call(kiln_capture *capture, const kiln_foreign_call *call) {
    size_t workspace = 0;
    KILN_TRY(kiln_capture_workspace(capture, &workspace));
    if (!call || call->input_count != capture->passed_count ||
        call->output_count != capture->output_count || (call->input_count && !call->inputs) ||
        (call->output_count && !call->outputs))
        return kiln_fail(KILN_E_ARGUMENT, "jit: the call must have %zu inputs and %zu outputs",
                         capture->passed_count, capture->output_count);
    return check_address(call->workspace, workspace);
}

typedef struct foreign_run {
    kiln_run run;
    const kiln_foreign_call *call;
    kiln_device *device;
    kiln_buffer *memory; /* of each output, and then of each input */
    kiln_foreign_place place;
} foreign_run;

/* The buffer's one reference is never released. */
static kiln_status describe(const foreign_run *self, size_t position, uint64_t address,
                            const kiln_signature *signature) {
    self->memory[position] =
        (kiln_buffer){self->device, address, kiln_signature_bytes(signature), 1, true};
    return check_address(address, self->memory[position].bytes);
}

static kiln_status describe_memory(foreign_run *self) {
    const kiln_capture *capture = self->run.capture;
    for (size_t i = 0; i < capture->output_count; i++)
        KILN_TRY(describe(self, i, self->call->outputs[i], &capture->outputs[i].signature));
    for (size_t i = 0; i < capture->input_count; i++) {
        const kiln_captured_input *input = &capture->inputs[i];
        size_t position = capture->output_count + i;
        if (input->fixed) continue;
        KILN_TRY(describe(self, position, self->call->inputs[input->passed_at], &input->signature));
        if (input->argument >= 0)
            self->run.arguments[input->argument] = kiln_buffer_retain(&self->memory[position]);
    }
    return KILN_OK;
}

/* Whether Kiln's own queue has to work before the main program can. */
static bool has_work_first(kiln_capture *capture) {
    pthread_mutex_lock(&capture->weights_lock);
    bool has_work = !capture->is_prepared || capture->trace.guard_count;
    kiln_graph_lock();
    for (size_t i = 0; i < capture->input_count && !has_work; i++) {
        const kiln_captured_input *input = &capture->inputs[i];
        has_work = input->fixed &&
                   (input->fixed->node != input->prepared || kiln_node_is_shared(input->prepared));
    }
    kiln_graph_unlock();
    pthread_mutex_unlock(&capture->weights_lock);
    return has_work;
}

static void note_prepared(kiln_capture *capture) {
    pthread_mutex_lock(&capture->weights_lock);
    for (size_t i = 0; i < capture->input_count; i++) {
        kiln_captured_input *input = &capture->inputs[i];
        if (input->prepared) kiln_node_release(input->prepared);
        input->prepared = input->fixed ? kiln_tensor_node(input->fixed) : NULL;
    }
    capture->is_prepared = true;
    pthread_mutex_unlock(&capture->weights_lock);
}

static kiln_status prepare(foreign_run *self) {
    kiln_device *device = self->device;
    if (!self->place.stream || !has_work_first(self->run.capture))
        return kiln_run_prepare(&self->run);
    if (self->place.is_capturing)
        return kiln_fail(KILN_E_ARGUMENT, "jit: a CUDA graph cannot capture a call that packs "
                                          "weights or checks indices: make one call beforehand");
    KILN_TRY(device->driver->wait_for_stream(device->queue, self->place.stream));
    KILN_TRY(kiln_run_prepare(&self->run));
    KILN_TRY(kiln_synchronize(device));
    note_prepared(self->run.capture);
    return KILN_OK;
}

/* Launches are timed on Kiln's own queue, so a profile takes the work there. */
static kiln_status run_observed(const foreign_run *self) {
    const kiln_run *run = &self->run;
    KILN_TRY(self->device->driver->wait_for_stream(self->device->queue, self->place.stream));
    KILN_TRY(kiln_replay_run_foreign(run->capture->foreign_replay, run->arguments, run->keys,
                                     self->memory, (kiln_foreign_place){self->place.workspace}));
    return kiln_synchronize(self->device);
}

static kiln_status replay(foreign_run *self) {
    kiln_run *run = &self->run;
    kiln_capture *capture = run->capture;
    const kiln_driver *driver = self->device->driver;
    kiln_foreign_place *place = &self->place;
    if (driver->replay_on) {
        place->workspace = self->call->workspace;
        place->stream = self->call->stream ? self->call->stream : KILN_LEGACY_STREAM;
        place->is_capturing = driver->is_capturing(self->device->queue, place->stream);
    }
    KILN_TRY(describe_memory(self));
    kiln_random_keys(&capture->trace.random, (kiln_random_state){self->call->seed}, capture->draws,
                     capture->scalar_count, run->keys);
    KILN_TRY(prepare(self));
    if (place->stream && !place->is_capturing && kiln_launches_observed())
        return run_observed(self);
    KILN_TRY(kiln_replay_run_foreign(capture->foreign_replay, run->arguments, run->keys,
                                     self->memory, *place));
    /* So that Kiln does not reuse a packed weight's memory while the stream reads it. */
    return place->stream && !place->is_capturing
               ? driver->wait_for_stream(self->device->queue, place->stream)
               : KILN_OK;
}

kiln_status kiln_capture_replay_foreign(kiln_capture *capture, const kiln_foreign_call *call) {
    KILN_TRY(check_call(capture, call));
    const kiln_program *program = capture->schedule.program;
    if (!program->slot_count) return KILN_OK;
    foreign_run self = {
        .call = call,
        program->slots->device,
        kiln_allocate(capture->input_count + capture->output_count, sizeof(kiln_buffer))};
    kiln_status status = kiln_run_begin(&self.run, capture, NULL);
    if (status == KILN_OK) status = self.memory ? replay(&self) : KILN_E_NOMEM;
    kiln_run_end(&self.run);
    free(self.memory);
    return status;
}
