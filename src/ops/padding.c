/* Padding, with a value or with the tensor's own elements. */
#include <kiln/views.h>

#include "ops/promotion.h"

static kiln_status check_widths(const kiln_tensor *x, const kiln_shape *before,
                                const kiln_shape *after) {
    kiln_shape shape = *kiln_shape_of(x);
    if (before->rank != shape.rank || after->rank != shape.rank)
        return kiln_fail(KILN_E_SHAPE, "pad: shape %s needs %d widths on each side, not %d and %d",
                         KILN_SHAPE_CHARS(x), shape.rank, before->rank, after->rank);
    for (int i = 0; i < shape.rank; i++) {
        if (before->dims[i] < 0 || after->dims[i] < 0)
            return kiln_fail(KILN_E_ARGUMENT, "pad: the widths %s and %s may not be negative",
                             kiln_shape_text(before).chars, kiln_shape_text(after).chars);
        if (kiln_most(before->dims[i], after->dims[i]) > KILN_MAX_ELEMENTS)
            return kiln_fail(KILN_E_LIMIT, "pad: axis %d of %s would grow beyond 2^56 elements", i,
                             KILN_SHAPE_CHARS(x));
        shape.dims[i] += before->dims[i] + after->dims[i];
    }
    return kiln_shape_check("pad", &shape);
}

static kiln_tensor *filled(kiln_tensor *x, const int64_t *before, const int64_t *after,
                           kiln_tensor *value) {
    kiln_device *device = kiln_tensor_device(x);
    kiln_tensor *fill =
        kiln_operand_as("pad", value, device, kiln_tensor_dtype(x), &KILN_SCALAR_SHAPE);
    if (!fill) return NULL;
    kiln_bits bits;
    if (kiln_is_scalar(value) && kiln_graph_is_constant(fill, &bits))
        return kiln_padded(x, before, after, bits);
    kiln_tensor *inside = kiln_padded(
        kiln_graph_constant(device, KILN_BOOL, kiln_shape_of(x), true), before, after, false);
    if (!inside) return NULL;
    return kiln_select(inside, kiln_padded(x, before, after, 0),
                       kiln_broadcast(fill, kiln_shape_of(inside)));
}

kiln_tensor *kiln_pad(kiln_tensor *x, kiln_shape before, kiln_shape after, kiln_tensor *value) {
    if (!kiln_common_device("pad", (kiln_tensor *[]){x, value}, 2) || kiln_check_tensor("pad", x) ||
        check_widths(x, &before, &after) ||
        kiln_check_broadcasts_to("pad", value, &KILN_SCALAR_SHAPE))
        return NULL;
    kiln_scope scope = kiln_scope_open();
    return kiln_finish_distinct(scope, filled(x, before.dims, after.dims, value), x);
}

static kiln_tensor *reversed(kiln_tensor *x, int axis) { return kiln_flip(x, KILN_AXES(axis)); }

/* The first `count` elements that would follow the end of x along the axis. */
static kiln_tensor *continuation(kiln_tensor *x, int axis, int64_t count, kiln_pad_mode mode) {
    if (!x) return NULL;
    int64_t size = kiln_shape_of(x)->dims[axis], skipped = mode == KILN_PAD_REFLECT && size > 1;
    kiln_tensor *period = mode == KILN_PAD_WRAP ? x
                          : mode == KILN_PAD_EDGE
                              ? kiln_narrowed(x, axis, size - 1, 1)
                              : reversed(kiln_narrowed(x, axis, 0, size - skipped), axis);
    if (mode != KILN_PAD_WRAP && mode != KILN_PAD_EDGE && count > size - skipped)
        period = kiln_graph_concat(
            (kiln_tensor *[]){period, kiln_narrowed(x, axis, skipped, size - skipped)}, 2, axis);
    if (!period) return NULL;
    kiln_shape times = *kiln_shape_of(period);
    for (int i = 0; i < times.rank; i++)
        times.dims[i] = i == axis ? kiln_divide_up(count, times.dims[i]) : 1;
    return kiln_narrowed(kiln_tile(period, times), axis, 0, count);
}

kiln_tensor *kiln_pad_with(kiln_tensor *x, kiln_shape before, kiln_shape after,
                           kiln_pad_mode mode) {
    if (kiln_check_tensor("pad", x) || check_widths(x, &before, &after)) return NULL;
    if ((unsigned)mode > KILN_PAD_WRAP)
        return KILN_REFUSE(KILN_E_ARGUMENT, "pad: %d is not a mode", (int)mode);
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *padded = x;
    /* The last join stores each part by itself, which a CPU needs for the edges of [H, W, 3]. */
    int last = before.rank - 1;
    bool ends_inside = last > 1 && !before.dims[last] && !after.dims[last];
    for (int i = 0; i <= last; i++) {
        int axis = ends_inside ? i : last - i;
        if (!before.dims[axis] && !after.dims[axis]) continue;
        if (!kiln_shape_of(x)->dims[axis])
            return kiln_finish(scope, KILN_REFUSE(KILN_E_SHAPE,
                                                  "pad: axis %d of %s has no elements to repeat",
                                                  axis, KILN_SHAPE_CHARS(x)));
        kiln_tensor *parts[] = {
            reversed(continuation(reversed(padded, axis), axis, before.dims[axis], mode), axis),
            padded, continuation(padded, axis, after.dims[axis], mode)};
        padded = kiln_graph_concat(parts, 3, axis);
    }
    return kiln_finish_distinct(scope, padded, x);
}
