/* The pieces and merges of a tokeniser, and the tables that find them. */
#include "llm/tokenizer/tokenizer.h"

#include "base/hash.h"
#include "base/utf8.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

kiln_status kiln_make_room_for_piece(kiln_tokenizer *self, int64_t id) {
    if (id >= KILN_MOST_TOKENS)
        return kiln_fail(KILN_E_LIMIT, "a vocabulary may have at most %d tokens", KILN_MOST_TOKENS);
    if (id < self->count) return KILN_OK;
    if (!KILN_RESERVE(self->pieces, self->piece_capacity, id + 1)) return KILN_E_NOMEM;
    while (self->count <= id) self->pieces[self->count++] = (kiln_piece){""};
    self->id_count = self->count;
    return KILN_OK;
}

kiln_tokenizer *kiln_tokenizer_create(int64_t count, bool is_byte_level) {
    kiln_tokenizer *self = kiln_allocate(1, sizeof *self);
    if (!self) return NULL;
    self->is_byte_level = is_byte_level;
    self->unknown = self->bos = self->eos = self->before = self->after = KILN_NO_TOKEN;
    return kiln_tokenizer_if_ok(self, count ? kiln_make_room_for_piece(self, count - 1)
                                            : kiln_fail(KILN_E_FORMAT, "the vocabulary is empty"));
}

void kiln_tokenizer_free(kiln_tokenizer *tokenizer) {
    if (!tokenizer) return;
    for (int i = 0; i < tokenizer->pattern_count; i++) kiln_pattern_free(tokenizer->patterns[i]);
    kiln_arena_free(&tokenizer->arena);
    free(tokenizer->pieces);
    free(tokenizer->by_bytes);
    free((void *)tokenizer->added);
    free(tokenizer->chat_template);
    free(tokenizer);
}

kiln_tokenizer *kiln_tokenizer_if_ok(kiln_tokenizer *self, kiln_status status) {
    if (status == KILN_OK) return self;
    kiln_tokenizer_free(self);
    return NULL;
}

kiln_status kiln_check_token(const kiln_tokenizer *self, const char *role, int64_t id) {
    if (id >= 0 && id < self->count) return KILN_OK;
    return kiln_fail(KILN_E_FORMAT, "%s is token %" PRId64 ", but the vocabulary has %d", role, id,
                     self->count);
}

/* GPT-2's files spell a printable byte as the character of that code, and the 68 others, in order,
 * as U+0100 and on. -1 for a character outside this alphabet. */
static int byte_spelled_as(int32_t code) {
    if (code < 0x100) return code > ' ' && (code < 0x7F || code > 0xA0) && code != 0xAD ? code : -1;
    code -= 0x100;
    return code <= ' ' ? code : code < 67 ? code - 33 + 0x7F : code == 67 ? 0xAD : -1;
}

/* Writes the bytes that a spelling stands for, which are no more, and gives their count. -1 if it
 * stands for none. */
static int unescape(const kiln_tokenizer *self, const char *spelling, size_t length, char *out) {
    enum { LOWER_BLOCK = 0x2581 };
    int count = 0;
    for (size_t at = 0; at < length;) {
        kiln_character next = kiln_first_character(spelling + at, length - at);
        int byte = self->is_byte_level        ? byte_spelled_as(next.code)
                   : next.code == LOWER_BLOCK ? ' '
                                              : -1;
        if (byte < 0 && self->is_byte_level) return -1;
        if (byte < 0) memcpy(out + count, spelling + at, (size_t)next.length);
        if (byte >= 0) out[count] = (char)byte;
        count += byte < 0 ? next.length : 1;
        at += (size_t)next.length;
    }
    return count;
}

static bool spells_byte(const char *spelling, size_t length) {
    return length == 6 && memcmp(spelling, "<0x", 3) == 0 && isxdigit((unsigned char)spelling[3]) &&
           isxdigit((unsigned char)spelling[4]) && spelling[5] == '>';
}

static bool is_utf8(const char *text, size_t length) {
    kiln_character next = {0};
    for (size_t at = 0; at < length && next.code >= 0; at += (size_t)next.length)
        next = kiln_first_character(text + at, length - at);
    return next.code >= 0;
}

