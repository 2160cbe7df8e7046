/* The CUDA driver's devices, memory, streams and events. */
#include "drivers/cuda/queue.h"

#include "drivers/cuda/nvrtc.h"
#include "drivers/vendor.h"

#include <stdio.h>
#include <stdlib.h>

kiln_status kiln_cuda_enter(const kiln_cuda_queue *queue, cu_context *previous) {
    *previous = NULL;
    if (kiln_cuda_forked) return kiln_cuda_start();
    /* Errors are ignored: the next call fails too, with a more useful message. */
    kiln_cuda.cuCtxGetCurrent(previous);
    if (*previous != queue->context) kiln_cuda.cuCtxSetCurrent(queue->context);
    return KILN_OK;
}

/* A thread that had no context keeps ours, which saves two calls next time. */
kiln_status kiln_cuda_leave(const kiln_cuda_queue *queue, cu_context previous, kiln_status status) {
    if (previous && previous != queue->context) kiln_cuda.cuCtxSetCurrent(previous);
    return status;
}

static kiln_status count_real_devices(int *devices) {
    KILN_TRY(kiln_cuda_start());
    KILN_TRY(kiln_cuda_check(kiln_cuda.cuDeviceGetCount(devices), "count the devices"));
    return *devices ? KILN_OK : kiln_fail(KILN_E_UNAVAILABLE, "cuda: the driver found no GPU");
}

static kiln_status count_devices(int *devices) {
    KILN_TRY(count_real_devices(devices));
    return kiln_count_virtual_devices(devices);
}

static int attribute(int device, int which) {
    int value = 0;
    kiln_cuda.cuDeviceGetAttribute(&value, which, device);
    return value;
}

static int architecture_of(int device) {
    return attribute(device, KILN_CU_MAJOR) * 10 + attribute(device, KILN_CU_MINOR);
}

static kiln_status read_target(int device, kiln_target *target) {
    /* Before Volta a kernel cannot opt in to more than this, and a driver may report 0. */
    enum { DEFAULT_SHARED_BYTES = 48 << 10 };
    *target = (kiln_target){.language = KILN_LANGUAGE_CUDA,
                            .processors = attribute(device, KILN_CU_PROCESSORS),
                            .l1_bytes = (size_t)attribute(device, KILN_CU_L1_BYTES),
                            .l2_bytes = (size_t)attribute(device, KILN_CU_L2_BYTES),
                            .architecture = architecture_of(device),
                            .warp_size = attribute(device, KILN_CU_WARP_SIZE),
                            .max_threads = attribute(device, KILN_CU_MAX_THREADS),
                            .shared_bytes = (size_t)kiln_most(
                                attribute(device, KILN_CU_SHARED_BYTES), DEFAULT_SHARED_BYTES)};
    size_t memory = 0;
    KILN_TRY(kiln_cuda_check(kiln_cuda.cuDeviceTotalMem_v2(&memory, device), "measure the memory"));
    target->memory_bytes = memory;
    KILN_TRY(kiln_nvrtc_fit_target(target));
    /* Code for sm_90a runs on sm_90 alone, even as PTX. */
    bool is_hopper = target->architecture == 90 && !target->uses_ptx;
    target->matrix_units =
        (target->architecture >= 80 ? KILN_MATRIX_MMA : 0) | (is_hopper ? KILN_MATRIX_WGMMA : 0);
    return KILN_OK;
}

/* KILN_CUDA_ARCH limits a GPU to the features of an older one. Code is still compiled for the real
 * architecture. */
static kiln_status limit_target(kiln_target *target) {
    const char *setting = getenv("KILN_CUDA_ARCH");
    if (!setting || !*setting) return KILN_OK;
    kiln_target older;
    if (kiln_target_named(setting, &older) != KILN_OK || older.language != KILN_LANGUAGE_CUDA)
        return kiln_fail(KILN_E_ARGUMENT, "KILN_CUDA_ARCH must be such as sm_80, not \"%s\"",
                         setting);
    target->matrix_units &= older.matrix_units;
    if (older.shared_bytes < target->shared_bytes) target->shared_bytes = older.shared_bytes;
    return KILN_OK;
}

