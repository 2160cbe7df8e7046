/* Contraction, attention, scatter and sort, written out. */
#include "graph/decompose.h"

#include "graph/compose.h"
#include "graph/sorting.h"
#include "graph/tensor.h"

#include <math.h>

kiln_tensor *kiln_decompose_contraction(kiln_tensor *a, kiln_tensor *b, uint32_t axes,
                                        kiln_dtype dtype) {
    return kiln_reduce(KILN_OP_ADD,
                       kiln_map2(KILN_OP_MUL, kiln_cast(a, dtype), kiln_cast(b, dtype)), axes);
}

/* `x` where its coordinate along the axis is below `limit`, and else `fill`. */
static kiln_tensor *only_below(kiln_tensor *x, int axis, kiln_tensor *limit, double fill) {
    kiln_tensor *counts =
        kiln_map2(KILN_OP_LT, kiln_counted(x, axis), kiln_broadcast(limit, &x->shape));
    return kiln_select(counts, x, kiln_like(x, fill));
}

kiln_tensor *kiln_where_visible(kiln_tensor *logits, kiln_tensor *lengths,
                                kiln_attention_options options, double fill) {
    if (!logits || (!lengths && !options.causal)) return logits;
    const kiln_shape *shape = &logits->shape;
    int by_keys = options.pass == KILN_ATTENTION_BY_KEYS;
    int key = shape->rank - 1 - by_keys, query = shape->rank - 2 + by_keys;
    kiln_tensor *seen =
        lengths ? kiln_broadcast(lengths, shape)
                : kiln_graph_constant(logits->device, KILN_I32, shape, (kiln_bits)shape->dims[key]);
    if (options.causal)
        seen = kiln_map2(
            KILN_OP_ADD, seen,
            kiln_map_int(KILN_OP_ADD, kiln_counted(logits, query), 1 - shape->dims[query]));
    return only_below(logits, key, seen, fill);
}

/* [..., queries, keys] by [..., keys, width]. */
static kiln_tensor *pv_product(kiln_tensor *weights, kiln_tensor *values,
                               kiln_precision precision) {
    if (!weights || !values) return NULL;
    int last = weights->shape.rank - 1;
    kiln_view left, right;
    kiln_view_whole(&left, &weights->shape);
    kiln_view_whole(&right, &values->shape);
    left.shape.dims[last] = values->shape.dims[last], left.step[last] = 0;
    right.shape.dims[last - 1] = weights->shape.dims[last - 1], right.step[last - 1] = 0;
    kiln_view_add_axis(&left, weights->shape.dims[last], last, 1);
    kiln_view_add_axis(&right, weights->shape.dims[last], last - 1, 1);
    uint32_t keys = 1u << (last + 1);
    return kiln_squeezed(kiln_graph_contract(kiln_viewed(kiln_cast(weights, values->dtype), &left),
                                             kiln_viewed(values, &right), keys, weights->dtype,
                                             precision),
                         keys);
}

kiln_tensor *kiln_decompose_attention(kiln_tensor *logits, kiln_tensor *values,
                                      kiln_tensor *lengths, kiln_attention_options options,
                                      kiln_tensor **log_sum_exp) {
    const kiln_shape *shape = &logits->shape;
    uint32_t keys = 1u << (shape->rank - 1);
    if (lengths && options.pass != KILN_ATTENTION_BY_KEYS)
        values = only_below(values, shape->rank - 2, lengths, 0);
    logits = kiln_where_visible(logits, lengths, options, options.pass ? 0 : -INFINITY);
    if (options.pass) return pv_product(logits, values, options.precision);
    kiln_tensor *top = kiln_reduce(KILN_OP_MAX, logits, keys);
    kiln_tensor *shift =
        kiln_select(kiln_map_number(KILN_OP_EQ, top, -INFINITY), kiln_like(top, 0), top);
    kiln_tensor *powers =
        kiln_map1(KILN_OP_EXP, kiln_map2(KILN_OP_SUB, logits, kiln_broadcast(shift, shape)));
    kiln_tensor *total = kiln_reduce(KILN_OP_ADD, powers, keys);
    if (log_sum_exp &&
        !(*log_sum_exp = kiln_map2(KILN_OP_ADD, shift, kiln_map1(KILN_OP_LOG, total))))
        return NULL;
    /* A row of zeros is not divided by zero, since its gradient would be NaN. */
    kiln_tensor *divisor =
        options.masked_rows == KILN_MASKED_ROWS_NAN
            ? total
            : kiln_select(kiln_map_number(KILN_OP_EQ, total, 0), kiln_like(total, 1), total);
    kiln_tensor *result = pv_product(kiln_map2(KILN_OP_DIV, powers, kiln_broadcast(divisor, shape)),
                                     values, options.precision);
    if (!result || options.masked_rows == KILN_MASKED_ROWS_NAN) return result;
    kiln_tensor *stays =
        kiln_map2(options.masked_rows == KILN_MASKED_ROWS_ZERO ? KILN_OP_NE : KILN_OP_LT,
                  kiln_like(total, 0), total);
    return kiln_select(kiln_broadcast(stays, &result->shape), result, kiln_like(result, 0));
}

