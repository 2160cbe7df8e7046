/* Reading and writing through subscripts. */
#include <kiln/quantization.h>

#include "execute/settle.h"
#include "graph/quantized.h"
#include "graph/structure.h"
#include "ops/subscripts.h"

/* `head`, and then the axes of the selection that no tensor indexes. The rank may be too great. */
static kiln_shape before_rest(const kiln_selection *selection, kiln_shape head) {
    const kiln_shape *all = &selection->view.shape;
    for (int i = selection->indexed_rank; i < all->rank; i++, head.rank++)
        if (head.rank < KILN_MAX_RANK) head.dims[head.rank] = all->dims[i];
    return head;
}

static int64_t row_count(const kiln_selection *selection) {
    return kiln_size_along(&selection->view.shape, kiln_axis_range(0, selection->indexed_rank));
}

/* The view, with its indexed axes taken as one. */
static kiln_tensor *table_of(const kiln_selection *selection) {
    kiln_shape shape = before_rest(selection, KILN_SHAPE(row_count(selection)));
    return kiln_reshaped(kiln_viewed(selection->x, &selection->view), &shape);
}

/* A view of `shape` in which the first `count` axes change places with the `next` after them. */
static void exchange_axes(kiln_view *view, const kiln_shape *shape, int count, int next) {
    kiln_view_begin(view);
    for (int i = 0; i < shape->rank; i++) {
        int axis = i < next ? i + count : i < count + next ? i - next : i;
        kiln_view_add_axis(view, shape->dims[axis], axis, 1);
    }
}

static kiln_tensor *get(const char *operation, kiln_tensor *x, const kiln_subscript *subscripts,
                        size_t count) {
    kiln_selection selection;
    if (kiln_select_subscripts(&selection, operation, x, subscripts, count)) return NULL;
    if (selection.index_count == 0) return kiln_viewed(x, &selection.view);
    kiln_tensor *rows = kiln_selected_rows(&selection);
    if (!rows) return NULL;
    kiln_shape shape = before_rest(&selection, *kiln_shape_of(rows));
    if (kiln_shape_check(operation, &shape)) return NULL;
    kiln_view placed;
    exchange_axes(&placed, &shape, kiln_shape_of(rows)->rank, selection.position);
    return kiln_viewed(kiln_graph_gather(table_of(&selection), rows), &placed);
}

kiln_tensor *kiln_get_item(kiln_tensor *x, const kiln_subscript *subscripts, size_t count) {
    kiln_scope scope = kiln_scope_open();
    return kiln_finish_distinct(scope, get("get_item", x, subscripts, count), x);
}

/* The value to write, in `shape`. It may have extra leading axes, if their size is 1. */
static kiln_tensor *value_as(const kiln_selection *selection, kiln_tensor *value,
                             const kiln_shape *shape) {
    uint32_t extra =
        kiln_axis_range(0, (int)kiln_most(kiln_shape_of(value)->rank - shape->rank, 0));
    if (kiln_size_along(kiln_shape_of(value), extra) == 1) value = kiln_squeezed(value, extra);
    if (kiln_check_broadcasts_to(selection->operation, value, shape)) return NULL;
    return kiln_operand_as(selection->operation, value, kiln_tensor_device(selection->x),
                           kiln_tensor_dtype(selection->x), shape);
}

/* The same for rows of the given shape, which come first in the result. */
static kiln_tensor *rows_of_value(const kiln_selection *selection, kiln_tensor *value,
                                  const kiln_shape *rows) {
    kiln_shape shape = before_rest(selection, *rows);
    if (kiln_shape_check(selection->operation, &shape)) return NULL;
    kiln_view placed, rows_first;
    exchange_axes(&placed, &shape, rows->rank, selection->position);
    exchange_axes(&rows_first, &placed.shape, selection->position, rows->rank);
    return kiln_viewed(value_as(selection, value, &placed.shape), &rows_first);
}

