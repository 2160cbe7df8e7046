/* The meaning of each composite node, in plainer ones. A device or a mesh that has no way of its
 * own to run a node runs this, and the tests hold every other way to it. */
#ifndef KILN_GRAPH_DECOMPOSE_H
#define KILN_GRAPH_DECOMPOSE_H

#include "graph/tensor.h"

kiln_tensor *kiln_decompose(const kiln_primitive *primitive);

#endif
