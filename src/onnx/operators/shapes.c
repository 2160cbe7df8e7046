/* Operators that make tensors, tell their shapes, or rearrange them. */
#include "onnx/node.h"

#include <inttypes.h>
#include <stdlib.h>

static int rank_of(onnx_node *node) { return kiln_onnx_input_shape(node, 0).rank; }

static kiln_status take_fill_value(kiln_model *model, onnx_step *step) {
    const onnx_attribute *value = kiln_onnx_find_attribute(step->proto, "value");
    onnx_constant *constant = &model->values[step->own].constant;
    constant->is_read = true;
    return value && value->t
               ? kiln_onnx_take_tensor(model, value->t, false, constant)
               : kiln_onnx_make_constant(model, KILN_F32, KILN_SCALAR_SHAPE, &(float){0}, constant);
}

static kiln_tensor *constant_of_shape(onnx_node *node) {
    kiln_shape shape = kiln_onnx_shape(node, kiln_onnx_input_list(node, 0));
    kiln_tensor *value =
        node->has_failed ? NULL : kiln_reshape(kiln_onnx_own(node), KILN_SCALAR_SHAPE);
    node->narrow = node->run->model->values[node->step->own].constant.narrow;
    return value ? kiln_expand(kiln_onnx_moved(node->run->model, (onnx_value){value}, node->device),
                               shape)
                 : NULL;
}

static kiln_tensor *range(onnx_node *node) {
    kiln_dtype dtype = kiln_onnx_input_dtype(node, 0);
    int64_t integers[3] = {0};
    double reals[3] = {0};
    for (size_t i = 0; i < 3; i++)
        kiln_onnx_read(node, i, dtype >= KILN_F16 ? KILN_F64 : KILN_I64,
                       dtype >= KILN_F16 ? (void *)&reals[i] : (void *)&integers[i], 1);
    if (node->has_failed) return NULL;
    return dtype >= KILN_F16
               ? kiln_arange(node->device, dtype, reals[0], reals[1], reals[2])
               : kiln_arange_int(node->device, dtype, integers[0], integers[1], integers[2]);
}

static kiln_tensor *eye_like(onnx_node *node) {
    kiln_shape shape = kiln_onnx_input_shape(node, 0);
    int64_t code = kiln_onnx_integer(node, "dtype", 0);
    kiln_dtype dtype = code ? kiln_onnx_dtype(code) : kiln_onnx_input_dtype(node, 0);
    if (shape.rank != 2) return ONNX_FAIL(node, KILN_E_SHAPE, "it needs a matrix");
    return dtype == KILN_AUTO ? NULL
                              : kiln_eye(node->device, dtype, shape.dims[0], shape.dims[1],
                                         kiln_onnx_integer(node, "k", 0));
}

static kiln_tensor *shape(onnx_node *node) {
    kiln_shape whole = kiln_onnx_input_shape(node, 0);
    kiln_tensor *sizes = kiln_from_data(node->run->model->host, KILN_I64, KILN_SHAPE(whole.rank),
                                        whole.dims, (size_t)whole.rank * sizeof *whole.dims);
    return kiln_slice(sizes, 0, kiln_onnx_integer(node, "start", 0),
                      kiln_onnx_integer(node, "end", whole.rank), 1);
}

static kiln_tensor *size(onnx_node *node) {
    kiln_shape whole = kiln_onnx_input_shape(node, 0);
    return kiln_full_of(node->run->model->host, KILN_I64, KILN_SCALAR_SHAPE,
                        kiln_scalar_int(kiln_onnx_product(&whole, 0, whole.rank)));
}

/* Beside a size of 0, any size would do for -1. It is inferred from the other
 * axes, so that [0, -1] flattens an empty batch as it does a full one. */
static void infer_beside_zero(const kiln_shape *old, kiln_shape *wanted) {
    int64_t rest = 1, *unknown = NULL;
    bool has_zero = false;
    for (int i = 0; i < old->rank; i++) rest *= kiln_most(old->dims[i], 1);
    for (int i = 0; i < wanted->rank; i++) {
        int64_t size = wanted->dims[i];
        if (size > 0 && rest % size) return;
        if (size > 0) rest /= size;
        if (size == -1 && unknown) return;
        if (size == -1) unknown = &wanted->dims[i];
        has_zero |= size == 0;
    }
    if (unknown && has_zero) *unknown = rest;
}