/* One mask with the same value for every row, as in x[x < 0] = 0, needs no list of the rows. */
static bool fills_mask(const kiln_selection *selection, const kiln_tensor *value) {
    if (selection->index_count != 1 || kiln_tensor_dtype(selection->indices[0].tensor) != KILN_BOOL)
        return false;
    int later_axes = selection->view.shape.rank - selection->indexed_rank - selection->position;
    int row_axis = kiln_shape_of(value)->rank - later_axes - 1;
    return row_axis < 0 || kiln_shape_of(value)->dims[row_axis] == 1;
}

/* What the selected elements become, where each is written once. */
static kiln_tensor *combined(const kiln_selection *selection, kiln_op op, kiln_tensor *value) {
    return op ? kiln_map2(op, kiln_viewed(selection->x, &selection->view), value) : value;
}

static kiln_tensor *filled(const kiln_selection *selection, kiln_op op, kiln_tensor *value) {
    const kiln_shape *shape = &selection->view.shape;
    kiln_shape by_row = *shape;
    for (int i = selection->indexed_rank; i < shape->rank; i++) by_row.dims[i] = 1;
    kiln_tensor *row = kiln_squeezed(rows_of_value(selection, value, &KILN_SHAPE(1)), 1);
    return kiln_select(kiln_broadcast(kiln_reshaped(selection->indices[0].tensor, &by_row), shape),
                       combined(selection, op, kiln_broadcast(row, shape)),
                       kiln_viewed(selection->x, &selection->view));
}

/* Adds an index for each axis that the tensor covers. A mask's positions count through several. */
static void add_indices(kiln_scatter *scatter, kiln_tensor **indices, const kiln_shape *base,
                        const kiln_index_tensor *index, kiln_tensor *positions) {
    int first = scatter->index_count;
    for (int k = index->axis_count; k-- > 0;) {
        int64_t size = base->dims[scatter->axes[first + k] = index->axis + k];
        indices[first + k] = k ? kiln_map_int(KILN_OP_REM, positions, size) : positions;
        if (k) positions = kiln_map_int(KILN_OP_DIV, positions, size);
    }
    scatter->index_count += index->axis_count;
}

/* A run of indices that is no longer than its axis repeats none, even if it starts below 0. */
static bool names_each_once(const kiln_selection *selection, const kiln_index_tensor *index,
                            int64_t writes) {
    if (kiln_tensor_dtype(index->tensor) == KILN_BOOL) return selection->index_count == 1;
    return kiln_tensor_size(index->tensor) == writes &&
           writes <= kiln_shape_of(selection->x)->dims[index->axis] &&
           kiln_counts_up(index->tensor);
}

static kiln_tensor *scattered(const kiln_selection *selection, kiln_op op, kiln_tensor *value) {
    kiln_tensor *given[KILN_MAX_RANK], *indices[KILN_MAX_RANK];
    kiln_shape rows;
    if (kiln_resolve_indices(selection, given, &rows)) return NULL;
    if (kiln_shape_size(&rows) > INT32_MAX)
        return KILN_REFUSE(KILN_E_LIMIT,
                           "a write through index tensors can name at most 2^31 - 1 places");
    const kiln_view *view = &selection->view;
    kiln_scatter scatter = {op, .view = *view};
    scatter.view.shape.rank = 0;
    kiln_view_add_axis(&scatter.view, kiln_shape_size(&rows), 0, 0);
    for (int i = selection->indexed_rank; i < view->shape.rank; i++)
        kiln_view_add_axis(&scatter.view, view->shape.dims[i], view->axis[i], view->step[i]);
    for (int i = 0; i < selection->index_count; i++) {
        const kiln_index_tensor *index = &selection->indices[i];
        add_indices(&scatter, indices, kiln_shape_of(selection->x), index,
                    kiln_flattened(given[i]));
        if (names_each_once(selection, index, kiln_shape_size(&rows)))
            scatter.order = KILN_SCATTER_UNIQUE;
    }
    kiln_tensor *values =
        kiln_reshaped(rows_of_value(selection, value, &rows), &scatter.view.shape);
    return kiln_graph_scatter(&scatter, selection->x, values, indices);
}

