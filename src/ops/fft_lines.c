/* Choosing how to transform a length: in one pass or several if its factors are small, and
 * otherwise as a convolution. */
#include "ops/fft_lines.h"

#include <kiln/views.h>

#include "ops/fft_tables.h"

#include <math.h>

kiln_tensor *kiln_resized(kiln_tensor *x, int axis, int64_t length) {
    if (!x || length <= x->shape.dims[axis]) return kiln_narrowed(x, axis, 0, length);
    int64_t before[KILN_MAX_RANK] = {0}, after[KILN_MAX_RANK] = {0};
    after[axis] = length - x->shape.dims[axis];
    return kiln_padded(x, before, after, 0);
}

static bool is_smooth(int64_t length) {
    for (int64_t factor = 2; factor <= KILN_LARGEST_FFT_PRIME; factor++)
        while (length % factor == 0) length /= factor;
    return length == 1;
}

/* The longest pass whose lines are rows; or columns, of which a GPU needs several side by side. */
static int64_t longest_pass(const kiln_tensor *x, bool of_columns) {
    enum { ON_CPU = 4096, ON_GPU = 8192, GPU_COLUMNS = 8 };
    const kiln_target *target = &x->device->target;
    if (!kiln_target_is_gpu(target)) return ON_CPU;
    int64_t bytes = (int64_t)kiln_dtype_size(kiln_part_type(x->dtype));
    int64_t longest =
        kiln_least(ON_GPU * 4 / bytes,
                   kiln_power_of_two_above((int64_t)target->shared_bytes / (3 * bytes) + 1) / 2);
    return of_columns ? longest / (GPU_COLUMNS * 4 / bytes) : longest;
}

/* Into `count` lengths, as nearly equal as its divisors allow. False if one would be too long. */
static bool split(int64_t length, int count, int64_t longest, int64_t *lengths) {
    if (count == 1) return (*lengths = length) <= longest;
    for (*lengths = (int64_t)ceil(pow((double)length, 1.0 / count) - 1e-6); *lengths <= longest;
         ++*lengths)
        if (length % *lengths == 0 && split(length / *lengths, count - 1, *lengths, lengths + 1))
            return true;
    return false;
}

/* A CPU's vectors run across lines. A few long ones would leave them empty, so those get two
 * passes. */
static bool has_too_few_lines(const kiln_tensor *x, int64_t length) {
    enum { FEWEST_LINES = 3, SHORTEST_SPLIT = 1024 };
    return x->device->target.language == KILN_LANGUAGE_C && length >= SHORTEST_SPLIT &&
           kiln_tensor_size(x) < FEWEST_LINES * length;
}

static kiln_fft_plan plan_for(const kiln_tensor *z, int axis) {
    int64_t length = z->shape.dims[axis];
    kiln_fft_plan plan = {.pass_count = 1, .lengths = {length}};
    if (length <= longest_pass(z, kiln_stride_of(&z->shape, axis) > 1) &&
        !has_too_few_lines(z, length))
        return plan;
    do plan.pass_count++;
    while (plan.pass_count < KILN_MOST_FFT_PASSES &&
           !split(length, (int)plan.pass_count, longest_pass(z, true), plan.lengths));
    return plan;
}

static kiln_tensor *planned(kiln_tensor *x, kiln_fft_node node) {
    kiln_dtype dtype = kiln_complex_type(kiln_part_type(x->dtype));
    return kiln_graph_fft(
        x, kiln_fft_table(kiln_make_twiddles, x->device, dtype, &node.plan, sizeof node.plan),
        &node);
}

/* For Bluestein's convolution: a power of two, or one and a half times that, so few lengths
 * compile. */
static int64_t padded_length(int64_t length) {
    int64_t power = kiln_power_of_two_above(2 * length - 1);
    return power / 4 * 3 >= 2 * length - 1 ? power / 4 * 3 : power;
}

/* On a CPU, one kernel that outgrows the second cache still beats the seven that would replace it.
 * A line has to fit a GPU's shared memory even so, since it may be exported for one. */
static int64_t longest_convolution(const kiln_tensor *x) {
    return longest_pass(x, false) *
           (kiln_target_is_gpu(&x->device->target) || x->dtype == KILN_C128 ? 1 : 2);
}

static kiln_tensor *chirp_for(kiln_device *device, kiln_dtype dtype, int64_t length) {
    return kiln_fft_table(kiln_make_chirp, device, dtype, &length, sizeof length);
}

