/* Building quantised tensors, and keeping them packed through views, lookups and concatenation. */
#include "graph/quantized.h"

#include "graph/compose.h"
#include "graph/composite.h"

#include <stdlib.h>
#include <string.h>

/* The low bits of a packing count its nodes, so that chains of views stay short. */
enum { DEPTH_MASK = 7 };

_Static_assert(sizeof(kiln_encoding) % sizeof(int64_t) == 0, "an encoding fills whole attributes");

kiln_tensor *kiln_graph_dequantize(kiln_tensor *words, const kiln_encoding *encoding,
                                   const kiln_shape *shape) {
    if (!words) return NULL;
    kiln_operation operation = {KILN_NODE_DEQUANTIZE, .dtype = KILN_F32, .device = words->device,
                                .source_count = 1,
                                .attribute_count = sizeof *encoding / sizeof(int64_t)};
    return kiln_graph_append(operation, shape, &words, encoding);
}

uint64_t kiln_packing_of(const kiln_node *node) {
    const kiln_operation *own = &node->operation;
    bool is_view = own->kind == KILN_NODE_VIEW || own->kind == KILN_NODE_RESHAPE;
    uint64_t below = is_view ? node->sources[0]->packing : 0, depth = below & DEPTH_MASK;
    if (own->kind != KILN_NODE_DEQUANTIZE && (!below || depth == DEPTH_MASK)) return 0;
    kiln_hash hash = {0};
    kiln_hash_word(&hash, below);
    kiln_hash_word(&hash, (uint64_t)own->kind << 8 | (uint64_t)own->rank);
    kiln_hash_bytes(&hash, own->dims, ((size_t)own->rank + own->attribute_count) * sizeof(int64_t));
    return (hash.low & ~(uint64_t)DEPTH_MASK) | (depth + 1);
}

const kiln_node *kiln_dequantize_node(const kiln_node *node) {
    while (node->operation.kind != KILN_NODE_DEQUANTIZE) node = node->sources[0];
    return node;
}

kiln_tensor *kiln_with_words(const kiln_node *node, kiln_tensor *words) {
    kiln_operation again = node->operation;
    kiln_tensor *source =
        again.kind == KILN_NODE_DEQUANTIZE ? words : kiln_with_words(node->sources[0], words);
    if (!source) return NULL;
    kiln_shape shape = kiln_operation_shape(&again);
    again.device = source->device;
    return kiln_graph_append(again, &shape, &source, kiln_attributes(&node->operation));
}

kiln_tensor *kiln_stored_form(kiln_tensor *x) {
    if (!x || !x->packing) return x;
    kiln_node *node = kiln_tensor_node(x);
    if (!node) return NULL;
    kiln_graph_lock();
    kiln_node *stored = node->packing ? kiln_dequantize_node(node)->sources[0] : node;
    stored->references++;
    kiln_node_release_locked(node);
    kiln_graph_unlock();
    return kiln_tensor_wrap(stored);
}

kiln_tensor *kiln_unquantized(kiln_tensor *x) {
    if (x && x->composite) {
        kiln_composite own = *x->composite;
        bool differs = false;
        KILN_EACH_PART(i, x->composite) {
            if (!(own.parts[i] = kiln_unquantized(own.parts[i]))) return NULL;
            differs |= own.parts[i] != x->composite->parts[i];
        }
        return differs ? kiln_composite_tensor(x->device, &x->shape, &own) : x;
    }
    if (!x || !x->packing) return x;
    kiln_operation cast = {KILN_NODE_MAP, KILN_OP_CAST, KILN_F32, .device = x->device,
                           .source_count = 1};
    return kiln_graph_append(cast, &x->shape, &x, NULL);
}

static int64_t last_size(const kiln_shape *shape) { return shape->dims[shape->rank - 1]; }
static int64_t row_count(const kiln_shape *shape) {
    return kiln_shape_size(shape) / last_size(shape);
}

