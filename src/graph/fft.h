/* The FFT of a length whose prime factors are small. A plan cuts it into passes, each a kernel that
 * transforms a length that fits fast memory, in stages of one radix each. */
#ifndef KILN_GRAPH_FFT_H
#define KILN_GRAPH_FFT_H

#include "graph/primitives.h"

enum {
    KILN_LARGEST_RADIX = 16,
    KILN_LARGEST_FFT_PRIME = 13,
    KILN_MOST_FFT_PASSES = 8,
    KILN_MOST_STAGES = 16
};
/* The twiddle between two passes is the product of one for a column's block, and one within it. */
enum { KILN_TWIDDLE_BLOCK = 16 };

typedef struct kiln_fft_plan {
    int64_t is_real; /* 2n reals are transformed as n complex numbers, in one pass */
    /* If it is not 0, rows of this length are transformed as Bluestein's convolution, by one pass
     * of at least twice the length. The plan's table is followed by the chirp and then the filter,
     * each as long as the pass. */
    int64_t chirp_length;
    int64_t pass_count, lengths[KILN_MOST_FFT_PASSES];
} kiln_fft_plan;

/* Its attributes. A real transform takes 2n reals to n + 1 complex numbers, and its inverse takes
 * them back. */
typedef struct kiln_fft_node {
    kiln_fft_plan plan;
    int64_t axis, is_inverse;
    double scale; /* of the result */
} kiln_fft_node;

/* The complex length, n. */
int64_t kiln_fft_length(const kiln_fft_plan *plan);

/* A pass, and where its twiddles are in the plan's table, counted in complex numbers. */
typedef struct kiln_fft_pass {
    int64_t length;
    int64_t columns; /* the product of the later passes' lengths */
    int stage_count, radices[KILN_MOST_STAGES];
    int64_t start;                    /* the others count from here */
    int64_t stages[KILN_MOST_STAGES]; /* [radix - 1][the product of the earlier radices] */
    int64_t last; /* [n + 1] of a real transform; or [length][block], then [blocks][length] */
    int64_t size;
} kiln_fft_pass;

kiln_fft_pass kiln_fft_pass_of(const kiln_fft_plan *plan, int number);

/* The table of a plan, as pairs of doubles for free(); and in `*count` how many. NULL on failure.
 */
double *kiln_fft_twiddles(const kiln_fft_plan *plan, int64_t *count);
/* exp(-2 pi i k / n), which is exact on the axes. */
void kiln_root_of_unity(int64_t k, int64_t n, double root[2]);

/* `twiddles` is that table, as a complex tensor of the precision of x. */
kiln_tensor *kiln_graph_fft(kiln_tensor *x, kiln_tensor *twiddles, const kiln_fft_node *node);

#endif