/* The transform of the conjugate chirp, wrapped around so that it reaches both ways. */
static kiln_tensor *make_filter(kiln_device *device, kiln_dtype dtype, const void *key) {
    int64_t length = *(const int64_t *)key, padded = padded_length(length);
    kiln_tensor *taps = kiln_conjugate(chirp_for(device, dtype, length));
    kiln_tensor *halves[] = {kiln_resized(taps, 0, padded - length + 1),
                             kiln_flip(kiln_narrowed(taps, 0, 1, length - 1), KILN_AXES(0))};
    return kiln_complex_fft(kiln_graph_concat(halves, 2, 0), 0, false, 1 / (double)padded);
}

static kiln_tensor *times_along(kiln_tensor *z, int axis, kiln_tensor *factors) {
    if (!z) return NULL;
    kiln_view along = {z->shape};
    along.step[axis] = 1;
    return kiln_map2(KILN_OP_MUL, z, kiln_viewed(factors, &along));
}

static kiln_tensor *filter_for(kiln_device *device, kiln_dtype dtype, int64_t length) {
    return kiln_fft_table(make_filter, device, dtype, &length, sizeof length);
}

static kiln_tensor *make_convolution_table(kiln_device *device, kiln_dtype dtype, const void *key) {
    const kiln_fft_plan *plan = key;
    kiln_tensor *parts[] = {
        kiln_make_twiddles(device, dtype, plan),
        kiln_resized(chirp_for(device, dtype, plan->chirp_length), 0, plan->lengths[0]),
        filter_for(device, dtype, plan->chirp_length)};
    return kiln_graph_concat(parts, 3, 0);
}

/* Since 2jk = j^2 + k^2 - (k - j)^2, a transform is a convolution between two products with a
 * chirp. One kernel does it all for rows that fit a pass. */
static kiln_tensor *bluestein(kiln_tensor *z, int axis, bool is_inverse, double scale) {
    int64_t length = z->shape.dims[axis];
    kiln_fft_node node = {
        {.chirp_length = length, 1, {padded_length(length)}}, axis, is_inverse, scale};
    if (kiln_stride_of(&z->shape, axis) == 1 && padded_length(length) <= longest_convolution(z) &&
        !has_too_few_lines(z, length))
        return kiln_graph_fft(z,
                              kiln_fft_table(make_convolution_table, z->device, z->dtype,
                                             &node.plan, sizeof node.plan),
                              &node);
    kiln_tensor *chirp = chirp_for(z->device, z->dtype, length),
                *filter = filter_for(z->device, z->dtype, length);
    if (is_inverse) chirp = kiln_conjugate(chirp), filter = kiln_conjugate(filter);
    z = kiln_complex_fft(kiln_resized(times_along(z, axis, chirp), axis, padded_length(length)),
                         axis, false, 1);
    z = kiln_complex_fft(times_along(z, axis, filter), axis, true, scale);
    return times_along(kiln_narrowed(z, axis, 0, length), axis, chirp);
}

/* A kernel takes neighbouring columns together, so a few of them are better made into rows. */
static bool is_better_last(const kiln_tensor *x, int axis) {
    enum { FEWEST_COLUMNS = 6 };
    int64_t inner = kiln_stride_of(&x->shape, axis);
    return inner > 1 && inner < FEWEST_COLUMNS;
}

kiln_tensor *kiln_complex_fft(kiln_tensor *z, int axis, bool is_inverse, double scale) {
    if (!z || z->shape.dims[axis] == 1 || !kiln_tensor_size(z)) return z;
    int last = z->shape.rank - 1;
    if (is_better_last(z, axis))
        return kiln_swapped(kiln_complex_fft(kiln_swapped(z, axis, last), last, is_inverse, scale),
                            axis, last);
    if (!is_smooth(z->shape.dims[axis])) return bluestein(z, axis, is_inverse, scale);
    return planned(z, (kiln_fft_node){plan_for(z, axis), axis, is_inverse, scale});
}

/* Whether one kernel can take so many reals, packed in pairs. */
static bool packs_in_pairs(const kiln_tensor *x, int axis, int64_t length) {
    return length % 2 == 0 && length > 2 && is_smooth(length) &&
           kiln_stride_of(&x->shape, axis) == 1 && length / 2 <= longest_pass(x, false) &&
           !has_too_few_lines(x, x->shape.dims[axis]);
}

