/* Elementwise operators, activations and casts. */
#include "onnx/node.h"

static bool is_float(const kiln_tensor *x) { return kiln_tensor_dtype(x) >= KILN_F16; }

static kiln_tensor *number(const onnx_node *node, const char *name, double otherwise) {
    return kiln_scalar(kiln_onnx_real(node, name, otherwise));
}

static kiln_tensor *divide(kiln_tensor *a, kiln_tensor *b) {
    return is_float(a) ? kiln_div(a, b) : kiln_trunc_div(a, b);
}

static kiln_tensor *power(kiln_tensor *a, kiln_tensor *b) {
    return a ? kiln_astype(kiln_pow(a, b), kiln_tensor_dtype(a)) : NULL;
}

static kiln_tensor *mean(onnx_node *node) {
    kiln_tensor *total = kiln_onnx_input(node, 0);
    for (size_t i = 1; i < node->input_count; i++)
        total = kiln_add(total, kiln_onnx_input(node, i));
    return kiln_div(total, kiln_scalar((double)node->input_count));
}

static kiln_tensor *modulo(onnx_node *node) {
    return (kiln_onnx_integer(node, "fmod", 0) ? kiln_fmod : kiln_remainder)(
        kiln_onnx_input(node, 0), kiln_onnx_input(node, 1));
}

static kiln_tensor *shift(onnx_node *node) {
    return (kiln_onnx_choice(node, "direction", "LEFT RIGHT") ? kiln_shift_right : kiln_shift_left)(
        kiln_onnx_input(node, 0), kiln_onnx_input(node, 1));
}

static kiln_tensor *where(onnx_node *node) {
    return kiln_where(kiln_onnx_input(node, 0), kiln_onnx_input(node, 1), kiln_onnx_input(node, 2));
}

/* Some exporters give a bound the shape [1], which must not add an axis to a scalar. */
static kiln_tensor *bound(onnx_node *node, size_t position) {
    kiln_tensor *x = kiln_onnx_input(node, position);
    return kiln_tensor_size(x) == 1 ? kiln_reshape(x, KILN_SCALAR_SHAPE) : x;
}

static kiln_tensor *clip(onnx_node *node) {
    kiln_tensor *x = kiln_onnx_input(node, 0);
    if (kiln_onnx_has_input(node, 1)) x = kiln_maximum(x, bound(node, 1));
    return kiln_onnx_has_input(node, 2) ? kiln_minimum(x, bound(node, 2)) : x;
}

static kiln_tensor *is_infinite(onnx_node *node) {
    kiln_tensor *x = kiln_onnx_input(node, 0);
    kiln_tensor *counts =
        kiln_where(kiln_signbit(x), kiln_scalar_bool(kiln_onnx_integer(node, "detect_negative", 1)),
                   kiln_scalar_bool(kiln_onnx_integer(node, "detect_positive", 1)));
    return kiln_logical_and(kiln_isinf(x), counts);
}

static kiln_tensor *converted(onnx_node *node, kiln_dtype dtype) {
    const kiln_model *model = node->run->model;
    if (dtype == KILN_F32 && model->floats == KILN_F64 && node->device != model->host)
        dtype = KILN_F64;
    return dtype == KILN_AUTO ? NULL : kiln_astype(kiln_onnx_input(node, 0), dtype);
}

static kiln_tensor *cast(onnx_node *node) {
    return converted(node, kiln_onnx_dtype(kiln_onnx_integer(node, "to", 0)));
}

static kiln_tensor *cast_like(onnx_node *node) {
    return converted(node, kiln_tensor_dtype(kiln_onnx_input(node, 1)));
}

static kiln_tensor *bit_cast(onnx_node *node) {
    kiln_dtype dtype = kiln_onnx_dtype(kiln_onnx_integer(node, "to", 0));
    kiln_tensor *x = kiln_onnx_input(node, 0);
    if (kiln_tensor_dtype(x) == KILN_BOOL) x = kiln_astype(x, KILN_U8);
    return dtype == KILN_AUTO
               ? NULL
               : kiln_astype(kiln_bitcast(x, dtype == KILN_BOOL ? KILN_U8 : dtype), dtype);
}

