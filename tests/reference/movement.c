/* The reference's views and indexing, all of which copy. */
#include "reference/reference.h"

#include <string.h>

static kiln_shape strides_of(const ref_array *x) {
    kiln_shape strides = {.rank = x->shape.rank};
    int64_t stride = 1;
    for (int i = strides.rank - 1; i >= 0; stride *= x->shape.dims[i--]) strides.dims[i] = stride;
    return strides;
}

ref_array *ref_as_strided(ref_array *x, kiln_shape shape, kiln_shape strides, int64_t offset) {
    if (!x) return NULL;
    ref_array *result = ref_zeros(x->dtype, shape);
    int64_t index[KILN_MAX_RANK] = {0};
    for (int64_t i = 0; i < result->size; i++, ref_advance(index, &shape)) {
        int64_t position = offset;
        for (int axis = 0; axis < shape.rank; axis++) position += index[axis] * strides.dims[axis];
        if (position < 0 || position >= x->size) return NULL;
        result->elements[i] = x->elements[position];
    }
    return result;
}

ref_array *ref_reshape(ref_array *x, kiln_shape shape) {
    if (!x || ref_size(&shape) != x->size) return NULL;
    ref_array *result = ref_zeros(x->dtype, shape);
    memcpy(result->elements, x->elements, (size_t)x->size * sizeof(ref_element));
    return result;
}

ref_array *ref_expand(ref_array *x, kiln_shape shape) {
    kiln_shape joint;
    if (!x || !ref_broadcast_shapes(&x->shape, &shape, &joint) || joint.rank != shape.rank ||
        memcmp(joint.dims, shape.dims, (size_t)shape.rank * sizeof(int64_t)) != 0)
        return NULL;
    ref_array *result = ref_zeros(x->dtype, shape);
    int64_t index[KILN_MAX_RANK] = {0};
    for (int64_t i = 0; i < result->size; i++, ref_advance(index, &shape))
        result->elements[i] = *ref_at(x, index, shape.rank);
    return result;
}

ref_array *ref_permute(ref_array *x, const int64_t *order) {
    if (!x) return NULL;
    kiln_shape own = strides_of(x), shape = x->shape, strides = own;
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = x->shape.dims[order[i]];
        strides.dims[i] = own.dims[order[i]];
    }
    return ref_as_strided(x, shape, strides, 0);
}

ref_array *ref_slice(ref_array *x, int axis, int64_t start, int64_t count, int64_t step) {
    if (!x) return NULL;
    kiln_shape shape = x->shape, strides = strides_of(x);
    int64_t offset = start * strides.dims[axis];
    shape.dims[axis] = count;
    strides.dims[axis] *= step;
    return ref_as_strided(x, shape, strides, offset);
}

ref_array *ref_windows(ref_array *x, int axis, int64_t size, int64_t stride, int64_t dilation) {
    if (!x || (size - 1) * dilation >= x->shape.dims[axis]) return NULL;
    kiln_shape shape = x->shape, strides = strides_of(x);
    shape.dims[axis] = 0;
    while (shape.dims[axis] * stride + (size - 1) * dilation < x->shape.dims[axis])
        shape.dims[axis]++;
    shape.dims[shape.rank++] = size;
    strides.dims[strides.rank++] = strides.dims[axis] * dilation;
    strides.dims[axis] *= stride;
    return ref_as_strided(x, shape, strides, 0);
}

/* Copies `part` into `whole`, with its first element at `corner`. */
static void place(ref_array *whole, const ref_array *part, const int64_t *corner) {
    int64_t index[KILN_MAX_RANK] = {0}, moved[KILN_MAX_RANK] = {0};
    for (int64_t i = 0; i < part->size; i++, ref_advance(index, &part->shape)) {
        for (int axis = 0; axis < part->shape.rank; axis++)
            moved[axis] = index[axis] + corner[axis];
        *ref_at(whole, moved, part->shape.rank) = part->elements[i];
    }
}

ref_array *ref_pad(ref_array *x, kiln_shape before, kiln_shape after, ref_number fill) {
    if (!x) return NULL;
    kiln_shape shape = x->shape;
    for (int i = 0; i < shape.rank; i++) shape.dims[i] += before.dims[i] + after.dims[i];
    ref_array *result = ref_expand(ref_scalar(x->dtype, fill), shape);
    place(result, x, before.dims);
    return result;
}

ref_array *ref_concat(ref_array *a, ref_array *b, int axis) {
    if (!a || !b) return NULL;
    kiln_shape shape = a->shape;
    shape.dims[axis] += b->shape.dims[axis];
    ref_array *result = ref_zeros(ref_promote(a->dtype, b->dtype), shape);
    int64_t corner[KILN_MAX_RANK] = {0};
    place(result, ref_astype(a, result->dtype), corner);
    corner[axis] = a->shape.dims[axis];
    place(result, ref_astype(b, result->dtype), corner);
    return result;
}

ref_array *ref_take(ref_array *x, ref_array *indices, int axis) {
    if (!x || !indices) return NULL;
    int64_t length = x->shape.dims[axis], inner = strides_of(x).dims[axis];
    for (const ref_element *row = indices->elements; row < indices->elements + indices->size; row++)
        if (row->slack > 0 || row->value < -length || row->value >= length) return NULL;
    kiln_shape shape = {0};
    for (int i = 0; i < x->shape.rank; i++) {
        for (int j = 0; i == axis && j < indices->shape.rank; j++)
            shape.dims[shape.rank++] = indices->shape.dims[j];
        if (i != axis) shape.dims[shape.rank++] = x->shape.dims[i];
    }
    ref_array *result = ref_zeros(x->dtype, shape);
    for (int64_t i = 0; i < result->size; i++) {
        int64_t row =
            ((int64_t)indices->elements[i / inner % indices->size].value + length) % length;
        result->elements[i] =
            x->elements[(i / inner / indices->size * length + row) * inner + i % inner];
    }
    return result;
}

ref_array *ref_put(ref_array *x, ref_array *positions, ref_array *value) {
    if (!x || !positions) return NULL;
    value = ref_expand(ref_astype(value, x->dtype), positions->shape);
    if (!value) return NULL;
    ref_array *result = ref_reshape(x, x->shape);
    for (int64_t i = 0; i < value->size; i++)
        result->elements[(int64_t)positions->elements[i].value] = value->elements[i];
    return result;
}
