/* The observers of launches: KILN_DEBUG, the timeline, and profiles. */
#ifndef KILN_RUNTIME_OBSERVE_H
#define KILN_RUNTIME_OBSERVE_H

#include <kiln/profile.h>

/* $KILN_DEBUG, or 0. */
int kiln_debug_level(void);

/* Whether launches must be timed one by one, and reported. */
bool kiln_launches_observed(void);
/* `start` is by kiln_seconds(). */
kiln_status kiln_report_launch(const kiln_kernel_record *record, double start);

#endif
