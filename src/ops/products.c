/* The products of linear algebra that are made of others. */
#include <kiln/creation.h>
#include <kiln/linalg.h>
#include <kiln/views.h>

#include "ops/contraction.h"

#include <inttypes.h>

/* Moves `axis` of each operand to its end. They must agree along it, and broadcast along the rest.
 */
static kiln_status line_up_vectors(const char *operation, kiln_tensor *vectors[2], int axis,
                                   kiln_shape *shape) {
    kiln_tensor *a = vectors[0], *b = vectors[1];
    if (!kiln_common_device(operation, vectors, 2)) return kiln_earlier_failure();
    for (int i = 0; i < 2; i++) {
        int own = axis;
        KILN_TRY(kiln_check_axis(operation, vectors[i], &own));
        if (!(vectors[i] = kiln_move_axis(vectors[i], own, -1))) return kiln_earlier_failure();
    }
    *shape = vectors[0]->shape;
    const kiln_shape *other = &vectors[1]->shape;
    if (shape->dims[shape->rank - 1] == other->dims[other->rank - 1] &&
        kiln_broadcast_with(shape, other))
        return KILN_OK;
    return kiln_fail(KILN_E_SHAPE, "%s: cannot pair the vectors along axis %d of %s and %s",
                     operation, axis, KILN_SHAPE_CHARS(a), KILN_SHAPE_CHARS(b));
}

kiln_tensor *kiln_vecdot(kiln_tensor *a, kiln_tensor *b, int axis) {
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *vectors[] = {a, b};
    kiln_shape shape;
    kiln_contraction contraction;
    if (line_up_vectors("vecdot", vectors, axis, &shape) ||
        kiln_contraction_begin(&contraction, "vecdot", vectors, 2, KILN_AUTO, KILN_PRECISION_FULL))
        return kiln_finish(scope, NULL);
    kiln_factors factors;
    kiln_factors_begin(&factors, kiln_broadcast(kiln_conjugate(vectors[0]), &shape),
                       kiln_broadcast(vectors[1], &shape));
    for (int i = 0; i < shape.rank; i++) kiln_factors_add_axis(&factors, shape.dims[i], i, 1, i, 1);
    return kiln_finish(scope,
                       kiln_cast(kiln_contract(&contraction, &factors, 1), contraction.result));
}

kiln_tensor *kiln_cross(kiln_tensor *a, kiln_tensor *b, int axis) {
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *vectors[] = {a, b}, *parts[2][3], *terms[3];
    kiln_shape shape;
    if (line_up_vectors("cross", vectors, axis, &shape)) return kiln_finish(scope, NULL);
    if (shape.dims[shape.rank - 1] != 3)
        return kiln_finish(
            scope, KILN_REFUSE(KILN_E_SHAPE, "cross: axis %d of %s and %s does not have 3 elements",
                               axis, KILN_SHAPE_CHARS(a), KILN_SHAPE_CHARS(b)));
    kiln_dtype dtype = kiln_result_type(vectors, 2);
    if (dtype == KILN_BOOL)
        return kiln_finish(scope, KILN_REFUSE(KILN_E_TYPE, "cross: not defined for bool"));
    for (int i = 0; i < 2; i++) {
        kiln_tensor *whole = kiln_broadcast(kiln_widen(kiln_cast(vectors[i], dtype)), &shape);
        for (int k = 0; k < 3; k++) parts[i][k] = kiln_narrowed(whole, shape.rank - 1, k, 1);
    }
    for (int k = 0; k < 3; k++) {
        kiln_tensor *forward = kiln_map2(KILN_OP_MUL, parts[0][(k + 1) % 3], parts[1][(k + 2) % 3]);
        terms[k] = kiln_map2(KILN_OP_SUB, forward,
                             kiln_map2(KILN_OP_MUL, parts[0][(k + 2) % 3], parts[1][(k + 1) % 3]));
    }
    return kiln_finish(scope,
                       kiln_move_axis(kiln_cast(kiln_concat(terms, 3, -1), dtype), -1, axis));
}

kiln_tensor *kiln_matrix_power(kiln_tensor *x, int64_t exponent) {
    if (kiln_check_tensor("matrix_power", x)) return NULL;
    const kiln_shape *shape = &x->shape;
    int64_t side = shape->rank < 2 ? -1 : shape->dims[shape->rank - 1];
    if (side < 0 || side != shape->dims[shape->rank - 2])
        return KILN_REFUSE(KILN_E_SHAPE, "matrix_power: the last two axes of %s are not a square",
                           KILN_SHAPE_CHARS(x));
    if (exponent < 0)
        return KILN_REFUSE(KILN_E_ARGUMENT,
                           "matrix_power: the power %" PRId64
                           " of %s needs an inverse, which Kiln does not compute",
                           exponent, KILN_SHAPE_CHARS(x));
    kiln_scope scope = kiln_scope_open();
    if (!exponent)
        return kiln_finish(scope,
                           kiln_broadcast(kiln_eye(x->device, x->dtype, side, side, 0), shape));
    kiln_tensor *power = x;
    for (int bit = 62 - __builtin_clzll((uint64_t)exponent); bit >= 0; bit--) {
        power = kiln_matmul(power, power);
        if (exponent >> bit & 1) power = kiln_matmul(power, x);
    }
    return kiln_finish_distinct(scope, power, x);
}
