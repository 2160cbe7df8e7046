/* The kernels for one expression: its own, and any helpers that pack a factor or finish a split
 * sum. */
#ifndef KILN_KERNELGEN_KERNELS_H
#define KILN_KERNELGEN_KERNELS_H

#include "kernelgen/history.h"
#include "runtime/program.h"

typedef struct kiln_kernel_request {
    const kiln_expression *expression; /* whose operands have their slots */
    bool specialized;                  /* its sizes may be written into it */
    bool tunable;                      /* it writes all of its results, so trials can be compared */
    const kiln_bits *scalars;          /* of the run */
    /* Of a capture whose sizes vary: the function's history, and in that this kernel's. Else NULL.
     */
    const kiln_history *history;
    kiln_kernel_history *earlier;
} kiln_kernel_request;

/* Appends their steps, tiled as a stored winner says, or a search, or else the cost model. */
kiln_status kiln_add_kernels(kiln_program *program, const kiln_kernel_request *request);

#endif
