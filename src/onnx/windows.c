/* Convolutions and pooling, over one to three spatial axes. */
#include "onnx/node.h"

enum { MOST_SPATIAL = 3, LARGEST = 1 << 30 };
enum { NOT_SET, SAME_UPPER, SAME_LOWER, VALID };

typedef struct sweep {
    int64_t size, taps, stride, dilation, before, after;
} sweep;

typedef struct sweeps {
    int count, automatic;
    sweep along[MOST_SPATIAL];
} sweeps;

static int64_t span_of(const sweep *s) { return (s->taps - 1) * s->dilation + 1; }

static int64_t setting(onnx_node *node, const char *name, int position, int64_t least) {
    onnx_list list = kiln_onnx_list(node, name);
    int64_t value = !list.count ? least : position < list.count ? list.at[position] : -1;
    if (value >= least && value <= LARGEST) return value;
    (void)ONNX_FAIL(node, KILN_E_FORMAT, "%s is too short, or out of range", name);
    return least;
}

static void share_padding(sweep *s, int64_t total, bool more_before) {
    s->before = more_before ? total - total / 2 : total / 2;
    s->after = total - s->before;
}

/* The window's size is that of the weight, if there is one. */
static sweeps read_sweeps(onnx_node *node) {
    kiln_shape x = kiln_onnx_input_shape(node, 0),
               weight = node->input_count > 1 ? kiln_onnx_input_shape(node, 1) : x;
    if (x.rank < 3 || x.rank > 2 + MOST_SPATIAL || weight.rank != x.rank)
        (void)ONNX_FAIL(node, KILN_E_SHAPE, "it needs operands of one rank, from 3 to %d",
                        2 + MOST_SPATIAL);
    sweeps all = {node->has_failed ? 0 : x.rank - 2,
                  kiln_onnx_choice(node, "auto_pad", "NOTSET SAME_UPPER SAME_LOWER VALID")};
    for (int i = 0; i < all.count; i++) {
        sweep *s = &all.along[i];
        *s = (sweep){x.dims[2 + i],
                     node->input_count > 1 ? weight.dims[2 + i]
                                           : setting(node, "kernel_shape", i, 1),
                     setting(node, "strides", i, 1), setting(node, "dilations", i, 1)};
        if (s->size > LARGEST || s->taps > LARGEST) {
            (void)ONNX_FAIL(node, KILN_E_LIMIT, "a spatial size may not exceed 2^30");
            return (sweeps){0};
        }
        int64_t missing =
            ((s->size + s->stride - 1) / s->stride - 1) * s->stride + span_of(s) - s->size;
        if (all.automatic == NOT_SET)
            s->before = setting(node, "pads", i, 0),
            s->after = setting(node, "pads", all.count + i, 0);
        if (all.automatic == SAME_UPPER || all.automatic == SAME_LOWER)
            share_padding(s, missing > 0 ? missing : 0, all.automatic == SAME_LOWER);
    }
    return all;
}

static kiln_window window_of(const sweeps *all) {
    kiln_window window = {0};
    for (int i = 0; i < all->count; i++) {
        window.stride[i] = all->along[i].stride, window.dilation[i] = all->along[i].dilation;
        window.pad_before[i] = all->along[i].before, window.pad_after[i] = all->along[i].after;
    }
    return window;
}

/* With an axis at the end for the places in each window. */
static kiln_tensor *windows_of(kiln_tensor *x, const sweeps *all, kiln_tensor *fill) {
    for (int i = 0; i < all->count; i++)
        x = kiln_onnx_padded(x, 2 + i, all->along[i].before, all->along[i].after, fill);
    for (int i = 0; i < all->count; i++)
        x = kiln_windows(x, 2 + i, all->along[i].taps, all->along[i].stride,
                         all->along[i].dilation);
    return x;
}

/* Its axis becomes two, of which the first has `groups`. */
static kiln_tensor *grouped(kiln_tensor *x, int axis, int64_t groups) {
    kiln_shape shape = kiln_tensor_shape(kiln_unsqueeze(x, axis));
    shape.dims[axis] = groups, shape.dims[axis + 1] = -1;
    return kiln_reshape(x, shape);
}

static kiln_tensor *ungrouped(kiln_tensor *x, int axis) {
    kiln_shape shape = kiln_tensor_shape(x);
    shape.dims[axis + 1] *= shape.dims[axis], shape.dims[axis] = 1;
    return kiln_squeeze(kiln_reshape(x, shape), KILN_AXES(axis));
}

static kiln_tensor *convolved(onnx_node *node, kiln_tensor *x, kiln_tensor *weight,
                              const sweeps *all) {
    int64_t groups = kiln_onnx_integer(node, "group", 1);
    kiln_tensor *bias = kiln_onnx_input_or(node, 2, 0);
    if (all->count < MOST_SPATIAL)
        return (all->count == 1 ? kiln_conv1d : kiln_conv2d)(x, weight, bias, window_of(all),
                                                             groups, KILN_PRECISION_FULL);
    kiln_tensor *operands[] = {grouped(windows_of(x, all, kiln_scalar_int(0)), 1, groups),
                               grouped(weight, 0, groups)};
    kiln_tensor *sums = ungrouped(kiln_einsum("ngcxyzijk,gocijk->ngoxyz", operands, 2), 1);
    return kiln_onnx_has_input(node, 2) ? kiln_add(sums, kiln_onnx_placed(bias, 0, MOST_SPATIAL))
                                        : sums;
}

