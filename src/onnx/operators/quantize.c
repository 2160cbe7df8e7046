/* Linear quantisation, and onnxruntime's operators that work between a dequantisation and a
 * quantisation. Those fuse into one kernel, so only bytes are stored. */
#include "onnx/operators/integers.h"
#include "onnx/operators/packed.h"

#include <math.h>
#include <stdlib.h>

static kiln_tensor *parameter(onnx_node *node, size_t position) {
    if (!kiln_onnx_has_input(node, position)) return NULL;
    kiln_tensor *x = kiln_onnx_input(node, position);
    return kiln_tensor_size(x) == 1 ? kiln_reshape(x, KILN_SCALAR_SHAPE) : x;
}

static kiln_tensor *zero_point(onnx_node *node, size_t position) {
    return kiln_onnx_has_input(node, position) && !node->inputs[position].is_zero
               ? kiln_onnx_required(node, parameter(node, position))
               : NULL;
}

static bool is_bytes(kiln_dtype dtype) { return dtype == KILN_I8 || dtype == KILN_U8; }

onnx_quantized kiln_onnx_quantized(onnx_node *node, size_t codes, size_t scale, size_t zero) {
    onnx_quantized x = {kiln_onnx_input(node, codes), parameter(node, scale),
                        zero_point(node, zero)};
    node->has_failed |= kiln_onnx_has_input(node, scale) && !x.scale;
    if (kiln_tensor_size(x.zero) == 1 && is_bytes(kiln_tensor_dtype(x.zero)) &&
        kiln_onnx_is_known(node, zero) && !node->inputs[zero].from_shapes)
        x.known_zero = kiln_scalar_int(kiln_onnx_read_integer(node, zero, 0));
    return x;
}

bool kiln_onnx_was_quantized(onnx_node *node, size_t position, int axis, onnx_quantized *found) {
    if (node->has_failed || node->delegate || node->device == node->run->model->host) return false;
    int value = node->step->inputs[position];
    const onnx_step *source = node->run->model->values[value].step;
    if (!source || !strstr(source->kind->name, "DequantizeLinear") ||
        !node->run->plan->facts[value].sinks || source->inputs[0] == ONNX_ABSENT)
        return false;
    onnx_node maker;
    maker.has_failed = kiln_onnx_open_node(node->run, source, &maker) != KILN_OK;
    bool fits = !maker.has_failed && is_bytes(kiln_onnx_input_dtype(&maker, 0)) &&
                !kiln_onnx_integer(&maker, "block_size", 0);
    if (fits) *found = kiln_onnx_quantized(&maker, 0, 1, 2);
    if (fits && (kiln_tensor_shape(found->scale).rank || kiln_tensor_shape(found->zero).rank)) {
        int64_t rank = kiln_tensor_shape(found->codes).rank,
                own = kiln_onnx_integer(&maker, "axis", 1);
        fits = axis != ONNX_NO_INPUT &&
               (own < 0 ? own + rank : own) == (axis < 0 ? axis + rank : axis);
    }
    node->has_failed |= maker.has_failed;
    kiln_onnx_close_node(&maker);
    return fits && !node->has_failed;
}

/* The difference of wide integers is taken first, as float32 could not hold them. */
kiln_tensor *kiln_onnx_dequantize(onnx_quantized x) {
    kiln_tensor *scale = kiln_onnx_widened(x.scale);
    if (!scale) return NULL;
    kiln_dtype floats = kiln_tensor_dtype(scale),
               exact = kiln_dtype_size(kiln_tensor_dtype(x.codes)) > 2 ? KILN_I64 : floats;
    kiln_tensor *codes =
        x.zero ? kiln_sub(kiln_astype(x.codes, exact), kiln_astype(x.zero, exact)) : x.codes;
    return kiln_mul(kiln_astype(codes, floats), scale);
}

kiln_tensor *kiln_onnx_round_to(kiln_tensor *x, kiln_tensor *zero, const onnx_type *type) {
    if (!(x = kiln_onnx_widened(x)) || !type) return NULL;
    if (type->dtype < KILN_F16) x = kiln_round(x);
    if (zero) x = kiln_add(x, kiln_astype(zero, kiln_tensor_dtype(x)));
    if (type->dtype >= KILN_F16) return kiln_onnx_cast(x, type, true);
    double count = ldexp(1, type->bits ? type->bits : 8 * (int)kiln_dtype_size(type->dtype)),
           lowest = type->dtype <= KILN_I64 ? -count / 2 : 0;
    return kiln_astype(kiln_clip(x, kiln_scalar(lowest), kiln_scalar(lowest + count - 1)),
                       type->dtype);
}

