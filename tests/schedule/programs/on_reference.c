/* Each step of a program, in plain loops. */
#include "schedule/programs/program.h"

#include <string.h>

ref_array *program_input(const program *self, int position, int round) {
    const step *s = &self->steps[position];
    uint64_t seed = self->seed * 1000003 + (uint64_t)(round * MOST_STEPS + position);
    if (s->kind == STEP_DATA) return ref_random(s->dtype, s->a, (ref_texture)s->option, seed);
    ref_array *indices = ref_zeros(s->dtype, s->a);
    int64_t below = (int64_t)fminl(s->number, ref_highest(s->dtype));
    for (int64_t i = 0; i < indices->size; i++)
        indices->elements[i].value =
            ref_draw(&seed, kiln_dtype_is_signed(s->dtype) ? -below : 0, below - 1);
    return indices;
}

static ref_array *sliced(const step *s, ref_array *x) {
    for (int i = 0; i < s->a.rank; i++)
        x = ref_slice(x, i, s->a.dims[i], s->b.dims[i], s->c.dims[i]);
    return x;
}

/* All parts take the common type at once. */
static ref_array *joined(const step *s, ref_array **parts) {
    kiln_dtype dtype = KILN_BOOL;
    for (int floats = 1; floats >= 0; floats--)
        for (int i = 0; i < s->count; i++)
            if (kiln_dtype_is_float(parts[i]->dtype) == floats)
                dtype = ref_promote(dtype, parts[i]->dtype);
    ref_array *whole = ref_astype(parts[0], dtype);
    for (int i = 1; i < s->count; i++)
        whole = ref_concat(whole, ref_astype(parts[i], dtype), s->axis);
    return whole;
}

static ref_array *with_scalar(const step *s, ref_array *x) {
    kiln_dtype dtype = kiln_dtype_is_float(x->dtype)   ? x->dtype
                       : s->number != trunc(s->number) ? KILN_F64
                       : x->dtype == KILN_BOOL         ? KILN_I64
                                                       : x->dtype;
    if (s->number < 0 && !kiln_dtype_is_float(dtype) && strcmp(s->name, "pow") == 0)
        return NULL; /* refused, as by NumPy */
    return ref_apply(s->name, x, ref_scalar(dtype, s->number));
}

/* Attention rounds its weights to a half type before it has their sum, and not after. */
static ref_array *as_weights(ref_array *x) {
    for (int64_t i = 0; x && ref_working_type(x->dtype) != x->dtype && i < x->size; i++)
        x->elements[i].slack += ldexp(fabs((double)x->elements[i].value), 1 - ref_digits(x->dtype));
    return x;
}

static ref_array *reduced(const step *s, ref_array *x) {
    uint32_t axes = 0;
    for (int i = 0; i < s->a.rank; i++) axes |= 1U << s->a.dims[i];
    ref_array *result;
    switch (s->option) {
    case REDUCE_SOFTMAX: return as_weights(ref_softmax(x, axes));
    case REDUCE_LAYER_NORM: return ref_layer_norm(x, axes, s->number);
    case REDUCE_ARGMAX: result = ref_arg_extreme(REF_MAX, x, axes); break;
    case REDUCE_ARGMIN: result = ref_arg_extreme(REF_MIN, x, axes); break;
    case REDUCE_MEAN: result = ref_mean(x, axes); break;
    case REDUCE_VAR: result = ref_var(x, axes); break;
    default: result = ref_reduce((ref_fold)s->option, x, axes);
    }
    kiln_shape shape = {0};
    for (int i = 0; result && i < x->shape.rank; i++)
        if (s->axis || !(axes >> i & 1)) shape.dims[shape.rank++] = result->shape.dims[i];
    return ref_reshape(result, shape);
}

static ref_array *filled(const step *s, ref_array *x, ref_array *mask) {
    kiln_shape by_row = mask->shape;
    while (by_row.rank < x->shape.rank) by_row.dims[by_row.rank++] = 1;
    return ref_where(ref_reshape(mask, by_row), ref_scalar(x->dtype, s->number), x);
}

static ref_array *positions_in(const ref_array *x) { return ref_arange(KILN_I64, x->shape); }

