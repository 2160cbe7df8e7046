/* Launching a user's kernel in order with lazy tensors, or recording it in a capture. */
#include "execute/calls.h"
#include "base/error.h"
#include "execute/memory.h"
#include "graph/tape.h"
#include "graph/trace.h"

#include <string.h>

static bool stores_to(const kiln_param *params, const kiln_call_argument *arguments, int i) {
    return params[i].written && !arguments[i].is_aliased;
}

/* The first written parameter that is given the same tensor as the written parameter `i`. */
static int first_alias(const kiln_param *params, const kiln_call_argument *arguments, int i) {
    int first = 0;
    while (!params[first].written ||
           kiln_trace_resolve(arguments[first].tensor) != kiln_trace_resolve(arguments[i].tensor))
        first++;
    return first;
}

static bool overlap(const kiln_buffer *a, const kiln_buffer *b) {
    return kiln_spans_overlap((kiln_span){a->address, a->bytes}, (kiln_span){b->address, b->bytes});
}

/* Tensors that are stored to come first, since copy-on-write can move them. A shader is not
 * compiled anew for aliased arguments, so a read-only parameter that overlaps one of them gets a
 * copy. */
static kiln_status gather_memory(const kiln_param *params, int count,
                                 const kiln_call_argument *arguments, kiln_argument *memory) {
    for (int i = 0; i < count; i++) {
        if (!stores_to(params, arguments, i)) continue;
        int first = 0;
        while (!stores_to(params, arguments, first) ||
               arguments[first].tensor != arguments[i].tensor)
            first++;
        memory[i].buffer = first < i ? kiln_buffer_retain(memory[first].buffer)
                                     : kiln_tensor_memory(arguments[i].tensor, true);
        if (!memory[i].buffer) return kiln_earlier_failure();
        if (memory[i].buffer->read_only)
            return kiln_fail(KILN_E_ARGUMENT, "the kernel stores to %s, whose memory is read-only",
                             params[i].name);
    }
    for (int i = 0; i < count; i++) {
        if (!params[i].is_buffer) memory[i].scalar = arguments[i].scalar;
        if (!params[i].is_buffer || stores_to(params, arguments, i)) continue;
        kiln_buffer *buffer = kiln_tensor_memory(arguments[i].tensor, false);
        bool is_written = false;
        for (int k = 0; k < count && buffer && !params[i].written; k++)
            is_written |= stores_to(params, arguments, k) && overlap(buffer, memory[k].buffer);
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
        attributes[head_words + (size_t)i] =
            params[i].written ? first_alias(params, arguments, i) : i;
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
        if (params[i].is_buffer && !kiln_trace_resolve(arguments[i].tensor))
            return kiln_earlier_failure();
    kiln_tensor *call = call_node(executable, arguments, grid, work);
    if (!call) return kiln_earlier_failure();
    int64_t written = 0;
    for (int i = 0; i < count; i++) {
        if (!params[i].written || first_alias(params, arguments, i) < i) continue;
        kiln_tensor *target = kiln_trace_resolve(arguments[i].tensor);
        kiln_trace *trace = kiln_trace_current();
        for (size_t k = 0; k < trace->input_count; k++)
            trace->inputs[k].is_stored_to |= trace->inputs[k].placeholder == target;
        kiln_operation result = {KILN_NODE_RESULT, .dtype = target->dtype, .device = target->device,
                                 .source_count = 1, .attribute_count = 1};
        KILN_TRY(
            kiln_graph_rebind(target, kiln_graph_append(result, &target->shape, &call, &written)));
        written++;
    }
    return KILN_OK;
}

/* Lists the arguments that a gradient is being traced through, as they are before the launch. */
static size_t list_traced(kiln_executable *executable, const kiln_call_argument *arguments,
                          kiln_tensor **traced) {
    int count;
    const kiln_param *params = kiln_executable_params(executable, &count);
    size_t found = 0;
    for (int i = 0; i < count; i++) {
        const kiln_entry *entry = params[i].is_buffer ? kiln_entry_of(arguments[i].tensor) : NULL;
        if (entry) traced[found++] = entry->value;
    }
    return found;
}

/* What the kernel stores gets an entry, so that a gradient which reaches it is refused by name. */
static kiln_status trace_results(kiln_executable *executable, const kiln_call_argument *arguments,
                                 kiln_tensor *const *traced, size_t traced_count) {
    int count;
    const kiln_param *params = kiln_executable_params(executable, &count);
    const char *name = kiln_executable_ir(executable)->name;
    for (int i = 0; i < count; i++)
        if (stores_to(params, arguments, i) &&
            !kiln_record((kiln_entry){KILN_NODE_CALL, KILN_OP_NOP, arguments[i].tensor, traced,
                                      traced_count, name, strlen(name) + 1}))
            return kiln_earlier_failure();
    return KILN_OK;
}

kiln_status kiln_launch_on_tensors(kiln_executable *executable, const kiln_call_argument *arguments,
                                   const int64_t grid[3], kiln_work work) {
    if (!executable) return kiln_earlier_failure();
    kiln_tensor *traced[KILN_MAX_PARAMS];
    size_t traced_count = kiln_tape_current() ? list_traced(executable, arguments, traced) : 0;
    kiln_scope scope = kiln_scope_open();
    kiln_tape *tape = kiln_tape_pause();
    kiln_status status = (kiln_trace_id() ? record : launch)(executable, arguments, grid, work);
    kiln_tape_resume(tape);
    kiln_scope_close(scope);
    KILN_TRY(status);
    return traced_count ? trace_results(executable, arguments, traced, traced_count) : KILN_OK;
}
