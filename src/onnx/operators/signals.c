/* Fourier transforms, their windows, and mel filters. A complex number is a last axis of two. */
#include "onnx/node.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

enum { LONGEST_TRANSFORM = 1 << 24, MOST_MEL_WEIGHTS = 1 << 26 };

/* Frees the numbers, and passes NULL on. */
static kiln_tensor *table_of(const onnx_node *node, kiln_dtype dtype, kiln_shape shape,
                             double *numbers) {
    kiln_tensor *x = numbers && dtype != KILN_AUTO
                         ? kiln_from_data(node->run->model->host, KILN_F64, shape, numbers,
                                          (size_t)kiln_shape_size(&shape) * sizeof *numbers)
                         : NULL;
    free(numbers);
    return x ? kiln_onnx_moved(node->run->model,
                               (onnx_value){kiln_astype(x, dtype), .from_shapes = true},
                               node->device)
             : NULL;
}

/* The cosine of a fraction of a turn, which is exactly 0 at the quarters. */
static double cosine_of(int64_t part, int64_t whole) {
    part = llabs(part % whole);
    if (2 * part > whole) part = whole - part;
    return sin(M_PI * (double)(whole - 4 * part) / (double)(2 * whole));
}

/* From a last axis of one real or two. */
static kiln_tensor *joined_parts(onnx_node *node, kiln_tensor *x) {
    kiln_shape shape = kiln_tensor_shape(x);
    int64_t parts = shape.rank ? shape.dims[shape.rank - 1] : 0;
    if (parts == 1 || !x) return kiln_onnx_select(x, -1, 0);
    if (parts == 2) return kiln_complex(kiln_onnx_select(x, -1, 0), kiln_onnx_select(x, -1, 1));
    return ONNX_FAIL(node, KILN_E_SHAPE, "its last axis must have 1 or 2 elements");
}

static kiln_tensor *transformed(onnx_node *node, kiln_tensor *x, int axis, int64_t length,
                                bool is_inverse, bool is_half) {
    if (length < 1 || length > LONGEST_TRANSFORM)
        return ONNX_FAIL(node, KILN_E_LIMIT, "its length must be from 1 to %d", LONGEST_TRANSFORM);
    bool is_real = kiln_tensor_dtype(x) == KILN_F32 || kiln_tensor_dtype(x) == KILN_F64;
    kiln_fft_kind kind = is_inverse           ? (is_half ? KILN_IRFFT : KILN_IFFT)
                         : is_half && is_real ? KILN_RFFT
                                              : KILN_FFT;
    x = kiln_fft(x, kind, KILN_AXES(axis), KILN_SHAPE(length), KILN_FFT_BACKWARD);
    return is_half && kind == KILN_FFT ? kiln_slice(x, axis, 0, length / 2 + 1, 1) : x;
}

static kiln_tensor *dft(onnx_node *node) {
    kiln_shape shape = kiln_onnx_input_shape(node, 0);
    int axis = kiln_onnx_axis(node,
                              node->opset < 20 ? kiln_onnx_integer(node, "axis", 1)
                                               : kiln_onnx_read_integer(node, 2, -2),
                              shape.rank);
    if (axis == shape.rank - 1) return ONNX_FAIL(node, KILN_E_AXIS, "its axis cannot be the last");
    bool is_inverse = kiln_onnx_integer(node, "inverse", 0),
         is_half = kiln_onnx_integer(node, "onesided", 0), gives_reals = is_inverse && is_half;
    int64_t length = kiln_onnx_read_integer(
        node, 1, gives_reals ? 2 * (shape.dims[axis] - 1) : shape.dims[axis]);
    kiln_tensor *z = transformed(node, joined_parts(node, kiln_onnx_wide_input(node, 0)), axis,
                                 length, is_inverse, is_half);
    return kiln_onnx_like_input(
        node, 0, kiln_stack((kiln_tensor *[]){kiln_real(z), kiln_imag(z)}, 2 - gives_reals, -1));
}

/* PyTorch exports atan2(y, x) in a form that gives -pi where y is 0 and x is negative, and NaN
 * where both are 0. Vocoders take that of an STFT, and get by on onnxruntime's rounding errors. So
 * an imaginary part of 0 becomes the smallest normal float32. */
static kiln_tensor *off_the_real_axis(kiln_tensor *imaginary) {
    return kiln_where(kiln_equal(imaginary, kiln_scalar(0)), kiln_scalar(FLT_MIN), imaginary);
}

