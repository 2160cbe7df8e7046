/* The lifetime of executables: a hash table of all of them, and an LRU list of the idle ones. */
#include "runtime/executable_table.h"

#include "base/lock.h"
#include "base/settings.h"

#include <stdlib.h>

enum { BUCKETS = 4096, DEFAULT_KEPT_KERNELS = 256 };

kiln_executable_counts kiln_executables;

static kiln_lock lock = KILN_LOCK_INITIALIZER;
static kiln_executable *table[BUCKETS];
static kiln_executable *newest_idle, *oldest_idle;

size_t kiln_kernel_limit(void) {
    static atomic_int limit = -1;
    if (limit < 0)
        limit = kiln_setting_integer("KILN_KEPT_KERNELS", 0, 1 << 24, DEFAULT_KEPT_KERNELS);
    return (size_t)limit;
}

/* The link that points to the executable, or the NULL that ends its bucket. */
static kiln_executable **find(const kiln_device *device, kiln_hash hash) {
    kiln_executable **link = &table[hash.low % BUCKETS];
    while (*link && ((*link)->device != device || !kiln_hash_equal((*link)->hash, hash)))
        link = &(*link)->next;
    return link;
}

static void add_idle(kiln_executable *executable) {
    executable->newer = NULL;
    executable->older = newest_idle;
    *(newest_idle ? &newest_idle->newer : &oldest_idle) = executable;
    newest_idle = executable;
    kiln_executables.idle++;
}

static kiln_executable *remove_idle(kiln_executable *executable) {
    kiln_executable *newer = executable->newer, *older = executable->older;
    *(newer ? &newer->older : &newest_idle) = older;
    *(older ? &older->newer : &oldest_idle) = newer;
    kiln_executables.idle--;
    return executable;
}

kiln_executable *kiln_executable_intern(kiln_device *device, kiln_ir *ir, kiln_hash hash) {
    kiln_lock_acquire(&lock);
    kiln_executable **link = find(device, hash);
    if (*link) {
        if ((*link)->references++ == 0) remove_idle(*link);
    } else if ((*link = kiln_allocate(1, sizeof **link))) {
        **link = (kiln_executable){.device = device, .hash = hash, .ir = ir, .references = 1};
        kiln_executables.existing++;
        ir = NULL;
    }
    kiln_executable *executable = *link;
    kiln_lock_release(&lock);
    kiln_ir_free(ir);
    return executable;
}

kiln_executable *kiln_executable_retain(kiln_executable *executable) {
    if (executable) atomic_fetch_add_explicit(&executable->references, 1, memory_order_relaxed);
    return executable;
}

void kiln_unload_kernel(kiln_device *device, kiln_loaded_kernel *kernel) {
    if (!kernel) return;
    if (kernel->function) device->driver->unload(device->queue, kernel->function);
    kiln_ir_free(kernel->ir);
    free(kernel);
}

/* For one that has just lost its last reference. Gives the executable to destroy, or NULL. One that
 * was never loaded, as in an export, is not worth a place among the idle. */
static kiln_executable *choose_victim(kiln_executable *released, size_t limit) {
    if (!released->loaded) return released;
    add_idle(released);
    return kiln_executables.idle > limit ? remove_idle(oldest_idle) : NULL;
}

/* Unloading can wait for the device, so it happens outside the lock. */
void kiln_executable_release(kiln_executable *executable) {
    if (!executable) return;
    size_t limit = kiln_kernel_limit();
    kiln_lock_acquire(&lock);
    kiln_executable *victim = --executable->references ? NULL : choose_victim(executable, limit);
    if (victim) *find(victim->device, victim->hash) = victim->next;
    kiln_lock_release(&lock);
    if (!victim) return;
    kiln_unload_kernel(victim->device, victim->loaded);
    kiln_ir_free(victim->ir);
    free(victim);
    kiln_executables.existing--;
}

void kiln_executable_count_cached(kiln_executable *executable, int change) {
    size_t before = atomic_fetch_add(&executable->cached_references, (size_t)change);
    if (before == 0) kiln_executables.cached++;
    if (before + (size_t)change == 0) kiln_executables.cached--;
}
