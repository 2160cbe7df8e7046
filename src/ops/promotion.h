/* NumPy 2's rules for types: promotion, scalars and casts. */
#ifndef KILN_OPS_PROMOTION_H
#define KILN_OPS_PROMOTION_H

#include <kiln/elementwise.h>

#include "ops/checks.h"

static inline bool kiln_is_scalar(const kiln_tensor *x) { return x && !kiln_tensor_device(x); }
/* The value of a scalar, rounded if need be. NaN for a complex one. */
double kiln_scalar_value(kiln_tensor *scalar);

/* The smallest float type that holds every value of `dtype`, or else float64. */
kiln_dtype kiln_float_type_for(kiln_dtype dtype);

/* -1 or 1 if `x` is an integer scalar below or above the range of the integer type `dtype`. */
int kiln_scalar_beyond(kiln_tensor *x, kiln_dtype dtype);
/* Converts one value as storing a Python number does: what an integer type cannot hold fails. */
kiln_status kiln_convert_value(const char *operation, kiln_dtype to, kiln_dtype from,
                               kiln_bits *bits);

/* A tensor, cast as by kiln_astype() and broadcast; or a scalar, converted as above and placed on
 * `device`. The caller has checked that it broadcasts. */
kiln_tensor *kiln_operand_as(const char *operation, kiln_tensor *x, kiln_device *device,
                             kiln_dtype dtype, const kiln_shape *shape);

#endif
