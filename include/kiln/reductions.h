/* Reductions and running totals. Half types accumulate in float32 and round once. */
#ifndef KILN_REDUCTIONS_H
#define KILN_REDUCTIONS_H

#include <kiln/tensor.h>

KILN_BEGIN_DECLARATIONS

/* Bools and integers are summed and multiplied as int64 or uint64, and averaged as float64. */
KILN_API kiln_tensor *kiln_sum(kiln_tensor *x, kiln_axes axes, bool keepdims);
KILN_API kiln_tensor *kiln_prod(kiln_tensor *x, kiln_axes axes, bool keepdims);
KILN_API kiln_tensor *kiln_mean(kiln_tensor *x, kiln_axes axes, bool keepdims);
KILN_API kiln_tensor *kiln_any(kiln_tensor *x, kiln_axes axes, bool keepdims);
KILN_API kiln_tensor *kiln_all(kiln_tensor *x, kiln_axes axes, bool keepdims);

/* NaN wins, and reducing an empty axis is an error. */
KILN_API kiln_tensor *kiln_max(kiln_tensor *x, kiln_axes axes, bool keepdims);
KILN_API kiln_tensor *kiln_min(kiln_tensor *x, kiln_axes axes, bool keepdims);
/* The int64 position of the first extreme, counted in row-major order over the reduced axes. */
KILN_API kiln_tensor *kiln_argmax(kiln_tensor *x, kiln_axes axes, bool keepdims);
KILN_API kiln_tensor *kiln_argmin(kiln_tensor *x, kiln_axes axes, bool keepdims);

/* The squared deviations are divided by their count less `correction`. */
KILN_API kiln_tensor *kiln_var(kiln_tensor *x, kiln_axes axes, bool keepdims, double correction);
KILN_API kiln_tensor *kiln_std(kiln_tensor *x, kiln_axes axes, bool keepdims, double correction);

KILN_API kiln_tensor *kiln_cumsum(kiln_tensor *x, int axis);
KILN_API kiln_tensor *kiln_cumprod(kiln_tensor *x, int axis);
/* Each element less the one before it, `times` times over. Of bools, whether they differ. */
KILN_API kiln_tensor *kiln_diff(kiln_tensor *x, int axis, int64_t times);

KILN_END_DECLARATIONS

#endif
