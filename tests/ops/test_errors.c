/* What each mistake is told. None of these needs a kernel, but for indices out of bounds. */
#include "reference/literals.h"

#define FLOATS(...) kiln_ones(interpreter(), KILN_F32, KILN_SHAPE(__VA_ARGS__))
#define INTEGERS(...) VECTOR(interpreter(), KILN_I32, __VA_ARGS__)
#define CHECK_FAILS(call, status, message) CHECK_REFUSED((call) != (status), status, message)

static const int64_t vast = (int64_t)1 << 40;

KILN_DEVICE_TEST(an_error_survives_later_operations, device) {
    kiln_tensor *a = kiln_ones(device, KILN_F32, KILN_SHAPE(2, 3)), *failed = kiln_matmul(a, a);
    kiln_tensor *results[] = {kiln_relu(failed),
                              kiln_add(a, failed),
                              kiln_where(a, failed, a),
                              kiln_clip(a, a, failed),
                              kiln_pow(failed, a),
                              kiln_sum(failed, KILN_AXES(9), false),
                              kiln_reshape(failed, KILN_SHAPE(1)),
                              kiln_concat(TENSORS(a, failed), 0),
                              kiln_pad(a, KILN_SHAPE(0, 0), KILN_SHAPE(0, 0), failed),
                              kiln_einsum("ij,jk", TENSORS(a, failed)),
                              kiln_conv2d(a, a, failed, (kiln_window){0}, 1, KILN_PRECISION_FULL),
                              GET(a, BY(failed)),
                              kiln_take(failed, a, 0),
                              kiln_max_pool1d(failed, 2, (kiln_window){0}),
                              kiln_layer_norm(a, KILN_AXES(0), failed, a, 0),
                              kiln_to(failed, device),
                              kiln_copy(failed),
                              kiln_zeros(NULL, KILN_F32, KILN_SHAPE(1)),
                              kiln_isclose(failed, a, 0, 0, true),
                              kiln_round(failed)};
    for (size_t i = 0; i < KILN_LENGTH(results); i++) KILN_CHECK(!results[i]);
    KILN_CHECK_EQ(kiln_assign(a, failed), KILN_E_SHAPE);
    KILN_CHECK_EQ(kiln_realize_all(TENSORS(a, failed)), KILN_E_SHAPE);
    float out[6];
    CHECK_FAILS(kiln_read(results[0], out, sizeof out), KILN_E_SHAPE,
                "matmul: cannot multiply [2, 3] by [2, 3]");
}

KILN_TEST(creation_errors) {
    kiln_device *d = interpreter();
    kiln_shape one = KILN_SHAPE(1);
    CHECK_REFUSED(kiln_zeros(d, KILN_F32, KILN_SHAPE(2, -1)), KILN_E_SHAPE,
                  "zeros: the shape [2, -1] has a negative size");
    CHECK_REFUSED(
        kiln_ones(d, KILN_F32, KILN_SHAPE(vast, vast)), KILN_E_LIMIT,
        "ones: the shape [1099511627776, 1099511627776] is beyond the limit of 2^56 elements");
    CHECK_REFUSED(kiln_ones(d, KILN_F32, (kiln_shape){.rank = 33}), KILN_E_LIMIT,
                  "ones: needs 33 axes, and a tensor can have 0 to 32");
    CHECK_REFUSED(kiln_zeros(d, (kiln_dtype)99, one), KILN_E_TYPE, "zeros: 99 is not a data type");
    CHECK_REFUSED(kiln_full(d, KILN_U8, one, 256), KILN_E_OVERFLOW,
                  "full: 256 is out of range for uint8");
    CHECK_REFUSED(kiln_full(d, KILN_I32, one, NAN), KILN_E_ARGUMENT,
                  "full: nan is out of range for int32");
    CHECK_REFUSED(kiln_full_of(d, KILN_F32, one, FLOATS(2)), KILN_E_SHAPE,
                  "full: cannot broadcast [2] to [1]");
    CHECK_REFUSED(kiln_from_data(d, KILN_F32, one, "ab", 2), KILN_E_SHAPE,
                  "from_data: [1] of float32 takes 4 bytes, not 2");
    CHECK_REFUSED(kiln_from_data(d, KILN_F32, one, NULL, 4), KILN_E_ARGUMENT,
                  "from_data: the data is NULL");
    CHECK_REFUSED(kiln_arange(d, KILN_F32, 0, 1, 0), KILN_E_ARGUMENT,
                  "arange: cannot count from 0 to 1 in steps of 0");
    CHECK_REFUSED(kiln_arange_int(d, KILN_I32, 0, 1, 0), KILN_E_ARGUMENT, "arange: the step is 0");
    CHECK_REFUSED(kiln_arange_int(d, KILN_BOOL, 0, 3, 1), KILN_E_TYPE,
                  "arange: a range of bools has at most two values");
    CHECK_REFUSED(kiln_rand(d, KILN_I32, one), KILN_E_TYPE, "rand: needs a float type, not int32");
    CHECK_REFUSED(kiln_randint(d, KILN_F32, one, 0, 1), KILN_E_TYPE,
                  "randint: needs an integer type, not float32");
    CHECK_REFUSED(kiln_randint(d, KILN_I8, one, 2, 2), KILN_E_ARGUMENT,
                  "randint: the range [2, 2) is empty");
    CHECK_REFUSED(kiln_randint(d, KILN_I8, one, -200, 2), KILN_E_OVERFLOW,
                  "randint: -200 is out of range for int8");
}

