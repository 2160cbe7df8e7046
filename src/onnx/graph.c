/* Checking a model's graph, and turning its names into numbers. */
#include "onnx/model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const onnx_operator *const tables[] = {
    kiln_onnx_elementwise, kiln_onnx_shapes,  kiln_onnx_indexing,  kiln_onnx_reductions,
    kiln_onnx_layers,      kiln_onnx_windows, kiln_onnx_attention, kiln_onnx_resize};
static const char *const branch_names[] = {"else_branch", "then_branch"};

static const onnx_operator *operator_at(size_t position) {
    for (size_t t = 0; t < KILN_LENGTH(tables); t++)
        for (const onnx_operator *row = tables[t]; row->name; row++)
            if (position-- == 0) return row;
    return NULL;
}

const char *kiln_model_operator(size_t position) {
    return operator_at(position) ? operator_at(position)->name : NULL;
}

static const char *text_of(const char *text) { return text ? text : ""; }

static bool is_standard(const char *domain) {
    return !*text_of(domain) || strcmp(domain, "ai.onnx") == 0;
}

static const onnx_operator *find_operator(const onnx_node_proto *node) {
    for (size_t t = 0; t < KILN_LENGTH(tables) && is_standard(node->domain); t++)
        for (const onnx_operator *row = tables[t]; row->name; row++)
            if (strcmp(row->name, text_of(node->op_type)) == 0) return row;
    return NULL;
}

const onnx_attribute *kiln_onnx_find_attribute(const onnx_node_proto *node, const char *name) {
    for (size_t i = 0; i < node->n_attribute; i++)
        if (strcmp(text_of(node->attribute[i]->name), name) == 0) return node->attribute[i];
    return NULL;
}

/* Adds to a list like ", Det, Loop,". */
static void list_unsupported(const kiln_model *model, const onnx_graph_proto *graph, char *list,
                             size_t room) {
    for (size_t i = 0; i < graph->n_node; i++) {
        const onnx_node_proto *node = graph->node[i];
        for (size_t k = 0; k < node->n_attribute; k++)
            if (node->attribute[k]->g) list_unsupported(model, node->attribute[k]->g, list, room);
        const onnx_operator *kind = find_operator(node);
        if (kind && kind->oldest <= model->opset) continue;
        char entry[256];
        (void)snprintf(entry, sizeof entry, " %.80s%s%.80s%s,",
                       is_standard(node->domain) ? "" : node->domain,
                       is_standard(node->domain) ? "" : ".", text_of(node->op_type),
                       kind ? " (in so old an opset)" : "");
        if (!strstr(list, entry))
            (void)snprintf(list + strlen(list), room - strlen(list), "%s", entry);
    }
}

static kiln_status check_operators(kiln_model *model) {
    enum { NEWEST_OPSET = 29 };
    for (size_t i = 0; i < model->proto->n_opset_import; i++)
        if (is_standard(model->proto->opset_import[i]->domain))
            model->opset = model->proto->opset_import[i]->version;
    if (!model->proto->n_opset_import)
        return kiln_fail(KILN_E_FORMAT, "cut off, or not an ONNX model: it names no opset");
    if (model->opset > NEWEST_OPSET)
        return kiln_fail(KILN_E_UNAVAILABLE,
                         "its opset is %lld, and the newest that Kiln knows is %d",
                         (long long)model->opset, NEWEST_OPSET);
    char list[4096] = "";
    list_unsupported(model, model->proto->graph, list, sizeof list);
    return *list ? kiln_fail(KILN_E_UNAVAILABLE, "unsupported operators:%.*s",
                             (int)strlen(list) - 1, list)
                 : KILN_OK;
}

/* With no room for them, it only counts. */
static void add_name(kiln_model *model, const char *name) {
    if (model->names) model->names[model->name_count] = text_of(name);
    model->name_count++;
}

