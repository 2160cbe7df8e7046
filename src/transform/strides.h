/* What a chain of views does, as the strides that NumPy would show for it. */
#ifndef KILN_TRANSFORM_STRIDES_H
#define KILN_TRANSFORM_STRIDES_H

#include "graph/dag.h"

typedef struct kiln_strides {
    int base; /* the first item below that is neither a view nor a reshape */
    int64_t offset,
        along[KILN_MAX_RANK]; /* in the base's row-major elements; 0 along a size of 1 */
} kiln_strides;

/* False if the chain has no strides, as after a reshape of a transpose. `base` is set in any case.
 */
bool kiln_find_strides(const kiln_dag *dag, int item, kiln_strides *strides);

/* Of an item that is a view. */
kiln_view kiln_item_view(const kiln_dag *dag, int item);

#endif
