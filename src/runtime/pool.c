/* Idle blocks by size class, freed in LRU order beyond the pool's limit. */
#include "runtime/pool.h"

#include "base/integers.h"
#include "base/lock.h"
#include "base/memory.h"
#include "base/settings.h"

#include <stdlib.h>

enum {
    SMALLEST_BYTES = 64,
    STEP_BITS = 3, /* eight classes between powers of two, so at most an eighth is wasted */
    CLASS_COUNT = 64 << STEP_BITS,
    REACH = 7, /* classes: just short of a factor of two */
    FEWEST_OUTGROWN_BYTES = 16 << 10,
    HOST_MEBIBYTES = 1024,
    GPU_MEBIBYTES = 4096
};

enum { BY_CLASS, BY_AGE, LIST_KINDS };

/* One allocation of the driver's, which holds one block or several of a class. */
typedef struct slab {
    uint64_t address;
    size_t bytes;
    atomic_size_t users;
} slab;

typedef struct block {
    kiln_buffer buffer;
    slab *slab;
    size_t capacity;
    int size_class;
    struct block *newer[LIST_KINDS], *older[LIST_KINDS];
} block;

typedef struct list {
    block *newest, *oldest;
} list;

struct kiln_pool {
    kiln_device *device;
    kiln_lock lock;
    size_t idle_bytes, limit;
    list by_age, by_class[CLASS_COUNT];
    atomic_size_t counts[CLASS_COUNT]; /* of blocks, idle or not */
};

kiln_pool *kiln_pool_create(kiln_device *device) {
    kiln_pool *pool = kiln_allocate(1, sizeof *pool);
    if (!pool) return NULL;
    int usual = device->driver->host_memory ? HOST_MEBIBYTES : GPU_MEBIBYTES;
    pool->device = device;
    pool->lock = (kiln_lock)KILN_LOCK_INITIALIZER;
    pool->limit = (size_t)kiln_setting_integer("KILN_POOL_MB", 0, 1 << 24, usual) << 20;
    return pool;
}

static int classify(size_t bytes, size_t *capacity) {
    size_t last = (bytes < SMALLEST_BYTES ? SMALLEST_BYTES : bytes) - 1;
    int shift = 63 - __builtin_clzll(last) - STEP_BITS;
    *capacity = ((last >> shift) + 1) << shift;
    return (shift << STEP_BITS) + (int)(last >> shift);
}

static void push(list *blocks, int kind, block *idle) {
    idle->newer[kind] = NULL;
    idle->older[kind] = blocks->newest;
    *(blocks->newest ? &blocks->newest->newer[kind] : &blocks->oldest) = idle;
    blocks->newest = idle;
}

static void detach(list *blocks, int kind, block *idle) {
    block *newer = idle->newer[kind], *older = idle->older[kind];
    *(newer ? &newer->older[kind] : &blocks->newest) = older;
    *(older ? &older->newer[kind] : &blocks->oldest) = newer;
}

static void remove_idle(kiln_pool *pool, block *idle) {
    detach(&pool->by_class[idle->size_class], BY_CLASS, idle);
    detach(&pool->by_age, BY_AGE, idle);
    pool->idle_bytes -= idle->capacity;
}

static void add_idle(kiln_pool *pool, block *idle) {
    push(&pool->by_class[idle->size_class], BY_CLASS, idle);
    push(&pool->by_age, BY_AGE, idle);
    pool->idle_bytes += idle->capacity;
}

static void destroy(kiln_pool *pool, block *unwanted) {
    slab *own = unwanted->slab;
    pool->counts[unwanted->size_class]--;
    free(unwanted);
    if (--own->users) return;
    pool->device->driver->free(pool->device->queue, own->address, own->bytes);
    free(own);
}

/* Freeing can wait for the device, so it happens outside the lock. */
static void shrink(kiln_pool *pool, size_t limit) {
    for (;;) {
        kiln_lock_acquire(&pool->lock);
        block *oldest = pool->idle_bytes > limit ? pool->by_age.oldest : NULL;
        if (oldest) remove_idle(pool, oldest);
        kiln_lock_release(&pool->lock);
        if (!oldest) return;
        destroy(pool, oldest);
    }
}

