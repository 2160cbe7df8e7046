/* NumPy's indexing, for reading and for writing. */
#ifndef KILN_INDEXING_H
#define KILN_INDEXING_H

#include <kiln/views.h>

KILN_BEGIN_DECLARATIONS

typedef enum kiln_subscript_kind {
    KILN_SUBSCRIPT_INTEGER, /* `start` */
    KILN_SUBSCRIPT_SLICE,   /* `start`, `stop` and `step`, each of which may be KILN_OPEN */
    KILN_SUBSCRIPT_NEW_AXIS,
    KILN_SUBSCRIPT_ELLIPSIS,
    KILN_SUBSCRIPT_TENSOR /* `tensor`, of integers or a boolean mask */
} kiln_subscript_kind;

/* One of the comma-separated entries of x[...]. */
typedef struct kiln_subscript {
    kiln_subscript_kind kind;
    int64_t start, stop, step;
    kiln_tensor *tensor;
} kiln_subscript;

/* x[subscripts]. Index tensors are computed at once, so that KILN_E_INDEX comes from this call. */
KILN_API kiln_tensor *kiln_get_item(kiln_tensor *x, const kiln_subscript *subscripts, size_t count);
/* x[subscripts] = value, as if `value` were read in full first. Of repeated indices the last
 * wins. Only `x` changes: tensors made from it earlier keep their values. */
KILN_API kiln_status kiln_set_item(kiln_tensor *x, const kiln_subscript *subscripts, size_t count,
                                   kiln_tensor *value);

typedef enum kiln_update {
    KILN_AT_SET,
    KILN_AT_ADD,
    KILN_AT_MULTIPLY,
    KILN_AT_MAX,
    KILN_AT_MIN
} kiln_update;

/* x.at[subscripts].add(values) and its like: a tensor that is x, with the values combined into the
 * selected elements. Repeated indices all count, in the same order in every run, and in KILN_AT_SET
 * the last wins. Once x is released, the result takes over its memory, and costs only what is
 * written. */
KILN_API kiln_tensor *kiln_at(kiln_tensor *x, const kiln_subscript *subscripts, size_t count,
                              kiln_update update, kiln_tensor *values);

/* x[...] = value. */
KILN_API kiln_status kiln_assign(kiln_tensor *x, kiln_tensor *value);
/* The second half of x += y, given x + y. Stricter than kiln_assign(): the shapes must be equal,
 * and the cast may not go from float to integer, signed to unsigned, or integer to bool. */
KILN_API kiln_status kiln_assign_in_place(kiln_tensor *x, kiln_tensor *result);

/* Replaces `axis` with the axes of `indices`. Negative indices count from the end. */
KILN_API kiln_tensor *kiln_take(kiln_tensor *x, kiln_tensor *indices, int axis);
/* `indices` has the rank of x, and the two broadcast along the other axes. */
KILN_API kiln_tensor *kiln_take_along_axis(kiln_tensor *x, kiln_tensor *indices, int axis);

/* The int64 coordinates of the elements that are not zero, as [rank, count], in row-major order.
 * Like a mask that selects, x is computed at once, and must have fewer than 2^31 elements. */
KILN_API kiln_tensor *kiln_nonzero(kiln_tensor *x);

KILN_END_DECLARATIONS

#endif
