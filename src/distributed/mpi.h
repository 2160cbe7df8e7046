/* The few calls of MPI that Kiln makes, on a communicator of its own. The library is opened on
 * first use, and may be Open MPI or any with MPICH's binary interface. */
#ifndef KILN_DISTRIBUTED_MPI_H
#define KILN_DISTRIBUTED_MPI_H

#include "runtime/collective.h"

/* Initialises MPI unless the host has, and then sets `*is_ours`. Fails if the job's size is not
 * the one that its launcher states. */
kiln_status kiln_mpi_start(int *rank, int *size, bool *is_ours);
void kiln_mpi_finalize(void);
/* An all-gather of `bytes` from each rank. */
kiln_status kiln_mpi_all_gather(const void *own, void *all, int bytes);
/* Runs a collective on host memory. */
kiln_status kiln_mpi_run(const kiln_collective *collective, int ranks, void *to, const void *from);

#endif
