/* From a snapshot of the graph to the program that evaluates it. */
#ifndef KILN_SCHEDULE_SCHEDULE_H
#define KILN_SCHEDULE_SCHEDULE_H

#include "graph/snapshot.h"
#include "kernelgen/history.h"
#include "schedule/stages.h"

/* It suits every snapshot with the same hash. The program's scalars are the snapshot's. So are its
 * first inputs, after which come the outputs of the setup, and then those of the checks. */
typedef struct kiln_schedule {
    kiln_program *program;
    size_t output_count;
    /* For each item of the snapshot, in the program's arena: its position among the outputs, or -1;
     * and if it is checked, among the inputs. */
    const int *output_of, *input_of;
    /* Of captures only. */
    const kiln_layout *layouts; /* in which the snapshot's inputs are read */
    kiln_stage setup;           /* the steps that read only weights */
    kiln_stage checks;          /* those that the range checks need */
} kiln_schedule;

typedef struct kiln_schedule_options {
    bool specialized;      /* sizes may be written into kernels */
    kiln_history *history; /* begun; of a capture whose sizes vary, or NULL */
    bool is_deferred;      /* it is left for kiln_schedules_compile() */
    /* For each item of the snapshot, or NULL: of an input that is written, its new value; else 0.
     */
    const int *successors;
} kiln_schedule_options;

/* Compiles what is needed. The schedule is zeroed on failure. */
kiln_status kiln_schedule_make(const kiln_snapshot *snapshot, kiln_schedule_options options,
                               kiln_schedule *schedule);
/* The kernels of all of them, side by side. */
kiln_status kiln_schedules_compile(const kiln_schedule *const *schedules, size_t count);
void kiln_schedule_release(kiln_schedule *schedule);
/* Compiles nothing, and only shows the graph's kernels to a history that has been begun. */
kiln_status kiln_schedule_rehearse(const kiln_dag *dag, kiln_history *history);

#endif
