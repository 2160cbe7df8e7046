/* What a thread has touched since it began a capture.
 *
 * Each tensor from outside the capture, passed in or merely used, gets a placeholder: a tensor with
 * no value, which takes all reads and writes in its place. The original is left alone. */
#ifndef KILN_GRAPH_TRACE_H
#define KILN_GRAPH_TRACE_H

#include "graph/random.h"
#include "graph/structure.h"

typedef struct kiln_trace_input {
    kiln_tensor *original, *placeholder;
    kiln_node *first_node; /* the placeholder points elsewhere once it has been written */
    bool used_directly;    /* reached by its own name, so every replay means this very tensor */
    bool is_added;         /* by kiln_capture_add_inputs(), which overrides `used_directly` */
    bool is_stored_to;     /* by a user's kernel */
} kiln_trace_input;

/* A range check that waits for a replay. With no message it is an effect, which is only computed.
 */
typedef struct kiln_guard {
    kiln_tensor *tensor;
    kiln_interval allowed;
    char *message;
} kiln_guard;

/* It holds a reference to each tensor and node in it. */
typedef struct kiln_trace {
    uint64_t id;
    kiln_trace_input *inputs;
    kiln_guard *guards;
    size_t input_count, input_capacity, guard_count, guard_capacity;
    size_t *table, table_size; /* finds an input by its original: its position plus one, or 0 */
    kiln_random_use random;
    kiln_precision precision; /* the default when it began, which a replay must have too */
} kiln_trace;

/* As set by kiln_set_default_precision(). */
kiln_precision kiln_default_precision(void);

/* Makes a zeroed trace this thread's, until it ends. */
void kiln_trace_begin(kiln_trace *trace);
void kiln_trace_end(kiln_trace *trace);
/* Lets go of every tensor, and keeps what the guards say. */
void kiln_trace_release_tensors(kiln_trace *trace);
void kiln_trace_free(kiln_trace *trace);

/* This thread's trace and its id, or NULL and 0. */
kiln_trace *kiln_trace_current(void);
uint64_t kiln_trace_id(void);

/* The input for an outside tensor, added if it is new. Valid until the next one is. */
kiln_trace_input *kiln_trace_input_for(kiln_trace *trace, kiln_tensor *original);
/* The tensor that this thread means by `tensor`. Passes NULL on. */
kiln_tensor *kiln_trace_resolve(kiln_tensor *tensor);
kiln_status kiln_trace_add_guard(kiln_trace *trace, kiln_tensor *tensor, kiln_interval allowed,
                                 const char *message);
/* NULL if there is none. */
kiln_tensor *kiln_trace_last_effect(const kiln_trace *trace);

#endif
