/* Hashing of byte strings. */
#include "base/hash.h"

#include <string.h>

void kiln_hash_bytes(kiln_hash *hash, const void *data, size_t bytes) {
    const char *next = data;
    kiln_hash_word(hash, bytes);
    for (; bytes >= sizeof(uint64_t); bytes -= sizeof(uint64_t), next += sizeof(uint64_t)) {
        uint64_t word;
        memcpy(&word, next, sizeof word);
        kiln_hash_word(hash, word);
    }
    uint64_t rest = 0;
    if (bytes) memcpy(&rest, next, bytes);
    kiln_hash_word(hash, rest);
}

void kiln_hash_string(kiln_hash *hash, const char *string) {
    kiln_hash_bytes(hash, string, strlen(string));
}
