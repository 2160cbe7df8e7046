/* The autotuner: times the candidates of a task, and stores the winner for the device. */
#ifndef KILN_RUNTIME_TUNER_H
#define KILN_RUNTIME_TUNER_H

#include "runtime/program.h"

enum { KILN_CHOICE_VALUES = 16 };

/* One candidate. Only the task's owner knows what the values mean; unused ones are 0. */
typedef struct kiln_choice {
    int32_t values[KILN_CHOICE_VALUES];
} kiln_choice;

typedef struct kiln_tuning_task {
    kiln_device *device;
    kiln_hash key;    /* names the job, the same in every process */
    const char *name; /* for people */
    /* Most promising first. The first that runs gives the reference results for the others. */
    const kiln_choice *candidates;
    size_t candidate_count;
    /* An unfinished program for a candidate, or NULL. All have the same inputs and outputs. */
    kiln_program *(*build)(void *context, const kiln_choice *choice);
    void *context;
    /* Each trial works on copies of these, or on random values if this is NULL. */
    kiln_buffer *const *inputs;
    const kiln_bits *scalars;
} kiln_tuning_task;

/* Whether KILN_TUNE or the API asks for a search on first use. */
bool kiln_tuner_enabled(void);
/* Changes whenever tuning is switched or winners are loaded or cleared, so cached plans expire. */
uint64_t kiln_tuner_epoch(void);
/* The stored winner, if there is one. It may come from a file, so check it before use. */
bool kiln_tuner_recall(kiln_device *device, kiln_hash key, kiln_choice *winner);
/* Tries candidates within the time budget, and stores the winner. */
kiln_status kiln_tuner_search(const kiln_tuning_task *task, kiln_choice *winner);

#endif
