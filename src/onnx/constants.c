/* Loading a model's constants. A capture cannot read the values of a tensor that was made outside
 * it, so a constant that a shape is computed from stays on the host, however long it is. */
#include "onnx/model.h"

#include <stdlib.h>
#include <string.h>

typedef struct value_use {
    bool from_inputs; /* it depends on the values of a required input */
    bool is_read;     /* an operator reads its values, or those of something computed from it */
} value_use;

static bool is_operator(const onnx_step *step, const char *name) {
    return strcmp(step->kind->name, name) == 0;
}

static bool uses_only_shapes(const onnx_step *step) {
    return is_operator(step, "Shape") || is_operator(step, "Size");
}

static bool any_from_inputs(const value_use *uses, const int *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (values[i] != ONNX_ABSENT && uses[values[i]].from_inputs) return true;
    return false;
}

static void propagate_from_inputs(const onnx_graph *graph, value_use *uses) {
    for (const onnx_step *step = graph->steps; step < graph->steps + graph->step_count; step++) {
        bool from_inputs =
            !uses_only_shapes(step) && any_from_inputs(uses, step->inputs, step->proto->n_input);
        for (size_t k = 0; k < step->subgraph_count; k++) {
            const onnx_graph *inner = &step->subgraphs[k];
            propagate_from_inputs(inner, uses);
            from_inputs |= any_from_inputs(uses, inner->outputs, inner->output_count);
        }
        for (size_t i = 0; i < step->proto->n_output; i++)
            if (step->outputs[i] != ONNX_ABSENT) uses[step->outputs[i]].from_inputs = from_inputs;
    }
}

/* A value that depends on the inputs is read outside any capture, so its weights need not move. */
static void mark_read(value_use *uses, int value) {
    if (value != ONNX_ABSENT && !uses[value].from_inputs) uses[value].is_read = true;
}

static void propagate_reads(const onnx_graph *graph, value_use *uses) {
    for (size_t position = graph->step_count; position-- > 0;) {
        const onnx_step *step = &graph->steps[position];
        bool is_read = false;
        for (size_t i = 0; i < step->proto->n_output && !uses_only_shapes(step); i++)
            is_read |= step->outputs[i] != ONNX_ABSENT && uses[step->outputs[i]].is_read;
        for (size_t i = 0; i < step->proto->n_input; i++)
            if (is_read || kiln_onnx_reads(step->kind, i)) mark_read(uses, step->inputs[i]);
        for (size_t k = 0; k < step->subgraph_count; k++) {
            const onnx_graph *inner = &step->subgraphs[k];
            for (size_t i = 0; i < inner->output_count && is_read; i++)
                mark_read(uses, inner->outputs[i]);
            propagate_reads(inner, uses);
        }
    }
}

static bool is_one_of(const onnx_step *step, const char *const *names) {
    while (*names && !is_operator(step, *names)) names++;
    return *names;
}

/* A table that is also the weights of a product, as tied embeddings are, counts as those. */
static void find_factors(const onnx_graph *graph, onnx_constant *values) {
    static const char *const products[] = {"MatMul",        "Gemm",   "Conv",
                                           "ConvTranspose", "Einsum", NULL};
    static const char *const views[] = {"Transpose", "Reshape", "Identity", "Unsqueeze",
                                        "Squeeze",   "Slice",   NULL};
    for (size_t i = 0; i < graph->output_count; i++) values[graph->outputs[i]].has_other_use = true;
    for (const onnx_step *step = graph->steps + graph->step_count; step-- > graph->steps;) {
        for (size_t k = 0; k < step->subgraph_count; k++) find_factors(&step->subgraphs[k], values);
        for (size_t i = 0; i < step->proto->n_input && !uses_only_shapes(step); i++) {
            if (step->inputs[i] == ONNX_ABSENT) continue;
            onnx_constant *input = &values[step->inputs[i]];
            if (i < 2 && is_one_of(step, products)) {
                input->is_factor = true;
            } else if (i == 0 && is_one_of(step, views) && step->outputs[0] != ONNX_ABSENT) {
                input->is_factor |= values[step->outputs[0]].is_factor;
                input->has_other_use |= values[step->outputs[0]].has_other_use;
            } else {
                input->has_other_use |= i > 0 || !is_operator(step, "Gather");
            }
        }
    }
}

