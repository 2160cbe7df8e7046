/* What the ops of a graph file mean, as lazy tensor operations. */
#include "io/graph_nodes.h"

#include <stdlib.h>
#include <string.h>

static const kiln_file_op ops[] = {
    {"view", KILN_FILE_VIEW, 1, NULL, NULL},
    {"pad", KILN_FILE_PAD, 1, NULL, NULL},
    {"reshape", KILN_FILE_RESHAPE, 1, NULL, NULL},
    {"sum", KILN_FILE_SUM, 1, NULL, NULL},
    {"relu", KILN_FILE_UNARY, 1, kiln_relu, NULL},
    {"exp", KILN_FILE_UNARY, 1, kiln_exp, NULL},
    {"reciprocal", KILN_FILE_UNARY, 1, kiln_reciprocal, NULL},
    {"add", KILN_FILE_BINARY, 2, NULL, kiln_add},
    {"sub", KILN_FILE_BINARY, 2, NULL, kiln_sub},
    {"mul", KILN_FILE_BINARY, 2, NULL, kiln_mul},
    {"max", KILN_FILE_BINARY, 2, NULL, kiln_maximum},
    {"pow", KILN_FILE_BINARY, 2, NULL, kiln_pow},
};

const kiln_file_op *kiln_file_op_find(const char *name) {
    for (size_t i = 0; i < KILN_LENGTH(ops); i++)
        if (strcmp(name, ops[i].name) == 0) return &ops[i];
    kiln_fail(KILN_E_FORMAT, "unknown op '%.200s'; the ops are", name);
    for (size_t i = 0; i < KILN_LENGTH(ops); i++)
        kiln_fail(KILN_E_FORMAT, "%s%s %s", kiln_last_error()->message, i ? "," : "", ops[i].name);
    return NULL;
}

kiln_status kiln_file_node_blame(const kiln_file_node *node) {
    kiln_status status = kiln_earlier_failure();
    kiln_fail(status, "%s '%.200s': %s",
              node->op && node->op->kind == KILN_FILE_INPUT ? "input" : "node", node->name,
              kiln_last_error()->message);
    return status;
}

static kiln_tensor *make_constant(const kiln_graph_input *input, kiln_device *device,
                                  kiln_dtype dtype) {
    size_t count = (size_t)kiln_io_extent(&input->shape, 1);
    if (count == 1) return kiln_full(device, dtype, input->shape, input->values[0]);
    size_t bytes = count * sizeof *input->values;
    return kiln_astype(kiln_from_data(device, KILN_F64, input->shape, input->values, bytes), dtype);
}

kiln_tensor *kiln_graph_input_make(const kiln_graph_input *input, kiln_device *device,
                                   kiln_dtype dtype) {
    if (!input || !device) return NULL;
    if (dtype == KILN_AUTO) dtype = input->dtype;
    kiln_scope scope = kiln_scope_open();
    if (input->values) return kiln_scope_return(scope, make_constant(input, device, dtype));
    kiln_tensor *unit = kiln_rand(device, KILN_F32, input->shape);
    kiln_tensor *scaled = kiln_mul(unit, kiln_scalar(input->high - input->low));
    return kiln_scope_return(scope, kiln_astype(kiln_add(scaled, kiln_scalar(input->low)), dtype));
}

/* The sum of a product as an einsum, because kiln_sum() takes no precision. */
static kiln_tensor *contract(const kiln_file_node *node, kiln_tensor *a, kiln_tensor *b,
                             kiln_precision precision) {
    static const char letters[KILN_MAX_RANK + 1] = "abcdefghijklmnopqrstuvwxyzABCDEF";
    char equation[3 * KILN_MAX_RANK + 4] = "";
    size_t rank = (size_t)kiln_tensor_shape(a).rank;
    char *end = mempcpy(equation, letters, rank);
    end = stpcpy(mempcpy(stpcpy(end, ","), letters, rank), "->");
    for (int axis = 0, summed = 0; axis < (int)rank; axis++) {
        if (summed < node->sum.axes.rank && node->sum.axes.dims[summed] == axis)
            summed++;
        else
            *end++ = letters[axis];
    }
    kiln_tensor *sum = kiln_einsum_with(equation, (kiln_tensor *[]){a, b}, 2, KILN_AUTO, precision);
    return kiln_reshape(sum, node->shape);
}

