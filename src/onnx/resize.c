/* Resize, one axis at a time, from tables of places and weights that the host works out. */
#include "onnx/node.h"

#include <math.h>
#include <stdlib.h>

enum { NEAREST, LINEAR, CUBIC };
enum { HALF_PIXEL, SYMMETRIC, PYTORCH, ALIGN_CORNERS, ASYMMETRIC, CROP };
enum { LONGEST = 1 << 24 };

typedef struct resizing {
    int mode, coordinates, rounding;
    bool antialiases, excludes_outside;
    double sharpness, outside;
    int64_t from, to; /* of the axis in hand */
    double scale, region[2];
} resizing;

static double source_place(const resizing *r, double x) {
    double last = (double)r->from - 1, length = r->scale * (double)r->from,
           centred = (x + 0.5) / r->scale - 0.5;
    switch (r->coordinates) {
    case SYMMETRIC: return centred + (double)r->from / 2 * (1 - (double)r->to / length);
    case PYTORCH: return length > 1 ? centred : 0;
    case ALIGN_CORNERS: return r->to > 1 ? x * last / (double)(r->to - 1) : 0;
    case ASYMMETRIC: return x / r->scale;
    case CROP:
        return last * (r->region[0] +
                       (r->region[1] - r->region[0]) * (length > 1 ? x / (length - 1) : 0.5));
    default: return centred;
    }
}

static double filter(const resizing *r, double distance) {
    double d = fabs(distance), a = r->sharpness;
    if (r->mode == LINEAR) return fmax(1 - d, 0);
    return d <= 1  ? ((a + 2) * d - (a + 3)) * d * d + 1
           : d < 2 ? a * (((d - 5) * d + 8) * d - 4)
                   : 0;
}

static double width_of(const resizing *r) {
    return r->antialiases && r->scale < 1 ? 1 / r->scale : 1;
}

/* All weights are zero for a place that a crop puts outside. */
static void fill_taps(const resizing *r, double place, int64_t taps, int64_t *places,
                      double *weights) {
    const double nearest[] = {ceil(place - 0.5), floor(place + 0.5), floor(place), ceil(place)};
    double last = (double)r->from - 1,
           first = r->mode == NEAREST ? nearest[r->rounding] : floor(place) + 1 - (double)taps / 2,
           total = 0;
    for (int64_t t = 0; t < taps; t++) {
        double at = first + (double)t;
        places[t] = (int64_t)fmin(fmax(at, 0), last);
        total += weights[t] = r->mode == NEAREST ? 1
                              : r->excludes_outside && (at < 0 || at > last)
                                  ? 0
                                  : filter(r, (at - place) / width_of(r));
    }
    bool is_outside = r->coordinates == CROP && (place < 0 || place > last);
    for (int64_t t = 0; t < taps; t++)
        weights[t] = is_outside || total == 0 ? 0 : weights[t] / total;
}

static kiln_tensor *resized_along(onnx_node *node, const resizing *r, kiln_tensor *x, int axis) {
    double reach = r->mode == NEAREST ? 1 : 2 * ceil(r->mode * width_of(r));
    if (!(reach * (double)r->to <= LONGEST))
        return ONNX_FAIL(node, KILN_E_LIMIT, "an axis may take 2^24 samples");
    kiln_shape shape = KILN_SHAPE(r->to, (int64_t)reach);
    size_t count = (size_t)(r->to * shape.dims[1]);
    int64_t *places = kiln_allocate(count, sizeof *places + sizeof(double));
    if (!places) return NULL;
    double *weights = (double *)(places + count);
    for (int64_t i = 0; i < r->to; i++)
        fill_taps(r, source_place(r, (double)i), shape.dims[1], places + i * shape.dims[1],
                  weights + i * shape.dims[1]);
    kiln_tensor *samples = kiln_take(
        x, kiln_from_data(node->device, KILN_I64, shape, places, count * sizeof *places), axis);
    kiln_tensor *shares = kiln_astype(
        kiln_from_data(node->run->model->host, KILN_F64, shape, weights, count * sizeof *weights),
        kiln_tensor_dtype(x) == KILN_F64 ? KILN_F64 : KILN_F32);
    free(places);
    if (r->mode == NEAREST && r->coordinates != CROP)
        return kiln_squeeze(samples, KILN_AXES(axis + 1));
    shares = kiln_to(shares, node->device);
    shares = kiln_realize(shares) == KILN_OK
                 ? kiln_onnx_unsqueezed(shares, axis, kiln_tensor_shape(x).rank - 1 - axis)
                 : NULL;
    kiln_tensor *sums = kiln_sum(kiln_mul(samples, shares), KILN_AXES(axis + 1), false);
    return r->coordinates == CROP ? kiln_where(kiln_any(shares, KILN_AXES(axis + 1), false), sums,
                                               kiln_scalar(r->outside))
                                  : sums;
}

