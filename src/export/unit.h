/* One source file of kernels for a CPU or for CUDA. In either, the code after them can use the same
 * macros: CHECK_CPU(), CHECK_WEIGHTS(address, hash), LAUNCH(number, x, y, z, words...),
 * COPY(to, from, bytes) and REQUIRE(address), within a function whose last parameters are CONTEXT.
 * The templates define them. */
#ifndef KILN_EXPORT_UNIT_H
#define KILN_EXPORT_UNIT_H

#include "codegen/printer.h"
#include "runtime/compile.h"

typedef struct kiln_unit_kernel {
    kiln_hash hash;
    kiln_ir *ir;
    kiln_lowered lowered;
} kiln_unit_kernel;

/* Initialise it with its target, and the rest zero. */
typedef struct kiln_unit {
    kiln_target target;
    kiln_unit_kernel *kernels;
    size_t count, capacity;
    size_t scratch_bytes; /* that each CPU thread needs, once it has been printed */
} kiln_unit;

static inline bool kiln_unit_is_cuda(const kiln_unit *unit) {
    return unit->target.language == KILN_LANGUAGE_CUDA;
}

/* Lowers a copy of it, unless it is there already. KILN_E_LIMIT leaves the unit as it was. */
kiln_status kiln_unit_add(kiln_unit *unit, const kiln_ir *ir, int *number);
/* The kernels with all that they need, then `code`. */
kiln_status kiln_unit_print(kiln_unit *unit, const char *code, kiln_printer *out);
void kiln_unit_free(kiln_unit *unit);

/* unit_cuda.c: the kernels, each with its launcher. */
kiln_status kiln_unit_print_cuda(const kiln_unit *unit, kiln_printer *out);

#endif
