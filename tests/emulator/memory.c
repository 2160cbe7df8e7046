/* Device memory and shared memory, and the checks on each access to them. */
#include "emulator.h"

#include "base/memory.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { GAP = 256, MOST_POISON = 1 << 24, UNIT = 4, UNITS = SHARED_BYTES / UNIT };

typedef struct span {
    uintptr_t start;
    size_t bytes;
} span;

static span *allocations;
static size_t allocation_count, allocation_capacity, allocated_bytes;

__attribute__((aligned(1024))) unsigned char kiln_shared[SHARED_BYTES];
static int shared_bytes;

static struct {
    uint8_t writers, readers; /* asynchronous ones */
    uint16_t storer;
    unsigned stored_at; /* by `now`, or 0 if no thread stored it */
} units[UNITS];
static unsigned now, fenced_at[MAX_THREADS];

void *allocate_device_memory(size_t bytes) {
    void *memory;
    if (bytes > DEVICE_BYTES - allocated_bytes ||
        !KILN_RESERVE(allocations, allocation_capacity, allocation_count + 1) ||
        posix_memalign(&memory, GAP, bytes + GAP) != 0)
        return NULL;
    memset(memory, 0xff, bytes < MOST_POISON ? bytes : MOST_POISON); /* NaN in every float type */
    allocations[allocation_count++] = (span){(uintptr_t)memory, bytes};
    allocated_bytes += bytes;
    return memory;
}

static bool holds(span where, const void *address, size_t bytes) {
    size_t offset = (uintptr_t)address - where.start;
    return offset < where.bytes && bytes <= where.bytes - offset;
}

/* Moves the allocation to the end of the list, where the search starts. */
bool is_device_memory(const void *address, size_t bytes) {
    for (size_t i = allocation_count; i-- > 0;) {
        span found = allocations[i];
        if (!holds(found, address, bytes)) continue;
        for (; i + 1 < allocation_count; i++) allocations[i] = allocations[i + 1];
        allocations[i] = found;
        return true;
    }
    return false;
}

bool free_device_memory(void *address) {
    if (!is_device_memory(address, 1)) return false;
    allocated_bytes -= allocations[--allocation_count].bytes;
    free(address);
    return true;
}

void reset_shared_memory(size_t bytes) {
    shared_bytes = (int)bytes;
    memset(kiln_shared, 0xff, bytes);
    memset(units, 0, (bytes + UNIT - 1) / UNIT * sizeof *units);
    memset(fenced_at, 0, blockDim.x * sizeof *fenced_at);
    now = 1;
}

#define EACH_UNIT(i, offset, bytes)                                                                \
    for (int(i) = (offset) / UNIT; (i)*UNIT < (offset) + (bytes); (i)++)

void check_shared(int offset, int bytes, int alignment, bool writes) {
    if (offset < 0 || offset > shared_bytes - bytes)
        emulated_fault("shared byte %d is outside the launch's %d", offset, shared_bytes);
    if (offset % alignment)
        emulated_fault("shared byte %d is not aligned to %d", offset, alignment);
    EACH_UNIT(i, offset, bytes) {
        if (units[i].writers)
            emulated_fault("shared byte %d is used before the wait for a copy to it", offset);
        if (writes && units[i].readers)
            emulated_fault("shared byte %d is written while wgmma or a copy reads it", offset);
    }
}

void note_store(int offset, int bytes) {
    EACH_UNIT(i, offset, bytes) units[i].storer = (uint16_t)threadIdx.x, units[i].stored_at = now;
}

void emulated_fence_async(void) { fenced_at[threadIdx.x] = now++; }

void hold_for_writing(int offset, int bytes, int change) {
    if (change > 0) check_shared(offset, bytes, UNIT, true);
    EACH_UNIT(i, offset, bytes) units[i].writers += change, units[i].stored_at = 0;
}

void hold_for_reading(int offset, int bytes, int change) {
    if (change > 0) check_shared(offset, bytes, UNIT, false);
    EACH_UNIT(i, offset, bytes) {
        if (units[i].stored_at > fenced_at[units[i].storer])
            emulated_fault("wgmma or a copy reads shared byte %d, but thread %d did not fence",
                           offset, units[i].storer);
        units[i].readers += change;
    }
}

/* The constants of a kernel, and variables such as threadIdx. */
static bool is_in_a_library(const void *address) {
    static uintptr_t pages[64];
    uintptr_t page = (uintptr_t)address / 4096 + 1;
    Dl_info info;
    if (pages[page % 64] != page && !dladdr(address, &info)) return false;
    pages[page % 64] = page;
    return true;
}

void emulated_access(const void *address, unsigned long bytes, int writes) {
    if (is_on_thread_stack(address) || address == &threadIdx) return;
    intptr_t offset = (intptr_t)address - (intptr_t)kiln_shared;
    if (offset >= 0 && offset < SHARED_BYTES) {
        check_shared((int)offset, (int)bytes, 1, writes);
        if (writes) note_store((int)offset, (int)bytes);
    } else if (!is_device_memory(address, bytes) && (writes || !is_in_a_library(address))) {
        emulated_fault("a %s of %lu bytes at %p is out of bounds", writes ? "store" : "load", bytes,
                       address);
    }
}
