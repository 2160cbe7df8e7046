/* A counter-based random generator, as IR. */
#ifndef KILN_IR_THREEFRY_H
#define KILN_IR_THREEFRY_H

#include "ir/ir.h"

/* The expression for the u32 or u64 at `position`, given the u64 `key`. */
kiln_ref kiln_threefry(kiln_ir *ir, kiln_dtype dtype, kiln_ref key, kiln_ref position);

#endif
