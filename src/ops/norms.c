/* Norms of vectors and matrices. Those of singular values are found by iterations of products, with
 * a fixed number of steps, so they need no factorisation and can be captured. */
#include <kiln/creation.h>
#include <kiln/elementwise.h>
#include <kiln/linalg.h>
#include <kiln/reductions.h>
#include <kiln/views.h>

#include "ops/checks.h"
#include "ops/named.h"

#include <math.h>

static kiln_dtype inexact_type(const kiln_tensor *x) {
    return kiln_dtype_is_inexact(x->dtype) ? x->dtype : KILN_F64;
}

static kiln_tensor *widened(kiln_tensor *x) { return kiln_widen(kiln_cast(x, inexact_type(x))); }

static kiln_tensor *finish(kiln_scope scope, const kiln_tensor *x, kiln_tensor *norm,
                           uint32_t dropped) {
    return kiln_finish(scope,
                       kiln_cast(kiln_squeezed(norm, dropped), kiln_part_type(inexact_type(x))));
}

static kiln_tensor *one_for_zero(kiln_tensor *x) {
    return kiln_select(kiln_map_number(KILN_OP_EQ, x, 0), kiln_like(x, 1), x);
}

/* Zero is taken apart, so that its gradient is 0, as in PyTorch. */
static kiln_tensor *power(kiln_tensor *sizes, double exponent) {
    return kiln_select(kiln_map_number(KILN_OP_EQ, sizes, 0), kiln_like(sizes, pow(0, exponent)),
                       kiln_pow(one_for_zero(sizes), kiln_scalar(exponent)));
}

/* It keeps the axes. The largest of no elements is 0. */
static kiln_tensor *vector_norm(kiln_tensor *x, uint32_t mask, double order) {
    if (!x) return NULL;
    if (order == 2) {
        kiln_tensor *total = kiln_reduce(KILN_OP_ADD, kiln_squared_size(x), mask);
        return KILN_NAMED(KILN_NAMED_DEVIATION, kiln_map1(KILN_OP_SQRT, total), total);
    }
    if (order == 0)
        return kiln_cast(
            kiln_reduce(KILN_OP_ADD, kiln_cast(kiln_cast(x, KILN_BOOL), KILN_I64), mask),
            kiln_part_type(x->dtype));
    kiln_tensor *sizes = kiln_map1(KILN_OP_ABS, x);
    if (isinf(order) && kiln_size_along(&x->shape, mask))
        return kiln_reduce(order > 0 ? KILN_OP_MAX : KILN_OP_MIN, sizes, mask);
    if (isinf(order) || order == 1) return kiln_reduce(KILN_OP_ADD, sizes, mask);
    return power(kiln_reduce(KILN_OP_ADD, power(sizes, order), mask), 1 / order);
}

static kiln_status check_has_smallest(const char *operation, const kiln_tensor *x, uint32_t mask) {
    if (kiln_size_along(&x->shape, mask)) return KILN_OK;
    return kiln_fail(KILN_E_SHAPE, "%s: an empty axis of %s has no smallest element", operation,
                     KILN_SHAPE_CHARS(x));
}

kiln_tensor *kiln_vector_norm(kiln_tensor *x, kiln_axes axes, bool keepdims, double order) {
    uint32_t mask;
    if (kiln_check_axes("vector_norm", x, &axes, &mask) ||
        (order == -INFINITY && check_has_smallest("vector_norm", x, mask)))
        return NULL;
    if (isnan(order)) return KILN_REFUSE(KILN_E_ARGUMENT, "vector_norm: the order is NaN");
    kiln_scope scope = kiln_scope_open();
    return finish(scope, x, vector_norm(widened(x), mask, order), keepdims ? 0 : mask);
}

/* From here on, matrices lie along the last two axes, and have at least as many rows as columns. */

static uint32_t matrix_axes(const kiln_tensor *a) { return a ? 3U << (a->shape.rank - 2) : 0; }
static kiln_tensor *adjoint(kiln_tensor *a) { return kiln_conjugate(kiln_swap_axes(a, -1, -2)); }

static kiln_tensor *divided(kiln_tensor *a, kiln_tensor *size) {
    return kiln_div(a, one_for_zero(size));
}
static kiln_tensor *normalized(kiln_tensor *a, double order) {
    return divided(a, vector_norm(a, matrix_axes(a), order));
}

static kiln_tensor *inner_product(kiln_tensor *a, kiln_tensor *b) {
    return kiln_reduce(KILN_OP_ADD, kiln_graph_part(kiln_mul(kiln_conjugate(a), b), false),
                       matrix_axes(a));
}

static int precise_bits(const kiln_tensor *a) {
    return kiln_part_type(kiln_tensor_dtype(a)) == KILN_F64 ? 53 : 24;
}

/* The projection on the right singular vectors of the largest singular value, with a trace of 1.
 * Each step squares the ratios of the others to it, which gains a bit on the nearest. */
static kiln_tensor *dominant_projection(kiln_tensor *a) {
    for (int step = precise_bits(a); step > 0; step--) {
        a = normalized(a, 2);
        a = kiln_matmul(adjoint(a), a);
    }
    return a;
}