static kiln_tensor *apply_sum(const kiln_graph_file *graph, const kiln_file_node *node,
                              kiln_tensor *const *values, kiln_precision precision) {
    const kiln_file_node *source = &graph->nodes[node->sources[0]];
    if (precision != KILN_PRECISION_FULL && source->op->binary == kiln_mul)
        return contract(node, values[source->sources[0]], values[source->sources[1]], precision);
    kiln_axes axes = {.count = node->sum.axes.rank};
    for (int i = 0; i < axes.count; i++) axes.axes[i] = (int)node->sum.axes.dims[i];
    return kiln_sum(values[node->sources[0]], axes, node->sum.keepdims);
}

static kiln_tensor *accept_input(const kiln_file_node *node, kiln_tensor *input) {
    kiln_shape shape = kiln_tensor_shape(input);
    kiln_dtype dtype = kiln_tensor_dtype(input);
    if (!kiln_shape_equal(&shape, &node->shape))
        kiln_fail(KILN_E_SHAPE, "expected shape %s, got %s", kiln_shape_text(&node->shape).chars,
                  kiln_shape_text(&shape).chars);
    else if (dtype < KILN_F16)
        kiln_fail(KILN_E_TYPE, "expected a floating type, got %s", kiln_dtype_name(dtype));
    else
        return kiln_copy(input);
    return NULL;
}

static kiln_tensor *apply_node(const kiln_graph_file *graph, const kiln_file_node *node,
                               kiln_tensor *const *values, kiln_precision precision) {
    kiln_tensor *x = values[node->sources[0]];
    switch (node->op->kind) {
    case KILN_FILE_VIEW:
        return kiln_as_strided(x, node->shape, node->view.strides, node->view.offset);
    case KILN_FILE_PAD: return kiln_pad(x, node->pad.before, node->pad.after, kiln_scalar(0));
    case KILN_FILE_RESHAPE: return kiln_reshape(x, node->shape);
    case KILN_FILE_SUM: return apply_sum(graph, node, values, precision);
    case KILN_FILE_UNARY: return node->op->unary(x);
    default: return node->op->binary(x, values[node->sources[1]]);
    }
}

static kiln_tensor *apply_graph(const kiln_graph_file *graph, kiln_tensor *const *inputs,
                                kiln_tensor **values, kiln_precision precision) {
    for (size_t step = 0; step < graph->node_count; step++) {
        size_t position = graph->order[step];
        const kiln_file_node *node = &graph->nodes[position];
        values[position] = position < graph->input_count
                               ? accept_input(node, inputs[position])
                               : apply_node(graph, node, values, precision);
        if (values[position]) continue;
        kiln_file_node_blame(node);
        return NULL;
    }
    return values[graph->output];
}

kiln_tensor *kiln_graph_file_apply(const kiln_graph_file *graph, kiln_tensor *const *inputs,
                                   size_t count, kiln_precision precision) {
    if (!graph) return NULL;
    if (count != graph->input_count || !inputs) {
        kiln_fail(KILN_E_ARGUMENT, "%s: expected %zu inputs, got %zu", graph->path,
                  graph->input_count, inputs ? count : 0);
        return NULL;
    }
    for (size_t i = 0; i < count; i++)
        if (!inputs[i]) return NULL;
    kiln_tensor **values = kiln_allocate(graph->node_count, sizeof(kiln_tensor *));
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *output = values ? apply_graph(graph, inputs, values, precision) : NULL;
    free(values);
    if (!output) kiln_io_blame(graph->path);
    return kiln_scope_return(scope, output);
}
