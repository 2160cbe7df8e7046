/* Rearranging tensors. A view moves no data: it becomes index arithmetic in its user. */
#ifndef KILN_VIEWS_H
#define KILN_VIEWS_H

#include <kiln/tensor.h>

KILN_BEGIN_DECLARATIONS

/* One size may be -1, to be worked out from the rest. */
KILN_API kiln_tensor *kiln_reshape(kiln_tensor *x, kiln_shape shape);
/* All elements, in row-major order, along one axis. */
KILN_API kiln_tensor *kiln_flatten(kiln_tensor *x);
/* Axis i of the result is axis `order.axes[i]` of x. KILN_ALL_AXES reverses the order. */
KILN_API kiln_tensor *kiln_permute(kiln_tensor *x, kiln_axes order);
KILN_API kiln_tensor *kiln_swap_axes(kiln_tensor *x, int first, int second);
/* Moves one axis to position `to`; the others keep their order. */
KILN_API kiln_tensor *kiln_move_axis(kiln_tensor *x, int from, int to);
/* Broadcasts to `shape`, in which -1 keeps a size. */
KILN_API kiln_tensor *kiln_expand(kiln_tensor *x, kiln_shape shape);
/* Removes axes of size 1; KILN_ALL_AXES removes each such axis. */
KILN_API kiln_tensor *kiln_squeeze(kiln_tensor *x, kiln_axes axes);
KILN_API kiln_tensor *kiln_unsqueeze(kiln_tensor *x, int axis);
KILN_API kiln_tensor *kiln_flip(kiln_tensor *x, kiln_axes axes);

/* Stands for a bound that is left out, as in Python's x[:3]. */
#define KILN_OPEN INT64_MIN
/* start:stop:step along one axis, by Python's rules. */
KILN_API kiln_tensor *kiln_slice(kiln_tensor *x, int axis, int64_t start, int64_t stop,
                                 int64_t step);

/* Adds `before.dims[i]` and `after.dims[i]` elements to axis i, filled with the scalar `value`. */
KILN_API kiln_tensor *kiln_pad(kiln_tensor *x, kiln_shape before, kiln_shape after,
                               kiln_tensor *value);

/* With what each gives for 1 2 3, and widths of 2. */
typedef enum kiln_pad_mode {
    KILN_PAD_REFLECT,   /* 3 2 1 2 3 2 1 */
    KILN_PAD_SYMMETRIC, /* 2 1 1 2 3 3 2 */
    KILN_PAD_EDGE,      /* 1 1 1 2 3 3 3 */
    KILN_PAD_WRAP       /* 2 3 1 2 3 1 2 */
} kiln_pad_mode;

/* As kiln_pad(), but with elements of x. The widths may be greater than its sizes. */
KILN_API kiln_tensor *kiln_pad_with(kiln_tensor *x, kiln_shape before, kiln_shape after,
                                    kiln_pad_mode mode);

/* Join along an existing axis, or a new one, in the promoted type of the parts. */
KILN_API kiln_tensor *kiln_concat(kiln_tensor *const *parts, size_t count, int axis);
KILN_API kiln_tensor *kiln_stack(kiln_tensor *const *parts, size_t count, int axis);
/* Cuts before each of the `count` positions in `cuts`, and so fills `count + 1` parts. */
KILN_API kiln_status kiln_split(kiln_tensor *x, const int64_t *cuts, size_t count, int axis,
                                kiln_tensor **parts);

/* Shifts towards the end of `axis`; what falls off comes in at the start. */
KILN_API kiln_tensor *kiln_roll(kiln_tensor *x, int64_t shift, int axis);
/* Each element `times` times in a row, along `axis`. */
KILN_API kiln_tensor *kiln_repeat(kiln_tensor *x, int64_t times, int axis);
/* The same with a vector of integers, one for each position or one for all. It is computed at once.
 */
KILN_API kiln_tensor *kiln_repeat_each(kiln_tensor *x, kiln_tensor *times, int axis);
/* The whole of x, `times.dims[i]` times along each axis. The two line up at their last axes. */
KILN_API kiln_tensor *kiln_tile(kiln_tensor *x, kiln_shape times);

/* result[i] = flat(x)[offset + dot(i, strides)], counted in elements. It must stay in bounds. */
KILN_API kiln_tensor *kiln_as_strided(kiln_tensor *x, kiln_shape shape, kiln_shape strides,
                                      int64_t offset);
/* Sliding windows along `axis`, which then counts the windows; a new last axis runs within one. */
KILN_API kiln_tensor *kiln_windows(kiln_tensor *x, int axis, int64_t size, int64_t stride,
                                   int64_t dilation);

/* Drops two axes, and adds a last one where their indices differ by `offset`: second - first. */
KILN_API kiln_tensor *kiln_diagonal(kiln_tensor *x, int64_t offset, int first, int second);
/* Zero above (tril) or below (triu) the given diagonal of the last two axes. */
KILN_API kiln_tensor *kiln_tril(kiln_tensor *x, int64_t diagonal);
KILN_API kiln_tensor *kiln_triu(kiln_tensor *x, int64_t diagonal);

KILN_END_DECLARATIONS

#endif
