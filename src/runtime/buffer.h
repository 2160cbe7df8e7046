/* Reference-counted device memory, drawn from a pool. */
#ifndef KILN_RUNTIME_BUFFER_H
#define KILN_RUNTIME_BUFFER_H

#include "runtime/device.h"

#include <stdatomic.h>

typedef struct kiln_buffer {
    kiln_device *device;
    uint64_t address; /* aligned to 64 bytes, unless it is borrowed */
    size_t bytes;
    atomic_int references;
    /* Another library can see the memory, so Kiln never reuses it for another value, and a user's
     * kernel writes it in place. */
    atomic_bool shared;
    bool read_only;
    void (*give_back)(void *owner); /* set if the memory is borrowed */
    void *owner;
} kiln_buffer;

/* Uninitialised, with one reference. 0 bytes is allowed. */
kiln_buffer *kiln_buffer_create(kiln_device *device, size_t bytes);
/* The same, for memory of which much may never be written. */
kiln_buffer *kiln_buffer_create_sparse(kiln_device *device, size_t bytes);
/* Wraps another owner's memory. The callback runs once the buffer is released and the device is
 * done with it. It does not run if this fails. */
kiln_buffer *kiln_buffer_borrow(kiln_device *device, uint64_t address, size_t bytes,
                                void (*give_back)(void *owner), void *owner);
kiln_buffer *kiln_buffer_retain(kiln_buffer *buffer);
/* Accepts NULL. It may call an owner back, so hold no lock. */
void kiln_buffer_release(kiln_buffer *buffer);

/* Ordered with the work of the devices concerned. Host memory may be reused on return. */
kiln_status kiln_buffer_write(kiln_buffer *to, size_t offset, const void *from, size_t bytes);
kiln_status kiln_buffer_read(kiln_buffer *from, size_t offset, void *to, size_t bytes);
kiln_status kiln_buffer_copy(kiln_buffer *to, size_t to_offset, kiln_buffer *from,
                             size_t from_offset, size_t bytes);
/* As in kiln_transfer. A 2D copy needs `copies_rows` in both drivers. */
typedef struct kiln_region {
    size_t to_offset, from_offset, bytes, rows, to_pitch, from_pitch;
} kiln_region;

kiln_status kiln_buffer_copy_region(kiln_buffer *to, kiln_buffer *from, kiln_region region);
/* The same within one device, on a stream as in kiln_launch. */
kiln_status kiln_buffer_copy_on(kiln_buffer *to, kiln_buffer *from, kiln_region region,
                                uint64_t stream);
/* A new buffer with the first `bytes` of this one. Passes NULL on. */
kiln_buffer *kiln_buffer_duplicate(kiln_buffer *buffer, size_t bytes);

#endif
