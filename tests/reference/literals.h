/* Tensors and expected values written out in a test. */
#ifndef KILN_TESTS_LITERALS_H
#define KILN_TESTS_LITERALS_H

#include "reference/reference.h"

#define REF_LIST(...)                                                                              \
    (const ref_number[]){__VA_ARGS__},                                                             \
        sizeof((const ref_number[]){__VA_ARGS__}) / sizeof(ref_number)

/* From a real buffer, so that no folding of constants can hide a fault. */
#define VECTOR(device, dtype, ...) ref_upload(device, ref_vector(dtype, REF_LIST(__VA_ARGS__)))
#define ARRAY(device, dtype, shape, ...) kiln_reshape(VECTOR(device, dtype, __VA_ARGS__), shape)
#define COUNTING(device, dtype, ...) ref_upload(device, ref_arange(dtype, KILN_SHAPE(__VA_ARGS__)))

/* Its row-major elements, exactly or within a relative error. */
#define CHECK_VALUES(tensor, ...) CHECK_CLOSE(tensor, 0, __VA_ARGS__)
#define CHECK_CLOSE(tensor, relative, ...)                                                         \
    ref_check_values(tensor, relative, REF_LIST(__VA_ARGS__), __FILE__, __LINE__)
/* As in "f32 [2, 3]". */
#define CHECK_FORM(tensor, form) KILN_CHECK_TEXT(ref_form(tensor).chars, form)
/* The call gives NULL, with this status and exactly this message. */
#define CHECK_REFUSED(call, status, text)                                                          \
    ref_check_refused(!(call), status, text, __FILE__, __LINE__)

#define AT(index) ((kiln_subscript){KILN_SUBSCRIPT_INTEGER, .start = (index)})
#define SPAN(start, stop, step) ((kiln_subscript){KILN_SUBSCRIPT_SLICE, start, stop, step, NULL})
#define WHOLE SPAN(KILN_OPEN, KILN_OPEN, KILN_OPEN)
#define BY(indices) ((kiln_subscript){KILN_SUBSCRIPT_TENSOR, .tensor = (indices)})
#define NEW_AXIS ((kiln_subscript){.kind = KILN_SUBSCRIPT_NEW_AXIS})
#define ELLIPSIS ((kiln_subscript){.kind = KILN_SUBSCRIPT_ELLIPSIS})
#define GET(x, ...) kiln_get_item(x, (kiln_subscript[]){__VA_ARGS__}, KILN_COUNT_(__VA_ARGS__))
#define SET(x, value, ...)                                                                         \
    kiln_set_item(x, (kiln_subscript[]){__VA_ARGS__}, KILN_COUNT_(__VA_ARGS__), value)
/* An array of tensors and its length, as two arguments. */
#define TENSORS(...) (kiln_tensor *[]){__VA_ARGS__}, KILN_COUNT_(__VA_ARGS__)

/* Tests of how an operation is composed run here alone, since it needs no compiler. */
static inline kiln_device *interpreter(void) { return kiln_test_device("interp"); }

ref_array *ref_vector(kiln_dtype dtype, const ref_number *values, size_t count);
/* Whole numbers, with `first` at the start of each block, so that its scale is 1. */
ref_array *ref_codes(int rows, int k, int largest, int first);
kiln_short_text ref_form(const kiln_tensor *tensor);
void ref_check_values(kiln_tensor *tensor, double relative, const ref_number *values, size_t count,
                      const char *file, int line);
void ref_check_refused(bool refused, kiln_status status, const char *message, const char *file,
                       int line);

#endif
