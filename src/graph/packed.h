/* A weight that a capture has packed keeps only the packed memory, until other work needs it. */
#ifndef KILN_GRAPH_PACKED_H
#define KILN_GRAPH_PACKED_H

#include "graph/layout.h"
#include "graph/tensor.h"

/* A PACKED node with the type and shape of `like`, whose elements `buffer` holds in that layout. */
kiln_node *kiln_packed_node(kiln_tensor *like, kiln_buffer *buffer, const kiln_layout *layout);
/* The node's values as they would lie in `layout`: a lazy tensor of the current scope. It reads a
 * PACKED node's memory as it is. */
kiln_tensor *kiln_in_layout(kiln_node *node, const kiln_layout *layout);
/* Gives a PACKED node its row-major memory. The host does that, so nothing is compiled. */
kiln_status kiln_unpack_node(kiln_node *node);

#endif
