/* The transpose of a view, as a linear map: each element goes back to where the view took it from,
 * and those that meet are summed. It is the gradient of every view, and with a product for its
 * elements, of every contraction. */
#ifndef KILN_OPS_VIEW_TRANSPOSE_H
#define KILN_OPS_VIEW_TRANSPOSE_H

#include "ops/checks.h"

enum { KILN_MOST_FACTORS = 3 };

typedef struct kiln_transposition {
    kiln_view view; /* of the target. What it takes from outside that is dropped. */
    kiln_shape target;
    kiln_dtype dtype; /* of the result */
    /* The elements are views of the factors, with the shape of `view`: one, the product of two, or
     * what `combine` makes of them, which is zero wherever the first is. */
    int factor_count;
    kiln_tensor *factors[KILN_MOST_FACTORS];
    kiln_view views[KILN_MOST_FACTORS];
    kiln_tensor *(*combine)(kiln_tensor *const *elements);
    kiln_dtype sums; /* of a product, as for kiln_graph_contract() */
    kiln_precision precision;
} kiln_transposition;

/* The part of the target that is reached, which starts at `origin`; the rest is zero. It is made of
 * contractions or sums over views, with no scatter, and multiplies no zeros between strides. */
kiln_tensor *kiln_transpose_view(const kiln_transposition *transposition, int64_t *origin);
/* Such a part, with the zeros around it. */
kiln_tensor *kiln_embedded(kiln_tensor *part, const int64_t *origin, const kiln_shape *shape);

#endif
