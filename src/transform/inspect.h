/* Printing a graph, and checking that it is well formed. */
#ifndef KILN_TRANSFORM_INSPECT_H
#define KILN_TRANSFORM_INSPECT_H

#include "base/text.h"
#include "graph/dag.h"

/* A line for each item, as in `%5 = contraction f32 [8, 4, 1] %3 %4 (4, 0) wanted`. */
void kiln_dag_print(const kiln_dag *dag, kiln_text *text);
/* KILN_E_INTERNAL if a pass has left an item that breaks the contract of its primitive. */
kiln_status kiln_dag_verify(const kiln_dag *dag);

#endif
