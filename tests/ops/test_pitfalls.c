/* Faults that tensor compilers are known for, on every device. */
#include "reference/literals.h"

#include <string.h>

static kiln_tensor *pad_vector(kiln_tensor *x, int64_t before, int64_t after) {
    return kiln_pad(x, KILN_SHAPE(before), KILN_SHAPE(after), kiln_scalar_int(0));
}

/* In memory, unlike the tensors that Kiln knows to be constant. */
static kiln_tensor *buffer_of(kiln_device *device, kiln_dtype dtype, kiln_shape shape,
                              double value) {
    size_t width = kiln_dtype_size(dtype), bytes = (size_t)ref_size(&shape) * width;
    char *data = kiln_test_allocate(bytes + 1, 1);
    kiln_bits bits = kiln_bits_from_double(dtype, value);
    for (size_t at = 0; at < bytes; at += width) memcpy(data + at, &bits, width);
    return kiln_from_data(device, dtype, shape, data, bytes);
}

/* The interpreter would need minutes for the sizes that show a fault in generated code. */
static int64_t size_for(kiln_device *device, int64_t compiled, int64_t interpreted) {
    return device == interpreter() ? interpreted : compiled;
}

static kiln_tensor *total(kiln_tensor *x) { return kiln_sum(x, KILN_ALL_AXES, false); }

KILN_DEVICE_TEST(padding_stays_on_its_side_of_arithmetic, device) {
    kiln_tensor *zeros = VECTOR(device, KILN_F32, 0, 0);
    CHECK_VALUES(pad_vector(kiln_div(kiln_scalar(1), VECTOR(device, KILN_F32, 2, -4)), 1, 1), 0,
                 0.5, -0.25, 0);
    CHECK_VALUES(pad_vector(kiln_exp(zeros), 1, 1), 0, 1, 1, 0);
    CHECK_VALUES(kiln_exp(pad_vector(zeros, 1, 1)), 1, 1, 1, 1);
    kiln_tensor *padded = pad_vector(VECTOR(device, KILN_F32, -5, -2, -7), 1, 0);
    CHECK_VALUES(kiln_max(kiln_reshape(padded, KILN_SHAPE(2, 2)), KILN_AXES(1), false), 0, -2);
}

KILN_DEVICE_TEST(widened_integers_keep_their_sign, device) {
    for (kiln_dtype narrow = KILN_I8; narrow <= KILN_I32; narrow++) {
        kiln_tensor *x = kiln_astype(VECTOR(device, narrow, -128, -1, 0, 1, 127), KILN_I64);
        CHECK_VALUES(kiln_relu(x), 0, 0, 0, 1, 127);
        CHECK_VALUES(kiln_less(x, kiln_scalar_int(1)), 1, 1, 1, 0, 0);
        CHECK_VALUES(kiln_greater(x, kiln_scalar_int(-1)), 0, 0, 1, 1, 1);
    }
}

/* 300 * 300 is beyond float16. The long tails make a kernel end at each step of the product. */
KILN_DEVICE_TEST(half_products_are_unrounded_wherever_kernels_end, device) {
    kiln_tensor *halves = ARRAY(device, KILN_F16, KILN_SHAPE(2, 2), 150, 150, 150, 150);
    kiln_tensor *x = VECTOR(device, KILN_F16, 300, 300), *y = VECTOR(device, KILN_F16, 300, -299);
    CHECK_VALUES(kiln_matmul(kiln_matmul(halves, VECTOR(device, KILN_F16, 1, 1)), y), 300);
    kiln_tensor *terms[] = {kiln_mul(x, y), VECTOR(device, KILN_F16, 2)};
    CHECK_VALUES(kiln_einsum("a,b->b", terms, 2), 600);
    for (int tail = 152; tail < 162; tail++) {
        kiln_tensor *result = kiln_matmul(x, y);
        for (int i = 0; i < tail; i++) result = kiln_negative(result);
        CHECK_VALUES(result, tail % 2 ? -300 : 300);
    }
}

