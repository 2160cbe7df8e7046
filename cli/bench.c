/* kiln bench: the time of matmuls, graph files and models, and of each kernel in them, beside the
 * most that the device can do. */
#include "llm.h"
#include "progress.h"
#include "timing.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const cli_option options[] = {
    {"size", 0, "LIST", "of matmul: each N or MxNxK (default 256,512,1024,2048)"},
    {"transpose", 0, "LIST", "of matmul: nn (default), nt, tn, tt; t stores an operand transposed"},
    {"dtype", 0, "TYPE", "f16, bf16, f32 or f64 (default f32, or as a graph declares)"},
    CLI_OPTION_PRECISION,
    CLI_OPTION_AXIS,
    {"seconds", 0, "X", "spent timing each case (default 0.3; a language model 1)"},
    /* The rest are for language models. */
    {"prompt-tokens", 0, "N", "of a language model: the length of the prompt (default 512)"},
    {"tokens", 0, "N", "the tokens to generate after it (default 128)"},
    {"depth", 0, "N", "the tokens that are in the cache before it (default 0)"},
    {"kernels", 0, NULL, "also time each kernel of the prompt and of one step"},
    CLI_OPTIONS_OF_LLM,
    {0},
};

/* A benchmark checks a few outputs only: `kiln run --check` looks at more. */
static const double checked_terms = 1e5;

typedef struct matmul_case {
    int64_t m, n, k;
    bool transposed[2];
} matmul_case;

typedef struct bench {
    cli_call *call;
    kiln_dtype dtype;
    kiln_precision precision;
    double seconds;
    double peak_bandwidth, peak_flops[KILN_F8_E5M2 + 1]; /* each measured on first need */
    matmul_case *matmuls;
    size_t matmul_count, done;
    cli_progress progress;
    bool any_wrong;
} bench;

static kiln_status measure_peaks(bench *state, kiln_dtype dtype) {
    kiln_device *device = state->call->device;
    kiln_status status = KILN_OK;
    if (state->peak_flops[dtype] > 0) return status;
    if (state->peak_bandwidth == 0) status = kiln_peak_bandwidth(device, &state->peak_bandwidth);
    if (status == KILN_OK)
        status = kiln_peak_flops(device, dtype, state->precision, &state->peak_flops[dtype]);
    if (status != KILN_OK) return status;
    fprintf(
        state->call->text,
        "%s: %s\nroofline: %.0f GFLOPS in %s, %.1f GB/s from memory\n\n%-44s %12s %10s %9s %9s\n",
        kiln_device_name(device), kiln_device_description(device), state->peak_flops[dtype] / 1e9,
        kiln_dtype_name(dtype), state->peak_bandwidth / 1e9, "case, and its kernels", "time (us)",
        "GFLOPS", "GB/s", "roofline");
    return KILN_OK;
}

/* Starts a line and an object, which the caller ends. */
static void report_speed(const bench *state, kiln_dtype dtype, const kiln_kernel_record *work,
                         int indent) {
    double flops = (double)work->flops / work->seconds, bytes = (double)work->bytes / work->seconds;
    double share = fmax(flops / state->peak_flops[dtype], bytes / state->peak_bandwidth);
    fprintf(state->call->text, "%*s%-*s %12.2f %10.1f %9.1f %8.0f%%", indent, "", 44 - indent,
            work->name, work->seconds * 1e6, flops / 1e9, bytes / 1e9, share * 100);
    cli_json *json = state->call->json;
    cli_json_open(json, NULL, '{');
    cli_json_text(json, "name", work->name);
    cli_json_number(json, "seconds", work->seconds);
    cli_json_number(json, "gflops", flops / 1e9);
    cli_json_number(json, "gbps", bytes / 1e9);
    cli_json_number(json, "roofline", share);
}

static void report_case(const bench *state, const char *name, kiln_dtype dtype,
                        const cli_timing *timing, const cli_verdict *verdict) {
    cli_call *call = state->call;
    size_t kernels = kiln_profile_count(timing->profile);
    kiln_kernel_record whole = {.name = name, .seconds = timing->seconds};
    for (size_t i = 0; i < kernels; i++) {
        whole.flops += kiln_profile_at(timing->profile, i)->flops;
        whole.bytes += kiln_profile_at(timing->profile, i)->bytes;
    }
    report_speed(state, dtype, &whole, 0);
    fprintf(call->text, "  +-%.0f%%\n", timing->spread * 50);
    cli_json_number(call->json, "spread", timing->spread);
    cli_json_text(call->json, "dtype", kiln_dtype_name(dtype));
    cli_json_number(call->json, "peak_gflops", state->peak_flops[dtype] / 1e9);
    cli_json_number(call->json, "peak_gbps", state->peak_bandwidth / 1e9);
    if (verdict) cli_json_bool(call->json, "correct", !verdict->wrong);
    cli_json_number(call->json, "prepare_seconds", timing->prepare_seconds);
    cli_json_integer(call->json, "compiles", (int64_t)timing->compiles);
    cli_json_integer(call->json, "extra_bytes", (int64_t)timing->extra_bytes);
    cli_json_integer(call->json, "kernels", (int64_t)kernels);
    cli_json_open(call->json, "launches", '[');
    for (size_t i = 0; i < kernels; i++) {
        kiln_kernel_record kernel = *kiln_profile_at(timing->profile, i);
        kernel.seconds = timing->kernel_seconds[i];
        report_speed(state, dtype, &kernel, 2);
        fputc('\n', call->text);
        cli_json_close(call->json, '}');
    }
    cli_json_close(call->json, ']');
    cli_json_close(call->json, '}');
    if (verdict && verdict->wrong) cli_print_verdict(call->text, verdict);
    fflush(call->text);
}

