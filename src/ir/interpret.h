/* The reference that every back end is held to. */
#ifndef KILN_IR_INTERPRET_H
#define KILN_IR_INTERPRET_H

#include "ir/ir.h"

/* Runs the grid, one instance after another. `words` holds a host address or a scalar's bits for
 * each parameter, and `sizes` each buffer's bytes. The first access out of bounds stops it with
 * KILN_E_INDEX, naming the buffer, the index, the instance and the source line. If `may_stop`, so
 * does an interrupt. */
kiln_status kiln_ir_interpret(const kiln_ir *ir, const uint64_t *words, const size_t *sizes,
                              const int64_t grid[3], bool may_stop);

#endif