/* The sums are 35 - 1/256 and 2049, which float16 holds as 35 and 2048. */
KILN_DEVICE_TEST(a_half_product_is_rounded_before_its_epilogue, device) {
    enum { SIZE = 64 };
    kiln_tensor *corner = ARRAY(device, KILN_F16, KILN_SHAPE(2, 2), 35, -1. / 256, 2048, 1);
    kiln_tensor *a =
        kiln_pad(corner, KILN_SHAPE(0, 0), KILN_SHAPE(SIZE - 2, SIZE - 2), kiln_scalar_int(0));
    kiln_tensor *ones = buffer_of(device, KILN_F16, KILN_SHAPE(SIZE, SIZE), 1);
    kiln_tensor *whole = kiln_astype(kiln_matmul(a, ones), KILN_I32);
    KILN_CHECK_OK(kiln_realize(whole));
    CHECK_VALUES(GET(whole, SPAN(0, 3, 1), SPAN(5, 6, 1)), 35, 2048, 0);
}

KILN_DEVICE_TEST(reshape_follows_the_logical_order, device) {
    kiln_tensor *row = ARRAY(device, KILN_I32, KILN_SHAPE(1, 3), 1, 2, 3);
    kiln_tensor *padded = kiln_pad(row, KILN_SHAPE(1, 0), KILN_SHAPE(0, 2), kiln_scalar_int(0));
    CHECK_VALUES(kiln_reshape(padded, KILN_SHAPE(5, 2)), 0, 0, 0, 0, 0, 1, 2, 3, 0, 0);
    kiln_tensor *transposed = kiln_permute(COUNTING(device, KILN_I64, 2, 3), KILN_ALL_AXES);
    CHECK_VALUES(kiln_reshape(transposed, KILN_SHAPE(2, 3)), 0, 3, 1, 4, 2, 5);
}

KILN_DEVICE_TEST(slices_step_backwards, device) {
    kiln_tensor *x = COUNTING(device, KILN_I64, 10);
    kiln_subscript reversed = SPAN(KILN_OPEN, KILN_OPEN, -1);
    CHECK_VALUES(GET(GET(GET(x, reversed), SPAN(1, 8, 3)), reversed), 2, 5, 8);
    CHECK_VALUES(GET(x, SPAN(7, -20, -3)), 7, 4, 1);
    CHECK_FORM(GET(x, SPAN(2, 5, -1)), "i64 [0]");
}

KILN_DEVICE_TEST(empty_tensors_have_answers, device) {
    kiln_tensor *nothing = buffer_of(device, KILN_F32, KILN_SHAPE(0), 0);
    kiln_tensor *no_columns = buffer_of(device, KILN_F32, KILN_SHAPE(3, 0), 0);
    kiln_tensor *no_rows = buffer_of(device, KILN_F32, KILN_SHAPE(0, 3), 0);
    CHECK_VALUES(kiln_sum(no_columns, KILN_AXES(1), false), 0, 0, 0);
    CHECK_VALUES(kiln_prod(no_columns, KILN_AXES(1), false), 1, 1, 1);
    CHECK_VALUES(kiln_mean(no_columns, KILN_AXES(1), false), NAN, NAN, NAN);
    CHECK_VALUES(kiln_matmul(no_columns, no_rows), 0, 0, 0, 0, 0, 0, 0, 0, 0);
    REF_CHECK(kiln_sum(no_rows, KILN_AXES(1), false), ref_zeros(KILN_F32, KILN_SHAPE(0)));
    CHECK_VALUES(kiln_concat(TENSORS(nothing, VECTOR(device, KILN_F32, 4, 5)), 0), 4, 5);
    CHECK_REFUSED(kiln_max(nothing, KILN_ALL_AXES, false), KILN_E_SHAPE,
                  "max: cannot reduce an empty axis of [0]");
}

