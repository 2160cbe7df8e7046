/* Conversations in the families' formats. A model's Jinja template is not run: it only tells which
 * row of the table applies, and what the system message is by default. */
#include "llm/tokenizer/tokenizer.h"

#include "base/utf8.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef enum role { SYSTEM, USER, ASSISTANT, ROLE_COUNT } role;

static const char *const role_names[] = {"system", "user", "assistant"};

typedef enum placement { OWN_TURN, IN_FIRST_QUESTION, IN_LAST_QUESTION } placement;

typedef struct chat_format {
    const char *signs[2];              /* that its templates contain */
    const char *around[ROLE_COUNT][2]; /* before and after a message */
    const char *reply;
    const char *end_of_turn;
    const char *marker; /* by which a vocabulary without a template is known */
    placement system;
    bool trims, has_bos;
} chat_format;

/* clang-format off */
#define CHATML(role) {"<|im_start|>" role "\n", "<|im_end|>\n"}
#define HEADER(role) "<|start_header_id|>" role "<|end_header_id|>\n\n"

/* The first that fits applies. */
static const chat_format formats[] = {
    /* SmolLM2 and Qwen */
    {{"<|im_start|>", "<|im_end|>"}, {CHATML("system"), CHATML("user"), CHATML("assistant")},
     "<|im_start|>assistant\n", "<|im_end|>", "<|im_start|>"},
    /* Llama 3 */
    {{"<|start_header_id|>", "<|eot_id|>"},
     {{HEADER("system"), "<|eot_id|>"}, {HEADER("user"), "<|eot_id|>"},
      {HEADER("assistant"), "<|eot_id|>"}},
     HEADER("assistant"), "<|eot_id|>", "<|eot_id|>", .trims = true, .has_bos = true},
    /* Mistral, from the latest back. Its Tekken vocabularies have no spaces in their markup. */
    {{"[SYSTEM_PROMPT] "},
     {{"[SYSTEM_PROMPT] ", "[/SYSTEM_PROMPT]"}, {"[INST] ", "[/INST]"}, {" ", "</s>"}},
     "", "</s>", .has_bos = true},
    {{"[SYSTEM_PROMPT]"},
     {{"[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"}, {"[INST]", "[/INST]"}, {"", "</s>"}},
     "", "</s>", .has_bos = true},
    {{"[AVAILABLE_TOOLS]", "[INST] "}, {{"", "\n\n"}, {"[INST] ", "[/INST]"}, {" ", "</s>"}},
     "", "</s>", "[INST]", IN_LAST_QUESTION, .has_bos = true},
    {{"[AVAILABLE_TOOLS]", "[INST]"}, {{"", "\n\n"}, {"[INST]", "[/INST]"}, {"", "</s>"}},
     "", "</s>", NULL, IN_LAST_QUESTION, .has_bos = true},
    {{"' [INST] '"}, {{"", "\n\n"}, {" [INST] ", " [/INST]"}, {" ", "</s>"}},
     "", "</s>", NULL, IN_FIRST_QUESTION, .has_bos = true},
    /* Llama 2 */
    {{"<<SYS>>", "[INST]"},
     {{"<<SYS>>\n", "\n<</SYS>>\n\n"}, {"<s>[INST] ", " [/INST]"}, {" ", " </s>"}},
     "", "</s>", "<s>", IN_FIRST_QUESTION, .trims = true},
    /* Mistral's first */
    {{"[INST]"}, {{"", "\n\n"}, {"[INST] ", " [/INST]"}, {"", "</s>"}},
     "", "</s>", NULL, IN_FIRST_QUESTION, .has_bos = true},
    /* TinyLlama and Zephyr */
    {{"'<|user|>", "+ eos_token"},
     {{"<|system|>\n", "</s>\n"}, {"<|user|>\n", "</s>\n"}, {"<|assistant|>\n", "</s>\n"}},
     "<|assistant|>\n", "</s>"},
};
/* clang-format on */

static const chat_format *const chatml = &formats[0], *const llama3 = &formats[1];

bool kiln_is_chat_marker(const char *name, size_t length) {
    static const char *const markers[] = {
        "<|im_start|>", "<|im_end|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>",
        "[INST]",       "[/INST]",    "[SYSTEM_PROMPT]",     "[/SYSTEM_PROMPT]"};
    for (size_t i = 0; i < KILN_LENGTH(markers) && length && (*name == '<' || *name == '['); i++)
        if (strlen(markers[i]) == length && memcmp(markers[i], name, length) == 0) return true;
    return false;
}

