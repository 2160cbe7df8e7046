/* How many kernels, compiles and bytes a computation takes. */
#include "reference/literals.h"

typedef struct cost {
    uint64_t kernels, compiles, flops, bytes;
} cost;

static cost cost_of(kiln_tensor *x) {
    kiln_reset_counters();
    KILN_CHECK_OK(kiln_realize(x));
    return (cost){kiln_counter_value(KILN_COUNTER_KERNELS),
                  kiln_counter_value(KILN_COUNTER_COMPILES), kiln_counter_value(KILN_COUNTER_FLOPS),
                  kiln_counter_value(KILN_COUNTER_BYTES_ALLOCATED)};
}

static ref_array *data(kiln_shape shape) {
    static uint64_t seed;
    return ref_random(KILN_F32, shape, REF_COARSE, seed++);
}

KILN_DEVICE_TEST(matmul_with_bias_and_relu_is_one_kernel, device) {
    ref_array *a = data(KILN_SHAPE(96, 64)), *b = data(KILN_SHAPE(64, 80)),
              *bias = data(KILN_SHAPE(80));
    kiln_tensor *y = kiln_relu(kiln_add(kiln_matmul(ref_upload(device, a), ref_upload(device, b)),
                                        ref_upload(device, bias)));
    cost spent = cost_of(y);
    KILN_CHECK_EQ(spent.kernels, 1);
    KILN_CHECK_EQ(spent.bytes, sizeof(float[96][80]));
    REF_CHECK(y, ref_apply("relu", ref_apply("add", ref_matmul(a, b, KILN_AUTO), bias), NULL));
    KILN_CHECK_EQ(cost_of(y).kernels, 0);
}

KILN_DEVICE_TEST(summed_product_is_the_matmul_kernel, device) {
    enum { M = 96, N = 80, K = 64 };
    ref_array *a = data(KILN_SHAPE(M, K)), *b = data(KILN_SHAPE(K, N));
    kiln_tensor *x = ref_upload(device, a), *w = ref_upload(device, b);
    kiln_tensor *rows = kiln_expand(kiln_reshape(x, KILN_SHAPE(M, 1, K)), KILN_SHAPE(M, N, K));
    kiln_tensor *columns = kiln_expand(kiln_permute(w, KILN_ALL_AXES), KILN_SHAPE(M, N, K));
    kiln_tensor *spelled = kiln_sum(kiln_mul(rows, columns), KILN_AXES(2), false);

    /* A name holds the hash of its kernel, so this holds with a warm cache too. */
    kiln_profile *profile = kiln_profile_begin();
    cost direct = cost_of(kiln_matmul(x, w)), spent = cost_of(spelled);
    KILN_CHECK_EQ(kiln_profile_count(profile), 2);
    KILN_CHECK_TEXT(kiln_profile_at(profile, 1)->name, kiln_profile_at(profile, 0)->name);
    kiln_profile_free(profile);
    KILN_CHECK_EQ(spent.compiles, 0);
    KILN_CHECK_EQ(direct.flops, 2 * M * N * K);
    KILN_CHECK_EQ(spent.flops, direct.flops);
    KILN_CHECK_EQ(spent.bytes, sizeof(float[M][N]));
    REF_CHECK(spelled, ref_matmul(a, b, KILN_AUTO));
}

KILN_DEVICE_TEST(softmax_and_layer_norm_are_one_kernel_each, device) {
    kiln_tensor *x = ref_upload(device, data(KILN_SHAPE(3, 1000))),
                *row = ref_upload(device, data(KILN_SHAPE(1000)));
    KILN_CHECK_EQ(cost_of(kiln_softmax(x, KILN_AXES(-1))).kernels, 1);
    KILN_CHECK_EQ(cost_of(kiln_softmax(x, KILN_AXES(0))).kernels, 1);
    KILN_CHECK_EQ(cost_of(kiln_layer_norm(x, KILN_AXES(-1), row, row, 1e-5)).kernels, 1);
}

KILN_DEVICE_TEST(views_and_elementwise_chains_are_one_kernel, device) {
    kiln_tensor *x = kiln_flip(
        kiln_permute(ref_upload(device, data(KILN_SHAPE(30, 20))), KILN_ALL_AXES), KILN_AXES(0));
    for (int i = 0; i < 5; i++) x = kiln_tanh(kiln_add(x, kiln_scalar(0.25)));
    cost spent = cost_of(x);
    KILN_CHECK_EQ(spent.kernels, 1);
    KILN_CHECK_EQ(spent.bytes, sizeof(float[30][20]));
}

KILN_DEVICE_TEST(new_sizes_and_scalars_compile_nothing, device) {
    for (int i = 0; i < 4; i++) {
        kiln_tensor *x = ref_upload(device, data(KILN_SHAPE(1001 + 2 * i)));
        cost spent = cost_of(kiln_mul(kiln_exp(x), kiln_scalar(0.37 + kiln_seconds())));
        if (i > 0) KILN_CHECK_EQ(spent.compiles, 0);
    }
}

KILN_DEVICE_TEST(convolution_makes_no_copy_of_its_windows, device) {
    kiln_tensor *x = ref_upload(device, data(KILN_SHAPE(2, 16, 20, 20))),
                *w = ref_upload(device, data(KILN_SHAPE(32, 16, 3, 3)));
    kiln_window same = {.pad_before = {1, 1}, .pad_after = {1, 1}};
    cost spent =
        cost_of(kiln_relu(kiln_conv2d(x, w, kiln_scalar(0), same, 1, KILN_PRECISION_FULL)));
    KILN_CHECK(spent.kernels <= 3);
    KILN_CHECK(spent.bytes < sizeof(float[2][32 + 3 * 16][20][20]));
}

KILN_DEVICE_TEST(a_write_to_an_unshared_tensor_reuses_its_memory, device) {
    kiln_tensor *x = ref_upload(device, data(KILN_SHAPE(100, 100)));
    kiln_reset_counters();
    KILN_CHECK_OK(SET(x, kiln_scalar(7), AT(3)));
    KILN_CHECK_OK(kiln_realize(x));
    KILN_CHECK_EQ(kiln_counter_value(KILN_COUNTER_BYTES_ALLOCATED), 0);
    KILN_CHECK_EQ(kiln_counter_value(KILN_COUNTER_BYTES_COPIED), 0);
    CHECK_VALUES(GET(x, AT(3), AT(99)), 7);
}