static void describe(int device, const kiln_target *target, kiln_short_text *description) {
    char name[128] = "NVIDIA GPU";
    kiln_cuda.cuDeviceGetName(name, sizeof name, device);
    const char *units = target->matrix_units & KILN_MATRIX_WGMMA ? "wgmma and TMA"
                        : target->matrix_units & KILN_MATRIX_MMA ? "mma.sync"
                                                                 : "no tensor cores";
    char ptx[48] = "";
    if (target->uses_ptx)
        snprintf(ptx, sizeof ptx, " from PTX for compute_%d", target->architecture);
    snprintf(description->chars, sizeof description->chars, "%s, sm_%d%s, %d multiprocessors, %s",
             name, architecture_of(device), ptx, target->processors, units);
}

static kiln_status start_queue(int device, const kiln_target *target, kiln_cuda_queue *queue) {
    KILN_TRY(kiln_cuda_check(kiln_cuda.cuDevicePrimaryCtxRetain(&queue->context, device),
                             "open the device"));
    queue->shared_bytes = (int)target->shared_bytes;
    queue->has_programmatic_launch =
        target->architecture >= 90 && kiln_cuda.cuGraphAddDependencies_v2;
    queue->maps_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    cu_context previous;
    KILN_TRY(kiln_cuda_enter(queue, &previous));
    int result = kiln_cuda.cuStreamCreate(&queue->stream, KILN_CU_NON_BLOCKING);
    return kiln_cuda_leave(queue, previous, kiln_cuda_check(result, "create a stream"));
}

static kiln_status open_device(int index, kiln_queue **handle, kiln_target *target,
                               kiln_short_text *description) {
    int real, device;
    KILN_TRY(count_real_devices(&real));
    KILN_TRY(kiln_cuda_check(kiln_cuda.cuDeviceGet(&device, index % real), "find the device"));
    KILN_TRY(read_target(device, target));
    KILN_TRY(limit_target(target));
    kiln_target_set_cuda_limits(target);
    describe(device, target, description);
    kiln_cuda_queue *queue = kiln_allocate(1, sizeof *queue);
    if (!queue) return KILN_E_NOMEM;
    kiln_status status = start_queue(device, target, queue);
    if (status == KILN_OK)
        *handle = (kiln_queue *)queue;
    else
        free(queue);
    return status;
}

static kiln_status allocate(kiln_queue *handle, size_t bytes, uint64_t *address) {
    kiln_cuda_queue *queue = kiln_as_cuda(handle);
    cu_context previous;
    KILN_TRY(kiln_cuda_enter(queue, &previous));
    cu_address allocated = 0;
    int result = kiln_cuda.cuMemAlloc_v2(&allocated, bytes ? bytes : 1);
    *address = allocated;
    /* CUDA reports a huge size as an invalid value, not as out of memory. */
    kiln_status status =
        result == KILN_CU_OUT_OF_MEMORY || result == KILN_CU_INVALID_VALUE
            ? kiln_fail(KILN_E_NOMEM, "cuda: out of device memory for %zu bytes", bytes)
            : kiln_cuda_check(result, "allocate memory");
    return kiln_cuda_leave(queue, previous, status);
}

static void free_memory(kiln_queue *handle, uint64_t address, size_t bytes) {
    (void)bytes;
    kiln_cuda_queue *queue = kiln_as_cuda(handle);
    cu_context previous;
    if (!kiln_cuda_enter_quietly(queue, &previous)) return;
    kiln_cuda.cuStreamSynchronize(queue->stream);
    kiln_cuda.cuMemFree_v2(address);
    kiln_cuda_leave(queue, previous, KILN_OK);
}

static cu_copy_end end_of(uint64_t address, bool on_host, size_t pitch, size_t rows) {
    return (cu_copy_end){.memory_type = on_host ? KILN_CU_HOST_MEMORY : KILN_CU_UNIFIED_MEMORY,
                         on_host ? (void *)address : NULL,
                         on_host ? 0 : address,
                         .pitch = pitch,
                         rows};
}

