/* The tokenizer.json of Hugging Face's `tokenizers`: a BPE model between a few steps. A step that
 * Kiln lacks is refused, since leaving it out would give other tokens. */
#include "llm/tokenizer/tokenizer.h"

#include "llm/folder.h"

#include <string.h>

#if KILN_HAVE_JANSSON

static const char lower_block[] = "\xE2\x96\x81";

static bool is_a(const json_t *step, const char *type) {
    return kiln_json_says(step, "type", type);
}

static bool is_on(const json_t *object, const char *key, bool otherwise) {
    const json_t *value = kiln_json_given(object, key);
    return value ? json_is_true(value) : otherwise;
}

static kiln_status refuse_step(const char *stage, const json_t *step) {
    const char *type = json_string_value(json_object_get(step, "type"));
    return kiln_fail(KILN_E_UNAVAILABLE, "Kiln lacks this tokeniser's %s, of the type %.100s",
                     stage, type ? type : "(none)");
}

/* Calls `visit` on a step, or on each of a Sequence, whose list is under `key`. */
static kiln_status for_each_step(kiln_tokenizer *self, const json_t *step, const char *key,
                                 kiln_status (*visit)(kiln_tokenizer *, const json_t *)) {
    if (!step) return KILN_OK;
    if (!is_a(step, "Sequence")) return visit(self, step);
    const json_t *steps = json_object_get(step, key);
    if (!json_is_array(steps)) return kiln_json_refuse(step, key, "a list");
    for (size_t i = 0; i < json_array_size(steps); i++)
        KILN_TRY(for_each_step(self, json_array_get(steps, i), key, visit));
    return KILN_OK;
}

static kiln_status read_normalizer(kiln_tokenizer *self, const json_t *step) {
    if (is_a(step, "NFC") && !self->normal_form) return kiln_set_normal_form(self, KILN_NFC);
    if (is_a(step, "NFKC")) return kiln_set_normal_form(self, KILN_NFKC);
    if (is_a(step, "Prepend") && kiln_json_says(step, "prepend", lower_block)) {
        self->prefix = KILN_PREFIX_AFTER_ADDED;
        return KILN_OK;
    }
    return is_a(step, "Replace") && kiln_json_says(step, "content", lower_block) &&
                   kiln_json_says(json_object_get(step, "pattern"), "String", " ")
               ? KILN_OK
               : refuse_step("normalizer", step);
}

static kiln_status read_metaspace(kiln_tokenizer *self, const json_t *step) {
    if (!kiln_json_says(step, "replacement", lower_block) || self->pattern_count)
        return refuse_step("pre_tokenizer", step);
    self->splits_at_spaces = is_on(step, "split", true);
    if (self->prefix || kiln_json_says(step, "prepend_scheme", "never") ||
        !is_on(step, "add_prefix_space", true))
        return KILN_OK;
    self->prefix = kiln_json_says(step, "prepend_scheme", "first") ? KILN_PREFIX_FIRST
                                                                   : KILN_PREFIX_AFTER_ADDED;
    self->prefix_is_optional = true;
    return KILN_OK;
}

static kiln_status read_pre_tokenizer(kiln_tokenizer *self, const json_t *step) {
    const char *pattern =
        json_string_value(json_object_get(json_object_get(step, "pattern"), "Regex"));
    if (is_a(step, "Split") && pattern && kiln_json_says(step, "behavior", "Isolated"))
        return kiln_add_pattern(self, pattern);
    if (is_a(step, "Digits"))
        return kiln_add_pattern(self,
                                is_on(step, "individual_digits", false) ? "\\p{N}" : "\\p{N}+");
    if (is_a(step, "Metaspace")) return read_metaspace(self, step);
    bool has_prefix = is_on(step, "add_prefix_space", false);
    if (!is_a(step, "ByteLevel") || (has_prefix && self->pattern_count))
        return refuse_step("pre_tokenizer", step);
    self->is_byte_level = true;
    self->prefix = has_prefix ? KILN_PREFIX_AFTER_ADDED : KILN_PREFIX_NEVER;
    self->prefix_is_optional = true;
    return is_on(step, "use_regex", true) ? kiln_add_pattern(self, kiln_usual_pattern) : KILN_OK;
}

/* A template for one text is a list such as [<s>, $A]. */
static kiln_status read_post_processor(kiln_tokenizer *self, const json_t *step) {
    if (is_a(step, "ByteLevel")) return KILN_OK;
    if (!is_a(step, "TemplateProcessing")) return refuse_step("post_processor", step);
    const json_t *parts = json_object_get(step, "single");
    int32_t *place = &self->before;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *special = json_object_get(json_array_get(parts, i), "SpecialToken");
        if (!special) {
            place = &self->after;
            continue;
        }
        const char *name = kiln_json_text(special, "id");
        if (!name) return KILN_E_FORMAT;
        const json_t *ids =
            json_object_get(json_object_get(json_object_get(step, "special_tokens"), name), "ids");
        int64_t id;
        if (*place >= 0 || json_array_size(ids) != 1 ||
            !kiln_json_integer(json_array_get(ids, 0), &id))
            return refuse_step("post_processor", step);
        KILN_TRY(kiln_check_token(self, name, id));
        *place = (int32_t)id;
    }
    return KILN_OK;
}

static kiln_status id_of(const json_t *value, int64_t *id) {
    if (kiln_json_integer(value, id) && *id >= 0 && *id < INT32_MAX) return KILN_OK;
    return kiln_fail(KILN_E_FORMAT, "a token's id is not a whole number from 0 to 2^31");
}

