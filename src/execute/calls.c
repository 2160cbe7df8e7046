/* Launching a user's kernel in order with lazy tensors, or recording it in a capture. */
#include "execute/calls.h"
#include "base/error.h"
#include "execute/memory.h"
#include "graph/trace.h"

#include <string.h>

static bool overlap(const kiln_buffer *a, const kiln_buffer *b) {
    return a->address < b->address + b->bytes && b->address < a->address + a->bytes;
}

/* Written tensors come first, since copy-on-write can move them. Loads from a read-only parameter
 * may be reordered past stores, so memory that is passed in both ways is read from a copy. */
static kiln_status gather_memory(const kiln_param *params, int count,
                                 const kiln_call_argument *arguments, kiln_argument *memory) {
    for (int i = 0; i < count; i++) {
        if (!params[i].written) continue;
        int first = 0;
        while (!params[first].written || arguments[first].tensor != arguments[i].tensor) first++;
        memory[i].buffer = first < i ? kiln_buffer_retain(memory[first].buffer)
                                     : kiln_tensor_memory(arguments[i].tensor, true);
        if (!memory[i].buffer) return kiln_earlier_failure();
        if (memory[i].buffer->read_only)
            return kiln_fail(KILN_E_ARGUMENT, "the kernel stores to %s, whose memory is read-only",
                             params[i].name);
    }
    for (int i = 0; i < count; i++) {
        if (!params[i].is_buffer) memory[i].scalar = arguments[i].scalar;
        if (!params[i].is_buffer || params[i].written) continue;
        kiln_buffer *buffer = kiln_tensor_memory(arguments[i].tensor, false);
        bool is_written = false;
        for (int k = 0; k < count && buffer; k++)
            is_written |= params[k].written && overlap(buffer, memory[k].buffer);
        memory[i].buffer = is_written ? kiln_buffer_duplicate(buffer, buffer->bytes) : buffer;
        if (is_written) kiln_buffer_release(buffer);
        if (!memory[i].buffer) return kiln_earlier_failure();
    }
    return KILN_OK;
}

static kiln_status launch(kiln_executable *executable, const kiln_call_argument *arguments,
                          const int64_t grid[3], kiln_work work) {
    int count;
    const kiln_param *params = kiln_executable_params(executable, &count);
    kiln_argument memory[KILN_MAX_PARAMS];
    memset(memory, 0, (size_t)count * sizeof *memory);
    kiln_status status = gather_memory(params, count, arguments, memory);
    if (status == KILN_OK) status = kiln_executable_launch(executable, memory, grid, work);
    for (int i = 0; i < count; i++)
        if (params[i].is_buffer) kiln_buffer_release(memory[i].buffer);
    return status;
}

static kiln_tensor *call_node(kiln_executable *executable, const kiln_call_argument *arguments,
                              const int64_t grid[3], kiln_work work) {
    int count;
    const kiln_param *params = kiln_executable_params(executable, &count);
    kiln_packed_call head = {executable, {grid[0], grid[1], grid[2]}, work};
    size_t head_words = sizeof head / sizeof(int64_t);
    int64_t attributes[sizeof head / sizeof(int64_t) + KILN_MAX_PARAMS];
    memcpy(attributes, &head, sizeof head);
    kiln_tensor *sources[KILN_MAX_PARAMS];
    kiln_operation call = {.kind = KILN_NODE_CALL, .attribute_count = head_words + (size_t)count};
    for (int i = 0; i < count; i++) {
        attributes[head_words + (size_t)i] = (int64_t)arguments[i].scalar;
        if (!params[i].is_buffer) continue;
        sources[call.source_count++] = arguments[i].tensor;
        call.device = arguments[i].tensor->device;
    }
    kiln_tensor *node = kiln_graph_append(call, &KILN_SCALAR_SHAPE, sources, attributes);
    if (node) node->node->trace = kiln_trace_id();
    return node;
}

static kiln_status record(kiln_executable *executable, const kiln_call_argument *arguments,
                          const int64_t grid[3], kiln_work work) {
    int count;
    const kiln_param *params = kiln_executable_params(executable, &count);
    for (int i = 0; i < count; i++)
        for (int k = 0; k < i; k++)
            if (params[i].written && params[k].written &&
                arguments[i].tensor == arguments[k].tensor)
                return kiln_fail(KILN_E_ARGUMENT,
                                 "in a jit function, a kernel cannot store to one tensor as both "
                                 "%s and %s",
                                 params[k].name, params[i].name);
    kiln_tensor *call = call_node(executable, arguments, grid, work);
    if (!call) return kiln_earlier_failure();
    int64_t written = 0;
    for (int i = 0; i < count; i++) {
        if (!params[i].written) continue;
        kiln_tensor *target = arguments[i].tensor;
        kiln_operation result = {KILN_NODE_RESULT, .dtype = target->dtype, .device = target->device,
                                 .source_count = 1, .attribute_count = 1};
        KILN_TRY(
            kiln_graph_rebind(target, kiln_graph_append(result, &target->shape, &call, &written)));
        written++;
    }
    return KILN_OK;
}

kiln_status kiln_launch_on_tensors(kiln_executable *executable, const kiln_call_argument *arguments,
                                   const int64_t grid[3], kiln_work work) {
    if (!executable) return kiln_earlier_failure();
    if (!kiln_trace_id()) return launch(executable, arguments, grid, work);
    kiln_scope scope = kiln_scope_open();
    kiln_status status = record(executable, arguments, grid, work);
    kiln_scope_close(scope);
    return status;
}
