/* Pooling, as a reduction over a view of the windows. */
#include <kiln/reductions.h>

#include "ops/named.h"
#include "ops/window.h"

typedef enum pooling { MAXIMUM, AVERAGE_OF_ALL, AVERAGE_OF_INSIDE } pooling;

/* Shaped like the result, with the window's axes after it. */
static kiln_tensor *windows_of(const char *operation, kiln_tensor *x, const kiln_sweep *sweeps,
                               int count, kiln_bits fill) {
    x = kiln_pad_for_sweeps(x, sweeps, count, fill);
    if (!x) return NULL;
    kiln_view view;
    kiln_view_whole(&view, kiln_shape_of(x));
    for (const kiln_sweep *sweep = sweeps; sweep < sweeps + count; sweep++) {
        view.shape.dims[sweep->axis] = sweep->output;
        view.step[sweep->axis] = sweep->stride;
        kiln_view_add_axis(&view, sweep->taps, sweep->axis, sweep->dilation);
    }
    return kiln_shape_check(operation, &view.shape) ? NULL : kiln_graph_view(x, &view);
}

static kiln_axes last_axes(int count) { return (kiln_axes){count, {-1, -2}}; }

/* How many taps of each window along one axis fall inside the input, as a vector. */
static kiln_tensor *taps_inside(kiln_device *device, const kiln_sweep *sweep) {
    kiln_dtype index =
        kiln_index_type(sweep->input + sweep->before + sweep->after + sweep->dilation);
    kiln_tensor *start = kiln_map_int(
        KILN_OP_MUL, kiln_graph_iota(device, index, &KILN_SHAPE(sweep->output)), sweep->stride);
    kiln_tensor *short_of[2];
    for (int end = 0; end < 2; end++) {
        int64_t edge = sweep->before + end * sweep->input;
        kiln_tensor *gap =
            kiln_map2(KILN_OP_SUB, kiln_like_int(start, edge + sweep->dilation - 1), start);
        kiln_tensor *taps = kiln_map_int(KILN_OP_DIV, gap, sweep->dilation);
        short_of[end] = kiln_map_int(KILN_OP_MIN, kiln_map_int(KILN_OP_MAX, taps, 0), sweep->taps);
    }
    return kiln_map2(KILN_OP_SUB, short_of[1], short_of[0]);
}

static kiln_tensor *divisors(const kiln_tensor *sums, pooling kind, const kiln_sweep *sweeps,
                             int count) {
    int64_t taps = 1;
    kiln_tensor *inside = NULL;
    for (int i = 0; i < count; i++) {
        if (kind == AVERAGE_OF_ALL || sweeps[i].before + sweeps[i].after == 0) {
            taps *= sweeps[i].taps;
            continue;
        }
        kiln_tensor *along =
            kiln_cast(taps_inside(kiln_tensor_device(sums), &sweeps[i]), kiln_tensor_dtype(sums));
        along = kiln_reshaped(along, &(kiln_shape){count - i, {sweeps[i].output, 1}});
        along = kiln_broadcast(along, kiln_shape_of(sums));
        inside = inside ? kiln_map2(KILN_OP_MUL, inside, along) : along;
        if (!inside) return NULL;
    }
    return inside ? kiln_map_int(KILN_OP_MUL, inside, taps) : kiln_like_int(sums, taps);
}

static kiln_tensor *averages(const char *operation, pooling kind, kiln_tensor *x,
                             const kiln_sweep *sweeps, int count) {
    kiln_tensor *sums = kiln_sum(kiln_layer_input(windows_of(operation, x, sweeps, count, 0)),
                                 last_axes(count), false);
    if (!sums) return NULL;
    return kiln_cast(kiln_map2(KILN_OP_DIV, sums, divisors(sums, kind, sweeps, count)),
                     kiln_layer_type(kiln_tensor_dtype(x)));
}

/* The gradient goes to the first maximum of each window, as in PyTorch. So a backward pass keeps
 * only its number, which counts from 1 and is mostly a byte. */
static kiln_tensor *maxima(kiln_tensor *windows, int count) {
    kiln_tensor *result = kiln_max(windows, last_axes(count), false);
    if (!result || !kiln_entry_of(windows)) return result;
    kiln_shape taps = windows->shape;
    for (int i = 0; i < taps.rank - count; i++) taps.dims[i] = 1;
    int64_t size = kiln_shape_size(&taps);
    kiln_dtype wide = kiln_index_type(size + 1), dtype = size <= INT8_MAX ? KILN_I8 : wide;
    kiln_tensor *numbers = kiln_graph_iota(windows->device, wide, &taps),
                *first = kiln_cast(kiln_argmax(windows, last_axes(count), true), wide);
    numbers = kiln_cast(kiln_map_int(KILN_OP_ADD, numbers, 1), dtype);
    first = kiln_cast(kiln_map_int(KILN_OP_ADD, first, 1), dtype);
    return numbers && first ? KILN_NAMED(KILN_NAMED_MAX_POOL, result, windows, numbers, first)
                            : NULL;
}

static kiln_tensor *pool(const char *operation, pooling kind, kiln_tensor *x, const int64_t *taps,
                         int count, const kiln_window *window) {
    kiln_sweep sweeps[2];
    if (kiln_check_tensor(operation, x) ||
        kiln_plan_sweeps(operation, KILN_WINDOW_POOLS, x, taps, window, count, sweeps))
        return NULL;
    kiln_scope scope = kiln_scope_open();
    if (kind != MAXIMUM) return kiln_finish(scope, averages(operation, kind, x, sweeps, count));
    kiln_tensor *windows =
        windows_of(operation, x, sweeps, count, kiln_bits_lowest(kiln_tensor_dtype(x)));
    return kiln_finish(scope, maxima(windows, count));
}

kiln_tensor *kiln_max_pool2d(kiln_tensor *x, int64_t height, int64_t width, kiln_window window) {
    return pool("max_pool2d", MAXIMUM, x, (int64_t[]){height, width}, 2, &window);
}

kiln_tensor *kiln_avg_pool2d(kiln_tensor *x, int64_t height, int64_t width, kiln_window window,
                             bool count_padding) {
    return pool("avg_pool2d", count_padding ? AVERAGE_OF_ALL : AVERAGE_OF_INSIDE, x,
                (int64_t[]){height, width}, 2, &window);
}

kiln_tensor *kiln_max_pool1d(kiln_tensor *x, int64_t length, kiln_window window) {
    return pool("max_pool1d", MAXIMUM, x, &length, 1, &window);
}

kiln_tensor *kiln_avg_pool1d(kiln_tensor *x, int64_t length, kiln_window window,
                             bool count_padding) {
    return pool("avg_pool1d", count_padding ? AVERAGE_OF_ALL : AVERAGE_OF_INSIDE, x, &length, 1,
                &window);
}
