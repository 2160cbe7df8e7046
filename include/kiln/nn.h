/* Layers of neural networks, defined as in PyTorch. Half types are computed in float32 and rounded
 * once. Where the result must be a float, integers become float32. */
#ifndef KILN_NN_H
#define KILN_NN_H

#include <kiln/linalg.h>

KILN_BEGIN_DECLARATIONS

KILN_API kiln_tensor *kiln_relu(kiln_tensor *x);
KILN_API kiln_tensor *kiln_leaky_relu(kiln_tensor *x, double slope);
KILN_API kiln_tensor *kiln_elu(kiln_tensor *x, double alpha);
KILN_API kiln_tensor *kiln_sigmoid(kiln_tensor *x);
KILN_API kiln_tensor *kiln_silu(kiln_tensor *x);
KILN_API kiln_tensor *kiln_softplus(kiln_tensor *x);
KILN_API kiln_tensor *kiln_gelu(kiln_tensor *x);
KILN_API kiln_tensor *kiln_gelu_tanh(kiln_tensor *x);

KILN_API kiln_tensor *kiln_softmax(kiln_tensor *x, kiln_axes axes);
KILN_API kiln_tensor *kiln_log_softmax(kiln_tensor *x, kiln_axes axes);
KILN_API kiln_tensor *kiln_logsumexp(kiln_tensor *x, kiln_axes axes, bool keepdims);
/* Zero mean and unit variance over `axes`, times `weight`, plus `bias`. To leave either out, pass
 * kiln_scalar(1) or kiln_scalar(0), which cost nothing. */
KILN_API kiln_tensor *kiln_layer_norm(kiln_tensor *x, kiln_axes axes, kiln_tensor *weight,
                                      kiln_tensor *bias, double epsilon);

/* How a window moves along each spatial axis: height then width, or the one length first.
 * A stride, dilation or group count of 0 means the default, so {0} is a plain convolution.
 * These numbers, and the spatial sizes, may not exceed 2^30. */
typedef struct kiln_window {
    int64_t stride[2]; /* default 1, but for pooling the window's size */
    int64_t dilation[2];
    int64_t pad_before[2], pad_after[2];
} kiln_window;

/* x is [N, C, H, W] and weight [out, C / groups, KH, KW]; bias is [out] or a scalar. N may be
 * left out. */
KILN_API kiln_tensor *kiln_conv2d(kiln_tensor *x, kiln_tensor *weight, kiln_tensor *bias,
                                  kiln_window window, int64_t groups, kiln_precision precision);
KILN_API kiln_tensor *kiln_conv1d(kiln_tensor *x, kiln_tensor *weight, kiln_tensor *bias,
                                  kiln_window window, int64_t groups, kiln_precision precision);
/* weight is [C, out / groups, KH, KW]. Padding is taken off the result, so PyTorch's
 * output_padding is subtracted from pad_after, which may then be negative. */
KILN_API kiln_tensor *kiln_conv_transpose2d(kiln_tensor *x, kiln_tensor *weight, kiln_tensor *bias,
                                            kiln_window window, int64_t groups,
                                            kiln_precision precision);

/* Pooling over the last two axes, or the last one. `count_padding` averages the padding in. */
KILN_API kiln_tensor *kiln_max_pool2d(kiln_tensor *x, int64_t height, int64_t width,
                                      kiln_window window);
KILN_API kiln_tensor *kiln_avg_pool2d(kiln_tensor *x, int64_t height, int64_t width,
                                      kiln_window window, bool count_padding);
KILN_API kiln_tensor *kiln_max_pool1d(kiln_tensor *x, int64_t length, kiln_window window);
KILN_API kiln_tensor *kiln_avg_pool1d(kiln_tensor *x, int64_t length, kiln_window window,
                                      bool count_padding);

KILN_END_DECLARATIONS

#endif