static kiln_tensor *stft(onnx_node *node) {
    enum { STEP = 1, WINDOW, LENGTH };
    kiln_tensor *x = kiln_onnx_wide_input(node, 0);
    if (kiln_tensor_shape(x).rank != 2) x = joined_parts(node, x);
    bool has_window = kiln_onnx_has_input(node, WINDOW);
    int64_t length = kiln_onnx_read_integer(node, LENGTH,
                                            has_window ? kiln_onnx_ranked(node, WINDOW, 1).dims[0]
                                                       : kiln_tensor_shape(x).dims[1]);
    x = kiln_windows(x, 1, length, kiln_onnx_read_integer(node, STEP, 1), 1);
    if (has_window) x = kiln_mul(x, kiln_onnx_wide_input(node, WINDOW));
    x = transformed(node, x, -1, length, false, kiln_onnx_integer(node, "onesided", 1));
    return kiln_onnx_like_input(
        node, 0,
        kiln_stack((kiln_tensor *[]){kiln_real(x), off_the_real_axis(kiln_imag(x))}, 2, -1));
}

static kiln_dtype output_type(const onnx_node *node) {
    return kiln_onnx_dtype(kiln_onnx_integer(node, "output_datatype", 1));
}

/* a0 - a1 * cos(t) + a2 * cos(2t) */
static kiln_tensor *cosine_window(onnx_node *node, double a0, double a1, double a2) {
    int64_t size = kiln_onnx_read_integer(node, 0, 0),
            period = size - !kiln_onnx_integer(node, "periodic", 1);
    if (size < 0 || size > LONGEST_TRANSFORM)
        return ONNX_FAIL(node, KILN_E_LIMIT, "its size must be from 0 to %d", LONGEST_TRANSFORM);
    double *window = kiln_allocate((size_t)size, sizeof *window);
    for (int64_t i = 0; i < size && window; i++)
        window[i] = period ? a0 - a1 * cosine_of(i, period) + a2 * cosine_of(2 * i, period) : 1;
    return table_of(node, output_type(node), KILN_SHAPE(size), window);
}

static kiln_tensor *hann(onnx_node *node) { return cosine_window(node, 0.5, 0.5, 0); }
static kiln_tensor *blackman(onnx_node *node) { return cosine_window(node, 0.42, 0.5, 0.08); }
static kiln_tensor *hamming(onnx_node *node) {
    if (node->opset < 29) return cosine_window(node, 25.0 / 46, 21.0 / 46, 0);
    return cosine_window(node, kiln_onnx_real(node, "alpha", 0.54),
                         kiln_onnx_real(node, "beta", 0.46), 0);
}

static double mel_of(double hertz) { return 2595 * log10(1 + hertz / 700); }

/* Triangles between bins that are evenly spaced in mels. */
static kiln_tensor *mel_weights(onnx_node *node) {
    int64_t filters = kiln_onnx_read_integer(node, 0, 0),
            length = kiln_onnx_read_integer(node, 1, 0), bins = length / 2 + 1;
    double rate = kiln_onnx_read_real(node, 2, 0), low = mel_of(kiln_onnx_read_real(node, 3, 0)),
           step = (mel_of(kiln_onnx_read_real(node, 4, 0)) - low) / ((double)filters + 2);
    if (filters < 0 || length < 0 || bins > MOST_MEL_WEIGHTS || filters > MOST_MEL_WEIGHTS / bins)
        return ONNX_FAIL(node, KILN_E_LIMIT, "it may have from 0 to %d weights", MOST_MEL_WEIGHTS);
    double *weights = kiln_allocate((size_t)(bins * filters), sizeof *weights);
    for (int64_t filter = 0; filter < filters && weights; filter++) {
        double corners[3];
        for (int k = 0; k < 3; k++)
            corners[k] = floor((double)(length + 1) * 700 *
                               (pow(10, (low + step * (double)(filter + k)) / 2595) - 1) / rate);
        for (int64_t bin = 0; bin < bins; bin++) {
            double from_peak = (double)bin - corners[1],
                   side = corners[from_peak < 0 ? 0 : 2] - corners[1];
            weights[bin * filters + filter] = from_peak == 0 ? 1
                                              : side == 0    ? 0
                                                             : fmax(1 - fabs(from_peak / side), 0);
        }
    }
    return table_of(node, output_type(node), KILN_SHAPE(bins, filters), weights);
}

/* clang-format off */
const onnx_operator kiln_onnx_signals[] = {
    {"BlackmanWindow", 17, 1, blackman, .reads = ONNX_INPUT(0)},
    {"DFT", 17, 1, dft, .reads = ONNX_INPUTS_FROM(1), .traits = ONNX_HEAVY},
    {"HammingWindow", 17, 1, hamming, .reads = ONNX_INPUT(0)},
    {"HannWindow", 17, 1, hann, .reads = ONNX_INPUT(0)},
    {"MelWeightMatrix", 17, 5, mel_weights, .reads = ONNX_INPUTS_FROM(0)},
    {"STFT", 17, 2, stft, .reads = ONNX_INPUT(1) | ONNX_INPUT(3), .traits = ONNX_HEAVY},
    {0},
};
/* clang-format on */
