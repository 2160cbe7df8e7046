/* Checks of what callers pass. `operation` starts each message. */
#ifndef KILN_OPS_CHECKS_H
#define KILN_OPS_CHECKS_H

#include "base/error.h"
#include "base/text.h"
#include "execute/guards.h"
#include "execute/memory.h"
#include "graph/complex.h"

/* kiln_fail(), for a function that returns a tensor. */
#define KILN_REFUSE(...) (kiln_fail(__VA_ARGS__), (kiln_tensor *)NULL)
/* A tensor's shape, for use within one message. */
#define KILN_SHAPE_CHARS(tensor) (kiln_shape_text(kiln_shape_of(tensor)).chars)

/* Ends every public operation: closes its scope, and settles the result (see execute/settle.h). */
kiln_tensor *kiln_finish(kiln_scope scope, kiln_tensor *result);
/* The same, where the result might be the handle `operand`, which a write to it would change. */
kiln_tensor *kiln_finish_distinct(kiln_scope scope, kiln_tensor *result,
                                  const kiln_tensor *operand);

/* The same for several. `places[i]` is where to put `results[i]`, or NULL if that is not wanted. On
 * failure all of them get NULL. */
kiln_status kiln_finish_all(kiln_scope scope, kiln_tensor **results, kiln_tensor **const *places,
                            size_t count);

/* Fails with KILN_E_ARGUMENT unless every element is true. See kiln_require_range() for when. */
kiln_status kiln_require(kiln_tensor *condition, const char *message);

/* That `x` is neither NULL nor a scalar. */
kiln_status kiln_check_tensor(const char *operation, const kiln_tensor *x);
kiln_status kiln_check_dtype(const char *operation, kiln_dtype dtype);
/* That a kiln_shape or kiln_axes has from 0 to KILN_MAX_RANK entries. */
kiln_status kiln_check_rank(const char *operation, int rank);

/* Checks `x` too, and makes a negative axis count from the start. */
kiln_status kiln_check_axis(const char *operation, const kiln_tensor *x, int *axis);
/* The same for an axis of a result that has one more than `x`. */
kiln_status kiln_check_new_axis(const char *operation, const kiln_tensor *x, int *axis);
/* The same for a list, in which none may repeat. Spells out KILN_ALL_AXES, and sets a bit of
 * `mask` for each axis. */
kiln_status kiln_check_axes(const char *operation, const kiln_tensor *x, kiln_axes *axes,
                            uint32_t *mask);

/* The one device of all operands that are not scalars, of which there must be some. A mesh wins
 * over an ordinary device. */
kiln_device *kiln_common_device(const char *operation, kiln_tensor *const *operands, size_t count);

/* Grows `shape` to what it and `other` broadcast to. False, and no error recorded, if they clash.
 */
bool kiln_broadcast_with(kiln_shape *shape, const kiln_shape *other);
/* That `x` can be repeated to fill `shape`. */
kiln_status kiln_check_broadcasts_to(const char *operation, const kiln_tensor *x,
                                     const kiln_shape *shape);

#endif
