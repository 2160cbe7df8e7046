/* Operators that interpolate at computed coordinates. Each axis gives a few taps for each point,
 * and their combinations are gathered and summed. */
#include "onnx/operators/windows.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_SAMPLED_AXES = 4, MOST_SAMPLES_PER_BIN = 1 << 12 };

/* Both are [..., taps]. Positions are whole floats, and one outside the input counts for nothing.
 */
typedef struct taps {
    kiln_tensor *positions, *weights;
} taps;

static kiln_tensor *counted(const onnx_node *node, kiln_tensor *like, int64_t first,
                            int64_t count) {
    return like ? kiln_arange_int(node->device, kiln_tensor_dtype(like), first, first + count, 1)
                : NULL;
}

static kiln_tensor *times_plus(kiln_tensor *x, double factor, double term) {
    return kiln_add(kiln_mul(x, kiln_scalar(factor)), kiln_scalar(term));
}

static taps linear_taps(const onnx_node *node, kiln_tensor *at) {
    at = kiln_unsqueeze(at, -1);
    kiln_tensor *positions = kiln_add(kiln_floor(at), counted(node, at, 0, 2));
    return (taps){positions, kiln_sub(kiln_scalar(1), kiln_abs(kiln_sub(at, positions)))};
}

/* Keys' kernel, with a = -0.75. */
static taps cubic_taps(const onnx_node *node, kiln_tensor *at) {
    const double a = -0.75;
    at = kiln_unsqueeze(at, -1);
    kiln_tensor *positions = kiln_add(kiln_floor(at), counted(node, at, -1, 4));
    kiln_tensor *d = kiln_abs(kiln_sub(at, positions));
    kiln_tensor *near =
        kiln_add(kiln_mul(times_plus(d, a + 2, -a - 3), kiln_square(d)), kiln_scalar(1));
    kiln_tensor *far = kiln_add(kiln_mul(times_plus(d, a, -5 * a), d), kiln_scalar(8 * a));
    far = kiln_sub(kiln_mul(far, d), kiln_scalar(4 * a));
    return (taps){positions, kiln_where(kiln_less_equal(d, kiln_scalar(1)), near, far)};
}

/* x is [N, C, sizes...], and `images` has an item of its batch for each point. Gives [points...,
 * taps, C], with each tap already weighted. */
static kiln_tensor *weighted_taps(kiln_tensor *x, kiln_tensor *images, const taps *along) {
    kiln_shape shape = kiln_tensor_shape(x);
    if (!x) return NULL;
    kiln_tensor *rows = NULL, *weights = NULL;
    for (int i = 0; i < shape.rank - 2; i++) {
        kiln_tensor *at = along[i].positions, *size = kiln_scalar_int(shape.dims[2 + i]);
        kiln_tensor *is_inside =
            kiln_logical_and(kiln_greater_equal(at, kiln_scalar(0)), kiln_less(at, size));
        kiln_tensor *row = kiln_astype(kiln_where(is_inside, at, kiln_scalar(0)), KILN_I32),
                    *weight = kiln_where(is_inside, along[i].weights, kiln_scalar(0));
        if (i) {
            row = kiln_add(kiln_mul(kiln_unsqueeze(rows, -1), size), kiln_unsqueeze(row, -2));
            weight = kiln_mul(kiln_unsqueeze(weights, -1), kiln_unsqueeze(weight, -2));
            if (!row || !weight) return NULL;
            row = kiln_onnx_merge_axes(row, kiln_tensor_shape(row).rank - 2);
            weight = kiln_onnx_merge_axes(weight, kiln_tensor_shape(weight).rank - 2);
        }
        rows = row, weights = weight;
    }
    int64_t plane = kiln_onnx_product(&shape, 2, shape.rank);
    kiln_subscript key[] = {
        {KILN_SUBSCRIPT_TENSOR, .tensor = kiln_unsqueeze(images, -1)},
        {KILN_SUBSCRIPT_TENSOR,
         .tensor = kiln_clip(rows, kiln_scalar_int(0), kiln_scalar_int(plane - 1))}};
    x = kiln_swap_axes(kiln_reshape(x, KILN_SHAPE(shape.dims[0], shape.dims[1], plane)), 1, 2);
    weights = kiln_unsqueeze(weights, -1);
    return kiln_where(kiln_equal(weights, kiln_scalar(0)), kiln_scalar(0),
                      kiln_mul(kiln_get_item(x, key, 2), weights));
}

enum { ZEROS, BORDER, REFLECTION };

