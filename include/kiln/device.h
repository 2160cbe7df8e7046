/* Devices, and the counters that show what ran on them. */
#ifndef KILN_DEVICE_H
#define KILN_DEVICE_H

#include <kiln/core.h>

KILN_BEGIN_DECLARATIONS

/* A device lives until the process ends, so its handle needs no release. */
typedef struct kiln_device kiln_device;

/* Opens "cpu", "cuda" or "interp", with an optional index as in "cuda:1". A NULL name gives the
 * default: $KILN_DEVICE, or else the fastest that works. KILN_E_UNAVAILABLE if it is absent. */
KILN_API kiln_device *kiln_device_get(const char *name);

/* The devices that work on this machine, fastest first. */
KILN_API int kiln_device_count(void);
KILN_API kiln_device *kiln_device_at(int position);

/* "cpu" or "cuda:1": index 0 is left out. */
KILN_API const char *kiln_device_name(const kiln_device *device);
/* One line for people: the model and what Kiln uses of it. */
KILN_API const char *kiln_device_description(const kiln_device *device);

/* Waits for all work queued on the device, and reports any late failure. */
KILN_API kiln_status kiln_synchronize(kiln_device *device);
/* The same for every device that has been opened. */
KILN_API kiln_status kiln_synchronize_all(void);

/* Process-wide totals since the last reset. */
typedef enum kiln_counter {
    KILN_COUNTER_KERNELS,        /* kernel launches */
    KILN_COUNTER_COMPILES,       /* runs of a compiler; a hit in the kernel cache is none */
    KILN_COUNTER_FLOPS,          /* arithmetic of the launched kernels, two per multiply-add */
    KILN_COUNTER_BYTES_COPIED,   /* moved between buffers, devices and the host */
    KILN_COUNTER_BYTES_ALLOCATED /* asked for as tensor memory, whether or not the pool had it */
} kiln_counter;

KILN_API uint64_t kiln_counter_value(kiln_counter counter);
KILN_API void kiln_reset_counters(void);

/* Seconds on a monotonic clock. To time device work, synchronize before each reading. */
KILN_API double kiln_seconds(void);

KILN_END_DECLARATIONS

#endif
