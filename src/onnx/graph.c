/* Linking a model's graphs: names become value numbers, and nodes are sorted topologically. The
 * standard asks for sorted nodes, but onnxruntime does not, and its own tools write other orders.
 */
#include "onnx/model.h"

#include <errno.h>
#include <stdlib.h>

typedef struct definition {
    const char *name;
    int shadowed;    /* the value that the name has in the enclosing graphs, or ONNX_ABSENT */
    onnx_step *step; /* that computes it; NULL for an input or an initializer */
} definition;

typedef struct linker {
    kiln_model *model;
    const char **names; /* all that the file defines, sorted, with repeats */
    size_t name_count;
    int *visible;            /* for each name, its value in the current scope, or ONNX_ABSENT */
    definition *definitions; /* for each value */
    int *uses;               /* every value that has been looked up, in order */
    size_t use_count, use_capacity;
    int depth;
} linker;

/* A step's dependencies are a range of `uses`, which includes what its subgraphs use. */
typedef struct dependencies {
    size_t next, end;
    enum { UNVISITED, ON_STACK, PLACED } state;
} dependencies;

kiln_status kiln_onnx_blame(const onnx_step *step) {
    int reason = errno;
    kiln_status status = kiln_earlier_failure();
    kiln_fail(status, "node %zu (%s '%.200s'): %s", step->position, step->proto->op_type,
              kiln_onnx_text(step->proto->name), kiln_last_error()->message);
    errno = reason;
    return status;
}

static void *allocate(const linker *self, size_t count, size_t size) {
    return kiln_arena_zeroed(&self->model->arena, count, size);
}

/* Until `names` is allocated, this only counts. */
static void add_name(linker *self, const char *name) {
    if (self->names) self->names[self->name_count] = kiln_onnx_text(name);
    self->name_count++;
}

