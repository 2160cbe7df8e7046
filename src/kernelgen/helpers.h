/* Rewriting an expression for the helper kernels that a plan or a tiling asks for. */
#ifndef KILN_KERNELGEN_HELPERS_H
#define KILN_KERNELGEN_HELPERS_H

#include "kernelgen/emit.h"
#include "kernelgen/kernels.h"

typedef struct kiln_emission {
    kiln_program *program;
    kiln_sizing sizing;
    /* The program is thrown away, and only shows the form what the numbers of the witness were. */
    bool is_rehearsal;
} kiln_emission;

/* The kernel, with a copy of each factor that the tiling packs, and the end of a sum that it
 * splits. */
kiln_status kiln_emit_with_helpers(const kiln_emission *emission, const kiln_plan *plan,
                                   const kiln_tiling *tiling);
/* The two reductions of a plan that has a short run. */
kiln_status kiln_emit_in_two_stages(const kiln_emission *emission, const kiln_plan *plan,
                                    const kiln_kernel_request *request);

/* For an expression whose slots are of no program yet: gives operand i the slot i of `program`,
 * which is empty, as an output if it is written and else as an input. */
kiln_status kiln_give_own_slots(kiln_program *program, kiln_device *device,
                                kiln_expression *expression);

#endif
