/* A CPU does the writes of a scatter one after another. A GPU has to do them side by side, and
 * atomic float sums would differ from run to run. So the writes are sorted by their target, and
 * each run of equal targets is then combined in order. */
#include "transform/rewriter.h"

#include "graph/sorting.h"

enum { MOST_SEQUENTIAL_ON_GPU = 16 };

typedef struct writes {
    kiln_scatter scatter;
    kiln_tensor *base, *values, *indices[KILN_MAX_RANK];
} writes;

/* The row-major position over the indexed axes, or `targets` if an index is out of range. */
static kiln_tensor *keys_of(const writes *w, int64_t targets) {
    kiln_tensor *keys = NULL, *is_valid = NULL;
    for (int k = 0; k < w->scatter.index_count; k++) {
        int64_t size = kiln_shape_of(w->base)->dims[w->scatter.axes[k]];
        kiln_tensor *index = kiln_cast(
            w->indices[k], targets < INT32_MAX ? kiln_tensor_dtype(w->indices[0]) : KILN_I64);
        kiln_tensor *within =
            kiln_map2(KILN_OP_AND, kiln_map2(KILN_OP_LE, kiln_like_int(index, 0), index),
                      kiln_map_int(KILN_OP_LT, index, size));
        keys = k ? kiln_map2(KILN_OP_ADD, kiln_map_int(KILN_OP_MUL, keys, size), index) : index;
        is_valid = k ? kiln_map2(KILN_OP_AND, is_valid, within) : within;
    }
    return kiln_select(is_valid, keys, kiln_like_int(keys, targets));
}

static void sort_writes(writes *w, int64_t targets) {
    kiln_tensor *order, *keys = kiln_sort_keys(keys_of(w, targets), targets, &order);
    w->values = kiln_graph_gather(w->values, order);
    w->scatter.order = w->scatter.op ? KILN_SCATTER_SORTED : KILN_SCATTER_UNIQUE;
    if (!w->scatter.op) { /* only the last of each run sets anything */
        kiln_tensor *next =
            kiln_narrowed(kiln_padded(keys, (int64_t[]){0}, (int64_t[]){1}, (kiln_bits)targets), 0,
                          1, kiln_tensor_size(keys));
        keys = kiln_select(kiln_map2(KILN_OP_EQ, keys, next), kiln_like_int(keys, targets), keys);
    }
    for (int k = w->scatter.index_count; k-- > 1;) {
        int64_t size = kiln_shape_of(w->base)->dims[w->scatter.axes[k]];
        w->indices[k] = kiln_map_int(KILN_OP_REM, keys, size);
        keys = kiln_map_int(KILN_OP_DIV, keys, size);
    }
    w->indices[0] = keys;
}

static bool has_exact_atomics(const kiln_target *target, const kiln_operation *scatter) {
    return (scatter->op == KILN_OP_ADD || scatter->op == KILN_OP_MAX ||
            scatter->op == KILN_OP_MIN) &&
           (scatter->dtype == KILN_I32 ||
            (scatter->dtype == KILN_I64 && target->language == KILN_LANGUAGE_CUDA));
}

static bool lower_scatter(kiln_rewriter *r, int item, kiln_tensor **replacement) {
    const kiln_dag *dag = r->dag;
    if (dag->items[item].kind != KILN_NODE_SCATTER) return false;
    const kiln_operation *own = kiln_item_operation(dag, item);
    const kiln_target *target = &kiln_item_device(dag, item)->target;
    kiln_shape shape =
        kiln_operation_shape(kiln_item_operation(dag, kiln_item_source(dag, item, 1)));
    writes w = {kiln_scatter_unpack(own->op, kiln_attributes(own), &shape, own->rank)};
    int64_t count = shape.dims[0], targets = 1;
    for (int k = 0; k < w.scatter.index_count; k++) targets *= own->dims[w.scatter.axes[k]];
    /* Half types would round after every write. */
    bool needs_runs =
        kiln_dtype_is_half(own->dtype) && (own->op == KILN_OP_ADD || own->op == KILN_OP_MUL);
    bool is_too_slow = kiln_target_is_gpu(target) && count > MOST_SEQUENTIAL_ON_GPU;
    if (w.scatter.order != KILN_SCATTER_SEQUENTIAL || !(needs_runs || is_too_slow) ||
        !kiln_can_sort(count, targets))
        return false;
    if (!(w.base = kiln_rewriter_source(r, item, 0))) return true;
    w.values = kiln_rewriter_source(r, item, 1);
    for (int k = 0; k < w.scatter.index_count; k++)
        w.indices[k] = kiln_rewriter_source(r, item, 2 + k);
    if (has_exact_atomics(target, own))
        w.scatter.order = KILN_SCATTER_ATOMIC;
    else
        sort_writes(&w, targets);
    *replacement = kiln_graph_scatter(&w.scatter, w.base, w.values, w.indices);
    return true;
}

kiln_status kiln_lower_scatters(kiln_transformed *graph) {
    return kiln_rewrite(graph, lower_scatter, NULL);
}
