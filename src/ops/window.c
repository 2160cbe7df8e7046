/* The geometry of a window that moves over the last one or two axes of a tensor. */
#include "ops/window.h"

#include <inttypes.h>

enum { LARGEST = 1 << 30 };

static kiln_status check_numbers(const char *operation, kiln_window_use use,
                                 const kiln_sweep *sweep) {
    const struct {
        const char *name;
        int64_t value, least;
    } numbers[] = {
        {"size of the input", sweep->input, use == KILN_WINDOW_SPREADS},
        {"size of the window", sweep->taps, 1},
        {"stride", sweep->stride, 1},
        {"dilation", sweep->dilation, 1},
        {"padding", sweep->before, 0},
        {"padding", sweep->after, use == KILN_WINDOW_SPREADS ? -LARGEST : 0},
    };
    for (size_t i = 0; i < KILN_LENGTH(numbers); i++) {
        int64_t value = numbers[i].value;
        if (value >= numbers[i].least && value <= LARGEST) continue;
        return kiln_fail(value > LARGEST ? KILN_E_LIMIT : KILN_E_ARGUMENT,
                         "%s: the %s along axis %d is %" PRId64 ", but must be from %" PRId64
                         " to 2^30",
                         operation, numbers[i].name, sweep->axis, value, numbers[i].least);
    }
    return KILN_OK;
}

static int64_t output_size(kiln_window_use use, const kiln_sweep *sweep) {
    int64_t reach = (sweep->taps - 1) * sweep->dilation + 1, padding = sweep->before + sweep->after;
    if (use == KILN_WINDOW_SPREADS) return (sweep->input - 1) * sweep->stride + reach - padding;
    return kiln_divide_down(sweep->input + padding - reach, sweep->stride) + 1;
}

kiln_status kiln_plan_sweeps(const char *operation, kiln_window_use use, const kiln_tensor *x,
                             const int64_t *taps, const kiln_window *window, int count,
                             kiln_sweep *sweeps) {
    const kiln_shape *shape = kiln_shape_of(x);
    if (shape->rank < count)
        return kiln_fail(KILN_E_SHAPE, "%s: shape %s has too few axes", operation,
                         KILN_SHAPE_CHARS(x));
    for (int i = 0; i < count; i++) {
        kiln_sweep *sweep = &sweeps[i];
        int axis = shape->rank - count + i;
        int64_t usual_stride = use == KILN_WINDOW_POOLS ? taps[i] : 1;
        *sweep = (kiln_sweep){.axis = axis,
                              .input = shape->dims[axis],
                              .taps = taps[i],
                              .stride = window->stride[i] ? window->stride[i] : usual_stride,
                              .dilation = window->dilation[i] ? window->dilation[i] : 1,
                              .before = window->pad_before[i],
                              .after = window->pad_after[i]};
        KILN_TRY(check_numbers(operation, use, sweep));
        sweep->output = output_size(use, sweep);
        if (sweep->output < 1)
            return kiln_fail(KILN_E_SHAPE,
                             "%s: a window of %" PRId64 " with dilation %" PRId64
                             " and padding %" PRId64 " + %" PRId64
                             " leaves no output along axis %d of %s",
                             operation, sweep->taps, sweep->dilation, sweep->before, sweep->after,
                             axis, KILN_SHAPE_CHARS(x));
        if (sweep->output > KILN_MAX_ELEMENTS)
            return kiln_shape_check(operation, &KILN_SHAPE(sweep->output));
    }
    return KILN_OK;
}

kiln_tensor *kiln_pad_for_sweeps(kiln_tensor *x, const kiln_sweep *sweeps, int count,
                                 kiln_bits fill) {
    int64_t before[KILN_MAX_RANK] = {0}, after[KILN_MAX_RANK] = {0};
    for (int i = 0; i < count; i++) {
        before[sweeps[i].axis] = sweeps[i].before;
        after[sweeps[i].axis] = sweeps[i].after;
    }
    return kiln_padded(x, before, after, fill);
}