static bool template_has(const kiln_tokenizer *self, const char *words) {
    return self->chat_template && strstr(self->chat_template, words);
}

static const chat_format *format_of(const kiln_tokenizer *self) {
    if (template_has(self, "<|im_sep|>")) return NULL; /* Phi-4's only looks like ChatML */
    for (const chat_format *row = formats; row < formats + KILN_LENGTH(formats); row++)
        if (self->chat_template ? template_has(self, row->signs[0]) &&
                                      (!row->signs[1] || template_has(self, row->signs[1]))
                                : row->marker && kiln_find_named(self, row->marker) >= 0)
            return row;
    return NULL;
}

void kiln_mark_ends(kiln_tokenizer *self) {
    const chat_format *format = format_of(self);
    int32_t id = format ? kiln_find_named(self, format->end_of_turn) : KILN_NO_TOKEN;
    if (id >= 0) self->pieces[id].ends_text = true;
    if (self->eos >= 0) self->pieces[self->eos].ends_text = true;
}

typedef struct writer {
    const kiln_tokenizer *tokenizer;
    const chat_format *format;
    kiln_ids ids;
    kiln_text text; /* since the last special token. It is encoded as a whole. */
    kiln_status status;
} writer;

static void write_token(writer *self, int32_t id) {
    if (self->status == KILN_OK && self->text.failed) self->status = KILN_E_NOMEM;
    if (self->status == KILN_OK)
        self->status = kiln_encode_text(self->tokenizer, self->text.chars, self->text.length,
                                        self->ids.count == 0, &self->ids);
    if (self->status == KILN_OK && id >= 0) self->status = kiln_append_id(&self->ids, id);
    self->text.length = 0;
}

/* Only here do names such as <s> and [INST] become special tokens, where the vocabulary has them.
 */
static void write_markup(writer *self, const char *markup) {
    for (; *markup; markup++) {
        char name[32] = "";
        size_t length = *markup == '<' || *markup == '[' ? strcspn(markup, ">]") + 1 : 0;
        memcpy(name, markup, length < sizeof name ? length : 0);
        int32_t id = kiln_find_named(self->tokenizer, name);
        if (id >= 0 && self->tokenizer->pieces[id].kind == KILN_PIECE_SPECIAL) {
            write_token(self, id);
            markup += length - 1;
        } else {
            kiln_text_append(&self->text, markup, 1);
        }
    }
}

static void write_content(writer *self, role speaker, const char *content) {
    const kiln_tokenizer *tokenizer = self->tokenizer;
    /* Qwen3 is not shown its reasoning from earlier turns. */
    if (speaker == ASSISTANT && template_has(tokenizer, "split('</think>')"))
        for (const char *end; (end = strstr(content, "</think>"));)
            content = end + strlen("</think>") + strspn(end + strlen("</think>"), "\n");
    size_t length = strlen(content);
    if (self->format->trims ||
        (speaker == ASSISTANT && template_has(tokenizer, "\"]|trim + eos"))) {
        length -= kiln_trailing_space(content, length);
        size_t skipped = kiln_leading_space(content, length);
        content += skipped, length -= skipped;
    }
    kiln_text_append(&self->text, content, length);
}

/* A ChatML template has its default as one string: '<|im_start|>system\nYou are...<|im_end|>\n'. */
static void write_default_system(writer *self, const char *source) {
    static const char opening[] = "<|im_start|>system";
    for (const char *at = source + 1; (at = strstr(at, opening)); at++) {
        const char *first = at + strlen(opening), *end = first, quote = at[-1];
        while (*end && *end != quote && *end != '<') end += end[0] == '\\' && end[1] ? 2 : 1;
        if (strncmp(end, "<|im_end|>", 10) != 0 || (quote != '\'' && quote != '"')) continue;
        write_markup(self, opening);
        for (at = first; at < end; at++) {
            at += *at == '\\';
            kiln_text_append(&self->text, at[-1] == '\\' && *at == 'n' ? "\n" : at, 1);
        }
        write_markup(self, chatml->around[SYSTEM][1]);
        return;
    }
}

