/* The search: compile candidates in parallel, time each, and time the best few again. */
#include "runtime/tuner.h"

#include "base/error.h"
#include "base/integers.h"
#include "base/machine.h"
#include "runtime/observe.h"
#include "runtime/tuner/progress.h"
#include "runtime/tuner/trial.h"
#include "runtime/tuner/winners.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { LARGEST_BATCH = 16, FINALISTS = 4, FINAL_ROUNDS = 3 };

/* The cost model's choice stays unless another beats it by more than the timing noise. */
static const double required_ratio = 0.98;
/* Candidates within this factor of the best are timed again, unless a run takes too long. */
static const double finalist_ratio = 1.25, max_finalist_seconds = 0.1;

typedef struct entry {
    kiln_program *program;
    double seconds; /* infinity until it has passed */
} entry;

typedef struct search {
    const kiln_tuning_task *task;
    kiln_trials trials;
    entry *entries;
    size_t first, best; /* positions, once a candidate has passed */
    double deadline;
    kiln_tuning_progress progress;
    kiln_saved_error first_failure;
} search;

static bool has_winner(const search *state) {
    return state->progress.tried > state->progress.rejected;
}

static bool out_of_time(const search *state) {
    return has_winner(state) && kiln_seconds() > state->deadline;
}

/* Rejects the candidate that has just failed, unless its failure ends the whole search. */
static kiln_status reject(search *state, size_t position) {
    kiln_status status = kiln_earlier_failure();
    if (status == KILN_E_INTERRUPTED || status == KILN_E_DEVICE) return status;
    if (position == 0) kiln_error_save(&state->first_failure);
    if (kiln_debug_level() > 0)
        (void)fprintf(stderr, "kiln: tuning %s: candidate %zu rejected: %s\n", state->task->name,
                      position, kiln_last_error()->message);
    kiln_program_release(state->entries[position].program);
    state->entries[position] = (entry){NULL, INFINITY};
    state->progress.tried++;
    state->progress.rejected++;
    return KILN_OK;
}

/* A kernel that fails here fails again in its own trial, where the candidate is known. */
static kiln_status build_batch(search *state, size_t first, size_t end) {
    const kiln_tuning_task *task = state->task;
    kiln_executable **kernels = NULL;
    size_t count = 0, capacity = 0;
    kiln_status status = KILN_OK;
    for (size_t i = first; i < end && status == KILN_OK; i++) {
        kiln_program *program = task->build(task->context, &task->candidates[i]);
        state->entries[i].program = program;
        if (!program) status = reject(state, i);
        for (size_t k = 0; program && k < program->step_count; k++)
            if (program->steps[k].executable && KILN_RESERVE(kernels, capacity, count + 1))
                kernels[count++] = program->steps[k].executable;
    }
    if (status == KILN_OK && kiln_executables_prepare(kernels, count) == KILN_E_INTERRUPTED)
        status = KILN_E_INTERRUPTED;
    free(kernels);
    return status;
}

static void report_time(const search *state, size_t position) {
    const int32_t *values = state->task->candidates[position].values;
    int count = KILN_CHOICE_VALUES;
    while (count > 1 && !values[count - 1]) count--;
    kiln_text list = {0};
    for (int i = 0; i < count; i++) kiln_text_printf(&list, "%s%d", i ? " " : "", (int)values[i]);
    (void)fprintf(stderr, "kiln: tuning %s: candidate %zu (%s) takes %.0f ns\n", state->task->name,
                  position, kiln_text_chars(&list), 1e9 * state->entries[position].seconds);
    kiln_text_free(&list);
}

static kiln_status try_candidate(search *state, size_t position) {
    KILN_TRY(kiln_check_interrupt());
    entry *tried = &state->entries[position];
    double to_beat = has_winner(state) ? state->progress.best_seconds : INFINITY;
    if (kiln_trial(&state->trials, tried->program, to_beat, &tried->seconds) != KILN_OK)
        return reject(state, position);
    if (kiln_debug_level() > 0) report_time(state, position);
    if (!has_winner(state)) {
        state->first = position;
        state->progress.first_seconds = tried->seconds;
    }
    if (tried->seconds < to_beat) {
        state->best = position;
        state->progress.best_seconds = tried->seconds;
    }
    state->progress.tried++;
    return KILN_OK;
}

