/* The process-wide random sequence. Each random tensor takes one draw from it, which gives it a
 * key. Its elements are their own positions, encrypted with that key by a counter-based generator.
 */
#ifndef KILN_GRAPH_RANDOM_H
#define KILN_GRAPH_RANDOM_H

#include "ir/ir.h"

typedef struct kiln_random_state {
    uint64_t seed, draws;
    bool is_seeded; /* by kiln_seed(), and not from the system's entropy */
} kiln_random_state;

/* What a captured function does to the sequence. */
typedef struct kiln_random_use {
    uint64_t draws;          /* from the caller's sequence, before any kiln_seed() */
    kiln_random_state after; /* if it calls kiln_seed(): the sequence as it leaves it */
} kiln_random_use;

/* The key of the next random tensor. In a capture, until the function seeds, it is the number of
 * the draw instead, since the key differs in each replay. */
kiln_bits kiln_random_draw(void);
/* Repeats `use`, and finds this replay's `keys` for what kiln_random_draw() gave in the capture. */
void kiln_random_replay(const kiln_random_use *use, const kiln_bits *drawn, size_t count,
                        kiln_bits *keys);
/* The same keys, from a sequence of the caller's. */
void kiln_random_keys(const kiln_random_use *use, kiln_random_state before, const kiln_bits *drawn,
                      size_t count, kiln_bits *keys);

kiln_random_state kiln_random_get_state(void);
/* Continues from another process's state, unless this one has been seeded. */
void kiln_random_adopt(kiln_random_state other);

#endif
