/* The IR's text form, and the rules that the verifier holds it to. */
#include "support/check.h"

#include "base/integers.h"
#include "ir/text_form.h"

#include <stdio.h>

static const char row_sums[] = "kernel row_sums\ninput f32 x\noutput f32 y\nscalar i32 n\n"
                               "%r = axis(4, n)\n%c = axis(8)\n";

KILN_TEST(printed_text_parses_to_the_same_ir) {
    kiln_text source = {0}, first = {0}, second = {0};
    kiln_text_printf(&source, "%sstore(y, %%r * 8 + %%c, %%c < n, exp(load(x, %%c * n + %%r)))",
                     row_sums);
    kiln_ir *parsed = kiln_ir_parse(kiln_text_chars(&source));
    KILN_CHECK(parsed);
    kiln_ir_print(parsed, &first);
    kiln_ir *again = kiln_ir_parse(kiln_text_chars(&first));
    KILN_CHECK(again);
    kiln_ir_print(again, &second);
    KILN_CHECK_CONTAINS(kiln_text_chars(&first), "exp(");
    KILN_CHECK_TEXT(kiln_text_chars(&second), kiln_text_chars(&first));
    KILN_CHECK(kiln_hash_equal(kiln_ir_hash(parsed), kiln_ir_hash(again)));
    kiln_ir_free(parsed);
    kiln_ir_free(again);
    kiln_text_free(&source);
    kiln_text_free(&first);
    kiln_text_free(&second);
}

KILN_TEST(broken_ir_is_refused) {
    static const char *const cases[][2] = {
        {"store(x, %c, true, load(x, %c))", "must be a written one"},
        {"store(y, %c, true, load(y, %c))", "needs a fetch"},
        {"store(y, %c, true, %c)", "the buffer's type"},
        {"store(y, %c, true, %nothing)", "unknown name '%nothing'"},
        {"end", "no block is open"},
        {"input f16 t multiple_of -1", "expected a count"},
        {"hint warps -4", "expected a count"},
        {"break", "must be in a loop"},
    };
    for (size_t i = 0; i < KILN_LENGTH(cases); i++) {
        char text[256];
        (void)snprintf(text, sizeof text, "%s%s", row_sums, cases[i][0]);
        KILN_CHECK(!kiln_ir_parse(text));
        KILN_CHECK_CONTAINS(kiln_last_error()->message, "line 7");
        KILN_CHECK_CONTAINS(kiln_last_error()->message, cases[i][1]);
    }
}
