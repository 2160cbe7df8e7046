/* Finding the tokeniser in a file or a folder, and what a folder's settings add to it. */
#include "llm/tokenizer/tokenizer.h"

#include "llm/folder.h"

#include <stdlib.h>
#include <string.h>

/* `folder` may be NULL. */
static kiln_tokenizer *read_file(const char *folder, const char *name, bool is_json) {
    kiln_text text = {0};
    kiln_tokenizer *self = NULL;
    if (kiln_folder_read(folder, name, &text) == KILN_OK) {
        self = (is_json ? kiln_tokenizer_from_json
                        : kiln_tokenizer_from_sentencepiece)(kiln_text_chars(&text), text.length);
        if (!self && folder) kiln_io_blame(name);
    }
    kiln_text_free(&text);
    return self;
}

#if KILN_HAVE_JANSSON

/* A SentencePiece model lacks the tokens that were added later. */
static kiln_status read_added_tokens(kiln_tokenizer *self, const json_t *settings) {
    json_t *added = json_object_get(settings, "added_tokens_decoder");
    for (void *at = json_object_iter(added); at; at = json_object_iter_next(added, at)) {
        int64_t id = strtoll(json_object_iter_key(at), NULL, 10);
        KILN_TRY(kiln_make_room_for_piece(self, id));
        KILN_TRY(kiln_read_added_token(self, id, json_object_iter_value(at)));
    }
    if (json_is_false(json_object_get(settings, "add_bos_token"))) self->before = KILN_NO_TOKEN;
    if (json_is_true(json_object_get(settings, "add_eos_token"))) self->after = self->eos;
    return kiln_index_pieces(self);
}

/* A name is a string, or an object that holds it. */
static void find_role(const kiln_tokenizer *self, const json_t *name, int32_t *id) {
    if (json_is_object(name)) name = json_object_get(name, "content");
    int32_t found = json_is_string(name) ? kiln_find_named(self, json_string_value(name)) : -1;
    if (found >= 0) *id = found;
}

static kiln_status read_chat_template(kiln_tokenizer *self, const char *folder,
                                      const json_t *settings) {
    if (kiln_folder_has(folder, "chat_template.jinja")) {
        kiln_text text = {0};
        kiln_status status = kiln_folder_read(folder, "chat_template.jinja", &text);
        self->chat_template = text.chars;
        return status;
    }
    const json_t *given = json_object_get(settings, "chat_template"), *chosen = given;
    for (size_t i = 0; i < json_array_size(given); i++)
        if (kiln_json_says(json_array_get(given, i), "name", "default"))
            chosen = json_object_get(json_array_get(given, i), "template");
    if (!json_string_length(chosen)) return KILN_OK;
    self->chat_template = kiln_duplicate_text(json_string_value(chosen));
    return self->chat_template ? KILN_OK : KILN_E_NOMEM;
}

/* Its "eos_token_id" is a number or a list. */
static kiln_status read_ends(kiln_tokenizer *self, const char *folder, const char *name) {
    json_t *settings = kiln_folder_settings(folder, name);
    if (!settings) return kiln_earlier_failure();
    const json_t *given = json_object_get(settings, "eos_token_id");
    for (size_t i = 0; i < (json_is_array(given) ? json_array_size(given) : 1); i++) {
        int64_t id;
        if (kiln_json_integer(json_is_array(given) ? json_array_get(given, i) : given, &id) &&
            id >= 0 && id < self->count)
            self->pieces[id].ends_text = true;
    }
    json_decref(settings);
    return KILN_OK;
}

static kiln_status read_settings(kiln_tokenizer *self, const char *folder, bool is_json) {
    static const char name[] = "tokenizer_config.json";
    json_t *settings = kiln_folder_settings(folder, name);
    if (!settings) return kiln_earlier_failure();
    kiln_status status =
        is_json || read_added_tokens(self, settings) == KILN_OK ? KILN_OK : kiln_io_blame(name);
    find_role(self, json_object_get(settings, "bos_token"), &self->bos);
    find_role(self, json_object_get(settings, "eos_token"), &self->eos);
    if (status == KILN_OK) status = read_chat_template(self, folder, settings);
    json_decref(settings);
    KILN_TRY(status);
    KILN_TRY(read_ends(self, folder, "config.json"));
    KILN_TRY(read_ends(self, folder, "generation_config.json"));
    kiln_mark_ends(self);
    return KILN_OK;
}

#else

static kiln_status read_settings(kiln_tokenizer *self, const char *folder, bool is_json) {
    (void)self, (void)folder, (void)is_json;
    return kiln_io_lacks_json();
}

#endif

kiln_status kiln_tokenizer_from_folder(const char *folder, kiln_tokenizer **tokenizer) {
    bool is_json = kiln_folder_has(folder, "tokenizer.json");
    *tokenizer = NULL;
    if (!is_json && !kiln_folder_has(folder, "tokenizer.model")) return KILN_OK;
    kiln_tokenizer *self =
        read_file(folder, is_json ? "tokenizer.json" : "tokenizer.model", is_json);
    if (self) *tokenizer = kiln_tokenizer_if_ok(self, read_settings(self, folder, is_json));
    return *tokenizer ? KILN_OK : kiln_earlier_failure();
}

static kiln_status load(const char *path, kiln_tokenizer **tokenizer) {
    if (kiln_is_folder(path)) return kiln_tokenizer_from_folder(path, tokenizer);
    kiln_file_format format = kiln_file_format_of(path);
    if (format == KILN_FORMAT_GGUF) {
        kiln_checkpoint *file = kiln_checkpoint_open(path);
        kiln_status status =
            file ? kiln_tokenizer_from_gguf(file, tokenizer) : kiln_earlier_failure();
        kiln_checkpoint_close(file);
        return status;
    }
    *tokenizer = read_file(NULL, path, format == KILN_FORMAT_JSON);
    return *tokenizer ? KILN_OK : kiln_earlier_failure();
}

kiln_tokenizer *kiln_tokenizer_load(const char *path) {
    kiln_tokenizer *tokenizer = NULL;
    if (!path) {
        kiln_fail(KILN_E_ARGUMENT, "load_tokenizer: the path is NULL");
        return NULL;
    }
    if (load(path, &tokenizer) == KILN_OK && !tokenizer)
        kiln_fail(KILN_E_UNAVAILABLE, "it holds no tokeniser");
    if (!tokenizer) kiln_blame_once(path);
    return tokenizer;
}
