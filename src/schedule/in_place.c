/* Each copy whose source dies with it is dropped, and its target takes over the source's slot. */
#include "schedule/in_place.h"

#include <stdlib.h>

typedef struct slot_fate {
    size_t last_use;
    int replacement;
} slot_fate;

static void rename_slots(kiln_step *step, const slot_fate *fates) {
    if (!step->executable) {
        step->copy.from = fates[step->copy.from].replacement;
        return;
    }
    int count;
    kiln_executable_params(step->executable, &count);
    kiln_binding *bindings = (kiln_binding *)step->bindings; /* the program's own */
    for (int i = 0; i < count; i++)
        if (bindings[i].kind == KILN_BIND_SLOT)
            bindings[i].value = (uint64_t)fates[bindings[i].value].replacement;
}

kiln_status kiln_write_in_place(kiln_program *program, const bool *spare, bool repeatable) {
    slot_fate *fates = kiln_allocate(program->slot_count, sizeof *fates);
    if (!fates) return KILN_E_NOMEM;
    for (size_t i = 0; i < program->slot_count; i++) fates[i].replacement = (int)i;
    size_t count = program->step_count, kept = 0;
    for (size_t i = 0; i < count; i++) {
        int slots[KILN_MAX_PARAMS];
        for (int k = kiln_step_slots(&program->steps[i], slots); k-- > 0;)
            fates[slots[k]].last_use = i;
    }
    for (size_t i = 0; i < count; i++) {
        kiln_step step = program->steps[i];
        rename_slots(&step, fates);
        kiln_slot *from = &program->slots[step.copy.from], *to = &program->slots[step.copy.to];
        bool may_overwrite =
            from->input < 0 || (spare[from->input] && (!repeatable || i + 2 == count));
        if (step.executable || step.copy.collective || fates[step.copy.from].last_use > i ||
            from->output >= 0 || from->device != to->device || !may_overwrite) {
            program->steps[kept++] = step;
            continue;
        }
        fates[step.copy.to].replacement = step.copy.from;
        fates[step.copy.from].last_use = fates[step.copy.to].last_use;
        from->output = to->output;
        to->output = -1;
    }
    program->step_count = kept;
    free(fates);
    return KILN_OK;
}
