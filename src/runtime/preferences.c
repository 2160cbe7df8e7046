/* A user's preferences for a device's generated kernels: the work-group size, and images. */
#include "runtime/preferences.h"

#include "base/error.h"

enum { SIZE_BITS = 16, SIZE_MASK = (1 << SIZE_BITS) - 1 };

static _Atomic uint64_t changes;

uint64_t kiln_preferences_epoch(void) { return changes; }

kiln_status kiln_check_local_size(const kiln_device *device, const int64_t size[3]) {
    const kiln_target *target = &device->target;
    const int *most = target->max_local_size;
    if (size[0] < 1 || size[1] < 1 || size[2] < 1)
        return kiln_fail(KILN_E_ARGUMENT, "a local size must be at least 1 along each axis");
    if (size[0] <= most[0] && size[1] <= most[1] && size[2] <= most[2] &&
        size[0] * size[1] * size[2] <= target->max_threads)
        return KILN_OK;
    return kiln_fail(KILN_E_LIMIT,
                     "a local size of %lld by %lld by %lld is over the limit of %s: %d by %d by "
                     "%d, and %d in all",
                     (long long)size[0], (long long)size[1], (long long)size[2], device->name,
                     most[0], most[1], most[2], target->max_threads);
}

kiln_status kiln_set_local_size(kiln_device *device, int x, int y, int z) {
    if (!device) return kiln_earlier_failure();
    if (device->target.language < KILN_LANGUAGE_OPENCL && (x || y || z))
        return kiln_fail(KILN_E_ARGUMENT,
                         "a local size can be set for opencl and vulkan, not for %s", device->name);
    if (x || y || z) KILN_TRY(kiln_check_local_size(device, (int64_t[]){x, y, z}));
    device->local_size = (uint64_t)x | (uint64_t)y << SIZE_BITS | (uint64_t)z << 2 * SIZE_BITS;
    changes++;
    return KILN_OK;
}

kiln_status kiln_set_images(kiln_device *device, bool enabled) {
    if (!device) return kiln_earlier_failure();
    if (enabled && !(device->target.features & KILN_FEATURE_IMAGES))
        return kiln_fail(KILN_E_UNAVAILABLE,
                         "images need an opencl device that has them, which %s is not",
                         device->name);
    device->reads_images = enabled;
    changes++;
    return KILN_OK;
}

int kiln_preferred_threads(const kiln_device *device) {
    uint64_t size = device->local_size;
    return (int)((size & SIZE_MASK) * (size >> SIZE_BITS & SIZE_MASK) * (size >> 2 * SIZE_BITS));
}

void kiln_apply_preferences(const kiln_device *device, kiln_ir *ir) {
    uint64_t size = device->local_size;
    for (int axis = 0; axis < 3; axis++)
        ir->hints[KILN_HINT_LOCAL_X + axis] = (int32_t)(size >> axis * SIZE_BITS & SIZE_MASK);
    ir->hints[KILN_HINT_IMAGES] = device->reads_images;
}
