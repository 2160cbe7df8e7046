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

/* The most buffers and scalars that one kernel on the item's device may take. */
int kiln_widest_kernel(const kiln_dag *dag, int item);

#endif
