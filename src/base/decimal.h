/* Floats as decimal text, with a decimal point in every locale. */
#ifndef KILN_BASE_DECIMAL_H
#define KILN_BASE_DECIMAL_H

#include "base/dtype.h"
#include "base/text.h"

/* As strtod(). */
double kiln_decimal_parse(const char *text, const char **end);
/* The fewest digits that parse back to the same finite value, with a point or an exponent. */
kiln_short_text kiln_decimal_text(kiln_dtype dtype, kiln_bits bits);

#endif