static kiln_tensor *reshape(onnx_node *node) {
    kiln_shape old = kiln_onnx_input_shape(node, 0),
               wanted = kiln_onnx_shape(node, kiln_onnx_input_list(node, 1));
    for (int i = 0; i < wanted.rank && i < old.rank && !kiln_onnx_integer(node, "allowzero", 0);
         i++)
        if (!wanted.dims[i]) wanted.dims[i] = old.dims[i];
    if (!kiln_shape_size(&old)) infer_beside_zero(&old, &wanted);
    return kiln_reshape(kiln_onnx_input(node, 0), wanted);
}

static kiln_tensor *flatten(onnx_node *node) {
    kiln_shape old = kiln_onnx_input_shape(node, 0);
    int64_t given = kiln_onnx_integer(node, "axis", 1);
    int axis = given == old.rank ? old.rank : kiln_onnx_axis(node, given, old.rank);
    return kiln_reshape(
        kiln_onnx_input(node, 0),
        KILN_SHAPE(kiln_onnx_product(&old, 0, axis), kiln_onnx_product(&old, axis, old.rank)));
}

static kiln_tensor *squeeze(onnx_node *node) {
    kiln_axes axes = kiln_onnx_axes(node, kiln_onnx_list_or_input(node, "axes", 1), rank_of(node));
    return kiln_squeeze(kiln_onnx_input(node, 0), axes.count ? axes : KILN_ALL_AXES);
}

static kiln_tensor *unsqueeze(onnx_node *node) {
    onnx_list list = kiln_onnx_list_or_input(node, "axes", 1);
    int rank = rank_of(node) + list.count;
    kiln_axes axes = kiln_onnx_axes(node, list, rank);
    kiln_tensor *x = kiln_onnx_input(node, 0);
    for (int axis = 0; axis < rank; axis++)
        for (int i = 0; i < axes.count; i++)
            if (axes.axes[i] == axis) x = kiln_unsqueeze(x, axis);
    return x;
}

static kiln_tensor *transpose(onnx_node *node) {
    kiln_axes order = kiln_onnx_axes(node, kiln_onnx_list(node, "perm"), rank_of(node));
    return kiln_permute(kiln_onnx_input(node, 0), order.count ? order : KILN_ALL_AXES);
}

/* Broadcasting goes both ways: a 1 in the given shape keeps the input's size. */
static kiln_tensor *expand(onnx_node *node) {
    kiln_shape wanted = kiln_onnx_shape(node, kiln_onnx_input_list(node, 1)),
               old = kiln_onnx_input_shape(node, 0);
    kiln_shape both = old.rank > wanted.rank ? old : wanted;
    for (int back = 1; back <= old.rank && back <= wanted.rank; back++)
        both.dims[both.rank - back] = wanted.dims[wanted.rank - back] == 1
                                          ? old.dims[old.rank - back]
                                          : wanted.dims[wanted.rank - back];
    return kiln_expand(kiln_onnx_input(node, 0), both);
}

static kiln_tensor *tile(onnx_node *node) {
    kiln_shape times = kiln_onnx_shape(node, kiln_onnx_input_list(node, 1));
    return kiln_tile(kiln_onnx_input(node, 0), times);
}

/* As in onnxruntime, a part that adds nothing, such as an empty key-value cache, need
 * not match the others in its other sizes. */
static kiln_tensor *concat(onnx_node *node) {
    int axis = kiln_onnx_axis(node, kiln_onnx_integer(node, "axis", 0), rank_of(node));
    kiln_tensor **parts = kiln_allocate(node->input_count, sizeof(kiln_tensor *));
    if (!parts) return NULL;
    size_t count = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        kiln_shape shape = kiln_onnx_input_shape(node, i);
        if (shape.rank != rank_of(node) || shape.dims[axis])
            parts[count++] = kiln_onnx_input(node, i);
    }
    kiln_tensor *whole = count ? kiln_concat(parts, count, axis) : kiln_onnx_input(node, 0);
    free((void *)parts);
    return whole;
}

