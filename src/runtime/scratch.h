/* The temporary memory of a device's recordings. They can all use the same, since a device runs one
 * after another. So captures for many sizes take no more of it than the largest does. */
#ifndef KILN_RUNTIME_SCRATCH_H
#define KILN_RUNTIME_SCRATCH_H

#include "runtime/program.h"

/* Which of a few blocks each temporary slot of a program is in. */
typedef struct kiln_scratch_plan {
    int *block_of;   /* by slot, or -1 */
    size_t *offsets; /* by slot, within its block */
    size_t *bytes;   /* of each block, the largest first */
    size_t count;
} kiln_scratch_plan;

/* Slots whose lives do not overlap share a block. */
kiln_status kiln_scratch_plan_make(const kiln_program *program, kiln_arena *arena,
                                   kiln_scratch_plan *plan);
/* Gives a reference to each block, or on failure to none. They are the same as last time, unless
 * some have had to grow or were dropped. */
kiln_status kiln_scratch_take(kiln_device *device, const kiln_scratch_plan *plan,
                              kiln_buffer **blocks);
/* Lets go of the device's blocks, for when a recording that may have made them grow is gone. */
void kiln_scratch_drop(kiln_device *device);

#endif
