/* A last axis of two or three elements, such as an image's colours, leaves a GPU's threads with
 * accesses that are neither vectors nor coalesced, and a CPU with gathers. These rules make long
 * rows instead. */
#include "transform/rewriter.h"

#include "base/shape.h"

enum { FEWEST_ELEMENTS = 1 << 18, LONGEST_AXIS = 15 };

static bool is_on_gpu(const kiln_dag *dag, int item) {
    return kiln_target_is_gpu(&kiln_item_device(dag, item)->target);
}

/* A reduction of [L, 3] along L becomes one of [L / 32, 96], and then one of [32, 3]. */
static bool reduce_in_rows(kiln_rewriter *r, int item, kiln_tensor **replacement) {
    enum { GROUP = 32, LONG_LINE = 16 * GROUP };
    const kiln_operation *own = kiln_item_operation(r->dag, item);
    kiln_shape shape = kiln_operation_shape(own);
    kiln_shape source =
        kiln_operation_shape(kiln_item_operation(r->dag, kiln_item_source(r->dag, item, 0)));
    int64_t outer = 1, length = 1, inner = 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        bool is_reduced = shape.dims[axis] != source.dims[axis];
        if (is_reduced && inner > 1) return false;
        *(is_reduced ? &length : length > 1 ? &inner : &outer) *= source.dims[axis];
    }
    /* A GPU reads a power of two as one vector. A capture may yet give a CPU another layout. */
    bool is_slow = is_on_gpu(r->dag, item)
                       ? inner & (inner - 1) && length * inner >= FEWEST_ELEMENTS
                       : inner > 1 && length >= LONG_LINE && !r->dag->has_weights &&
                             outer * length * inner >= FEWEST_ELEMENTS;
    if (!outer || inner > LONGEST_AXIS || length % GROUP || !is_slow) return false;
    kiln_tensor *rows = kiln_reshaped(kiln_rewriter_source(r, item, 0),
                                      &KILN_SHAPE(outer, length / GROUP, GROUP * inner));
    rows = kiln_reshaped(kiln_reduce(own->op, rows, 1 << 1), &KILN_SHAPE(outer, GROUP, inner));
    *replacement = kiln_reshaped(kiln_reduce(own->op, rows, 1 << 1), &shape);
    return true;
}

/* A stack of narrow elements along the last axis selects among its parts, where a kernel for each
 * would write every other byte. */
static bool interleave(kiln_rewriter *r, int item, kiln_tensor **replacement) {
    enum { MOST_PARTS = 4 };
    const kiln_operation *own = kiln_item_operation(r->dag, item);
    kiln_shape shape = kiln_operation_shape(own);
    int count = r->dag->items[item].source_count, last = shape.rank - 1;
    if (*kiln_attributes(own) != last || shape.dims[last] != count || count > MOST_PARTS ||
        kiln_dtype_size(own->dtype) > 2 || own->size < FEWEST_ELEMENTS)
        return false;
    for (int k = 0; k < count; k++)
        if (kiln_item_operation(r->dag, kiln_item_source(r->dag, item, k))->dims[last] != 1)
            return false;
    kiln_tensor *stack = kiln_broadcast(kiln_rewriter_source(r, item, 0), &shape);
    for (int k = 1; k < count && stack; k++)
        stack = kiln_select(kiln_map_int(KILN_OP_EQ, kiln_counted(stack, last), k),
                            kiln_broadcast(kiln_rewriter_source(r, item, k), &shape), stack);
    *replacement = stack;
    return true;
}

/* Parts of [H, W, 3] that are joined along W are stored, each in long rows by a kernel of its own.
 * A CPU that selected among them would do so for three elements at a time. */
static bool store_parts(kiln_rewriter *r, int item, kiln_tensor **replacement) {
    enum { MOST_PARTS = 8, LONG_ROW = 64 };
    const kiln_item *about = &r->dag->items[item];
    const kiln_operation *own = &about->node->operation;
    int axis = own->rank - 2;
    if (kiln_item_is_root(about) || *kiln_attributes(own) != axis ||
        about->source_count > MOST_PARTS || own->size < FEWEST_ELEMENTS ||
        own->dims[axis] < LONG_ROW || own->dims[axis + 1] < 2 || own->dims[axis + 1] > LONGEST_AXIS)
        return false;
    kiln_tensor *parts[MOST_PARTS];
    for (int k = 0; k < about->source_count; k++) parts[k] = kiln_rewriter_source(r, item, k);
    *replacement = r->stored = kiln_graph_concat(parts, (size_t)about->source_count, axis);
    return true;
}

static bool widen(kiln_rewriter *r, int item, kiln_tensor **replacement) {
    kiln_node_kind kind = r->dag->items[item].kind;
    if (kind == KILN_NODE_REDUCE) return reduce_in_rows(r, item, replacement);
    return kind == KILN_NODE_CONCAT &&
           (is_on_gpu(r->dag, item) ? interleave : store_parts)(r, item, replacement);
}

kiln_status kiln_widen_short_axes(kiln_transformed *graph) {
    return kiln_rewrite(graph, widen, NULL);
}
