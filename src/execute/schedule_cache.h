/* The schedules of recent graphs, so that evaluating one again only walks and launches. */
#ifndef KILN_EXECUTE_SCHEDULE_CACHE_H
#define KILN_EXECUTE_SCHEDULE_CACHE_H

#include "schedule/schedule.h"

/* On a hit, the caller gets a reference to the schedule's program. */
bool kiln_schedule_cache_find(kiln_hash key, kiln_schedule *schedule);
/* Takes a reference of its own. The least recently used others are then evicted, until the cache
 * holds at most kiln_kernel_limit() executables and a bounded number of steps. */
void kiln_schedule_cache_add(kiln_hash key, const kiln_schedule *schedule);

#endif
