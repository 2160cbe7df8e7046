/* Analyses of index and mask expressions. These may add expressions to the IR. */
#ifndef KILN_PASSES_ADDRESS_H
#define KILN_PASSES_ADDRESS_H

#include "ir/ir.h"

typedef struct kiln_ref_set {
    uint64_t words[KILN_MAX_INSTS / 64];
} kiln_ref_set;

static inline bool kiln_ref_set_has(const kiln_ref_set *set, kiln_ref ref) {
    return set->words[ref / 64] >> ref % 64 & 1;
}

/* Finds `value` and its subexpressions, without entering statements or the bounds of axes. The set
 * is undefined for instructions after `value`. */
void kiln_find_subexpressions(const kiln_ir *ir, kiln_ref value, kiln_ref_set *parts);
/* Whether `part` is one of those. */
bool kiln_depends_on(const kiln_ir *ir, kiln_ref value, kiln_ref part);

/* `value` with `part` (an axis, a loop counter, any instruction) replaced. A tile that a statement
 * yields is wrapped in a `reindex` when one of its axes is replaced. */
kiln_ref kiln_substitute(kiln_ir *ir, kiln_ref value, kiln_ref part, kiln_ref replacement);

/* If the integer `value` is `stride * variable + rest`, with neither depending on `variable` (an
 * axis, a loop counter or a program id), the stride in the type of `value`. Otherwise 0. */
kiln_ref kiln_stride_along(kiln_ir *ir, kiln_ref value, kiln_ref variable);

/* Whether an unsigned subexpression depends on `variable`. Programs rely on its wrapping at zero,
 * which a stride does not describe. */
bool kiln_varies_unsigned(const kiln_ir *ir, kiln_ref value, kiln_ref variable);

/* If `condition`, a part of the mask of an access to `index`, is the same as `axis < limit`: that
 * limit, an i64 that is computed without overflow. Otherwise 0. */
kiln_ref kiln_lane_limit(kiln_ir *ir, kiln_ref condition, kiln_ref axis, kiln_ref index);

/* Clamps an i64. */
kiln_ref kiln_ir_clamp(kiln_ir *ir, kiln_ref value, int64_t low, int64_t high);

/* Splits the sum `value` into the terms that vary along any of `axes`, and the rest. */
void kiln_split_sum(kiln_ir *ir, kiln_ref value, kiln_axis_set axes, kiln_ref *along,
                    kiln_ref *rest);

/* Whether two expressions are equal: the same, or sums of the same terms in any grouping. */
bool kiln_are_equal_sums(kiln_ir *ir, kiln_ref a, kiln_ref b);

/* Lists the operands of a tree of `and`s, leaving out `true`. The last entry takes any excess. */
int kiln_conjuncts(kiln_ir *ir, kiln_ref mask, kiln_ref *conjuncts, int capacity);

/* An estimate of an index at one lane of ir->axes[axis], and lane 0 of all others. It is for cost
 * models, which take the difference of two as a stride. */
int64_t kiln_sample_index(const kiln_ir *ir, kiln_ref index, int axis, int64_t lane);

/* Contiguity, constancy and divisibility along an axis, as in Triton's AxisInfo. They hold for
 * groups of lanes that start at a multiple of their length. Each is a power of two, at most
 * KILN_UNBOUNDED. */
typedef struct kiln_lane_facts {
    int64_t consecutive; /* groups this long count up by one */
    int64_t constant;    /* groups this long hold one value */
    int64_t multiple_of; /* divides the first value of each consecutive group */
} kiln_lane_facts;

enum { KILN_UNBOUNDED = 1 << 30 };

/* With `axis` 0, only `multiple_of` says anything: it divides every value. */
kiln_lane_facts kiln_facts_along(const kiln_ir *ir, kiln_ref value, kiln_ref axis);

/* The vector width of a load, fetch or store along `axis`: the most lanes, up to `limit`, that are
 * always contiguous, aligned, and on one side of the mask and of the bound. A power of two. */
int kiln_vector_lanes(const kiln_ir *ir, kiln_ref access, kiln_ref axis, int limit);

#endif
