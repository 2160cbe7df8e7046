/* The order in which steps run: depth-first from the outputs, by the longest chain first. So a step
 * comes just before its first use, layers that are alike are so in their order too, whatever wrote
 * the file, and what no output needs is left out. What many layers share, such as a mask, comes
 * before them all, or the first would differ from the others. */
#include "onnx/model.h"

#include <stdlib.h>

typedef struct ranked {
    size_t depth, position;
    int value;
} ranked;

/* Of each value. */
typedef struct survey {
    int alias;                             /* what it is an Identity of, or itself */
    size_t depth;                          /* the steps in the longest chain that leads to it */
    size_t first_use, last_use, use_count; /* by the steps in its own graph's order */
} survey;

static void resolve(const survey *values, int *numbers, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (numbers[i] != ONNX_ABSENT) numbers[i] = values[numbers[i]].alias;
}

static int deepest_first(const void *a, const void *b) {
    const ranked *x = a, *y = b;
    if (x->depth != y->depth) return x->depth > y->depth ? -1 : 1;
    return (x->position > y->position) - (x->position < y->position);
}

static kiln_status sort_uses(const survey *values, onnx_step *step) {
    ranked *uses = kiln_allocate(step->use_count, sizeof *uses);
    if (!uses) return KILN_E_NOMEM;
    for (size_t i = 0; i < step->use_count; i++)
        uses[i] = (ranked){values[step->uses[i]].depth, i, step->uses[i]};
    qsort(uses, step->use_count, sizeof *uses, deepest_first);
    for (size_t i = 0; i < step->use_count; i++) step->uses[i] = uses[i].value;
    free(uses);
    return KILN_OK;
}

/* The stack is explicit, as chains may be very long. `next` counts the uses that each step has
 * visited, plus one. */
static void place(const kiln_model *model, onnx_graph *graph, int root, size_t *next,
                  const onnx_step **stack) {
    size_t depth = 0;
    for (int value = root;;) {
        const onnx_step *source = model->values[value].step;
        if (source && value >= graph->first && !next[source - graph->steps]) {
            next[source - graph->steps] = 1;
            stack[depth++] = source;
        }
        while (depth && next[stack[depth - 1] - graph->steps] > stack[depth - 1]->use_count)
            graph->order[graph->order_count++] = stack[--depth];
        if (!depth) return;
        value = stack[depth - 1]->uses[next[stack[depth - 1] - graph->steps]++ - 1];
    }
}

/* From a first order: the values whose uses are spread over much of it. */
static size_t list_shared(const onnx_graph *graph, survey *values, int *shared) {
    enum { FEWEST_USES = 3, FEWEST_STEPS_APART = 32 };
    for (size_t at = 0; at < graph->order_count; at++)
        for (size_t i = 0; i < graph->order[at]->use_count; i++) {
            int value = graph->order[at]->uses[i];
            if (value < graph->first) continue;
            if (!values[value].use_count++) values[value].first_use = at;
            values[value].last_use = at;
        }
    size_t count = 0;
    for (size_t at = 0; at < graph->order_count; at++) {
        const onnx_step *step = graph->order[at];
        if (!step->proto->n_output || step->outputs[0] == ONNX_ABSENT) continue;
        const survey *own = &values[step->outputs[0]];
        if (own->use_count >= FEWEST_USES &&
            own->last_use - own->first_use > FEWEST_STEPS_APART + graph->order_count / 3)
            shared[count++] = step->outputs[0];
    }
    return count;
}

static kiln_status place_all(kiln_model *model, onnx_graph *graph, survey *values) {
    graph->order = kiln_arena_zeroed(&model->arena, graph->step_count, sizeof(onnx_step *));
    size_t *next = kiln_allocate(graph->step_count, sizeof *next);
    const onnx_step **stack = kiln_allocate(graph->step_count, sizeof(onnx_step *));
    int *shared = kiln_allocate(graph->step_count, sizeof *shared);
    bool has_room = graph->order && next && stack && shared;
    for (int round = 0; round < 2 && has_room; round++) {
        size_t count = list_shared(graph, values, shared);
        graph->order_count = 0;
        memset(next, 0, graph->step_count * sizeof *next);
        for (size_t i = 0; i < count; i++) place(model, graph, shared[i], next, stack);
        for (size_t i = 0; i < graph->output_count; i++) {
            model->values[graph->outputs[i]].is_output = true;
            place(model, graph, graph->outputs[i], next, stack);
        }
    }
    free(shared);
    free(next);
    free((void *)stack);
    return has_room ? KILN_OK : KILN_E_NOMEM;
}

static kiln_status order_graph(kiln_model *model, onnx_graph *graph, survey *values) {
    if (!graph->proto) return KILN_OK;
    for (size_t i = 0; i < graph->proto->n_input; i++)
        model->values[graph->inputs[i]].is_input = true;
    for (onnx_step *step = graph->steps; step < graph->steps + graph->step_count; step++) {
        resolve(values, step->inputs, step->proto->n_input);
        resolve(values, step->uses, step->use_count);
        KILN_TRY(sort_uses(values, step));
        for (size_t i = 0; i < step->use_count; i++) model->values[step->uses[i]].use_count++;
        for (size_t k = 0; k < step->subgraph_count; k++)
            KILN_TRY(order_graph(model, &step->subgraphs[k], values));
        for (size_t i = 0; i < step->proto->n_output && !kiln_onnx_is(step, "Constant"); i++) {
            if (step->outputs[i] == ONNX_ABSENT) continue;
            model->values[step->outputs[i]].step = step;
            values[step->outputs[i]] =
                (survey){kiln_onnx_is(step, "Identity") ? step->inputs[0] : step->outputs[i],
                         step->use_count ? values[step->uses[0]].depth + 1 : 0};
        }
    }
    resolve(values, graph->outputs, graph->output_count);
    return place_all(model, graph, values);
}

kiln_status kiln_onnx_order(kiln_model *model) {
    model->values = kiln_allocate(model->value_count, sizeof *model->values);
    survey *values = model->values ? kiln_allocate(model->value_count, sizeof *values) : NULL;
    if (!values) return KILN_E_NOMEM;
    for (size_t i = 0; i < model->value_count; i++) values[i].alias = (int)i;
    kiln_status status = order_graph(model, &model->graph, values);
    free(values);
    return status;
}
