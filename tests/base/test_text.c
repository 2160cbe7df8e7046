#include "support/check.h"

KILN_TEST(text_grows_as_it_is_written) {
    kiln_text text = {0};
    KILN_CHECK_TEXT(kiln_text_chars(&text), "");
    for (int i = 0; i < 1000; i++) kiln_text_printf(&text, "%03d,", i);
    KILN_CHECK_EQ(text.length, 4000);
    KILN_CHECK_TEXT(text.chars + 3992, "998,999,");
    kiln_text_free(&text);
}

KILN_TEST(long_shape_is_cut_short) {
    kiln_shape shape = KILN_SHAPE(2, 3);
    KILN_CHECK_TEXT(kiln_shape_text(&shape).chars, "[2, 3]");
    shape.rank = KILN_MAX_RANK;
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = INT64_MAX;
    KILN_CHECK_CONTAINS(kiln_shape_text(&shape).chars, ", ...]");
}