/* Whether write i hits each element of the view, as [writes, indexed axes..., other axes...]. */
static kiln_tensor *hits_of(const kiln_scatter *scatter, const kiln_shape *shape,
                            kiln_tensor *const *indices) {
    kiln_view by_write = {*shape, .step = {1}};
    kiln_tensor *hits = NULL;
    for (int k = 0; k < scatter->index_count; k++) {
        kiln_tensor *index = kiln_viewed(kiln_cast(indices[k], KILN_I64), &by_write);
        kiln_tensor *same =
            kiln_map2(KILN_OP_EQ, index, kiln_cast(kiln_counted(index, 1 + k), KILN_I64));
        hits = k ? kiln_map2(KILN_OP_AND, hits, same) : same;
    }
    return hits;
}

kiln_tensor *kiln_decompose_scatter(const kiln_scatter *scatter, kiln_tensor *base,
                                    kiln_tensor *values, kiln_tensor *const *indices) {
    kiln_view target = scatter->view, repeated = {KILN_SHAPE(values->shape.dims[0]), .step = {1}};
    target.shape = KILN_SHAPE(1);
    for (int k = 0; k < scatter->index_count; k++) {
        kiln_view_add_axis(&target, base->shape.dims[scatter->axes[k]], scatter->axes[k], 1);
        kiln_view_add_axis(&repeated, base->shape.dims[scatter->axes[k]], 0, 0);
    }
    for (int i = 1; i < values->shape.rank; i++) {
        kiln_view_add_axis(&target, values->shape.dims[i], scatter->view.axis[i],
                           scatter->view.step[i]);
        kiln_view_add_axis(&repeated, values->shape.dims[i], i, 1);
    }
    if (kiln_shape_check("scatter", &repeated.shape) != KILN_OK) return NULL;
    kiln_dtype dtype = base->dtype == KILN_BOOL            ? KILN_I64
                       : kiln_dtype_is_narrow(base->dtype) ? KILN_F32
                                                           : base->dtype;
    kiln_tensor *hits = hits_of(scatter, &repeated.shape, indices),
                *old = kiln_cast(kiln_viewed(base, &target), dtype);
    kiln_op op = scatter->op ? scatter->op : KILN_OP_MAX;
    if (!scatter->op) { /* only the last write counts, and it takes the place of the old value */
        kiln_tensor *write = kiln_counted(hits, 0);
        kiln_tensor *last =
            kiln_reduce(KILN_OP_MAX, kiln_select(hits, write, kiln_like_int(write, -1)), 1);
        hits = kiln_map2(KILN_OP_EQ, write, kiln_broadcast(last, &repeated.shape));
        old = kiln_select(
            kiln_map_int(KILN_OP_LT, last, 0), old,
            kiln_graph_constant(base->device, dtype, &target.shape, kiln_op_identity(op, dtype)));
    }
    kiln_tensor *identity =
        kiln_graph_constant(base->device, dtype, &repeated.shape, kiln_op_identity(op, dtype));
    kiln_tensor *all = kiln_reduce(
        op, kiln_select(hits, kiln_viewed(kiln_cast(values, dtype), &repeated), identity), 1);
    return kiln_graph_update(base, &target, kiln_cast(kiln_map2(op, old, all), base->dtype));
}

/* [..., count, length]: each line of `x`, repeated `count` times. */
static kiln_tensor *lines_repeated(kiln_tensor *x, int64_t count) {
    if (!x) return NULL;
    kiln_view view;
    kiln_view_whole(&view, &x->shape);
    int last = x->shape.rank - 1;
    kiln_view_add_axis(&view, x->shape.dims[last], last, 1);
    view.shape.dims[last] = count, view.step[last] = 0;
    return kiln_viewed(x, &view);
}

/* An element's rank is the number of those that go before it. */
kiln_tensor *kiln_decompose_sort(kiln_tensor *x, kiln_sort_options options) {
    int last = x->shape.rank - 1, other = last + 1;
    int64_t length = x->shape.dims[last];
    kiln_tensor *keys = kiln_sort_keys(x, options.descending),
                *others = lines_repeated(keys, length);
    if (!others) return NULL;
    kiln_tensor *own = kiln_swapped(others, last, other);
    kiln_tensor *is_before =
        kiln_select(kiln_map2(KILN_OP_EQ, others, own),
                    kiln_map2(KILN_OP_LT, kiln_counted(own, other), kiln_counted(own, last)),
                    kiln_map2(KILN_OP_LT, others, own));
    kiln_tensor *ranks = lines_repeated(
        kiln_squeezed(kiln_reduce(KILN_OP_ADD, kiln_cast(is_before, KILN_I32), 1u << other),
                      1u << other),
        options.count);
    kiln_tensor *sources = kiln_select(kiln_map2(KILN_OP_EQ, ranks, kiln_counted(ranks, last)),
                                       kiln_counted(ranks, other), kiln_like(ranks, 0));
    kiln_tensor *positions =
        kiln_squeezed(kiln_reduce(KILN_OP_ADD, sources, 1u << other), 1u << other);
    return options.gives_positions ? kiln_cast(positions, KILN_I64) : kiln_take_last(x, positions);
}

/* Hillis and Steele's: each step takes in the line moved along by twice as much. */
kiln_tensor *kiln_decompose_scan(kiln_op op, kiln_tensor *x, int axis) {
    int64_t before[KILN_MAX_RANK] = {0}, after[KILN_MAX_RANK] = {0};
    for (before[axis] = 1; x && before[axis] < kiln_shape_of(x)->dims[axis]; before[axis] *= 2) {
        kiln_tensor *earlier =
            kiln_narrowed(x, axis, 0, kiln_shape_of(x)->dims[axis] - before[axis]);
        x = kiln_map2(
            op,
            kiln_padded(earlier, before, after, kiln_op_exact_identity(op, kiln_tensor_dtype(x))),
            x);
    }
    return x;
}
