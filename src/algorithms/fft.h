/* The kernels of an FFT. */
#ifndef KILN_ALGORITHMS_FFT_H
#define KILN_ALGORITHMS_FFT_H

#include "graph/fft.h"

/* What kiln_graph_fft() gives, as calls of kernels for `target`. Complex tensors are floats here,
 * with a last axis of 2; so is the result, of the given shape. `x` is aligned to 8 bytes. */
kiln_tensor *kiln_call_fft(kiln_device *target, kiln_tensor *x, kiln_tensor *twiddles,
                           const kiln_fft_node *node, const kiln_shape *shape);

#endif
