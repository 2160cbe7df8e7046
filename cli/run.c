/* kiln run. */
#include "job.h"
#include "result.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

static const cli_option options[] = {
    {"inputs", 0, "DIR", "read each input from DIR/<name>.npy"},
    {"input", 0, "NAME=FILE", "read this input from FILE instead; may be repeated"},
    {"random", 0, NULL, "draw the inputs that have no file from the ranges in the graph"},
    {"seed", 0, "N", "of those random inputs (default 0)"},
    CLI_OPTION_OUTPUT,
    {"dtype", 0, "TYPE", "compute in this float type, not the declared one"},
    CLI_OPTION_PRECISION,
    {"check", 0, NULL, "compare with the interpreter; a wrong result is not saved"},
    {"check-terms", 0, "N", "sample the outputs if all would sum more terms (default 4e6)"},
    {0},
};

/* Sets `path` to the input's file, or leaves it empty if the input is to be made. */
static cli_outcome find_file(const cli_call *call, const kiln_graph_input *input,
                             char path[PATH_MAX]) {
    const char *named = cli_assigned_file(call, "input", input->name),
               *folder = cli_value(call, "inputs");
    bool optional = !named && (input->values || cli_value(call, "random"));
    /* A name from the graph never leads out of the folder. */
    if (strchr(input->name, '/')) folder = NULL;
    int length = named    ? snprintf(path, PATH_MAX, "%s", named)
                 : folder ? snprintf(path, PATH_MAX, "%s/%s.npy", folder, input->name)
                          : 0;
    if (length >= PATH_MAX) return cli_misuse("the path of input '%s' is too long", input->name);
    if (optional && access(path, F_OK) != 0) path[0] = 0;
    if (path[0] || optional) return CLI_DONE;
    return cli_misuse("input '%s' has no data: give %s--input %s=FILE or --random", input->name,
                      strchr(input->name, '/') ? "" : "--inputs DIR, ", input->name);
}

/* Whether a file only repeats the graph's own scalar, which can then be folded into the kernel. */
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
        if (find_file(call, input, path) != CLI_DONE) return CLI_MISUSED;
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
    cli_outcome outcome = cli_check_assignments(call, "input", graph);
    if (outcome == CLI_DONE) outcome = load_inputs(call, graph);
    if (outcome != CLI_DONE) return outcome;
    cli_json_text(call->json, "name", kiln_graph_file_name(graph->file));

    /* Closing the scope drops the inner nodes, so that none is kept in memory for its own sake. */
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
    cli_outcome outcome = run_graph(call, &graph, check_terms);
    cli_graph_close(&graph);
    return outcome;
}

const cli_command cli_run = {
    .name = "run",
    .operands = "GRAPH.json",
    .summary = "Run a graph file",
    .details = "A FILE is a .npy file or MODEL.safetensors:TENSOR. Constants need none.\n\n"
               "  kiln run workloads/first_op_conv.json --inputs data -o out.npy\n"
               "  kiln run workloads/first_op_conv.json --random --check",
    .options = options,
    .least_operands = 1,
    .most_operands = 1,
    .computes = true,
    .run = run,
};
