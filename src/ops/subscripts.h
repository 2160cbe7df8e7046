/* What a list of subscripts selects from a tensor, by NumPy's rules. */
#ifndef KILN_OPS_SUBSCRIPTS_H
#define KILN_OPS_SUBSCRIPTS_H

#include <kiln/indexing.h>

#include "ops/promotion.h"

/* An integer tensor, which indexes one axis, or a mask, which indexes as many as it has. */
typedef struct kiln_index_tensor {
    kiln_tensor *tensor;
    int axis, axis_count; /* the first that it indexes, and how many */
    int64_t extent;       /* the product of their sizes */
} kiln_index_tensor;

/* Integers, slices and new axes make a view. Index tensors then pick rows from it. */
typedef struct kiln_selection {
    const char *operation;
    kiln_tensor *x;
    kiln_view view; /* the axes that tensors index, whole and in order, and then the rest */
    int indexed_rank;
    kiln_index_tensor indices[KILN_MAX_RANK];
    int index_count;
    int position; /* how many of the rest come before the picked rows in the result */
} kiln_selection;

kiln_status kiln_select_subscripts(kiln_selection *selection, const char *operation, kiln_tensor *x,
                                   const kiln_subscript *subscripts, size_t count);

/* The index tensors, checked, made non-negative and broadcast to one shape. A mask gives its true
 * positions, with its axes taken as one. */
kiln_status kiln_resolve_indices(const kiln_selection *selection, kiln_tensor **indices,
                                 kiln_shape *shape);
/* The rows that the index tensors pick, with the indexed axes taken as one. Computes them. */
kiln_tensor *kiln_selected_rows(const kiln_selection *selection);

/* Checks integer indices into one axis of `x`, and makes negative ones count from its start. */
kiln_tensor *kiln_checked_indices(const char *operation, const kiln_tensor *x, int axis,
                                  kiln_tensor *indices, kiln_dtype dtype);
/* The i32 row-major positions of the true elements of a mask. Computes their count. */
kiln_tensor *kiln_true_positions(const char *operation, kiln_tensor *mask);

#endif
