/* Reordering tasks so that temporaries die early. */
#ifndef KILN_SCHEDULE_HOIST_H
#define KILN_SCHEDULE_HOIST_H

#include "schedule/tasks.h"

/* Tasks come in the order in which results ask for them, so the gradient of each weight would
 * wait for the end of a backward pass, and keep its layer's activations until then. This moves a
 * kernel that frees more memory than it takes to where its operands are ready. It changes nothing
 * unless that saves a good part of the memory. */
kiln_status kiln_hoist_tasks(kiln_tasks *tasks);

#endif
