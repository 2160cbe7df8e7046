/* Conv and ConvTranspose. */
#include "onnx/operators/integers.h"
#include "onnx/operators/windows.h"

static kiln_tensor *biased(onnx_node *node, kiln_tensor *sums) {
    return kiln_onnx_has_input(node, 2)
               ? kiln_add(sums, kiln_onnx_unsqueezed(kiln_onnx_input(node, 2), 0,
                                                     kiln_tensor_shape(sums).rank - 2))
               : sums;
}

static kiln_tensor *convolved(onnx_node *node, kiln_tensor *x, kiln_tensor *weight,
                              const onnx_window *all) {
    return kiln_onnx_convolve(x, weight, kiln_onnx_input_or(node, 2, 0), all,
                              kiln_onnx_integer(node, "group", 1));
}

static kiln_tensor *convolution(onnx_node *node) {
    onnx_window all = kiln_onnx_window(node);
    onnx_quantized x, weight;
    if (kiln_onnx_was_quantized(node, 0, ONNX_NO_INPUT, &x) &&
        kiln_onnx_was_quantized(node, 1, 0, &weight))
        return kiln_onnx_like_input(node, 0,
                                    biased(node, kiln_onnx_scaled_convolution(node, x, weight)));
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
    if (all.count == ONNX_MOST_SPATIAL) return convolve_dilated_input(node, all);
    kiln_tensor *x = kiln_onnx_input(node, 0), *weight = kiln_onnx_input(node, 1);
    bool is_line = all.count == 1; /* which is an image of one row */
    if (is_line) {
        x = kiln_unsqueeze(x, 2), weight = kiln_unsqueeze(weight, 2);
        all = (onnx_window){2, .along = {{1, 1, 1, 1}, all.along[0]}};
    }
    x = kiln_conv_transpose2d(x, weight, kiln_onnx_input_or(node, 2, 0),
                              kiln_onnx_settings_of(&all), kiln_onnx_integer(node, "group", 1),
                              KILN_PRECISION_FULL);
    return is_line ? kiln_squeeze(x, KILN_AXES(2)) : x;
}

/* Adds each block into the place that it would have been taken from. Those in the padding go to one
 * more element, which is dropped. */
static kiln_tensor *columns_to_image(onnx_node *node) {
    kiln_shape x = kiln_onnx_ranked(node, 0, 3);
    onnx_list sizes = kiln_onnx_input_list(node, 1), block = kiln_onnx_input_list(node, 2);
    if (sizes.count != block.count || sizes.count > ONNX_MOST_SPATIAL)
        return ONNX_FAIL(node, KILN_E_SHAPE, "it needs an image and a block of one rank, up to %d",
                         ONNX_MOST_SPATIAL);
    kiln_shape image = {2 + sizes.count, {1, 1}}, kernel = image;
    for (int i = 0; i < sizes.count; i++)
        image.dims[2 + i] = sizes.at[i], kernel.dims[2 + i] = block.at[i];
    int64_t pixels = kiln_io_extent(&image, 1), taps = kiln_io_extent(&kernel, 1);
    if (pixels < 0 || taps < 1) return ONNX_FAIL(node, KILN_E_SHAPE, "a size is out of range");
    onnx_window all = kiln_onnx_convolution_window(node, image, kernel);
    kiln_tensor *places = kiln_onnx_windows(kiln_reshape(kiln_onnx_iota(node, pixels, 0, 1), image),
                                            &all, kiln_scalar_int(pixels));
    kiln_subscript key[] = {
        {KILN_SUBSCRIPT_ELLIPSIS},
        {KILN_SUBSCRIPT_TENSOR, .tensor = kiln_reshape(places, KILN_SHAPE(x.dims[2], taps))}};
    image.dims[0] = x.dims[0], image.dims[1] = x.dims[1] / taps;
    kiln_tensor *blocks = kiln_reshape(kiln_onnx_wide_input(node, 0),
                                       KILN_SHAPE(x.dims[0], image.dims[1], taps, x.dims[2]));
    if (!blocks || !key[1].tensor) return NULL;
    kiln_tensor *sums = kiln_at(kiln_zeros(node->device, kiln_tensor_dtype(blocks),
                                           KILN_SHAPE(x.dims[0], image.dims[1], pixels + 1)),
                                key, 2, KILN_AT_ADD, kiln_swap_axes(blocks, 2, 3));
    return kiln_onnx_like_input(node, 0, kiln_reshape(kiln_slice(sums, 2, 0, pixels, 1), image));
}

/* clang-format off */
const onnx_operator kiln_onnx_convolutions[] = {
    {"Col2Im", 18, 3, columns_to_image, .reads = ONNX_INPUTS_FROM(1), .traits = ONNX_HEAVY},
    {"Conv", 1, 2, convolution, .traits = ONNX_HEAVY},
    {"ConvTranspose", 1, 2, transposed_convolution, .traits = ONNX_HEAVY},
    {0},
};
/* clang-format on */
