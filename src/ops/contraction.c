/* The sum of products that matmul, einsum and the convolutions are all written as. */
#include "ops/contraction.h"

#include "graph/trace.h"

/* Integers wrap, so sums in a signed type as wide as the result have the right low bits. */
static kiln_dtype sum_type(kiln_dtype operands, kiln_dtype result) {
    if (kiln_dtype_is_complex(result))
        return kiln_complex_type(sum_type(kiln_part_type(operands), kiln_part_type(result)));
    if (kiln_dtype_is_float(result))
        return operands == KILN_F64 || result == KILN_F64 ? KILN_F64 : KILN_F32;
    return kiln_dtype_size(result) == 8 ? KILN_I64 : KILN_I32;
}

kiln_status kiln_contraction_begin(kiln_contraction *contraction, const char *operation,
                                   kiln_tensor *const *operands, size_t count,
                                   kiln_dtype accumulator, kiln_precision precision) {
    *contraction =
        (kiln_contraction){operation, .device = kiln_common_device(operation, operands, count)};
    if (!contraction->device) return kiln_earlier_failure();
    if ((unsigned)precision > KILN_PRECISION_BF16)
        return kiln_fail(KILN_E_ARGUMENT, "%s: %d is not a precision", operation, (int)precision);
    kiln_dtype dtype = kiln_result_type(operands, count);
    kiln_dtype result = accumulator == KILN_AUTO ? dtype : accumulator;
    KILN_TRY(kiln_check_dtype(operation, result));
    if ((kiln_dtype_is_float(dtype) && !kiln_dtype_is_inexact(result)) ||
        (kiln_dtype_is_complex(dtype) && !kiln_dtype_is_complex(result)) ||
        (dtype != KILN_BOOL && result == KILN_BOOL))
        return kiln_fail(KILN_E_TYPE, "%s: cannot accumulate %s in %s", operation,
                         kiln_dtype_name(dtype), kiln_dtype_name(result));
    contraction->operands = dtype;
    contraction->sums = sum_type(dtype, result);
    contraction->result = result;
    bool may_round = dtype == KILN_F32 && contraction->sums == KILN_F32;
    if (precision == KILN_PRECISION_FULL) precision = kiln_default_precision();
    contraction->precision = may_round ? precision : KILN_PRECISION_FULL;
    return KILN_OK;
}

void kiln_factors_begin(kiln_factors *factors, kiln_tensor *a, kiln_tensor *b) {
    factors->tensors[0] = a;
    factors->tensors[1] = b;
    kiln_view_begin(&factors->views[0]);
    kiln_view_begin(&factors->views[1]);
}

void kiln_factors_add_axis(kiln_factors *factors, int64_t size, int a_axis, int64_t a_step,
                           int b_axis, int64_t b_step) {
    kiln_view_add_axis(&factors->views[0], size, a_step ? a_axis : 0, a_step);
    kiln_view_add_axis(&factors->views[1], size, b_step ? b_axis : 0, b_step);
}

void kiln_factors_match_types(kiln_factors *factors) {
    kiln_dtype common = kiln_result_type(factors->tensors, 2);
    for (int i = 0; i < 2 && kiln_dtype_is_half(common); i++)
        factors->tensors[i] = kiln_cast(factors->tensors[i], common);
}

/* Four real products, or two if a factor is real. */
static kiln_tensor *contract_parts(const kiln_contraction *contraction, const kiln_factors *factors,
                                   int summed) {
    kiln_contraction real = *contraction;
    real.sums = kiln_part_type(real.sums);
    kiln_factors own = *factors;
    kiln_tensor *sums[2] = {0};
    for (int i = 0; i <= kiln_is_complex(factors->tensors[0]); i++)
        for (int j = 0; j <= kiln_is_complex(factors->tensors[1]); j++) {
            own.tensors[0] = kiln_graph_part(factors->tensors[0], i);
            own.tensors[1] = kiln_graph_part(factors->tensors[1], j);
            kiln_tensor *term = kiln_contract(&real, &own, summed), **sum = &sums[i != j];
            if (!(*sum = *sum && term ? kiln_map2(i && j ? KILN_OP_SUB : KILN_OP_ADD, *sum, term)
                                      : term))
                return NULL;
        }
    return kiln_graph_pair((kiln_parts){sums[0], sums[1] ? sums[1] : kiln_like(sums[0], 0)});
}

kiln_tensor *kiln_contract(const kiln_contraction *contraction, kiln_factors *factors, int summed) {
    const kiln_shape *shape = &factors->views[0].shape;
    if (!factors->tensors[0] || !factors->tensors[1] ||
        kiln_shape_check(contraction->operation, shape))
        return NULL;
    if (kiln_dtype_is_complex(contraction->sums))
        return contract_parts(contraction, factors, summed);
    uint32_t mask = kiln_axis_range(shape->rank - summed, shape->rank);
    kiln_factors_match_types(factors);
    return kiln_squeezed(kiln_graph_contract(kiln_viewed(factors->tensors[0], &factors->views[0]),
                                             kiln_viewed(factors->tensors[1], &factors->views[1]),
                                             mask, contraction->sums, contraction->precision),
                         mask);
}
