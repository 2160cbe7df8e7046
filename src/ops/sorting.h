/* Sorting and searching, for other operations. These trust their arguments and pass NULL on. */
#ifndef KILN_OPS_SORTING_H
#define KILN_OPS_SORTING_H

#include <kiln/sorting.h>

#include "ops/promotion.h"

/* That `x` has the axis, which is made to count from the start, and that it is short enough to
 * sort. */
kiln_status kiln_check_sortable(const char *operation, const kiln_tensor *x, int *axis);

/* The positions of the first `count` of a stable sort along the last axis; and the values, unless
 * that is NULL. */
kiln_tensor *kiln_select_first(kiln_tensor *x, int64_t count, bool descending,
                               kiln_tensor **values);

/* As kiln_searchsorted(), for operands of one type. The result is i32 or i64. */
kiln_tensor *kiln_search(kiln_tensor *sorted, kiln_tensor *values, bool right);

#endif
