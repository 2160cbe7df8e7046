/* The sort of long lines on CUDA. */
#ifndef KILN_ALGORITHMS_RADIX_SORT_H
#define KILN_ALGORITHMS_RADIX_SORT_H

#include "algorithms/sort.h"

/* Whether it is faster than the merge sort, for lines of this length. */
bool kiln_suits_radix_sort(const kiln_target *target, kiln_dtype dtype, int64_t length);
/* As kiln_call_sort(), but of whole lines. */
kiln_status kiln_call_radix_sort(kiln_device *target, kiln_tensor *x, kiln_sort_options options,
                                 bool needs_values, kiln_sorted *result);

#endif
