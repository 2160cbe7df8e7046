/* Cutting graphs into stretches, and listing what each takes and gives. */
#include "onnx/plan.h"

#include <stdlib.h>

/* Of a value. Each number is valid while it equals the planner's counter of that name. */
typedef struct marks {
    size_t selection; /* its shape comes from a selection since the last heavy step */
    size_t opaque;    /* the host cannot know it within this run of captured steps */
    size_t stretch;   /* it is made or listed in this stretch */
    size_t last_use;  /* the last stretch that takes it as an input, in the order of their making */
} marks;

typedef struct planner {
    const kiln_model *model;
    onnx_plan *plan;
    const onnx_facts *facts;
    uint64_t *signatures; /* NULL if no size can vary, so that layers stay together */
    size_t *scratch;
    marks *values, now;
} planner;

/* The steps of a graph that do not sink, with how each runs and whether a stretch starts at it. */
typedef struct sequence {
    const onnx_step **steps;
    onnx_mode *modes;
    bool *starts;
    size_t count;
} sequence;

#define EACH_OUTPUT(value, step)                                                                   \
    for (const int *(value) = (step)->outputs;                                                     \
         (value) < (step)->outputs + (step)->proto->n_output; (value)++)                           \
        if (*(value) != ONNX_ABSENT)

static onnx_facts facts_of(const planner *self, const onnx_step *step) {
    onnx_facts any = {.sinks = true};
    EACH_OUTPUT(y, step) {
        any.is_data |= self->facts[*y].is_data;
        any.is_boxed |= self->facts[*y].is_boxed;
        any.sinks &= self->facts[*y].sinks;
    }
    return any;
}

static bool is_one_capture(const planner *self, const onnx_graph *graph) {
    const onnx_stretches *own = &self->plan->graphs[graph->number];
    return !own->count || (own->count == 1 && own->at->mode == ONNX_CAPTURED);
}

static bool stands_alone(const planner *self, const onnx_step *step) {
    bool is_alone = step->kind->traits & ONNX_ITERATES || facts_of(self, step).is_boxed;
    for (size_t i = 0; i < step->use_count; i++)
        is_alone |= self->facts[step->uses[i]].is_boxed && !self->facts[step->uses[i]].sinks;
    for (size_t k = 0; k < step->subgraph_count && !is_alone; k++)
        is_alone = !is_one_capture(self, &step->subgraphs[k]);
    return is_alone;
}

static bool any_selected(const planner *self, const int *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (self->values[values[i]].selection == self->now.selection) return true;
    return false;
}

static onnx_mode mode_of(planner *self, const onnx_step *step) {
    unsigned traits = step->kind->traits;
    self->now.selection += (traits & (ONNX_HEAVY | ONNX_ITERATES)) != 0;
    bool is_selected = (traits & ONNX_SELECTS && facts_of(self, step).is_data) ||
                       any_selected(self, step->uses, step->use_count);
    for (size_t k = 0; k < step->subgraph_count; k++)
        is_selected |=
            any_selected(self, step->subgraphs[k].outputs, step->subgraphs[k].output_count);
    if (traits & ONNX_UPDATES ? any_selected(self, step->inputs, 1) : is_selected)
        EACH_OUTPUT(y, step) self->values[*y].selection = self->now.selection;
    if (stands_alone(self, step) || (is_selected && step->subgraph_count)) return ONNX_ALONE;
    return is_selected ? ONNX_ON_HOST : ONNX_CAPTURED;
}

static kiln_status plan_graph(planner *self, const onnx_graph *graph);

/* Light work between two steps on the host stays there too. */
static kiln_status choose_modes(planner *self, const onnx_graph *graph, sequence *all) {
    size_t gap = SIZE_MAX; /* where the light steps after the last one on the host begin */
    for (size_t position = 0; position < graph->order_count; position++) {
        const onnx_step *step = graph->order[position];
        if (facts_of(self, step).sinks) continue;
        for (size_t k = 0; k < step->subgraph_count; k++)
            KILN_TRY(plan_graph(self, &step->subgraphs[k]));
        onnx_mode mode = all->modes[all->count] = mode_of(self, step);
        all->steps[all->count++] = step;
        if (step->kind->traits & ONNX_HEAVY || step->subgraph_count || mode == ONNX_ALONE)
            gap = SIZE_MAX;
        if (mode != ONNX_ON_HOST) continue;
        for (; gap < all->count; gap++) all->modes[gap] = ONNX_ON_HOST;
        gap = all->count;
    }
    return KILN_OK;
}

static bool is_opaque(const planner *self, int value) {
    return value != ONNX_ABSENT && self->values[value].opaque == self->now.opaque;
}

