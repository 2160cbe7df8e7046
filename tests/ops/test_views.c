/* Views, indexing and writes. The random programs combine the commonest of them. */
#include "reference/literals.h"

static kiln_tensor *matrix(void) { return COUNTING(interpreter(), KILN_I32, 2, 3); }
static kiln_tensor *cube(void) { return COUNTING(interpreter(), KILN_I32, 2, 3, 4); }
#define INDICES(...) VECTOR(interpreter(), KILN_I64, __VA_ARGS__)
#define MASK(...) VECTOR(interpreter(), KILN_BOOL, __VA_ARGS__)

KILN_TEST(axes_are_added_moved_and_removed) {
    ref_array *x = ref_arange(KILN_I32, KILN_SHAPE(2, 3, 4));
    REF_CHECK(kiln_swap_axes(cube(), -1, 1), ref_permute(x, (int64_t[]){0, 2, 1}));
    REF_CHECK(kiln_move_axis(cube(), 0, -1), ref_permute(x, (int64_t[]){1, 2, 0}));
    REF_CHECK(kiln_move_axis(cube(), 2, 0), ref_permute(x, (int64_t[]){2, 0, 1}));
    CHECK_FORM(kiln_flatten(cube()), "i32 [24]");
    CHECK_FORM(kiln_reshape(cube(), KILN_SHAPE(4, -1)), "i32 [4, 6]");
    kiln_tensor *spaced = kiln_unsqueeze(kiln_unsqueeze(matrix(), -1), 1);
    CHECK_FORM(spaced, "i32 [2, 1, 3, 1]");
    CHECK_FORM(kiln_squeeze(spaced, KILN_AXES(-1)), "i32 [2, 1, 3]");
    CHECK_FORM(kiln_squeeze(spaced, KILN_ALL_AXES), "i32 [2, 3]");
    CHECK_FORM(kiln_expand(spaced, KILN_SHAPE(5, -1, 4, -1, 0)), "i32 [5, 2, 4, 3, 0]");
    CHECK_VALUES(kiln_flip(matrix(), KILN_ALL_AXES), 5, 4, 3, 2, 1, 0);
}

KILN_TEST(every_axis_of_the_greatest_rank_works) {
    kiln_shape shape = {.rank = KILN_MAX_RANK};
    int64_t reversed[KILN_MAX_RANK];
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = i % 3 == 1 ? 2 : 1;
        reversed[i] = shape.rank - 1 - i;
    }
    ref_array *x = ref_arange(KILN_I32, shape);
    kiln_tensor *turned = kiln_permute(ref_upload(interpreter(), x), KILN_ALL_AXES);
    REF_CHECK(kiln_sum(turned, KILN_AXES(0, 15, -2), true),
              ref_reduce(REF_SUM, ref_permute(x, reversed), 1U | 1U << 15 | 1U << 30));
}

/* Python's rule, by walking. */
static ref_array *sliced_by_walking(int64_t size, int64_t start, int64_t stop, int64_t step) {
    ref_array *chosen = ref_zeros(KILN_I32, KILN_SHAPE(size));
    start =
        kiln_clamp(start < 0 ? start + size : start, step < 0 ? -1 : 0, step < 0 ? size - 1 : size);
    stop = stop < 0 ? stop + size : stop;
    chosen->size = 0;
    for (int64_t i = start; i >= 0 && i < size && (step > 0 ? i < stop : i > stop); i += step)
        chosen->elements[chosen->size++].value = i;
    chosen->shape.dims[0] = chosen->size;
    return chosen;
}

KILN_TEST(slices_follow_python) {
    kiln_tensor *x = COUNTING(interpreter(), KILN_I32, 5);
    for (int64_t start = -7; start <= 7; start++)
        for (int64_t stop = -7; stop <= 7; stop++)
            for (int64_t step = -3; step <= 3; step++)
                if (step)
                    REF_CHECK(kiln_slice(x, 0, start, stop, step),
                              sliced_by_walking(5, start, stop, step));
    CHECK_VALUES(kiln_slice(x, 0, -INT64_MAX, INT64_MAX, INT64_MAX), 0);
    CHECK_VALUES(kiln_slice(x, 0, INT64_MAX, KILN_OPEN, -INT64_MAX), 4);
}

KILN_TEST(parts_are_joined_split_and_repeated) {
    CHECK_VALUES(kiln_stack(TENSORS(INDICES(1, 2), MASK(1, 0)), -1), 1, 1, 2, 0);
    kiln_tensor *parts[3];
    KILN_CHECK_OK(kiln_split(matrix(), (int64_t[]){1, 9}, 2, 1, parts));
    CHECK_VALUES(parts[0], 0, 3);
    CHECK_VALUES(parts[1], 1, 2, 4, 5);
    CHECK_FORM(parts[2], "i32 [2, 0]");
    CHECK_VALUES(kiln_roll(matrix(), -4, 1), 1, 2, 0, 4, 5, 3);
    CHECK_VALUES(kiln_repeat(matrix(), 2, 0), 0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5);
    CHECK_VALUES(kiln_tile(matrix(), KILN_SHAPE(2)), 0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5);
    CHECK_FORM(kiln_tile(matrix(), KILN_SHAPE(4, 0, 2)), "i32 [4, 0, 6]");
    kiln_tensor *fill = kiln_sum(matrix(), KILN_ALL_AXES, false);
    CHECK_VALUES(kiln_pad(INDICES(1), KILN_SHAPE(2), KILN_SHAPE(1), fill), 15, 15, 1, 15);
}

