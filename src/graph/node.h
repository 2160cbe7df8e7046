/* A node is one immutable value of the lazy graph. Once computed it holds its buffer and lets go of
 * its sources, so the graph only ever holds work that is still to do. */
#ifndef KILN_GRAPH_NODE_H
#define KILN_GRAPH_NODE_H

#include "graph/primitives.h"

/* With the meaning of `attributes`. primitives.h says what each computes. */
typedef enum kiln_node_kind {
    KILN_NODE_BUFFER,
    KILN_NODE_PLACEHOLDER, /* an input of a capture; `scalar` is its position */
    KILN_NODE_CONSTANT,    /* `scalar` is the value */
    KILN_NODE_IOTA,
    KILN_NODE_RANDOM, /* `scalar` is the key; in a capture, how many draws came before it */
    KILN_NODE_MAP,
    KILN_NODE_VIEW, /* a packed view */
    KILN_NODE_RESHAPE,
    KILN_NODE_PAD,    /* the fill, the width before each axis, then those after */
    KILN_NODE_CONCAT, /* the axis */
    KILN_NODE_UPDATE, /* a packed view; the sources are the base and the value */
    KILN_NODE_REDUCE, /* the set of axes, then the precision */
    KILN_NODE_SCAN,   /* the axis */
    KILN_NODE_GATHER,
    KILN_NODE_LAST_WRITER,
    KILN_NODE_TRANSFER,
    KILN_NODE_COLLECTIVE, /* a kiln_collective; a second source only has to come first */
    KILN_NODE_CALL,       /* a kiln_packed_call; one source for each buffer parameter */
    KILN_NODE_RESULT      /* which of the tensors that its source, a call, writes */
} kiln_node_kind;

/* All about a node that never changes, apart from `scalar`. */
typedef struct kiln_operation {
    kiln_node_kind kind;
    kiln_op op;
    kiln_dtype dtype;
    int rank;
    kiln_device *device;
    int64_t size;
    size_t source_count, attribute_count;
    int64_t *dims; /* `rank` of them, and straight after those the attributes */
} kiln_operation;

static inline int64_t *kiln_attributes(const kiln_operation *operation) {
    return operation->dims + operation->rank;
}

/* A view of rank r packs as r axes, r steps, and then a start for each axis of its source. */
typedef struct kiln_packed_view {
    const int64_t *axis, *step, *start;
} kiln_packed_view;

static inline kiln_packed_view kiln_unpack_view(const kiln_operation *operation, int rank) {
    const int64_t *axis = kiln_attributes(operation);
    return (kiln_packed_view){axis, axis + rank, axis + rank + rank};
}

typedef struct kiln_packed_call {
    kiln_executable *executable;
    int64_t grid[3];
    kiln_work work;
    /* One for each parameter. A buffer's is the first parameter that is the same memory. */
    kiln_bits scalars[];
} kiln_packed_call;

/* The executable that a CALL node holds a reference to. NULL for any other kind. */
static inline kiln_executable *kiln_called_executable(const kiln_operation *operation) {
    if (operation->kind != KILN_NODE_CALL) return NULL;
    return ((const kiln_packed_call *)kiln_attributes(operation))->executable;
}

typedef struct kiln_node {
    kiln_operation operation;
    kiln_bits scalar;
    uint64_t trace; /* the capture whose inputs it depends on, or 0 */
    kiln_buffer *_Atomic buffer;

    /* Guarded by the graph lock. */
    struct kiln_node **sources; /* NULL once there is a buffer */
    size_t references;
    bool exposed;   /* a user's kernel or another library may have written to the buffer */
    bool lent;      /* an evaluation is overwriting the buffer */
    uint64_t visit; /* the last walk that reached it, and its position there */
    int position;
    struct kiln_node *next_dead;
} kiln_node;

/* One lock guards every link of the graph. It is never held while compiling, launching or calling
 * out: nodes that die under it are freed on unlocking. */
void kiln_graph_lock(void);
void kiln_graph_unlock(void);
/* With the lock held: sleeps until a loan ends, or announces that one has. */
void kiln_graph_await_loans(void);
void kiln_graph_announce_loans(void);

/* With one reference, and room for the sources and attributes that `operation` counts. */
kiln_node *kiln_node_create(kiln_operation operation, const kiln_shape *shape);
/* Takes a reference of its own to the buffer. */
kiln_node *kiln_node_of_buffer(kiln_buffer *buffer, kiln_dtype dtype, const kiln_shape *shape);
void kiln_node_release(kiln_node *node);

/* These need the lock. The second gives a node its value, unless it has one already. */
void kiln_node_release_locked(kiln_node *node);
void kiln_node_fulfil(kiln_node *node, kiln_buffer *buffer);

#endif
