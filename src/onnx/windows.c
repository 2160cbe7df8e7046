/* Reading a sliding window's attributes, and viewing an input as its windows. */
#include "onnx/windows.h"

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

onnx_window kiln_onnx_window(onnx_node *node) {
    kiln_shape x = kiln_onnx_input_shape(node, 0),
               weight = node->input_count > 1 ? kiln_onnx_input_shape(node, 1) : x;
    if (x.rank < 3 || x.rank > 2 + ONNX_MOST_SPATIAL || weight.rank != x.rank)
        (void)ONNX_FAIL(node, KILN_E_SHAPE, "it needs operands of one rank, from 3 to %d",
                        2 + ONNX_MOST_SPATIAL);
    onnx_window all = {node->has_failed ? 0 : x.rank - 2,
                       kiln_onnx_choice(node, "auto_pad", "NOTSET SAME_UPPER SAME_LOWER VALID")};
    for (int i = 0; i < all.count; i++) {
        onnx_window_axis *s = &all.along[i];
        *s = (onnx_window_axis){x.dims[2 + i],
                                node->input_count > 1
                                    ? weight.dims[2 + i]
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

kiln_tensor *kiln_onnx_windows(kiln_tensor *x, const onnx_window *all, kiln_tensor *fill) {
    for (int i = 0; i < all->count; i++)
        x = kiln_onnx_padded(x, 2 + i, all->along[i].before, all->along[i].after, fill);
    for (int i = 0; i < all->count; i++)
        x = kiln_windows(x, 2 + i, all->along[i].kernel, all->along[i].stride,
                         all->along[i].dilation);
    return x;
}