static bool bench_job(bench *state, const char *name, const cli_job *job) {
    cli_timing timing;
    cli_verdict verdict;
    kiln_dtype dtype = kiln_tensor_dtype(job->inputs[0]);
    cli_progress_update(&state->progress, (double)state->done++);
    bool measured = cli_time(job, state->seconds, &timing) == KILN_OK &&
                    cli_check(job, timing.output, checked_terms, &verdict) == KILN_OK;
    cli_progress_clear(&state->progress);
    measured = measured && measure_peaks(state, dtype) == KILN_OK;
    if (measured) {
        report_case(state, name, dtype, &timing, &verdict);
        state->any_wrong |= verdict.wrong > 0;
    }
    cli_timing_free(&timing);
    return measured;
}

static kiln_tensor *build_matmul(const cli_job *job, kiln_tensor *const *inputs) {
    const matmul_case *product = job->subject;
    kiln_tensor *a = product->transposed[0] ? kiln_swap_axes(inputs[0], 0, 1) : inputs[0];
    kiln_tensor *b = product->transposed[1] ? kiln_swap_axes(inputs[1], 0, 1) : inputs[1];
    return kiln_matmul_with(a, b, KILN_AUTO, job->precision);
}

static bool bench_matmul(bench *state, const matmul_case *product) {
    const int64_t sizes[] = {product->m, product->k, product->n};
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *inputs[2];
    for (int i = 0; i < 2; i++) {
        kiln_graph_input input = {.dtype = KILN_F32, .low = -1, .high = 1};
        input.shape = product->transposed[i] ? KILN_SHAPE(sizes[i + 1], sizes[i])
                                             : KILN_SHAPE(sizes[i], sizes[i + 1]);
        inputs[i] = kiln_graph_input_make(&input, state->call->device, state->dtype);
    }
    cli_job job = {build_matmul,     product,           inputs, 2, state->dtype,
                   state->precision, (double)product->k};
    char name[96];
    snprintf(name, sizeof name, "matmul %lldx%lldx%lld %c%c", (long long)product->m,
             (long long)product->n, (long long)product->k, "nt"[product->transposed[0]],
             "nt"[product->transposed[1]]);
    bool measured = kiln_realize_all(inputs, 2) == KILN_OK && bench_job(state, name, &job);
    kiln_scope_close(scope);
    return measured;
}

static bool bench_graph(bench *state, const char *path) {
    cli_graph graph = {.job = {.dtype = state->dtype, .precision = state->precision}};
    kiln_scope scope = kiln_scope_open();
    bool measured = cli_graph_open(&graph, path) == KILN_OK &&
                    cli_graph_prepare(&graph, state->call->device) == KILN_OK &&
                    bench_job(state, kiln_graph_file_name(graph.file), &graph.job);
    kiln_scope_close(scope);
    cli_graph_close(&graph);
    return measured;
}

/* A model's outputs are not checked: the interpreter would take too long. */
static cli_outcome bench_model(bench *state, const char *path) {
    cli_model model = {0};
    cli_timing timing = {0};
    kiln_dtype dtype = state->dtype == KILN_AUTO ? KILN_F32 : state->dtype;
    kiln_scope scope = kiln_scope_open();
    cli_progress_update(&state->progress, (double)state->done++);
    cli_outcome outcome = cli_model_open(&model, state->call, state->call->device, path);
    if (outcome == CLI_DONE) outcome = cli_model_complete(&model, state->call);
    if (outcome == CLI_DONE && cli_time_model(&model, state->seconds, &timing) != KILN_OK)
        outcome = CLI_FAILED;
    cli_progress_clear(&state->progress);
    if (outcome == CLI_DONE && measure_peaks(state, dtype) != KILN_OK) outcome = CLI_FAILED;
    if (outcome == CLI_DONE) report_case(state, path, dtype, &timing, NULL);
    cli_timing_free(&timing);
    kiln_scope_close(scope);
    cli_model_close(&model);
    return outcome;
}

/* Copies the next comma-separated item of `*list`, which becomes NULL after the last. */
static bool next_item(const char **list, char *item, size_t room) {
    if (!*list) return false;
    size_t length = strcspn(*list, ",");
    snprintf(item, room, "%.*s", (int)length, *list);
    *list = (*list)[length] ? *list + length + 1 : NULL;
    return true;
}

