/* The driver API's functions, for one small Hopper. All work is done by the time a call returns,
 * and a kernel's fault is reported once, by the next wait. */
#include "emulator.h"

#include "base/launch.h"

#include <dlfcn.h>
#include <elf.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter) */

#define KILN_CU_FUNCTION(name, ...) int name(__VA_ARGS__);
#include "drivers/cuda/driver_functions.def"
#include "drivers/cuda/later_functions.def"

enum { NO_CONTEXT = 201, NOT_FOUND = 500, LAUNCH_FAILED = 719 };
enum { MOST_PARAMS = KILN_MAX_WORDS + KILN_MAX_TENSOR_MAPS, MOST_PARAM_BYTES = 4096 };

struct CUfunc_st {
    kernel_call call;
    const int *sizes; /* of its parameters, ending in 0 */
    unsigned shared_limit;
};

struct CUmod_st {
    struct CUfunc_st function;
    void *library;
};

struct CUevent_st {
    struct timespec time;
};

struct CUgraphNode_st {
    cu_node next;
    bool follows; /* the node before it */
    cu_copy_node copy;
    cu_kernel_node kernel;
    void *params[MOST_PARAMS];
    _Alignas(16) char values[MOST_PARAM_BYTES];
};

struct CUgraph_st {
    cu_node first, last;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char fault[512];
static bool fault_is_new;
static _Thread_local cu_context current;

static void *pointer(cu_address address) { return (void *)(uintptr_t)address; }

static int setting(const char *name, int fallback) {
    return getenv(name) ? (int)strtol(getenv(name), NULL, 10) : fallback;
}

int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) {
    return *version = setting("KILN_EMULATED_DRIVER", 13000), 0;
}
int cuDeviceGetCount(int *count) { return *count = getenv("KILN_EMULATED_SECOND_ARCH") ? 2 : 1, 0; }
int cuDeviceGet(int *device, int index) { return *device = index, 0; }
int cuDeviceGetName(char *name, int size, int device) {
    return snprintf(name, (size_t)size, "emulated GPU") < 0;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device) {
    *bytes = DEVICE_BYTES;
    return 0;
}

int cuGetErrorString(int result, const char **text) {
    *text = result == LAUNCH_FAILED           ? fault
            : result == KILN_CU_OUT_OF_MEMORY ? "out of memory"
            : result == NO_CONTEXT            ? "invalid device context"
            : result == NOT_FOUND             ? "named symbol not found"
                                              : "invalid argument";
    return 0;
}

/* Few multiprocessors make persistent kernels loop on small inputs. */
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    int architecture = setting(device ? "KILN_EMULATED_SECOND_ARCH" : "KILN_EMULATED_ARCH", 90);
    const int values[] = {[KILN_CU_MAX_THREADS] = MAX_THREADS,
                          [KILN_CU_WARP_SIZE] = WARP,
                          [KILN_CU_PROCESSORS] = setting("KILN_EMULATED_PROCESSORS", 3),
                          [KILN_CU_L2_BYTES] = 50 << 20,
                          [KILN_CU_MAJOR] = architecture / 10,
                          [KILN_CU_MINOR] = architecture % 10,
                          [KILN_CU_L1_BYTES] = SHARED_BYTES + 1024,
                          [KILN_CU_SHARED_BYTES] = architecture < 70 ? 48 << 10 : SHARED_BYTES};
    *value = values[attribute];
    return 0;
}

int cuDevicePrimaryCtxRetain(cu_context *context, int device) {
    return *context = (cu_context)&lock, 0;
}
int cuCtxGetCurrent(cu_context *context) { return *context = current, 0; }
int cuCtxSetCurrent(cu_context context) { return current = context, 0; }

int cuMemAlloc_v2(cu_address *address, size_t bytes) {
    if (!current) return NO_CONTEXT;
    pthread_mutex_lock(&lock);
    *address = (uintptr_t)allocate_device_memory(bytes);
    pthread_mutex_unlock(&lock);
    return *address ? 0 : KILN_CU_OUT_OF_MEMORY;
}

int cuMemFree_v2(cu_address address) {
    pthread_mutex_lock(&lock);
    bool freed = free_device_memory(pointer(address));
    pthread_mutex_unlock(&lock);
    return freed ? 0 : KILN_CU_INVALID_VALUE;
}

