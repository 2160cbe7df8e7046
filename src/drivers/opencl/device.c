/* The OpenCL loader, and the devices of all its platforms. */
#include "drivers/opencl/opencl.h"

#include "base/hash.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PLATFORMS = 16, MAX_DEVICES = 64, RANKS = 3 };

kiln_cl_api kiln_cl;

static struct {
    const char *problem;
    int generation, count;
    cl_device_id devices[MAX_DEVICES];
} found;

kiln_status kiln_cl_check(cl_int result, const char *doing) {
    switch (result) {
    case CL_SUCCESS: return KILN_OK;
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_OUT_OF_HOST_MEMORY:
        return kiln_fail(KILN_E_NOMEM, "opencl: cannot %s: out of memory", doing);
    case CL_INVALID_WORK_GROUP_SIZE:
    case CL_INVALID_WORK_ITEM_SIZE:
        return kiln_fail(KILN_E_LIMIT, "opencl: cannot %s: its work group is too large for it",
                         doing);
    case CL_OUT_OF_RESOURCES:
    case CL_INVALID_COMMAND_QUEUE:
        return kiln_fail(KILN_E_DEVICE,
                         "opencl: cannot %s: the device is lost or out of resources (%d)", doing,
                         result);
    default: return kiln_fail(KILN_E_DEVICE, "opencl: cannot %s: error %d", doing, result);
    }
}

/* Hosts are little-endian, so this suits a property of any width. */
static uint64_t integer_property(cl_device_id device, cl_device_info property) {
    uint64_t value = 0;
    kiln_cl.clGetDeviceInfo(device, property, sizeof value, &value, NULL);
    return value;
}

static kiln_short_text text(cl_device_id device, cl_device_info property) {
    kiln_short_text value = {0};
    kiln_cl.clGetDeviceInfo(device, property, sizeof value.chars - 1, value.chars, NULL);
    return value;
}

static bool has_extension(cl_device_id device, const char *name) {
    char list[16384] = "";
    kiln_cl.clGetDeviceInfo(device, CL_DEVICE_EXTENSIONS, sizeof list - 1, list, NULL);
    return strstr(list, name);
}

/* NVIDIA's, from compute capability 6.1. Other devices have no such property. */
static bool has_dp4a(cl_device_id device) {
    enum { MAJOR = 0x4000, MINOR };
    return 10 * integer_property(device, MAJOR) + integer_property(device, MINOR) >= 61;
}

/* 0 for a discrete GPU, 1 for an integrated one, 2 for a CPU, and -1 for an unusable device. */
static int rank_of(cl_device_id device) {
    static const char least[] = "OpenCL C 1.2";
    if (!integer_property(device, CL_DEVICE_COMPILER_AVAILABLE) ||
        !integer_property(device, CL_DEVICE_ENDIAN_LITTLE) ||
        strncmp(text(device, CL_DEVICE_OPENCL_C_VERSION).chars, least, strlen(least)) < 0)
        return -1;
    if (integer_property(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) return 2;
    return integer_property(device, CL_DEVICE_HOST_UNIFIED_MEMORY) ? 1 : 0;
}

static void list_devices(void) {
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_device_id all[MAX_DEVICES];
    cl_uint platform_count = 0, count = 0, more;
    if (kiln_cl.clGetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count) != CL_SUCCESS) return;
    for (cl_uint i = 0; i < platform_count && i < MAX_PLATFORMS && count < MAX_DEVICES; i++)
        if (kiln_cl.clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, MAX_DEVICES - count,
                                   all + count, &more) == CL_SUCCESS)
            count = (cl_uint)kiln_least(count + more, MAX_DEVICES);
    for (int rank = 0; rank < RANKS; rank++)
        for (cl_uint i = 0; i < count; i++)
            if (rank_of(all[i]) == rank) found.devices[found.count++] = all[i];
}

static void start(void) {
    static const char *const names[] = {
#define KILN_CL_FUNCTION(name) #name,
#include "drivers/opencl/functions.def"
#undef KILN_CL_FUNCTION
    };
    found.generation = kiln_fork_generation();
    void *library = dlopen("libOpenCL.so.1", RTLD_NOW);
    if (!library || kiln_bind_symbols(dlsym, library, names, KILN_LENGTH(names), &kiln_cl)) {
        found.problem =
            "no loader for OpenCL 1.2 (libOpenCL.so.1) was found: install ocl-icd-libopencl1";
        return;
    }
    list_devices();
    if (!found.count)
        found.problem =
            "no driver offers a device: install your GPU's, or pocl-opencl-icd for the CPU";
}

static kiln_status count_devices(int *devices) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    if (found.problem) return kiln_fail(KILN_E_UNAVAILABLE, "opencl: %s", found.problem);
    KILN_TRY(kiln_check_not_forked("opencl", found.generation));
    *devices = found.count;
    return kiln_count_virtual_devices(devices);
}

