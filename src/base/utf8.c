/* UTF-8, by the Unicode standard's table of well-formed byte sequences. */
#include "base/utf8.h"

kiln_character kiln_first_character(const char *text, size_t length) {
    const unsigned char *bytes = (const unsigned char *)text;
    int first = bytes[0], needed = first < 0xE0 ? 2 : first < 0xF0 ? 3 : 4;
    if (first < 0x80) return (kiln_character){first, 1};
    if (first < 0xC2 || first > 0xF4) return (kiln_character){-1, 1};
    /* The second byte rules out overlong forms, surrogates, and codes beyond U+10FFFF. */
    int low = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
    int high = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
    int32_t code = first & 0x7F >> needed;
    for (int i = 1; i < needed; i++, low = 0x80, high = 0xBF) {
        if ((size_t)i == length) return (kiln_character){-1, i, true};
        if (bytes[i] < low || bytes[i] > high) return (kiln_character){-1, i};
        code = code << 6 | (bytes[i] & 0x3F);
    }
    return (kiln_character){code, needed};
}

static bool is_space(int32_t c) {
    return (c >= '\t' && c <= '\r') || c == ' ' || c == 0x85 || c == 0xA0 || c == 0x1680 ||
           (c >= 0x2000 && c <= 0x200A) || c == 0x2028 || c == 0x2029 || c == 0x202F ||
           c == 0x205F || c == 0x3000;
}

size_t kiln_leading_space(const char *text, size_t length) {
    size_t at = 0;
    while (at < length) {
        kiln_character next = kiln_first_character(text + at, length - at);
        if (!is_space(next.code)) break;
        at += (size_t)next.length;
    }
    return at;
}

size_t kiln_trailing_space(const char *text, size_t length) {
    size_t end = length;
    while (end) {
        size_t start = end - 1;
        while (start && (text[start] & 0xC0) == 0x80) start--;
        kiln_character last = kiln_first_character(text + start, end - start);
        if (!is_space(last.code) || start + (size_t)last.length != end) break;
        end = start;
    }
    return length - end;
}
