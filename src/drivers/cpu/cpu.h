/* The parts of the CPU driver. */
#ifndef KILN_DRIVERS_CPU_CPU_H
#define KILN_DRIVERS_CPU_CPU_H

#include "drivers/driver.h"
#include "drivers/tools.h"

/* Host memory, which the interpreter's device uses too. */
kiln_status kiln_cpu_allocate(kiln_queue *queue, size_t bytes, uint64_t *address);
void kiln_cpu_free(kiln_queue *queue, uint64_t address, size_t bytes);
kiln_status kiln_cpu_copy(kiln_queue *queue, const kiln_transfer *transfer);
kiln_status kiln_cpu_wait(kiln_queue *queue);

/* KILN_E_UNAVAILABLE if there is no C compiler. */
kiln_status kiln_cpu_identify(const kiln_target *target, kiln_text *identity);
kiln_status kiln_cpu_compile(const kiln_target *target, const char *source, kiln_text *binary);

enum { KILN_CPU_MAX_OPEN_KERNELS = 4096 };
kiln_status kiln_cpu_load_kernel(kiln_queue *queue, const kiln_text *binary,
                                 const kiln_prototype *prototype, kiln_text *native,
                                 kiln_function **out);
void kiln_cpu_unload_kernel(kiln_queue *queue, kiln_function *function);
/* The entry point, or NULL on failure. It stays mapped until kiln_cpu_unpin(), which must be called
 * even after a failure. */
kiln_cpu_entry kiln_cpu_pin(kiln_function *function);
void kiln_cpu_unpin(kiln_function *function);

/* dlopen() for a shared object in memory. NULL on failure. */
void *kiln_cpu_open_library(const void *binary, size_t bytes);

#endif
