/* kiln run, for a model. */
#include "assignments.h"
#include "model.h"
#include "result.h"

#include <stdlib.h>
#include <string.h>

static cli_outcome load_inputs(const cli_call *call, cli_model *model) {
    const char **names = model->input_names;
    size_t required = model->input_count, total = required + model->optional_count;
    cli_outcome outcome = cli_check_assignments(call, "input", names, total, sizeof *names);
    for (size_t i = 0; i < total && outcome == CLI_DONE; i++) {
        char path[PATH_MAX];
        outcome = cli_find_input(call, names[i], i >= required, path);
        if (outcome != CLI_DONE || !path[0]) continue;
        size_t at = i < required ? i : required + model->given_count++;
        names[at] = names[i];
        if (!(model->inputs[at] = kiln_load(call->device, path))) outcome = CLI_FAILED;
    }
    return outcome == CLI_DONE ? cli_model_complete(model, call) : outcome;
}

/* Sets `names` to those of the outputs from `*first` that are wanted. */
static cli_outcome choose_outputs(const cli_call *call, const cli_model *model, const char **names,
                                  size_t *first, size_t *count) {
    const char *only = cli_value(call, "only"), *path = cli_value(call, "output");
    for (size_t i = 0; i < model->output_count; i++) {
        if (only && (*count || strcmp(only, model->output_ports[i].name) != 0)) continue;
        if (!*count) *first = i;
        names[(*count)++] = model->output_ports[i].name;
    }
    if (*count == 1 || (*count && (!path || cli_has_suffix(path, ".safetensors")))) return CLI_DONE;
    kiln_fail(KILN_E_ARGUMENT, "%s --only with one of:",
              only ? "no output has that name; give"
                   : "several outputs need a .safetensors file, or");
    for (size_t i = 0; i < model->output_count; i++)
        kiln_fail(KILN_E_ARGUMENT, "%s%s %s", kiln_last_error()->message, i ? "," : "",
                  model->output_ports[i].name);
    return CLI_MISUSED;
}

static cli_outcome run_open_model(cli_call *call, cli_model *model, const char **names) {
    size_t first = 0, count = 0;
    cli_outcome outcome = choose_outputs(call, model, names, &first, &count);
    if (outcome == CLI_DONE) outcome = load_inputs(call, model);
    if (outcome != CLI_DONE) return outcome;
    kiln_reset_counters();
    double started = kiln_seconds();
    if (cli_model_run(model, model->inputs) != KILN_OK ||
        kiln_realize_all(model->outputs + first, count) != KILN_OK ||
        kiln_synchronize(call->device) != KILN_OK)
        return CLI_FAILED;
    fputs("ran", call->text);
    cli_report_cost(call, started);
    return cli_deliver_named(call, names, model->outputs + first, count) == KILN_OK ? CLI_DONE
                                                                                    : CLI_FAILED;
}

cli_outcome cli_run_model(cli_call *call) {
    if (cli_value(call, "check"))
        return cli_misuse("--check applies to graph files, not to models");
    cli_model model = {0};
    cli_outcome outcome = cli_model_open(&model, call, call->device, call->operands[0]);
    const char **names =
        outcome == CLI_DONE ? cli_allocate(model.output_count, sizeof *names) : NULL;
    if (outcome == CLI_DONE) outcome = names ? run_open_model(call, &model, names) : CLI_FAILED;
    free((void *)names);
    cli_model_close(&model);
    return outcome;
}
