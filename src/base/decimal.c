/* Decimal text in the "C" locale, selected for this thread only. */
#include "base/decimal.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MIN_DIGITS = 6, MAX_DIGITS = 17 };

static locale_t enter_c_locale(void) {
    locale_t c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return c_locale ? uselocale(c_locale) : (locale_t)0;
}

static void leave_c_locale(locale_t previous) {
    if (previous) freelocale(uselocale(previous));
}

double kiln_decimal_parse(const char *text, const char **end) {
    locale_t previous = enter_c_locale();
    char *stop;
    double value = strtod(text, &stop);
    leave_c_locale(previous);
    *end = stop;
    return value;
}

kiln_short_text kiln_decimal_text(kiln_dtype dtype, kiln_bits bits) {
    kiln_short_text text;
    locale_t previous = enter_c_locale();
    for (int digits = MIN_DIGITS; digits <= MAX_DIGITS; digits++) {
        (void)snprintf(text.chars, sizeof text.chars, "%.*g", digits,
                       kiln_bits_to_double(dtype, bits));
        if (kiln_bits_from_double(dtype, strtod(text.chars, NULL)) == bits) break;
    }
    leave_c_locale(previous);
    if (!strpbrk(text.chars, ".e")) memcpy(text.chars + strlen(text.chars), ".0", sizeof ".0");
    return text;
}
