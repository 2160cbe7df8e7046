/* Running totals, and differences. */
#include "ops/scan.h"

#include <kiln/reductions.h>

#include <inttypes.h>

kiln_dtype kiln_total_type(kiln_dtype dtype) {
    if (kiln_dtype_is_inexact(dtype)) return dtype;
    return kiln_dtype_is_unsigned(dtype) ? KILN_U64 : KILN_I64;
}

kiln_tensor *kiln_running(kiln_op op, kiln_tensor *x, int axis) {
    if (!x || kiln_shape_of(x)->dims[axis] <= 1 || !kiln_tensor_size(x)) return x;
    return kiln_graph_scan(op, x, axis);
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

kiln_tensor *kiln_diff(kiln_tensor *x, int axis, int64_t times) {
    if (kiln_check_axis("diff", x, &axis)) return NULL;
    if (times < 0)
        return KILN_REFUSE(KILN_E_ARGUMENT, "diff: cannot take %" PRId64 " differences of %s",
                           times, KILN_SHAPE_CHARS(x));
    int64_t size = x->shape.dims[axis];
    kiln_scope scope = kiln_scope_open();
    if (times >= size) return kiln_finish_distinct(scope, kiln_narrowed(x, axis, 0, 0), x);
    kiln_tensor *rest = times ? kiln_widen(x) : x;
    for (int64_t length = size - 1; rest && length >= size - times; length--)
        rest =
            kiln_map2(x->dtype == KILN_BOOL ? KILN_OP_NE : KILN_OP_SUB,
                      kiln_narrowed(rest, axis, 1, length), kiln_narrowed(rest, axis, 0, length));
    return kiln_finish_distinct(scope, kiln_cast(rest, x->dtype), x);
}
