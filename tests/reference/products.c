/* The reference's matrix products, einsum, convolutions and pooling. */
#include "reference/reference.h"

#include <string.h>

static kiln_dtype sum_type(kiln_dtype operands, kiln_dtype result) {
    if (!kiln_dtype_is_float(result)) return KILN_I64;
    return operands == KILN_F64 ? KILN_F64 : ref_working_type(result);
}

static bool is_finite(const ref_array *x) {
    for (int64_t i = 0; i < x->size; i++)
        if (!isfinite(x->elements[i].value) || isinf(x->elements[i].slack)) return false;
    return true;
}

static kiln_shape batch_of(const ref_array *x) {
    kiln_shape batch = x->shape;
    batch.rank = (int)kiln_most(batch.rank - 2, 0);
    return batch;
}

ref_array *ref_matmul(ref_array *a, ref_array *b, kiln_dtype result) {
    if (!a || !b || a->shape.rank == 0 || b->shape.rank == 0) return NULL;
    kiln_dtype both = ref_promote(a->dtype, b->dtype);
    if (result == KILN_AUTO) result = both;
    kiln_shape a_batch = batch_of(a), b_batch = batch_of(b), batch;
    int64_t depth = a->shape.dims[a->shape.rank - 1];
    int64_t rows = a->shape.rank > 1 ? a->shape.dims[a_batch.rank] : 1;
    int64_t columns = b->shape.rank > 1 ? b->shape.dims[b_batch.rank + 1] : 1;
    if (b->shape.dims[b_batch.rank] != depth || !ref_broadcast_shapes(&a_batch, &b_batch, &batch))
        return NULL;
    kiln_shape shape = batch;
    if (a->shape.rank > 1) shape.dims[shape.rank++] = rows;
    if (b->shape.rank > 1) shape.dims[shape.rank++] = columns;
    ref_array *sums = ref_zeros(sum_type(both, result), shape);
    a = ref_astype(a, sums->dtype);
    b = ref_astype(b, sums->dtype);
    ref_array *a_matrix = ref_expand(ref_arange(KILN_I64, a_batch), batch);
    ref_array *b_matrix = ref_expand(ref_arange(KILN_I64, b_batch), batch);
    for (int64_t i = 0; i < sums->size; i++) {
        int64_t n = i / columns / rows, row = i / columns % rows;
        const ref_element *left =
            a->elements + ((int64_t)a_matrix->elements[n].value * rows + row) * depth;
        const ref_element *right =
            b->elements + (int64_t)b_matrix->elements[n].value * depth * columns;
        ref_total total = ref_total_begin(REF_SUM, sums->dtype);
        for (int64_t k = 0; k < depth; k++)
            ref_total_add_product(&total, left + k, right + k * columns + i % columns);
        sums->elements[i] = ref_total_result(&total);
    }
    return ref_astype(sums, result);
}

/* The operand, with one axis for each of `letters`. A repeated letter takes the diagonal. */
static ref_array *along_letters(ref_array *x, const char *own, const char *letters) {
    kiln_shape shape = {.rank = (int)strlen(letters)}, strides = shape;
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = 1;
    int64_t stride = 1;
    for (int axis = x->shape.rank - 1; axis >= 0; stride *= x->shape.dims[axis--]) {
        ptrdiff_t place = strchr(letters, own[axis]) - letters;
        shape.dims[place] = x->shape.dims[axis];
        strides.dims[place] += stride;
    }
    return ref_as_strided(x, shape, strides, 0);
}

/* Whether the term has a letter that is nowhere else in the equation. */
static bool is_summed_alone(const char *equation, const char *term) {
    const char *end = term + strcspn(term, ",-");
    for (const char *c = term; c < end; c++)
        if (strchr(equation, *c) >= term && strrchr(equation, *c) < end) return true;
    return false;
}

ref_array *ref_einsum(const char *equation, ref_array *const *operands, int count) {
    char letters[27] = {0};
    const char *output = strchr(equation, '>') + 1;
    memcpy(letters, output, strlen(output) + 1);
    for (const char *c = equation; *c != '-'; c++)
        if (*c != ',' && !strchr(letters, *c)) letters[strlen(letters)] = *c;
    kiln_dtype result = KILN_BOOL;
    for (int i = 0; i < count; i++) {
        if (!operands[i] || !is_finite(operands[i])) return NULL;
        result = ref_promote(result, operands[i]->dtype);
    }
    ref_array *product = ref_scalar(sum_type(result, result), 1);
    const char *term = equation;
    for (int i = 0; product && i < count; i++, term += strcspn(term, ",-") + 1) {
        ref_array *factor = along_letters(ref_astype(operands[i], product->dtype), term, letters);
        /* Such an operand is summed first, and if it is a product, that sum may fuse it. */
        for (int64_t k = 0; factor && is_summed_alone(equation, term) && k < factor->size; k++)
            factor->elements[k].slack += factor->elements[k].rounding;
        product = ref_apply("mul", product, factor);
    }
    ref_array *sums = ref_reduce(REF_SUM, product, UINT32_MAX << strlen(output));
    if (!sums) return NULL;
    sums->shape.rank = (int)strlen(output);
    return ref_astype(sums, result);
}

