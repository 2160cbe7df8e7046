/* Products, einsum and norms. */
#ifndef KILN_LINALG_H
#define KILN_LINALG_H

#include <kiln/tensor.h>

KILN_BEGIN_DECLARATIONS

/* How float32 operands are multiplied. Other types ignore it. */
typedef enum kiln_precision {
    KILN_PRECISION_FULL, /* float32 throughout */
    KILN_PRECISION_TF32, /* tensor cores may round the operands to 10 bits of mantissa */
    /* As accurate as float32, but a large product may be built from six in bfloat16 on tensor
       cores. */
    KILN_PRECISION_SPLIT,
    /* Mixed precision: the operands are rounded to this half type and summed in float32. The result
       is float32, but may be rounded likewise where it is stored between kernels. A product of
       positions or counts, which come from integers, stays in float32. */
    KILN_PRECISION_F16,
    KILN_PRECISION_BF16
} kiln_precision;

/* What KILN_PRECISION_FULL means from now on for the products, convolutions and attention that this
 * thread builds, as with PyTorch's autocast. Gives the setting that it replaces. */
KILN_API kiln_precision kiln_set_default_precision(kiln_precision precision);

/* Matrix product, [..., M, K] by [..., K, N] to [..., M, N]; leading axes broadcast, and a vector
 * operand follows NumPy's rule. KILN_E_SHAPE if the sizes disagree. */
KILN_API kiln_tensor *kiln_matmul(kiln_tensor *a, kiln_tensor *b);
/* `accumulator` is the type of the result, and the least precision that its sums are kept in. */
KILN_API kiln_tensor *kiln_matmul_with(kiln_tensor *a, kiln_tensor *b, kiln_dtype accumulator,
                                       kiln_precision precision);

/* NumPy's einsum, with ellipses and implicit output. Operands are contracted in pairs, in
 * a greedy order. There may be up to 256. */
KILN_API kiln_tensor *kiln_einsum(const char *equation, kiln_tensor *const *operands, size_t count);
KILN_API kiln_tensor *kiln_einsum_with(const char *equation, kiln_tensor *const *operands,
                                       size_t count, kiln_dtype accumulator,
                                       kiln_precision precision);

/* Sums the products over pairs of axes. The result has the other axes of a, then those of b. */
KILN_API kiln_tensor *kiln_tensordot(kiln_tensor *a, kiln_tensor *b, kiln_axes of_a,
                                     kiln_axes of_b);
/* Every element of a times every element of b, as a matrix. */
KILN_API kiln_tensor *kiln_outer(kiln_tensor *a, kiln_tensor *b);
/* The sum of conj(a) * b, and the cross product, of the vectors along `axis` of each. The other
 * axes broadcast. */
KILN_API kiln_tensor *kiln_vecdot(kiln_tensor *a, kiln_tensor *b, int axis);
KILN_API kiln_tensor *kiln_cross(kiln_tensor *a, kiln_tensor *b, int axis);
/* Of each square matrix along the last two axes. The exponent is not negative. */
KILN_API kiln_tensor *kiln_matrix_power(kiln_tensor *x, int64_t exponent);

/* A norm is real, and that of integers is float64. This one is sum(|x|^order)^(1 / order). Order 0
 * counts what is not zero, and the infinities give the largest and the smallest |x|. Over two axes,
 * order 2 is Frobenius's. */
KILN_API kiln_tensor *kiln_vector_norm(kiln_tensor *x, kiln_axes axes, bool keepdims, double order);
/* Of the matrices along two axes. Order 1 is the largest sum of |x| in a column, infinity that in a
 * row, and 2 the largest singular value. Their negatives give the smallest. */
KILN_API kiln_tensor *kiln_matrix_norm(kiln_tensor *x, int rows, int columns, bool keepdims,
                                       double order);
/* The sum of the singular values. It and orders 2 and -2 have a gradient, but no second derivative.
 */
KILN_API kiln_tensor *kiln_nuclear_norm(kiln_tensor *x, int rows, int columns, bool keepdims);

KILN_END_DECLARATIONS

#endif
