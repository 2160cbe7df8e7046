/* An ONNX model with its inputs, for `run`, `bench` and `export`. */
#ifndef KILN_CLI_MODEL_H
#define KILN_CLI_MODEL_H

#include "command.h"

/* clang-format off */
#define CLI_OPTION_AXIS \
    {"axis", 0, "NAME=SIZE", "of a model: a named axis of made-up inputs (default 1); may repeat"}
/* clang-format on */

typedef struct cli_model {
    kiln_model *model;
    const kiln_model_port *input_ports, *output_ports;
    size_t input_count, output_count;
    /* The required inputs, and then the optional ones, of which the first `given_count` are used.
     */
    const char **input_names;
    size_t optional_count, given_count;
    kiln_tensor **inputs, **outputs; /* of the current scope */
    kiln_device *device;
} cli_model;

static inline bool cli_is_model(const char *path) {
    return cli_format_of(path) == KILN_FORMAT_ONNX;
}

/* Loads it in the type of --dtype, with no inputs yet. Close it afterwards, even on failure. */
cli_outcome cli_model_open(cli_model *model, const cli_call *call, kiln_device *device,
                           const char *path);
/* Makes up the required inputs that it lacks, and computes them all. */
cli_outcome cli_model_complete(cli_model *model, const cli_call *call);
/* For lists, as in --axis tokens=16,32: makes up all the inputs anew, for combination number
 * `*number` of the sizes. That becomes the next number, or 0 after the last. */
cli_outcome cli_model_next_size(cli_model *model, const cli_call *call, int64_t *number);
kiln_status cli_model_run(const cli_model *model, kiln_tensor *const *inputs);
/* Runs it on its own inputs, and realizes every output. */
kiln_status cli_model_compute(const cli_model *model);
void cli_model_close(cli_model *model);

/* run_model.c */
cli_outcome cli_run_model(cli_call *call);

#endif
