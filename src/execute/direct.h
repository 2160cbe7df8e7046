/* The device "direct" computes a small graph node by node, in plain loops. That takes about a
 * microsecond for each node, where scheduling takes far longer, so it suits shape arithmetic. Any
 * other graph it interprets, as "interp" does. */
#ifndef KILN_EXECUTE_DIRECT_H
#define KILN_EXECUTE_DIRECT_H

#include "graph/snapshot.h"

bool kiln_is_direct(const kiln_dag *dag);
/* On success the nodes have their values, and the snapshot has been freed. */
kiln_status kiln_compute_directly(kiln_snapshot *snapshot);

#endif