static kiln_status count_tokens(json_t *vocabulary, const json_t *added, int64_t *count) {
    int64_t id;
    *count = 0;
    for (void *at = json_object_iter(vocabulary); at; at = json_object_iter_next(vocabulary, at)) {
        KILN_TRY(id_of(json_object_iter_value(at), &id));
        *count = kiln_most(*count, id + 1);
    }
    for (size_t i = 0; i < json_array_size(added); i++) {
        KILN_TRY(id_of(json_object_get(json_array_get(added, i), "id"), &id));
        *count = kiln_most(*count, id + 1);
    }
    return KILN_OK;
}

kiln_status kiln_read_added_token(kiln_tokenizer *self, int64_t id, const json_t *token) {
    const char *content = kiln_json_text(token, "content");
    if (!content) return KILN_E_FORMAT;
    bool is_special = is_on(token, "special", false);
    if (!is_special && is_on(token, "single_word", false))
        return kiln_fail(KILN_E_UNAVAILABLE, "Kiln lacks added tokens that are \"single_word\"");
    KILN_TRY(kiln_set_piece(self, id, content, strlen(content),
                            is_special ? KILN_PIECE_SPECIAL : KILN_PIECE_ADDED, 0));
    self->pieces[id].strips_left = is_on(token, "lstrip", false);
    self->pieces[id].strips_right = is_on(token, "rstrip", false);
    return KILN_OK;
}

static kiln_status read_pieces(kiln_tokenizer *self, const json_t *model, const json_t *added) {
    json_t *vocabulary = json_object_get(model, "vocab");
    const char *unknown = json_string_value(json_object_get(model, "unk_token"));
    int64_t id;
    for (void *at = json_object_iter(vocabulary); at; at = json_object_iter_next(vocabulary, at)) {
        const char *spelling = json_object_iter_key(at);
        KILN_TRY(id_of(json_object_iter_value(at), &id));
        if (self->pieces[id].kind)
            return kiln_fail(KILN_E_FORMAT, "two tokens have the id %d", (int)id);
        bool is_unknown = unknown && strcmp(spelling, unknown) == 0;
        if (is_unknown) self->unknown = (int32_t)id;
        KILN_TRY(kiln_set_piece(self, id, spelling, strlen(spelling),
                                is_unknown ? KILN_PIECE_UNKNOWN : KILN_PIECE_NORMAL, 0));
    }
    for (size_t i = 0; i < json_array_size(added); i++) {
        KILN_TRY(id_of(json_object_get(json_array_get(added, i), "id"), &id));
        KILN_TRY(kiln_read_added_token(self, id, json_array_get(added, i)));
    }
    return kiln_index_pieces(self);
}

/* Each is "a b", or ["a", "b"]. */
static kiln_status read_merges(kiln_tokenizer *self, const json_t *model) {
    const json_t *merges = json_object_get(model, "merges");
    if (!json_is_array(merges)) return kiln_json_refuse(model, "merges", "a list");
    KILN_TRY(kiln_reserve_merges(self, json_array_size(merges)));
    for (size_t i = 0; i < json_array_size(merges); i++) {
        const json_t *merge = json_array_get(merges, i), *right = json_array_get(merge, 1);
        const json_t *left = json_is_string(right) ? json_array_get(merge, 0) : merge;
        if (!json_is_string(left)) return kiln_json_refuse(model, "merges", "pairs of strings");
        KILN_TRY(kiln_add_merge(self, json_string_value(left), json_string_length(left),
                                json_string_value(right), json_string_length(right)));
    }
    return KILN_OK;
}

static kiln_status read_tokenizer(const json_t *root, kiln_tokenizer **made) {
    const json_t *model = json_object_get(root, "model"),
                 *added = json_object_get(root, "added_tokens");
    json_t *vocabulary = json_object_get(model, "vocab");
    if (!json_is_object(model)) return kiln_json_refuse(root, "model", "an object");
    if ((kiln_json_given(model, "type") && !is_a(model, "BPE")) ||
        json_string_length(json_object_get(model, "continuing_subword_prefix")) ||
        json_string_length(json_object_get(model, "end_of_word_suffix")))
        return refuse_step("model", model);
    if (!json_is_object(vocabulary)) return kiln_json_refuse(model, "vocab", "an object");
    int64_t count;
    KILN_TRY(count_tokens(vocabulary, added, &count));
    kiln_tokenizer *self = *made = kiln_tokenizer_create(count, false);
    if (!self) return kiln_earlier_failure();
    self->fuses_unknowns = is_on(model, "fuse_unk", false);
    self->takes_whole_words = is_on(model, "ignore_merges", false);
    KILN_TRY(
        for_each_step(self, kiln_json_given(root, "normalizer"), "normalizers", read_normalizer));
    KILN_TRY(for_each_step(self, kiln_json_given(root, "pre_tokenizer"), "pretokenizers",
                           read_pre_tokenizer));
    KILN_TRY(for_each_step(self, kiln_json_given(root, "post_processor"), "processors",
                           read_post_processor));
    self->bos = self->before;
    KILN_TRY(read_pieces(self, model, added));
    return read_merges(self, model);
}

kiln_tokenizer *kiln_tokenizer_from_json(const char *text, size_t length) {
    json_t *root = kiln_parse_settings(text, length);
    if (!root) return NULL;
    kiln_tokenizer *self = NULL;
    kiln_status status = read_tokenizer(root, &self);
    json_decref(root);
    return kiln_tokenizer_if_ok(self, status);
}

#else

kiln_tokenizer *kiln_tokenizer_from_json(const char *text, size_t length) {
    (void)text, (void)length;
    kiln_io_lacks_json();
    return NULL;
}

#endif
