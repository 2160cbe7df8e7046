/* Running a program as one recording of its driver's, such as a CUDA graph. */
#include "runtime/program.h"

#include "base/error.h"
#include "runtime/counters.h"
#include "runtime/observe.h"

#include <stdlib.h>

/* A step that is not empty, and the addresses and scalars that the recording has for it. */
typedef struct recorded_step {
    const kiln_step *step;
    uint64_t *words;
} recorded_step;

struct kiln_replay {
    kiln_program *program;
    kiln_device *device; /* NULL if the program cannot be recorded */
    atomic_bool busy;
    kiln_recording *recording;
    kiln_buffer **buffers; /* by slot: temporaries permanently, the others during a run */
    recorded_step *steps;
    size_t step_count;
    uint64_t kernels, flops, bytes_copied;
    kiln_arena arena;
};

/* NULL if the program cannot be recorded. On CUDA a single launch is faster without a graph. */
static kiln_device *recording_device(const kiln_program *program) {
    if (program->slot_count == 0) return NULL;
    kiln_device *device = program->slots[0].device;
    if (program->step_count < 2 && device->target.language == KILN_LANGUAGE_CUDA) return NULL;
    for (size_t i = 1; i < program->slot_count; i++)
        if (program->slots[i].device != device) return NULL;
    for (size_t i = 0; i < program->step_count; i++)
        if (program->steps[i].copy.collective) return NULL;
    return device->driver->record ? device : NULL;
}

static kiln_status list_steps(kiln_replay *replay) {
    const kiln_program *program = replay->program;
    kiln_arena *arena = &replay->arena;
    replay->buffers = kiln_arena_zeroed(arena, program->slot_count, sizeof *replay->buffers);
    replay->steps = kiln_arena_zeroed(arena, program->step_count, sizeof *replay->steps);
    if (!replay->buffers || !replay->steps) return KILN_E_NOMEM;
    for (size_t i = 0; i < program->step_count; i++) {
        const kiln_step *step = &program->steps[i];
        if (step->executable ? kiln_grid_is_empty(step->grid) : step->copy.region.bytes == 0)
            continue;
        int count = 2;
        if (step->executable) kiln_executable_params(step->executable, &count);
        uint64_t *words = kiln_arena_zeroed(arena, (size_t)count, sizeof *words);
        if (!words) return KILN_E_NOMEM;
        replay->steps[replay->step_count++] = (recorded_step){step, words};
        replay->kernels += step->executable != NULL;
        replay->flops += step->work.flops;
        replay->bytes_copied += step->executable ? 0 : step->copy.region.bytes;
    }
    return KILN_OK;
}

kiln_replay *kiln_replay_create(kiln_program *program) {
    kiln_replay *replay = program ? kiln_allocate(1, sizeof *replay) : NULL;
    if (!replay) return NULL;
    replay->program = kiln_program_retain(program);
    replay->device = recording_device(program);
    if (!replay->device || list_steps(replay) == KILN_OK) return replay;
    kiln_replay_free(replay);
    return NULL;
}

static void drop_recording(kiln_replay *replay) {
    if (replay->recording)
        replay->device->driver->free_recording(replay->device->queue, replay->recording);
    replay->recording = NULL;
    for (size_t i = 0; replay->buffers && i < replay->program->slot_count; i++) {
        kiln_buffer_release(replay->buffers[i]);
        replay->buffers[i] = NULL;
    }
}

void kiln_replay_free(kiln_replay *replay) {
    if (!replay) return;
    drop_recording(replay);
    kiln_program_release(replay->program);
    kiln_arena_free(&replay->arena);
    free(replay);
}

/* `holders` names, for each buffer made so far, the slot that had it last. Gives the position of
 * the smallest that is large enough and idle at `step`, or `count`. */
static size_t find_idle(const kiln_replay *replay, const int *holders, size_t count, size_t step,
                        size_t bytes) {
    size_t best = count, best_bytes = SIZE_MAX;
    for (size_t i = 0; i < count; i++) {
        size_t room = replay->buffers[holders[i]]->bytes;
        if (replay->program->last_use[holders[i]] >= step || room < bytes || room >= best_bytes)
            continue;
        best = i;
        best_bytes = room;
    }
    return best;
}

/* Slots whose lives do not overlap share a buffer. */
static kiln_status assign_temporaries(kiln_replay *replay, int *holders) {
    const kiln_program *program = replay->program;
    size_t count = 0;
    for (size_t step = 0; step < program->step_count; step++) {
        int slots[KILN_MAX_PARAMS];
        for (int k = kiln_step_slots(&program->steps[step], slots); k-- > 0;) {
            const kiln_slot *slot = &program->slots[slots[k]];
            kiln_buffer **buffer = &replay->buffers[slots[k]];
            if (*buffer || !kiln_slot_is_temporary(slot)) continue;
            size_t idle = find_idle(replay, holders, count, step, slot->bytes);
            *buffer = idle < count ? kiln_buffer_retain(replay->buffers[holders[idle]])
                                   : kiln_buffer_create(slot->device, slot->bytes);
            if (!*buffer) return kiln_earlier_failure();
            holders[idle] = slots[k];
            count += idle == count;
        }
    }
    return KILN_OK;
}

