/* Finds `softmax(logits) @ values`, however the two were written, as models export them. */
#include "transform/rewriter.h"

#include "transform/strides.h"

typedef struct softmax {
    int logits;
    int64_t size, keys;
    kiln_masked_rows masked_rows;
} softmax;

static int source(const kiln_dag *dag, int item, int which) {
    return kiln_item_source(dag, item, which);
}

static bool is_number(const kiln_dag *dag, int item, double value) {
    const kiln_item *own = &dag->items[item];
    return own->kind == KILN_NODE_CONSTANT && own->argument < 0 &&
           kiln_bits_to_double(own->node->operation.dtype, own->node->scalar) == value;
}

static bool has_consumers(const kiln_dag *dag, int item, int count) {
    return dag->items[item].consumer_count == count && !kiln_item_is_root(&dag->items[item]);
}

/* Below any reshapes and casts between floats, which nothing else uses. */
static int before_rounding(const kiln_dag *dag, int item) {
    while (
        (dag->items[item].kind == KILN_NODE_RESHAPE || kiln_item_is_map(dag, item, KILN_OP_CAST)) &&
        has_consumers(dag, source(dag, item, 0), 1) &&
        kiln_dtype_is_float(kiln_item_operation(dag, source(dag, item, 0))->dtype))
        item = source(dag, item, 0);
    return item;
}

/* The item that `broadcast` repeats along the last axis, if it has a value for each row; or -1. */
static int per_row(const kiln_dag *dag, int broadcast) {
    const kiln_operation *own = kiln_item_operation(dag, broadcast);
    kiln_strides strides;
    if (!kiln_find_strides(dag, broadcast, &strides) || strides.offset ||
        strides.along[own->rank - 1])
        return -1;
    int64_t rows = 1;
    for (int axis = own->rank - 1; axis-- > 0; rows *= own->dims[axis])
        if (own->dims[axis] > 1 && strides.along[axis] != rows) return -1;
    return kiln_item_operation(dag, strides.base)->size == rows ? strides.base : -1;
}

/* Whether the item is `op` over the last axis of `x`. */
static bool reduces_rows(const kiln_dag *dag, int item, kiln_op op, int x) {
    const kiln_operation *own = item < 0 ? NULL : kiln_item_operation(dag, item);
    return own && dag->items[item].kind == KILN_NODE_REDUCE && own->op == op &&
           source(dag, item, 0) == x && *kiln_attributes(own) == (int64_t)1 << (own->rank - 1) &&
           has_consumers(dag, item, 1);
}

/* The sum in `power / sum` or in `power * (1 / sum)`, or -1. */
static int divisor_of(const kiln_dag *dag, int ratio) {
    bool divides = kiln_item_is_map(dag, ratio, KILN_OP_DIV);
    int total = divides || kiln_item_is_map(dag, ratio, KILN_OP_MUL)
                    ? per_row(dag, source(dag, ratio, 1))
                    : -1;
    if (divides || total < 0) return total;
    return kiln_item_is_map(dag, total, KILN_OP_DIV) && is_number(dag, source(dag, total, 0), 1) &&
                   has_consumers(dag, total, 1)
               ? before_rounding(dag, source(dag, total, 1))
               : -1;
}

/* The `x` of `where(isnan(x), 0, x)`, which PyTorch's exporter puts after a softmax; or -1. */
static int without_nan(const kiln_dag *dag, int item) {
    if (!kiln_item_is_map(dag, item, KILN_OP_SELECT)) return -1;
    int test = source(dag, item, 0), x = source(dag, item, 2);
    return is_number(dag, source(dag, item, 1), 0) && kiln_item_is_map(dag, test, KILN_OP_NE) &&
                   source(dag, test, 0) == x && source(dag, test, 1) == x &&
                   has_consumers(dag, x, 3)
               ? x
               : -1;
}

/* Whether the item is a float32 `exp(x - max(x)) / sum(exp(x - max(x)))` over the last axis. */
static bool find_softmax(const kiln_dag *dag, int item, softmax *found) {
    int ratio = before_rounding(dag, item), guarded = without_nan(dag, ratio);
    if (guarded >= 0) ratio = before_rounding(dag, guarded);
    const kiln_operation *own = kiln_item_operation(dag, ratio);
    int total = own->rank && own->dtype == KILN_F32 ? divisor_of(dag, ratio) : -1;
    if (total < 0) return false;
    int power = source(dag, ratio, 0);
    if (!kiln_item_is_map(dag, power, KILN_OP_EXP) || !has_consumers(dag, power, 2) ||
        !reduces_rows(dag, total, KILN_OP_ADD, power))
        return false;
    int shifted = source(dag, power, 0);
    if (!kiln_item_is_map(dag, shifted, KILN_OP_SUB) || !has_consumers(dag, shifted, 1))
        return false;
    *found = (softmax){source(dag, shifted, 0), own->size, own->dims[own->rank - 1],
                       guarded >= 0 ? KILN_NAN_ROWS_ZERO : KILN_MASKED_ROWS_NAN};
    return reduces_rows(dag, per_row(dag, source(dag, shifted, 1)), KILN_OP_MAX, found->logits);
}

