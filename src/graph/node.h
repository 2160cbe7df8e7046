/* A node is one immutable value of the lazy graph. Once computed it holds its buffer and lets go of
 * its sources, so the graph only ever holds work that is still to do. */
#ifndef KILN_GRAPH_NODE_H
#define KILN_GRAPH_NODE_H

#include "graph/primitives.h"

/* With the meaning of `attributes`. primitives.h says what each computes. */
typedef enum kiln_node_kind {
    KILN_NODE_BUFFER,
    KILN_NODE_PLACEHOLDER, /* an input of a capture; `scalar` is its position */
    KILN_NODE_CONSTANT,    /* `scalar` is the value; a complex scalar has its imaginary part too */
    KILN_NODE_IOTA,
    KILN_NODE_RANDOM, /* `scalar` is the key; in a capture, how many draws came before it */
    KILN_NODE_MAP,
    KILN_NODE_VIEW, /* a packed view */
    KILN_NODE_RESHAPE,
    KILN_NODE_PAD,         /* the fill, the width before each axis, then those after */
    KILN_NODE_CONCAT,      /* the axis */
    KILN_NODE_UPDATE,      /* a packed view; the sources are the base and the value */
    KILN_NODE_REDUCE,      /* the set of axes */
    KILN_NODE_CONTRACTION, /* the set of axes, then the precision */
    KILN_NODE_ATTENTION,   /* its options; the sources are the logits, the values and any lengths */
    KILN_NODE_SCAN,        /* the axis, then whether it keeps its order */
    KILN_NODE_GATHER,
    KILN_NODE_SCATTER, /* a packed scatter; the sources are the base, the values and the indices */
    KILN_NODE_DEQUANTIZE, /* a kiln_encoding; the source is its words. See quantized.h. */
    KILN_NODE_SORT,       /* its kiln_sort_options */
    KILN_NODE_PAIR,       /* a complex number from its parts. See complex.h. */
    KILN_NODE_PART,       /* of one: 0 for the real, and 1 for the imaginary */
    KILN_NODE_FFT,        /* a kiln_fft_node; the second source is its twiddles. See fft.h. */
    KILN_NODE_TRANSFER,
    KILN_NODE_COLLECTIVE, /* a kiln_collective; a second source only has to come first */
    KILN_NODE_CALL,       /* a kiln_packed_call; one source for each buffer parameter */
    KILN_NODE_RESULT,     /* which of the tensors that a call writes, or attention's log-sum-exp */
    KILN_NODE_PACKED,     /* the kiln_layout of its source. No snapshot has one: see packed.h. */
    KILN_NODE_KINDS
} kiln_node_kind;

extern const char *const kiln_node_names[KILN_NODE_KINDS];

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

static inline kiln_shape kiln_operation_shape(const kiln_operation *operation) {
    kiln_shape shape = {operation->rank};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = operation->dims[i];
    return shape;
}

static inline size_t kiln_operation_bytes(const kiln_operation *operation) {
    return (size_t)operation->size * kiln_dtype_size(operation->dtype);
}

/* A view of rank r packs as r axes, r steps, and then a start for each axis of its source. */
typedef struct kiln_packed_view {
    const int64_t *axis, *step, *start;
} kiln_packed_view;

static inline kiln_packed_view kiln_unpack_view(const int64_t *axis, int rank) {
    return (kiln_packed_view){axis, axis + rank, axis + rank + rank};
}

static inline kiln_attention_options kiln_unpack_attention(const int64_t *attributes) {
    return (kiln_attention_options){attributes[0], attributes[1], attributes[2], attributes[3]};
}

static inline kiln_sort_options kiln_unpack_sort(const int64_t *attributes) {
    return (kiln_sort_options){attributes[0], attributes[1], attributes[2]};
}

/* A scatter packs as its order, its count of indices, their axes, and then its view. */
typedef struct kiln_packed_scatter {
    kiln_scatter_order order;
    int index_count;
    const int64_t *axes, *view;
} kiln_packed_scatter;

static inline kiln_packed_scatter kiln_unpack_scatter(const int64_t *attributes) {
    return (kiln_packed_scatter){attributes[0], (int)attributes[1], attributes + 2,
                                 attributes + 2 + attributes[1]};
}

typedef struct kiln_packed_call {
    kiln_executable *executable;
    int64_t grid[3];
    kiln_work work;
    /* One for each parameter. A buffer's is the first parameter that is the same memory, or else
     * KILN_FRESH_BUFFER plus its bytes: it is written in full, and has no source. */
    kiln_bits scalars[];
} kiln_packed_call;

#define KILN_FRESH_BUFFER ((kiln_bits)1 << 63)

/* The executable that a CALL node holds a reference to. NULL for any other kind. */
static inline kiln_executable *kiln_called_executable(const kiln_operation *operation) {
    if (operation->kind != KILN_NODE_CALL) return NULL;
    return ((const kiln_packed_call *)kiln_attributes(operation))->executable;
}

/* Both ends are included. */
typedef struct kiln_interval {
    int64_t low, high;
} kiln_interval;

static inline bool kiln_interval_contains(kiln_interval outer, kiln_interval inner) {
    return outer.low <= inner.low && inner.high <= outer.high;
}

typedef struct kiln_node {
    kiln_operation operation;
    kiln_bits scalar;
    uint64_t trace; /* the capture whose inputs it depends on, or 0 */
    /* If it is quantised, a hash of how its value follows from its words. Else 0. */
    uint64_t packing;
    uint32_t serial;    /* counts the nodes that its thread had made, and wraps */
    const char *origin; /* see runtime/note.h */
    kiln_buffer *_Atomic buffer;

    /* Guarded by the graph lock. */
    struct kiln_node **sources; /* NULL once there is a buffer */
    size_t references;
    bool exposed;      /* a user's kernel or another library may have written to the buffer */
    bool shows_shared; /* it is how a tensor sees shared memory that is not row-major */
    bool reads_shared; /* its value rests on shared memory, which can change unseen */
    bool has_range;
    kiln_interval range; /* of its integers, unless it is exposed or shared */
    bool lent;           /* an evaluation is overwriting the buffer */
    uint64_t visit;      /* the last walk that reached it, and its position there */
    int position;
    float held;                      /* see pending.c */
    struct kiln_node *older, *newer; /* among the lazy nodes, and then the dead ones */
} kiln_node;

static inline bool kiln_node_is_shared(const kiln_node *node) {
    const kiln_buffer *buffer = node->buffer;
    return buffer ? buffer->shared : node->shows_shared;
}
static inline bool kiln_node_reads_shared(const kiln_node *node) {
    return kiln_node_is_shared(node) || (node->reads_shared && !node->buffer);
}

/* Whether a user's kernel is to write it. */
static inline bool kiln_node_is_kernel_result(const kiln_node *node) {
    return node->operation.kind == KILN_NODE_RESULT && node->sources &&
           node->sources[0]->operation.kind == KILN_NODE_CALL;
}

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
