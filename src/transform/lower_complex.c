/* A complex tensor becomes floats with a last axis of 2, which is how it lies in memory. A part of
 * one that was only just paired is that operand itself, so arithmetic stays on separate parts, and
 * only what has to be stored is interleaved. */
#include "transform/rewriter.h"

#include "algorithms/fft.h"
#include "base/error.h"
#include "graph/complex.h"

#include <string.h>

enum {
    MOST_VIEWS = 16, /* between a pair and what takes it apart again */
    MOST_ZIPPED = 6  /* operations in a row that are looked at as a whole */
};

static bool is_complex(const kiln_dag *dag, int item) {
    return kiln_dtype_is_complex(kiln_item_operation(dag, item)->dtype);
}

static kiln_shape shape_in_floats(const kiln_operation *operation) {
    kiln_shape shape = kiln_operation_shape(operation);
    if (kiln_dtype_is_complex(operation->dtype)) shape.dims[shape.rank++] = 2;
    return shape;
}

static kiln_tensor *part_of_floats(kiln_tensor *floats, int64_t which) {
    if (!floats) return NULL;
    kiln_view view;
    kiln_view_whole(&view, &floats->shape);
    view.start[--view.shape.rank] = which;
    return kiln_graph_view(floats, &view);
}

/* NULL unless the item is a pair, or a few views of one. */
static kiln_tensor *operand_of_pair(kiln_rewriter *r, int item, int which, int depth) {
    const kiln_dag *dag = r->dag;
    if (dag->items[item].kind == KILN_NODE_PAIR) return kiln_rewriter_source(r, item, which);
    if (!depth || !kiln_item_is_view(dag, item)) return NULL;
    kiln_tensor *operand = operand_of_pair(r, kiln_item_source(dag, item, 0), which, depth - 1);
    return operand ? kiln_view_again(dag, item, operand) : NULL;
}

static kiln_tensor *lower_part(kiln_rewriter *r, int item) {
    int which = (int)*kiln_item_attributes(r->dag, item);
    kiln_tensor *part = operand_of_pair(r, kiln_item_source(r->dag, item, 0), which, MOST_VIEWS);
    return part ? part : part_of_floats(kiln_rewriter_source(r, item, 0), which);
}

/* A GPU's thread stores both parts as one vector. A CPU's vectors each hold one part; but
 * a constant part shares no reads with the other, so it would get a kernel of its own. */
static kiln_tensor *interleaved(kiln_device *device, kiln_parts parts, const kiln_shape *shape) {
    kiln_shape single = *shape;
    int last = shape->rank - 1;
    single.dims[last] = 1;
    kiln_tensor *both[] = {kiln_reshaped(parts.re, &single), kiln_reshaped(parts.im, &single)};
    kiln_bits bits;
    bool has_constant =
        parts.re && parts.im &&
        (kiln_graph_is_constant(parts.re, &bits) || kiln_graph_is_constant(parts.im, &bits));
    if (!kiln_target_is_gpu(&device->target) && !has_constant)
        return kiln_graph_concat(both, 2, last);
    for (int i = 0; i < 2; i++) both[i] = kiln_broadcast(both[i], shape);
    return kiln_select(kiln_map_int(KILN_OP_EQ, kiln_counted(both[0], last), 0), both[0], both[1]);
}

static kiln_tensor *lower_view(const kiln_operation *own, kiln_tensor *floats) {
    if (!floats) return NULL;
    kiln_shape shape = kiln_operation_shape(own);
    int last = floats->shape.rank - 1;
    kiln_view view = kiln_view_unpack(&shape, kiln_attributes(own), last);
    kiln_view_add_axis(&view, 2, last, 1);
    return kiln_graph_view(floats, &view);
}

static kiln_tensor *zipped(kiln_rewriter *r, int re, int im, int depth);

