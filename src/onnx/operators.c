/* Finding operators by name, and listing those that a model needs and Kiln lacks. */
#include "onnx/model.h"

#include <stdio.h>

/* Each ends with a row of zeros. */
/* clang-format off */
#define TABLES(X) \
    X(elementwise) X(shapes) X(indexing) X(reductions) X(layers) X(convolutions) X(pooling) \
    X(attention) X(resize) X(control) X(sequences) X(recurrent) X(selection) X(sampling) \
    X(signals) X(random) X(losses) X(quantizers) X(activations) X(integer_products) X(fused) \
    X(fused_attention) X(packed) X(state_layers)
/* clang-format on */
#define DECLARE(name) extern const onnx_operator kiln_onnx_##name[];
#define LIST(name) kiln_onnx_##name,
TABLES(DECLARE)
static const onnx_operator *const tables[] = {TABLES(LIST)};

static const onnx_operator *operator_at(size_t position) {
    for (size_t t = 0; t < KILN_LENGTH(tables); t++)
        for (const onnx_operator *row = tables[t]; row->name; row++)
            if (position-- == 0) return row;
    return NULL;
}

const char *kiln_model_operator(size_t position) {
    return operator_at(position) ? operator_at(position)->name : NULL;
}

static bool is_standard(const char *domain) {
    return !*kiln_onnx_text(domain) || strcmp(domain, "ai.onnx") == 0;
}

static kiln_short_text full_name(const onnx_node_proto *node) {
    kiln_short_text name;
    (void)snprintf(name.chars, sizeof name.chars, "%.80s%s%.80s",
                   is_standard(node->domain) ? "" : node->domain,
                   is_standard(node->domain) ? "" : ".", kiln_onnx_text(node->op_type));
    return name;
}

const onnx_operator *kiln_onnx_operator_named(const char *name) {
    for (size_t t = 0; t < KILN_LENGTH(tables); t++)
        for (const onnx_operator *row = tables[t]; row->name; row++)
            if (*row->name == *name && strcmp(row->name, name) == 0) return row;
    return NULL;
}

const onnx_operator *kiln_onnx_find_operator(const onnx_node_proto *node) {
    return kiln_onnx_operator_named(full_name(node).chars);
}

const onnx_attribute *kiln_onnx_find_attribute(const onnx_node_proto *node, const char *name) {
    for (size_t i = 0; i < node->n_attribute; i++)
        if (strcmp(kiln_onnx_text(node->attribute[i]->name), name) == 0) return node->attribute[i];
    return NULL;
}

/* Adds to a list like ", Det, Loop,". */
static void list_unsupported(const kiln_model *model, const onnx_graph_proto *graph, char *list,
                             size_t room) {
    for (size_t i = 0; i < graph->n_node; i++) {
        const onnx_node_proto *node = graph->node[i];
        for (size_t k = 0; k < node->n_attribute; k++)
            if (node->attribute[k]->g) list_unsupported(model, node->attribute[k]->g, list, room);
        const onnx_operator *kind = kiln_onnx_find_operator(node);
        if (kind && (kind->oldest <= model->opset || !is_standard(node->domain))) continue;
        char entry[256];
        (void)snprintf(entry, sizeof entry, " %.200s%s,", full_name(node).chars,
                       kind ? " (in so old an opset)" : "");
        if (!strstr(list, entry))
            (void)snprintf(list + strlen(list), room - strlen(list), "%s", entry);
    }
}

static void find_opset(kiln_model *model, KilnOnnx__OperatorSetIdProto *const *imports,
                       size_t count) {
    for (size_t i = 0; i < count; i++)
        if (is_standard(imports[i]->domain)) model->opset = imports[i]->version;
}

/* A model whose own nodes are all calls need not import the standard operators itself. */
kiln_status kiln_onnx_check_operators(kiln_model *model) {
    enum { NEWEST_OPSET = 29 };
    KilnOnnx__FunctionProto *const *functions = model->proto->functions;
    find_opset(model, model->proto->opset_import, model->proto->n_opset_import);
    for (size_t i = 0; i < model->proto->n_functions && !model->opset; i++)
        find_opset(model, functions[i]->opset_import, functions[i]->n_opset_import);
    if (!model->proto->n_opset_import)
        return kiln_fail(KILN_E_FORMAT, "cut off, or not an ONNX model: it names no opset");
    if (model->opset > NEWEST_OPSET)
        return kiln_fail(KILN_E_UNAVAILABLE,
                         "its opset is %lld, and the newest that Kiln knows is %d",
                         (long long)model->opset, NEWEST_OPSET);
    char list[4096] = "";
    list_unsupported(model, model->root, list, sizeof list);
    return *list ? kiln_fail(KILN_E_UNAVAILABLE, "unsupported operators:%.*s",
                             (int)strlen(list) - 1, list)
                 : KILN_OK;
}
