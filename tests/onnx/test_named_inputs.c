/* Optional inputs from C. */
#include "support/check.h"

/* y = x * k, where k has the default 2. All are float32 scalars. */
static kiln_model *load_scaler(void) {
    static const char encoded[] =
        "\x08\x08\x42\x02\x10\x11\x3a\x38"                  /* opset 17; the graph: */
        "\x0a\x0e\x0a\x01x\x0a\x01k\x12\x01y\x22\x03Mul"    /* node */
        "\x2a\x0b\x10\x01\x42\x01k\x4a\x04\x00\x00\x00\x40" /* initializer */
        "\x5a\x09\x0a\x01k\x12\x04\x0a\x02\x08\x01"         /* input */
        "\x5a\x09\x0a\x01x\x12\x04\x0a\x02\x08\x01"         /* input */
        "\x62\x03\x0a\x01y";                                /* output */
    kiln_short_text path = kiln_test_path("scaler.onnx");
    kiln_test_write_file(path.chars, encoded, sizeof encoded - 1);
    kiln_model *model = kiln_model_load(kiln_test_device("interp"), path.chars, KILN_AUTO);
    KILN_CHECK(model);
    return model;
}

static kiln_tensor *number(double value) {
    return kiln_full(kiln_test_device("interp"), KILN_F32, KILN_SCALAR_SHAPE, value);
}

static float value_of(kiln_tensor *x) {
    float value = 0;
    KILN_CHECK_OK(kiln_read(x, &value, sizeof value));
    return value;
}

KILN_TEST(a_default_is_used_unless_the_input_is_named) {
    kiln_model *model = load_scaler();
    size_t count;
    KILN_CHECK_TEXT(kiln_model_inputs(model, &count)->name, "x");
    KILN_CHECK_EQ(count, 1);
    KILN_CHECK_TEXT(kiln_model_optional_inputs(model, &count)->name, "k");
    KILN_CHECK_EQ(count, 1);
    kiln_tensor *inputs[] = {number(5), number(3)}, *y;
    KILN_CHECK_OK(kiln_model_run_named(model, (const char *[]){"k", "x"}, inputs, 2, &y));
    KILN_CHECK_NEAR(value_of(y), 15, 0);
    KILN_CHECK_OK(kiln_model_run(model, inputs, 1, &y));
    KILN_CHECK_NEAR(value_of(y), 10, 0);
    kiln_model_free(model);
}

KILN_TEST(wrong_names_are_refused) {
    kiln_model *model = load_scaler();
    kiln_tensor *inputs[] = {number(5), number(3)}, *y;
    kiln_model_run_named(model, (const char *[]){"k"}, inputs, 1, &y);
    KILN_CHECK_ERROR(KILN_E_ARGUMENT, "the input 'x' is missing");
    kiln_model_run_named(model, (const char *[]){"x", "x"}, inputs, 2, &y);
    KILN_CHECK_ERROR(KILN_E_ARGUMENT, "the input 'x' is given twice");
    kiln_model_run_named(model, (const char *[]){"x", "z"}, inputs, 2, &y);
    KILN_CHECK_ERROR(KILN_E_ARGUMENT, "no input is named 'z'");
    kiln_model_free(model);
}
