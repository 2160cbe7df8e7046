/* Loaded kernels. An open library takes about five of the 65,530 mappings that Linux allows a
 * process, so the oldest are closed, and opened again if they are launched. */
#include "drivers/cpu/cpu.h"

#include "base/error.h"
#include "base/lock.h"
#include "base/memory.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

struct kiln_function {
    _Atomic kiln_cpu_entry entry; /* NULL while it is closed */
    atomic_int users;
    void *library; /* the lock guards this and `slot` */
    size_t slot, bytes;
    char binary[];
};

static kiln_lock lock = KILN_LOCK_INITIALIZER;
static kiln_function *open_functions[KILN_CPU_MAX_OPEN_KERNELS];
static size_t next_slot;

/* With the lock held. A launch increments `users` before it reads `entry`, and this clears `entry`
 * before it reads `users`, so at least one of them sees
 * the other. */
static bool close_if_idle(kiln_function *function) {
    kiln_cpu_entry entry = atomic_exchange(&function->entry, NULL);
    if (function->users == 0) return true;
    function->entry = entry;
    return false;
}

/* With the lock held. Returns the library that was evicted to make room, or NULL. */
static void *take_slot(kiln_function *function) {
    kiln_function *old;
    do {
        function->slot = next_slot++ % KILN_CPU_MAX_OPEN_KERNELS;
        old = open_functions[function->slot];
    } while (old && !close_if_idle(old));
    open_functions[function->slot] = function;
    void *library = old ? old->library : NULL;
    if (old) old->library = NULL;
    return library;
}

static kiln_cpu_entry open_function(kiln_function *function) {
    void *library = kiln_cpu_open_library(function->binary, function->bytes), *spare = library;
    if (!library) return NULL;
    kiln_cpu_entry entry = (kiln_cpu_entry)dlsym(library, KILN_ENTRY_NAME);
    if (!entry) kiln_fail(KILN_E_COMPILE, "a compiled kernel has no function " KILN_ENTRY_NAME);
    kiln_lock_acquire(&lock);
    if (entry && !function->library) {
        spare = take_slot(function);
        function->library = library;
        function->entry = entry;
    }
    entry = function->entry;
    kiln_lock_release(&lock);
    if (spare) dlclose(spare);
    return entry;
}

kiln_cpu_entry kiln_cpu_pin(kiln_function *function) {
    function->users++;
    kiln_cpu_entry entry = function->entry;
    return entry ? entry : open_function(function);
}

void kiln_cpu_unpin(kiln_function *function) { function->users--; }

kiln_status kiln_cpu_load_kernel(kiln_queue *queue, const kiln_text *binary,
                                 const kiln_prototype *prototype, kiln_text *native,
                                 kiln_function **out) {
    (void)queue, (void)prototype, (void)native;
    kiln_function *function = kiln_allocate(1, sizeof *function + binary->length);
    if (!function) return KILN_E_NOMEM;
    function->bytes = binary->length;
    memcpy(function->binary, binary->chars, binary->length);
    if (!open_function(function)) {
        free(function);
        return kiln_earlier_failure();
    }
    *out = function;
    return KILN_OK;
}

void kiln_cpu_unload_kernel(kiln_queue *queue, kiln_function *function) {
    (void)queue;
    kiln_lock_acquire(&lock);
    void *library = function->library;
    if (library) open_functions[function->slot] = NULL;
    kiln_lock_release(&lock);
    if (library) dlclose(library);
    free(function);
}
