/* Small integer arithmetic that every layer needs. */
#ifndef KILN_BASE_INTEGERS_H
#define KILN_BASE_INTEGERS_H

#include <stdint.h>

#define KILN_LENGTH(array) (sizeof(array) / sizeof(array)[0])

static inline int64_t kiln_least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t kiln_most(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t kiln_clamp(int64_t x, int64_t low, int64_t high) {
    return kiln_most(low, kiln_least(x, high));
}

/* Floor and ceiling division, and rounding up to a multiple. `b` must be positive. */
static inline int64_t kiln_divide_down(int64_t a, int64_t b) { return a / b - (a % b < 0); }
static inline int64_t kiln_divide_up(int64_t a, int64_t b) { return a / b + (a % b > 0); }
static inline int64_t kiln_round_up(int64_t a, int64_t b) { return kiln_divide_up(a, b) * b; }

/* The smallest power of two that is at least `x`. */
static inline int64_t kiln_power_of_two_above(int64_t x) {
    return x <= 1 ? 1 : (int64_t)1 << (64 - __builtin_clzll((uint64_t)x - 1));
}

static inline int64_t kiln_gcd(int64_t a, int64_t b) {
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a < 0 ? -a : a;
}

#endif
