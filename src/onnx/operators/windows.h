/* The geometry of a window that slides over one to three spatial axes, for convolution and pooling.
 */
#ifndef KILN_ONNX_OPERATORS_WINDOWS_H
#define KILN_ONNX_OPERATORS_WINDOWS_H

#include "onnx/node.h"

enum { ONNX_MOST_SPATIAL = 3 };
enum { ONNX_PAD_EXPLICIT, ONNX_PAD_SAME_UPPER, ONNX_PAD_SAME_LOWER, ONNX_PAD_VALID };

typedef struct onnx_window_axis {
    int64_t size; /* of the input */
    int64_t kernel, stride, dilation;
    int64_t before, after; /* the padding */
} onnx_window_axis;

typedef struct onnx_window {
    int count, auto_pad;
    onnx_window_axis along[ONNX_MOST_SPATIAL];
} onnx_window;

static inline int64_t kiln_onnx_dilated_size(const onnx_window_axis *s) {
    return (s->kernel - 1) * s->dilation + 1;
}

/* From the node's attributes. The kernel's size is that of the weight, if there is one. */
onnx_window kiln_onnx_window(onnx_node *node);
onnx_window kiln_onnx_convolution_window(onnx_node *node, kiln_shape x, kiln_shape weight);
/* One item of a list attribute such as `strides`; `least` is its minimum and its default. */
int64_t kiln_onnx_window_setting(onnx_node *node, const char *name, int position, int64_t least);
/* Sets the padding to `total`, half on each side. */
void kiln_onnx_split_padding(onnx_window_axis *s, int64_t total, bool more_before);
/* [N, C, output positions..., kernel offsets...], as a view of the padded input. */
kiln_tensor *kiln_onnx_windows(kiln_tensor *x, const onnx_window *all, kiln_tensor *fill);
/* The input with its padding, which `all` then no longer has. */
kiln_tensor *kiln_onnx_take_padding(kiln_tensor *x, onnx_window *all, kiln_tensor *fill);
kiln_window kiln_onnx_settings_of(const onnx_window *all);
/* `bias` is a vector or a scalar. With one of int32, bytes are summed in that. */
kiln_tensor *kiln_onnx_convolve(kiln_tensor *x, kiln_tensor *weight, kiln_tensor *bias,
                                const onnx_window *all, int64_t groups);

#endif
