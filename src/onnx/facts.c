/* Finding what each value depends on, going forwards, and what the host reads, going backwards. */
#include "onnx/model.h"

static bool is_eager(const onnx_step *step) {
    return step->kind->traits & (ONNX_SELECTS | ONNX_ITERATES);
}

/* The facts that all of a step's outputs share. */
static onnx_facts facts_of_step(const kiln_model *model, const onnx_step *step,
                                const onnx_facts *facts) {
    const onnx_operator *kind = step->kind;
    onnx_facts own = {.is_fixed =
                          !(kind->traits & ONNX_RANDOM) && !is_eager(step) && !step->subgraph_count,
                      .is_data = kind->traits & (ONNX_RANDOM | ONNX_ITERATES),
                      .is_boxed = kind->traits & ONNX_BOXES,
                      .sinks = kind->traits & ONNX_SINKS};
    for (size_t i = 0; i < step->proto->n_input; i++) {
        if (step->inputs[i] == ONNX_ABSENT) continue;
        const onnx_facts *input = &facts[step->inputs[i]];
        bool is_read = kiln_onnx_has_bit(kind->reads, i) && !is_eager(step);
        own.is_fixed &= input->is_fixed;
        own.is_data |= input->is_data && !is_read && !kiln_onnx_has_bit(kind->measures, i);
        own.sinks &= !input->is_boxed && (input->is_fixed || !is_read);
    }
    own.sinks |= own.is_fixed;
    for (size_t i = 0; i < step->proto->n_output; i++)
        if (step->outputs[i] != ONNX_ABSENT && model->values[step->outputs[i]].is_output)
            own.is_fixed = own.sinks = false;
    return own;
}

static void go_forwards(const kiln_model *model, const onnx_graph *graph, onnx_facts *facts);

/* A Loop's inputs line up with its body's, and its outputs with all but the body's first. */
static void enter_subgraphs(const kiln_model *model, const onnx_step *step, onnx_facts *facts) {
    bool is_loop = kiln_onnx_is(step, "Loop");
    for (size_t k = 0; k < step->subgraph_count; k++) {
        const onnx_graph *inner = &step->subgraphs[k];
        if (!inner->proto) continue;
        for (size_t i = 0; i < inner->proto->n_input && !kiln_onnx_is(step, "If"); i++) {
            int given = is_loop && i < step->proto->n_input ? step->inputs[i] : ONNX_ABSENT;
            facts[inner->inputs[i]] = (onnx_facts){
                .is_data = true, .is_boxed = given != ONNX_ABSENT && facts[given].is_boxed};
        }
        go_forwards(model, inner, facts);
        for (size_t i = 0; i < step->proto->n_output && i + is_loop < inner->output_count; i++) {
            if (step->outputs[i] == ONNX_ABSENT) continue;
            const onnx_facts *result = &facts[inner->outputs[i + is_loop]];
            facts[step->outputs[i]].is_data |= result->is_data;
            facts[step->outputs[i]].is_boxed |= result->is_boxed;
        }
    }
}

static void go_forwards(const kiln_model *model, const onnx_graph *graph, onnx_facts *facts) {
    for (size_t position = 0; position < graph->order_count; position++) {
        const onnx_step *step = graph->order[position];
        onnx_facts own = facts_of_step(model, step, facts);
        for (size_t i = 0; i < step->proto->n_output; i++)
            if (step->outputs[i] != ONNX_ABSENT) facts[step->outputs[i]] = own;
        enter_subgraphs(model, step, facts);
    }
}

/* Data are read through the steps that keep their size, so only a few values are ever fetched. */
static void go_backwards(const onnx_graph *graph, onnx_facts *facts) {
    for (size_t position = graph->order_count; position-- > 0;) {
        const onnx_step *step = graph->order[position];
        const onnx_operator *kind = step->kind;
        bool is_read = false;
        for (size_t i = 0; i < step->proto->n_output; i++) {
            onnx_facts *y = step->outputs[i] == ONNX_ABSENT ? NULL : &facts[step->outputs[i]];
            if (!y || !y->is_read) continue;
            is_read |= !y->is_data || kind->traits & ONNX_KEEPS_SIZE;
            y->sinks &= !y->is_data;
            for (size_t k = 0; k < step->subgraph_count && !y->is_data; k++)
                facts[step->subgraphs[k].outputs[i]].is_read = true;
        }
        for (size_t i = 0; i < step->proto->n_input; i++) {
            onnx_facts *x = step->inputs[i] == ONNX_ABSENT ? NULL : &facts[step->inputs[i]];
            if (x && !kiln_onnx_has_bit(kind->measures, i) && !(is_eager(step) && x->is_data))
                x->is_read |= is_read || kiln_onnx_has_bit(kind->reads, i);
        }
        for (size_t k = 0; k < step->subgraph_count; k++) go_backwards(&step->subgraphs[k], facts);
    }
}

onnx_facts *kiln_onnx_find_facts(const kiln_model *model, const bool *is_given) {
    onnx_facts *facts = kiln_allocate(model->value_count, sizeof *facts);
    if (!facts) return NULL;
    for (size_t i = 0; i < model->value_count; i++) facts[i].is_fixed = true;
    for (size_t i = 0; i < model->input_count + model->optional_count; i++) {
        const onnx_port *port = &model->input_ports[i];
        if (is_given ? is_given[i] : i < model->input_count)
            facts[port->value] =
                (onnx_facts){.is_data = true, .is_boxed = port->is_sequence || port->is_optional};
    }
    go_forwards(model, &model->graph, facts);
    go_backwards(&model->graph, facts);
    return facts;
}
