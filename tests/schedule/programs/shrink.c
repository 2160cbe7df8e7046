/* Making a failing program small enough to read. */
#include "schedule/programs/program.h"

/* With every step that needs it. */
static void remove_step(program *self, int position) {
    self->steps[position] = (step){.kind = STEP_NOTHING};
    for (int i = position + 1; i < self->count; i++)
        for (int k = 0; k < self->steps[i].count; k++)
            if (self->steps[i].operands[k] == position) remove_step(self, i);
}

/* Leaves a release in place, or the values that it hides would be compared too. */
static bool without_step(program *self, int position) {
    step_kind kind = self->steps[position].kind;
    remove_step(self, position);
    return kind != STEP_NOTHING && kind != STEP_RELEASE;
}

static bool with_data_for_step(program *self, int position) {
    step *s = &self->steps[position];
    if (!step_makes_value(s) || s->count == 0) return false;
    ref_array *values[MOST_STEPS] = {0};
    for (int i = 0; i <= position; i++) {
        if (step_is_input(&self->steps[i]))
            values[i] = program_input(self, i, 0);
        else if (!step_on_reference(&self->steps[i], i, values))
            return false;
    }
    *s = (step){.kind = STEP_DATA, .dtype = values[position]->dtype, .a = values[position]->shape};
    return true;
}

/* The steps after this one go, so that its value is kept and compared. */
static bool ending_at_step(program *self, int position) {
    bool changed = false;
    for (int i = position + 1; i < self->count; i++) {
        const step *s = &self->steps[i];
        if (s->kind == STEP_NOTHING || (s->kind == STEP_RELEASE && s->operands[0] != position))
            continue;
        remove_step(self, i);
        changed = true;
    }
    return changed;
}

static bool without_capture(program *self, int position) {
    bool changed = position == 0 && self->replays > 0;
    self->replays = 0;
    return changed;
}

void program_shrink(program *self, program_checker *check, kiln_device *device) {
    static bool (*const simplifications[])(program *, int) = {without_capture, ending_at_step,
                                                              without_step, with_data_for_step};
    static program trial;
    for (bool shrank = true; shrank;) {
        shrank = false;
        for (size_t k = 0; k < KILN_LENGTH(simplifications); k++) {
            for (int i = self->count - 1; i >= 0; i--) {
                trial = *self;
                if (!simplifications[k](&trial, i) || !check(&trial, device)) continue;
                *self = trial;
                shrank = true;
            }
        }
    }
}
