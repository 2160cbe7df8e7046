/* An attention kernel holds whole rows of its result, so their width has a limit. */
#include "transform/rewriter.h"

#include "graph/decompose.h"
#include "runtime/preferences.h"

/* A work group that the user has chosen may be too small for the kernel's tiles. */
static bool fits_one_kernel(const kiln_dag *dag, int item) {
    const kiln_operation *own = kiln_item_operation(dag, item);
    kiln_device *device = kiln_item_device(dag, item);
    bool is_half =
        kiln_dtype_is_half(kiln_item_operation(dag, kiln_item_source(dag, item, 1))->dtype) ||
        kiln_mixed_type(dag, item);
    return own->dims[own->rank - 1] <=
               kiln_widest_attention(&device->target, is_half ? KILN_F16 : own->dtype) &&
           !kiln_preferred_threads(device) &&
           kiln_unpack_attention(kiln_attributes(own)).precision != KILN_PRECISION_SPLIT;
}

static bool lower_attention(kiln_rewriter *r, int item, kiln_tensor **replacement) {
    const kiln_dag *dag = r->dag;
    bool is_second = dag->items[item].kind == KILN_NODE_RESULT;
    int attention = is_second ? kiln_item_source(dag, item, 0) : item;
    if (dag->items[attention].kind != KILN_NODE_ATTENTION || fits_one_kernel(dag, attention))
        return false;
    kiln_tensor *logits = kiln_rewriter_source(r, attention, 0),
                *values = kiln_rewriter_source(r, attention, 1), *log_sum_exp = NULL;
    bool has_lengths = dag->items[attention].source_count > 2;
    kiln_tensor *lengths = has_lengths ? kiln_rewriter_source(r, attention, 2) : NULL;
    if (logits && values && (lengths || !has_lengths))
        *replacement = kiln_decompose_attention(
            logits, values, lengths, kiln_unpack_attention(kiln_item_attributes(dag, attention)),
            is_second ? &log_sum_exp : NULL);
    if (is_second) *replacement = log_sum_exp;
    return true;
}

kiln_status kiln_lower_attention(kiln_transformed *graph) {
    return kiln_rewrite(graph, lower_attention, NULL);
}