static kiln_tensor *dropout(onnx_node *node) {
    uint8_t trains = 0;
    double ratio = 0.5;
    kiln_onnx_read(node, 2, KILN_BOOL, &trains, 1);
    if (trains) kiln_onnx_read(node, 1, KILN_F64, &ratio, 1);
    if (trains && ratio != 0)
        return ONNX_FAIL(node, KILN_E_UNAVAILABLE, "training mode is not supported");
    if (kiln_onnx_wants_output(node, 1))
        node->outputs[1] = kiln_ones(node->device, KILN_BOOL, kiln_onnx_input_shape(node, 0));
    return kiln_onnx_input(node, 0);
}

static kiln_tensor *parametric_relu(kiln_tensor *x, kiln_tensor *slope) {
    return kiln_where(kiln_less(x, kiln_scalar_int(0)), kiln_mul(x, slope), x);
}

/* An activation of several steps works in float32, and rounds once. */
static kiln_tensor *operand(onnx_node *node) { return kiln_onnx_widened(kiln_onnx_input(node, 0)); }
static kiln_tensor *result(onnx_node *node, kiln_tensor *y) {
    return y ? kiln_astype(y, kiln_tensor_dtype(kiln_onnx_input(node, 0))) : NULL;
}

static kiln_tensor *error_function(onnx_node *node) {
    return result(node, kiln_erf(operand(node)));
}

static kiln_tensor *celu(onnx_node *node) {
    kiln_tensor *alpha = number(node, "alpha", 1), *x = operand(node);
    return result(node, kiln_where(kiln_greater(x, kiln_scalar(0)), x,
                                   kiln_mul(alpha, kiln_expm1(kiln_div(x, alpha)))));
}

static kiln_tensor *elu(onnx_node *node) {
    return kiln_elu(kiln_onnx_input(node, 0), kiln_onnx_real(node, "alpha", 1));
}

static kiln_tensor *gelu(onnx_node *node) {
    return (kiln_onnx_choice(node, "approximate", "none tanh") ? kiln_gelu_tanh : kiln_gelu)(
        kiln_onnx_input(node, 0));
}

static kiln_tensor *ramp(kiln_tensor *x, kiln_tensor *slope, kiln_tensor *middle) {
    return kiln_clip(kiln_add(kiln_mul(x, slope), middle), kiln_scalar(0), kiln_scalar(1));
}

static kiln_tensor *hard_sigmoid(onnx_node *node) {
    return result(node, ramp(operand(node), number(node, "alpha", 0.2), number(node, "beta", 0.5)));
}

static kiln_tensor *hard_swish(onnx_node *node) {
    kiln_tensor *x = operand(node);
    return result(node, kiln_mul(x, ramp(x, kiln_scalar(1.0 / 6), kiln_scalar(0.5))));
}

static kiln_tensor *leaky_relu(onnx_node *node) {
    return kiln_leaky_relu(kiln_onnx_input(node, 0), kiln_onnx_real(node, "alpha", 0.01));
}

static kiln_tensor *mish(onnx_node *node) {
    kiln_tensor *x = operand(node);
    return result(node, kiln_mul(x, kiln_tanh(kiln_softplus(x))));
}

static kiln_tensor *selu(onnx_node *node) {
    return result(
        node, kiln_mul(kiln_elu(operand(node), kiln_onnx_real(node, "alpha", 1.6732632423543772)),
                       number(node, "gamma", 1.0507009873554805)));
}

static kiln_tensor *softsign(onnx_node *node) {
    kiln_tensor *x = operand(node);
    return result(node, kiln_div(x, kiln_add(kiln_abs(x), kiln_scalar(1))));
}

static kiln_tensor *swish(onnx_node *node) {
    kiln_tensor *x = operand(node);
    return result(node, kiln_mul(x, kiln_sigmoid(kiln_mul(x, number(node, "alpha", 1)))));
}

static kiln_tensor *thresholded_relu(onnx_node *node) {
    kiln_tensor *x = kiln_onnx_input(node, 0);
    return kiln_where(kiln_greater(x, number(node, "alpha", 1)), x, kiln_scalar(0));
}

static kiln_tensor *gated_swish(onnx_node *node) {
    return kiln_mul(swish(node), kiln_onnx_input(node, 1));
}

static kiln_tensor *gated_gelu(onnx_node *node) {
    return kiln_mul(gelu(node), kiln_onnx_input(node, 1));
}

