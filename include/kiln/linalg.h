/* Matrix products and einsum. */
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
    KILN_PRECISION_SPLIT
} kiln_precision;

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

KILN_END_DECLARATIONS

#endif
