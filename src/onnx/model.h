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
    uint32_t reads; /* a bit for each input whose values it reads on the host, such as a shape */
} onnx_operator;

#define ONNX_INPUTS_FROM(position) (UINT32_MAX << (position))

static inline bool kiln_onnx_reads(const onnx_operator *kind, size_t position) {
    return position < 32 && kind->reads >> position & 1;
}

/* Each table ends with a row of zeros. */
extern const onnx_operator kiln_onnx_elementwise[], kiln_onnx_shapes[], kiln_onnx_indexing[],
    kiln_onnx_reductions[], kiln_onnx_layers[], kiln_onnx_convolutions[], kiln_onnx_pooling[],
    kiln_onnx_attention[], kiln_onnx_resize[];

typedef struct onnx_graph {
    const onnx_graph_proto *proto;
    struct onnx_step *steps; /* in topological order */
    size_t step_count, output_count;
    int *inputs, *initializers, *outputs; /* value numbers, in the proto's order */
    int first_required;                   /* an input with a lower number has a default */
} onnx_graph;

typedef struct onnx_step {
    const onnx_operator *kind;
    const onnx_node_proto *proto;
    size_t position; /* of the node in the file */
    int *inputs, *outputs;
    onnx_graph *subgraphs; /* of an If: for false, and for true */
    size_t subgraph_count;
} onnx_step;

/* A weight is a tensor on the device. A constant that is small or `is_read` is kept as bytes,
 * because a capture cannot read the values of a tensor that was made outside it. */
typedef struct onnx_constant {
    bool is_read; /* a shape or a condition is computed from it */
    bool is_factor,
        has_other_use; /* mixed precision keeps it in the half type if it is only multiplied */
    kiln_tensor *tensor;
    void *bytes;
    kiln_dtype dtype;
    kiln_shape *shape;
} onnx_constant;

/* The inputs of one call: all the required ones in order, and then some optional ones. */
typedef struct onnx_feed {
    kiln_tensor *const *tensors;
    size_t count;
    const size_t *optional; /* the positions of those in the model's `inputs`, ascending */
} onnx_feed;

struct kiln_model {
    char *path;
    KilnOnnx__ModelProto *proto;
    kiln_device *device, *host;
    kiln_dtype floats;
    int64_t opset;

    size_t value_count;
    onnx_constant *constants; /* for each value; zeros if it is not a constant */
    onnx_graph graph;
    kiln_model_port *inputs, *outputs; /* the required inputs first, then the optional ones */
    size_t input_count, optional_count;
    int *input_values;

    /* A shape depends on input values, so there can be no capture: for calls without optional
     * inputs, and for calls with some. */
    atomic_bool reads_inputs[2];
    kiln_capture_cache *captures;
};

static inline bool kiln_onnx_is_mixed(const kiln_model *model) {
    return model->floats == KILN_F16 || model->floats == KILN_BF16;
}

/* protobuf-c gives NULL for a string that the file leaves out. */
static inline const char *kiln_onnx_text(const char *text) { return text ? text : ""; }

/* The position in the model's `inputs` of a feed's tensor. */
static inline size_t kiln_onnx_port(const kiln_model *model, const onnx_feed *feed, size_t i) {
    return i < model->input_count ? i : feed->optional[i - model->input_count];
}

/* The steps of loading, in order. Each is in the file that its comment names. */
kiln_status kiln_onnx_parse(kiln_model *model);           /* parse.c: sets the proto */
kiln_status kiln_onnx_check_operators(kiln_model *model); /* operators.c: sets the opset */
kiln_status kiln_onnx_link(kiln_model *model);            /* graph.c: sets the graph */
kiln_status kiln_onnx_describe_ports(kiln_model *model);  /* ports.c: sets inputs and outputs */
kiln_status kiln_onnx_load_constants(kiln_model *model);  /* constants.c: sets the constants */

/* operators.c */
const onnx_operator *kiln_onnx_find_operator(const onnx_node_proto *node);
const onnx_attribute *kiln_onnx_find_attribute(const onnx_node_proto *node, const char *name);

/* graph.c */
void kiln_onnx_free_graph(onnx_graph *graph);
/* Puts "node 3 (Conv 'name'): " before the current error's message. */
kiln_status kiln_onnx_blame(const onnx_step *step);

/* ports.c */

/* Turns named inputs into a feed's `tensors` and `optional`. `ordered` starts as zeros, with room
 * for all the model's inputs. */
kiln_status kiln_onnx_match_names(const kiln_model *model, const char *const *names,
                                  kiln_tensor *const *inputs, size_t count, kiln_tensor **ordered,
                                  size_t *optional);
/* Checks types and fixed sizes. Axes of one name may differ, as in onnxruntime: exporters give
 * unrelated axes one name, such as "?", "None" or "sequence". */
kiln_status kiln_onnx_check_feed(const kiln_model *model, const onnx_feed *feed);
/* After a shape error, adds its likely cause: required inputs that disagree on a named axis. */
void kiln_onnx_blame_axes(const kiln_model *model, kiln_tensor *const *inputs);

/* tensors.c */

/* KILN_AUTO, with an error, for a type that Kiln lacks. */
kiln_dtype kiln_onnx_dtype(int64_t code);
/* Frees the proto's own copy of the values. */
kiln_status kiln_onnx_take_tensor(const kiln_model *model, onnx_tensor_proto *proto,
                                  onnx_constant *constant);
kiln_status kiln_onnx_make_constant(const kiln_model *model, kiln_dtype dtype, kiln_shape shape,
                                    const void *bytes, onnx_constant *constant);
/* As float64 if it is float32 and the model runs in that. */
kiln_tensor *kiln_onnx_promoted(const kiln_model *model, kiln_tensor *x);

/* evaluate.c: the lazy outputs, in the current scope. */
kiln_status kiln_onnx_evaluate(kiln_model *model, const onnx_feed *feed, kiln_tensor **outputs,
                               bool *reads_inputs);

#endif
