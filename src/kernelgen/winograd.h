/* Winograd's minimal filtering F(2x2, 3x3), for float32 convolutions on a CPU. A tile of 2x2 pixels
 * takes 16 products for each pair of channels, where the direct sum takes 36:
 *
 *     y = A' [(B' d B) * (G g G')] A      for 4x4 inputs d and a 3x3 filter g
 *     dg = G' [(B' d B) * (A dy A')] G    for the gradient of the filter
 *
 * Summed over the channels or the tiles, each of the 16 points is a matrix product. */
#ifndef KILN_KERNELGEN_WINOGRAD_H
#define KILN_KERNELGEN_WINOGRAD_H

#include "kernelgen/tiling.h"

enum {
    KILN_WINOGRAD_POINTS = 16,
    KILN_WINOGRAD_K_GRAIN =
        16 /* divides a tile of K; the filters are transformed so many at a time */
};

/* If the plan is a convolution that gains by the method, regroups its variables as one of the 16
 * products: factor 0 is the image, and the group of its pixels counts tiles. Else leaves it. */
bool kiln_plan_winograd(kiln_plan *plan);

static inline bool kiln_suits_winograd(const kiln_plan *plan) {
    kiln_plan copy = *plan;
    return kiln_plan_winograd(&copy);
}

/* The rest take a plan that has been regrouped. */

int64_t kiln_winograd_tile_count(const kiln_plan *plan);
/* The elements of the transformed filters. */
int64_t kiln_winograd_filter_size(const kiln_plan *plan, const kiln_tiling *tiling);

static inline bool kiln_winograd_is_gradient(const kiln_plan *plan) {
    return plan->winograd.tiles == KILN_ROLE_K;
}

#endif
