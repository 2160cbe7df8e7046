/* Follows one element down a chain of views, with a variable for each axis. */
#include "transform/strides.h"

#include "graph/coordinates.h"

kiln_view kiln_item_view(const kiln_dag *dag, int item) {
    kiln_shape shape = kiln_operation_shape(kiln_item_operation(dag, item));
    return kiln_view_unpack(&shape, kiln_item_attributes(dag, item),
                            kiln_item_operation(dag, kiln_item_source(dag, item, 0))->rank);
}

static kiln_index position_below(const kiln_dag *dag, int item, kiln_indices *indices,
                                 kiln_coordinates element) {
    for (; kiln_item_is_view(dag, item); item = kiln_item_source(dag, item, 0)) {
        if (dag->items[item].kind == KILN_NODE_RESHAPE) continue;
        const kiln_operation *view = kiln_item_operation(dag, item);
        kiln_coordinates own;
        kiln_coordinates_reshape(indices, &element, view->rank, view->dims, &own);
        kiln_coordinates_through_view(
            indices, &own, kiln_unpack_view(kiln_attributes(view), view->rank),
            kiln_item_operation(dag, kiln_item_source(dag, item, 0)), &element);
    }
    return element.flat;
}

bool kiln_find_strides(const kiln_dag *dag, int item, kiln_strides *strides) {
    *strides = (kiln_strides){kiln_below_views(dag, item)};
    kiln_indices indices = {0};
    kiln_coordinates element;
    int variables[KILN_MAX_RANK] = {0};
    kiln_coordinates_begin(&element, kiln_item_operation(dag, item));
    if (kiln_indices_restart(&indices) == KILN_OK)
        for (int axis = 0; axis < element.rank; axis++) {
            variables[axis] = kiln_indices_add_variable(&indices, element.dims[axis]);
            element.at[axis] = kiln_index_variable(&indices, variables[axis]);
        }
    kiln_index position = 0;
    if (indices.status == KILN_OK) {
        kiln_coordinates_flatten(&indices, &element);
        position = position_below(dag, item, &indices, element);
    }
    bool is_affine = indices.status == KILN_OK && !indices.sums[position].non_affine;
    for (int axis = 0; axis < element.rank && is_affine; axis++)
        strides->along[axis] = kiln_index_stride(&indices, position, variables[axis]);
    if (is_affine) strides->offset = indices.sums[position].constant;
    kiln_indices_free(&indices);
    return is_affine;
}
