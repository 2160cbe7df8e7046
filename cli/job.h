/* A computation with its inputs, in the form that running, checking and timing share. */
#ifndef KILN_CLI_JOB_H
#define KILN_CLI_JOB_H

#include "command.h"

typedef struct cli_job cli_job;

struct cli_job {
    /* The lazy output for inputs like the job's own, of any float type, on any device. */
    kiln_tensor *(*build)(const cli_job *job, kiln_tensor *const *inputs);
    const void *subject; /* for `build` */
    /* Run-time data only: `build` makes any constants, so that they can be folded. */
    kiln_tensor **inputs;
    size_t input_count;
    kiln_dtype dtype; /* what was asked for, or KILN_AUTO */
    kiln_precision precision;
    double terms; /* summed into each output */
};

/* A graph file as a job. `given` has a tensor or NULL for each of the graph's inputs. */
typedef struct cli_graph {
    kiln_graph_file *file;
    const kiln_graph_input *inputs;
    size_t input_count;
    kiln_tensor **given;
    cli_job job;
} cli_graph;

/* Set the job's type and precision first. Close the graph afterwards, even on failure. */
kiln_status cli_graph_open(cli_graph *graph, const char *path);
/* Completes the job, with random data for each run-time input that is not given. */
kiln_status cli_graph_prepare(cli_graph *graph, kiln_device *device);
void cli_graph_close(cli_graph *graph);

kiln_tensor *cli_load_input(kiln_device *device, const kiln_graph_input *input, const char *path);

typedef struct cli_verdict {
    int64_t checked, total, wrong;
    /* The output that is nearest to its bound, or furthest past it. */
    int64_t worst_position;
    double worst_share, worst_got, worst_wanted, worst_bound;
} cli_verdict;

/* Compares `output` with the interpreter's float64 result: all of it if that sums at most `terms`
 * terms, and else an evenly spread sample. */
kiln_status cli_check(const cli_job *job, kiln_tensor *output, double terms, cli_verdict *verdict);
void cli_print_verdict(FILE *out, const cli_verdict *verdict);

#endif
