/* A CPU does the writes of a scatter one after another. A GPU has to do them side by side, and
 * atomic float sums would differ from run to run. So the writes are sorted by their target, and
 * each run of equal targets is then combined in order. */
#include "transform/rewriter.h"

#include "algorithms/count.h"
#include "algorithms/radix_sort.h"
#include "base/integers.h"
#include "graph/tensor.h"

enum { MOST_SEQUENTIAL_ON_GPU = 16, CHUNK = 64 };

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

static kiln_tensor *scatter_by_keys(const writes *w, kiln_tensor *base, kiln_tensor *values,
                                    kiln_tensor *keys) {
    if (!keys || !values) return NULL;
    kiln_scatter scatter = w->scatter;
    kiln_tensor *indices[KILN_MAX_RANK];
    scatter.view.shape.dims[0] = kiln_tensor_size(keys);
    for (int k = scatter.index_count; k-- > 1;) {
        int64_t size = kiln_shape_of(w->base)->dims[scatter.axes[k]];
        indices[k] = kiln_map_int(KILN_OP_REM, keys, size);
        keys = kiln_map_int(KILN_OP_DIV, keys, size);
    }
    indices[0] = keys;
    return kiln_graph_scatter(&scatter, base, kiln_cast(values, kiln_tensor_dtype(base)), indices);
}

/* The vector as [chunks, CHUNK], with `fill` at its end. */
static kiln_tensor *in_chunks(kiln_tensor *x, int64_t fill) {
    int64_t size = kiln_tensor_size(x), chunks = kiln_divide_up(size, CHUNK);
    return kiln_reshaped(
        kiln_padded(x, (int64_t[]){0}, (int64_t[]){chunks * CHUNK - size}, (kiln_bits)fill),
        &KILN_SHAPE(chunks, CHUNK));
}

/* A common target, such as a frequent word's row, would be one long sequential run. So the writes
 * with which a chunk continues a run are first combined, and then written as one. */
static kiln_tensor *scatter_in_chunks(const writes *w, kiln_tensor *keys, kiln_tensor *order,
                                      int64_t targets) {
    if (!keys) return NULL;
    int64_t count = kiln_tensor_size(keys), chunks = kiln_divide_up(count, CHUNK);
    kiln_shape shape = KILN_SHAPE(chunks, CHUNK), all = *kiln_shape_of(w->values);
    kiln_tensor *chunked = in_chunks(keys, targets),
                *ends = kiln_narrowed(chunked, 1, CHUNK - 1, 1);
    kiln_tensor *before = kiln_narrowed(
        kiln_padded(ends, (int64_t[]){1, 0}, (int64_t[]){0, 0}, (kiln_bits)targets), 0, 0, chunks);
    kiln_tensor *continues = kiln_map2(KILN_OP_EQ, chunked, kiln_broadcast(before, &shape));
    kiln_tensor *own_keys = kiln_narrowed(
        kiln_flattened(kiln_select(continues, kiln_like_int(chunked, targets), chunked)), 0, 0,
        count);
    kiln_tensor *base = scatter_by_keys(w, w->base, kiln_graph_gather(w->values, order), own_keys);
    kiln_tensor *rows = in_chunks(order, -1),
                *width =
                    kiln_reshaped(w->values, &KILN_SHAPE(count, kiln_shape_size(&all) / count));
    kiln_tensor *parts =
        kiln_widen(kiln_graph_gather(width, kiln_select(continues, rows, kiln_like_int(rows, -1))));
    if (!parts) return NULL;
    kiln_tensor *identity = kiln_graph_constant(parts->device, parts->dtype, &parts->shape,
                                                kiln_op_identity(w->scatter.op, parts->dtype));
    parts = kiln_select(
        kiln_broadcast(kiln_reshaped(continues, &KILN_SHAPE(chunks, CHUNK, 1)), &parts->shape),
        parts, identity);
    all.dims[0] = chunks;
    kiln_tensor *run_keys =
        kiln_select(kiln_narrowed(continues, 1, 0, 1), before, kiln_like_int(before, targets));
    return scatter_by_keys(w, base, kiln_reshaped(kiln_reduce(w->scatter.op, parts, 1 << 1), &all),
                           kiln_flattened(run_keys));
}

/* The keys, which are from 0 to `limit`, in a stable order; and in `*order` where each came from.
 * If both fit 32 bits, they are sorted as one, unless a radix sort can take the keys in two passes.
 */
static kiln_tensor *sort_keys(const kiln_target *target, kiln_tensor *keys, int64_t limit,
                              kiln_tensor **order) {
    int64_t count = kiln_tensor_size(keys), size = kiln_power_of_two_above(count);
    kiln_dtype narrow = limit <= UINT8_MAX ? KILN_U8 : KILN_U16, wide = kiln_index_type(limit);
    bool is_narrow = limit <= UINT16_MAX && kiln_suits_radix_sort(target, narrow, count);
    if (is_narrow || limit >= INT32_MAX / size) {
        keys = kiln_cast(keys, is_narrow ? narrow : wide);
        *order = kiln_cast(
            kiln_graph_sort(keys, (kiln_sort_options){count, .gives_positions = true}), KILN_I32);
        return kiln_cast(kiln_graph_sort(keys, (kiln_sort_options){count}), wide);
    }
    int bits = __builtin_ctzll((uint64_t)size);
    keys = kiln_map_int(KILN_OP_SHL, kiln_cast(keys, KILN_I32), bits);
    keys = kiln_graph_sort(kiln_map2(KILN_OP_OR, keys, kiln_counted(keys, 0)),
                           (kiln_sort_options){count});
    *order = kiln_map_int(KILN_OP_AND, keys, size - 1);
    return kiln_map_int(KILN_OP_SHR, keys, bits);
}

