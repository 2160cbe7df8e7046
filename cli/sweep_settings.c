/* The options and environment variables of `kiln sweep`. */
#include "sweep.h"

#include <inttypes.h>
#include <stdlib.h>

enum { DEFAULT_STOP = 32, LARGEST_SIZE = 1 << 24 };

const cli_option cli_sweep_options[] = {
    {"m", 0, "RANGE", "rows: SIZE, FIRST:LAST or FIRST:LAST:STEP (default 1:32)"},
    {"n", 0, "RANGE", "columns (default 1:32)"},
    {"k", 0, "RANGE", "the summed size (default 1:32)"},
    {"dtype", 0, "TYPE", "of the operands: f32 (default), f16, bf16 or f64"},
    CLI_OPTION_ACC,
    CLI_OPTION_PRECISION,
    {"atol", 0, "X", "absolute tolerance (default 1e-4)"},
    {"rtol", 0, "X", "relative tolerance (default 3e-2)"},
    {"seed", 0, "N", "of the random operands (default 0)"},
    {"debug-values", 0, NULL, "show the wrong elements of each failing size"},
    {0},
};

static bool environment_integer(const char *name, int64_t *result) {
    const char *value = getenv(name);
    if (!value || !*value || cli_parse_integers(value, 0, result, 1)) return true;
    kiln_fail(KILN_E_ARGUMENT, "%s must be a whole number, not '%s'", name, value);
    return false;
}

static bool environment_number(const char *name, double *result) {
    const char *value = getenv(name);
    if (!value || !*value || cli_parse_number(value, result)) return true;
    kiln_fail(KILN_E_ARGUMENT, "%s must be a number of at least 0, not '%s'", name, value);
    return false;
}

static bool environment_type(const char *half_name, const char *bfloat_name, kiln_dtype *result) {
    int64_t half = 0, bfloat = 0;
    if (!environment_integer(half_name, &half) || !environment_integer(bfloat_name, &bfloat))
        return false;
    if (half || bfloat) *result = half ? KILN_F16 : KILN_BF16;
    return true;
}

static bool read_range(const cli_call *call, const char *option, char letter, cli_range *range) {
    static const char *const suffixes[] = {"START", "STOP", "STEP"};
    int64_t bounds[] = {1, DEFAULT_STOP, 1};
    const char *value = cli_value(call, option);
    if (value) {
        int count = cli_parse_integers(value, ':', bounds, CLI_LENGTH(bounds));
        if (count == 1) bounds[1] = bounds[0];
        if (count == 0) {
            kiln_fail(KILN_E_ARGUMENT, "--%s must be SIZE, FIRST:LAST or FIRST:LAST:STEP, not '%s'",
                      option, value);
            return false;
        }
    } else {
        if (!environment_integer("N_STOP", &bounds[1])) return false;
        for (size_t i = 0; i < CLI_LENGTH(suffixes); i++) {
            char name[16];
            snprintf(name, sizeof name, "%c_%s", letter, suffixes[i]);
            if (!environment_integer(name, &bounds[i])) return false;
        }
    }
    *range = (cli_range){bounds[0], bounds[1], bounds[2]};
    if (range->start >= 0 && range->start <= range->stop && range->stop <= LARGEST_SIZE &&
        range->step >= 1)
        return true;
    kiln_fail(KILN_E_ARGUMENT,
              "%c runs from %" PRId64 " to %" PRId64 " in steps of %" PRId64
              ", but needs 0 <= first <= last <= %d and a step of at least 1",
              letter, range->start, range->stop, range->step, LARGEST_SIZE);
    return false;
}

bool cli_sweep_settings_read(const cli_call *call, cli_sweep_settings *settings) {
    *settings = (cli_sweep_settings){
        .dtype = KILN_F32, .accumulator = KILN_AUTO, .atol = 1e-4, .rtol = 3e-2};
    int64_t debug_values = 0;
    bool valid = environment_type("HALF", "BFLOAT16", &settings->dtype) &&
                 environment_type("ACC_HALF", "ACC_BFLOAT16", &settings->accumulator) &&
                 environment_number("ATOL", &settings->atol) &&
                 environment_number("RTOL", &settings->rtol) &&
                 environment_integer("DEBUG_VALUES", &debug_values);
    settings->show_values = debug_values > 0 || cli_value(call, "debug-values");
    return valid && read_range(call, "m", 'M', &settings->m) &&
           read_range(call, "n", 'N', &settings->n) && read_range(call, "k", 'K', &settings->k) &&
           cli_get_float_dtype(call, "dtype", &settings->dtype) &&
           cli_get_float_dtype(call, "acc", &settings->accumulator) &&
           cli_get_precision(call, &settings->precision) &&
           cli_get_number(call, "atol", &settings->atol) &&
           cli_get_number(call, "rtol", &settings->rtol) &&
           cli_get_integer(call, "seed", 0, &settings->seed);
}
