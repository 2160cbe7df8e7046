/* Graph files: a computation saved as JSON, in the format that docs/formats.md describes. */
#ifndef KILN_GRAPH_FILE_H
#define KILN_GRAPH_FILE_H

#include <kiln/linalg.h>

KILN_BEGIN_DECLARATIONS

typedef struct kiln_graph_file kiln_graph_file;

typedef struct kiln_graph_input {
    const char *name;
    kiln_dtype dtype;
    kiln_shape shape;
    const double *values; /* the row-major elements of a constant; NULL for run-time data */
    double low, high;     /* the range that made-up run-time data is drawn from */
} kiln_graph_input;

/* Reads and checks the whole graph, and runs nothing. Errors name the file and the node. */
KILN_API kiln_graph_file *kiln_graph_file_open(const char *path);
/* Accepts NULL. Tensors made from the graph stay valid. */
KILN_API void kiln_graph_file_close(kiln_graph_file *graph);

/* Both results are valid until the graph is closed. */
KILN_API const char *kiln_graph_file_name(const kiln_graph_file *graph);
KILN_API const kiln_graph_input *kiln_graph_file_inputs(const kiln_graph_file *graph,
                                                        size_t *count);
/* The most terms that sums, nested or not, add into one output element; 1 if there is no sum. */
KILN_API double kiln_graph_file_terms(const kiln_graph_file *graph);

/* The constant that `input` declares, or random data in its range. KILN_AUTO keeps its type. */
KILN_API kiln_tensor *kiln_graph_input_make(const kiln_graph_input *input, kiln_device *device,
                                            kiln_dtype dtype);

/* The graph's output, lazily. `inputs` holds a tensor for each input in order, constants too, of
 * the declared shape and any floating type. `precision` applies to sums of products. */
KILN_API kiln_tensor *kiln_graph_file_apply(const kiln_graph_file *graph,
                                            kiln_tensor *const *inputs, size_t count,
                                            kiln_precision precision);

KILN_END_DECLARATIONS

#endif
