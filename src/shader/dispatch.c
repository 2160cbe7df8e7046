/* Matching a dispatch's tensors and numbers to a shader's parameters. */
#include "execute/calls.h"
#include "shader/shader.h"

#include "base/error.h"

#include <inttypes.h>
#include <math.h>

kiln_status kiln_shader_number(const kiln_kernel_argument *given, kiln_dtype dtype,
                               const char *what, size_t position, kiln_bits *bits) {
    if (given->kind == KILN_ARGUMENT_TENSOR)
        return kiln_fail(KILN_E_TYPE, "%s %zu must be a number", what, position);
    bool is_real = given->kind == KILN_ARGUMENT_REAL;
    double real = is_real ? given->real : (double)given->integer;
    *bits = is_real ? kiln_bits_from_double(dtype, real)
                    : kiln_bits_convert(dtype, KILN_I64, (kiln_bits)given->integer);
    if (kiln_dtype_is_float(dtype) ||
        (is_real ? kiln_bits_to_double(dtype, *bits) == real : *bits == (kiln_bits)given->integer))
        return KILN_OK;
    return kiln_fail(trunc(real) == real ? KILN_E_OVERFLOW : KILN_E_TYPE,
                     "%s %zu is %s, which cannot hold %.17g", what, position,
                     kiln_dtype_name(dtype), real);
}

static kiln_status check_counts(const kiln_shader *shader, const kiln_dispatch *dispatch) {
    const kiln_device *device = shader->device;
    size_t buffers = 0, numbers = 0;
    for (int i = 0; i < shader->interface.param_count; i++)
        ++*(shader->interface.params[i].is_buffer ? &buffers : &numbers);
    size_t given = dispatch->push_constants ? dispatch->push_constant_count : 0;
    if (numbers != given)
        return kiln_fail(KILN_E_TYPE, "the shader takes %zu push constants, but was given %zu",
                         numbers, given);
    if (device->target.language != KILN_LANGUAGE_GLSL && buffers != dispatch->buffer_count)
        return kiln_fail(KILN_E_TYPE, "the shader takes %zu buffers, but was given %zu", buffers,
                         dispatch->buffer_count);
    for (int axis = 0; axis < 3; axis++) {
        /* OpenCL has no such limit, and `max_groups` is only Kiln's own limit for generated
         * kernels. */
        int64_t most = device->target.language == KILN_LANGUAGE_OPENCL
                           ? INT32_MAX / shader->local_size[axis]
                           : device->limits.max_groups[axis];
        if (dispatch->groups[axis] < 0 || dispatch->groups[axis] > most)
            return kiln_fail(dispatch->groups[axis] < 0 ? KILN_E_ARGUMENT : KILN_E_LIMIT,
                             "%" PRId64 " work groups along axis %d, but %s allows 0 to %" PRId64,
                             dispatch->groups[axis], axis, device->name, most);
    }
    return KILN_OK;
}

static kiln_status take_buffer(const kiln_device *device, const kiln_dispatch *dispatch,
                               size_t position, kiln_call_argument *argument) {
    if (!dispatch->buffers || position >= dispatch->buffer_count)
        return kiln_fail(KILN_E_ARGUMENT,
                         "the shader's binding %zu is missing: it was given %zu buffers", position,
                         dispatch->buffer_count);
    kiln_tensor *tensor = dispatch->buffers[position];
    if (!tensor) return kiln_earlier_failure();
    if (kiln_tensor_device(tensor) != device)
        return kiln_fail(KILN_E_ARGUMENT, "buffer %zu is on '%s', but the shader is on %s",
                         position, kiln_device_name(kiln_tensor_device(tensor)), device->name);
    uint64_t bytes =
        (uint64_t)kiln_tensor_size(tensor) * kiln_dtype_size(kiln_tensor_dtype(tensor));
    if (bytes > device->limits.max_buffer_bytes)
        return kiln_fail(KILN_E_LIMIT,
                         "buffer %zu has %" PRIu64 " bytes, but the limit of %s is %" PRIu64,
                         position, bytes, device->name, device->limits.max_buffer_bytes);
    *argument = (kiln_call_argument){tensor};
    return KILN_OK;
}

kiln_status kiln_shader_arguments(const kiln_shader *shader, const kiln_dispatch *dispatch,
                                  kiln_call_argument *arguments) {
    if (!shader) return kiln_earlier_failure();
    if (!dispatch) return kiln_fail(KILN_E_ARGUMENT, "the dispatch is NULL");
    KILN_TRY(check_counts(shader, dispatch));
    bool is_vulkan = shader->device->target.language == KILN_LANGUAGE_GLSL;
    uint32_t pushed[KILN_MAX_PARAMS] = {0};
    size_t buffers = 0, numbers = 0;
    for (int i = 0; i < shader->interface.param_count; i++) {
        const kiln_interface_param *param = &shader->interface.params[i];
        if (param->is_buffer) {
            KILN_TRY(take_buffer(shader->device, dispatch, is_vulkan ? param->location : buffers++,
                                 arguments++));
            continue;
        }
        kiln_bits bits;
        KILN_TRY(kiln_shader_number(&dispatch->push_constants[numbers], param->dtype,
                                    "push constant", numbers, &bits));
        numbers++;
        if (is_vulkan)
            kiln_bits_store(param->dtype, (char *)pushed + param->location, bits);
        else
            *arguments++ = (kiln_call_argument){.scalar = bits};
    }
    for (int i = 0; i < shader->pushed_words; i++)
        *arguments++ = (kiln_call_argument){.scalar = pushed[i]};
    return KILN_OK;
}

bool kiln_shader_writes(const kiln_shader *shader, size_t position) {
    if (!shader) return false;
    bool is_vulkan = shader->device->target.language == KILN_LANGUAGE_GLSL;
    size_t buffers = 0;
    for (int i = 0; i < shader->interface.param_count; i++) {
        const kiln_interface_param *param = &shader->interface.params[i];
        if (param->is_buffer && (is_vulkan ? param->location : buffers++) == position)
            return param->written;
    }
    return false;
}

kiln_status kiln_shader_launch(kiln_shader *shader, const kiln_dispatch *dispatch) {
    kiln_call_argument arguments[KILN_MAX_PARAMS];
    KILN_TRY(kiln_shader_arguments(shader, dispatch, arguments));
    return kiln_launch_on_tensors(shader->executable, arguments, dispatch->groups, (kiln_work){0});
}
