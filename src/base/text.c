/* A growable string buffer. */
#include "base/text.h"

#include "base/memory.h"
#include "base/utf8.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool make_room(kiln_text *text, size_t length) {
    if (!text->failed && !KILN_RESERVE(text->chars, text->capacity, text->length + length + 1))
        text->failed = true;
    return !text->failed;
}

void kiln_text_append(kiln_text *text, const char *chars, size_t length) {
    if (!make_room(text, length)) return;
    memcpy(text->chars + text->length, chars, length);
    text->length += length;
    text->chars[text->length] = '\0';
}

void kiln_text_vprintf(kiln_text *text, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    int length = vsnprintf(NULL, 0, format, arguments);
    if (length >= 0 && make_room(text, (size_t)length)) {
        (void)vsnprintf(text->chars + text->length, (size_t)length + 1, format, again);
        text->length += (size_t)length;
    }
    va_end(again);
}

void kiln_text_printf(kiln_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    kiln_text_vprintf(text, format, arguments);
    va_end(arguments);
}

const char *kiln_text_chars(const kiln_text *text) { return text->chars ? text->chars : ""; }

void kiln_text_free(kiln_text *text) {
    free(text->chars);
    *text = (kiln_text){0};
}

kiln_short_text kiln_shape_text(const kiln_shape *shape) {
    enum { ROOM_FOR_LAST = 32 };
    kiln_short_text text = {"["};
    size_t length = 1;
    int axis = 0;
    for (; axis < shape->rank && axis < KILN_MAX_RANK; axis++) {
        if (length > sizeof text.chars - ROOM_FOR_LAST) break;
        length += (size_t)snprintf(text.chars + length, sizeof text.chars - length, "%s%" PRId64,
                                   axis ? ", " : "", shape->dims[axis]);
    }
    (void)snprintf(text.chars + length, sizeof text.chars - length, "%s]",
                   axis < shape->rank ? ", ..." : "");
    return text;
}

/* The bytes of the UTF-8 character that starts here, or 0 if none does. */
static size_t character_length(const char *chars) {
    kiln_character first = kiln_first_character(chars, strnlen(chars, 4));
    return first.code < 0 ? 0 : (size_t)first.length;
}

static bool is_control(const char *chars) {
    const unsigned char *bytes = (const unsigned char *)chars;
    return *bytes < ' ' || *bytes == 0x7f || (*bytes == 0xc2 && bytes[1] < 0xa0);
}

void kiln_make_printable(char *string) {
    while (*string) {
        size_t length = is_control(string) ? 0 : character_length(string);
        if (!length) *string = '?';
        string += length ? length : 1;
    }
}

void kiln_text_json_string(kiln_text *text, const char *string) {
    kiln_text_append(text, "\"", 1);
    for (size_t length; *string; string += length ? length : 1) {
        length = character_length(string);
        if (*string == '\n')
            kiln_text_append(text, "\\n", 2);
        else if ((unsigned char)*string < ' ' || strchr("\"\\<", *string))
            kiln_text_printf(text, "\\u%04x", *string);
        else
            kiln_text_append(text, length ? string : "?", length ? length : 1);
    }
    kiln_text_append(text, "\"", 1);
}

void kiln_append(char *string, size_t room, const char *format, ...) {
    size_t length = strlen(string);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(string + length, room - length, format, arguments);
    va_end(arguments);
}
