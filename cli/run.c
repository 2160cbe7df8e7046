/* kiln run. */
#include "assignments.h"
#include "job.h"
#include "model.h"
#include "result.h"

static const cli_option options[] = {
    {"inputs", 0, "DIR", "read each input from DIR/<name>.npy"},
    {"input", 0, "NAME=FILE", "read this input from FILE instead; may be repeated"},
    {"random", 0, NULL, "make up the inputs that have no file"},
    CLI_OPTION_AXIS,
    {"seed", 0, "N", "of those random inputs (default 0)"},
    CLI_OPTION_OUTPUT,
    {"only", 0, "NAME", "of a model: keep just this output"},
    {"dtype", 0, "TYPE", "compute in this float type, not the declared one"},
    CLI_OPTION_PRECISION,
    {"check", 0, NULL, "compare with the interpreter; a wrong result is not saved"},
    {"check-terms", 0, "N", "sample the outputs if all would sum more terms (default 4e6)"},
    {0},
};

/* Whether the file's tensor equals the graph's scalar constant, which can then stay a literal. */
static bool repeats_constant(kiln_tensor *tensor, const kiln_graph_input *input) {
    float value;
    return input->values && kiln_tensor_size(tensor) == 1 && input->dtype == KILN_F32 &&
           kiln_tensor_dtype(tensor) == KILN_F32 &&
           kiln_read(tensor, &value, sizeof value) == KILN_OK && value == (float)input->values[0];
}

static cli_outcome load_inputs(const cli_call *call, cli_graph *graph) {
    for (size_t i = 0; i < graph->input_count; i++) {
        const kiln_graph_input *input = &graph->inputs[i];
        char path[PATH_MAX] = "";
        if (cli_find_input(call, input->name, input->values, path) != CLI_DONE) return CLI_MISUSED;
        if (!path[0]) continue;
        kiln_tensor *tensor = cli_load_input(call->device, input, path);
        if (!tensor) return CLI_FAILED;
        if (repeats_constant(tensor, input)) continue;
        kiln_dtype dtype = graph->job.dtype == KILN_AUTO ? input->dtype : graph->job.dtype;
        graph->given[i] = kiln_astype(tensor, dtype);
        if (!graph->given[i]) return CLI_FAILED;
    }
    return cli_graph_prepare(graph, call->device) == KILN_OK ? CLI_DONE : CLI_FAILED;
}

static cli_outcome check(cli_call *call, const cli_job *job, kiln_tensor *output, double terms) {
    cli_verdict verdict;
    if (cli_check(job, output, terms, &verdict) != KILN_OK) return CLI_FAILED;
    cli_print_verdict(call->text, &verdict);
    cli_json_open(call->json, "check", '{');
    cli_json_bool(call->json, "passed", !verdict.wrong);
    cli_json_integer(call->json, "checked", verdict.checked);
    cli_json_integer(call->json, "outputs", verdict.total);
    cli_json_integer(call->json, "wrong", verdict.wrong);
    cli_json_number(call->json, "worst_share", verdict.worst_share);
    cli_json_close(call->json, '}');
    return verdict.wrong ? CLI_WRONG : CLI_DONE;
}

static cli_outcome run_graph(cli_call *call, cli_graph *graph, double check_terms) {
    if (cli_graph_open(graph, call->operands[0]) != KILN_OK) return CLI_FAILED;
    if (cli_value(call, "axis") || cli_value(call, "only"))
        return cli_misuse("--axis and --only apply to models, not to graph files");
    cli_outcome outcome = cli_check_assignments(call, "input", &graph->inputs->name,
                                                graph->input_count, sizeof *graph->inputs);
    if (outcome == CLI_DONE) outcome = load_inputs(call, graph);
    if (outcome != CLI_DONE) return outcome;
    cli_json_text(call->json, "name", kiln_graph_file_name(graph->file));

    /* Closing the scope releases the intermediates, which lets the scheduler fuse them away. */
    kiln_scope scope = kiln_scope_open();
    const cli_job *job = &graph->job;
    kiln_tensor *output = kiln_scope_return(scope, job->build(job, job->inputs));
    if (!output || cli_compute(call, output) != KILN_OK) return CLI_FAILED;
    if (cli_value(call, "check")) outcome = check(call, job, output, check_terms);
    if (outcome != CLI_DONE) return outcome;
    return cli_deliver(call, output) == KILN_OK ? CLI_DONE : CLI_FAILED;
}

static cli_outcome run(cli_call *call) {
    cli_graph graph = {.job.dtype = KILN_AUTO};
    double check_terms = 4e6;
    int64_t seed = 0;
    if (!cli_get_float_dtype(call, "dtype", &graph.job.dtype) ||
        !cli_get_precision(call, &graph.job.precision) ||
        !cli_get_integer(call, "seed", 0, &seed) ||
        !cli_get_number(call, "check-terms", &check_terms) || cli_claim_output(call) != CLI_DONE)
        return CLI_MISUSED;
    kiln_seed((uint64_t)seed);
    if (cli_is_model(call->operands[0])) return cli_run_model(call);
    cli_outcome outcome = run_graph(call, &graph, check_terms);
    cli_graph_close(&graph);
    return outcome;
}

const cli_command cli_run = {
    .name = "run",
    .operands = "GRAPH.json | MODEL.onnx",
    .summary = "Run a graph file or a model",
    .details = "A FILE is a .npy file or MODEL.safetensors:TENSOR. Constants need none.\n\n"
               "  kiln run workloads/first_op_conv.json --inputs data -o out.npy\n"
               "  kiln run workloads/first_op_conv.json --random --check\n"
               "  kiln run model.onnx --input pixel_values=image.npy -o scores.npy",
    .options = options,
    .least_operands = 1,
    .most_operands = 1,
    .computes = true,
    .run = run,
};
