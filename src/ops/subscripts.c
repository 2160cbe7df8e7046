/* What a list of subscripts selects from a tensor, by NumPy's rules. */
#include "ops/subscripts.h"

#include <kiln/creation.h>
#include <kiln/reductions.h>

#include "graph/tape.h"
#include "ops/scan.h"
#include "ops/views.h"

#include <inttypes.h>
#include <stdio.h>

static bool is_mask(const kiln_tensor *index) { return kiln_tensor_dtype(index) == KILN_BOOL; }

/* How many axes a subscript other than the ellipsis uses up. */
static int axes_used(const kiln_subscript *subscript) {
    if (subscript->kind == KILN_SUBSCRIPT_TENSOR && is_mask(subscript->tensor))
        return kiln_shape_of(subscript->tensor)->rank;
    return subscript->kind != KILN_SUBSCRIPT_NEW_AXIS && subscript->kind != KILN_SUBSCRIPT_ELLIPSIS;
}

static kiln_status check_subscript(const kiln_selection *selection,
                                   const kiln_subscript *subscript) {
    const char *operation = selection->operation;
    if ((unsigned)subscript->kind > KILN_SUBSCRIPT_TENSOR)
        return kiln_fail(KILN_E_ARGUMENT, "%s: %d is not a kind of subscript", operation,
                         (int)subscript->kind);
    if (subscript->kind != KILN_SUBSCRIPT_TENSOR) return KILN_OK;
    if (!kiln_common_device(operation, (kiln_tensor *[]){selection->x, subscript->tensor}, 2))
        return kiln_earlier_failure();
    kiln_dtype dtype = kiln_tensor_dtype(subscript->tensor);
    if (!kiln_dtype_is_inexact(dtype)) return KILN_OK;
    return kiln_fail(KILN_E_INDEX, "%s: an index must be of integers or bools, not %s", operation,
                     kiln_dtype_name(dtype));
}

/* Checks each subscript by itself, and finds how many axes are left to the ellipsis. */
static kiln_status count_spare_axes(const kiln_selection *selection,
                                    const kiln_subscript *subscripts, size_t count, int *spare) {
    if (count && !subscripts)
        return kiln_fail(KILN_E_ARGUMENT, "%s: the subscripts are NULL", selection->operation);
    *spare = kiln_shape_of(selection->x)->rank;
    int ellipses = 0, tensors = 0;
    for (size_t i = 0; i < count; i++) {
        KILN_TRY(check_subscript(selection, &subscripts[i]));
        *spare -= axes_used(&subscripts[i]);
        ellipses += subscripts[i].kind == KILN_SUBSCRIPT_ELLIPSIS;
        tensors += subscripts[i].kind == KILN_SUBSCRIPT_TENSOR;
        if (*spare < 0 || tensors > KILN_MAX_RANK || i > (size_t)3 * KILN_MAX_RANK)
            return kiln_fail(KILN_E_INDEX, "%s: too many indices for shape %s",
                             selection->operation, KILN_SHAPE_CHARS(selection->x));
        if (ellipses > 1)
            return kiln_fail(KILN_E_INDEX, "%s: there can be only one ellipsis",
                             selection->operation);
    }
    return KILN_OK;
}

static kiln_status add_integer(kiln_selection *selection, int axis, int64_t index) {
    int64_t size = kiln_shape_of(selection->x)->dims[axis];
    if (index < -size || index >= size)
        return kiln_fail(KILN_E_INDEX, "%s: index %" PRId64 " is out of bounds for axis %d of %s",
                         selection->operation, index, axis, KILN_SHAPE_CHARS(selection->x));
    selection->view.start[axis] = index < 0 ? index + size : index;
    return KILN_OK;
}

static kiln_status add_slice(kiln_selection *selection, kiln_view *rest, int axis,
                             const kiln_subscript *slice) {
    kiln_range range;
    KILN_TRY(kiln_resolve_slice(selection->operation, kiln_shape_of(selection->x)->dims[axis],
                                slice->start, slice->stop, slice->step, &range));
    selection->view.start[axis] = range.start;
    kiln_view_add_axis(rest, range.length, axis, range.step);
    return KILN_OK;
}

