/* Walks down chains of views. They hold the graph lock, and give up at a small depth. */
#include "graph/structure.h"

#include "graph/compose.h"
#include "graph/composite.h"

#include <string.h>

enum { DEEPEST = 8 };

static kiln_shape shape_of(const kiln_node *node) {
    kiln_shape shape = {node->operation.rank};
    memcpy(shape.dims, node->operation.dims, (size_t)shape.rank * sizeof *shape.dims);
    return shape;
}

/* Of a lazy view. */
static kiln_view view_of(const kiln_node *node) {
    kiln_shape shape = shape_of(node);
    return kiln_view_unpack(&shape, kiln_attributes(&node->operation),
                            node->sources[0]->operation.rank);
}

static bool is_lazy(const kiln_node *node, kiln_node_kind kind) {
    return !node->buffer && node->operation.kind == kind;
}
static bool is_lazy_op(const kiln_node *node, kiln_op op) {
    return is_lazy(node, KILN_NODE_MAP) && node->operation.op == op;
}

/* The axis of `from` that a reshape leaves as this axis of `to`, or -1. */
static int same_axis(const kiln_shape *to, int axis, const kiln_shape *from) {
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
        int old = same_axis(to, i, from);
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
        kiln_shape to = shape_of(node), from = shape_of(node->sources[0]);
        return kiln_repeats_of_reshape(&to, &from, repeats_of(node->sources[0], depth + 1));
    }
    if (!is_lazy(node, KILN_NODE_MAP) && !is_lazy(node, KILN_NODE_CONSTANT)) return 0;
    for (size_t i = 0; i < node->operation.source_count && repeats; i++)
        repeats &= repeats_of(node->sources[i], depth + (int)node->operation.source_count);
    return repeats;
}

uint32_t kiln_repeats(kiln_tensor *x) {
    if (x->composite) return x->composite->repeats;
    kiln_node *node = kiln_tensor_node(x);
    if (!node) return 0;
    kiln_graph_lock();
    uint32_t repeats = repeats_of(node, 0);
    kiln_node_release_locked(node);
    kiln_graph_unlock();
    return repeats;
}

typedef struct span {
    int64_t start, end;
} span;

/* Outside it, along the axis, the node is +0. Padding is remembered after it has been realized. */
static span filled_span(const kiln_node *node, int axis, int depth) {
    const kiln_operation *operation = &node->operation;
    span whole = {0, operation->dims[axis]};
    const int64_t *attributes = kiln_attributes(operation);
    if (operation->kind == KILN_NODE_PAD && !attributes[0] && !node->exposed &&
        !(node->buffer && node->buffer->shared))
        return (span){attributes[1 + axis], whole.end - attributes[1 + operation->rank + axis]};
    if (node->buffer || depth == DEEPEST) return whole;
    if (is_lazy_op(node, KILN_OP_CAST)) return filled_span(node->sources[0], axis, depth + 1);
    if (is_lazy(node, KILN_NODE_RESHAPE)) {
        kiln_shape to = shape_of(node), from = shape_of(node->sources[0]);
        int old = same_axis(&to, axis, &from);
        return old < 0 ? whole : filled_span(node->sources[0], old, depth + 1);
    }
    if (!is_lazy(node, KILN_NODE_VIEW)) return whole;
    kiln_view view = view_of(node);
    if (view.step[axis] <= 0 || kiln_view_follower(&view, view.axis[axis]) != axis) return whole;
    span source = filled_span(node->sources[0], view.axis[axis], depth + 1);
    return (span){kiln_view_reach(&view, axis, source.start),
                  kiln_view_reach(&view, axis, source.end)};
}

typedef struct padded_product {
    kiln_tensor *padded, *other;
    kiln_dtype sums;
    uint32_t axes;
    kiln_precision precision;
    int axis;
    span filled;
} padded_product;

/* Gives references to the factors, the padded one first, if at least a quarter of the work can go.
 */
