/* NumPy's indexing, for reading and for writing. */
#ifndef KILN_INDEXING_H
#define KILN_INDEXING_H

#include <kiln/tensor.h>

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
/* x[...] = value. */
KILN_API kiln_status kiln_assign(kiln_tensor *x, kiln_tensor *value);

KILN_API kiln_tensor *kiln_take(kiln_tensor *x, kiln_tensor *indices, int axis);
KILN_API kiln_tensor *kiln_take_along_axis(kiln_tensor *x, kiln_tensor *indices, int axis);

KILN_END_DECLARATIONS

#endif