/* Llama 3.1 has a fixed date, and 3.2 today's. strftime() would name the month in the locale. */
static void write_dates(writer *self) {
    static const char months[] = "JanFebMarAprMayJunJulAugSepOctNovDec";
    struct tm today = {.tm_mday = 26, .tm_mon = 6, .tm_year = 124};
    if (template_has(self->tokenizer, "strftime_now")) localtime_r(&(time_t){time(NULL)}, &today);
    kiln_text_printf(&self->text,
                     "Cutting Knowledge Date: December 2023\nToday Date: %02d %.3s %d\n\n",
                     today.tm_mday, &months[3 * today.tm_mon], 1900 + today.tm_year);
}

/* `content` is NULL if the conversation has no system message. */
static void write_system(writer *self, const char *content) {
    const char *source = self->tokenizer->chat_template;
    bool has_dates = self->format == llama3 && template_has(self->tokenizer, "Today Date: ");
    if (!content && self->format == chatml && source) write_default_system(self, source);
    if (!content && !has_dates) return;
    write_markup(self, self->format->around[SYSTEM][0]);
    if (has_dates) write_dates(self);
    if (content) write_content(self, SYSTEM, content);
    write_markup(self, self->format->around[SYSTEM][1]);
}

static role role_of(const kiln_message *message) {
    role found = SYSTEM;
    while (found < ROLE_COUNT && strcmp(message->role, role_names[found]) != 0) found++;
    return found;
}

static kiln_status check_messages(const chat_format *format, const kiln_message *messages,
                                  size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!messages || !messages[i].role || !messages[i].content)
            return kiln_fail(KILN_E_ARGUMENT, "chat: message %zu has no role or no content", i);
        if (role_of(&messages[i]) == ROLE_COUNT)
            return kiln_fail(KILN_E_ARGUMENT,
                             "chat: a role is system, user or assistant, not '%.100s'",
                             messages[i].role);
        if (i && role_of(&messages[i]) == SYSTEM && format->system != OWN_TURN)
            return kiln_fail(KILN_E_ARGUMENT,
                             "chat: this model takes a system message only as the first");
    }
    if (count && role_of(&messages[count - 1]) == USER) return KILN_OK;
    return kiln_fail(KILN_E_ARGUMENT, "chat: the conversation must end with a user's message");
}

static void write_conversation(writer *self, const kiln_message *messages, size_t count) {
    const chat_format *format = self->format;
    if (format->has_bos || (format == chatml && template_has(self->tokenizer, "bos_token")))
        write_token(self, self->tokenizer->bos);
    const char *system = role_of(messages) == SYSTEM ? messages->content : NULL;
    bool awaits_system = format->system != OWN_TURN;
    if (!awaits_system) write_system(self, system);
    for (size_t i = system != NULL; i < count; i++) {
        role speaker = role_of(&messages[i]);
        write_markup(self, format->around[speaker][0]);
        if (awaits_system && speaker == USER &&
            (format->system == IN_FIRST_QUESTION || i + 1 == count)) {
            write_system(self, system);
            awaits_system = false;
        }
        write_content(self, speaker, messages[i].content);
        write_markup(self, format->around[speaker][1]);
    }
    write_markup(self, format->reply);
    write_token(self, KILN_NO_TOKEN);
}

int32_t *kiln_tokenizer_encode_chat(const kiln_tokenizer *tokenizer, const kiln_message *messages,
                                    size_t message_count, size_t *count) {
    writer state = {tokenizer, tokenizer ? format_of(tokenizer) : NULL};
    if (!tokenizer)
        state.status = kiln_earlier_failure();
    else if (!count)
        state.status = kiln_fail(KILN_E_ARGUMENT, "chat: `count` is NULL");
    else if (!state.format)
        state.status = kiln_fail(KILN_E_UNAVAILABLE,
                                 "chat: the model has %s; Kiln has those of ChatML, Llama 2 and 3, "
                                 "Mistral and Zephyr",
                                 tokenizer->chat_template ? "an unknown format" : "no format");
    else if ((state.status = check_messages(state.format, messages, message_count)) == KILN_OK)
        write_conversation(&state, messages, message_count);
    kiln_text_free(&state.text);
    return kiln_ids_if_ok(&state.ids, state.status, count);
}
