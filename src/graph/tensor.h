/* A tensor is a counted name for a node. A write points the name at another node. */
#ifndef KILN_GRAPH_TENSOR_H
#define KILN_GRAPH_TENSOR_H

#include "graph/node.h"

struct kiln_tensor {
    atomic_size_t references;
    kiln_node *node;                  /* guarded by the graph lock */
    struct kiln_composite *composite; /* in place of a node, if its device has a delegate */
    _Atomic uint64_t packing;         /* that of its node, to be read without the lock */
    uint64_t trace;                   /* the capture during which it was made, or 0 */
    kiln_device *device;
    kiln_dtype dtype;
    kiln_shape shape;
    const void *_Atomic tracer; /* the differentiation whose input it is just now, or NULL */
};

/* Both take over the reference to `node`, also on failure, and pass NULL on. The first result
 * belongs to the current scope, the second to the caller. */
kiln_tensor *kiln_tensor_wrap(kiln_node *node);
kiln_tensor *kiln_tensor_create(kiln_node *node);

/* Takes over `composite`, also on failure. The result belongs to the current scope. */
kiln_tensor *kiln_tensor_of_composite(struct kiln_composite *composite, kiln_device *device,
                                      kiln_dtype dtype, const kiln_shape *shape);

/* Hands the caller's references to the innermost scope, if there is one; on failure drops them. */
kiln_status kiln_give_to_scope(kiln_tensor *const *tensors, size_t count);

/* A reference to the node that this thread sees: during a capture, a placeholder for a tensor from
 * outside it. */
kiln_node *kiln_tensor_node(kiln_tensor *tensor);
/* Points the tensor at `node`, whose reference it takes over, also on failure. */
kiln_status kiln_tensor_set_node(kiln_tensor *tensor, kiln_node *node);

/* One primitive, in the form that every kind shares. */
typedef struct kiln_primitive {
    kiln_operation operation; /* without its rank, size and dims, which come from `shape` */
    const kiln_shape *shape;
    kiln_tensor *const *sources;
    const void *attributes;
    kiln_bits scalar;
} kiln_primitive;

/* Builds it, as the functions of primitives.h do. */
kiln_tensor *kiln_graph_apply(const kiln_primitive *primitive);
/* A tensor for a new node over ordinary tensors, with nothing simplified. */
kiln_tensor *kiln_graph_append(kiln_operation operation, const kiln_shape *shape,
                               kiln_tensor *const *sources, const void *attributes);

/* How many tensors exist, for tests that look for leaks. */
size_t kiln_live_tensors(void);

#endif
