/* An OpenCL layer, for $OPENCL_LAYERS. Under it every kernel has a work-group limit of LIMIT, below
 * the device's, as a kernel with many registers has on a real GPU. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>

#include <string.h>

#ifndef LIMIT
#define LIMIT 32
#endif

static const cl_icd_dispatch *driver;
static cl_icd_dispatch layer;

static cl_int group_info(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info name,
                         size_t size, void *value, size_t *size_out) {
    cl_int result = driver->clGetKernelWorkGroupInfo(kernel, device, name, size, value, size_out);
    if (name == CL_KERNEL_WORK_GROUP_SIZE && value) *(size_t *)value = LIMIT;
    return result;
}

static cl_int enqueue(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t *offset,
                      const size_t *global, const size_t *local, cl_uint wait_count,
                      const cl_event *waits, cl_event *event) {
    size_t threads = 1;
    for (cl_uint axis = 0; local && axis < rank; axis++) threads *= local[axis];
    if (threads > LIMIT) return CL_INVALID_WORK_GROUP_SIZE;
    return driver->clEnqueueNDRangeKernel(queue, kernel, rank, offset, global, local, wait_count,
                                          waits, event);
}

cl_int clGetLayerInfo(cl_layer_info param_name, size_t param_value_size, void *param_value,
                      size_t *param_value_size_ret) {
    cl_layer_api_version version = CL_LAYER_API_VERSION_100;
    if (param_name != CL_LAYER_API_VERSION) return CL_INVALID_VALUE;
    if (param_value_size >= sizeof version) memcpy(param_value, &version, sizeof version);
    if (param_value_size_ret) *param_value_size_ret = sizeof version;
    return CL_SUCCESS;
}

/* The loader passes on the calls that the layer leaves NULL. */
cl_int clInitLayer(cl_uint num_entries, const cl_icd_dispatch *target_dispatch,
                   cl_uint *num_entries_ret, const cl_icd_dispatch **layer_dispatch_ret) {
    driver = target_dispatch;
    layer.clGetKernelWorkGroupInfo = group_info;
    layer.clEnqueueNDRangeKernel = enqueue;
    cl_uint own = sizeof layer / sizeof(void *);
    *num_entries_ret = own < num_entries ? own : num_entries;
    *layer_dispatch_ret = &layer;
    return CL_SUCCESS;
}
