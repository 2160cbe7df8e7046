/* Running totals. */
#include "ops/scan.h"

#include <kiln/reductions.h>

/* A line longer than LONG_LINE is cut into blocks, unless there are lines enough to fill a GPU. */
enum { BLOCK = 256, LONG_LINE = 4096, ENOUGH_LINES = 4096 };

kiln_dtype kiln_total_type(kiln_dtype dtype) {
    if (kiln_dtype_is_float(dtype)) return dtype;
    return kiln_dtype_is_unsigned(dtype) ? KILN_U64 : KILN_I64;
}

/* Scans each block, scans the blocks' totals, and gives each block the total of those before it. */
static kiln_tensor *running_in_blocks(kiln_op op, kiln_tensor *x, int axis) {
    const kiln_shape *shape = kiln_shape_of(x);
    int64_t outer = kiln_size_along(shape, kiln_axis_range(0, axis)), length = shape->dims[axis];
    int64_t inner = kiln_stride_of(shape, axis), blocks = kiln_divide_up(length, BLOCK);
    kiln_bits identity = kiln_op_identity(op, kiln_tensor_dtype(x));
    const int64_t none[4] = {0}, one_block[4] = {0, 1}, rest[4] = {0, blocks * BLOCK - length};
    kiln_shape blocked = KILN_SHAPE(outer, blocks, BLOCK, inner);

    kiln_tensor *lines =
        kiln_padded(kiln_reshaped(x, &KILN_SHAPE(outer, length, inner)), none, rest, identity);
    kiln_tensor *within = kiln_graph_scan(op, kiln_reshaped(lines, &blocked), 2);
    kiln_tensor *totals = kiln_narrowed(kiln_narrowed(within, 2, BLOCK - 1, 1), 1, 0, blocks - 1);
    kiln_tensor *earlier = kiln_padded(kiln_running(op, totals, 1), one_block, none, identity);
    kiln_tensor *whole = kiln_map2(op, kiln_broadcast(earlier, &blocked), within);
    whole = kiln_reshaped(whole, &KILN_SHAPE(outer, blocks * BLOCK, inner));
    return kiln_reshaped(kiln_narrowed(whole, 1, 0, length), shape);
}

kiln_tensor *kiln_running(kiln_op op, kiln_tensor *x, int axis) {
    if (!x) return NULL;
    int64_t length = kiln_shape_of(x)->dims[axis], size = kiln_tensor_size(x);
    if (length <= 1 || size == 0) return x;
    /* A block's own product of floats could overflow where the running one does not. */
    bool keeps_order = op == KILN_OP_MUL && kiln_dtype_is_float(kiln_tensor_dtype(x));
    if (keeps_order || length <= LONG_LINE || size / length >= ENOUGH_LINES)
        return kiln_graph_scan(op, x, axis);
    return running_in_blocks(op, x, axis);
}

static kiln_tensor *cumulative(const char *operation, kiln_op op, kiln_tensor *x, int axis) {
    if (kiln_check_axis(operation, x, &axis)) return NULL;
    kiln_dtype dtype = kiln_total_type(kiln_tensor_dtype(x));
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *totals = kiln_running(op, kiln_widen(kiln_cast(x, dtype)), axis);
    return kiln_finish_distinct(scope, kiln_cast(totals, dtype), x);
}

kiln_tensor *kiln_cumsum(kiln_tensor *x, int axis) {
    return cumulative("cumsum", KILN_OP_ADD, x, axis);
}

kiln_tensor *kiln_cumprod(kiln_tensor *x, int axis) {
    return cumulative("cumprod", KILN_OP_MUL, x, axis);
}
