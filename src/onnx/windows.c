/* Convolutions and pooling, over one to three spatial axes. */
#include "onnx/node.h"

enum { MOST_SPATIAL = 3, LARGEST = 1 << 30 };
enum { NOT_SET, SAME_UPPER, SAME_LOWER, VALID };

typedef struct window_axis {
    int64_t size, kernel, stride, dilation, before, after;
} window_axis;

typedef struct window_geometry {
    int count, auto_pad;
    window_axis along[MOST_SPATIAL];
} window_geometry;

static int64_t dilated_size(const window_axis *s) { return (s->kernel - 1) * s->dilation + 1; }

static int64_t setting(onnx_node *node, const char *name, int position, int64_t least) {
    onnx_list list = kiln_onnx_list(node, name);
    int64_t value = !list.count ? least : position < list.count ? list.at[position] : -1;
    if (value >= least && value <= LARGEST) return value;
    (void)ONNX_FAIL(node, KILN_E_FORMAT, "%s is too short, or out of range", name);
    return least;
}

static void split_padding(window_axis *s, int64_t total, bool more_before) {
    s->before = more_before ? total - total / 2 : total / 2;
    s->after = total - s->before;
}

/* The window's size is that of the weight, if there is one. */
static window_geometry read_geometry(onnx_node *node) {
    kiln_shape x = kiln_onnx_input_shape(node, 0),
               weight = node->input_count > 1 ? kiln_onnx_input_shape(node, 1) : x;
    if (x.rank < 3 || x.rank > 2 + MOST_SPATIAL || weight.rank != x.rank)
        (void)ONNX_FAIL(node, KILN_E_SHAPE, "it needs operands of one rank, from 3 to %d",
                        2 + MOST_SPATIAL);
    window_geometry all = {
        node->has_failed ? 0 : x.rank - 2,
        kiln_onnx_choice(node, "auto_pad", "NOTSET SAME_UPPER SAME_LOWER VALID")};
    for (int i = 0; i < all.count; i++) {
        window_axis *s = &all.along[i];
        *s = (window_axis){x.dims[2 + i],
                           node->input_count > 1 ? weight.dims[2 + i]
                                                 : setting(node, "kernel_shape", i, 1),
                           setting(node, "strides", i, 1), setting(node, "dilations", i, 1)};
        if (s->size > LARGEST || s->kernel > LARGEST) {
            (void)ONNX_FAIL(node, KILN_E_LIMIT, "a spatial size may not exceed 2^30");
            return (window_geometry){0};
        }
        int64_t missing =
            ((s->size + s->stride - 1) / s->stride - 1) * s->stride + dilated_size(s) - s->size;
        if (all.auto_pad == NOT_SET)
            s->before = setting(node, "pads", i, 0),
            s->after = setting(node, "pads", all.count + i, 0);
        if (all.auto_pad == SAME_UPPER || all.auto_pad == SAME_LOWER)
            split_padding(s, missing > 0 ? missing : 0, all.auto_pad == SAME_LOWER);
    }
    return all;
}

static kiln_window window_of(const window_geometry *all) {
    kiln_window window = {0};
    for (int i = 0; i < all->count; i++) {
        window.stride[i] = all->along[i].stride, window.dilation[i] = all->along[i].dilation;
        window.pad_before[i] = all->along[i].before, window.pad_after[i] = all->along[i].after;
    }
    return window;
}

/* [N, C, output positions..., kernel offsets...], as a view of the padded input. */
static kiln_tensor *windows_of(kiln_tensor *x, const window_geometry *all, kiln_tensor *fill) {
    for (int i = 0; i < all->count; i++)
        x = kiln_onnx_padded(x, 2 + i, all->along[i].before, all->along[i].after, fill);
    for (int i = 0; i < all->count; i++)
        x = kiln_windows(x, 2 + i, all->along[i].kernel, all->along[i].stride,
                         all->along[i].dilation);
    return x;
}

/* Splits `axis` into [groups, size / groups]. */
static kiln_tensor *split_axis(kiln_tensor *x, int axis, int64_t groups) {
    kiln_shape shape = kiln_tensor_shape(kiln_unsqueeze(x, axis));
    shape.dims[axis] = groups, shape.dims[axis + 1] = -1;
    return kiln_reshape(x, shape);
}

