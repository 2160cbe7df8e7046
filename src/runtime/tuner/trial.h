/* Running one candidate on scratch memory, to check it and to time it. */
#ifndef KILN_RUNTIME_TUNER_TRIAL_H
#define KILN_RUNTIME_TUNER_TRIAL_H

#include "runtime/tuner.h"

/* What the trials of one search share. It starts with only `task` set. */
typedef struct kiln_trials {
    const kiln_tuning_task *task;
    /* The reference results: those of the first candidate that ran, in host memory. */
    struct kiln_expected_result *expected;
    size_t expected_count;
    kiln_arena arena;
} kiln_trials;

/* Gives the seconds of one run of an unfinished program, with fewer samples if it is far slower
 * than `to_beat`. KILN_E_INTERNAL if its results differ from those of the first program
 * that ran. */
kiln_status kiln_trial(kiln_trials *trials, const kiln_program *candidate, double to_beat,
                       double *seconds);
void kiln_trials_free(kiln_trials *trials);

#endif
