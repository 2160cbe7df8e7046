/* Captures that share a program, or a history of sizes. */
#include "support/check.h"

enum { WIDTH = 64 };

static kiln_tensor *filled(kiln_device *device, kiln_shape shape, double value) {
    kiln_tensor *x = kiln_full(device, KILN_F32, shape, value);
    KILN_CHECK_OK(kiln_realize(x));
    return x;
}

/* x @ weights[0] + 2 * sum(weights[1]), whose first weight is packed and whose second is folded. */
static kiln_capture *capture_layer(kiln_tensor *x, kiln_tensor *const *weights) {
    kiln_capture *capture = kiln_capture_begin(&x, 1, &x);
    kiln_tensor *y = kiln_add(kiln_matmul(x, weights[0]),
                              kiln_mul(kiln_sum(weights[1], KILN_AXES(0), false), kiln_scalar(2)));
    KILN_CHECK_OK(kiln_capture_end(capture, &y, 1));
    return capture;
}

static float last_of_replay(kiln_capture *capture, kiln_tensor *x) {
    kiln_tensor *y = NULL;
    float values[8 * WIDTH];
    KILN_CHECK_OK(kiln_capture_replay(capture, &x, 1, &y));
    KILN_CHECK_OK(kiln_read(y, values, sizeof values));
    return values[8 * WIDTH - 1];
}

KILN_DEVICE_TEST(a_capture_runs_with_other_weights, device) {
    kiln_tensor *x = filled(device, KILN_SHAPE(8, WIDTH), 1), *layers[3][2];
    for (int i = 0; i < 3; i++) {
        layers[i][0] = filled(device, KILN_SHAPE(WIDTH, WIDTH), i + 1);
        layers[i][1] = filled(device, KILN_SHAPE(4, WIDTH), 100 * i);
    }
    kiln_capture *first = capture_layer(x, layers[0]);
    kiln_capture *second = kiln_capture_with_weights(first, layers[0], layers[1], 2);
    kiln_capture *third = kiln_capture_with_weights(second, layers[1], layers[2], 2);
    KILN_CHECK_NEAR(last_of_replay(second, x), 2 * WIDTH + 800, 0);
    KILN_CHECK_NEAR(last_of_replay(first, x), WIDTH, 0);
    kiln_capture_free(first);
    kiln_capture_free(second);
    KILN_CHECK_NEAR(last_of_replay(third, x), 3 * WIDTH + 1600, 0);
    KILN_CHECK_OK(kiln_assign(layers[2][1], kiln_scalar(0)));
    KILN_CHECK_NEAR(last_of_replay(third, x), 3 * WIDTH, 0);

    KILN_CHECK(!kiln_capture_with_weights(third, &layers[2][0], &layers[0][1], 1));
    KILN_CHECK_ERROR(KILN_E_ARGUMENT, "weight 0 is not like the one it replaces");
    kiln_capture_free(third);
}

KILN_TEST(a_weight_that_is_written_cannot_be_replaced) {
    kiln_device *device = kiln_test_device("interp");
    kiln_tensor *x = filled(device, KILN_SHAPE(2), 1), *total = filled(device, KILN_SHAPE(2), 0),
                *other = filled(device, KILN_SHAPE(2), 0);
    kiln_capture *capture = kiln_capture_begin(&x, 1, &x);
    KILN_CHECK_OK(kiln_assign(total, kiln_add(total, x)));
    KILN_CHECK_OK(kiln_capture_end(capture, NULL, 0));
    KILN_CHECK(!kiln_capture_with_weights(capture, &total, &other, 1));
    KILN_CHECK_ERROR(KILN_E_ARGUMENT, "writes to a weight");
    kiln_capture_free(capture);
}

KILN_TEST(captures_that_follow_one_another_share_their_kernels) {
    kiln_tensor *x = filled(kiln_test_device("cpu"), KILN_SHAPE(1000), 1);
    kiln_capture *earlier = NULL;
    for (int length = 500; length < 505; length++) {
        kiln_tensor *y;
        kiln_capture *capture = kiln_capture_begin(&x, 1, &y);
        y = kiln_sum(kiln_slice(y, 0, 0, length, 1), KILN_ALL_AXES, false);
        kiln_reset_counters();
        if (earlier) KILN_CHECK_OK(kiln_capture_follow(capture, earlier));
        KILN_CHECK_OK(kiln_capture_end(capture, &y, 1));
        if (length > 501) KILN_CHECK_EQ(kiln_counter_value(KILN_COUNTER_COMPILES), 0);
        float sum;
        KILN_CHECK_OK(kiln_capture_replay(capture, &x, 1, &y));
        KILN_CHECK_OK(kiln_read(y, &sum, sizeof sum));
        KILN_CHECK_NEAR(sum, length, 0);
        kiln_capture_free(earlier);
        earlier = capture;
    }
    kiln_capture_free(earlier);
}
