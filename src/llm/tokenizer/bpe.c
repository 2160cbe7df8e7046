/* Byte-pair encoding of one word, in time n log n: its symbols are a linked list, and the pairs
 * that could merge are a heap. A pair that a merge has outdated is skipped when it comes up. */
#include "llm/tokenizer/tokenizer.h"

#include "base/utf8.h"

enum { NONE = -1, STEPS_BETWEEN_POLLS = 1 << 16 };

typedef struct kiln_symbol {
    int32_t id;            /* KILN_NO_TOKEN for a character without a piece */
    int32_t start, length; /* in the word; the length is 0 once it has merged into another */
    int32_t previous, next;
} symbol;

typedef struct kiln_pair {
    float cost; /* a rank, which a float holds exactly, or a negated score */
    int32_t left, length, result;
} pair;

typedef struct merger {
    const kiln_tokenizer *tokenizer;
    const char *word;
    kiln_bpe_scratch *scratch;
} merger;

kiln_status kiln_append_id(kiln_ids *ids, int32_t id) {
    if (!KILN_RESERVE(ids->items, ids->capacity, ids->count + 1)) return KILN_E_NOMEM;
    ids->items[ids->count++] = id;
    return KILN_OK;
}

static bool comes_before(const pair *a, const pair *b) {
    return a->cost < b->cost || (a->cost == b->cost && a->left < b->left);
}

static kiln_status push(kiln_bpe_scratch *scratch, pair added) {
    if (!KILN_RESERVE(scratch->heap, scratch->heap_capacity, scratch->heap_count + 1))
        return KILN_E_NOMEM;
    size_t at = scratch->heap_count++;
    for (; at && comes_before(&added, &scratch->heap[(at - 1) / 2]); at = (at - 1) / 2)
        scratch->heap[at] = scratch->heap[(at - 1) / 2];
    scratch->heap[at] = added;
    return KILN_OK;
}

static pair pop(kiln_bpe_scratch *scratch) {
    pair *heap = scratch->heap, best = heap[0], last = heap[--scratch->heap_count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < scratch->heap_count; at = child) {
        child += child + 1 < scratch->heap_count && comes_before(&heap[child + 1], &heap[child]);
        if (!comes_before(&heap[child], &last)) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return best;
}

/* Queues the symbol at `left` and its successor, if they can merge. */
static kiln_status offer(const merger *self, int32_t left) {
    const symbol *symbols = self->scratch->symbols;
    if (left == NONE || symbols[left].next == NONE) return KILN_OK;
    const kiln_tokenizer *tokenizer = self->tokenizer;
    const symbol *a = &symbols[left], *b = &symbols[a->next];
    int32_t length = a->length + b->length;
    if (tokenizer->merges) {
        const kiln_merge *merge = kiln_find_merge(tokenizer, a->id, b->id);
        return merge ? push(self->scratch, (pair){(float)merge->rank, left, length, merge->result})
                     : KILN_OK;
    }
    int32_t id = kiln_find_piece(tokenizer, self->word + a->start, (size_t)length);
    return id < 0 ? KILN_OK
                  : push(self->scratch, (pair){-tokenizer->pieces[id].score, left, length, id});
}

/* As in Hugging Face's `tokenizers`, a byte that a byte-level vocabulary lacks is left out. */
static int32_t list_symbols(const merger *self, int32_t length) {
    const kiln_tokenizer *tokenizer = self->tokenizer;
    int32_t count = 0;
    for (int32_t at = 0, size = 1; at < length; at += size) {
        const char *start = self->word + at;
        int32_t id = tokenizer->of_byte[(unsigned char)*start];
        if (!tokenizer->is_byte_level) {
            size = kiln_first_character(start, (size_t)(length - at)).length;
            id = kiln_find_piece(tokenizer, start, (size_t)size);
        } else if (id < 0 && tokenizer->unknown < 0) {
            continue;
        }
        self->scratch->symbols[count] = (symbol){id, at, size, count - 1, count + 1};
        count++;
    }
    if (count) self->scratch->symbols[count - 1].next = NONE;
    return count;
}

static kiln_status merge_pairs(const merger *self) {
    symbol *symbols = self->scratch->symbols;
    for (int64_t step = 1; self->scratch->heap_count; step++) {
        if (step % STEPS_BETWEEN_POLLS == 0) KILN_TRY(kiln_check_interrupt());
        pair best = pop(self->scratch);
        symbol *a = &symbols[best.left];
        if (!a->length || a->next == NONE || a->length + symbols[a->next].length != best.length)
            continue;
        symbol *b = &symbols[a->next];
        *a = (symbol){best.result, a->start, best.length, a->previous, b->next};
        b->length = 0;
        if (a->next != NONE) symbols[a->next].previous = best.left;
        KILN_TRY(offer(self, a->previous));
        KILN_TRY(offer(self, best.left));
    }
    return KILN_OK;
}

/* A character without a piece is spelled in bytes if the vocabulary has them, or else is unknown.
 */
static kiln_status append_symbols(const merger *self, kiln_ids *ids) {
    const kiln_tokenizer *tokenizer = self->tokenizer;
    bool follows_unknown = false;
    for (int32_t at = 0; at != NONE; at = self->scratch->symbols[at].next) {
        const symbol *own = &self->scratch->symbols[at];
        const unsigned char *bytes = (const unsigned char *)self->word + own->start;
        bool is_unknown = false;
        for (int i = 0; own->id < 0 && i < own->length; i++)
            is_unknown |= tokenizer->of_byte[bytes[i]] < 0;
        for (int i = 0; own->id < 0 && !is_unknown && i < own->length; i++)
            KILN_TRY(kiln_append_id(ids, tokenizer->of_byte[bytes[i]]));
        int32_t id = is_unknown ? tokenizer->unknown : own->id;
        if (id >= 0 && !(is_unknown && follows_unknown)) KILN_TRY(kiln_append_id(ids, id));
        follows_unknown = is_unknown && tokenizer->fuses_unknowns;
    }
    return KILN_OK;
}

kiln_status kiln_merge_word(const kiln_tokenizer *self, const char *word, size_t length,
                            kiln_bpe_scratch *scratch, kiln_ids *ids) {
    int32_t whole = self->takes_whole_words ? kiln_find_piece(self, word, length) : KILN_NO_TOKEN;
    if (whole >= 0) return kiln_append_id(ids, whole);
    if (!KILN_RESERVE(scratch->symbols, scratch->symbol_capacity, length)) return KILN_E_NOMEM;
    merger state = {self, word, scratch};
    int32_t count = list_symbols(&state, (int32_t)length);
    if (!count) return KILN_OK;
    for (int32_t i = 0; i < count; i++) KILN_TRY(offer(&state, i));
    KILN_TRY(merge_pairs(&state));
    return append_symbols(&state, ids);
}
