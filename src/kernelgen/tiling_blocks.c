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

/* With several tokens, a slice of the weights and their scales stays in the first-level cache, and
 * a tile's activations in the second. The best tile does not depend on how many tokens there are.
 */
static void find_cpu_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    enum {
        MOST_TOKENS = 256,
        FEWEST_TOKENS = 32,
        USUAL = 32,
        WIDEST = 64,
        SLICE = 512,
        UNROLLED = 2
    };
    int64_t k = kiln_plan_size(plan, KILN_ROLE_K);
    bool has_tokens = plan->groups[KILN_ROLE_ROWS].count;
    kiln_tiling tiling = {1, .k = (int32_t)(has_tokens ? kiln_least(k, SLICE) : k), 1, .packs = 1,
                          .stages = has_tokens ? 1 : steps_dividing_k(plan, UNROLLED)};
    double fitting =
        fmin(fmax((double)plan->target->l2_bytes / (double)k, 4 * FEWEST_TOKENS), MOST_TOKENS);
    for (int64_t rows = KILN_PANEL_ROWS; rows <= WIDEST && divides_rows(plan, rows); rows *= 2)
        for (int32_t tokens = FEWEST_TOKENS; tokens <= MOST_TOKENS; tokens *= 2) {
            tiling.columns = (int32_t)(rows / plan->row_step);
            if (has_tokens) tiling.rows = tokens;
            kiln_offer_tiling(tilings, tiling,
                              fabs(log2((double)rows / USUAL)) + fabs(log2(tokens / fitting)));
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

static double distance(double size, double ideal) { return fabs(log2(size / ideal)); }

/* Groups of 16 weights make long chains already. */
static int32_t ideal_steps(const kiln_plan *plan) {
    return plan->groups[KILN_ROLE_ROWS].count ||
                   kiln_rounding_for(plan->expression, plan->products->term).group < KILN_BLOCK_STEP
               ? 1
               : 2;
}

/* The warps split K, which hides latency but costs each an exchange of its sums. So with many
 * tokens, which fill the device anyway, a tile has few warps and more rows. */
static void offer_gpu_tiling(const kiln_plan *plan, kiln_tilings *tilings, kiln_tiling tiling) {
    int64_t rows = tiling.columns * plan->row_step, k = kiln_plan_size(plan, KILN_ROLE_K),
            tokens = kiln_plan_size(plan, KILN_ROLE_ROWS);
    tiling.k =
        (int32_t)(tiling.warps * WARP * THREAD_ROWS / rows * KILN_BLOCK_STEP * tiling.stages);
    if (tiling.k < KILN_LARGEST_BLOCK || (tiling.k >= 2 * k && tiling.k > KILN_LARGEST_BLOCK))
        return;
    bool is_prompt = tokens > 4 * MOST_GPU_TOKENS;
    kiln_offer_tiling(tilings, tiling,
                      distance(tiling.warps, tokens > 2 ? 4 : 8) +
                          2 * distance((double)rows, is_prompt ? 64 : 16) +
                          1.5 * distance(tiling.stages, ideal_steps(plan)) + tiling.packs);
}

static void find_gpu_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    enum { WIDEST = 64, MOST_WARPS = 16 };
    int64_t most_warps = kiln_clamp(kiln_target_most_threads(plan->target) / WARP, 1, MOST_WARPS);
    kiln_tiling tiling = {kiln_covering_tile(plan, KILN_ROLE_ROWS, 1, MOST_GPU_TOKENS),
                          .splits = 1};
    for (int64_t rows = KILN_PANEL_ROWS; rows <= WIDEST && divides_rows(plan, rows); rows *= 2) {
        tiling.columns = (int32_t)(rows / plan->row_step);
        for (tiling.warps = 1; tiling.warps <= most_warps; tiling.warps *= 2)
            for (tiling.stages = 1; tiling.stages <= steps_dividing_k(plan, 2); tiling.stages++)
                for (tiling.packs = !has_room_to_round(plan); tiling.packs <= 1; tiling.packs++)
                    offer_gpu_tiling(plan, tilings, tiling);
    }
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
