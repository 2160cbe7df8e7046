/* What the readers and writers of every format share. */
#ifndef KILN_IO_COMMON_H
#define KILN_IO_COMMON_H

#include <kiln/kiln.h>

#define KILN_IO_LENGTH(array) (sizeof(array) / sizeof(array)[0])

/* Zeroed memory for free(), or NULL with KILN_E_NOMEM recorded. */
void *kiln_io_allocate(size_t count, size_t size);
char *kiln_io_copy_text(const char *text);

/* The status to return on meeting a NULL handle. Never KILN_OK. */
kiln_status kiln_io_failure(void);
/* Puts "subject: " before the current error's message. Keeps errno. */
kiln_status kiln_io_blame(const char *subject);
/* KILN_E_UNAVAILABLE, for a build without Jansson. */
kiln_status kiln_io_lacks_json(void);

/* The product of the sizes and `unit`, or -1 if a size is negative or the product of those that
 * are not zero overflows. */
int64_t kiln_io_extent(const kiln_shape *shape, size_t unit);
bool kiln_io_same_shape(const kiln_shape *a, const kiln_shape *b);

typedef struct kiln_io_shape_text {
    char chars[KILN_MAX_RANK * 22 + 3];
} kiln_io_shape_text;

/* "[2, 3]". */
kiln_io_shape_text kiln_io_format_shape(const kiln_shape *shape);

uint64_t kiln_io_little_endian(const unsigned char *bytes, size_t count);

#endif
