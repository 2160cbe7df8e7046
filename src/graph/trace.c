/* Placeholders and guards of the capture that a thread is making. */
#include "graph/trace.h"

#include "graph/quantized.h"
#include "runtime/observe.h"

#include <stdlib.h>
#include <string.h>

static _Thread_local kiln_trace *current;
static _Thread_local kiln_precision default_precision;

kiln_precision kiln_set_default_precision(kiln_precision precision) {
    kiln_precision before = default_precision;
    if ((unsigned)precision <= KILN_PRECISION_BF16) default_precision = precision;
    return before;
}

kiln_precision kiln_default_precision(void) { return default_precision; }

void kiln_trace_begin(kiln_trace *trace) {
    static _Atomic uint64_t last_id;
    trace->id = ++last_id;
    trace->precision = default_precision;
    current = trace;
}

void kiln_trace_end(kiln_trace *trace) {
    if (current == trace) current = NULL;
}

void kiln_trace_release_tensors(kiln_trace *trace) {
    for (size_t i = 0; i < trace->input_count; i++) {
        kiln_release(trace->inputs[i].original);
        kiln_release(trace->inputs[i].placeholder);
        kiln_node_release(trace->inputs[i].first_node);
    }
    free(trace->table);
    trace->table = NULL;
    trace->input_count = trace->table_size = 0;
    for (size_t i = 0; i < trace->guard_count; i++) {
        kiln_release(trace->guards[i].tensor);
        trace->guards[i].tensor = NULL;
    }
}

void kiln_trace_free(kiln_trace *trace) {
    kiln_trace_end(trace);
    kiln_trace_release_tensors(trace);
    for (size_t i = 0; i < trace->guard_count; i++) free(trace->guards[i].message);
    free(trace->inputs);
    free(trace->guards);
    *trace = (kiln_trace){0};
}

kiln_trace *kiln_trace_current(void) { return current; }
uint64_t kiln_trace_id(void) { return current ? current->id : 0; }

bool kiln_origins_wanted(void) { return current || kiln_launches_observed(); }

/* The entry of the table that has the tensor, or is to. */
static size_t *entry_for(const kiln_trace *trace, const kiln_tensor *original) {
    kiln_hash hash = {0};
    kiln_hash_word(&hash, (uintptr_t)original);
    for (size_t at = hash.low;; at++) {
        size_t *entry = &trace->table[at % trace->table_size];
        if (!*entry || trace->inputs[*entry - 1].original == original) return entry;
    }
}

static bool grow_table(kiln_trace *trace) {
    size_t size = 4 * trace->input_count + 16, *table = kiln_allocate(size, sizeof *table);
    if (!table) return false;
    free(trace->table);
    trace->table = table;
    trace->table_size = size;
    for (size_t i = 0; i < trace->input_count; i++)
        *entry_for(trace, trace->inputs[i].original) = i + 1;
    return true;
}

static kiln_node *placeholder_node(const kiln_trace *trace, const kiln_operation *like) {
    kiln_shape shape = kiln_operation_shape(like);
    kiln_node *node = kiln_node_create(
        (kiln_operation){KILN_NODE_PLACEHOLDER, .dtype = like->dtype, .device = like->device},
        &shape);
    if (!node) return NULL;
    node->scalar = trace->input_count;
    node->trace = trace->id;
    return node;
}

/* For the caller to release. Of a quantised tensor, only the words are an input. */
static kiln_tensor *make_placeholder(const kiln_trace *trace, kiln_tensor *original) {
    kiln_graph_lock();
    kiln_node *node = original->node;
    node->references++;
    kiln_graph_unlock();
    const kiln_node *stored = node->packing ? kiln_dequantize_node(node)->sources[0] : node;
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *input = kiln_tensor_wrap(placeholder_node(trace, &stored->operation));
    input = kiln_retain(node->packing ? kiln_with_words(node, input) : input);
    kiln_scope_close(scope);
    kiln_node_release(node);
    return input;
}

kiln_trace_input *kiln_trace_input_for(kiln_trace *trace, kiln_tensor *original) {
    if (2 * trace->input_count >= trace->table_size && !grow_table(trace)) return NULL;
    size_t *entry = entry_for(trace, original);
    if (*entry) return &trace->inputs[*entry - 1];

    if (!KILN_RESERVE(trace->inputs, trace->input_capacity, trace->input_count + 1)) return NULL;
    kiln_tensor *placeholder = make_placeholder(trace, original);
    if (!placeholder) return NULL;
    kiln_node *node = placeholder->node;
    node->references++;
    kiln_trace_input *input = &trace->inputs[trace->input_count++];
    *entry = trace->input_count;
    *input = (kiln_trace_input){kiln_retain(original), placeholder, node, false};
    return input;
}

kiln_tensor *kiln_trace_resolve(kiln_tensor *tensor) {
    kiln_trace *trace = current;
    if (!trace || !tensor || tensor->trace == trace->id || !tensor->device) return tensor;
    kiln_trace_input *input = kiln_trace_input_for(trace, tensor);
    if (!input) return NULL;
    input->used_directly = !input->is_added;
    return input->placeholder;
}

kiln_status kiln_trace_add_guard(kiln_trace *trace, kiln_tensor *tensor, kiln_interval allowed,
                                 const char *message) {
    if (!KILN_RESERVE(trace->guards, trace->guard_capacity, trace->guard_count + 1))
        return KILN_E_NOMEM;
    char *copy = message ? kiln_duplicate_text(message) : NULL;
    if (message && !copy) return KILN_E_NOMEM;
    trace->guards[trace->guard_count++] = (kiln_guard){kiln_retain(tensor), allowed, copy};
    return KILN_OK;
}

kiln_tensor *kiln_trace_last_effect(const kiln_trace *trace) {
    for (size_t i = trace->guard_count; i-- > 0;)
        if (!trace->guards[i].message) return trace->guards[i].tensor;
    return NULL;
}
