/* Reaching a tensor's memory, without letting a write to it change another tensor. */
#include "execute/memory.h"
#include "base/error.h"
#include "graph/composite.h"
#include "graph/quantized.h"
#include "graph/tape.h"
#include "graph/trace.h"

static size_t bytes_of(const kiln_tensor *tensor) {
    return (size_t)kiln_shape_size(&tensor->shape) * kiln_dtype_size(tensor->dtype);
}

/* Whether another library can write to its memory, or to that which it is a strided view of. */
static bool shows_shared_memory(kiln_tensor *tensor, bool *is_view) {
    kiln_graph_lock();
    *is_view = !tensor->node->buffer;
    bool shared = kiln_node_is_shared(tensor->node);
    kiln_graph_unlock();
    return shared && !kiln_trace_id();
}

bool kiln_tensor_is_shared(kiln_tensor *tensor) { return shows_shared_memory(tensor, &(bool){0}); }

kiln_span kiln_shared_span(const kiln_tensor *tensor) {
    kiln_span span = {0};
    if (tensor->composite) return span;
    kiln_graph_lock();
    const kiln_buffer *buffer = tensor->node->buffer;
    if (buffer && buffer->shared) span = (kiln_span){buffer->address, bytes_of(tensor)};
    kiln_graph_unlock();
    return span;
}

/* The present values, in memory of their own, while the tensor goes on showing the shared one. */
static kiln_tensor *detached(kiln_tensor *tensor) {
    kiln_operation same = {.kind = KILN_NODE_RESHAPE,
                           .dtype = tensor->dtype,
                           .device = tensor->device,
                           .source_count = 1};
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *copy = kiln_graph_append(same, &tensor->shape, &tensor, NULL);
    return kiln_scope_return(scope, kiln_realize(copy) == KILN_OK ? copy : NULL);
}

kiln_tensor *kiln_copy(kiln_tensor *tensor) {
    bool is_view;
    if (!tensor) return NULL;
    if (tensor->composite) return kiln_composite_alias(tensor);
    return shows_shared_memory(tensor, &is_view) ? detached(tensor)
                                                 : kiln_tensor_wrap(kiln_tensor_node(tensor));
}

/* Another thread may write to the tensor between its being realized and looked at. */
static kiln_buffer *realized_memory(kiln_tensor *tensor, bool *has_other_names) {
    for (;;) {
        kiln_graph_lock();
        const kiln_node *node = tensor->node;
        kiln_buffer *buffer = kiln_buffer_retain(node->buffer);
        *has_other_names = node->references > 1;
        bool is_captured =
            kiln_trace_id() && (node->trace == kiln_trace_id() || tensor->trace != kiln_trace_id());
        kiln_graph_unlock();
        if (is_captured) {
            kiln_buffer_release(buffer);
            kiln_fail(KILN_E_ARGUMENT, "a jit function cannot read the values of a tensor while it "
                                       "is being captured: return the tensor instead");
            return NULL;
        }
        if (buffer || kiln_realize(tensor) != KILN_OK) return buffer;
    }
}

/* The tensor keeps shared memory, and those made from it get the copy; else it takes the copy. */
static kiln_buffer *part_from_others(kiln_tensor *tensor, kiln_buffer *buffer) {
    kiln_buffer *copy = kiln_buffer_duplicate(buffer, bytes_of(tensor));
    kiln_buffer *own = buffer->shared ? buffer : copy, *spare = buffer->shared ? copy : buffer;
    kiln_node *node = copy ? kiln_node_of_buffer(own, tensor->dtype, &tensor->shape) : NULL;
    if (!node) {
        kiln_buffer_release(copy);
        kiln_buffer_release(buffer);
        return NULL;
    }
    kiln_graph_lock();
    if (own == buffer && tensor->node->buffer == buffer) {
        tensor->node->buffer = copy;
        spare = buffer;
    }
    kiln_node_release_locked(tensor->node);
    tensor->node = node;
    kiln_graph_unlock();
    kiln_buffer_release(spare);
    return own;
}

static kiln_buffer *gathered_memory(kiln_tensor *tensor, bool exclusive) {
    if (exclusive) {
        kiln_fail(KILN_E_ARGUMENT, "a tensor on %.200s has no one memory to write to",
                  tensor->device->name);
        return NULL;
    }
    kiln_scope scope = kiln_scope_open();
    kiln_buffer *buffer = kiln_tensor_memory(kiln_composite_whole(tensor), false);
    kiln_scope_close(scope);
    return buffer;
}

/* A tensor that is to be written becomes an ordinary one. Any other stays packed. */
static kiln_buffer *dequantized_memory(kiln_tensor *tensor, bool exclusive) {
    kiln_scope scope = kiln_scope_open();
    kiln_tensor *floats = kiln_unquantized(tensor);
    kiln_buffer *buffer = kiln_tensor_memory(floats, exclusive);
    if (buffer && exclusive && kiln_graph_rebind(tensor, floats) != KILN_OK) {
        kiln_buffer_release(buffer);
        buffer = NULL;
    }
    kiln_scope_close(scope);
    return buffer;
}

kiln_buffer *kiln_stored_memory(kiln_tensor *tensor, bool exclusive) {
    if (!tensor || !tensor->packing) return kiln_tensor_memory(tensor, exclusive);
    kiln_scope scope = kiln_scope_open();
    kiln_buffer *buffer = kiln_tensor_memory(kiln_stored_form(tensor), false);
    kiln_scope_close(scope);
    return buffer;
}

kiln_buffer *kiln_tensor_memory(kiln_tensor *tensor, bool exclusive) {
    if (!tensor || kiln_check_untraced(tensor) != KILN_OK) return NULL;
    if (tensor->composite) return gathered_memory(tensor, exclusive);
    if (tensor->packing) return dequantized_memory(tensor, exclusive);
    bool is_view, has_other_names;
    if (!exclusive && shows_shared_memory(tensor, &is_view) && is_view) {
        kiln_scope scope = kiln_scope_open();
        kiln_tensor *copy = detached(tensor);
        kiln_buffer *buffer = copy ? realized_memory(copy, &has_other_names) : NULL;
        kiln_scope_close(scope);
        return buffer;
    }
    kiln_buffer *buffer = realized_memory(tensor, &has_other_names);
    if (!buffer || !exclusive) return buffer;
    bool is_seen = buffer->shared ? has_other_names && !buffer->read_only
                                  : has_other_names || buffer->references > 2 || buffer->read_only;
    kiln_graph_lock();
    tensor->node->exposed = true;
    kiln_graph_unlock();
    return is_seen ? part_from_others(tensor, buffer) : buffer;
}

kiln_status kiln_read(kiln_tensor *tensor, void *out, size_t bytes) {
    if (!tensor) return kiln_earlier_failure();
    if (bytes != bytes_of(tensor) || (bytes && !out))
        return kiln_fail(KILN_E_ARGUMENT, "read: a %s tensor of shape %s has %zu bytes, not %zu",
                         kiln_dtype_name(tensor->dtype), kiln_shape_text(&tensor->shape).chars,
                         bytes_of(tensor), out ? bytes : 0);
    kiln_bits value;
    if (!tensor->device && kiln_graph_is_constant(tensor, &value)) {
        kiln_bits_store(tensor->dtype, out, value);
        return KILN_OK;
    }
    kiln_buffer *buffer = kiln_tensor_memory(tensor, false);
    if (!buffer) return kiln_earlier_failure();
    kiln_status status = kiln_buffer_read(buffer, 0, out, bytes);
    kiln_buffer_release(buffer);
    return status;
}
