/* The program that started this job, such as mpiexec. An MPI library that does not speak its
 * protocol runs each process alone, as rank 0 of 1, and reports no error. */
#ifndef KILN_DISTRIBUTED_LAUNCHER_H
#define KILN_DISTRIBUTED_LAUNCHER_H

#include <kiln/core.h>

/* dlopen() for $KILN_MPI, or else for the library that best matches the launcher. NULL if there is
 * none, with no error recorded. */
void *kiln_launcher_open_mpi(void);
/* Fails unless the launcher, if there is one, started `size` processes. */
kiln_status kiln_launcher_check_size(int size, const char *library_path);

#endif