static void split_into(onnx_node *node, int64_t *sizes) {
    int axis = kiln_onnx_axis(node, kiln_onnx_integer(node, "axis", 0), rank_of(node));
    int64_t length = kiln_onnx_input_shape(node, 0).dims[axis], count = (int64_t)node->output_count,
            start = 0;
    const onnx_attribute *listed = kiln_onnx_find_attribute(node->step->proto, "split");
    bool is_given = listed ? listed->n_ints > 0
                           : kiln_onnx_read(node, 1, KILN_I64, sizes, node->output_count) > 0;
    kiln_tensor *x = kiln_onnx_input(node, 0);
    for (size_t i = 0; i < node->output_count && start <= length; i++) {
        int64_t even = (length + count - 1) / count;
        if (listed && i < listed->n_ints) sizes[i] = listed->ints[i];
        if (!is_given) sizes[i] = even < length - start ? even : length - start;
        int64_t end = sizes[i] < 0 || sizes[i] > length ? length + 1 : start + sizes[i];
        node->outputs[i] = kiln_slice(x, axis, start, end, 1);
        start = end;
    }
    if (start != length)
        (void)ONNX_FAIL(node, KILN_E_SHAPE, "its parts do not add up to %" PRId64, length);
}

static kiln_tensor *split(onnx_node *node) {
    int64_t *sizes = kiln_allocate(node->output_count, sizeof *sizes);
    if (sizes) split_into(node, sizes);
    free(sizes);
    return node->outputs[0];
}

static kiln_tensor *slice(onnx_node *node) {
    onnx_list starts = kiln_onnx_list_or_input(node, "starts", 1),
              ends = kiln_onnx_list_or_input(node, "ends", 2),
              axes = kiln_onnx_list_or_input(node, "axes", 3),
              steps = kiln_onnx_input_list(node, 4);
    if (ends.count != starts.count || (axes.count && axes.count != starts.count) ||
        (steps.count && steps.count != starts.count))
        return ONNX_FAIL(node, KILN_E_SHAPE, "its starts, ends, axes and steps differ in length");
    kiln_shape whole = kiln_onnx_input_shape(node, 0);
    kiln_tensor *x = kiln_onnx_input(node, 0);
    for (int i = 0; i < starts.count; i++) {
        int axis = kiln_onnx_axis(node, axes.count ? axes.at[i] : i, whole.rank);
        /* Unlike Python, ONNX clamps the start to 0 for a negative step too. */
        int64_t start = starts.at[i] < -whole.dims[axis] ? 0 : starts.at[i];
        x = kiln_slice(x, axis, start, ends.at[i] + (ends.at[i] == KILN_OPEN),
                       steps.count ? steps.at[i] : 1);
    }
    return x;
}

static kiln_tensor *triangle(onnx_node *node) {
    int64_t diagonal = kiln_onnx_input_list(node, 1).at[0];
    return (kiln_onnx_integer(node, "upper", 1) ? kiln_triu : kiln_tril)(kiln_onnx_input(node, 0),
                                                                         diagonal);
}

static int64_t block_size(onnx_node *node) {
    int64_t block = kiln_onnx_integer(node, "blocksize", 0);
    if (rank_of(node) == 4 && block > 0 && block <= 1 << 15) return block;
    (void)ONNX_FAIL(node, KILN_E_SHAPE, "it needs four axes, and a block size from 1 to 2^15");
    return 1;
}

static kiln_tensor *depth_to_space(onnx_node *node) {
    int64_t b = block_size(node);
    kiln_shape old = kiln_onnx_input_shape(node, 0);
    int64_t n = old.dims[0], c = old.dims[1] / (b * b), h = old.dims[2], w = old.dims[3];
    bool depth_first = kiln_onnx_choice(node, "mode", "DCR CRD") == 0;
    kiln_tensor *x =
        kiln_reshape(kiln_onnx_input(node, 0),
                     depth_first ? KILN_SHAPE(n, b, b, c, h, w) : KILN_SHAPE(n, c, b, b, h, w));
    if (!x) return NULL;
    return kiln_reshape(
        kiln_permute(x, depth_first ? KILN_AXES(0, 3, 4, 1, 5, 2) : KILN_AXES(0, 1, 4, 2, 5, 3)),
        KILN_SHAPE(n, c, h * b, w * b));
}

