/* The gradients of views, writes, indexing and shards. */
#include "autodiff/rules.h"

#include "graph/composite.h"

kiln_status kiln_view_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    kiln_transposition transposition = {
        kiln_view_unpack(&g->shape, y->entry->attributes, y->sources[0]->shape.rank)};
    kiln_add_factor(&transposition, g);
    return kiln_accumulate_viewed(y->inputs[0], &transposition);
}

kiln_status kiln_pad_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    kiln_view inside;
    kiln_view_whole(&inside, &y->sources[0]->shape);
    for (int axis = 0; axis < g->shape.rank; axis++)
        inside.start[axis] = kiln_integers_of(y)[1 + axis];
    return kiln_accumulate(y->inputs[0], kiln_viewed(g, &inside));
}

kiln_status kiln_concat_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    int axis = (int)*kiln_integers_of(y);
    int64_t start = 0;
    for (size_t k = 0; k < y->entry->source_count; start += y->sources[k++]->shape.dims[axis])
        KILN_GIVE(y, k, kiln_narrowed(g, axis, start, y->sources[k]->shape.dims[axis]));
    return KILN_OK;
}

kiln_status kiln_update_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    kiln_view view = kiln_view_unpack(&y->sources[1]->shape, y->entry->attributes, g->shape.rank);
    KILN_GIVE(y, 1, kiln_viewed(g, &view));
    KILN_GIVE(
        y, 0,
        kiln_graph_update(g, &view, kiln_graph_constant(g->device, g->dtype, &view.shape, 0)));
    return KILN_OK;
}

/* It adds into the cotangent so far, so that of a tied embedding costs only the rows used. */
kiln_status kiln_gather_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    kiln_tensor *table = y->sources[0], *rows = kiln_flattened(y->sources[1]), *base;
    if (!kiln_tensor_size(table)) return KILN_OK;
    kiln_scatter scatter = {KILN_OP_ADD, KILN_SCATTER_SEQUENTIAL, 1};
    kiln_view_whole(&scatter.view, &table->shape);
    scatter.view.shape.dims[0] = kiln_tensor_size(y->sources[1]);
    scatter.view.step[0] = 0;
    KILN_TRY(kiln_take_cotangent(y->inputs[0], &base));
    if (!base) base = kiln_graph_constant(g->device, g->dtype, &table->shape, 0);
    return kiln_accumulate(
        y->inputs[0],
        kiln_graph_scatter(&scatter, base, kiln_reshaped(g, &scatter.view.shape), &rows));
}

typedef struct writes {
    kiln_scatter scatter;
    kiln_tensor *const *indices;
    kiln_tensor *rows; /* row-major over the indexed axes, or -1 for a write that is dropped */
} writes;

static kiln_tensor *rows_of(const writes *w, const kiln_shape *base) {
    kiln_dtype dtype = kiln_index_type(kiln_shape_size(base));
    kiln_tensor *rows = NULL, *is_valid = NULL;
    for (int k = 0; k < w->scatter.index_count; k++) {
        int64_t size = base->dims[w->scatter.axes[k]];
        kiln_tensor *index = w->indices[k];
        kiln_tensor *within =
            kiln_map2(KILN_OP_AND, kiln_map2(KILN_OP_LE, kiln_like_int(index, 0), index),
                      kiln_map_int(KILN_OP_LT, index, size));
        index = kiln_cast(index, dtype);
        rows = k ? kiln_plus(kiln_map_int(KILN_OP_MUL, rows, size), index) : index;
        is_valid = k ? kiln_map2(KILN_OP_AND, is_valid, within) : within;
    }
    return kiln_select(is_valid, rows, kiln_like_int(rows, -1));
}

/* For each write, the elements of `x` that it goes to. */
static kiln_tensor *read_back(const writes *w, kiln_tensor *x) {
    if (!x) return NULL;
    const kiln_view *own = &w->scatter.view;
    kiln_view view = *own;
    kiln_shape table = own->shape;
    view.shape.rank = 0;
    table.dims[0] = 1;
    for (int k = 0; k < w->scatter.index_count; k++) {
        kiln_view_add_axis(&view, x->shape.dims[w->scatter.axes[k]], w->scatter.axes[k], 1);
        table.dims[0] *= view.shape.dims[k];
    }
    for (int i = 1; i < own->shape.rank; i++)
        kiln_view_add_axis(&view, own->shape.dims[i], own->axis[i], own->step[i]);
    return kiln_graph_gather(kiln_reshaped(kiln_viewed(x, &view), &table), w->rows);
}

static kiln_tensor *write(const writes *w, kiln_op op, kiln_tensor *base, kiln_tensor *values) {
    kiln_scatter scatter = w->scatter;
    scatter.op = op;
    if (scatter.order == KILN_SCATTER_PERMUTES) scatter.order = KILN_SCATTER_UNIQUE;
    return kiln_graph_scatter(&scatter, base, values, w->indices);
}

