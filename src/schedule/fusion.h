/* Deciding which items are stored. All others are computed inside the kernels that need them. */
#ifndef KILN_SCHEDULE_FUSION_H
#define KILN_SCHEDULE_FUSION_H

#include "kernelgen/translate.h"

typedef struct kiln_fusion {
    kiln_decision *decisions; /* one for each item */
    kiln_job *jobs;           /* the last to run comes first */
    size_t job_count, job_capacity;
} kiln_fusion;

/* Fills a zeroed `fusion`. Free it on failure too. */
kiln_status kiln_fuse(const kiln_dag *dag, kiln_fusion *fusion);
void kiln_fusion_free(kiln_fusion *fusion);

/* Whether steps that read only weights leave the program for a setup. An export runs its setup at
 * once, which it cannot do for a GPU that may be absent. */
static inline bool kiln_has_setup(const kiln_dag *dag) {
    return !dag->target || !kiln_target_is_gpu(&dag->target->target);
}

/* The most buffers and scalars that one kernel on the item's device may take. */
int kiln_widest_kernel(const kiln_dag *dag, int item);

#endif
