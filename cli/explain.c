/* kiln explain: the kernels of a model, a graph file or a language model's step. */
#include "llm.h"
#include "timing.h"

#include <stdlib.h>

static const cli_option options[] = {
    {"output", 'o', "FILE", "also write the report as one HTML page"},
    {"dtype", 0, "TYPE", "compute in this float type, not the declared one"},
    CLI_OPTION_PRECISION,
    CLI_OPTION_AXIS,
    {"prompt-tokens", 0, "N", "of a language model: explain a prompt this long, not one step"},
    {"depth", 0, "N", "the tokens that are in its cache before that step (default 32)"},
    {"quantize", 0, "FORMAT", "round a model of floats as it loads: q8_0, q4_0 or q4_k"},
    {0},
};

static void list_launches(cli_json *json, const kiln_profile *profile) {
    cli_json_open(json, "launches", '[');
    for (size_t i = 0; i < kiln_profile_count(profile); i++) {
        const kiln_kernel_record *launch = kiln_profile_at(profile, i);
        cli_json_open(json, NULL, '{');
        cli_json_text(json, "name", launch->name);
        if (launch->origin) cli_json_text(json, "origin", launch->origin);
        cli_json_number(json, "seconds", launch->seconds);
        cli_json_integer(json, "flops", (int64_t)launch->flops);
        cli_json_integer(json, "bytes", (int64_t)launch->bytes);
        cli_json_close(json, '}');
    }
    cli_json_close(json, ']');
}

static cli_outcome explain(cli_call *call, kiln_status (*run)(void *), void *context) {
    kiln_report *report = kiln_explain(call->operands[0], run, context);
    const char *page = cli_value(call, "output");
    char *text = kiln_report_text(report);
    bool is_done = text && (!page || kiln_report_save(report, page) == KILN_OK);
    if (is_done) fputs(text, call->text);
    list_launches(call->json, kiln_report_profile(report));
    free(text);
    kiln_report_free(report);
    return is_done ? CLI_DONE : CLI_FAILED;
}

static kiln_status run_model(void *model) { return cli_model_compute(model); }

static cli_outcome explain_model(cli_call *call) {
    cli_model model = {0};
    cli_outcome outcome = cli_model_open(&model, call, call->device, call->operands[0]);
    if (outcome == CLI_DONE) outcome = cli_model_complete(&model, call);
    if (outcome == CLI_DONE) outcome = explain(call, run_model, &model);
    cli_model_close(&model);
    return outcome;
}

typedef struct captured_graph {
    cli_graph graph;
    kiln_capture *capture;
} captured_graph;

static kiln_status run_graph(void *context) {
    const captured_graph *self = context;
    kiln_tensor *output;
    return kiln_capture_replay(self->capture, self->graph.job.inputs, self->graph.job.input_count,
                               &output);
}

static cli_outcome explain_graph(cli_call *call) {
    captured_graph self = {.graph.job.dtype = KILN_AUTO};
    cli_job *job = &self.graph.job;
    if (!cli_get_float_dtype(call, "dtype", &job->dtype) ||
        !cli_get_precision(call, &job->precision))
        return CLI_MISUSED;
    if (cli_value(call, "axis")) return cli_misuse("--axis applies to models, not to graph files");
    if (cli_graph_open(&self.graph, call->operands[0]) == KILN_OK &&
        cli_graph_prepare(&self.graph, call->device) == KILN_OK)
        self.capture = cli_capture_job(job);
    cli_outcome outcome = self.capture ? explain(call, run_graph, &self) : CLI_FAILED;
    kiln_capture_free(self.capture);
    cli_graph_close(&self.graph);
    return outcome;
}

typedef struct prompted_llm {
    kiln_llm *llm;
    int32_t *ids;
    int64_t count;
    kiln_generation *generation;
} prompted_llm;

static kiln_status run_step(void *context) {
    return kiln_generation_next(((prompted_llm *)context)->generation, &(kiln_token){0});
}

/* The first token changes each time, so that the cache has none of the prompt. */
static kiln_status start_generation(prompted_llm *self, int64_t tokens) {
    kiln_generation_free(self->generation);
    *self->ids = !*self->ids;
    self->generation =
        kiln_llm_generate(self->llm, self->ids, (size_t)self->count,
                          &(kiln_sampling){.max_tokens = tokens, .ignores_end = true});
    return run_step(self);
}

static kiln_status run_prompt(void *context) { return start_generation(context, 1); }

static cli_outcome explain_llm(cli_call *call) {
    enum { STEPS = 32 }; /* more than a report runs */
    prompted_llm self = {.count = 32};
    kiln_llm_options settings = {0};
    bool is_prompt = cli_value(call, "prompt-tokens");
    if (cli_value(call, "dtype") || cli_value(call, "precision") || cli_value(call, "axis"))
        return cli_misuse("--dtype, --precision and --axis do not apply to a language model");
    if (is_prompt && cli_value(call, "depth"))
        return cli_misuse("--depth applies to a step, not to a prompt");
    if (!cli_get_llm_options(call, &settings, &(kiln_sampling){0}) ||
        !cli_get_integer(call, is_prompt ? "prompt-tokens" : "depth", 1, &self.count))
        return CLI_MISUSED;
    if (!(self.llm = kiln_llm_load(call->device, call->operands[0], &settings))) return CLI_FAILED;
    const kiln_llm_info *info = kiln_llm_describe(self.llm);
    cli_outcome outcome = CLI_FAILED;
    if (self.count > info->context - (is_prompt ? 1 : STEPS)) {
        outcome = cli_misuse("%lld tokens do not fit the context of %lld", (long long)self.count,
                             (long long)info->context);
    } else if ((self.ids = cli_allocate((size_t)self.count, sizeof *self.ids))) {
        for (int64_t i = 0; i < self.count; i++)
            self.ids[i] = (int32_t)(i * 7919 % info->vocabulary);
        if (is_prompt || start_generation(&self, STEPS) == KILN_OK)
            outcome = explain(call, is_prompt ? run_prompt : run_step, &self);
    }
    kiln_generation_free(self.generation);
    free(self.ids);
    kiln_llm_free(self.llm);
    return outcome;
}

static cli_outcome run(cli_call *call) {
    const char *path = call->operands[0];
    if (cli_is_llm(path)) return explain_llm(call);
    if (cli_value(call, "prompt-tokens") || cli_value(call, "depth") || cli_value(call, "quantize"))
        return cli_misuse("--prompt-tokens, --depth and --quantize apply only to a language model");
    return cli_is_model(path) ? explain_model(call) : explain_graph(call);
}

const cli_command cli_explain = {
    .name = "explain",
    .operands = "MODEL.onnx | GRAPH.json | MODEL.gguf | FOLDER",
    .summary = "Show a model's kernels: where each came from, its time, and why it is one",
    .details = "Inputs are random. The page also draws the graph and the roofline, and has each\n"
               "kernel's tiling, IR and source.\n\n"
               "  kiln explain model.onnx --axis batch=16 -o page.html\n"
               "  kiln explain model.gguf --prompt-tokens 512",
    .options = options,
    .least_operands = 1,
    .most_operands = 1,
    .computes = true,
    .run = run,
};