/* A block of 2.25 MB would take two pages of 2 MB. So once a class has many blocks, as a model's
 * weights give it, its new ones come in groups that fill whole pages. */
static size_t blocks_in_slab(kiln_pool *pool, int size_class, size_t capacity) {
    enum { MOST_BLOCKS = 2 << STEP_BITS };
    size_t page = pool->device->driver->page_bytes;
    if (!page || capacity <= page / 2 || capacity > pool->limit) return 1;
    size_t count = page / (size_t)kiln_gcd((int64_t)page, (int64_t)capacity);
    return count <= MOST_BLOCKS && count <= pool->counts[size_class] ? count : 1;
}

/* Other blocks of its slab become idle. */
static block *create(kiln_pool *pool, int size_class, size_t capacity) {
    kiln_device *device = pool->device;
    size_t count = blocks_in_slab(pool, size_class, capacity);
    slab *made = kiln_allocate(1, sizeof *made);
    block *first = made ? kiln_allocate(1, sizeof *first) : NULL;
    kiln_status status =
        first ? device->driver->allocate(device->queue, count * capacity, &made->address)
              : KILN_E_NOMEM;
    if (first && status == KILN_E_NOMEM) {
        shrink(pool, 0);
        count = 1;
        status = device->driver->allocate(device->queue, capacity, &made->address);
    }
    if (status != KILN_OK) {
        free(first);
        free(made);
        return NULL;
    }
    made->bytes = count * capacity;
    made->users = 1;
    *first = (block){{device, made->address}, made, capacity, size_class};
    pool->counts[size_class]++;
    for (block *other; --count && (other = kiln_duplicate(first, 1, sizeof *first));) {
        other->buffer.address += count * capacity;
        made->users++;
        pool->counts[size_class]++;
        kiln_lock_acquire(&pool->lock);
        add_idle(pool, other);
        kiln_lock_release(&pool->lock);
    }
    return first;
}

/* The nearest idle block from this class to that which is `reach` larger, or smaller. */
static block *take_near(kiln_pool *pool, int size_class, int reach) {
    for (int step = 0; step <= abs(reach); step++) {
        block *found = pool->by_class[size_class + (reach < 0 ? -step : step)].newest;
        if (!found) continue;
        remove_idle(pool, found);
        return found;
    }
    return NULL;
}

/* Sizes that grow, as with a longer sequence each time, would leave a block of every class behind.
 * So a new block takes the place of a smaller one. */
kiln_buffer *kiln_pool_take(kiln_pool *pool, size_t bytes) {
    if (bytes > PTRDIFF_MAX / 2) {
        kiln_fail(KILN_E_NOMEM, "out of memory on %s: %zu bytes wanted", pool->device->name, bytes);
        return NULL;
    }
    size_t capacity;
    int size_class = classify(bytes, &capacity);
    kiln_lock_acquire(&pool->lock);
    block *found = take_near(pool, size_class, bytes < FEWEST_OUTGROWN_BYTES ? 0 : REACH);
    block *outgrown =
        found || bytes < FEWEST_OUTGROWN_BYTES ? NULL : take_near(pool, size_class, -REACH);
    if (outgrown && outgrown->slab->users > 1) { /* destroying it would free nothing */
        add_idle(pool, outgrown);
        outgrown = NULL;
    }
    kiln_lock_release(&pool->lock);
    if (outgrown) destroy(pool, outgrown);
    /* What is too large to keep is not rounded up, as that might no longer fit the device. */
    if (!found) found = create(pool, size_class, bytes > pool->limit ? bytes : capacity);
    return found ? &found->buffer : NULL;
}

void kiln_pool_return(kiln_pool *pool, kiln_buffer *buffer) {
    block *idle = (block *)buffer;
    /* Another library may have queued work on a GPU buffer, out of order with ours. */
    if (idle->capacity > pool->limit || (buffer->shared && !pool->device->driver->host_memory)) {
        destroy(pool, idle);
        return;
    }
    kiln_lock_acquire(&pool->lock);
    add_idle(pool, idle);
    bool too_much = pool->idle_bytes > pool->limit;
    kiln_lock_release(&pool->lock);
    if (too_much) shrink(pool, pool->limit);
}
