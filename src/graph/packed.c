/* PACKED nodes, and the views between a layout and the row-major order. */
#include "graph/packed.h"

#include "base/error.h"
#include "graph/primitives.h"

#include <stdlib.h>
#include <string.h>

static const kiln_layout *layout_of(const kiln_node *node) {
    return (const void *)kiln_attributes(&node->operation);
}

static kiln_shape split_shape(const kiln_layout *layout) {
    kiln_shape shape = {layout->rank};
    memcpy(shape.dims, layout->dims, (size_t)layout->rank * sizeof *shape.dims);
    return shape;
}

static kiln_view packing_view(const kiln_layout *layout) {
    kiln_view view = {{layout->rank}};
    for (int i = 0; i < layout->rank; i++) {
        view.shape.dims[i] = layout->dims[view.axis[i] = (int)layout->order[i]];
        view.step[i] = 1;
    }
    return view;
}

kiln_node *kiln_packed_node(kiln_tensor *like, kiln_buffer *buffer, const kiln_layout *layout) {
    kiln_view view = packing_view(layout);
    kiln_node *source = kiln_node_of_buffer(buffer, like->dtype, &view.shape);
    kiln_operation packed = {KILN_NODE_PACKED, .dtype = like->dtype, .device = like->device,
                             .source_count = 1,
                             .attribute_count = sizeof *layout / sizeof(int64_t)};
    kiln_node *node = source ? kiln_node_create(packed, &like->shape) : NULL;
    if (!node) {
        kiln_node_release(source);
        return NULL;
    }
    node->sources[0] = source;
    memcpy(kiln_attributes(&node->operation), layout, sizeof *layout);
    return node;
}

/* A reference to the packed source of the node, if it is all that there is; else to the node. */
static kiln_node *packed_or_own(kiln_node *node) {
    kiln_graph_lock();
    kiln_node *found =
        node->operation.kind == KILN_NODE_PACKED && !node->buffer ? node->sources[0] : node;
    found->references++;
    kiln_graph_unlock();
    return found;
}

kiln_tensor *kiln_in_layout(kiln_node *node, const kiln_layout *layout) {
    kiln_node *found = packed_or_own(node);
    kiln_tensor *values = kiln_tensor_wrap(found);
    if (found != node) {
        kiln_view back = {split_shape(layout_of(node))};
        for (int i = 0; i < back.shape.rank; i++) {
            back.axis[layout_of(node)->order[i]] = i;
            back.step[i] = 1;
        }
        values = kiln_graph_view(values, &back);
    }
    kiln_shape split = split_shape(layout);
    kiln_view there = packing_view(layout);
    return kiln_graph_view(kiln_graph_reshape(values, &split), &there);
}

/* Goes through the packed memory in order, and counts along its axes. */
static void unpack(const kiln_layout *layout, size_t size, const char *from, const char *end,
                   char *to) {
    size_t strides[KILN_MOST_LAYOUT_AXES], stride = size;
    for (int axis = layout->rank; axis-- > 0; stride *= (size_t)layout->dims[axis])
        strides[axis] = stride;
    int64_t at[KILN_MOST_LAYOUT_AXES] = {0};
    for (; from < end; from += size) {
        memcpy(to, from, size);
        for (int i = layout->rank; i-- > 0;) {
            int axis = (int)layout->order[i];
            to += strides[axis];
            if (++at[axis] < layout->dims[axis]) break;
            to -= strides[axis] * (size_t)at[axis];
            at[axis] = 0;
        }
    }
}

static kiln_status unpack_into(kiln_node *node, kiln_buffer *packed, kiln_buffer *buffer) {
    size_t bytes = buffer->bytes;
    char *host = kiln_allocate(2, bytes);
    kiln_status status = host ? kiln_buffer_read(packed, 0, host, bytes) : KILN_E_NOMEM;
    if (status == KILN_OK) {
        unpack(layout_of(node), kiln_dtype_size(node->operation.dtype), host, host + bytes,
               host + bytes);
        status = kiln_buffer_write(buffer, 0, host + bytes, bytes);
    }
    free(host);
    KILN_TRY(status);
    kiln_graph_lock();
    kiln_node_fulfil(node, buffer);
    kiln_graph_unlock();
    return KILN_OK;
}

kiln_status kiln_unpack_node(kiln_node *node) {
    kiln_node *found = packed_or_own(node);
    kiln_status status = KILN_OK;
    if (found != node) {
        kiln_buffer *buffer =
            kiln_buffer_create(node->operation.device, kiln_operation_bytes(&node->operation));
        status = buffer ? unpack_into(node, found->buffer, buffer) : kiln_earlier_failure();
        kiln_buffer_release(buffer);
    }
    kiln_node_release(found);
    return status;
}
