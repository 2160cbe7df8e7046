/* Checking a job's output against the interpreter.
 *
 * An output may be off by a few roundings of its magnitude, plus the random walk of one rounding
 * per summed term. That magnitude is its own plus the typical one of all outputs. Where terms
 * cancel this is too little, so before anything is called wrong, the inputs are jittered to find
 * how strongly each output depends on them, and that is added. */
#include "job.h"
#include "values.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { LEAST_SAMPLE = 4, JITTER_ROUNDS = 4 };
static const double margin = 4, jitter_size = 1e-8;

/* The outputs at 0, step, 2 * step and so on, and then the very last one. */
typedef struct sample {
    int64_t step, total, count;
    double *got, *wanted, *sensitivity;
} sample;

static int64_t gcd(int64_t a, int64_t b) { return b ? gcd(b, a % b) : a; }

static sample choose_sample(int64_t total, double affordable) {
    sample chosen = {.step = 1, .total = total, .count = total};
    if (fmax(affordable, LEAST_SAMPLE) >= (double)total) return chosen;
    /* A step that shares no factor with the size moves along every axis. */
    chosen.step = (int64_t)ceil((double)total / fmax(affordable, LEAST_SAMPLE));
    while (gcd(total, chosen.step) != 1) chosen.step++;
    chosen.count = (total - 2) / chosen.step + 2;
    return chosen;
}

static int64_t sample_position(const sample *chosen, int64_t i) {
    return i + 1 < chosen->count ? i * chosen->step : chosen->total - 1;
}

static kiln_status read_sample(kiln_tensor *output, sample *chosen) {
    void *data = cli_read(output);
    chosen->got = data ? cli_allocate((size_t)chosen->count, sizeof *chosen->got) : NULL;
    kiln_dtype dtype = kiln_tensor_dtype(output);
    for (int64_t i = 0; chosen->got && i < chosen->count; i++)
        chosen->got[i] = cli_element(dtype, data, (size_t)sample_position(chosen, i));
    free(data);
    return chosen->got ? KILN_OK : kiln_last_error()->status;
}

static kiln_tensor *reference_input(kiln_tensor *input, kiln_device *interpreter, bool jittered) {
    kiln_tensor *wide = kiln_astype(kiln_to(input, interpreter), KILN_F64);
    if (!jittered) return wide;
    kiln_tensor *unit = kiln_rand(interpreter, KILN_F64, kiln_tensor_shape(input));
    kiln_tensor *noise = kiln_mul(kiln_sub(unit, kiln_scalar(0.5)), kiln_scalar(4 * jitter_size));
    /* Whole numbers stay whole: one may be the exponent of a negative base. */
    kiln_tensor *whole = kiln_equal(wide, kiln_floor(wide));
    return kiln_where(whole, wide, kiln_add(wide, kiln_mul(wide, noise)));
}

/* The sampled outputs, for free(). The output is lazy, so its slices compute nothing else. */
static double *interpret(const cli_job *job, const sample *chosen, bool jittered) {
    kiln_device *interpreter = kiln_device_get("interp");
    kiln_tensor **inputs = cli_allocate(job->input_count, sizeof(kiln_tensor *));
    double *values = cli_allocate((size_t)chosen->count, sizeof *values);
    kiln_scope scope = kiln_scope_open();
    bool ready = interpreter && inputs && values;
    for (size_t i = 0; ready && i < job->input_count; i++) {
        inputs[i] = reference_input(job->inputs[i], interpreter, jittered);
        ready = inputs[i] != NULL;
    }
    size_t strided = (size_t)chosen->count - (chosen->step > 1);
    const struct {
        int64_t start, stop, step;
        size_t first, count;
    } slices[] = {{0, chosen->total - (chosen->step > 1), chosen->step, 0, strided},
                  {chosen->total - 1, chosen->total, 1, strided, chosen->step > 1}};
    for (size_t i = 0; ready && i < CLI_LENGTH(slices) && slices[i].count; i++) {
        kiln_tensor *flat = kiln_reshape(job->build(job, inputs), KILN_SHAPE(-1));
        kiln_tensor *part = kiln_slice(flat, 0, slices[i].start, slices[i].stop, slices[i].step);
        ready = kiln_read(kiln_astype(part, KILN_F64), values + slices[i].first,
                          slices[i].count * sizeof *values) == KILN_OK;
    }
    kiln_scope_close(scope);
    free(inputs);
    if (ready) return values;
    free(values);
    return NULL;
}

static kiln_status measure_sensitivity(const cli_job *job, sample *chosen) {
    double *moved = interpret(job, chosen, true);
    if (!moved) return kiln_last_error()->status;
    for (int64_t i = 0; i < chosen->count; i++) {
        double change = fabs(moved[i] - chosen->wanted[i]) / jitter_size;
        if (isfinite(change) && change > chosen->sensitivity[i]) chosen->sensitivity[i] = change;
    }
    free(moved);
    return KILN_OK;
}

