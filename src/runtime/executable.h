/* A kernel for one device, from IR to launch. */
#ifndef KILN_RUNTIME_EXECUTABLE_H
#define KILN_RUNTIME_EXECUTABLE_H

#include "ir/ir.h"
#include "runtime/buffer.h"
#include "runtime/note.h"

/* Reference-counted, with at most one for each device and IR hash. Programs, CALL nodes, tile
 * kernels and shaders hold the references. One that loses its last reference is idle: it stays
 * loaded, in a least-recently-used set of at most kiln_kernel_limit(). */
typedef struct kiln_executable kiln_executable;

/* A new reference. Takes over `ir`, also on failure, and reports its builder's status. Compiles
 * nothing. */
kiln_executable *kiln_executable_get(kiln_device *device, kiln_ir *ir);
/* The same for a user's own shader, which is loaded at once. Its IR has only parameters. */
kiln_executable *kiln_executable_of_binary(kiln_device *device, kiln_ir *parameters,
                                           const kiln_text *binary,
                                           const kiln_prototype *prototype);
/* Both accept NULL. A release may unload a kernel, which waits for its device, so hold no
 * kiln_lock. Work that is already queued needs no reference. */
kiln_executable *kiln_executable_retain(kiln_executable *executable);
void kiln_executable_release(kiln_executable *executable);

/* $KILN_KEPT_KERNELS: the most executables that may be idle, and that cached programs may hold. */
size_t kiln_kernel_limit(void);
/* Adds `change` to the number of references that a cache of programs holds. */
void kiln_executable_count_cached(kiln_executable *executable, int change);

/* Process-wide. Idle and cached executables are among those that exist. */
typedef struct kiln_executable_counts {
    atomic_size_t existing, idle, cached;
    atomic_size_t loads; /* so far */
} kiln_executable_counts;

extern kiln_executable_counts kiln_executables;

bool kiln_executable_is_shader(const kiln_executable *executable);
const kiln_ir *kiln_executable_ir(const kiln_executable *executable);
/* Its name in NVIDIA's and OpenCL's tools: that of its IR, and some of its hash. */
kiln_short_text kiln_executable_symbol(const kiln_executable *executable);
/* Appends the source that its device compiles. An interpreter's and a user's shader have none. */
kiln_status kiln_executable_source(const kiln_executable *executable, kiln_text *source);
/* The parameters, in the order that a launch gives them. */
const kiln_param *kiln_executable_params(const kiln_executable *executable, int *count);

/* Lowers and loads those that need it, through the disk cache, compiling in parallel. */
kiln_status kiln_executables_prepare(kiln_executable *const *executables, size_t count);

typedef union kiln_argument {
    kiln_buffer *buffer;
    kiln_bits scalar;
} kiln_argument;

/* The useful work of one launch, for counters and reports. */
typedef struct kiln_work {
    uint64_t flops, bytes;
    bool may_stop;         /* an interrupt may stop it midway, since it is safe to run again */
    uint64_t stream;       /* as in kiln_launch */
    const kiln_note *note; /* or NULL */
} kiln_work;

/* Whether it is too little to be worth waking other CPU threads. */
bool kiln_work_is_serial(kiln_work work);

/* Prepares it if need be, and queues it. An empty grid does nothing. */
kiln_status kiln_executable_launch(kiln_executable *executable, const kiln_argument *arguments,
                                   const int64_t grid[3], kiln_work work);

/* For recording a launch on a device that compiles: the driver's command, which points at
 * `launch`. The executable is prepared, and the grid is not empty. */
kiln_status kiln_executable_command(const kiln_executable *executable,
                                    const kiln_argument *arguments, const int64_t grid[3],
                                    kiln_launch *launch, kiln_command *command);

static inline bool kiln_grid_is_empty(const int64_t grid[3]) {
    return grid[0] <= 0 || grid[1] <= 0 || grid[2] <= 0;
}

#endif
