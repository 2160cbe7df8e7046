/* Building the CALL node of a kernel, and its RESULT nodes. */
#include "algorithms/call.h"

#include "base/error.h"
#include "graph/tensor.h"

#include <string.h>

kiln_status kiln_call_begin(kiln_call *call, const char *name, kiln_device *target) {
    *call = (kiln_call){kiln_ir_create(name), target};
    if (!call->ir) return KILN_E_NOMEM;
    call->ir->hints[KILN_HINT_DISJOINT_STORES] = true;
    return KILN_OK;
}

kiln_ref kiln_call_input(kiln_call *call, const char *name, kiln_dtype type, kiln_tensor *tensor) {
    if (!tensor) call->ir->status = kiln_earlier_failure();
    call->scalars[call->ir->param_count] = (kiln_bits)call->ir->param_count;
    call->sources[call->source_count++] = tensor;
    call->bytes += (uint64_t)kiln_tensor_size(tensor) * kiln_dtype_size(kiln_tensor_dtype(tensor));
    return kiln_ir_buffer(call->ir, name, type, false, 0);
}

kiln_ref kiln_call_output(kiln_call *call, const char *name, kiln_dtype type, kiln_dtype dtype,
                          const kiln_shape *shape, kiln_tensor **tensor) {
    uint64_t bytes = (uint64_t)kiln_shape_size(shape) * kiln_dtype_size(dtype);
    call->scalars[call->ir->param_count] = KILN_FRESH_BUFFER + bytes;
    call->outputs[call->output_count].tensor = tensor;
    call->outputs[call->output_count].dtype = dtype;
    call->outputs[call->output_count++].shape = *shape;
    call->bytes += bytes;
    return kiln_ir_buffer(call->ir, name, type, true, 0);
}

kiln_ref kiln_call_scalar(kiln_call *call, const char *name, kiln_dtype type, kiln_bits value) {
    call->scalars[call->ir->param_count] = kiln_bits_wrap(type, value);
    return kiln_ir_scalar(call->ir, name, type, 1);
}

kiln_status kiln_call_finish(kiln_call *call, const int64_t grid[3], uint64_t flops) {
    size_t count = (size_t)call->ir->param_count;
    kiln_packed_call head = {kiln_executable_get(call->target, call->ir),
                             {grid[0], grid[1], grid[2]},
                             {flops, call->bytes}};
    if (!head.executable) return kiln_earlier_failure();
    enum { HEAD_WORDS = sizeof head / sizeof(int64_t) };
    int64_t attributes[HEAD_WORDS + KILN_MOST_CALL_PARAMS];
    memcpy(attributes, &head, sizeof head);
    memcpy(attributes + HEAD_WORDS, call->scalars, count * sizeof *call->scalars);
    kiln_device *device = call->sources[0]->device;
    kiln_tensor *node =
        kiln_graph_append((kiln_operation){KILN_NODE_CALL, .device = device,
                                           .source_count = (size_t)call->source_count,
                                           .attribute_count = HEAD_WORDS + count},
                          &KILN_SCALAR_SHAPE, call->sources, attributes);
    kiln_executable_release(head.executable);
    for (int64_t i = 0; i < call->output_count && node; i++) {
        kiln_operation result = {KILN_NODE_RESULT, .dtype = call->outputs[i].dtype,
                                 .device = device, .source_count = 1, .attribute_count = 1};
        if (!(*call->outputs[i].tensor =
                  kiln_graph_append(result, &call->outputs[i].shape, &node, &i)))
            node = NULL;
    }
    return node ? KILN_OK : kiln_earlier_failure();
}
