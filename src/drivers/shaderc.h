/* From GLSL to SPIR-V with shaderc, and checking SPIR-V with SPIRV-Tools. Kiln's own kernels are
 * compiled in the process where libshaderc loads, which Debian 12's does not. A user's shader goes
 * to the programs where there are any, so that no input can crash the host. */
#ifndef KILN_DRIVERS_SHADERC_H
#define KILN_DRIVERS_SHADERC_H

#include "base/target.h"
#include "base/text.h"

/* The identify() and compile() of a driver. KILN_E_UNAVAILABLE if there is no compiler. */
kiln_status kiln_shaderc_identify(const kiln_target *target, kiln_text *identity);
kiln_status kiln_shaderc_compile(const kiln_target *target, const char *source, kiln_text *binary);

/* KILN_E_FORMAT, with the reason, unless the target's version of Vulkan accepts the module. */
kiln_status kiln_spirv_validate(const kiln_target *target, const void *binary, size_t bytes);

/* shaderc_library.c */

/* Opens the library under `folder`, or if that is NULL on the loader's path. Call it until one has
 * been opened, from one thread. */
bool kiln_libshaderc_open(const char *folder);
void kiln_libshaderc_identify(kiln_text *identity);
kiln_status kiln_libshaderc_compile(const kiln_target *target, const char *source,
                                    kiln_text *binary);

#endif