/* Undefined if a query would see no key. */
static ref_array *attended(const step *s, ref_array *q, ref_array *k, ref_array *v) {
    int last = q->shape.rank - 1;
    int64_t order[KILN_MAX_RANK], length = (int64_t)s->number, queries = q->shape.dims[last - 1];
    if (s->option && queries > length) return NULL;
    for (int i = 0; i <= last; i++) order[i] = i < last - 1 ? i : 2 * last - 1 - i;
    ref_array *scores =
        ref_matmul(q, ref_permute(ref_slice(k, last - 1, 0, length, 1), order), KILN_AUTO);
    scores = ref_apply("mul", scores, ref_scalar(q->dtype, 0.25));
    for (int64_t i = 0; scores && s->option && i < scores->size; i++)
        if (i % length > i / length % queries + length - queries)
            scores->elements[i] = (ref_element){-INFINITY};
    ref_array *weights = ref_softmax(scores, 1U << last);
    for (int64_t i = 0; weights && i < weights->size; i++)
        if (isnan(weights->elements[i].value))
            weights->elements[i] = REF_UNKNOWN; /* zeros, if all are -inf */
    return ref_matmul(weights, ref_slice(v, last - 1, 0, length, 1), KILN_AUTO);
}

/* For a write, the new contents of its first operand. */
static ref_array *result_of(const step *s, ref_array **operands) {
    ref_array *x = operands[0], *y = operands[1], *z = operands[2];
    const int64_t *a = s->a.dims;
    switch (s->kind) {
    case STEP_FULL: return ref_expand(ref_scalar(s->dtype, s->number), s->a);
    case STEP_ARANGE: return ref_arange(s->dtype, s->a);
    case STEP_RESHAPE: return ref_reshape(x, s->a);
    case STEP_PERMUTE: return ref_permute(x, a);
    case STEP_EXPAND: return ref_expand(x, s->a);
    case STEP_SLICE: return sliced(s, x);
    case STEP_FLIP:
        return ref_slice(x, s->axis, x->shape.dims[s->axis] - 1, x->shape.dims[s->axis], -1);
    case STEP_PAD: return ref_pad(x, s->a, s->b, s->number);
    case STEP_CONCAT: return joined(s, operands);
    case STEP_WINDOWS: return ref_windows(x, s->axis, a[0], a[1], a[2]);
    case STEP_STRIDED: return ref_as_strided(x, s->a, s->b, (int64_t)s->number);
    case STEP_CAST: return ref_astype(x, s->dtype);
    case STEP_APPLY: return ref_apply(s->name, x, y);
    case STEP_APPLY_SCALAR: return with_scalar(s, x);
    case STEP_WHERE: return ref_where(x, y, z);
    case STEP_REDUCE: return reduced(s, x);
    case STEP_SCAN: return ref_scan((ref_fold)s->option, x, s->axis);
    case STEP_MATMUL: return ref_matmul(x, y, s->dtype);
    case STEP_EINSUM: return ref_einsum(s->name, operands, s->count);
    case STEP_CONVOLVE: return ref_conv2d(x, y, z, s->window, (int64_t)s->number, s->option);
    case STEP_POOL: return ref_pool2d((ref_pooling)s->option, x, a, s->window);
    case STEP_TAKE: return ref_take(x, y, s->axis);
    case STEP_AT:
        return ref_combine((ref_fold)s->option, x, ref_take(positions_in(x), y, s->axis), z);
    case STEP_ATTENTION: return attended(s, x, y, z);
    case STEP_WRITE: return ref_put(x, sliced(s, positions_in(x)), y);
    case STEP_SCATTER: return ref_put(x, ref_take(positions_in(x), y, s->axis), z);
    case STEP_FILL: return filled(s, x, y);
    case STEP_ASSIGN: return ref_put(x, positions_in(x), y);
    default: return x;
    }
}

bool step_on_reference(const step *s, int position, ref_array **values) {
    if (s->kind == STEP_NOTHING) return true;
    ref_array *operands[MOST_OPERANDS] = {0};
    for (int i = 0; i < s->count; i++)
        if (!(operands[i] = values[s->operands[i]])) return false;
    ref_array *result = result_of(s, operands);
    if (!result) return false;
    values[step_makes_value(s) ? position : s->operands[0]] =
        s->kind == STEP_RELEASE ? NULL : result;
    return true;
}