/* Of several writes that set one element, only the last counts. */
static kiln_tensor *of_last_writes(const writes *w, kiln_tensor *shares, const kiln_shape *base) {
    if (!shares || !w->rows || w->scatter.order >= KILN_SCATTER_UNIQUE) return shares;
    int64_t targets = 1;
    for (int k = 0; k < w->scatter.index_count; k++) targets *= base->dims[w->scatter.axes[k]];
    kiln_tensor *numbers = kiln_counted(w->rows, 0);
    kiln_scatter latest = {KILN_OP_MAX, KILN_SCATTER_SEQUENTIAL, 1, .view.shape = w->rows->shape};
    kiln_tensor *last = kiln_graph_scatter(
        &latest, kiln_graph_constant(w->rows->device, KILN_I32, &KILN_SHAPE(targets), 0), numbers,
        &w->rows);
    kiln_tensor *is_last = kiln_map2(KILN_OP_EQ, kiln_graph_gather(last, w->rows), numbers);
    return kiln_only_where(kiln_viewed(is_last, &(kiln_view){shares->shape, .step = {1}}), shares);
}

/* Those that tie for the extreme share it evenly. */
static kiln_status of_extremes(const kiln_adjoint *y, const writes *w, kiln_tensor *g) {
    kiln_tensor *stays = kiln_map2(KILN_OP_EQ, y->sources[0], y->value),
                *wins = kiln_map2(KILN_OP_EQ, y->sources[1], read_back(w, y->value));
    g = kiln_widen(g);
    kiln_dtype dtype = kiln_tensor_dtype(g);
    g = kiln_over(g, write(w, KILN_OP_ADD, kiln_cast(stays, dtype), kiln_cast(wins, dtype)));
    KILN_GIVE(y, 0, kiln_only_where(stays, g));
    KILN_GIVE(y, 1, kiln_only_where(wins, read_back(w, g)));
    return KILN_OK;
}

/* A value's share is the product of the others. A zero cannot be divided out of the whole, so it
 * takes the product with the last zero of each element left out. */
static kiln_status of_products(const kiln_adjoint *y, const writes *w, kiln_tensor *g) {
    kiln_tensor *values = y->sources[1], *is_zero = kiln_map_number(KILN_OP_EQ, values, 0);
    KILN_GIVE(y, 0, write(w, KILN_OP_MUL, g, values));
    if (!y->inputs[1]) return KILN_OK;
    kiln_tensor *numbers = kiln_counted(values, 0), *one = kiln_like(values, 1);
    kiln_tensor *last =
        write(w, KILN_OP_MAX, kiln_graph_constant(g->device, KILN_I32, &g->shape, 0),
              kiln_only_where(is_zero, numbers));
    kiln_tensor *is_left_out =
        kiln_map2(KILN_OP_AND, is_zero, kiln_map2(KILN_OP_EQ, read_back(w, last), numbers));
    kiln_tensor *rest = write(w, KILN_OP_MUL, y->sources[0], kiln_select(is_left_out, one, values));
    kiln_tensor *others =
        kiln_select(is_left_out, read_back(w, rest),
                    kiln_over(read_back(w, y->value), kiln_select(is_zero, one, values)));
    return kiln_accumulate(y->inputs[1], kiln_times(read_back(w, g), others));
}

kiln_status kiln_scatter_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    kiln_op op = y->entry->op;
    writes w = {kiln_scatter_unpack(op, y->entry->attributes, &y->sources[1]->shape, g->shape.rank),
                y->sources + 2};
    w.rows = rows_of(&w, &g->shape);
    if (op == KILN_OP_MAX || op == KILN_OP_MIN) return of_extremes(y, &w, g);
    if (op == KILN_OP_MUL) return of_products(y, &w, g);
    KILN_GIVE(y, 1, op ? read_back(&w, g) : of_last_writes(&w, read_back(&w, g), &g->shape));
    KILN_GIVE(y, 0, op ? g : write(&w, KILN_OP_NOP, g, kiln_like(y->sources[1], 0)));
    return KILN_OK;
}

/* Each element goes back to its place in its line. */
kiln_status kiln_sort_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    kiln_tensor *x = y->sources[0];
    int64_t size = kiln_tensor_size(x);
    kiln_dtype dtype = kiln_index_type(size);
    const int64_t *options = kiln_integers_of(y);
    kiln_tensor *positions = kiln_graph_sort(x, (kiln_sort_options){options[0], options[1], true});
    kiln_tensor *lines =
        kiln_narrowed(kiln_graph_iota(x->device, dtype, &x->shape), x->shape.rank - 1, 0, 1);
    kiln_tensor *places = kiln_plus(kiln_broadcast(lines, &g->shape), kiln_cast(positions, dtype));
    return kiln_accumulate(
        y->inputs[0], kiln_scatter_vector(
                          kiln_tensor_size(g) == size ? KILN_SCATTER_PERMUTES : KILN_SCATTER_UNIQUE,
                          kiln_graph_constant(g->device, g->dtype, &KILN_SHAPE(size), 0),
                          kiln_flattened(g), kiln_flattened(places)));
}

kiln_status kiln_part_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    const kiln_composite *whole = y->sources[0]->composite;
    kiln_tensor *parts[KILN_MAX_SHARDS] = {0};
    KILN_EACH_PART(i, whole) {
        parts[i] = kiln_widen(i == *kiln_integers_of(y) ? kiln_placed_like(g, y->value)
                                                        : kiln_like(whole->parts[i], 0));
    }
    return kiln_accumulate(y->inputs[0], kiln_of_parts(y->sources[0], parts));
}

kiln_status kiln_parts_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    g = kiln_placed_like(g, y->value);
    KILN_EACH_PART(i, y->value->composite) KILN_GIVE(y, i, kiln_part_of(g, i));
    return KILN_OK;
}
