/* Views that rearrange or select the elements of one tensor. */
#include "ops/views.h"

#include "ops/creation.h"

#include <inttypes.h>

/* Unlike kiln_viewed(), these check the shape, and always give a new handle. */
static kiln_tensor *new_view(const char *operation, kiln_tensor *x, const kiln_view *view) {
    if (!x || kiln_shape_check(operation, &view->shape)) return NULL;
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope, kiln_graph_view(x, view));
}

static kiln_tensor *new_shape(const char *operation, kiln_tensor *x, const kiln_shape *shape) {
    if (!x || kiln_shape_check(operation, shape)) return NULL;
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope, kiln_graph_reshape(x, shape));
}

kiln_tensor *kiln_reshape(kiln_tensor *x, kiln_shape shape) {
    if (kiln_check_tensor("reshape", x) || kiln_check_rank("reshape", shape.rank)) return NULL;
    kiln_shape solved = shape;
    int unknown = -1;
    int64_t size = kiln_tensor_size(x), known = 1;
    bool possible = true;
    for (int i = 0; i < shape.rank; i++) {
        if (shape.dims[i] == -1 && unknown < 0)
            unknown = i;
        else if (shape.dims[i] < 0 || __builtin_mul_overflow(known, shape.dims[i], &known))
            possible = false;
    }
    if (!possible || (unknown < 0 ? known != size : known == 0 || size % known != 0))
        return KILN_REFUSE(KILN_E_SHAPE, "reshape: cannot reshape %s to %s", KILN_SHAPE_CHARS(x),
                           kiln_shape_text(&shape).chars);
    if (unknown >= 0) solved.dims[unknown] = size / known;
    return new_shape("reshape", x, &solved);
}

kiln_tensor *kiln_flatten(kiln_tensor *x) {
    if (kiln_check_tensor("flatten", x)) return NULL;
    return new_shape("flatten", x, &KILN_SHAPE(kiln_tensor_size(x)));
}

kiln_tensor *kiln_permute(kiln_tensor *x, kiln_axes order) {
    bool reversed = order.count == -1;
    uint32_t mask;
    if (kiln_check_axes("permute", x, &order, &mask)) return NULL;
    const kiln_shape *shape = kiln_shape_of(x);
    if (order.count != shape->rank)
        return KILN_REFUSE(KILN_E_SHAPE, "permute: shape %s needs %d axes, not %d",
                           KILN_SHAPE_CHARS(x), shape->rank, order.count);
    kiln_view view;
    kiln_view_begin(&view);
    for (int i = 0; i < shape->rank; i++) {
        int axis = reversed ? shape->rank - 1 - i : order.axes[i];
        kiln_view_add_axis(&view, shape->dims[axis], axis, 1);
    }
    return new_view("permute", x, &view);
}

kiln_tensor *kiln_swap_axes(kiln_tensor *x, int first, int second) {
    if (kiln_check_axis("swap_axes", x, &first) || kiln_check_axis("swap_axes", x, &second))
        return NULL;
    kiln_axes order = {.count = kiln_shape_of(x)->rank};
    for (int i = 0; i < order.count; i++)
        order.axes[i] = i == first ? second : i == second ? first : i;
    return kiln_permute(x, order);
}

kiln_tensor *kiln_move_axis(kiln_tensor *x, int from, int to) {
    if (kiln_check_axis("move_axis", x, &from) || kiln_check_axis("move_axis", x, &to)) return NULL;
    kiln_axes order = {.count = kiln_shape_of(x)->rank};
    for (int i = 0; i < order.count; i++) {
        int among_others = i - (i > to);
        order.axes[i] = i == to ? from : among_others + (among_others >= from);
    }
    return kiln_permute(x, order);
}

kiln_tensor *kiln_expand(kiln_tensor *x, kiln_shape shape) {
    if (kiln_check_tensor("expand", x) || kiln_check_rank("expand", shape.rank)) return NULL;
    const kiln_shape *own = kiln_shape_of(x);
    for (int i = 1; i <= own->rank && i <= shape.rank; i++)
        if (shape.dims[shape.rank - i] == -1) shape.dims[shape.rank - i] = own->dims[own->rank - i];
    if (kiln_shape_check("expand", &shape) || kiln_check_broadcasts_to("expand", x, &shape))
        return NULL;
    kiln_scope scope = kiln_scope_open();
    return kiln_finish_distinct(scope, kiln_broadcast(x, &shape), x);
}

