/* The parts of the view operations that indexing and einsum use too. */
#ifndef KILN_OPS_VIEWS_H
#define KILN_OPS_VIEWS_H

#include <kiln/views.h>

#include "ops/checks.h"

typedef struct kiln_range {
    int64_t start, length, step;
} kiln_range;

/* What start:stop:step selects from `size` elements, by Python's rules. */
kiln_status kiln_resolve_slice(const char *operation, int64_t size, int64_t start, int64_t stop,
                               int64_t step, kiln_range *range);

#endif
