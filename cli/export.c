/* kiln export. */
#include "assignments.h"
#include "job.h"
#include "model.h"

#include <stdlib.h>
#include <string.h>

static const cli_option options[] = {
    {"to", 0, "FORMAT", "c (default), or for a kernel tensorflow or torch"},
    {"output", 'o', "DIR", "the folder to write to (default: this one)"},
    {"name", 0, "NAME", "of the files and functions (default: the graph's or kernel's)"},
    {"target", 0, "NAME", "cpu (default), avx512, avx2, neon, generic, a list, all, cuda or sm_NN"},
    {"threads", 0, "N", "of a graph or a model: size tiles for so many (default: this machine's)"},
    {"dtype", 0, "TYPE", "of a graph or a model: compute in this float type"},
    {"axis", 0, "NAME=SIZE,...", "of a model: the sizes of a named axis (default 1); may repeat"},
    CLI_OPTION_PRECISION,
    {"weight", 0, "NAME=FILE", "of a graph: fix this input, in the weights file; may repeat"},
    {"grid", 0, "SIZES", "of a kernel: up to three expressions, as in '(M + #TM - 1)/#TM'"},
    {"outputs", 0, "N,...", "of an op: the positions of the pointers that it returns"},
    {"cuda-target", 0, "NAME", "of an op: its GPU (default: this machine's, or sm_80)"},
    CLI_OPTION_DEFINE,
    CLI_OPTION_ENTRY,
    {0},
};

static cli_outcome outcome_of(kiln_status status) {
    return status == KILN_OK ? CLI_DONE : status == KILN_E_ARGUMENT ? CLI_MISUSED : CLI_FAILED;
}

static cli_outcome export_kernel(const cli_call *call, kiln_kernel *kernel,
                                 kiln_export_format format, const char *folder,
                                 kiln_export_options settings) {
    enum { MOST_OUTPUTS = 128 };
    const char *list = cli_value(call, "outputs");
    int64_t given[MOST_OUTPUTS];
    int outputs[MOST_OUTPUTS],
        count = list ? cli_parse_integers(list, ',', given, MOST_OUTPUTS) : 0;
    for (int i = 0; i < count; i++)
        if ((outputs[i] = (int)given[i]) != given[i]) count = 0;
    if (!count && (list || format != KILN_EXPORT_C))
        return cli_misuse("--outputs must list positions of pointers, as in 2 or 0,3");
    if (!(settings.grid = cli_value(call, "grid"))) return cli_misuse("a kernel needs --grid");
    settings.outputs = outputs;
    settings.output_count = (size_t)count;
    settings.cuda_target = cli_value(call, "cuda-target");
    return outcome_of(kiln_export_kernel(kernel, format, folder, &settings));
}

/* `all` gets the weights and the constants, and `passed` and `names` the other inputs. */
static cli_outcome sort_inputs(const cli_call *call, const cli_graph *graph, kiln_tensor **all,
                               kiln_tensor **passed, const char **names, size_t *count) {
    kiln_device *host = kiln_device_get("cpu");
    if (cli_check_assignments(call, "weight", &graph->inputs->name, graph->input_count,
                              sizeof *graph->inputs) != CLI_DONE)
        return CLI_MISUSED;
    for (size_t i = 0; i < graph->input_count; i++) {
        const kiln_graph_input *input = &graph->inputs[i];
        const char *path = cli_assigned(call, "weight", input->name);
        if (path && !(all[i] = kiln_astype(cli_load_input(host, input, path),
                                           graph->job.dtype == KILN_AUTO ? input->dtype
                                                                         : graph->job.dtype)))
            return CLI_FAILED;
        if (path || input->values) continue;
        names[*count] = input->name;
        passed[(*count)++] = kiln_graph_input_make(input, host, graph->job.dtype);
    }
    return CLI_DONE;
}

static kiln_status capture_graph(const cli_graph *graph, kiln_tensor **all, kiln_tensor **passed,
                                 size_t count, const char *folder,
                                 const kiln_export_options *settings) {
    kiln_capture *capture = kiln_capture_begin(passed, count, passed);
    if (!capture) return kiln_last_error()->status;
    kiln_scope scope = kiln_scope_open();
    for (size_t i = 0; i < graph->input_count; i++)
        if (!all[i])
            all[i] = graph->inputs[i].values
                         ? kiln_graph_input_make(&graph->inputs[i], kiln_device_get("cpu"),
                                                 graph->job.dtype)
                         : *passed++;
    kiln_tensor *output = kiln_scope_return(
        scope, kiln_graph_file_apply(graph->file, all, graph->input_count, graph->job.precision));
    kiln_status status = kiln_export_capture(capture, &output, 1, folder, settings);
    kiln_capture_free(capture);
    return status;
}