KILN_TEST(elementwise_errors) {
    kiln_tensor *x = FLOATS(2, 3), *elsewhere = kiln_to(x, kiln_device_get("cpu:1"));
    CHECK_REFUSED(kiln_add(x, FLOATS(2)), KILN_E_SHAPE, "add: cannot broadcast [2, 3] with [2]");
    CHECK_REFUSED(kiln_where(x, FLOATS(3), FLOATS(4)), KILN_E_SHAPE,
                  "where: cannot broadcast [2, 3], [3] and [4] together");
    CHECK_REFUSED(kiln_mul(x, elsewhere), KILN_E_ARGUMENT,
                  "mul: the operands are on different devices, interp and cpu:1");
    CHECK_REFUSED(kiln_exp(kiln_scalar(1)), KILN_E_TYPE,
                  "exp: needs a tensor on a device, not only scalars");
    CHECK_REFUSED(kiln_bitwise_or(x, INTEGERS(1)), KILN_E_TYPE,
                  "bitwise_or: not defined for float32 and int32");
    CHECK_REFUSED(kiln_negative(kiln_isnan(x)), KILN_E_TYPE, "negative: not defined for bool");
    CHECK_REFUSED(kiln_add(INTEGERS(1), kiln_scalar_int(vast)), KILN_E_OVERFLOW,
                  "add: 1099511627776 is out of range for int32");
    CHECK_REFUSED(kiln_pow(INTEGERS(2), kiln_scalar_int(-1)), KILN_E_ARGUMENT,
                  "pow: integers cannot be raised to the negative power -1");
    CHECK_REFUSED(kiln_bitcast(x, KILN_F64), KILN_E_TYPE,
                  "bitcast: float32 and float64 differ in size");
    CHECK_REFUSED(kiln_astype(x, KILN_AUTO), KILN_E_TYPE, "astype: -1 is not a data type");
}

KILN_TEST(axis_errors) {
    kiln_tensor *x = FLOATS(2, 3);
    CHECK_REFUSED(kiln_sum(x, KILN_AXES(2), false), KILN_E_AXIS,
                  "sum: axis 2 is out of range for shape [2, 3]");
    CHECK_REFUSED(kiln_cumsum(x, INT32_MIN), KILN_E_AXIS,
                  "cumsum: axis -2147483648 is out of range for shape [2, 3]");
    CHECK_REFUSED(kiln_softmax(x, KILN_AXES(1, -1)), KILN_E_ARGUMENT,
                  "softmax: axis 1 of shape [2, 3] is repeated");
    CHECK_REFUSED(kiln_mean(x, (kiln_axes){.count = 40}, false), KILN_E_LIMIT,
                  "mean: 40 axes, but a tensor has from 0 to 32");
    CHECK_REFUSED(kiln_argmin(FLOATS(2, 0), KILN_AXES(1), false), KILN_E_SHAPE,
                  "argmin: cannot reduce an empty axis of [2, 0]");
    CHECK_REFUSED(kiln_layer_norm(x, KILN_AXES(1), FLOATS(2), x, 0), KILN_E_SHAPE,
                  "layer_norm: cannot broadcast [2] to [2, 3]");
}