kiln_tensor *kiln_onnx_requantize(onnx_node *node, kiln_tensor *x, size_t position,
                                  kiln_dtype like) {
    kiln_tensor *inverse = kiln_reciprocal(kiln_onnx_widened(kiln_onnx_input(node, position)));
    if (kiln_tensor_size(inverse) == 1) inverse = kiln_reshape(inverse, KILN_SCALAR_SHAPE);
    bool has_zero = kiln_onnx_has_input(node, position + 1);
    node->narrow = has_zero ? node->inputs[position + 1].narrow : NULL;
    return kiln_onnx_round_to(
        kiln_mul(x, inverse), zero_point(node, position + 1),
        kiln_onnx_type_of(has_zero ? kiln_onnx_input_dtype(node, position + 1) : like,
                          node->narrow));
}

static kiln_tensor *with_zero(kiln_tensor *x,
                              kiln_tensor *(*reduce)(kiln_tensor *, kiln_axes, bool),
                              kiln_tensor *(*pick)(kiln_tensor *, kiln_tensor *)) {
    return kiln_tensor_size(x) ? pick(reduce(x, KILN_ALL_AXES, false), kiln_scalar(0))
                               : kiln_sum(x, KILN_ALL_AXES, false);
}

onnx_quantized kiln_onnx_quantize_dynamically(onnx_node *node, kiln_tensor *x) {
    const onnx_type *bytes = kiln_onnx_type_of(KILN_U8, NULL);
    x = kiln_onnx_widened(x);
    kiln_tensor *low = with_zero(x, kiln_min, kiln_minimum),
                *high = with_zero(x, kiln_max, kiln_maximum);
    kiln_tensor *scale = kiln_where(kiln_equal(high, low), kiln_scalar(1),
                                    kiln_div(kiln_sub(high, low), kiln_scalar(UINT8_MAX)));
    kiln_tensor *zero = kiln_onnx_round_to(kiln_div(kiln_negative(low), scale), NULL, bytes);
    kiln_tensor *codes = zero ? kiln_onnx_round_to(kiln_div(x, scale), zero, bytes) : NULL;
    return (onnx_quantized){kiln_onnx_required(node, codes), scale, zero};
}

static kiln_tensor *dynamic_quantize(onnx_node *node) {
    onnx_quantized y = kiln_onnx_quantize_dynamically(node, kiln_onnx_input(node, 0));
    if (node->output_count > 1) node->outputs[1] = y.scale;
    if (node->output_count > 2) node->outputs[2] = y.zero;
    return y.codes;
}

/* A scale or a zero point for the whole of input 0, for each position along an axis, or for each
 * block along it, in a shape that broadcasts. */
static kiln_tensor *spread(onnx_node *node, kiln_tensor *x) {
    kiln_shape whole = kiln_onnx_input_shape(node, 0);
    if (!kiln_tensor_shape(x).rank) return x;
    int axis = kiln_onnx_axis(node, kiln_onnx_integer(node, "axis", 1), whole.rank);
    int64_t block = kiln_onnx_bounded(node, "block_size", 0, 0, INT32_MAX);
    if (!block && kiln_tensor_shape(x).rank > 1)
        return ONNX_FAIL(node, KILN_E_SHAPE, "without a block size, it needs a vector of scales");
    x = block ? kiln_slice(kiln_repeat(x, block, axis), axis, 0, whole.dims[axis], 1)
              : kiln_onnx_unsqueezed(x, 0, whole.rank - 1 - axis);
    return kiln_onnx_required(node, kiln_expand(x, whole));
}

static kiln_tensor *quantize_linear(onnx_node *node) {
    int64_t code = kiln_onnx_integer(node, "output_dtype", 0),
            precision = kiln_onnx_integer(node, "precision", 0);
    const onnx_type *type =
        kiln_onnx_has_input(node, 2)
            ? kiln_onnx_type_of(kiln_onnx_input_dtype(node, 2), node->inputs[2].narrow)
        : code ? kiln_onnx_type(code)
               : kiln_onnx_type_of(KILN_U8, NULL);
    onnx_quantized given = kiln_onnx_quantized(node, 0, 1, 2);
    if (!type || node->has_failed) return NULL;
    if (node->inputs[1].narrow) given.scale = kiln_onnx_widened(given.scale);
    kiln_dtype floats = precision ? kiln_onnx_dtype(precision) : kiln_tensor_dtype(given.scale);
    if (floats == KILN_AUTO) return NULL;
    kiln_tensor *x = kiln_div(kiln_astype(given.codes, floats),
                              spread(node, kiln_astype(given.scale, floats))),
                *zero = spread(node, given.zero);
    node->narrow = type->name ? type : NULL;
    if (kiln_onnx_integer(node, "saturate", 1) || type->dtype < KILN_F16)
        return kiln_onnx_round_to(x, zero, type);
    return kiln_onnx_cast(zero ? kiln_add(kiln_onnx_widened(x), kiln_onnx_widened(zero)) : x, type,
                          false);
}

