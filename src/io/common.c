/* Errors, memory and sizes, for all formats. */
#include "io/common.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are written as they lie");

void *kiln_io_allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) kiln_fail(KILN_E_NOMEM, "out of memory for %zu items of %zu bytes", count, size);
    return memory;
}

char *kiln_io_copy_text(const char *text) {
    size_t bytes = strlen(text) + 1;
    char *copy = kiln_io_allocate(bytes, 1);
    return copy ? memcpy(copy, text, bytes) : NULL;
}

kiln_status kiln_io_failure(void) {
    kiln_status status = kiln_last_error()->status;
    if (status != KILN_OK) return status;
    kiln_fail(KILN_E_ARGUMENT, "a handle is NULL");
    return KILN_E_ARGUMENT;
}

kiln_status kiln_io_blame(const char *subject) {
    int reason = errno;
    kiln_status status = kiln_io_failure();
    kiln_fail(status, "%.1024s: %s", subject, kiln_last_error()->message);
    errno = reason;
    return status;
}

kiln_status kiln_io_lacks_json(void) {
    return kiln_fail(KILN_E_UNAVAILABLE, "this format needs Jansson: install libjansson-dev (or "
                                         "jansson-devel) and build Kiln again");
}

int64_t kiln_io_extent(const kiln_shape *shape, size_t unit) {
    int64_t product = (int64_t)unit;
    bool empty = false;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t size = shape->dims[axis];
        if (size < 0 || __builtin_mul_overflow(product, size ? size : 1, &product)) return -1;
        empty |= size == 0;
    }
    return empty ? 0 : product;
}

bool kiln_io_same_shape(const kiln_shape *a, const kiln_shape *b) {
    return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0;
}

kiln_io_shape_text kiln_io_format_shape(const kiln_shape *shape) {
    kiln_io_shape_text text = {"["};
    size_t length = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        length += (size_t)snprintf(text.chars + length, sizeof text.chars - length, "%s%" PRId64,
                                   axis ? ", " : "", shape->dims[axis]);
    text.chars[length] = ']';
    return text;
}

uint64_t kiln_io_little_endian(const unsigned char *bytes, size_t count) {
    uint64_t value = 0;
    memcpy(&value, bytes, count);
    return value;
}
