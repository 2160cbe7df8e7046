/* The kernels of contraction, attention, scan, scatter, dequantise and sort, against their
 * decompositions on the interpreter. */
#include "graph/compose.h"
#include "graph/decompose.h"
#include "graph/quantized.h"
#include "reference/reference.h"

#include <math.h>

/* Each case is built twice, from the same numbers. */
typedef struct side {
    kiln_device *device;
    bool is_decomposed;
    uint64_t seed;
} side;

static kiln_tensor *data(side *self, kiln_dtype dtype, kiln_shape shape) {
    return ref_upload(self->device, ref_random(dtype, shape, REF_COARSE, self->seed++));
}

/* From -1 to `limit`, so that some are out of range. */
static kiln_tensor *integers(side *self, kiln_shape shape, int64_t limit) {
    ref_array *all = ref_zeros(KILN_I32, shape);
    for (int64_t i = 0; i < all->size; i++)
        all->elements[i].value = ref_draw(&self->seed, -1, limit);
    return ref_upload(self->device, all);
}

static void compare(kiln_device *device, kiln_tensor *(*build)(side *, int), int variants,
                    double tolerance) {
    for (int variant = 0; variant < variants; variant++) {
        kiln_scope scope = kiln_scope_open();
        ref_array *expected =
            ref_download(build(&(side){kiln_device_get("interp"), true}, variant));
        for (int64_t i = 0; i < expected->size; i++)
            expected->elements[i].slack = isfinite(expected->elements[i].value) ? tolerance : 0;
        REF_CHECK(build(&(side){device}, variant), expected);
        kiln_scope_close(scope);
        ref_free_all();
    }
}

static kiln_tensor *product(side *self, kiln_tensor *a, kiln_tensor *b, kiln_shape shape,
                            uint32_t axes, kiln_dtype dtype) {
    a = kiln_broadcast(a, &shape);
    b = kiln_broadcast(b, &shape);
    return self->is_decomposed ? kiln_decompose_contraction(a, b, axes, dtype)
                               : kiln_graph_contract(a, b, axes, dtype, KILN_PRECISION_FULL);
}

static kiln_tensor *contraction(side *self, int variant) {
    static const kiln_dtype types[][2] = {
        {KILN_F32, KILN_F32}, {KILN_F16, KILN_F32}, {KILN_I8, KILN_I32}};
    const kiln_dtype *type = types[variant % 3];
    kiln_tensor *a = data(self, type[0], KILN_SHAPE(3, 37, 1, 70)),
                *b = data(self, type[0], KILN_SHAPE(3, 1, 29, 70));
    return product(self, a, b, KILN_SHAPE(3, 37, 29, 70), variant < 3 ? 8 : 9, type[1]);
}

KILN_DEVICE_TEST(a_contraction_is_a_sum_of_products, device) { compare(device, contraction, 5, 0); }

static kiln_tensor *scan(side *self, int variant) {
    static const kiln_op ops[] = {KILN_OP_ADD, KILN_OP_MAX, KILN_OP_MUL};
    kiln_tensor *x = data(self, variant < 2 ? KILN_F32 : KILN_I32, KILN_SHAPE(3, 37, 70));
    return (self->is_decomposed ? kiln_decompose_scan : kiln_graph_scan)(ops[variant], x,
                                                                         2 - variant);
}

KILN_DEVICE_TEST(a_scan_is_a_few_shifted_steps, device) { compare(device, scan, 3, 0); }

