/* Inlining a model's local functions. Each call gets a copy of the body's nodes, whose names carry
 * the call's number, and Identity nodes that tie those to its arguments and results. */
#include "onnx/model.h"

#include <stdio.h>
#include <stdlib.h>

typedef KilnOnnx__FunctionProto onnx_function;

/* Calls within calls multiply, so that a small file can stand for any number of nodes. */
enum { MOST_BYTES = 512 << 20 };

typedef struct inliner {
    kiln_model *model;
    onnx_function **functions; /* sorted */
    size_t calls, bytes;
} inliner;

/* The function whose body is being copied, or zeros in the model's own graph. */
typedef struct scope {
    const onnx_function *function;
    const onnx_node_proto *call; /* with its names and attributes resolved */
    size_t number;
    int depth;
} scope;

typedef struct node_list {
    onnx_node_proto **at;
    size_t count, capacity;
} node_list;

static int compare_functions(const void *first, const void *second) {
    const onnx_function *a = *(onnx_function *const *)first, *b = *(onnx_function *const *)second;
    int order = strcmp(kiln_onnx_text(a->name), kiln_onnx_text(b->name));
    if (!order) order = strcmp(kiln_onnx_text(a->domain), kiln_onnx_text(b->domain));
    return order ? order : strcmp(kiln_onnx_text(a->overload), kiln_onnx_text(b->overload));
}

static const onnx_function *function_of(const inliner *self, const onnx_node_proto *node) {
    onnx_function wanted = {
        .name = node->op_type, .domain = node->domain, .overload = node->overload};
    onnx_function *key = &wanted, **found = bsearch((void *)&key, (void *)self->functions,
                                                    self->model->proto->n_functions,
                                                    sizeof(onnx_function *), compare_functions);
    return found && !kiln_onnx_find_operator(node) ? *found : NULL;
}

/* A copy of `items`, or zeros if that is NULL. */
static void *copy_of(inliner *self, const void *items, size_t count, size_t size) {
    if ((self->bytes += count * size + sizeof(max_align_t)) > MOST_BYTES) {
        kiln_fail(KILN_E_LIMIT, "its functions inline to more than %d MiB", MOST_BYTES >> 20);
        return NULL;
    }
    return items ? kiln_arena_copy(&self->model->arena, items, count * size)
                 : kiln_arena_zeroed(&self->model->arena, count, size);
}

static bool is_left_out(const scope *within, const char *name) {
    for (size_t i = 0; i < within->function->n_input; i++)
        if (strcmp(within->function->input[i], name) == 0)
            return i >= within->call->n_input || !*within->call->input[i];
    return !*name;
}

static kiln_status rename_in(inliner *self, const scope *within, char **name) {
    static char nothing[] = "";
    enum { SUFFIX_BYTES = 32 };
    if (!within->function || !*name) return KILN_OK;
    const char *old = *name;
    if (!(*name = copy_of(self, NULL, strlen(old) + SUFFIX_BYTES, 1)))
        return kiln_earlier_failure();
    (void)sprintf(*name, "%s (in call %zu)", old, within->number);
    if (is_left_out(within, old)) *name = nothing;
    return KILN_OK;
}

static kiln_status rename_all(inliner *self, const scope *within, char ***names, size_t count) {
    if (!(*names = copy_of(self, (void *)*names, count, sizeof(char *))))
        return kiln_earlier_failure();
    for (size_t i = 0; i < count; i++) KILN_TRY(rename_in(self, within, &(*names)[i]));
    return KILN_OK;
}

/* Replaces a list of messages with copies, in which the name at `offset` is this call's. */
static kiln_status rename_messages(inliner *self, const scope *within, void *list, size_t count,
                                   size_t offset) {
    ProtobufCMessage ***messages = list;
    if (!within->function) return KILN_OK;
    if (!(*messages = copy_of(self, (void *)*messages, count, sizeof(void *))))
        return kiln_earlier_failure();
    for (ProtobufCMessage **each = *messages; each < *messages + count; each++) {
        if (!(*each = copy_of(self, *each, 1, (*each)->descriptor->sizeof_message)))
            return kiln_earlier_failure();
        KILN_TRY(rename_in(self, within, (char **)(void *)((char *)*each + offset)));
    }
    return KILN_OK;
}

static kiln_status add_nodes(inliner *self, const scope *within, onnx_node_proto *const *nodes,
                             size_t count, node_list *list);

static kiln_status copy_graph(inliner *self, scope within, onnx_graph_proto **graph) {
    within.depth++;
    onnx_graph_proto *own = *graph = copy_of(self, *graph, 1, sizeof **graph);
    if (!own) return kiln_earlier_failure();
    size_t port_name = offsetof(KilnOnnx__ValueInfoProto, name);
    KILN_TRY(rename_messages(self, &within, (void *)&own->input, own->n_input, port_name));
    KILN_TRY(rename_messages(self, &within, (void *)&own->output, own->n_output, port_name));
    KILN_TRY(rename_messages(self, &within, (void *)&own->initializer, own->n_initializer,
                             offsetof(onnx_tensor_proto, name)));
    node_list list = {0};
    kiln_status status = add_nodes(self, &within, own->node, own->n_node, &list);
    own->n_node = list.count;
    if (status == KILN_OK &&
        !(own->node = copy_of(self, (void *)list.at, list.count, sizeof(void *))))
        status = kiln_earlier_failure();
    free((void *)list.at);
    return status;
}

