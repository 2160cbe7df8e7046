/* What the files of the OpenCL driver share. driver.h has the contracts of its entries. */
#ifndef KILN_DRIVERS_OPENCL_OPENCL_H
#define KILN_DRIVERS_OPENCL_OPENCL_H

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include "base/error.h"
#include "drivers/driver.h"
#include "drivers/vendor.h"

#include <pthread.h>

typedef struct kiln_cl_api {
#define KILN_CL_FUNCTION(name) __typeof__(name) *(name);
#include "drivers/opencl/functions.def"
#undef KILN_CL_FUNCTION
} kiln_cl_api;

extern kiln_cl_api kiln_cl;

typedef struct kiln_cl_queue {
    cl_device_id device;
    cl_context context;
    cl_command_queue commands;
    int generation;
    bool is_cpu, has_exact_divide;
    size_t max_buffer_bytes, max_image_rows;
    pthread_mutex_t lock; /* guards the blocks, and a kernel's arguments until it is queued */
    kiln_handles blocks;
} kiln_cl_queue;

static inline kiln_cl_queue *kiln_as_opencl(kiln_queue *queue) { return (kiln_cl_queue *)queue; }

/* device.c */

kiln_status kiln_cl_check(cl_int result, const char *doing);
static inline kiln_status kiln_cl_usable(const kiln_cl_queue *queue) {
    return kiln_check_not_forked("opencl", queue->generation);
}

/* memory.c */

kiln_status kiln_cl_allocate(kiln_queue *queue, size_t bytes, uint64_t *address);
void kiln_cl_free(kiln_queue *queue, uint64_t address, size_t bytes);
kiln_status kiln_cl_copy(kiln_queue *queue, const kiln_transfer *transfer);
/* The object to pass for a word of this kind, brought up to date. The lock is held. */
kiln_status kiln_cl_argument(kiln_cl_queue *queue, uint64_t address, size_t bytes,
                             kiln_word_kind kind, cl_mem *object);

/* kernels.c */

kiln_status kiln_cl_load(kiln_queue *queue, const kiln_text *source,
                         const kiln_prototype *prototype, kiln_text *native,
                         kiln_function **function);
void kiln_cl_unload(kiln_queue *queue, kiln_function *function);
kiln_status kiln_cl_launch(kiln_queue *queue, kiln_function *function, const kiln_launch *launch);
/* Builds from source, with `options` added to those that every kernel gets. */
kiln_status kiln_cl_build(const kiln_cl_queue *queue, const char *source, const char *macros,
                          const char *options, cl_program *program);

/* inspect.c */

kiln_status kiln_cl_inspect(kiln_queue *queue, const char *source, const char *macros,
                            kiln_interface *interface);

#endif
