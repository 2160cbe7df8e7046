/* Shaders that you wrote for one back end, and sequences of them. docs/shaders.md has examples. */
#ifndef KILN_SHADER_H
#define KILN_SHADER_H

#include <kiln/kernel.h>

KILN_BEGIN_DECLARATIONS

typedef struct kiln_shader kiln_shader;

typedef enum kiln_shader_language {
    KILN_SHADER_GLSL,   /* on vulkan */
    KILN_SHADER_SPIRV,  /* on vulkan */
    KILN_SHADER_OPENCL, /* OpenCL C 1.2, on opencl */
    KILN_SHADER_CUDA    /* CUDA C++, on cuda */
} kiln_shader_language;

/* {0} gives the defaults. */
typedef struct kiln_shader_options {
    const char *entry; /* by default the only kernel */
    /* For source that declares none, where the default is one thread. 0 stands for 1. */
    int local_size[3];
    /* Numbers. The one at position n is the specialisation constant with id n, converted to the
     * type that the shader declares; in OpenCL C and CUDA it is the macro KILN_CONSTANT_n. */
    const kiln_kernel_argument *constants;
    size_t constant_count;
} kiln_shader_options;

/* Compiles `bytes` of source or SPIR-V for the device. `options` may be NULL.
 * Errors: NULL with KILN_E_SOURCE and the compiler's message; KILN_E_FORMAT for damaged SPIR-V;
 *   KILN_E_LIMIT or KILN_E_UNAVAILABLE if it needs what the device lacks. */
KILN_API kiln_shader *kiln_shader_create(kiln_device *device, kiln_shader_language language,
                                         const void *source, size_t bytes,
                                         const kiln_shader_options *options);
/* Accepts NULL. Sequences that hold it go on without it. */
KILN_API void kiln_shader_free(kiln_shader *shader);
/* The three sizes of its work groups, for as long as the shader. */
KILN_API const int *kiln_shader_local_size(const kiln_shader *shader);
/* Whether it may store to the buffer at this position of a dispatch. */
KILN_API bool kiln_shader_writes(const kiln_shader *shader, size_t position);

typedef struct kiln_dispatch {
    /* On Vulkan the one at position n has set 0 and binding n. Elsewhere they are the pointer
     * arguments, in order. The shader sees their elements in row-major order, whatever their type.
     */
    kiln_tensor *const *buffers;
    size_t buffer_count;
    int64_t groups[3];
    /* A number for each scalar of the push constants, or for each other argument, in order. */
    const kiln_kernel_argument *push_constants;
    size_t push_constant_count;
} kiln_dispatch;

/* Queues one dispatch, as kiln_kernel_launch() does. A buffer counts as written unless the shader
 * declares it `readonly` or const. */
KILN_API kiln_status kiln_shader_launch(kiln_shader *shader, const kiln_dispatch *dispatch);

/* Dispatches that are recorded once and run many times, each after the one before. */
typedef struct kiln_sequence kiln_sequence;

KILN_API kiln_sequence *kiln_sequence_create(kiln_device *device);
/* Accepts NULL. Work that is queued goes on. */
KILN_API void kiln_sequence_free(kiln_sequence *sequence);
/* Checks and records a dispatch, and retains its tensors. After a run, it starts a new recording.
 */
KILN_API kiln_status kiln_sequence_dispatch(kiln_sequence *sequence, kiln_shader *shader,
                                            const kiln_dispatch *dispatch);
/* Runs the recording on the values that its tensors have now. If not `waits`, it returns once the
 * work is queued; reading a tensor still sees the result. */
KILN_API kiln_status kiln_sequence_run(kiln_sequence *sequence, bool waits);
/* Forgets the recording. */
KILN_API void kiln_sequence_clear(kiln_sequence *sequence);

KILN_END_DECLARATIONS

#endif
