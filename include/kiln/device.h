/* Devices, and the counters that show what ran on them. */
#ifndef KILN_DEVICE_H
#define KILN_DEVICE_H

#include <kiln/core.h>

KILN_BEGIN_DECLARATIONS

/* A device lives until the process ends, so its handle needs no release. */
typedef struct kiln_device kiln_device;

/* Opens "cpu", "cuda", "opencl", "vulkan" or "interp", with an optional index as in "cuda:1". A
 * NULL name gives the default: $KILN_DEVICE, or else the fastest that works. KILN_E_UNAVAILABLE if
 * it is absent. There is also "direct", which computes small tensors in plain loops on the host,
 * with nothing to schedule or compile. */
KILN_API kiln_device *kiln_device_get(const char *name);

/* The devices that work on this machine, fastest first. */
KILN_API int kiln_device_count(void);
KILN_API kiln_device *kiln_device_at(int position);
/* A line for each device that is present but does not work, with the reason. Release the text with
 * free(). */
KILN_API char *kiln_unusable_devices(void);

/* "cpu" or "cuda:1": index 0 is left out. */
KILN_API const char *kiln_device_name(const kiln_device *device);
/* One line for people: the model and what Kiln uses of it. */
KILN_API const char *kiln_device_description(const kiln_device *device);

/* What a device may offer, as bits of a set. */
typedef enum kiln_feature {
    KILN_FEATURE_FLOAT64 = 1 << 0,
    KILN_FEATURE_INT64 = 1 << 1,
    KILN_FEATURE_INT64_ATOMICS = 1 << 2,
    /* These three matter only to your own shaders: Kiln's kernels can do without them. */
    KILN_FEATURE_FLOAT16 = 1 << 3,
    KILN_FEATURE_STORAGE_8 = 1 << 4,
    KILN_FEATURE_STORAGE_16 = 1 << 5,
    KILN_FEATURE_SUBNORMALS = 1 << 6, /* without it, a subnormal float may count as zero */
    KILN_FEATURE_SUBGROUPS = 1 << 7,
    KILN_FEATURE_MATRICES = 1 << 8, /* tensor cores or AMX, if Kiln uses them */
    KILN_FEATURE_IMAGES = 1 << 9
} kiln_feature;

/* Such as "float64", or NULL for what is not one feature. */
KILN_API const char *kiln_feature_name(kiln_feature feature);

/* A CPU and the interpreter have no work groups, and 0 for their limits. Later versions may add
 * fields at the end. */
typedef struct kiln_limits {
    int max_threads; /* in one work group */
    int max_local_size[3];
    int64_t max_groups[3];
    int subgroup_size;
    size_t shared_bytes;        /* of one work group */
    size_t push_constant_bytes; /* Vulkan alone */
    int max_buffers;            /* of one kernel */
    uint64_t max_buffer_bytes;
    unsigned features;
} kiln_limits;

/* It lasts as long as the process. Passes NULL on. */
KILN_API const kiln_limits *kiln_device_limits(const kiln_device *device);

/* The bytes of its memory, used or not. A CPU has the host's, or its container's if that is less. A
 * mesh has 0. */
KILN_API uint64_t kiln_device_memory(const kiln_device *device);

/* On OpenCL and Vulkan, gives work groups of this shape to the kernels that Kiln generates from now
 * on. 0, 0, 0 lets Kiln choose again. KILN_E_LIMIT if it is more than the device allows. */
KILN_API kiln_status kiln_set_local_size(kiln_device *device, int x, int y, int z);
/* On OpenCL, whether those kernels read float operands whose last axis groups by four as images. */
KILN_API kiln_status kiln_set_images(kiln_device *device, bool enabled);

/* Waits for all work queued on the device, and reports any late failure. */
KILN_API kiln_status kiln_synchronize(kiln_device *device);
/* The same for every device that has been opened. */
KILN_API kiln_status kiln_synchronize_all(void);

/* Process-wide totals since the last reset. */
typedef enum kiln_counter {
    KILN_COUNTER_KERNELS,         /* kernel launches */
    KILN_COUNTER_COMPILES,        /* runs of a compiler; a hit in the kernel cache is none */
    KILN_COUNTER_FLOPS,           /* arithmetic of the launched kernels, two per multiply-add */
    KILN_COUNTER_BYTES_COPIED,    /* moved between buffers, devices and the host */
    KILN_COUNTER_BYTES_ALLOCATED, /* asked for as tensor memory, whether or not the pool had it */
    KILN_COUNTER_COLLECTIVES      /* that operations on sharded tensors have inserted */
} kiln_counter;

KILN_API uint64_t kiln_counter_value(kiln_counter counter);
KILN_API void kiln_reset_counters(void);

/* Seconds on a monotonic clock. To time device work, synchronize before each reading. */
KILN_API double kiln_seconds(void);

KILN_END_DECLARATIONS

#endif