static kiln_status try_all(search *state) {
    size_t total = state->task->candidate_count;
    size_t batch = (size_t)kiln_least(kiln_thread_count(), LARGEST_BATCH);
    for (size_t i = 0; i < total && !out_of_time(state); i++) {
        kiln_tuner_report(&state->progress);
        if (i % batch == 0) KILN_TRY(build_batch(state, i, (size_t)kiln_least(i + batch, total)));
        if (state->entries[i].program) KILN_TRY(try_candidate(state, i));
    }
    return has_winner(state) ? KILN_OK : kiln_error_restore(&state->first_failure);
}

/* The first that passed, and then the fastest others that are close to the best. */
static size_t pick_finalists(search *state, size_t finalists[FINALISTS]) {
    entry *entries = state->entries;
    double cutoff = finalist_ratio * state->progress.best_seconds;
    size_t count = 0;
    if (entries[state->first].seconds <= cutoff) finalists[count++] = state->first;
    for (;;) {
        if (count) entries[finalists[count - 1]].seconds = INFINITY;
        size_t next = 0;
        for (size_t i = 1; i < state->task->candidate_count; i++)
            if (entries[i].seconds < entries[next].seconds) next = i;
        if (count == FINALISTS || entries[next].seconds > cutoff) return count;
        finalists[count++] = next;
    }
}

/* A machine's speed drifts during a search, so the finalists are timed again, interleaved. */
static kiln_status retime_finalists(search *state) {
    size_t finalists[FINALISTS], count = pick_finalists(state, finalists);
    if (count < 2 || state->progress.best_seconds > max_finalist_seconds) return KILN_OK;
    for (size_t run = 0; run < FINAL_ROUNDS * count; run++) {
        KILN_TRY(kiln_check_interrupt());
        entry *finalist = &state->entries[finalists[run % count]];
        double seconds;
        KILN_TRY(kiln_trial(&state->trials, finalist->program, INFINITY, &seconds));
        finalist->seconds = fmin(finalist->seconds, seconds);
    }
    double to_beat = INFINITY;
    for (size_t i = 0; i < count; i++) {
        double seconds = state->entries[finalists[i]].seconds;
        bool is_first = finalists[i] == state->first;
        if (is_first) state->progress.first_seconds = seconds;
        if (seconds >= to_beat) continue;
        state->best = finalists[i];
        state->progress.best_seconds = seconds;
        to_beat = is_first ? required_ratio * seconds : seconds;
    }
    return KILN_OK;
}

static kiln_status find_winner(search *state, kiln_choice *winner) {
    KILN_TRY(try_all(state));
    kiln_status status = retime_finalists(state);
    /* A result that changes between runs means a race, so fall back on the reference candidate. */
    if (status == KILN_E_INTERNAL)
        state->best = state->first;
    else
        KILN_TRY(status);
    *winner = state->task->candidates[state->best];
    return kiln_tuner_remember(state->task, winner);
}

/* Without one a CPU would time the interpreter, and store that winner for compiled kernels. */
static kiln_status check_compiler(const kiln_device *device) {
    if (device->driver != &kiln_driver_cpu) return KILN_OK;
    kiln_text identity = {0};
    kiln_status status = device->driver->identify(&device->target, &identity);
    kiln_text_free(&identity);
    return status == KILN_OK ? status
                             : kiln_fail(status, "cannot tune: %s", kiln_last_error()->message);
}

kiln_status kiln_tuner_search(const kiln_tuning_task *task, kiln_choice *winner) {
    size_t total = task->candidate_count;
    if (total == 0) return kiln_fail(KILN_E_ARGUMENT, "%s has no configuration to try", task->name);
    KILN_TRY(check_compiler(task->device));
    search state = {.task = task,
                    .trials = {.task = task},
                    .entries = kiln_allocate(total, sizeof(entry)),
                    .deadline = kiln_seconds() + kiln_tuning_budget(),
                    .progress = {.name = task->name, .total = total}};
    if (!state.entries) return KILN_E_NOMEM;
    for (size_t i = 0; i < total; i++) state.entries[i].seconds = INFINITY;

    /* A search that succeeds leaves no error from the candidates that it rejected. */
    kiln_saved_error outcome;
    kiln_error_save(&outcome);
    kiln_status status = find_winner(&state, winner);
    if (status != KILN_OK) kiln_error_save(&outcome);
    state.progress.finished = true;
    kiln_tuner_report(&state.progress);
    for (size_t i = 0; i < total; i++) kiln_program_release(state.entries[i].program);
    free(state.entries);
    kiln_trials_free(&state.trials);
    kiln_error_restore(&outcome);
    return status;
}
