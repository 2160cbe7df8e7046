/* From text to tokens: spaces, added pieces, the normal form, words, and their merges. */
#include "llm/tokenizer/tokenizer.h"

#include "base/utf8.h"

#include <stdlib.h>
#include <string.h>

enum { WORDS_BETWEEN_POLLS = 1 << 14 };

typedef struct encoder {
    const kiln_tokenizer *tokenizer;
    kiln_ids *ids;
    kiln_text spaced, fragment;
    kiln_bpe_scratch scratch;
    int64_t words;
} encoder;

static kiln_status encode_word(void *context, const char *word, size_t length) {
    encoder *self = context;
    if (++self->words % WORDS_BETWEEN_POLLS == 0) KILN_TRY(kiln_check_interrupt());
    for (const char *end = word + length; word < end;) {
        const char *space =
            self->tokenizer->splits_at_spaces ? memchr(word + 1, ' ', (size_t)(end - word - 1)) : 0;
        length = (size_t)((space ? space : end) - word);
        KILN_TRY(kiln_merge_word(self->tokenizer, word, length, &self->scratch, self->ids));
        word += length;
    }
    return KILN_OK;
}

/* A stretch of text that holds no added piece. */
static kiln_status encode_fragment(encoder *self, const char *text, size_t length,
                                   bool has_prefix) {
    const kiln_tokenizer *tokenizer = self->tokenizer;
    kiln_text *fragment = &self->fragment;
    if (!length) return KILN_OK;
    fragment->length = 0;
    kiln_text_append(fragment, " ", 1);
    if (tokenizer->normal_form)
        KILN_TRY(kiln_normalize(tokenizer->normal_form, text, length, fragment));
    else
        kiln_text_append(fragment, text, length);
    if (fragment->failed) return KILN_E_NOMEM;
    if (fragment->length > INT32_MAX)
        return kiln_fail(KILN_E_LIMIT, "the text's normal form has 2 GiB or more");
    size_t start = !has_prefix || (tokenizer->prefix_is_optional && fragment->chars[1] == ' ');
    return kiln_split_words(tokenizer, fragment->chars + start, fragment->length - start,
                            encode_word, self);
}

/* Checks and copies the text. For SentencePiece, ▁ is a space in a text as it is in a piece. */
static kiln_status settle_spaces(encoder *self, const char *text, size_t length) {
    const kiln_tokenizer *tokenizer = self->tokenizer;
    kiln_text *out = &self->spaced;
    if (tokenizer->prefix == KILN_PREFIX_AFTER_SPECIAL) kiln_text_append(out, " ", 1);
    bool follows_space = true;
    for (size_t at = 0; at < length;) {
        kiln_character next = kiln_first_character(text + at, length - at);
        if (next.code < 0)
            return kiln_fail(KILN_E_ARGUMENT, "the text is not UTF-8: byte %zu is 0x%02x", at,
                             (unsigned char)text[at]);
        if (next.code == 0x2581 && !tokenizer->is_byte_level)
            kiln_text_append(out, " ", 1);
        else if (next.code != ' ' || !follows_space || !tokenizer->squeezes_spaces)
            kiln_text_append(out, text + at, (size_t)next.length);
        follows_space = next.code == ' ';
        at += (size_t)next.length;
    }
    while (tokenizer->squeezes_spaces && out->length && out->chars[out->length - 1] == ' ')
        out->length--;
    return out->failed ? KILN_E_NOMEM : KILN_OK;
}

static kiln_status encode_fragments(encoder *self, bool is_at_start) {
    const kiln_tokenizer *tokenizer = self->tokenizer;
    const char *text = kiln_text_chars(&self->spaced);
    size_t first = 0, length = self->spaced.length;
    bool always = tokenizer->prefix == KILN_PREFIX_AFTER_ADDED;
    bool has_prefix = always || (tokenizer->prefix == KILN_PREFIX_FIRST && is_at_start);
    for (size_t at = 0; at < length && tokenizer->added_count;) {
        const kiln_piece *added = kiln_match_added(tokenizer, text + at, length - at);
        if (!added) {
            at++;
            continue;
        }
        size_t end = at - (added->strips_left ? kiln_trailing_space(text + first, at - first) : 0);
        KILN_TRY(encode_fragment(self, text + first, end - first, has_prefix));
        KILN_TRY(kiln_append_id(self->ids, (int32_t)(added - tokenizer->pieces)));
        at += added->length;
        first = at += added->strips_right ? kiln_leading_space(text + at, length - at) : 0;
        has_prefix = always;
    }
    return encode_fragment(self, text + first, length - first, has_prefix);
}

kiln_status kiln_encode_text(const kiln_tokenizer *self, const char *text, size_t length,
                             bool is_at_start, kiln_ids *ids) {
    if (length > KILN_LONGEST_TEXT)
        return kiln_fail(KILN_E_LIMIT, "the text has %zu bytes; the limit is %d", length,
                         KILN_LONGEST_TEXT);
    if (!length) return KILN_OK;
    encoder state = {self, ids};
    kiln_status status = settle_spaces(&state, text, length);
    if (status == KILN_OK) status = encode_fragments(&state, is_at_start);
    kiln_text_free(&state.spaced);
    kiln_text_free(&state.fragment);
    free(state.scratch.symbols);
    free(state.scratch.heap);
    return status;
}

int32_t *kiln_ids_if_ok(kiln_ids *ids, kiln_status status, size_t *count) {
    if (count) *count = status == KILN_OK ? ids->count : 0;
    if (status == KILN_OK) return ids->items ? ids->items : kiln_allocate(0, sizeof *ids->items);
    free(ids->items);
    return NULL;
}

static kiln_status encode(const kiln_tokenizer *self, const char *text, size_t length,
                          bool is_whole, kiln_ids *ids) {
    if (is_whole && self->before >= 0) KILN_TRY(kiln_append_id(ids, self->before));
    KILN_TRY(kiln_encode_text(self, text, length, true, ids));
    return is_whole && self->after >= 0 ? kiln_append_id(ids, self->after) : KILN_OK;
}

int32_t *kiln_tokenizer_encode(const kiln_tokenizer *tokenizer, const char *text, size_t length,
                               bool is_whole, size_t *count) {
    kiln_ids ids = {0};
    kiln_status status = !tokenizer ? kiln_earlier_failure()
                         : !count || (length && !text)
                             ? kiln_fail(KILN_E_ARGUMENT, "encode: the text or `count` is NULL")
                             : encode(tokenizer, text, length, is_whole, &ids);
    return kiln_ids_if_ok(&ids, status, count);
}
