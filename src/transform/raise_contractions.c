/* `(a.expand(...) * b.expand(...)).sum(2)` is a matmul. This is the one place that sees it. */
#include "transform/rewriter.h"

enum { LONGEST_CHAIN = 32 };

/* A half product that is widened to be summed is never rounded. */
static bool widens_half(const kiln_dag *dag, int item) {
    return kiln_item_is_map(dag, item, KILN_OP_CAST) &&
           kiln_item_operation(dag, item)->dtype == KILN_F32 &&
           kiln_dtype_is_narrow(kiln_item_operation(dag, kiln_item_source(dag, item, 0))->dtype);
}

/* Other work needs all of a product that is no larger than a factor, so its sum costs nothing more.
 */
static bool is_made_anyway(const kiln_dag *dag, int product) {
    return dag->items[product].consumer_count > 1 &&
           !kiln_dtype_is_narrow(kiln_item_operation(dag, product)->dtype) &&
           !(kiln_item_is_view(dag, kiln_item_source(dag, product, 0)) &&
             kiln_item_is_view(dag, kiln_item_source(dag, product, 1)));
}

static bool raise_contraction(kiln_rewriter *r, int item, kiln_tensor **contraction) {
    const kiln_dag *dag = r->dag;
    const kiln_operation *sum = kiln_item_operation(dag, item);
    if (dag->items[item].kind != KILN_NODE_REDUCE || sum->op != KILN_OP_ADD ||
        kiln_dtype_is_unsigned(sum->dtype) || kiln_dtype_size(sum->dtype) < 4)
        return false;
    int views[LONGEST_CHAIN], count = 0, product = kiln_item_source(dag, item, 0);
    while (count < LONGEST_CHAIN && !dag->items[product].wanted &&
           (kiln_item_is_view(dag, product) || widens_half(dag, product))) {
        if (kiln_item_is_view(dag, product)) views[count++] = product;
        product = kiln_item_source(dag, product, 0);
    }
    if (!kiln_item_is_map(dag, product, KILN_OP_MUL) || dag->items[product].wanted ||
        is_made_anyway(dag, product))
        return false;
    kiln_tensor *a = kiln_rewriter_source(r, product, 0), *b = kiln_rewriter_source(r, product, 1);
    bool is_square = kiln_item_source(dag, product, 0) == kiln_item_source(dag, product, 1);
    while (count-- > 0) {
        a = kiln_view_again(dag, views[count], a);
        b = is_square ? a : kiln_view_again(dag, views[count], b);
    }
    *contraction =
        kiln_graph_contract(a, b, (uint32_t)*kiln_attributes(sum), sum->dtype, KILN_PRECISION_FULL);
    return true;
}

kiln_status kiln_raise_contractions(kiln_transformed *graph) {
    return kiln_rewrite(graph, raise_contraction, NULL);
}
