/* Launching a user's kernel on tensors. */
#ifndef KILN_EXECUTE_CALLS_H
#define KILN_EXECUTE_CALLS_H

#include "graph/primitives.h"

/* One argument of a user's kernel. */
typedef struct kiln_call_argument {
    kiln_tensor *tensor; /* for a buffer parameter */
    kiln_bits scalar;
    bool is_aliased; /* its parameter is marked written only because it overlaps one that is */
} kiln_call_argument;

/* Launches it now, in order with lazy tensors: those made from a written tensor earlier keep their
 * values. During a capture it is recorded instead, and all buffers count as aligned to 16. */
kiln_status kiln_launch_on_tensors(kiln_executable *executable, const kiln_call_argument *arguments,
                                   const int64_t grid[3], kiln_work work);

#endif
