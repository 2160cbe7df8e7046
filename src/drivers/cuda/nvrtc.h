/* The NVRTC libraries of this machine, and which of them compiles for which GPU. */
#ifndef KILN_DRIVERS_CUDA_NVRTC_H
#define KILN_DRIVERS_CUDA_NVRTC_H

#include "base/target.h"
#include "drivers/cuda/api.h"

typedef struct kiln_nvrtc {
    kiln_nvrtc_api api;
    int major, minor;
    int architecture_count;
    int architectures[]; /* ascending, as in 75 */
} kiln_nvrtc;

/* The first library that lists the target's architecture. It lasts as long as the process. */
kiln_status kiln_nvrtc_for(const kiln_target *target, const kiln_nvrtc **nvrtc);

/* For a GPU that is present. If no library lists its architecture, the target becomes PTX for the
 * nearest older one that is listed. KILN_E_UNAVAILABLE says why the GPU cannot be used at all. */
kiln_status kiln_nvrtc_fit_target(kiln_target *target);

#endif