int cuPointerGetAttributes(unsigned count, int *attributes, void **values, cu_address address) {
    if (count != 1 || attributes[0] != KILN_CU_MEMORY_TYPE) return KILN_CU_INVALID_VALUE;
    *(unsigned *)values[0] = 0; /* no host memory is pinned */
    return 0;
}

static int copy(void *to, bool to_device, const void *from, bool from_device, size_t bytes) {
    if (!current) return NO_CONTEXT;
    pthread_mutex_lock(&lock);
    bool valid =
        is_device_memory(to, bytes) == to_device && is_device_memory(from, bytes) == from_device;
    if (valid) memcpy(to, from, bytes);
    pthread_mutex_unlock(&lock);
    return valid ? 0 : KILN_CU_INVALID_VALUE;
}

int cuMemcpyHtoDAsync_v2(cu_address to, const void *from, size_t bytes, cu_stream stream) {
    return copy(pointer(to), true, from, false, bytes);
}
int cuMemcpyDtoHAsync_v2(void *to, cu_address from, size_t bytes, cu_stream stream) {
    return copy(to, false, pointer(from), true, bytes);
}
int cuMemcpyDtoDAsync_v2(cu_address to, cu_address from, size_t bytes, cu_stream stream) {
    return copy(pointer(to), true, pointer(from), true, bytes);
}
int cuMemcpy3DAsync_v2(const cu_copy_node *rows, cu_stream stream) {
    char *to = rows->to.host ? rows->to.host : pointer(rows->to.device);
    char *from = rows->from.host ? rows->from.host : pointer(rows->from.device);
    int result =
        rows->bytes > rows->to.pitch || rows->bytes > rows->from.pitch ? KILN_CU_INVALID_VALUE : 0;
    for (size_t i = 0; i < rows->height && !result; i++)
        result = copy(to + i * rows->to.pitch, !rows->to.host, from + i * rows->from.pitch,
                      !rows->from.host, rows->bytes);
    return result;
}
int cuCtxEnablePeerAccess(cu_context peer, unsigned flags) { return 0; }

int cuStreamCreate(cu_stream *stream, unsigned flags) {
    static _Atomic uintptr_t streams = 16;
    return *stream = pointer(++streams), 0;
}

int cuStreamSynchronize(cu_stream stream) {
    pthread_mutex_lock(&lock);
    int result = fault_is_new ? LAUNCH_FAILED : 0;
    fault_is_new = false;
    pthread_mutex_unlock(&lock);
    return result;
}

int cuCtxSynchronize(void) { return cuStreamSynchronize(NULL); }
int cuStreamIsCapturing(cu_stream stream, int *status) { return *status = 0, 0; }
int cuThreadExchangeStreamCaptureMode(int *mode) { return 0; }
int cuStreamWaitEvent(cu_stream stream, cu_event event, unsigned flags) { return 0; }
int cuEventCreate(cu_event *event, unsigned flags) {
    return (*event = malloc(sizeof **event)) ? 0 : KILN_CU_OUT_OF_MEMORY;
}
int cuEventRecord(cu_event event, cu_stream stream) {
    return clock_gettime(CLOCK_MONOTONIC, &event->time);
}
int cuEventSynchronize(cu_event event) { return cuStreamSynchronize(NULL); }
int cuEventElapsedTime(float *milliseconds, cu_event start, cu_event end) {
    *milliseconds = (float)(end->time.tv_sec - start->time.tv_sec) * 1e3f +
                    (float)(end->time.tv_nsec - start->time.tv_nsec) * 1e-6f;
    return 0;
}
int cuEventDestroy_v2(cu_event event) { return free(event), 0; }

/* dlopen() knows a library by its path, so each gets a new one. */
static void *open_image(const Elf64_Ehdr *image) {
    size_t bytes = image->e_shoff + (size_t)image->e_shnum * image->e_shentsize;
    char path[] = P_tmpdir "/kiln-emulated-XXXXXX";
    int file = mkstemp(path);
    void *library = write(file, image, bytes) == (ssize_t)bytes ? dlopen(path, RTLD_NOW) : NULL;
    if (!library) (void)fprintf(stderr, "emulator: %s\n", dlerror());
    close(file);
    unlink(path);
    return library;
}

