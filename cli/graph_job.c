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
        /* A job takes its device from its inputs, so it needs one even if all are constants. */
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

static bool fits(kiln_tensor *tensor, const kiln_graph_input *input, const char *path) {
    kiln_shape shape = kiln_tensor_shape(tensor);
    kiln_dtype dtype = kiln_tensor_dtype(tensor);
    if (dtype >= KILN_F16 && dtype < KILN_C64 && shape.rank == input->shape.rank &&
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
