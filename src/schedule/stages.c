/* Splitting a program. This works on steps, so that it covers helpers that pack a constant factor.
 */
#include "schedule/stages.h"

#include "base/error.h"

#include <stdlib.h>
#include <string.h>

/* A helper's copy is kept if it is not much larger than what it is made from. */
static bool is_constant_step(const kiln_program *program, const kiln_step *step,
                             const kiln_constancy *slots) {
    int count = 0, used[KILN_MAX_PARAMS];
    if (step->executable) kiln_executable_params(step->executable, &count);
    while (count-- > 0)
        if (step->bindings[count].kind == KILN_BIND_SCALAR) return false;
    size_t largest_read = 0, largest_helper = 0;
    for (int k = kiln_step_slots(step, used); k-- > 0;) {
        if (slots[used[k]] == KILN_SLOT_VARIES) return false;
        size_t bytes = program->slots[used[k]].bytes;
        if (!kiln_step_writes(step, used[k]))
            largest_read = bytes > largest_read ? bytes : largest_read;
        else if (slots[used[k]] == KILN_SLOT_OF_HELPER && bytes > largest_helper)
            largest_helper = bytes;
    }
    return largest_helper <= (1 << 20) || largest_helper <= largest_read + largest_read / 4;
}

/* In the setup, it would do so before a step that stays has read what is there. */
static bool overwrites_input_of_others(const kiln_step *step, const bool *is_read) {
    int used[KILN_MAX_PARAMS];
    for (int k = kiln_step_slots(step, used); k-- > 0;)
        if (is_read[used[k]] && kiln_step_writes(step, used[k])) return true;
    return false;
}

/* A later write in place can show that a slot varies after all, so this goes on until nothing
 * changes. */
kiln_status kiln_find_constant_steps(const kiln_program *program, kiln_constancy *slots,
                                     bool *is_constant) {
    bool *is_read = kiln_allocate(program->slot_count, sizeof(bool)); /* by steps that stay */
    if (!is_read) return KILN_E_NOMEM;
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        memset(is_read, 0, program->slot_count * sizeof(bool));
        for (size_t i = 0; i < program->step_count; i++) {
            const kiln_step *step = &program->steps[i];
            int used[KILN_MAX_PARAMS];
            is_constant[i] = is_constant_step(program, step, slots) &&
                             !overwrites_input_of_others(step, is_read);
            for (int k = is_constant[i] ? 0 : kiln_step_slots(step, used); k-- > 0;) {
                is_read[used[k]] = true;
                if (slots[used[k]] == KILN_SLOT_VARIES || !kiln_step_writes(step, used[k]))
                    continue;
                slots[used[k]] = KILN_SLOT_VARIES;
                has_changed = true;
            }
        }
    }
    free(is_read);
    return KILN_OK;
}

static kiln_status move_step(const kiln_program *program, const kiln_step *step, kiln_stage *stage,
                             bool *is_made) {
    if (!stage->program && !(stage->program = kiln_program_create())) return KILN_E_NOMEM;
    for (size_t i = stage->program->slot_count; i < program->slot_count; i++) {
        const kiln_slot *slot = &program->slots[i];
        if (kiln_program_add_slot(stage->program, slot->device, slot->dtype, slot->bytes) < 0)
            return KILN_E_NOMEM;
    }
    int used[KILN_MAX_PARAMS];
    for (int k = kiln_step_slots(step, used); k-- > 0;) {
        stage->program->slots[used[k]].input = program->slots[used[k]].input;
        is_made[used[k]] |= kiln_step_writes(step, used[k]);
    }
    return kiln_program_add_step(stage->program, step);
}

static kiln_status split(kiln_program *program, const bool *moves, size_t first_input,
                         kiln_stage *stage, bool *is_made, bool *is_needed) {
    size_t left = 0;
    for (size_t i = 0; i < program->step_count; i++) {
        kiln_step step = program->steps[i];
        int used[KILN_MAX_PARAMS];
        if (moves[i]) {
            KILN_TRY(move_step(program, &step, stage, is_made));
            continue;
        }
        program->steps[left++] = step;
        for (int k = kiln_step_slots(&step, used); k-- > 0;) is_needed[used[k]] = true;
    }
    program->step_count = left;
    for (size_t i = 0; i < program->slot_count; i++) {
        if (!is_made[i] || !(is_needed[i] || program->slots[i].output >= 0)) continue;
        program->slots[i].input = (int)(first_input + stage->output_count);
        stage->program->slots[i].output = (int)stage->output_count++;
    }
    return KILN_OK;
}

kiln_status kiln_split_stage(kiln_program *program, const bool *moves, const bool *is_checked,
                             size_t first_input, kiln_stage *stage) {
    bool *is_made = kiln_allocate(program->slot_count, sizeof(bool)),
         *is_needed = kiln_duplicate(is_checked, program->slot_count, sizeof(bool));
    kiln_status status = is_made && is_needed
                             ? split(program, moves, first_input, stage, is_made, is_needed)
                             : KILN_E_NOMEM;
    free(is_made);
    free(is_needed);
    return status;
}