/* The error allowed, relative to an output's magnitude. */
static double relative_bound(const cli_job *job, kiln_dtype output_type) {
    int bits = cli_significand_bits(output_type);
    for (size_t i = 0; i < job->input_count; i++) {
        kiln_dtype dtype = kiln_tensor_dtype(job->inputs[i]);
        bool rounded = dtype == KILN_F32 && job->precision == KILN_PRECISION_TF32;
        int input_bits = cli_significand_bits(rounded ? KILN_F16 : dtype);
        if (input_bits < bits) bits = input_bits;
    }
    int single = cli_significand_bits(KILN_F32), sum_bits = bits > single ? bits : single;
    return margin * (2 * ldexp(1, -bits) + sqrt(job->terms) * ldexp(1, -sum_bits));
}

/* The median would ignore half of the outputs after a relu, and the mean follows outliers. */
static double typical_magnitude(const sample *chosen) {
    double roots = 0;
    for (int64_t i = 0; i < chosen->count; i++)
        if (isfinite(chosen->wanted[i])) roots += sqrt(fabs(chosen->wanted[i]));
    return pow(roots / (double)chosen->count, 2);
}

/* What a finite value that is too large for the type must have become. */
static double overflow(double value, kiln_dtype dtype) {
    if (dtype == KILN_F8_E4M3FN) return fabs(value) > 448 ? copysign(448, value) : value;
    double limit = dtype == KILN_F8_E5M2 ? 61440
                   : dtype == KILN_F16   ? 65520
                   : dtype == KILN_F64   ? INFINITY
                                         : 0x1.fep127;
    return fabs(value) >= limit ? copysign(INFINITY, value) : value;
}

static cli_verdict judge(const sample *chosen, double relative, kiln_dtype dtype) {
    cli_verdict verdict = {.checked = chosen->count, .total = chosen->total};
    double typical = typical_magnitude(chosen);
    double underflow = dtype == KILN_F8_E4M3FN ? 0x1p-9
                       : dtype == KILN_F8_E5M2 ? 0x1p-16
                       : dtype == KILN_F16     ? 0x1p-24
                                               : 0x1p-126;
    for (int64_t i = 0; i < chosen->count; i++) {
        double got = chosen->got[i], wanted = chosen->wanted[i];
        double bound = relative * (fabs(wanted) + typical + chosen->sensitivity[i]) + underflow;
        bool same = got == overflow(wanted, dtype) || (isnan(got) && isnan(wanted));
        double share = same ? 0 : fabs(got - wanted) / bound;
        if (isnan(share)) share = INFINITY;
        verdict.wrong += share > 1;
        if (share <= verdict.worst_share) continue;
        verdict.worst_position = sample_position(chosen, i);
        verdict.worst_share = share;
        verdict.worst_got = got;
        verdict.worst_wanted = wanted;
        verdict.worst_bound = bound;
    }
    return verdict;
}

kiln_status cli_check(const cli_job *job, kiln_tensor *output, double terms, cli_verdict *verdict) {
    *verdict = (cli_verdict){0};
    if (kiln_tensor_size(output) == 0) return KILN_OK;
    kiln_dtype dtype = kiln_tensor_dtype(output);
    sample chosen = choose_sample(kiln_tensor_size(output), terms / job->terms);
    if (read_sample(output, &chosen) == KILN_OK) chosen.wanted = interpret(job, &chosen, false);
    if (chosen.wanted) chosen.sensitivity = cli_allocate((size_t)chosen.count, sizeof(double));
    kiln_status status = kiln_last_error()->status;
    for (int round = 0; chosen.sensitivity; round++) {
        *verdict = judge(&chosen, relative_bound(job, dtype), dtype);
        status = KILN_OK;
        if (!verdict->wrong || round == JITTER_ROUNDS) break;
        status = measure_sensitivity(job, &chosen);
        if (status != KILN_OK) break;
    }
    free(chosen.got);
    free(chosen.wanted);
    free(chosen.sensitivity);
    return status;
}

void cli_print_verdict(FILE *out, const cli_verdict *verdict) {
    if (verdict->wrong)
        fprintf(out,
                "check failed: %" PRId64 " of %" PRId64 " outputs are wrong; at position %" PRId64
                " got %.9g, expected %.9g +- %.2g\n",
                verdict->wrong, verdict->checked, verdict->worst_position, verdict->worst_got,
                verdict->worst_wanted, verdict->worst_bound);
    else
        fprintf(out,
                "check passed on %" PRId64 " of %" PRId64
                " outputs: the worst error is %.2f of its bound\n",
                verdict->checked, verdict->total, verdict->worst_share);
}
