/* Sorting, searching and counting. In their order the two zeros are equal, NaN is above infinity,
 * and complex numbers go by their real parts first. Positions and counts are int64. */
#ifndef KILN_SORTING_H
#define KILN_SORTING_H

#include <kiln/tensor.h>

KILN_BEGIN_DECLARATIONS

/* Both are stable: equal elements keep their order, when descending too. An axis may have up to
 * 2^30 elements. */
KILN_API kiln_tensor *kiln_sort(kiln_tensor *x, int axis, bool descending);
KILN_API kiln_tensor *kiln_argsort(kiln_tensor *x, int axis, bool descending);
/* The first `k` of such a sort, without the work of the rest. Either result may be left out with
 * NULL. */
KILN_API kiln_status kiln_topk(kiln_tensor *x, int64_t k, int axis, bool largest,
                               kiln_tensor **values, kiln_tensor **positions);

/* How many elements of `sorted` are below each value; with `right`, how many are not above it. If
 * `sorted` has several axes, each line along its last serves the same line of `values`. */
KILN_API kiln_tensor *kiln_searchsorted(kiln_tensor *sorted, kiln_tensor *values, bool right);
/* Whether each element of x equals any of `members`. */
KILN_API kiln_tensor *kiln_isin(kiln_tensor *x, kiln_tensor *members);

/* Where kiln_unique() puts each result. Those that are NULL are left out. */
typedef struct kiln_unique_results {
    kiln_tensor **values;    /* sorted */
    kiln_tensor **positions; /* of the first of each */
    kiln_tensor **inverse;   /* for each slice of x, the number of its value */
    kiln_tensor **counts;
} kiln_unique_results;

/* The distinct slices of x along `axis`: flatten it first for distinct elements. x is computed at
 * once. */
KILN_API kiln_status kiln_unique(kiln_tensor *x, int axis, bool equal_nan,
                                 kiln_unique_results results);

/* For each of 0, 1, ..., the sum of the `weights` at which the vector x has that value: as int64
 * for a weight of kiln_scalar_int(1), and as float64 for a tensor. If `is_exact`, there are
 * `length` sums, and other values are left out. Otherwise x is computed at once, and there are at
 * least so many. */
KILN_API kiln_tensor *kiln_bincount(kiln_tensor *x, kiln_tensor *weights, int64_t length,
                                    bool is_exact);
/* The `bins + 1` edges of equal bins from `low` to `high`. If both are NaN, they span x. */
KILN_API kiln_tensor *kiln_histogram_edges(kiln_tensor *x, int64_t bins, double low, double high);
/* The sum of the `weights` of the elements from each edge up to the next. The last bin holds its
 * upper edge too. With `density`, the bins are scaled to an integral of 1. */
KILN_API kiln_tensor *kiln_histogram(kiln_tensor *x, kiln_tensor *edges, kiln_tensor *weights,
                                     bool density);

KILN_END_DECLARATIONS

#endif