KILN_DEVICE_TEST(nan_wins_and_the_first_extreme_is_found, device) {
    kiln_tensor *x = VECTOR(device, KILN_F32, 3, NAN, 8, NAN);
    CHECK_VALUES(kiln_max(x, KILN_ALL_AXES, false), NAN);
    CHECK_VALUES(kiln_argmax(x, KILN_ALL_AXES, false), 1);
    CHECK_VALUES(kiln_maximum(x, kiln_scalar(5)), 5, NAN, 8, NAN);
    kiln_tensor *ties =
        kiln_permute(ARRAY(device, KILN_F32, KILN_SHAPE(2, 3), 1, 2, 9, 9, 0, 3), KILN_ALL_AXES);
    CHECK_VALUES(kiln_argmax(kiln_add(ties, kiln_scalar(1)), KILN_ALL_AXES, false), 1);
}

KILN_DEVICE_TEST(one_nan_survives_a_long_reduction, device) {
    ref_array *x = ref_random(KILN_F32, KILN_SHAPE(200003), REF_FINE, 1);
    x->elements[131073].value = NAN;
    CHECK_VALUES(kiln_min(ref_upload(device, x), KILN_ALL_AXES, false), NAN);
    CHECK_VALUES(kiln_argmin(ref_upload(device, x), KILN_ALL_AXES, false), 131073);
}

KILN_DEVICE_TEST(half_types_accumulate_in_float32, device) {
    kiln_tensor *u = VECTOR(device, KILN_F16, 200, 200, 200, 200, -200, -200, -200, -200, 3);
    kiln_tensor *v = VECTOR(device, KILN_F16, 200, 200, 200, 200, 200, 200, 200, 200, 1);
    CHECK_VALUES(kiln_matmul(u, v), 3);
    CHECK_VALUES(total(buffer_of(device, KILN_F16, KILN_SHAPE(6000), 1)), 6000);
    CHECK_VALUES(kiln_mean(buffer_of(device, KILN_F16, KILN_SHAPE(70000), 3), KILN_ALL_AXES, false),
                 3);
    CHECK_VALUES(GET(kiln_cumsum(buffer_of(device, KILN_BF16, KILN_SHAPE(1024), 1), 0), AT(-1)),
                 1024);
    CHECK_VALUES(kiln_mul(VECTOR(device, KILN_F16, 1.5, -2), kiln_scalar_int(2)), 3, -4);
}

KILN_DEVICE_TEST(large_sums_are_accurate_along_any_axis, device) {
    int64_t size = size_for(device, 20000000, 1000000);
    kiln_tensor *x = buffer_of(device, KILN_F32, KILN_SHAPE(size), 0.3);
    double whole = 0.3 * (double)size, half = whole / 2, quarter = whole / 4;
    CHECK_CLOSE(total(x), 1e-4, whole);
    CHECK_CLOSE(kiln_sum(kiln_reshape(x, KILN_SHAPE(-1, 2)), KILN_AXES(0), false), 1e-4, half,
                half);
    CHECK_CLOSE(kiln_sum(kiln_reshape(x, KILN_SHAPE(2, -1)), KILN_AXES(1), false), 1e-4, half,
                half);
    CHECK_CLOSE(kiln_matmul(x, x), 1e-4, 0.3 * whole);
    CHECK_CLOSE(kiln_matmul(kiln_reshape(x, KILN_SHAPE(2, -1)), kiln_reshape(x, KILN_SHAPE(-1, 2))),
                1e-4, 0.6 * quarter, 0.6 * quarter, 0.6 * quarter, 0.6 * quarter);
    CHECK_CLOSE(GET(kiln_cumsum(x, 0), AT(-1)), 1e-4, whole);
    kiln_tensor *columns = kiln_sum(kiln_reshape(x, KILN_SHAPE(-1, 200)), KILN_AXES(0), false);
    KILN_CHECK_OK(kiln_realize(columns));
    CHECK_CLOSE(GET(columns, AT(7)), 1e-4, whole / 200);
}

