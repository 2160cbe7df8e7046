/* Reading a sliding window's attributes, and viewing an input as its windows. */
#include "onnx/operators/windows.h"

enum { LARGEST = 1 << 30 };

int64_t kiln_onnx_window_setting(onnx_node *node, const char *name, int position, int64_t least) {
    onnx_list list = kiln_onnx_list(node, name);
    int64_t value = !list.count ? least : position < list.count ? list.at[position] : -1;
    if (value >= least && value <= LARGEST) return value;
    (void)ONNX_FAIL(node, KILN_E_FORMAT, "%s is too short, or out of range", name);
    return least;
}

void kiln_onnx_split_padding(onnx_window_axis *s, int64_t total, bool more_before) {
    s->before = more_before ? (total + 1) / 2 : total / 2;
    s->after = total - s->before;
}

/* A pooling has no weight, and gives its input again. */
static onnx_window window_over(onnx_node *node, kiln_shape x, kiln_shape weight, bool has_weight) {
    if (x.rank < 3 || x.rank > 2 + ONNX_MOST_SPATIAL || weight.rank != x.rank)
        (void)ONNX_FAIL(node, KILN_E_SHAPE, "it needs operands of one rank, from 3 to %d",
                        2 + ONNX_MOST_SPATIAL);
    onnx_window all = {node->has_failed ? 0 : x.rank - 2,
                       kiln_onnx_choice(node, "auto_pad", "NOTSET SAME_UPPER SAME_LOWER VALID")};
    for (int i = 0; i < all.count; i++) {
        onnx_window_axis *s = &all.along[i];
        *s = (onnx_window_axis){x.dims[2 + i],
                                has_weight ? weight.dims[2 + i]
                                           : kiln_onnx_window_setting(node, "kernel_shape", i, 1),
                                kiln_onnx_window_setting(node, "strides", i, 1),
                                kiln_onnx_window_setting(node, "dilations", i, 1)};
        if (s->size > LARGEST || s->kernel > LARGEST) {
            (void)ONNX_FAIL(node, KILN_E_LIMIT, "a spatial size may not exceed 2^30");
            return (onnx_window){0};
        }
        int64_t missing = ((s->size + s->stride - 1) / s->stride - 1) * s->stride +
                          kiln_onnx_dilated_size(s) - s->size;
        if (all.auto_pad == ONNX_PAD_EXPLICIT)
            s->before = kiln_onnx_window_setting(node, "pads", i, 0),
            s->after = kiln_onnx_window_setting(node, "pads", all.count + i, 0);
        if (all.auto_pad == ONNX_PAD_SAME_UPPER || all.auto_pad == ONNX_PAD_SAME_LOWER)
            kiln_onnx_split_padding(s, missing, all.auto_pad == ONNX_PAD_SAME_LOWER);
    }
    return all;
}

onnx_window kiln_onnx_convolution_window(onnx_node *node, kiln_shape x, kiln_shape weight) {
    onnx_window all = window_over(node, x, weight, true);
    /* SAME padding is negative if the stride skips the last inputs. Only pooling crops by it. */
    for (int i = 0; i < all.count; i++)
        if (all.along[i].before + all.along[i].after < 0)
            all.along[i].before = all.along[i].after = 0;
    return all;
}

onnx_window kiln_onnx_window(onnx_node *node) {
    kiln_shape x = kiln_onnx_input_shape(node, 0);
    return node->input_count > 1
               ? kiln_onnx_convolution_window(node, x, kiln_onnx_input_shape(node, 1))
               : window_over(node, x, x, false);
}

kiln_window kiln_onnx_settings_of(const onnx_window *all) {
    kiln_window window = {0};
    for (int i = 0; i < all->count; i++) {
        window.stride[i] = all->along[i].stride, window.dilation[i] = all->along[i].dilation;
        window.pad_before[i] = all->along[i].before, window.pad_after[i] = all->along[i].after;
    }
    return window;
}

kiln_tensor *kiln_onnx_take_padding(kiln_tensor *x, onnx_window *all, kiln_tensor *fill) {
    kiln_shape before = {2 + all->count}, after = before;
    bool is_padded = false;
    for (int i = 0; i < all->count; i++) {
        onnx_window_axis *s = &all->along[i];
        if (s->before < 0 || s->after < 0)
            x = kiln_onnx_padded(x, 2 + i, kiln_least(s->before, 0), kiln_least(s->after, 0), fill);
        before.dims[2 + i] = kiln_most(s->before, 0), after.dims[2 + i] = kiln_most(s->after, 0);
        is_padded |= s->before > 0 || s->after > 0;
        s->size += s->before + s->after, s->before = s->after = 0;
    }
    return is_padded ? kiln_pad(x, before, after, fill) : x;
}

kiln_tensor *kiln_onnx_windows(kiln_tensor *x, const onnx_window *all, kiln_tensor *fill) {
    x = kiln_onnx_take_padding(x, (onnx_window[]){*all}, fill);
    for (int i = 0; i < all->count; i++)
        x = kiln_windows(x, 2 + i, all->along[i].kernel, all->along[i].stride,
                         all->along[i].dilation);
    return x;
}

kiln_tensor *kiln_onnx_convolve(kiln_tensor *x, kiln_tensor *weight, kiln_tensor *bias,
                                const onnx_window *all, int64_t groups) {
    if (!all->count) return NULL;
    if (all->count < ONNX_MOST_SPATIAL)
        return (all->count == 1 ? kiln_conv1d : kiln_conv2d)(
            x, weight, bias, kiln_onnx_settings_of(all), groups, KILN_PRECISION_FULL);
    kiln_tensor *operands[] = {
        kiln_onnx_split_axis(kiln_onnx_windows(x, all, kiln_scalar_int(0)), 1, groups),
        kiln_onnx_split_axis(weight, 0, groups)};
    kiln_tensor *sums = kiln_einsum_with("ngcxyzijk,gocijk->ngoxyz", operands, 2,
                                         kiln_tensor_dtype(bias) == KILN_I32 ? KILN_I32 : KILN_AUTO,
                                         KILN_PRECISION_FULL);
    return kiln_add(kiln_onnx_merge_axes(sums, 1), kiln_tensor_shape(bias).rank
                                                       ? kiln_onnx_unsqueezed(bias, 0, all->count)
                                                       : bias);
}
