/* What the layers of neural networks share. */
#ifndef KILN_OPS_LAYERS_H
#define KILN_OPS_LAYERS_H

#include <kiln/nn.h>

#include "ops/promotion.h"

/* The type of a layer's result, which PyTorch makes float32 for integers. */
static inline kiln_dtype kiln_layer_type(kiln_dtype dtype) {
    return kiln_dtype_is_float(dtype) ? dtype : KILN_F32;
}

/* `x` in the type that a layer computes in. */
static inline kiln_tensor *kiln_layer_input(kiln_tensor *x) {
    return kiln_cast(x, kiln_tensor_dtype(x) == KILN_F64 ? KILN_F64 : KILN_F32);
}

/* log(sum(exp(x - shift))) over the axes, for a `shift` that keeps it in range and has no gradient.
 */
kiln_tensor *kiln_shifted_log_sum_exp(kiln_tensor *x, uint32_t mask, kiln_tensor **shift);

/* Multiplies by a weight or adds a bias, in the type and shape of `x`. The scalars 1 and 0, which
 * stand for none, make no node. */
static inline kiln_tensor *kiln_apply_parameter(const char *operation, kiln_op op, kiln_tensor *x,
                                                kiln_tensor *parameter) {
    if (!x || (kiln_is_scalar(parameter) && kiln_scalar_value(parameter) == (op == KILN_OP_MUL)))
        return x;
    return kiln_map2(op, x,
                     kiln_operand_as(operation, parameter, kiln_tensor_device(x),
                                     kiln_tensor_dtype(x), kiln_shape_of(x)));
}

#endif
