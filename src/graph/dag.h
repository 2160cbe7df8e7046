/* A graph as an array, in which sources come before their consumers. It is the form that passes
 * rewrite and that the scheduler reads. */
#ifndef KILN_GRAPH_DAG_H
#define KILN_GRAPH_DAG_H

#include "graph/layout.h"
#include "graph/node.h"

enum { KILN_VECTOR_ALIGNMENT = 16 };
/* In place of a half type. */
#define KILN_NOT_NARROWED ((kiln_dtype)0)

typedef struct kiln_item {
    kiln_node *node;     /* for its operation and its scalar alone */
    kiln_node_kind kind; /* KILN_NODE_BUFFER for any node that has its value */
    size_t first_source;
    int source_count, consumer_count;
    /* Its position among the inputs, if it has memory, or among the scalars; or -1. */
    int argument;
    uint32_t serial;    /* of the node that it came from */
    const char *origin; /* likewise */
    bool wanted;        /* the evaluation was asked for it */
    bool checked;       /* a replay checks its values before it writes anything */
    bool visible;       /* something outside the graph refers to it */

    /* Of inputs. */
    bool aligned, shared;
    bool spare;  /* the program may overwrite it, if it does not outlive the run */
    bool padded; /* it was made by its node, a padding with zeros */

    /* What passes have decided. */
    bool constant; /* it rests on weights alone, so it is likely to be the same in every replay */
    bool foldable; /* it is also small enough to be kept from one replay to the next */
    bool stored;   /* it goes to memory, whatever fusion would choose */
    int band;      /* which few steps of a loop it belongs to, or 0. Kernels keep within a band. */
    uint8_t storage; /* a narrower kiln_dtype in which it may be stored, or KILN_NOT_NARROWED */
} kiln_item;

typedef struct kiln_dag {
    kiln_item *items;
    int *sources;
    size_t item_count, item_capacity, source_count, source_capacity;
    kiln_layout *layouts;   /* one for each item, or NULL if all are row-major */
    kiln_device *target;    /* if not NULL, it is scheduled for this, wherever its tensors are */
    bool has_weights;       /* some inputs are marked as constant */
    bool has_varying_sizes; /* other sizes will follow, so no choice should hang on these */
} kiln_dag;

static inline const kiln_operation *kiln_item_operation(const kiln_dag *dag, int item) {
    return &dag->items[item].node->operation;
}

static inline const int64_t *kiln_item_attributes(const kiln_dag *dag, int item) {
    return kiln_attributes(kiln_item_operation(dag, item));
}

static inline kiln_device *kiln_item_device(const kiln_dag *dag, int item) {
    return dag->target ? dag->target : kiln_item_operation(dag, item)->device;
}

static inline int kiln_item_source(const kiln_dag *dag, int item, int which) {
    return dag->sources[dag->items[item].first_source + (size_t)which];
}

static inline bool kiln_item_is_input(const kiln_item *item) {
    return item->kind == KILN_NODE_BUFFER || item->kind == KILN_NODE_PLACEHOLDER;
}

static inline bool kiln_item_is_root(const kiln_item *item) {
    return item->wanted || item->checked;
}

static inline bool kiln_item_is_map(const kiln_dag *dag, int item, kiln_op op) {
    return dag->items[item].kind == KILN_NODE_MAP && kiln_item_operation(dag, item)->op == op;
}

/* A view or a reshape. */
static inline bool kiln_item_is_view(const kiln_dag *dag, int item) {
    return dag->items[item].kind == KILN_NODE_VIEW || dag->items[item].kind == KILN_NODE_RESHAPE;
}

static inline int kiln_below_views(const kiln_dag *dag, int item) {
    while (kiln_item_is_view(dag, item)) item = kiln_item_source(dag, item, 0);
    return item;
}

/* Attention's second result, which whatever kernel computes the first also stores. */
static inline bool kiln_item_is_log_sum_exp(const kiln_dag *dag, int item) {
    return dag->items[item].kind == KILN_NODE_RESULT &&
           dag->items[kiln_item_source(dag, item, 0)].kind == KILN_NODE_ATTENTION;
}

/* An update or a scatter that keeps some of its base, which is its first source. */
static inline bool kiln_item_is_write(const kiln_dag *dag, int item) {
    return dag->items[item].kind == KILN_NODE_UPDATE ||
           (dag->items[item].kind == KILN_NODE_SCATTER &&
            kiln_unpack_scatter(kiln_item_attributes(dag, item)).order != KILN_SCATTER_PERMUTES);
}

/* The type of its elements in memory. */
static inline kiln_dtype kiln_item_storage(const kiln_dag *dag, int item) {
    return dag->items[item].storage ? dag->items[item].storage
                                    : kiln_item_operation(dag, item)->dtype;
}

/* NULL if it is row-major. */
static inline const kiln_layout *kiln_item_layout(const kiln_dag *dag, int item) {
    return dag->layouts && dag->layouts[item].rank ? &dag->layouts[item] : NULL;
}

/* The elements that it takes up in memory, with any padding. */
static inline int64_t kiln_item_extent(const kiln_dag *dag, int item) {
    const kiln_layout *layout = kiln_item_layout(dag, item);
    int64_t size = kiln_item_operation(dag, item)->size;
    return layout && layout->padding
               ? size + size / layout->dims[layout->order[layout->rank - 1]] * layout->padding
               : size;
}

/* The widest queries, keys and values whose tiles one attention kernel can hold. */
static inline int64_t kiln_widest_attention(const kiln_target *target, kiln_dtype dtype) {
    bool has_room = !kiln_target_is_gpu(target) ||
                    (kiln_dtype_is_half(dtype) && target->matrix_units & KILN_MATRIX_MMA);
    return has_room ? 256 : dtype == KILN_F64 ? 64 : 128;
}

/* Appends an item, and gives room for its sources; or NULL. Its consumers are not counted. */
int *kiln_dag_add(kiln_dag *dag, kiln_item item);
void kiln_dag_free(kiln_dag *dag);

#endif