static cli_outcome list_matmuls(bench *state) {
    const char *sizes = cli_value(state->call, "size"),
               *forms = cli_value(state->call, "transpose");
    if (!sizes) sizes = "256,512,1024,2048";
    if (!forms) forms = "nn";
    state->matmuls = cli_allocate(strlen(sizes) * strlen(forms), sizeof *state->matmuls);
    if (!state->matmuls) return CLI_FAILED;
    char size[80], form[80];
    while (next_item(&sizes, size, sizeof size)) {
        int64_t sides[3] = {0};
        if (cli_parse_integers(size, 'x', sides, 3) == 1) sides[1] = sides[2] = sides[0];
        if (!cli_parse_integers(size, 'x', sides, 3) || sides[0] < 1 || sides[1] < 1 ||
            sides[2] < 1)
            return cli_misuse("a size must be N or MxNxK, each at least 1, not '%s'", size);
        for (const char *rest = forms; next_item(&rest, form, sizeof form);) {
            if (strlen(form) != 2 || strspn(form, "nt") != 2)
                return cli_misuse("a transposition must be nn, nt, tn or tt, not '%s'", form);
            state->matmuls[state->matmul_count++] =
                (matmul_case){sides[0], sides[1], sides[2], {form[0] == 't', form[1] == 't'}};
        }
    }
    return CLI_DONE;
}

static bool is_matmul(const char *operand) { return strcmp(operand, "matmul") == 0; }

/* Finds every mistake before the first measurement, and counts the cases. */
static cli_outcome plan(bench *state) {
    cli_call *call = state->call;
    if (!cli_get_float_dtype(call, "dtype", &state->dtype) ||
        !cli_get_precision(call, &state->precision) ||
        !cli_get_number(call, "seconds", &state->seconds))
        return CLI_MISUSED;
    cli_outcome outcome = list_matmuls(state);
    if (outcome != CLI_DONE) return outcome;
    size_t matmuls = 0, graphs = 0;
    for (int i = 0; i < call->operand_count; i++) {
        if (is_matmul(call->operands[i])) {
            matmuls += state->matmul_count;
            continue;
        }
        graphs++;
        if (cli_is_model(call->operands[i])) continue;
        kiln_graph_file *graph = kiln_graph_file_open(call->operands[i]);
        if (!graph) return CLI_FAILED;
        kiln_graph_file_close(graph);
    }
    if (!matmuls && (cli_value(call, "size") || cli_value(call, "transpose")))
        return cli_misuse("--size and --transpose apply to matmul, not to graph files");
    state->progress = cli_progress_start("bench", (double)(matmuls + graphs));
    return CLI_DONE;
}

static bool bench_operand(bench *state, const char *operand) {
    if (!is_matmul(operand)) return bench_graph(state, operand);
    for (size_t i = 0; i < state->matmul_count; i++)
        if (!bench_matmul(state, &state->matmuls[i])) return false;
    return true;
}

static cli_outcome run(cli_call *call) {
    bool is_llm = false, is_for_llm = false;
    for (int i = 0; i < call->operand_count; i++)
        is_llm |= !is_matmul(call->operands[i]) && cli_is_llm(call->operands[i]);
    for (const cli_option *option = options; option->name; option++) {
        is_for_llm |= strcmp(option->name, "prompt-tokens") == 0;
        if (cli_value(call, option->name) && is_for_llm != is_llm &&
            strcmp(option->name, "seconds") != 0)
            return cli_misuse("--%s %s to a language model", option->name,
                              is_llm ? "does not apply" : "applies only");
    }
    if (is_llm) return cli_bench_llm(call);
    bench state = {.call = call, .dtype = KILN_AUTO, .seconds = 0.3};
    cli_outcome outcome = plan(&state);
    cli_json_open(call->json, "cases", '[');
    for (int i = 0; outcome == CLI_DONE && i < call->operand_count; i++)
        if (cli_is_model(call->operands[i]))
            outcome = bench_model(&state, call->operands[i]);
        else if (!bench_operand(&state, call->operands[i]))
            outcome = CLI_FAILED;
    cli_json_close(call->json, ']');
    free(state.matmuls);
    return outcome == CLI_DONE && state.any_wrong ? CLI_WRONG : outcome;
}

const cli_command cli_bench = {
    .name = "bench",
    .operands = "matmul | GRAPH.json... | MODEL.onnx... | MODEL.gguf | FOLDER",
    .summary = "Time matmuls, graphs or models, kernel by kernel, against the device's roofline",
    .details =
        "Inputs are random, and a few outputs are checked against the interpreter. A case's\n"
        "time is the median of warm replays. Data that fits a cache can pass 100%.\n\n"
        "  kiln bench matmul --size 512,4096,1023x1021x1025 --dtype f16\n"
        "  kiln bench workloads/*.json --tune\n"
        "  kiln bench model.onnx --axis batch=16 --dtype f16\n"
        "  kiln bench model.gguf --prompt-tokens 512 --tokens 128 --depth 8192",
    .options = options,
    .least_operands = 1,
    .most_operands = INT_MAX,
    .computes = true,
    .run = run,
};
