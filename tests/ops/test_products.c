/* Matrix products, einsum, convolutions and pooling, against plain loops. */
#include "reference/literals.h"

#include <string.h>

static ref_array *data(kiln_dtype dtype, kiln_shape shape) {
    static uint64_t seed;
    return ref_random(dtype, shape, REF_COARSE, seed++);
}

static void check_matmul(kiln_device *device, ref_array *a, ref_array *b, kiln_dtype accumulator) {
    REF_CHECK(kiln_matmul_with(ref_upload(device, a), ref_upload(device, b), accumulator,
                               KILN_PRECISION_FULL),
              ref_matmul(a, b, accumulator));
}

KILN_TEST(matmul_takes_every_pair_of_types) {
    for (int a = 0; a < REF_DTYPE_COUNT; a++)
        for (int b = 0; b < REF_DTYPE_COUNT; b++)
            check_matmul(interpreter(), ref_random(a, KILN_SHAPE(9, 3), REF_FINE, 1),
                         ref_random(b, KILN_SHAPE(3, 17), REF_FINE, 2), KILN_AUTO);
}

KILN_TEST(matmul_broadcasts_and_takes_vectors) {
    const kiln_shape shapes[][2] = {
        {KILN_SHAPE(4), KILN_SHAPE(4)},       {KILN_SHAPE(4), KILN_SHAPE(2, 4, 3)},
        {KILN_SHAPE(2, 3, 4), KILN_SHAPE(4)}, {KILN_SHAPE(2, 1, 3, 4), KILN_SHAPE(5, 4, 2)},
        {KILN_SHAPE(3, 1), KILN_SHAPE(1, 2)}, {KILN_SHAPE(0, 3, 4), KILN_SHAPE(1, 4, 2)}};
    for (size_t i = 0; i < KILN_LENGTH(shapes); i++)
        check_matmul(interpreter(), data(KILN_F32, shapes[i][0]), data(KILN_F32, shapes[i][1]),
                     KILN_AUTO);
}

KILN_DEVICE_TEST(matmul_sums_in_the_accumulator, device) {
    const kiln_dtype types[][2] = {
        {KILN_F32, KILN_AUTO}, {KILN_F16, KILN_F32}, {KILN_BF16, KILN_AUTO}, {KILN_I8, KILN_I32}};
    for (size_t i = 0; i < KILN_LENGTH(types); i++)
        check_matmul(device, ref_random(types[i][0], KILN_SHAPE(67, 45), REF_FINE, 1),
                     ref_random(types[i][0], KILN_SHAPE(45, 131), REF_FINE, 2), types[i][1]);
}

static kiln_tensor *einsum_on_new_data(const char *equation, const char *spelled_out) {
    static const int64_t sizes[] = {2, 3, 4, 5, 1, 3}; /* of a to f */
    ref_array *arrays[5];
    kiln_tensor *tensors[5];
    int count = 0;
    for (const char *c = spelled_out; *c != '>'; c++, count++) {
        kiln_shape shape = {0};
        for (; *c != ',' && *c != '-'; c++) shape.dims[shape.rank++] = sizes[*c - 'a'];
        tensors[count] = ref_upload(interpreter(), arrays[count] = data(KILN_I32, shape));
    }
    kiln_tensor *result = kiln_einsum(equation, tensors, (size_t)count);
    const char *mismatch = ref_mismatch(result, ref_einsum(spelled_out, arrays, count));
    if (mismatch) KILN_FAIL("%s: %s", equation, mismatch);
    return result;
}

KILN_TEST(einsum_agrees_with_one_loop_over_all_letters) {
    const char *const equations[] = {
        "ab->ba",        "abc->b",           "bb->",       "bab->ab",      "a,b->ab",
        "ab,ab->",       ",ab->b",           "abe,ec->ca", "abc,acd->dab", "ab,bc,cd->ad",
        "ab,ac,ad->dcb", "ab,bc,cf,fa,d->d", "bbc,cff->bf"};
    for (size_t i = 0; i < KILN_LENGTH(equations); i++)
        einsum_on_new_data(equations[i], equations[i]);
    einsum_on_new_data("cb, ba", "cb,ba->ac");
    einsum_on_new_data("...i,i...->...", "abc,cb->ab");
    einsum_on_new_data("aZ...", "abc->cba");
}

KILN_TEST(einsum_contracts_a_chain_in_a_cheap_order) {
    kiln_tensor *square = ref_upload(interpreter(), data(KILN_F32, KILN_SHAPE(50, 50)));
    kiln_tensor *vector = ref_upload(interpreter(), data(KILN_F32, KILN_SHAPE(50)));
    kiln_reset_counters();
    KILN_CHECK_OK(
        kiln_realize(kiln_einsum("ab,bc,cd,d->a", TENSORS(square, square, square, vector))));
    KILN_CHECK_EQ(kiln_counter_value(KILN_COUNTER_FLOPS), 3 * 2 * 50 * 50);
}

KILN_TEST(tensordot_and_outer_are_einsums) {
    ref_array *pair[] = {data(KILN_F64, KILN_SHAPE(2, 3, 4)), data(KILN_F64, KILN_SHAPE(4, 5, 2))};
    kiln_tensor *a = ref_upload(interpreter(), pair[0]), *b = ref_upload(interpreter(), pair[1]);
    REF_CHECK(kiln_tensordot(a, b, KILN_AXES(-1, 0), KILN_AXES(0, 2)),
              ref_einsum("abc,cda->bd", pair, 2));
    REF_CHECK(kiln_outer(a, b),
              ref_reshape(ref_einsum("abc,def->abcdef", pair, 2), KILN_SHAPE(24, 40)));
}

