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
        fmin(fmax((double)plan->target->l2_bytes / 2 / (double)k, 4 * FEWEST_TOKENS), MOST_TOKENS);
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

/* The warps split K, which hides latency but costs each an exchange of its sums. So where tiles are
 * many, each has few warps and a short step, and a multiprocessor holds more of them. A prompt's
 * tiles have more rows too. Groups of 16 weights make a step long already. */
static double gpu_cost(const kiln_plan *plan, const kiln_tiling *tiling) {
    enum { RESIDENT_TILES = 4, PROMPT = 4 * MOST_GPU_TOKENS };
    int64_t k = kiln_plan_size(plan, KILN_ROLE_K), tokens = kiln_plan_size(plan, KILN_ROLE_ROWS);
    int64_t panels = kiln_plan_size(plan, KILN_ROLE_OUTER) *
                     kiln_plan_size(plan, KILN_ROLE_COLUMNS) * plan->row_step / KILN_PANEL_ROWS;
    bool are_many = tokens > 2 || panels > RESIDENT_TILES * plan->target->processors;
    int group = kiln_rounding_for(plan->expression, plan->products->term).group;
    int steps = are_many || tokens > 1 || group < KILN_BLOCK_STEP ? 1 : 2;
    double warps = fmin(are_many ? 4 : 8, (double)k / KILN_LARGEST_BLOCK / steps);
    /* Vulkan overlaps no kernels, so few tiles take as long as one warp's instructions do. */
    bool is_vulkan = plan->target->language == KILN_LANGUAGE_GLSL;
    if (is_vulkan && tokens == 1 && panels <= 2 * plan->target->processors) {
        warps = fmin(panels <= plan->target->processors ? 16 : 8, (double)k / KILN_LARGEST_BLOCK);
        steps = (double)k > warps * KILN_LARGEST_BLOCK ? 2 : 1;
    }
    /* A tile that rounds for itself holds all the activations in registers. On Vulkan, that soon
     * takes longer than one more kernel. */
    bool wants_helper = k > (are_many ? 4096 : 16384) || (is_vulkan && panels * k > 3 << 20);
    return 2 * distance(tiling->warps, warps) + 1.5 * distance(tiling->stages, steps) +
           2 * distance((double)(tiling->columns * plan->row_step), tokens > PROMPT ? 64 : 16) +
           1.8 * (k > tiling->k && k % tiling->k) + (tiling->packs != wants_helper);
}

static void offer_gpu_tiling(const kiln_plan *plan, kiln_tilings *tilings, kiln_tiling tiling) {
    int64_t lanes = tiling.warps * WARP * THREAD_ROWS / (tiling.columns * plan->row_step);
    tiling.k = (int32_t)(lanes * KILN_BLOCK_STEP * tiling.stages);
    if (tiling.k == KILN_LARGEST_BLOCK ||
        (tiling.k > KILN_LARGEST_BLOCK && tiling.k < 2 * kiln_plan_size(plan, KILN_ROLE_K)))
        kiln_offer_tiling(tilings, tiling, gpu_cost(plan, &tiling));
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
