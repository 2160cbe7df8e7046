/* Building programs, and running them step by step. */
#include "runtime/program.h"

#include "base/error.h"

#include <stdlib.h>

enum { STACK_SLOTS = 64 };

const kiln_world *_Atomic kiln_the_world;

/* An interrupt check can be slow (Python's takes the GIL), so this much work passes between two. */
static const uint64_t work_between_checks = 1u << 28;

kiln_program *kiln_program_create(void) {
    kiln_program *program = kiln_allocate(1, sizeof *program);
    if (program) program->references = 1;
    return program;
}

kiln_program *kiln_program_retain(kiln_program *program) {
    if (program) atomic_fetch_add_explicit(&program->references, 1, memory_order_relaxed);
    return program;
}

void kiln_program_release(kiln_program *program) {
    if (!program || --program->references > 0) return;
    for (size_t i = 0; i < program->executable_count; i++)
        kiln_executable_release(program->executables[i]);
    free((void *)program->executables);
    free(program->slots);
    free(program->steps);
    kiln_arena_free(&program->arena);
    free(program);
}

int kiln_program_add_slot(kiln_program *program, kiln_device *device, kiln_dtype dtype,
                          size_t bytes) {
    if (!KILN_RESERVE(program->slots, program->slot_capacity, program->slot_count + 1)) return -1;
    program->slots[program->slot_count] = (kiln_slot){device, dtype, bytes, -1, -1};
    return (int)program->slot_count++;
}

kiln_status kiln_program_add_step(kiln_program *program, const kiln_step *step) {
    kiln_step copy = *step;
    if (step->note &&
        !(copy.note = kiln_arena_copy(&program->arena, step->note, sizeof(kiln_note))))
        return KILN_E_NOMEM;
    if (step->executable) {
        int count;
        kiln_executable_params(step->executable, &count);
        copy.bindings =
            kiln_arena_copy(&program->arena, step->bindings, (size_t)count * sizeof(kiln_binding));
        if (!copy.bindings || !KILN_RESERVE(program->executables, program->executable_capacity,
                                            program->executable_count + 1))
            return KILN_E_NOMEM;
        program->executables[program->executable_count++] =
            kiln_executable_retain(step->executable);
    }
    if (!KILN_RESERVE(program->steps, program->step_capacity, program->step_count + 1))
        return KILN_E_NOMEM;
    program->steps[program->step_count++] = copy;
    return KILN_OK;
}

int kiln_step_slots(const kiln_step *step, int slots[KILN_MAX_PARAMS]) {
    if (!step->executable) {
        slots[0] = step->copy.to;
        slots[1] = step->copy.from;
        return 2;
    }
    int params, count = 0;
    kiln_executable_params(step->executable, &params);
    for (int i = 0; i < params; i++)
        if (step->bindings[i].kind == KILN_BIND_SLOT) slots[count++] = (int)step->bindings[i].value;
    return count;
}

int kiln_step_arguments(const kiln_step *step, kiln_buffer *const *buffers,
                        const kiln_bits *scalars, kiln_argument *arguments) {
    int count;
    kiln_executable_params(step->executable, &count);
    for (int i = 0; i < count; i++) {
        uint64_t value = step->bindings[i].value;
        switch (step->bindings[i].kind) {
        case KILN_BIND_SLOT: arguments[i].buffer = buffers[value]; break;
        case KILN_BIND_LITERAL: arguments[i].scalar = value; break;
        case KILN_BIND_SCALAR: arguments[i].scalar = scalars[value]; break;
        }
    }
    return count;
}

bool kiln_step_writes(const kiln_step *step, int slot) {
    if (!step->executable) return step->copy.to == slot;
    int count;
    const kiln_param *params = kiln_executable_params(step->executable, &count);
    for (int i = 0; i < count; i++)
        if (params[i].written && step->bindings[i].value == (uint64_t)slot) return true;
    return false;
}

kiln_status kiln_programs_prepare(const kiln_program *const *programs, size_t count) {
    size_t steps = 0, listed = 0;
    for (size_t i = 0; i < count; i++) steps += programs[i] ? programs[i]->step_count : 0;
    kiln_executable **executables = kiln_allocate(steps, sizeof *executables);
    if (!executables) return KILN_E_NOMEM;
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; programs[i] && k < programs[i]->step_count; k++) {
            const kiln_step *step = &programs[i]->steps[k];
            if (step->executable && !kiln_grid_is_empty(step->grid))
                executables[listed++] = step->executable;
        }
    kiln_status status = kiln_executables_prepare(executables, listed);
    free(executables);
    return status;
}

