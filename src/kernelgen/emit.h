/* From a plan and a tiling to a kernel in the tile IR, and the step that launches it. */
#ifndef KILN_KERNELGEN_EMIT_H
#define KILN_KERNELGEN_EMIT_H

#include "kernelgen/history.h"
#include "runtime/program.h"

/* Which of a kernel's sizes and strides are written into it. With neither field set, they are
 * arguments where that costs little. */
typedef struct kiln_sizing {
    bool is_fixed;   /* all of them */
    kiln_form *form; /* those that have not varied, if the plan is general */
} kiln_sizing;

/* Appends the step. */
kiln_status kiln_emit_kernel(kiln_program *program, const kiln_plan *plan,
                             const kiln_tiling *tiling, kiln_sizing sizing);

/* The u64 buffer of a scan that looks back starts as zeros. It has a header, and then for each
 * split and each line the words of a total. */
enum { KILN_SCAN_HEADER_WORDS = 16 };
static inline int kiln_scan_words(kiln_dtype dtype) { return kiln_dtype_size(dtype) > 4 ? 2 : 1; }

#endif
