/* The sum of products that matmul, einsum and the convolutions are all written as. */
#ifndef KILN_OPS_CONTRACTION_H
#define KILN_OPS_CONTRACTION_H

#include "ops/promotion.h"

typedef struct kiln_contraction {
    const char *operation;
    kiln_device *device;
    kiln_dtype operands; /* their promoted type */
    kiln_dtype sums;     /* f32, f64, i32, i64 or complex */
    kiln_dtype result;
    kiln_precision precision;
} kiln_contraction;

/* Checks the devices and the options, and chooses the types. */
kiln_status kiln_contraction_begin(kiln_contraction *contraction, const char *operation,
                                   kiln_tensor *const *operands, size_t count,
                                   kiln_dtype accumulator, kiln_precision precision);

/* Two tensors, and the views that line them up along the axes of their product. */
typedef struct kiln_factors {
    kiln_tensor *tensors[2];
    kiln_view views[2];
} kiln_factors;

void kiln_factors_begin(kiln_factors *factors, kiln_tensor *a, kiln_tensor *b);
/* Adds an axis to the product, which walks one axis of each tensor. A step of 0 repeats. */
void kiln_factors_add_axis(kiln_factors *factors, int64_t size, int a_axis, int64_t a_step,
                           int b_axis, int64_t b_step);
/* An integer beside a half type joins it, so that both can go to tensor cores. */
void kiln_factors_match_types(kiln_factors *factors);

/* The product, summed over its last `summed` axes, which are dropped. Of the type of the sums. */
kiln_tensor *kiln_contract(const kiln_contraction *contraction, kiln_factors *factors, int summed);

#endif
