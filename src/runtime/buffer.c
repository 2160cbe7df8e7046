/* Reference-counted buffers, and copies between them and the host. */
#include "runtime/buffer.h"

#include "base/error.h"
#include "base/memory.h"
#include "runtime/counters.h"
#include "runtime/pool.h"
#include "runtime/timeline.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

kiln_buffer *kiln_buffer_create(kiln_device *device, size_t bytes) {
    kiln_buffer *buffer = kiln_pool_take(device->pool, bytes);
    if (!buffer) return NULL;
    buffer->bytes = bytes;
    buffer->read_only = false;
    atomic_init(&buffer->references, 1);
    atomic_init(&buffer->shared, false);
    kiln_count(KILN_COUNTER_BYTES_ALLOCATED, bytes);
    return buffer;
}

/* A huge page would take 2 MB at its first write. Small blocks do not start at a page. */
kiln_buffer *kiln_buffer_create_sparse(kiln_device *device, size_t bytes) {
    kiln_buffer *buffer = kiln_buffer_create(device, bytes);
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    if (buffer && device->driver->host_memory && buffer->address % page == 0)
        madvise((void *)buffer->address, bytes - bytes % page, MADV_NOHUGEPAGE);
    return buffer;
}

static void keep(void *owner) { (void)owner; }

kiln_buffer *kiln_buffer_borrow(kiln_device *device, uint64_t address, size_t bytes,
                                void (*give_back)(void *owner), void *owner) {
    kiln_buffer *buffer = kiln_allocate(1, sizeof *buffer);
    if (!buffer) return NULL;
    *buffer = (kiln_buffer){.device = device,
                            .address = address,
                            .bytes = bytes,
                            .references = 1,
                            .shared = true,
                            .give_back = give_back ? give_back : keep,
                            .owner = owner};
    return buffer;
}

kiln_buffer *kiln_buffer_retain(kiln_buffer *buffer) {
    if (buffer) atomic_fetch_add_explicit(&buffer->references, 1, memory_order_relaxed);
    return buffer;
}

static void give_back(kiln_buffer *buffer) {
    kiln_saved_error earlier;
    kiln_error_save(&earlier);
    if (kiln_synchronize(buffer->device) != KILN_OK) kiln_error_restore(&earlier);
    buffer->give_back(buffer->owner);
    free(buffer);
}

void kiln_buffer_release(kiln_buffer *buffer) {
    if (!buffer || atomic_fetch_sub_explicit(&buffer->references, 1, memory_order_acq_rel) != 1)
        return;
    if (buffer->give_back)
        give_back(buffer);
    else
        kiln_pool_return(buffer->device->pool, buffer);
}

static kiln_status check_range(const kiln_buffer *buffer, size_t offset, size_t bytes) {
    if (offset <= buffer->bytes && bytes <= buffer->bytes - offset) return KILN_OK;
    return kiln_fail(KILN_E_INTERNAL, "a copy of %zu bytes at %zu leaves a buffer of %zu", bytes,
                     offset, buffer->bytes);
}

static kiln_status move(kiln_device *device, kiln_transfer transfer) {
    size_t bytes = transfer.bytes * (transfer.rows ? transfer.rows : 1);
    if (bytes == 0) return KILN_OK;
    kiln_count(KILN_COUNTER_BYTES_COPIED, bytes);
    if (!kiln_timeline_enabled() || transfer.stream)
        return device->driver->copy(device->queue, &transfer);
    kiln_span span = {.category = "copy", .name = "copy", .device = device->name};
    span.start = kiln_seconds();
    KILN_TRY(device->driver->copy(device->queue, &transfer));
    KILN_TRY(kiln_synchronize(device));
    span.seconds = kiln_seconds() - span.start;
    span.bytes = bytes;
    kiln_timeline_add(&span);
    return KILN_OK;
}

kiln_status kiln_buffer_write(kiln_buffer *to, size_t offset, const void *from, size_t bytes) {
    KILN_TRY(check_range(to, offset, bytes));
    return move(to->device,
                (kiln_transfer){KILN_HOST_TO_DEVICE, to->address + offset, (uintptr_t)from, bytes});
}

kiln_status kiln_buffer_read(kiln_buffer *from, size_t offset, void *to, size_t bytes) {
    KILN_TRY(check_range(from, offset, bytes));
    return move(from->device,
                (kiln_transfer){KILN_DEVICE_TO_HOST, (uintptr_t)to, from->address + offset, bytes});
}

static kiln_status copy_through_host(kiln_buffer *to, size_t to_offset, kiln_buffer *from,
                                     size_t from_offset, size_t bytes) {
    enum { MAX_BYTES = 16 << 20 };
    size_t room = bytes < MAX_BYTES ? bytes : MAX_BYTES;
    void *between = kiln_allocate(room, 1);
    kiln_status status = between ? KILN_OK : KILN_E_NOMEM;
    for (size_t done = 0; done < bytes && status == KILN_OK; done += room) {
        size_t part = bytes - done < room ? bytes - done : room;
        status = kiln_buffer_read(from, from_offset + done, between, part);
        if (status == KILN_OK) status = kiln_buffer_write(to, to_offset + done, between, part);
    }
    free(between);
    return status;
}

kiln_status kiln_buffer_copy_region(kiln_buffer *to, kiln_buffer *from, kiln_region region) {
    return kiln_buffer_copy_on(to, from, region, 0);
}

kiln_status kiln_buffer_copy_on(kiln_buffer *to, kiln_buffer *from, kiln_region region,
                                uint64_t stream) {
    size_t more = region.rows > 1 ? region.rows - 1 : 0;
    KILN_TRY(check_range(to, region.to_offset, more * region.to_pitch + region.bytes));
    KILN_TRY(check_range(from, region.from_offset, more * region.from_pitch + region.bytes));
    kiln_transfer transfer = {KILN_DEVICE_TO_DEVICE,
                              to->address + region.to_offset,
                              from->address + region.from_offset,
                              region.bytes,
                              region.rows,
                              region.to_pitch,
                              region.from_pitch,
                              stream};
    const kiln_driver *driver = from->device->driver;
    if (to->device == from->device) return move(to->device, transfer);
    if (driver->host_memory || to->device->driver->host_memory) {
        transfer.direction = driver->host_memory ? KILN_HOST_TO_DEVICE : KILN_DEVICE_TO_HOST;
        return move(driver->host_memory ? to->device : from->device, transfer);
    }
    if (driver != to->device->driver || !driver->copy_to_peer)
        return copy_through_host(to, region.to_offset, from, region.from_offset, region.bytes);
    kiln_count(KILN_COUNTER_BYTES_COPIED, (more + 1) * region.bytes);
    return driver->copy_to_peer(from->device->queue, to->device->queue, &transfer);
}

kiln_status kiln_buffer_copy(kiln_buffer *to, size_t to_offset, kiln_buffer *from,
                             size_t from_offset, size_t bytes) {
    return kiln_buffer_copy_region(to, from, (kiln_region){to_offset, from_offset, bytes});
}

kiln_buffer *kiln_buffer_duplicate(kiln_buffer *buffer, size_t bytes) {
    kiln_buffer *copy = buffer ? kiln_buffer_create(buffer->device, bytes) : NULL;
    if (!copy || kiln_buffer_copy(copy, 0, buffer, 0, bytes) == KILN_OK) return copy;
    kiln_buffer_release(copy);
    return NULL;
}
