/* The parameters of a user's OpenCL C kernel, as its compiler reports it. */
#include "drivers/opencl/opencl.h"

#include <string.h>

static kiln_dtype scalar_named(const char *name) {
    static const char *const names[KILN_DTYPE_COUNT] = {
        [KILN_I8] = "char",  [KILN_I16] = "short",  [KILN_I32] = "int",   [KILN_I64] = "long",
        [KILN_U8] = "uchar", [KILN_U16] = "ushort", [KILN_U32] = "uint",  [KILN_U64] = "ulong",
        [KILN_F16] = "half", [KILN_F32] = "float",  [KILN_F64] = "double"};
    for (int dtype = 0; dtype < KILN_DTYPE_COUNT; dtype++)
        if (names[dtype] && strcmp(names[dtype], name) == 0) return dtype;
    return KILN_AUTO;
}

static kiln_status read_parameter(cl_kernel kernel, cl_uint position, kiln_interface *interface) {
    cl_kernel_arg_address_qualifier space = 0;
    cl_kernel_arg_type_qualifier qualifiers = 0;
    char type[256] = "";
    kiln_cl.clGetKernelArgInfo(kernel, position, CL_KERNEL_ARG_ADDRESS_QUALIFIER, sizeof space,
                               &space, NULL);
    kiln_cl.clGetKernelArgInfo(kernel, position, CL_KERNEL_ARG_TYPE_QUALIFIER, sizeof qualifiers,
                               &qualifiers, NULL);
    kiln_cl.clGetKernelArgInfo(kernel, position, CL_KERNEL_ARG_TYPE_NAME, sizeof type - 1, type,
                               NULL);
    kiln_interface_param *param = &interface->params[interface->param_count++];
    param->is_buffer = space != CL_KERNEL_ARG_ADDRESS_LOCAL && strchr(type, '*');
    param->written = param->is_buffer && space == CL_KERNEL_ARG_ADDRESS_GLOBAL &&
                     !(qualifiers & CL_KERNEL_ARG_TYPE_CONST);
    param->dtype = scalar_named(type);
    if (param->is_buffer || param->dtype != KILN_AUTO) return KILN_OK;
    return kiln_fail(
        KILN_E_TYPE,
        "%s: argument %u is %s%s, but may be a global pointer, or a number of a built-in type",
        interface->entry, position, space == CL_KERNEL_ARG_ADDRESS_LOCAL ? "__local " : "", type);
}

static kiln_status read_kernel(const kiln_cl_queue *queue, cl_kernel kernel,
                               kiln_interface *interface) {
    cl_uint count = 0;
    size_t threads[3] = {0};
    cl_ulong shared = 0;
    kiln_cl.clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof count, &count, NULL);
    kiln_cl.clGetKernelWorkGroupInfo(kernel, queue->device, CL_KERNEL_COMPILE_WORK_GROUP_SIZE,
                                     sizeof threads, threads, NULL);
    kiln_cl.clGetKernelWorkGroupInfo(kernel, queue->device, CL_KERNEL_LOCAL_MEM_SIZE, sizeof shared,
                                     &shared, NULL);
    for (int axis = 0; axis < 3; axis++) interface->threads[axis] = (int64_t)threads[axis];
    interface->shared_bytes = shared;
    if (count > KILN_MAX_PARAMS)
        return kiln_fail(KILN_E_LIMIT, "%s has more than %d arguments", interface->entry,
                         KILN_MAX_PARAMS);
    for (cl_uint i = 0; i < count; i++) KILN_TRY(read_parameter(kernel, i, interface));
    return KILN_OK;
}

static kiln_status read_program(const kiln_cl_queue *queue, cl_program program,
                                kiln_interface *interface) {
    char names[1024] = "";
    kiln_cl.clGetProgramInfo(program, CL_PROGRAM_KERNEL_NAMES, sizeof names - 1, names, NULL);
    if (!interface->entry[0] && !strchr(names, ';') && strlen(names) < sizeof interface->entry)
        memcpy(interface->entry, names, strlen(names));
    cl_kernel kernel = kiln_cl.clCreateKernel(program, interface->entry, NULL);
    if (!kernel)
        return kiln_fail(KILN_E_ARGUMENT,
                         "the entry must name one of the source's kernels, which are: %s", names);
    kiln_status status = read_kernel(queue, kernel, interface);
    kiln_cl.clReleaseKernel(kernel);
    return status;
}

kiln_status kiln_cl_inspect(kiln_queue *handle, const char *source, const char *macros,
                            kiln_interface *interface) {
    cl_program program;
    KILN_TRY(
        kiln_cl_build(kiln_as_opencl(handle), source, macros, "-cl-kernel-arg-info", &program));
    kiln_status status = read_program(kiln_as_opencl(handle), program, interface);
    kiln_cl.clReleaseProgram(program);
    return status;
}
