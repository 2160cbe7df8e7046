/* Unicode's composed normal forms. */
#include "llm/tokenizer/tokenizer.h"

#if KILN_HAVE_UTF8PROC
#include "base/utf8.h"

#include <stdlib.h>
#include <utf8proc.h>

kiln_status kiln_set_normal_form(kiln_tokenizer *self, kiln_normal_form form) {
    self->normal_form = form;
    return KILN_OK;
}

static int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

/* A stable counting sort by class. utf8proc's own sort is quadratic in a run of marks. */
static kiln_status order_marks(int32_t *marks, size_t count) {
    int32_t *given = kiln_duplicate(marks, count, sizeof *marks);
    if (!given) return KILN_E_NOMEM;
    uint32_t starts[257] = {0};
    for (size_t i = 0; i < count; i++) starts[combining_class(given[i]) + 1]++;
    for (size_t i = 1; i < KILN_LENGTH(starts); i++) starts[i] += starts[i - 1];
    for (size_t i = 0; i < count; i++) marks[starts[combining_class(given[i])]++] = given[i];
    free(given);
    return KILN_OK;
}

static kiln_status decompose(const char *text, size_t length, utf8proc_option_t options,
                             kiln_ids *codes) {
    enum { LONGEST_DECOMPOSITION = 18 };
    for (size_t at = 0; at < length;) {
        kiln_character next = kiln_first_character(text + at, length - at);
        if (!KILN_RESERVE(codes->items, codes->capacity, codes->count + LONGEST_DECOMPOSITION))
            return KILN_E_NOMEM;
        codes->count += (size_t)utf8proc_decompose_char(next.code, codes->items + codes->count,
                                                        LONGEST_DECOMPOSITION, options, NULL);
        at += (size_t)next.length;
    }
    for (size_t first = 0, end; first < codes->count; first = end + 1) {
        for (end = first; end < codes->count && combining_class(codes->items[end]);) end++;
        if (end - first > 1) KILN_TRY(order_marks(codes->items + first, end - first));
    }
    return KILN_OK;
}

/* utf8proc 2.8 takes U+11A7 for a Hangul syllable's empty final, and drops it. So the runs between
 * those are composed apart. */
static void compose(kiln_ids *codes, utf8proc_option_t options, kiln_text *out) {
    for (size_t first = 0, end; first < codes->count; first = end) {
        for (end = first + 1; end < codes->count && codes->items[end] != 0x11A7;) end++;
        int32_t *run = codes->items + first;
        utf8proc_ssize_t count =
            utf8proc_normalize_utf32(run, (utf8proc_ssize_t)(end - first), options);
        for (utf8proc_ssize_t i = 0; i < count; i++) {
            utf8proc_uint8_t bytes[4];
            kiln_text_append(out, (const char *)bytes, (size_t)utf8proc_encode_char(run[i], bytes));
        }
    }
}

kiln_status kiln_normalize(kiln_normal_form form, const char *text, size_t length, kiln_text *out) {
    utf8proc_option_t options =
        UTF8PROC_STABLE | UTF8PROC_COMPOSE | (form == KILN_NFKC ? UTF8PROC_COMPAT : 0);
    kiln_ids codes = {0};
    kiln_status status = decompose(text, length, options, &codes);
    if (status == KILN_OK) compose(&codes, options, out);
    free(codes.items);
    return status;
}

#else

kiln_status kiln_set_normal_form(kiln_tokenizer *self, kiln_normal_form form) {
    (void)self;
    return form == KILN_AS_GIVEN
               ? KILN_OK
               : kiln_fail(KILN_E_UNAVAILABLE, "this tokeniser needs utf8proc: install "
                                               "libutf8proc-dev and build Kiln again");
}

kiln_status kiln_normalize(kiln_normal_form form, const char *text, size_t length, kiln_text *out) {
    (void)text, (void)length, (void)out;
    return kiln_set_normal_form(NULL, form);
}

#endif
