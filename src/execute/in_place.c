/* The scheduler leaves a result wherever that is cheapest, even in another input. Copies at the end
 * of the program bring each to its place. Most need none. */
#include "execute/in_place.h"

#include "base/error.h"

#include <stdlib.h>

typedef struct placer {
    const kiln_capture *capture;
    kiln_program *program;
    int *slot_of_result, *slot_of_argument;
} placer;

static kiln_status copy_program(const placer *self, const kiln_program *original) {
    for (int i = 0; i < (int)original->slot_count; i++) {
        const kiln_slot *slot = &original->slots[i];
        if (kiln_program_add_slot(self->program, slot->device, slot->dtype, slot->bytes) < 0)
            return KILN_E_NOMEM;
        self->program->slots[i].input = slot->input;
        if (slot->input >= 0) self->slot_of_argument[slot->input] = i;
        if (slot->output >= 0) self->slot_of_result[slot->output] = i;
    }
    for (size_t i = 0; i < original->step_count; i++)
        KILN_TRY(kiln_program_add_step(self->program, &original->steps[i]));
    return KILN_OK;
}

static kiln_status add_copy(kiln_program *program, int to, int from) {
    kiln_step copy = {.copy = {to, from, {.bytes = program->slots[from].bytes}}};
    return to == from ? KILN_OK : kiln_program_add_step(program, &copy);
}

/* Replaces `*slot` by a new one with its values. */
static kiln_status duplicate(kiln_program *program, int *slot) {
    int from = *slot;
    kiln_slot like = program->slots[from];
    *slot = kiln_program_add_slot(program, like.device, like.dtype, like.bytes);
    return *slot < 0 ? KILN_E_NOMEM : add_copy(program, *slot, from);
}

static kiln_status place_output(const placer *self, int result, size_t output) {
    int slot = self->slot_of_result[result];
    if (!kiln_slot_is_temporary(&self->program->slots[slot]))
        KILN_TRY(duplicate(self->program, &slot));
    self->program->slots[slot].output = (int)output;
    return KILN_OK;
}

static kiln_status place_results(const placer *self) {
    const kiln_capture *capture = self->capture;
    const kiln_captured_input *inputs = capture->inputs;
    for (size_t i = 0; i < capture->output_count; i++)
        KILN_TRY(place_output(self, capture->outputs[i].result, i));
    for (size_t i = 0; i < capture->input_count; i++)
        if (inputs[i].result >= 0 && inputs[i].argument < 0)
            KILN_TRY(place_output(self, inputs[i].result, capture->output_count + i));
    /* Two inputs may have changed places, so values leave all inputs before any is written. */
    for (size_t i = 0; i < capture->input_count; i++) {
        if (inputs[i].result < 0 || inputs[i].argument < 0) continue;
        int *slot = &self->slot_of_result[inputs[i].result],
            holder = self->program->slots[*slot].input;
        if (holder >= 0 && holder != inputs[i].argument) KILN_TRY(duplicate(self->program, slot));
    }
    for (size_t i = 0; i < capture->input_count; i++)
        if (inputs[i].result >= 0 && inputs[i].argument >= 0)
            KILN_TRY(add_copy(self->program, self->slot_of_argument[inputs[i].argument],
                              self->slot_of_result[inputs[i].result]));
    return kiln_program_finish(self->program);
}

kiln_program *kiln_program_in_place(const kiln_capture *capture) {
    placer self = {capture, kiln_program_create(),
                   kiln_allocate(capture->schedule.output_count, sizeof(int)),
                   kiln_allocate(kiln_capture_buffer_count(capture), sizeof(int))};
    bool is_made = self.program && self.slot_of_result && self.slot_of_argument &&
                   copy_program(&self, capture->schedule.program) == KILN_OK &&
                   place_results(&self) == KILN_OK;
    free(self.slot_of_result);
    free(self.slot_of_argument);
    if (!is_made) kiln_program_release(self.program);
    return is_made ? self.program : NULL;
}