/* NULL if its parts are computed in different ways. */
static kiln_tensor *whole_floats(kiln_rewriter *r, int item, int depth) {
    const kiln_dag *dag = r->dag;
    const kiln_operation *own = kiln_item_operation(dag, item);
    if (own->kind != KILN_NODE_PAIR && !kiln_item_is_view(dag, item))
        return kiln_rewriter_tensor(r, item);
    if (!depth) return NULL;
    int source = kiln_item_source(dag, item, 0);
    if (own->kind == KILN_NODE_PAIR)
        return zipped(r, source, kiln_item_source(dag, item, 1), depth);
    kiln_tensor *floats = whole_floats(r, source, depth - 1);
    kiln_shape shape = shape_in_floats(own);
    return own->kind == KILN_NODE_VIEW ? lower_view(own, floats) : kiln_reshaped(floats, &shape);
}

/* A sum or a join treats both parts alike, so a CPU need not shuffle them apart for it. */
static kiln_tensor *zipped(kiln_rewriter *r, int re, int im, int depth) {
    const kiln_dag *dag = r->dag;
    const kiln_operation *own = kiln_item_operation(dag, re), *other = kiln_item_operation(dag, im);
    kiln_node_kind kind = dag->items[re].kind;
    if (kind != dag->items[im].kind || own->op != other->op ||
        own->source_count != other->source_count || own->source_count > 2)
        return NULL;
    if (kind == KILN_NODE_PART) {
        int whole = kiln_item_source(dag, re, 0);
        bool matches = whole == kiln_item_source(dag, im, 0) && !*kiln_attributes(own) &&
                       *kiln_attributes(other);
        return matches ? whole_floats(r, whole, depth - 1) : NULL;
    }
    bool is_linear = own->op == KILN_OP_ADD || own->op == KILN_OP_SUB || own->op == KILN_OP_NEG;
    if (kind == KILN_NODE_CONCAT ? *kiln_attributes(own) != *kiln_attributes(other)
                                 : kind != KILN_NODE_MAP || !is_linear)
        return NULL;
    kiln_tensor *sources[2] = {0};
    for (int k = 0; k < (int)own->source_count; k++)
        if (depth < 2 || !(sources[k] = zipped(r, kiln_item_source(dag, re, k),
                                               kiln_item_source(dag, im, k), depth - 1)))
            return NULL;
    if (kind == KILN_NODE_CONCAT)
        return kiln_graph_concat(sources, own->source_count, (int)*kiln_attributes(own));
    return own->op == KILN_OP_NEG ? kiln_map1(own->op, *sources)
                                  : kiln_map2(own->op, sources[0], sources[1]);
}

static kiln_tensor *lower_write(kiln_rewriter *r, int item) {
    const kiln_operation *own = kiln_item_operation(r->dag, item);
    kiln_tensor *sources[2 + KILN_MAX_RANK];
    for (int k = 0; k < (int)own->source_count; k++) sources[k] = kiln_rewriter_source(r, item, k);
    if (!sources[1]) return NULL;
    kiln_shape written = sources[1]->shape;
    written.rank--;
    kiln_scatter write =
        own->kind == KILN_NODE_UPDATE
            ? (kiln_scatter){.view = kiln_view_unpack(&written, kiln_attributes(own), own->rank)}
            : kiln_scatter_unpack(own->op, kiln_attributes(own), &written, own->rank);
    kiln_view_add_axis(&write.view, 2, own->rank, 1);
    return own->kind == KILN_NODE_UPDATE
               ? kiln_graph_update(sources[0], &write.view, sources[1])
               : kiln_graph_scatter(&write, sources[0], sources[1], sources + 2);
}

/* A node of its own, which copies `x` if that is an input whose memory cannot serve as it is. */
static kiln_tensor *distinct(kiln_tensor *x) {
    if (!x) return NULL;
    kiln_operation reshape = {KILN_NODE_RESHAPE, .dtype = x->dtype, .device = x->device,
                              .source_count = 1};
    return kiln_graph_append(reshape, &x->shape, &x, NULL);
}

