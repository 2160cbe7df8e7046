/* Each step of a program, through Kiln's API. */
#include "schedule/programs/program.h"

static kiln_axes axes_of(const kiln_shape *list) {
    kiln_axes axes = {.count = list->rank};
    for (int i = 0; i < list->rank; i++) axes.axes[i] = (int)list->dims[i];
    return axes;
}

static kiln_tensor *scalar(double value) {
    return isfinite(value) && value == trunc(value) ? kiln_scalar_int((int64_t)value)
                                                    : kiln_scalar(value);
}

static const kiln_subscript *slices_of(const step *s, kiln_subscript *slices) {
    for (int i = 0; i < s->a.rank; i++) {
        int64_t stop = s->a.dims[i] + s->b.dims[i] * s->c.dims[i];
        slices[i] = (kiln_subscript){KILN_SUBSCRIPT_SLICE, s->a.dims[i],
                                     stop < 0 ? KILN_OPEN : stop, s->c.dims[i], NULL};
    }
    return slices;
}

static kiln_tensor *reduced(const step *s, kiln_tensor *x) {
    static kiln_tensor *(*const functions[])(kiln_tensor *, kiln_axes, bool) = {
        kiln_sum, kiln_prod, kiln_max, kiln_min, kiln_argmax, kiln_argmin, kiln_mean};
    kiln_axes axes = axes_of(&s->a);
    switch (s->option) {
    case REDUCE_VAR: return kiln_var(x, axes, s->axis, 0);
    case REDUCE_SOFTMAX: return kiln_softmax(x, axes);
    case REDUCE_LAYER_NORM: return kiln_layer_norm(x, axes, scalar(1), scalar(0), s->number);
    default: return functions[s->option](x, axes, s->axis);
    }
}

/* The second operand as an index along the step's axis. */
static const kiln_subscript *index_of(const step *s, kiln_tensor *index,
                                      kiln_subscript *subscripts) {
    for (int i = 0; i < s->axis; i++)
        subscripts[i] = (kiln_subscript){KILN_SUBSCRIPT_SLICE, KILN_OPEN, KILN_OPEN, 1, NULL};
    subscripts[s->axis] = (kiln_subscript){KILN_SUBSCRIPT_TENSOR, .tensor = index};
    return subscripts;
}

static kiln_tensor *value_of(const step *s, kiln_tensor **operands, kiln_device *device) {
    kiln_tensor *x = operands[0], *y = operands[1], *z = operands[2];
    const int64_t *a = s->a.dims;
    kiln_subscript slices[KILN_MAX_RANK];
    switch (s->kind) {
    case STEP_FULL: return kiln_full(device, s->dtype, s->a, s->number);
    case STEP_ARANGE:
        return kiln_reshape(kiln_arange_int(device, s->dtype, 0, ref_size(&s->a), 1), s->a);
    case STEP_RESHAPE: return kiln_reshape(x, s->a);
    case STEP_PERMUTE: return kiln_permute(x, axes_of(&s->a));
    case STEP_EXPAND: return kiln_expand(x, s->a);
    case STEP_SLICE: return kiln_get_item(x, slices_of(s, slices), (size_t)s->a.rank);
    case STEP_FLIP: return kiln_flip(x, KILN_AXES(s->axis));
    case STEP_PAD: return kiln_pad(x, s->a, s->b, scalar(s->number));
    case STEP_CONCAT: return kiln_concat(operands, (size_t)s->count, s->axis);
    case STEP_WINDOWS: return kiln_windows(x, s->axis, a[0], a[1], a[2]);
    case STEP_STRIDED: return kiln_as_strided(x, s->a, s->b, (int64_t)s->number);
    case STEP_ROUND_TRIP: return kiln_to(kiln_to(x, kiln_device_get("cpu:1")), device);
    case STEP_CAST: return kiln_astype(x, s->dtype);
    case STEP_APPLY:
        return y ? ref_function_named(s->name)->binary(x, y)
                 : ref_function_named(s->name)->unary(x);
    case STEP_APPLY_SCALAR: return ref_function_named(s->name)->binary(x, scalar(s->number));
    case STEP_WHERE: return kiln_where(x, y, z);
    case STEP_REDUCE: return reduced(s, x);
    case STEP_SCAN: return (s->option == REF_SUM ? kiln_cumsum : kiln_cumprod)(x, s->axis);
    case STEP_MATMUL: return kiln_matmul_with(x, y, s->dtype, KILN_PRECISION_FULL);
    case STEP_EINSUM: return kiln_einsum(s->name, operands, (size_t)s->count);
    case STEP_CONVOLVE:
        return (s->option ? kiln_conv_transpose2d : kiln_conv2d)(
            x, y, z ? z : scalar(0), s->window, (int64_t)s->number, KILN_PRECISION_FULL);
    case STEP_POOL:
        return s->option == REF_POOL_MAX
                   ? kiln_max_pool2d(x, a[0], a[1], s->window)
                   : kiln_avg_pool2d(x, a[0], a[1], s->window, s->option == REF_POOL_ALL);
    case STEP_TAKE: return kiln_take(x, y, s->axis);
    case STEP_AT:
        return kiln_at(x, index_of(s, y, slices), (size_t)s->axis + 1, KILN_AT_ADD + s->option, z);
    case STEP_ATTENTION:
        return kiln_attention(x, y, z, scalar(0), s->option, 0.25,
                              kiln_full(device, KILN_I32, KILN_SCALAR_SHAPE, s->number));
    default: return kiln_copy(x);
    }
}

static kiln_status carry_out(const step *s, kiln_tensor **operands) {
    kiln_subscript subscripts[KILN_MAX_RANK];
    index_of(s, operands[1], subscripts);
    kiln_tensor *x = operands[0];
    switch (s->kind) {
    case STEP_WRITE:
        return kiln_set_item(x, slices_of(s, subscripts), (size_t)s->a.rank, operands[1]);
    case STEP_SCATTER: return kiln_set_item(x, subscripts, (size_t)s->axis + 1, operands[2]);
    case STEP_FILL: return kiln_set_item(x, subscripts, 1, scalar(s->number));
    case STEP_ASSIGN: return kiln_assign(x, operands[1]);
    default: return kiln_realize_all(operands, (size_t)s->count);
    }
}

bool step_on_device(const step *s, int position, kiln_tensor **values, kiln_device *device) {
    if (s->kind == STEP_NOTHING) return true;
    kiln_tensor *operands[MOST_OPERANDS] = {0};
    for (int i = 0; i < s->count; i++) operands[i] = values[s->operands[i]];
    if (s->kind == STEP_RELEASE) {
        kiln_release(operands[0]);
        values[s->operands[0]] = NULL;
        return true;
    }
    kiln_scope scope = kiln_scope_open();
    bool done = step_makes_value(s)
                    ? (values[position] = kiln_retain(value_of(s, operands, device))) != NULL
                    : carry_out(s, operands) == KILN_OK;
    kiln_scope_close(scope);
    return done;
}