static bool reads_opaque(const planner *self, const onnx_step *step) {
    for (size_t i = 0; i < step->proto->n_input; i++)
        if (kiln_onnx_has_bit(step->kind->reads, i) && is_opaque(self, step->inputs[i]))
            return true;
    for (size_t i = 0; i < step->use_count && step->subgraph_count; i++)
        if (self->facts[step->uses[i]].is_read && is_opaque(self, step->uses[i])) return true;
    return false;
}

static void cut_at_reads(planner *self, sequence *all) {
    for (size_t i = 0; i < all->count; i++) {
        const onnx_step *step = all->steps[i];
        onnx_mode mode = all->modes[i];
        all->starts[i] = !i || mode != all->modes[i - 1] || mode == ONNX_ALONE ||
                         (mode == ONNX_CAPTURED && reads_opaque(self, step));
        self->now.opaque += all->starts[i];
        bool is_known = step->kind->traits & ONNX_KEEPS_SIZE;
        for (size_t k = 0; k < step->use_count && is_known; k++)
            is_known = !is_opaque(self, step->uses[k]);
        EACH_OUTPUT(y, step) {
            if (self->facts[*y].is_data && !is_known) self->values[*y].opaque = self->now.opaque;
        }
    }
}

static size_t end_of_stretch(const sequence *all, size_t first) {
    while (++first < all->count && !all->starts[first]) {
    }
    return first;
}

static kiln_status cut_at_layers(const planner *self, sequence *all) {
    for (size_t first = 0, end; first < all->count && self->signatures; first = end) {
        end = end_of_stretch(all, first);
        if (all->modes[first] == ONNX_CAPTURED)
            KILN_TRY(kiln_onnx_find_layers(self->model, self->facts, self->signatures,
                                           all->steps + first, end - first, self->scratch,
                                           all->starts + first));
    }
    return KILN_OK;
}

/* A list that grows on the heap, and is then copied into the plan. */
typedef struct growing {
    int *at;
    size_t count, capacity;
} growing;

static kiln_status append(growing *list, int value) {
    if (!KILN_RESERVE(list->at, list->capacity, list->count + 1)) return KILN_E_NOMEM;
    list->at[list->count++] = value;
    return KILN_OK;
}

static kiln_status keep(planner *self, growing *list, onnx_values *values) {
    *values =
        (onnx_values){kiln_arena_zeroed(&self->plan->arena, list->count, sizeof(int)), list->count};
    if (values->at && list->count) memcpy(values->at, list->at, list->count * sizeof(int));
    list->count = 0;
    return values->at ? KILN_OK : KILN_E_NOMEM;
}

typedef struct frame {
    const onnx_step *step;
    size_t next_use;
} frame;

typedef struct builder {
    growing inputs, constants, others;
    const onnx_step **steps;
    frame *stack;
    size_t step_count, step_capacity, depth, stack_capacity;
} builder;

static kiln_status enter(planner *self, builder *b, const onnx_step *step) {
    if (!KILN_RESERVE(b->stack, b->stack_capacity, b->depth + 1)) return KILN_E_NOMEM;
    b->stack[b->depth++] = (frame){step};
    EACH_OUTPUT(y, step) self->values[*y].stretch = self->now.stretch;
    return step->own == ONNX_ABSENT ? KILN_OK : append(&b->constants, step->own);
}

/* Adds the step, after those that sink into it. */
static kiln_status add_step(planner *self, builder *b, const onnx_step *root) {
    KILN_TRY(enter(self, b, root));
    while (b->depth) {
        frame *top = &b->stack[b->depth - 1];
        if (top->next_use == top->step->use_count) {
            if (!KILN_RESERVE(b->steps, b->step_capacity, b->step_count + 1)) return KILN_E_NOMEM;
            b->steps[b->step_count++] = b->stack[--b->depth].step;
            continue;
        }
        int value = top->step->uses[top->next_use++];
        if (self->values[value].stretch == self->now.stretch) continue;
        self->values[value].stretch = self->now.stretch;
        const onnx_step *source = self->model->values[value].step;
        if (source && facts_of(self, source).sinks) {
            KILN_TRY(enter(self, b, source));
        } else if (self->facts[value].is_fixed) {
            KILN_TRY(append(&b->constants, value));
        } else {
            KILN_TRY(append(&b->inputs, value));
            self->values[value].last_use = self->now.stretch;
        }
    }
    return KILN_OK;
}

static kiln_status list_inputs(planner *self, builder *b, const onnx_step *const *steps,
                               size_t count, onnx_stretch *stretch) {
    self->now.stretch++;
    b->step_count = 0;
    for (size_t i = 0; i < count; i++) KILN_TRY(add_step(self, b, steps[i]));
    stretch->steps =
        kiln_arena_copy(&self->plan->arena, (void *)b->steps, b->step_count * sizeof(onnx_step *));
    if (!stretch->steps) return KILN_E_NOMEM;
    stretch->step_count = b->step_count;
    KILN_TRY(keep(self, &b->inputs, &stretch->inputs));
    return keep(self, &b->constants, &stretch->constants);
}

