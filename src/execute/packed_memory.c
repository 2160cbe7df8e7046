/* A tensor's memory in a layout. Captures find one another's through the view that is left. */
#include "execute/packed_memory.h"

#include "base/error.h"
#include "execute/memory.h"
#include "graph/snapshot.h"

#include <string.h>

static kiln_shape split_shape(const kiln_layout *layout) {
    kiln_shape shape = {layout->rank};
    memcpy(shape.dims, layout->dims, (size_t)layout->rank * sizeof *shape.dims);
    return shape;
}

static bool is_lazy(const kiln_node *node, kiln_node_kind kind) {
    return !node->buffer && node->operation.kind == kind;
}

/* With the lock held: the memory that the node unpacks, or NULL. */
static kiln_buffer *packed_source(const kiln_node *node, const kiln_layout *layout) {
    if (is_lazy(node, KILN_NODE_RESHAPE)) node = node->sources[0];
    if (!is_lazy(node, KILN_NODE_VIEW) || node->operation.rank != layout->rank) return NULL;
    const kiln_node *source = node->sources[0];
    kiln_buffer *buffer = source->buffer;
    if (!buffer || buffer->shared || buffer->address % KILN_VECTOR_ALIGNMENT ||
        source->operation.rank != layout->rank)
        return NULL;
    kiln_packed_view view = kiln_unpack_view(&node->operation, layout->rank);
    for (int i = 0; i < layout->rank; i++) {
        int axis = (int)layout->order[i];
        int64_t size = layout->dims[axis];
        if (node->operation.dims[axis] != size || source->operation.dims[i] != size ||
            (size > 1 && (view.axis[axis] != i || view.step[axis] != 1)))
            return NULL;
    }
    return buffer;
}

/* Sets `*view` to a lazy tensor with the same values, which reads the new memory. */
static kiln_buffer *make_packed(kiln_tensor *tensor, const kiln_layout *layout,
                                kiln_tensor **view) {
    kiln_view there = {{layout->rank}}, back = {split_shape(layout)};
    for (int i = 0; i < layout->rank; i++) {
        there.shape.dims[i] = layout->dims[there.axis[i] = (int)layout->order[i]];
        back.axis[there.axis[i]] = i;
        there.step[i] = back.step[i] = 1;
    }
    kiln_tensor *packed = kiln_graph_view(kiln_graph_reshape(tensor, &back.shape), &there);
    kiln_buffer *buffer = kiln_tensor_memory(packed, false);
    *view = kiln_graph_reshape(
        kiln_graph_view(kiln_graph_buffer(buffer, tensor->dtype, &there.shape), &back),
        &tensor->shape);
    if (*view) return buffer;
    kiln_buffer_release(buffer);
    return NULL;
}

/* While `packed` holds a node, a write to the tensor gives it another. Only memory that is shared
 * with another library changes unseen, so that is packed every time. */
kiln_status kiln_pack_tensor(kiln_tensor *tensor, const kiln_layout *layout, bool replaces,
                             kiln_packed *packed) {
    bool is_shared = kiln_tensor_is_shared(tensor);
    kiln_graph_lock();
    kiln_packed fresh = {tensor->node};
    bool is_known = fresh.node == packed->node && !is_shared;
    if (!is_known) {
        fresh.node->references++;
        fresh.buffer = kiln_buffer_retain(packed_source(fresh.node, layout));
    }
    kiln_graph_unlock();
    if (is_known) return KILN_OK;
    kiln_packed_free(packed);

    kiln_scope scope = kiln_scope_open();
    kiln_tensor *view = NULL;
    if (!fresh.buffer) fresh.buffer = make_packed(tensor, layout, &view);
    kiln_graph_lock();
    if (view && replaces && !is_shared && tensor->node == fresh.node) {
        kiln_node_release_locked(tensor->node);
        kiln_node_release_locked(fresh.node);
        tensor->node = fresh.node = view->node;
        fresh.node->references += 2;
    }
    if (is_shared || !fresh.buffer) {
        kiln_node_release_locked(fresh.node);
        fresh.node = NULL;
    }
    kiln_graph_unlock();
    kiln_scope_close(scope);
    *packed = fresh;
    return fresh.buffer ? KILN_OK : kiln_earlier_failure();
}

void kiln_packed_free(kiln_packed *packed) {
    if (packed->node) kiln_node_release(packed->node);
    kiln_buffer_release(packed->buffer);
    *packed = (kiln_packed){0};
}
