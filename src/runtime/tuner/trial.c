/* A trial gives every slot of the candidate a buffer of its own. So the user's memory is only ever
 * read, and a candidate that skips a store cannot find the right value left by an earlier one. */
#include "runtime/tuner/trial.h"

#include <kiln/profile.h>

#include "base/error.h"
#include "base/integers.h"
#include "runtime/counters.h"
#include "runtime/tuner/values.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PATTERN_BYTES = 65521 * 8, MAX_REPEATS = 64, MIN_SAMPLES = 3, MAX_SAMPLES = 25 };

/* A sample of a short kernel repeats it for this long, and a trial samples for about this long. */
static const double sample_seconds = 300e-6, trial_seconds = 30e-3;
/* One sample is enough for a candidate that is this many times slower than the best. */
static const double give_up_ratio = 2;

typedef struct kiln_expected_result {
    kiln_slot slot;
    void *values;
} expected_result;

typedef struct trial {
    kiln_trials *trials;
    const kiln_program *candidate;
    kiln_buffer **buffers; /* by slot */
    void *pattern;
    bool writes_inputs;
} trial;

static bool is_written(const kiln_program *program, size_t slot) {
    for (size_t i = 0; i < program->step_count; i++)
        if (kiln_step_writes(&program->steps[i], (int)slot)) return true;
    return false;
}

/* The pattern's length has a large prime factor, so it never lines up with a tensor's rows. */
static kiln_status repeat_pattern(const trial *run, size_t slot) {
    const kiln_slot *about = &run->candidate->slots[slot];
    kiln_buffer *buffer = run->buffers[slot];
    size_t done = (size_t)kiln_least(PATTERN_BYTES, (int64_t)buffer->bytes);
    if (about->input >= 0)
        kiln_random_values(about->dtype, (uint64_t)about->input, run->pattern, done);
    else
        memset(run->pattern, 0xff, done); /* NaN in every float type */
    KILN_TRY(kiln_buffer_write(buffer, 0, run->pattern, done));
    for (size_t bytes; (bytes = (size_t)kiln_least(done, buffer->bytes - done)); done += bytes)
        KILN_TRY(kiln_buffer_copy(buffer, done, buffer, 0, bytes));
    return KILN_OK;
}

static kiln_buffer *original(const trial *run, size_t slot) {
    kiln_buffer *const *inputs = run->trials->task->inputs;
    int input = run->candidate->slots[slot].input;
    return inputs && input >= 0 ? inputs[input] : NULL;
}

static kiln_status reset_slot(const trial *run, size_t slot) {
    kiln_buffer *source = original(run, slot);
    return source ? kiln_buffer_copy(run->buffers[slot], 0, source, 0, source->bytes)
                  : repeat_pattern(run, slot);
}

static kiln_status fill_slots(trial *run) {
    for (size_t slot = 0; slot < run->candidate->slot_count; slot++) {
        const kiln_slot *about = &run->candidate->slots[slot];
        kiln_buffer *source = original(run, slot);
        size_t alias = 0; /* arguments that alias still alias in the trial */
        while (alias < slot && (!source || original(run, alias) != source)) alias++;
        run->buffers[slot] =
            alias < slot ? kiln_buffer_retain(run->buffers[alias])
                         : kiln_buffer_create(about->device, source ? source->bytes : about->bytes);
        if (!run->buffers[slot]) return kiln_earlier_failure();
        KILN_TRY(reset_slot(run, slot));
        run->writes_inputs |= about->input >= 0 && is_written(run->candidate, slot);
    }
    return KILN_OK;
}

/* The candidate's steps, `repeats` times over, with every slot an input. */
static kiln_status copy_program(const kiln_program *candidate, int repeats, kiln_program *copy) {
    for (size_t i = 0; i < candidate->slot_count; i++) {
        const kiln_slot *slot = &candidate->slots[i];
        if (kiln_program_add_slot(copy, slot->device, slot->dtype, slot->bytes) < 0)
            return KILN_E_NOMEM;
        copy->slots[i].input = (int)i;
    }
    for (size_t i = 0; i < candidate->step_count * (size_t)repeats; i++)
        KILN_TRY(kiln_program_add_step(copy, &candidate->steps[i % candidate->step_count]));
    return kiln_program_finish(copy);
}

/* As a replay, the steps follow each other on a GPU with no wait for the host between them. */
static kiln_replay *make_replay(const kiln_program *candidate, int repeats) {
    kiln_program *copy = kiln_program_create();
    bool ready = copy && copy_program(candidate, repeats, copy) == KILN_OK;
    kiln_replay *replay = ready ? kiln_replay_create(copy) : NULL;
    kiln_program_release(copy);
    return replay;
}

static kiln_status time_run(const trial *run, kiln_replay *replay, double *seconds) {
    const kiln_tuning_task *task = run->trials->task;
    kiln_timer *timer = kiln_timer_start(task->device);
    if (!timer) return kiln_earlier_failure();
    kiln_status status = kiln_replay_run(replay, run->buffers, task->scalars, NULL);
    KILN_TRY(kiln_timer_stop(timer, seconds));
    return status;
}

