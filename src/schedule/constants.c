/* Finding the items, and then the steps, that depend on weights alone. */
#include "schedule/constants.h"

#include "base/error.h"

#include <stdlib.h>

void kiln_mark_constants(kiln_snapshot *snapshot) {
    for (int i = 0; i < (int)snapshot->item_count; i++) {
        kiln_item *item = &snapshot->items[i];
        if (kiln_item_is_input(item)) continue;
        item->constant = item->kind != KILN_NODE_RANDOM && item->kind < KILN_NODE_TRANSFER;
        for (int k = 0; k < item->source_count; k++)
            item->constant &= snapshot->items[kiln_item_source(snapshot, i, k)].constant;
    }
}

typedef struct slot_facts {
    int writers;
    bool is_constant;
} slot_facts;

/* The slot that the step writes, if it can be kept from one run to the next; or -1. */
static int constant_result(const kiln_program *program, const kiln_step *step,
                           const slot_facts *facts) {
    int count = 0, result = -1;
    const kiln_param *params =
        step->executable ? kiln_executable_params(step->executable, &count) : NULL;
    size_t largest = 0;
    for (int i = 0; i < count; i++) {
        if (step->bindings[i].kind == KILN_BIND_SCALAR) return -1;
        if (step->bindings[i].kind != KILN_BIND_SLOT) continue;
        int slot = (int)step->bindings[i].value;
        if (params[i].written ? facts[slot].writers > 1 : !facts[slot].is_constant) return -1;
        if (params[i].written)
            result = slot;
        else if (program->slots[slot].bytes > largest)
            largest = program->slots[slot].bytes;
    }
    return result >= 0 && kiln_slot_is_temporary(&program->slots[result]) &&
                   kiln_may_be_kept(program->slots[result].bytes, largest)
               ? result
               : -1;
}

static kiln_status move_to_setup(kiln_schedule *schedule, const kiln_step *step) {
    const kiln_program *program = schedule->program;
    if (!schedule->setup && !(schedule->setup = kiln_program_create())) return KILN_E_NOMEM;
    for (size_t i = schedule->setup->slot_count; i < program->slot_count; i++) {
        const kiln_slot *slot = &program->slots[i];
        if (kiln_program_add_slot(schedule->setup, slot->device, slot->dtype, slot->bytes) < 0)
            return KILN_E_NOMEM;
    }
    int slots[KILN_MAX_PARAMS];
    for (int k = kiln_step_slots(step, slots); k-- > 0;)
        schedule->setup->slots[slots[k]].input = program->slots[slots[k]].input;
    return kiln_program_add_step(schedule->setup, step);
}

static kiln_status split(const kiln_snapshot *snapshot, kiln_schedule *schedule, slot_facts *facts,
                         const bool *constant_inputs) {
    kiln_program *program = schedule->program;
    int slots[KILN_MAX_PARAMS];
    for (size_t i = 0; i < program->slot_count; i++)
        facts[i].is_constant =
            program->slots[i].input >= 0 && constant_inputs[program->slots[i].input];
    for (size_t i = 0; i < program->step_count; i++)
        for (int k = kiln_step_slots(&program->steps[i], slots); k-- > 0;)
            facts[slots[k]].writers += kiln_step_writes(&program->steps[i], slots[k]);
    size_t left = 0;
    for (size_t i = 0; i < program->step_count; i++) {
        int result = constant_result(program, &program->steps[i], facts);
        if (result < 0) {
            program->steps[left++] = program->steps[i];
            continue;
        }
        facts[result].is_constant = true;
        KILN_TRY(move_to_setup(schedule, &program->steps[i]));
    }
    program->step_count = left;
    for (size_t i = 0; i < left; i++)
        for (int k = kiln_step_slots(&program->steps[i], slots); k-- > 0;) {
            kiln_slot *slot = &program->slots[slots[k]];
            if (!facts[slots[k]].is_constant || slot->input >= 0) continue;
            slot->input = (int)(snapshot->input_count + schedule->kept_count);
            schedule->setup->slots[slots[k]].output = (int)schedule->kept_count++;
        }
    return KILN_OK;
}

kiln_status kiln_split_setup(const kiln_snapshot *snapshot, kiln_schedule *schedule) {
    slot_facts *facts = kiln_allocate(schedule->program->slot_count, sizeof *facts);
    bool *constant_inputs = kiln_allocate(snapshot->input_count, sizeof(bool));
    for (size_t i = 0; i < snapshot->item_count && constant_inputs; i++)
        if (kiln_item_is_input(&snapshot->items[i]))
            constant_inputs[snapshot->items[i].argument] = snapshot->items[i].constant;
    kiln_status status =
        facts && constant_inputs ? split(snapshot, schedule, facts, constant_inputs) : KILN_E_NOMEM;
    free(facts);
    free(constant_inputs);
    return status;
}