kiln_status kiln_set_piece(kiln_tokenizer *self, int64_t id, const char *spelling, size_t length,
                           int64_t kind, float score) {
    KILN_TRY(kiln_check_token(self, "a piece", id));
    if (length > KILN_LONGEST_PIECE)
        return kiln_fail(KILN_E_LIMIT, "token %" PRId64 " has %zu bytes; the limit is %d", id,
                         length, KILN_LONGEST_PIECE);
    if (kind < KILN_PIECE_ABSENT || kind > KILN_PIECE_BYTE)
        return kiln_fail(KILN_E_FORMAT, "token %" PRId64 " has the unknown type %" PRId64, id,
                         kind);
    /* Some files leave the markup of their chat format as plain tokens. */
    if (kiln_is_chat_marker(spelling, length)) kind = KILN_PIECE_SPECIAL;
    bool may_be_byte =
        kind == KILN_PIECE_BYTE || (kind == KILN_PIECE_NORMAL && !self->is_byte_level);
    if (may_be_byte) kind = spells_byte(spelling, length) ? KILN_PIECE_BYTE : KILN_PIECE_NORMAL;
    if (kind == KILN_PIECE_ADDED && !is_utf8(spelling, length)) kind = KILN_PIECE_UNUSED;

    char bytes[KILN_LONGEST_PIECE];
    int count = -1;
    if (kind == KILN_PIECE_BYTE) {
        bytes[0] = (char)strtol(spelling + 3, NULL, 16);
        count = 1;
    } else if (kind == KILN_PIECE_NORMAL || (kind == KILN_PIECE_ADDED && !self->is_byte_level)) {
        count = unescape(self, spelling, length, bytes);
    }
    kiln_piece piece = {NULL, (uint16_t)(count < 0 ? length : (size_t)count), (uint8_t)kind,
                        .score = score};
    piece.bytes = kiln_arena_copy(&self->arena, count < 0 ? spelling : bytes, piece.length);
    if (!piece.bytes) return KILN_E_NOMEM;
    self->pieces[id] = piece;
    return KILN_OK;
}

/* Hashes start from the tokeniser's address, so that no file can be made to collide. */
static int32_t *slot_of_piece(const kiln_tokenizer *self, const char *bytes, size_t length) {
    kiln_hash hash = {(uintptr_t)self};
    kiln_hash_bytes(&hash, bytes, length);
    for (size_t at = hash.low;; at++) {
        int32_t *slot = &self->by_bytes[at & (self->piece_slots - 1)];
        if (!*slot) return slot;
        const kiln_piece *piece = &self->pieces[*slot - 1];
        if (piece->length == length && memcmp(piece->bytes, bytes, length) == 0) return slot;
    }
}

static kiln_merge *slot_of_merge(const kiln_tokenizer *self, int32_t left, int32_t right) {
    kiln_hash hash = {(uintptr_t)self};
    kiln_hash_word(&hash, (uint64_t)(uint32_t)left << 32 | (uint32_t)right);
    for (size_t at = hash.low;; at++) {
        kiln_merge *slot = &self->merges[at & (self->merge_slots - 1)];
        if (!slot->rank || (slot->left == left && slot->right == right)) return slot;
    }
}

int32_t kiln_find_piece(const kiln_tokenizer *self, const char *bytes, size_t length) {
    return *slot_of_piece(self, bytes, length) - 1;
}

const kiln_merge *kiln_find_merge(const kiln_tokenizer *self, int32_t left, int32_t right) {
    const kiln_merge *slot = slot_of_merge(self, left, right);
    return slot->rank ? slot : NULL;
}

int32_t kiln_find_named(const kiln_tokenizer *self, const char *name) {
    size_t length = strlen(name);
    for (int32_t id = 0; id < self->count && length; id++)
        if (self->pieces[id].length == length && memcmp(self->pieces[id].bytes, name, length) == 0)
            return id;
    return KILN_NO_TOKEN;
}

static int compare_pieces(const void *left, const void *right) {
    const kiln_piece *a = *(const kiln_piece *const *)left, *b = *(const kiln_piece *const *)right;
    int order = memcmp(a->bytes, b->bytes, (size_t)kiln_least(a->length, b->length));
    return order ? order : a->length - b->length;
}

