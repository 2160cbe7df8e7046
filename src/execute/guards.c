/* Range checks, made at once or left to each replay. */
#include "execute/guards.h"

#include "execute/memory.h"
#include "graph/compose.h"
#include "graph/composite.h"
#include "graph/trace.h"

enum { MOST_CHECKED_ON_HOST = 4096 }; /* a kernel reduces more to one bool */

static kiln_tensor *all_within(kiln_tensor *integers, kiln_interval allowed) {
    kiln_dtype dtype = integers->dtype;
    kiln_tensor *x = kiln_flattened(kiln_cast(
        integers, dtype == KILN_I32 && allowed.low >= INT32_MIN && allowed.high <= INT32_MAX
                      ? KILN_I32
                      : KILN_I64));
    if (dtype == KILN_U64) allowed.low = kiln_most(allowed.low, 0); /* its largest have wrapped */
    kiln_tensor *within =
        kiln_map2(KILN_OP_AND, kiln_map2(KILN_OP_LE, kiln_like_int(x, allowed.low), x),
                  kiln_map_int(KILN_OP_LE, x, allowed.high));
    return kiln_cast(kiln_reduce(KILN_OP_MIN, kiln_cast(within, KILN_I32), 1), KILN_BOOL);
}

static kiln_status read_interval(kiln_buffer *buffer, kiln_dtype dtype, size_t count,
                                 kiln_interval *found) {
    int64_t copy[MOST_CHECKED_ON_HOST];
    size_t size = kiln_dtype_size(dtype);
    KILN_TRY(kiln_buffer_read(buffer, 0, copy, count * size));
    *found = (kiln_interval){INT64_MAX, INT64_MIN};
    for (size_t i = 0; i < count; i++) {
        int64_t value = size == sizeof *copy
                            ? copy[i]
                            : (int64_t)kiln_bits_load(dtype, (const char *)copy + i * size);
        if (dtype == KILN_U64 && value < 0) value = INT64_MAX;
        *found = (kiln_interval){kiln_least(found->low, value), kiln_most(found->high, value)};
    }
    return KILN_OK;
}

kiln_status kiln_check_buffer(kiln_buffer *buffer, kiln_dtype dtype, size_t count,
                              kiln_interval allowed, const char *message) {
    kiln_interval found;
    KILN_TRY(read_interval(buffer, dtype, count, &found));
    return kiln_interval_contains(allowed, found) ? KILN_OK
                                                  : kiln_fail(KILN_E_INDEX, "%s", message);
}

kiln_status kiln_prepare_guard(kiln_guard *guard, bool needs_bool) {
    if (!guard->message || (!needs_bool && kiln_tensor_size(guard->tensor) <= MOST_CHECKED_ON_HOST))
        return KILN_OK;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *holds = kiln_retain(all_within(guard->tensor, guard->allowed));
    kiln_scope_close(scope);
    if (!holds) return kiln_earlier_failure();
    kiln_release(guard->tensor);
    guard->tensor = holds;
    guard->allowed = (kiln_interval){true, true};
    return KILN_OK;
}

static kiln_status check_now(kiln_tensor *x, kiln_interval allowed, const char *message) {
    if (kiln_tensor_size(x) > MOST_CHECKED_ON_HOST) {
        x = all_within(x, allowed);
        allowed = (kiln_interval){true, true};
    }
    kiln_buffer *buffer = kiln_tensor_memory(x, false);
    if (!buffer) return kiln_earlier_failure();
    kiln_status status =
        kiln_check_buffer(buffer, x->dtype, (size_t)kiln_tensor_size(x), allowed, message);
    kiln_buffer_release(buffer);
    return status;
}

static kiln_status require(kiln_tensor *x, kiln_interval allowed, const char *message) {
    bool is_needed;
    if (x && x->composite) x = kiln_composite_whole(x);
    if (!(x = kiln_simplify_range_check(x, &allowed, &is_needed))) return kiln_earlier_failure();
    if (!is_needed) return KILN_OK;
    return x->node->trace && kiln_trace_current()
               ? kiln_trace_add_guard(kiln_trace_current(), x, allowed, message)
               : check_now(x, allowed, message);
}

kiln_status kiln_require_range(kiln_tensor *integers, int64_t low, int64_t high,
                               const char *message) {
    kiln_scope scope = kiln_scope_open();
    kiln_status status = require(integers, (kiln_interval){low, high}, message);
    kiln_scope_close(scope);
    return status;
}
