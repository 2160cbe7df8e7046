/* The tiles of a scan, and when its lines are split among instances. */
#include "kernelgen/tiling.h"

#include "base/integers.h"

enum { WARP = 32, LINE_BYTES = 128 };

static int64_t total_bytes(const kiln_plan *plan) {
    return kiln_most((int64_t)kiln_dtype_size(plan->expression->terms[plan->reduction].dtype), 4);
}

static int64_t line_tiles(const kiln_plan *plan, int64_t columns) {
    return kiln_plan_size(plan, KILN_ROLE_OUTER) *
           kiln_divide_up(kiln_plan_size(plan, KILN_ROLE_COLUMNS), columns);
}

int64_t kiln_wanted_scan_splits(const kiln_plan *plan, const kiln_tiling *tiling) {
    enum { FEWEST_ON_GPU = 4, CPU_SHARE = 16, LONGEST_ON_GPU = 4096, GROUPS_PER_PROCESSOR = 8 };
    int64_t processors = plan->target->processors, instances = line_tiles(plan, tiling->columns),
            iterations = kiln_tiling_iterations(plan, tiling);
    if (plan->is_tiny) return 1;
    if (!kiln_target_is_gpu(plan->target))
        return kiln_least(processors / instances, iterations / CPU_SHARE);
    /* Some drivers end a loop that has gone on for long. */
    if (iterations < FEWEST_ON_GPU || 2 * instances >= 3 * processors)
        return kiln_divide_up(iterations, LONGEST_ON_GPU);
    return kiln_most(GROUPS_PER_PROCESSOR * processors / instances,
                     kiln_divide_up(iterations, LONGEST_ON_GPU));
}

void kiln_split_scan(const kiln_plan *plan, kiln_tiling *tiling, int64_t wanted) {
    enum { MOST_TOTALS = 8192 }; /* that one instance adds up */
    int64_t iterations = kiln_tiling_iterations(plan, tiling);
    bool keeps_order = plan->expression->terms[plan->reduction].value;
    if (kiln_plan_looks_back(plan) && wanted > 1)
        wanted = iterations <= INT32_MAX / line_tiles(plan, tiling->columns) ? iterations : 1;
    else if (kiln_target_is_gpu(plan->target))
        wanted = kiln_least(wanted, MOST_TOTALS / kiln_most(tiling->columns, 8));
    wanted = keeps_order ? 1 : kiln_clamp(wanted, 1, iterations);
    tiling->splits = (int32_t)kiln_divide_up(iterations, kiln_divide_up(iterations, wanted));
}

/* A tile of about `area` lanes. Where lines lie side by side, it has `widest` of them, or down to
 * `narrowest` if there would otherwise be fewer than `instances`. */
static kiln_tiling shape(const kiln_plan *plan, int64_t area, int64_t narrowest, int64_t widest,
                         int64_t instances) {
    kiln_tiling tiling = {.rows = 1};
    while (widest > narrowest && line_tiles(plan, widest) < instances) widest /= 2;
    int64_t columns =
        plan->reduces_runs ? 1 : kiln_covering_tile(plan, KILN_ROLE_COLUMNS, 1, widest);
    tiling.k = kiln_covering_tile(plan, KILN_ROLE_K, 1, area / columns);
    tiling.columns = kiln_covering_tile(plan, KILN_ROLE_COLUMNS, 1, area / tiling.k);
    return tiling;
}

/* Each thread holds `bytes`. With 128, a multiprocessor holds enough to keep memory busy while
 * some of its work groups wait for earlier ones. */
static kiln_tiling gpu_tiling(const kiln_plan *plan, int warps, int64_t bytes) {
    int64_t processors = plan->target->processors, size = total_bytes(plan);
    int64_t area = warps * WARP * (plan->groups[KILN_ROLE_K].count ? bytes / size : 1);
    int64_t points = kiln_plan_outputs(plan) * kiln_plan_size(plan, KILN_ROLE_K);
    while (area > 4 * warps * WARP && points < 2 * processors * area) area /= 2;
    kiln_tiling tiling =
        shape(plan, area, LINE_BYTES / size, 2 * LINE_BYTES / size, 2 * processors);
    tiling.warps = warps;
    return tiling;
}

/* The scanned tile stays in the first-level cache. */
static kiln_tiling cpu_tiling(const kiln_plan *plan, int64_t bytes) {
    enum { FEWEST_ROWS = 4, NARROWEST = 256, ORDERED_LINES = 16, VECTOR = 16 };
    int64_t area = bytes / total_bytes(plan);
    bool has_k = plan->groups[KILN_ROLE_K].count;
    if (!has_k && plan->reduces_runs) area = ORDERED_LINES;
    if (has_k && plan->reduces_runs) /* a short line takes a whole vector */
        area /= kiln_most(1, VECTOR / kiln_power_of_two_above(kiln_plan_size(plan, KILN_ROLE_K)));
    int64_t widest = has_k ? area / FEWEST_ROWS : area;
    kiln_tiling tiling = shape(plan, area, NARROWEST, widest, plan->target->processors);
    while (!has_k && tiling.columns > NARROWEST &&
           line_tiles(plan, tiling.columns) < plan->target->processors)
        tiling.columns /= 2;
    return tiling;
}

/* One for each kind of plan, so that small sizes share their kernels. */
static kiln_tiling tiny_tiling(const kiln_plan *plan) {
    bool is_gpu = kiln_target_is_gpu(plan->target), has_k = plan->groups[KILN_ROLE_K].count;
    int32_t columns = !plan->groups[KILN_ROLE_COLUMNS].count ? 1
                      : plan->reduces_runs && has_k          ? 8
                                                             : 32;
    return (kiln_tiling){1, columns, has_k ? 1024 / columns : 1, .warps = is_gpu ? 4 : 0};
}

static void offer(const kiln_plan *plan, kiln_tilings *tilings, kiln_tiling tiling) {
    kiln_split_scan(plan, &tiling, kiln_wanted_scan_splits(plan, &tiling));
    kiln_offer_tiling(tilings, tiling, tilings->count);
}

void kiln_find_scan_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    static const struct {
        int warps, bytes;
    } on_gpus[] = {{8, 128}, {8, 64}, {4, 128}, {16, 64}, {16, 128}};
    static const int on_cpus[] = {16 << 10, 4 << 10, 64 << 10};
    int most_warps = (int)kiln_most(kiln_target_most_threads(plan->target) / WARP, 1);
    if (plan->is_tiny) {
        offer(plan, tilings, tiny_tiling(plan));
    } else if (!kiln_target_is_gpu(plan->target)) {
        for (size_t i = 0; i < KILN_LENGTH(on_cpus); i++)
            offer(plan, tilings, cpu_tiling(plan, on_cpus[i]));
    } else {
        for (size_t i = 0; i < KILN_LENGTH(on_gpus); i++)
            offer(
                plan, tilings,
                gpu_tiling(plan, (int)kiln_least(on_gpus[i].warps, most_warps), on_gpus[i].bytes));
    }
}
