/* Diagnostics, and the arena of one compilation. */
#include "lang/source.h"

#include "base/error.h"

#include <stdio.h>
#include <string.h>

enum { MOST_SHOWN = 100 }; /* bytes of the line on each side of the caret */

kiln_status kiln_lang_read(lang_source *source, void (*read)(lang_source *, void *),
                           void *context) {
    if (setjmp(source->on_error)) {
        kiln_arena_free(&source->arena);
        return kiln_earlier_failure();
    }
    read(source, context);
    kiln_arena_free(&source->arena);
    return KILN_OK;
}

void kiln_lang_unwind(lang_source *source) { longjmp(source->on_error, 1); }

static bool continues_character(char byte) { return ((unsigned char)byte & 0xc0) == 0x80; }

static void describe(const lang_source *source, const lang_token *at, const char *kind,
                     const char *message, kiln_text *out) {
    const char *start = at->location;
    int column = 1;
    for (; start > source->text && start[-1] != '\n'; start--)
        column += !continues_character(start[-1]);
    if (at->location - start > MOST_SHOWN) start = at->location - MOST_SHOWN;
    while (start < at->location && continues_character(*start)) start++;
    const char *end = at->location + kiln_least((int64_t)strcspn(at->location, "\r\n"), MOST_SHOWN);
    while (end > at->location && continues_character(*end)) end--;
    kiln_text_printf(out, "%.200s:%d:%d: %s: %s\n  ", source->file_name, at->line, column, kind,
                     message);
    for (const char *c = start; c < end; c++)
        kiln_text_append(out, (unsigned char)*c < ' ' || *c == 0x7f ? " " : c, 1);
    kiln_text_printf(out, "\n  ");
    for (const char *c = start; c < at->location; c++)
        if (!continues_character(*c)) kiln_text_append(out, " ", 1);
    kiln_text_printf(out, "^");
}

void kiln_lang_fail(lang_source *source, const lang_token *at, const char *format, ...) {
    char message[600];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    kiln_text text = {0};
    describe(source, at, "error", message, &text);
    if (!text.failed) kiln_fail(KILN_E_SOURCE, "%s", text.chars);
    kiln_text_free(&text);
    kiln_lang_unwind(source);
}

void kiln_lang_expected(lang_source *source, const lang_token *at, const char *what) {
    if (at->kind == LANG_END) kiln_lang_fail(source, at, "expected %s, but found the end", what);
    kiln_lang_fail(source, at, "expected %s, but found '%s'", what, kiln_lang_spelling(source, at));
}

void kiln_lang_warn(lang_source *source, const lang_token *at, const char *message) {
    if (!source->warnings) return;
    describe(source, at, "warning", message, source->warnings);
    kiln_text_printf(source->warnings, "\n");
}

void *kiln_lang_allocate(lang_source *source, size_t count, size_t size) {
    void *memory = kiln_arena_zeroed(&source->arena, count, size);
    if (!memory) kiln_lang_unwind(source);
    return memory;
}

const char *kiln_lang_spelling(lang_source *source, const lang_token *token) {
    size_t length = (size_t)kiln_least(token->length, MOST_SHOWN);
    return memcpy(kiln_lang_allocate(source, length + 1, 1), token->text, length);
}
