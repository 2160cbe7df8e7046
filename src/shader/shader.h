/* What the files about users' shaders share. */
#ifndef KILN_SHADER_SHADER_H
#define KILN_SHADER_SHADER_H

#include <kiln/shader.h>

#include "execute/calls.h"
#include "graph/primitives.h"
#include "runtime/executable.h"

struct kiln_shader {
    kiln_device *device;
    kiln_executable *executable;
    int local_size[3];
    kiln_interface interface;
    /* On Vulkan, the executable takes the buffers and then this many words of push constants. */
    int pushed_words;
};

/* Specialisation constants: as the user gives them, and converted to the module's types. */
typedef struct kiln_constants {
    const kiln_kernel_argument *given;
    size_t given_count;
    kiln_specialization items[KILN_MAX_CONSTANTS];
    int count;
} kiln_constants;

/* dispatch.c */

/* The bits of a number as this type. `what` and `position` name it in an error. */
kiln_status kiln_shader_number(const kiln_kernel_argument *given, kiln_dtype dtype,
                               const char *what, size_t position, kiln_bits *bits);
/* Checks a dispatch, and gives an argument for each parameter of the executable. */
kiln_status kiln_shader_arguments(const kiln_shader *shader, const kiln_dispatch *dispatch,
                                  kiln_call_argument *arguments);

/* spirv.c: reads a module that is known to be valid. */
kiln_status kiln_spirv_inspect(const kiln_text *binary, kiln_constants *constants,
                               kiln_interface *interface);

/* cuda.c: compiles, and finds the kernel's parameters. The interface gets the entry's
 * mangled name. */
kiln_status kiln_cuda_inspect(const kiln_target *target, const char *source, kiln_text *binary,
                              kiln_interface *interface);

#endif
