/* Checking that indices are in range. */
#ifndef KILN_EXECUTE_GUARDS_H
#define KILN_EXECUTE_GUARDS_H

#include "graph/trace.h"

/* Fails with KILN_E_INDEX and `message` unless all of the integers are from `low` to `high`: at
 * once, or, if they depend on the inputs of a capture, before each replay writes anything. */
kiln_status kiln_require_range(kiln_tensor *integers, int64_t low, int64_t high,
                               const char *message);

/* Makes the guard one that the host can check: on an input, on a few integers, or on one bool. */
kiln_status kiln_prepare_guard(kiln_guard *guard, bool needs_bool);
/* The check of such a guard, given that input, or the memory of its few integers. */
kiln_status kiln_check_tensor_range(kiln_tensor *x, kiln_interval allowed, const char *message);
kiln_status kiln_check_buffer_range(kiln_buffer *buffer, kiln_dtype dtype, size_t count,
                                    kiln_interval allowed, const char *message);

/* For integers that are on their way from the host. */
kiln_interval kiln_range_of_data(kiln_dtype dtype, const void *data, size_t count);
void kiln_remember_range(kiln_node *node, kiln_interval range);

#endif
