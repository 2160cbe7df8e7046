/* The work of a program before it has an order or memory: kernels, calls and copies between
 * devices. */
#ifndef KILN_SCHEDULE_TASKS_H
#define KILN_SCHEDULE_TASKS_H

#include "kernelgen/history.h"
#include "schedule/fusion.h"

typedef struct kiln_task {
    int item;                     /* that it makes; of a job, the last. -1 once the task is gone. */
    kiln_job *job;                /* NULL for a call, a transfer or a collective */
    kiln_kernel_history *earlier; /* of its kernel, where sizes vary */
    bool is_transfer;             /* its job is a part of a concatenation that one copy can fill */
} kiln_task;

/* What is known of a stored item. */
typedef struct kiln_value {
    int home;  /* the item whose memory it is in: itself, unless it is a mere reshape */
    int reads; /* of a home, by tasks that have yet to run */
    bool feeds_check;
} kiln_value;

typedef struct kiln_tasks {
    const kiln_dag *dag;
    kiln_fusion fusion;
    kiln_value *values; /* one for each item */
    kiln_task *list;    /* each comes after those whose results it reads */
    int count;
} kiln_tasks;

/* Fuses the graph, into zeroed `tasks`. Free them on failure too. */
kiln_status kiln_tasks_make(const kiln_dag *dag, kiln_tasks *tasks);
void kiln_tasks_free(kiln_tasks *tasks);

/* Homes. A task that writes into a base reads that too. */
typedef struct kiln_homes {
    int count, items[KILN_MAX_PARAMS + KILN_MOST_RESULTS];
} kiln_homes;

void kiln_task_reads(const kiln_tasks *tasks, const kiln_task *task, kiln_homes *reads);
void kiln_task_writes(const kiln_tasks *tasks, const kiln_task *task, kiln_homes *writes);
/* Those whose values it starts from, and would rather overwrite than copy. */
void kiln_task_bases(const kiln_tasks *tasks, const kiln_task *task, kiln_homes *bases);
int kiln_count_home(const kiln_homes *homes, int home);
/* Adds `change` to the count of each of its reads. */
void kiln_count_reads(kiln_tasks *tasks, const kiln_task *task, int change);

#endif