static kiln_tensor *merge_axes(kiln_tensor *x, int axis) {
    kiln_shape shape = kiln_tensor_shape(x);
    shape.dims[axis + 1] *= shape.dims[axis], shape.dims[axis] = 1;
    return kiln_squeeze(kiln_reshape(x, shape), KILN_AXES(axis));
}

static kiln_tensor *convolved(onnx_node *node, kiln_tensor *x, kiln_tensor *weight,
                              const window_geometry *all) {
    int64_t groups = kiln_onnx_integer(node, "group", 1);
    kiln_tensor *bias = kiln_onnx_input_or(node, 2, 0);
    if (all->count < MOST_SPATIAL)
        return (all->count == 1 ? kiln_conv1d : kiln_conv2d)(x, weight, bias, window_of(all),
                                                             groups, KILN_PRECISION_FULL);
    kiln_tensor *operands[] = {split_axis(windows_of(x, all, kiln_scalar_int(0)), 1, groups),
                               split_axis(weight, 0, groups)};
    kiln_tensor *sums = merge_axes(kiln_einsum("ngcxyzijk,gocijk->ngoxyz", operands, 2), 1);
    return kiln_onnx_has_input(node, 2)
               ? kiln_add(sums, kiln_onnx_unsqueezed(bias, 0, MOST_SPATIAL))
               : sums;
}

static kiln_tensor *convolution(onnx_node *node) {
    window_geometry all = read_geometry(node);
    return convolved(node, kiln_onnx_input(node, 0), kiln_onnx_input(node, 1), &all);
}

/* A transposed convolution as a plain one, with stride - 1 zeros between the inputs. */
static kiln_tensor *convolve_dilated_input(onnx_node *node, window_geometry all) {
    kiln_tensor *x = kiln_onnx_input(node, 0),
                *weight =
                    kiln_flip(kiln_onnx_input(node, 1), kiln_onnx_axis_range(2, 2 + all.count));
    for (int i = 0; i < all.count; i++) {
        window_axis *s = &all.along[i];
        x = merge_axes(
            kiln_onnx_padded(kiln_unsqueeze(x, 3 + i), 3 + i, 0, s->stride - 1, kiln_scalar_int(0)),
            2 + i);
        x = kiln_onnx_padded(x, 2 + i, dilated_size(s) - 1 - s->before,
                             dilated_size(s) - s->stride - s->after, kiln_scalar_int(0));
        s->stride = 1, s->before = s->after = 0;
    }
    return convolved(
        node, x,
        merge_axes(kiln_swap_axes(split_axis(weight, 0, kiln_onnx_integer(node, "group", 1)), 1, 2),
                   0),
        &all);
}

static kiln_tensor *transposed_convolution(onnx_node *node) {
    window_geometry all = read_geometry(node);
    int listed = kiln_onnx_list(node, "output_shape").count;
    bool is_plain = all.count == 2;
    for (int i = 0; i < all.count; i++) {
        window_axis *s = &all.along[i];
        int64_t extra = setting(node, "output_padding", i, 0),
                whole = (s->size - 1) * s->stride + dilated_size(s) + extra;
        if (listed || all.auto_pad == SAME_UPPER || all.auto_pad == SAME_LOWER) {
            int64_t total =
                whole - (listed ? setting(node, "output_shape",
                                          listed >= all.count ? listed - all.count + i : listed, 0)
                                : s->size * s->stride);
            split_padding(s, total > 0 ? total : 0, all.auto_pad != SAME_UPPER);
            s->after += total > 0 ? 0 : total;
        }
        s->after -= extra;
    }
    if (!is_plain) return convolve_dilated_input(node, all);
    return kiln_conv_transpose2d(kiln_onnx_input(node, 0), kiln_onnx_input(node, 1),
                                 kiln_onnx_input_or(node, 2, 0), window_of(&all),
                                 kiln_onnx_integer(node, "group", 1), KILN_PRECISION_FULL);
}

/* In ceil mode a last window may hang over the end, if it starts before the padding there. */
static window_geometry with_ceil_mode(const onnx_node *node, window_geometry all) {
    for (int i = 0;
         i < all.count && all.auto_pad == NOT_SET && kiln_onnx_integer(node, "ceil_mode", 0); i++) {
        window_axis *s = &all.along[i];
        int64_t room = s->before + s->size + s->after - dilated_size(s),
                last = (room + s->stride - 1) / s->stride * s->stride;
        if (last < s->before + s->size) s->after += last - room;
    }
    return all;
}

