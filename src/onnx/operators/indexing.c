/* Operators that read or write through indices, and padding. */
#include "onnx/node.h"

static int axis_of(onnx_node *node) {
    return kiln_onnx_axis(node, kiln_onnx_integer(node, "axis", 0),
                          kiln_onnx_input_shape(node, 0).rank);
}

static kiln_subscript by_tensor(kiln_tensor *indices) {
    return (kiln_subscript){KILN_SUBSCRIPT_TENSOR, .tensor = indices};
}

/* A constant scalar index gives a view, with no gather. */
static kiln_tensor *gather(onnx_node *node) {
    kiln_subscript key[KILN_MAX_RANK];
    int axis = axis_of(node);
    if (!kiln_onnx_is_known(node, 1) || kiln_onnx_input_shape(node, 1).rank)
        return kiln_take(kiln_onnx_input(node, 0), kiln_onnx_input(node, 1), axis);
    for (int i = 0; i < axis; i++)
        key[i] = (kiln_subscript){KILN_SUBSCRIPT_SLICE, KILN_OPEN, KILN_OPEN, 1};
    key[axis] = (kiln_subscript){KILN_SUBSCRIPT_INTEGER, kiln_onnx_read_integer(node, 1, 0)};
    return kiln_get_item(kiln_onnx_input(node, 0), key, (size_t)axis + 1);
}

/* These two turn the indices into NumPy subscripts for the data's leading axes, and return their
 * count. */

static size_t element_subscripts(onnx_node *node, kiln_subscript *key) {
    kiln_shape shape = kiln_onnx_input_shape(node, 1);
    int axis = axis_of(node);
    if (shape.rank != kiln_onnx_input_shape(node, 0).rank)
        (void)ONNX_FAIL(node, KILN_E_SHAPE, "its data and indices differ in rank");
    for (int i = 0; i < shape.rank; i++)
        key[i] = by_tensor(i == axis ? kiln_onnx_input(node, 1)
                                     : kiln_onnx_iota(node, shape.dims[i], i, shape.rank));
    return node->has_failed ? 0 : (size_t)shape.rank;
}

static size_t nd_subscripts(onnx_node *node, kiln_subscript *key) {
    kiln_shape shape = kiln_onnx_input_shape(node, 1);
    int batch = kiln_onnx_axis(node, kiln_onnx_integer(node, "batch_dims", 0), shape.rank);
    int64_t count = node->has_failed ? 0 : batch + shape.dims[shape.rank - 1];
    if (count > kiln_onnx_input_shape(node, 0).rank)
        (void)ONNX_FAIL(node, KILN_E_SHAPE, "its indices name more axes than the data has");
    for (int i = 0; i < count && !node->has_failed; i++)
        key[i] = by_tensor(i < batch ? kiln_onnx_iota(node, shape.dims[i], i, shape.rank - 1)
                                     : kiln_squeeze(kiln_slice(kiln_onnx_input(node, 1), -1,
                                                               i - batch, i - batch + 1, 1),
                                                    KILN_AXES(-1)));
    return node->has_failed ? 0 : (size_t)count;
}

static kiln_tensor *gathered(onnx_node *node, size_t (*make_key)(onnx_node *, kiln_subscript *)) {
    kiln_subscript key[KILN_MAX_RANK];
    size_t count = make_key(node, key);
    return kiln_get_item(kiln_onnx_input(node, 0), key, count);
}

static kiln_tensor *gather_elements(onnx_node *node) { return gathered(node, element_subscripts); }

static kiln_tensor *gather_nd(onnx_node *node) { return gathered(node, nd_subscripts); }

static kiln_tensor *scattered(onnx_node *node, size_t (*make_key)(onnx_node *, kiln_subscript *)) {
    enum { MEAN = KILN_AT_MIN + 1 };
    kiln_subscript key[KILN_MAX_RANK];
    size_t count = make_key(node, key);
    int reduction = kiln_onnx_choice(node, "reduction", "none add mul max min mean");
    kiln_tensor *data = kiln_onnx_input(node, 0), *updates = kiln_onnx_input(node, 2);
    if (reduction != MEAN) return kiln_at(data, key, count, (kiln_update)reduction, updates);
    kiln_tensor *sums = kiln_at(kiln_onnx_widened(data), key, count, KILN_AT_ADD, updates);
    kiln_tensor *terms =
        kiln_at(kiln_ones(node->device, kiln_tensor_dtype(sums), kiln_tensor_shape(sums)), key,
                count, KILN_AT_ADD, kiln_scalar_int(1));
    kiln_dtype dtype = kiln_tensor_dtype(data);
    return kiln_astype((dtype >= KILN_F16 ? kiln_div : kiln_floor_div)(sums, terms), dtype);
}

static kiln_tensor *scatter_elements(onnx_node *node) {
    return scattered(node, element_subscripts);
}

static kiln_tensor *scatter_nd(onnx_node *node) { return scattered(node, nd_subscripts); }

static kiln_tensor *reverse_sequence(onnx_node *node) {
    kiln_shape shape = kiln_onnx_input_shape(node, 0);
    int time = kiln_onnx_axis(node, kiln_onnx_integer(node, "time_axis", 0), shape.rank),
        batch = kiln_onnx_axis(node, kiln_onnx_integer(node, "batch_axis", 1), shape.rank);
    kiln_tensor *at = kiln_onnx_iota(node, shape.dims[time], time, shape.rank),
                *lengths =
                    kiln_onnx_unsqueezed(kiln_onnx_input(node, 1), batch, shape.rank - 1 - batch);
    kiln_tensor *mirrored = kiln_sub(kiln_sub(lengths, kiln_scalar_int(1)), at);
    return kiln_take_along_axis(kiln_onnx_input(node, 0),
                                kiln_where(kiln_less(at, lengths), mirrored, at), time);
}

