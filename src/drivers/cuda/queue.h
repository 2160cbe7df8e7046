/* What the files of the CUDA driver share. driver.h has the contracts of its entries. */
#ifndef KILN_DRIVERS_CUDA_QUEUE_H
#define KILN_DRIVERS_CUDA_QUEUE_H

#include "base/error.h"
#include "drivers/cuda/libraries.h"
#include "drivers/driver.h"

#include <pthread.h>

enum { KILN_CUDA_CACHED_MAPS = 64 };

typedef struct kiln_cuda_queue {
    cu_context context; /* the device's primary one, which other libraries use too */
    cu_stream stream;
    int shared_bytes;
    bool has_programmatic_launch;

    pthread_mutex_t maps_lock;
    struct {
        kiln_tensor_map map;
        unsigned char encoded[sizeof(cu_tensor_map)];
    } maps[KILN_CUDA_CACHED_MAPS];
} kiln_cuda_queue;

static inline kiln_cuda_queue *kiln_as_cuda(kiln_queue *queue) { return (kiln_cuda_queue *)queue; }

/* Calls to CUDA go between these two, which make our context current and then restore the thread's.
 * Entering fails after a fork. */
kiln_status kiln_cuda_enter(const kiln_cuda_queue *queue, cu_context *previous);
/* Returns `status`. */
kiln_status kiln_cuda_leave(const kiln_cuda_queue *queue, cu_context previous, kiln_status status);
/* For entries that free something, which must not overwrite the thread's last error. */
static inline bool kiln_cuda_enter_quietly(const kiln_cuda_queue *queue, cu_context *previous) {
    return !kiln_cuda_forked && kiln_cuda_enter(queue, previous) == KILN_OK;
}

/* The arguments of cuLaunchKernel() or of a kernel node. It points into itself and into the
 * kiln_launch. */
typedef struct kiln_cuda_call {
    cu_tensor_map maps[KILN_MAX_TENSOR_MAPS];
    void *params[KILN_MAX_WORDS + KILN_MAX_TENSOR_MAPS];
    cu_kernel_node node;
} kiln_cuda_call;

kiln_status kiln_cuda_prepare_call(kiln_cuda_queue *queue, const kiln_function *function,
                                   const kiln_launch *launch, kiln_cuda_call *call);

/* compiler.c */
kiln_status kiln_cuda_identify(const kiln_target *target, kiln_text *identity);
kiln_status kiln_cuda_compile(const kiln_target *target, const char *source, kiln_text *binary);

/* kernels.c */
kiln_status kiln_cuda_load(kiln_queue *queue, const kiln_text *binary,
                           const kiln_prototype *prototype, kiln_text *native,
                           kiln_function **function);
void kiln_cuda_unload(kiln_queue *queue, kiln_function *function);
kiln_status kiln_cuda_launch(kiln_queue *queue, kiln_function *function, const kiln_launch *launch);
/* Whether the kernel begins with kiln_await_prior_grid(), and so allows a programmatic dependent
 * launch. Accepts NULL. */
bool kiln_cuda_waits_for_prior_grid(const kiln_cuda_queue *queue, const kiln_function *function);

/* graphs.c */
kiln_status kiln_cuda_record(kiln_queue *queue, const kiln_command *commands, size_t count,
                             kiln_recording **recording);
kiln_status kiln_cuda_update_recording(kiln_queue *queue, kiln_recording *recording,
                                       size_t position, const kiln_command *command);
kiln_status kiln_cuda_replay(kiln_queue *queue, kiln_recording *recording);
kiln_status kiln_cuda_replay_on(kiln_queue *queue, kiln_recording *recording, uint64_t stream);
void kiln_cuda_free_recording(kiln_queue *queue, kiln_recording *recording);

#endif
