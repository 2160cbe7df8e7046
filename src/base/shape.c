/* The limits of shapes, and their sizes. */
#include "base/shape.h"

#include "base/text.h"

#include <string.h>

kiln_status kiln_shape_check(const char *operation, const kiln_shape *shape) {
    if (shape->rank < 0 || shape->rank > KILN_MAX_RANK)
        return kiln_fail(KILN_E_LIMIT, "%s: needs %d axes, and a tensor can have 0 to %d",
                         operation, shape->rank, KILN_MAX_RANK);
    int64_t size = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t dim = shape->dims[axis];
        if (dim < 0)
            return kiln_fail(KILN_E_SHAPE, "%s: the shape %s has a negative size", operation,
                             kiln_shape_text(shape).chars);
        if (dim && (__builtin_mul_overflow(size, dim, &size) || size > KILN_MAX_ELEMENTS))
            return kiln_fail(KILN_E_LIMIT, "%s: the shape %s is beyond the limit of 2^56 elements",
                             operation, kiln_shape_text(shape).chars);
    }
    return KILN_OK;
}

int64_t kiln_shape_size(const kiln_shape *shape) {
    int64_t size = 1;
    for (int axis = 0; axis < shape->rank; axis++) size *= shape->dims[axis];
    return size;
}

bool kiln_shape_equal(const kiln_shape *a, const kiln_shape *b) {
    return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof(int64_t)) == 0;
}

int64_t kiln_size_along(const kiln_shape *shape, uint32_t mask) {
    int64_t size = 1;
    for (int i = 0; i < shape->rank; i++)
        if (mask >> i & 1) size *= shape->dims[i];
    return size;
}

int64_t kiln_stride_of(const kiln_shape *shape, int axis) {
    return kiln_size_along(shape, kiln_axis_range(axis + 1, shape->rank));
}
