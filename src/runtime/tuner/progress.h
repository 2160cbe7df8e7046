/* Telling the user how a search is going. */
#ifndef KILN_RUNTIME_TUNER_PROGRESS_H
#define KILN_RUNTIME_TUNER_PROGRESS_H

#include <kiln/tuning.h>

/* To the callback, or else as a bar on a terminal. */
void kiln_tuner_report(const kiln_tuning_progress *progress);

#endif
