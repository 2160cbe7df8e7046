/* A growable string buffer. */
#include "base/text.h"

#include "base/memory.h"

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
