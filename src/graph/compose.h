/* The small steps that operations, decompositions and rules are written in.
 *
 * Like the primitives, they trust their arguments and pass NULL on. A step that would change
 * nothing makes no node and returns its operand. */
#ifndef KILN_GRAPH_COMPOSE_H
#define KILN_GRAPH_COMPOSE_H

#include "base/dtype.h"
#include "base/integers.h"
#include "graph/primitives.h"

/* Elementwise, on operands of one shape and type. */
kiln_tensor *kiln_map1(kiln_op op, kiln_tensor *x);
kiln_tensor *kiln_map2(kiln_op op, kiln_tensor *a, kiln_tensor *b);
kiln_tensor *kiln_select(kiln_tensor *condition, kiln_tensor *a, kiln_tensor *b);
/* A constant with the device, type and shape of `x`. */
kiln_tensor *kiln_like(const kiln_tensor *x, double value);
kiln_tensor *kiln_like_int(const kiln_tensor *x, int64_t value);
/* `x op value`, in the type of `x`. */
kiln_tensor *kiln_map_number(kiln_op op, kiln_tensor *x, double value);
kiln_tensor *kiln_map_int(kiln_op op, kiln_tensor *x, int64_t value);

kiln_tensor *kiln_cast(kiln_tensor *x, kiln_dtype dtype);
/* Narrow floats become float32, so that an expression of several steps rounds once. */
kiln_tensor *kiln_widen(kiln_tensor *x);
/* Each element's i32 coordinate along `axis`, with the device and shape of `x`. */
kiln_tensor *kiln_counted(const kiln_tensor *x, int axis);

/* The narrowest type of index that can count to `count`. */
static inline kiln_dtype kiln_index_type(int64_t count) {
    return count <= INT32_MAX ? KILN_I32 : KILN_I64;
}

/* A view with no axes yet, from the origin; and one of every element in order. */
void kiln_view_begin(kiln_view *view);
void kiln_view_whole(kiln_view *view, const kiln_shape *shape);
/* Past KILN_MAX_RANK it only counts, so check the rank before using the view. */
void kiln_view_add_axis(kiln_view *view, int64_t size, int source_axis, int64_t step);
/* A view of a vector, as NumPy's as_strided() makes, with strides in elements. */
kiln_view kiln_strided_view(const kiln_shape *shape, const int64_t *strides, int64_t offset);
kiln_tensor *kiln_viewed(kiln_tensor *x, const kiln_view *view);

/* The only axis of the view that moves along this one of its source, or -1. */
int kiln_view_follower(const kiln_view *view, int source_axis);
/* For such an axis, whose step is positive: how many of its elements lie before `bound` in the
 * source. */
int64_t kiln_view_reach(const kiln_view *view, int axis, int64_t bound);

/* With only the first element along the axes in `mask`. */
kiln_tensor *kiln_collapsed(kiln_tensor *x, uint32_t mask);
kiln_tensor *kiln_reshaped(kiln_tensor *x, const kiln_shape *shape);
kiln_tensor *kiln_flattened(kiln_tensor *x);
kiln_tensor *kiln_broadcast(kiln_tensor *x, const kiln_shape *shape);
/* `length` elements along `axis`, from `start`. */
kiln_tensor *kiln_narrowed(kiln_tensor *x, int axis, int64_t start, int64_t length);
kiln_tensor *kiln_padded(kiln_tensor *x, const int64_t *before, const int64_t *after,
                         kiln_bits fill);
kiln_tensor *kiln_swapped(kiln_tensor *x, int first, int second);
/* Without the axes in `mask`, which have size 1. */
kiln_tensor *kiln_squeezed(kiln_tensor *x, uint32_t mask);

/* As kiln_graph_reduce(), but the mask may be empty, and narrow floats give float32. */
kiln_tensor *kiln_reduce(kiln_op op, kiln_tensor *x, uint32_t mask);
/* For each line of `x` along its last axis, the elements at the same line of `positions`, which are
 * in range. */
kiln_tensor *kiln_take_last(kiln_tensor *x, kiln_tensor *positions);
/* The row-major position at which each such line starts, with the shape of `positions`. */
kiln_tensor *kiln_line_starts(const kiln_tensor *x, const kiln_tensor *positions);
/* The vector `base`, with base[indices[i]] = values[i]. */
kiln_tensor *kiln_scatter_vector(kiln_scatter_order order, kiln_tensor *base, kiln_tensor *values,
                                 kiln_tensor *indices);
/* The mean of a float32, float64 or complex tensor, keeping the axes. */
kiln_tensor *kiln_average(kiln_tensor *x, uint32_t mask);
#endif
