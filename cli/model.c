/* Loading a model, and making up inputs for it. */
#include "model.h"

#include "assignments.h"

#include <stdlib.h>
#include <string.h>

static bool has_axis(const cli_model *model, const char *assignment) {
    for (size_t i = 0; i < model->input_count; i++)
        for (int axis = 0; axis < model->input_ports[i].shape.rank; axis++) {
            const char *name = model->input_ports[i].axis_names[axis];
            if (name && cli_assigned_to(assignment, name)) return true;
        }
    return false;
}

cli_outcome cli_model_open(cli_model *model, const cli_call *call, kiln_device *device,
                           const char *path) {
    kiln_dtype dtype = KILN_AUTO;
    if (!cli_get_float_dtype(call, "dtype", &dtype)) return CLI_MISUSED;
    if (cli_value(call, "precision")) return cli_misuse("--precision does not apply to a model");
    *model = (cli_model){kiln_model_load(device, path, dtype), .device = device};
    if (!model->model) return CLI_FAILED;
    model->input_ports = kiln_model_inputs(model->model, &model->input_count);
    model->output_ports = kiln_model_outputs(model->model, &model->output_count);
    const char *assignment;
    for (int i = 0; (assignment = cli_value_at(call, "axis", i)); i++)
        if (!has_axis(model, assignment))
            return cli_misuse("--axis '%s' must be NAME=SIZE, for a named axis of an input of %s",
                              assignment, path);
    const kiln_model_port *optional =
        kiln_model_optional_inputs(model->model, &model->optional_count);
    size_t required = model->input_count, total = required + model->optional_count;
    model->input_names = cli_allocate(total, sizeof *model->input_names);
    for (size_t i = 0; i < total && model->input_names; i++)
        model->input_names[i] =
            i < required ? model->input_ports[i].name : optional[i - required].name;
    model->inputs = cli_allocate(total, sizeof(kiln_tensor *));
    model->outputs = cli_allocate(model->output_count, sizeof(kiln_tensor *));
    return model->input_names && model->inputs && model->outputs ? CLI_DONE : CLI_FAILED;
}

enum { MOST_SIZES = 256 };

/* Each --axis is one digit of a combination's number. Gives the value of the lowest place of the
 * one that has these sizes, or with NULL the number of combinations. */
static int64_t place_of(const cli_call *call, const char *sizes) {
    int64_t place = 1, listed[MOST_SIZES];
    const char *assignment;
    for (int i = 0; (assignment = cli_value_at(call, "axis", i)) && place <= MOST_SIZES; i++) {
        const char *own = strrchr(assignment, '=') + 1;
        if (own == sizes) break;
        int count = cli_parse_integers(own, ',', listed, MOST_SIZES);
        place *= count ? count : 1;
    }
    return place;
}

/* A `combination` of -1 allows no list. */
static cli_outcome choose_size(const cli_call *call, const char *name, int64_t combination,
                               int64_t *size) {
    const char *sizes = name ? cli_assigned(call, "axis", name) : NULL;
    if (*size < 0) *size = 1;
    if (!sizes) return CLI_DONE;
    int64_t listed[MOST_SIZES];
    int count = cli_parse_integers(sizes, ',', listed, combination < 0 ? 1 : MOST_SIZES);
    *size = count ? listed[count > 1 ? combination / place_of(call, sizes) % count : 0] : 0;
    return *size < 1 ? cli_misuse("the size of axis '%s' must be at least 1, not '%s'", name, sizes)
                     : CLI_DONE;
}

/* Integers are 0 or 1, which suits both tokens and masks. */
static cli_outcome make_input(cli_model *model, const cli_call *call, size_t position,
                              int64_t combination) {
    const kiln_model_port *port = &model->input_ports[position];
    if (!port->has_shape)
        return cli_misuse("input '%s' declares no shape, so it cannot be made up", port->name);
    kiln_shape shape = port->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (choose_size(call, port->axis_names[axis], combination, &shape.dims[axis]) != CLI_DONE)
            return CLI_MISUSED;
    model->inputs[position] =
        kiln_astype(port->dtype >= KILN_F16 ? kiln_randn(model->device, KILN_F32, shape)
                                            : kiln_randint(model->device, KILN_I32, shape, 0, 2),
                    port->dtype);
    return model->inputs[position] ? CLI_DONE : CLI_FAILED;
}

cli_outcome cli_model_complete(cli_model *model, const cli_call *call) {
    for (size_t i = 0; i < model->input_count; i++) {
        cli_outcome outcome = model->inputs[i] ? CLI_DONE : make_input(model, call, i, -1);
        if (outcome != CLI_DONE) return outcome;
    }
    return kiln_realize_all(model->inputs, model->input_count) == KILN_OK ? CLI_DONE : CLI_FAILED;
}

cli_outcome cli_model_next_size(cli_model *model, const cli_call *call, int64_t *number) {
    int64_t count = place_of(call, NULL);
    if (count > MOST_SIZES)
        return cli_misuse("--axis may give at most %d sizes in all", MOST_SIZES);
    for (size_t i = 0; i < model->input_count; i++) {
        cli_outcome outcome = make_input(model, call, i, *number);
        if (outcome != CLI_DONE) return outcome;
    }
    *number = (*number + 1) % count;
    return cli_model_complete(model, call);
}

kiln_status cli_model_run(const cli_model *model, kiln_tensor *const *inputs) {
    return kiln_model_run_named(model->model, model->input_names, inputs,
                                model->input_count + model->given_count, model->outputs);
}

kiln_status cli_model_compute(const cli_model *model) {
    kiln_status status = cli_model_run(model, model->inputs);
    return status == KILN_OK ? kiln_realize_all(model->outputs, model->output_count) : status;
}

void cli_model_close(cli_model *model) {
    kiln_model_free(model->model);
    free((void *)model->input_names);
    free((void *)model->inputs);
    free((void *)model->outputs);
}
