/* Products and convolutions of bytes, summed in int32. The zero points are taken out of the sum:
 * sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b - zb) - zb * sum(a). Where b is a weight, a
 * capture folds its sums. */
#include "onnx/operators/integers.h"
#include "onnx/operators/windows.h"

static kiln_tensor *wide(kiln_tensor *x) { return kiln_astype(x, KILN_I32); }

static kiln_tensor *wide_sum(kiln_tensor *x, kiln_axes axes, bool keepdims) {
    return wide(kiln_sum(x, axes, keepdims));
}

static kiln_tensor *less_zero(onnx_quantized x) {
    return x.zero ? kiln_sub(wide(x.codes), wide(x.zero)) : x.codes;
}

static bool is_bytes(const kiln_tensor *x) {
    return kiln_tensor_dtype(x) == KILN_I8 || kiln_tensor_dtype(x) == KILN_U8;
}

/* A vector of scales or zero points, with `after` more axes. */
static onnx_quantized along_rows(onnx_node *node, onnx_quantized x, int after) {
    if (kiln_tensor_shape(x.scale).rank == 1)
        x.scale = kiln_onnx_required(node, kiln_onnx_unsqueezed(x.scale, 0, after));
    if (kiln_tensor_shape(x.zero).rank == 1)
        x.zero = kiln_onnx_required(node, kiln_onnx_unsqueezed(x.zero, 0, after));
    return x;
}

static kiln_tensor *integer_matmul(onnx_node *node, onnx_quantized a, onnx_quantized b) {
    if (!is_bytes(a.codes) || !is_bytes(b.codes))
        return ONNX_FAIL(node, KILN_E_TYPE, "it multiplies only 8-bit integers");
    if (kiln_tensor_shape(a.codes).rank < 2 || kiln_tensor_shape(b.codes).rank < 2)
        return kiln_matmul_with(less_zero(a), less_zero(b), KILN_I32, KILN_PRECISION_FULL);
    kiln_tensor *sums = kiln_matmul_with(a.codes, b.codes, KILN_I32, KILN_PRECISION_FULL);
    if (a.zero)
        sums = kiln_sub(sums, kiln_mul(wide(a.zero), wide_sum(less_zero(b), KILN_AXES(-2), true)));
    return b.zero ? kiln_sub(sums, kiln_mul(wide(b.zero), wide_sum(a.codes, KILN_AXES(-1), true)))
                  : sums;
}

static kiln_tensor *scaled(onnx_node *node, kiln_tensor *sums, onnx_quantized a, onnx_quantized b) {
    if (!a.scale || !b.scale) return ONNX_FAIL(node, KILN_E_FORMAT, "a scale is missing");
    return kiln_onnx_dequantize(
        (onnx_quantized){sums, kiln_mul(kiln_onnx_widened(a.scale), kiln_onnx_widened(b.scale))});
}

/* Small floats have no zero point to speak of, and are multiplied as they are. */
kiln_tensor *kiln_onnx_scaled_matmul(onnx_node *node, onnx_quantized a, onnx_quantized b) {
    a = along_rows(node, a, 1);
    if (kiln_tensor_dtype(a.codes) >= KILN_F16 || kiln_tensor_dtype(b.codes) >= KILN_F16)
        return kiln_matmul(kiln_onnx_dequantize(a), kiln_onnx_dequantize(b));
    return scaled(node, integer_matmul(node, a, b), a, b);
}

/* Padding stands for zero, so it is filled with the zero point. */
static kiln_tensor *integer_convolution(onnx_node *node, onnx_quantized x, onnx_quantized weight) {
    kiln_shape shape = kiln_tensor_shape(weight.codes);
    if (!is_bytes(x.codes) || !is_bytes(weight.codes) || kiln_tensor_shape(x.zero).rank)
        return ONNX_FAIL(node, KILN_E_TYPE,
                         "it convolves only 8-bit integers, with one zero point");
    onnx_window all = kiln_onnx_convolution_window(node, kiln_tensor_shape(x.codes), shape);
    int64_t groups = kiln_onnx_integer(node, "group", 1);
    kiln_tensor *bias = kiln_zeros(node->device, KILN_I32, KILN_SCALAR_SHAPE);
    if (x.zero)
        bias = kiln_mul(kiln_negative(wide(x.zero)),
                        wide_sum(less_zero(along_rows(node, weight, shape.rank - 1)),
                                 kiln_onnx_axis_range(1, shape.rank), false));
    kiln_tensor *fill = !x.zero ? kiln_scalar_int(0) : x.known_zero ? x.known_zero : x.zero;
    x.codes = kiln_onnx_take_padding(x.codes, &all, fill);
    kiln_tensor *sums = kiln_onnx_convolve(x.codes, weight.codes, bias, &all, groups);
    if (!sums || node->has_failed) return NULL;
    if (!weight.zero) return sums;
    kiln_tensor *columns = wide_sum(kiln_onnx_split_axis(x.codes, 1, groups), KILN_AXES(2), false);
    kiln_tensor *totals = wide_sum(kiln_onnx_windows(columns, &all, fill),
                                   kiln_onnx_axis_range(shape.rank, shape.rank + all.count), false);
    return kiln_sub(sums,
                    kiln_mul(wide(along_rows(node, weight, all.count).zero),
                             groups > 1 ? kiln_repeat(totals, shape.dims[0] / groups, 1) : totals));
}

