/* Choosing among the tilings of a plan by a stored winner, or by a search. */
#ifndef KILN_KERNELGEN_TUNING_H
#define KILN_KERNELGEN_TUNING_H

#include "kernelgen/kernels.h"

/* The position of the winner, or -1. A stored one that the model no longer offers is passed over,
 * so that no file can ask for a tiling that is unsafe. */
kiln_status kiln_find_winner(kiln_device *device, const kiln_kernel_request *request,
                             const kiln_plan *plan, const kiln_tilings *tilings, int *winner);

#endif