/* clang-format off */
const onnx_operator kiln_onnx_elementwise[] = {
    {"Abs", 1, 1, .unary = kiln_abs},
    {"Acos", 1, 1, .unary = kiln_acos},
    {"Acosh", 1, 1, .unary = kiln_acosh},
    {"Add", 7, 2, .binary = kiln_add},
    {"And", 7, 2, .binary = kiln_logical_and},
    {"Asin", 1, 1, .unary = kiln_asin},
    {"Asinh", 1, 1, .unary = kiln_asinh},
    {"Atan", 1, 1, .unary = kiln_atan},
    {"Atanh", 1, 1, .unary = kiln_atanh},
    {"BitCast", 1, 1, bit_cast},
    {"BitShift", 1, 2, shift},
    {"BitwiseAnd", 7, 2, .binary = kiln_bitwise_and},
    {"BitwiseNot", 1, 1, .unary = kiln_bitwise_not},
    {"BitwiseOr", 7, 2, .binary = kiln_bitwise_or},
    {"BitwiseXor", 7, 2, .binary = kiln_bitwise_xor},
    {"Cast", 6, 1, cast},
    {"CastLike", 1, 2, cast_like},
    {"Ceil", 1, 1, .unary = kiln_ceil},
    {"Celu", 1, 1, celu},
    {"Clip", 11, 1, clip},
    {"Cos", 1, 1, .unary = kiln_cos},
    {"Cosh", 1, 1, .unary = kiln_cosh},
    {"Div", 7, 2, .binary = divide},
    {"Dropout", 7, 1, dropout, .reads = ONNX_INPUTS_FROM(1)},
    {"Elu", 1, 1, elu},
    {"Equal", 7, 2, .binary = kiln_equal},
    {"Erf", 1, 1, error_function},
    {"Exp", 1, 1, .unary = kiln_exp},
    {"Expm1", 1, 1, .unary = kiln_expm1},
    {"Floor", 1, 1, .unary = kiln_floor},
    {"GeGLU", 1, 2, gated_gelu},
    {"Gelu", 1, 1, gelu},
    {"Greater", 7, 2, .binary = kiln_greater},
    {"GreaterOrEqual", 7, 2, .binary = kiln_greater_equal},
    {"HardSigmoid", 1, 1, hard_sigmoid},
    {"HardSwish", 1, 1, hard_swish},
    {"Identity", 1, 1, .unary = kiln_copy},
    {"IsInf", 1, 1, is_infinite},
    {"IsNaN", 1, 1, .unary = kiln_isnan},
    {"LeakyRelu", 1, 1, leaky_relu},
    {"Less", 7, 2, .binary = kiln_less},
    {"LessOrEqual", 7, 2, .binary = kiln_less_equal},
    {"Log", 1, 1, .unary = kiln_log},
    {"Log1p", 1, 1, .unary = kiln_log1p},
    {"Max", 1, 1, .binary = kiln_maximum},
    {"Mean", 1, 1, mean},
    {"Min", 1, 1, .binary = kiln_minimum},
    {"Mish", 1, 1, mish},
    {"Mod", 1, 2, modulo},
    {"Mul", 7, 2, .binary = kiln_mul},
    {"Neg", 1, 1, .unary = kiln_negative},
    {"Not", 1, 1, .unary = kiln_logical_not},
    {"Or", 7, 2, .binary = kiln_logical_or},
    {"PRelu", 7, 2, .binary = parametric_relu},
    {"Pow", 7, 2, .binary = power},
    {"Reciprocal", 1, 1, .unary = kiln_reciprocal},
    {"Relu", 1, 1, .unary = kiln_relu},
    {"Round", 1, 1, .unary = kiln_round},
    {"Selu", 1, 1, selu},
    {"Sigmoid", 1, 1, .unary = kiln_sigmoid},
    {"Sign", 1, 1, .unary = kiln_sign},
    {"Sin", 1, 1, .unary = kiln_sin},
    {"Sinh", 1, 1, .unary = kiln_sinh},
    {"Softplus", 1, 1, .unary = kiln_softplus},
    {"Softsign", 1, 1, softsign},
    {"Sqrt", 1, 1, .unary = kiln_sqrt},
    {"Sub", 7, 2, .binary = kiln_sub},
    {"Sum", 1, 1, .binary = kiln_add},
    {"SwiGLU", 1, 2, gated_swish},
    {"Swish", 1, 1, swish},
    {"Tan", 1, 1, .unary = kiln_tan},
    {"Tanh", 1, 1, .unary = kiln_tanh},
    {"ThresholdedRelu", 1, 1, thresholded_relu},
    {"Where", 1, 3, where},
    {"Xor", 7, 2, .binary = kiln_logical_xor},
    {0},
};
/* clang-format on */