KILN_TEST(view_errors) {
    kiln_tensor *x = FLOATS(2, 3), *zero = kiln_scalar(0);
    kiln_shape none = KILN_SHAPE(0, 0);
    CHECK_REFUSED(kiln_reshape(x, KILN_SHAPE(4, -1)), KILN_E_SHAPE,
                  "reshape: cannot reshape [2, 3] to [4, -1]");
    CHECK_REFUSED(kiln_reshape(x, KILN_SHAPE(-1, -1)), KILN_E_SHAPE,
                  "reshape: cannot reshape [2, 3] to [-1, -1]");
    CHECK_REFUSED(kiln_permute(x, KILN_AXES(0)), KILN_E_SHAPE,
                  "permute: shape [2, 3] needs 2 axes, not 1");
    CHECK_REFUSED(kiln_expand(x, KILN_SHAPE(4, 3)), KILN_E_SHAPE,
                  "expand: cannot broadcast [2, 3] to [4, 3]");
    CHECK_REFUSED(kiln_squeeze(x, KILN_AXES(0)), KILN_E_SHAPE,
                  "squeeze: axis 0 of shape [2, 3] does not have size 1");
    CHECK_REFUSED(kiln_slice(x, 0, 0, 1, 0), KILN_E_ARGUMENT, "slice: the step of a slice is 0");
    CHECK_REFUSED(kiln_pad(x, KILN_SHAPE(1), none, zero), KILN_E_SHAPE,
                  "pad: shape [2, 3] needs 2 widths on each side, not 1 and 2");
    CHECK_REFUSED(kiln_pad(x, none, KILN_SHAPE(0, -1), zero), KILN_E_ARGUMENT,
                  "pad: the widths [0, 0] and [0, -1] may not be negative");
    CHECK_REFUSED(kiln_pad(x, none, KILN_SHAPE(0, INT64_MAX), zero), KILN_E_LIMIT,
                  "pad: axis 1 of [2, 3] would grow beyond 2^56 elements");
    CHECK_REFUSED(kiln_concat(TENSORS(x, FLOATS(2, 4)), 0), KILN_E_SHAPE,
                  "concat: cannot join part 0, of shape [2, 3], with part 1, of shape [2, 4]");
    CHECK_REFUSED(kiln_stack(&x, 0, 0), KILN_E_ARGUMENT, "stack: needs at least one tensor");
    CHECK_FAILS(kiln_split(x, NULL, 1, 0, &zero), KILN_E_ARGUMENT,
                "split: the cuts or the parts are NULL");
    CHECK_REFUSED(kiln_repeat(x, -1, 0), KILN_E_ARGUMENT, "repeat: cannot repeat -1 times");
    CHECK_REFUSED(kiln_as_strided(x, KILN_SHAPE(2), none, 0), KILN_E_SHAPE,
                  "as_strided: shape [2] needs 1 strides, not 2");
    CHECK_REFUSED(
        kiln_as_strided(x, KILN_SHAPE(2), KILN_SHAPE(5), 1), KILN_E_INDEX,
        "as_strided: shape [2] with strides [5] from offset 1 is out of bounds for [2, 3]");
    CHECK_REFUSED(kiln_windows(x, 1, 2, 0, 1), KILN_E_ARGUMENT,
                  "windows: size, stride and dilation must be positive, not [2, 0, 1]");
    CHECK_REFUSED(kiln_windows(x, 1, 2, 1, 3), KILN_E_SHAPE,
                  "windows: a window of 2 with dilation 3 does not fit axis 1 of [2, 3]");
    CHECK_REFUSED(kiln_tril(FLOATS(2), 0), KILN_E_SHAPE,
                  "tril: needs at least two axes, not shape [2]");
}

