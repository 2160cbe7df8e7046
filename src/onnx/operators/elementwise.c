/* Elementwise operators, activations and casts. */
#include "onnx/node.h"

#include <math.h>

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

/* Before opset 11 the bounds are attributes. */
static kiln_tensor *clip(onnx_node *node) {
    kiln_tensor *x = kiln_onnx_input(node, 0);
    if (kiln_onnx_has_attribute(node, "min")) x = kiln_maximum(x, number(node, "min", 0));
    if (kiln_onnx_has_attribute(node, "max")) x = kiln_minimum(x, number(node, "max", 0));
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

/* To float8_e8m0fnu, which has only powers of two. */
static kiln_tensor *as_power_of_two(onnx_node *node, const onnx_type *type) {
    enum { MANTISSA = (1 << 23) - 1 };
    static const int32_t carries[] = {MANTISSA, 0, MANTISSA / 2 + 1};
    kiln_tensor *x = kiln_abs(kiln_astype(kiln_onnx_input(node, 0), KILN_F32)),
                *least = kiln_scalar(1 / type->largest), *most = kiln_scalar(type->largest);
    kiln_tensor *inside = kiln_clip(x, least, most);
    kiln_tensor *bits =
        kiln_add(kiln_bitcast(inside, KILN_I32),
                 kiln_scalar_int(carries[kiln_onnx_choice(node, "round_mode", "up down nearest")]));
    kiln_tensor *power = kiln_bitcast(kiln_bitwise_and(bits, kiln_scalar_int(~MANTISSA)), KILN_F32);
    kiln_tensor *is_kept = kiln_equal(x, kiln_onnx_integer(node, "saturate", 1) ? x : inside);
    power = kiln_where(kiln_equal(inside, least), least, kiln_maximum(power, least));
    return kiln_astype(kiln_where(is_kept, power, kiln_scalar(NAN)), type->dtype);
}

static kiln_tensor *converted(onnx_node *node, const onnx_type *type) {
    const kiln_model *model = node->run->model;
    if (!type) return NULL;
    if (type->dtype == KILN_F32 && model->floats == KILN_F64 && node->device != model->host)
        type = kiln_onnx_type_of(KILN_F64, NULL);
    node->narrow = type->name ? type : NULL;
    return type->largest && !type->mantissa_bits
               ? as_power_of_two(node, type)
               : kiln_onnx_cast(kiln_onnx_input(node, 0), type,
                                kiln_onnx_integer(node, "saturate", 1));
}

static kiln_tensor *cast(onnx_node *node) {
    return converted(node, kiln_onnx_type(kiln_onnx_integer(node, "to", 0)));
}

static kiln_tensor *cast_like(onnx_node *node) {
    kiln_onnx_input_shape(node, 1);
    return converted(node,
                     kiln_onnx_type_of(kiln_onnx_input_dtype(node, 1), node->inputs[1].narrow));
}

static kiln_tensor *bit_cast(onnx_node *node) {
    kiln_dtype dtype = kiln_onnx_dtype(kiln_onnx_integer(node, "to", 0));
    kiln_tensor *x = kiln_onnx_input(node, 0);
    if (node->narrow)
        return ONNX_FAIL(node, KILN_E_UNAVAILABLE, "it cannot take %s", node->narrow->name);
    if (kiln_tensor_dtype(x) == KILN_BOOL) x = kiln_astype(x, KILN_U8);
    return dtype == KILN_AUTO
               ? NULL
               : kiln_astype(kiln_bitcast(x, dtype == KILN_BOOL ? KILN_U8 : dtype), dtype);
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

static kiln_tensor *gelu(onnx_node *node) {
    return (kiln_onnx_choice(node, "approximate", "none tanh") ? kiln_gelu_tanh : kiln_gelu)(
        kiln_onnx_input(node, 0));
}

static kiln_tensor *mish(onnx_node *node) {
    kiln_tensor *x = operand(node);
    return result(node, kiln_mul(x, kiln_tanh(kiln_softplus(x))));
}

static kiln_tensor *swish(onnx_node *node) {
    kiln_tensor *x = operand(node);
    return result(node, kiln_mul(x, kiln_sigmoid(kiln_mul(x, number(node, "alpha", 1)))));
}

static kiln_tensor *shrink(onnx_node *node) {
    kiln_tensor *x = operand(node);
    kiln_tensor *moved = kiln_sub(x, kiln_mul(kiln_sign(x), number(node, "bias", 0)));
    return result(node, kiln_where(kiln_greater(kiln_abs(x), number(node, "lambd", 0.5)), moved,
                                   kiln_scalar(0)));
}

static kiln_tensor *gated_swish(onnx_node *node) {
    return kiln_mul(swish(node), kiln_onnx_input(node, 1));
}

static kiln_tensor *gated_gelu(onnx_node *node) {
    return kiln_mul(gelu(node), kiln_onnx_input(node, 1));
}

/* clang-format off */
const onnx_operator kiln_onnx_elementwise[] = {
    {"Abs", 1, 1, .unary = kiln_abs, .traits = ONNX_KEEPS_SIZE},
    {"Acos", 1, 1, .unary = kiln_acos},
    {"Acosh", 1, 1, .unary = kiln_acosh},
    {"Add", 7, 2, .binary = kiln_add, .traits = ONNX_KEEPS_SIZE},
    {"And", 7, 2, .binary = kiln_logical_and, .traits = ONNX_KEEPS_SIZE},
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
    {"Cast", 6, 1, cast, .traits = ONNX_KEEPS_SIZE},
    {"CastLike", 1, 2, cast_like, .measures = ONNX_INPUT(1), .traits = ONNX_KEEPS_SIZE},
    {"Ceil", 1, 1, .unary = kiln_ceil, .traits = ONNX_KEEPS_SIZE},
    {"Celu", 1, 1, celu},
    {"Clip", 6, 1, clip, .traits = ONNX_KEEPS_SIZE},
    {"Cos", 1, 1, .unary = kiln_cos},
    {"Cosh", 1, 1, .unary = kiln_cosh},
    {"Div", 7, 2, .binary = divide, .traits = ONNX_KEEPS_SIZE},
    {"Equal", 7, 2, .binary = kiln_equal, .traits = ONNX_KEEPS_SIZE},
    {"Erf", 1, 1, error_function},
    {"Exp", 1, 1, .unary = kiln_exp},
    {"Expm1", 1, 1, .unary = kiln_expm1},
    {"Floor", 1, 1, .unary = kiln_floor, .traits = ONNX_KEEPS_SIZE},
    {"GeGLU", 1, 2, gated_gelu},
    {"Gelu", 1, 1, gelu},
    {"Greater", 7, 2, .binary = kiln_greater, .traits = ONNX_KEEPS_SIZE},
    {"GreaterOrEqual", 7, 2, .binary = kiln_greater_equal, .traits = ONNX_KEEPS_SIZE},
    {"Identity", 1, 1, .unary = kiln_copy}, /* which order.c removes */
    {"IsInf", 1, 1, is_infinite},
    {"IsNaN", 1, 1, .unary = kiln_isnan},
    {"Less", 7, 2, .binary = kiln_less, .traits = ONNX_KEEPS_SIZE},
    {"LessOrEqual", 7, 2, .binary = kiln_less_equal, .traits = ONNX_KEEPS_SIZE},
    {"Log", 1, 1, .unary = kiln_log},
    {"Log1p", 1, 1, .unary = kiln_log1p},
    {"Max", 1, 1, .binary = kiln_maximum, .traits = ONNX_KEEPS_SIZE},
    {"Mean", 1, 1, mean},
    {"Min", 1, 1, .binary = kiln_minimum, .traits = ONNX_KEEPS_SIZE},
    {"Mish", 1, 1, mish},
    {"Mod", 1, 2, modulo, .traits = ONNX_KEEPS_SIZE},
    {"Mul", 7, 2, .binary = kiln_mul, .traits = ONNX_KEEPS_SIZE},
    {"Neg", 1, 1, .unary = kiln_negative, .traits = ONNX_KEEPS_SIZE},
    {"Not", 1, 1, .unary = kiln_logical_not, .traits = ONNX_KEEPS_SIZE},
    {"Or", 7, 2, .binary = kiln_logical_or, .traits = ONNX_KEEPS_SIZE},
    {"PRelu", 7, 2, .binary = parametric_relu},
    {"Pow", 7, 2, .binary = power},
    {"Reciprocal", 1, 1, .unary = kiln_reciprocal},
    {"Relu", 1, 1, .unary = kiln_relu},
    {"Round", 1, 1, .unary = kiln_round, .traits = ONNX_KEEPS_SIZE},
    {"Shrink", 9, 1, shrink},
    {"Sigmoid", 1, 1, .unary = kiln_sigmoid},
    {"Sign", 1, 1, .unary = kiln_sign},
    {"Sin", 1, 1, .unary = kiln_sin},
    {"Sinh", 1, 1, .unary = kiln_sinh},
    {"Softplus", 1, 1, .unary = kiln_softplus},
    {"Sqrt", 1, 1, .unary = kiln_sqrt},
    {"Sub", 7, 2, .binary = kiln_sub, .traits = ONNX_KEEPS_SIZE},
    {"Sum", 1, 1, .binary = kiln_add},
    {"SwiGLU", 1, 2, gated_swish},
    {"Swish", 1, 1, swish},
    {"Tan", 1, 1, .unary = kiln_tan},
    {"Tanh", 1, 1, .unary = kiln_tanh},
    {"Where", 1, 3, where, .traits = ONNX_KEEPS_SIZE},
    {"Xor", 7, 2, .binary = kiln_logical_xor},
    {0},
};
/* clang-format on */
