/* Whole-file I/O. On failure these return false with errno set and record no error, since a missing
 * file is often expected. `folder` is a descriptor, or AT_FDCWD. */
#ifndef KILN_BASE_FILES_H
#define KILN_BASE_FILES_H

#include "base/text.h"

#include <fcntl.h>

/* Appends the file to `contents`. EFBIG if that would exceed `limit` bytes. */
bool kiln_file_read(int folder, const char *path, size_t limit, kiln_text *contents);
bool kiln_file_write(int descriptor, const void *data, size_t bytes);
/* Atomic: writes a temporary file and renames it, so a reader never sees a partial file. */
bool kiln_file_replace(int folder, const char *path, const void *data, size_t bytes);

#endif