KILN_TEST(indexing_errors) {
    kiln_tensor *x = FLOATS(2, 3);
    CHECK_REFUSED(GET(x, WHOLE, AT(-4)), KILN_E_INDEX,
                  "get_item: index -4 is out of bounds for axis 1 of [2, 3]");
    CHECK_REFUSED(GET(x, AT(0), AT(0), AT(0)), KILN_E_INDEX,
                  "get_item: too many indices for shape [2, 3]");
    CHECK_REFUSED(GET(x, ELLIPSIS, ELLIPSIS), KILN_E_INDEX,
                  "get_item: there can be only one ellipsis");
    CHECK_REFUSED(GET(x, BY(x)), KILN_E_INDEX,
                  "get_item: an index must be of integers or bools, not float32");
    CHECK_REFUSED(GET(x, BY(INTEGERS(0, 2))), KILN_E_INDEX,
                  "get_item: an index is out of bounds for axis 0 of [2, 3]");
    CHECK_REFUSED(GET(x, BY(INTEGERS(0, 1)), BY(INTEGERS(0, 1, 2))), KILN_E_INDEX,
                  "get_item: cannot broadcast indices of shape [2] with [3]");
    CHECK_REFUSED(GET(x, BY(kiln_isnan(FLOATS(3)))), KILN_E_INDEX,
                  "get_item: a mask of shape [3] does not match axis 0 of [2, 3]");
    CHECK_REFUSED(kiln_get_item(x, NULL, 1), KILN_E_ARGUMENT, "get_item: the subscripts are NULL");
    CHECK_REFUSED(kiln_get_item(x, &(kiln_subscript){.kind = 9}, 1), KILN_E_ARGUMENT,
                  "get_item: 9 is not a kind of subscript");
    CHECK_REFUSED(kiln_take(x, x, 0), KILN_E_TYPE,
                  "take: the indices must be integers, not float32");
    CHECK_REFUSED(kiln_take_along_axis(x, INTEGERS(0), 0), KILN_E_SHAPE,
                  "take_along_axis: indices of shape [1] do not match [2, 3] along the other axes");
    CHECK_REFUSED(kiln_nonzero(GET(x, AT(0), AT(0))), KILN_E_SHAPE,
                  "nonzero: needs at least one axis");
    CHECK_REFUSED(kiln_nonzero(FLOATS(vast)), KILN_E_LIMIT,
                  "nonzero: a mask of shape [1099511627776] has 2^31 elements or more");
}

KILN_TEST(a_refused_write_changes_nothing) {
    kiln_tensor *x = INTEGERS(1, 2);
    CHECK_FAILS(SET(x, FLOATS(3), WHOLE), KILN_E_SHAPE, "set_item: cannot broadcast [3] to [2]");
    CHECK_FAILS(SET(x, kiln_scalar_int(0), BY(INTEGERS(0, -3))), KILN_E_INDEX,
                "set_item: an index is out of bounds for axis 0 of [2]");
    CHECK_FAILS(kiln_assign(x, kiln_scalar(1e30)), KILN_E_OVERFLOW,
                "assign: 1e+30 is out of range for int32");
    CHECK_FAILS(kiln_assign_in_place(x, FLOATS(2)), KILN_E_TYPE,
                "in-place operation: cannot store a result of float32 in int32");
    CHECK_FAILS(kiln_assign_in_place(x, INTEGERS(1)), KILN_E_SHAPE,
                "in-place operation: cannot store a result of shape [1] in [2]");
    CHECK_VALUES(x, 1, 2);
}

KILN_TEST(product_errors) {
    kiln_tensor *x = FLOATS(2, 3), *y = FLOATS(3, 4);
    CHECK_REFUSED(kiln_matmul(FLOATS(2, 2, 3), FLOATS(3, 3, 4)), KILN_E_SHAPE,
                  "matmul: cannot multiply [2, 2, 3] by [3, 3, 4]");
    CHECK_REFUSED(kiln_matmul(x, kiln_scalar(2)), KILN_E_SHAPE,
                  "matmul: cannot multiply [2, 3] by []");
    CHECK_REFUSED(kiln_matmul_with(x, y, KILN_I32, KILN_PRECISION_FULL), KILN_E_TYPE,
                  "matmul: cannot accumulate float32 in int32");
    CHECK_REFUSED(kiln_matmul_with(x, y, KILN_AUTO, (kiln_precision)7), KILN_E_ARGUMENT,
                  "matmul: 7 is not a precision");
    CHECK_REFUSED(kiln_tensordot(x, y, KILN_AXES(0, 1), KILN_AXES(0)), KILN_E_SHAPE,
                  "tensordot: cannot pair 2 axes of [2, 3] with 1 of [3, 4]");
    CHECK_REFUSED(kiln_tensordot(x, y, KILN_AXES(0), KILN_AXES(0)), KILN_E_SHAPE,
                  "tensordot: axis 0 of [2, 3] and axis 0 of [3, 4] differ in size");
}

