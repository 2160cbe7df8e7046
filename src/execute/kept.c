/* A hash table of kept memory. */
#include "execute/kept.h"

#include "base/lock.h"
#include "base/memory.h"

#include <stdlib.h>

enum { BUCKETS = 1024 };

static kiln_lock lock = KILN_LOCK_INITIALIZER;
static kiln_kept *buckets[BUCKETS];

static kiln_kept **link_to(kiln_hash key) {
    kiln_kept **link = &buckets[key.low % BUCKETS];
    while (*link && !kiln_hash_equal((*link)->key, key)) link = &(*link)->next;
    return link;
}

static kiln_kept *find_or_insert(kiln_hash key, kiln_kept *fresh) {
    kiln_lock_acquire(&lock);
    kiln_kept **link = link_to(key), *found = *link ? *link : (*link = fresh);
    if (found) found->users++;
    kiln_lock_release(&lock);
    return found;
}

static void destroy(kiln_kept *kept) {
    kiln_buffer_release(kept->buffer);
    free(kept);
}

kiln_kept *kiln_kept_find(kiln_hash key) { return find_or_insert(key, NULL); }

kiln_kept *kiln_kept_add(kiln_hash key, kiln_buffer *buffer) {
    kiln_kept *fresh = kiln_allocate(1, sizeof *fresh);
    if (!fresh) return NULL;
    *fresh = (kiln_kept){kiln_buffer_retain(buffer), key};
    kiln_kept *found = find_or_insert(key, fresh);
    if (found != fresh) destroy(fresh);
    return found;
}

void kiln_kept_release(kiln_kept *kept) {
    if (!kept) return;
    kiln_lock_acquire(&lock);
    bool is_last = !--kept->users;
    if (is_last) *link_to(kept->key) = kept->next;
    kiln_lock_release(&lock);
    if (is_last) destroy(kept);
}

void kiln_make_unique(kiln_hash *key) {
    static _Atomic uint64_t count;
    kiln_hash_word(key, ++count);
}
