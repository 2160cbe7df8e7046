/* The order in which tasks run. */
#ifndef KILN_SCHEDULE_ORDER_H
#define KILN_SCHEDULE_ORDER_H

#include "schedule/tasks.h"

/* Closes the gaps in the list, and puts first what the range checks need. A write then waits for
 * the other readers of its base, so that it can be made in place. */
kiln_status kiln_order_tasks(kiln_tasks *tasks);

#endif
