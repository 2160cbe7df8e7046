/* What `kiln sweep` is asked to do. */
#ifndef KILN_CLI_SWEEP_H
#define KILN_CLI_SWEEP_H

#include "command.h"

typedef struct cli_range {
    int64_t start, stop, step; /* `stop` is included */
} cli_range;

typedef struct cli_sweep_settings {
    cli_range m, n, k;
    kiln_dtype dtype, accumulator;
    kiln_precision precision;
    double atol, rtol;
    int64_t seed;
    bool show_values;
} cli_sweep_settings;

extern const cli_option cli_sweep_options[];

/* From the options, then the environment, then the defaults. */
bool cli_sweep_settings_read(const cli_call *call, cli_sweep_settings *settings);

#endif