static kiln_tensor *lower_fft(kiln_rewriter *r, int item, const kiln_shape *shape) {
    const kiln_item *source = &r->dag->items[kiln_item_source(r->dag, item, 0)];
    kiln_device *device = kiln_item_device(r->dag, item);
    kiln_tensor *x = kiln_rewriter_source(r, item, 0);
    if (kiln_item_is_input(source) && !source->aligned && kiln_target_is_gpu(&device->target))
        x = distinct(x);
    kiln_fft_node node;
    memcpy(&node, kiln_item_attributes(r->dag, item), sizeof node);
    return kiln_call_fft(device, x, kiln_rewriter_source(r, item, 1), &node, shape);
}

/* For a node that only moves bytes. */
static kiln_tensor *retyped(kiln_rewriter *r, int item, const kiln_shape *shape) {
    kiln_operation own = *kiln_item_operation(r->dag, item);
    kiln_tensor *sources[2];
    for (int k = 0; k < (int)own.source_count; k++)
        if (!(sources[k] = kiln_rewriter_source(r, item, k))) return NULL;
    own.dtype = kiln_part_type(own.dtype);
    return kiln_graph_append(own, shape, sources, kiln_attributes(&own));
}

static kiln_tensor *lowered(kiln_rewriter *r, int item) {
    const kiln_dag *dag = r->dag;
    const kiln_operation *own = kiln_item_operation(dag, item);
    kiln_shape shape = shape_in_floats(own);
    kiln_tensor *re = operand_of_pair(r, item, 0, MOST_VIEWS);
    if (re || own->kind == KILN_NODE_PAIR) {
        kiln_device *device = kiln_item_device(dag, item);
        kiln_tensor *whole =
            kiln_target_is_gpu(&device->target) ? NULL : whole_floats(r, item, MOST_ZIPPED);
        return whole
                   ? distinct(whole)
                   : interleaved(device, (kiln_parts){re, operand_of_pair(r, item, 1, MOST_VIEWS)},
                                 &shape);
    }
    switch (own->kind) {
    case KILN_NODE_PART: return lower_part(r, item);
    case KILN_NODE_VIEW: return lower_view(own, kiln_rewriter_source(r, item, 0));
    case KILN_NODE_UPDATE:
    case KILN_NODE_SCATTER: return lower_write(r, item);
    case KILN_NODE_FFT: return lower_fft(r, item, &shape);
    default: return retyped(r, item, &shape);
    }
}

static bool lower_item(kiln_rewriter *r, int item, kiln_tensor **replacement) {
    const kiln_item *own = &r->dag->items[item];
    if (!is_complex(r->dag, item) && own->kind != KILN_NODE_PART && own->kind != KILN_NODE_FFT)
        return false;
    *replacement = lowered(r, item);
    if (own->kind == KILN_NODE_PART && kiln_item_is_root(own))
        *replacement = distinct(*replacement);
    return true;
}

/* It is no longer marked as a weight, since it could not be packed in a layout of floats. */
static kiln_status retype_input(kiln_transformed *graph, kiln_item *item) {
    const kiln_operation *own = &item->node->operation;
    kiln_shape shape = shape_in_floats(own);
    if (!KILN_RESERVE(graph->nodes, graph->node_capacity, graph->node_count + 1))
        return KILN_E_NOMEM;
    kiln_node *node = kiln_node_create(
        (kiln_operation){item->kind, .dtype = kiln_part_type(own->dtype), .device = own->device},
        &shape);
    if (!node) return KILN_E_NOMEM;
    node->scalar = item->node->scalar;
    item->node = graph->nodes[graph->node_count++] = node;
    item->constant = item->padded = false;
    return KILN_OK;
}

kiln_status kiln_lower_complex(kiln_transformed *graph) {
    kiln_dag *dag = &graph->dag;
    bool has_any = false;
    for (int i = 0; i < (int)dag->item_count; i++) {
        if (!is_complex(dag, i)) continue;
        has_any = true;
        if (kiln_item_operation(dag, i)->rank == KILN_MAX_RANK)
            return kiln_fail(KILN_E_LIMIT, "a complex tensor can have at most %d axes",
                             KILN_MAX_RANK - 1);
        if (kiln_item_is_input(&dag->items[i])) KILN_TRY(retype_input(graph, &dag->items[i]));
    }
    return has_any ? kiln_rewrite(graph, lower_item, NULL) : KILN_OK;
}
