/* kiln sweep: every matmul size in given ranges, against a plain loop in double precision. */
#include "sweep.h"

#include "progress.h"
#include "result.h"
#include "values.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Each size takes its operands from a random offset in one pool of values, made once. */
enum { POOL_SLACK = 1 << 14, SHOWN_VALUES = 16 };

typedef struct product_size {
    size_t m, n, k;
} product_size;

typedef struct sweep {
    cli_call *call;
    cli_sweep_settings settings;
    unsigned short random_state[3];
    double *pool, *wanted_row;
    char *encoded_pool; /* the same values in the operands' type */
    cli_progress progress;
    int64_t shapes, failures;
    double worst_error; /* relative */
} sweep;

/* Uniform in [0, 1), on a grid that the type holds exactly. */
static bool fill_pool(sweep *state) {
    const cli_sweep_settings *settings = &state->settings;
    int64_t longer_side = settings->m.stop > settings->n.stop ? settings->m.stop : settings->n.stop;
    size_t count = (size_t)(longer_side * settings->k.stop) + POOL_SLACK;
    state->pool = cli_allocate(count, sizeof *state->pool);
    state->encoded_pool = cli_allocate(count, kiln_dtype_size(settings->dtype));
    state->wanted_row = cli_allocate((size_t)settings->n.stop, sizeof *state->wanted_row);
    if (!state->pool || !state->encoded_pool || !state->wanted_row) return false;
    for (size_t i = 0; i < CLI_LENGTH(state->random_state); i++)
        state->random_state[i] = (unsigned short)(settings->seed >> (16 * i));
    double grid = ldexp(1, cli_significand_bits(settings->dtype));
    for (size_t i = 0; i < count; i++) {
        state->pool[i] = floor(erand48(state->random_state) * grid) / grid;
        cli_set_element(settings->dtype, state->encoded_pool, i, state->pool[i]);
    }
    return true;
}

/* Draws a matrix, and points `values` at its elements. */
static kiln_tensor *draw_operand(sweep *state, size_t rows, size_t columns, const double **values) {
    size_t offset = (size_t)(erand48(state->random_state) * POOL_SLACK);
    size_t size = kiln_dtype_size(state->settings.dtype);
    *values = state->pool + offset;
    return kiln_from_data(state->call->device, state->settings.dtype,
                          KILN_SHAPE((int64_t)rows, (int64_t)columns),
                          state->encoded_pool + offset * size, rows * columns * size);
}

static void multiply_row(const double *a_row, const double *b, product_size size,
                         double *restrict out) {
    for (size_t j = 0; j < size.n; j++) out[j] = 0;
    for (size_t k = 0; k < size.k; k++)
        for (size_t j = 0; j < size.n; j++) out[j] += a_row[k] * b[k * size.n + j];
}

static int64_t count_wrong(sweep *state, product_size size, const double *a, const double *b,
                           const double *got) {
    const cli_sweep_settings *settings = &state->settings;
    int64_t wrong = 0;
    for (size_t i = 0; i < size.m; i++) {
        multiply_row(a + i * size.k, b, size, state->wanted_row);
        for (size_t j = 0; j < size.n; j++) {
            double value = got[i * size.n + j], wanted = state->wanted_row[j];
            double error = fabs(value - wanted);
            if (wanted > 0 && error > state->worst_error * wanted)
                state->worst_error = error / wanted;
            if (error <= settings->atol + settings->rtol * wanted) continue;
            if (wrong++ >= SHOWN_VALUES || !settings->show_values) continue;
            cli_progress_clear(&state->progress);
            fprintf(state->call->text, "  [%zu, %zu]: got %.9g, expected %.9g\n", i, j, value,
                    wanted);
        }
    }
    return wrong;
}

static void report_failure(sweep *state, product_size size, int64_t wrong) {
    state->failures++;
    cli_progress_clear(&state->progress);
    fprintf(state->call->text, "failed M=%zu N=%zu K=%zu: %" PRId64 " of %zu elements are wrong\n",
            size.m, size.n, size.k, wrong, size.m * size.n);
    cli_json_shape(state->call->json, NULL,
                   KILN_SHAPE((int64_t)size.m, (int64_t)size.n, (int64_t)size.k));
}

