/* Timing a job by replaying its captured launches. */
#ifndef KILN_CLI_TIMING_H
#define KILN_CLI_TIMING_H

#include "job.h"
#include "model.h"

typedef struct cli_timing {
    kiln_tensor *output;
    double prepare_seconds; /* scheduling, compiling and any tuning */
    double seconds, spread; /* of one replay: the median, and the interquartile range over it */
    uint64_t compiles, extra_bytes;
    kiln_profile *profile;  /* of one replay */
    double *kernel_seconds; /* for each of its kernels, the median of several replays */
} cli_timing;

kiln_capture *cli_capture_job(const cli_job *job);

/* Replays for about `seconds`. Free the timing afterwards, even on failure. */
kiln_status cli_time(const cli_job *job, double seconds, cli_timing *timing);
kiln_status cli_time_model(const cli_model *model, double seconds, cli_timing *timing);
void cli_timing_free(cli_timing *timing);

#endif
