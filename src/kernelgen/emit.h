/* From a plan and a tiling to a kernel in the tile IR, and the step that launches it. */
#ifndef KILN_KERNELGEN_EMIT_H
#define KILN_KERNELGEN_EMIT_H

#include "kernelgen/tiling.h"
#include "runtime/program.h"

/* Appends the step. A split sum stores each part a whole result after the one before. Unless the
 * kernel is `specialized`, its sizes arrive at launch where that costs little. */
kiln_status kiln_emit_kernel(kiln_program *program, const kiln_plan *plan,
                             const kiln_tiling *tiling, bool specialized);

#endif