/* The call's attribute of this name, or the function's default, or NULL. */
static const onnx_attribute *argument_for(const scope *within, const char *name) {
    const onnx_attribute *given = kiln_onnx_find_attribute(within->call, name);
    for (size_t i = 0; i < within->function->n_attribute_proto && !given; i++)
        if (strcmp(kiln_onnx_text(within->function->attribute_proto[i]->name), name) == 0)
            given = within->function->attribute_proto[i];
    return given;
}

static kiln_status resolve_attributes(inliner *self, const scope *within, onnx_node_proto *node) {
    onnx_attribute **all = node->attribute;
    size_t count = node->n_attribute;
    node->n_attribute = 0;
    if (!(node->attribute = copy_of(self, NULL, count, sizeof(void *))))
        return kiln_earlier_failure();
    for (size_t i = 0; i < count; i++) {
        bool refers = within->function && *kiln_onnx_text(all[i]->ref_attr_name);
        const onnx_attribute *value = refers ? argument_for(within, all[i]->ref_attr_name) : all[i];
        if (!value) continue;
        /* A graph that is passed in could otherwise be passed on, and nested, any number of times.
         */
        if (refers && value->g)
            return kiln_fail(KILN_E_UNAVAILABLE, "a function cannot take a graph as an attribute");
        onnx_attribute *own = copy_of(self, value, 1, sizeof *own);
        if (!own) return kiln_earlier_failure();
        own->name = all[i]->name;
        node->attribute[node->n_attribute++] = own;
        if (own->g) KILN_TRY(copy_graph(self, *within, &own->g));
    }
    return KILN_OK;
}

static kiln_status append(node_list *list, onnx_node_proto *node) {
    if (!KILN_RESERVE(list->at, list->capacity, list->count + 1)) return KILN_E_NOMEM;
    list->at[list->count++] = node;
    return KILN_OK;
}

/* An Identity from an argument to a formal input, or from a formal output to a result. */
static kiln_status tie(inliner *self, const scope *within, char *formal, char *actual,
                       bool is_output, node_list *list) {
    static char identity[] = "Identity";
    if (!*actual) return KILN_OK;
    KILN_TRY(rename_in(self, within, &formal));
    char *pair[] = {is_output ? formal : actual, is_output ? actual : formal};
    char **names = copy_of(self, (void *)pair, 2, sizeof(char *));
    onnx_node_proto *node = names ? copy_of(self, NULL, 1, sizeof *node) : NULL;
    if (!node) return kiln_earlier_failure();
    *node = (onnx_node_proto){
        .n_input = 1, .input = names, .n_output = 1, .output = names + 1, .op_type = identity};
    return append(list, node);
}

static kiln_status add_call(inliner *self, const scope *within, node_list *list) {
    const onnx_function *function = within->function;
    const onnx_node_proto *call = within->call;
    if (call->n_input > function->n_input || call->n_output > function->n_output)
        return kiln_fail(KILN_E_FORMAT, "the function %.200s has only %zu inputs and %zu outputs",
                         call->op_type, function->n_input, function->n_output);
    for (size_t i = 0; i < call->n_input; i++)
        KILN_TRY(tie(self, within, function->input[i], call->input[i], false, list));
    KILN_TRY(add_nodes(self, within, function->node, function->n_node, list));
    for (size_t i = 0; i < call->n_output; i++)
        KILN_TRY(tie(self, within, function->output[i], call->output[i], true, list));
    return KILN_OK;
}

static kiln_status add_nodes(inliner *self, const scope *within, onnx_node_proto *const *nodes,
                             size_t count, node_list *list) {
    if (within->depth > 1 + ONNX_MOST_NESTING)
        return kiln_fail(KILN_E_LIMIT, "its graphs and functions nest too deeply: the limit is %d",
                         ONNX_MOST_NESTING);
    for (size_t i = 0; i < count; i++) {
        onnx_node_proto *node = copy_of(self, nodes[i], 1, sizeof *node);
        if (!node) return kiln_earlier_failure();
        KILN_TRY(rename_all(self, within, &node->input, node->n_input));
        KILN_TRY(rename_all(self, within, &node->output, node->n_output));
        KILN_TRY(resolve_attributes(self, within, node));
        scope inner = {function_of(self, node), node, ++self->calls, within->depth + 1};
        KILN_TRY(inner.function ? add_call(self, &inner, list) : append(list, node));
    }
    return KILN_OK;
}

kiln_status kiln_onnx_inline_functions(kiln_model *model) {
    onnx_graph_proto *root = model->proto->graph;
    kiln_status status = KILN_OK;
    if (model->proto->n_functions) {
        inliner self = {model, model->proto->functions};
        qsort((void *)self.functions, model->proto->n_functions, sizeof(void *), compare_functions);
        status = copy_graph(&self, (scope){0}, &root);
    }
    model->root = root;
    return status;
}
