/* Loading and launching kernels, with their tensor maps. */
#include "base/hash.h"
#include "base/memory.h"
#include "drivers/cuda/queue.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef struct kernel {
    cu_module module;
    cu_function function;
    bool is_generated;
    /* Another library's stream has run it, or has captured it into a graph. Kiln cannot tell when
     * such a graph is destroyed, so a captured kernel is never unloaded. */
    atomic_bool ran_elsewhere, is_captured;
} kernel;

static int load_kernel(const kiln_cuda_queue *queue, const void *binary, const char *entry,
                       kernel *out) {
    int result = kiln_cuda.cuModuleLoadData(&out->module, binary);
    if (result != 0) return result;
    int fixed_bytes = 0;
    result = kiln_cuda.cuModuleGetFunction(&out->function, out->module, entry);
    if (result == 0)
        result =
            kiln_cuda.cuFuncGetAttribute(&fixed_bytes, KILN_CU_STATIC_SHARED_BYTES, out->function);
    /* Without this opt-in, a launch is limited to 48 KB of shared memory. */
    if (result == 0)
        result = kiln_cuda.cuFuncSetAttribute(out->function, KILN_CU_DYNAMIC_SHARED_LIMIT,
                                              queue->shared_bytes - fixed_bytes);
    if (result != 0) kiln_cuda.cuModuleUnload(out->module);
    return result;
}

kiln_status kiln_cuda_load(kiln_queue *handle, const kiln_text *binary,
                           const kiln_prototype *prototype, kiln_text *native,
                           kiln_function **function) {
    (void)native;
    kiln_cuda_queue *queue = kiln_as_cuda(handle);
    cu_context previous;
    KILN_TRY(kiln_cuda_enter(queue, &previous));
    kernel *loaded = kiln_allocate(1, sizeof *loaded);
    if (!loaded) return kiln_cuda_leave(queue, previous, KILN_E_NOMEM);
    loaded->is_generated = !prototype->entry;
    int result = load_kernel(queue, binary->chars, kiln_prototype_entry(prototype), loaded);
    if (result == 0)
        *function = (kiln_function *)loaded;
    else
        free(loaded);
    return kiln_cuda_leave(queue, previous, kiln_cuda_check(result, "load a kernel"));
}

/* In relaxed mode, waiting for our own stream does not invalidate another library's capture. */
static void unload_when_idle(const kiln_cuda_queue *queue, const kernel *loaded) {
    int mode = KILN_CU_RELAXED_CAPTURE;
    kiln_cuda.cuThreadExchangeStreamCaptureMode(&mode);
    kiln_cuda.cuStreamSynchronize(queue->stream);
    if (!loaded->ran_elsewhere || kiln_cuda.cuCtxSynchronize() == 0)
        kiln_cuda.cuModuleUnload(loaded->module);
    kiln_cuda.cuThreadExchangeStreamCaptureMode(&mode);
}

void kiln_cuda_unload(kiln_queue *handle, kiln_function *function) {
    kiln_cuda_queue *queue = kiln_as_cuda(handle);
    const kernel *loaded = (kernel *)function;
    cu_context previous;
    if (!loaded->is_captured && kiln_cuda_enter_quietly(queue, &previous)) {
        unload_when_idle(queue, loaded);
        kiln_cuda_leave(queue, previous, KILN_OK);
    }
    free(function);
}

bool kiln_cuda_waits_for_prior_grid(const kiln_cuda_queue *queue, const kiln_function *function) {
    return function && queue->has_programmatic_launch && ((const kernel *)function)->is_generated;
}

static int encode_map(const kiln_tensor_map *map, cu_tensor_map *encoded) {
    static const int types[] = {[1] = KILN_CU_MAP_8_BITS,
                                [2] = KILN_CU_MAP_16_BITS,
                                [4] = KILN_CU_MAP_32_BITS,
                                [8] = KILN_CU_MAP_64_BITS};
    static const int swizzles[] = {[0] = KILN_CU_NO_SWIZZLE,
                                   [1] = KILN_CU_SWIZZLE_32,
                                   [2] = KILN_CU_SWIZZLE_64,
                                   [4] = KILN_CU_SWIZZLE_128};
    int type = map->rounds_to_tf32 ? KILN_CU_MAP_TF32 : types[kiln_dtype_size(map->dtype)];
    int swizzle = swizzles[map->swizzle_bytes / 32];
    void *address = (void *)(uintptr_t)map->address;
    if (map->steps[0])
        return kiln_cuda.cuTensorMapEncodeIm2col(
            encoded, type, (uint32_t)map->rank, address, map->sizes, map->stride_bytes + 1,
            map->lower, map->upper, map->box[0], map->box[1],
            (uint32_t[]){1, (uint32_t)map->steps[0], (uint32_t)map->steps[1], 1},
            KILN_CU_NO_INTERLEAVE, swizzle, KILN_CU_PROMOTE_128, KILN_CU_FILL_WITH_ZERO);
    return kiln_cuda.cuTensorMapEncodeTiled(
        encoded, type, (uint32_t)map->rank, address, map->sizes, map->stride_bytes + 1, map->box,
        (uint32_t[KILN_TENSOR_MAP_RANK]){1, 1, 1, 1, 1}, KILN_CU_NO_INTERLEAVE, swizzle,
        KILN_CU_PROMOTE_128, KILN_CU_FILL_WITH_ZERO);
}

