/* Running totals. */
#ifndef KILN_OPS_SCAN_H
#define KILN_OPS_SCAN_H

#include "ops/checks.h"

/* The type of a sum or a product of elements. */
kiln_dtype kiln_total_type(kiln_dtype dtype);

/* As kiln_graph_scan(), but it gives `x` itself if there is nothing to scan. */
kiln_tensor *kiln_running(kiln_op op, kiln_tensor *x, int axis);

#endif
