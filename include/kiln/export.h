/* Writing a function or a kernel as source that needs no Kiln. docs/export.md describes the files.
 */
#ifndef KILN_EXPORT_H
#define KILN_EXPORT_H

#include <kiln/jit.h>
#include <kiln/kernel.h>

KILN_BEGIN_DECLARATIONS

typedef enum kiln_export_format {
    KILN_EXPORT_C, /* CUDA C++, if that is the target */
    KILN_EXPORT_TENSORFLOW,
    KILN_EXPORT_TORCH
} kiln_export_format;

/* Each field may be left as zero, apart from a kernel's grid. */
typedef struct kiln_export_options {
    /* Of the files and the functions. Characters that a C name cannot have become underscores. */
    const char *name;
    /* A CPU or CUDA target, as for kiln_kernel_compile(). By default a function's is the device of
     * its tensors, and a kernel's this CPU. A function may have several CPUs, as in "avx2,neon" or
     * "all", and takes the best that it can run. */
    const char *target;
    /* Of a function: a name for each input and output, to put in the header. */
    const char *const *input_names, *const *output_names;

    /* Of a kernel: as for kiln_kernel_launch(). */
    const char *grid;
    /* Of a framework's op: the positions of the pointers that it returns. */
    const int *outputs;
    size_t output_count;
    const char *cuda_target; /* of its GPU kernel: by default this machine's GPU, or else "sm_80" */

    /* Of a function on a CPU: the number of threads that its tiles are sized for, by default this
     * machine's. It runs on any number. */
    int threads;
} kiln_export_options;

/* Takes the place of kiln_capture_end(), and writes NAME.h, NAME.c or NAME.cu, any NAME.weights,
 * and for each of several targets a NAME_TARGET.c, into `folder`, which is made if need be. The
 * weights are the present values of all tensors that the function used and was not passed.
 * Afterwards the capture can only be freed. Errors: KILN_E_ARGUMENT if the function writes to a
 * tensor from outside, draws random numbers, runs a shader or uses several devices. */
KILN_API kiln_status kiln_export_capture(kiln_capture *capture, kiln_tensor *const *outputs,
                                         size_t count, const char *folder,
                                         const kiln_export_options *options);

/* The same in steps, for a function with several sizes of input over one set of weights.
 * kiln_export_add() takes the place of kiln_capture_end() for each size. The inputs and outputs of
 * all must agree in number, type and rank. After a failure, each later step gives KILN_E_ARGUMENT.
 * The lists of names in `options` must last until it has been written. */
typedef struct kiln_export kiln_export;

KILN_API kiln_export *kiln_export_begin(const kiln_export_options *options);
KILN_API kiln_status kiln_export_add(kiln_export *exported, kiln_capture *capture,
                                     kiln_tensor *const *outputs, size_t count);
KILN_API kiln_status kiln_export_write(kiln_export *exported, const char *folder);
KILN_API void kiln_export_free(kiln_export *exported);

/* Tunables take the first values that fit the target. */
KILN_API kiln_status kiln_export_kernel(kiln_kernel *kernel, kiln_export_format format,
                                        const char *folder, const kiln_export_options *options);
/* The source file that the above would write. Release it with free(). */
KILN_API char *kiln_export_source(kiln_kernel *kernel, kiln_export_format format,
                                  const kiln_export_options *options);

/* A private folder in the kernel cache, for what is built from such source. Release it with free().
 */
KILN_API char *kiln_export_cache(void);

KILN_END_DECLARATIONS

#endif