/* Gives the new sizes, and fills in any scales that are not given. */
static onnx_list plan_sizes(onnx_node *node, kiln_axes axes, double *scales) {
    enum { STRETCH, NOT_LARGER };
    kiln_shape shape = kiln_onnx_input_shape(node, 0);
    onnx_list sizes = kiln_onnx_input_list(node, 3);
    int policy =
        kiln_onnx_choice(node, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
    if ((sizes.count ? sizes.count : kiln_onnx_read(node, 2, KILN_F64, scales, KILN_MAX_RANK)) !=
        axes.count)
        (void)ONNX_FAIL(node, KILN_E_SHAPE, "it needs a scale or a size for each of %d axes",
                        axes.count);
    double common = policy == NOT_LARGER ? INFINITY : 0;
    for (int i = 0; i < axes.count && sizes.count; i++)
        common = (policy == NOT_LARGER ? fmin : fmax)(
            common, scales[i] = (double)sizes.at[i] / (double)shape.dims[axes.axes[i]]);
    for (int i = 0; i < axes.count; i++) {
        if (sizes.count && policy != STRETCH) scales[i] = common;
        double size = scales[i] * (double)shape.dims[axes.axes[i]];
        if (!(scales[i] > 0 && size <= 0x1p40))
            (void)ONNX_FAIL(node, KILN_E_SHAPE, "a scale or a size is out of range");
        if (!node->has_failed && (!sizes.count || policy != STRETCH))
            sizes.at[i] = (int64_t)(size + (sizes.count ? 0.5 : 0));
    }
    return sizes;
}

static kiln_tensor *resize(onnx_node *node) {
    resizing r = {
        kiln_onnx_choice(node, "mode", "nearest linear cubic"),
        kiln_onnx_choice(node, "coordinate_transformation_mode",
                         "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners "
                         "asymmetric tf_crop_and_resize"),
        kiln_onnx_choice(node, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil"),
        kiln_onnx_integer(node, "antialias", 0),
        kiln_onnx_integer(node, "exclude_outside", 0),
        kiln_onnx_real(node, "cubic_coeff_a", -0.75),
        kiln_onnx_real(node, "extrapolation_value", 0)};
    kiln_shape shape = kiln_onnx_input_shape(node, 0);
    kiln_axes axes = kiln_onnx_axes(node, kiln_onnx_list(node, "axes"), shape.rank);
    if (!axes.count) axes = kiln_onnx_axis_range(0, shape.rank);
    double scales[KILN_MAX_RANK] = {0}, region[2 * KILN_MAX_RANK] = {0};
    if (r.coordinates == CROP &&
        kiln_onnx_read(node, 1, KILN_F64, region, KILN_LENGTH(region)) != 2 * axes.count)
        return ONNX_FAIL(node, KILN_E_SHAPE, "a crop needs two bounds for each axis");
    onnx_list sizes = plan_sizes(node, axes, scales);
    kiln_tensor *x = kiln_onnx_input(node, 0), *y = x;
    for (int i = 0; i < axes.count && y; i++) {
        r.from = shape.dims[axes.axes[i]], r.to = sizes.at[i], r.scale = scales[i],
        r.region[0] = region[i], r.region[1] = region[axes.count + i];
        if (r.scale != 1 || (r.coordinates == CROP && (r.region[0] != 0 || r.region[1] != 1)))
            y = resized_along(node, &r, y, axes.axes[i]);
    }
    return y ? kiln_astype(kiln_tensor_dtype(x) < KILN_F16 ? kiln_round(y) : y,
                           kiln_tensor_dtype(x))
             : NULL;
}

/* clang-format off */
const onnx_operator kiln_onnx_resize[] = {
    {"Resize", 11, 1, resize},
    {0},
};
/* clang-format on */
