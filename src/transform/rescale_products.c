/* A running product of floats, in parallel. The product of a part of a line could overflow, as the
 * last two do in [1e-30, 1e30, 1e30]. So a running sum of logarithms first finds the exponent of
 * each result, and each factor is scaled exactly by its step in that exponent. Every part's product
 * is then near 1. */
#include "transform/rewriter.h"

#include <math.h>

enum { FRACTION_BITS = 24 };

static int exponent_bias(const kiln_tensor *x) {
    return kiln_tensor_dtype(x) == KILN_F32 ? 127 : 1023;
}

/* x * 2^n, in two steps, since 2^n itself may be out of range. */
static kiln_tensor *scaled(kiln_tensor *x, kiln_tensor *n) {
    if (!x) return NULL;
    kiln_dtype dtype = kiln_tensor_dtype(x);
    int bias = exponent_bias(x);
    n = kiln_map_int(KILN_OP_MAX, kiln_map_int(KILN_OP_MIN, n, 2 * bias), 2 - 2 * bias);
    n = kiln_cast(n, dtype == KILN_F32 ? KILN_I32 : KILN_I64);
    kiln_tensor *half = kiln_map_int(KILN_OP_SHR, n, 1);
    kiln_tensor *steps[] = {half, kiln_map2(KILN_OP_SUB, n, half)};
    for (int i = 0; i < 2; i++) {
        kiln_tensor *bits = kiln_map_int(KILN_OP_SHL, kiln_map_int(KILN_OP_ADD, steps[i], bias),
                                         dtype == KILN_F32 ? 23 : 52);
        x = kiln_map2(KILN_OP_MUL, x, kiln_graph_map(KILN_OP_BITCAST, dtype, &bits));
    }
    return x;
}

/* Zeros, infinities and NaN leave it as it is. */
static kiln_tensor *running_exponents(kiln_tensor *x, int axis) {
    kiln_tensor *logarithm = kiln_map1(KILN_OP_LOG2, kiln_map1(KILN_OP_ABS, x));
    logarithm =
        kiln_select(kiln_map_number(KILN_OP_LT, kiln_map1(KILN_OP_ABS, logarithm), INFINITY),
                    logarithm, kiln_like(x, 0));
    kiln_tensor *fixed =
        kiln_map1(KILN_OP_RINT, kiln_map_number(KILN_OP_MUL, logarithm, 1 << FRACTION_BITS));
    kiln_tensor *sums = kiln_graph_scan(KILN_OP_ADD, kiln_cast(fixed, KILN_I64), axis);
    return kiln_cast(kiln_map_int(KILN_OP_SHR, sums, FRACTION_BITS),
                     kiln_index_type(2 * exponent_bias(x) * kiln_shape_of(x)->dims[axis]));
}

/* A thread for each line is as fast if the lines are short, or many and side by side. */
static bool is_slow_in_order(const kiln_dag *dag, int item) {
    enum { SHORT_LINE = 32, MANY_LINES = 1 << 15, SIDE_BY_SIDE = 8 };
    const kiln_target *target = &kiln_item_device(dag, item)->target;
    const kiln_operation *own = kiln_item_operation(dag, item);
    kiln_shape shape = kiln_operation_shape(own);
    int axis = (int)kiln_attributes(own)[0];
    return kiln_attributes(own)[1] && kiln_target_is_gpu(target) &&
           target->features & KILN_FEATURE_INT64 && shape.dims[axis] > SHORT_LINE &&
           (own->size / shape.dims[axis] < MANY_LINES ||
            kiln_stride_of(&shape, axis) < SIDE_BY_SIDE);
}

static bool rescale_product(kiln_rewriter *r, int item, kiln_tensor **replacement) {
    if (r->dag->items[item].kind != KILN_NODE_SCAN || !is_slow_in_order(r->dag, item)) return false;
    int axis = (int)kiln_item_attributes(r->dag, item)[0];
    kiln_tensor *x = kiln_rewriter_source(r, item, 0);
    if (!x) return true;
    kiln_tensor *exponents = running_exponents(x, axis);
    int64_t before[KILN_MAX_RANK] = {0}, after[KILN_MAX_RANK] = {0};
    before[axis] = 1;
    kiln_tensor *previous = kiln_padded(
        kiln_narrowed(exponents, axis, 0, kiln_shape_of(x)->dims[axis] - 1), before, after, 0);
    kiln_tensor *factors = scaled(x, kiln_map2(KILN_OP_SUB, previous, exponents));
    *replacement = scaled(kiln_graph_scan_in_any_order(KILN_OP_MUL, factors, axis), exponents);
    return true;
}

kiln_status kiln_rescale_products(kiln_transformed *graph) {
    return kiln_rewrite(graph, rescale_product, NULL);
}
