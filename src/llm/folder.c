/* Finding and reading the files of a folder. */
#include "llm/folder.h"

#include "base/files.h"
#include "io/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { LARGEST_FILE = 256 << 20 };

bool kiln_is_folder(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

char *kiln_path_in(const char *folder, const char *name) {
    kiln_text path = {0};
    kiln_text_printf(&path, "%s/%s", folder, name);
    return path.chars;
}

/* A link that leads nowhere counts, so that reading it says what is wrong. */
bool kiln_folder_has(const char *folder, const char *name) {
    char *path = kiln_path_in(folder, name);
    bool is_there = !path || lstat(path, &(struct stat){0}) == 0;
    free(path);
    return is_there;
}

static kiln_status read_file(const char *path, kiln_text *contents) {
    struct stat facts;
    if (stat(path, &facts) != 0) return kiln_io_system_failure("open");
    if (!S_ISREG(facts.st_mode)) return kiln_fail(KILN_E_FORMAT, "not a regular file");
    if (facts.st_size > LARGEST_FILE)
        return kiln_fail(KILN_E_LIMIT, "the file has %lld bytes; the limit is %d",
                         (long long)facts.st_size, LARGEST_FILE);
    if (kiln_file_read(AT_FDCWD, path, LARGEST_FILE, contents)) return KILN_OK;
    return errno == ENOMEM ? KILN_E_NOMEM : kiln_io_system_failure("read");
}

kiln_status kiln_folder_read(const char *folder, const char *name, kiln_text *contents) {
    if (!folder) return read_file(name, contents);
    char *path = kiln_path_in(folder, name);
    kiln_status status =
        path && read_file(path, contents) == KILN_OK ? KILN_OK : kiln_io_blame(name);
    int reason = errno;
    free(path);
    errno = reason;
    return status;
}

void kiln_blame_once(const char *path) {
    const char *message = kiln_last_error()->message;
    size_t length = strlen(path);
    if (strncmp(message, path, length) != 0 || (message[length] != ':' && message[length] != '/'))
        kiln_io_blame(path);
}

#if KILN_HAVE_JANSSON

json_t *kiln_parse_settings(const char *text, size_t length) {
    size_t mark = length >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    return kiln_json_parse_object_with(text + mark, length - mark,
                                       JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL);
}

json_t *kiln_folder_settings(const char *folder, const char *name) {
    if (!kiln_folder_has(folder, name)) return kiln_parse_settings("{}", 2);
    kiln_text text = {0};
    json_t *settings = NULL;
    if (kiln_folder_read(folder, name, &text) == KILN_OK &&
        !(settings = kiln_parse_settings(kiln_text_chars(&text), text.length)))
        kiln_io_blame(name);
    kiln_text_free(&text);
    return settings;
}

json_t *kiln_json_given(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

bool kiln_json_says(const json_t *object, const char *key, const char *text) {
    const char *found = json_string_value(json_object_get(object, key));
    return found && strcmp(found, text) == 0;
}

#endif
