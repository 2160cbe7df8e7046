/* Walking through UTF-8. */
#ifndef KILN_BASE_UTF8_H
#define KILN_BASE_UTF8_H

#include <kiln/core.h>

typedef struct kiln_character {
    int32_t code; /* -1 if the bytes are no character */
    int length;   /* at least 1: then of the longest start of one */
    bool is_cut;  /* the text ends where a character could still go on */
} kiln_character;

/* The first character of a text that is not empty. */
kiln_character kiln_first_character(const char *text, size_t length);
/* The bytes of Unicode's White_Space at the start of the text, and at its end. */
size_t kiln_leading_space(const char *text, size_t length);
size_t kiln_trailing_space(const char *text, size_t length);

#endif