kiln_tensor *kiln_squeeze(kiln_tensor *x, kiln_axes axes) {
    bool any = axes.count == -1;
    uint32_t mask;
    if (kiln_check_axes("squeeze", x, &axes, &mask)) return NULL;
    for (int i = 0; i < axes.count; i++) {
        if (kiln_shape_of(x)->dims[axes.axes[i]] == 1) continue;
        if (!any)
            return KILN_REFUSE(KILN_E_SHAPE, "squeeze: axis %d of shape %s does not have size 1",
                               axes.axes[i], KILN_SHAPE_CHARS(x));
        mask &= ~(1U << axes.axes[i]);
    }
    kiln_scope scope = kiln_scope_open();
    return kiln_finish_distinct(scope, kiln_squeezed(x, mask), x);
}

kiln_tensor *kiln_unsqueeze(kiln_tensor *x, int axis) {
    if (kiln_check_new_axis("unsqueeze", x, &axis)) return NULL;
    const kiln_shape *own = kiln_shape_of(x);
    kiln_shape shape = {.rank = own->rank + 1};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = i == axis ? 1 : own->dims[i - (i > axis)];
    return new_shape("unsqueeze", x, &shape);
}

kiln_tensor *kiln_flip(kiln_tensor *x, kiln_axes axes) {
    uint32_t mask;
    if (kiln_check_axes("flip", x, &axes, &mask)) return NULL;
    kiln_view view;
    kiln_view_whole(&view, kiln_shape_of(x));
    for (int i = 0; i < axes.count; i++) {
        int axis = axes.axes[i];
        view.start[axis] = kiln_most(view.shape.dims[axis] - 1, 0);
        view.step[axis] = -1;
    }
    return new_view("flip", x, &view);
}

static int64_t resolve_bound(int64_t bound, int64_t size, bool backward, int64_t if_open) {
    if (bound == KILN_OPEN) return if_open;
    return kiln_clamp(bound < 0 ? bound + size : bound, -backward, size - backward);
}

kiln_status kiln_resolve_slice(const char *operation, int64_t size, int64_t start, int64_t stop,
                               int64_t step, kiln_range *range) {
    *range = (kiln_range){.step = 1};
    if (step == 0) return kiln_fail(KILN_E_ARGUMENT, "%s: the step of a slice is 0", operation);
    if (step == KILN_OPEN) step = 1;
    bool backward = step < 0;
    start = resolve_bound(start, size, backward, backward ? size - 1 : 0);
    stop = resolve_bound(stop, size, backward, backward ? -1 : size);
    int64_t distance = backward ? start - stop : stop - start;
    if (distance <= 0) return KILN_OK;
    range->start = start;
    range->length = kiln_divide_up(distance, backward ? -step : step);
    if (range->length > 1) range->step = step;
    return KILN_OK;
}

kiln_tensor *kiln_slice(kiln_tensor *x, int axis, int64_t start, int64_t stop, int64_t step) {
    kiln_range range;
    if (kiln_check_axis("slice", x, &axis) ||
        kiln_resolve_slice("slice", kiln_shape_of(x)->dims[axis], start, stop, step, &range))
        return NULL;
    kiln_view view;
    kiln_view_whole(&view, kiln_shape_of(x));
    view.shape.dims[axis] = range.length;
    view.start[axis] = range.start;
    view.step[axis] = range.step;
    return new_view("slice", x, &view);
}

static bool stays_within(const kiln_view *view, int64_t size) {
    int64_t lowest = view->start[0], highest = view->start[0];
    for (int i = 0; i < view->shape.rank; i++) {
        int64_t reach, *end = view->step[i] < 0 ? &lowest : &highest;
        if (__builtin_mul_overflow(view->shape.dims[i] - 1, view->step[i], &reach) ||
            __builtin_add_overflow(*end, reach, end))
            return false;
    }
    return lowest >= 0 && highest < size;
}

