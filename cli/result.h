/* Computing, saving and describing the one tensor that a command produces. */
#ifndef KILN_CLI_RESULT_H
#define KILN_CLI_RESULT_H

#include "command.h"

/* Call it first: if --output is standard output, the text report moves to standard error. */
cli_outcome cli_claim_output(cli_call *call);
/* Computes `result`, and reports its type and shape and what that took. */
kiln_status cli_compute(cli_call *call, kiln_tensor *result);
/* Saves `result` to --output, or without that option shows its first elements. */
kiln_status cli_deliver(cli_call *call, kiln_tensor *result);

/* "[2, 3]". */
void cli_print_shape(FILE *out, kiln_shape shape);
/* "1 kernel" or "2 kernels". */
void cli_print_count(FILE *out, uint64_t count, const char *noun);
/* Ends a line with the time since `started`, and the counters. */
void cli_report_cost(cli_call *call, double started);
/* As cli_deliver(). Several results need a safetensors file. */
kiln_status cli_deliver_named(cli_call *call, const char *const *names, kiln_tensor *const *results,
                              size_t count);

#endif