KILN_TEST(diagonals_and_triangles) {
    CHECK_VALUES(kiln_diagonal(matrix(), 1, 0, 1), 1, 5);
    CHECK_VALUES(kiln_diagonal(cube(), -2, 2, 0), 2, 15, 6, 19, 10, 23);
    CHECK_FORM(kiln_diagonal(matrix(), INT64_MAX, 0, 1), "i32 [0]");
    CHECK_VALUES(kiln_tril(matrix(), 0), 0, 0, 0, 3, 4, 0);
    CHECK_VALUES(kiln_triu(matrix(), 1), 0, 1, 2, 0, 0, 5);
    CHECK_VALUES(kiln_windows(COUNTING(interpreter(), KILN_I32, 8), 0, 2, 3, 2), 0, 2, 3, 5);
}

KILN_TEST(basic_subscripts_make_views) {
    CHECK_VALUES(GET(cube(), AT(-1), AT(1)), 16, 17, 18, 19);
    CHECK_VALUES(GET(cube(), ELLIPSIS, AT(2)), 2, 6, 10, 14, 18, 22);
    CHECK_FORM(GET(cube(), NEW_AXIS, WHOLE, ELLIPSIS, NEW_AXIS, SPAN(1, 3, 1)),
               "i32 [1, 2, 3, 1, 2]");
}

KILN_TEST(index_tensors_are_placed_as_in_numpy) {
    CHECK_VALUES(GET(matrix(), BY(INDICES(1, 0, -1)), BY(INDICES(0, 2, -1))), 3, 2, 5);
    kiln_tensor *adjacent = GET(cube(), WHOLE, BY(INDICES(2, 0, 1)), AT(1));
    CHECK_FORM(adjacent, "i32 [2, 3]");
    CHECK_VALUES(adjacent, 9, 1, 5, 21, 13, 17);
    kiln_tensor *apart = GET(cube(), AT(1), WHOLE, BY(INDICES(3, 0)));
    CHECK_FORM(apart, "i32 [2, 3]");
    CHECK_VALUES(apart, 15, 19, 23, 12, 16, 20);
    CHECK_VALUES(kiln_take_along_axis(matrix(), kiln_reshape(INDICES(2, -3), KILN_SHAPE(2, 1)), 1),
                 2, 3);
}

KILN_DEVICE_TEST(masks_select_and_write, device) {
    kiln_tensor *x = COUNTING(device, KILN_I32, 2, 3),
                *odd = kiln_astype(kiln_bitwise_and(x, kiln_scalar_int(1)), KILN_BOOL);
    CHECK_VALUES(GET(x, BY(odd)), 1, 3, 5);
    KILN_CHECK_OK(SET(x, VECTOR(device, KILN_I32, -1, -2, -3), BY(odd)));
    CHECK_VALUES(x, 0, -1, 2, -2, 4, -3);
}

KILN_TEST(nonzero_lists_coordinates) {
    CHECK_VALUES(kiln_nonzero(kiln_triu(matrix(), 1)), 0, 0, 1, 1, 2, 2);
    CHECK_FORM(kiln_nonzero(MASK(0, 0)), "i64 [1, 0]");
    CHECK_VALUES(GET(matrix(), WHOLE, BY(MASK(1, 0, 1))), 0, 2, 3, 5);
}

KILN_DEVICE_TEST(the_last_of_repeated_indices_wins, device) {
    enum { WRITES = 9000 };
    kiln_tensor *x = VECTOR(device, KILN_I32, -1, -1, -1, -1),
                *values = COUNTING(device, KILN_I32, WRITES);
    KILN_CHECK_OK(SET(x, values, BY(kiln_remainder(values, kiln_scalar_int(3)))));
    CHECK_VALUES(x, WRITES - 3, WRITES - 2, WRITES - 1, -1);
}

KILN_TEST(a_result_is_never_its_operand) {
    kiln_tensor *x = matrix();
    kiln_tensor *same[] = {kiln_copy(x),
                           kiln_reshape(x, KILN_SHAPE(2, 3)),
                           kiln_astype(x, KILN_I32),
                           GET(x, ELLIPSIS),
                           kiln_floor(x),
                           kiln_to(x, interpreter()),
                           kiln_concat(&x, 1, 0),
                           kiln_einsum("ij", &x, 1),
                           kiln_pow(x, kiln_scalar_int(1)),
                           kiln_max(x, (kiln_axes){0}, true),
                           kiln_full_of(interpreter(), KILN_AUTO, KILN_SHAPE(2, 3), x)};
    for (size_t i = 0; i < KILN_LENGTH(same); i++) {
        KILN_CHECK_OK(kiln_assign(same[i], kiln_scalar_int(9)));
        CHECK_VALUES(same[i], 9, 9, 9, 9, 9, 9);
        CHECK_VALUES(x, 0, 1, 2, 3, 4, 5);
    }
}

KILN_TEST(in_place_results_keep_the_type) {
    kiln_tensor *x = VECTOR(interpreter(), KILN_I8, 100, 1);
    KILN_CHECK_OK(kiln_assign_in_place(x, kiln_add(x, INDICES(100))));
    CHECK_FORM(x, "i8 [2]");
    CHECK_VALUES(x, -56, 101);
}
