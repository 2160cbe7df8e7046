/* How one GPU language spells things. In a pattern, $0 to $9 stand for operands. All else that
 * generated code calls is named kiln_..., and each dialect's prelude defines it. */
#ifndef KILN_CODEGEN_GPU_DIALECT_H
#define KILN_CODEGEN_GPU_DIALECT_H

#include "ir/ir.h"

typedef struct kiln_dialect {
    const char *preludes[2];
    const char *kernel;      /* (bounds, name, parameters) */
    const char *bounds;      /* (threads) */
    const char *full_bounds; /* (threads, work groups that must fit a multiprocessor) */
    const char *buffer;      /* (type): the type of a pointer to it */
    const char *thread;      /* its number in the work group */
    const char *shared;      /* (type, byte offset): that piece of shared memory */
    const char *unroll;      /* (times), on the line before a loop */

    /* ($0 to $2 the operands, $3 their type, $4 the unsigned type that they wrap in, $5 the suffix
     * of their math functions). A float op with no pattern is the function of its own name. */
    const char *integer_ops[KILN_OP_COUNT], *float_ops[KILN_OP_COUNT], *bool_ops[KILN_OP_COUNT];
} kiln_dialect;

extern const kiln_dialect kiln_dialect_cuda;

#endif
