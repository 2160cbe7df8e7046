/* The reference's reductions and scans, and the layers made of them. */
#include "reference/reference.h"

#include <stdlib.h>

/* Moves the reduced axes last, so that each result comes from `length` elements in a row. */
typedef struct lines {
    ref_array *elements;
    kiln_shape result;
    int64_t length;
    int64_t order[KILN_MAX_RANK];
} lines;

static lines lines_of(ref_array *x, uint32_t axes) {
    lines self = {.result = x->shape, .length = 1};
    int count = 0;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (!(axes >> axis & 1)) self.order[count++] = axis;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (!(axes >> axis & 1)) continue;
        self.order[count++] = axis;
        self.length *= x->shape.dims[axis];
        self.result.dims[axis] = 1;
    }
    self.elements = ref_permute(x, self.order);
    return self;
}

static kiln_dtype result_type(ref_fold fold, kiln_dtype dtype) {
    if (fold == REF_MAX || fold == REF_MIN || kiln_dtype_is_float(dtype)) return dtype;
    return kiln_dtype_is_unsigned(dtype) ? KILN_U64 : KILN_I64;
}

static ref_array *widened(ref_array *x, kiln_dtype dtype) {
    return ref_astype(ref_astype(x, dtype), kiln_dtype_is_half(dtype) ? KILN_F32 : dtype);
}

ref_array *ref_reduce(ref_fold fold, ref_array *x, uint32_t axes) {
    if (!x) return NULL;
    kiln_dtype dtype = result_type(fold, x->dtype);
    lines along = lines_of(widened(x, dtype), axes);
    if (along.length == 0 && (fold == REF_MAX || fold == REF_MIN)) return NULL;
    ref_array *result = ref_zeros(along.elements->dtype, along.result);
    for (int64_t i = 0; i < result->size; i++) {
        ref_total total = ref_total_begin(fold, result->dtype);
        for (int64_t k = 0; k < along.length; k++)
            ref_total_add(&total, along.elements->elements[i * along.length + k]);
        result->elements[i] = ref_total_result(&total);
    }
    return ref_astype(result, dtype);
}

ref_array *ref_combine(ref_fold fold, ref_array *x, ref_array *positions, ref_array *value) {
    if (!x || !positions || !(value = ref_expand(ref_astype(value, x->dtype), positions->shape)))
        return NULL;
    value = widened(value, result_type(fold, x->dtype));
    ref_array *result = ref_reshape(widened(x, value->dtype), x->shape);
    ref_total *totals = calloc((size_t)x->size + 1, sizeof *totals);
    if (!totals) return NULL;
    for (int64_t i = 0; i < x->size; i++) {
        totals[i] = ref_total_begin(fold, result->dtype);
        totals[i].sequential = true;
        ref_total_add(&totals[i], result->elements[i]);
    }
    for (int64_t i = 0; i < value->size; i++)
        ref_total_add(&totals[(int64_t)positions->elements[i].value], value->elements[i]);
    for (int64_t i = 0; i < x->size; i++) result->elements[i] = ref_total_result(&totals[i]);
    free(totals);
    return ref_astype(result, x->dtype);
}

static ref_element position_of_extreme(const ref_element *line, int64_t length, int direction) {
    int64_t best = 0;
    for (int64_t k = 1; k < length && !isnan(line[best].value); k++)
        if (isnan(line[k].value) || direction * line[k].value > direction * line[best].value)
            best = k;
    for (int64_t k = 0; k < length; k++) {
        double doubt = line[k].slack + line[best].slack;
        if (isinf(doubt) ||
            (k != best && doubt > 0 && fabsl(line[k].value - line[best].value) <= doubt))
            return REF_UNKNOWN;
    }
    return (ref_element){.value = (ref_number)best};
}

ref_array *ref_arg_extreme(ref_fold fold, ref_array *x, uint32_t axes) {
    if (!x) return NULL;
    lines along = lines_of(x, axes);
    if (along.length == 0) return NULL;
    ref_array *result = ref_zeros(KILN_I64, along.result);
    for (int64_t i = 0; i < result->size; i++)
        result->elements[i] = position_of_extreme(along.elements->elements + i * along.length,
                                                  along.length, fold == REF_MAX ? 1 : -1);
    return result;
}

static kiln_dtype float_or(kiln_dtype otherwise, const ref_array *x) {
    return kiln_dtype_is_float(x->dtype) ? x->dtype : otherwise;
}

/* Allows for a formula that takes a few more steps than the one here. */
static ref_array *loosened(ref_array *x) {
    for (int64_t i = 0; x && i < x->size; i++)
        if (isfinite(x->elements[i].value))
            x->elements[i].slack +=
                (double)ldexpl(fabsl(x->elements[i].value), 3 - ref_digits(x->dtype));
    return x;
}

ref_array *ref_mean(ref_array *x, uint32_t axes) {
    if (!x) return NULL;
    ref_array *sums = ref_reduce(REF_SUM, widened(x, float_or(KILN_F64, x)), axes);
    int64_t count = sums->size ? x->size / sums->size : 1;
    ref_array *means = ref_apply("div", sums, ref_scalar(sums->dtype, (ref_number)count));
    return ref_astype(means, float_or(KILN_F64, x));
}

static ref_array *centred(ref_array *x, uint32_t axes) {
    return ref_apply("sub", x, ref_mean(x, axes));
}

ref_array *ref_var(ref_array *x, uint32_t axes) {
    if (!x) return NULL;
    ref_array *gaps = centred(widened(x, float_or(KILN_F64, x)), axes);
    return ref_astype(ref_mean(ref_apply("square", gaps, NULL), axes), float_or(KILN_F64, x));
}

ref_array *ref_softmax(ref_array *x, uint32_t axes) {
    if (!x) return NULL;
    ref_array *values = widened(x, float_or(KILN_F32, x));
    ref_array *weights =
        ref_apply("exp", ref_apply("sub", values, ref_reduce(REF_MAX, values, axes)), NULL);
    return ref_astype(loosened(ref_apply("div", weights, ref_reduce(REF_SUM, weights, axes))),
                      float_or(KILN_F32, x));
}

ref_array *ref_layer_norm(ref_array *x, uint32_t axes, double epsilon) {
    if (!x) return NULL;
    ref_array *values = widened(x, float_or(KILN_F32, x));
    ref_array *spread = ref_apply("add", ref_var(values, axes), ref_scalar(values->dtype, epsilon));
    ref_array *result = ref_apply("div", centred(values, axes), ref_apply("sqrt", spread, NULL));
    return ref_astype(loosened(result), float_or(KILN_F32, x));
}

ref_array *ref_scan(ref_fold fold, ref_array *x, int axis) {
    if (!x) return NULL;
    kiln_dtype dtype = result_type(fold, x->dtype);
    lines along = lines_of(widened(x, dtype), 1U << axis);
    ref_array *running = along.elements;
    for (int64_t start = 0; start < running->size; start += along.length) {
        ref_total total = ref_total_begin(fold, running->dtype);
        total.sequential = true;
        for (int64_t i = start; i < start + along.length; i++) {
            ref_total_add(&total, running->elements[i]);
            running->elements[i] = ref_total_result(&total);
        }
    }
    int64_t back[KILN_MAX_RANK];
    for (int i = 0; i < x->shape.rank; i++) back[along.order[i]] = i;
    return ref_astype(ref_permute(running, back), dtype);
}
