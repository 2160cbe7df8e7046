/* Max, average and Lp pooling, in windows or over whole planes. */
#include "onnx/operators/windows.h"

/* In ceil mode a last window may run past the padding, unless it would start after the input. The
 * result's padding includes that overhang. */
static onnx_window with_overhang(const onnx_node *node, onnx_window all) {
    for (int i = 0; i < all.count && kiln_onnx_integer(node, "ceil_mode", 0); i++) {
        onnx_window_axis *s = &all.along[i];
        int64_t room = s->before + s->size + s->after - kiln_onnx_dilated_size(s),
                last_start = kiln_round_up(room, s->stride);
        if (last_start >= 0 && last_start < s->before + s->size) s->after += last_start - room;
    }
    return all;
}

static kiln_axes kernel_axes(const onnx_window *all) {
    return kiln_onnx_axis_range(2 + all->count, 2 + 2 * all->count);
}

static kiln_axes spatial_axes(onnx_node *node) {
    return kiln_onnx_axis_range(2, kiln_onnx_input_shape(node, 0).rank);
}

/* Converts indices in the flattened input to `storage_order` 1, where planes are column-major. */
static kiln_tensor *column_major(kiln_shape shape, kiln_tensor *iota, kiln_tensor *indices) {
    kiln_shape stored = shape;
    kiln_axes order = kiln_onnx_axis_range(0, shape.rank);
    for (int i = 2; i < shape.rank; i++)
        stored.dims[i] = shape.dims[order.axes[i] = shape.rank + 1 - i];
    return kiln_take(kiln_flatten(kiln_permute(kiln_reshape(iota, stored), order)), indices, 0);
}

/* The least index among each window's maxima. Padding ties with the type's lowest value, so it gets
 * an index past the end. A dilated window that misses the input gives -1. */
static kiln_tensor *max_indices(onnx_node *node, const onnx_window *all, kiln_tensor *windows) {
    kiln_shape shape = kiln_onnx_input_shape(node, 0);
    kiln_axes axes = kernel_axes(all);
    int64_t count = kiln_shape_size(&shape);
    kiln_tensor *iota = kiln_onnx_iota(node, count, 0, 1), *end = kiln_scalar_int(count);
    kiln_tensor *is_max =
        kiln_logical_or(kiln_equal(windows, kiln_max(windows, axes, true)), kiln_isnan(windows));
    kiln_tensor *indices = kiln_onnx_windows(kiln_reshape(iota, shape), all, end);
    kiln_tensor *first = kiln_min(kiln_where(is_max, indices, end), axes, false),
                *is_found = kiln_less(first, end);
    if (kiln_onnx_integer(node, "storage_order", 0))
        first = column_major(shape, iota, kiln_where(is_found, first, kiln_scalar_int(0)));
    return kiln_where(is_found, first, kiln_scalar_int(-1));
}

static kiln_tensor *max_pool(onnx_node *node) {
    onnx_window all = with_overhang(node, kiln_onnx_window(node));
    kiln_tensor *x = kiln_onnx_input(node, 0);
    kiln_tensor *windows =
        kiln_onnx_windows(x, &all, kiln_onnx_type_limit(kiln_tensor_dtype(x), false));
    if (windows && kiln_onnx_wants_output(node, 1) &&
        !(node->outputs[1] = max_indices(node, &all, windows)))
        return NULL;
    return kiln_max(windows, kernel_axes(&all), false);
}

static kiln_tensor *window_sums(kiln_tensor *x, const onnx_window *all) {
    return kiln_sum(kiln_onnx_windows(x, all, kiln_scalar(0)), kernel_axes(all), false);
}

/* The divisors are the window sums of a plane of ones. `count_include_pad` extends that plane over
 * the padding, but never over ceil mode's overhang, as in PyTorch and onnxruntime. */
