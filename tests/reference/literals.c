/* Tensors and expected values written out in a test. */
#include "reference/literals.h"

#include <stdio.h>

ref_array *ref_vector(kiln_dtype dtype, const ref_number *values, size_t count) {
    ref_array *x = ref_zeros(dtype, KILN_SHAPE((int64_t)count));
    for (size_t i = 0; i < count; i++) x->elements[i].value = ref_round(dtype, values[i]);
    return x;
}

kiln_short_text ref_form(const kiln_tensor *tensor) {
    kiln_short_text form;
    kiln_shape shape = kiln_tensor_shape(tensor);
    (void)snprintf(form.chars, sizeof form.chars, "%.8s %.200s",
                   kiln_dtype_short_name(kiln_tensor_dtype(tensor)), kiln_shape_text(&shape).chars);
    return form;
}

void ref_check_values(kiln_tensor *tensor, double relative, const ref_number *values, size_t count,
                      const char *file, int line) {
    kiln_check_equal(kiln_tensor_size(tensor), (int64_t)count, "the size", file, line);
    ref_array *expected = ref_zeros(kiln_tensor_dtype(tensor), kiln_tensor_shape(tensor));
    for (size_t i = 0; i < count; i++) {
        ref_element *element = &expected->elements[i];
        element->value = kiln_dtype_is_float(expected->dtype)
                             ? ref_round(expected->dtype, values[i])
                             : values[i];
        if (isfinite(element->value)) element->slack = relative * fabs((double)element->value);
    }
    ref_check(tensor, expected, file, line);
}

void ref_check_refused(bool refused, kiln_status status, const char *message, const char *file,
                       int line) {
    if (!refused) kiln_test_fail(file, line, "accepted what should fail with: %s", message);
    kiln_check_text(kiln_last_error()->message, message, file, line);
    kiln_check_equal(kiln_last_error()->status, status, "the status", file, line);
}

ref_array *ref_codes(int rows, int k, int largest, int first) {
    ref_array *x = ref_zeros(KILN_F32, KILN_SHAPE(rows, k));
    uint64_t seed = (uint64_t)rows;
    for (int64_t i = 0; i < x->size; i++)
        x->elements[i].value = i % 32 ? ref_draw(&seed, -largest, largest) : first;
    return x;
}
