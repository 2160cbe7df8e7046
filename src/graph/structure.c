/* Walks down chains of views. They hold the graph lock, and give up at a small depth. */
#include "graph/structure.h"

#include "graph/compose.h"
#include "graph/composite.h"

#include <string.h>

enum { DEEPEST = 8 };

/* Of a lazy view. */
static kiln_view view_of(const kiln_node *node) {
    kiln_shape shape = kiln_operation_shape(&node->operation);
    return kiln_view_unpack(&shape, kiln_attributes(&node->operation),
                            node->sources[0]->operation.rank);
}

static bool is_lazy(const kiln_node *node, kiln_node_kind kind) {
    return !node->buffer && node->operation.kind == kind;
}
static bool is_lazy_op(const kiln_node *node, kiln_op op) {
    return is_lazy(node, KILN_NODE_MAP) && node->operation.op == op;
}

int kiln_axis_before_reshape(const kiln_shape *to, int axis, const kiln_shape *from) {
    for (int i = 0; i < from->rank; i++)
        if (from->dims[i] == to->dims[axis] && kiln_stride_of(from, i) == kiln_stride_of(to, axis))
            return i;
    return -1;
}

uint32_t kiln_repeats_of_view(const kiln_view *view, uint32_t source) {
    uint32_t repeats = 0;
    for (int i = 0; i < view->shape.rank; i++)
        repeats |=
            (uint32_t)(!view->step[i] || view->shape.dims[i] <= 1 || source >> view->axis[i] & 1)
            << i;
    return repeats;
}

uint32_t kiln_repeats_of_reshape(const kiln_shape *to, const kiln_shape *from, uint32_t source) {
    uint32_t repeats = 0;
    for (int i = 0; i < to->rank && source; i++) {
        int old = kiln_axis_before_reshape(to, i, from);
        repeats |= (uint32_t)(to->dims[i] <= 1 || (old >= 0 && source >> old & 1)) << i;
    }
    return repeats;
}

static uint32_t repeats_of(const kiln_node *node, int depth) {
    if (node->buffer || depth >= DEEPEST) return 0;
    uint32_t repeats = UINT32_MAX;
    if (is_lazy(node, KILN_NODE_VIEW)) {
        kiln_view view = view_of(node);
        return kiln_repeats_of_view(&view, repeats_of(node->sources[0], depth + 1));
    }
    if (is_lazy(node, KILN_NODE_RESHAPE)) {
        kiln_shape to = kiln_operation_shape(&node->operation),
                   from = kiln_operation_shape(&node->sources[0]->operation);
        return kiln_repeats_of_reshape(&to, &from, repeats_of(node->sources[0], depth + 1));
    }
    if (!is_lazy(node, KILN_NODE_MAP) && !is_lazy(node, KILN_NODE_CONSTANT)) return 0;
    for (size_t i = 0; i < node->operation.source_count && repeats; i++)
        repeats &= repeats_of(node->sources[i], depth + (int)node->operation.source_count);
    return repeats;
}

uint32_t kiln_repeats(kiln_tensor *x) {
    if (x->composite) return kiln_composite_repeats(x);
    kiln_node *node = kiln_tensor_node(x);
    if (!node) return 0;
    kiln_graph_lock();
    uint32_t repeats = repeats_of(node, 0);
    kiln_node_release_locked(node);
    kiln_graph_unlock();
    return repeats;
}

kiln_tensor *kiln_below_view(kiln_tensor *x, kiln_view *view) {
    if (x->composite) return x;
    kiln_graph_lock();
    kiln_node *source = is_lazy(x->node, KILN_NODE_VIEW) ? x->node->sources[0] : NULL;
    if (source) {
        *view = view_of(x->node);
        source->references++;
    }
    kiln_graph_unlock();
    return source ? kiln_tensor_wrap(source) : x;
}

