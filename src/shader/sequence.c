/* A sequence is a program whose inputs are its tensors, replayed as one recording of
 * the driver's. */
#include "execute/calls.h"
#include "shader/shader.h"

#include <kiln/jit.h>

#include "base/error.h"
#include "execute/memory.h"
#include "graph/tape.h"
#include "runtime/program.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct member {
    kiln_tensor *tensor;
    bool written;
} member;

typedef struct recording {
    kiln_program *program;
    kiln_replay *replay; /* from its first run on */
    member *members;     /* one for each slot */
    kiln_buffer **buffers;
    size_t member_capacity, buffer_capacity;
    bool has_run;
} recording;

struct kiln_sequence {
    kiln_device *device;
    pthread_mutex_t lock;
    recording current;
};

kiln_sequence *kiln_sequence_create(kiln_device *device) {
    kiln_sequence made = {device, PTHREAD_MUTEX_INITIALIZER};
    return device ? kiln_duplicate(&made, 1, sizeof made) : NULL;
}

static void clear_recording(recording *self) {
    kiln_replay_free(self->replay);
    for (size_t i = 0; self->program && i < self->program->slot_count; i++)
        kiln_release(self->members[i].tensor);
    kiln_program_release(self->program);
    free(self->members);
    free(self->buffers);
    *self = (recording){0};
}

void kiln_sequence_clear(kiln_sequence *sequence) {
    if (!sequence) return;
    pthread_mutex_lock(&sequence->lock);
    clear_recording(&sequence->current);
    pthread_mutex_unlock(&sequence->lock);
}

void kiln_sequence_free(kiln_sequence *sequence) {
    kiln_sequence_clear(sequence);
    free(sequence);
}

static int slot_of(recording *self, kiln_tensor *tensor) {
    kiln_program *program = self->program;
    size_t count = program->slot_count;
    for (size_t i = 0; i < count; i++)
        if (self->members[i].tensor == tensor) return (int)i;
    if (!KILN_RESERVE(self->members, self->member_capacity, count + 1) ||
        !KILN_RESERVE(self->buffers, self->buffer_capacity, count + 1) ||
        kiln_program_add_slot(program, kiln_tensor_device(tensor), KILN_U8, 0) < 0)
        return -1;
    self->members[count] = (member){kiln_retain(tensor)};
    return program->slots[count].input = (int)count;
}

static kiln_status append(recording *self, kiln_executable *executable,
                          const kiln_call_argument *arguments, const int64_t groups[3]) {
    if (self->has_run) clear_recording(self);
    if (!self->program && !(self->program = kiln_program_create())) return KILN_E_NOMEM;
    int count;
    const kiln_param *params = kiln_executable_params(executable, &count);
    kiln_binding bindings[KILN_MAX_PARAMS];
    for (int i = 0; i < count; i++) {
        bindings[i] = (kiln_binding){KILN_BIND_LITERAL, arguments[i].scalar};
        if (!params[i].is_buffer) continue;
        int slot = slot_of(self, arguments[i].tensor);
        if (slot < 0) return KILN_E_NOMEM;
        self->members[slot].written |= params[i].written;
        bindings[i] = (kiln_binding){KILN_BIND_SLOT, (uint64_t)slot};
    }
    return kiln_program_add_step(
        self->program, &(kiln_step){executable, bindings, {groups[0], groups[1], groups[2]}});
}

kiln_status kiln_sequence_dispatch(kiln_sequence *sequence, kiln_shader *shader,
                                   const kiln_dispatch *dispatch) {
    if (!sequence) return kiln_earlier_failure();
    if (shader && shader->device != sequence->device)
        return kiln_fail(KILN_E_ARGUMENT, "the shader is on %s, but the sequence is on %s",
                         shader->device->name, sequence->device->name);
    kiln_call_argument arguments[KILN_MAX_PARAMS];
    KILN_TRY(kiln_shader_arguments(shader, dispatch, arguments));
    pthread_mutex_lock(&sequence->lock);
    kiln_status status =
        append(&sequence->current, shader->executable, arguments, dispatch->groups);
    pthread_mutex_unlock(&sequence->lock);
    return status;
}

/* Inside kiln_jit or kiln_grad each dispatch joins the trace. */
static kiln_status capture(const recording *self) {
    for (const kiln_step *step = self->program->steps;
         step < self->program->steps + self->program->step_count; step++) {
        int count;
        kiln_executable_params(step->executable, &count);
        kiln_call_argument arguments[KILN_MAX_PARAMS];
        for (int i = 0; i < count; i++) {
            uint64_t value = step->bindings[i].value;
            arguments[i] = step->bindings[i].kind == KILN_BIND_SLOT
                               ? (kiln_call_argument){self->members[value].tensor}
                               : (kiln_call_argument){.scalar = value};
        }
        KILN_TRY(kiln_launch_on_tensors(step->executable, arguments, step->grid, step->work));
    }
    return KILN_OK;
}

/* Written tensors come first, since copy-on-write can move their memory. */
static kiln_status acquire_buffers(recording *self) {
    for (int written = 1; written >= 0; written--)
        for (size_t i = 0; i < self->program->slot_count; i++) {
            if (self->members[i].written != written) continue;
            if (!(self->buffers[i] = kiln_tensor_memory(self->members[i].tensor, written)))
                return kiln_earlier_failure();
            if (written && self->buffers[i]->read_only)
                return kiln_fail(KILN_E_ARGUMENT,
                                 "a shader stores to a tensor whose memory is read-only");
        }
    return KILN_OK;
}

static kiln_status run(recording *self) {
    if (!self->program) return KILN_OK;
    self->has_run = true;
    if (kiln_capturing() || kiln_tape_current()) return capture(self);
    if (!self->replay) {
        KILN_TRY(kiln_program_finish(self->program));
        if (!(self->replay = kiln_replay_create(self->program))) return KILN_E_NOMEM;
    }
    for (size_t i = 0; i < self->program->slot_count; i++) self->buffers[i] = NULL;
    kiln_status status = acquire_buffers(self);
    if (status == KILN_OK) status = kiln_replay_run(self->replay, self->buffers, NULL, NULL);
    for (size_t i = 0; i < self->program->slot_count; i++) kiln_buffer_release(self->buffers[i]);
    return status;
}

kiln_status kiln_sequence_run(kiln_sequence *sequence, bool waits) {
    if (!sequence) return kiln_earlier_failure();
    pthread_mutex_lock(&sequence->lock);
    kiln_status status = run(&sequence->current);
    pthread_mutex_unlock(&sequence->lock);
    return status == KILN_OK && waits && !kiln_capturing() ? kiln_synchronize(sequence->device)
                                                           : status;
}
