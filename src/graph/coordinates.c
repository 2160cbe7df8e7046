/* Coordinates through reshapes and views. */
#include "graph/coordinates.h"

void kiln_coordinates_begin(kiln_coordinates *element, const kiln_operation *tensor) {
    *element = (kiln_coordinates){.rank = tensor->rank, tensor->dims};
}

static kiln_index position_among(kiln_indices *indices, const kiln_coordinates *element, int first,
                                 int end) {
    kiln_index position = 0;
    int64_t stride = 1;
    for (int axis = end; axis-- > first; stride *= element->dims[axis])
        if (element->dims[axis] > 1)
            position = kiln_index_add(indices, position, element->at[axis], stride);
    return position;
}

void kiln_coordinates_flatten(kiln_indices *indices, kiln_coordinates *element) {
    element->flat = position_among(indices, element, 0, element->rank);
}

/* The slowest axis takes whatever is left, in bounds or not. */
static void unflatten(kiln_indices *indices, kiln_index position, kiln_coordinates *element,
                      int first, int end) {
    for (int axis = end; axis-- > first + 1;) {
        kiln_division division = kiln_index_divide(indices, position, element->dims[axis]);
        element->at[axis] = division.remainder;
        position = division.quotient;
    }
    element->at[first] = position;
}

/* Axes of `from` that lie whole within the fastest of `to` take no part in a division, which could
 * not tell a coordinate in the padding from one of the next row. */
static void regroup(kiln_indices *indices, const kiln_coordinates *from, int from_first,
                    int from_end, kiln_coordinates *to, int to_first, int to_end) {
    int last = to_end - 1, split = from_end;
    int64_t whole = 1;
    while (last > to_first && split - 1 > from_first &&
           to->dims[last] % (whole * from->dims[split - 1]) == 0)
        whole *= from->dims[--split];
    kiln_index position = position_among(indices, from, from_first, split);
    if (last > to_first) {
        kiln_division division = kiln_index_divide(indices, position, to->dims[last] / whole);
        to->at[last] = kiln_index_add(indices, position_among(indices, from, split, from_end),
                                      division.remainder, whole);
        position = division.quotient;
        to_end = last;
    }
    unflatten(indices, position, to, to_first, to_end);
}

/* Works on the shortest runs of axes that have equal sizes, so that a coordinate which padding has
 * taken out of bounds does not spill into its neighbour. */
void kiln_coordinates_reshape(kiln_indices *indices, const kiln_coordinates *from, int rank,
                              const int64_t *dims, kiln_coordinates *to) {
    *to = (kiln_coordinates){rank, dims, .flat = from->flat};
    for (int from_axis = 0, to_axis = 0; to_axis < rank;) {
        if (dims[to_axis] == 1) {
            to_axis++;
            continue;
        }
        int from_first = from_axis, to_first = to_axis;
        int64_t from_size = 1, to_size = dims[to_axis++];
        while (from_size != to_size) {
            if (from_size < to_size)
                from_size *= from->dims[from_axis++];
            else
                to_size *= dims[to_axis++];
        }
        regroup(indices, from, from_first, from_axis, to, to_first, to_axis);
    }
}

void kiln_coordinates_through_view(kiln_indices *indices, const kiln_coordinates *from,
                                   kiln_packed_view view, const kiln_operation *source,
                                   kiln_coordinates *to) {
    kiln_coordinates_begin(to, source);
    for (int axis = 0; axis < from->rank; axis++) {
        kiln_index *at = &to->at[view.axis[axis]];
        *at = kiln_index_add(indices, *at, from->at[axis], view.step[axis]);
    }
    for (int axis = 0; axis < to->rank; axis++)
        to->at[axis] = kiln_index_offset(indices, to->at[axis], view.start[axis]);
    kiln_coordinates_flatten(indices, to);
}

kiln_index kiln_position_in_layout(kiln_indices *indices, const kiln_coordinates *element,
                                   const kiln_layout *layout) {
    int64_t dims[KILN_MOST_LAYOUT_AXES];
    kiln_coordinates split, packed = {layout->rank, dims};
    kiln_coordinates_reshape(indices, element, layout->rank, layout->dims, &split);
    for (int i = 0; i < layout->rank; i++) {
        dims[i] = layout->dims[layout->order[i]];
        packed.at[i] = split.at[layout->order[i]];
    }
    dims[layout->rank - 1] += layout->padding;
    return position_among(indices, &packed, 0, packed.rank);
}
