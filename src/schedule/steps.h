/* From ordered tasks to the slots and steps of a program. */
#ifndef KILN_SCHEDULE_STEPS_H
#define KILN_SCHEDULE_STEPS_H

#include "runtime/program.h"
#include "schedule/tasks.h"

typedef struct kiln_placement {
    int slot;      /* plus one, or 0 until it has one */
    bool survives; /* its value is needed after the run, so nothing may overwrite it */
    int successor; /* of an input that is written, the item that it becomes; else 0 */
} kiln_placement;

typedef struct kiln_step_builder {
    kiln_tasks *tasks;
    kiln_program *program;
    kiln_placement *placements; /* of each home */
    int *marks;                 /* of each item, for kiln_annotate_steps() */
    const kiln_bits *scalars;   /* of the run */
    const kiln_history *history;
    bool specialized;
    /* A run that fails can be made again, so only its last task may overwrite an input. */
    bool is_repeatable;
    size_t check_steps; /* how many, from the first, the range checks need */
} kiln_step_builder;

/* Afterwards every stored item has a slot. */
kiln_status kiln_build_steps(kiln_step_builder *builder);

static inline int kiln_slot_of(const kiln_step_builder *builder, int item) {
    return builder->placements[builder->tasks->values[item].home].slot - 1;
}

#endif
