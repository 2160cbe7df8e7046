/* What forward and transposed convolutions share. */
#ifndef KILN_OPS_CONVOLUTION_H
#define KILN_OPS_CONVOLUTION_H

#include "ops/contraction.h"
#include "ops/window.h"

typedef struct kiln_convolution {
    kiln_contraction contraction;
    kiln_tensor *x, *weight, *bias;
    int channel_axis; /* of x: 1, or 0 if it has no batch axis */
    int64_t groups;
    int64_t inputs, outputs; /* the channels of one group */
    int sweep_count;
    kiln_sweep sweeps[2];
} kiln_convolution;

/* Checks everything, and fills in the rest from the tensors, `groups` and `sweep_count`. */
kiln_status kiln_convolution_begin(kiln_convolution *self, const char *operation,
                                   kiln_window_use use, const kiln_window *window,
                                   kiln_precision precision);

/* Starts the product with the batch axis, if there is one. */
void kiln_convolution_factors(const kiln_convolution *self, kiln_factors *factors, kiln_tensor *x,
                              kiln_tensor *weight);

/* From sums of shape [batch, group, channel, spatial...] to the result. */
kiln_tensor *kiln_convolution_end(const kiln_convolution *self, kiln_tensor *sums);

#endif
