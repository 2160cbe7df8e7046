/* Telling the user how a search is going. */
#ifndef KILN_RUNTIME_TUNER_PROGRESS_H
#define KILN_RUNTIME_TUNER_PROGRESS_H

#include <kiln/tuning.h>

/* Calls the user's callback, or else draws a progress bar on a terminal. */
void kiln_tuner_report(const kiln_tuning_progress *progress);

#endif