static kiln_tensor *brought_inside(kiln_tensor *at, int64_t size, int padding, bool aligns) {
    if (padding == ZEROS) return at;
    double low = aligns ? 0 : -0.5, span = (double)size - aligns;
    if (padding == REFLECTION && span > 0) {
        at = kiln_remainder(kiln_abs(kiln_sub(at, kiln_scalar(low))), kiln_scalar(2 * span));
        at = kiln_add(kiln_minimum(at, kiln_sub(kiln_scalar(2 * span), at)), kiln_scalar(low));
    }
    return kiln_clip(at, kiln_scalar(0), kiln_scalar((double)size - 1));
}

static kiln_tensor *grid_sample(onnx_node *node) {
    enum { LINEAR, CUBIC, NEAREST };
    int mode = kiln_onnx_choice(node, "mode", "linear cubic nearest bilinear bicubic") % 3,
        padding = kiln_onnx_choice(node, "padding_mode", "zeros border reflection");
    bool aligns = kiln_onnx_integer(node, "align_corners", 0);
    kiln_shape x = kiln_onnx_input_shape(node, 0), g = kiln_onnx_ranked(node, 1, x.rank);
    int count = x.rank - 2;
    if (count < 1 || count > MOST_SAMPLED_AXES || g.dims[count + 1] != count ||
        g.dims[0] != x.dims[0])
        return ONNX_FAIL(node, KILN_E_SHAPE,
                         "a grid of shape %s cannot sample a tensor of shape %s",
                         kiln_shape_text(&g).chars, kiln_shape_text(&x).chars);
    taps along[MOST_SAMPLED_AXES];
    for (int i = 0; i < count; i++) {
        int64_t size = x.dims[2 + i];
        kiln_tensor *at = kiln_add(
            kiln_onnx_select(kiln_onnx_wide_input(node, 1), -1, count - 1 - i), kiln_scalar(1));
        at = aligns ? kiln_mul(at, kiln_scalar((double)(size - 1) / 2))
                    : times_plus(at, (double)size / 2, -0.5);
        if (mode != CUBIC) at = brought_inside(at, size, padding, aligns);
        along[i] = mode == CUBIC    ? cubic_taps(node, at)
                   : mode == LINEAR ? linear_taps(node, at)
                                    : (taps){kiln_unsqueeze(kiln_round(at), -1), kiln_scalar(1)};
        if (mode == CUBIC)
            along[i].positions = brought_inside(along[i].positions, size, padding, aligns);
    }
    kiln_tensor *terms = weighted_taps(kiln_onnx_wide_input(node, 0),
                                       kiln_onnx_iota(node, x.dims[0], 0, count + 1), along);
    return kiln_onnx_like_input(node, 0,
                                kiln_move_axis(kiln_sum(terms, KILN_AXES(-2), false), -1, 1));
}

static kiln_tensor *affine_grid(onnx_node *node) {
    onnx_list size = kiln_onnx_input_list(node, 1);
    int count = size.count - 2;
    if (count != 2 && count != 3)
        return ONNX_FAIL(node, KILN_E_SHAPE, "it needs four or five sizes");
    bool aligns = kiln_onnx_integer(node, "align_corners", 0);
    kiln_tensor *theta = kiln_onnx_wide_input(node, 0);
    for (int i = 0; i < count; i++) theta = kiln_unsqueeze(theta, 1);
    kiln_tensor *grid = kiln_onnx_select(theta, -1, count);
    for (int i = 0; i < count && grid; i++) {
        int64_t points = size.at[2 + i];
        double edge = aligns || points < 1 ? 1 : 1 - 1 / (double)points;
        kiln_tensor *line =
            kiln_linspace(node->device, kiln_tensor_dtype(theta), -edge, edge, points, true);
        grid = kiln_add(grid, kiln_mul(kiln_onnx_unsqueezed(line, 0, count - i),
                                       kiln_onnx_select(theta, -1, count - 1 - i)));
    }
    return kiln_onnx_like_input(node, 0, grid);
}

/* One axis of RoiAlign, over [regions, bins down, bins across, samples down, samples across]. */
typedef struct region_axis {
    int64_t bins, size, most_samples;
    kiln_tensor *samples;   /* in each bin of each region */
    kiln_tensor *is_sample; /* rather than one that only a larger region has */
    taps taps;
} region_axis;

