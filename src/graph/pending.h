/* Finding lazy work that holds much more memory than its results would. */
#ifndef KILN_GRAPH_PENDING_H
#define KILN_GRAPH_PENDING_H

#include "graph/node.h"

/* With the lock held. A node is listed from when it has its sources until it lets go of them. */
void kiln_list_pending(kiln_node *node);
void kiln_unlist_pending(kiln_node *node);
/* Counts memory that a node has been given. */
void kiln_count_node_memory(size_t bytes);

/* Once enough has been made since the last look: if lazy nodes alone keep too much alive, gives
 * references to the tensors' nodes that are to blame, oldest first, in an array to free. Else NULL.
 */
kiln_node **kiln_take_hoarders(size_t *count);

#endif
