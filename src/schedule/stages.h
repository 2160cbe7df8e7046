/* Moving steps of a capture's program to programs that run before it. */
#ifndef KILN_SCHEDULE_STAGES_H
#define KILN_SCHEDULE_STAGES_H

#include "runtime/program.h"

/* It has the same slots and inputs as the main program, and its outputs are further inputs of that.
 */
typedef struct kiln_stage {
    kiln_program *program; /* NULL if it has no steps */
    size_t output_count;
} kiln_stage;

/* What a slot is to constant folding. */
typedef enum kiln_constancy {
    KILN_SLOT_OF_HELPER,
    KILN_SLOT_CONSTANT,
    KILN_SLOT_VARIES
} kiln_constancy;

/* Marks the steps that read and write only constant slots. */
kiln_status kiln_find_constant_steps(const kiln_program *program, kiln_constancy *slots,
                                     bool *is_constant);
/* Moves the marked steps. The stage's outputs are what they write and other steps read, and those
 * of that which are marked in `is_checked`. They become the inputs from `first_input` on. */
kiln_status kiln_split_stage(kiln_program *program, const bool *moves, const bool *is_checked,
                             size_t first_input, kiln_stage *stage);

#endif
