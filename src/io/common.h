/* What the readers and writers of every format share. */
#ifndef KILN_IO_COMMON_H
#define KILN_IO_COMMON_H

#include <kiln/kiln.h>

#include "base/error.h"
#include "base/integers.h"
#include "base/memory.h"
#include "base/shape.h"
#include "base/text.h"

/* Puts "subject: " before the current error's message. Keeps errno. */
kiln_status kiln_io_blame(const char *subject);
/* KILN_E_UNAVAILABLE, for a build without Jansson. */
kiln_status kiln_io_lacks_json(void);

/* The product of the sizes and `unit`, or -1 if a size is negative or the product of those that
 * are not zero overflows. */
int64_t kiln_io_extent(const kiln_shape *shape, size_t unit);

uint64_t kiln_io_little_endian(const unsigned char *bytes, size_t count);

#endif
