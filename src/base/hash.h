/* A 128-bit hash for cache keys and checksums. It guards against accidents, not adversaries. */
#ifndef KILN_BASE_HASH_H
#define KILN_BASE_HASH_H

#include <kiln/core.h>

/* {0} is the initial state, and the functions below mix data into it. */
typedef struct kiln_hash {
    uint64_t low, high;
} kiln_hash;

/* Two Feistel rounds: the step is invertible, so no input can erase what came before it. */
static inline void kiln_hash_word(kiln_hash *hash, uint64_t word) {
    __extension__ typedef unsigned __int128 wide;
    hash->low += word ^ 0x243f6a8885a308d3u;
    wide product = (wide)hash->low * 0x9e3779b97f4a7c15u;
    hash->high += (uint64_t)product ^ (uint64_t)(product >> 64);
    product = (wide)hash->high * 0xd1342543de82ef95u;
    hash->low ^= (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline bool kiln_hash_equal(kiln_hash a, kiln_hash b) {
    return a.low == b.low && a.high == b.high;
}

void kiln_hash_bytes(kiln_hash *hash, const void *data, size_t bytes);
void kiln_hash_string(kiln_hash *hash, const char *string);

#endif
