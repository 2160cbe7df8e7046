/* Operators that carry a state through time. What can be done for all steps at once is one capture,
 * and a step is another, which is replayed with the position as data. */
#ifndef KILN_ONNX_OPERATORS_RECURRENCE_H
#define KILN_ONNX_OPERATORS_RECURRENCE_H

#include "onnx/node.h"

enum { ONNX_MOST_STATES = 9, ONNX_MOST_PASSES = ONNX_MOST_PARTS - 1 };

/* Entries that are not needed stay NULL. */
typedef struct onnx_state {
    kiln_tensor *at[ONNX_MOST_STATES];
} onnx_state;

typedef struct onnx_recurrence {
    int64_t steps;
    int passes; /* such as the two directions, each with a state of its own */
    bool is_reversed[ONNX_MOST_PASSES];
    const void *context;
    /* Both set the node's `has_failed` if a tensor is NULL that should not be. The second writes to
     * the state's tensors. Its `time` is an integer scalar. */
    void (*start)(onnx_node *node, const void *context, onnx_state *states);
    void (*step)(onnx_node *node, const void *context, int pass, kiln_tensor *time,
                 const onnx_state *state);
} onnx_recurrence;

/* Fills in the final states, in the current scope. False on failure. */
bool kiln_onnx_recur(onnx_node *node, const onnx_recurrence *recurrence, onnx_state *states);

/* These fail the node if they are given NULL. */
void kiln_onnx_assign(onnx_node *node, kiln_tensor *x, kiln_tensor *value);
/* x[time] = value. */
void kiln_onnx_record(onnx_node *node, kiln_tensor *x, kiln_tensor *time, kiln_tensor *value);

#endif
