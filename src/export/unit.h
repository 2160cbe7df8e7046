/* One source file of kernels for a CPU or for CUDA. In either, the code after them can use the same
 * macros: CHECK_CPU(), LAUNCH(number, x, y, z, words...), COPY(to, from, bytes) and
 * REQUIRE(address), within a function whose last parameters are CONTEXT. The templates define them.
 */
#ifndef KILN_EXPORT_UNIT_H
#define KILN_EXPORT_UNIT_H

#include "codegen/printer.h"
#include "runtime/compile.h"

/* What x86 CPUs add to an instruction set, each with those before it. These need no compiler
 * option, so kernels with and without them share a file, and the code that launches them checks. */
typedef enum kiln_extensions {
    KILN_NO_EXTENSIONS,
    KILN_WITH_VNNI,
    KILN_WITH_BF16,
    KILN_EXTENSIONS_COUNT
} kiln_extensions;

static inline kiln_target kiln_with_extensions(kiln_target target, kiln_extensions extensions) {
    if (target.language != KILN_LANGUAGE_C) return target;
    target.has_dot_products = extensions >= KILN_WITH_VNNI;
    target.has_bf16_products = extensions >= KILN_WITH_BF16;
    target.has_amx = false;
    return target;
}

typedef struct kiln_unit_kernel {
    kiln_hash hash;
    kiln_ir *ir;
    kiln_lowered lowered;
    unsigned serves; /* the set of kiln_extensions under which it lowers to this */
} kiln_unit_kernel;

/* Initialise it with its target, and the rest zero. */
typedef struct kiln_unit {
    kiln_target target;
    kiln_extensions extensions; /* that the next kernel may use */
    bool has_threads;           /* a CPU's CONTEXT is a kiln_threads, and not a part of the grid */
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