static void sample_regions(onnx_node *node, int axis, region_axis *self) {
    double scale = kiln_onnx_real(node, "spatial_scale", 1);
    bool is_shifted = node->opset >= 16 && !kiln_onnx_choice(node, "coordinate_transformation_mode",
                                                             "half_pixel output_half_pixel");
    kiln_tensor *regions = times_plus(kiln_onnx_wide_input(node, 1), scale, is_shifted ? -0.5 : 0);
    kiln_tensor *start = kiln_onnx_unsqueezed(kiln_onnx_select(regions, 1, 1 - axis), 0, 4);
    kiln_tensor *length =
        kiln_sub(kiln_onnx_unsqueezed(kiln_onnx_select(regions, 1, 3 - axis), 0, 4), start);
    if (!is_shifted) length = kiln_maximum(length, kiln_scalar(1));
    kiln_tensor *bin = kiln_div(length, kiln_scalar((double)self->bins));
    self->most_samples = kiln_onnx_bounded(node, "sampling_ratio", 0, 0, MOST_SAMPLES_PER_BIN);
    self->samples = self->most_samples
                        ? kiln_full(node->device, kiln_tensor_dtype(bin), kiln_tensor_shape(bin),
                                    (double)self->most_samples)
                        : kiln_ceil(bin);
    /* Without a ratio the largest region decides, which the host has to see. */
    float *corners = self->most_samples ? NULL : kiln_onnx_read_all(node, 1, KILN_F32);
    for (int64_t i = 0; corners && i < kiln_tensor_size(regions); i += 4) {
        double samples =
            (corners[i + 3 - axis] - corners[i + 1 - axis]) * scale / (double)self->bins;
        if (samples > MOST_SAMPLES_PER_BIN)
            (void)ONNX_FAIL(node, KILN_E_LIMIT, "a bin may span at most %d pixels",
                            MOST_SAMPLES_PER_BIN);
        else if (samples > 0)
            self->most_samples = kiln_most(self->most_samples, (int64_t)(samples + 1.001));
    }
    free(corners);
    kiln_tensor *sample =
        kiln_onnx_unsqueezed(counted(node, bin, 0, kiln_most(self->most_samples, 1)), 0, 1 - axis);
    kiln_tensor *at = kiln_add(
        kiln_add(
            start,
            kiln_mul(kiln_onnx_unsqueezed(counted(node, bin, 0, self->bins), 0, 3 - axis), bin)),
        kiln_div(kiln_mul(kiln_add(sample, kiln_scalar(0.5)), bin),
                 kiln_maximum(self->samples, kiln_scalar(1))));
    self->is_sample = kiln_less(sample, self->samples);
    kiln_tensor *counts = kiln_logical_and(
        self->is_sample, kiln_logical_and(kiln_greater_equal(at, kiln_scalar(-1)),
                                          kiln_less_equal(at, kiln_scalar_int(self->size))));
    self->taps = linear_taps(node, brought_inside(at, self->size, BORDER, false));
    self->taps.weights = kiln_where(kiln_unsqueeze(counts, -1), self->taps.weights, kiln_scalar(0));
}

static kiln_tensor *roi_align(onnx_node *node) {
    static const char *const names[] = {"output_height", "output_width"};
    kiln_shape x = kiln_onnx_ranked(node, 0, 4), regions = kiln_onnx_ranked(node, 1, 2);
    if (regions.dims[1] != 4 || kiln_onnx_ranked(node, 2, 1).dims[0] != regions.dims[0])
        return ONNX_FAIL(node, KILN_E_SHAPE, "each region needs four numbers and an index");
    region_axis axes[2];
    for (int i = 0; i < 2; i++) {
        axes[i] = (region_axis){kiln_onnx_bounded(node, names[i], 1, 1, INT32_MAX), x.dims[2 + i]};
        sample_regions(node, i, &axes[i]);
    }
    kiln_tensor *terms = weighted_taps(kiln_onnx_wide_input(node, 0),
                                       kiln_onnx_unsqueezed(kiln_onnx_input(node, 2), 0, 4),
                                       (taps[]){axes[0].taps, axes[1].taps});
    kiln_tensor *is_sample = kiln_onnx_unsqueezed(
                    kiln_logical_and(axes[0].is_sample, axes[1].is_sample), 0, 2),
                *count = kiln_maximum(kiln_mul(axes[0].samples, axes[1].samples), kiln_scalar(1)),
                *y;
    if (kiln_onnx_choice(node, "mode", "avg max")) {
        y = kiln_max(kiln_where(is_sample, terms, kiln_scalar(-INFINITY)), KILN_AXES(3, 4, 5),
                     false);
        y = kiln_where(kiln_equal(y, kiln_scalar(-INFINITY)), kiln_scalar(0), y);
    } else {
        y = kiln_div(kiln_sum(terms, KILN_AXES(3, 4, 5), false), kiln_squeeze(count, KILN_AXES(4)));
    }
    return kiln_onnx_like_input(node, 0, kiln_move_axis(y, -1, 1));
}

