/* The part of the graph that one evaluation needs, held still so that it can be scheduled without
 * the graph lock. Its hash covers all that shapes the program. */
#ifndef KILN_GRAPH_SNAPSHOT_H
#define KILN_GRAPH_SNAPSHOT_H

#include "graph/layout.h"
#include "graph/tensor.h"

enum { KILN_VECTOR_ALIGNMENT = 16 };

typedef struct kiln_item {
    kiln_node *node;
    kiln_node_kind kind; /* KILN_NODE_BUFFER for any node that has its value */
    size_t first_source;
    int source_count, consumer_count;
    /* Its position among the inputs, if it has memory, or among the scalars; or -1. */
    int argument;
    bool wanted;  /* the evaluation was asked for it */
    bool visible; /* something outside the snapshot refers to it */
    bool aligned, shared;
    bool constant; /* in a capture: it is likely to be the same in every replay */
    bool spare;    /* an input that the program may overwrite, if it does not outlive the run */
} kiln_item;

/* Sources come before their consumers. It holds a reference to each node and input. */
typedef struct kiln_snapshot {
    kiln_item *items;
    int *sources;
    kiln_buffer **inputs; /* NULL for the placeholders of a capture */
    kiln_bits *scalars;
    size_t item_count, item_capacity, source_count, source_capacity, input_count, scalar_count;
    uint64_t trace;       /* the capture that it is for, or 0 */
    kiln_device *target;  /* if not NULL, it is scheduled for this, wherever its tensors are */
    bool has_fixed_sizes; /* so its kernels may hold them as constants */
    kiln_layout *layouts; /* one for each item; NULL unless it is a capture with weights */
    kiln_hash hash;
} kiln_snapshot;

static inline const kiln_operation *kiln_item_operation(const kiln_snapshot *snapshot, int item) {
    return &snapshot->items[item].node->operation;
}

static inline kiln_device *kiln_item_device(const kiln_snapshot *snapshot, int item) {
    return snapshot->target ? snapshot->target : kiln_item_operation(snapshot, item)->device;
}

static inline int kiln_item_source(const kiln_snapshot *snapshot, int item, int which) {
    return snapshot->sources[snapshot->items[item].first_source + (size_t)which];
}

static inline bool kiln_item_is_input(const kiln_item *item) {
    return item->kind == KILN_NODE_BUFFER || item->kind == KILN_NODE_PLACEHOLDER;
}

/* Fills a zeroed snapshot with what the tensors need, and `positions`, unless it is NULL, with the
 * item of each. Without a trace, tensors that have their values are left out, and so are those of
 * this thread's capture. Free it on failure too. */
kiln_status kiln_snapshot_take(kiln_snapshot *snapshot, uint64_t trace, kiln_tensor *const *tensors,
                               size_t count, int *positions);
/* First gives item i the buffer `outputs[output_of[i]]`, where there are outputs and that is not
 * negative. */
void kiln_snapshot_free(kiln_snapshot *snapshot, const int *output_of, kiln_buffer *const *outputs);

#endif
