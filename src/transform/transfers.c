/* Finding the rows of a slice, and of a part of a concatenation. */
#include "transform/transfers.h"

#include "base/integers.h"

#include <string.h>

static bool can_copy_rows(const kiln_dag *dag, int transfer, const kiln_region *region) {
    const kiln_device *to = kiln_item_operation(dag, transfer)->device;
    const kiln_device *from = kiln_item_operation(dag, kiln_item_source(dag, transfer, 0))->device;
    return region->rows == 1 || (to->driver->copies_rows && from->driver->copies_rows &&
                                 region->to_pitch <= INT32_MAX && region->from_pitch <= INT32_MAX);
}

int kiln_below_reshapes(const kiln_dag *dag, int item) {
    while (dag->items[item].kind == KILN_NODE_RESHAPE) item = kiln_item_source(dag, item, 0);
    return item;
}

/* Follows views down from `top`, and gives the item below them, with the stride there of each of
 * top's axes, and the offset, in elements. */
static int follow_views(const kiln_dag *dag, int top, int64_t *strides, int64_t *offset) {
    int rank = kiln_item_operation(dag, top)->rank, item = top, axes[KILN_MAX_RANK];
    int64_t starts[KILN_MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) axes[i] = i, strides[i] = 1;
    for (; dag->items[item].kind == KILN_NODE_VIEW; item = kiln_item_source(dag, item, 0)) {
        const kiln_operation *own = kiln_item_operation(dag, item);
        kiln_packed_view view = kiln_unpack_view(kiln_attributes(own), own->rank);
        int64_t below[KILN_MAX_RANK] = {0};
        memcpy(below, view.start,
               (size_t)kiln_item_operation(dag, kiln_item_source(dag, item, 0))->rank *
                   sizeof *below);
        for (int k = 0; k < own->rank; k++) below[view.axis[k]] += starts[k] * view.step[k];
        memcpy(starts, below, sizeof starts);
        for (int i = 0; i < rank; i++)
            if (strides[i]) strides[i] *= view.step[axes[i]], axes[i] = (int)view.axis[axes[i]];
    }
    const kiln_operation *base = kiln_item_operation(dag, item);
    *offset = 0;
    for (int64_t k = base->rank - 1, stride = 1; k >= 0; stride *= base->dims[k--]) {
        *offset += starts[k] * stride;
        for (int i = 0; i < rank; i++) strides[i] *= axes[i] == k ? stride : 1;
    }
    return item;
}

/* The input that the transfer's source is evenly spaced rows of, or -1. */
static int find_slice(const kiln_dag *dag, int transfer, kiln_region *region) {
    int top = kiln_below_reshapes(dag, kiln_item_source(dag, transfer, 0));
    if (dag->items[top].kind != KILN_NODE_VIEW) return -1;
    int64_t strides[KILN_MAX_RANK], offset, run = 1, rows = 1, pitch = 0;
    int base = kiln_below_reshapes(dag, follow_views(dag, top, strides, &offset));
    if (!kiln_item_is_input(&dag->items[base])) return -1;
    const kiln_operation *slice = kiln_item_operation(dag, top);
    for (int i = slice->rank; i-- > 0;) {
        if (slice->dims[i] == 1) continue;
        if (rows == 1 && strides[i] == run) {
            run *= slice->dims[i];
            continue;
        }
        if (rows == 1) pitch = strides[i];
        if (pitch < run || strides[i] != pitch * rows) return -1;
        rows *= slice->dims[i];
    }
    size_t unit = kiln_dtype_size(slice->dtype);
    *region = (kiln_region){.from_offset = (size_t)offset * unit,
                            (size_t)run * unit,
                            (size_t)rows,
                            (size_t)run * unit,
                            (size_t)pitch * unit};
    return can_copy_rows(dag, transfer, region) ? base : -1;
}

int kiln_transfer_origin(const kiln_dag *dag, int transfer) {
    int base = find_slice(dag, transfer, &(kiln_region){0});
    return base >= 0 ? base : kiln_item_source(dag, transfer, 0);
}

kiln_region kiln_transfer_region(const kiln_dag *dag, int transfer) {
    kiln_region region;
    if (find_slice(dag, transfer, &region) >= 0) return region;
    const kiln_operation *whole = kiln_item_operation(dag, transfer);
    return (kiln_region){.bytes = (size_t)whole->size * kiln_dtype_size(whole->dtype), 1};
}

bool kiln_transfer_into_place(const kiln_dag *dag, int concat, int part, kiln_region *region) {
    int transfer = kiln_item_source(dag, concat, part);
    const kiln_item *item = &dag->items[transfer];
    if (item->kind != KILN_NODE_TRANSFER || item->consumer_count > 1 || item->wanted) return false;
    const kiln_operation *whole = kiln_item_operation(dag, concat),
                         *own = kiln_item_operation(dag, transfer);
    int64_t axis = *kiln_attributes(whole);
    size_t inner = kiln_dtype_size(whole->dtype);
    for (int64_t i = axis + 1; i < whole->rank; i++) inner *= (size_t)whole->dims[i];
    size_t run = inner * (size_t)own->dims[axis];
    *region = kiln_transfer_region(dag, transfer);
    if (run != region->bytes * region->rows) { /* its place is several rows */
        if (region->rows > 1 && region->bytes != run) return false;
        if (region->rows == 1)
            *region =
                (kiln_region){0, region->from_offset, run, region->bytes / run, .from_pitch = run};
        region->to_pitch = inner * (size_t)whole->dims[axis];
    }
    for (int earlier = 0; earlier < part; earlier++)
        region->to_offset +=
            inner *
            (size_t)kiln_item_operation(dag, kiln_item_source(dag, concat, earlier))->dims[axis];
    return can_copy_rows(dag, transfer, region);
}
