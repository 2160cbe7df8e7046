/* Whole files. These return false with errno set, and leave the message to the caller, for whom a
 * missing file is often no failure. `folder` is a descriptor, or AT_FDCWD. */
#ifndef KILN_BASE_FILES_H
#define KILN_BASE_FILES_H

#include "base/text.h"

#include <fcntl.h>

/* Appends the file to `contents`. EFBIG if that would pass `limit` bytes. */
bool kiln_file_read(int folder, const char *path, size_t limit, kiln_text *contents);
bool kiln_file_write(int descriptor, const void *data, size_t bytes);
/* Writes beside `path` and renames, so that a reader sees the old file or the whole new one. */
bool kiln_file_replace(int folder, const char *path, const void *data, size_t bytes);

#endif
