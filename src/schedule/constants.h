/* Constant combining: what a capture makes from its weights alone, it makes once. */
#ifndef KILN_SCHEDULE_CONSTANTS_H
#define KILN_SCHEDULE_CONSTANTS_H

#include "schedule/schedule.h"

/* Given the inputs that are constant, marks the items that rest on nothing else. */
void kiln_mark_constants(kiln_snapshot *snapshot);
/* Whether a result is small enough to keep, beside the largest thing that it is made from. Weights
 * that were made narrow to save memory are to stay so. */
static inline bool kiln_may_be_kept(size_t bytes, size_t source_bytes) {
    return bytes <= 1 << 20 || bytes <= source_bytes + source_bytes / 4;
}
/* Moves the kernels that read only constants from the schedule's program to its setup. */
kiln_status kiln_split_setup(const kiln_snapshot *snapshot, kiln_schedule *schedule);

#endif