static unsigned read_features(cl_device_id device) {
    bool has_long = strcmp(text(device, CL_DEVICE_PROFILE).chars, "FULL_PROFILE") == 0 ||
                    has_extension(device, "cles_khr_int64");
    return KILN_FEATURE_STORAGE_8 | KILN_FEATURE_STORAGE_16 | has_long * KILN_FEATURE_INT64 |
           has_extension(device, "cl_khr_fp64") * KILN_FEATURE_FLOAT64 |
           has_extension(device, "cl_khr_fp16") * KILN_FEATURE_FLOAT16 |
           has_extension(device, "cl_khr_int64_base_atomics") * KILN_FEATURE_INT64_ATOMICS |
           (integer_property(device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_DENORM
                ? KILN_FEATURE_SUBNORMALS
                : 0) |
           (integer_property(device, CL_DEVICE_IMAGE_SUPPORT) ? KILN_FEATURE_IMAGES : 0);
}

static kiln_target read_target(cl_device_id device) {
    enum { DRIVER_SHARED_BYTES = 64, MAX_SHARED_BYTES = 64 << 10, MAX_AXES = 16 };
    /* A driver takes a few bytes of local memory for itself. */
    int64_t shared =
        (int64_t)integer_property(device, CL_DEVICE_LOCAL_MEM_SIZE) - DRIVER_SHARED_BYTES;
    kiln_hash version = {0};
    kiln_hash_string(&version, text(device, CL_DRIVER_VERSION).chars);
    kiln_target target = {
        .language = KILN_LANGUAGE_OPENCL,
        .processors = (int)integer_property(device, CL_DEVICE_MAX_COMPUTE_UNITS),
        .warp_size = 32,
        .max_threads = (int)integer_property(device, CL_DEVICE_MAX_WORK_GROUP_SIZE),
        .shared_bytes = (size_t)kiln_clamp(shared, 0, MAX_SHARED_BYTES),
        .features = read_features(device),
        .max_buffers = (int)kiln_least(
            (int64_t)integer_property(device, CL_DEVICE_MAX_PARAMETER_SIZE) / 16, KILN_MAX_PARAMS),
        .max_buffer_bytes = integer_property(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
        .memory_bytes = integer_property(device, CL_DEVICE_GLOBAL_MEM_SIZE),
        .is_discrete = rank_of(device) == 0,
        .has_dot_products = has_dp4a(device),
        .is_cpu = rank_of(device) == 2,
        .driver_version = version.low};
    size_t sizes[MAX_AXES] = {1, 1, 1};
    kiln_cl.clGetDeviceInfo(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof sizes, sizes, NULL);
    /* OpenCL states no limit on groups. These keep a count of threads within 32 bits. */
    for (int axis = 0; axis < 3; axis++) {
        target.max_local_size[axis] = (int)sizes[axis];
        target.max_groups[axis] = axis ? 65535 : (1 << 20) - 1;
    }
    return target;
}

static kiln_status open_device(int index, kiln_queue **handle, kiln_target *target,
                               kiln_short_text *description) {
    cl_device_id device = found.devices[index % found.count];
    *target = read_target(device);
    (void)snprintf(description->chars, sizeof description->chars,
                   "%.160s, OpenCL, %d compute units", text(device, CL_DEVICE_NAME).chars,
                   target->processors);
    kiln_cl_queue *queue = kiln_allocate(1, sizeof *queue);
    if (!queue) return KILN_E_NOMEM;
    *queue =
        (kiln_cl_queue){.device = device,
                        .generation = found.generation,
                        .is_cpu = target->is_cpu,
                        .has_exact_divide = integer_property(device, CL_DEVICE_SINGLE_FP_CONFIG) &
                                            CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT,
                        .max_buffer_bytes = target->max_buffer_bytes,
                        .max_image_rows = integer_property(device, CL_DEVICE_IMAGE2D_MAX_HEIGHT),
                        .lock = PTHREAD_MUTEX_INITIALIZER};
    cl_int result;
    queue->context = kiln_cl.clCreateContext(NULL, 1, &device, NULL, NULL, &result);
    if (queue->context)
        queue->commands = kiln_cl.clCreateCommandQueue(queue->context, device, 0, &result);
    if (queue->commands) {
        *handle = (kiln_queue *)queue;
        return KILN_OK;
    }
    if (queue->context) kiln_cl.clReleaseContext(queue->context);
    free(queue);
    return kiln_cl_check(result, "open the device");
}

static kiln_status wait_for_queue(kiln_queue *handle) {
    KILN_TRY(kiln_cl_usable(kiln_as_opencl(handle)));
    return kiln_cl_check(kiln_cl.clFinish(kiln_as_opencl(handle)->commands),
                         "finish the queued work");
}

const kiln_driver kiln_driver_opencl = {
    .name = "opencl",
    .compiles_on_load = true,
    .count = count_devices,
    .open = open_device,
    .allocate = kiln_cl_allocate,
    .free = kiln_cl_free,
    .load = kiln_cl_load,
    .unload = kiln_cl_unload,
    .copy = kiln_cl_copy,
    .launch = kiln_cl_launch,
    .wait = wait_for_queue,
    .inspect = kiln_cl_inspect,
};