static kiln_tensor *attention(side *self, int variant) {
    int64_t queries = variant & 1 ? 1 : 45, keys = variant & 1 ? 2100 : 70;
    kiln_tensor *q = data(self, KILN_F32, KILN_SHAPE(2, queries, 1, 24)),
                *k = data(self, KILN_F32, KILN_SHAPE(2, 1, keys, 24));
    kiln_tensor *logits = kiln_squeezed(
                    product(self, q, k, KILN_SHAPE(2, queries, keys, 24), 8, KILN_F32), 8),
                *second;
    logits = kiln_map_number(KILN_OP_MUL, logits, 0.125);
    kiln_tensor *values = data(self, KILN_F32, KILN_SHAPE(2, keys, 20));
    kiln_tensor *lengths = variant & 2 ? kiln_from_data(self->device, KILN_I32, KILN_SHAPE(2, 1, 1),
                                                        (int32_t[]){0, (int32_t)keys - 40}, 8)
                                       : NULL;
    kiln_attention_options options = {variant != 0, KILN_MASKED_ROWS_ZERO};
    kiln_tensor *first = (self->is_decomposed ? kiln_decompose_attention : kiln_graph_attention)(
        logits, values, lengths, options, &second);
    return kiln_graph_concat((kiln_tensor *[]){first, second}, 2, 2);
}

KILN_DEVICE_TEST(attention_is_a_softmax_and_a_product, device) {
    compare(device, attention, 4, 1e-4);
}

static kiln_tensor *scatter(side *self, int variant) {
    static const kiln_op ops[] = {KILN_OP_NOP, KILN_OP_ADD, KILN_OP_MAX};
    int64_t writes = variant < 3 ? 7 : 300;
    kiln_dtype dtype = variant < 6 ? KILN_F32 : KILN_I32;
    kiln_scatter how = {ops[variant % 3], .index_count = 2, .axes = {0, 2},
                        .view = {KILN_SHAPE(writes, 3), {0, 1}, {0, 2}, {0, 1}}};
    kiln_tensor *base = data(self, dtype, KILN_SHAPE(4, 6, 5)),
                *values = data(self, dtype, how.view.shape);
    kiln_tensor *indices[2] = {integers(self, KILN_SHAPE(writes), 4)};
    indices[1] = integers(self, KILN_SHAPE(writes), 5);
    return (self->is_decomposed ? kiln_decompose_scatter : kiln_graph_scatter)(&how, base, values,
                                                                               indices);
}

KILN_DEVICE_TEST(a_scatter_is_its_writes_in_order, device) { compare(device, scatter, 8, 0); }

/* The masks keep every scale finite, and a float32 one normal. */
static kiln_tensor *dequantize(side *self, int variant) {
    static const kiln_encoding encodings[] = {
        {"", 256, 7, 16, .scale_type = KILN_F16, .has_biases = true, 5, 3},
        {"", 64, 4, 32, .has_zeros = true, KILN_F32, .has_levels = true,
         .levels = {9, 200, 3, 77, 255, 0, 1, 128, 31, 64, 5, 6, 7, 8, 99, 100}}};
    const kiln_encoding *encoding = &encodings[variant];
    kiln_shape shape = KILN_SHAPE(2, 9, 288);
    ref_array *words =
        ref_zeros(KILN_U32, KILN_SHAPE(2, kiln_row_words(encoding, 288), KILN_PANEL_ROWS));
    for (int64_t i = 0; i < words->size; i++)
        words->elements[i].value = (ref_draw(&self->seed, 0, UINT32_MAX) & 0xbfffbfff) | 0x20000000;
    return (self->is_decomposed ? kiln_decompose_dequantize : kiln_graph_dequantize)(
        ref_upload(self->device, words), encoding, &shape);
}

KILN_DEVICE_TEST(dequantising_is_shifts_and_masks, device) { compare(device, dequantize, 2, 0); }

static kiln_tensor *sort(side *self, int variant) {
    kiln_tensor *x = data(self, variant < 2 ? KILN_F32 : KILN_I64, KILN_SHAPE(5, 37));
    kiln_sort_options options = {variant == 1 ? 9 : 37, variant > 0, variant > 0};
    return (self->is_decomposed ? kiln_decompose_sort : kiln_graph_sort)(x, options);
}

KILN_DEVICE_TEST(a_sort_puts_each_element_at_its_rank, device) { compare(device, sort, 3, 0); }
