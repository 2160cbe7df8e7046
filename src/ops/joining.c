/* Joining, splitting and repeating. */
#include "ops/promotion.h"
#include "ops/views.h"

#include <inttypes.h>
#include <stdlib.h>

static kiln_status too_long(const char *operation, const kiln_tensor *x, int axis) {
    return kiln_fail(KILN_E_LIMIT, "%s: axis %d of %s would grow beyond 2^56 elements", operation,
                     axis, KILN_SHAPE_CHARS(x));
}

/* The shapes must agree along every axis but `free_axis`, which may be -1. */
static kiln_status check_parts(const char *operation, kiln_tensor *const *parts, size_t count,
                               int free_axis) {
    kiln_shape first = *kiln_shape_of(parts[0]);
    int64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        KILN_TRY(kiln_check_tensor(operation, parts[i]));
        const kiln_shape *shape = kiln_shape_of(parts[i]);
        if (free_axis >= 0 && free_axis < shape->rank) {
            first.dims[free_axis] = shape->dims[free_axis];
            total += shape->dims[free_axis];
        }
        if (!kiln_shape_equal(&first, shape))
            return kiln_fail(KILN_E_SHAPE,
                             "%s: cannot join part 0, of shape %s, with part %zu, of shape %s",
                             operation, KILN_SHAPE_CHARS(parts[0]), i, KILN_SHAPE_CHARS(parts[i]));
        if (total > KILN_MAX_ELEMENTS) return too_long(operation, parts[0], free_axis);
    }
    return KILN_OK;
}

static kiln_tensor *join(kiln_tensor *const *parts, size_t count, int axis, bool axis_is_new) {
    kiln_tensor **ready = (kiln_tensor **)kiln_allocate(count, sizeof *ready);
    if (!ready) return NULL;
    kiln_dtype dtype = kiln_result_type(parts, count);
    kiln_scope scope = kiln_scope_open();
    for (size_t i = 0; i < count; i++)
        ready[i] = kiln_cast(axis_is_new ? kiln_unsqueeze(parts[i], axis) : parts[i], dtype);
    kiln_tensor *joined = count == 1 ? ready[0] : kiln_graph_concat(ready, count, axis);
    free((void *)ready);
    return kiln_finish_distinct(scope, joined, parts[0]);
}

kiln_tensor *kiln_concat(kiln_tensor *const *parts, size_t count, int axis) {
    if (!kiln_common_device("concat", parts, count) || kiln_check_axis("concat", parts[0], &axis) ||
        check_parts("concat", parts, count, axis))
        return NULL;
    return join(parts, count, axis, false);
}

kiln_tensor *kiln_stack(kiln_tensor *const *parts, size_t count, int axis) {
    if (!kiln_common_device("stack", parts, count) ||
        kiln_check_new_axis("stack", parts[0], &axis) || check_parts("stack", parts, count, -1))
        return NULL;
    return join(parts, count, axis, true);
}

kiln_status kiln_split(kiln_tensor *x, const int64_t *cuts, size_t count, int axis,
                       kiln_tensor **parts) {
    if (!parts || (count && !cuts))
        return kiln_fail(KILN_E_ARGUMENT, "split: the cuts or the parts are NULL");
    for (size_t i = 0; i <= count; i++) parts[i] = NULL;
    KILN_TRY(kiln_check_axis("split", x, &axis));
    /* The parts leave the scope together, so that a failure leaves the caller none to release. */
    kiln_scope scope = kiln_scope_open();
    bool complete = true;
    for (size_t i = 0; complete && i <= count; i++) {
        int64_t start = i == 0 ? 0 : kiln_most(cuts[i - 1], -INT64_MAX);
        int64_t stop = i == count ? INT64_MAX : kiln_most(cuts[i], -INT64_MAX);
        parts[i] = kiln_slice(x, axis, start, stop, 1);
        complete = parts[i] != NULL;
    }
    for (size_t i = 0; i <= count; i++) parts[i] = complete ? kiln_retain(parts[i]) : NULL;
    kiln_scope_close(scope);
    for (size_t i = 0; i <= count; i++)
        kiln_release(kiln_scope_return(kiln_scope_open(), parts[i]));
    return complete ? KILN_OK : kiln_earlier_failure();
}

kiln_tensor *kiln_roll(kiln_tensor *x, int64_t shift, int axis) {
    if (kiln_check_axis("roll", x, &axis)) return NULL;
    int64_t size = kiln_shape_of(x)->dims[axis];
    if (size == 0 || shift % size == 0) return kiln_copy(x);
    shift = (shift % size + size) % size;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *parts[] = {kiln_narrowed(x, axis, size - shift, shift),
                            kiln_narrowed(x, axis, 0, size - shift)};
    return kiln_finish(scope, kiln_graph_concat(parts, 2, axis));
}

/* Sets the copies along an axis of their own, inside or outside `axis`, and merges the two. */
static kiln_tensor *repeated(const char *operation, kiln_tensor *x, int64_t times, int axis,
                             bool inside) {
    if (!x || times == 1) return x;
    if (times < 0)
        return KILN_REFUSE(KILN_E_ARGUMENT, "%s: cannot repeat %" PRId64 " times", operation,
                           times);
    const kiln_shape *own = kiln_shape_of(x);
    kiln_shape shape = *own;
    if (__builtin_mul_overflow(own->dims[axis], times, &shape.dims[axis])) {
        too_long(operation, x, axis);
        return NULL;
    }
    kiln_view view;
    kiln_view_begin(&view);
    for (int i = 0; i < own->rank; i++) {
        if (i == axis && !inside) kiln_view_add_axis(&view, times, 0, 0);
        kiln_view_add_axis(&view, own->dims[i], i, 1);
        if (i == axis && inside) kiln_view_add_axis(&view, times, 0, 0);
    }
    if (kiln_shape_check(operation, &view.shape)) return NULL;
    return kiln_graph_reshape(kiln_graph_view(x, &view), &shape);
}

kiln_tensor *kiln_repeat(kiln_tensor *x, int64_t times, int axis) {
    if (kiln_check_axis("repeat", x, &axis)) return NULL;
    kiln_scope scope = kiln_scope_open();
    return kiln_finish_distinct(scope, repeated("repeat", x, times, axis, true), x);
}

kiln_tensor *kiln_tile(kiln_tensor *x, kiln_shape times) {
    if (kiln_check_tensor("tile", x) || kiln_check_rank("tile", times.rank)) return NULL;
    kiln_shape shape = {.rank = times.rank};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = 1;
    kiln_broadcast_with(&shape, kiln_shape_of(x));
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *tiled = kiln_reshaped(x, &shape);
    for (int i = 0; i < times.rank; i++)
        tiled = repeated("tile", tiled, times.dims[i], shape.rank - times.rank + i, false);
    return kiln_finish_distinct(scope, tiled, x);
}
