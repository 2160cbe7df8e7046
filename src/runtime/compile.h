/* From IR to source text and machine code, for a target that need not be present. */
#ifndef KILN_RUNTIME_COMPILE_H
#define KILN_RUNTIME_COMPILE_H

#include <kiln/kernel.h>

#include "codegen/codegen.h"
#include "runtime/device.h"

/* Appends one stage of a kernel to `out`: the IR after the passes, the source, or the binary.
 * `target` is a name that kiln_target_named() knows. */
kiln_status kiln_emit_stage(const kiln_ir *ir, const char *target, kiln_emit stage, kiln_text *out);

/* Runs the passes over `ir` and lowers it. The caller frees out->source, even on failure. */
kiln_status kiln_lower(kiln_ir *ir, const kiln_target *target, kiln_lowered *out);
/* Fills an empty `binary` from the kernel cache, or else from the target's compiler. */
kiln_status kiln_compile_source(const kiln_target *target, const char *name, const char *source,
                                kiln_text *binary);
/* Whether a kernel that failed to compile with this status is to be interpreted, because a CPU has
 * no compiler. The first time, it warns. */
bool kiln_falls_back_on_interpreter(const kiln_device *device, kiln_status status);

/* A hash of the binary and of every load option that affects the kernel. */
kiln_hash kiln_binary_hash(const kiln_text *binary, const kiln_prototype *prototype);
/* Where the driver compiles as it loads, its native binary is cached on disk too. */
kiln_status kiln_load_binary(kiln_device *device, const kiln_text *binary,
                             const kiln_prototype *prototype, kiln_function **function);

/* fragments.c: sets `has_known_fragments` of a device that has just been opened. */
kiln_status kiln_probe_fragments(kiln_device *device);

#endif
