/* What the parts of a tokeniser share. Byte-level BPE and SentencePiece's BPE are one algorithm:
 * a text is cut into words, and within a word the best pair of neighbours merges until none can.
 * They differ in what a word starts as, bytes or characters, and in what makes a pair the best. */
#ifndef KILN_LLM_TOKENIZER_H
#define KILN_LLM_TOKENIZER_H

#include "io/json.h"

enum {
    KILN_NO_TOKEN = -1,
    KILN_MOST_TOKENS = 1 << 22,
    KILN_MOST_MERGES = 1 << 23,
    KILN_LONGEST_PIECE = 2048, /* in bytes, as a file spells it */
    KILN_LONGEST_TEXT = 1 << 28,
    KILN_MOST_PATTERNS = 8
};

/* Numbered as in SentencePiece and GGUF. */
typedef enum kiln_piece_kind {
    KILN_PIECE_ABSENT,
    KILN_PIECE_NORMAL,
    KILN_PIECE_UNKNOWN,
    KILN_PIECE_SPECIAL, /* no text becomes it, and it has no text */
    KILN_PIECE_ADDED,   /* matched whole, before the text is cut into words */
    KILN_PIECE_UNUSED,
    KILN_PIECE_BYTE /* spelled as <0x0A>, for characters that have no piece */
} kiln_piece_kind;

/* Its bytes are those of the text, without the escapes of the file: Ġ and ▁ are a space here. */
typedef struct kiln_piece {
    const char *bytes;
    uint16_t length;
    uint8_t kind;
    bool ends_text;
    bool strips_left, strips_right; /* an added piece takes the white space beside it along */
    float score;
} kiln_piece;

typedef struct kiln_merge {
    int32_t left, right, result;
    int32_t rank; /* from 1, the lowest first; 0 in an empty slot */
} kiln_merge;

/* Where a space is put before text, so that its first word is spelled like any other. */
typedef enum kiln_prefix {
    KILN_PREFIX_NEVER,
    KILN_PREFIX_FIRST,         /* at the very start */
    KILN_PREFIX_AFTER_SPECIAL, /* and after each special token */
    KILN_PREFIX_AFTER_ADDED    /* and after each added one */
} kiln_prefix;

typedef enum kiln_normal_form { KILN_AS_GIVEN, KILN_NFC, KILN_NFKC } kiln_normal_form;

typedef struct kiln_pattern kiln_pattern;

struct kiln_tokenizer {
    kiln_arena arena;
    kiln_piece *pieces;
    size_t piece_capacity;
    int32_t count;
    int32_t id_count; /* many models have spare rows beyond the pieces, which have no text */
    bool is_byte_level;

    /* Hash tables, each with a power of two of slots. */
    int32_t *by_bytes;  /* of the normal pieces: an id plus one, or 0 */
    kiln_merge *merges; /* NULL if the piece with the highest score merges first */
    size_t piece_slots, merge_slots;
    int32_t merge_count;
    int32_t of_byte[256];
    const kiln_piece **added; /* sorted by their bytes */
    size_t added_count;

    int32_t unknown, bos, eos; /* or KILN_NO_TOKEN */
    int32_t before, after;     /* a whole text; or KILN_NO_TOKEN */
    bool fuses_unknowns;       /* a run of characters without pieces is one token */
    bool takes_whole_words;    /* a word that is a piece is not built by merges */

    kiln_normal_form normal_form;
    bool squeezes_spaces; /* a run of them becomes one, and none is left at the ends */
    kiln_prefix prefix;
    bool prefix_is_optional; /* text that starts with a space gets no other */
    bool splits_at_spaces;
    kiln_pattern *patterns[KILN_MOST_PATTERNS]; /* each cuts the words of the one before */
    int pattern_count;

    char *chat_template; /* in Jinja, or NULL */
};

/* Tokens, as they are produced. Free `items`. */
typedef struct kiln_ids {
    int32_t *items;
    size_t count, capacity;
} kiln_ids;

/* vocabulary.c. A reader creates a tokeniser, sets its pieces, indexes them and adds any merges. */

kiln_tokenizer *kiln_tokenizer_create(int64_t count, bool is_byte_level);
kiln_status kiln_set_piece(kiln_tokenizer *self, int64_t id, const char *spelling, size_t length,
                           int64_t kind, float score);
/* Lengthens the vocabulary, if `id` is beyond it. Index the pieces again afterwards. */
kiln_status kiln_make_room_for_piece(kiln_tokenizer *self, int64_t id);
kiln_status kiln_index_pieces(kiln_tokenizer *self);
kiln_status kiln_reserve_merges(kiln_tokenizer *self, size_t count);
/* The next rank. `right` may be NULL if `left` holds both, with a space between. */
kiln_status kiln_add_merge(kiln_tokenizer *self, const char *left, size_t left_length,
                           const char *right, size_t right_length);
