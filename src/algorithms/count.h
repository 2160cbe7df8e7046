/* Histograms that a GPU counts in shared memory. */
#ifndef KILN_ALGORITHMS_COUNT_H
#define KILN_ALGORITHMS_COUNT_H

#include "algorithms/call.h"

enum { KILN_COUNT_TILE = 4096, KILN_MOST_BINS = 4096 };

typedef struct kiln_bins {
    int64_t count; /* a power of two */
    /* Builds the i32 bin of a value. One that is out of range is not counted. */
    kiln_ref (*of)(kiln_call *call, kiln_ref value, const void *context);
    const void *context;
} kiln_bins;

/* Cuts each line of the matrix `x` into spans of `tiles` tiles, and gives the i32 counts of each:
 * [lines, spans, bins]. */
kiln_tensor *kiln_call_count(kiln_device *target, kiln_tensor *x, kiln_bins bins, int64_t tiles);

#endif
