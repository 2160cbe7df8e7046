/* The small steps that operations, decompositions and rules are written in. */
#include "graph/compose.h"

#include "graph/complex.h"

#include <string.h>

kiln_tensor *kiln_map1(kiln_op op, kiln_tensor *x) { return kiln_graph_map(op, KILN_AUTO, &x); }

kiln_tensor *kiln_map2(kiln_op op, kiln_tensor *a, kiln_tensor *b) {
    return kiln_graph_map(op, KILN_AUTO, (kiln_tensor *[]){a, b});
}

kiln_tensor *kiln_select(kiln_tensor *condition, kiln_tensor *a, kiln_tensor *b) {
    return kiln_graph_map(KILN_OP_SELECT, KILN_AUTO, (kiln_tensor *[]){condition, a, b});
}

static kiln_tensor *constant_like(const kiln_tensor *x, kiln_dtype from, kiln_bits bits) {
    if (!x) return NULL;
    kiln_dtype dtype = kiln_tensor_dtype(x);
    return kiln_graph_constant(kiln_tensor_device(x), dtype, kiln_shape_of(x),
                               kiln_bits_convert(dtype, from, bits));
}

kiln_tensor *kiln_like(const kiln_tensor *x, double value) {
    return constant_like(x, KILN_F64, kiln_bits_from_double(KILN_F64, value));
}

kiln_tensor *kiln_like_int(const kiln_tensor *x, int64_t value) {
    return constant_like(x, KILN_I64, (kiln_bits)value);
}

kiln_tensor *kiln_map_number(kiln_op op, kiln_tensor *x, double value) {
    return kiln_map2(op, x, kiln_like(x, value));
}

kiln_tensor *kiln_map_int(kiln_op op, kiln_tensor *x, int64_t value) {
    if ((op == KILN_OP_ADD && value == 0) || (op == KILN_OP_MUL && value == 1)) return x;
    return kiln_map2(op, x, kiln_like_int(x, value));
}

kiln_tensor *kiln_cast(kiln_tensor *x, kiln_dtype dtype) {
    return kiln_tensor_dtype(x) == dtype ? x : kiln_graph_map(KILN_OP_CAST, dtype, &x);
}

kiln_tensor *kiln_widen(kiln_tensor *x) {
    return kiln_dtype_is_narrow(kiln_tensor_dtype(x)) ? kiln_cast(x, KILN_F32) : x;
}

kiln_tensor *kiln_counted(const kiln_tensor *x, int axis) {
    if (!x) return NULL;
    const kiln_shape *shape = kiln_shape_of(x);
    kiln_view view = {*shape};
    view.step[axis] = 1;
    return kiln_viewed(
        kiln_graph_iota(kiln_tensor_device(x), KILN_I32, &KILN_SHAPE(shape->dims[axis])), &view);
}

void kiln_view_begin(kiln_view *view) {
    view->shape.rank = 0;
    memset(view->start, 0, sizeof view->start);
}

void kiln_view_whole(kiln_view *view, const kiln_shape *shape) {
    kiln_view_begin(view);
    for (int i = 0; i < shape->rank; i++) kiln_view_add_axis(view, shape->dims[i], i, 1);
}

void kiln_view_add_axis(kiln_view *view, int64_t size, int source_axis, int64_t step) {
    int i = view->shape.rank++;
    if (i >= KILN_MAX_RANK) return;
    view->shape.dims[i] = size;
    view->axis[i] = source_axis;
    view->step[i] = step;
}

kiln_view kiln_strided_view(const kiln_shape *shape, const int64_t *strides, int64_t offset) {
    kiln_view view = {.start = {offset}};
    for (int i = 0; i < shape->rank; i++)
        kiln_view_add_axis(&view, shape->dims[i], 0, shape->dims[i] > 1 ? strides[i] : 0);
    return view;
}

kiln_tensor *kiln_viewed(kiln_tensor *x, const kiln_view *view) {
    return !x || kiln_view_is_whole(view, kiln_shape_of(x)) ? x : kiln_graph_view(x, view);
}

kiln_tensor *kiln_reshaped(kiln_tensor *x, const kiln_shape *shape) {
    return !x || kiln_shape_equal(kiln_shape_of(x), shape) ? x : kiln_graph_reshape(x, shape);
}

kiln_tensor *kiln_flattened(kiln_tensor *x) {
    return kiln_reshaped(x, &KILN_SHAPE(kiln_tensor_size(x)));
}

kiln_tensor *kiln_broadcast(kiln_tensor *x, const kiln_shape *shape) {
    if (!x || kiln_shape_equal(kiln_shape_of(x), shape)) return x;
    const kiln_shape *own = kiln_shape_of(x);
    kiln_view view;
    kiln_view_begin(&view);
    for (int i = 0; i < shape->rank; i++) {
        int axis = i - (shape->rank - own->rank);
        bool repeats = axis < 0 || own->dims[axis] == 1;
        kiln_view_add_axis(&view, shape->dims[i], repeats ? 0 : axis, !repeats);
    }
    return kiln_graph_view(x, &view);
}

