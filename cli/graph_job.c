/* Graph files as jobs. */
#include "job.h"
#include "result.h"

#include <stdlib.h>
#include <string.h>

static kiln_tensor *build(const cli_job *job, kiln_tensor *const *inputs) {
    const cli_graph *graph = job->subject;
    kiln_tensor **all = cli_allocate(graph->input_count, sizeof(kiln_tensor *));
    if (!all) return NULL;
    kiln_device *device = kiln_tensor_device(inputs[0]);
    for (size_t i = 0, used = 0; i < graph->input_count; i++)
        all[i] = graph->given[i] ? inputs[used++]
                                 : kiln_graph_input_make(&graph->inputs[i], device, job->dtype);
    kiln_tensor *output =
        kiln_graph_file_apply(graph->file, all, graph->input_count, job->precision);
    free(all);
    return output;
}

kiln_status cli_graph_open(cli_graph *graph, const char *path) {
    graph->file = kiln_graph_file_open(path);
    if (!graph->file) return kiln_last_error()->status;
    graph->inputs = kiln_graph_file_inputs(graph->file, &graph->input_count);
    graph->given = cli_allocate(graph->input_count, sizeof(kiln_tensor *));
    graph->job.inputs = cli_allocate(graph->input_count, sizeof(kiln_tensor *));
    graph->job.build = build;
    graph->job.subject = graph;
    graph->job.terms = kiln_graph_file_terms(graph->file);
    return graph->given && graph->job.inputs ? KILN_OK : KILN_E_NOMEM;
}

kiln_status cli_graph_prepare(cli_graph *graph, kiln_device *device) {
    cli_job *job = &graph->job;
    for (size_t i = 0; i < graph->input_count; i++) {
        /* A job learns its device from its inputs, so one of them is run-time data in any case. */
        bool last_chance = i + 1 == graph->input_count && job->input_count == 0;
        if (!graph->given[i] && (!graph->inputs[i].values || last_chance)) {
            graph->given[i] = kiln_graph_input_make(&graph->inputs[i], device, job->dtype);
            if (!graph->given[i]) return kiln_last_error()->status;
        }
        if (graph->given[i]) job->inputs[job->input_count++] = graph->given[i];
    }
    return kiln_realize_all(job->inputs, job->input_count);
}

void cli_graph_close(cli_graph *graph) {
    kiln_graph_file_close(graph->file);
    free(graph->given);
    free(graph->job.inputs);
}

/* The file in "NAME=FILE" if it has this name. */
static const char *file_for(const char *assignment, const char *name) {
    size_t length = strlen(name);
    return strncmp(assignment, name, length) == 0 && assignment[length] == '='
               ? assignment + length + 1
               : NULL;
}

const char *cli_assigned_file(const cli_call *call, const char *option, const char *name) {
    const char *assignment, *file = NULL;
    for (int i = 0; (assignment = cli_value_at(call, option, i)); i++)
        if (file_for(assignment, name)) file = file_for(assignment, name);
    return file;
}

cli_outcome cli_check_assignments(const cli_call *call, const char *option,
                                  const cli_graph *graph) {
    const char *assignment;
    for (int i = 0; (assignment = cli_value_at(call, option, i)); i++) {
        size_t at = 0;
        while (at < graph->input_count && !file_for(assignment, graph->inputs[at].name)) at++;
        if (at < graph->input_count) continue;
        kiln_fail(KILN_E_ARGUMENT, "--%s '%s' must be NAME=FILE; the inputs of %s are", option,
                  assignment, call->operands[0]);
        for (at = 0; at < graph->input_count; at++)
            kiln_fail(KILN_E_ARGUMENT, "%s%s %s", kiln_last_error()->message, at ? "," : "",
                      graph->inputs[at].name);
        return CLI_MISUSED;
    }
    return CLI_DONE;
}

static bool fits(kiln_tensor *tensor, const kiln_graph_input *input, const char *path) {
    kiln_shape shape = kiln_tensor_shape(tensor);
    kiln_dtype dtype = kiln_tensor_dtype(tensor);
    if (dtype >= KILN_F16 && shape.rank == input->shape.rank &&
        memcmp(shape.dims, input->shape.dims, (size_t)shape.rank * sizeof *shape.dims) == 0)
        return true;
    char sizes[2048] = "";
    FILE *out = fmemopen(sizes, sizeof sizes, "w");
    if (out) {
        fprintf(out, "%s ", kiln_dtype_name(input->dtype));
        cli_print_shape(out, input->shape);
        fprintf(out, ", but the file holds %s ", kiln_dtype_name(dtype));
        cli_print_shape(out, shape);
        fclose(out);
    }
    kiln_fail(KILN_E_SHAPE, "%s: input '%s' should be %s", path, input->name, sizes);
    return false;
}

kiln_tensor *cli_load_input(kiln_device *device, const kiln_graph_input *input, const char *path) {
    kiln_tensor *tensor = kiln_load(device, path);
    return tensor && fits(tensor, input, path) ? tensor : NULL;
}