static int queue_rows(const kiln_transfer *rows, cu_stream stream) {
    cu_copy_node copy = {
        end_of(rows->from, rows->direction == KILN_HOST_TO_DEVICE, rows->from_pitch, rows->rows),
        end_of(rows->to, rows->direction == KILN_DEVICE_TO_HOST, rows->to_pitch, rows->rows),
        rows->bytes, rows->rows, 1};
    int result = kiln_cuda.cuMemcpy3DAsync_v2(&copy, stream);
    return result || rows->direction == KILN_DEVICE_TO_DEVICE
               ? result
               : kiln_cuda.cuStreamSynchronize(stream);
}

static int queue_copy(const kiln_transfer *transfer, cu_stream stream) {
    if (transfer->rows > 1) return queue_rows(transfer, stream);
    uint64_t to = transfer->to, from = transfer->from;
    if (transfer->direction == KILN_DEVICE_TO_DEVICE)
        return kiln_cuda.cuMemcpyDtoDAsync_v2(to, from, transfer->bytes, stream);
    if (transfer->direction == KILN_DEVICE_TO_HOST) {
        int result =
            kiln_cuda.cuMemcpyDtoHAsync_v2((void *)(uintptr_t)to, from, transfer->bytes, stream);
        return result ? result : kiln_cuda.cuStreamSynchronize(stream);
    }
    int result =
        kiln_cuda.cuMemcpyHtoDAsync_v2(to, (const void *)(uintptr_t)from, transfer->bytes, stream);
    /* CUDA has staged pageable memory by now, but reads pinned memory later. Unlike
     * cuPointerGetAttribute(), this call does not fail on pageable memory. */
    unsigned type = 0;
    bool is_pageable = kiln_cuda.cuPointerGetAttributes(1, &(int){KILN_CU_MEMORY_TYPE},
                                                        &(void *){&type}, from) == 0 &&
                       !type;
    return result || is_pageable ? result : kiln_cuda.cuStreamSynchronize(stream);
}

static kiln_status copy(kiln_queue *handle, const kiln_transfer *transfer) {
    kiln_cuda_queue *queue = kiln_as_cuda(handle);
    cu_context previous;
    KILN_TRY(kiln_cuda_enter(queue, &previous));
    cu_stream stream = transfer->stream ? (cu_stream)transfer->stream : queue->stream;
    int result = transfer->bytes ? queue_copy(transfer, stream) : 0;
    return kiln_cuda_leave(queue, previous, kiln_cuda_check(result, "copy memory"));
}

static kiln_status wait_for_queue(kiln_queue *handle) {
    kiln_cuda_queue *queue = kiln_as_cuda(handle);
    cu_context previous;
    KILN_TRY(kiln_cuda_enter(queue, &previous));
    int result = kiln_cuda.cuStreamSynchronize(queue->stream);
    return kiln_cuda_leave(queue, previous, kiln_cuda_check(result, "finish the queued work"));
}

static int record_event(cu_stream stream, unsigned flags, cu_event *recorded) {
    int result = kiln_cuda.cuEventCreate(recorded, flags);
    if (result != 0) return result;
    result = kiln_cuda.cuEventRecord(*recorded, stream);
    if (result != 0) kiln_cuda.cuEventDestroy_v2(*recorded);
    return result;
}

static kiln_status record_timestamp(kiln_queue *handle, kiln_event **event) {
    kiln_cuda_queue *queue = kiln_as_cuda(handle);
    cu_context previous;
    KILN_TRY(kiln_cuda_enter(queue, &previous));
    cu_event recorded;
    int result = record_event(queue->stream, 0, &recorded);
    if (result == 0) *event = (kiln_event *)recorded;
    return kiln_cuda_leave(queue, previous, kiln_cuda_check(result, "record an event"));
}

static kiln_status elapsed(kiln_queue *handle, kiln_event *start, kiln_event *end,
                           double *seconds) {
    kiln_cuda_queue *queue = kiln_as_cuda(handle);
    cu_context previous;
    KILN_TRY(kiln_cuda_enter(queue, &previous));
    float milliseconds = 0;
    int result = kiln_cuda.cuEventSynchronize((cu_event)end);
    if (result == 0)
        result = kiln_cuda.cuEventElapsedTime(&milliseconds, (cu_event)start, (cu_event)end);
    *seconds = milliseconds * 1e-3;
    return kiln_cuda_leave(queue, previous, kiln_cuda_check(result, "time the queued work"));
}