static kiln_tensor *dequantize_linear(onnx_node *node) {
    kiln_tensor *packed = kiln_onnx_own(node);
    node->narrow = NULL;
    if (packed) return kiln_onnx_blocks_as_matrix(node, packed);
    int64_t code = kiln_onnx_integer(node, "output_dtype", 0);
    onnx_quantized x = kiln_onnx_quantized(node, 0, 1, 2);
    if (node->has_failed) return NULL;
    kiln_dtype dtype = code                     ? kiln_onnx_dtype(code)
                       : node->inputs[1].narrow ? KILN_F32
                                                : kiln_tensor_dtype(x.scale);
    kiln_tensor *y = kiln_onnx_dequantize(
        (onnx_quantized){x.codes, spread(node, x.scale), spread(node, x.zero)});
    return dtype == KILN_AUTO ? NULL : kiln_astype(y, dtype);
}

/* The operand whose codes, scale and zero point are at `position` and after it. */
static kiln_tensor *operand(onnx_node *node, size_t position) {
    kiln_onnx_input_shape(node, position + 1);
    return kiln_onnx_dequantize(kiln_onnx_quantized(node, position, position + 1, position + 2));
}

static kiln_tensor *binary(onnx_node *node) {
    kiln_tensor *y = (kiln_onnx_is(node->step, "com.microsoft.QLinearAdd") ? kiln_add : kiln_mul)(
        operand(node, 0), operand(node, 3));
    return kiln_onnx_requantize(node, y, 6, kiln_onnx_input_dtype(node, 0));
}

/* The standard operator of the same name. */
static kiln_tensor *unary(onnx_node *node) {
    bool is_channels_last = kiln_onnx_integer(node, "channels_last", 0);
    kiln_tensor *x = operand(node, 0);
    node->opset = kiln_onnx_integer(node, "opset", node->opset);
    x = kiln_onnx_delegate(node, node->step->kind->name + strlen("com.microsoft.QLinear"),
                           (kiln_tensor *[]){is_channels_last ? kiln_move_axis(x, -1, 1) : x}, 1);
    return kiln_onnx_requantize(node, is_channels_last ? kiln_move_axis(x, 1, -1) : x, 3,
                                kiln_onnx_input_dtype(node, 0));
}

static kiln_tensor *where(onnx_node *node) {
    return kiln_onnx_requantize(
        node, kiln_where(kiln_onnx_input(node, 0), operand(node, 1), operand(node, 4)), 7,
        kiln_onnx_input_dtype(node, 1));
}

static kiln_tensor *concat(onnx_node *node) {
    size_t count = (node->input_count - 2) / 3;
    kiln_tensor **parts = kiln_allocate(count, sizeof(kiln_tensor *));
    for (size_t i = 0; i < count && parts; i++)
        parts[i] = kiln_onnx_requantize(node, operand(node, 2 + 3 * i), 0, KILN_AUTO);
    kiln_tensor *whole = parts ? kiln_onnx_delegate(node, "Concat", parts, count) : NULL;
    free((void *)parts);
    return whole;
}

/* clang-format off */
const onnx_operator kiln_onnx_quantizers[] = {
    {"DequantizeLinear", 10, 2, dequantize_linear, .traits = ONNX_SINKS,
     .prepare = kiln_onnx_pack_dequantized},
    {"DynamicQuantizeLinear", 11, 1, dynamic_quantize},
    {"QuantizeLinear", 10, 2, quantize_linear},
    {"com.microsoft.DequantizeLinear", 1, 2, dequantize_linear, .traits = ONNX_SINKS},
    {"com.microsoft.QLinearAdd", 1, 2, binary},
    {"com.microsoft.QLinearAveragePool", 1, 2, unary},
    {"com.microsoft.QLinearConcat", 1, 5, concat},
    {"com.microsoft.QLinearGlobalAveragePool", 1, 2, unary},
    {"com.microsoft.QLinearLeakyRelu", 1, 2, unary},
    {"com.microsoft.QLinearMul", 1, 2, binary},
    {"com.microsoft.QLinearSigmoid", 1, 2, unary},
    {"com.microsoft.QLinearSoftmax", 1, 2, unary},
    {"com.microsoft.QLinearWhere", 1, 3, where},
    {"com.microsoft.QuantizeLinear", 1, 2, quantize_linear},
    {0},
};
/* clang-format on */
