/* The process-wide random sequence. Each random tensor is one draw from it, with a key of its own;
 * its elements are that key's encryptions of their positions. */
#ifndef KILN_GRAPH_RANDOM_H
#define KILN_GRAPH_RANDOM_H

#include "ir/ir.h"

typedef struct kiln_draws {
    uint64_t seed, first;
} kiln_draws;

kiln_draws kiln_random_take(uint64_t count);
uint64_t kiln_random_key(kiln_draws draws, uint64_t which);

/* The expression for the u32 or u64 at `position`, given the u64 `key`. */
kiln_ref kiln_threefry(kiln_ir *ir, kiln_dtype dtype, kiln_ref key, kiln_ref position);

#endif