int cuModuleLoadData(cu_module *module, const void *image) {
    if (!current) return NO_CONTEXT;
    void *library = memcmp(image, ELFMAG, SELFMAG) == 0 ? open_image(image) : NULL;
    if (!library || !(*module = malloc(sizeof **module))) return KILN_CU_INVALID_VALUE;
    const int *(*sizes)(void) = (const int *(*)(void))dlsym(library, "emulated_sizes");
    (*module)->library = library;
    (*module)->function =
        (struct CUfunc_st){(kernel_call)dlsym(library, "emulated_call"), sizes(), 48 << 10};
    return 0;
}

int cuModuleGetFunction(cu_function *function, cu_module module, const char *name) {
    *function = &module->function;
    return dlsym(module->library, name) ? 0 : NOT_FOUND;
}
int cuModuleUnload(cu_module module) { return dlclose(module->library), free(module), 0; }
int cuFuncGetAttribute(int *value, int attribute, cu_function function) { return *value = 0, 0; }
int cuFuncSetAttribute(cu_function function, int attribute, int value) {
    function->shared_limit = (unsigned)value;
    return value <= SHARED_BYTES ? 0 : KILN_CU_INVALID_VALUE;
}

static int launch(const cu_kernel_node *node) {
    if (!current) return NO_CONTEXT;
    if (!node->grid[0] || !node->grid[1] || !node->grid[2] || !node->block[0] ||
        node->block[0] > MAX_THREADS || node->block[1] != 1 || node->block[2] != 1 ||
        node->shared_bytes > node->function->shared_limit)
        return KILN_CU_INVALID_VALUE;
    pthread_mutex_lock(&lock);
    const char *problem = fault_is_new ? NULL : run_grid(node->function->call, node);
    if (problem) {
        (void)snprintf(fault, sizeof fault, "%s", problem);
        (void)fprintf(stderr, "%s\n", problem); /* in case the wait is one that reports nothing */
        fault_is_new = true;
    }
    pthread_mutex_unlock(&lock);
    return 0;
}

int cuLaunchKernel(cu_function function, unsigned x, unsigned y, unsigned z, unsigned threads_x,
                   unsigned threads_y, unsigned threads_z, unsigned shared_bytes, cu_stream stream,
                   void **params, void **extra) {
    return launch(&(cu_kernel_node){.function = function,
                                    .grid = {x, y, z},
                                    .block = {threads_x, threads_y, threads_z},
                                    .shared_bytes = shared_bytes,
                                    .params = params});
}

int cuTensorMapEncodeTiled(cu_tensor_map *encoded, int type, uint32_t rank, void *address,
                           const uint64_t *sizes, const uint64_t *strides, const uint32_t *box,
                           const uint32_t *steps, int interleave, int swizzle, int promotion,
                           int fill) {
    int size = type == KILN_CU_MAP_TF32 ? 4 : type == KILN_CU_MAP_64_BITS ? 8 : 1 << type;
    box_map map = {.address = address,
                   .rank = (uint8_t)rank,
                   .element_bytes = (uint8_t)size,
                   .swizzle_bytes = (uint8_t)(16 << swizzle),
                   .rounds = type == KILN_CU_MAP_TF32};
    bool valid = rank >= 1 && rank <= 5 && (uintptr_t)address % 16 == 0 &&
                 box[0] * size % 16 == 0 && (!swizzle || box[0] * size == map.swizzle_bytes);
    for (uint32_t axis = 0; valid && axis < rank; axis++) {
        map.last[axis] = (uint32_t)(sizes[axis] - 1);
        map.box[axis] = (uint16_t)box[axis];
        map.strides[axis] = axis ? strides[axis - 1] : (uint64_t)size;
        valid = sizes[axis] - 1 <= UINT32_MAX && box[axis] - 1 < 256 &&
                (!axis || (map.strides[axis] % 16 == 0 && map.strides[axis] >> 40 == 0));
    }
    memcpy(encoded, &map, sizeof map);
    return valid ? 0 : KILN_CU_INVALID_VALUE;
}