static kiln_tensor *convolution(onnx_node *node) {
    sweeps all = read_sweeps(node);
    return convolved(node, kiln_onnx_input(node, 0), kiln_onnx_input(node, 1), &all);
}

/* As a plain convolution of the input, spread out with zeros. */
static kiln_tensor *spread_and_convolved(onnx_node *node, sweeps all) {
    kiln_tensor *x = kiln_onnx_input(node, 0),
                *weight =
                    kiln_flip(kiln_onnx_input(node, 1), kiln_onnx_axis_range(2, 2 + all.count));
    for (int i = 0; i < all.count; i++) {
        sweep *s = &all.along[i];
        x = ungrouped(
            kiln_onnx_padded(kiln_unsqueeze(x, 3 + i), 3 + i, 0, s->stride - 1, kiln_scalar_int(0)),
            2 + i);
        x = kiln_onnx_padded(x, 2 + i, span_of(s) - 1 - s->before,
                             span_of(s) - s->stride - s->after, kiln_scalar_int(0));
        s->stride = 1, s->before = s->after = 0;
    }
    return convolved(
        node, x,
        ungrouped(kiln_swap_axes(grouped(weight, 0, kiln_onnx_integer(node, "group", 1)), 1, 2), 0),
        &all);
}

static kiln_tensor *transposed_convolution(onnx_node *node) {
    sweeps all = read_sweeps(node);
    int listed = kiln_onnx_list(node, "output_shape").count;
    bool is_plain = all.count == 2;
    for (int i = 0; i < all.count; i++) {
        sweep *s = &all.along[i];
        int64_t extra = setting(node, "output_padding", i, 0),
                whole = (s->size - 1) * s->stride + span_of(s) + extra;
        if (listed || all.automatic == SAME_UPPER || all.automatic == SAME_LOWER) {
            int64_t total =
                whole - (listed ? setting(node, "output_shape",
                                          listed >= all.count ? listed - all.count + i : listed, 0)
                                : s->size * s->stride);
            share_padding(s, total > 0 ? total : 0, all.automatic != SAME_UPPER);
            s->after += total > 0 ? 0 : total;
        }
        s->after -= extra;
    }
    if (!is_plain) return spread_and_convolved(node, all);
    return kiln_conv_transpose2d(kiln_onnx_input(node, 0), kiln_onnx_input(node, 1),
                                 kiln_onnx_input_or(node, 2, 0), window_of(&all),
                                 kiln_onnx_integer(node, "group", 1), KILN_PRECISION_FULL);
}

/* In ceil mode a last window may hang over the end, if it starts before the padding there. */
static sweeps with_overhang(const onnx_node *node, sweeps all) {
    for (int i = 0;
         i < all.count && all.automatic == NOT_SET && kiln_onnx_integer(node, "ceil_mode", 0);
         i++) {
        sweep *s = &all.along[i];
        int64_t room = s->before + s->size + s->after - span_of(s),
                last = (room + s->stride - 1) / s->stride * s->stride;
        if (last < s->before + s->size) s->after += last - room;
    }
    return all;
}

static kiln_axes window_axes(const sweeps *all) {
    return kiln_onnx_axis_range(2 + all->count, 2 + 2 * all->count);
}

/* Of each window's first maximum, in the flattened input. */
static kiln_tensor *positions_of(onnx_node *node, const sweeps *all, kiln_tensor *windows) {
    kiln_shape shape = kiln_onnx_input_shape(node, 0), stored = shape;
    kiln_axes order = kiln_onnx_axis_range(0, shape.rank), axes = window_axes(all);
    for (int i = 2; i < shape.rank && kiln_onnx_integer(node, "storage_order", 0); i++)
        stored.dims[i] = shape.dims[order.axes[i] = shape.rank + 1 - i];
    kiln_tensor *places = kiln_permute(
        kiln_reshape(kiln_onnx_counting(node, kiln_onnx_product(&shape, 0, shape.rank), 0, 1),
                     stored),
        order);
    places = windows_of(places, all, kiln_scalar_int(-1));
    for (int i = 1; i < all->count; i++) places = ungrouped(places, shape.rank);
    return kiln_squeeze(
        kiln_take_along_axis(places, kiln_unsqueeze(kiln_argmax(windows, axes, false), -1), -1),
        KILN_AXES(-1));
}

static kiln_tensor *max_pool(onnx_node *node) {
    sweeps all = with_overhang(node, read_sweeps(node));
    kiln_tensor *x = kiln_onnx_input(node, 0),
                *windows = windows_of(x, &all, kiln_onnx_extreme(kiln_tensor_dtype(x), false));
    if (windows && kiln_onnx_wants_output(node, 1))
        node->outputs[1] = positions_of(node, &all, windows);
    return kiln_max(windows, window_axes(&all), false);
}

static kiln_tensor *average_pool(onnx_node *node) {
    sweeps all = read_sweeps(node), whole = with_overhang(node, all), counted = whole;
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
