/* The reference's arrays: making them, and comparing tensors with them. */
#include "reference/reference.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static kiln_arena memory;

static void *allocate(size_t bytes) {
    void *block = kiln_arena_zeroed(&memory, 1, bytes + 1);
    KILN_CHECK(block);
    return block;
}

void ref_free_all(void) { kiln_arena_free(&memory); }

int64_t ref_size(const kiln_shape *shape) {
    int64_t size = 1;
    for (int i = 0; i < shape->rank; i++) size *= shape->dims[i];
    return size;
}

ref_array *ref_zeros(kiln_dtype dtype, kiln_shape shape) {
    ref_array *x = allocate(sizeof *x + (size_t)ref_size(&shape) * sizeof(ref_element));
    x->dtype = dtype;
    x->shape = shape;
    x->size = ref_size(&shape);
    return x;
}

ref_array *ref_arange(kiln_dtype dtype, kiln_shape shape) {
    ref_array *x = ref_zeros(dtype, shape);
    for (int64_t i = 0; i < x->size; i++) x->elements[i].value = ref_round(dtype, (ref_number)i);
    return x;
}

ref_array *ref_scalar(kiln_dtype dtype, ref_number value) {
    ref_array *x = ref_zeros(dtype, KILN_SCALAR_SHAPE);
    x->elements[0].value = ref_round(dtype, value);
    return x;
}

void ref_advance(int64_t *index, const kiln_shape *shape) {
    for (int i = shape->rank - 1; i >= 0 && ++index[i] == shape->dims[i]; i--) index[i] = 0;
}

ref_element *ref_at(ref_array *x, const int64_t *index, int rank) {
    int64_t position = 0;
    index += rank - x->shape.rank;
    for (int i = 0; i < x->shape.rank; i++)
        position = position * x->shape.dims[i] + (x->shape.dims[i] == 1 ? 0 : index[i]);
    return &x->elements[position];
}

bool ref_broadcast_shapes(const kiln_shape *a, const kiln_shape *b, kiln_shape *joint) {
    *joint = (kiln_shape){.rank = (int)kiln_most(a->rank, b->rank)};
    for (int back = 1; back <= joint->rank; back++) {
        int64_t of_a = back <= a->rank ? a->dims[a->rank - back] : 1;
        int64_t of_b = back <= b->rank ? b->dims[b->rank - back] : 1;
        if (of_a != of_b && of_a != 1 && of_b != 1) return false;
        joint->dims[joint->rank - back] = of_a == 1 ? of_b : of_a;
    }
    return true;
}

static uint64_t random_bits(uint64_t *seed) {
    uint64_t x = *seed += 0xa0761d6478bd642fu;
    unsigned __int128 product = (unsigned __int128)x * (x ^ 0xe7037ed1a0b428dbu);
    return (uint64_t)(product >> 64) ^ (uint64_t)product;
}

int64_t ref_draw(uint64_t *seed, int64_t low, int64_t high) {
    return low + (int64_t)(random_bits(seed) % (uint64_t)(high - low + 1));
}

static ref_number random_value(kiln_dtype dtype, ref_texture texture, uint64_t *seed) {
    bool is_float = kiln_dtype_is_float(dtype);
    if (dtype == KILN_BOOL) return (ref_number)ref_draw(seed, 0, 1);
    if (texture == REF_FINE)
        return is_float ? (ref_number)random_bits(seed) * 0x1p-62L - 2
                        : ref_wrap(dtype, random_bits(seed));
    if (texture == REF_SPIKED && ref_draw(seed, 0, 15) == 0) {
        const ref_number ends[] = {ref_lowest(dtype), ref_highest(dtype), NAN, INFINITY, -INFINITY};
        return ends[is_float ? ref_draw(seed, 2, 4) : ref_draw(seed, 0, 1)];
    }
    return (ref_number)ref_draw(seed, kiln_dtype_is_unsigned(dtype) ? 0 : -8, 8) /
           (is_float ? 4 : 1);
}

ref_array *ref_random(kiln_dtype dtype, kiln_shape shape, ref_texture texture, uint64_t seed) {
    ref_array *x = ref_zeros(dtype, shape);
    for (int64_t i = 0; i < x->size; i++)
        x->elements[i].value = ref_round(dtype, random_value(dtype, texture, &seed));
    return x;
}

kiln_tensor *ref_upload(kiln_device *device, const ref_array *x) {
    size_t width = kiln_dtype_size(x->dtype), bytes = (size_t)x->size * width;
    char *data = allocate(bytes);
    for (int64_t i = 0; i < x->size; i++) {
        ref_number value = x->elements[i].value;
        kiln_bits_store(x->dtype, data + (size_t)i * width,
                        kiln_dtype_is_float(x->dtype)
                            ? kiln_bits_from_double(x->dtype, (double)value)
                            : ref_bits(value));
    }
    return kiln_from_data(device, x->dtype, x->shape, data, bytes);
}

ref_array *ref_download(kiln_tensor *tensor) {
    if (!tensor) return NULL;
    ref_array *x = ref_zeros(kiln_tensor_dtype(tensor), kiln_tensor_shape(tensor));
    size_t width = kiln_dtype_size(x->dtype), bytes = (size_t)x->size * width;
    char *data = allocate(bytes);
    if (kiln_read(tensor, data, bytes) != KILN_OK) return NULL;
    /* As a byte, so that a bool other than 0 or 1 shows. */
    kiln_dtype stored = x->dtype == KILN_BOOL ? KILN_U8 : x->dtype;
    for (int64_t i = 0; i < x->size; i++) {
        kiln_bits bits = kiln_bits_load(stored, data + (size_t)i * width);
        x->elements[i].value = kiln_dtype_is_float(stored) ? kiln_bits_to_double(stored, bits)
                                                           : ref_wrap(stored, bits);
    }
    return x;
}

static bool agrees(ref_number actual, ref_element expected) {
    return isinf(expected.slack) || actual == expected.value ||
           (isnan(actual) && isnan(expected.value)) ||
           fabsl(actual - expected.value) <= expected.slack;
}

const char *ref_mismatch(kiln_tensor *tensor, const ref_array *expected) {
    static char message[1024];
    if (!expected) return "the reference has no answer";
    const ref_array *actual = ref_download(tensor);
    if (!actual) return kiln_last_error()->message;
    kiln_short_text shape = kiln_shape_text(&actual->shape);
    if (actual->dtype != expected->dtype ||
        strcmp(shape.chars, kiln_shape_text(&expected->shape).chars) != 0) {
        (void)snprintf(message, sizeof message, "got %s %s, not %s %s",
                       kiln_dtype_name(actual->dtype), shape.chars,
                       kiln_dtype_name(expected->dtype), kiln_shape_text(&expected->shape).chars);
        return message;
    }
    int64_t wrong = 0, first = 0;
    for (int64_t i = 0; i < actual->size; i++)
        if (!agrees(actual->elements[i].value, expected->elements[i]) && wrong++ == 0) first = i;
    if (wrong == 0) return NULL;
    (void)snprintf(message, sizeof message,
                   "%" PRId64 " wrong in %s %s; element %" PRId64 " is %.20Lg, not %.20Lg +- %.3g",
                   wrong, kiln_dtype_name(actual->dtype), shape.chars, first,
                   actual->elements[first].value, expected->elements[first].value,
                   expected->elements[first].slack);
    return message;
}

void ref_check(kiln_tensor *tensor, const ref_array *expected, const char *file, int line) {
    const char *mismatch = ref_mismatch(tensor, expected);
    if (mismatch) kiln_test_fail(file, line, "%s", mismatch);
}
