/* Warm medians, of whole replays and of each kernel within them. */
#include "timing.h"

#include <math.h>
#include <stdlib.h>

enum { LEAST_SAMPLES = 3, MOST_SAMPLES = 51, LONGEST_BATCH = 1 << 20 };

typedef struct replayer {
    kiln_device *device;
    const cli_model *model; /* or else these two */
    const cli_job *job;
    kiln_capture *capture;
} replayer;

static int compare_times(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Sorts `times`. */
static double median(double *times, size_t count) {
    qsort(times, count, sizeof *times, compare_times);
    return (times[(count - 1) / 2] + times[count / 2]) / 2;
}

kiln_capture *cli_capture_job(const cli_job *job) {
    kiln_tensor **placeholders = cli_allocate(job->input_count, sizeof(kiln_tensor *));
    if (!placeholders) return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_capture *capture = kiln_capture_begin(job->inputs, job->input_count, placeholders);
    kiln_tensor *output = capture ? job->build(job, placeholders) : NULL;
    if (!output || kiln_capture_end(capture, &output, 1) != KILN_OK) {
        kiln_capture_free(capture);
        capture = NULL;
    }
    kiln_scope_close(scope);
    free(placeholders);
    return capture;
}

static kiln_status replay(const replayer *subject, kiln_tensor **output) {
    const cli_job *job = subject->job;
    const cli_model *model = subject->model;
    if (!model) return kiln_capture_replay(subject->capture, job->inputs, job->input_count, output);
    return cli_model_compute(model);
}

/* Sets the seconds per replay. */
static kiln_status time_batch(const replayer *subject, int replays, double *seconds) {
    kiln_timer *timer = kiln_timer_start(subject->device);
    if (!timer) return kiln_last_error()->status;
    kiln_status status = KILN_OK;
    for (int i = 0; i < replays && status == KILN_OK; i++) {
        kiln_scope scope = kiln_scope_open();
        kiln_tensor *output;
        status = replay(subject, &output);
        kiln_scope_close(scope);
    }
    kiln_status stopped = kiln_timer_stop(timer, seconds);
    *seconds /= replays;
    return status == KILN_OK ? stopped : status;
}

static size_t affordable_samples(double budget, double seconds_each) {
    return (size_t)fmin(MOST_SAMPLES, fmax(LEAST_SAMPLES, budget / seconds_each));
}

static kiln_status time_replays(const replayer *subject, double budget, cli_timing *timing) {
    double times[MOST_SAMPLES] = {0};
    int batch = 1; /* grows until reading the clock no longer matters, which also warms up */
    kiln_status status = time_batch(subject, batch, &times[0]);
    while (status == KILN_OK && times[0] * batch < budget / MOST_SAMPLES / 2 &&
           batch < LONGEST_BATCH)
        status = time_batch(subject, batch *= 2, &times[0]);
    size_t count = affordable_samples(budget, times[0] * batch);
    for (size_t i = 0; i < count && status == KILN_OK; i++)
        status = time_batch(subject, batch, &times[i]);
    timing->seconds = median(times, count);
    timing->spread = (times[count * 3 / 4] - times[count / 4]) / timing->seconds;
    return status;
}

static kiln_status time_kernels(const replayer *subject, double budget, cli_timing *timing) {
    size_t kernels = kiln_profile_count(timing->profile);
    size_t count = affordable_samples(budget, timing->seconds);
    double times[MOST_SAMPLES];
    timing->kernel_seconds = cli_allocate(kernels, sizeof *timing->kernel_seconds);
    kiln_profile *profile = timing->kernel_seconds ? kiln_profile_begin() : NULL;
    if (!profile) return kiln_last_error()->status;
    kiln_status status = time_batch(subject, (int)count, &times[0]);
    if (status == KILN_OK && kiln_profile_count(profile) != kernels * count)
        status = kiln_fail(KILN_E_INTERNAL, "replays launched different numbers of kernels");
    for (size_t kernel = 0; status == KILN_OK && kernel < kernels; kernel++) {
        for (size_t i = 0; i < count; i++)
            times[i] = kiln_profile_at(profile, i * kernels + kernel)->seconds;
        timing->kernel_seconds[kernel] = median(times, count);
    }
    kiln_profile_free(profile);
    return status;
}

static uint64_t bytes_of(const kiln_tensor *tensor) {
    return (uint64_t)kiln_tensor_size(tensor) * kiln_dtype_size(kiln_tensor_dtype(tensor));
}

/* The caller reset the counters at `started`, and has since captured and compiled the subject. */
static kiln_status time_prepared(const replayer *subject, double started, double seconds,
                                 cli_timing *timing) {
    timing->prepare_seconds = kiln_seconds() - started;
    timing->compiles = kiln_counter_value(KILN_COUNTER_COMPILES);
    if (!(timing->profile = kiln_profile_begin())) return kiln_last_error()->status;
    kiln_reset_counters(); /* the tuner's scratch copies are not the job's memory */
    kiln_status status = replay(subject, &timing->output);
    kiln_profile_end(timing->profile);
    if (status != KILN_OK) return status;
    uint64_t allocated = kiln_counter_value(KILN_COUNTER_BYTES_ALLOCATED),
             output_bytes = bytes_of(timing->output);
    for (size_t i = 0; subject->model && i < subject->model->output_count; i++)
        output_bytes += bytes_of(subject->model->outputs[i]);
    timing->extra_bytes = allocated > output_bytes ? allocated - output_bytes : 0;
    status = time_replays(subject, seconds, timing);
    return status == KILN_OK ? time_kernels(subject, seconds / 4, timing) : status;
}

kiln_status cli_time(const cli_job *job, double seconds, cli_timing *timing) {
    *timing = (cli_timing){0};
    kiln_reset_counters();
    double started = kiln_seconds();
    replayer subject = {kiln_tensor_device(job->inputs[0]), NULL, job, cli_capture_job(job)};
    kiln_status status = subject.capture ? time_prepared(&subject, started, seconds, timing)
                                         : kiln_last_error()->status;
    kiln_capture_free(subject.capture);
    return status;
}

kiln_status cli_time_model(const cli_model *model, double seconds, cli_timing *timing) {
    *timing = (cli_timing){0};
    kiln_reset_counters();
    double started = kiln_seconds();
    replayer subject = {model->device, model};
    kiln_status status = replay(&subject, NULL);
    return status == KILN_OK ? time_prepared(&subject, started, seconds, timing) : status;
}

void cli_timing_free(cli_timing *timing) {
    kiln_profile_free(timing->profile);
    free(timing->kernel_seconds);
}
