/* Which element of a tensor is meant, and how that changes through each kind of view. */
#ifndef KILN_GRAPH_COORDINATES_H
#define KILN_GRAPH_COORDINATES_H

#include "graph/layout.h"
#include "graph/node.h"
#include "ir/index.h"

/* The coordinates are in any shape of the tensor's size, so a reshape changes nothing, and costs a
 * division only if a later view needs its axes. Under a false mask they may be out of bounds. */
typedef struct kiln_coordinates {
    int rank;
    const int64_t *dims;
    kiln_index at[KILN_MAX_RANK];
    kiln_index flat; /* the row-major position */
} kiln_coordinates;

/* Starts at the origin of the tensor. Set the coordinates, then flatten them. */
void kiln_coordinates_begin(kiln_coordinates *element, const kiln_operation *tensor);
void kiln_coordinates_flatten(kiln_indices *indices, kiln_coordinates *element);

/* The same element in the coordinates of `dims`. */
void kiln_coordinates_reshape(kiln_indices *indices, const kiln_coordinates *from, int rank,
                              const int64_t *dims, kiln_coordinates *to);
/* The element of `source` that a view of it shows at `from`, which is in the view's own shape. */
void kiln_coordinates_through_view(kiln_indices *indices, const kiln_coordinates *from,
                                   kiln_packed_view view, const kiln_operation *source,
                                   kiln_coordinates *to);
/* Where the element is in memory that has this layout. */
kiln_index kiln_position_in_layout(kiln_indices *indices, const kiln_coordinates *element,
                                   const kiln_layout *layout);

#endif
