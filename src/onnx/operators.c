/* Finding operators by name, and listing those that a model needs and Kiln lacks. */
#include "onnx/model.h"

#include <stdio.h>
#include <string.h>

static const onnx_operator *const tables[] = {
    kiln_onnx_elementwise, kiln_onnx_shapes,    kiln_onnx_indexing,
    kiln_onnx_reductions,  kiln_onnx_layers,    kiln_onnx_convolutions,
    kiln_onnx_pooling,     kiln_onnx_attention, kiln_onnx_resize};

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

const onnx_operator *kiln_onnx_find_operator(const onnx_node_proto *node) {
    for (size_t t = 0; t < KILN_LENGTH(tables) && is_standard(node->domain); t++)
        for (const onnx_operator *row = tables[t]; row->name; row++)
            if (strcmp(row->name, kiln_onnx_text(node->op_type)) == 0) return row;
    return NULL;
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
        if (kind && kind->oldest <= model->opset) continue;
        char entry[256];
        (void)snprintf(entry, sizeof entry, " %.80s%s%.80s%s,",
                       is_standard(node->domain) ? "" : node->domain,
                       is_standard(node->domain) ? "" : ".", kiln_onnx_text(node->op_type),
                       kind ? " (in so old an opset)" : "");
        if (!strstr(list, entry))
            (void)snprintf(list + strlen(list), room - strlen(list), "%s", entry);
    }
}

kiln_status kiln_onnx_check_operators(kiln_model *model) {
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
