/* A loaded model: its graph with every name turned into a number, and its constants. */
#ifndef KILN_ONNX_MODEL_H
#define KILN_ONNX_MODEL_H

#include "io/common.h"

#include <onnx.pb-c.h>
#include <pthread.h>
#include <string.h>

typedef KilnOnnx__AttributeProto onnx_attribute;
typedef KilnOnnx__GraphProto onnx_graph_proto;
typedef KilnOnnx__NodeProto onnx_node_proto;
typedef KilnOnnx__TensorProto onnx_tensor_proto;

enum { ONNX_ABSENT = -1, ONNX_MOST_NESTING = 32 };
/* Values of up to this many elements are computed on the host if they depend only on constants and
 * shapes, so that shape arithmetic can be read during a capture. */
enum { ONNX_MOST_ON_HOST = 64 };

typedef struct onnx_node onnx_node;
typedef struct onnx_step onnx_step;

typedef enum onnx_trait {
    ONNX_HEAVY = 1 << 0,    /* a product or the like, which is never left to the host */
    ONNX_SELECTS = 1 << 1,  /* its data decide its shape, as in NonZero. It runs on the host. */
    ONNX_ITERATES = 1 << 2, /* it replays captures of its own, so it is part of no other */
    ONNX_RANDOM = 1 << 3,
    ONNX_KEEPS_SIZE = 1 << 4, /* its inputs are no larger than its output */
    ONNX_PICKS = 1 << 5,      /* it reads only as much of its first input as it gives */
    ONNX_UPDATES = 1 << 6,    /* it has the shape of its first input, whatever the others' */
    ONNX_SINKS = 1 << 7,      /* it is repeated wherever it is used, and its result never stored */
    ONNX_BOXES = 1 << 8       /* it may give a sequence or an empty optional */
} onnx_trait;

typedef struct onnx_operator {
    const char *name; /* after its domain and a dot, unless that is the standard one */
    int oldest;       /* the oldest opset whose definition of it is implemented */
    int inputs;       /* how many are required */
    /* Exactly one of these four is set. The first three return the first output. */
    kiln_tensor *(*apply)(onnx_node *);
    kiln_tensor *(*unary)(kiln_tensor *);
    kiln_tensor *(*binary)(kiln_tensor *, kiln_tensor *);
    kiln_status (*run)(onnx_node *); /* sets its outputs itself, which need not be tensors */
    uint32_t reads;    /* a bit for each input whose values it reads on the host, such as a shape */
    uint32_t measures; /* and for each of which it uses only the shape and the type */
    unsigned traits;
    const char *graphs[2]; /* the attributes that hold its subgraphs */
    /* Optional. Runs once the constants are loaded, and may set the step's `own` constant. */
    kiln_status (*prepare)(kiln_model *, onnx_step *);
} onnx_operator;

#define ONNX_INPUT(position) (1u << (position))
#define ONNX_INPUTS_FROM(position) (UINT32_MAX << (position))

static inline bool kiln_onnx_has_bit(uint32_t inputs, size_t position) {
    return inputs >> (position < 31 ? position : 31) & 1;
}

typedef struct onnx_graph {
    const onnx_graph_proto *proto;
    onnx_step *steps;        /* in topological order */
    const onnx_step **order; /* those that the outputs need, in the order in which they run */
    size_t step_count, order_count, output_count;
    int *inputs, *initializers, *outputs; /* value numbers, in the proto's order */
    int first, end;                       /* of its values, and those of its subgraphs */
    int first_required;                   /* an input with a lower number has a default */
    size_t number;                        /* among the model's graphs */
} onnx_graph;

struct onnx_step {
    const onnx_operator *kind;
    const onnx_node_proto *proto;
    size_t position;       /* of the node in the file */
    const char *origin;    /* for kiln_set_origin() */
    int *inputs, *outputs; /* ONNX_ABSENT for one that is left out */
    int *uses;             /* the inputs that are there, and what its subgraphs take from outside */
    size_t use_count;
    int own; /* a constant made for this step, such as a value in an attribute; or ONNX_ABSENT */
    onnx_graph *subgraphs; /* as in the operator's `graphs`; one that is left out has no proto */
    size_t subgraph_count;
};

/* One of ONNX's element types. Those that Kiln lacks are held in a wider `dtype`. */
typedef struct onnx_type {
    const char *name; /* NumPy's or ml_dtypes'; NULL unless `dtype` is wider */
    kiln_dtype dtype;
    int bits; /* in a file; 0 if it is the size of `dtype` */
    /* Of the small floats. */
    int mantissa_bits, bias;
    double largest;
    bool has_nan, has_negative_zero;
} onnx_type;

/* A weight is a tensor on the device. A constant that is small or `is_read` is kept as bytes,
 * because a capture cannot read the values of a tensor that was made outside it. */
typedef struct onnx_constant {
    bool is_read; /* a shape or a condition is computed from it */
    bool is_factor,
        has_other_use; /* mixed precision keeps it in the half type if it is only multiplied */
    bool is_zero;      /* throughout, as most zero points are */
    kiln_tensor *tensor;
    void *bytes;
    kiln_dtype dtype;
    const onnx_type *narrow; /* if its type is one that Kiln lacks */
    kiln_shape *shape;       /* NULL if the value is not a constant */
    /* Of a quantised tensor. */
    kiln_dtype scale_type;
    bool has_zero_points;
} onnx_constant;