static kiln_status keep_results(const trial *run) {
    kiln_trials *trials = run->trials;
    const kiln_program *program = run->candidate;
    expected_result *results =
        kiln_arena_zeroed(&trials->arena, program->slot_count, sizeof *results);
    if (!results) return KILN_E_NOMEM;
    size_t count = 0;
    for (size_t i = 0; i < program->slot_count; i++) {
        if (kiln_slot_is_temporary(&program->slots[i]) || !is_written(program, i)) continue;
        expected_result *result = &results[count++];
        result->slot = program->slots[i];
        result->slot.bytes = run->buffers[i]->bytes;
        result->values = kiln_arena_zeroed(&trials->arena, result->slot.bytes, 1);
        if (!result->values) return KILN_E_NOMEM;
        KILN_TRY(kiln_buffer_read(run->buffers[i], 0, result->values, result->slot.bytes));
    }
    trials->expected = results;
    trials->expected_count = count;
    return KILN_OK;
}

static kiln_status compare_result(const trial *run, const expected_result *expected) {
    const kiln_slot *slots = run->candidate->slots, *wanted = &expected->slot;
    size_t slot = 0;
    while (slot < run->candidate->slot_count &&
           (slots[slot].input != wanted->input || slots[slot].output != wanted->output))
        slot++;
    if (slot == run->candidate->slot_count)
        return kiln_fail(KILN_E_INTERNAL, "a candidate lacks one of the results");
    kiln_device *host = kiln_device_open("interp");
    kiln_buffer *copy = host ? kiln_buffer_create(host, wanted->bytes) : NULL;
    if (!copy) return kiln_earlier_failure();
    kiln_status status = kiln_buffer_copy(copy, 0, run->buffers[slot], 0, wanted->bytes);
    if (status == KILN_OK && !kiln_values_agree(wanted->dtype, (const void *)copy->address,
                                                expected->values, wanted->bytes))
        status = kiln_fail(KILN_E_INTERNAL, "its result differs from the first candidate's");
    kiln_buffer_release(copy);
    return status;
}

static kiln_status check_results(const trial *run) {
    if (!run->trials->expected) return keep_results(run);
    for (size_t i = 0; i < run->trials->expected_count; i++)
        KILN_TRY(compare_result(run, &run->trials->expected[i]));
    return KILN_OK;
}

/* Noise only ever adds time, so the minimum of the samples is used. */
static kiln_status take_samples(const trial *run, kiln_replay *replay, int repeats, double to_beat,
                                double *fastest) {
    double start = kiln_seconds();
    for (int taken = 1; taken <= MAX_SAMPLES; taken++) {
        for (size_t i = 0; i < run->candidate->slot_count; i++)
            if (run->candidate->slots[i].input >= 0 && is_written(run->candidate, i))
                KILN_TRY(reset_slot(run, i));
        double seconds;
        KILN_TRY(time_run(run, replay, &seconds));
        *fastest = fmin(*fastest, seconds / repeats);
        bool enough = taken >= MIN_SAMPLES || *fastest > give_up_ratio * to_beat ||
                      *fastest > MIN_SAMPLES * trial_seconds;
        if (enough && kiln_seconds() - start > trial_seconds) break;
    }
    return KILN_OK;
}

static kiln_status check_and_time(trial *run, double to_beat, double *seconds) {
    KILN_TRY(fill_slots(run));
    kiln_replay *replay = make_replay(run->candidate, 1);
    if (!replay) return kiln_earlier_failure();
    kiln_status status = time_run(run, replay, seconds);
    kiln_replay_free(replay);
    KILN_TRY(status);
    KILN_TRY(check_results(run));
    /* A driver that runs on the CPU may compile at the first launch. */
    bool is_warm = !run->candidate->slot_count || !run->candidate->slots[0].device->target.is_cpu;
    if (is_warm && *seconds > trial_seconds && *seconds > give_up_ratio * to_beat) return KILN_OK;

    /* A kernel that changes its inputs may not be safe to run again on its own output. */
    int repeats = run->writes_inputs ? 1 : (int)fmin(MAX_REPEATS, 1 + sample_seconds / *seconds);
    if (!(replay = make_replay(run->candidate, repeats))) return kiln_earlier_failure();
    status = take_samples(run, replay, repeats, to_beat, seconds);
    kiln_replay_free(replay);
    return status;
}

kiln_status kiln_trial(kiln_trials *trials, const kiln_program *candidate, double to_beat,
                       double *seconds) {
    trial run = {.trials = trials, .candidate = candidate};
    run.buffers = kiln_allocate(candidate->slot_count, sizeof *run.buffers);
    run.pattern = kiln_allocate(PATTERN_BYTES, 1);
    kiln_in_trial = true;
    kiln_status status =
        run.buffers && run.pattern ? check_and_time(&run, to_beat, seconds) : KILN_E_NOMEM;
    kiln_in_trial = false;
    for (size_t i = 0; run.buffers && i < candidate->slot_count; i++)
        kiln_buffer_release(run.buffers[i]);
    free(run.buffers);
    free(run.pattern);
    return status;
}

void kiln_trials_free(kiln_trials *trials) { kiln_arena_free(&trials->arena); }
