/* Resize and Upsample. Interpolation is separable, so each axis in turn is a gather and a weighted
 * sum, from tables of indices and weights that the host computes. */
#include "onnx/node.h"

#include "base/dtype.h"

#include <math.h>
#include <stdlib.h>

enum { NEAREST, LINEAR, CUBIC };
enum { HALF_PIXEL, SYMMETRIC, PYTORCH, ALIGN_CORNERS, ASYMMETRIC, CROP, TF_FOR_NEAREST };
/* The last is how opsets before 11 round: up when shrinking, and else down. */
enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL, BY_SCALE };
enum { MOST_TAPS = 1 << 24 };

typedef struct resize_options {
    int mode, transformation, rounding;
    bool antialias, exclude_outside;
    double cubic_a, extrapolation;
} resize_options;

typedef struct resize_axis {
    int axis;
    int64_t from, to;
    /* The scale is a fraction when it comes from sizes, so that coordinates on a pixel or halfway
     * between two are exact. A given scale is a float32, over 1. */
    double numerator, denominator;
    bool has_given_scale;
    double crop_start, crop_end;
} resize_axis;

static double scale_of(const resize_axis *along) { return along->numerator / along->denominator; }

/* A float32 scale such as 0.3 is inexact, and 3 / scale lands beside 10 in double precision.
 * Rounding to float32 mostly puts it back, and picks the nearest pixel that onnxruntime does. */
static double unscaled(const resize_options *options, const resize_axis *along, double x) {
    double quotient = x * along->denominator / along->numerator;
    return along->has_given_scale && options->mode == NEAREST ? (float)quotient : quotient;
}

/* Where output pixel `x` lies in the input. */
static double source_coordinate(const resize_options *options, const resize_axis *along, double x) {
    double last = (double)along->from - 1, steps = (double)along->to - 1;
    double centre = unscaled(options, along, x + 0.5);
    switch (options->transformation) {
    case SYMMETRIC: return last / 2 + unscaled(options, along, x - steps / 2);
    case PYTORCH: return steps > 0 ? centre - 0.5 : 0;
    case ALIGN_CORNERS: return steps > 0 ? x * last / steps : 0;
    case ASYMMETRIC: return unscaled(options, along, x);
    case TF_FOR_NEAREST: return centre;
    case CROP: {
        /* The bounds are float32 too, and a crop that ends at 1 must not end past the last pixel.
         */
        double width = along->crop_end - along->crop_start;
        return (float)(last * (along->crop_start + width * (steps > 0 ? x / steps : 0.5)));
    }
    default: return centre - 0.5;
    }
}

static double nearest_pixel(const resize_options *options, const resize_axis *along, double x) {
    /* With an inexact scale, a coordinate this near to a tie is one, as in onnxruntime. */
    double half = along->has_given_scale ? 0.5 + 1e-6 : 0.5;
    switch (options->rounding) {
    case PREFER_FLOOR: return ceil(x - half);
    case PREFER_CEIL: return floor(x + half);
    case FLOOR: return floor(x);
    case CEIL: return ceil(x);
    default: return scale_of(along) < 1 ? ceil(x) : floor(x);
    }
}

static double filter(const resize_options *options, double distance) {
    double d = fabs(distance), a = options->cubic_a;
    if (options->mode == LINEAR) return fmax(1 - d, 0);
    return d <= 1  ? ((a + 2) * d - (a + 3)) * d * d + 1
           : d < 2 ? a * (((d - 5) * d + 8) * d - 4)
                   : 0;
}

/* Antialiasing stretches the filter when it shrinks an axis. */
static double filter_stretch(const resize_options *options, const resize_axis *along) {
    return options->antialias ? fmax(1 / scale_of(along), 1) : 1;
}

/* The input pixels that one output pixel reads, and their weights, which sum to 1. */
static void fill_taps(const resize_options *options, const resize_axis *along, double x,
                      int64_t taps, int64_t *indices, double *weights) {
    double last = (double)along->from - 1;
    if (options->mode == NEAREST) {
        *indices = (int64_t)fmin(fmax(nearest_pixel(options, along, x), 0), last);
        return;
    }
    double first = floor(x) + 1 - (double)taps / 2, total = 0;
    for (int64_t t = 0; t < taps; t++) {
        double pixel = first + (double)t;
        bool is_excluded = options->exclude_outside && (pixel < 0 || pixel > last);
        indices[t] = (int64_t)fmin(fmax(pixel, 0), last);
        weights[t] =
            is_excluded ? 0 : filter(options, (pixel - x) / filter_stretch(options, along));
        total += weights[t];
    }
    for (int64_t t = 0; t < taps && total != 0; t++) weights[t] /= total;
}

