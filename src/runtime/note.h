/* What a step is, in a person's terms: for KILN_DEBUG, profiles, timelines and kiln_explain(). */
#ifndef KILN_RUNTIME_NOTE_H
#define KILN_RUNTIME_NOTE_H

#include <kiln/linalg.h>

enum { KILN_MOST_ORIGINS = 8 };

/* Each text is cut short if it does not fit. */
typedef struct kiln_note {
    char name[64];        /* such as conv3x3_bias_relu_64x56x56 */
    char operations[160]; /* that were fused into it, in order, with ", " between them */
    char shapes[256];
    char tiling[160];
    bool is_helper;     /* it only prepares for another kernel, or finishes one */
    const char *reason; /* why its result is in memory; a literal, or NULL */
    /* The first is that of its heaviest operation. NULL ends them, unless they fill the array. */
    const char *origins[KILN_MOST_ORIGINS];
    /* Of its arithmetic, to tell which peak bounds it. */
    kiln_dtype dtype;
    kiln_precision precision;
} kiln_note;

/* Unless it is NULL, the note has it already, or there is no room. */
void kiln_note_add_origin(kiln_note *note, const char *origin);

/* Where the operations that this thread builds come from, or NULL. kiln_set_origin() keeps one copy
 * of each text for the life of the process, so origins compare by address. */
extern _Thread_local const char *kiln_origin;

#endif
