/* Merging kernels that share memory traffic into one with several results. */
#ifndef KILN_SCHEDULE_SIBLINGS_H
#define KILN_SCHEDULE_SIBLINGS_H

#include "schedule/tasks.h"

kiln_status kiln_merge_siblings(kiln_tasks *tasks);

#endif
