/* Running a program as one recording of its driver's, such as a CUDA graph. */
#include "runtime/program.h"

#include "base/error.h"
#include "runtime/counters.h"
#include "runtime/observe.h"
#include "runtime/scratch.h"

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
    kiln_scratch_plan scratch;
    kiln_buffer **buffers, **blocks; /* by slot, and of the scratch memory; during a run */
    kiln_buffer *parts;              /* by slot: a temporary's part of its block */
    recorded_step *steps;
    size_t step_count;
    uint64_t kernels, flops, bytes_copied;
    kiln_arena arena;
};

/* NULL if the program cannot be recorded. */
static kiln_device *recording_device(const kiln_program *program) {
    if (program->slot_count == 0) return NULL;
    kiln_device *device = program->slots[0].device;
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
    replay->blocks = kiln_arena_zeroed(arena, program->slot_count, sizeof *replay->blocks);
    replay->parts = kiln_arena_zeroed(arena, program->slot_count, sizeof *replay->parts);
    if (!replay->buffers || !replay->parts || !replay->steps || !replay->blocks)
        return KILN_E_NOMEM;
    KILN_TRY(kiln_scratch_plan_make(program, arena, &replay->scratch));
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
}

void kiln_replay_free(kiln_replay *replay) {
    if (!replay) return;
    if (replay->recording) kiln_scratch_drop(replay->device);
    drop_recording(replay);
    kiln_program_release(replay->program);
    kiln_arena_free(&replay->arena);
    free(replay);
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
    kiln_launch *launches = kiln_arena_zeroed(scratch, count, sizeof *launches);
    kiln_command *commands = kiln_arena_zeroed(scratch, count, sizeof *commands);
    if (!launches || !commands) return KILN_E_NOMEM;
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

static kiln_status record_and_replay(kiln_replay *replay, const kiln_bits *scalars,
                                     uint64_t stream) {
    kiln_device *device = replay->device;
    /* A driver may refuse some changes, such as a copy from another kind of memory. */
    if (replay->recording && update_recording(replay, scalars) != KILN_OK) drop_recording(replay);
    bool is_first = !replay->recording;
    if (is_first) {
        kiln_arena scratch = {0};
        kiln_status status = record(replay, scalars, &scratch);
        kiln_arena_free(&scratch);
        KILN_TRY(status);
    }
    KILN_TRY(stream ? device->driver->replay_on(device->queue, replay->recording, stream)
                    : device->driver->replay(device->queue, replay->recording));
    kiln_count(KILN_COUNTER_KERNELS, replay->kernels);
    kiln_count(KILN_COUNTER_FLOPS, replay->flops);
    kiln_count(KILN_COUNTER_BYTES_COPIED, replay->bytes_copied);
    return is_first ? kiln_await_first_run(device) : KILN_OK;
}

/* Describes a temporary in `parts`, which are by slot. */
static kiln_buffer *part_of(const kiln_replay *replay, size_t slot, const kiln_buffer *block,
                            kiln_buffer *parts) {
    size_t offset = replay->scratch.offsets[slot];
    parts[slot] = (kiln_buffer){replay->device, block->address + offset, block->bytes - offset, 1};
    return &parts[slot];
}

static kiln_status fill_slots(kiln_replay *replay, kiln_buffer *const *inputs) {
    const kiln_program *program = replay->program;
    for (size_t i = 0; i < program->slot_count; i++) {
        const kiln_slot *slot = &program->slots[i];
        int block = replay->scratch.block_of[i];
        if (kiln_slot_is_temporary(slot))
            replay->buffers[i] =
                block < 0 ? NULL : part_of(replay, i, replay->blocks[block], replay->parts);
        else if (slot->input >= 0)
            replay->buffers[i] = inputs[slot->input];
        else if (!(replay->buffers[i] = kiln_buffer_create(slot->device, slot->bytes)))
            return kiln_earlier_failure();
    }
    return KILN_OK;
}

static kiln_status run_recorded(kiln_replay *replay, kiln_buffer *const *inputs,
                                const kiln_bits *scalars, kiln_buffer **outputs) {
    const kiln_program *program = replay->program;
    KILN_TRY(kiln_scratch_take(replay->device, &replay->scratch, replay->blocks));
    kiln_status status = fill_slots(replay, inputs);
    if (status == KILN_OK) status = record_and_replay(replay, scalars, 0);
    if (status != KILN_OK) drop_recording(replay);
    for (size_t i = 0; i < replay->scratch.count; i++) kiln_buffer_release(replay->blocks[i]);
    for (size_t i = 0; i < program->slot_count; i++) {
        const kiln_slot *slot = &program->slots[i];
        if (slot->output >= 0 && status == KILN_OK)
            outputs[slot->output] =
                slot->input >= 0 ? kiln_buffer_retain(replay->buffers[i]) : replay->buffers[i];
        else if (slot->output >= 0 && slot->input < 0)
            kiln_buffer_release(replay->buffers[i]);
        replay->buffers[i] = NULL;
    }
    return status;
}

/* On CUDA a single launch is faster without a graph. A thread that finds the recording in use runs
 * the program step by step instead of waiting. */
static bool take_recording(kiln_replay *replay) {
    if (replay->step_count == 0 || kiln_launches_observed()) return false;
    if (replay->program->step_count < 2 && replay->device->target.language == KILN_LANGUAGE_CUDA)
        return false;
    return !atomic_exchange(&replay->busy, true);
}

kiln_status kiln_replay_run(kiln_replay *replay, kiln_buffer *const *inputs,
                            const kiln_bits *scalars, kiln_buffer **outputs) {
    if (!take_recording(replay)) return kiln_program_run(replay->program, inputs, scalars, outputs);
    kiln_status status = run_recorded(replay, inputs, scalars, outputs);
    replay->busy = false;
    return status;
}

static size_t room_for_block(const kiln_replay *replay, size_t position) {
    enum { ALIGNMENT = 256 };
    return (replay->scratch.bytes[position] + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

size_t kiln_replay_workspace(const kiln_replay *replay) {
    size_t bytes = 0;
    for (size_t i = 0; i < replay->scratch.count; i++) bytes += room_for_block(replay, i);
    return bytes;
}

/* Takes a reference for each slot. The `parts` keep one more, so they are never freed. */
static void place_slots(const kiln_replay *replay, kiln_buffer *const *inputs, kiln_buffer *outputs,
                        uint64_t workspace, kiln_buffer *parts, kiln_buffer **buffers) {
    size_t count = replay->program->slot_count;
    kiln_buffer *blocks = parts + count;
    for (size_t i = 0; i < replay->scratch.count; workspace += room_for_block(replay, i++))
        blocks[i] = (kiln_buffer){replay->device, workspace, replay->scratch.bytes[i], 1};
    for (size_t i = 0; i < count; i++) {
        const kiln_slot *slot = &replay->program->slots[i];
        int block = replay->scratch.count ? replay->scratch.block_of[i] : -1;
        buffers[i] = kiln_buffer_retain(slot->input >= 0    ? inputs[slot->input]
                                        : slot->output >= 0 ? &outputs[slot->output]
                                        : block >= 0 ? part_of(replay, i, &blocks[block], parts)
                                                     : NULL);
    }
}

static kiln_status run_placed(kiln_replay *replay, kiln_buffer **buffers, const kiln_bits *scalars,
                              kiln_foreign_place place) {
    if (place.is_capturing || !take_recording(replay))
        return kiln_program_run_steps(replay->program, buffers, scalars, place.stream);
    kiln_buffer **own = replay->buffers;
    replay->buffers = buffers;
    kiln_status status = record_and_replay(replay, scalars, place.stream);
    if (status != KILN_OK) drop_recording(replay);
    replay->buffers = own;
    replay->busy = false;
    return status;
}

kiln_status kiln_replay_run_foreign(kiln_replay *replay, kiln_buffer *const *inputs,
                                    const kiln_bits *scalars, kiln_buffer *outputs,
                                    kiln_foreign_place place) {
    size_t count = replay->program->slot_count;
    kiln_buffer **buffers = kiln_allocate(count, sizeof *buffers),
                *parts = kiln_allocate(count + replay->scratch.count, sizeof *parts);
    kiln_status status = KILN_E_NOMEM;
    if (buffers && parts) {
        place_slots(replay, inputs, outputs, place.workspace, parts, buffers);
        status = run_placed(replay, buffers, scalars, place);
        for (size_t i = 0; i < count; i++) kiln_buffer_release(buffers[i]);
    }
    free((void *)buffers);
    free(parts);
    return status;
}