/* KILN_E_FORMAT, naming the token's `role`, unless `id` is one of the vocabulary's. */
kiln_status kiln_check_token(const kiln_tokenizer *self, const char *role, int64_t id);
/* The normal piece of these bytes, or KILN_NO_TOKEN. */
int32_t kiln_find_piece(const kiln_tokenizer *self, const char *bytes, size_t length);
/* The same for a piece of any kind, by a linear search. */
int32_t kiln_find_named(const kiln_tokenizer *self, const char *name);
const kiln_merge *kiln_find_merge(const kiln_tokenizer *self, int32_t left, int32_t right);
/* The longest added piece that the text starts with, or NULL. */
const kiln_piece *kiln_match_added(const kiln_tokenizer *self, const char *text, size_t length);

/* The readers. Their errors leave out the path. */

kiln_tokenizer *kiln_tokenizer_from_json(const char *text, size_t length);
kiln_tokenizer *kiln_tokenizer_from_sentencepiece(const char *bytes, size_t length);
/* These two leave NULL in `*tokenizer` if there is none. */
kiln_status kiln_tokenizer_from_gguf(const kiln_checkpoint *file, kiln_tokenizer **tokenizer);
kiln_status kiln_tokenizer_from_folder(const char *folder, kiln_tokenizer **tokenizer);
#if KILN_HAVE_JANSSON
kiln_status kiln_read_added_token(kiln_tokenizer *self, int64_t id, const json_t *token);
#endif
/* Returns the tokeniser if `status` is KILN_OK, and otherwise frees it. */
kiln_tokenizer *kiln_tokenizer_if_ok(kiln_tokenizer *self, kiln_status status);

/* patterns.c */

/* GPT-2's, which byte-level tokenisers have unless they name their own. */
extern const char kiln_usual_pattern[];
kiln_status kiln_add_pattern(kiln_tokenizer *self, const char *pattern);
void kiln_pattern_free(kiln_pattern *pattern);
/* Calls `visit` with each word of the text, in order. */
kiln_status kiln_split_words(const kiln_tokenizer *self, const char *text, size_t length,
                             kiln_status (*visit)(void *context, const char *word, size_t length),
                             void *context);

/* normalize.c */

kiln_status kiln_set_normal_form(kiln_tokenizer *self, kiln_normal_form form);
/* Appends the text, which is UTF-8, in a form that was set without an error. */
kiln_status kiln_normalize(kiln_normal_form form, const char *text, size_t length, kiln_text *out);

/* bpe.c */

/* Memory that one word leaves for the next. {0} is empty. */
typedef struct kiln_bpe_scratch {
    struct kiln_symbol *symbols;
    struct kiln_pair *heap;
    size_t symbol_capacity, heap_count, heap_capacity;
} kiln_bpe_scratch;

kiln_status kiln_merge_word(const kiln_tokenizer *self, const char *word, size_t length,
                            kiln_bpe_scratch *scratch, kiln_ids *ids);
kiln_status kiln_append_id(kiln_ids *ids, int32_t id);

/* encode.c */

/* Appends the tokens of a text that is at the start, or follows a special token. */
kiln_status kiln_encode_text(const kiln_tokenizer *self, const char *text, size_t length,
                             bool is_at_start, kiln_ids *ids);
/* The result of a public function: the list if `status` is KILN_OK. Otherwise it is freed. */
int32_t *kiln_ids_if_ok(kiln_ids *ids, kiln_status status, size_t *count);

/* decode.c */

/* Text from tokens that come one at a time. Free both texts. */
typedef struct kiln_decoder {
    kiln_text text;
    kiln_text held;     /* the start of a character */
    bool drops_a_space; /* from the start of the next text, where the prefix would be */
} kiln_decoder;

bool kiln_token_has_text(const kiln_tokenizer *self, int32_t id);
/* `id` may be KILN_NO_TOKEN, to end the text. */
kiln_status kiln_decode_token(const kiln_tokenizer *self, int32_t id, bool is_last,
                              kiln_decoder *decoder);

/* chat.c */

/* Whether the chat formats use a piece of this name as markup. */
bool kiln_is_chat_marker(const char *name, size_t length);
/* Marks the EOS, and the token that ends a turn in the tokeniser's format, as ending a text. */
void kiln_mark_ends(kiln_tokenizer *self);

#endif
