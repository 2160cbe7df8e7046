/* The trace of a function that is being differentiated: a list of its steps, in order.
 *
 * Only values that depend on the marked inputs have entries, and a value is known by its node, so
 * tensors carry no flag. The steps are recorded above the delegates: a sharded operation is one
 * entry. Nested differentiations share their thread's tape. */
#ifndef KILN_GRAPH_TAPE_H
#define KILN_GRAPH_TAPE_H

#include "graph/tensor.h"

typedef struct kiln_entry {
    int kind; /* a kiln_node_kind, or beyond those a kiln_named_kind */
    kiln_op op;
    kiln_tensor *value;
    kiln_tensor *const *sources; /* NULL stands for an optional one that is absent */
    size_t source_count;
    const void *attributes;
    size_t attribute_bytes;
    void (*free_attributes)(const void *); /* or NULL */

    /* Positions plus one, or 0 for no entry. The tape fills these in. */
    const size_t *links; /* of the sources */
    size_t replaces;     /* of the last primitive of a named operation */
} kiln_entry;

/* It has its own names for all the tensors of its entries, which later writes leave alone. */
typedef struct kiln_tape {
    atomic_size_t references;
    const kiln_entry **entries;
    size_t count, capacity;
    size_t *table, table_size; /* finds the latest entry of a value */
    int depth;                 /* of the differentiations that are tracing */
    kiln_arena arena;
} kiln_tape;

/* Starts this thread's tape, or joins it, and gives a reference that outlasts the end. */
kiln_tape *kiln_tape_begin(void);
void kiln_tape_end(kiln_tape *tape);
void kiln_tape_release(kiln_tape *tape);
/* NULL if nothing is being recorded. */
kiln_tape *kiln_tape_current(void);
/* Records nothing until its result, which may be NULL, is resumed. */
kiln_tape *kiln_tape_pause(void);
void kiln_tape_resume(kiln_tape *paused);

/* Whether they are the same value, and not merely equal ones. */
bool kiln_is_same_value(kiln_tensor *a, kiln_tensor *b);
/* The entry of a tensor that depends on a marked input, or NULL. Accepts NULL. */
const kiln_entry *kiln_entry_of(kiln_tensor *tensor);
/* The same, as a link. */
size_t kiln_link_to(kiln_tensor *tensor);
bool kiln_any_traced(kiln_tensor *const *tensors, size_t count);
/* Fails if the tensor has an entry, since no gradient could follow its values out. */
kiln_status kiln_check_untraced(kiln_tensor *tensor);

/* Appends a copy of the entry. Its value may be NULL, for a mere marker. */
kiln_status kiln_tape_append(kiln_tape *tape, kiln_entry entry);
/* The same if any source is traced. Gives the value, or NULL if that is NULL or on failure. */
kiln_tensor *kiln_record(kiln_entry entry);
/* An equal value that has no entry yet. */
kiln_tensor *kiln_distinct(kiln_tensor *x);
/* Records that `moved` holds the values of `x` on other devices, and gives the tensor to use. */
kiln_tensor *kiln_record_move(kiln_tensor *moved, kiln_tensor *x);

#endif
