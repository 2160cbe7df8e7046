/* A float32 product from bfloat16 ones. Each operand is the sum of a high, a middle and a low part,
 * and the six largest products of parts reach float32's last place. */
#include "transform/rewriter.h"

#include "transform/strides.h"

#include <math.h>

enum { PARTS = 3 };

/* The operands of a contraction, each as a view of a tensor. */
typedef struct factors {
    kiln_tensor *tensors[2];
    kiln_view views[2];
} factors;

static bool is_whole_axis(const factors *whole, int side, int axis) {
    const kiln_view *view = &whole->views[side];
    return view->step[axis] == 1 && kiln_view_follower(view, view->axis[axis]) == axis &&
           kiln_shape_of(whole->tensors[side])->dims[view->axis[axis]] == view->shape.dims[axis];
}

/* A summed axis along which the parts of each operand can be joined, or -1. */
static int joining_axis(const factors *whole, uint32_t mask) {
    for (int axis = 0; axis < whole->views[0].shape.rank; axis++)
        if (mask >> axis & 1 && is_whole_axis(whole, 0, axis) && is_whole_axis(whole, 1, axis))
            return axis;
    return -1;
}

static bool repays_splitting(const kiln_device *device, const factors *whole, uint32_t mask) {
    enum { FEWEST_POINTS = 1 << 22, FEWEST_USES = 128 }; /* for each processor; of each element */
    int64_t points = kiln_shape_size(&whole->views[0].shape);
    if (!(device->target.matrix_units & KILN_MATRIX_MMA) ||
        points / FEWEST_POINTS < device->target.processors || points > KILN_MAX_ELEMENTS / PARTS)
        return false;
    for (int side = 0; side < 2; side++)
        if (points / FEWEST_USES < kiln_tensor_size(whole->tensors[side]) ||
            kiln_shape_of(whole->tensors[side])->rank == KILN_MAX_RANK)
            return false;
    return joining_axis(whole, mask) >= 0;
}

static kiln_tensor *rounded(kiln_tensor *x) { return kiln_cast(kiln_cast(x, KILN_BF16), KILN_F32); }

/* The parts of `x` one after another along the axis, from the highest or from the lowest. */
static kiln_tensor *joined_parts(kiln_tensor *x, int axis, bool from_highest) {
    kiln_shape joined = *kiln_shape_of(x);
    kiln_view each, counted;
    kiln_view_begin(&each), kiln_view_begin(&counted);
    for (int i = 0; i < joined.rank; i++) {
        if (i == axis)
            kiln_view_add_axis(&each, PARTS, 0, 0), kiln_view_add_axis(&counted, PARTS, 0, 1);
        kiln_view_add_axis(&each, joined.dims[i], i, 1),
            kiln_view_add_axis(&counted, joined.dims[i], 0, 0);
    }
    kiln_tensor *part =
        kiln_viewed(kiln_graph_iota(kiln_tensor_device(x), KILN_I32, &KILN_SHAPE(PARTS)), &counted);
    x = kiln_viewed(kiln_cast(x, KILN_F32), &each);
    /* The largest numbers would round to infinity. */
    kiln_tensor *is_safe = kiln_map_number(KILN_OP_LT, kiln_map1(KILN_OP_ABS, x), 0x1p127);
    kiln_tensor *high =
        rounded(kiln_select(is_safe, x, kiln_map_number(KILN_OP_MUL, x, 1 - 0x1p-8)));
    kiln_tensor *rest = kiln_map2(KILN_OP_SUB, x, high),
                *low = kiln_map2(KILN_OP_SUB, rest, rounded(rest));
    kiln_tensor *outer =
        kiln_select(kiln_map_int(KILN_OP_EQ, part, from_highest ? 0 : 2), high, low);
    joined.dims[axis] *= PARTS;
    return kiln_reshaped(
        kiln_cast(kiln_select(kiln_map_int(KILN_OP_EQ, part, 1), rest, outer), KILN_BF16), &joined);
}

/* Of the first `count` parts on the left, and the last on the right. */
static kiln_tensor *product_of(const factors *parts, uint32_t mask, int axis, int count) {
    kiln_view left = parts->views[0], right = parts->views[1];
    right.start[right.axis[axis]] = (PARTS - count) * right.shape.dims[axis];
    left.shape.dims[axis] = right.shape.dims[axis] *= count;
    return kiln_graph_contract(kiln_viewed(parts->tensors[0], &left),
                               kiln_viewed(parts->tensors[1], &right), mask, KILN_F32,
                               count == 1 ? KILN_PRECISION_SPLIT : KILN_PRECISION_FULL);
}

static kiln_tensor *split_product(const factors *whole, uint32_t mask) {
    int axis = joining_axis(whole, mask);
    factors parts = *whole;
    for (int side = 0; side < 2; side++)
        parts.tensors[side] =
            joined_parts(whole->tensors[side], whole->views[side].axis[axis], side == 0);
    kiln_tensor *small = product_of(&parts, mask, axis, 3);
    small = kiln_map2(KILN_OP_ADD, product_of(&parts, mask, axis, 2), small);
    /* An infinity has no smaller parts, and makes those sums NaN. */
    kiln_tensor *large = product_of(&parts, mask, axis, 1);
    return kiln_select(kiln_map_number(KILN_OP_LT, kiln_map1(KILN_OP_ABS, large), INFINITY),
                       kiln_map2(KILN_OP_ADD, large, small), large);
}

static bool split(kiln_rewriter *r, int item, kiln_tensor **replacement) {
    const kiln_dag *dag = r->dag;
    if (dag->items[item].kind != KILN_NODE_CONTRACTION ||
        kiln_item_attributes(dag, item)[1] != KILN_PRECISION_SPLIT)
        return false;
    uint32_t mask = (uint32_t)*kiln_item_attributes(dag, item);
    factors whole;
    for (int side = 0; side < 2; side++) {
        int operand = kiln_item_source(dag, item, side);
        bool is_view = dag->items[operand].kind == KILN_NODE_VIEW;
        if (!(whole.tensors[side] =
                  kiln_rewriter_tensor(r, is_view ? kiln_item_source(dag, operand, 0) : operand)))
            return true;
        kiln_view_whole(&whole.views[side], kiln_shape_of(whole.tensors[side]));
        if (is_view) whole.views[side] = kiln_item_view(dag, operand);
    }
    *replacement = repays_splitting(kiln_item_device(dag, item), &whole, mask)
                       ? split_product(&whole, mask)
                       : kiln_graph_contract(kiln_rewriter_source(r, item, 0),
                                             kiln_rewriter_source(r, item, 1), mask, KILN_F32,
                                             KILN_PRECISION_FULL);
    return true;
}

kiln_status kiln_split_products(kiln_transformed *graph) {
    return kiln_rewrite(graph, split, NULL);
}
