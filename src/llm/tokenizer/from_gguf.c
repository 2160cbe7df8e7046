/* The tokeniser in a GGUF file's metadata. It holds no patterns, only a name that stands for them.
 */
#include "llm/tokenizer/tokenizer.h"

#include "base/dtype.h"

#include <string.h>

#define KEY(name) "tokenizer.ggml." name

typedef struct pre_tokenizer {
    const char *names[3];
    const char *patterns[4];
    bool takes_whole_words, has_bos;
    kiln_normal_form normal_form;
} pre_tokenizer;

#define WORDS "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define SYMBOLS "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|" SPACES
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"

/* The steps of each family's own tokenizer.json. The last is llama.cpp's, for a file that names
 * none. */
static const pre_tokenizer pre_tokenizers[] = {
    {{"llama-bpe", "llama3", "llama-v3"}, {WORDS "\\p{N}{1,3}" SYMBOLS}, true, true},
    {{"qwen2", "deepseek-r1-qwen"}, {WORDS "\\p{N}" SYMBOLS}, .normal_form = KILN_NFC},
    {{"smollm"}, {"\\p{N}", kiln_usual_pattern}},
    {{"tekken"},
     {LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER
                 "*|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|" SPACES},
     true,
     true},
    {{"gpt-2"}, {kiln_usual_pattern}},
    {{"default"}, {"[\\p{P}$+<=>^~|]+", kiln_usual_pattern, "\\p{N}+", "[0-9]{3}"}},
};

static kiln_status use_pre_tokenizer(kiln_tokenizer *self, const pre_tokenizer *row,
                                     bool *has_bos) {
    for (size_t i = 0; i < KILN_LENGTH(row->patterns) && row->patterns[i]; i++)
        KILN_TRY(kiln_add_pattern(self, row->patterns[i]));
    self->takes_whole_words = row->takes_whole_words;
    *has_bos = row->has_bos;
    return kiln_set_normal_form(self, row->normal_form);
}

static kiln_status read_pre_tokenizer(kiln_tokenizer *self, const kiln_checkpoint *file,
                                      bool *has_bos) {
    const char *name = kiln_checkpoint_value(file, KEY("pre"))
                           ? kiln_checkpoint_string(file, KEY("pre"))
                           : "default";
    if (!name) return KILN_E_FORMAT;
    for (const pre_tokenizer *row = pre_tokenizers;
         row < pre_tokenizers + KILN_LENGTH(pre_tokenizers); row++)
        for (size_t i = 0; i < KILN_LENGTH(row->names) && row->names[i]; i++)
            if (strcmp(name, row->names[i]) == 0) return use_pre_tokenizer(self, row, has_bos);
    return kiln_fail(KILN_E_UNAVAILABLE,
                     "unknown pre-tokeniser '%.100s': Kiln has llama-bpe, qwen2, smollm, tekken "
                     "and gpt-2",
                     name);
}

static const kiln_metadata_value *strings_of(const kiln_checkpoint *file, const char *key) {
    const kiln_metadata_value *value = kiln_checkpoint_value(file, key);
    if (value && value->is_array && (value->strings || !value->count)) return value;
    kiln_fail(KILN_E_FORMAT, "%s must be a list of strings", key);
    return NULL;
}

/* NULL in `*value` if it is absent. */
static kiln_status numbers_of(const kiln_checkpoint *file, const char *key, size_t count,
                              const kiln_metadata_value **value) {
    *value = kiln_checkpoint_value(file, key);
    return !*value || ((*value)->numbers && (*value)->count == count)
               ? KILN_OK
               : kiln_fail(KILN_E_FORMAT, "%s must be %zu numbers, one for each token", key, count);
}

static kiln_bits number_at(const kiln_metadata_value *value, size_t position) {
    return kiln_bits_load(value->dtype,
                          (const char *)value->numbers + position * kiln_dtype_size(value->dtype));
}

static kiln_status read_pieces(kiln_tokenizer *self, const kiln_checkpoint *file,
                               const kiln_metadata_value *tokens) {
    const kiln_metadata_value *kinds, *scores;
    KILN_TRY(numbers_of(file, KEY("token_type"), tokens->count, &kinds));
    KILN_TRY(numbers_of(file, KEY("scores"), tokens->count, &scores));
    for (size_t id = 0; id < tokens->count; id++) {
        int64_t kind = kinds ? (int64_t)number_at(kinds, id) : KILN_PIECE_NORMAL;
        double score = scores ? kiln_bits_to_double(scores->dtype, number_at(scores, id)) : 0;
        if (kind == KILN_PIECE_UNKNOWN && self->unknown < 0) self->unknown = (int32_t)id;
        KILN_TRY(kiln_set_piece(self, (int64_t)id, tokens->strings[id].chars,
                                tokens->strings[id].length, kind, (float)score));
    }
    return KILN_OK;
}

/* A token that has a role is special, whatever its type says. */
static kiln_status read_role(kiln_tokenizer *self, const kiln_checkpoint *file, const char *key,
                             int32_t *id) {
    int64_t given;
    if (!kiln_checkpoint_value(file, key)) return KILN_OK;
    KILN_TRY(kiln_checkpoint_integer(file, key, &given));
    KILN_TRY(kiln_check_token(self, key, given));
    *id = (int32_t)given;
    if (self->pieces[given].length > 1) self->pieces[given].kind = KILN_PIECE_SPECIAL;
    return KILN_OK;
}