KILN_DEVICE_TEST(activations_saturate_without_overflow, device) {
    kiln_tensor *x = VECTOR(device, KILN_F32, -120, -15, 15, 120);
    CHECK_VALUES(kiln_tanh(x), -1, -1, 1, 1);
    CHECK_VALUES(kiln_gelu_tanh(x), 0, 0, 15, 120);
    CHECK_CLOSE(kiln_sigmoid(x), 1e-6, 0, 3.0590223e-7, 0.9999997, 1);
    CHECK_VALUES(kiln_softmax(kiln_mul(x, kiln_scalar(100)), KILN_ALL_AXES), 0, 0, 0, 1);
}

KILN_DEVICE_TEST(integer_division_floors_and_never_traps, device) {
    kiln_tensor *a = VECTOR(device, KILN_I32, -7, 7, -7, 7, INT32_MIN, 5);
    kiln_tensor *b = VECTOR(device, KILN_I32, 2, -2, -2, 2, -1, 0);
    CHECK_VALUES(kiln_floor_div(a, b), -4, -4, 3, 3, INT32_MIN, 0);
    CHECK_VALUES(kiln_remainder(a, b), 1, -1, -1, 1, 0, 0);
    CHECK_VALUES(kiln_trunc_div(a, b), -3, -3, 3, 3, INT32_MIN, 0);
    CHECK_VALUES(
        kiln_floor_div(VECTOR(device, KILN_I64, INT64_MIN, INT64_MAX), kiln_scalar_int(-1)),
        INT64_MIN, -INT64_MAX);
}

KILN_DEVICE_TEST(powers_keep_signs_and_every_digit, device) {
    CHECK_CLOSE(kiln_pow(VECTOR(device, KILN_F32, -2, -2, -2, 0, -0.5),
                         VECTOR(device, KILN_F32, 3, 2, 0.5, 0, -1)),
                0, -8, 4, NAN, 1, -2);
    CHECK_VALUES(kiln_pow(VECTOR(device, KILN_I64, 3, -7), VECTOR(device, KILN_I64, 39, 21)),
                 4052555153018976267, -558545864083284007);
}

KILN_DEVICE_TEST(overlapping_write_reads_its_source_first, device) {
    kiln_tensor *x = COUNTING(device, KILN_I64, 6);
    KILN_CHECK_OK(SET(x, GET(x, SPAN(KILN_OPEN, -2, 1)), SPAN(2, KILN_OPEN, 1)));
    CHECK_VALUES(x, 0, 1, 0, 1, 2, 3);

    /* The scope lets go of the slice, so that nothing but the overlap keeps x from being reused. */
    ref_array *expected = ref_arange(KILN_I64, KILN_SHAPE(1000000));
    x = ref_upload(device, expected);
    kiln_scope scope = kiln_scope_open();
    KILN_CHECK_OK(SET(x, GET(x, SPAN(KILN_OPEN, -2, 1)), SPAN(2, KILN_OPEN, 1)));
    kiln_scope_close(scope);
    for (int64_t i = 2; i < expected->size; i++) expected->elements[i].value -= 2;
    REF_CHECK(x, expected);
}

KILN_DEVICE_TEST(write_leaves_earlier_results_alone, device) {
    for (int x_first = 0; x_first < 2; x_first++) {
        kiln_tensor *x = VECTOR(device, KILN_F32, 1, 2, 3), *y = kiln_mul(x, kiln_scalar_int(2));
        KILN_CHECK_OK(SET(x, kiln_scalar_int(50), AT(0)));
        if (x_first) KILN_CHECK_OK(kiln_realize(x));
        CHECK_VALUES(y, 2, 4, 6);
        CHECK_VALUES(x, 50, 2, 3);
    }
}

