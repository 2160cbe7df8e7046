/* Tensors from data, constants, ranges and random numbers. */
#include "reference/literals.h"

enum { SAMPLES = 40000 };

KILN_TEST(constants_hold_their_value) {
    kiln_device *device = interpreter();
    CHECK_FORM(kiln_zeros(device, KILN_AUTO, KILN_SHAPE(2, 0)), "f32 [2, 0]");
    CHECK_VALUES(kiln_ones(device, KILN_BF16, KILN_SHAPE(2)), 1, 1);
    CHECK_VALUES(kiln_full(device, KILN_I8, KILN_SCALAR_SHAPE, -3.9), -3);
    CHECK_VALUES(kiln_full_of(device, KILN_AUTO, KILN_SHAPE(1), kiln_scalar_int(INT64_MAX)),
                 INT64_MAX);
    CHECK_VALUES(kiln_full_of(device, KILN_I32, KILN_SHAPE(2, 2), VECTOR(device, KILN_F32, 1.5, 2)),
                 1, 2, 1, 2);
    CHECK_VALUES(kiln_eye(device, KILN_I32, 2, 3, 1), 0, 1, 0, 0, 0, 1);
    CHECK_VALUES(kiln_eye(device, KILN_BOOL, 2, 1, INT64_MIN), 0, 0);
}

KILN_DEVICE_TEST(data_is_copied_from_any_alignment, device) {
    unsigned char bytes[] = {9, 0, 0, 0xc0, 0x3f};
    kiln_tensor *x = kiln_from_data(device, KILN_F32, KILN_SHAPE(1), bytes + 1, 4);
    kiln_tensor *truths = kiln_from_data(device, KILN_BOOL, KILN_SHAPE(2), bytes, 2);
    bytes[4] = 0;
    CHECK_VALUES(x, 1.5);
    CHECK_VALUES(truths, 1, 0);
    CHECK_VALUES(kiln_to(kiln_to(x, kiln_device_get("cpu:2")), interpreter()), 1.5);
}

KILN_TEST(ranges_end_where_numpy_does) {
    kiln_device *device = interpreter();
    CHECK_VALUES(kiln_arange_int(device, KILN_AUTO, 5, -3, -3), 5, 2, -1);
    CHECK_VALUES(kiln_arange_int(device, KILN_I64, INT64_MIN, INT64_MAX, INT64_MAX), INT64_MIN, -1,
                 INT64_MAX - 1);
    CHECK_FORM(kiln_arange_int(device, KILN_U8, 3, 3, 1), "u8 [0]");
    CHECK_VALUES(kiln_arange(device, KILN_AUTO, 1, 2, 0.25), 1, 1.25, 1.5, 1.75);
    CHECK_VALUES(kiln_arange(device, KILN_F64, 0, 1, INFINITY), 0);
    CHECK_VALUES(kiln_linspace(device, KILN_F64, 0, 0.3, 4, true), 0, 0.3 / 3, 0.3 / 3 * 2, 0.3);
    CHECK_VALUES(kiln_linspace(device, KILN_F32, 2, 3, 2, false), 2, 2.5);
    CHECK_VALUES(kiln_linspace(device, KILN_F32, 2, 3, 1, true), 2);
    CHECK_VALUES(kiln_linspace(device, KILN_I32, -1, 1, 5, true), -1, -1, 0, 0, 1);
}

typedef struct statistics {
    double mean, variance, least, most;
    double neighbour_correlation;
} statistics;

static statistics statistics_of(kiln_tensor *tensor) {
    const ref_array *x = ref_download(tensor);
    KILN_CHECK(x && x->size == SAMPLES);
    statistics s = {.least = INFINITY, .most = -INFINITY};
    for (int i = 0; i < SAMPLES; i++) s.mean += (double)x->elements[i].value / SAMPLES;
    for (int i = 0; i < SAMPLES; i++) {
        double value = (double)x->elements[i].value,
               next = (double)x->elements[(i + 1) % SAMPLES].value;
        s.variance += (value - s.mean) * (value - s.mean) / SAMPLES;
        s.neighbour_correlation += (value - s.mean) * (next - s.mean) / SAMPLES;
        s.least = fmin(s.least, value);
        s.most = fmax(s.most, value);
    }
    s.neighbour_correlation /= s.variance;
    return s;
}

