/* The tilings of block products. `stages` is the steps of 32 weights that one lane of K unrolls,
 * and `packs` says that a helper kernel rounds the activations. */
#include "kernelgen/tiling.h"

#include <math.h>

/* Tiles are whole panels, and none lies past the last. */
static bool divides_rows(const kiln_plan *plan, int64_t rows) {
    int64_t all = kiln_plan_size(plan, KILN_ROLE_COLUMNS) * plan->row_step;
    return kiln_round_up(all, KILN_PANEL_ROWS) % rows == 0;
}

static int32_t steps_dividing_k(const kiln_plan *plan, int64_t most) {
    return (int32_t)kiln_gcd(kiln_plan_size(plan, KILN_ROLE_K) / KILN_BLOCK_STEP, most);
}

static int32_t largest_block(const kiln_plan *plan) {
    int64_t block = 0;
    for (int i = 0; i < plan->product_count; i++)
        block = kiln_most(block,
                          kiln_product_encoding(plan->expression, plan->products[i].term)->block);
    return (int32_t)block;
}

/* In the time of one token's product with one row of weights. Fetching and decoding that row takes
 * as long as several. */
static double cpu_cost(const kiln_plan *plan, const kiln_tiling *tiling) {
    enum { DECODING = 4, WIDEST = 64 };
    double rows = (double)(tiling->columns * plan->row_step);
    double tokens = (double)kiln_least(tiling->rows, kiln_plan_size(plan, KILN_ROLE_ROWS));
    double each = rows * (tokens * (1 + 0.03 * (WIDEST / rows - 1)) + DECODING);
    return each *
           (ceil((double)kiln_tiling_instances(plan, tiling) / plan->target->processors) + 0.5);
}

/* With several tokens, a slice of the weights and their scales stays in the first-level cache. */
static void find_cpu_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    enum { MOST_TOKENS = 256, FEWEST_TOKENS = 32, WIDEST = 64, SLICE = 512 };
    int64_t k = kiln_plan_size(plan, KILN_ROLE_K);
    bool has_tokens = plan->groups[KILN_ROLE_ROWS].count;
    kiln_tiling tiling = {.k = (int32_t)(has_tokens ? kiln_least(k, SLICE) : k), 1, .packs = 1};
    tiling.stages = has_tokens ? 1 : steps_dividing_k(plan, largest_block(plan) / KILN_BLOCK_STEP);
    for (int64_t rows = KILN_PANEL_ROWS; rows <= WIDEST && divides_rows(plan, rows); rows *= 2)
        for (int64_t tokens = FEWEST_TOKENS; tokens <= MOST_TOKENS; tokens *= 2) {
            tiling.columns = (int32_t)(rows / plan->row_step);
            tiling.rows = kiln_covering_tile(plan, KILN_ROLE_ROWS, 1, tokens);
            kiln_offer_tiling(tilings, tiling, cpu_cost(plan, &tiling));
        }
}

/* A thread takes four rows, so four threads share each lane of K. */
enum { WARP = 32, THREAD_ROWS = 4, MOST_GPU_TOKENS = 8 };

/* Whether each instance can round the activations for itself, into shared memory. */
static bool has_room_to_round(const kiln_plan *plan) {
    enum { LONGEST = 32768 };
    int64_t k = kiln_plan_size(plan, KILN_ROLE_K), bytes = 0;
    for (int i = 0; i < plan->product_count; i++)
        if (plan->products[i].rounds_like == i)
            bytes += k + 8 * k / kiln_rounding_for(plan->expression, plan->products[i].term).group;
    return !plan->groups[KILN_ROLE_ROWS].count && k <= LONGEST &&
           2 * bytes <= (int64_t)plan->target->shared_bytes;
}

static void find_gpu_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    int64_t k = kiln_plan_size(plan, KILN_ROLE_K);
    int64_t rows = KILN_PANEL_ROWS,
            warps = kiln_clamp(kiln_target_most_threads(plan->target) / WARP, 1, 8);
    int64_t each = WARP * THREAD_ROWS / rows * KILN_BLOCK_STEP; /* weights of a row, for a warp */
    while (warps > 1 && warps / 2 * each >= k) warps /= 2;
    kiln_tiling tiling = {kiln_covering_tile(plan, KILN_ROLE_ROWS, 1, MOST_GPU_TOKENS),
                          (int32_t)(rows / plan->row_step),
                          (int32_t)(warps * each),
                          1,
                          .packs = !has_room_to_round(plan),
                          (int32_t)warps,
                          1};
    kiln_offer_tiling(tilings, tiling, 0);
}

void kiln_find_block_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    (kiln_target_is_gpu(plan->target) ? find_gpu_tilings : find_cpu_tilings)(plan, tilings);
}

kiln_tiling kiln_rounding_tiling(const kiln_plan *plan) {
    enum { CPU_TILE = 16384, GPU_TILE = 1024 };
    bool is_gpu = kiln_target_is_gpu(plan->target);
    int64_t k = kiln_least(kiln_plan_size(plan, KILN_ROLE_K), is_gpu ? GPU_TILE : CPU_TILE);
    return (kiln_tiling){1, 1, (int32_t)k, 1, .warps = is_gpu ? 4 : 0};
}