/* A loop launches on the same few buffers again and again, so recent tensor maps are cached. */
static int find_map(kiln_cuda_queue *queue, const kiln_tensor_map *map, cu_tensor_map *encoded) {
    kiln_hash hash = {0};
    kiln_hash_word(&hash, map->address + map->box[1]);
    size_t slot = hash.low % KILN_CUDA_CACHED_MAPS;
    int result = 0;
    pthread_mutex_lock(&queue->maps_lock);
    if (memcmp(&queue->maps[slot].map, map, sizeof *map) == 0) {
        memcpy(encoded, queue->maps[slot].encoded, sizeof *encoded);
    } else if ((result = encode_map(map, encoded)) == 0) {
        queue->maps[slot].map = *map;
        memcpy(queue->maps[slot].encoded, encoded, sizeof *encoded);
    }
    pthread_mutex_unlock(&queue->maps_lock);
    return result;
}

kiln_status kiln_cuda_prepare_call(kiln_cuda_queue *queue, const kiln_function *function,
                                   const kiln_launch *launch, kiln_cuda_call *call) {
    static const int64_t grid_limits[3] = {INT32_MAX, 65535, 65535};
    call->node = (cu_kernel_node){.function = ((const kernel *)function)->function,
                                  .shared_bytes = (unsigned)launch->scratch_bytes,
                                  .params = call->params};
    for (int axis = 0; axis < 3; axis++) {
        if (launch->grid[axis] > grid_limits[axis])
            return kiln_fail(KILN_E_LIMIT,
                             "cuda: %" PRId64 " work groups along axis %d; the limit is %" PRId64,
                             launch->grid[axis], axis, grid_limits[axis]);
        call->node.grid[axis] = (unsigned)launch->grid[axis];
        call->node.block[axis] = (unsigned)launch->threads[axis];
    }
    /* Hosts are little-endian, so a narrow parameter starts where its word does. */
    for (int i = 0; i < launch->word_count; i++) call->params[i] = (void *)&launch->words[i];
    for (int i = 0; i < launch->map_count; i++) {
        KILN_TRY(kiln_cuda_check(find_map(queue, &launch->maps[i], &call->maps[i]),
                                 "describe an array to the copy engine"));
        call->params[launch->word_count + i] = &call->maps[i];
    }
    return KILN_OK;
}

static kiln_status launch_kernel(kiln_cuda_queue *queue, const kiln_function *function,
                                 const kiln_launch *launch) {
    kiln_cuda_call call;
    KILN_TRY(kiln_cuda_prepare_call(queue, function, launch, &call));
    const cu_kernel_node *node = &call.node;
    int result = kiln_cuda.cuLaunchKernel(
        node->function, node->grid[0], node->grid[1], node->grid[2], node->block[0], node->block[1],
        node->block[2], node->shared_bytes,
        launch->stream ? (cu_stream)launch->stream : queue->stream, node->params, NULL);
    return kiln_cuda_check(result, "launch a kernel");
}

static void note_foreign_launch(kernel *loaded, cu_stream stream) {
    int capture = 0;
    kiln_cuda.cuStreamIsCapturing(stream, &capture);
    if (capture) loaded->is_captured = true;
    if (!loaded->ran_elsewhere) loaded->ran_elsewhere = true;
}

kiln_status kiln_cuda_launch(kiln_queue *handle, kiln_function *function,
                             const kiln_launch *launch) {
    kiln_cuda_queue *queue = kiln_as_cuda(handle);
    cu_context previous;
    KILN_TRY(kiln_cuda_enter(queue, &previous));
    if (launch->stream) note_foreign_launch((kernel *)function, (cu_stream)launch->stream);
    return kiln_cuda_leave(queue, previous, launch_kernel(queue, function, launch));
}
