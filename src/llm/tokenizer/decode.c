/* From tokens to whole UTF-8. */
#include "llm/tokenizer/tokenizer.h"

#include "base/utf8.h"

#include <string.h>

bool kiln_token_has_text(const kiln_tokenizer *self, int32_t id) {
    if (id < 0 || id >= self->count) return false;
    const kiln_piece *piece = &self->pieces[id];
    return piece->length && (piece->kind == KILN_PIECE_NORMAL || piece->kind == KILN_PIECE_ADDED ||
                             piece->kind == KILN_PIECE_BYTE);
}

/* Moves the bytes that are held to the text, but for a character that may yet be completed. */
static void release_characters(kiln_decoder *decoder, bool is_last) {
    kiln_text *held = &decoder->held;
    size_t at = 0;
    while (at < held->length) {
        kiln_character next = kiln_first_character(held->chars + at, held->length - at);
        if (next.is_cut && !is_last) break;
        if (next.code < 0)
            kiln_text_append(&decoder->text, "\xEF\xBF\xBD", 3);
        else
            kiln_text_append(&decoder->text, held->chars + at, (size_t)next.length);
        at += (size_t)next.length;
    }
    held->length -= at;
    if (held->length) memmove(held->chars, held->chars + at, held->length);
}

kiln_status kiln_decode_token(const kiln_tokenizer *self, int32_t id, bool is_last,
                              kiln_decoder *decoder) {
    if (kiln_token_has_text(self, id)) {
        const kiln_piece *piece = &self->pieces[id];
        size_t skipped =
            decoder->drops_a_space && self->prefix && !self->is_byte_level && *piece->bytes == ' ';
        kiln_text_append(&decoder->held, piece->bytes + skipped, piece->length - skipped);
        decoder->drops_a_space = false;
    }
    release_characters(decoder, is_last);
    kiln_text_append(&decoder->text, "", 0); /* so that it has memory, and ends in a zero */
    return decoder->text.failed || decoder->held.failed ? KILN_E_NOMEM : KILN_OK;
}

static kiln_status decode(const kiln_tokenizer *self, const int32_t *ids, size_t count,
                          kiln_decoder *decoder) {
    if (count && !ids) return kiln_fail(KILN_E_ARGUMENT, "decode: the tokens are NULL");
    for (size_t i = 0; i < count; i++) {
        if (ids[i] < 0 || ids[i] >= self->id_count)
            return kiln_fail(KILN_E_INDEX, "decode: there is no token %d in a vocabulary of %d",
                             ids[i], self->id_count);
        KILN_TRY(kiln_decode_token(self, ids[i], false, decoder));
    }
    return kiln_decode_token(self, KILN_NO_TOKEN, true, decoder);
}

char *kiln_tokenizer_decode(const kiln_tokenizer *tokenizer, const int32_t *ids, size_t count,
                            size_t *length) {
    kiln_decoder decoder = {.drops_a_space = true};
    if (!tokenizer || decode(tokenizer, ids, count, &decoder) != KILN_OK)
        kiln_text_free(&decoder.text);
    kiln_text_free(&decoder.held);
    if (length) *length = decoder.text.length;
    return decoder.text.chars;
}
