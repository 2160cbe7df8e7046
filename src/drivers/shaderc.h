/* From GLSL to SPIR-V with shaderc, and checking SPIR-V with SPIRV-Tools. Both run as programs, so
 * that no input can crash the host, and since Debian 12's libshaderc cannot be loaded. */
#ifndef KILN_DRIVERS_SHADERC_H
#define KILN_DRIVERS_SHADERC_H

#include "base/target.h"
#include "base/text.h"

/* The identify() and compile() of a driver. KILN_E_UNAVAILABLE if there is no glslc. */
kiln_status kiln_shaderc_identify(const kiln_target *target, kiln_text *identity);
kiln_status kiln_shaderc_compile(const kiln_target *target, const char *source, kiln_text *binary);

/* KILN_E_FORMAT, with the reason, unless the target's version of Vulkan accepts the module. */
kiln_status kiln_spirv_validate(const kiln_target *target, const void *binary, size_t bytes);

#endif
