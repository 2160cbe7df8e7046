/* Origins that a C program gives, and its reports. */
#include "reference/literals.h"

#include <stdlib.h>
#include <string.h>

static kiln_status layer(void *x) {
    const char *before = kiln_set_origin("layer \xff\n1");
    kiln_tensor *y = kiln_relu(kiln_exp(x));
    kiln_set_origin(before);
    return kiln_realize(y);
}

KILN_TEST(a_report_has_the_origin_as_printable_text) {
    kiln_report *report =
        kiln_explain("title", layer, VECTOR(kiln_device_get("interp"), KILN_F32, 1, 2, 3));
    char *text = kiln_report_text(report), *page = kiln_report_page(report);
    KILN_CHECK_EQ(kiln_profile_count(kiln_report_profile(report)), 1);
    KILN_CHECK_CONTAINS(text, "exp_relu_3 ");
    KILN_CHECK_CONTAINS(text, "\n    layer ??1\n");
    KILN_CHECK_CONTAINS(page, "\"origins\":[\"layer ??1\"]");
    free(text);
    free(page);
    kiln_report_free(report);
}

KILN_TEST(a_long_origin_keeps_its_end) {
    char text[1000] = {0};
    memset(text, 'a', 998);
    text[998] = 'z';
    kiln_set_origin(text);
    KILN_CHECK_TEXT(kiln_set_origin(NULL), text + 999 - 255);
}
