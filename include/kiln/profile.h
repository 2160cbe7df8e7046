/* Measuring: the kernels of a region, a device's own clock, and the most that a device can do. */
#ifndef KILN_PROFILE_H
#define KILN_PROFILE_H

#include <kiln/linalg.h>

KILN_BEGIN_DECLARATIONS

/* One launch. Later versions may add fields at the end. */
typedef struct kiln_kernel_record {
    const char *name;
    kiln_device *device;
    int64_t grid[3]; /* instances along each axis */
    double seconds;  /* by the device's clock */
    uint64_t flops, bytes;
    const char *origin; /* of its heaviest operation, or NULL */
} kiln_kernel_record;

/* Says where the operations that this thread builds from now on come from: a line of source, or a
 * layer. NULL says nothing. Gives the text that it replaces, which stays valid. A process keeps the
 * last 255 bytes of up to 65,536 different texts. */
KILN_API const char *kiln_set_origin(const char *origin);
/* Whether an origin could be shown: this thread is profiling or capturing, or $KILN_DEBUG or
 * $KILN_TRACE is set. For a caller whose origins take time to find. */
KILN_API bool kiln_origins_wanted(void);

typedef struct kiln_profile kiln_profile;

/* Records each kernel that this thread launches until the profile ends. Meanwhile every launch is
 * waited for, so the region as a whole runs slower. Profiles may overlap. */
KILN_API kiln_profile *kiln_profile_begin(void);
KILN_API void kiln_profile_end(kiln_profile *profile);
KILN_API size_t kiln_profile_count(const kiln_profile *profile);
/* In order of launch; NULL past the end. Valid until the profile grows or is freed. */
KILN_API const kiln_kernel_record *kiln_profile_at(const kiln_profile *profile, size_t position);
/* Also ends it. Accepts NULL. */
KILN_API void kiln_profile_free(kiln_profile *profile);

typedef struct kiln_timer kiln_timer;

/* Times the work queued on a device from here on, with its own events where it has them. Tensors
 * are lazy, so realize them before the timer stops. */
KILN_API kiln_timer *kiln_timer_start(kiln_device *device);
/* Waits for that work, and frees the timer even on failure. */
KILN_API kiln_status kiln_timer_stop(kiln_timer *timer, double *seconds);

/* The two sides of a device's roofline. Each call measures afresh, for a fraction of a second. */

/* Operations a second in a matrix product of a float type whose operands never leave the chip. */
KILN_API kiln_status kiln_peak_flops(kiln_device *device, kiln_dtype dtype,
                                     kiln_precision precision, double *flops);
/* Bytes read plus bytes written a second, in a copy too large for the caches. */
KILN_API kiln_status kiln_peak_bandwidth(kiln_device *device, double *bytes);

KILN_END_DECLARATIONS

#endif
