/* Cutting text into words by regular expressions. Each match is a word, and so is each gap. */
#include "llm/tokenizer/tokenizer.h"

const char kiln_usual_pattern[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

#if KILN_HAVE_PCRE2
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <stdlib.h>
#include <string.h>

static kiln_status refuse(kiln_status status, const char *what, int code) {
    PCRE2_UCHAR reason[256] = {0};
    pcre2_get_error_message(code, reason, sizeof reason);
    return kiln_fail(status, "the tokeniser's pattern %s: %s", what, (const char *)reason);
}

kiln_status kiln_add_pattern(kiln_tokenizer *self, const char *pattern) {
    if (self->pattern_count == KILN_MOST_PATTERNS)
        return kiln_fail(KILN_E_LIMIT, "a tokeniser may have at most %d patterns",
                         KILN_MOST_PATTERNS);
    int error;
    PCRE2_SIZE offset;
    pcre2_code *code = pcre2_compile(
        (PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
        PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, NULL);
    if (!code) return refuse(KILN_E_FORMAT, "is invalid", error);
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); /* where it fails, PCRE2 interprets the pattern */
    self->patterns[self->pattern_count++] = (kiln_pattern *)code;
    return KILN_OK;
}

void kiln_pattern_free(kiln_pattern *pattern) { pcre2_code_free((pcre2_code *)pattern); }

typedef struct splitter {
    const kiln_tokenizer *tokenizer;
    const char *text;
    char *subject; /* what the patterns see of the text */
    pcre2_match_data *match;
    pcre2_match_context *limits;
    kiln_status (*visit)(void *context, const char *word, size_t length);
    void *context;
} splitter;

/* Cuts the text from `first` to `end` by one pattern, and its words by the later ones. */
static kiln_status split(const splitter *self, int pattern, size_t first, size_t end) {
    if (first == end) return KILN_OK;
    if (pattern == self->tokenizer->pattern_count)
        return self->visit(self->context, self->text + first, end - first);
    for (size_t at = first; at < end;) {
        int found = pcre2_match((const pcre2_code *)self->tokenizer->patterns[pattern],
                                (PCRE2_SPTR)self->subject + first, end - first, at - first,
                                PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, self->match, self->limits);
        if (found == PCRE2_ERROR_NOMATCH) return split(self, pattern + 1, at, end);
        if (found < 0) return refuse(KILN_E_LIMIT, "cannot be matched", found);
        const PCRE2_SIZE *span = pcre2_get_ovector_pointer(self->match);
        size_t start = first + span[0], stop = first + span[1];
        if (start < at || stop <= start) /* only \K can do that */
            return kiln_fail(KILN_E_FORMAT, "the tokeniser's pattern matches backwards");
        KILN_TRY(split(self, pattern + 1, at, start));
        KILN_TRY(split(self, pattern + 1, start, stop));
        at = stop;
    }
    return KILN_OK;
}

/* PCRE2's \s has U+180E, which Unicode and the models' own tokenisers count as a format character.
 * U+200B is of that class for both. */
static void hide_vowel_separators(char *subject, size_t length) {
    static const char separator[3] = "\xE1\xA0\x8E", zero_width_space[3] = "\xE2\x80\x8B";
    for (char *at = subject; (at = memmem(at, length - (size_t)(at - subject), separator, 3));)
        memcpy(at, zero_width_space, 3);
}

kiln_status kiln_split_words(const kiln_tokenizer *self, const char *text, size_t length,
                             kiln_status (*visit)(void *context, const char *word, size_t length),
                             void *context) {
    /* The families' patterns back out of a run of spaces or letters a few times at most. */
    enum { STEPS = 1000, STEPS_PER_BYTE = 16 };
    if (!self->pattern_count) return visit(context, text, length);
    splitter state = {self,
                      text,
                      kiln_duplicate(text, length, 1),
                      pcre2_match_data_create(1, NULL),
                      pcre2_match_context_create(NULL),
                      visit,
                      context};
    kiln_status status;
    if (state.subject && state.match && state.limits) {
        hide_vowel_separators(state.subject, length);
        pcre2_set_match_limit(
            state.limits,
            (uint32_t)kiln_least(STEPS + STEPS_PER_BYTE * (int64_t)length, INT32_MAX));
        status = split(&state, 0, 0, length);
    } else {
        status = kiln_fail(KILN_E_NOMEM, "out of memory for splitting %zu bytes of text", length);
    }
    pcre2_match_context_free(state.limits);
    pcre2_match_data_free(state.match);
    free(state.subject);
    return status;
}

#else

kiln_status kiln_add_pattern(kiln_tokenizer *self, const char *pattern) {
    (void)self, (void)pattern;
    return kiln_fail(KILN_E_UNAVAILABLE,
                     "this tokeniser needs PCRE2: install libpcre2-dev and build Kiln again");
}

void kiln_pattern_free(kiln_pattern *pattern) { (void)pattern; }

kiln_status kiln_split_words(const kiln_tokenizer *self, const char *text, size_t length,
                             kiln_status (*visit)(void *context, const char *word, size_t length),
                             void *context) {
    (void)self;
    return visit(context, text, length);
}

#endif
