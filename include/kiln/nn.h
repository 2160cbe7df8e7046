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

/* x over the root of its mean square along the last axis, times `weight`. */
KILN_API kiln_tensor *kiln_rms_norm(kiln_tensor *x, kiln_tensor *weight, double epsilon);

/* Normalises each channel, along axis 1. The other tensors have one value for each channel, or are
 * scalars. In `training` it uses the batch's own statistics, and moves `mean` and `variance`
 * towards them by `momentum`, in place, unless they are scalars. Otherwise it uses those. */
KILN_API kiln_tensor *kiln_batch_norm(kiln_tensor *x, kiln_tensor *mean, kiln_tensor *variance,
                                      kiln_tensor *weight, kiln_tensor *bias, bool training,
                                      double momentum, double epsilon);

/* Zeroes each element with probability `p`, and divides the others by 1 - p. */
KILN_API kiln_tensor *kiln_dropout(kiln_tensor *x, double p);

typedef enum kiln_loss_reduction {
    KILN_LOSS_MEAN,
    KILN_LOSS_SUM,
    KILN_LOSS_NONE
} kiln_loss_reduction;

typedef struct kiln_loss_options {
    int axis;             /* of the classes */
    int64_t ignore_index; /* a label whose row does not count */
    double label_smoothing;
    kiln_loss_reduction reduction;
} kiln_loss_options;

#define KILN_DEFAULT_LOSS (KILN_LITERAL(kiln_loss_options){-1, -100, 0, KILN_LOSS_MEAN})

/* The mean of -log(softmax(logits))[label], without storing the softmax. The labels are integers,
 * without the logits' last axis, or probabilities of their shape. KILN_E_INDEX for no such class.
 */
KILN_API kiln_tensor *kiln_cross_entropy(kiln_tensor *logits, kiln_tensor *labels);
KILN_API kiln_tensor *kiln_cross_entropy_with(kiln_tensor *logits, kiln_tensor *labels,
                                              kiln_loss_options options);

/* softmax(q @ k.T * scale + mask) @ v, without storing the scores. Each is [..., heads, tokens,
 * width]. k and v may have fewer heads, each of which serves a run of q's.
 * - `mask` broadcasts to [..., heads, queries, keys]. It is of bools, true where a key counts, or
 * of floats that are added. For none, pass kiln_scalar(0).
 * - Only the first `length` keys count, and the rest are not read. It is an integer scalar, or a
 *   tensor that broadcasts to the axes before the heads. For all, pass kiln_scalar_int(KILN_OPEN).
 * - If `causal`, a query sees no later key, and the last query is at the last key that counts.
 * - A `scale` of NAN means 1 / sqrt(width).
 * A query that sees no key gives zeros. */
KILN_API kiln_tensor *kiln_attention(kiln_tensor *q, kiln_tensor *k, kiln_tensor *v,
                                     kiln_tensor *mask, bool causal, double scale,
                                     kiln_tensor *length);

/* Rotary position embedding: rotates pair i of the last axis by position * base^(-2i / width). A
 * pair is elements i and i + width / 2, or 2i and 2i + 1 if `interleaved`. `positions` broadcasts
 * to the other axes of x, or is [batch, tokens] beside an x of [batch, heads, tokens, width]. */
KILN_API kiln_tensor *kiln_rotary(kiln_tensor *x, kiln_tensor *positions, double base,
                                  bool interleaved);
/* The same by angles of your own, as for a scaled embedding. Their cosines and sines broadcast to
 * [..., width / 2]. */
KILN_API kiln_tensor *kiln_rotary_with(kiln_tensor *x, kiln_tensor *cos, kiln_tensor *sin,
                                       bool interleaved);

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