/* Stores a step's current arguments, and returns whether they have changed. */
static bool update_arguments(const kiln_replay *replay, const recorded_step *recorded,
                             const kiln_bits *scalars, kiln_argument *arguments) {
    const kiln_step *step = recorded->step;
    int count = 2;
    if (step->executable) {
        count = kiln_step_arguments(step, replay->buffers, scalars, arguments);
    } else {
        arguments[0].buffer = replay->buffers[step->copy.to];
        arguments[1].buffer = replay->buffers[step->copy.from];
    }
    bool changed = false;
    for (int i = 0; i < count; i++) {
        bool is_buffer = !step->executable || step->bindings[i].kind == KILN_BIND_SLOT;
        uint64_t word = is_buffer ? arguments[i].buffer->address : arguments[i].scalar;
        changed |= word != recorded->words[i];
        recorded->words[i] = word;
    }
    return changed;
}

static kiln_status make_command(const recorded_step *recorded, const kiln_argument *arguments,
                                kiln_launch *launch, kiln_command *command) {
    const kiln_step *step = recorded->step;
    if (step->executable)
        return kiln_executable_command(step->executable, arguments, step->grid, launch, command);
    *command = (kiln_command){
        .transfer = {KILN_DEVICE_TO_DEVICE, recorded->words[0] + step->copy.region.to_offset,
                     recorded->words[1] + step->copy.region.from_offset, step->copy.region.bytes}};
    return KILN_OK;
}

static kiln_status record(kiln_replay *replay, const kiln_bits *scalars, kiln_arena *scratch) {
    size_t count = replay->step_count;
    int *holders = kiln_arena_zeroed(scratch, replay->program->slot_count, sizeof *holders);
    kiln_launch *launches = kiln_arena_zeroed(scratch, count, sizeof *launches);
    kiln_command *commands = kiln_arena_zeroed(scratch, count, sizeof *commands);
    if (!holders || !launches || !commands) return KILN_E_NOMEM;
    KILN_TRY(assign_temporaries(replay, holders));
    for (size_t i = 0; i < count; i++) {
        kiln_argument arguments[KILN_MAX_PARAMS];
        update_arguments(replay, &replay->steps[i], scalars, arguments);
        KILN_TRY(make_command(&replay->steps[i], arguments, &launches[i], &commands[i]));
    }
    kiln_device *device = replay->device;
    return device->driver->record(device->queue, commands, count, &replay->recording);
}

static kiln_status update_recording(kiln_replay *replay, const kiln_bits *scalars) {
    kiln_device *device = replay->device;
    for (size_t i = 0; i < replay->step_count; i++) {
        kiln_argument arguments[KILN_MAX_PARAMS];
        if (!update_arguments(replay, &replay->steps[i], scalars, arguments)) continue;
        kiln_launch launch;
        kiln_command command;
        KILN_TRY(make_command(&replay->steps[i], arguments, &launch, &command));
        KILN_TRY(device->driver->update_recording(device->queue, replay->recording, i, &command));
    }
    return KILN_OK;
}

static kiln_status record_and_replay(kiln_replay *replay, const kiln_bits *scalars) {
    kiln_device *device = replay->device;
    /* A driver may refuse some changes, such as a copy from another kind of memory. */
    if (replay->recording && update_recording(replay, scalars) != KILN_OK) {
        device->driver->free_recording(device->queue, replay->recording);
        replay->recording = NULL;
    }
    if (!replay->recording) {
        kiln_arena scratch = {0};
        kiln_status status = record(replay, scalars, &scratch);
        kiln_arena_free(&scratch);
        KILN_TRY(status);
    }
    KILN_TRY(device->driver->replay(device->queue, replay->recording));
    kiln_count(KILN_COUNTER_KERNELS, replay->kernels);
    kiln_count(KILN_COUNTER_FLOPS, replay->flops);
    kiln_count(KILN_COUNTER_BYTES_COPIED, replay->bytes_copied);
    return KILN_OK;
}

static kiln_status run_recorded(kiln_replay *replay, kiln_buffer *const *inputs,
                                const kiln_bits *scalars, kiln_buffer **outputs) {
    const kiln_program *program = replay->program;
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < program->slot_count && status == KILN_OK; i++) {
        const kiln_slot *slot = &program->slots[i];
        if (kiln_slot_is_temporary(slot)) continue;
        replay->buffers[i] = slot->input >= 0 ? kiln_buffer_retain(inputs[slot->input])
                                              : kiln_buffer_create(slot->device, slot->bytes);
        if (!replay->buffers[i]) status = kiln_earlier_failure();
    }
    if (status == KILN_OK) status = record_and_replay(replay, scalars);
    if (status != KILN_OK) {
        drop_recording(replay);
        return status;
    }
    for (size_t i = 0; i < program->slot_count; i++) {
        const kiln_slot *slot = &program->slots[i];
        if (kiln_slot_is_temporary(slot)) continue;
        if (slot->output >= 0)
            outputs[slot->output] = replay->buffers[i];
        else
            kiln_buffer_release(replay->buffers[i]);
        replay->buffers[i] = NULL;
    }
    return KILN_OK;
}

/* A thread that finds the recording in use runs the program step by step instead of waiting. */
kiln_status kiln_replay_run(kiln_replay *replay, kiln_buffer *const *inputs,
                            const kiln_bits *scalars, kiln_buffer **outputs) {
    if (replay->step_count == 0 || kiln_launches_observed() || atomic_exchange(&replay->busy, true))
        return kiln_program_run(replay->program, inputs, scalars, outputs);
    kiln_status status = run_recorded(replay, inputs, scalars, outputs);
    replay->busy = false;
    return status;
}