static kiln_status add_tensor(kiln_selection *selection, int axis, int axis_count,
                              kiln_tensor *index) {
    const kiln_shape *shape = kiln_shape_of(selection->x);
    if (kiln_is_scalar(index)) index = kiln_to(index, kiln_tensor_device(selection->x));
    if (!index) return kiln_earlier_failure();
    for (int i = 0; i < axis_count; i++) {
        int64_t own =
            is_mask(index) ? kiln_shape_of(index)->dims[i] : 0; /* as in NumPy, 0 fits any axis */
        if (own && own != shape->dims[axis + i])
            return kiln_fail(KILN_E_INDEX, "%s: a mask of shape %s does not match axis %d of %s",
                             selection->operation, KILN_SHAPE_CHARS(index), axis + i,
                             KILN_SHAPE_CHARS(selection->x));
        kiln_view_add_axis(&selection->view, shape->dims[axis + i], axis + i, 1);
    }
    selection->indexed_rank += axis_count;
    selection->indices[selection->index_count++] = (kiln_index_tensor){
        index, axis, axis_count, kiln_size_along(shape, kiln_axis_range(axis, axis + axis_count))};
    return KILN_OK;
}

static void add_whole_axes(kiln_view *rest, const kiln_shape *shape, int first, int end) {
    for (int axis = first; axis < end; axis++) kiln_view_add_axis(rest, shape->dims[axis], axis, 1);
}

static kiln_status add_subscript(kiln_selection *selection, kiln_view *rest, int axis,
                                 int axis_count, const kiln_subscript *subscript) {
    switch (subscript->kind) {
    case KILN_SUBSCRIPT_INTEGER: return add_integer(selection, axis, subscript->start);
    case KILN_SUBSCRIPT_SLICE: return add_slice(selection, rest, axis, subscript);
    case KILN_SUBSCRIPT_TENSOR: return add_tensor(selection, axis, axis_count, subscript->tensor);
    case KILN_SUBSCRIPT_NEW_AXIS: kiln_view_add_axis(rest, 1, 0, 0); return KILN_OK;
    default:
        add_whole_axes(rest, kiln_shape_of(selection->x), axis, axis + axis_count);
        return KILN_OK;
    }
}

static bool picks(const kiln_subscript *subscript) {
    return subscript->kind == KILN_SUBSCRIPT_INTEGER || subscript->kind == KILN_SUBSCRIPT_TENSOR;
}

kiln_status kiln_select_subscripts(kiln_selection *selection, const char *operation, kiln_tensor *x,
                                   const kiln_subscript *subscripts, size_t count) {
    *selection = (kiln_selection){operation, .x = x};
    KILN_TRY(kiln_check_tensor(operation, x));
    int spare = 0, axis = 0, runs = 0;
    KILN_TRY(count_spare_axes(selection, subscripts, count, &spare));
    kiln_view rest;
    kiln_view_begin(&rest);
    for (size_t i = 0; i < count; i++) {
        const kiln_subscript *subscript = &subscripts[i];
        /* Picked rows stay in place if the tensors and integers are all adjacent, else go first. */
        if (picks(subscript) && (i == 0 || !picks(subscript - 1)))
            selection->position = runs++ ? 0 : rest.shape.rank;
        int used = subscript->kind == KILN_SUBSCRIPT_ELLIPSIS ? spare : axes_used(subscript);
        KILN_TRY(add_subscript(selection, &rest, axis, used, subscript));
        axis += used;
    }
    add_whole_axes(&rest, kiln_shape_of(x), axis, kiln_shape_of(x)->rank);
    KILN_TRY(
        kiln_check_rank(operation, rest.shape.rank + (int)kiln_most(selection->indexed_rank,
                                                                    selection->index_count > 0)));
    for (int i = 0; i < rest.shape.rank; i++)
        kiln_view_add_axis(&selection->view, rest.shape.dims[i], rest.axis[i], rest.step[i]);
    return KILN_OK;
}

