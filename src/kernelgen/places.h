/* Which element of a tensor is meant, and how that changes through each kind of view. */
#ifndef KILN_KERNELGEN_PLACES_H
#define KILN_KERNELGEN_PLACES_H

#include "graph/layout.h"
#include "graph/node.h"
#include "ir/index.h"

/* The coordinates are in any shape of the tensor's size, so a reshape changes nothing, and costs a
 * division only if a later view needs its axes. Under a false mask they may be out of bounds. */
typedef struct kiln_place {
    int rank;
    const int64_t *dims;
    kiln_index at[KILN_MAX_RANK];
    kiln_index flat; /* the row-major position */
} kiln_place;

/* Starts at the origin of the tensor. Set the coordinates, then settle it. */
void kiln_place_begin(kiln_place *place, const kiln_operation *tensor);
void kiln_place_settle(kiln_indices *indices, kiln_place *place);

/* The same element in the coordinates of `dims`. */
void kiln_place_reshape(kiln_indices *indices, const kiln_place *from, int rank,
                        const int64_t *dims, kiln_place *to);
/* The element of `source` that a view of it shows at `from`, which is in the view's own shape. */
void kiln_place_through_view(kiln_indices *indices, const kiln_place *from, kiln_packed_view view,
                             const kiln_operation *source, kiln_place *to);
/* Where the element is in memory that has this packing. */
kiln_index kiln_place_packed(kiln_indices *indices, const kiln_place *place,
                             const kiln_packing *packing);

#endif
