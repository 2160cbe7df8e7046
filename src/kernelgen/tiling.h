/* The ways to cut a plan into tiles, ranked by a model of the device. The tuner tries this list. */
#ifndef KILN_KERNELGEN_TILING_H
#define KILN_KERNELGEN_TILING_H

#include "kernelgen/plan.h"

/* Tuning files hold these fields in this order, so add new ones at the end. */
typedef struct kiln_tiling {
    int32_t rows, columns, k;
    int32_t splits;  /* instances that share each sum; above 1, a second kernel adds their parts.
                      * In a scatter, they share the targets. */
    int32_t swapped; /* a contraction's vectors, or its fragments' columns, lie along its rows */
    int32_t packs;   /* bit i: a helper kernel first copies factor i into an aligned matrix */
    int32_t warps, stages;
    int32_t winograd; /* the tiles are of the plan that kiln_plan_winograd() makes */
} kiln_tiling;

enum { KILN_MOST_TILINGS = 32 };

/* The cheapest first. */
typedef struct kiln_tilings {
    kiln_tiling items[KILN_MOST_TILINGS];
    double costs[KILN_MOST_TILINGS];
    int count;
} kiln_tilings;

/* Gives at least one. */
void kiln_find_tilings(const kiln_plan *plan, kiln_tilings *tilings);
/* Shrinks those that are too large for work groups of so many threads. */
void kiln_fit_tilings(const kiln_plan *plan, kiln_tilings *tilings, int threads);
/* The iterations of the loop over the steps and the tiles of K, for all splits together. */
int64_t kiln_tiling_iterations(const kiln_plan *plan, const kiln_tiling *tiling);

/* For the models of each kind of device. */

void kiln_find_cpu_tilings(const kiln_plan *plan, kiln_tilings *tilings);
void kiln_find_gpu_tilings(const kiln_plan *plan, kiln_tilings *tilings);

/* Cuts each axis of a contraction that varies into equal tiles, no larger than the tiling's. */
void kiln_shrink_cpu_tiles(const kiln_plan *plan, kiln_tiling *tiling);
/* What the model of a GPU expects of a tiling that it offered for other sizes. */
double kiln_gpu_cycles(const kiln_plan *plan, const kiln_tiling *tiling);
/* Of the kernel that adds the parts of a split sum, and of those that pack its factors. */
double kiln_gpu_helper_cycles(const kiln_plan *plan, const kiln_tiling *tiling);
/* The instructions that finish one output of a product. */
double kiln_epilogue_length(const kiln_plan *plan);
/* Products that TMA feeds to wgmma. The cycles are 0 for a tiling that it cannot feed. */
void kiln_find_wgmma_tilings(const kiln_plan *plan, kiln_tilings *tilings);
double kiln_wgmma_cycles(const kiln_plan *plan, const kiln_tiling *tiling);
void kiln_find_strip_tilings(const kiln_plan *plan, kiln_tilings *tilings);
void kiln_find_attention_tilings(const kiln_plan *plan, kiln_tilings *tilings);
/* The lanes that hold a head's width: that of KILN_ROLE_INNER, or of the columns. */
int32_t kiln_attention_width(const kiln_plan *plan, kiln_role role);
/* Whether a persistent grid runs it, whose blocks take the instances in a fixed order. */
bool kiln_attention_is_persistent(const kiln_plan *plan, const kiln_tiling *tiling);
/* Whether a backward pass reads a tile once, for an inner product and as values. */
bool kiln_attention_shares_tiles(const kiln_plan *plan);
double kiln_attention_cycles(const kiln_plan *plan, const kiln_tiling *tiling);
void kiln_find_scan_tilings(const kiln_plan *plan, kiln_tilings *tilings);
/* The splits that would keep the device busy, and kiln_tiling_split() for a scan. */
int64_t kiln_wanted_scan_splits(const kiln_plan *plan, const kiln_tiling *tiling);
void kiln_split_scan(const kiln_plan *plan, kiln_tiling *tiling, int64_t wanted);
void kiln_find_scatter_tilings(const kiln_plan *plan, kiln_tilings *tilings);
void kiln_find_block_tilings(const kiln_plan *plan, kiln_tilings *tilings);
/* That of their helper. */
kiln_tiling kiln_rounding_tiling(const kiln_plan *plan);

void kiln_offer_tiling(kiln_tilings *tilings, kiln_tiling tiling, double cost);
/* Sets the splits to about `wanted`: more if a long sum would lose accuracy, fewer if there are too
 * few iterations or the parts would take too much memory, and so that none is empty. */
void kiln_tiling_split(const kiln_plan *plan, kiln_tiling *tiling, int64_t wanted);
int64_t kiln_tiling_instances(const kiln_plan *plan, const kiln_tiling *tiling);
/* The elements of a copy of the factor, before its lines are padded. */
int64_t kiln_packed_size(const kiln_plan *plan, int side);
/* Whether that copy would be little larger than what the kernel moves anyway. */
bool kiln_factor_can_be_packed(const kiln_plan *plan, int side);
/* Whether it copies an image and its filters, and pads the channels of both with zeros. */
bool kiln_tiling_pads_both(const kiln_plan *plan, const kiln_tiling *tiling);
/* A CPU's copy lies along K. A GPU's keeps the direction in which the factor is contiguous, unless
 * its matrix unit needs another. */
bool kiln_factor_is_packed_along_k(const kiln_plan *plan, int side);
/* Whether the copy of an aligned factor would have its own variables side by side, not K. A
 * GPU's ordinary arithmetic reads that faster. */
bool kiln_factor_is_packed_transposed(const kiln_plan *plan, int side);
/* The least power of two that covers the group, kept from `least` to `most`. */
int32_t kiln_covering_tile(const kiln_plan *plan, kiln_role role, int64_t least, int64_t most);

#endif
