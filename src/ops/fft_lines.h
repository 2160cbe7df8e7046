/* Transforms along one axis, for any length. These trust their arguments and pass NULL on. */
#ifndef KILN_OPS_FFT_LINES_H
#define KILN_OPS_FFT_LINES_H

#include "ops/checks.h"

/* Cut or padded with zeros, at the end of the axis. */
kiln_tensor *kiln_resized(kiln_tensor *x, int axis, int64_t length);

/* Each result is multiplied by `scale`, and by nothing else. */
kiln_tensor *kiln_complex_fft(kiln_tensor *z, int axis, bool is_inverse, double scale);
kiln_tensor *kiln_real_fft(kiln_tensor *x, int axis, double scale);
/* From `length / 2 + 1` terms. */
kiln_tensor *kiln_inverse_real_fft(kiln_tensor *z, int axis, int64_t length, double scale);

#endif