static bool is_uniform(const kiln_node *node, int depth) {
    uint32_t axes = kiln_axis_range(0, node->operation.rank);
    return (repeats_of(node, depth) & axes) == axes;
}

/* Narrower integers could wrap around to a value that they have had. */
static bool counts_up(const kiln_node *node, int depth) {
    kiln_dtype dtype = node->operation.dtype;
    if (depth >= DEEPEST || (dtype != KILN_I32 && dtype != KILN_I64)) return false;
    if (is_lazy(node, KILN_NODE_RESHAPE) || is_lazy_op(node, KILN_OP_CAST))
        return counts_up(node->sources[0], depth + 1);
    for (int side = 0; side < 2 && is_lazy_op(node, KILN_OP_ADD); side++)
        if (is_uniform(node->sources[side], 0)) return counts_up(node->sources[!side], depth + 1);
    return is_lazy(node, KILN_NODE_IOTA);
}

bool kiln_counts_up(kiln_tensor *x) {
    kiln_node *node = x->composite ? NULL : kiln_tensor_node(x);
    if (!node) return false;
    kiln_graph_lock();
    bool counts = counts_up(node, 0);
    kiln_node_release_locked(node);
    kiln_graph_unlock();
    return counts;
}

static kiln_interval interval_of_type(kiln_dtype dtype) {
    return (kiln_interval){(int64_t)kiln_bits_lowest(dtype),
                           dtype == KILN_U64 ? INT64_MAX : (int64_t)kiln_bits_highest(dtype)};
}

static const kiln_interval anything = {INT64_MIN, INT64_MAX};

static kiln_interval interval_of(const kiln_node *node, int depth);

static kiln_interval interval_of_map(const kiln_node *node, int depth) {
    size_t count = node->operation.source_count;
    kiln_interval a = interval_of(node->sources[count == 3], depth + (int)count);
    kiln_interval b = count > 1 ? interval_of(node->sources[count - 1], depth + (int)count) : a,
                  sum;
    switch (node->operation.op) {
    case KILN_OP_CAST: return a;
    case KILN_OP_MAX: return (kiln_interval){kiln_most(a.low, b.low), kiln_most(a.high, b.high)};
    case KILN_OP_MIN: return (kiln_interval){kiln_least(a.low, b.low), kiln_least(a.high, b.high)};
    case KILN_OP_SELECT:
        return (kiln_interval){kiln_least(a.low, b.low), kiln_most(a.high, b.high)};
    case KILN_OP_ADD:
        return __builtin_add_overflow(a.low, b.low, &sum.low) ||
                       __builtin_add_overflow(a.high, b.high, &sum.high)
                   ? anything
                   : sum;
    default: return anything;
    }
}

static kiln_interval interval_of(const kiln_node *node, int depth) {
    const kiln_operation *own = &node->operation;
    if (kiln_dtype_is_float(own->dtype) || own->dtype == KILN_U64) return anything;
    kiln_interval any = interval_of_type(own->dtype), found = any;
    if (node->buffer || depth >= 2 * DEEPEST) return any;
    if (own->kind == KILN_NODE_CONSTANT) found.low = found.high = (int64_t)node->scalar;
    if (own->kind == KILN_NODE_IOTA) found = (kiln_interval){0, own->size - 1};
    if (own->kind == KILN_NODE_MAP) found = interval_of_map(node, depth);
    if (own->kind == KILN_NODE_VIEW || own->kind == KILN_NODE_RESHAPE ||
        (own->kind == KILN_NODE_REDUCE && (own->op == KILN_OP_MAX || own->op == KILN_OP_MIN)))
        found = interval_of(node->sources[0], depth + 1);
    return kiln_interval_contains(any, found) ? found : any;
}