KILN_TEST(einsum_errors) {
    kiln_tensor *pair[] = {FLOATS(2, 3), FLOATS(3, 4)};
    const struct {
        const char *equation;
        kiln_status status;
        const char *message;
    } cases[] = {
        {NULL, KILN_E_ARGUMENT, "einsum: the equation is NULL"},
        {"ij", KILN_E_ARGUMENT, "einsum 'ij': it names 1 operand, but got 2"},
        {"i1,jk", KILN_E_ARGUMENT,
         "einsum 'i1,jk': found '1' at column 2, but expected a letter, '...', ',' or '->'"},
        {"ij,jk->i,k", KILN_E_ARGUMENT,
         "einsum 'ij,jk->i,k': found ',' at column 9, but expected the end of the output"},
        {"ij,jk->z", KILN_E_ARGUMENT, "einsum 'ij,jk->z': the output's 'z' is in no operand"},
        {"ij,jk->ii", KILN_E_ARGUMENT, "einsum 'ij,jk->ii': the output repeats 'i'"},
        {"...j,jk->k", KILN_E_ARGUMENT,
         "einsum '...j,jk->k': the output needs a '...' for 1 more axis"},
        {"i,jk", KILN_E_SHAPE, "einsum 'i,jk': operand 0 has shape [2, 3], but 1 subscript"},
        {"ii,jk", KILN_E_SHAPE, "einsum 'ii,jk': 'i' has two sizes in operand 0, of shape [2, 3]"},
        {"ij,ik", KILN_E_SHAPE,
         "einsum 'ij,ik': the size of 'i' differs between operand 0, of shape [2, 3], and operand "
         "1, of shape [3, 4]"},
    };
    for (size_t i = 0; i < KILN_LENGTH(cases); i++)
        CHECK_REFUSED(kiln_einsum(cases[i].equation, pair, 2), cases[i].status, cases[i].message);
    CHECK_REFUSED(kiln_einsum("", pair, 257), KILN_E_LIMIT,
                  "einsum: 257 operands, but the limit is 256");
}

static kiln_tensor *convolve(kiln_tensor *weight, kiln_tensor *bias, kiln_window window,
                             int64_t groups) {
    return kiln_conv2d(FLOATS(1, 4, 5, 5), weight, bias, window, groups, KILN_PRECISION_FULL);
}

KILN_TEST(window_errors) {
    kiln_tensor *w = FLOATS(6, 4, 3, 3), *bias = FLOATS(6);
    const kiln_window plain = {0}, backward = {.stride = {-1}}, wide = {.dilation = {1, 3}},
                      padded = {.pad_after = {vast}};
    CHECK_REFUSED(
        convolve(bias, bias, plain, 1), KILN_E_SHAPE,
        "conv2d: needs an input of 3 or 4 axes and a weight of 4, not [1, 4, 5, 5] and [6]");
    CHECK_REFUSED(convolve(w, bias, plain, 2), KILN_E_SHAPE,
                  "conv2d: the channels of input [1, 4, 5, 5] and weight [6, 4, 3, 3] do not match "
                  "in 2 groups");
    CHECK_REFUSED(convolve(w, bias, plain, -1), KILN_E_ARGUMENT, "conv2d: cannot make -1 groups");
    CHECK_REFUSED(convolve(w, FLOATS(4), plain, 1), KILN_E_SHAPE,
                  "conv2d: a bias of shape [4] does not match 6 output channels");
    CHECK_REFUSED(convolve(w, bias, backward, 1), KILN_E_ARGUMENT,
                  "conv2d: the stride along axis 2 is -1, but must be from 1 to 2^30");
    CHECK_REFUSED(convolve(w, bias, padded, 1), KILN_E_LIMIT,
                  "conv2d: the padding along axis 2 is 1099511627776, but must be from 0 to 2^30");
    CHECK_REFUSED(convolve(w, bias, wide, 1), KILN_E_SHAPE,
                  "conv2d: a window of 3 with dilation 3 and padding 0 + 0 leaves no output along "
                  "axis 3 of [1, 4, 5, 5]");
    CHECK_REFUSED(kiln_max_pool2d(bias, 2, 2, plain), KILN_E_SHAPE,
                  "max_pool2d: shape [6] has too few axes");
}

KILN_DEVICE_TEST(a_tensor_too_large_for_memory_is_an_error, device) {
    kiln_tensor *x = VECTOR(device, KILN_F32, 1, 2);
    KILN_CHECK_EQ(kiln_realize(kiln_exp(kiln_expand(x, KILN_SHAPE(vast << 10, 2)))), KILN_E_NOMEM);
    float one;
    KILN_CHECK(kiln_read(x, &one, sizeof one) != KILN_OK);
    KILN_CHECK_CONTAINS(kiln_last_error()->message, "8 bytes");
    CHECK_VALUES(x, 1, 2);
}
