#include "assignments.h"

#include <string.h>
#include <unistd.h>

const char *cli_assigned_to(const char *assignment, const char *name) {
    size_t length = strlen(name);
    return strncmp(assignment, name, length) == 0 && assignment[length] == '='
               ? assignment + length + 1
               : NULL;
}

const char *cli_assigned(const cli_call *call, const char *option, const char *name) {
    const char *assignment, *value = NULL;
    for (int i = 0; (assignment = cli_value_at(call, option, i)); i++)
        if (cli_assigned_to(assignment, name)) value = cli_assigned_to(assignment, name);
    return value;
}

static const char *name_at(const char *const *names, size_t position, size_t stride) {
    return *(const char *const *)((const char *)names + position * stride);
}

cli_outcome cli_check_assignments(const cli_call *call, const char *option,
                                  const char *const *names, size_t count, size_t stride) {
    const char *assignment;
    for (int i = 0; (assignment = cli_value_at(call, option, i)); i++) {
        size_t at = 0;
        while (at < count && !cli_assigned_to(assignment, name_at(names, at, stride))) at++;
        if (at < count) continue;
        kiln_fail(KILN_E_ARGUMENT, "--%s '%s' must be NAME=FILE; the inputs of %s are", option,
                  assignment, call->operands[0]);
        for (at = 0; at < count; at++)
            kiln_fail(KILN_E_ARGUMENT, "%s%s %s", kiln_last_error()->message, at ? "," : "",
                      name_at(names, at, stride));
        return CLI_MISUSED;
    }
    return CLI_DONE;
}

/* Changes a path's "npy" to the mix of cases, such as "NPY", in which the file exists, if any. */
static void match_suffix_case(char *suffix, const char *path) {
    for (int capitals = 1; capitals <= 8 && access(path, F_OK) != 0; capitals++)
        for (int i = 0; i < 3; i++) suffix[i] = (capitals >> i & 1 ? "NPY" : "npy")[i];
}

cli_outcome cli_find_input(const cli_call *call, const char *name, bool has_default,
                           char path[PATH_MAX]) {
    const char *named = cli_assigned(call, "input", name), *folder = cli_value(call, "inputs");
    bool optional = !named && (has_default || cli_value(call, "random"));
    /* Input names come from an untrusted file: a slash must not reach outside the folder. */
    if (strchr(name, '/')) folder = NULL;
    path[0] = 0;
    int length = named    ? snprintf(path, PATH_MAX, "%s", named)
                 : folder ? snprintf(path, PATH_MAX, "%s/%s.npy", folder, name)
                          : 0;
    if (length >= PATH_MAX) return cli_misuse("the path of input '%s' is too long", name);
    if (!named && folder) match_suffix_case(path + length - 3, path);
    if (optional && access(path, F_OK) != 0) path[0] = 0;
    if (path[0] || optional) return CLI_DONE;
    return cli_misuse("input '%s' has no data: give %s--input %s=FILE or --random", name,
                      strchr(name, '/') ? "" : "--inputs DIR, ", name);
}