static kiln_tensor *sorted_scatter(writes *w, int64_t targets, const kiln_target *target) {
    kiln_tensor *order, *keys = sort_keys(target, keys_of(w, targets), targets, &order);
    w->scatter.order = w->scatter.op ? KILN_SCATTER_SORTED : KILN_SCATTER_UNIQUE;
    if (w->scatter.op && kiln_target_is_gpu(target) && kiln_tensor_size(keys) > 8 * CHUNK &&
        kiln_dtype_is_float(kiln_tensor_dtype(w->base)))
        return scatter_in_chunks(w, keys, order, targets);
    if (!w->scatter.op) { /* only the last of each run sets anything */
        kiln_tensor *next =
            kiln_narrowed(kiln_padded(keys, (int64_t[]){0}, (int64_t[]){1}, (kiln_bits)targets), 0,
                          1, kiln_tensor_size(keys));
        keys = kiln_select(kiln_map2(KILN_OP_EQ, keys, next), kiln_like_int(keys, targets), keys);
    }
    return scatter_by_keys(w, w->base, kiln_graph_gather(w->values, order), keys);
}

static bool has_exact_atomics(const kiln_target *target, const kiln_operation *scatter) {
    return (scatter->op == KILN_OP_ADD || scatter->op == KILN_OP_MAX ||
            scatter->op == KILN_OP_MIN) &&
           (scatter->dtype == KILN_I32 ||
            (scatter->dtype == KILN_I64 && target->language == KILN_LANGUAGE_CUDA));
}

static kiln_ref itself(kiln_call *call, kiln_ref key, const void *context) {
    (void)call, (void)context;
    return key;
}

/* Atomics on one address run one at a time. So where many writes add the same integer to few
 * elements, as in a histogram, they are first counted. */
static bool suits_counting(const kiln_dag *dag, int item, int64_t count, int64_t targets) {
    const kiln_operation *own = kiln_item_operation(dag, item);
    int values = kiln_item_source(dag, item, 1);
    return own->op == KILN_OP_ADD && own->size == targets && targets <= KILN_MOST_BINS &&
           count >= KILN_COUNT_TILE && kiln_item_operation(dag, values)->size == count &&
           dag->items[item].source_count == 3 &&
           dag->items[kiln_below_views(dag, values)].kind == KILN_NODE_CONSTANT;
}

static kiln_tensor *counted_scatter(const writes *w, kiln_device *device, int64_t targets) {
    enum { GROUPS_PER_PROCESSOR = 8, FEWEST_BINS = 256 };
    kiln_tensor *keys = kiln_cast(keys_of(w, targets), KILN_I32);
    int64_t count = kiln_tensor_size(keys),
            groups = GROUPS_PER_PROCESSOR * device->target.processors;
    kiln_tensor *counts = kiln_call_count(
        device, kiln_reshaped(keys, &KILN_SHAPE(1, count)),
        (kiln_bins){kiln_power_of_two_above(kiln_most(targets, FEWEST_BINS)), itself},
        kiln_divide_up(count, groups * KILN_COUNT_TILE));
    const kiln_shape *shape = kiln_shape_of(w->base);
    counts = kiln_reshaped(kiln_reduce(KILN_OP_ADD, kiln_narrowed(counts, 2, 0, targets), 1 << 1),
                           shape);
    kiln_tensor *each = kiln_reshaped(kiln_narrowed(w->values, 0, 0, 1), &KILN_SCALAR_SHAPE);
    return kiln_map2(KILN_OP_ADD, w->base,
                     kiln_map2(KILN_OP_MUL, kiln_cast(counts, kiln_tensor_dtype(w->base)),
                               kiln_broadcast(each, shape)));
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
        kiln_dtype_is_narrow(own->dtype) && (own->op == KILN_OP_ADD || own->op == KILN_OP_MUL);
    bool is_too_slow = kiln_target_is_gpu(target) && count > MOST_SEQUENTIAL_ON_GPU;
    if (w.scatter.order != KILN_SCATTER_SEQUENTIAL || !(needs_runs || is_too_slow) ||
        count > KILN_LONGEST_SORT)
        return false;
    if (!(w.base = kiln_rewriter_source(r, item, 0))) return true;
    w.values = kiln_rewriter_source(r, item, 1);
    for (int k = 0; k < w.scatter.index_count; k++)
        w.indices[k] = kiln_rewriter_source(r, item, 2 + k);
    w.scatter.order = KILN_SCATTER_ATOMIC;
    if (!has_exact_atomics(target, own))
        *replacement = sorted_scatter(&w, targets, target);
    else if (suits_counting(dag, item, count, targets))
        *replacement = counted_scatter(&w, kiln_item_device(dag, item), targets);
    else
        *replacement = kiln_graph_scatter(&w.scatter, w.base, w.values, w.indices);
    return true;
}

kiln_status kiln_lower_scatters(kiln_transformed *graph) {
    return kiln_rewrite(graph, lower_scatter, NULL);
}