static kiln_tensor *swap_last_axes(kiln_tensor *x) {
    if (!x) return NULL;
    const int64_t *dims = x->shape.dims;
    return kiln_graph_view(
        x, &(kiln_view){KILN_SHAPE(dims[0], dims[2], dims[1]), {0, 2, 1}, {1, 1, 1}});
}

/* The tensor's shape, with the words of each row along its last axis. */
static kiln_tensor *words_by_row(kiln_tensor *x) {
    kiln_tensor *rows = swap_last_axes(kiln_stored_form(x));
    if (!rows) return NULL;
    kiln_shape shape = x->shape;
    int64_t words = shape.dims[shape.rank - 1] = last_size(&rows->shape);
    rows = kiln_reshaped(rows, &KILN_SHAPE(row_count(&rows->shape), words));
    return kiln_reshaped(kiln_narrowed(rows, 0, 0, row_count(&shape)), &shape);
}

static kiln_tensor *as_panels(kiln_tensor *rows) {
    if (!rows) return NULL;
    int64_t count = row_count(&rows->shape), words = last_size(&rows->shape);
    int64_t panels = kiln_divide_up(count, KILN_PANEL_ROWS);
    rows = kiln_padded(kiln_reshaped(rows, &KILN_SHAPE(count, words)), (int64_t[2]){0},
                       (int64_t[2]){panels * KILN_PANEL_ROWS - count}, 0);
    return swap_last_axes(kiln_reshaped(rows, &KILN_SHAPE(panels, KILN_PANEL_ROWS, words)));
}

/* Whether the view takes a run of blocks from each of some rows, and no row twice. */
static bool takes_blocks(const kiln_view *view, const kiln_shape *source, int block) {
    int last = view->shape.rank - 1, source_last = source->rank - 1;
    if (last < 1 || view->axis[last] != source_last || view->step[last] != 1 ||
        view->start[source_last] % block)
        return false;
    for (int i = 0; i <= last; i++)
        if (view->shape.dims[i] > 1 &&
            (!view->step[i] || kiln_view_follower(view, view->axis[i]) != i))
            return false;
    return true;
}

/* The first of the view's rows, if they are consecutive in the source. Else -1. */
static int64_t first_of_run(const kiln_view *view, const kiln_shape *source) {
    int64_t first = 0, run = 1, length = last_size(source);
    for (int axis = 0; axis < source->rank - 1; axis++)
        first += view->start[axis] * (kiln_stride_of(source, axis) / length);
    for (int i = view->shape.rank - 1; i-- > 0; run *= view->shape.dims[i])
        if (view->shape.dims[i] > 1 &&
            view->step[i] * (kiln_stride_of(source, view->axis[i]) / length) != run)
            return -1;
    return first;
}

static kiln_tensor *viewed_words(kiln_tensor *x, kiln_view view, const kiln_encoding *encoding) {
    int64_t *start = &view.start[x->shape.rank - 1], *words = &view.shape.dims[view.shape.rank - 1];
    int64_t first = first_of_run(&view, &x->shape), rows = row_count(&view.shape);
    *start = kiln_row_words(encoding, *start);
    *words = kiln_row_words(encoding, *words);
    if (first < 0 || first % KILN_PANEL_ROWS) return as_panels(kiln_viewed(words_by_row(x), &view));
    kiln_tensor *panels = kiln_narrowed(kiln_stored_form(x), 0, first / KILN_PANEL_ROWS,
                                        kiln_divide_up(rows, KILN_PANEL_ROWS));
    return kiln_narrowed(panels, 1, *start, *words);
}