static kiln_status take_constant(kiln_model *model, const onnx_step *step) {
    if (step->proto->n_attribute != 1 || step->outputs[0] == ONNX_ABSENT)
        return kiln_fail(KILN_E_FORMAT, "it needs one value and a name");
    const onnx_attribute *value = step->proto->attribute[0];
    onnx_constant *constant = &model->constants[step->outputs[0]];
    const char *name = kiln_onnx_text(value->name);
    if (value->t) return kiln_onnx_take_tensor(model, value->t, constant);
    if (strcmp(name, "value_float") == 0)
        return kiln_onnx_make_constant(model, KILN_F32, KILN_SCALAR_SHAPE, &value->f, constant);
    if (strcmp(name, "value_int") == 0)
        return kiln_onnx_make_constant(model, KILN_I64, KILN_SCALAR_SHAPE, &value->i, constant);
    if (strcmp(name, "value_floats") == 0)
        return kiln_onnx_make_constant(model, KILN_F32, KILN_SHAPE((int64_t)value->n_floats),
                                       value->floats, constant);
    if (strcmp(name, "value_ints") == 0)
        return kiln_onnx_make_constant(model, KILN_I64, KILN_SHAPE((int64_t)value->n_ints),
                                       value->ints, constant);
    return kiln_fail(KILN_E_UNAVAILABLE, "%.100s is not supported", name);
}

/* The fill value of a ConstantOfShape is stored as the constant of its output. */
static kiln_status take_fill_value(kiln_model *model, const onnx_step *step) {
    const onnx_attribute *value = kiln_onnx_find_attribute(step->proto, "value");
    if (step->outputs[0] == ONNX_ABSENT) return kiln_fail(KILN_E_FORMAT, "its output needs a name");
    onnx_constant *constant = &model->constants[step->outputs[0]];
    return value && value->t
               ? kiln_onnx_take_tensor(model, value->t, constant)
               : kiln_onnx_make_constant(model, KILN_F32, KILN_SCALAR_SHAPE, &(float){0}, constant);
}

static kiln_status take_constants(kiln_model *model, const onnx_graph *graph) {
    for (size_t i = 0; i < graph->proto->n_initializer; i++)
        if (graph->initializers[i] != ONNX_ABSENT)
            KILN_TRY(kiln_onnx_take_tensor(model, graph->proto->initializer[i],
                                           &model->constants[graph->initializers[i]]));
    for (const onnx_step *step = graph->steps; step < graph->steps + graph->step_count; step++) {
        kiln_status status = is_operator(step, "Constant")          ? take_constant(model, step)
                             : is_operator(step, "ConstantOfShape") ? take_fill_value(model, step)
                                                                    : KILN_OK;
        for (size_t k = 0; k < step->subgraph_count && status == KILN_OK; k++)
            status = take_constants(model, &step->subgraphs[k]);
        if (status != KILN_OK) return kiln_onnx_blame(step);
    }
    return KILN_OK;
}

kiln_status kiln_onnx_load_constants(kiln_model *model) {
    model->constants = kiln_allocate(model->value_count, sizeof *model->constants);
    value_use *uses = model->constants ? kiln_allocate(model->value_count, sizeof *uses) : NULL;
    if (!uses) return KILN_E_NOMEM;
    for (size_t i = 0; i < model->input_count; i++) uses[model->input_values[i]].from_inputs = true;
    propagate_from_inputs(&model->graph, uses);
    propagate_reads(&model->graph, uses);
    for (size_t i = 0; i < model->value_count; i++) model->constants[i].is_read = uses[i].is_read;
    free(uses);
    find_factors(&model->graph, model->constants);
    return take_constants(model, &model->graph);
}
