/* From tile IR to source text, and from a kernel's arguments to a driver's launch. */
#ifndef KILN_CODEGEN_CODEGEN_H
#define KILN_CODEGEN_CODEGEN_H

#include "base/target.h"
#include "base/text.h"
#include "ir/ir.h"

/* The parts of the CPU prelude that a kernel needs. All fields but `lanes` are bit sets. */
typedef struct kiln_cpu_needs {
    int word_bytes; /* a vector of such elements fills a register */
    unsigned parts, scattered_types, transposed_types;
} kiln_cpu_needs;

typedef struct kiln_lowered {
    kiln_text source;     /* whole, with its prelude */
    size_t prelude_bytes; /* in C and CUDA */
    kiln_cpu_needs needs;
    size_t scratch_bytes; /* per thread on a CPU, shared memory on a GPU */
    kiln_prototype prototype;
    /* What else a GPU launch needs. It lives in the IR's arena, and may refer to its expressions.
     */
    const struct kiln_gpu_launcher *gpu;
} kiln_lowered;

/* Both take IR that has been through the passes, and may add expressions to it. A tile that is too
 * large for the target gives KILN_E_LIMIT, saying what it needs and what there is. */
kiln_status kiln_lower_cpu(kiln_ir *ir, const kiln_target *target, kiln_lowered *out);
kiln_status kiln_lower_gpu(kiln_ir *ir, const kiln_target *target, kiln_lowered *out);

void kiln_cpu_print_prelude(const kiln_target *target, kiln_cpu_needs needs, kiln_text *out);

/* `launch` arrives with one word per parameter and the grid of instances, none of it empty. This
 * makes it a GPU's: work groups, further words and tensor maps. */
kiln_status kiln_complete_gpu_launch(const kiln_ir *ir, const kiln_lowered *lowered,
                                     kiln_launch *launch);

#endif
