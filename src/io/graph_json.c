/* From the JSON of a graph file to nodes: fields, their types, and names. */
#include "io/graph_nodes.h"
#include "io/json.h"

#include <string.h>

#if KILN_HAVE_JANSSON

static const kiln_file_op input_op = {.name = "input", .kind = KILN_FILE_INPUT};

static kiln_status parse_values(const json_t *record, kiln_graph_input *input) {
    const json_t *list = json_object_get(record, "values");
    size_t count = json_array_size(list), wanted = (size_t)kiln_io_extent(&input->shape, 1);
    if (!json_is_array(list)) return kiln_json_refuse(record, "values", "a flat list of numbers");
    if (count != wanted)
        return kiln_fail(KILN_E_FORMAT, "it has %zu values, but shape %s holds %zu", count,
                         kiln_shape_text(&input->shape).chars, wanted);
    double *values = kiln_allocate(count, sizeof *values);
    input->values = values;
    if (!values) return KILN_E_NOMEM;
    for (size_t i = 0; i < count; i++) {
        if (!json_is_number(json_array_get(list, i)))
            return kiln_json_refuse(record, "values", "a flat list of numbers");
        values[i] = json_number_value(json_array_get(list, i));
    }
    return KILN_OK;
}

static kiln_status parse_input(const json_t *record, kiln_graph_input *input) {
    const char *type_name = kiln_json_text(record, "dtype");
    if (!type_name) return KILN_E_FORMAT;
    if (kiln_dtype_parse(type_name, &input->dtype) != KILN_OK || input->dtype < KILN_F16 ||
        input->dtype >= KILN_C64)
        return kiln_json_refuse(record, "dtype", "a float type, such as float32 or bfloat16");
    json_t *range = json_object_get(record, "uniform");
    if (!range == !json_object_get(record, "values"))
        return kiln_fail(KILN_E_FORMAT, "it must have one of \"values\" and \"uniform\"");
    if (!range) return parse_values(record, input);
    if (json_unpack(range, "[FF!]", &input->low, &input->high) != 0 || input->low > input->high)
        return kiln_json_refuse(record, "uniform", "[low, high], with low <= high");
    return KILN_OK;
}

static kiln_status parse_view(const json_t *record, kiln_file_node *node) {
    if (!kiln_json_integer(json_object_get(record, "offset"), &node->view.offset))
        return kiln_json_refuse(record, "offset", "an integer");
    return kiln_json_integers(record, "strides", &node->view.strides);
}

static kiln_status parse_pad(const json_t *record, kiln_file_node *node) {
    const json_t *widths = json_object_get(record, "widths");
    bool valid = json_is_array(widths) && json_array_size(widths) <= KILN_MAX_RANK;
    for (size_t axis = 0; valid && axis < json_array_size(widths); axis++) {
        const json_t *pair = json_array_get(widths, axis);
        int64_t *before = &node->pad.before.dims[axis], *after = &node->pad.after.dims[axis];
        valid = json_array_size(pair) == 2 && kiln_json_integer(json_array_get(pair, 0), before) &&
                kiln_json_integer(json_array_get(pair, 1), after) && *before >= 0 && *after >= 0;
    }
    if (!valid) return kiln_json_refuse(record, "widths", "a [before, after] >= 0 for each axis");
    node->pad.before.rank = node->pad.after.rank = (int)json_array_size(widths);
    return KILN_OK;
}

static kiln_status parse_sum(const json_t *record, kiln_file_node *node) {
    const json_t *keepdims = json_object_get(record, "keepdims");
    if (!json_is_boolean(keepdims)) return kiln_json_refuse(record, "keepdims", "true or false");
    node->sum.keepdims = json_is_true(keepdims);
    return kiln_json_integers(record, "axes", &node->sum.axes);
}

static kiln_status (*const parse_fields[KILN_FILE_KIND_COUNT])(const json_t *, kiln_file_node *) = {
    [KILN_FILE_VIEW] = parse_view, [KILN_FILE_PAD] = parse_pad, [KILN_FILE_SUM] = parse_sum};

/* `positions` maps each name to its place among the nodes. */
static kiln_status find_node(const json_t *positions, const char *name, size_t *position) {
    const json_t *found = json_object_get(positions, name);
    *position = (size_t)json_integer_value(found);
    return found ? KILN_OK : kiln_fail(KILN_E_FORMAT, "no input or node is named '%.200s'", name);
}

static kiln_status parse_node(const json_t *record, const json_t *positions, kiln_file_node *node) {
    const char *op_name = kiln_json_text(record, "op");
    node->op = op_name ? kiln_file_op_find(op_name) : NULL;
    if (!node->op) return KILN_E_FORMAT;
    const json_t *sources = json_object_get(record, "src");
    if (!json_is_array(sources)) return kiln_json_refuse(record, "src", "a list of names");
    if (json_array_size(sources) != (size_t)node->op->arity)
        return kiln_fail(KILN_E_FORMAT, "%s takes %s, but \"src\" lists %zu", op_name,
                         node->op->arity == 1 ? "1 source" : "2 sources", json_array_size(sources));
    for (size_t i = 0; i < json_array_size(sources); i++) {
        const char *name = json_string_value(json_array_get(sources, i));
        if (!name) return kiln_json_refuse(record, "src", "a list of names");
        if (find_node(positions, name, &node->sources[i]) != KILN_OK) return KILN_E_FORMAT;
    }
    return parse_fields[node->op->kind] ? parse_fields[node->op->kind](record, node) : KILN_OK;
}

