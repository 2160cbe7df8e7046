/* Reductions, scans and normalization, against plain loops. */
#include "reference/literals.h"

static kiln_axes axes_in(uint32_t mask) {
    kiln_axes axes = {0};
    for (int axis = 0; mask >> axis; axis++)
        if (mask >> axis & 1) axes.axes[axes.count++] = axis;
    return axes;
}

static void check_reductions(ref_array *data, uint32_t mask) {
    kiln_tensor *x = ref_upload(interpreter(), data);
    kiln_axes axes = axes_in(mask);
    REF_CHECK(kiln_sum(x, axes, true), ref_reduce(REF_SUM, data, mask));
    REF_CHECK(kiln_prod(x, axes, true), ref_reduce(REF_PRODUCT, data, mask));
    REF_CHECK(kiln_max(x, axes, true), ref_reduce(REF_MAX, data, mask));
    REF_CHECK(kiln_min(x, axes, true), ref_reduce(REF_MIN, data, mask));
    REF_CHECK(kiln_argmax(x, axes, true), ref_arg_extreme(REF_MAX, data, mask));
    REF_CHECK(kiln_argmin(x, axes, true), ref_arg_extreme(REF_MIN, data, mask));
    REF_CHECK(kiln_any(x, axes, true), ref_reduce(REF_MAX, ref_astype(data, KILN_BOOL), mask));
    REF_CHECK(kiln_all(x, axes, true), ref_reduce(REF_MIN, ref_astype(data, KILN_BOOL), mask));
    REF_CHECK(kiln_mean(x, axes, true), ref_mean(data, mask));
    REF_CHECK(kiln_var(x, axes, true, 0), ref_var(data, mask));
    REF_CHECK(kiln_softmax(x, axes), ref_softmax(data, mask));
    REF_CHECK(kiln_layer_norm(x, axes, kiln_scalar(1), kiln_scalar(0), 0.5),
              ref_layer_norm(data, mask, 0.5));
}

KILN_TEST(reductions_agree_for_all_types_and_axes) {
    for (int dtype = 0; dtype < REF_DTYPE_COUNT; dtype++)
        for (uint32_t mask = 0; mask < 8; mask++)
            check_reductions(ref_random(dtype, KILN_SHAPE(3, 2, 5), REF_SPIKED, mask), mask);
}

KILN_TEST(scans_agree_for_all_types_and_axes) {
    for (int dtype = 0; dtype < REF_DTYPE_COUNT; dtype++) {
        ref_array *data = ref_random(dtype, KILN_SHAPE(3, 2, 5), REF_SPIKED, 1);
        for (int axis = 0; axis < 3; axis++) {
            REF_CHECK(kiln_cumsum(ref_upload(interpreter(), data), axis),
                      ref_scan(REF_SUM, data, axis));
            REF_CHECK(kiln_cumprod(ref_upload(interpreter(), data), axis - 3),
                      ref_scan(REF_PRODUCT, data, axis));
        }
    }
}

KILN_DEVICE_TEST(long_scans_carry_between_blocks, device) {
    ref_array *data = ref_random(KILN_F32, KILN_SHAPE(2, 5003, 3), REF_COARSE, 2);
    REF_CHECK(kiln_cumsum(ref_upload(device, data), 1), ref_scan(REF_SUM, data, 1));
}

KILN_DEVICE_TEST(rows_of_any_length_are_normalized, device) {
    const int64_t lengths[] = {7, 1000, 70001};
    for (size_t i = 0; i < KILN_LENGTH(lengths); i++) {
        ref_array *data = ref_random(KILN_F32, KILN_SHAPE(3, lengths[i]), REF_FINE, i);
        kiln_tensor *x = ref_upload(device, data);
        REF_CHECK(kiln_softmax(x, KILN_AXES(-1)), ref_softmax(data, 2));
        REF_CHECK(kiln_layer_norm(x, KILN_AXES(-1), kiln_scalar(1), kiln_scalar(0), 1e-5),
                  ref_layer_norm(data, 2, 1e-5));
    }
}

KILN_TEST(spread_survives_a_large_mean) {
    kiln_tensor *x = VECTOR(interpreter(), KILN_F32, 1e6 + 1, 1e6 + 3, 1e6 + 5);
    CHECK_VALUES(kiln_var(x, KILN_ALL_AXES, false, 1), 4);
    CHECK_VALUES(kiln_std(x, KILN_ALL_AXES, false, 1), 2);
    CHECK_VALUES(kiln_var(x, KILN_ALL_AXES, false, 3), INFINITY);
    kiln_tensor *weight = VECTOR(interpreter(), KILN_F32, 2, 3, 4);
    CHECK_CLOSE(kiln_layer_norm(x, KILN_AXES(0), weight, kiln_scalar(1), 0), 1e-6, 1 - sqrt(6), 1,
                1 + 2 * sqrt(6));
}

KILN_TEST(logarithms_of_sums_do_not_overflow) {
    kiln_tensor *x = ARRAY(interpreter(), KILN_F64, KILN_SHAPE(3, 2), 1000, 1000, -INFINITY,
                           -INFINITY, 0, -2000);
    CHECK_CLOSE(kiln_logsumexp(x, KILN_AXES(1), false), 1e-15, 1000 + M_LN2, -INFINITY, 0);
    CHECK_CLOSE(kiln_log_softmax(x, KILN_AXES(1)), 1e-15, -M_LN2, -M_LN2, NAN, NAN, 0, -2000);
}
