/* Memory that captures share: packed weights, folded constants and equal data. Each is known by a
 * key for how it was made, and lasts while any capture uses it. */
#ifndef KILN_EXECUTE_KEPT_H
#define KILN_EXECUTE_KEPT_H

#include "base/hash.h"
#include "runtime/buffer.h"

typedef struct kiln_kept {
    kiln_buffer *buffer;
    kiln_hash key;
    size_t users;
    struct kiln_kept *next;
} kiln_kept;

/* A reference to the entry, or NULL if there is none. */
kiln_kept *kiln_kept_find(kiln_hash key);
/* The same, but first makes one of `buffer` if there is none. NULL on failure. */
kiln_kept *kiln_kept_add(kiln_hash key, kiln_buffer *buffer);
/* Accepts NULL. */
void kiln_kept_release(kiln_kept *kept);
/* Makes the key unlike every other, for what was made from memory that can change unseen. */
void kiln_make_unique(kiln_hash *key);

#endif
