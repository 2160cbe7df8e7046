/* A graph file in memory. graph_json.c fills it, graph_check.c validates it, and
 * graph_ops.c turns it into tensors. */
#ifndef KILN_IO_GRAPH_NODES_H
#define KILN_IO_GRAPH_NODES_H

#include "io/common.h"

enum { KILN_GRAPH_FORMAT = 1, KILN_GRAPH_MOST_BYTES = 64 << 20, KILN_GRAPH_MOST_NODES = 100000 };

typedef enum kiln_file_op_kind {
    KILN_FILE_INPUT,
    KILN_FILE_VIEW,
    KILN_FILE_PAD,
    KILN_FILE_RESHAPE,
    KILN_FILE_SUM,
    KILN_FILE_UNARY,
    KILN_FILE_BINARY,
    KILN_FILE_KIND_COUNT
} kiln_file_op_kind;

typedef struct kiln_file_op {
    const char *name;
    kiln_file_op_kind kind;
    int arity;
    kiln_tensor *(*unary)(kiln_tensor *);
    kiln_tensor *(*binary)(kiln_tensor *, kiln_tensor *);
} kiln_file_op;

typedef struct kiln_file_node {
    char *name;
    const kiln_file_op *op;
    size_t sources[2];
    kiln_shape shape;
    union {
        struct {
            kiln_shape strides;
            int64_t offset;
        } view;
        struct {
            kiln_shape before, after;
        } pad;
        struct {
            kiln_shape axes;
            bool keepdims;
        } sum;
    };
    double terms; /* how many are summed into each element, for error bounds */
} kiln_file_node;

struct kiln_graph_file {
    char *path, *name;
    kiln_graph_input *inputs;
    size_t input_count;
    kiln_file_node *nodes; /* the inputs first, then the rest as the file lists them */
    size_t node_count, output;
    size_t *order; /* of all nodes, with sources before their users */
};

/* The op with this name in a file, or NULL with an error that lists the known ones. */
const kiln_file_op *kiln_file_op_find(const char *name);
/* Puts "node 'name': " or "input 'name': " before the current error's message. */
kiln_status kiln_file_node_blame(const kiln_file_node *node);

/* Fills all but `path`, `order` and the terms. Close the graph afterwards, even on failure. */
kiln_status kiln_graph_file_parse(const char *json, size_t length, kiln_graph_file *graph);
/* Fills `order` and the terms. */
kiln_status kiln_graph_file_check(kiln_graph_file *graph);

#endif