KILN_DEVICE_TEST(large_indices_do_not_wrap, device) {
    int64_t rows = size_for(device, 65537, 3);
    if (kiln_device_limits(device)->max_buffer_bytes <= 1u << 31) rows = 1025;
    kiln_tensor *x = kiln_zeros(device, KILN_U8, KILN_SHAPE(rows, 32768));
    KILN_CHECK_OK(SET(x, kiln_scalar_int(9), AT(-1), AT(-1)));
    kiln_subscript last_two = SPAN(-2, KILN_OPEN, 1);
    CHECK_VALUES(GET(kiln_add(x, kiln_scalar_int(1)), AT(-1), last_two), 1, 10);
    KILN_CHECK_OK(kiln_realize(x));
    CHECK_VALUES(GET(kiln_add(x, kiln_scalar_int(1)), AT(-1), last_two), 1, 10);
    CHECK_VALUES(kiln_argmax(x, KILN_ALL_AXES, false), rows * 32768 - 1);
}

static kiln_tensor *chain_of_sums(kiln_device *device, int length) {
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *sum = kiln_zeros(device, KILN_F32, KILN_SHAPE(4));
    for (int i = 0; i < length; i++)
        sum = kiln_add(sum, buffer_of(device, KILN_F32, KILN_SHAPE(4), i % 3));
    return kiln_scope_return(scope, sum);
}

KILN_DEVICE_TEST(deep_and_wide_graphs_are_cut_up, device) {
    kiln_reset_counters();
    CHECK_VALUES(chain_of_sums(device, 5000), 4999, 4999, 4999, 4999);
    KILN_CHECK(kiln_counter_value(KILN_COUNTER_COMPILES) < 10);

    enum { PARTS = 3000 };
    kiln_tensor **parts = kiln_test_allocate(PARTS, sizeof(kiln_tensor *));
    for (int i = 0; i < PARTS; i++) parts[i] = VECTOR(device, KILN_I32, 2 * i, 2 * i + 1);
    REF_CHECK(kiln_concat(parts, PARTS, 0), ref_arange(KILN_I32, KILN_SHAPE(2 * PARTS)));
}

KILN_TEST(very_deep_graphs_need_no_stack) {
    KILN_CHECK(chain_of_sums(interpreter(), 100000));
    kiln_tensor *x = COUNTING(interpreter(), KILN_I32, 2, 3);
    for (int i = 0; i < 20000; i++) x = kiln_flip(kiln_permute(x, KILN_ALL_AXES), KILN_AXES(0));
    CHECK_VALUES(x, 0, 1, 2, 3, 4, 5);
}

/* Each step reads the one before at two places, so fusing them all would take 2^60 loads. */
KILN_TEST(shared_work_is_not_multiplied) {
    kiln_tensor *x = VECTOR(interpreter(), KILN_F64, 1, 0, 0, 0), *doubled = x;
    for (int i = 0; i < 60; i++) {
        x = kiln_add(x, kiln_roll(x, 1, 0));
        doubled = kiln_add(doubled, doubled);
    }
    CHECK_CLOSE(total(x), 1e-12, 0x1p60);
    CHECK_VALUES(doubled, 0x1p60, 0, 0, 0);
}

KILN_DEVICE_TEST(large_grids_are_covered, device) {
    kiln_tensor *ones = buffer_of(device, KILN_F32, KILN_SHAPE(70000, 2, 2), 1);
    REF_CHECK(kiln_matmul(ones, ones),
              ref_expand(ref_scalar(KILN_F32, 2), KILN_SHAPE(70000, 2, 2)));
    size_t size = (size_t)size_for(device, 40000000, 400000);
    unsigned char *filled = kiln_test_allocate(size, 1);
    kiln_tensor *fill = kiln_expand(VECTOR(device, KILN_U8, 7), KILN_SHAPE((int64_t)size));
    KILN_CHECK_OK(kiln_read(fill, filled, size));
    KILN_CHECK(filled[0] == 7 && memcmp(filled, filled + 1, size - 1) == 0);
}
