/* The checks that tests make. */
#include "support/check.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

void kiln_check_equal(int64_t actual, int64_t expected, const char *what, const char *file,
                      int line) {
    if (actual != expected)
        kiln_test_fail(file, line, "%s is %" PRId64 ", not %" PRId64, what, actual, expected);
}

void kiln_check_near(double actual, double expected, double tolerance, const char *what,
                     const char *file, int line) {
    if (actual == expected || (isnan(actual) && isnan(expected))) return;
    if (isfinite(expected) && fabs(actual - expected) <= tolerance) return;
    kiln_test_fail(file, line, "%s is %.17g, not within %g of %.17g", what, actual, tolerance,
                   expected);
}

void kiln_check_text(const char *actual, const char *expected, const char *file, int line) {
    if (!actual || strcmp(actual, expected) != 0)
        kiln_test_fail(file, line, "got:\n%s\nexpected:\n%s", actual ? actual : "NULL", expected);
}

void kiln_check_contains(const char *text, const char *part, const char *file, int line) {
    if (!text || !strstr(text, part))
        kiln_test_fail(file, line, "\"%s\" is not in:\n%s", part, text ? text : "NULL");
}

void kiln_check_bytes(const void *actual, const void *expected, size_t bytes, const char *file,
                      int line) {
    const unsigned char *got = actual, *wanted = expected;
    for (size_t i = 0; i < bytes; i++)
        if (got[i] != wanted[i])
            kiln_test_fail(file, line, "byte %zu is 0x%02x, not 0x%02x", i, got[i], wanted[i]);
}

void kiln_check_error(kiln_status status, const char *part, const char *file, int line) {
    kiln_check_equal(kiln_last_error()->status, status, "the latest status", file, line);
    kiln_check_contains(kiln_last_error()->message, part, file, line);
}
