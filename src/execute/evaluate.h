/* Realizing, for the rest of this folder. */
#ifndef KILN_EXECUTE_EVALUATE_H
#define KILN_EXECUTE_EVALUATE_H

#include "graph/node.h"

kiln_status kiln_realize_nodes(kiln_node *const *nodes, size_t count);
/* Waits for the devices of those buffers that are shared, since their owner may write to them as
 * soon as Kiln returns. NULL ones are passed over. */
kiln_status kiln_await_shared(kiln_buffer *const *buffers, size_t count);

#endif