/* U V^H, by Newton and Schulz's iteration, which takes singular values from below 1 up to it. Each
 * step is scaled for the lowest that they can be, as Chen and Chow do: that grows by up to 2.5
 * times, while 1 falls no lower than 0.1. The last step squares the error. */
static kiln_tensor *polar_factor(kiln_tensor *a) {
    const double rounding = exp2(-precise_bits(a)), largest_scale = 1.697;
    for (double lowest = rounding, error = 1; error > sqrt(rounding) / 2;) {
        double scale = fmin(sqrt(3 / (1 + lowest + lowest * lowest)), largest_scale);
        double linear = 1.5 * scale, cubic = 0.5 * pow(scale, 3);
        kiln_tensor *cube = kiln_matmul(a, kiln_matmul(adjoint(a), a));
        a = kiln_sub(kiln_mul(a, kiln_scalar(linear)), kiln_mul(cube, kiln_scalar(cubic)));
        error = 1 - lowest;
        lowest = linear * lowest - cubic * pow(lowest, 3);
    }
    return a;
}

/* Each of these gives the gradient of a norm, at a matrix whose Frobenius norm is 1 or 0. */
typedef kiln_tensor *norm_gradient(kiln_tensor *a);

static kiln_tensor *of_largest(kiln_tensor *a) {
    kiln_tensor *projected = kiln_matmul(a, dominant_projection(a));
    return divided(projected, kiln_sqrt(inner_product(projected, a)));
}

/* The smallest singular value of A = U H is the largest one of 2 I - H. */
static kiln_tensor *of_smallest(kiln_tensor *a) {
    if (!a) return NULL;
    int64_t side = a->shape.dims[a->shape.rank - 1];
    kiln_tensor *polar = polar_factor(a),
                *twice = kiln_mul(kiln_eye(a->device, a->dtype, side, side, 0), kiln_scalar(2));
    return kiln_matmul(polar, dominant_projection(kiln_sub(twice, kiln_matmul(adjoint(polar), a))));
}

/* A norm is homogeneous, so it is its gradient's inner product with the matrix. */
static kiln_tensor *singular_norm(kiln_tensor *x, const int axes[2], norm_gradient *gradient_of) {
    if (!x) return NULL;
    uint32_t mask = 1U << axes[0] | 1U << axes[1];
    if (!kiln_tensor_size(x)) return vector_norm(x, mask, 1);
    kiln_axes order = {0};
    kiln_shape kept = x->shape;
    for (int i = 0; i < kept.rank; i++)
        if (!(mask >> i & 1)) order.axes[order.count++] = i;
    bool is_wide = kept.dims[axes[0]] < kept.dims[axes[1]];
    for (int i = 0; i < 2; i++)
        order.axes[order.count++] = axes[i ^ is_wide], kept.dims[axes[i]] = 1;
    x = kiln_permute(x, order);

    kiln_tape *tape = kiln_tape_pause();
    kiln_precision precision = kiln_set_default_precision(KILN_PRECISION_FULL);
    kiln_tensor *gradient = gradient_of(normalized(normalized(x, INFINITY), 2));
    kiln_tensor *norm = kiln_abs(inner_product(gradient, x));
    kiln_set_default_precision(precision);
    kiln_tape_resume(tape);
    gradient = KILN_NAMED(KILN_NAMED_SINGULAR_VECTORS, gradient, x);
    return kiln_reshaped(
        norm && gradient ? KILN_NAMED(KILN_NAMED_SINGULAR_NORM, norm, x, gradient) : NULL, &kept);
}

static kiln_status check_matrices(const kiln_tensor *x, int axes[2], uint32_t *mask) {
    kiln_axes both = KILN_AXES(axes[0], axes[1]);
    KILN_TRY(kiln_check_axes("matrix_norm", x, &both, mask));
    axes[0] = both.axes[0], axes[1] = both.axes[1];
    return KILN_OK;
}

kiln_tensor *kiln_matrix_norm(kiln_tensor *x, int rows, int columns, bool keepdims, double order) {
    int axes[] = {rows, columns};
    uint32_t mask;
    if (check_matrices(x, axes, &mask)) return NULL;
    if (fabs(order) != 1 && fabs(order) != 2 && !isinf(order))
        return KILN_REFUSE(
            KILN_E_ARGUMENT,
            "matrix_norm: %s has no norm of order %g; there are 1, 2, inf and their negatives",
            KILN_SHAPE_CHARS(x), order);
    uint32_t summed = fabs(order) == 2 ? 0 : 1U << axes[fabs(order) != 1];
    if (order < 0 && check_has_smallest("matrix_norm", x, mask ^ summed)) return NULL;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *norm =
        summed ? vector_norm(vector_norm(widened(x), summed, 1), mask ^ summed, order * INFINITY)
               : singular_norm(widened(x), axes, order > 0 ? of_largest : of_smallest);
    return finish(scope, x, norm, keepdims ? 0 : mask);
}

kiln_tensor *kiln_nuclear_norm(kiln_tensor *x, int rows, int columns, bool keepdims) {
    int axes[] = {rows, columns};
    uint32_t mask;
    if (check_matrices(x, axes, &mask)) return NULL;
    kiln_scope scope = kiln_scope_open();
    return finish(scope, x, singular_norm(widened(x), axes, polar_factor), keepdims ? 0 : mask);
}
