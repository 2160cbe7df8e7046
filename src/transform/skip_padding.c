/* A contraction of an operand that is mostly zero padding is cut down to the part that is not. */
#include "transform/rewriter.h"

#include "base/error.h"
#include "graph/structure.h"
#include "transform/strides.h"

enum { DEEPEST = 8, FEWEST_POINTS = 1 << 16 };

typedef struct span {
    int64_t start, end;
} span;

/* Outside it, along the axis, the item is +0. */
static span filled_span(const kiln_dag *dag, int item, int axis, int depth) {
    const kiln_operation *own = kiln_item_operation(dag, item);
    const int64_t *attributes = kiln_attributes(own);
    kiln_node_kind kind = dag->items[item].kind;
    span whole = {0, own->dims[axis]};
    if (dag->items[item].padded || (kind == KILN_NODE_PAD && !attributes[0]))
        return (span){attributes[1 + axis], whole.end - attributes[1 + own->rank + axis]};
    if (depth == DEEPEST || !dag->items[item].source_count) return whole;
    int source = kiln_item_source(dag, item, 0);
    if (kiln_item_is_map(dag, item, KILN_OP_CAST)) return filled_span(dag, source, axis, depth + 1);
    if (kind == KILN_NODE_RESHAPE) {
        kiln_shape to = kiln_operation_shape(own),
                   from = kiln_operation_shape(kiln_item_operation(dag, source));
        int old = kiln_axis_before_reshape(&to, axis, &from);
        return old < 0 ? whole : filled_span(dag, source, old, depth + 1);
    }
    if (kind != KILN_NODE_VIEW) return whole;
    kiln_view view = kiln_item_view(dag, item);
    if (view.step[axis] <= 0 || kiln_view_follower(&view, view.axis[axis]) != axis) return whole;
    span below = filled_span(dag, source, view.axis[axis], depth + 1);
    return (span){kiln_view_reach(&view, axis, below.start),
                  kiln_view_reach(&view, axis, below.end)};
}

typedef struct padded_product {
    int item, side, axis;
    span filled;
} padded_product;

/* True if at least a quarter of the work can go. */
static bool find_padding(const kiln_dag *dag, padded_product *p) {
    const kiln_operation *all = kiln_item_operation(dag, kiln_item_source(dag, p->item, 0));
    for (p->side = 0; p->side < 2 && all->size >= FEWEST_POINTS; p->side++)
        for (p->axis = 0; p->axis < all->rank; p->axis++) {
            if (all->dims[p->axis] == 1) continue;
            p->filled = filled_span(dag, kiln_item_source(dag, p->item, p->side), p->axis, 0);
            if (p->filled.end - p->filled.start <= all->dims[p->axis] * 3 / 4) return true;
        }
    return false;
}

static kiln_tensor *sum_of(const kiln_dag *dag, int item, kiln_tensor *a, kiln_tensor *b) {
    const int64_t *attributes = kiln_item_attributes(dag, item);
    return kiln_graph_contract(a, b, (uint32_t)attributes[0], kiln_item_operation(dag, item)->dtype,
                               attributes[1]);
}

/* A factor stays one view of its source, since that is the form in which later passes know it. */
static kiln_tensor *within(kiln_rewriter *r, const padded_product *p, int side, span part) {
    int factor = kiln_item_source(r->dag, p->item, side);
    if (r->dag->items[factor].kind != KILN_NODE_VIEW || part.start == part.end)
        return kiln_narrowed(kiln_rewriter_tensor(r, factor), p->axis, part.start,
                             part.end - part.start);
    kiln_view view = kiln_item_view(r->dag, factor);
    if (view.step[p->axis]) view.start[view.axis[p->axis]] += part.start * view.step[p->axis];
    view.shape.dims[p->axis] = part.end - part.start;
    return kiln_viewed(kiln_rewriter_source(r, factor, 0), &view);
}

/* Zero times NaN or infinity is NaN, so the other operand is still summed: once for each of its own
 * elements. */
static kiln_tensor *sum_over_zeros(kiln_rewriter *r, const padded_product *p, span zeros) {
    kiln_tensor *other = within(r, p, !p->side, zeros);
    if (!other) return NULL;
    kiln_shape shape = kiln_operation_shape(kiln_item_operation(r->dag, p->item));
    if (shape.dims[p->axis] > 1) shape.dims[p->axis] = zeros.end - zeros.start;
    int item = kiln_item_source(r->dag, p->item, !p->side);
    while (kiln_item_is_map(r->dag, item, KILN_OP_CAST)) item = kiln_item_source(r->dag, item, 0);
    kiln_strides strides;
    uint32_t repeats = 0;
    if (kiln_find_strides(r->dag, item, &strides))
        for (int axis = 0; axis < shape.rank; axis++)
            repeats |= (uint32_t)!strides.along[axis] << axis;
    other = kiln_collapsed(other, repeats);
    return kiln_broadcast(sum_of(r->dag, p->item, other, kiln_like(other, 0)), &shape);
}