kiln_status kiln_index_pieces(kiln_tokenizer *self) {
    free(self->by_bytes);
    self->piece_slots = (size_t)kiln_power_of_two_above(2 * (int64_t)self->count);
    if (!(self->by_bytes = kiln_allocate(self->piece_slots, sizeof(int32_t)))) return KILN_E_NOMEM;
    for (int byte = 0; byte < 256; byte++) self->of_byte[byte] = KILN_NO_TOKEN;
    size_t capacity = self->added_count = 0;
    for (int32_t id = 0; id < self->count; id++) {
        const kiln_piece *piece = &self->pieces[id];
        bool is_normal = piece->kind == KILN_PIECE_NORMAL;
        int32_t *slot = is_normal ? slot_of_piece(self, piece->bytes, piece->length) : NULL;
        if (slot && !*slot) *slot = id + 1;
        if (self->is_byte_level ? is_normal && piece->length == 1 : piece->kind == KILN_PIECE_BYTE)
            self->of_byte[(unsigned char)*piece->bytes] = id;
        if (piece->kind != KILN_PIECE_ADDED || !piece->length) continue;
        if (!kiln_reserve((void *)&self->added, &capacity, self->added_count + 1, sizeof(void *)))
            return KILN_E_NOMEM;
        self->added[self->added_count++] = piece;
    }
    if (self->added_count)
        qsort((void *)self->added, self->added_count, sizeof(void *), compare_pieces);
    return KILN_OK;
}

/* The first of the added pieces from `first` to `end` whose byte at `depth` is at least `byte`. */
static size_t first_from(const kiln_tokenizer *self, size_t first, size_t end, size_t depth,
                         int byte) {
    while (first < end) {
        size_t middle = first + (end - first) / 2;
        const kiln_piece *piece = self->added[middle];
        if (piece->length <= depth || (unsigned char)piece->bytes[depth] < byte)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

/* The sorted list serves as a trie: each byte narrows the range of pieces that start so. */
const kiln_piece *kiln_match_added(const kiln_tokenizer *self, const char *text, size_t length) {
    const kiln_piece *longest = NULL;
    for (size_t depth = 0, first = 0, end = self->added_count; depth < length && first < end;
         depth++) {
        first = first_from(self, first, end, depth, (unsigned char)text[depth]);
        end = first_from(self, first, end, depth, (unsigned char)text[depth] + 1);
        if (first < end && self->added[first]->length == depth + 1) longest = self->added[first];
    }
    return longest;
}

kiln_status kiln_reserve_merges(kiln_tokenizer *self, size_t count) {
    if (count > KILN_MOST_MERGES)
        return kiln_fail(KILN_E_LIMIT, "the tokeniser has %zu merges; the limit is %d", count,
                         KILN_MOST_MERGES);
    self->merge_slots = (size_t)kiln_power_of_two_above((int64_t)(count + count / 2 + 1));
    self->merges = kiln_arena_zeroed(&self->arena, self->merge_slots, sizeof *self->merges);
    return self->merges ? KILN_OK : KILN_E_NOMEM;
}

/* A merge that involves anything but normal pieces is dropped, so none makes a special token. */
kiln_status kiln_add_merge(kiln_tokenizer *self, const char *left, size_t left_length,
                           const char *right, size_t right_length) {
    int32_t rank = ++self->merge_count;
    if (!right) {
        const char *space = left_length ? memchr(left + 1, ' ', left_length - 1) : NULL;
        if (!space)
            return kiln_fail(KILN_E_FORMAT, "merge %d is not two pieces with a space between",
                             rank);
        right = space + 1;
        right_length = left_length - (size_t)(right - left);
        left_length = (size_t)(space - left);
    }
    char bytes[KILN_LONGEST_PIECE];
    if (left_length + right_length > sizeof bytes) return KILN_OK;
    int first = unescape(self, left, left_length, bytes);
    int second = first > 0 ? unescape(self, right, right_length, bytes + first) : -1;
    if (second <= 0) return KILN_OK;
    kiln_merge merge = {kiln_find_piece(self, bytes, (size_t)first),
                        kiln_find_piece(self, bytes + first, (size_t)second),
                        kiln_find_piece(self, bytes, (size_t)first + (size_t)second), rank};
    if (merge.left >= 0 && merge.right >= 0 && merge.result >= 0)
        *slot_of_merge(self, merge.left, merge.right) = merge;
    return KILN_OK;
}
