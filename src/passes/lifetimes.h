/* Liveness analysis: how long a lowering must keep each value, and which copies it can avoid. */
#ifndef KILN_PASSES_LIFETIMES_H
#define KILN_PASSES_LIFETIMES_H

#include "ir/ir.h"

typedef struct kiln_lifetime {
    /* The first and last statements that use it, directly, through expressions or as a bound; 0 if
     * none does. For a value that a statement yields, a use in a deeper loop lasts to that loop's
     * `end`. */
    kiln_ref first_use, last_use;
    /* For an expression: the last statement that it depends on. It can be evaluated after that. */
    kiln_ref ready_after;
    bool reindexed; /* a `reindex` reads it at other lanes than its user's own */
    /* For a `read`: its variable keeps that value for as long as it is used, so no copy is needed.
     * The last use may be a `write` to the variable itself, lane for lane. The same for a
     * `fetch` from scratch memory, whose address rests on nothing but the counters of loops. */
    bool in_place;
} kiln_lifetime;

/* One entry per instruction, or NULL if memory ran out. */
kiln_lifetime *kiln_find_lifetimes(const kiln_ir *ir, kiln_arena *arena);

#endif
