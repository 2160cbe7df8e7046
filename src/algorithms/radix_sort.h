/* The sort of long lines on CUDA. */
#ifndef KILN_ALGORITHMS_RADIX_SORT_H
#define KILN_ALGORITHMS_RADIX_SORT_H

#include "algorithms/sort.h"

/* As kiln_call_sort(), but of whole lines. */
kiln_status kiln_call_radix_sort(kiln_device *target, kiln_tensor *x, kiln_sort_options options,
                                 bool needs_values, kiln_sorted *result);

#endif