/* The source whose values are those of the node, less `*offset`; or NULL. */
static kiln_node *shifted_source(const kiln_node *node, int64_t *offset) {
    *offset = 0;
    if (is_lazy(node, KILN_NODE_RESHAPE) ||
        (is_lazy(node, KILN_NODE_VIEW) && node->sources[0]->operation.size == 1))
        return node->sources[0];
    if (is_lazy_op(node, KILN_OP_CAST))
        return kiln_dtype_is_signed(node->sources[0]->operation.dtype) &&
                       node->operation.dtype == KILN_I64
                   ? node->sources[0]
                   : NULL;
    if (!is_lazy_op(node, KILN_OP_ADD) || !is_lazy(node->sources[1], KILN_NODE_CONSTANT) ||
        (node->operation.dtype != KILN_I32 && node->operation.dtype != KILN_I64))
        return NULL;
    *offset = (int64_t)node->sources[1]->scalar;
    return node->sources[0];
}

kiln_tensor *kiln_simplify_range_check(kiln_tensor *x, kiln_interval *allowed, bool *is_needed) {
    enum { SMALL = 1 << 30 }; /* so that nothing below can wrap */
    kiln_node *top = kiln_tensor_node(x), *node = top;
    if (!top) return NULL;
    kiln_graph_lock();
    *is_needed = node->operation.size && !kiln_interval_contains(*allowed, interval_of(node, 0));
    const kiln_interval small = {-SMALL, SMALL - 1};
    int64_t offset;
    for (kiln_node *below;
         kiln_interval_contains(small, *allowed) && (below = shifted_source(node, &offset)) &&
         kiln_interval_contains(small, (kiln_interval){offset, offset});
         node = below)
        *allowed = (kiln_interval){allowed->low - offset, allowed->high - offset};
    node->references++;
    kiln_node_release_locked(top);
    kiln_graph_unlock();
    return kiln_tensor_wrap(node);
}

/* Takes a reference to each node down to the smallest, and gives the position of that. A quantised
 * tensor always travels as its words. */
static int find_smallest(kiln_node **chain) {
    kiln_graph_lock();
    int smallest = 0;
    for (int last = 0; last + 1 < DEEPEST; last++) {
        const kiln_node *node = chain[last];
        if (!node->packing && !is_lazy(node, KILN_NODE_VIEW) && !is_lazy(node, KILN_NODE_RESHAPE) &&
            !is_lazy(node, KILN_NODE_PAD) && !is_lazy_op(node, KILN_OP_CAST))
            break;
        chain[last + 1] = node->sources[0];
        /* After a reshape, a transfer could not go straight into a concatenation. */
        if (chain[smallest]->packing || (!is_lazy(node, KILN_NODE_RESHAPE) &&
                                         kiln_operation_bytes(&chain[last + 1]->operation) <=
                                             kiln_operation_bytes(&chain[smallest]->operation)))
            smallest = last + 1;
        if (node->operation.kind == KILN_NODE_DEQUANTIZE) break;
    }
    for (int i = 1; i <= smallest; i++) chain[i]->references++;
    kiln_graph_unlock();
    return smallest;
}

kiln_tensor *kiln_transferred(kiln_tensor *x, kiln_device *device) {
    kiln_node *chain[DEEPEST] = {kiln_tensor_node(x)};
    if (!chain[0]) return NULL;
    int smallest = find_smallest(chain);
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *moved = kiln_tensor_wrap(chain[smallest]);
    if (moved) {
        kiln_operation transfer = {KILN_NODE_TRANSFER, .dtype = moved->dtype, .device = device,
                                   .source_count = 1};
        moved = kiln_graph_append(transfer, &moved->shape, &moved, NULL);
    }
    for (int i = smallest; i-- > 0; kiln_node_release(chain[i])) {
        kiln_operation again = chain[i]->operation;
        kiln_shape shape = kiln_operation_shape(&chain[i]->operation);
        again.device = device;
        if (moved)
            moved = kiln_graph_append(again, &shape, &moved, kiln_attributes(&chain[i]->operation));
    }
    return kiln_scope_return(scope, moved);
}