typedef struct onnx_definition {
    const onnx_step *step;    /* NULL for an input or a constant */
    bool is_input, is_output; /* of the model or of a subgraph */
    size_t use_count;
    onnx_constant constant;
} onnx_definition;

/* What is known of a value before the model runs, given which optional inputs a call has. */
typedef struct onnx_facts {
    bool is_fixed; /* it rests on constants alone */
    bool is_data;  /* it depends on inputs' values, other than those that were read on the host */
    bool is_read;  /* the host needs its values, or those of something that it computes from it */
    bool is_boxed; /* it may be a sequence or an empty optional */
    bool sinks;    /* its step is repeated in each stretch that uses it */
} onnx_facts;

typedef struct onnx_port {
    int value;
    const onnx_type *narrow;
    bool is_sequence, is_optional;
} onnx_port;

struct kiln_model {
    char *path;
    KilnOnnx__ModelProto *proto;
    const onnx_graph_proto *root; /* the proto's graph, with its functions inlined */
    kiln_arena arena;
    kiln_device *device, *host;
    kiln_dtype floats;
    int64_t opset;

    size_t value_count, graph_count;
    onnx_definition *values;
    onnx_graph graph;
    kiln_model_port *inputs, *outputs; /* the required inputs first, then the optional ones */
    onnx_port *input_ports, *output_ports;
    size_t input_count, optional_count;

    pthread_mutex_t lock;
    struct onnx_plan *plans; /* a list that the lock guards */
};

static inline bool kiln_onnx_is_mixed(const kiln_model *model) {
    return model->floats == KILN_F16 || model->floats == KILN_BF16;
}

/* protobuf-c gives NULL for a string that the file leaves out. */
static inline const char *kiln_onnx_text(const char *text) { return text ? text : ""; }

static inline bool kiln_onnx_is(const onnx_step *step, const char *name) {
    return step && strcmp(step->kind->name, name) == 0;
}

static inline size_t kiln_onnx_bytes(const onnx_constant *constant) {
    return (size_t)kiln_io_extent(constant->shape, kiln_dtype_size(constant->dtype));
}

/* The steps of loading, in order. Each is in the file that its comment names. */
kiln_status kiln_onnx_parse(kiln_model *model);            /* parse.c: sets the proto */
kiln_status kiln_onnx_inline_functions(kiln_model *model); /* functions.c: sets the root */
kiln_status kiln_onnx_check_operators(kiln_model *model);  /* operators.c: sets the opset */
kiln_status kiln_onnx_link(kiln_model *model);             /* graph.c: sets the graph */
kiln_status kiln_onnx_order(kiln_model *model);            /* order.c: sets each graph's order */
kiln_status kiln_onnx_describe_ports(kiln_model *model);   /* ports.c: sets inputs and outputs */
kiln_status kiln_onnx_load_constants(kiln_model *model);   /* constants.c: sets the constants */

/* constants.c: leaves out one of a step's constant inputs, and frees it if nothing else uses it. */
void kiln_onnx_drop_input(kiln_model *model, onnx_step *step, size_t position);

/* operators.c */
const onnx_operator *kiln_onnx_operator_named(const char *name);
const onnx_operator *kiln_onnx_find_operator(const onnx_node_proto *node);
const onnx_attribute *kiln_onnx_find_attribute(const onnx_node_proto *node, const char *name);

/* graph.c: puts "node 3 (Conv 'name'): " before the current error's message. */
kiln_status kiln_onnx_blame(const onnx_step *step);

/* facts.c: one for each value, to be freed. `is_given` has a flag for each of the model's inputs,
 * or is NULL for the required ones alone. */
onnx_facts *kiln_onnx_find_facts(const kiln_model *model, const bool *is_given);

/* types.c */

/* NULL, with an error, for a type that Kiln cannot hold. */
const onnx_type *kiln_onnx_type(int64_t code);
/* The same as a type of Kiln's own, or else KILN_AUTO. */
kiln_dtype kiln_onnx_dtype(int64_t code);
/* The type that a tensor of this `dtype` has, unless it is `narrow`. */
const onnx_type *kiln_onnx_type_of(kiln_dtype dtype, const onnx_type *narrow);
/* Widens `count` elements, `spacing` bits apart, to the type's `dtype`. The caller frees them. */
void *kiln_onnx_unpack(const onnx_type *type, const unsigned char *packed, size_t count,
                       int spacing);
/* As Cast does. Small floats that overflow `saturate`, or else become infinities or NaN. */
kiln_tensor *kiln_onnx_cast(kiln_tensor *x, const onnx_type *type, bool saturates);

/* tensors.c */

/* If it `frees`, the proto's own copy of the values goes. */
kiln_status kiln_onnx_take_tensor(const kiln_model *model, onnx_tensor_proto *proto, bool frees,
                                  onnx_constant *constant);
kiln_status kiln_onnx_make_constant(const kiln_model *model, kiln_dtype dtype, kiln_shape shape,
                                    const void *bytes, onnx_constant *constant);
void kiln_onnx_free_constant(onnx_constant *constant);
/* As float64 if it is float32 and the model runs in that. */
kiln_tensor *kiln_onnx_promoted(const kiln_model *model, kiln_tensor *x);

#endif
