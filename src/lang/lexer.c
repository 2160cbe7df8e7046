/* From text to tokens. A stray character is a symbol, so that only the parser objects to it. */
#include "lang/source.h"

#include <string.h>

static const char *const long_symbols[] = {
    "...", "<<=", ">>=", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||",
    "++",  "--",  "+=",  "-=", "*=", "/=", "%=", "&=", "|=", "^=", "##"};

bool kiln_lang_is(const lang_token *token, const char *text) {
    return token->kind != LANG_END && *token->text == *text &&
           strncmp(token->text, text, (size_t)token->length) == 0 && !text[token->length];
}

bool kiln_lang_is_among(const lang_token *token, const char *words) {
    if (token->kind == LANG_END) return false;
    for (const char *word = words; (word = strchr(word + 1, *token->text));)
        if (word[-1] == ' ' && strncmp(word, token->text, (size_t)token->length) == 0 &&
            word[token->length] == ' ')
            return true;
    return false;
}

bool kiln_lang_same(const lang_token *a, const lang_token *b) {
    return a->length == b->length && memcmp(a->text, b->text, (size_t)a->length) == 0;
}

void kiln_lang_append(lang_source *source, lang_tokens *tokens, lang_token token) {
    if (tokens->count == tokens->capacity) {
        tokens->capacity = 2 * tokens->capacity + 4;
        lang_token *grown = kiln_lang_allocate(source, tokens->capacity, sizeof *grown);
        if (tokens->count) memcpy(grown, tokens->items, tokens->count * sizeof *grown);
        tokens->items = grown;
    }
    tokens->items[tokens->count++] = token;
}

static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_letter(char c) { return c == '_' || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z'); }

static void skip_comment(lang_source *source, lang_token *token) {
    const char *end = strstr(token->text + 2, "*/");
    token->location = token->text;
    if (!end) kiln_lang_fail(source, token, "expected '*/' to close this comment");
    for (; token->text < end + 2; token->text++) token->line += *token->text == '\n';
}

/* The length of a backslash-newline at `c`, or 0. */
static size_t splice_length(const char *c) {
    return *c != '\\' ? 0 : c[1] == '\n' ? 2 : c[1] == '\r' && c[2] == '\n' ? 3 : 0;
}

static void skip_line_comment(lang_token *token) {
    while (*token->text && *token->text != '\n') {
        size_t splice = splice_length(token->text);
        token->line += splice > 0;
        token->text += splice ? splice : 1;
    }
}

static void skip_space(lang_source *source, lang_token *token) {
    for (;; token->follows_space = true) {
        const char *c = token->text;
        size_t splice = splice_length(c);
        if (splice || *c == '\n') {
            token->starts_line |= !splice;
            token->line++;
            token->text += splice ? splice : 1;
        } else if (*c && strchr(" \t\r\f\v", *c)) {
            token->text++;
        } else if (c[0] == '/' && c[1] == '/') {
            skip_line_comment(token);
        } else if (c[0] == '/' && c[1] == '*') {
            skip_comment(source, token);
        } else {
            return;
        }
    }
}

/* The dots of a range are not part of the number before them. */
static int number_length(const char *c) {
    bool is_hex = c[0] == '0' && (c[1] | 0x20) == 'x';
    int length = 1;
    while (
        is_digit(c[length]) || is_letter(c[length]) ||
        (c[length] == '.' && strncmp(c + length, "...", 3) != 0) ||
        ((c[length] == '+' || c[length] == '-') && (c[length - 1] | 0x20) == (is_hex ? 'p' : 'e')))
        length++;
    return length;
}

static int string_length(lang_source *source, const lang_token *token) {
    const char *c = token->text + 1;
    for (; *c != '"'; c += 1 + (c[0] == '\\' && c[1] && c[1] != '\n'))
        if (!*c || *c == '\n') kiln_lang_fail(source, token, "expected '\"' to close this string");
    return (int)(c + 1 - token->text);
}

static int symbol_length(const char *c) {
    for (size_t i = 0; i < KILN_LENGTH(long_symbols); i++)
        if (*c == *long_symbols[i] && strncmp(c, long_symbols[i], strlen(long_symbols[i])) == 0)
            return (int)strlen(long_symbols[i]);
    int length = 1;
    while (*c & 0x80 && (c[length] & 0xc0) == 0x80) length++;
    return length;
}

static void read_token(lang_source *source, lang_token *token) {
    const char *c = token->location = token->text;
    if (!*c) {
        token->starts_line = true;
    } else if (is_letter(*c)) {
        token->kind = LANG_NAME;
        while (is_letter(c[token->length]) || is_digit(c[token->length])) token->length++;
    } else if (is_digit(*c) || (*c == '.' && is_digit(c[1]))) {
        token->kind = LANG_NUMBER;
        token->length = number_length(c);
    } else {
        token->kind = *c == '"' ? LANG_STRING : LANG_SYMBOL;
        token->length = *c == '"' ? string_length(source, token) : symbol_length(c);
    }
}

lang_tokens kiln_lang_lex(lang_source *source) {
    if (strncmp(source->text, "\xef\xbb\xbf", 3) == 0) source->text += 3;
    lang_tokens tokens = {0};
    lang_token token = {
        .line = 1, .starts_line = true, .text = source->text, .location = source->text};
    if (strnlen(source->text, LANG_MOST_SOURCE_BYTES + 1) > LANG_MOST_SOURCE_BYTES)
        kiln_lang_fail(source, &token, "the source is longer than the limit of %d bytes",
                       LANG_MOST_SOURCE_BYTES);
    for (;;) {
        skip_space(source, &token);
        read_token(source, &token);
        kiln_lang_append(source, &tokens, token);
        if (token.kind == LANG_END) return tokens;
        token = (lang_token){.line = token.line, .text = token.text + token.length};
    }
}