static kiln_status try_size(sweep *state, product_size size) {
    const double *a_values, *b_values;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *a = draw_operand(state, size.m, size.k, &a_values);
    kiln_tensor *b = draw_operand(state, size.k, size.n, &b_values);
    double *got = cli_read_doubles(
        kiln_matmul_with(a, b, state->settings.accumulator, state->settings.precision));
    kiln_scope_close(scope);
    if (!got)
        return kiln_fail(kiln_last_error()->status, "M=%zu N=%zu K=%zu: %s", size.m, size.n, size.k,
                         kiln_last_error()->message);
    int64_t wrong = count_wrong(state, size, a_values, b_values, got);
    free(got);
    if (wrong) report_failure(state, size, wrong);
    cli_progress_update(&state->progress, (double)++state->shapes);
    return KILN_OK;
}

static int64_t range_length(cli_range range) { return (range.stop - range.start) / range.step + 1; }
static size_t range_at(cli_range range, int64_t i) {
    return (size_t)(range.start + i * range.step);
}

static bool try_all_sizes(sweep *state) {
    cli_range m = state->settings.m, n = state->settings.n, k = state->settings.k;
    double total = (double)(range_length(m) * range_length(n)) * (double)range_length(k);
    state->progress = cli_progress_start("sweep", total);
    for (int64_t row = 0; row < range_length(m); row++)
        for (int64_t column = 0; column < range_length(n); column++)
            for (int64_t depth = 0; depth < range_length(k); depth++) {
                product_size size = {range_at(m, row), range_at(n, column), range_at(k, depth)};
                if (try_size(state, size) != KILN_OK) return false;
            }
    return true;
}

static void report_totals(const sweep *state) {
    cli_call *call = state->call;
    const char *dtype = kiln_dtype_name(state->settings.dtype);
    double seconds = kiln_seconds() - state->progress.started;
    uint64_t compiles = kiln_counter_value(KILN_COUNTER_COMPILES);
    cli_print_count(call->text, (uint64_t)state->shapes, "shape");
    fprintf(call->text, " in %s on %s: ", dtype, kiln_device_name(call->device));
    cli_print_count(call->text, (uint64_t)state->failures, "failure");
    fprintf(call->text, ", worst relative error %.2g, ", state->worst_error);
    cli_print_count(call->text, compiles, "compile");
    fprintf(call->text, ", %.1f s\n", seconds);
    cli_json_text(call->json, "dtype", dtype);
    cli_json_integer(call->json, "shapes", state->shapes);
    cli_json_integer(call->json, "failures", state->failures);
    cli_json_number(call->json, "worst_relative_error", state->worst_error);
    cli_json_integer(call->json, "kernels", (int64_t)kiln_counter_value(KILN_COUNTER_KERNELS));
    cli_json_integer(call->json, "compiles", (int64_t)compiles);
    cli_json_number(call->json, "seconds", seconds);
}

static cli_outcome run(cli_call *call) {
    sweep state = {.call = call};
    if (!cli_sweep_settings_read(call, &state.settings)) return CLI_MISUSED;
    cli_json_open(call->json, "failed_sizes", '[');
    bool finished = fill_pool(&state) && try_all_sizes(&state);
    cli_json_close(call->json, ']');
    cli_progress_clear(&state.progress);
    free(state.pool);
    free(state.encoded_pool);
    free(state.wanted_row);
    if (!finished) return CLI_FAILED;
    report_totals(&state);
    return state.failures ? CLI_WRONG : CLI_DONE;
}

const cli_command cli_sweep = {
    .name = "sweep",
    .operands = "",
    .summary = "Check matmul at every size in a range against a reference loop",
    .details =
        "An element is right if |got - expected| <= atol + rtol * |expected|.\n"
        "Where an option is left out, these environment variables count:\n\n"
        "  M_START M_STOP M_STEP, and likewise for N and K; N_STOP also sets the other stops\n"
        "  HALF=1 or BFLOAT16=1; ACC_HALF=1 or ACC_BFLOAT16=1; ATOL, RTOL; DEBUG_VALUES=1",
    .options = cli_sweep_options,
    .computes = true,
    .run = run,
};