/* Rounded on the host, as a device may have no float64. It overwrites `weights`. */
static kiln_tensor *weights_on(kiln_device *device, kiln_dtype dtype, kiln_shape shape,
                               double *weights) {
    size_t count = (size_t)kiln_shape_size(&shape), unit = kiln_dtype_size(dtype);
    for (size_t i = 0; i < count; i++)
        kiln_bits_store(dtype, (char *)weights + i * unit,
                        kiln_bits_from_double(dtype, weights[i]));
    return kiln_from_data(device, dtype, shape, weights, count * unit);
}

static bool repeats_each_pixel(const resize_axis *along, const int64_t *indices) {
    bool repeats = along->to % along->from == 0;
    for (int64_t i = 0; i < along->to && repeats; i++)
        repeats = indices[i] == i / (along->to / along->from);
    return repeats;
}

static kiln_tensor *sample(onnx_node *node, const resize_options *options, const resize_axis *along,
                           kiln_tensor *x, kiln_shape shape, int64_t *indices, double *weights) {
    int axis = along->axis;
    if (options->mode == NEAREST && repeats_each_pixel(along, indices))
        return kiln_repeat(x, along->to / along->from, axis); /* a view, with no gather */
    size_t bytes = (size_t)kiln_shape_size(&shape) * sizeof *indices;
    kiln_tensor *samples =
        kiln_take(x, kiln_from_data(node->device, KILN_I64, shape, indices, bytes), axis);
    if (options->mode == NEAREST) return kiln_squeeze(samples, KILN_AXES(axis + 1));
    kiln_dtype dtype = kiln_promote_types(kiln_tensor_dtype(x), KILN_F32);
    kiln_tensor *factors = kiln_onnx_unsqueezed(weights_on(node->device, dtype, shape, weights),
                                                axis, kiln_tensor_shape(x).rank - 1 - axis);
    return kiln_sum(kiln_mul(samples, factors), KILN_AXES(axis + 1), false);
}

static kiln_tensor *resize_along(onnx_node *node, const resize_options *options,
                                 const resize_axis *along, kiln_tensor *x) {
    double radius = (options->mode == CUBIC ? 2 : 1) * filter_stretch(options, along);
    double reach = options->mode == NEAREST ? 1 : 2 * ceil(radius);
    if (!(reach * (double)along->to <= MOST_TAPS))
        return ONNX_FAIL(node, KILN_E_LIMIT, "an axis may take 2^24 samples");
    int64_t taps = (int64_t)reach, count = along->to * taps;
    int64_t *indices = kiln_allocate((size_t)count, sizeof *indices + sizeof(double));
    if (!indices) return NULL;
    double *weights = (double *)(indices + count);
    for (int64_t i = 0; i < along->to; i++)
        fill_taps(options, along, source_coordinate(options, along, (double)i), taps,
                  indices + i * taps, weights + i * taps);
    x = sample(node, options, along, x, KILN_SHAPE(along->to, taps), indices, weights);
    free(indices);
    return x;
}

/* Puts the extrapolation value where a crop reaches outside the input. */
static kiln_tensor *extrapolate(onnx_node *node, const resize_options *options,
                                const resize_axis *along, kiln_tensor *y, kiln_tensor *value) {
    bool *is_inside = y ? kiln_allocate((size_t)along->to, sizeof *is_inside) : NULL;
    if (!is_inside) return NULL;
    for (int64_t i = 0; i < along->to; i++) {
        double x = source_coordinate(options, along, (double)i);
        is_inside[i] = x >= 0 && x <= (double)along->from - 1;
    }
    kiln_tensor *mask = kiln_from_data(node->device, KILN_BOOL, KILN_SHAPE(along->to), is_inside,
                                       (size_t)along->to);
    free(is_inside);
    return kiln_where(kiln_onnx_unsqueezed(mask, 0, kiln_tensor_shape(y).rank - 1 - along->axis), y,
                      value);
}