static void add_names(linker *self, const onnx_graph_proto *graph) {
    for (size_t i = 0; i < graph->n_input; i++) add_name(self, graph->input[i]->name);
    for (size_t i = 0; i < graph->n_initializer; i++) add_name(self, graph->initializer[i]->name);
    for (size_t i = 0; i < graph->n_node; i++) {
        const onnx_node_proto *node = graph->node[i];
        for (size_t k = 0; k < node->n_output; k++) add_name(self, node->output[k]);
        add_name(self, NULL); /* for a constant of its own */
        for (size_t k = 0; k < node->n_attribute; k++)
            if (node->attribute[k]->g) add_names(self, node->attribute[k]->g);
    }
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* The entry of `visible` for a name; NULL if the name is empty or defined nowhere. */
static int *binding_of(const linker *self, const char *name) {
    name = kiln_onnx_text(name);
    size_t low = 0, high = self->name_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (strcmp(self->names[middle], name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    bool is_found = *name && low < self->name_count && strcmp(self->names[low], name) == 0;
    return is_found ? &self->visible[low] : NULL;
}

/* Values are numbered in order of definition, and the current graph's start at `first`. */
static kiln_status define(linker *self, int first, const char *name, onnx_step *step, int *value) {
    int *binding = binding_of(self, name);
    *value = ONNX_ABSENT;
    if (!binding) return KILN_OK;
    if (*binding >= first) return kiln_fail(KILN_E_FORMAT, "'%.200s' is defined twice", name);
    *value = (int)self->model->value_count++;
    self->definitions[*value] = (definition){name, *binding, step};
    *binding = *value;
    return KILN_OK;
}

static kiln_status look_up(linker *self, const char *name, bool is_optional, int *value) {
    const int *binding = binding_of(self, name);
    *value = binding ? *binding : ONNX_ABSENT;
    if (is_optional && !*kiln_onnx_text(name)) return KILN_OK;
    if (*value == ONNX_ABSENT)
        return kiln_fail(KILN_E_FORMAT, "'%.200s' is used but not defined", kiln_onnx_text(name));
    if (!KILN_RESERVE(self->uses, self->use_capacity, self->use_count + 1)) return KILN_E_NOMEM;
    self->uses[self->use_count++] = *value;
    return KILN_OK;
}

/* An input that has an initializer shares its value: the initializer is its default. */
static kiln_status define_sources(linker *self, int first, onnx_graph *graph) {
    const onnx_graph_proto *proto = graph->proto;
    if (proto->n_sparse_initializer)
        return kiln_fail(KILN_E_UNAVAILABLE, "sparse tensors are not supported");
    for (size_t i = 0; i < proto->n_initializer; i++)
        KILN_TRY(define(self, first, proto->initializer[i]->name, NULL, &graph->initializers[i]));
    graph->first_required = (int)self->model->value_count;
    for (size_t i = 0; i < proto->n_input; i++) {
        const int *binding = binding_of(self, proto->input[i]->name);
        if (!binding) return kiln_fail(KILN_E_FORMAT, "an input has no name");
        graph->inputs[i] = *binding;
        if (*binding < first || *binding >= graph->first_required)
            KILN_TRY(define(self, first, proto->input[i]->name, NULL, &graph->inputs[i]));
    }
    return KILN_OK;
}

static kiln_status define_outputs(linker *self, int first, onnx_step *step) {
    const onnx_node_proto *proto = step->proto;
    if (!(step->inputs = allocate(self, proto->n_input + proto->n_output, sizeof(int))))
        return KILN_E_NOMEM;
    step->own = step->kind->prepare ? (int)self->model->value_count++ : ONNX_ABSENT;
    step->outputs = step->inputs + proto->n_input;
    if (proto->n_input < (size_t)step->kind->inputs || !proto->n_output)
        return kiln_fail(KILN_E_FORMAT, "it needs %d inputs and an output", step->kind->inputs);
    for (size_t i = 0; i < proto->n_output; i++)
        KILN_TRY(define(self, first, proto->output[i], step, &step->outputs[i]));
    return KILN_OK;
}

static kiln_status link_graph(linker *self, const onnx_graph_proto *proto, onnx_graph *graph);

/* An If's branches are checked here, as every analysis pairs their outputs with its own. */
static kiln_status check_branches(const onnx_step *step) {
    for (size_t i = 0; i < step->subgraph_count; i++) {
        const onnx_graph *branch = &step->subgraphs[i];
        if (!branch->proto || branch->output_count != step->proto->n_output)
            return kiln_fail(KILN_E_FORMAT, "it needs a %s with as many outputs",
                             step->kind->graphs[i]);
        for (size_t k = 0; k < branch->proto->n_input; k++)
            if (branch->inputs[k] >= branch->first_required)
                return kiln_fail(KILN_E_FORMAT, "its %s cannot take inputs", step->kind->graphs[i]);
    }
    return KILN_OK;
}

static kiln_status link_subgraphs(linker *self, onnx_step *step) {
    const char *const *names = step->kind->graphs;
    step->subgraph_count = names[1] ? 2 : 1;
    if (!(step->subgraphs = allocate(self, step->subgraph_count, sizeof *step->subgraphs)))
        return KILN_E_NOMEM;
    if (++self->depth > ONNX_MOST_NESTING)
        return kiln_fail(KILN_E_LIMIT, "its graphs nest too deeply: the limit is %d",
                         ONNX_MOST_NESTING);
    for (size_t i = 0; i < step->subgraph_count; i++) {
        const onnx_attribute *found = kiln_onnx_find_attribute(step->proto, names[i]);
        if (found && found->g) KILN_TRY(link_graph(self, found->g, &step->subgraphs[i]));
    }
    self->depth--;
    return kiln_onnx_is(step, "If") ? check_branches(step) : KILN_OK;
}

/* The values from `end` on are those of subgraphs. */
static kiln_status link_inputs(linker *self, onnx_step *step, int end) {
    const onnx_node_proto *proto = step->proto;
    size_t before = self->use_count;
    for (size_t i = 0; i < proto->n_input; i++)
        KILN_TRY(look_up(self, proto->input[i], i >= (size_t)step->kind->inputs, &step->inputs[i]));
    if (step->kind->graphs[0]) KILN_TRY(link_subgraphs(self, step));
    if (!(step->uses = allocate(self, self->use_count - before, sizeof(int)))) return KILN_E_NOMEM;
    for (size_t i = before; i < self->use_count; i++)
        if (self->uses[i] < end) step->uses[step->use_count++] = self->uses[i];
    return KILN_OK;
}

/* Depth-first, so that steps which are in order already stay so. The stack is explicit, as chains
 * may be very long. The graph's own values are those from `first` up to `end`. */
static kiln_status place_steps(const linker *self, const onnx_graph *graph, int first, int end,
                               dependencies *needs, size_t *stack, onnx_step *sorted) {
    for (size_t root = 0; root < graph->step_count; root++) {
        size_t depth = 0;
        if (needs[root].state == UNVISITED) stack[depth++] = root;
        while (depth) {
            dependencies *top = &needs[stack[depth - 1]];
            top->state = top->next < top->end ? ON_STACK : PLACED;
            if (top->state == PLACED) {
                *sorted++ = graph->steps[stack[--depth]];
                continue;
            }
            int value = self->uses[top->next++];
            const definition *source = &self->definitions[value];
            if (value < first || value >= end || !source->step) continue;
            if (needs[source->step->position].state == ON_STACK) {
                kiln_fail(KILN_E_FORMAT, "a cycle: it depends on itself through '%.200s'",
                          source->name);
                return kiln_onnx_blame(&graph->steps[stack[depth - 1]]);
            }
            if (needs[source->step->position].state == UNVISITED)
                stack[depth++] = source->step->position;
        }
    }
    return KILN_OK;
}

static kiln_status link_and_sort_steps(linker *self, onnx_graph *graph, int first, int end) {
    dependencies *needs = kiln_allocate(graph->step_count, sizeof *needs);
    size_t *stack = kiln_allocate(graph->step_count, sizeof *stack);
    onnx_step *sorted = kiln_allocate(graph->step_count, sizeof *sorted);
    kiln_status status = needs && stack && sorted ? KILN_OK : KILN_E_NOMEM;
    for (size_t i = 0; i < graph->step_count && status == KILN_OK; i++) {
        needs[i].next = self->use_count;
        if (link_inputs(self, &graph->steps[i], end) != KILN_OK)
            status = kiln_onnx_blame(&graph->steps[i]);
        needs[i].end = self->use_count;
    }
    if (status == KILN_OK) status = place_steps(self, graph, first, end, needs, stack, sorted);
    if (status == KILN_OK) memcpy(graph->steps, sorted, graph->step_count * sizeof *sorted);
    free(needs);
    free(stack);
    free(sorted);
    return status;
}

/* Kiln's own copy of the text, which lasts. */
static const char *origin_of(const onnx_step *step) {
    char text[256] = "";
    const char *name = kiln_onnx_text(step->proto->name);
    if (*name)
        KILN_APPEND(text, "%.40s %.200s", step->proto->op_type, name);
    else
        KILN_APPEND(text, "%.40s, node %zu", step->proto->op_type, step->position);
    return kiln_set_origin(kiln_set_origin(text));
}

/* All of a graph's names are defined before any is looked up, so the nodes may be in any order. */
static kiln_status link_graph(linker *self, const onnx_graph_proto *proto, onnx_graph *graph) {
    graph->proto = proto;
    graph->number = self->model->graph_count++;
    graph->steps = allocate(self, proto->n_node, sizeof *graph->steps);
    graph->inputs =
        allocate(self, proto->n_input + proto->n_initializer + proto->n_output, sizeof(int));
    if (!graph->steps || !graph->inputs) return KILN_E_NOMEM;
    graph->initializers = graph->inputs + proto->n_input;
    graph->outputs = graph->initializers + proto->n_initializer;

    int first = graph->first = (int)self->model->value_count;
    KILN_TRY(define_sources(self, first, graph));
    for (size_t i = 0; i < proto->n_node; i++) {
        onnx_step *step = &graph->steps[graph->step_count++];
        *step = (onnx_step){kiln_onnx_find_operator(proto->node[i]), proto->node[i], i};
        step->origin = origin_of(step);
        if (define_outputs(self, first, step) != KILN_OK) return kiln_onnx_blame(step);
    }
    int end = (int)self->model->value_count;
    KILN_TRY(link_and_sort_steps(self, graph, first, end));
    for (; graph->output_count < proto->n_output; graph->output_count++)
        KILN_TRY(look_up(self, proto->output[graph->output_count]->name, false,
                         &graph->outputs[graph->output_count]));
    for (const definition *own = self->definitions + first; own < self->definitions + end; own++)
        if (own->name) *binding_of(self, own->name) = own->shadowed;
    graph->end = (int)self->model->value_count;
    return KILN_OK;
}

kiln_status kiln_onnx_link(kiln_model *model) {
    linker self = {model};
    add_names(&self, model->root);
    size_t count = self.name_count;
    self = (linker){model, kiln_allocate(count, sizeof *self.names), 0,
                    kiln_allocate(count, sizeof *self.visible),
                    kiln_allocate(count, sizeof *self.definitions)};
    kiln_status status = KILN_E_NOMEM;
    if (self.names && self.visible && self.definitions) {
        add_names(&self, model->root);
        qsort((void *)self.names, count, sizeof *self.names, compare_names);
        for (size_t i = 0; i < count; i++) self.visible[i] = ONNX_ABSENT;
        status = link_graph(&self, model->root, &model->graph);
    }
    free((void *)self.names);
    free(self.visible);
    free(self.definitions);
    free(self.uses);
    return status;
}