/* Each group of offsets is sampled as an image of its own, at [images, kernel taps, outputs]. */
static kiln_tensor *deformable_convolution(onnx_node *node) {
    enum { OFFSETS = 2, BIAS, MASK };
    onnx_window all = kiln_onnx_window(node);
    kiln_shape x = kiln_onnx_input_shape(node, 0), w = kiln_onnx_input_shape(node, 1),
               y = kiln_onnx_ranked(node, OFFSETS, x.rank);
    int64_t sets = kiln_onnx_bounded(node, "offset_group", 1, 1, kiln_most(x.dims[1], 1)),
            groups = kiln_onnx_integer(node, "group", 1);
    if (node->has_failed) return NULL;
    int64_t images = x.dims[0] * sets, kernel = kiln_onnx_product(&w, 2, w.rank),
            outputs = kiln_onnx_product(&y, 2, y.rank);
    kiln_tensor *offsets = kiln_reshape(kiln_onnx_wide_input(node, OFFSETS),
                                        KILN_SHAPE(images, kernel, all.count, outputs));
    taps along[ONNX_MOST_SPATIAL];
    for (int i = 0; i < all.count; i++) {
        const onnx_window_axis *s = &all.along[i];
        kiln_tensor *tap =
            kiln_remainder(kiln_floor_div(kiln_onnx_iota(node, kernel, 0, 2),
                                          kiln_scalar_int(kiln_onnx_product(&w, 3 + i, w.rank))),
                           kiln_scalar_int(s->kernel));
        kiln_tensor *output =
            kiln_remainder(kiln_floor_div(kiln_onnx_iota(node, outputs, 1, 2),
                                          kiln_scalar_int(kiln_onnx_product(&y, 3 + i, y.rank))),
                           kiln_scalar_int(y.dims[2 + i]));
        kiln_tensor *at = kiln_add(
            kiln_mul(tap, kiln_scalar_int(s->dilation)),
            kiln_sub(kiln_mul(output, kiln_scalar_int(s->stride)), kiln_scalar_int(s->before)));
        along[i] = linear_taps(node, offsets ? kiln_add(kiln_astype(at, kiln_tensor_dtype(offsets)),
                                                        kiln_onnx_select(offsets, 2, i))
                                             : NULL);
    }
    kiln_tensor *split =
        kiln_onnx_merge_axes(kiln_onnx_split_axis(kiln_onnx_wide_input(node, 0), 1, sets), 0);
    kiln_tensor *samples = kiln_sum(weighted_taps(split, kiln_onnx_iota(node, images, 0, 3), along),
                                    KILN_AXES(3), false);
    if (kiln_onnx_has_input(node, MASK))
        samples = kiln_mul(samples, kiln_reshape(kiln_onnx_input(node, MASK),
                                                 KILN_SHAPE(images, kernel, outputs, 1)));
    samples = kiln_reshape(kiln_move_axis(samples, 3, 1),
                           KILN_SHAPE(x.dims[0], x.dims[1], kernel, outputs));
    kiln_tensor *operands[] = {
        kiln_onnx_split_axis(samples, 1, groups),
        kiln_onnx_split_axis(
            kiln_reshape(kiln_onnx_input(node, 1), KILN_SHAPE(w.dims[0], w.dims[1], kernel)), 0,
            groups)};
    y.dims[1] = w.dims[0];
    kiln_tensor *sums = kiln_reshape(kiln_einsum("ngckp,gock->ngop", operands, 2), y);
    if (kiln_onnx_has_input(node, BIAS))
        sums = kiln_add(sums, kiln_onnx_unsqueezed(kiln_onnx_input(node, BIAS), 0, all.count));
    return kiln_onnx_like_input(node, 0, sums);
}

/* clang-format off */
const onnx_operator kiln_onnx_sampling[] = {
    {"AffineGrid", 20, 2, affine_grid, .reads = ONNX_INPUT(1)},
    {"DeformConv", 19, 3, deformable_convolution, .traits = ONNX_HEAVY},
    {"GridSample", 16, 2, grid_sample, .traits = ONNX_HEAVY},
    {"RoiAlign", 10, 3, roi_align, .reads = ONNX_INPUT(1), .traits = ONNX_HEAVY | ONNX_SELECTS},
    {"com.microsoft.GridSample", 1, 2, grid_sample, .traits = ONNX_HEAVY},
    {0},
};
/* clang-format on */
