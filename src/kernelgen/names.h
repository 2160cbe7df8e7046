/* Naming a kernel for what it does, as in conv3x3_bias_relu. */
#ifndef KILN_KERNELGEN_NAMES_H
#define KILN_KERNELGEN_NAMES_H

#include "kernelgen/tiling.h"

/* Fills in the name, which has no shape yet, the tiling and the type of the arithmetic. */
void kiln_describe_plan(const kiln_plan *plan, const kiln_tiling *tiling, kiln_note *note);

#endif