/* Adds a node, with only its name, for each record of `root[key]`. */
static kiln_status declare_nodes(const json_t *root, const char *key, json_t *positions,
                                 kiln_graph_file *graph) {
    const json_t *records = json_object_get(root, key);
    if (!json_is_array(records)) return kiln_json_refuse(root, key, "a list");
    for (size_t i = 0; i < json_array_size(records); i++) {
        const char *name = kiln_json_text(json_array_get(records, i), "name");
        if (!name)
            return kiln_fail(KILN_E_FORMAT, "%s[%zu]: %s", key, i, kiln_last_error()->message);
        if (json_object_get(positions, name))
            return kiln_fail(KILN_E_FORMAT, "%s[%zu]: the name '%.200s' is taken", key, i, name);
        if (json_object_set_new(positions, name, json_integer((json_int_t)graph->node_count)) != 0)
            return kiln_fail(KILN_E_NOMEM, "out of memory for the names");
        char *copy = kiln_duplicate_text(name);
        if (!copy) return KILN_E_NOMEM;
        graph->nodes[graph->node_count++].name = copy;
    }
    return KILN_OK;
}

static kiln_status define_nodes(const json_t *inputs, const json_t *nodes, const json_t *positions,
                                kiln_graph_file *graph) {
    for (size_t i = 0; i < graph->node_count; i++) {
        kiln_file_node *node = &graph->nodes[i];
        bool is_input = i < graph->input_count;
        const json_t *record =
            is_input ? json_array_get(inputs, i) : json_array_get(nodes, i - graph->input_count);
        node->op = is_input ? &input_op : NULL;
        kiln_status status = kiln_json_shape(record, sizeof(double), &node->shape);
        if (is_input) graph->inputs[i] = (kiln_graph_input){node->name, .shape = node->shape};
        if (status == KILN_OK)
            status = is_input ? parse_input(record, &graph->inputs[i])
                              : parse_node(record, positions, node);
        if (status != KILN_OK) return kiln_file_node_blame(node);
    }
    return KILN_OK;
}

static kiln_status parse_graph(const json_t *root, json_t *positions, kiln_graph_file *graph) {
    int64_t format;
    if (!json_object_get(root, "format"))
        return kiln_fail(KILN_E_FORMAT, "not a graph file: it has no \"format\" number");
    if (!kiln_json_integer(json_object_get(root, "format"), &format))
        return kiln_json_refuse(root, "format", "an integer, without quotes");
    if (format != KILN_GRAPH_FORMAT)
        return kiln_fail(KILN_E_FORMAT, "unknown format %lld: this version of Kiln reads format %d",
                         (long long)format, KILN_GRAPH_FORMAT);
    const json_t *inputs = json_object_get(root, "inputs"), *nodes = json_object_get(root, "nodes");
    size_t total = json_array_size(inputs) + json_array_size(nodes);
    if (total > KILN_GRAPH_MOST_NODES)
        return kiln_fail(KILN_E_LIMIT, "it has %zu inputs and nodes; the limit is %d", total,
                         KILN_GRAPH_MOST_NODES);
    const char *name = kiln_json_text(root, "name"), *output = kiln_json_text(root, "output");
    if (!name || !output) return KILN_E_FORMAT;
    graph->name = kiln_duplicate_text(name);
    graph->nodes = kiln_allocate(total, sizeof *graph->nodes);
    graph->inputs = kiln_allocate(json_array_size(inputs), sizeof *graph->inputs);
    if (!graph->name || !graph->nodes || !graph->inputs) return KILN_E_NOMEM;
    graph->input_count = json_array_size(inputs);

    kiln_status status = declare_nodes(root, "inputs", positions, graph);
    if (status == KILN_OK) status = declare_nodes(root, "nodes", positions, graph);
    if (status == KILN_OK) status = define_nodes(inputs, nodes, positions, graph);
    if (status != KILN_OK) return status;
    return find_node(positions, output, &graph->output) == KILN_OK ? KILN_OK
                                                                   : kiln_io_blame("\"output\"");
}

kiln_status kiln_graph_file_parse(const char *json, size_t length, kiln_graph_file *graph) {
    json_t *root = kiln_json_parse_object(json, length);
    if (!root) return kiln_earlier_failure();
    json_t *positions = json_object();
    kiln_status status = parse_graph(root, positions, graph);
    json_decref(positions);
    json_decref(root);
    return status;
}

#else

kiln_status kiln_graph_file_parse(const char *json, size_t length, kiln_graph_file *graph) {
    (void)json, (void)length, (void)graph;
    return kiln_io_lacks_json();
}

#endif
