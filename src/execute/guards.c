/* Range checks, made at once or left to each replay. A node remembers the range of its integers, so
 * that checking them again, or checking what came from the host, does not wait for the device. */
#include "execute/guards.h"

#include "base/error.h"
#include "base/integers.h"
#include "execute/memory.h"
#include "graph/compose.h"
#include "graph/composite.h"
#include "graph/tape.h"

#include <string.h>

enum { MOST_READ = 4096 }; /* a kernel reduces more to their least and greatest */

kiln_interval kiln_range_of_data(kiln_dtype dtype, const void *data, size_t count) {
    kiln_interval found = {INT64_MAX, INT64_MIN};
    size_t size = kiln_dtype_size(dtype);
    for (size_t i = 0; i < count; i++) {
        int64_t value;
        if (size == sizeof value)
            memcpy(&value, (const char *)data + i * size, sizeof value);
        else
            value = (int64_t)kiln_bits_load(dtype, (const char *)data + i * size);
        if (dtype == KILN_U64 && value < 0) value = INT64_MAX;
        found = (kiln_interval){kiln_least(found.low, value), kiln_most(found.high, value)};
    }
    return found;
}

static kiln_status read_range(kiln_buffer *buffer, kiln_dtype dtype, size_t count,
                              kiln_interval *found) {
    int64_t copy[MOST_READ];
    KILN_TRY(kiln_buffer_read(buffer, 0, copy, count * kiln_dtype_size(dtype)));
    *found = kiln_range_of_data(dtype, copy, count);
    return KILN_OK;
}

/* Few integers with the same range. */
static kiln_tensor *extremes_of(kiln_tensor *x) {
    if (kiln_tensor_size(x) <= MOST_READ) return x;
    x = kiln_flattened(kiln_dtype_size(x->dtype) < 4 ? kiln_cast(x, KILN_I32) : x);
    return kiln_graph_concat(
        (kiln_tensor *[]){kiln_reduce(KILN_OP_MIN, x, 1), kiln_reduce(KILN_OP_MAX, x, 1)}, 2, 0);
}

static bool recall_range(kiln_tensor *x, kiln_interval *found) {
    kiln_graph_lock();
    const kiln_node *node = x->node;
    bool is_known = node->has_range && !node->exposed && !kiln_node_is_shared(node);
    *found = node->range;
    kiln_graph_unlock();
    return is_known;
}

void kiln_remember_range(kiln_node *node, kiln_interval range) {
    kiln_graph_lock();
    node->range = range;
    node->has_range = true;
    kiln_graph_unlock();
}

static kiln_status verdict(kiln_interval found, kiln_interval allowed, const char *message) {
    return kiln_interval_contains(allowed, found) ? KILN_OK
                                                  : kiln_fail(KILN_E_INDEX, "%s", message);
}

kiln_status kiln_check_tensor_range(kiln_tensor *x, kiln_interval allowed, const char *message) {
    kiln_interval found;
    if (recall_range(x, &found)) return verdict(found, allowed, message);
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *own = kiln_graph_alias(x), *few = own ? extremes_of(own) : NULL;
    kiln_buffer *buffer = kiln_tensor_memory(few, false);
    kiln_status status = buffer
                             ? read_range(buffer, few->dtype, (size_t)kiln_tensor_size(few), &found)
                             : kiln_earlier_failure();
    if (status == KILN_OK) kiln_remember_range(own->node, found);
    kiln_buffer_release(buffer);
    kiln_scope_close(scope);
    return status == KILN_OK ? verdict(found, allowed, message) : status;
}

kiln_status kiln_check_buffer_range(kiln_buffer *buffer, kiln_dtype dtype, size_t count,
                                    kiln_interval allowed, const char *message) {
    kiln_interval found;
    KILN_TRY(read_range(buffer, dtype, count, &found));
    return verdict(found, allowed, message);
}

static kiln_tensor *all_within(kiln_tensor *integers, kiln_interval allowed) {
    kiln_dtype dtype = integers->dtype;
    bool is_narrow = dtype == KILN_I32 && allowed.low >= INT32_MIN && allowed.high <= INT32_MAX;
    kiln_tensor *x = kiln_flattened(kiln_cast(integers, is_narrow ? KILN_I32 : KILN_I64));
    if (dtype == KILN_U64) allowed.low = kiln_most(allowed.low, 0); /* its largest have wrapped */
    kiln_tensor *within =
        kiln_map2(KILN_OP_AND, kiln_map2(KILN_OP_LE, kiln_like_int(x, allowed.low), x),
                  kiln_map_int(KILN_OP_LE, x, allowed.high));
    return kiln_cast(kiln_reduce(KILN_OP_MIN, kiln_cast(within, KILN_I32), 1), KILN_BOOL);
}

kiln_status kiln_prepare_guard(kiln_guard *guard, bool needs_bool) {
    bool is_checked_by_host = guard->tensor->node->operation.kind == KILN_NODE_PLACEHOLDER ||
                              kiln_tensor_size(guard->tensor) <= MOST_READ;
    if (!guard->message || (!needs_bool && is_checked_by_host)) return KILN_OK;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *holds = kiln_retain(all_within(guard->tensor, guard->allowed));
    kiln_scope_close(scope);
    if (!holds) return kiln_earlier_failure();
    kiln_release(guard->tensor);
    guard->tensor = holds;
    guard->allowed = (kiln_interval){true, true};
    return KILN_OK;
}

static kiln_status require(kiln_tensor *x, kiln_interval allowed, const char *message) {
    bool is_needed;
    if (x && x->composite) x = kiln_composite_whole(x);
    if (!(x = kiln_simplify_range_check(x, &allowed, &is_needed))) return kiln_earlier_failure();
    if (!is_needed) return KILN_OK;
    return x->node->trace && kiln_trace_current()
               ? kiln_trace_add_guard(kiln_trace_current(), x, allowed, message)
               : kiln_check_tensor_range(x, allowed, message);
}

kiln_status kiln_require_range(kiln_tensor *integers, int64_t low, int64_t high,
                               const char *message) {
    kiln_scope scope = kiln_scope_open();
    kiln_tape *tape = kiln_tape_pause();
    kiln_status status = require(integers, (kiln_interval){low, high}, message);
    kiln_tape_resume(tape);
    kiln_scope_close(scope);
    return status;
}