static void check_convolution(kiln_device *device, ref_array *x, ref_array *weight,
                              kiln_window window, int64_t groups, bool transposed) {
    int64_t channels = transposed ? weight->shape.dims[1] * groups : weight->shape.dims[0];
    ref_array *bias = data(x->dtype, KILN_SHAPE(channels));
    ref_array *expected = ref_conv2d(x, weight, bias, window, groups, transposed);
    kiln_tensor *result = (transposed ? kiln_conv_transpose2d : kiln_conv2d)(
        ref_upload(device, x), ref_upload(device, weight), ref_upload(device, bias), window, groups,
        KILN_PRECISION_FULL);
    if (expected)
        REF_CHECK(result, expected);
    else
        KILN_CHECK(!result && strstr(kiln_last_error()->message, "leaves no output"));
}

static kiln_window random_window(uint64_t *seed, int64_t *taps) {
    kiln_window window;
    for (int i = 0; i < 2; i++) {
        taps[i] = ref_draw(seed, 1, 5);
        window.stride[i] = ref_draw(seed, 1, 4);
        window.dilation[i] = ref_draw(seed, 1, 4);
        window.pad_before[i] = ref_draw(seed, 0, 4);
        window.pad_after[i] = ref_draw(seed, 0, 4);
    }
    return window;
}

KILN_TEST(convolutions_take_any_window) {
    uint64_t seed = 0;
    for (int i = 0; i < 400; i++) {
        bool transposed = i % 2;
        int64_t taps[2], groups = ref_draw(&seed, 1, 3), in = ref_draw(&seed, 1, 3),
                         out = ref_draw(&seed, 1, 2);
        kiln_window window = random_window(&seed, taps);
        if (transposed) window.pad_after[0] -= 2;
        int64_t height = ref_draw(&seed, 1, 12), width = ref_draw(&seed, 1, transposed ? 4 : 14);
        kiln_shape weight = transposed ? KILN_SHAPE(groups * in, out, taps[0], taps[1])
                                       : KILN_SHAPE(groups * out, in, taps[0], taps[1]);
        check_convolution(interpreter(),
                          data(KILN_F32, KILN_SHAPE(1 + i % 3 / 2, groups * in, height, width)),
                          data(KILN_F32, weight), window, groups, transposed);
    }
}

KILN_DEVICE_TEST(convolutions_of_each_form_compile, device) {
    const kiln_window same = {{1, 1}, {1, 1}, {1, 1}, {1, 1}},
                      uneven = {{2, 1}, {1, 2}, {0, 2}, {1, 3}};
    ref_array *x = data(KILN_F32, KILN_SHAPE(2, 12, 9, 19));
    check_convolution(device, x, data(KILN_F32, KILN_SHAPE(20, 12, 3, 3)), same, 1, false);
    check_convolution(device, x, data(KILN_F32, KILN_SHAPE(12, 1, 3, 3)), uneven, 12, false);
    check_convolution(device, ref_astype(x, KILN_F16), data(KILN_F16, KILN_SHAPE(32, 6, 2, 3)),
                      uneven, 2, false);
    check_convolution(device, x, data(KILN_F32, KILN_SHAPE(12, 17, 4, 3)), uneven, 1, true);
}

KILN_TEST(pooling_takes_any_window) {
    uint64_t seed = 0;
    for (int i = 0; i < 100; i++) {
        int64_t taps[2];
        kiln_window window = random_window(&seed, taps);
        ref_array *image =
            ref_random(i % REF_DTYPE_COUNT, KILN_SHAPE(1, 2, 17, 19), REF_SPIKED, seed);
        kiln_tensor *x = ref_upload(interpreter(), image);
        REF_CHECK(kiln_max_pool2d(x, taps[0], taps[1], window),
                  ref_pool2d(REF_POOL_MAX, image, taps, window));
        REF_CHECK(kiln_avg_pool2d(x, taps[0], taps[1], window, i % 2),
                  ref_pool2d(i % 2 ? REF_POOL_ALL : REF_POOL_INSIDE, image, taps, window));
    }
}

KILN_TEST(windows_of_one_axis_and_their_defaults) {
    kiln_tensor *x = ARRAY(interpreter(), KILN_F32, KILN_SHAPE(1, 5), 1, 2, 3, 4, 5);
    kiln_tensor *weight = ARRAY(interpreter(), KILN_F32, KILN_SHAPE(1, 1, 2), 1, 10);
    const kiln_window plain = {0}, spread = {.stride = {2}, .dilation = {2}, .pad_before = {1}};
    CHECK_VALUES(kiln_conv1d(x, weight, kiln_scalar(0), plain, 0, KILN_PRECISION_FULL), 21, 32, 43,
                 54);
    CHECK_VALUES(kiln_conv1d(x, weight, kiln_scalar(0.5), spread, 1, KILN_PRECISION_FULL), 20.5,
                 42.5);
    CHECK_VALUES(kiln_max_pool1d(x, 2, plain), 2, 4);
    CHECK_VALUES(kiln_avg_pool1d(x, 2, spread, true), 1, 3);
    CHECK_VALUES(kiln_avg_pool1d(x, 2, spread, false), 2, 3);
}
