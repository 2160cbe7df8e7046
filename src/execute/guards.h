/* Checking that indices are in range. */
#ifndef KILN_EXECUTE_GUARDS_H
#define KILN_EXECUTE_GUARDS_H

#include "graph/trace.h"

/* Fails with KILN_E_INDEX and `message` unless all of the integers are from `low` to `high`: at
 * once, or, if they depend on the inputs of a capture, before each replay writes anything. */
kiln_status kiln_require_range(kiln_tensor *integers, int64_t low, int64_t high,
                               const char *message);

/* Makes the guard one that the host can check: on a few integers, or on one bool. */
kiln_status kiln_prepare_guard(kiln_guard *guard, bool needs_bool);
/* The check of such a guard, given its tensor's memory. */
kiln_status kiln_check_buffer(kiln_buffer *buffer, kiln_dtype dtype, size_t count,
                              kiln_interval allowed, const char *message);

#endif
