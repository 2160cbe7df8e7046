/* Collectives between CUDA devices, in the order of each device's queue. NCCL is opened on first
 * use. */
#ifndef KILN_DISTRIBUTED_NCCL_H
#define KILN_DISTRIBUTED_NCCL_H

#include "runtime/collective.h"

/* Every rank calls this, once MPI has started. All get the same answer: whether an NCCL
 * communicator now spans their devices. */
kiln_status kiln_nccl_start(const kiln_world *world, bool *is_joined);
kiln_status kiln_nccl_run(const kiln_collective *collective, int ranks, kiln_buffer *to,
                          kiln_buffer *from);

#endif
