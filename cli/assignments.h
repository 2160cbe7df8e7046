/* Options whose values are NAME=VALUE, and the files that inputs come from. */
#ifndef KILN_CLI_ASSIGNMENTS_H
#define KILN_CLI_ASSIGNMENTS_H

#include "command.h"

#include <limits.h>

/* The value in "NAME=VALUE" if it has this name, or NULL. */
const char *cli_assigned_to(const char *assignment, const char *name);
/* The last value that the option gives to this name, or NULL. */
const char *cli_assigned(const cli_call *call, const char *option, const char *name);
/* Whether the option names only these inputs, whose names are `stride` bytes apart. */
cli_outcome cli_check_assignments(const cli_call *call, const char *option,
                                  const char *const *names, size_t count, size_t stride);
/* Sets `path` to the input's file, or leaves it empty if the input is to be made. */
cli_outcome cli_find_input(const cli_call *call, const char *name, bool has_default,
                           char path[PATH_MAX]);

#endif