static cli_outcome export_graph(const cli_call *call, cli_graph *graph, const char *folder,
                                kiln_export_options settings) {
    if (!cli_get_float_dtype(call, "dtype", &graph->job.dtype) ||
        !cli_get_precision(call, &graph->job.precision))
        return CLI_MISUSED;
    if (cli_graph_open(graph, call->operands[0]) != KILN_OK) return CLI_FAILED;
    const char **names = cli_allocate(graph->input_count, sizeof *names);
    size_t count = 0;
    cli_outcome outcome =
        names ? sort_inputs(call, graph, graph->given, graph->job.inputs, names, &count)
              : CLI_FAILED;
    settings.input_names = names;
    if (!settings.name) settings.name = kiln_graph_file_name(graph->file);
    if (outcome == CLI_DONE)
        outcome = outcome_of(
            capture_graph(graph, graph->given, graph->job.inputs, count, folder, &settings));
    free((void *)names);
    return outcome;
}

static kiln_status capture_model(const cli_model *model, kiln_export *exported) {
    kiln_capture *capture = kiln_capture_begin(model->inputs, model->input_count, model->inputs);
    kiln_status status = capture ? cli_model_run(model, model->inputs) : kiln_last_error()->status;
    if (status == KILN_OK)
        status = kiln_export_add(exported, capture, model->outputs, model->output_count);
    kiln_capture_free(capture);
    return status;
}

static cli_outcome export_sizes(cli_model *model, const cli_call *call, const char *folder,
                                kiln_export_options settings) {
    size_t inputs = model->input_count;
    const char **names = cli_allocate(inputs + model->output_count, sizeof *names);
    if (!names) return CLI_FAILED;
    for (size_t i = 0; i < inputs + model->output_count; i++)
        names[i] = i < inputs ? model->input_ports[i].name : model->output_ports[i - inputs].name;
    settings.input_names = names;
    settings.output_names = names + inputs;
    kiln_export *exported = kiln_export_begin(&settings);
    cli_outcome outcome;
    int64_t size = 0;
    do {
        outcome = cli_model_next_size(model, call, &size);
        if (outcome == CLI_DONE && capture_model(model, exported) != KILN_OK) outcome = CLI_FAILED;
    } while (outcome == CLI_DONE && size);
    if (outcome == CLI_DONE && kiln_export_write(exported, folder) != KILN_OK) outcome = CLI_FAILED;
    kiln_export_free(exported);
    free((void *)names);
    return outcome;
}

static cli_outcome export_model(const cli_call *call, const char *folder,
                                kiln_export_options settings) {
    const char *path = call->operands[0],
               *file = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const char *suffix = strrchr(file, '.');
    char stem[64];
    snprintf(stem, sizeof stem, "%.*s", (int)(suffix ? (size_t)(suffix - file) : strlen(file)),
             file);
    if (!settings.name && *stem) settings.name = stem;
    if (cli_value(call, "weight"))
        return cli_misuse("--weight applies to graph files, not to models");
    cli_model model = {0};
    cli_outcome outcome = cli_model_open(&model, call, kiln_device_get("cpu"), path);
    if (outcome == CLI_DONE) outcome = export_sizes(&model, call, folder, settings);
    cli_model_close(&model);
    return outcome;
}

static cli_outcome run(cli_call *call) {
    static const char *const formats[] = {[KILN_EXPORT_C] = "c",
                                          [KILN_EXPORT_TENSORFLOW] = "tensorflow",
                                          [KILN_EXPORT_TORCH] = "torch"};
    const char *to = cli_value(call, "to"),
               *folder = cli_value(call, "output") ? cli_value(call, "output") : ".";
    kiln_export_format format = KILN_EXPORT_C;
    while (to && format <= KILN_EXPORT_TORCH && strcmp(to, formats[format]) != 0) format++;
    if (format > KILN_EXPORT_TORCH)
        return cli_misuse("--to must be c, tensorflow or torch, not '%s'", to);
    int64_t threads = 0;
    if (!cli_get_integer(call, "threads", 1, &threads)) return CLI_MISUSED;
    kiln_export_options settings = {cli_value(call, "name"), cli_value(call, "target"),
                                    .threads = threads < INT_MAX ? (int)threads : INT_MAX};
    cli_json_text(call->json, "output", folder);
    kiln_file_format source = cli_format_of(call->operands[0]);
    if (source != KILN_FORMAT_JSON && source != KILN_FORMAT_ONNX) {
        kiln_kernel *kernel = cli_load_kernel(call);
        cli_outcome outcome =
            kernel ? export_kernel(call, kernel, format, folder, settings) : CLI_FAILED;
        kiln_kernel_free(kernel);
        return outcome;
    }
    if (format != KILN_EXPORT_C) return cli_misuse("only a tile kernel can become an op of %s", to);
    if (source == KILN_FORMAT_ONNX) return export_model(call, folder, settings);
    cli_graph graph = {.job.dtype = KILN_AUTO};
    cli_outcome outcome = export_graph(call, &graph, folder, settings);
    cli_graph_close(&graph);
    return outcome;
}

const cli_command cli_export = {
    .name = "export",
    .operands = "GRAPH.json | MODEL.onnx | KERNEL.tc",
    .summary =
        "Write a graph, model or kernel as C, CUDA or a framework's op, with no need of Kiln",
    .details =
        "  kiln export workloads/reduce_op.json --to c --target neon -o out\n"
        "  kiln export model.onnx --target all --axis tokens=32,128 -o out\n"
        "  kiln export matmul.tc --to tensorflow --outputs 2 --grid '(M + #TM - 1)/#TM' -o out",
    .options = options,
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
