/* Helpers for the drivers that load a vendor's library. */
#ifndef KILN_DRIVERS_VENDOR_H
#define KILN_DRIVERS_VENDOR_H

#include "base/memory.h"

#include <glob.h>
#include <limits.h>

/* Fills a struct of function pointers in the order of `names`, with find(source, name). Gives the
 * first name that is missing, or NULL. */
const char *kiln_bind_symbols(void *(*find)(void *, const char *), void *source,
                              const char *const *names, size_t count, void *api);

/* Appends the paths that match root/folder/name to `found`, which starts zeroed and is released
 * with globfree(). `folder` and `name` are patterns. A `root` that is NULL or empty has
 * no match. */
void kiln_glob_under(const char *root, const char *folder, const char *name, glob_t *found);
/* dlopen() for the first of those that loads, or NULL. */
void *kiln_open_under(const char *root, const char *folder, const char *name, int flags);
/* The folder of the file that holds Kiln's code, or "". */
void kiln_own_folder(char folder[PATH_MAX]);

/* Replaces a count of real devices by $KILN_VIRTUAL_DEVICES, if that is set. */
kiln_status kiln_count_virtual_devices(int *devices);

/* A vendor's threads do not survive fork(). Store this number when its library starts, and the
 * check fails in any child. */
int kiln_fork_generation(void);
kiln_status kiln_check_not_forked(const char *driver, int generation);

/* Synthetic addresses for APIs that have only buffer handles. The high bits index this table, and
 * the low bits are a byte offset. {0} is empty, and its owner does the locking. */
typedef struct kiln_handles {
    struct kiln_handle *items;
    size_t count, capacity;
    size_t first_free; /* the head of the free list, counted from 1; or 0 */
} kiln_handles;

enum { KILN_OFFSET_BITS = 40 };

kiln_status kiln_handles_add(kiln_handles *table, void *object, uint64_t *address);
void *kiln_handles_find(const kiln_handles *table, uint64_t address);
void kiln_handles_remove(kiln_handles *table, uint64_t address);

static inline uint64_t kiln_handle_offset(uint64_t address) {
    return address & (((uint64_t)1 << KILN_OFFSET_BITS) - 1);
}

#endif