int cuTensorMapEncodeIm2col(cu_tensor_map *encoded, int type, uint32_t rank, void *address,
                            const uint64_t *sizes, const uint64_t *strides, const int *lower,
                            const int *upper, uint32_t channels, uint32_t pixels,
                            const uint32_t *steps, int interleave, int swizzle, int promotion,
                            int fill) {
    if (rank != 4 || cuTensorMapEncodeTiled(encoded, type, rank, address, sizes, strides,
                                            (uint32_t[]){channels, pixels, 1, 1}, steps, interleave,
                                            swizzle, promotion, fill))
        return KILN_CU_INVALID_VALUE;
    box_map map;
    memcpy(&map, encoded, sizeof map);
    for (int i = 0; i < 2; i++) {
        map.steps[i] = (int16_t)steps[i + 1];
        map.lower[i] = (int16_t)lower[i], map.upper[i] = (int16_t)upper[i];
        if (steps[i + 1] - 1 >= 8 || lower[i] + 128U > 255 || upper[i] + 128U > 255 ||
            (int64_t)sizes[i + 1] + upper[i] <= lower[i])
            return KILN_CU_INVALID_VALUE;
    }
    memcpy(encoded, &map, sizeof map);
    return 0;
}

int cuGraphCreate(cu_graph *graph, unsigned flags) {
    return (*graph = calloc(1, sizeof **graph)) ? 0 : KILN_CU_OUT_OF_MEMORY;
}

/* Nodes here run in order, so each must follow the one before it by the time of instantiating. */
static int add_node(cu_node *node, cu_graph graph, const cu_node *after, size_t count) {
    if (!(*node = calloc(1, sizeof **node))) return KILN_CU_OUT_OF_MEMORY;
    (*node)->follows = !graph->last || (count == 1 && *after == graph->last);
    *(graph->last ? &graph->last->next : &graph->first) = *node;
    graph->last = *node;
    return 0;
}

int cuGraphAddDependencies_v2(cu_graph graph, const cu_node *from, const cu_node *to,
                              const cu_edge *edge, size_t count) {
    (*to)->follows = (*from)->next == *to && (*from)->kernel.function && (*to)->kernel.function;
    return 0;
}

int cuGraphExecKernelNodeSetParams_v2(cu_graph_instance instance, cu_node node,
                                      const cu_kernel_node *kernel) {
    node->kernel = *kernel;
    node->kernel.params = node->params;
    const int *sizes = kernel->function->sizes;
    for (int i = 0, used = 0; sizes[i]; used += (sizes[i++] + 15) / 16 * 16) {
        if (used + sizes[i] > MOST_PARAM_BYTES) return KILN_CU_INVALID_VALUE;
        node->params[i] = memcpy(node->values + used, kernel->params[i], (size_t)sizes[i]);
    }
    return 0;
}

int cuGraphExecMemcpyNodeSetParams(cu_graph_instance instance, cu_node node,
                                   const cu_copy_node *copy, cu_context context) {
    node->copy = *copy;
    return copy->bytes ? 0 : KILN_CU_INVALID_VALUE;
}

int cuGraphAddKernelNode_v2(cu_node *node, cu_graph graph, const cu_node *after, size_t count,
                            const cu_kernel_node *kernel) {
    int result = add_node(node, graph, after, count);
    return result ? result : cuGraphExecKernelNodeSetParams_v2(NULL, *node, kernel);
}

int cuGraphAddMemcpyNode(cu_node *node, cu_graph graph, const cu_node *after, size_t count,
                         const cu_copy_node *copy, cu_context context) {
    int result = add_node(node, graph, after, count);
    return result ? result : cuGraphExecMemcpyNodeSetParams(NULL, *node, copy, context);
}

int cuGraphInstantiateWithFlags(cu_graph_instance *instance, cu_graph graph,
                                unsigned long long flags) {
    for (cu_node node = graph->first; node; node = node->next)
        if (!node->follows) return KILN_CU_INVALID_VALUE;
    return *instance = (cu_graph_instance)graph, 0;
}

int cuGraphLaunch(cu_graph_instance instance, cu_stream stream) {
    int result = 0;
    for (cu_node node = ((cu_graph)instance)->first; node && !result; node = node->next)
        result = node->kernel.function
                     ? launch(&node->kernel)
                     : cuMemcpyDtoDAsync_v2(node->copy.to.device, node->copy.from.device,
                                            node->copy.bytes, stream);
    return result;
}

int cuGraphExecDestroy(cu_graph_instance instance) { return 0; }

int cuGraphDestroy(cu_graph graph) {
    for (cu_node node = graph->first, next; node; node = next) {
        next = node->next;
        free(node);
    }
    return free(graph), 0;
}

/* NOLINTEND(misc-unused-parameters, readability-non-const-parameter) */