/* The file has room for fewer ends than a model's generation_config.json, so some go by name. */
static kiln_status read_roles(kiln_tokenizer *self, const kiln_checkpoint *file) {
    int32_t ends[] = {KILN_NO_TOKEN, KILN_NO_TOKEN, kiln_find_named(self, "<|endoftext|>"),
                      kiln_find_named(self, "<|end_of_text|>"),
                      kiln_find_named(self, "<|eom_id|>")};
    if (!self->is_byte_level) {
        self->bos = kiln_find_named(self, "<s>");
        self->eos = kiln_find_named(self, "</s>");
    }
    KILN_TRY(read_role(self, file, KEY("bos_token_id"), &self->bos));
    KILN_TRY(read_role(self, file, KEY("eos_token_id"), &self->eos));
    KILN_TRY(read_role(self, file, KEY("eot_token_id"), &ends[0]));
    KILN_TRY(read_role(self, file, KEY("eom_token_id"), &ends[1]));
    for (size_t i = 0; i < KILN_LENGTH(ends); i++)
        if (ends[i] >= 0) self->pieces[ends[i]].ends_text = true;
    return KILN_OK;
}

static kiln_status read_flag(const kiln_checkpoint *file, const char *key, bool *flag) {
    int64_t given = *flag;
    if (kiln_checkpoint_value(file, key)) KILN_TRY(kiln_checkpoint_integer(file, key, &given));
    *flag = given;
    return KILN_OK;
}

static kiln_status read_settings(kiln_tokenizer *self, const kiln_checkpoint *file) {
    bool has_bos = true, has_eos = false, has_prefix = !self->is_byte_level;
    if (self->is_byte_level) KILN_TRY(read_pre_tokenizer(self, file, &has_bos));
    KILN_TRY(read_flag(file, KEY("add_bos_token"), &has_bos));
    KILN_TRY(read_flag(file, KEY("add_eos_token"), &has_eos));
    KILN_TRY(read_flag(file, KEY("add_space_prefix"), &has_prefix));
    KILN_TRY(read_flag(file, KEY("remove_extra_whitespaces"), &self->squeezes_spaces));
    self->before = has_bos ? self->bos : KILN_NO_TOKEN;
    self->after = has_eos ? self->eos : KILN_NO_TOKEN;
    self->prefix = has_prefix ? KILN_PREFIX_AFTER_ADDED : KILN_PREFIX_NEVER;
    self->prefix_is_optional = self->is_byte_level;
    self->fuses_unknowns = !self->is_byte_level;
    if (!kiln_checkpoint_value(file, "tokenizer.chat_template")) return KILN_OK;
    const char *source = kiln_checkpoint_string(file, "tokenizer.chat_template");
    self->chat_template = source ? kiln_duplicate_text(source) : NULL;
    return self->chat_template ? KILN_OK : kiln_earlier_failure();
}

static kiln_status read_merges(kiln_tokenizer *self, const kiln_checkpoint *file) {
    const kiln_metadata_value *merges = strings_of(file, KEY("merges"));
    KILN_TRY(merges ? kiln_reserve_merges(self, merges->count) : KILN_E_FORMAT);
    for (size_t i = 0; i < merges->count; i++)
        KILN_TRY(
            kiln_add_merge(self, merges->strings[i].chars, merges->strings[i].length, NULL, 0));
    return KILN_OK;
}

static kiln_status read_tokenizer(kiln_tokenizer *self, const kiln_checkpoint *file,
                                  const kiln_metadata_value *tokens) {
    KILN_TRY(read_pieces(self, file, tokens));
    KILN_TRY(read_roles(self, file));
    KILN_TRY(read_settings(self, file));
    KILN_TRY(kiln_index_pieces(self));
    kiln_mark_ends(self);
    return self->is_byte_level ? read_merges(self, file) : KILN_OK;
}

kiln_status kiln_tokenizer_from_gguf(const kiln_checkpoint *file, kiln_tokenizer **tokenizer) {
    *tokenizer = NULL;
    if (!kiln_checkpoint_value(file, KEY("model"))) return KILN_OK;
    const char *name = kiln_checkpoint_string(file, KEY("model"));
    if (!name) return KILN_E_FORMAT;
    if (strcmp(name, "none") == 0 || strcmp(name, "no_vocab") == 0) return KILN_OK;
    if (strcmp(name, "gpt2") != 0 && strcmp(name, "llama") != 0)
        return kiln_fail(KILN_E_UNAVAILABLE, "unknown tokeniser '%.100s': Kiln has gpt2 and llama",
                         name);
    const kiln_metadata_value *tokens = strings_of(file, KEY("tokens"));
    kiln_tokenizer *self =
        tokens ? kiln_tokenizer_create((int64_t)tokens->count, strcmp(name, "gpt2") == 0) : NULL;
    if (self) *tokenizer = kiln_tokenizer_if_ok(self, read_tokenizer(self, file, tokens));
    return *tokenizer ? KILN_OK : kiln_earlier_failure();
}
