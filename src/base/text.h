/* A growable string buffer. */
#ifndef KILN_BASE_TEXT_H
#define KILN_BASE_TEXT_H

#include <kiln/core.h>

#include <stdarg.h>

/* {0} is empty. A failed allocation sets `failed` and drops all later writes, so a writer checks
 * once, at its end. "%f" follows the host's locale: never use it for source or files. */
typedef struct kiln_text {
    char *chars;
    size_t length, capacity;
    bool failed;
} kiln_text;

void kiln_text_append(kiln_text *text, const char *chars, size_t length);
void kiln_text_printf(kiln_text *text, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void kiln_text_vprintf(kiln_text *text, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));
/* Never NULL. */
const char *kiln_text_chars(const kiln_text *text);
void kiln_text_free(kiln_text *text);

/* A JSON string, which is also safe within a page's <script>. What is not UTF-8 becomes '?'. */
void kiln_text_json_string(kiln_text *text, const char *string);

/* Replaces control characters, and bytes that are not UTF-8, with '?'. */
void kiln_make_printable(char *string);

/* Appends to the string in an array, as much as fits. */
void kiln_append(char *string, size_t room, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define KILN_APPEND(array, ...) kiln_append(array, sizeof(array), __VA_ARGS__)

/* Returned by value, for use within one message. */
typedef struct kiln_short_text {
    char chars[256];
} kiln_short_text;

/* "[2, 3]", cut short with "..." if it is very long. */
kiln_short_text kiln_shape_text(const kiln_shape *shape);

#endif