kiln_tensor *kiln_narrowed(kiln_tensor *x, int axis, int64_t start, int64_t length) {
    if (!x) return NULL;
    kiln_view view;
    kiln_view_whole(&view, kiln_shape_of(x));
    view.shape.dims[axis] = length;
    view.start[axis] = length ? start : 0;
    return kiln_viewed(x, &view);
}

kiln_tensor *kiln_padded(kiln_tensor *x, const int64_t *before, const int64_t *after,
                         kiln_bits fill) {
    for (int i = 0; x && i < kiln_shape_of(x)->rank; i++)
        if (before[i] || after[i]) return kiln_graph_pad(x, before, after, fill);
    return x;
}

kiln_tensor *kiln_swapped(kiln_tensor *x, int first, int second) {
    if (!x) return NULL;
    const kiln_shape *shape = kiln_shape_of(x);
    kiln_view view;
    kiln_view_begin(&view);
    for (int i = 0; i < shape->rank; i++) {
        int axis = i == first ? second : i == second ? first : i;
        kiln_view_add_axis(&view, shape->dims[axis], axis, 1);
    }
    return kiln_viewed(x, &view);
}

kiln_tensor *kiln_squeezed(kiln_tensor *x, uint32_t mask) {
    if (!x || !mask) return x;
    const kiln_shape *own = kiln_shape_of(x);
    kiln_shape shape = {0};
    for (int i = 0; i < own->rank; i++)
        if (!(mask >> i & 1)) shape.dims[shape.rank++] = own->dims[i];
    return kiln_graph_reshape(x, &shape);
}

kiln_tensor *kiln_reduce(kiln_op op, kiln_tensor *x, uint32_t mask) {
    x = kiln_widen(x);
    return mask ? kiln_graph_reduce(op, x, mask) : x;
}

kiln_tensor *kiln_line_starts(const kiln_tensor *x, const kiln_tensor *positions) {
    if (!x || !positions) return NULL;
    kiln_shape lines = *kiln_shape_of(x);
    int64_t length = lines.dims[lines.rank - 1];
    lines.dims[lines.rank - 1] = 1;
    kiln_tensor *numbers =
        kiln_graph_iota(kiln_tensor_device(x), kiln_index_type(kiln_tensor_size(x)), &lines);
    return kiln_broadcast(kiln_map_int(KILN_OP_MUL, numbers, length), kiln_shape_of(positions));
}

kiln_tensor *kiln_take_last(kiln_tensor *x, kiln_tensor *positions) {
    kiln_tensor *starts = kiln_line_starts(x, positions);
    if (!starts) return NULL;
    return kiln_graph_gather(
        kiln_flattened(x),
        kiln_map2(KILN_OP_ADD, starts, kiln_cast(positions, kiln_tensor_dtype(starts))));
}

kiln_tensor *kiln_scatter_vector(kiln_scatter_order order, kiln_tensor *base, kiln_tensor *values,
                                 kiln_tensor *indices) {
    if (!values) return NULL;
    kiln_scatter scatter = {KILN_OP_NOP, order, 1, .view.shape = *kiln_shape_of(values)};
    return kiln_graph_scatter(&scatter, base, values, &indices);
}

kiln_tensor *kiln_average(kiln_tensor *x, uint32_t mask) {
    if (!x) return NULL;
    if (kiln_is_complex(x)) {
        kiln_parts parts = kiln_parts_of(x);
        return kiln_graph_pair(
            (kiln_parts){kiln_average(parts.re, mask), kiln_average(parts.im, mask)});
    }
    double count = (double)kiln_size_along(kiln_shape_of(x), mask);
    return kiln_map_number(KILN_OP_DIV, kiln_reduce(KILN_OP_ADD, x, mask), count);
}

int kiln_view_follower(const kiln_view *view, int source_axis) {
    int follower = -1;
    for (int i = 0; i < view->shape.rank; i++) {
        if (!view->step[i] || view->axis[i] != source_axis || view->shape.dims[i] == 1) continue;
        if (follower >= 0) return -1;
        follower = i;
    }
    return follower;
}

int64_t kiln_view_reach(const kiln_view *view, int axis, int64_t bound) {
    return kiln_clamp(kiln_divide_up(bound - view->start[view->axis[axis]], view->step[axis]), 0,
                      view->shape.dims[axis]);
}

kiln_tensor *kiln_collapsed(kiln_tensor *x, uint32_t mask) {
    if (!x) return NULL;
    kiln_view view;
    kiln_view_whole(&view, kiln_shape_of(x));
    for (int i = 0; i < view.shape.rank; i++)
        if (mask >> i & 1) view.shape.dims[i] = kiln_least(view.shape.dims[i], 1);
    return kiln_viewed(x, &view);
}
