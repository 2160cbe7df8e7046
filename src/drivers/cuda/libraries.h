/* The CUDA driver's library, which is opened on first use. */
#ifndef KILN_DRIVERS_CUDA_LIBRARIES_H
#define KILN_DRIVERS_CUDA_LIBRARIES_H

#include "drivers/cuda/api.h"

#include <kiln/core.h>

enum { KILN_CUDA_OLDEST_MAJOR = 12 };

/* Filled in once kiln_cuda_start() has succeeded. */
extern kiln_cuda_api kiln_cuda;
kiln_status kiln_cuda_start(void);
/* As in 12040 for 12.4, or 0 if there is no driver. Does not start CUDA. */
int kiln_cuda_driver_version(void);

/* True in a child that was forked after CUDA started, where no CUDA call is safe. */
extern bool kiln_cuda_forked;

/* The status and message for a result of the driver API. `doing` completes "cannot ...". */
kiln_status kiln_cuda_check(int result, const char *doing);

#endif