/* The axes of the contraction, by their part in attention. -1 stands for one of size 1. */
typedef struct roles {
    int keys, queries, width;
    int outer[KILN_MAX_RANK], outer_count; /* the fastest first */
} roles;

static bool is_repeated_along(const kiln_dag *dag, int item, int axis) {
    kiln_strides strides;
    return (dag->items[item].kind == KILN_NODE_VIEW && !kiln_item_view(dag, item).step[axis]) ||
           (kiln_find_strides(dag, item, &strides) && !strides.along[axis]);
}

/* The weights must be the whole softmax, and be repeated along one axis at most. */
static bool find_roles(const kiln_dag *dag, int item, int side, const kiln_strides *weights,
                       const softmax *of, roles *found) {
    const kiln_operation *all = kiln_item_operation(dag, kiln_item_source(dag, item, side)),
                         *own = kiln_item_operation(dag, item);
    *found = (roles){-1, -1, -1};
    int left = 0;
    for (int axis = 0; axis < all->rank; axis++) {
        int *role = own->dims[axis] < all->dims[axis] ? &found->keys
                    : !weights->along[axis]           ? &found->width
                                                      : NULL;
        if (all->dims[axis] == 1) continue;
        if (role && *role >= 0) return false;
        if (role) *role = axis;
        left += !role;
    }
    if (found->keys < 0 || weights->offset || weights->along[found->keys] != 1 ||
        all->dims[found->keys] != of->keys)
        return false;
    int64_t stride = of->keys;
    for (int axis; left-- > 0; stride *= all->dims[axis]) {
        for (axis = 0; axis < all->rank && weights->along[axis] != stride;) axis++;
        if (axis == all->rank) return false;
        if (stride == of->keys && is_repeated_along(dag, kiln_item_source(dag, item, !side), axis))
            found->queries = axis;
        else
            found->outer[found->outer_count++] = axis;
    }
    return stride == of->size && found->outer_count + 2 <= KILN_MAX_RANK;
}

static void add_role(kiln_view *view, const kiln_operation *all, int axis) {
    kiln_view_add_axis(view, axis < 0 ? 1 : all->dims[axis], axis < 0 ? 0 : axis, axis >= 0);
}

static kiln_tensor *as_attention(kiln_rewriter *r, int item, int side, const softmax *of,
                                 const roles *axes) {
    const kiln_operation *all = kiln_item_operation(r->dag, kiln_item_source(r->dag, item, side));
    kiln_view of_values = {0}, back = {kiln_operation_shape(kiln_item_operation(r->dag, item))};
    for (int k = axes->outer_count; k-- > 0;) {
        back.axis[axes->outer[k]] = of_values.shape.rank, back.step[axes->outer[k]] = 1;
        add_role(&of_values, all, axes->outer[k]);
    }
    int query = of_values.shape.rank;
    if (axes->queries >= 0) back.axis[axes->queries] = query, back.step[axes->queries] = 1;
    if (axes->width >= 0) back.axis[axes->width] = query + 1, back.step[axes->width] = 1;
    add_role(&of_values, all, axes->keys);
    add_role(&of_values, all, axes->width);
    kiln_shape shape = of_values.shape;
    shape.dims[query] = axes->queries < 0 ? 1 : all->dims[axes->queries];
    shape.dims[query + 1] = of->keys;
    /* Attention rounds its weights to the type of the values. */
    kiln_tensor *values = kiln_rewriter_source(r, item, !side);
    if (kiln_tensor_dtype(values) != all->dtype) values = kiln_cast(values, KILN_F32);
    kiln_attention_options options = {false, of->masked_rows,
                                      kiln_item_attributes(r->dag, item)[1]};
    return kiln_viewed(
        kiln_graph_attention(kiln_reshaped(kiln_rewriter_tensor(r, of->logits), &shape),
                             kiln_viewed(values, &of_values), NULL, options, NULL),
        &back);
}

static bool is_private_chain(const kiln_dag *dag, int item) {
    while (has_consumers(dag, item, 1) && kiln_item_is_view(dag, item)) item = source(dag, item, 0);
    return has_consumers(dag, item, 1);
}

static bool raise_attention(kiln_rewriter *r, int item, kiln_tensor **attention) {
    const kiln_dag *dag = r->dag;
    if (dag->items[item].kind != KILN_NODE_CONTRACTION ||
        kiln_item_operation(dag, item)->dtype != KILN_F32)
        return false;
    for (int side = 0; side < 2; side++) {
        int weights = source(dag, item, side);
        softmax found;
        kiln_strides strides;
        roles axes;
        if (!is_private_chain(dag, weights) ||
            !find_softmax(dag, kiln_below_views(dag, weights), &found) ||
            !kiln_find_strides(dag, weights, &strides) ||
            !find_roles(dag, item, side, &strides, &found, &axes))
            continue;
        *attention = as_attention(r, item, side, &found, &axes);
        return true;
    }
    return false;
}

kiln_status kiln_raise_attention(kiln_transformed *graph) {
    return kiln_rewrite(graph, raise_attention, NULL);
}
