/* Conv and ConvTranspose. */
#include "onnx/windows.h"

static kiln_window window_of(const onnx_window *all) {
    kiln_window window = {0};
    for (int i = 0; i < all->count; i++) {
        window.stride[i] = all->along[i].stride, window.dilation[i] = all->along[i].dilation;
        window.pad_before[i] = all->along[i].before, window.pad_after[i] = all->along[i].after;
    }
    return window;
}

static kiln_tensor *convolved(onnx_node *node, kiln_tensor *x, kiln_tensor *weight,
                              const onnx_window *all) {
    int64_t groups = kiln_onnx_integer(node, "group", 1);
    kiln_tensor *bias = kiln_onnx_input_or(node, 2, 0);
    if (all->count < ONNX_MOST_SPATIAL)
        return (all->count == 1 ? kiln_conv1d : kiln_conv2d)(x, weight, bias, window_of(all),
                                                             groups, KILN_PRECISION_FULL);
    kiln_tensor *operands[] = {
        kiln_onnx_split_axis(kiln_onnx_windows(x, all, kiln_scalar_int(0)), 1, groups),
        kiln_onnx_split_axis(weight, 0, groups)};
    kiln_tensor *sums =
        kiln_onnx_merge_axes(kiln_einsum("ngcxyzijk,gocijk->ngoxyz", operands, 2), 1);
    return kiln_onnx_has_input(node, 2)
               ? kiln_add(sums, kiln_onnx_unsqueezed(bias, 0, ONNX_MOST_SPATIAL))
               : sums;
}

static kiln_tensor *convolution(onnx_node *node) {
    onnx_window all = kiln_onnx_window(node);
    /* SAME padding is negative if the stride skips the last inputs. Only pooling crops by it. */
    for (int i = 0; i < all.count; i++)
        if (all.along[i].before + all.along[i].after < 0)
            all.along[i].before = all.along[i].after = 0;
    return convolved(node, kiln_onnx_input(node, 0), kiln_onnx_input(node, 1), &all);
}

/* A transposed convolution as a plain one, with stride - 1 zeros between the inputs. */
static kiln_tensor *convolve_dilated_input(onnx_node *node, onnx_window all) {
    kiln_tensor *x = kiln_onnx_input(node, 0),
                *weight =
                    kiln_flip(kiln_onnx_input(node, 1), kiln_onnx_axis_range(2, 2 + all.count));
    for (int i = 0; i < all.count; i++) {
        onnx_window_axis *s = &all.along[i];
        x = kiln_onnx_merge_axes(
            kiln_onnx_padded(kiln_unsqueeze(x, 3 + i), 3 + i, 0, s->stride - 1, kiln_scalar_int(0)),
            2 + i);
        x = kiln_onnx_padded(x, 2 + i, kiln_onnx_dilated_size(s) - 1 - s->before,
                             kiln_onnx_dilated_size(s) - s->stride - s->after, kiln_scalar_int(0));
        s->stride = 1, s->before = s->after = 0;
    }
    return convolved(
        node, x,
        kiln_onnx_merge_axes(
            kiln_swap_axes(kiln_onnx_split_axis(weight, 0, kiln_onnx_integer(node, "group", 1)), 1,
                           2),
            0),
        &all);
}

static kiln_tensor *transposed_convolution(onnx_node *node) {
    onnx_window all = kiln_onnx_window(node);
    int listed = kiln_onnx_list(node, "output_shape").count;
    bool is_plain = all.count == 2;
    for (int i = 0; i < all.count; i++) {
        onnx_window_axis *s = &all.along[i];
        int64_t extra = kiln_onnx_window_setting(node, "output_padding", i, 0),
                whole = (s->size - 1) * s->stride + kiln_onnx_dilated_size(s) + extra;
        if (listed || all.auto_pad == ONNX_PAD_SAME_UPPER || all.auto_pad == ONNX_PAD_SAME_LOWER) {
            int64_t total =
                whole - (listed ? kiln_onnx_window_setting(
                                      node, "output_shape",
                                      listed >= all.count ? listed - all.count + i : listed, 0)
                                : s->size * s->stride);
            kiln_onnx_split_padding(s, total > 0 ? total : 0, all.auto_pad != ONNX_PAD_SAME_UPPER);
            s->after += total > 0 ? 0 : total;
        }
        s->after -= extra;
    }
    if (!is_plain) return convolve_dilated_input(node, all);
    return kiln_conv_transpose2d(kiln_onnx_input(node, 0), kiln_onnx_input(node, 1),
                                 kiln_onnx_input_or(node, 2, 0), window_of(&all),
                                 kiln_onnx_integer(node, "group", 1), KILN_PRECISION_FULL);
}

/* clang-format off */
const onnx_operator kiln_onnx_convolutions[] = {
    {"Conv", 1, 2, convolution},
    {"ConvTranspose", 1, 2, transposed_convolution},
    {0},
};
/* clang-format on */
