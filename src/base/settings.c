/* Settings from the environment. */
#include "base/settings.h"

#include "base/error.h"

#include <stdlib.h>

const char *kiln_setting(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

int kiln_setting_integer(const char *name, int least, int most, int fallback) {
    const char *text = kiln_setting(name);
    if (!text) return fallback;
    char *end;
    long value = strtol(text, &end, 10);
    if (!*end && value >= least && value <= most) return (int)value;
    kiln_warn("ignoring %s=%s: expected a whole number from %d to %d", name, text, least, most);
    return fallback;
}