static kiln_tensor *space_to_depth(onnx_node *node) {
    int64_t b = block_size(node);
    kiln_shape old = kiln_onnx_input_shape(node, 0);
    int64_t n = old.dims[0], c = old.dims[1], h = old.dims[2] / b, w = old.dims[3] / b;
    bool depth_first = kiln_onnx_choice(node, "mode", "DCR CRD") == 0;
    kiln_tensor *x = kiln_reshape(kiln_onnx_input(node, 0), KILN_SHAPE(n, c, h, b, w, b));
    return x ? kiln_reshape(kiln_permute(x, depth_first ? KILN_AXES(0, 3, 5, 1, 2, 4)
                                                        : KILN_AXES(0, 1, 3, 5, 2, 4)),
                            KILN_SHAPE(n, c * b * b, h, w))
             : NULL;
}

static kiln_tensor *center_crop_pad(onnx_node *node) {
    kiln_shape old = kiln_onnx_input_shape(node, 0);
    kiln_axes axes = kiln_onnx_axes(node, kiln_onnx_list(node, "axes"), old.rank);
    if (!axes.count) axes = kiln_onnx_axis_range(0, old.rank);
    onnx_list sizes = kiln_onnx_input_list(node, 1);
    kiln_tensor *x = kiln_onnx_input(node, 0);
    for (int i = 0; i < axes.count; i++) {
        if (sizes.count != axes.count || sizes.at[i] < 0)
            return ONNX_FAIL(node, KILN_E_SHAPE, "it needs a size for each of %d axes", axes.count);
        int64_t more = sizes.at[i] - old.dims[axes.axes[i]];
        x = kiln_onnx_padded(x, axes.axes[i], more / 2, more - more / 2, kiln_scalar_int(0));
    }
    return x;
}

/* Of the experimental operators before opset 10, the one that published models have. */
static kiln_tensor *image_scaler(onnx_node *node) {
    const onnx_attribute *bias = kiln_onnx_find_attribute(node->step->proto, "bias");
    kiln_tensor *x =
        kiln_mul(kiln_onnx_input(node, 0), kiln_scalar(kiln_onnx_real(node, "scale", 1)));
    if (!bias) return x;
    return kiln_onnx_like_input(
        node, 0,
        kiln_add(x,
                 kiln_from_data(node->device, KILN_F32, KILN_SHAPE((int64_t)bias->n_floats, 1, 1),
                                bias->floats, bias->n_floats * sizeof(float))));
}

/* clang-format off */
const onnx_operator kiln_onnx_shapes[] = {
    {"CenterCropPad", 18, 2, center_crop_pad, .reads = ONNX_INPUT(1)},
    {"Concat", 4, 1, concat, .traits = ONNX_KEEPS_SIZE},
    {"Constant", 1, 0}, /* which constants.c loads */
    {"ConstantOfShape", 1, 1, constant_of_shape, .reads = ONNX_INPUTS_FROM(0), .prepare = take_fill_value},
    {"DepthToSpace", 1, 1, depth_to_space},
    {"Expand", 1, 2, expand, .reads = ONNX_INPUTS_FROM(1)},
    {"EyeLike", 1, 1, eye_like, .measures = ONNX_INPUT(0)},
    {"Flatten", 1, 1, flatten, .traits = ONNX_KEEPS_SIZE},
    {"ImageScaler", 1, 1, image_scaler},
    {"Range", 1, 3, range, .reads = ONNX_INPUTS_FROM(0)},
    {"Reshape", 5, 2, reshape, .reads = ONNX_INPUTS_FROM(1), .traits = ONNX_KEEPS_SIZE},
    {"Shape", 1, 1, shape, .measures = ONNX_INPUT(0)},
    {"Size", 1, 1, size, .measures = ONNX_INPUT(0)},
    {"Slice", 1, 1, slice, .reads = ONNX_INPUTS_FROM(1), .traits = ONNX_PICKS},
    {"SpaceToDepth", 1, 1, space_to_depth},
    {"Split", 2, 1, split, .reads = ONNX_INPUTS_FROM(1)},
    {"Squeeze", 1, 1, squeeze, .reads = ONNX_INPUTS_FROM(1), .traits = ONNX_KEEPS_SIZE},
    {"Tile", 6, 2, tile, .reads = ONNX_INPUTS_FROM(1)},
    {"Transpose", 1, 1, transpose, .traits = ONNX_KEEPS_SIZE},
    {"Trilu", 1, 1, triangle, .reads = ONNX_INPUTS_FROM(1)},
    {"Unsqueeze", 1, 1, unsqueeze, .reads = ONNX_INPUTS_FROM(1), .traits = ONNX_KEEPS_SIZE},
    {0},
};
/* clang-format on */
