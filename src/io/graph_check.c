/* Validates a parsed graph: no cycle, the declared shapes, and views within their sources. */
#include "io/graph_nodes.h"

#include <inttypes.h>
#include <stdlib.h>

static kiln_status expect_shape(const kiln_file_node *node, const kiln_shape *result) {
    if (kiln_shape_equal(&node->shape, result)) return KILN_OK;
    return kiln_fail(KILN_E_SHAPE, "its shape is declared as %s, but %s gives %s",
                     kiln_shape_text(&node->shape).chars, node->op->name,
                     kiln_shape_text(result).chars);
}

static kiln_status check_view(const kiln_file_node *node, const kiln_file_node *source) {
    if (node->view.strides.rank != node->shape.rank)
        return kiln_fail(KILN_E_SHAPE, "it has %d strides for %d axes", node->view.strides.rank,
                         node->shape.rank);
    if (kiln_io_extent(&node->shape, 1) == 0) return KILN_OK;
    int64_t first = node->view.offset, last = first, size = kiln_io_extent(&source->shape, 1);
    for (int axis = 0; axis < node->shape.rank; axis++) {
        int64_t stride = node->view.strides.dims[axis], reach;
        int64_t *end = stride < 0 ? &first : &last;
        if (__builtin_mul_overflow(node->shape.dims[axis] - 1, stride, &reach) ||
            __builtin_add_overflow(*end, reach, end))
            return kiln_fail(KILN_E_SHAPE, "the reach of the view overflows 64 bits");
    }
    if (first >= 0 && last < size) return KILN_OK;
    return kiln_fail(KILN_E_INDEX,
                     "the view is out of bounds: it reads elements %" PRId64 " to %" PRId64
                     " of '%.200s', which has %" PRId64,
                     first, last, source->name, size);
}

static kiln_status check_pad(const kiln_file_node *node, const kiln_file_node *source) {
    kiln_shape result = source->shape;
    if (node->pad.before.rank != result.rank)
        return kiln_fail(KILN_E_SHAPE, "it has %d widths for the %d axes of '%.200s'",
                         node->pad.before.rank, result.rank, source->name);
    for (int axis = 0; axis < result.rank; axis++) {
        int64_t *size = &result.dims[axis];
        if (__builtin_add_overflow(*size, node->pad.before.dims[axis], size) ||
            __builtin_add_overflow(*size, node->pad.after.dims[axis], size))
            return kiln_fail(KILN_E_SHAPE, "the padded size of axis %d overflows 64 bits", axis);
    }
    return expect_shape(node, &result);
}

static kiln_status check_reshape(const kiln_file_node *node, const kiln_file_node *source) {
    if (kiln_io_extent(&node->shape, 1) == kiln_io_extent(&source->shape, 1)) return KILN_OK;
    return kiln_fail(KILN_E_SHAPE, "cannot reshape '%.200s' from shape %s to %s", source->name,
                     kiln_shape_text(&source->shape).chars, kiln_shape_text(&node->shape).chars);
}

static kiln_status check_sum(const kiln_file_node *node, const kiln_file_node *source) {
    const kiln_shape *axes = &node->sum.axes;
    kiln_shape result = {0};
    int matched = 0;
    for (int axis = 0; axis < source->shape.rank; axis++) {
        bool summed = matched < axes->rank && axes->dims[matched] == axis;
        matched += summed;
        if (!summed || node->sum.keepdims)
            result.dims[result.rank++] = summed ? 1 : source->shape.dims[axis];
    }
    if (matched == axes->rank) return expect_shape(node, &result);
    return kiln_fail(KILN_E_AXIS, "axes %s must ascend from 0, within the %d axes of '%.200s'",
                     kiln_shape_text(axes).chars, source->shape.rank, source->name);
}

static kiln_status check_elementwise(const kiln_file_node *node, const kiln_file_node *source) {
    if (kiln_shape_equal(&node->shape, &source->shape)) return KILN_OK;
    return kiln_fail(KILN_E_SHAPE, "its shape is %s, but its source '%.200s' has shape %s",
                     kiln_shape_text(&node->shape).chars, source->name,
                     kiln_shape_text(&source->shape).chars);
}

/* Each is called once for each source of a node. */
static kiln_status (*const checks[KILN_FILE_KIND_COUNT])(const kiln_file_node *,
                                                         const kiln_file_node *) = {
    [KILN_FILE_VIEW] = check_view,         [KILN_FILE_PAD] = check_pad,
    [KILN_FILE_RESHAPE] = check_reshape,   [KILN_FILE_SUM] = check_sum,
    [KILN_FILE_UNARY] = check_elementwise, [KILN_FILE_BINARY] = check_elementwise,
};

static kiln_status check_node(const kiln_graph_file *graph, kiln_file_node *node) {
    node->terms = 1;
    for (int i = 0; i < node->op->arity; i++) {
        const kiln_file_node *source = &graph->nodes[node->sources[i]];
        if (checks[node->op->kind](node, source) != KILN_OK) return kiln_file_node_blame(node);
        double terms = source->terms;
        for (int k = 0; node->op->kind == KILN_FILE_SUM && k < node->sum.axes.rank; k++)
            terms *= (double)source->shape.dims[node->sum.axes.dims[k]];
        if (terms > node->terms) node->terms = terms;
    }
    return KILN_OK;
}

/* A node's state in the walk: how many of its sources have been looked at, or DONE. */
enum { DONE = 0xff };

/* A topological sort by depth-first search. The stack is explicit, as chains may be very long. */
static kiln_status sort_nodes(kiln_graph_file *graph, unsigned char *states, size_t *stack) {
    size_t placed = 0;
    for (size_t root = 0; root < graph->node_count; root++) {
        size_t depth = 0;
        if (states[root] != DONE) stack[depth++] = root;
        while (depth > 0) {
            size_t top = stack[depth - 1];
            const kiln_file_node *node = &graph->nodes[top];
            if (states[top] == node->op->arity) {
                states[top] = DONE;
                graph->order[placed++] = stack[--depth];
                continue;
            }
            size_t source = node->sources[states[top]++];
            if (states[source] == 0) {
                stack[depth++] = source;
            } else if (states[source] != DONE) {
                kiln_fail(KILN_E_FORMAT, "a cycle: it depends on itself through '%.200s'",
                          graph->nodes[source].name);
                return kiln_file_node_blame(node);
            }
        }
    }
    return KILN_OK;
}

kiln_status kiln_graph_file_check(kiln_graph_file *graph) {
    unsigned char *states = kiln_allocate(graph->node_count, sizeof *states);
    size_t *stack = kiln_allocate(graph->node_count, sizeof *stack);
    graph->order = kiln_allocate(graph->node_count, sizeof *graph->order);
    kiln_status status =
        states && stack && graph->order ? sort_nodes(graph, states, stack) : KILN_E_NOMEM;
    free(states);
    free(stack);
    for (size_t i = 0; status == KILN_OK && i < graph->node_count; i++)
        status = check_node(graph, &graph->nodes[graph->order[i]]);
    return status;
}
