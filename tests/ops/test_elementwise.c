/* Elementwise operations and casts, over every type and its awkward values. */
#include "reference/literals.h"

static ref_array *awkward_values(kiln_dtype dtype) {
    ref_number low = ref_lowest(dtype), high = ref_highest(dtype);
    if (!kiln_dtype_is_float(dtype))
        return ref_vector(dtype, REF_LIST(0, 1, -1, 2, 3, -7, 8, 31, 64, 100, low, high, high - 1));
    return ref_vector(dtype, REF_LIST(0, 1, -1, 0.1, -0.5, 2.5, 3, -7, 300.7, 1e-6, -3e9, 1e19, low,
                                      high, INFINITY, -INFINITY, NAN));
}

static void check_function(const ref_function *function, kiln_dtype first, kiln_dtype second) {
    ref_array *a = awkward_values(first), *b = awkward_values(second);
    a = ref_reshape(a, KILN_SHAPE(a->size, 1));
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *x = ref_upload(interpreter(), a);
    kiln_tensor *result =
        function->unary ? function->unary(x) : function->binary(x, ref_upload(interpreter(), b));
    ref_array *expected = ref_apply(function->name, a, b);
    const char *mismatch = expected ? ref_mismatch(result, expected) : result ? "accepted" : NULL;
    if (mismatch)
        KILN_FAIL("%s(%s, %s): %s", function->name, kiln_dtype_name(first), kiln_dtype_name(second),
                  mismatch);
    if (!expected) KILN_CHECK_ERROR(KILN_E_TYPE, function->name);
    kiln_scope_close(scope);
    ref_free_all();
}

KILN_TEST(functions_agree_with_plain_loops_for_all_types) {
    for (const ref_function *f = ref_functions; f < ref_functions + ref_function_count; f++)
        for (int first = 0; first < REF_DTYPE_COUNT; first++)
            for (int second = 0; second < REF_DTYPE_COUNT; second++)
                if (f->binary || first == second) check_function(f, first, second);
}

KILN_TEST(casts_agree_with_plain_loops_for_all_types) {
    for (int from = 0; from < REF_DTYPE_COUNT; from++) {
        for (int to = 0; to < REF_DTYPE_COUNT; to++) {
            ref_array *x = awkward_values(from);
            REF_CHECK(kiln_astype(ref_upload(interpreter(), x), to), ref_astype(x, to));
            KILN_CHECK_EQ(kiln_promote_types(from, to), ref_promote(from, to));
        }
    }
}

KILN_TEST(scalars_take_the_type_of_the_tensor) {
    kiln_tensor *bytes = VECTOR(interpreter(), KILN_U8, 250),
                *halves = VECTOR(interpreter(), KILN_F16, 1);
    CHECK_VALUES(kiln_add(bytes, kiln_scalar_int(10)), 4);
    CHECK_FORM(kiln_add(bytes, kiln_scalar(0.5)), "f64 [1]");
    CHECK_FORM(kiln_mul(kiln_scalar(0.5), halves), "f16 [1]");
    CHECK_FORM(kiln_add(VECTOR(interpreter(), KILN_BOOL, 1), kiln_scalar_int(1)), "i64 [1]");
    CHECK_FORM(kiln_add(halves, kiln_ones(interpreter(), KILN_F64, KILN_SCALAR_SHAPE)), "f64 [1]");
    CHECK_VALUES(kiln_less(bytes, kiln_scalar_int(1000)), 1);
    CHECK_VALUES(kiln_equal(bytes, kiln_scalar_int(-6)), 0);
    CHECK_VALUES(kiln_div(bytes, kiln_scalar_int(1000)), 0.25);
    CHECK_VALUES(kiln_sub(kiln_scalar_uint(UINT64_MAX), VECTOR(interpreter(), KILN_U64, 1)),
                 UINT64_MAX - 1);
    KILN_CHECK_EQ(kiln_result_type(TENSORS(bytes, VECTOR(interpreter(), KILN_I8, 1), halves)),
                  KILN_F16);
}

KILN_TEST(scalar_powers_match_the_general_one) {
    ref_array *x = ref_vector(KILN_F32, REF_LIST(0.25, 1.7, 9, -3, NAN));
    for (int twice = -4; twice <= 8; twice++)
        REF_CHECK(kiln_pow(ref_upload(interpreter(), x), kiln_scalar(twice / 2.0)),
                  ref_apply("pow", x, ref_scalar(KILN_F32, twice / 2.0)));
}