/* x with `value` combined into the selected elements by `op`, or put there if that is nop. */
static kiln_tensor *written(const char *operation, kiln_tensor *x, const kiln_subscript *subscripts,
                            size_t count, kiln_op op, kiln_tensor *value) {
    kiln_selection selection;
    if (!kiln_common_device(operation, (kiln_tensor *[]){x, value}, 2) ||
        kiln_select_subscripts(&selection, operation, x, subscripts, count))
        return NULL;
    if (selection.index_count && !fills_mask(&selection, value))
        return scattered(&selection, op, value);
    kiln_tensor *contents =
        selection.index_count
            ? filled(&selection, op, value)
            : combined(&selection, op, value_as(&selection, value, &selection.view.shape));
    return kiln_graph_update(x, &selection.view, contents);
}

kiln_tensor *kiln_at(kiln_tensor *x, const kiln_subscript *subscripts, size_t count,
                     kiln_update update, kiln_tensor *values) {
    static const kiln_op ops[] = {KILN_OP_NOP, KILN_OP_ADD, KILN_OP_MUL, KILN_OP_MAX, KILN_OP_MIN};
    if ((unsigned)update >= KILN_LENGTH(ops))
        return KILN_REFUSE(KILN_E_ARGUMENT, "at: %d is not a kind of update", (int)update);
    kiln_scope scope = kiln_scope_open();
    return kiln_finish_distinct(scope, written("at", x, subscripts, count, ops[update], values), x);
}

static kiln_status set(const char *operation, kiln_tensor *x, const kiln_subscript *subscripts,
                       size_t count, kiln_tensor *value) {
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *result = written(operation, x, subscripts, count, KILN_OP_NOP, value);
    if (result && !kiln_tensor_quantization(x)) result = kiln_unquantized(result);
    bool is_unchanged = result && result->node == x->node;
    kiln_status status = kiln_graph_rebind(x, result);
    kiln_scope_close(scope);
    /* A write to a part runs now, while x's old memory has no other reader and can be reused. */
    KILN_TRY(status);
    return kiln_graph_is_write(x) ? kiln_realize(x) : is_unchanged ? KILN_OK : kiln_settle(x);
}

kiln_status kiln_set_item(kiln_tensor *x, const kiln_subscript *subscripts, size_t count,
                          kiln_tensor *value) {
    return set("set_item", x, subscripts, count, value);
}

kiln_status kiln_assign(kiln_tensor *x, kiln_tensor *value) {
    return set("assign", x, NULL, 0, value);
}

/* NumPy's order of kinds, in which a "same_kind" cast never goes down. */
static int kind_order(kiln_dtype dtype) {
    if (kiln_dtype_is_complex(dtype)) return 4;
    return kiln_dtype_is_float(dtype) ? 3 : kiln_dtype_is_signed(dtype) ? 2 : dtype != KILN_BOOL;
}

kiln_status kiln_assign_in_place(kiln_tensor *x, kiln_tensor *result) {
    if (!x || !result) return kiln_earlier_failure();
    kiln_dtype from = kiln_tensor_dtype(result), to = kiln_tensor_dtype(x);
    if (kind_order(from) > kind_order(to))
        return kiln_fail(KILN_E_TYPE, "in-place operation: cannot store a result of %s in %s",
                         kiln_dtype_name(from), kiln_dtype_name(to));
    if (!kiln_shape_equal(kiln_shape_of(x), kiln_shape_of(result)))
        return kiln_fail(KILN_E_SHAPE,
                         "in-place operation: cannot store a result of shape %s in %s",
                         KILN_SHAPE_CHARS(result), KILN_SHAPE_CHARS(x));
    return set("in-place operation", x, NULL, 0, result);
}

