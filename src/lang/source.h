/* One compilation of a source text: its tokens, its memory and its diagnostics.
 *
 * The first error ends it with a longjmp. All its memory is in the arena, so the functions in
 * between have nothing to clean up and no status to return. */
#ifndef KILN_LANG_SOURCE_H
#define KILN_LANG_SOURCE_H

#include <kiln/kernel.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/text.h"

#include <setjmp.h>

enum {
    LANG_MOST_SOURCE_BYTES = 1 << 20,
    LANG_MOST_TOKENS = 1 << 19, /* that macros may produce, in all */
    LANG_MOST_NESTING = 200     /* of macros, of statements, and of one expression's operators */
};

typedef enum lang_token_kind {
    LANG_END,
    LANG_NAME,
    LANG_NUMBER,
    LANG_STRING,
    LANG_SYMBOL
} lang_token_kind;

typedef struct lang_token {
    lang_token_kind kind;
    int length, line;
    bool starts_line, follows_space;
    const char *text;
    const char *location; /* in the source: for a macro's token, where the macro was used */
    bool is_final;        /* a macro's name within its own expansion: never expanded again */
} lang_token;

/* A list that grows in the arena. */
typedef struct lang_tokens {
    lang_token *items;
    size_t count, capacity;
} lang_tokens;

typedef struct lang_source {
    const char *file_name, *text;
    kiln_arena arena;
    kiln_text *warnings; /* NULL to drop them */
    jmp_buf on_error;
} lang_source;

/* source.c */

/* Calls `read`, and gives the status of its error if it has one. Frees the arena. */
kiln_status kiln_lang_read(lang_source *source, void (*read)(lang_source *, void *), void *context);
_Noreturn void kiln_lang_fail(lang_source *source, const lang_token *at, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* "expected `what`, but found" the token. */
_Noreturn void kiln_lang_expected(lang_source *source, const lang_token *at, const char *what);
/* Unwinds with the error that has been recorded already. */
_Noreturn void kiln_lang_unwind(lang_source *source);
void kiln_lang_warn(lang_source *source, const lang_token *at, const char *message);
void *kiln_lang_allocate(lang_source *source, size_t count, size_t size);
/* As a string, cut short if it is very long. */
const char *kiln_lang_spelling(lang_source *source, const lang_token *token);

/* lexer.c */

bool kiln_lang_is(const lang_token *token, const char *text);
/* Whether it is one of `words`, which has a space before and after each. */
bool kiln_lang_is_among(const lang_token *token, const char *words);
bool kiln_lang_same(const lang_token *a, const lang_token *b);
void kiln_lang_append(lang_source *source, lang_tokens *tokens, lang_token token);
/* The tokens of source->text, and a LANG_END. */
lang_tokens kiln_lang_lex(lang_source *source);

/* preprocessor.c */

lang_tokens kiln_lang_preprocess(lang_source *source, const kiln_define *defines, size_t count);

#endif