/* Integers are rounded, and saturate, since a cubic filter overshoots. */
static kiln_tensor *rounded_to(kiln_tensor *y, kiln_dtype dtype) {
    if (y && kiln_tensor_dtype(y) != dtype && kiln_dtype_is_integer(dtype))
        y = kiln_clip(kiln_round(y), kiln_onnx_type_limit(dtype, false),
                      kiln_onnx_type_limit(dtype, true));
    return kiln_astype(y, dtype);
}

static bool is_cropped(const resize_axis *along) {
    return along->crop_start != 0 || along->crop_end != 1;
}

static kiln_tensor *resize_all(onnx_node *node, const resize_options *options,
                               const resize_axis *axes, int count) {
    kiln_tensor *x = kiln_onnx_input(node, 0), *y = x;
    if (!x) return NULL;
    kiln_dtype dtype = kiln_tensor_dtype(x);
    kiln_shape shape = kiln_tensor_shape(x);
    bool changes = false;
    for (int i = 0; i < count; i++) {
        shape.dims[axes[i].axis] = axes[i].to;
        changes |= axes[i].to != axes[i].from || is_cropped(&axes[i]);
    }
    if (!changes) return x; /* even for a scale such as 1.05, as in onnxruntime and PyTorch */
    if (kiln_io_extent(&shape, 1) <= 0) return kiln_zeros(node->device, dtype, shape);
    /* The last axis needs a gather for each element, so it is resized while the image is small. */
    bool grows = kiln_shape_size(&shape) > kiln_tensor_size(x);
    for (int i = 0; i < count && y; i++) {
        const resize_axis *along = &axes[grows ? count - 1 - i : i];
        /* With antialiasing, both of those leave each axis alone that keeps its size. */
        bool is_kept = options->antialias ? along->to == along->from : scale_of(along) == 1;
        if (!is_kept || is_cropped(along)) y = resize_along(node, options, along, y);
    }
    y = rounded_to(y, dtype);
    for (int i = 0; i < count; i++)
        if (is_cropped(&axes[i]))
            y = extrapolate(node, options, &axes[i], y,
                            rounded_to(kiln_full(node->device, KILN_F32, KILN_SCALAR_SHAPE,
                                                 options->extrapolation),
                                       dtype));
    return y;
}

/* The product is in float32, as in onnxruntime: 10 * 0.7f is 7, and not 6.9999999. */
static void set_scale(onnx_node *node, resize_axis *along, double scale) {
    double size = (float)(scale * (double)along->from);
    if (!(scale > 0 && size <= 0x1p40))
        (void)ONNX_FAIL(node, KILN_E_SHAPE, "a scale is not positive, or is too large");
    along->numerator = scale, along->denominator = 1, along->has_given_scale = true;
    along->to = node->has_failed || scale == 1 ? along->from : (int64_t)size;
}

