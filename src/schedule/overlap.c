/* A copy between devices waits for its source's queue, and holds up its target's. So it goes as
 * early as it can if the target would be idle, and else after the work that the target can do
 * without it. */
#include "schedule/overlap.h"

#include "base/integers.h"

#include <stdlib.h>
#include <string.h>

enum { LOOKAHEAD = 256 };

/* The latest round in which a waiting step did so. */
typedef struct slot_use {
    size_t read, written;
} slot_use;

static bool crosses(const kiln_program *program, const kiln_step *step) {
    return !step->executable &&
           program->slots[step->copy.to].device != program->slots[step->copy.from].device;
}

/* NULL if the step must wait for one that was marked earlier in this round. */
static const kiln_device *mark(const kiln_program *program, const kiln_step *step, slot_use *uses,
                               size_t round) {
    int slots[KILN_MAX_PARAMS], count = kiln_step_slots(step, slots);
    bool waits = false;
    for (int k = 0; k < count; k++)
        waits |= uses[slots[k]].written == round ||
                 (uses[slots[k]].read == round && kiln_step_writes(step, slots[k]));
    for (int k = 0; k < count; k++)
        *(kiln_step_writes(step, slots[k]) ? &uses[slots[k]].written : &uses[slots[k]].read) =
            round;
    return waits || !count ? NULL : program->slots[slots[0]].device;
}

/* How far beyond `first` the step is that goes next. */
static size_t choose(const kiln_program *program, size_t first, slot_use *uses) {
    const kiln_step *steps = &program->steps[first];
    size_t count = (size_t)kiln_least((int64_t)(program->step_count - first), LOOKAHEAD),
           local = count;
    const kiln_device *targets[LOOKAHEAD], *busy[LOOKAHEAD];
    for (size_t i = 0; i < count; i++) {
        targets[i] = mark(program, &steps[i], uses, first + 1);
        busy[i] = crosses(program, &steps[i]) ? NULL : targets[i];
        if (busy[i] && local == count) local = i;
    }
    for (size_t i = 0; i < count; i++) {
        bool is_awaited = targets[i] && !busy[i];
        for (size_t k = 0; k < count && is_awaited; k++) is_awaited = busy[k] != targets[i];
        if (is_awaited) return i;
    }
    return local == count ? 0 : local;
}

kiln_status kiln_overlap_devices(kiln_program *program) {
    bool has_crossing = false;
    for (size_t i = 0; i < program->step_count; i++) {
        if (program->steps[i].copy.collective) return KILN_OK; /* ranks must stay in step */
        has_crossing |= crosses(program, &program->steps[i]);
    }
    if (!has_crossing) return KILN_OK;
    slot_use *uses = kiln_allocate(program->slot_count, sizeof *uses);
    if (!uses) return KILN_E_NOMEM;
    for (size_t i = 0; i < program->step_count; i++) {
        size_t ahead = choose(program, i, uses);
        kiln_step chosen = program->steps[i + ahead];
        memmove(&program->steps[i + 1], &program->steps[i], ahead * sizeof chosen);
        program->steps[i] = chosen;
    }
    free(uses);
    return KILN_OK;
}