/* Longer lines are packed in pairs too, by elementwise kernels, if halving the transform pays for
 * those and the table is small enough to stay cached. */
static bool is_worth_halving(const kiln_tensor *x, int64_t length) {
    enum { FEWEST_ELEMENTS = 1 << 14, SHORTEST = 64, LONGEST = 1 << 24 };
    return length % 2 == 0 && length >= SHORTEST && length <= LONGEST &&
           kiln_tensor_size(x) >= FEWEST_ELEMENTS;
}

/* From the transform of packed pairs, with its first term again at the end, to that of the reals;
 * or back. */
static kiln_tensor *untangled(kiln_tensor *z, int axis, bool is_inverse) {
    if (!z) return NULL;
    int64_t half = z->shape.dims[axis] - 1;
    kiln_tensor *factors =
        kiln_fft_table(kiln_make_untangler, z->device, z->dtype, &half, sizeof half);
    kiln_tensor *mirrored = kiln_conjugate(kiln_flip(z, KILN_AXES(axis)));
    z = times_along(kiln_map2(KILN_OP_SUB, z, mirrored), axis,
                    is_inverse ? kiln_conjugate(factors) : factors);
    return kiln_map2(KILN_OP_ADD, z, mirrored);
}

static kiln_tensor *halved_fft(kiln_tensor *x, int axis, double scale) {
    kiln_parts parts = {kiln_slice(x, axis, 0, KILN_OPEN, 2), kiln_slice(x, axis, 1, KILN_OPEN, 2)};
    kiln_tensor *z = kiln_complex_fft(kiln_graph_pair(parts), axis, false, scale);
    return untangled(kiln_graph_concat((kiln_tensor *[]){z, kiln_narrowed(z, axis, 0, 1)}, 2, axis),
                     axis, false);
}

static kiln_tensor *halved_inverse(kiln_tensor *z, int axis, double scale) {
    if (!z) return NULL;
    kiln_shape shape = z->shape;
    int64_t half = shape.dims[axis] - 1;
    shape.dims[axis] = 2 * half;
    z = kiln_complex_fft(kiln_narrowed(untangled(z, axis, true), axis, 0, half), axis, true,
                         2 * scale);
    kiln_parts parts = kiln_parts_of(z);
    return kiln_reshaped(kiln_stack((kiln_tensor *[]){parts.re, parts.im}, 2, axis + 1), &shape);
}

kiln_tensor *kiln_real_fft(kiln_tensor *x, int axis, double scale) {
    if (!x) return NULL;
    int64_t length = x->shape.dims[axis];
    if (packs_in_pairs(x, axis, length))
        return planned(x, (kiln_fft_node){{true, 0, 1, {length / 2}}, axis, false, scale});
    if (is_worth_halving(x, length)) return halved_fft(x, axis, scale);
    kiln_tensor *all =
        kiln_complex_fft(kiln_cast(x, kiln_complex_type(x->dtype)), axis, false, scale);
    return kiln_narrowed(all, axis, 0, length / 2 + 1);
}

kiln_tensor *kiln_inverse_real_fft(kiln_tensor *z, int axis, int64_t length, double scale) {
    if (!z) return NULL;
    if (packs_in_pairs(z, axis, length))
        return planned(z, (kiln_fft_node){{true, 0, 1, {length / 2}}, axis, true, scale});
    kiln_parts parts = kiln_parts_of(z);
    kiln_tensor *twice = kiln_map_int(KILN_OP_MUL, kiln_counted(z, axis), 2);
    kiln_tensor *is_end = kiln_map2(KILN_OP_OR, kiln_map_int(KILN_OP_EQ, twice, 0),
                                    kiln_map_int(KILN_OP_EQ, twice, length));
    parts.im = kiln_select(is_end, kiln_like(parts.im, 0), parts.im);
    if (is_worth_halving(z, length)) return halved_inverse(kiln_graph_pair(parts), axis, scale);
    /* Every term but the first and the middle one stands for its conjugate too. */
    parts.re = kiln_select(is_end, parts.re, kiln_map_number(KILN_OP_MUL, parts.re, 2));
    parts.im = kiln_map_number(KILN_OP_MUL, parts.im, 2);
    z = kiln_resized(kiln_graph_pair(parts), axis, length);
    return kiln_graph_part(kiln_complex_fft(z, axis, true, scale), false);
}