kiln_tensor *kiln_onnx_scaled_convolution(onnx_node *node, onnx_quantized x,
                                          onnx_quantized weight) {
    return scaled(node, integer_convolution(node, x, weight), x,
                  along_rows(node, weight, kiln_tensor_shape(weight.codes).rank - 2));
}

static kiln_tensor *matmul_integer(onnx_node *node) {
    return integer_matmul(node, along_rows(node, kiln_onnx_quantized(node, 0, ONNX_NO_INPUT, 2), 1),
                          kiln_onnx_quantized(node, 1, ONNX_NO_INPUT, 3));
}

static kiln_tensor *convolve_integer(onnx_node *node) {
    return integer_convolution(node, kiln_onnx_quantized(node, 0, ONNX_NO_INPUT, 2),
                               kiln_onnx_quantized(node, 1, ONNX_NO_INPUT, 3));
}

static kiln_tensor *qlinear_matmul(onnx_node *node) {
    kiln_tensor *y = kiln_onnx_scaled_matmul(node, kiln_onnx_quantized(node, 0, 1, 2),
                                             kiln_onnx_quantized(node, 3, 4, 5));
    return kiln_onnx_requantize(node, y, 6, KILN_AUTO);
}

static kiln_tensor *qlinear_convolution(onnx_node *node) {
    enum { BIAS = 8 };
    bool is_channels_last = kiln_onnx_integer(node, "channels_last", 0);
    onnx_quantized x = kiln_onnx_quantized(node, 0, 1, 2),
                   weight = kiln_onnx_quantized(node, 3, 4, 5);
    if (is_channels_last) x.codes = kiln_onnx_required(node, kiln_move_axis(x.codes, -1, 1));
    int spatial = kiln_tensor_shape(weight.codes).rank - 2;
    kiln_tensor *y = integer_convolution(node, x, weight);
    if (kiln_onnx_has_input(node, BIAS))
        y = kiln_add(y, kiln_onnx_unsqueezed(kiln_onnx_input(node, BIAS), 0, spatial));
    y = kiln_onnx_requantize(node, scaled(node, y, x, along_rows(node, weight, spatial)), 6,
                             KILN_AUTO);
    return is_channels_last ? kiln_move_axis(y, 1, -1) : y;
}

static kiln_tensor *quantized_gemm(onnx_node *node) {
    enum { BIAS = 6, OUTPUT_SCALE };
    onnx_quantized a = kiln_onnx_quantized(node, 0, 1, 2), b = kiln_onnx_quantized(node, 3, 4, 5);
    if (kiln_onnx_integer(node, "transA", 0))
        a.codes = kiln_onnx_required(node, kiln_swap_axes(a.codes, 0, 1));
    if (kiln_onnx_integer(node, "transB", 0))
        b.codes = kiln_onnx_required(node, kiln_swap_axes(b.codes, 0, 1));
    kiln_tensor *y = kiln_add(integer_matmul(node, a, b), kiln_onnx_input_or(node, BIAS, 0));
    y = kiln_mul(scaled(node, y, a, b), kiln_scalar(kiln_onnx_real(node, "alpha", 1)));
    return kiln_onnx_has_input(node, OUTPUT_SCALE)
               ? kiln_onnx_requantize(node, y, OUTPUT_SCALE, KILN_U8)
               : y;
}

static kiln_tensor *matmul_to_float(onnx_node *node) {
    kiln_tensor *y = kiln_onnx_scaled_matmul(node, kiln_onnx_quantized(node, 0, 2, 4),
                                             kiln_onnx_quantized(node, 1, 3, 5));
    return kiln_onnx_like_input(node, 2, kiln_add(y, kiln_onnx_input_or(node, 6, 0)));
}

static kiln_tensor *dynamic_matmul(onnx_node *node) {
    onnx_quantized a = kiln_onnx_quantize_dynamically(node, kiln_onnx_input(node, 0));
    kiln_tensor *y = kiln_onnx_scaled_matmul(node, a, kiln_onnx_quantized(node, 1, 2, 3));
    return kiln_onnx_like_input(node, 0, kiln_add(y, kiln_onnx_input_or(node, 4, 0)));
}

/* clang-format off */
const onnx_operator kiln_onnx_integer_products[] = {
    {"ConvInteger", 10, 2, convolve_integer, .traits = ONNX_HEAVY},
    {"MatMulInteger", 10, 2, matmul_integer, .traits = ONNX_HEAVY},
    {"QLinearConv", 10, 8, qlinear_convolution, .traits = ONNX_HEAVY},
    {"QLinearMatMul", 10, 8, qlinear_matmul, .traits = ONNX_HEAVY},
    {"com.microsoft.DynamicQuantizeMatMul", 1, 3, dynamic_matmul, .traits = ONNX_HEAVY},
    {"com.microsoft.MatMulIntegerToFloat", 1, 4, matmul_to_float, .traits = ONNX_HEAVY},
    {"com.microsoft.QGemm", 1, 6, quantized_gemm, .traits = ONNX_HEAVY},
    {"com.microsoft.QLinearConv", 1, 8, qlinear_convolution, .traits = ONNX_HEAVY},
    {0},
};
/* clang-format on */
