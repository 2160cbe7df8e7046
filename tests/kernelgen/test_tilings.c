/* Work that is too large for the general kernels, under the tilings that the cost models offer. The
 * tuner holds each of them to the first, and the winner is held to plain loops. */
#include "reference/literals.h"

#include <stdlib.h>
#include <string.h>

static ref_array *data(kiln_dtype dtype, kiln_shape shape) {
    static uint64_t seed;
    return ref_random(dtype, shape, REF_COARSE, seed++);
}

static void add_up(void *totals, const kiln_tuning_progress *progress) {
    if (!progress->finished) return;
    ((kiln_tuning_progress *)totals)->tried += progress->tried;
    ((kiln_tuning_progress *)totals)->rejected += progress->rejected;
}

static void check_tilings(kiln_tensor *result, ref_array *expected) {
    static kiln_tuning_progress totals;
    totals = (kiln_tuning_progress){0};
    const char *seconds = getenv("KILN_TUNE_BUDGET");
    KILN_CHECK_OK(kiln_tuning_clear());
    KILN_CHECK_OK(kiln_set_tuning_budget(seconds ? strtod(seconds, NULL) : 0.7));
    kiln_set_tuning_callback(add_up, &totals);
    kiln_set_tuning(true);
    kiln_status status = kiln_realize(result);
    kiln_set_tuning(false);
    KILN_CHECK_OK(status);
    KILN_CHECK_EQ(totals.rejected, 0);
    KILN_CHECK(totals.tried > 0 ||
               strcmp(kiln_device_name(kiln_tensor_device(result)), "interp") == 0);
    REF_CHECK(result, expected);
}

static void check_matmul(kiln_device *device, kiln_dtype dtype, int m, int n, int k) {
    ref_array *a = data(dtype, KILN_SHAPE(m, k)), *b = data(dtype, KILN_SHAPE(k, n));
    check_tilings(kiln_matmul(ref_upload(device, a), ref_upload(device, b)),
                  ref_matmul(a, b, KILN_AUTO));
}

KILN_DEVICE_TEST(products_under_every_tiling, device) {
    check_matmul(device, KILN_F32, 70, 96, 72);
    check_matmul(device, KILN_F16, 136, 72, 80);
    check_matmul(device, KILN_BF16, 67, 75, 69);
    check_matmul(device, KILN_F32, 5, 9, 9001);
    check_matmul(device, KILN_I32, 300, 3, 50);
    check_matmul(device, KILN_F64, 1, 130, 520);
}

KILN_DEVICE_TEST(quantized_products_under_every_tiling, device) {
    static const int sizes[][3] = {{1, 64, 2112}, {5, 40, 544}, {40, 136, 512}};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        ref_array *x = ref_codes(sizes[i][0], sizes[i][2], 127, 127),
                  *w = ref_codes(sizes[i][1], sizes[i][2], 7, -8);
        kiln_tensor *q = kiln_quantize(ref_upload(device, w), "q4_0");
        check_tilings(kiln_matmul(ref_upload(device, x), kiln_swap_axes(q, 0, 1)),
                      ref_matmul(x, ref_permute(w, (int64_t[]){1, 0}), KILN_AUTO));
    }
}

KILN_DEVICE_TEST(folds_under_every_tiling, device) {
    static const int64_t shapes[][3] = {{3, 70000, 1}, {1, 5000, 37}, {700, 52, 1}, {9, 40, 130}};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        ref_array *x = data(KILN_I32, KILN_SHAPE(shapes[i][0], shapes[i][1], shapes[i][2]));
        check_tilings(kiln_sum(ref_upload(device, x), KILN_AXES(1), true),
                      ref_reduce(REF_SUM, x, 2));
    }
}

KILN_DEVICE_TEST(scans_under_every_tiling, device) {
    static const int64_t shapes[][3] = {{1, 70001, 1}, {1, 5000, 37}};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        ref_array *x =
            data(i ? KILN_I32 : KILN_F32, KILN_SHAPE(shapes[i][0], shapes[i][1], shapes[i][2]));
        check_tilings(kiln_cumsum(ref_upload(device, x), 1), ref_scan(REF_SUM, x, 1));
    }
}

KILN_DEVICE_TEST(transposes_under_every_tiling, device) {
    for (int size = 200; size <= 201; size++) {
        ref_array *x = data(size % 2 ? KILN_F16 : KILN_F32, KILN_SHAPE(size, 180));
        check_tilings(kiln_permute(ref_upload(device, x), KILN_AXES(1, 0)),
                      ref_permute(x, (int64_t[]){1, 0}));
    }
}