KILN_DEVICE_TEST(zeros_keep_their_sign, device) {
    kiln_tensor *x = VECTOR(device, KILN_F32, 0.0, -0.0);
    kiln_tensor *results[] = {kiln_negative(x),
                              kiln_mul(x, kiln_scalar(1)),
                              kiln_add(x, kiln_scalar(0)),
                              kiln_sub(kiln_scalar(0), x),
                              kiln_remainder(x, kiln_scalar(-2)),
                              kiln_sqrt(x)};
    CHECK_VALUES(kiln_div(kiln_scalar(1), kiln_concat(results, KILN_LENGTH(results), 0)), -INFINITY,
                 INFINITY, INFINITY, -INFINITY, INFINITY, INFINITY, INFINITY, INFINITY, -INFINITY,
                 -INFINITY, INFINITY, -INFINITY);
}

KILN_TEST(functions_of_signs_and_bits) {
    kiln_tensor *x = VECTOR(interpreter(), KILN_F32, -0.0, 2.5, -3.5, 0.5);
    CHECK_VALUES(kiln_signbit(x), 1, 0, 1, 0);
    CHECK_VALUES(kiln_round(x), 0, 2, -4, 0);
    CHECK_VALUES(kiln_copysign(kiln_scalar(2), x), -2, 2, -2, 2);
    CHECK_VALUES(kiln_trunc_div(x, kiln_scalar(2)), 0, 1, -1, 0);
    CHECK_CLOSE(kiln_atan2(x, kiln_scalar(-1)), 1e-6, -M_PI, atan2(2.5, -1), atan2(-3.5, -1),
                atan2(0.5, -1));
    CHECK_VALUES(kiln_bitcast(x, KILN_U32), 0x80000000, 0x40200000, 0xc0600000, 0x3f000000);
    CHECK_VALUES(kiln_bitwise_not(VECTOR(interpreter(), KILN_U8, 0, 5)), 255, 250);
    CHECK_VALUES(kiln_bitwise_not(VECTOR(interpreter(), KILN_BOOL, 0, 1)), 1, 0);
    CHECK_VALUES(kiln_floor_div(VECTOR(interpreter(), KILN_F64, 1, -1, 1),
                                VECTOR(interpreter(), KILN_F64, 0.1, INFINITY, 0)),
                 9, -1, INFINITY);
}

KILN_TEST(functions_that_choose) {
    kiln_tensor *x = VECTOR(interpreter(), KILN_F64, -1, 0.5, 7, NAN, INFINITY);
    CHECK_VALUES(kiln_clip(x, kiln_scalar(0), kiln_scalar(2)), 0, 0.5, 2, NAN, 2);
    CHECK_VALUES(kiln_clip(VECTOR(interpreter(), KILN_U8, 0, 200), kiln_scalar_int(-5),
                           kiln_scalar_int(999)),
                 0, 200);
    CHECK_VALUES(kiln_where(kiln_isnan(x), kiln_scalar(0), x), -1, 0.5, 7, 0, INFINITY);
    kiln_tensor *y = VECTOR(interpreter(), KILN_F64, -1.001, 0.6, INFINITY, NAN, INFINITY);
    CHECK_VALUES(kiln_isclose(x, y, 0.01, 0, false), 1, 0, 0, 0, 1);
    CHECK_VALUES(kiln_isclose(x, y, 0, 0.2, true), 1, 1, 0, 1, 1);
    CHECK_CLOSE(kiln_logaddexp(x, y), 1e-14, log(exp(-1) + exp(-1.001)), log(exp(0.5) + exp(0.6)),
                INFINITY, NAN, INFINITY);
}

KILN_TEST(activations_follow_their_definitions) {
    const double points[] = {-8, -1.5, -0.01, 0, 0.3, 2, 30};
    for (const double *at = points; at < points + KILN_LENGTH(points); at++) {
        double v = *at;
        kiln_tensor *x = VECTOR(interpreter(), KILN_F64, v);
        CHECK_VALUES(kiln_leaky_relu(x, 0.25), v > 0 ? v : v / 4);
        CHECK_CLOSE(kiln_elu(x, 2), 1e-12, v > 0 ? v : 2 * (exp(v) - 1));
        CHECK_CLOSE(kiln_silu(x), 1e-12, v / (1 + exp(-v)));
        CHECK_CLOSE(kiln_softplus(x), 1e-12, log1p(exp(v)));
        if (v < -2) continue; /* where these two formulas cancel */
        CHECK_CLOSE(kiln_gelu(x), 1e-12, v * erfc(-v / sqrt(2)) / 2);
        CHECK_CLOSE(kiln_gelu_tanh(x), 1e-12,
                    v / 2 * (1 + tanh(sqrt(2 / M_PI) * (v + 0.044715 * v * v * v))));
    }
}
