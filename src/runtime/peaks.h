/* The kernel that measures a target's peak arithmetic. */
#ifndef KILN_RUNTIME_PEAKS_H
#define KILN_RUNTIME_PEAKS_H

#include <kiln/profile.h>

#include "base/launch.h"
#include "base/target.h"
#include "base/text.h"

typedef struct kiln_peak_kernel {
    kiln_text source;
    kiln_launch launch;    /* its first word is a number of steps */
    double flops_per_step; /* of the whole launch */
} kiln_peak_kernel;

/* For a target that compiles, and a float type. The caller frees the source. */
void kiln_peak_kernel_for(const kiln_target *target, kiln_dtype dtype, kiln_precision precision,
                          kiln_peak_kernel *kernel);

#endif
