/* The cache on disk. It only saves time, so nothing here fails: a cache that cannot be used costs
 * one warning. Any number of processes may share it. */
#ifndef KILN_RUNTIME_CACHE_H
#define KILN_RUNTIME_CACHE_H

#include "base/hash.h"
#include "base/text.h"

/* A descriptor, for the caller to close, of a folder in the cache that only this user can write
 * to. It is made if need be. -1 if there is none. */
int kiln_cache_open(const char *name);

/* Fills an empty `binary` and returns true if the key has an undamaged entry. */
bool kiln_cache_fetch(kiln_hash key, kiln_text *binary);
/* Drops the entries used longest ago, to stay within $KILN_CACHE_MB. */
void kiln_cache_store(kiln_hash key, const kiln_text *binary);

/* A kernel's key starts from a hash of its compiler. So that a machine with none can find the keys,
 * the cache lists the compilers that have filled it for each kind of target. */
void kiln_cache_note_compiler(kiln_hash kind, kiln_hash compiler);
/* As kiln_cache_fetch(), for what any of those made of this source. */
bool kiln_cache_fetch_from_any(kiln_hash kind, const char *source, kiln_text *binary);

#endif
