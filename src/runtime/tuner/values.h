/* The values of trials, in host memory: random inputs, and the comparison of results. */
#ifndef KILN_RUNTIME_TUNER_VALUES_H
#define KILN_RUNTIME_TUNER_VALUES_H

#include "base/dtype.h"

/* Floats are multiples of 1/64 from -1 to 1, so most sums of products are exact in any order.
 * Integers are small, as some are indices. */
void kiln_random_values(kiln_dtype dtype, uint64_t seed, void *values, size_t bytes);

/* Integers must be equal. Floats may differ as another order of summation would make them. */
bool kiln_values_agree(kiln_dtype dtype, const void *actual, const void *expected, size_t bytes);

#endif