static void free_event(kiln_queue *handle, kiln_event *event) {
    kiln_cuda_queue *queue = kiln_as_cuda(handle);
    cu_context previous;
    if (!kiln_cuda_enter_quietly(queue, &previous)) return;
    kiln_cuda.cuEventDestroy_v2((cu_event)event);
    kiln_cuda_leave(queue, previous, KILN_OK);
}

static uint64_t native_stream(kiln_queue *handle) {
    return (uintptr_t)kiln_as_cuda(handle)->stream;
}

static kiln_status order_streams(kiln_queue *handle, uint64_t earlier, uint64_t later) {
    kiln_cuda_queue *queue = kiln_as_cuda(handle);
    if (earlier == later) return KILN_OK;
    cu_context previous;
    KILN_TRY(kiln_cuda_enter(queue, &previous));
    cu_event recorded;
    int result = record_event((cu_stream)earlier, KILN_CU_UNTIMED, &recorded);
    if (result == 0) {
        result = kiln_cuda.cuStreamWaitEvent((cu_stream)later, recorded, 0);
        kiln_cuda.cuEventDestroy_v2(recorded);
    }
    return kiln_cuda_leave(queue, previous, kiln_cuda_check(result, "order two streams"));
}

static kiln_status make_stream_wait(kiln_queue *handle, uint64_t stream) {
    return order_streams(handle, native_stream(handle), stream);
}

static kiln_status wait_for_stream(kiln_queue *handle, uint64_t stream) {
    return order_streams(handle, stream, native_stream(handle));
}

static bool is_capturing(kiln_queue *handle, uint64_t stream) {
    kiln_cuda_queue *queue = kiln_as_cuda(handle);
    cu_context previous;
    int capture = 0;
    if (!kiln_cuda_enter_quietly(queue, &previous)) return false;
    kiln_cuda.cuStreamIsCapturing((cu_stream)stream, &capture);
    kiln_cuda_leave(queue, previous, KILN_OK);
    return capture;
}

/* The copy first waits for the peer's queue, which may still be using the destination. Where the
 * hardware does not allow peer access, CUDA takes the copy through the host. */
static kiln_status copy_to_peer(kiln_queue *handle, kiln_queue *peer,
                                const kiln_transfer *transfer) {
    kiln_cuda_queue *queue = kiln_as_cuda(handle);
    cu_context previous, theirs = kiln_as_cuda(peer)->context;
    KILN_TRY(kiln_cuda_enter(queue, &previous));
    if (theirs != queue->context) kiln_cuda.cuCtxEnablePeerAccess(theirs, 0);
    kiln_cuda_leave(queue, previous, KILN_OK);
    KILN_TRY(make_stream_wait(peer, native_stream(handle)));
    KILN_TRY(copy(handle, transfer));
    return make_stream_wait(handle, native_stream(peer));
}

const kiln_driver kiln_driver_cuda = {
    .name = "cuda",
    .copies_rows = true,
    .count = count_devices,
    .open = open_device,
    .page_bytes = 2 << 20,
    .allocate = allocate,
    .free = free_memory,
    .identify = kiln_cuda_identify,
    .compile = kiln_cuda_compile,
    .load = kiln_cuda_load,
    .unload = kiln_cuda_unload,
    .copy = copy,
    .launch = kiln_cuda_launch,
    .wait = wait_for_queue,
    .record_event = record_timestamp,
    .elapsed = elapsed,
    .free_event = free_event,
    .record = kiln_cuda_record,
    .update_recording = kiln_cuda_update_recording,
    .replay = kiln_cuda_replay,
    .free_recording = kiln_cuda_free_recording,
    .stream = native_stream,
    .make_stream_wait = make_stream_wait,
    .wait_for_stream = wait_for_stream,
    .is_capturing = is_capturing,
    .replay_on = kiln_cuda_replay_on,
    .copy_to_peer = copy_to_peer,
};
