/* The reverse walk over a tape. */
#ifndef KILN_AUTODIFF_WALK_H
#define KILN_AUTODIFF_WALK_H

#include <kiln/grad.h>

#include "graph/tape.h"

/* A stretch of a tape. Its first entries are the inputs. */
struct kiln_pullback {
    kiln_tape *tape;
    size_t first, end, input_count, output_count;
    kiln_tensor **inputs; /* the caller's own names, until the trace ends */
    struct kiln_traced_output {
        kiln_shape shape;
        size_t link; /* as in a kiln_entry */
    } * outputs;
};

/* The attributes of a KILN_NAMED_CUSTOM. */
typedef struct kiln_custom {
    kiln_backward backward;
    size_t output_count;
} kiln_custom;

/* Builds the gradients, lazily, in the current scope. The cotangents have been checked. */
kiln_status kiln_walk_backwards(const kiln_pullback *pullback, kiln_tensor *const *cotangents,
                                kiln_tensor **gradients);

#endif