static bool skip_padding(kiln_rewriter *r, int item, kiln_tensor **sum) {
    padded_product p = {item};
    if (r->dag->items[item].kind != KILN_NODE_CONTRACTION || !find_padding(r->dag, &p))
        return false;
    int64_t length = kiln_item_operation(r->dag, kiln_item_source(r->dag, item, 0))->dims[p.axis];
    kiln_tensor *parts[] = {
        sum_over_zeros(r, &p, (span){0, p.filled.start}),
        sum_of(r->dag, item, within(r, &p, 0, p.filled), within(r, &p, 1, p.filled)),
        sum_over_zeros(r, &p, (span){p.filled.end, length})};
    *sum = *kiln_item_attributes(r->dag, item) >> p.axis & 1
               ? kiln_map2(KILN_OP_ADD, parts[1], kiln_map2(KILN_OP_ADD, parts[0], parts[2]))
               : kiln_graph_concat(parts, KILN_LENGTH(parts), p.axis);
    return true;
}

/* The share of a dilated window's taps, along the axis, that fall on the image. 1 for any other. */
static double share_of_image(const kiln_dag *dag, int windows, int taps) {
    enum { MOST_TAPS = 3 };
    if (dag->items[windows].kind != KILN_NODE_VIEW) return 1;
    kiln_view view = kiln_item_view(dag, windows);
    int64_t count = view.shape.dims[taps], inside = 0;
    if (count < 2 || count > MOST_TAPS || view.step[taps] < 2) return 1;
    span image = filled_span(dag, kiln_item_source(dag, windows, 0), view.axis[taps], 0);
    view.shape.dims[taps] = 1;
    int pixels = kiln_view_follower(&view, view.axis[taps]);
    if (pixels < 0 || view.step[pixels] <= 0) return 1;
    for (int64_t tap = 0; tap < count; tap++, view.start[view.axis[taps]] += view.step[taps])
        inside +=
            kiln_view_reach(&view, pixels, image.end) - kiln_view_reach(&view, pixels, image.start);
    return (double)inside / (double)(count * view.shape.dims[pixels]);
}

/* The outer taps of a widely dilated convolution see mostly padding, but each at other pixels. So
 * each gets a product of its own. A GPU would be left with too few tiles in each. */
static bool split_taps(kiln_rewriter *r, int item, kiln_tensor **sum) {
    enum { LARGE_PRODUCT = 1 << 21, LONG_SUM = 384 };
    const kiln_dag *dag = r->dag;
    if (dag->items[item].kind != KILN_NODE_CONTRACTION ||
        kiln_target_is_gpu(&kiln_item_device(dag, item)->target))
        return false;
    const kiln_operation *all = kiln_item_operation(dag, kiln_item_source(dag, item, 0));
    if (all->size < LARGE_PRODUCT || all->size / kiln_item_operation(dag, item)->size < LONG_SUM)
        return false;
    padded_product p = {item};
    for (p.axis = 0; p.axis < all->rank; p.axis++) {
        if (!(*kiln_item_attributes(dag, item) >> p.axis & 1) ||
            share_of_image(dag, kiln_item_source(dag, item, 0), p.axis) > 0.75)
            continue;
        for (int64_t tap = 0; tap < all->dims[p.axis]; tap++) {
            span one = {tap, tap + 1};
            kiln_tensor *part = sum_of(dag, item, within(r, &p, 0, one), within(r, &p, 1, one));
            *sum = tap ? kiln_map2(KILN_OP_ADD, *sum, part) : part;
        }
        return true;
    }
    return false;
}

static bool skip_or_split(kiln_rewriter *r, int item, kiln_tensor **sum) {
    return split_taps(r, item, sum) || skip_padding(r, item, sum);
}

/* Each round takes the padding off one axis. */
kiln_status kiln_skip_padding(kiln_transformed *graph) {
    for (size_t before = SIZE_MAX; before != graph->node_count;) {
        before = graph->node_count;
        KILN_TRY(kiln_rewrite(graph, skip_or_split, NULL));
    }
    return KILN_OK;
}
