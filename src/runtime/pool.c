/* Idle blocks by size class, freed in LRU order beyond the pool's limit. */
#include "runtime/pool.h"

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

typedef struct block {
    kiln_buffer buffer;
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

static void destroy(kiln_device *device, block *unwanted) {
    device->driver->free(device->queue, unwanted->buffer.address, unwanted->capacity);
    free(unwanted);
}

/* Freeing can wait for the device, so it happens outside the lock. */
static void shrink(kiln_pool *pool, size_t limit) {
    for (;;) {
        kiln_lock_acquire(&pool->lock);
        block *oldest = pool->idle_bytes > limit ? pool->by_age.oldest : NULL;
        if (oldest) remove_idle(pool, oldest);
        kiln_lock_release(&pool->lock);
        if (!oldest) return;
        destroy(pool->device, oldest);
    }
}

static block *create(kiln_pool *pool, int size_class, size_t capacity) {
    kiln_device *device = pool->device;
    block *fresh = kiln_allocate(1, sizeof *fresh);
    if (!fresh) return NULL;
    *fresh = (block){.buffer.device = device, .capacity = capacity, .size_class = size_class};
    kiln_status status = device->driver->allocate(device->queue, capacity, &fresh->buffer.address);
    if (status == KILN_E_NOMEM) {
        shrink(pool, 0);
        status = device->driver->allocate(device->queue, capacity, &fresh->buffer.address);
    }
    if (status == KILN_OK) return fresh;
    free(fresh);
    return NULL;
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
    kiln_lock_release(&pool->lock);
    if (outgrown) destroy(pool->device, outgrown);
    /* What is too large to keep is not rounded up, as that might no longer fit the device. */
    if (!found) found = create(pool, size_class, bytes > pool->limit ? bytes : capacity);
    return found ? &found->buffer : NULL;
}

void kiln_pool_return(kiln_pool *pool, kiln_buffer *buffer) {
    block *idle = (block *)buffer;
    /* Another library may have queued work on a GPU buffer, out of order with ours. */
    if (idle->capacity > pool->limit || (buffer->shared && !pool->device->driver->host_memory)) {
        destroy(pool->device, idle);
        return;
    }
    kiln_lock_acquire(&pool->lock);
    push(&pool->by_class[idle->size_class], BY_CLASS, idle);
    push(&pool->by_age, BY_AGE, idle);
    pool->idle_bytes += idle->capacity;
    bool too_much = pool->idle_bytes > pool->limit;
    kiln_lock_release(&pool->lock);
    if (too_much) shrink(pool, pool->limit);
}
