/* What executable.c shares with the table that owns the executables. */
#ifndef KILN_RUNTIME_EXECUTABLE_TABLE_H
#define KILN_RUNTIME_EXECUTABLE_TABLE_H

#include "codegen/codegen.h"
#include "runtime/executable.h"

/* What preparing adds. The interpreter needs none of it. */
typedef struct kiln_loaded_kernel {
    kiln_function *function;
    kiln_lowered lowered; /* without its source */
    kiln_ir *ir;          /* as lowered, where a launch needs it */
} kiln_loaded_kernel;

struct kiln_executable {
    kiln_device *device;
    kiln_hash hash;
    kiln_ir *ir; /* before any pass */
    kiln_loaded_kernel *_Atomic loaded;
    atomic_bool has_run;
    /* `references` moves to and from 0 only under the table's lock, which also guards the links. */
    atomic_size_t references, cached_references;
    kiln_executable *next;          /* in its bucket */
    kiln_executable *newer, *older; /* among the idle */
};

/* A reference to the executable with this device and hash, made from `ir` if there is none. Takes
 * over `ir`, also on failure. */
kiln_executable *kiln_executable_intern(kiln_device *device, kiln_ir *ir, kiln_hash hash);
/* Accepts NULL, and a kernel that failed to load. */
void kiln_unload_kernel(kiln_device *device, kiln_loaded_kernel *kernel);

#endif
