/* Horizontal fusion: one launch for kernels whose loops do not agree. */
#ifndef KILN_SCHEDULE_HORIZONTAL_H
#define KILN_SCHEDULE_HORIZONTAL_H

#include "runtime/program.h"

/* Joins a GPU's short kernels that read the same memory and do not depend on each other, such as
 * the products for one token's query, key and value. Each keeps its own range of the grid. */
kiln_status kiln_fuse_horizontally(kiln_program *program);

#endif