kiln_tensor *kiln_checked_indices(const char *operation, const kiln_tensor *x, int axis,
                                  kiln_tensor *indices, kiln_dtype dtype) {
    int64_t size = kiln_shape_of(x)->dims[axis];
    char message[sizeof(kiln_short_text) + 96];
    (void)snprintf(message, sizeof message, "%s: an index is out of bounds for axis %d of %s",
                   operation, axis, KILN_SHAPE_CHARS(x));
    if (kiln_require_range(indices, -size, size - 1, message)) return NULL;
    kiln_tensor *cast = kiln_cast(indices, dtype);
    if (kiln_dtype_is_unsigned(kiln_tensor_dtype(indices))) return cast;
    return kiln_select(kiln_map_int(KILN_OP_LT, cast, 0), kiln_map_int(KILN_OP_ADD, cast, size),
                       cast);
}

/* Stream compaction: each true element writes its position at the count of those before it. */
kiln_tensor *kiln_true_positions(const char *operation, kiln_tensor *mask) {
    if (!mask) return NULL;
    if (kiln_tensor_size(mask) > INT32_MAX)
        return KILN_REFUSE(KILN_E_LIMIT, "%s: a mask of shape %s has 2^31 elements or more",
                           operation, KILN_SHAPE_CHARS(mask));
    kiln_tensor *flat = kiln_flattened(mask), *ones = kiln_cast(flat, KILN_I32);
    int32_t count;
    kiln_tape *tape = kiln_tape_pause(); /* a count has no gradient to lose */
    kiln_status status = kiln_read(kiln_reduce(KILN_OP_ADD, ones, 1), &count, sizeof count);
    kiln_tape_resume(tape);
    if (status != KILN_OK) return NULL;
    kiln_tensor *places = kiln_map_int(KILN_OP_SUB, kiln_running(KILN_OP_ADD, ones, 0), 1);
    kiln_device *device = kiln_tensor_device(mask);
    return kiln_scatter_vector(
        KILN_SCATTER_PERMUTES, kiln_graph_constant(device, KILN_I32, &KILN_SHAPE(count), 0),
        kiln_counted(flat, 0), kiln_select(flat, places, kiln_like_int(places, -1)));
}

kiln_status kiln_resolve_indices(const kiln_selection *selection, kiln_tensor **indices,
                                 kiln_shape *shape) {
    const char *operation = selection->operation;
    shape->rank = 0;
    for (int i = 0; i < selection->index_count; i++) {
        kiln_tensor *index = selection->indices[i].tensor;
        indices[i] = is_mask(index) ? kiln_true_positions(operation, index) : index;
        if (!indices[i]) return kiln_earlier_failure();
        kiln_shape earlier = *shape;
        if (!kiln_broadcast_with(shape, kiln_shape_of(indices[i])))
            return kiln_fail(KILN_E_INDEX, "%s: cannot broadcast indices of shape %s with %s",
                             operation, kiln_shape_text(&earlier).chars,
                             KILN_SHAPE_CHARS(indices[i]));
    }
    KILN_TRY(kiln_shape_check(operation, shape));
    kiln_dtype dtype = kiln_index_type(
        kiln_size_along(&selection->view.shape, kiln_axis_range(0, selection->indexed_rank)));
    for (int i = 0; i < selection->index_count; i++) {
        const kiln_index_tensor *index = &selection->indices[i];
        kiln_tensor *own =
            is_mask(index->tensor) || kiln_shape_size(shape) == 0
                ? kiln_cast(indices[i], dtype)
                : kiln_checked_indices(operation, selection->x, index->axis, indices[i], dtype);
        if (!(indices[i] = kiln_broadcast(own, shape))) return kiln_earlier_failure();
    }
    return KILN_OK;
}

kiln_tensor *kiln_selected_rows(const kiln_selection *selection) {
    kiln_tensor *indices[KILN_MAX_RANK] = {0};
    if (kiln_resolve_indices(selection, indices, &(kiln_shape){0})) return NULL;
    kiln_tensor *rows = indices[0];
    for (int i = 1; i < selection->index_count; i++)
        rows = kiln_map2(KILN_OP_ADD, kiln_map_int(KILN_OP_MUL, rows, selection->indices[i].extent),
                         indices[i]);
    return rows;
}
