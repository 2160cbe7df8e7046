/* The geometry of a window that moves over the last one or two axes of a tensor. */
#ifndef KILN_OPS_WINDOW_H
#define KILN_OPS_WINDOW_H

#include "ops/layers.h"

/* Along one axis. Nothing here but `output` exceeds 2^30, so a sum of a few products fits. */
typedef struct kiln_sweep {
    int axis;
    int64_t input, taps, output;
    int64_t stride, dilation, before, after;
} kiln_sweep;

typedef enum kiln_window_use {
    KILN_WINDOW_CONVOLVES,
    KILN_WINDOW_POOLS,
    KILN_WINDOW_SPREADS /* a transposed convolution */
} kiln_window_use;

/* Fills in `count` sweeps, for a window with `taps[i]` elements along each. */
kiln_status kiln_plan_sweeps(const char *operation, kiln_window_use use, const kiln_tensor *x,
                             const int64_t *taps, const kiln_window *window, int count,
                             kiln_sweep *sweeps);

kiln_tensor *kiln_pad_for_sweeps(kiln_tensor *x, const kiln_sweep *sweeps, int count,
                                 kiln_bits fill);

#endif
