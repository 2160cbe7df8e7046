/* A kernel that is written straight in tile IR, and the graph node that calls it. Declare the
 * parameters with their arguments, build the body in `ir`, and finish. Check only that last step.
 */
#ifndef KILN_ALGORITHMS_CALL_H
#define KILN_ALGORITHMS_CALL_H

#include "graph/compose.h"
#include "runtime/device.h"

enum { KILN_MOST_CALL_PARAMS = 20 };

typedef struct kiln_call {
    kiln_ir *ir;
    kiln_device *target; /* that it is compiled for; in an export, not that of its tensors */
    kiln_bits scalars[KILN_MOST_CALL_PARAMS];
    kiln_tensor *sources[KILN_MOST_CALL_PARAMS];
    struct {
        kiln_tensor **tensor;
        kiln_dtype dtype;
        kiln_shape shape;
    } outputs[2];
    int source_count, output_count;
    uint64_t bytes;
} kiln_call;

kiln_status kiln_call_begin(kiln_call *call, const char *name, kiln_device *target);
/* The kernel sees the tensor's memory as elements of `type`. */
kiln_ref kiln_call_input(kiln_call *call, const char *name, kiln_dtype type, kiln_tensor *tensor);
/* The same for new memory, all of which it must write. Finishing sets `*tensor`. */
kiln_ref kiln_call_output(kiln_call *call, const char *name, kiln_dtype type, kiln_dtype dtype,
                          const kiln_shape *shape, kiln_tensor **tensor);
kiln_ref kiln_call_scalar(kiln_call *call, const char *name, kiln_dtype type, kiln_bits value);
kiln_status kiln_call_finish(kiln_call *call, const int64_t grid[3], uint64_t flops);

#endif
