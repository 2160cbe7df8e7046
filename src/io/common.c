/* Errors, memory and sizes, for all formats. */
#include "io/common.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "files are little-endian, and tensors are written unconverted");

kiln_status kiln_io_blame(const char *subject) {
    int reason = errno;
    kiln_status status = kiln_earlier_failure();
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

uint64_t kiln_io_little_endian(const unsigned char *bytes, size_t count) {
    uint64_t value = 0;
    memcpy(&value, bytes, count);
    return value;
}
