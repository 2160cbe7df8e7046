/* The part of the graph that one evaluation needs, held still so that it can be scheduled without
 * the graph lock. Its hash covers all that shapes the program. */
#ifndef KILN_GRAPH_SNAPSHOT_H
#define KILN_GRAPH_SNAPSHOT_H

#include "graph/dag.h"
#include "graph/tensor.h"

/* It holds a reference to each node and input. */
typedef struct kiln_snapshot {
    kiln_dag dag;
    kiln_buffer **inputs; /* NULL for the placeholders of a capture */
    kiln_bits *scalars;
    size_t input_count, scalar_count;
    uint64_t trace; /* the capture that it is for, or 0 */
    kiln_hash hash;
} kiln_snapshot;

/* Fills a zeroed snapshot with what the tensors need, and `positions`, unless it is NULL, with the
 * item of each. Without a trace, tensors that have their values are left out, and so are those of
 * this thread's capture. Free it on failure too. */
kiln_status kiln_snapshot_take(kiln_snapshot *snapshot, uint64_t trace, kiln_tensor *const *tensors,
                               size_t count, int *positions);
/* First gives item i the buffer `outputs[output_of[i]]`, where there are outputs and that is not
 * negative. */
void kiln_snapshot_free(kiln_snapshot *snapshot, const int *output_of, kiln_buffer *const *outputs);

#endif