/* Once all of the graph's stretches have their inputs. `number` is this one's, as in `last_use`. */
static kiln_status list_outputs(planner *self, growing *list, const onnx_graph *graph,
                                size_t number, onnx_stretch *stretch) {
    for (size_t i = 0; i < stretch->step_count; i++) EACH_OUTPUT(y, stretch->steps[i]) {
            if (self->model->values[*y].is_output || self->values[*y].last_use > number)
                KILN_TRY(append(list, *y));
        }
    KILN_TRY(keep(self, list, &stretch->outputs));
    for (const int *x = stretch->inputs.at; x < stretch->inputs.at + stretch->inputs.count; x++)
        if (*x >= graph->first && self->values[*x].last_use == number &&
            !self->model->values[*x].is_output)
            KILN_TRY(append(list, *x));
    return keep(self, list, &stretch->dying);
}

static kiln_status build_stretches(planner *self, builder *b, const onnx_graph *graph,
                                   const sequence *all) {
    size_t count = 0, before = self->now.stretch;
    for (size_t i = 0; i < all->count; i++) count += all->starts[i];
    onnx_stretch *stretches = kiln_arena_zeroed(&self->plan->arena, count, sizeof *stretches);
    if (!stretches) return KILN_E_NOMEM;
    self->plan->graphs[graph->number] = (onnx_stretches){stretches, count};
    for (size_t i = 0, first = 0, end; i < count; i++, first = end) {
        end = end_of_stretch(all, first);
        stretches[i].mode = all->modes[first];
        KILN_TRY(list_inputs(self, b, all->steps + first, end - first, &stretches[i]));
    }
    for (size_t i = 0; i < count; i++)
        KILN_TRY(list_outputs(self, &b->others, graph, before + 1 + i, &stretches[i]));
    return KILN_OK;
}

static kiln_status plan_graph(planner *self, const onnx_graph *graph) {
    if (!graph->proto) return KILN_OK;
    size_t most = graph->order_count;
    sequence all = {kiln_allocate(most, sizeof(onnx_step *)),
                    kiln_allocate(most, sizeof(onnx_mode)), kiln_allocate(most, sizeof(bool))};
    builder b = {0};
    kiln_status status =
        all.steps && all.modes && all.starts ? choose_modes(self, graph, &all) : KILN_E_NOMEM;
    if (status == KILN_OK) cut_at_reads(self, &all);
    if (status == KILN_OK) status = cut_at_layers(self, &all);
    if (status == KILN_OK) status = build_stretches(self, &b, graph, &all);
    void *lists[] = {(void *)all.steps, all.modes,   all.starts,      b.inputs.at,
                     b.constants.at,    b.others.at, (void *)b.steps, b.stack};
    for (size_t i = 0; i < KILN_LENGTH(lists); i++) free(lists[i]);
    return status;
}

static bool has_varying_sizes(const kiln_model *model) {
    for (const kiln_model_port *port = model->inputs; port < model->inputs + model->input_count;
         port++)
        if (!port->has_shape || kiln_io_extent(&port->shape, 1) < 0) return true;
    return false;
}

static kiln_status fill_plan(const kiln_model *model, const bool *is_given, onnx_plan *plan) {
    plan->is_given =
        kiln_duplicate(is_given, model->input_count + model->optional_count, sizeof(bool));
    plan->facts = kiln_onnx_find_facts(model, is_given);
    plan->graphs = kiln_arena_zeroed(&plan->arena, model->graph_count, sizeof *plan->graphs);
    if (!plan->is_given || !plan->facts || !plan->graphs) return KILN_E_NOMEM;
    plan->graph_count = model->graph_count;
    bool varies = has_varying_sizes(model);
    planner self = {model,
                    plan,
                    plan->facts,
                    varies ? kiln_onnx_signatures(model, plan->facts) : NULL,
                    kiln_allocate(model->value_count, sizeof(size_t)),
                    kiln_allocate(model->value_count, sizeof(marks)),
                    {.selection = 1, .opaque = 1}};
    kiln_status status = self.scratch && self.values && (self.signatures || !varies)
                             ? plan_graph(&self, &model->graph)
                             : KILN_E_NOMEM;
    free(self.signatures);
    free(self.scratch);
    free(self.values);
    return status == KILN_OK ? kiln_onnx_share_forms(model, plan) : status;
}

onnx_plan *kiln_onnx_plan(const kiln_model *model, const bool *is_given) {
    onnx_plan *plan = kiln_allocate(1, sizeof *plan);
    if (!plan || fill_plan(model, is_given, plan) == KILN_OK) return plan;
    kiln_onnx_free_plan(plan);
    return NULL;
}

void kiln_onnx_free_plan(onnx_plan *plan) {
    kiln_onnx_free_forms(plan);
    kiln_arena_free(&plan->arena);
    free(plan->is_given);
    free(plan->facts);
    free(plan);
}
