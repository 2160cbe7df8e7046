/* Settings from the environment. An empty variable counts as unset, and a privileged process
 * (set-user-ID) sees none, since they name programs to run and code to load. */
#ifndef KILN_BASE_SETTINGS_H
#define KILN_BASE_SETTINGS_H

#include <kiln/core.h>

/* NULL if it is unset. */
const char *kiln_setting(const char *name);
/* `fallback` if it is unset. Also `fallback`, with a warning, if it is not an integer in range. */
int kiln_setting_integer(const char *name, int least, int most, int fallback);

#endif
