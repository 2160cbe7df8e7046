/* The text form of a graph, and its verifier. */
#include "transform/inspect.h"

#include "base/error.h"
#include "graph/quantized.h"

#include <inttypes.h>

static void print_item(const kiln_dag *dag, int position, kiln_text *text) {
    const kiln_item *item = &dag->items[position];
    const kiln_operation *operation = &item->node->operation;
    bool has_attributes = !kiln_item_is_input(item) && item->kind != KILN_NODE_CALL &&
                          item->kind != KILN_NODE_COLLECTIVE && item->kind != KILN_NODE_DEQUANTIZE;
    kiln_shape shape = kiln_operation_shape(operation);
    kiln_text_printf(text, "%%%d = %s", position, kiln_node_names[item->kind]);
    if (has_attributes && operation->op)
        kiln_text_printf(text, ".%s", kiln_ops[operation->op].name);
    if (item->kind == KILN_NODE_DEQUANTIZE)
        kiln_text_printf(text, ".%s", kiln_encoding_of(operation)->name);
    if (operation->dtype)
        kiln_text_printf(text, " %s %s", kiln_dtype_short_name(operation->dtype),
                         kiln_shape_text(&shape).chars);
    for (int k = 0; k < item->source_count; k++)
        kiln_text_printf(text, " %%%d", kiln_item_source(dag, position, k));
    for (size_t k = 0; has_attributes && k < operation->attribute_count; k++)
        kiln_text_printf(text, "%s%" PRId64 "%s", k ? ", " : " (", kiln_attributes(operation)[k],
                         k + 1 < operation->attribute_count ? "" : ")");
    if (item->kind == KILN_NODE_CONSTANT) kiln_text_printf(text, " 0x%" PRIx64, item->node->scalar);
    kiln_text_printf(text, "%s%s%s%s", item->wanted ? " wanted" : "",
                     item->checked ? " checked" : "", item->constant ? " constant" : "",
                     item->stored ? " stored" : "");
    if (item->storage) kiln_text_printf(text, " as %s", kiln_dtype_short_name(item->storage));
    const kiln_layout *layout = kiln_item_layout(dag, position);
    for (int k = 0; layout && k < layout->rank; k++)
        kiln_text_printf(text, "%s%d:%" PRId64, k ? "," : " layout ", layout->order[k],
                         layout->dims[layout->order[k]]);
    kiln_text_printf(text, "\n");
}

void kiln_dag_print(const kiln_dag *dag, kiln_text *text) {
    for (int i = 0; i < (int)dag->item_count; i++) print_item(dag, i, text);
}

static bool have_one_shape(const kiln_operation *a, const kiln_operation *b) {
    kiln_shape first = kiln_operation_shape(a), second = kiln_operation_shape(b);
    return kiln_shape_equal(&first, &second);
}

static bool suits(const kiln_dag *dag, int item, int which) {
    const kiln_operation *own = kiln_item_operation(dag, item),
                         *source = kiln_item_operation(dag, kiln_item_source(dag, item, which));
    const kiln_operation *first = kiln_item_operation(dag, kiln_item_source(dag, item, 0));
    switch (dag->items[item].kind) {
    case KILN_NODE_MAP: return have_one_shape(own, source);
    case KILN_NODE_CONTRACTION: return have_one_shape(first, source) && source->rank == own->rank;
    case KILN_NODE_RESHAPE: return source->size == own->size && source->dtype == own->dtype;
    case KILN_NODE_SORT:
    case KILN_NODE_ATTENTION: return source->rank == own->rank;
    case KILN_NODE_UPDATE:
    case KILN_NODE_SCATTER:
        return have_one_shape(own, first) && (which > 1 || source->dtype == own->dtype);
    case KILN_NODE_GATHER: return which || source->dtype == own->dtype;
    case KILN_NODE_DEQUANTIZE: return source->dtype == KILN_U32;
    case KILN_NODE_COLLECTIVE:
    case KILN_NODE_CALL:
    case KILN_NODE_RESULT: return true;
    default: return source->dtype == own->dtype;
    }
}

kiln_status kiln_dag_verify(const kiln_dag *dag) {
    for (int i = 0; i < (int)dag->item_count; i++)
        for (int k = 0; k < dag->items[i].source_count; k++) {
            int source = kiln_item_source(dag, i, k);
            if (source < 0 || source >= i || !suits(dag, i, k))
                return kiln_fail(KILN_E_INTERNAL, "source %d does not suit %%%d, a %s", k, i,
                                 kiln_node_names[dag->items[i].kind]);
        }
    return KILN_OK;
}
