/* Building and launching kernels. */
#include "drivers/opencl/opencl.h"

#include <stdlib.h>

typedef struct kernel {
    cl_kernel handle;
    kiln_prototype prototype;
} kernel;

static cl_int build(const kiln_cl_queue *queue, cl_program program, const char *macros,
                    const char *options) {
    kiln_text all = {0};
    kiln_text_printf(&all, "-cl-std=CL1.2 -w %s %s %s",
                     queue->has_exact_divide ? "-cl-fp32-correctly-rounded-divide-sqrt" : "",
                     macros ? macros : "", options);
    cl_int result = all.failed
                        ? CL_OUT_OF_HOST_MEMORY
                        : kiln_cl.clBuildProgram(program, 1, &queue->device, all.chars, NULL, NULL);
    kiln_text_free(&all);
    return result;
}

static kiln_status report_log(const kiln_cl_queue *queue, cl_program program) {
    size_t bytes = 0;
    kiln_cl.clGetProgramBuildInfo(program, queue->device, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *log = kiln_allocate(bytes + 1, 1);
    if (!log) return KILN_E_NOMEM;
    kiln_cl.clGetProgramBuildInfo(program, queue->device, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
    kiln_fail(KILN_E_COMPILE, "opencl: the compiler failed:\n%.3000s", log);
    free(log);
    return KILN_E_COMPILE;
}

kiln_status kiln_cl_build(const kiln_cl_queue *queue, const char *source, const char *macros,
                          const char *options, cl_program *program) {
    KILN_TRY(kiln_cl_usable(queue));
    cl_int result;
    *program = kiln_cl.clCreateProgramWithSource(queue->context, 1, &source, NULL, &result);
    KILN_TRY(kiln_cl_check(result, "create a program"));
    result = build(queue, *program, macros, options);
    if (result == CL_SUCCESS) return KILN_OK;
    kiln_status status = result == CL_OUT_OF_HOST_MEMORY ? kiln_cl_check(result, "compile")
                                                         : report_log(queue, *program);
    kiln_cl.clReleaseProgram(*program);
    return status;
}

static cl_program from_binary(const kiln_cl_queue *queue, const kiln_text *native) {
    const unsigned char *bytes = (const unsigned char *)native->chars;
    cl_program program = kiln_cl.clCreateProgramWithBinary(queue->context, 1, &queue->device,
                                                           &native->length, &bytes, NULL, NULL);
    if (!program || build(queue, program, NULL, "") == CL_SUCCESS) return program;
    kiln_cl.clReleaseProgram(program);
    return NULL;
}

static void save_binary(cl_program program, kiln_text *native) {
    size_t bytes = 0;
    kiln_cl.clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL);
    char *binary = bytes ? malloc(bytes) : NULL;
    if (binary && kiln_cl.clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary,
                                           (void *)&binary, NULL) == CL_SUCCESS)
        kiln_text_append(native, binary, bytes);
    free(binary);
}

/* Kiln can lower its own kernels again. A user's has the size that the user chose, and its launch
 * reports one that is too large. */
static kiln_status check_work_group(const kiln_cl_queue *queue, const kernel *self) {
    if (self->prototype.entry) return KILN_OK;
    size_t limit, threads = (size_t)kiln_prototype_threads(&self->prototype);
    KILN_TRY(kiln_cl_check(kiln_cl.clGetKernelWorkGroupInfo(self->handle, queue->device,
                                                            CL_KERNEL_WORK_GROUP_SIZE, sizeof limit,
                                                            &limit, NULL),
                           "query a kernel"));
    if (threads <= limit) return KILN_OK;
    return kiln_fail(KILN_E_LIMIT, "opencl: a kernel has %zu threads, but its limit is %zu",
                     threads, limit);
}

kiln_status kiln_cl_load(kiln_queue *handle, const kiln_text *source,
                         const kiln_prototype *prototype, kiln_text *native,
                         kiln_function **function) {
    kiln_cl_queue *queue = kiln_as_opencl(handle);
    KILN_TRY(kiln_cl_usable(queue));
    cl_program program = native->length ? from_binary(queue, native) : NULL;
    if (!program) KILN_TRY(kiln_cl_build(queue, source->chars, prototype->macros, "", &program));
    /* PoCL has a cache of its own, and would compile a second time to give a binary. */
    if (!native->length && !queue->is_cpu) save_binary(program, native);
    cl_int result;
    kernel made = {kiln_cl.clCreateKernel(program, kiln_prototype_entry(prototype), &result),
                   *prototype};
    kiln_cl.clReleaseProgram(program);
    KILN_TRY(kiln_cl_check(result, "load a kernel"));
    kiln_status status = check_work_group(queue, &made);
    if (status == KILN_OK && !(*function = kiln_duplicate(&made, 1, sizeof made)))
        status = KILN_E_NOMEM;
    if (status != KILN_OK) kiln_cl.clReleaseKernel(made.handle);
    return status;
}

void kiln_cl_unload(kiln_queue *handle, kiln_function *function) {
    if (kiln_as_opencl(handle)->generation == kiln_fork_generation())
        kiln_cl.clReleaseKernel(((kernel *)function)->handle);
    free(function);
}

static kiln_status queue_launch(kiln_cl_queue *queue, const kernel *self,
                                const kiln_launch *launch) {
    for (int i = 0; i < launch->word_count; i++) {
        kiln_word_kind kind = self->prototype.kinds[i];
        bool is_scalar = kind <= KILN_WORD_LARGEST_SCALAR;
        cl_mem object;
        if (!is_scalar)
            KILN_TRY(kiln_cl_argument(queue, launch->words[i], launch->sizes[i], kind, &object));
        KILN_TRY(kiln_cl_check(kiln_cl.clSetKernelArg(self->handle, (cl_uint)i,
                                                      is_scalar ? kind : sizeof(cl_mem),
                                                      is_scalar ? (const void *)&launch->words[i]
                                                                : (const void *)&object),
                               "pass an argument"));
    }
    size_t local[3], global[3];
    for (int axis = 0; axis < 3; axis++) {
        local[axis] = (size_t)launch->threads[axis];
        global[axis] = local[axis] * (size_t)launch->grid[axis];
    }
    cl_int result = kiln_cl.clEnqueueNDRangeKernel(queue->commands, self->handle, 3, NULL, global,
                                                   local, 0, NULL, NULL);
    return kiln_cl_check(result ? result : kiln_cl.clFlush(queue->commands), "launch a kernel");
}

kiln_status kiln_cl_launch(kiln_queue *handle, kiln_function *function, const kiln_launch *launch) {
    kiln_cl_queue *queue = kiln_as_opencl(handle);
    KILN_TRY(kiln_cl_usable(queue));
    pthread_mutex_lock(&queue->lock);
    kiln_status status = queue_launch(queue, (const kernel *)function, launch);
    pthread_mutex_unlock(&queue->lock);
    return status;
}