static void add_names(kiln_model *model, const onnx_graph_proto *graph) {
    for (size_t i = 0; i < graph->n_input; i++) add_name(model, graph->input[i]->name);
    for (size_t i = 0; i < graph->n_initializer; i++) add_name(model, graph->initializer[i]->name);
    for (size_t i = 0; i < graph->n_node; i++) {
        const onnx_node_proto *node = graph->node[i];
        for (size_t k = 0; k < node->n_output; k++) add_name(model, node->output[k]);
        for (size_t k = 0; k < node->n_attribute; k++)
            if (node->attribute[k]->g) add_names(model, node->attribute[k]->g);
    }
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* The first of its copies. */
static int find_name(const kiln_model *model, const char *name) {
    name = text_of(name);
    size_t low = 0, high = model->name_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (strcmp(model->names[middle], name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return *name && low < model->name_count && strcmp(model->names[low], name) == 0 ? (int)low
                                                                                    : ONNX_ABSENT;
}

/* `visible` gives the value that each name has at this point, plus one. Branches may use the same
 * names, so each definition takes a copy of its own. */
typedef struct linker {
    kiln_model *model;
    int *visible, *copies_used;
} linker;

static kiln_status define(linker *self, const char *name, int *value) {
    int first = *value = find_name(self->model, name);
    if (first == ONNX_ABSENT) return KILN_OK;
    if (self->visible[first]) return kiln_fail(KILN_E_FORMAT, "'%.200s' is defined twice", name);
    *value = first + self->copies_used[first]++;
    self->visible[first] = *value + 1;
    return KILN_OK;
}

static kiln_status look_up(const linker *self, const char *name, bool is_optional, int *value) {
    int first = find_name(self->model, name);
    *value = first == ONNX_ABSENT ? ONNX_ABSENT : self->visible[first] - 1;
    if (*value != ONNX_ABSENT || (is_optional && !*text_of(name))) return KILN_OK;
    return kiln_fail(KILN_E_FORMAT, "'%.200s' is used before it is defined", text_of(name));
}

static kiln_status take_constant(kiln_model *model, const onnx_step *step) {
    if (step->proto->n_attribute != 1 || step->outputs[0] == ONNX_ABSENT)
        return kiln_fail(KILN_E_FORMAT, "it needs one value and a name");
    const onnx_attribute *value = step->proto->attribute[0];
    onnx_constant *constant = &model->constants[step->outputs[0]];
    const char *name = text_of(value->name);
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

static kiln_status link_graph(linker *self, const onnx_graph_proto *proto, onnx_graph *graph);

static kiln_status link_branches(linker *self, onnx_step *step) {
    if (!(step->branches = kiln_allocate(2, sizeof *step->branches))) return KILN_E_NOMEM;
    for (int i = 0; i < 2; i++) {
        const onnx_attribute *branch = kiln_onnx_find_attribute(step->proto, branch_names[i]);
        if (!branch || !branch->g || branch->g->n_output != step->proto->n_output)
            return kiln_fail(KILN_E_FORMAT, "it needs a %s with as many outputs", branch_names[i]);
        KILN_TRY(link_graph(self, branch->g, &step->branches[i]));
    }
    return KILN_OK;
}

static kiln_status link_step(linker *self, const onnx_node_proto *proto, onnx_step *step) {
    *step = (onnx_step){find_operator(proto), proto,
                        kiln_allocate(proto->n_input + proto->n_output, sizeof(int))};
    if (!step->inputs) return KILN_E_NOMEM;
    step->outputs = step->inputs + proto->n_input;
    if (proto->n_input < (size_t)step->kind->inputs || !proto->n_output)
        return kiln_fail(KILN_E_FORMAT, "it needs %d inputs and an output", step->kind->inputs);
    for (size_t i = 0; i < proto->n_input; i++)
        KILN_TRY(look_up(self, proto->input[i], i >= (size_t)step->kind->inputs, &step->inputs[i]));
    if (strcmp(proto->op_type, "If") == 0) KILN_TRY(link_branches(self, step));
    for (size_t i = 0; i < proto->n_output; i++)
        KILN_TRY(define(self, proto->output[i], &step->outputs[i]));
    if (strcmp(proto->op_type, "ConstantOfShape") == 0) return take_fill_value(self->model, step);
    return strcmp(proto->op_type, "Constant") == 0 ? take_constant(self->model, step) : KILN_OK;
}

static void forget(linker *self, const char *name) {
    int first = find_name(self->model, name);
    if (first != ONNX_ABSENT) self->visible[first] = 0;
}

/* An input that has an initializer is a constant. */
static kiln_status link_sources(linker *self, const onnx_graph_proto *proto) {
    kiln_model *model = self->model;
    if (proto->n_sparse_initializer)
        return kiln_fail(KILN_E_UNAVAILABLE, "sparse tensors are not supported");
    for (size_t i = 0; i < proto->n_initializer; i++) {
        int value;
        KILN_TRY(define(self, proto->initializer[i]->name, &value));
        if (value != ONNX_ABSENT)
            KILN_TRY(kiln_onnx_take_tensor(model, proto->initializer[i], &model->constants[value]));
    }
    for (size_t i = 0; i < proto->n_input && proto == model->proto->graph; i++) {
        int first = find_name(model, proto->input[i]->name);
        if (first == ONNX_ABSENT) return kiln_fail(KILN_E_FORMAT, "an input has no name");
        model->input_values[i] = ONNX_ABSENT;
        if (!model->constants[first].tensor && !model->constants[first].bytes)
            KILN_TRY(define(self, proto->input[i]->name, &model->input_values[i]));
    }
    return KILN_OK;
}

static kiln_status link_graph(linker *self, const onnx_graph_proto *proto, onnx_graph *graph) {
    graph->steps = kiln_allocate(proto->n_node, sizeof *graph->steps);
    graph->outputs = kiln_allocate(proto->n_output, sizeof *graph->outputs);
    if (!graph->steps || !graph->outputs) return KILN_E_NOMEM;
    KILN_TRY(link_sources(self, proto));
    for (size_t i = 0; i < proto->n_node; i++) {
        const onnx_node_proto *node = proto->node[i];
        kiln_status status = link_step(self, node, &graph->steps[graph->step_count++]);
        if (status != KILN_OK)
            return kiln_fail(status, "node %zu (%s '%.200s'): %s", i, node->op_type,
                             text_of(node->name), kiln_last_error()->message);
    }
    for (; graph->output_count < proto->n_output; graph->output_count++)
        KILN_TRY(look_up(self, proto->output[graph->output_count]->name, false,
                         &graph->outputs[graph->output_count]));
    for (size_t i = 0; i < proto->n_initializer; i++) forget(self, proto->initializer[i]->name);
    for (size_t i = 0; i < proto->n_node; i++)
        for (size_t k = 0; k < proto->node[i]->n_output; k++)
            forget(self, proto->node[i]->output[k]);
    return KILN_OK;
}

kiln_status kiln_onnx_link(kiln_model *model) {
    const onnx_graph_proto *graph = model->proto->graph;
    KILN_TRY(check_operators(model));
    add_names(model, graph);
    size_t count = model->name_count;
    model->name_count = 0;
    model->constants = kiln_allocate(count, sizeof *model->constants);
    model->input_values = kiln_allocate(graph->n_input, sizeof(int));
    if (!model->constants || !model->input_values ||
        !(model->names = kiln_allocate(count, sizeof *model->names)))
        return KILN_E_NOMEM;
    add_names(model, graph);
    qsort((void *)model->names, count, sizeof *model->names, compare_names);
    linker self = {model, kiln_allocate(count, sizeof(int)), kiln_allocate(count, sizeof(int))};
    kiln_status status =
        self.visible && self.copies_used ? link_graph(&self, graph, &model->graph) : KILN_E_NOMEM;
    free(self.visible);
    free(self.copies_used);
    return status;
}

void kiln_onnx_free_graph(onnx_graph *graph) {
    for (size_t i = 0; i < graph->step_count; i++) {
        onnx_step *step = &graph->steps[i];
        for (int k = 0; k < 2 && step->branches; k++) kiln_onnx_free_graph(&step->branches[k]);
        free(step->branches);
        free(step->inputs);
    }
    free(graph->steps);
    free(graph->outputs);
}
