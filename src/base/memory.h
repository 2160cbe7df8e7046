/* Host memory: checked allocation, growing arrays and arenas. Each function that returns NULL or
 * false has recorded KILN_E_NOMEM. */
#ifndef KILN_BASE_MEMORY_H
#define KILN_BASE_MEMORY_H

#include <kiln/core.h>

/* Zeroed, and released with free(). A count of 0 is not a failure. */
void *kiln_allocate(size_t count, size_t size);

/* A large zeroed table that takes memory only where it is written, whatever malloc() would do. */
void *kiln_allocate_sparse(size_t bytes);
void kiln_free_sparse(void *table, size_t bytes);

/* A copy of the items, released with free(). */
void *kiln_duplicate(const void *items, size_t count, size_t size);

char *kiln_duplicate_text(const char *text);

/* Makes room for `needed` items in the heap array whose pointer is at `items`. */
bool kiln_reserve(void *items, size_t *capacity, size_t needed, size_t size);
#define KILN_RESERVE(items, capacity, needed)                                                      \
    ((size_t)(needed) <= (capacity) ||                                                             \
     kiln_reserve(&(items), &(capacity), needed, sizeof(items)[0]))

/* Memory that is freed all at once. {0} is an empty arena. */
typedef struct kiln_arena {
    struct kiln_arena_block *block;
    size_t used;
} kiln_arena;

void *kiln_arena_zeroed(kiln_arena *arena, size_t count, size_t size);
void *kiln_arena_copy(kiln_arena *arena, const void *data, size_t bytes);
void kiln_arena_free(kiln_arena *arena);

#endif