/* Within five standard errors or so. */
static statistics check_moments(kiln_tensor *tensor, double mean, double variance) {
    statistics s = statistics_of(tensor);
    KILN_CHECK_NEAR(s.mean, mean, 5 * sqrt(variance / SAMPLES));
    KILN_CHECK_NEAR(s.variance, variance, 7 * variance / sqrt(SAMPLES));
    KILN_CHECK_NEAR(s.neighbour_correlation, 0, 5 / sqrt(SAMPLES));
    return s;
}

KILN_TEST(rand_is_uniform_and_below_one) {
    kiln_seed(1);
    for (int dtype = KILN_F16; dtype <= KILN_F64; dtype++) {
        double grain = ldexp(1, -ref_digits(dtype));
        statistics s = check_moments(kiln_rand(interpreter(), dtype, KILN_SHAPE(SAMPLES)),
                                     (1 - grain) / 2, 1.0 / 12);
        KILN_CHECK(s.least >= 0 && s.least < 0.001 && s.most > 0.99 && s.most < 1);
    }
}

KILN_TEST(randn_is_normal) {
    kiln_seed(2);
    kiln_tensor *x = kiln_randn(interpreter(), KILN_F32, KILN_SHAPE(SAMPLES));
    check_moments(x, 0, 1);
    double inside = erf(sqrt(0.5));
    check_moments(kiln_less(kiln_abs(x), kiln_scalar(1)), inside, inside * (1 - inside));
    check_moments(kiln_mul(x, kiln_randn(interpreter(), KILN_F64, KILN_SHAPE(SAMPLES))), 0, 1);
}

KILN_TEST(randint_and_kaiming_fill_their_range) {
    kiln_seed(3);
    statistics s =
        check_moments(kiln_randint(interpreter(), KILN_I8, KILN_SHAPE(SAMPLES), -3, 4), 0, 4);
    KILN_CHECK(s.least == -3 && s.most == 3);
    double bound = sqrt(6 / (1.25 * 200));
    s = check_moments(kiln_kaiming_uniform(interpreter(), KILN_F32, KILN_SHAPE(200, 8, 5, 5), 0.5),
                      0, bound * bound / 3);
    KILN_CHECK_NEAR(s.least, -bound, bound / 1000);
    KILN_CHECK_NEAR(s.most, bound, bound / 1000);
}

static kiln_tensor *draws(kiln_device *device, uint64_t seed) {
    kiln_seed(seed);
    kiln_tensor *first = kiln_rand(device, KILN_F32, KILN_SHAPE(3, 67));
    return kiln_stack(TENSORS(first, kiln_kaiming_uniform(device, KILN_F32, KILN_SHAPE(3, 67), 0)),
                      0);
}

KILN_DEVICE_TEST(a_seed_gives_the_same_numbers_everywhere, device) {
    const ref_array *expected = ref_download(draws(interpreter(), 7));
    REF_CHECK(draws(device, 7), expected);
    KILN_CHECK(ref_mismatch(draws(device, 8), expected));

    /* Here the last digits depend on the device's logarithm and cosine. */
    kiln_seed(7);
    ref_array *normal = ref_download(kiln_randn(interpreter(), KILN_F32, KILN_SHAPE(201)));
    KILN_CHECK(normal);
    for (int64_t i = 0; i < normal->size; i++) normal->elements[i].slack = 1e-5;
    kiln_seed(7);
    REF_CHECK(kiln_randn(device, KILN_F32, KILN_SHAPE(201)), normal);
}

KILN_TEST(a_random_tensor_is_one_value_however_it_is_read) {
    kiln_tensor *x = kiln_rand(interpreter(), KILN_F32, KILN_SHAPE(5, 7));
    ref_array *part = ref_download(GET(kiln_permute(x, KILN_ALL_AXES), SPAN(1, 6, 2)));
    KILN_CHECK(part);
    REF_CHECK(kiln_sub(x, x), ref_zeros(KILN_F32, KILN_SHAPE(5, 7)));
    REF_CHECK(kiln_permute(kiln_slice(x, 1, 1, 6, 2), KILN_ALL_AXES), part);
    REF_CHECK(ref_upload(interpreter(), part),
              ref_slice(ref_permute(ref_download(x), (int64_t[]){1, 0}), 0, 1, 3, 2));
}