static kiln_tensor *average_pool(onnx_node *node) {
    onnx_window all = kiln_onnx_window(node), whole = with_overhang(node, all), counted = whole;
    kiln_tensor *x = kiln_onnx_input(node, 0), *wide = kiln_onnx_widened(x);
    if (!x) return NULL;
    kiln_shape plane = {2 + all.count, {1, 1}};
    for (int i = 0; i < all.count; i++) {
        plane.dims[2 + i] = all.along[i].size;
        if (!kiln_onnx_integer(node, "count_include_pad", 0)) continue;
        plane.dims[2 + i] += all.along[i].before + all.along[i].after;
        counted.along[i].before = 0, counted.along[i].after -= all.along[i].after;
    }
    kiln_tensor *counts =
        window_sums(kiln_ones(node->device, kiln_tensor_dtype(wide), plane), &counted);
    /* A dilated window can miss the input altogether, and then gives 0. */
    return kiln_astype(kiln_div(window_sums(wide, &whole), kiln_maximum(counts, kiln_scalar(1))),
                       kiln_tensor_dtype(x));
}

/* Over whole planes if `all` is NULL. */
static kiln_tensor *lp_norms(onnx_node *node, const onnx_window *all) {
    int64_t p = kiln_onnx_integer(node, "p", 2);
    if (p < 1) return ONNX_FAIL(node, KILN_E_FORMAT, "p must be at least 1");
    kiln_tensor *x = kiln_onnx_input(node, 0);
    kiln_tensor *powers = kiln_pow(kiln_abs(kiln_onnx_widened(x)), kiln_scalar((double)p));
    kiln_tensor *sums = all ? window_sums(powers, all) : kiln_sum(powers, spatial_axes(node), true);
    return kiln_astype(kiln_pow(sums, kiln_scalar(1 / (double)p)), kiln_tensor_dtype(x));
}

static kiln_tensor *lp_pool(onnx_node *node) {
    onnx_window all = with_overhang(node, kiln_onnx_window(node));
    return lp_norms(node, &all);
}

static kiln_tensor *global_lp_pool(onnx_node *node) { return lp_norms(node, NULL); }

static kiln_tensor *global_average_pool(onnx_node *node) {
    return kiln_mean(kiln_onnx_input(node, 0), spatial_axes(node), true);
}

static kiln_tensor *global_max_pool(onnx_node *node) {
    return kiln_max(kiln_onnx_input(node, 0), spatial_axes(node), true);
}

/* As in onnxruntime, the indices count through the shape that the output has in the end. */
static kiln_tensor *max_unpool(onnx_node *node) {
    kiln_shape shape = kiln_onnx_input_shape(node, 0);
    for (int i = 0, count = shape.rank - 2; i < count; i++) {
        int64_t *size = &shape.dims[2 + i];
        if (__builtin_mul_overflow(*size - 1, kiln_onnx_window_setting(node, "strides", i, 1),
                                   size) ||
            *size > KILN_MAX_ELEMENTS)
            return ONNX_FAIL(node, KILN_E_LIMIT, "its output is too large");
        *size += kiln_onnx_window_setting(node, "kernel_shape", i, 1) -
                 kiln_onnx_window_setting(node, "pads", i, 0) -
                 kiln_onnx_window_setting(node, "pads", count + i, 0);
    }
    if (kiln_onnx_has_input(node, 2)) shape = kiln_onnx_shape(node, kiln_onnx_input_list(node, 2));
    kiln_tensor *x = kiln_onnx_input(node, 0);
    if (!x) return NULL;
    kiln_subscript key = {KILN_SUBSCRIPT_TENSOR, .tensor = kiln_onnx_input(node, 1)};
    return kiln_reshape(kiln_at(kiln_flatten(kiln_zeros(node->device, kiln_tensor_dtype(x), shape)),
                                &key, 1, KILN_AT_SET, x),
                        shape);
}

/* clang-format off */
const onnx_operator kiln_onnx_pooling[] = {
    {"AveragePool", 1, 1, average_pool},
    {"GlobalAveragePool", 1, 1, global_average_pool},
    {"GlobalLpPool", 2, 1, global_lp_pool},
    {"GlobalMaxPool", 1, 1, global_max_pool},
    {"LpPool", 2, 1, lp_pool},
    {"MaxPool", 1, 1, max_pool},
    {"MaxUnpool", 9, 2, max_unpool, .reads = ONNX_INPUT(2)},
    {0},
};
/* clang-format on */
