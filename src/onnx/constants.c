/* Loading a model's constants. A capture cannot read the values of a tensor that was made outside
 * it, so a constant that a shape is computed from stays on the host, however long it is. */
#include "onnx/model.h"

#include <stdlib.h>

static bool is_one_of(const onnx_step *step, const char *const *names) {
    while (*names && !kiln_onnx_is(step, *names)) names++;
    return *names;
}

/* A table that is also the weights of a product, as tied embeddings are, counts as those. */
static void find_factors(const onnx_graph *graph, onnx_definition *values) {
    static const char *const products[] = {"MatMul",
                                           "Gemm",
                                           "Conv",
                                           "ConvTranspose",
                                           "Einsum",
                                           "com.microsoft.FusedMatMul",
                                           "com.microsoft.FusedGemm",
                                           "com.microsoft.FusedConv",
                                           "com.microsoft.Attention",
                                           NULL};
    static const char *const views[] = {"Transpose", "Reshape", "Unsqueeze",
                                        "Squeeze",   "Slice",   NULL};
    for (size_t i = 0; i < graph->output_count; i++)
        values[graph->outputs[i]].constant.has_other_use = true;
    for (size_t position = graph->order_count; position-- > 0;) {
        const onnx_step *step = graph->order[position];
        for (size_t k = 0; k < step->subgraph_count; k++) find_factors(&step->subgraphs[k], values);
        for (size_t i = 0; i < step->proto->n_input; i++) {
            if (step->inputs[i] == ONNX_ABSENT || kiln_onnx_has_bit(step->kind->measures, i))
                continue;
            onnx_constant *input = &values[step->inputs[i]].constant;
            if (i < 2 && is_one_of(step, products)) {
                input->is_factor = true;
            } else if (i == 0 && is_one_of(step, views) && step->outputs[0] != ONNX_ABSENT) {
                input->is_factor |= values[step->outputs[0]].constant.is_factor;
                input->has_other_use |= values[step->outputs[0]].constant.has_other_use;
            } else {
                input->has_other_use |= i > 0 || !kiln_onnx_is(step, "Gather");
            }
        }
    }
}

/* The calls of a function share the tensors in its body. */
static bool may_free(const kiln_model *model) { return !model->proto->n_functions; }

static kiln_status take_constant(kiln_model *model, const onnx_step *step) {
    if (step->proto->n_attribute != 1 || step->outputs[0] == ONNX_ABSENT)
        return kiln_fail(KILN_E_FORMAT, "it needs one value and a name");
    const onnx_attribute *value = step->proto->attribute[0];
    onnx_constant *constant = &model->values[step->outputs[0]].constant;
    const char *name = kiln_onnx_text(value->name);
    if (value->t) return kiln_onnx_take_tensor(model, value->t, may_free(model), constant);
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

void kiln_onnx_drop_input(kiln_model *model, onnx_step *step, size_t position) {
    onnx_definition *value = &model->values[step->inputs[position]];
    int *use = step->uses;
    while (*use != step->inputs[position]) use++;
    memmove(use, use + 1, (size_t)(step->uses + --step->use_count - use) * sizeof *use);
    step->inputs[position] = ONNX_ABSENT;
    if (!--value->use_count && !value->is_output) kiln_onnx_free_constant(&value->constant);
}

static kiln_status take_constants(kiln_model *model, onnx_graph *graph) {
    for (size_t i = 0; graph->proto && i < graph->proto->n_initializer; i++)
        if (graph->initializers[i] != ONNX_ABSENT)
            KILN_TRY(kiln_onnx_take_tensor(model, graph->proto->initializer[i],
                                           graph == &model->graph || may_free(model),
                                           &model->values[graph->initializers[i]].constant));
    for (size_t i = 0; i < graph->step_count; i++) {
        onnx_step *step = &graph->steps[i];
        kiln_scope scope = kiln_scope_open();
        kiln_status status = kiln_onnx_is(step, "Constant") ? take_constant(model, step)
                             : step->kind->prepare          ? step->kind->prepare(model, step)
                                                            : KILN_OK;
        kiln_scope_close(scope);
        for (size_t k = 0; k < step->subgraph_count && status == KILN_OK; k++)
            status = take_constants(model, &step->subgraphs[k]);
        if (status != KILN_OK) return kiln_onnx_blame(step);
    }
    return KILN_OK;
}

kiln_status kiln_onnx_load_constants(kiln_model *model) {
    onnx_facts *facts = kiln_onnx_find_facts(model, NULL);
    if (!facts) return KILN_E_NOMEM;
    for (size_t i = 0; i < model->value_count; i++)
        model->values[i].constant.is_read = facts[i].is_read;
    free(facts);
    find_factors(&model->graph, model->values);
    return take_constants(model, &model->graph);
}