static kiln_tensor *joined_words(kiln_tensor *const *parts, size_t count, int axis) {
    kiln_tensor **words = kiln_allocate(count, sizeof(kiln_tensor *));
    if (!words) return NULL;
    bool has_whole_panels = axis == 0;
    for (size_t i = 0; i + 1 < count; i++)
        has_whole_panels &= row_count(&parts[i]->shape) % KILN_PANEL_ROWS == 0;
    for (size_t i = 0; i < count; i++)
        words[i] = (has_whole_panels ? kiln_stored_form : words_by_row)(parts[i]);
    kiln_tensor *joined = kiln_graph_concat(words, count, axis);
    free((void *)words);
    return has_whole_panels ? joined : as_panels(joined);
}

/* False unless this thread sees the tensor as a DEQUANTIZE node. */
static bool find_encoding(kiln_tensor *x, kiln_encoding *encoding) {
    kiln_node *node = x->packing ? kiln_tensor_node(x) : NULL;
    if (!node) return false;
    bool is_found = node->operation.kind == KILN_NODE_DEQUANTIZE;
    if (is_found) *encoding = *kiln_encoding_of(&node->operation);
    kiln_node_release(node);
    return is_found;
}

static bool share_encoding(kiln_tensor *const *parts, size_t count, const kiln_encoding *encoding) {
    kiln_encoding other;
    for (size_t i = 0; i < count; i++)
        if (!find_encoding(parts[i], &other) || memcmp(&other, encoding, sizeof other) != 0)
            return false;
    return true;
}

static bool rearrange(const kiln_primitive *primitive, const kiln_encoding *encoding,
                      kiln_tensor **words) {
    kiln_tensor *const *sources = primitive->sources, *x = sources[0];
    const kiln_shape *shape = primitive->shape;
    const int64_t *attributes = primitive->attributes;
    size_t count = primitive->operation.source_count;
    switch (primitive->operation.kind) {
    case KILN_NODE_RESHAPE:
        if (!shape->rank || last_size(shape) != last_size(&x->shape)) return false;
        *words = kiln_stored_form(x);
        return true;
    case KILN_NODE_VIEW: {
        kiln_view view = kiln_view_unpack(shape, attributes, x->shape.rank);
        if (!takes_blocks(&view, &x->shape, encoding->block)) return false;
        *words = viewed_words(x, view, encoding);
        return true;
    }
    case KILN_NODE_CONCAT:
        if (*attributes == shape->rank - 1 || !share_encoding(sources, count, encoding))
            return false;
        *words = joined_words(sources, count, (int)*attributes);
        return true;
    case KILN_NODE_GATHER: /* a permutation of rows, and not a lookup */
        if (shape->rank < 2 || !kiln_shape_equal(shape, &x->shape)) return false;
        *words = as_panels(kiln_graph_gather(words_by_row(x), sources[1]));
        return true;
    default: return false;
    }
}

bool kiln_rearrange_words(const kiln_primitive *primitive, kiln_tensor **result) {
    kiln_encoding encoding;
    if (!find_encoding(primitive->sources[0], &encoding)) return false;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *words = NULL;
    bool applies = rearrange(primitive, &encoding, &words);
    *result = kiln_scope_return(scope, kiln_graph_dequantize(words, &encoding, primitive->shape));
    return applies;
}

int kiln_words_item(const kiln_dag *dag, int item, int64_t *offset) {
    *offset = 0;
    for (item = kiln_item_source(dag, item, 0); dag->items[item].kind == KILN_NODE_VIEW;) {
        int below = kiln_item_source(dag, item, 0);
        const kiln_operation *own = kiln_item_operation(dag, item),
                             *source = kiln_item_operation(dag, below);
        kiln_packed_view view = kiln_unpack_view(kiln_attributes(own), own->rank);
        for (int i = 0; i < own->rank; i++)
            if ((i && own->dims[i] != source->dims[i]) ||
                (own->dims[i] > 1 && (view.axis[i] != i || view.step[i] != 1)))
                return item;
        *offset += view.start[0] * own->dims[1] * KILN_PANEL_ROWS;
        item = below;
    }
    return item;
}