kiln_tensor *kiln_as_strided(kiln_tensor *x, kiln_shape shape, kiln_shape strides, int64_t offset) {
    if (kiln_check_tensor("as_strided", x) || kiln_shape_check("as_strided", &shape)) return NULL;
    if (strides.rank != shape.rank)
        return KILN_REFUSE(KILN_E_SHAPE, "as_strided: shape %s needs %d strides, not %d",
                           kiln_shape_text(&shape).chars, shape.rank, strides.rank);
    if (kiln_shape_size(&shape) == 0)
        return kiln_graph_constant(kiln_tensor_device(x), kiln_tensor_dtype(x), &shape, 0);
    kiln_view view = kiln_strided_view(&shape, strides.dims, offset);
    if (!stays_within(&view, kiln_tensor_size(x)))
        return KILN_REFUSE(KILN_E_INDEX,
                           "as_strided: shape %s with strides %s from offset %" PRId64
                           " is out of bounds for %s",
                           kiln_shape_text(&shape).chars, kiln_shape_text(&strides).chars, offset,
                           KILN_SHAPE_CHARS(x));
    kiln_scope scope = kiln_scope_open();
    return kiln_finish_distinct(scope, kiln_viewed(kiln_flattened(x), &view), x);
}

kiln_tensor *kiln_windows(kiln_tensor *x, int axis, int64_t size, int64_t stride,
                          int64_t dilation) {
    if (kiln_check_axis("windows", x, &axis)) return NULL;
    if (size < 1 || stride < 1 || dilation < 1)
        return KILN_REFUSE(KILN_E_ARGUMENT,
                           "windows: size, stride and dilation must be positive, not %s",
                           kiln_shape_text(&KILN_SHAPE(size, stride, dilation)).chars);
    int64_t reach, length = kiln_shape_of(x)->dims[axis];
    if (__builtin_mul_overflow(size - 1, dilation, &reach) || reach >= length)
        return KILN_REFUSE(KILN_E_SHAPE,
                           "windows: a window of %" PRId64 " with dilation %" PRId64
                           " does not fit axis %d of %s",
                           size, dilation, axis, KILN_SHAPE_CHARS(x));
    kiln_view view;
    kiln_view_whole(&view, kiln_shape_of(x));
    view.shape.dims[axis] = (length - 1 - reach) / stride + 1;
    view.step[axis] = kiln_least(stride, length);
    kiln_view_add_axis(&view, size, axis, kiln_least(dilation, length));
    return new_view("windows", x, &view);
}

/* A view steps along one source axis at a time, so this walks the flattened tensor. */
kiln_tensor *kiln_diagonal(kiln_tensor *x, int64_t offset, int first, int second) {
    kiln_axes pair = KILN_AXES(first, second);
    uint32_t mask;
    if (kiln_check_axes("diagonal", x, &pair, &mask)) return NULL;
    const kiln_shape *own = kiln_shape_of(x);
    kiln_shape shape = {0}, strides = {.rank = own->rank - 1};
    for (int i = 0; i < own->rank; i++) {
        if (mask >> i & 1) continue;
        strides.dims[shape.rank] = kiln_stride_of(own, i);
        shape.dims[shape.rank++] = own->dims[i];
    }
    int64_t rows = own->dims[pair.axes[0]], columns = own->dims[pair.axes[1]];
    int64_t down = kiln_stride_of(own, pair.axes[0]), across = kiln_stride_of(own, pair.axes[1]);
    offset = kiln_clamp(offset, -rows, columns);
    int64_t row = kiln_most(-offset, 0), column = kiln_most(offset, 0);
    strides.dims[shape.rank] = down + across;
    shape.dims[shape.rank++] = kiln_least(rows - row, columns - column);
    return kiln_as_strided(x, shape, strides, row * down + column * across);
}

static kiln_tensor *triangle(const char *operation, kiln_tensor *x, bool lower, int64_t diagonal) {
    if (kiln_check_tensor(operation, x)) return NULL;
    const kiln_shape *shape = kiln_shape_of(x);
    if (shape->rank < 2)
        return KILN_REFUSE(KILN_E_SHAPE, "%s: needs at least two axes, not shape %s", operation,
                           KILN_SHAPE_CHARS(x));
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *below =
        kiln_diagonal_mask(kiln_tensor_device(x), shape->dims[shape->rank - 2],
                           shape->dims[shape->rank - 1], lower ? KILN_OP_LE : KILN_OP_LT, diagonal);
    kiln_tensor *zero = kiln_like(x, 0);
    return kiln_finish(
        scope, kiln_select(kiln_broadcast(below, shape), lower ? x : zero, lower ? zero : x));
}

kiln_tensor *kiln_tril(kiln_tensor *x, int64_t diagonal) {
    return triangle("tril", x, true, diagonal);
}

kiln_tensor *kiln_triu(kiln_tensor *x, int64_t diagonal) {
    return triangle("triu", x, false, diagonal);
}
