/* Integer expressions as linear forms: a constant, plus multiples of atoms, which are whatever is
 * not a sum or a product with a constant. */
#ifndef KILN_PASSES_LINEAR_H
#define KILN_PASSES_LINEAR_H

#include "ir/ir.h"

enum { KILN_MOST_ATOMS = 24 };

typedef struct kiln_linear {
    int64_t constant;
    int count;
    kiln_ref atoms[KILN_MOST_ATOMS];
    int64_t factors[KILN_MOST_ATOMS]; /* none is 0 */
    bool failed;                      /* there were too many atoms, or a number overflowed */
} kiln_linear;

kiln_linear kiln_linear_of(const kiln_ir *ir, kiln_ref value);
/* sum += other * factor */
void kiln_linear_add(kiln_linear *sum, const kiln_linear *other, int64_t factor);
void kiln_linear_add_atom(kiln_linear *sum, kiln_ref atom, int64_t factor);
/* Its value, as an i64. */
kiln_ref kiln_linear_value(kiln_ir *ir, const kiln_linear *form);

/* Both ends are inclusive. One that is unknown is at KILN_NO_END, or its negative. */
typedef struct kiln_range {
    int64_t low, high;
} kiln_range;

#define KILN_NO_END ((int64_t)1 << 60)

kiln_range kiln_linear_range(const kiln_ir *ir, const kiln_linear *form);

#endif