/* The length of a result along spatial axis `i`. */
static int64_t swept(const kiln_window *window, int i, int64_t input, int64_t taps,
                     bool transposed) {
    int64_t reach = (taps - 1) * window->dilation[i] + 1;
    int64_t padding = window->pad_before[i] + window->pad_after[i];
    if (transposed) return input ? (input - 1) * window->stride[i] + reach - padding : 0;
    return input + padding < reach ? 0 : (input + padding - reach) / window->stride[i] + 1;
}

/* The input position that `tap` joins to `output` along spatial axis `i`, or -1. */
static int64_t source_of(const kiln_window *window, int i, int64_t input, int64_t output,
                         int64_t tap, bool transposed) {
    int64_t shift = tap * window->dilation[i] - window->pad_before[i], stride = window->stride[i];
    if (transposed && (output - shift) % stride != 0) return -1;
    int64_t position = transposed ? (output - shift) / stride : output * stride + shift;
    return position >= 0 && position < input ? position : -1;
}

ref_array *ref_conv2d(ref_array *x, ref_array *weight, ref_array *bias, kiln_window window,
                      int64_t groups, bool transposed) {
    /* Whether padding times an infinite weight is NaN is left open. */
    if (!x || !weight || !is_finite(weight)) return NULL;
    const int64_t *in = x->shape.dims, *w = weight->shape.dims;
    int64_t inputs = in[1] / groups, outputs = transposed ? w[1] : w[0] / groups;
    kiln_shape shape =
        KILN_SHAPE(in[0], groups * outputs, swept(&window, 0, in[2], w[2], transposed),
                   swept(&window, 1, in[3], w[3], transposed));
    if (shape.dims[2] < 1 || shape.dims[3] < 1) return NULL;
    kiln_dtype result =
        ref_promote(ref_promote(x->dtype, weight->dtype), bias ? bias->dtype : KILN_BOOL);
    ref_array *sums = ref_zeros(sum_type(result, result), shape);
    x = ref_astype(x, sums->dtype);
    weight = ref_astype(weight, sums->dtype);
    bias = ref_astype(bias, sums->dtype);
    int64_t at[4] = {0};
    for (int64_t i = 0; i < sums->size; i++, ref_advance(at, &shape)) {
        ref_total total = ref_total_begin(REF_SUM, sums->dtype);
        if (bias) ref_total_add(&total, bias->elements[at[1]]);
        for (int64_t tap = 0; tap < w[2] * w[3]; tap++) {
            int64_t row = source_of(&window, 0, in[2], at[2], tap / w[3], transposed);
            int64_t column = source_of(&window, 1, in[3], at[3], tap % w[3], transposed);
            for (int64_t c = 0; row >= 0 && column >= 0 && c < inputs; c++) {
                int64_t channel = at[1] / outputs * inputs + c;
                int64_t filter =
                    transposed ? channel * outputs + at[1] % outputs : at[1] * inputs + c;
                ref_total_add_product(&total,
                                      ref_at(x, (int64_t[]){at[0], channel, row, column}, 4),
                                      &weight->elements[filter * w[2] * w[3] + tap]);
            }
        }
        sums->elements[i] = ref_total_result(&total);
    }
    return ref_astype(sums, result);
}

ref_array *ref_pool2d(ref_pooling kind, ref_array *x, const int64_t *taps, kiln_window window) {
    if (!x) return NULL;
    const int64_t *in = x->shape.dims;
    kiln_shape shape = KILN_SHAPE(in[0], in[1], swept(&window, 0, in[2], taps[0], false),
                                  swept(&window, 1, in[3], taps[1], false));
    if (shape.dims[2] < 1 || shape.dims[3] < 1) return NULL;
    bool is_max = kind == REF_POOL_MAX, is_float = kiln_dtype_is_float(x->dtype);
    kiln_dtype result = is_max || is_float ? x->dtype : KILN_F32;
    x = ref_astype(x, is_max ? result : ref_working_type(result));
    ref_array *totals = ref_zeros(x->dtype, shape), *counts = ref_zeros(x->dtype, shape);
    int64_t at[4] = {0};
    for (int64_t i = 0; i < totals->size; i++, ref_advance(at, &shape)) {
        ref_total total = ref_total_begin(is_max ? REF_MAX : REF_SUM, x->dtype);
        if (is_max)
            ref_total_add(&total,
                          (ref_element){.value = is_float ? -INFINITY : ref_lowest(result)});
        for (int64_t tap = 0; tap < taps[0] * taps[1]; tap++) {
            int64_t row = source_of(&window, 0, in[2], at[2], tap / taps[1], false);
            int64_t column = source_of(&window, 1, in[3], at[3], tap % taps[1], false);
            if (row >= 0 && column >= 0)
                ref_total_add(&total, *ref_at(x, (int64_t[]){at[0], at[1], row, column}, 4));
        }
        totals->elements[i] = ref_total_result(&total);
        counts->elements[i].value = kind == REF_POOL_ALL ? taps[0] * taps[1] : total.count;
    }
    return is_max ? totals : ref_astype(ref_apply("div", totals, counts), result);
}
