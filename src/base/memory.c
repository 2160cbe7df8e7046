/* Checked allocation, growing arrays and arenas. */
#include "base/memory.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { SMALL_BYTES = 1024, FIRST_BLOCK_BYTES = 8192, LARGEST_BLOCK_BYTES = 1 << 20 };

typedef struct kiln_arena_block {
    struct kiln_arena_block *previous;
    size_t capacity;
    alignas(max_align_t) char bytes[];
} kiln_arena_block;

static void *out_of_memory(size_t count, size_t size) {
    kiln_fail(KILN_E_NOMEM, "out of host memory: %.0f bytes wanted", (double)count * (double)size);
    return NULL;
}

/* glibc's calloc() bypasses the per-thread cache (tcache), so small blocks use malloc(). They are
 * cleared with explicit_bzero(), since a compiler would merge malloc() and memset()
 * into calloc(). */
void *kiln_allocate(size_t count, size_t size) {
    size_t bytes;
    bool is_small = !__builtin_mul_overflow(count, size, &bytes) && bytes <= SMALL_BYTES;
    void *memory = is_small ? malloc(bytes ? bytes : 1) : calloc(count, size);
    if (memory && is_small) explicit_bzero(memory, bytes);
    return memory ? memory : out_of_memory(count, size);
}

void *kiln_allocate_sparse(size_t bytes) {
    void *table = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return table == MAP_FAILED ? out_of_memory(bytes, 1) : table;
}

void kiln_free_sparse(void *table, size_t bytes) {
    if (table) munmap(table, bytes);
}

void *kiln_duplicate(const void *items, size_t count, size_t size) {
    void *copy = kiln_allocate(count, size);
    if (copy && count) memcpy(copy, items, count * size);
    return copy;
}

char *kiln_duplicate_text(const char *text) { return kiln_duplicate(text, strlen(text) + 1, 1); }

bool kiln_reserve(void *items, size_t *capacity, size_t needed, size_t size) {
    if (needed <= *capacity) return true;
    size_t count = needed > 2 * *capacity ? needed : 2 * *capacity;
    if (count < 16) count = 16;
    void *old;
    memcpy(&old, items, sizeof old);
    void *grown = count <= SIZE_MAX / size ? realloc(old, count * size) : NULL;
    if (!grown) return out_of_memory(count, size);
    memcpy(items, &grown, sizeof grown);
    *capacity = count;
    return true;
}

void *kiln_arena_zeroed(kiln_arena *arena, size_t count, size_t size) {
    if (size && count > SIZE_MAX / 2 / size) return out_of_memory(count, size);
    size_t bytes = (count * size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (!arena->block || bytes > arena->block->capacity - arena->used) {
        size_t capacity = arena->block ? 2 * arena->block->capacity : FIRST_BLOCK_BYTES;
        if (capacity > LARGEST_BLOCK_BYTES) capacity = LARGEST_BLOCK_BYTES;
        if (capacity < bytes) capacity = bytes;
        kiln_arena_block *block = malloc(sizeof *block + capacity);
        if (!block) return out_of_memory(count, size);
        block->previous = arena->block;
        block->capacity = capacity;
        *arena = (kiln_arena){block, 0};
    }
    void *memory = arena->block->bytes + arena->used;
    arena->used += bytes;
    return memset(memory, 0, bytes);
}

void *kiln_arena_copy(kiln_arena *arena, const void *data, size_t bytes) {
    void *copy = kiln_arena_zeroed(arena, bytes, 1);
    return copy && bytes ? memcpy(copy, data, bytes) : copy;
}

void kiln_arena_free(kiln_arena *arena) {
    while (arena->block) {
        kiln_arena_block *previous = arena->block->previous;
        free(arena->block);
        arena->block = previous;
    }
    arena->used = 0;
}