static bool find_padding(const kiln_node *node, padded_product *found, kiln_node *factors[2]) {
    if (is_lazy_op(node, KILN_OP_CAST)) node = node->sources[0];
    if (!is_lazy_op(node, KILN_OP_MUL)) return false;
    for (int side = 0; side < 2; side++)
        for (found->axis = 0; found->axis < node->operation.rank; found->axis++) {
            span filled = found->filled = filled_span(node->sources[side], found->axis, 0);
            if (filled.end - filled.start > node->operation.dims[found->axis] * 3 / 4 ||
                node->operation.dims[found->axis] == 1)
                continue;
            for (int k = 0; k < 2; k++) (factors[k] = node->sources[side ^ k])->references++;
            return true;
        }
    return false;
}

static kiln_tensor *sum_of(const padded_product *p, kiln_tensor *a, kiln_tensor *b) {
    return kiln_graph_reduce(KILN_OP_ADD, kiln_cast(kiln_map2(KILN_OP_MUL, a, b), p->sums), p->axes,
                             p->precision);
}

/* Zero times NaN or infinity is NaN, so the other operand is still summed: once for each of its own
 * elements. */
static kiln_tensor *sum_over_zeros(const padded_product *p, span zeros) {
    kiln_tensor *other = kiln_narrowed(p->other, p->axis, zeros.start, zeros.end - zeros.start);
    if (!other) return NULL;
    kiln_shape whole = other->shape;
    for (int i = 0; i < whole.rank; i++)
        if (p->axes >> i & 1) whole.dims[i] = 1;
    other = kiln_collapsed(other, kiln_repeats(other));
    return kiln_broadcast(sum_of(p, other, other ? kiln_like(other, 0) : NULL), &whole);
}

bool kiln_sum_around_padding(kiln_tensor *x, uint32_t axes, kiln_precision precision,
                             kiln_tensor **sum) {
    enum { FEWEST_POINTS = 1 << 16 };
    kiln_node *node = kiln_shape_size(&x->shape) >= FEWEST_POINTS ? kiln_tensor_node(x) : NULL,
              *factors[2];
    if (!node) return false;
    padded_product p = {.sums = x->dtype, axes, precision};
    kiln_graph_lock();
    bool is_found = find_padding(node, &p, factors);
    kiln_node_release_locked(node);
    kiln_graph_unlock();
    if (!is_found) return false;

    kiln_scope scope = kiln_scope_open();
    p.padded = kiln_tensor_wrap(factors[0]);
    p.other = kiln_tensor_wrap(factors[1]);
    int64_t start = p.filled.start, length = p.filled.end - start;
    kiln_tensor *parts[] = {sum_over_zeros(&p, (span){0, start}),
                            sum_of(&p, kiln_narrowed(p.padded, p.axis, start, length),
                                   kiln_narrowed(p.other, p.axis, start, length)),
                            sum_over_zeros(&p, (span){p.filled.end, x->shape.dims[p.axis]})};
    *sum = kiln_scope_return(
        scope, axes >> p.axis & 1
                   ? kiln_map2(KILN_OP_ADD, parts[1], kiln_map2(KILN_OP_ADD, parts[0], parts[2]))
                   : kiln_graph_concat(parts, KILN_LENGTH(parts), p.axis));
    return true;
}

static int64_t bytes_of(const kiln_node *node) {
    return node->operation.size * (int64_t)kiln_dtype_size(node->operation.dtype);
}

/* Takes a reference to each node down to the smallest, and gives the position of that. */
static int find_smallest(kiln_node **chain) {
    kiln_graph_lock();
    int smallest = 0;
    for (int last = 0; last + 1 < DEEPEST; last++) {
        const kiln_node *node = chain[last];
        if (!is_lazy(node, KILN_NODE_VIEW) && !is_lazy(node, KILN_NODE_RESHAPE) &&
            !is_lazy(node, KILN_NODE_PAD) && !is_lazy_op(node, KILN_OP_CAST))
            break;
        chain[last + 1] = node->sources[0];
        /* After a reshape, a transfer could not go straight into a concatenation. */
        if (!is_lazy(node, KILN_NODE_RESHAPE) &&
            bytes_of(chain[last + 1]) <= bytes_of(chain[smallest]))
            smallest = last + 1;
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
        kiln_shape shape = shape_of(chain[i]);
        again.device = device;
        if (moved)
            moved = kiln_graph_append(again, &shape, &moved, kiln_attributes(&chain[i]->operation));
    }
    return kiln_scope_return(scope, moved);
}