static kiln_axes window_axes(const window_geometry *all) {
    return kiln_onnx_axis_range(2 + all->count, 2 + 2 * all->count);
}

/* Of each window's first maximum, in the flattened input. */
static kiln_tensor *max_indices(onnx_node *node, const window_geometry *all, kiln_tensor *windows) {
    kiln_shape shape = kiln_onnx_input_shape(node, 0), stored = shape;
    kiln_axes order = kiln_onnx_axis_range(0, shape.rank), axes = window_axes(all);
    for (int i = 2; i < shape.rank && kiln_onnx_integer(node, "storage_order", 0); i++)
        stored.dims[i] = shape.dims[order.axes[i] = shape.rank + 1 - i];
    kiln_tensor *places = kiln_permute(
        kiln_reshape(kiln_onnx_iota(node, kiln_onnx_product(&shape, 0, shape.rank), 0, 1), stored),
        order);
    places = windows_of(places, all, kiln_scalar_int(-1));
    for (int i = 1; i < all->count; i++) places = merge_axes(places, shape.rank);
    return kiln_squeeze(
        kiln_take_along_axis(places, kiln_unsqueeze(kiln_argmax(windows, axes, false), -1), -1),
        KILN_AXES(-1));
}

static kiln_tensor *max_pool(onnx_node *node) {
    window_geometry all = with_ceil_mode(node, read_geometry(node));
    kiln_tensor *x = kiln_onnx_input(node, 0),
                *windows = windows_of(x, &all, kiln_onnx_type_limit(kiln_tensor_dtype(x), false));
    if (windows && kiln_onnx_wants_output(node, 1))
        node->outputs[1] = max_indices(node, &all, windows);
    return kiln_max(windows, window_axes(&all), false);
}

static kiln_tensor *average_pool(onnx_node *node) {
    window_geometry all = read_geometry(node), whole = with_ceil_mode(node, all), counted = whole;
    kiln_tensor *x = kiln_onnx_input(node, 0), *wide = kiln_onnx_widened(x);
    if (!x) return NULL;
    kiln_shape plane = {2 + all.count, {1, 1}};
    for (int i = 0; i < all.count; i++) {
        plane.dims[2 + i] = all.along[i].size;
        if (!kiln_onnx_integer(node, "count_include_pad", 0)) continue;
        /* The standard's reference counts the overhang too, unless the padding is spelled out. */
        if (!kiln_onnx_list(node, "pads").count) all.along[i].after = whole.along[i].after;
        plane.dims[2 + i] += all.along[i].before + all.along[i].after;
        counted.along[i].before = 0, counted.along[i].after -= all.along[i].after;
    }
    kiln_tensor *counts =
        kiln_sum(windows_of(kiln_ones(node->device, kiln_tensor_dtype(wide), plane), &counted,
                            kiln_scalar(0)),
                 window_axes(&all), false);
    return kiln_astype(
        kiln_div(kiln_sum(windows_of(wide, &whole, kiln_scalar(0)), window_axes(&all), false),
                 counts),
        kiln_tensor_dtype(x));
}

static kiln_tensor *global_average_pool(onnx_node *node) {
    return kiln_mean(kiln_onnx_input(node, 0),
                     kiln_onnx_axis_range(2, kiln_onnx_input_shape(node, 0).rank), true);
}

static kiln_tensor *global_max_pool(onnx_node *node) {
    return kiln_max(kiln_onnx_input(node, 0),
                    kiln_onnx_axis_range(2, kiln_onnx_input_shape(node, 0).rank), true);
}

/* clang-format off */
const onnx_operator kiln_onnx_windows[] = {
    {"AveragePool", 1, 1, average_pool},
    {"Conv", 1, 2, convolution},
    {"ConvTranspose", 1, 2, transposed_convolution},
    {"GlobalAveragePool", 1, 1, global_average_pool},
    {"GlobalMaxPool", 1, 1, global_max_pool},
    {"MaxPool", 1, 1, max_pool},
    {0},
};
/* clang-format on */
