/* Random values for trials, and the test of whether two results are the same. */
#include "runtime/tuner/values.h"

#include "base/hash.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { STEPS = 64, SAMPLES = 255 };

void kiln_random_values(kiln_dtype dtype, uint64_t seed, void *values, size_t bytes) {
    kiln_bits choices[2 * STEPS];
    for (int i = 0; i < 2 * STEPS; i++)
        choices[i] = kiln_bits_from_double(dtype, kiln_dtype_is_float(dtype)
                                                      ? (double)(i - STEPS) / STEPS
                                                      : i % (dtype == KILN_BOOL ? 2 : 4));
    kiln_hash state = {0};
    size_t size = kiln_dtype_size(dtype);
    for (size_t at = 0; at + size <= bytes; at += size) {
        kiln_hash_word(&state, seed);
        kiln_bits_store(dtype, (char *)values + at, choices[state.high % (2 * STEPS)]);
    }
}

static double value_at(kiln_dtype dtype, const void *values, size_t position) {
    const char *address = (const char *)values + position * kiln_dtype_size(dtype);
    return kiln_bits_to_double(dtype, kiln_bits_load(dtype, address));
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* The scale of the absolute tolerance, for sums that cancel to near zero. It is a median, so that a
 * few huge values in memory that the kernel never writes cannot inflate it. */
static double typical_magnitude(kiln_dtype dtype, const void *values, size_t count) {
    double magnitudes[SAMPLES];
    size_t found = 0, stride = count / SAMPLES | 1;
    for (size_t i = 0; i < count && found < SAMPLES; i += stride) {
        double magnitude = fabs(value_at(dtype, values, i));
        if (isnormal(magnitude)) magnitudes[found++] = magnitude;
    }
    qsort(magnitudes, found, sizeof *magnitudes, ascending);
    return found ? magnitudes[found / 2] : 0;
}

bool kiln_values_agree(kiln_dtype dtype, const void *actual, const void *expected, size_t bytes) {
    /* Float32's tolerance leaves room for TF32, which only some candidates may use. */
    static const double tolerances[KILN_DTYPE_COUNT] = {
        [KILN_F16] = 1e-2, [KILN_BF16] = 4e-2,      [KILN_F32] = 2e-3,
        [KILN_F64] = 1e-6, [KILN_F8_E4M3FN] = 0.13, [KILN_F8_E5M2] = 0.26};
    if (memcmp(actual, expected, bytes) == 0) return true;
    if (!kiln_dtype_is_float(dtype)) return false;
    size_t count = bytes / kiln_dtype_size(dtype);
    double typical = typical_magnitude(dtype, expected, count);
    for (size_t i = 0; i < count; i++) {
        double a = value_at(dtype, actual, i), b = value_at(dtype, expected, i);
        if (a == b || (isnan(a) && isnan(b))) continue;
        if (!isfinite(b) || !(fabs(a - b) <= tolerances[dtype] * (fabs(b) + typical))) return false;
    }
    return true;
}
