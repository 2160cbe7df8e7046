/* NVIDIA's two libraries, each opened on first use. */
#ifndef KILN_DRIVERS_CUDA_LIBRARIES_H
#define KILN_DRIVERS_CUDA_LIBRARIES_H

#include "drivers/cuda/api.h"

#include <kiln/core.h>

/* Each is filled in once the function after it has succeeded. */
extern kiln_cuda_api kiln_cuda;
kiln_status kiln_cuda_start(void);

extern kiln_nvrtc_api kiln_nvrtc;
kiln_status kiln_nvrtc_start(void);

/* True in a child that was forked after CUDA started, where no call to it is safe. */
extern bool kiln_cuda_forked;

/* The status and message for a result of the driver API. `doing` completes "cannot ...". */
kiln_status kiln_cuda_check(int result, const char *doing);

#endif
