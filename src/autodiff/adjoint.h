/* What the reverse walk knows of each entry of a tape, and how a rule hands gradients on. */
#ifndef KILN_AUTODIFF_ADJOINT_H
#define KILN_AUTODIFF_ADJOINT_H

#include "ops/named.h"
#include "ops/view_transpose.h"

/* A share of a cotangent that covers only a box, which starts at `origin`. */
typedef struct kiln_piece {
    kiln_tensor *tensor;
    int64_t origin[KILN_MAX_RANK];
} kiln_piece;

typedef struct kiln_adjoint {
    const kiln_entry *entry;
    /* The entry's own, unless a checkpoint has computed them again. */
    kiln_tensor *value, *const *sources;
    struct kiln_adjoint **inputs; /* one for each source; NULL where no gradient is wanted */
    bool is_active;               /* its value changes smoothly with the inputs */
    bool is_bits;                 /* it is an integer that is made from the bits of such a value */
    bool is_weight;               /* nothing that it is made from is sharded */
    /* The cotangent so far is the sum of these. */
    kiln_tensor *cotangent;
    kiln_piece *pieces;
    size_t piece_count, piece_capacity;
} kiln_adjoint;

/* Given the cotangent `g` of y, which has y's shape and type, adds to those of its inputs. Rules
 * are written in primitives and named operations, so they shard, and have gradients themselves. */
typedef kiln_status kiln_gradient_rule(const kiln_adjoint *y, kiln_tensor *g);

/* adjoint.c. These fail if given a NULL tensor. */

/* `share` has as many elements as x, and is brought to its shape, type and device. */
kiln_status kiln_accumulate(kiln_adjoint *x, kiln_tensor *share);
/* Adds the transpose of a view of x. `target` and `dtype` are filled in here. If x is itself an
 * expansion or a set of windows, it goes straight to what x is made from. */
kiln_status kiln_accumulate_viewed(kiln_adjoint *x, kiln_transposition *transposition);
/* Whether x is such an expansion, whose own cotangent is better never formed. */
bool kiln_is_expansion(const kiln_adjoint *x);
/* What x only rearranges or converts, or NULL. */
kiln_adjoint *kiln_adjoint_below(const kiln_adjoint *x);
/* A new node for y's primitive, on these sources. */
kiln_tensor *kiln_applied_again(const kiln_adjoint *y, kiln_tensor *const *sources);
/* Appends a factor, as a view of what it repeats. */
void kiln_add_factor(kiln_transposition *transposition, kiln_tensor *factor);
/* Takes the sum so far, which is NULL if there is none. */
kiln_status kiln_take_cotangent(kiln_adjoint *x, kiln_tensor **sum);
/* `x` on the device of `like`, and cut as that is. */
kiln_tensor *kiln_placed_like(kiln_tensor *x, kiln_tensor *like);

/* Within a rule: adds to the cotangent of y's source k. `share` is evaluated only if wanted. */
#define KILN_GIVE(y, k, share)                                                                     \
    do {                                                                                           \
        if ((y)->inputs[k]) KILN_TRY(kiln_accumulate((y)->inputs[k], share));                      \
    } while (0)

static inline const int64_t *kiln_integers_of(const kiln_adjoint *y) {
    return y->entry->attributes;
}

/* Elementwise, on operands of one shape and type. */
static inline kiln_tensor *kiln_times(kiln_tensor *a, kiln_tensor *b) {
    return kiln_map2(KILN_OP_MUL, a, b);
}
static inline kiln_tensor *kiln_over(kiln_tensor *a, kiln_tensor *b) {
    return kiln_map2(KILN_OP_DIV, a, b);
}
static inline kiln_tensor *kiln_plus(kiln_tensor *a, kiln_tensor *b) {
    return kiln_map2(KILN_OP_ADD, a, b);
}
static inline kiln_tensor *kiln_minus(kiln_tensor *a, kiln_tensor *b) {
    return kiln_map2(KILN_OP_SUB, a, b);
}
static inline kiln_tensor *kiln_only_where(kiln_tensor *condition, kiln_tensor *x) {
    return kiln_select(condition, x, kiln_like(x, 0));
}
static inline kiln_tensor *kiln_zero_where(kiln_tensor *condition, kiln_tensor *x) {
    return kiln_select(condition, kiln_like(x, 0), x);
}

#endif
