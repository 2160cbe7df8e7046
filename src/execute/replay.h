/* The steps of a replay that replay.c and foreign.c share. */
#ifndef KILN_EXECUTE_REPLAY_H
#define KILN_EXECUTE_REPLAY_H

#include "execute/capture.h"

/* The memory of one replay. It holds a reference to each buffer. */
typedef struct kiln_run {
    kiln_capture *capture;
    kiln_tensor *const *passed; /* NULL if the caller gives the arguments for those itself */
    kiln_buffer **arguments, **results;
    kiln_bits *keys;
} kiln_run;

/* End it whether or not this succeeds. */
kiln_status kiln_run_begin(kiln_run *run, kiln_capture *capture, kiln_tensor *const *passed);
/* Finds the arguments of the main program: it packs and folds weights, and checks indices. */
kiln_status kiln_run_prepare(kiln_run *run);
void kiln_run_end(kiln_run *run);

static inline size_t kiln_signature_bytes(const kiln_signature *signature) {
    return (size_t)kiln_shape_size(&signature->shape) * kiln_dtype_size(signature->dtype);
}

#endif
