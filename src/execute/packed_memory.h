/* A tensor's memory in a layout. */
#ifndef KILN_EXECUTE_PACKED_MEMORY_H
#define KILN_EXECUTE_PACKED_MEMORY_H

#include "graph/layout.h"
#include "graph/tensor.h"

/* A tensor's elements in a layout, and the node whose value they are. It holds both. */
typedef struct kiln_packed {
    kiln_node *node;
    kiln_buffer *buffer;
} kiln_packed;

/* Brings `packed` up to date. If it `replaces`, the tensor becomes a lazy view of that memory, so
 * that its elements are not kept twice. */
kiln_status kiln_pack_tensor(kiln_tensor *tensor, const kiln_layout *layout, bool replaces,
                             kiln_packed *packed);
void kiln_packed_free(kiln_packed *packed);

#endif
