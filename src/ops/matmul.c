/* Products of two tensors: matmul, tensordot and outer. */
#include "ops/contraction.h"

/* Lines the operands up as [batch..., M, N, K], without the M or N that a vector lacks. */
static bool line_up_matrices(kiln_factors *factors) {
    const kiln_shape *a = kiln_shape_of(factors->tensors[0]),
                     *b = kiln_shape_of(factors->tensors[1]);
    if (a->rank == 0 || b->rank == 0) return false;
    int a_inner = a->rank - 1, b_inner = b->rank > 1 ? b->rank - 2 : 0;
    for (int back = (int)kiln_most(a->rank, b->rank); back > 2; back--) {
        int a_axis = a->rank - back, b_axis = b->rank - back;
        int64_t a_size = a_axis < 0 ? 1 : a->dims[a_axis],
                b_size = b_axis < 0 ? 1 : b->dims[b_axis];
        if (a_size != b_size && a_size != 1 && b_size != 1) return false;
        kiln_factors_add_axis(factors, a_size == 1 ? b_size : a_size, a_axis, a_size != 1, b_axis,
                              b_size != 1);
    }
    if (a->rank > 1) kiln_factors_add_axis(factors, a->dims[a_inner - 1], a_inner - 1, 1, 0, 0);
    if (b->rank > 1) kiln_factors_add_axis(factors, b->dims[b_inner + 1], 0, 0, b_inner + 1, 1);
    kiln_factors_add_axis(factors, a->dims[a_inner], a_inner, 1, b_inner, 1);
    return a->dims[a_inner] == b->dims[b_inner];
}

static kiln_tensor *multiply(const kiln_contraction *contraction, kiln_factors *factors,
                             int summed) {
    kiln_scope scope = kiln_scope_open();
    return kiln_finish(scope,
                       kiln_cast(kiln_contract(contraction, factors, summed), contraction->result));
}

kiln_tensor *kiln_matmul_with(kiln_tensor *a, kiln_tensor *b, kiln_dtype accumulator,
                              kiln_precision precision) {
    kiln_factors factors;
    kiln_factors_begin(&factors, a, b);
    kiln_contraction contraction;
    if (kiln_contraction_begin(&contraction, "matmul", factors.tensors, 2, accumulator, precision))
        return NULL;
    if (!line_up_matrices(&factors))
        return KILN_REFUSE(KILN_E_SHAPE, "matmul: cannot multiply %s by %s", KILN_SHAPE_CHARS(a),
                           KILN_SHAPE_CHARS(b));
    return multiply(&contraction, &factors, 1);
}

kiln_tensor *kiln_matmul(kiln_tensor *a, kiln_tensor *b) {
    return kiln_matmul_with(a, b, KILN_AUTO, KILN_PRECISION_FULL);
}

kiln_tensor *kiln_tensordot(kiln_tensor *a, kiln_tensor *b, kiln_axes of_a, kiln_axes of_b) {
    kiln_factors factors;
    kiln_factors_begin(&factors, a, b);
    kiln_contraction contraction;
    uint32_t a_mask, b_mask;
    if (kiln_contraction_begin(&contraction, "tensordot", factors.tensors, 2, KILN_AUTO,
                               KILN_PRECISION_FULL) ||
        kiln_check_axes("tensordot", a, &of_a, &a_mask) ||
        kiln_check_axes("tensordot", b, &of_b, &b_mask))
        return NULL;
    if (of_a.count != of_b.count)
        return KILN_REFUSE(KILN_E_SHAPE, "tensordot: cannot pair %d axes of %s with %d of %s",
                           of_a.count, KILN_SHAPE_CHARS(a), of_b.count, KILN_SHAPE_CHARS(b));
    const kiln_shape *a_shape = kiln_shape_of(a), *b_shape = kiln_shape_of(b);
    for (int i = 0; i < a_shape->rank; i++)
        if (!(a_mask >> i & 1)) kiln_factors_add_axis(&factors, a_shape->dims[i], i, 1, 0, 0);
    for (int i = 0; i < b_shape->rank; i++)
        if (!(b_mask >> i & 1)) kiln_factors_add_axis(&factors, b_shape->dims[i], 0, 0, i, 1);
    for (int i = 0; i < of_a.count; i++) {
        int a_axis = of_a.axes[i], b_axis = of_b.axes[i];
        if (a_shape->dims[a_axis] != b_shape->dims[b_axis])
            return KILN_REFUSE(KILN_E_SHAPE,
                               "tensordot: axis %d of %s and axis %d of %s differ in size", a_axis,
                               KILN_SHAPE_CHARS(a), b_axis, KILN_SHAPE_CHARS(b));
        kiln_factors_add_axis(&factors, a_shape->dims[a_axis], a_axis, 1, b_axis, 1);
    }
    return multiply(&contraction, &factors, of_a.count);
}

kiln_tensor *kiln_outer(kiln_tensor *a, kiln_tensor *b) {
    if (!kiln_common_device("outer", (kiln_tensor *[]){a, b}, 2) || kiln_check_tensor("outer", a) ||
        kiln_check_tensor("outer", b))
        return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *column = kiln_reshaped(a, &KILN_SHAPE(kiln_tensor_size(a), 1));
    return kiln_finish(scope, kiln_mul(column, kiln_flattened(b)));
}