static kiln_status check_take(const char *operation, kiln_tensor *x, kiln_tensor *indices,
                              int *axis) {
    if (!kiln_common_device(operation, (kiln_tensor *[]){x, indices}, 2))
        return kiln_earlier_failure();
    KILN_TRY(kiln_check_axis(operation, x, axis));
    if (kiln_dtype_is_integer(kiln_tensor_dtype(indices))) return KILN_OK;
    return kiln_fail(KILN_E_TYPE, "%s: the indices must be integers, not %s", operation,
                     kiln_dtype_name(kiln_tensor_dtype(indices)));
}

kiln_tensor *kiln_take(kiln_tensor *x, kiln_tensor *indices, int axis) {
    if (check_take("take", x, indices, &axis)) return NULL;
    kiln_subscript subscripts[KILN_MAX_RANK];
    for (int i = 0; i < axis; i++)
        subscripts[i] =
            (kiln_subscript){KILN_SUBSCRIPT_SLICE, KILN_OPEN, KILN_OPEN, KILN_OPEN, NULL};
    subscripts[axis] = (kiln_subscript){KILN_SUBSCRIPT_TENSOR, .tensor = indices};
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope, get("take", x, subscripts, (size_t)axis + 1));
}

kiln_tensor *kiln_take_along_axis(kiln_tensor *x, kiln_tensor *indices, int axis) {
    const char *operation = "take_along_axis";
    if (check_take(operation, x, indices, &axis)) return NULL;
    const kiln_shape *own = kiln_shape_of(x);
    kiln_shape shape = *own;
    shape.dims[axis] = 1;
    if (kiln_shape_of(indices)->rank != own->rank ||
        !kiln_broadcast_with(&shape, kiln_shape_of(indices)))
        return KILN_REFUSE(KILN_E_SHAPE,
                           "%s: indices of shape %s do not match %s along the other axes",
                           operation, KILN_SHAPE_CHARS(indices), KILN_SHAPE_CHARS(x));
    if (kiln_shape_check(operation, &shape)) return NULL;
    if (kiln_shape_size(&shape) == 0)
        return kiln_graph_constant(kiln_tensor_device(x), kiln_tensor_dtype(x), &shape, 0);
    kiln_scope scope = kiln_scope_open();
    kiln_dtype dtype = kiln_index_type(kiln_tensor_size(x));
    kiln_tensor *along = kiln_checked_indices(operation, x, axis, indices, dtype);
    if (!along) return kiln_finish(scope, NULL);
    along = kiln_map_int(KILN_OP_MUL, along, kiln_stride_of(own, axis));
    kiln_tensor *lines =
        kiln_narrowed(kiln_graph_iota(kiln_tensor_device(x), dtype, own), axis, 0, 1);
    kiln_tensor *rows =
        kiln_map2(KILN_OP_ADD, kiln_broadcast(lines, &shape), kiln_broadcast(along, &shape));
    return kiln_finish(scope, kiln_graph_gather(kiln_flattened(x), rows));
}

kiln_tensor *kiln_nonzero(kiln_tensor *x) {
    if (kiln_check_tensor("nonzero", x)) return NULL;
    const kiln_shape *shape = kiln_shape_of(x);
    if (shape->rank == 0) return KILN_REFUSE(KILN_E_SHAPE, "nonzero: needs at least one axis");
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *rest = kiln_true_positions("nonzero", kiln_cast(x, KILN_BOOL));
    kiln_tensor *coordinates[KILN_MAX_RANK];
    for (int axis = shape->rank - 1; axis > 0; axis--) {
        coordinates[axis] = kiln_map_int(KILN_OP_REM, rest, shape->dims[axis]);
        rest = kiln_map_int(KILN_OP_DIV, rest, shape->dims[axis]);
    }
    coordinates[0] = rest;
    return kiln_finish(scope, kiln_cast(kiln_stack(coordinates, (size_t)shape->rank, 0), KILN_I64));
}