kiln_status kiln_program_find_lifetimes(kiln_program *program) {
    program->last_use = kiln_arena_zeroed(&program->arena, program->slot_count, sizeof(size_t));
    if (!program->last_use) return KILN_E_NOMEM;
    program->first_input_write = program->step_count;
    for (size_t i = 0; i < program->step_count; i++) {
        int slots[KILN_MAX_PARAMS];
        for (int k = kiln_step_slots(&program->steps[i], slots); k-- > 0;) {
            program->last_use[slots[k]] = i;
            if (i < program->first_input_write && program->slots[slots[k]].input >= 0 &&
                kiln_step_writes(&program->steps[i], slots[k]))
                program->first_input_write = i;
        }
    }
    return KILN_OK;
}

kiln_status kiln_program_finish(kiln_program *program) {
    KILN_TRY(kiln_program_find_lifetimes(program));
    return kiln_programs_prepare((const kiln_program *[]){program}, 1);
}

static kiln_status fill_slot(const kiln_program *program, size_t slot, kiln_buffer **buffers) {
    if (!buffers[slot])
        buffers[slot] = kiln_buffer_create(program->slots[slot].device, program->slots[slot].bytes);
    return buffers[slot] ? KILN_OK : kiln_earlier_failure();
}

static kiln_status run_step(const kiln_program *program, size_t position, kiln_buffer **buffers,
                            const kiln_bits *scalars, uint64_t stream) {
    const kiln_step *step = &program->steps[position];
    int slots[KILN_MAX_PARAMS];
    int count = kiln_step_slots(step, slots);
    for (int k = 0; k < count; k++) KILN_TRY(fill_slot(program, (size_t)slots[k], buffers));
    if (step->executable) {
        kiln_argument arguments[KILN_MAX_PARAMS];
        kiln_step_arguments(step, buffers, scalars, arguments);
        kiln_work work = step->work;
        work.may_stop = position < program->first_input_write;
        work.stream = stream;
        work.note = step->note;
        KILN_TRY(kiln_executable_launch(step->executable, arguments, step->grid, work));
    } else {
        kiln_buffer *to = buffers[step->copy.to], *from = buffers[step->copy.from];
        KILN_TRY(step->copy.collective ? kiln_the_world->run(step->copy.collective, to, from)
                                       : kiln_buffer_copy_on(to, from, step->copy.region, stream));
    }
    for (int k = 0; k < count; k++) {
        int slot = slots[k];
        if (program->last_use[slot] != position || !kiln_slot_is_temporary(&program->slots[slot]))
            continue;
        kiln_buffer_release(buffers[slot]);
        buffers[slot] = NULL;
    }
    return KILN_OK;
}

kiln_status kiln_program_run_steps(const kiln_program *program, kiln_buffer **buffers,
                                   const kiln_bits *scalars, uint64_t stream) {
    uint64_t unchecked_work = 0;
    for (size_t i = 0; i < program->step_count; i++) {
        if (unchecked_work >= work_between_checks && i <= program->first_input_write) {
            KILN_TRY(kiln_check_interrupt());
            unchecked_work = 0;
        }
        KILN_TRY(run_step(program, i, buffers, scalars, stream));
        unchecked_work += program->steps[i].work.flops + program->steps[i].work.bytes;
    }
    for (size_t slot = 0; slot < program->slot_count; slot++)
        if (program->slots[slot].output >= 0) KILN_TRY(fill_slot(program, slot, buffers));
    return KILN_OK;
}

kiln_status kiln_program_run(const kiln_program *program, kiln_buffer *const *inputs,
                             const kiln_bits *scalars, kiln_buffer **outputs) {
    kiln_buffer *few[STACK_SLOTS], **buffers = few;
    size_t count = program->slot_count;
    if (count > STACK_SLOTS && !(buffers = kiln_allocate(count, sizeof *buffers)))
        return KILN_E_NOMEM;
    for (size_t i = 0; i < count; i++)
        buffers[i] = program->slots[i].input >= 0 ? inputs[program->slots[i].input] : NULL;

    kiln_status status = kiln_program_run_steps(program, buffers, scalars, 0);
    for (size_t i = 0; i < count; i++) {
        const kiln_slot *slot = &program->slots[i];
        if (status == KILN_OK && slot->output >= 0)
            outputs[slot->output] = slot->input >= 0 ? kiln_buffer_retain(buffers[i]) : buffers[i];
        else if (slot->input < 0)
            kiln_buffer_release(buffers[i]);
    }
    if (buffers != few) free(buffers);
    return status;
}
