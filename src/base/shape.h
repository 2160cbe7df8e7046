/* The limits of shapes, and their sizes. A set of axes is a mask, with bit i for axis i. */
#ifndef KILN_BASE_SHAPE_H
#define KILN_BASE_SHAPE_H

#include <kiln/core.h>

/* So that sizes in bytes, and sums of a few indices, fit 64 bits. */
#define KILN_MAX_ELEMENTS ((int64_t)1 << 56)

/* Checks the rank, that no size is negative, and that the product of the sizes other than 0 is
 * within the limit. `operation` starts the message. */
kiln_status kiln_shape_check(const char *operation, const kiln_shape *shape);
int64_t kiln_shape_size(const kiln_shape *shape);
bool kiln_shape_equal(const kiln_shape *a, const kiln_shape *b);

/* The product of the sizes in `mask`. */
int64_t kiln_size_along(const kiln_shape *shape, uint32_t mask);
/* The row-major stride of `axis`, in elements. */
int64_t kiln_stride_of(const kiln_shape *shape, int axis);
/* The mask of the axes from `first` up to but not including `end`. */
static inline uint32_t kiln_axis_range(int first, int end) {
    return (uint32_t)(((uint64_t)1 << end) - ((uint64_t)1 << first));
}

#endif
