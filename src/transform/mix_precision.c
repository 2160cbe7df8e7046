/* Products in mixed precision get half operands. All else stays in float32, as under PyTorch's
 * autocast. The cast goes below the operand's views, so that each element is rounded once. */
#include "transform/rewriter.h"

#include <stdlib.h>

enum { DEEPEST = 64 };

typedef enum origin { FROM_NOTHING, FROM_INTEGERS, FROM_FLOATS } origin;

typedef struct facts {
    origin origin;
    kiln_tensor *narrowed; /* so that its consumers share one cast */
} facts;

kiln_dtype kiln_mixed_type(const kiln_dag *dag, int item) {
    kiln_node_kind kind = dag->items[item].kind;
    if (kind != KILN_NODE_CONTRACTION && kind != KILN_NODE_ATTENTION) return KILN_NOT_NARROWED;
    kiln_precision precision = kiln_item_attributes(dag, item)[kind == KILN_NODE_ATTENTION ? 2 : 1];
    return precision == KILN_PRECISION_F16    ? KILN_F16
           : precision == KILN_PRECISION_BF16 ? KILN_BF16
                                              : KILN_NOT_NARROWED;
}

/* Positions, counts and masks come from integers alone. */
static origin origin_of(const kiln_dag *dag, int item, const facts *all) {
    const kiln_item *own = &dag->items[item];
    if (own->kind == KILN_NODE_CONSTANT) return FROM_NOTHING;
    if (own->kind == KILN_NODE_DEQUANTIZE) return FROM_FLOATS;
    if (!kiln_dtype_is_float(own->node->operation.dtype)) return FROM_INTEGERS;
    origin found = own->source_count ? FROM_NOTHING : FROM_FLOATS;
    for (int k = 0; k < own->source_count; k++)
        found = kiln_most(found, all[kiln_item_source(dag, item, k)].origin);
    return found;
}

static kiln_tensor *narrowed(kiln_rewriter *r, int item, kiln_dtype half, int depth) {
    const kiln_dag *dag = r->dag;
    const kiln_operation *own = kiln_item_operation(dag, item);
    kiln_tensor **known = &((facts *)r->context)[item].narrowed;
    if (kiln_tensor_dtype(*known) == half) return *known;
    if (own->dtype == half || depth == DEEPEST || dag->items[item].wanted ||
        !dag->items[item].source_count)
        return *known = kiln_cast(kiln_rewriter_tensor(r, item), half);
    int source = kiln_item_source(dag, item, 0);
    const int64_t *attributes = kiln_attributes(own);
    if (kiln_item_is_view(dag, item))
        return *known = kiln_view_again(dag, item, narrowed(r, source, half, depth + 1));
    if (dag->items[item].kind == KILN_NODE_PAD)
        return *known = kiln_graph_pad(narrowed(r, source, half, depth + 1), attributes + 1,
                                       attributes + 1 + own->rank,
                                       kiln_bits_convert(half, own->dtype, (kiln_bits)*attributes));
    bool was_half = kiln_item_is_map(dag, item, KILN_OP_CAST) &&
                    kiln_item_operation(dag, source)->dtype == half;
    return *known = kiln_cast(kiln_rewriter_tensor(r, was_half ? source : item), half);
}

static kiln_tensor *mixed_contraction(kiln_rewriter *r, int item, kiln_dtype half) {
    const facts *all = r->context;
    const int64_t *attributes = kiln_item_attributes(r->dag, item);
    int a = kiln_item_source(r->dag, item, 0), b = kiln_item_source(r->dag, item, 1);
    if (all[a].origin == FROM_INTEGERS || all[b].origin == FROM_INTEGERS ||
        kiln_item_operation(r->dag, a)->size == kiln_item_operation(r->dag, item)->size)
        return kiln_graph_contract(kiln_rewriter_tensor(r, a), kiln_rewriter_tensor(r, b),
                                   (uint32_t)attributes[0], KILN_F32, KILN_PRECISION_FULL);
    return kiln_graph_contract(narrowed(r, a, half, 0), narrowed(r, b, half, 0),
                               (uint32_t)attributes[0], KILN_F32, attributes[1]);
}

static bool mix_precision(kiln_rewriter *r, int item, kiln_tensor **replacement) {
    const kiln_dag *dag = r->dag;
    facts *all = r->context;
    all[item].origin = origin_of(dag, item, all);
    kiln_dtype half = kiln_mixed_type(dag, item);
    if (!half) return false;
    if (dag->items[item].kind == KILN_NODE_CONTRACTION) {
        *replacement = mixed_contraction(r, item, half);
        return true;
    }
    kiln_tensor *lengths = NULL;
    if (dag->items[item].source_count < 3 || (lengths = kiln_rewriter_source(r, item, 2)))
        *replacement = kiln_graph_attention(
            kiln_rewriter_source(r, item, 0), narrowed(r, kiln_item_source(dag, item, 1), half, 0),
            lengths, kiln_unpack_attention(kiln_item_attributes(dag, item)), NULL);
    return true;
}

kiln_status kiln_mix_precision(kiln_transformed *graph) {
    facts *all = kiln_allocate(graph->dag.item_count, sizeof *all);
    kiln_status status = all ? kiln_rewrite(graph, mix_precision, all) : KILN_E_NOMEM;
    free(all);
    return status;
}