static void set_sizes(onnx_node *node, resize_axis *axes, onnx_list sizes) {
    enum { STRETCH, NOT_LARGER, NOT_SMALLER };
    int policy =
        kiln_onnx_choice(node, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
    resize_axis chosen = {0};
    for (int i = 0; i < sizes.count; i++) {
        resize_axis *along = &axes[i];
        along->to = sizes.at[i];
        if (along->to < 0 || along->to > (along->from ? (int64_t)1 << 40 : 0))
            (void)ONNX_FAIL(node, KILN_E_SHAPE, "cannot resize axis %d from %lld to %lld",
                            along->axis, (long long)along->from, (long long)along->to);
        along->numerator = along->from ? (double)along->to : 1;
        along->denominator = along->from ? (double)along->from : 1;
        if (i == 0 || (scale_of(along) < scale_of(&chosen)) == (policy == NOT_LARGER))
            chosen = *along;
    }
    for (int i = 0; i < sizes.count && policy != STRETCH; i++) {
        axes[i].numerator = chosen.numerator, axes[i].denominator = chosen.denominator;
        axes[i].to = (int64_t)fmin(
            round((double)axes[i].from * chosen.numerator / chosen.denominator), 0x1p60);
    }
}

/* Fills in each listed axis with its present size. An empty list means all axes. */
static int start_axes(onnx_node *node, onnx_list list, resize_axis *axes) {
    kiln_shape shape = kiln_onnx_input_shape(node, 0);
    kiln_axes listed =
        list.count ? kiln_onnx_axes(node, list, shape.rank) : kiln_onnx_axis_range(0, shape.rank);
    for (int i = 0; i < listed.count; i++) {
        axes[i] = (resize_axis){listed.axes[i], shape.dims[listed.axes[i]], .crop_end = 1};
        for (int k = 0; k < i; k++)
            if (axes[k].axis == axes[i].axis)
                (void)ONNX_FAIL(node, KILN_E_AXIS, "axis %d is repeated", axes[i].axis);
    }
    return listed.count;
}

/* Upsample, and Resize of opset 10. The scales are an attribute before opset 9. */
static kiln_tensor *upsample(onnx_node *node) {
    resize_options options = {kiln_onnx_choice(node, "mode", "nearest linear"), ASYMMETRIC,
                              BY_SCALE};
    resize_axis axes[KILN_MAX_RANK];
    double scales[KILN_MAX_RANK] = {0};
    int count = start_axes(node, (onnx_list){0}, axes);
    const onnx_attribute *listed = kiln_onnx_find_attribute(node->step->proto, "scales");
    size_t given = listed ? listed->n_floats
                          : (size_t)kiln_onnx_read(node, 1, KILN_F64, scales, KILN_MAX_RANK);
    if (given != (size_t)count)
        return ONNX_FAIL(node, KILN_E_SHAPE, "it needs a scale for each of %d axes", count);
    for (int i = 0; i < count; i++)
        set_scale(node, &axes[i], listed ? listed->floats[i] : scales[i]);
    return resize_all(node, &options, axes, count);
}

static kiln_tensor *resize(onnx_node *node) {
    enum { ROI = 1, SCALES, SIZES };
    if (node->opset < 11) return upsample(node);
    resize_options options = {
        kiln_onnx_choice(node, "mode", "nearest linear cubic"),
        kiln_onnx_choice(node, "coordinate_transformation_mode",
                         "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners "
                         "asymmetric tf_crop_and_resize tf_half_pixel_for_nn"),
        kiln_onnx_choice(node, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil"),
        kiln_onnx_integer(node, "antialias", 0),
        kiln_onnx_integer(node, "exclude_outside", 0),
        kiln_onnx_real(node, "cubic_coeff_a", -0.75),
        kiln_onnx_real(node, "extrapolation_value", 0)};
    resize_axis axes[KILN_MAX_RANK];
    double scales[KILN_MAX_RANK] = {0}, roi[2 * KILN_MAX_RANK] = {0};
    int count = start_axes(node, kiln_onnx_list(node, "axes"), axes);
    bool crops = options.transformation == CROP && kiln_onnx_has_input(node, ROI);
    if (crops && kiln_onnx_read(node, ROI, KILN_F64, roi, KILN_LENGTH(roi)) != 2 * count)
        return ONNX_FAIL(node, KILN_E_SHAPE, "a crop needs two bounds for each axis");
    for (int i = 0; i < count && crops; i++)
        axes[i].crop_start = roi[i], axes[i].crop_end = roi[count + i];
    onnx_list sizes = kiln_onnx_input_list(node, SIZES);
    int given =
        sizes.count ? sizes.count : kiln_onnx_read(node, SCALES, KILN_F64, scales, KILN_MAX_RANK);
    if (given != count)
        return ONNX_FAIL(node, KILN_E_SHAPE, "it needs a scale or a size for each of %d axes",
                         count);
    set_sizes(node, axes, sizes);
    for (int i = 0; i < count && !sizes.count; i++) set_scale(node, &axes[i], scales[i]);
    return resize_all(node, &options, axes, count);
}

/* clang-format off */
const onnx_operator kiln_onnx_resize[] = {
    {"Resize", 10, 1, resize, .reads = ONNX_INPUTS_FROM(1)},
    {"Upsample", 7, 1, upsample, .reads = ONNX_INPUTS_FROM(1)},
    {0},
};
/* clang-format on */
