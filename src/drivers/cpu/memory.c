/* Allocation and copies for devices whose memory is the host's. */
#include "drivers/cpu/cpu.h"

#include "base/integers.h"
#include "base/threads.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    ALIGNMENT = 64,
    HUGE_PAGE = 2 << 20,
    CHUNK_BYTES = 256 << 10,
    PARALLEL_COPY_BYTES = 4 * CHUNK_BYTES
};

/* Huge pages take far fewer faults and TLB entries, but only an aligned range can have them. */
static void *map_huge_pages(size_t bytes) {
    if (bytes > PTRDIFF_MAX / 2) return NULL;
    bytes = (size_t)kiln_round_up((int64_t)bytes, sysconf(_SC_PAGESIZE));
    char *start =
        mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return NULL;
    size_t skipped = -(uintptr_t)start % HUGE_PAGE;
    if (skipped) munmap(start, skipped);
    munmap(start + skipped + bytes, HUGE_PAGE - skipped);
    madvise(start + skipped, bytes, MADV_HUGEPAGE);
    return start + skipped;
}

kiln_status kiln_cpu_allocate(kiln_queue *queue, size_t bytes, uint64_t *address) {
    (void)queue;
    void *memory = NULL;
    if (bytes >= HUGE_PAGE)
        memory = map_huge_pages(bytes);
    else if (posix_memalign(&memory, ALIGNMENT, bytes) != 0)
        memory = NULL;
    *address = (uintptr_t)memory;
    return memory ? KILN_OK
                  : kiln_fail(KILN_E_NOMEM, "out of host memory: %zu bytes wanted", bytes);
}

void kiln_cpu_free(kiln_queue *queue, uint64_t address, size_t bytes) {
    (void)queue;
    if (bytes >= HUGE_PAGE)
        munmap((void *)address, bytes);
    else
        free((void *)address);
}

static void copy_chunks(void *context, int64_t first, int64_t end, void *scratch) {
    (void)scratch;
    const kiln_transfer *transfer = context;
    int64_t start = first * CHUNK_BYTES;
    int64_t stop = kiln_least(end * CHUNK_BYTES, (int64_t)transfer->bytes);
    memcpy((char *)transfer->to + start, (char *)transfer->from + start, (size_t)(stop - start));
}

static void copy_rows(void *context, int64_t first, int64_t end, void *scratch) {
    (void)scratch;
    const kiln_transfer *copy = context;
    for (size_t row = (size_t)first; row < (size_t)end; row++)
        memcpy((char *)copy->to + row * copy->to_pitch, (char *)copy->from + row * copy->from_pitch,
               copy->bytes);
}

kiln_status kiln_cpu_copy(kiln_queue *queue, const kiln_transfer *transfer) {
    (void)queue;
    kiln_transfer copy = *transfer;
    if (copy.rows > 1 && copy.rows * copy.bytes >= PARALLEL_COPY_BYTES)
        return kiln_parallel(copy_rows, &copy, (int64_t)copy.rows, 0);
    if (copy.rows > 1) {
        copy_rows(&copy, 0, (int64_t)copy.rows, NULL);
        return KILN_OK;
    }
    bool overlaps = copy.to < copy.from + copy.bytes && copy.from < copy.to + copy.bytes;
    if (copy.bytes >= PARALLEL_COPY_BYTES && !overlaps)
        return kiln_parallel(copy_chunks, &copy, kiln_divide_up((int64_t)copy.bytes, CHUNK_BYTES),
                             0);
    memmove((void *)copy.to, (void *)copy.from, copy.bytes);
    return KILN_OK;
}
