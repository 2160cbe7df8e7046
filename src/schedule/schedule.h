/* From a snapshot of the graph to the program that evaluates it. */
#ifndef KILN_SCHEDULE_SCHEDULE_H
#define KILN_SCHEDULE_SCHEDULE_H

#include "graph/snapshot.h"
#include "runtime/program.h"

/* It suits every snapshot with the same hash. The program's inputs and scalars are the snapshot's.
 */
typedef struct kiln_schedule {
    kiln_program *program;
    const int *output_of; /* for each item, its position among the outputs, or -1; in the program */
    size_t output_count;
    /* In a capture, the steps that read only constants, or NULL. It has the same inputs, and its
     * outputs are further inputs of the program. */
    kiln_program *setup;
    size_t kept_count;
} kiln_schedule;

/* Compiles what is needed. The caller releases the programs, which are NULL on failure. */
kiln_status kiln_schedule_make(const kiln_snapshot *snapshot, kiln_schedule *schedule);

#endif