static kiln_tensor *one_hot(onnx_node *node) {
    int rank = kiln_onnx_input_shape(node, 0).rank + 1,
        axis = kiln_onnx_axis(node, kiln_onnx_integer(node, "axis", -1), rank);
    int64_t depth = kiln_onnx_input_list(node, 1).at[0];
    kiln_tensor *index = kiln_unsqueeze(kiln_astype(kiln_onnx_input(node, 0), KILN_I64), axis),
                *values = kiln_onnx_input(node, 2);
    index = kiln_where(kiln_less(index, kiln_scalar_int(0)),
                       kiln_add(index, kiln_scalar_int(depth)), index);
    return kiln_where(kiln_equal(index, kiln_onnx_iota(node, depth, axis, rank)),
                      kiln_slice(values, 0, 1, 2, 1), kiln_slice(values, 0, 0, 1, 1));
}

enum { CONSTANT, REFLECT, EDGE, WRAP };

static kiln_tensor *pad_by_gather(onnx_node *node, kiln_tensor *x, int axis, int64_t before,
                                  int64_t after, int mode) {
    x = kiln_onnx_padded(x, axis, before < 0 ? before : 0, after < 0 ? after : 0,
                         kiln_scalar_int(0));
    int64_t size = kiln_tensor_shape(x).dims[axis],
            period = mode == WRAP || size == 1 ? size : 2 * (size - 1);
    kiln_tensor *index = kiln_arange_int(node->device, KILN_I64, before > 0 ? -before : 0,
                                         size + (after > 0 ? after : 0), 1);
    index = mode == EDGE ? kiln_clip(index, kiln_scalar_int(0), kiln_scalar_int(size - 1))
                         : kiln_remainder(index, kiln_scalar_int(period));
    if (mode == REFLECT) index = kiln_minimum(index, kiln_sub(kiln_scalar_int(period), index));
    return kiln_take(x, index, axis);
}

/* A known value becomes a scalar, which pads without a select. */
static kiln_tensor *pad_value(onnx_node *node, kiln_dtype dtype) {
    if (kiln_onnx_has_attribute(node, "value"))
        return kiln_scalar(kiln_onnx_real(node, "value", 0));
    if (kiln_onnx_has_input(node, 2) && !kiln_onnx_is_known(node, 2))
        return kiln_reshape(kiln_onnx_input(node, 2), KILN_SCALAR_SHAPE);
    double real = 0;
    int64_t integer = 0;
    bool is_real = dtype >= KILN_F16;
    kiln_onnx_read(node, 2, is_real ? KILN_F64 : KILN_I64,
                   is_real ? (void *)&real : (void *)&integer, 1);
    return is_real             ? kiln_scalar(real)
           : dtype == KILN_U64 ? kiln_scalar_uint((uint64_t)integer)
                               : kiln_scalar_int(integer);
}

static kiln_tensor *pad(onnx_node *node) {
    int rank = kiln_onnx_input_shape(node, 0).rank,
        mode = kiln_onnx_choice(node, "mode", "constant reflect edge wrap");
    kiln_axes axes = kiln_onnx_has_input(node, 3)
                         ? kiln_onnx_axes(node, kiln_onnx_input_list(node, 3), rank)
                         : kiln_onnx_axis_range(0, rank);
    onnx_list widths = kiln_onnx_list_or_input(node, "pads", 1);
    if (widths.count != 2 * axes.count)
        return ONNX_FAIL(node, KILN_E_SHAPE, "it needs two widths for each of %d axes", axes.count);
    kiln_tensor *x = kiln_onnx_input(node, 0);
    kiln_tensor *fill =
        mode == CONSTANT ? pad_value(node, kiln_tensor_dtype(x)) : kiln_scalar_int(0);
    for (int i = 0; i < axes.count && !node->has_failed; i++) {
        int64_t before = widths.at[i], after = widths.at[axes.count + i];
        if (before != (int32_t)before || after != (int32_t)after)
            return ONNX_FAIL(node, KILN_E_LIMIT, "a width must fit 32 bits");
        if (x && kiln_tensor_shape(x).dims[axes.axes[i]] + before + after < 0)
            return ONNX_FAIL(node, KILN_E_SHAPE, "it crops more than all of axis %d", axes.axes[i]);
        if (mode == CONSTANT || (before <= 0 && after <= 0))
            x = kiln_onnx_padded(x, axes.axes[i], before, after, fill);
        else
            x = pad_by_gather(node, x, axes.axes[i], before, after, mode);
    }
    return x;
}

/* clang-format off */
const onnx_operator kiln_onnx_indexing[] = {
    {"Gather", 1, 2, gather, .traits = ONNX_PICKS},
    {"GatherElements", 1, 2, gather_elements, .traits = ONNX_PICKS},
    {"GatherND", 1, 2, gather_nd, .traits = ONNX_PICKS},
    {"OneHot", 1, 3, one_hot, .reads = ONNX_INPUT(1)},
    {"Pad", 2, 1, pad, .reads = ONNX_INPUT(1) | ONNX_INPUT(3)},
    {"ReverseSequence", 10, 2, reverse_sequence},
    {"Scatter", 9, 3, scatter_elements, .traits = ONNX_UPDATES},
    {"ScatterElements", 1, 3, scatter_elements, .traits = ONNX_UPDATES},
    {"ScatterND", 1, 3, scatter_nd, .traits = ONNX_UPDATES},
    {0},
};
/* clang-format on */
