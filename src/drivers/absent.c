/* Stubs for the drivers whose headers were missing at build time. */
#include "drivers/driver.h"

#include "drivers/shaderc.h"

#ifndef KILN_HAVE_OPENCL
static kiln_status count_opencl(int *devices) {
    *devices = 0;
    return kiln_fail(
        KILN_E_UNAVAILABLE,
        "opencl: this Kiln was built without it: install opencl-c-headers, and build again");
}

const kiln_driver kiln_driver_opencl = {.name = "opencl", .count = count_opencl};
#endif

#ifndef KILN_HAVE_VULKAN
static kiln_status count_vulkan(int *devices) {
    *devices = 0;
    return kiln_fail(
        KILN_E_UNAVAILABLE,
        "vulkan: this Kiln was built without it: install libvulkan-dev, and build again");
}

const kiln_driver kiln_driver_vulkan = {.name = "vulkan",
                                        .count = count_vulkan,
                                        .identify = kiln_shaderc_identify,
                                        .compile = kiln_shaderc_compile};
#endif
