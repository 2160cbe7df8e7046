/* A loaded model: its graph with every name turned into a number, and its constants. */
#ifndef KILN_ONNX_MODEL_H
#define KILN_ONNX_MODEL_H

#include "io/common.h"

#include <onnx.pb-c.h>
#include <stdatomic.h>

typedef KilnOnnx__AttributeProto onnx_attribute;
typedef KilnOnnx__GraphProto onnx_graph_proto;
typedef KilnOnnx__NodeProto onnx_node_proto;
typedef KilnOnnx__TensorProto onnx_tensor_proto;

enum { ONNX_ABSENT = -1, ONNX_MOST_CAPTURES = 32 };
/* Values of up to this many elements are computed on the host if they depend only on constants and
 * shapes, so that shape arithmetic can be read during a capture. */
enum { ONNX_MOST_ON_HOST = 64 };

typedef struct onnx_node onnx_node;

typedef struct onnx_operator {
    const char *name;
    int oldest; /* the oldest opset whose definition of it is implemented */
    int inputs; /* how many are required */
    /* Exactly one of these is set, and returns the first output. */
    kiln_tensor *(*apply)(onnx_node *);
    kiln_tensor *(*unary)(kiln_tensor *);
    kiln_tensor *(*binary)(kiln_tensor *, kiln_tensor *);
} onnx_operator;

/* Each table ends with a row of zeros. */
extern const onnx_operator kiln_onnx_elementwise[], kiln_onnx_shapes[], kiln_onnx_indexing[],
    kiln_onnx_reductions[], kiln_onnx_layers[], kiln_onnx_windows[], kiln_onnx_attention[],
    kiln_onnx_resize[];

typedef struct onnx_graph {
    struct onnx_step *steps;
    size_t step_count, output_count;
    int *outputs;
} onnx_graph;

typedef struct onnx_step {
    const onnx_operator *kind;
    const onnx_node_proto *proto;
    int *inputs, *outputs;
    onnx_graph *branches; /* of an If: for false, and for true */
} onnx_step;

/* A large constant is a tensor on the device. A small one is kept as bytes, because a capture
 * cannot read the values of a tensor that was made outside it. */
typedef struct onnx_constant {
    kiln_tensor *tensor;
    void *bytes;
    kiln_dtype dtype;
    kiln_shape *shape;
} onnx_constant;

struct kiln_model {
    char *path;
    KilnOnnx__ModelProto *proto;
    kiln_device *device, *host;
    kiln_dtype floats;
    int64_t opset;

    const char **names; /* of all values, sorted */
    size_t name_count;
    onnx_constant *constants; /* for each name; zeros for the others */
    onnx_graph graph;
    kiln_model_port *inputs, *outputs;
    size_t input_count;
    int *input_values;

    atomic_bool reads_inputs; /* its shapes depend on input values, so it cannot be captured */
    kiln_capture_cache *captures;
};

/* parse.c: fills in the proto. */
kiln_status kiln_onnx_parse(kiln_model *model);

/* graph.c: fills in the names, the constants and the graph. */
kiln_status kiln_onnx_link(kiln_model *model);
void kiln_onnx_free_graph(onnx_graph *graph);
const onnx_attribute *kiln_onnx_find_attribute(const onnx_node_proto *node, const char *name);

/* tensors.c */

/* KILN_AUTO, with an error, for a type that Kiln lacks. */
kiln_dtype kiln_onnx_dtype(int64_t code);
/* Frees the proto's own copy of the values. */
kiln_status kiln_onnx_take_tensor(const kiln_model *model, onnx_tensor_proto *proto,
                                  onnx_constant *constant);
kiln_status kiln_onnx_make_constant(const kiln_model *model, kiln_dtype dtype, kiln_shape shape,
                                    const void *bytes, onnx_constant *constant);
/* As the model's float type if it is float32. Finite values stay finite. */
kiln_tensor *kiln_onnx_narrowed(const kiln_model *model, kiln_tensor *x);

/* evaluate.c: the lazy outputs, in the current scope. */
kiln_status kiln_onnx_evaluate(kiln_model *model, kiln_tensor *const *inputs, kiln_tensor **outputs,
                               bool *reads_inputs);

#endif
