/* A model of a CPU, in the cycles of one core. */
#include "kernelgen/tiling.h"

#include "base/integers.h"
#include "codegen/cpu/register_tile.h"
#include "kernelgen/winograd.h"

#include <math.h>

enum { TINY_TILE = 32, DECODING_CYCLES = 6 /* for a vector of quantised weights */ };

static double waves(const kiln_plan *plan, const kiln_tiling *tiling) {
    return (double)kiln_divide_up(kiln_tiling_instances(plan, tiling), plan->target->processors);
}

/* Threads run at different speeds, above all where some share a core, so the last instance holds
 * the others up. */
static double uneven_waves(const kiln_plan *plan, const kiln_tiling *tiling) {
    return waves(plan, tiling) + fmin(0.03 * plan->target->processors, 0.5);
}

static double second_kernel_cycles(const kiln_plan *plan, const kiln_tiling *tiling) {
    if (tiling->splits == 1) return 0;
    return plan->cpu->kernel + 0.3 * (double)kiln_plan_outputs(plan) * tiling->splits;
}

/* How far a size is from the ideal one, by their ratio. */
static double distance(double size, double ideal) { return fabs(log2(size / ideal)); }

static void find_map_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    enum { USUAL_TILE = 8192, LARGEST_TILE = 4 * USUAL_TILE, TILES_PER_THREAD = 8 };
    double share = (double)kiln_plan_outputs(plan) / (TILES_PER_THREAD * plan->target->processors);
    /* Long runs suit the prefetcher. */
    double area = fmin(USUAL_TILE, share), run = area / 4;
    int64_t fewest_rows = plan->transposes || plan->reduction_count ? 16 : 4;
    if (plan->reduction_count) { /* a window's weights are gathered once for each tile */
        area = fmin(LARGEST_TILE, 2 * share);
        run = plan->transposes ? 64 : 256;
    } else if (plan->transposes) { /* it reads along the rows, so both sides should be long */
        area = fmin(LARGEST_TILE, share);
        run = sqrt(2 * area);
    }
    for (int64_t most = 32; most <= LARGEST_TILE; most *= 2)
        for (int64_t all = kiln_most(most, 1024); all <= LARGEST_TILE; all *= 2) {
            kiln_tiling tiling = {.k = 1, .splits = 1};
            tiling.columns = kiln_covering_tile(plan, KILN_ROLE_COLUMNS, 16, most);
            tiling.rows =
                kiln_covering_tile(plan, KILN_ROLE_ROWS, fewest_rows, all / tiling.columns);
            int64_t rows = kiln_least(tiling.rows, kiln_plan_size(plan, KILN_ROLE_ROWS));
            kiln_offer_tiling(tilings, tiling,
                              distance((double)(rows * tiling.columns), area) +
                                  distance(tiling.columns, run));
        }
}

/* Where a few instances read the same data, as the taps do in the gradient of a depthwise filter,
 * each split of it should stay in the second-level cache until they all have. */
static int64_t splits_for_reuse(const kiln_plan *plan, int64_t length) {
    enum { MOST_READERS = 128, SHORTEST = 4096 };
    int64_t readers = kiln_plan_size(plan, KILN_ROLE_OUTER);
    double read = (double)plan->widest * (double)length * (double)kiln_plan_outputs(plan);
    if (plan->reduces_runs || readers > MOST_READERS || length < SHORTEST ||
        read < 2 * (double)plan->work.bytes)
        return 1;
    return (int64_t)(2 * plan->work.bytes / plan->target->l2_bytes);
}

static void find_reduction_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    enum { LONGEST_RUN = 1 << 14, LONGEST_ROW = 1 << 18, WIDEST_BAND = 4096, IDEAL_TILE = 1 << 15 };
    bool stores_along_k = kiln_stores_along_k(plan->expression);
    /* A row that is one tile computes its exponentials once. */
    int64_t longest = stores_along_k && plan->pass_count > 1 ? LONGEST_ROW : LONGEST_RUN;
    int threads = plan->target->processors;
    int64_t length = kiln_plan_size(plan, KILN_ROLE_K) * kiln_plan_size(plan, KILN_ROLE_STEPS);
    for (int64_t most = 1; most <= WIDEST_BAND; most *= 4) {
        kiln_tiling tiling = {.rows = 1, .splits = 1};
        tiling.columns = kiln_covering_tile(plan, KILN_ROLE_COLUMNS, 1, most);
        tiling.k = plan->reduces_runs ? kiln_covering_tile(plan, KILN_ROLE_K, 16, longest)
                                      : kiln_covering_tile(plan, KILN_ROLE_K, 256, 256);
        int64_t instances = kiln_tiling_instances(plan, &tiling);
        int64_t wanted = instances < (plan->reduces_runs ? 1 : 2) * threads ? 4 * threads : 1;
        kiln_tiling_split(plan, &tiling, kiln_most(wanted, splits_for_reuse(plan, length)));
        double columns =
            (double)kiln_least(tiling.columns, kiln_plan_size(plan, KILN_ROLE_COLUMNS));
        double points = columns * (double)length / tiling.splits + kiln_prologue_bytes(plan) / 2;
        /* Short pieces of each row waste the prefetcher, and a tile that is read again should still
         * be in the cache. */
        double slowness = plan->reduces_runs ? 1 + 0.02 * distance(points, IDEAL_TILE / 4.0)
                                             : 1 + 256.0 / tiling.columns;
        if (plan->reduces_runs && !stores_along_k && kiln_plan_size(plan, KILN_ROLE_STEPS) > 1)
            slowness *= 1 + 256 / (columns * (double)kiln_plan_size(plan, KILN_ROLE_K));
        if (stores_along_k && points > IDEAL_TILE)
            slowness *= 1 + 0.1 * distance(points, IDEAL_TILE);
        kiln_offer_tiling(tilings, tiling,
                          waves(plan, &tiling) * (points * slowness / 4 + plan->cpu->instance) +
                              second_kernel_cycles(plan, &tiling));
    }
}

/* Whole runs of columns suit the prefetcher, and the sums should stay in the first-level cache. */
static void find_strip_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    enum { MOST_STRIPS = 8, MOST_COLUMNS = 512, IDEAL_TILE = 4096, TILES_PER_THREAD = 8 };
    int64_t taps = kiln_plan_size(plan, KILN_ROLE_K), size = kiln_plan_size(plan, KILN_ROLE_ROWS);
    bool varies = kiln_plan_varies(plan, KILN_ROLE_ROWS);
    int64_t strip = kiln_strip_length(plan->target, taps, varies ? 0 : size);
    double share = (double)kiln_plan_outputs(plan) / (TILES_PER_THREAD * plan->target->processors);
    for (int64_t most = MOST_COLUMNS; most >= MOST_COLUMNS / 8; most /= 2)
        for (int64_t count = varies ? MOST_STRIPS : 1; count <= MOST_STRIPS; count++) {
            int64_t rows = varies ? count * strip : kiln_least(count * strip, size);
            kiln_tiling tiling = {
                (int32_t)rows, kiln_covering_tile(plan, KILN_ROLE_COLUMNS, 16, most), (int32_t)taps,
                1, .packs = 2 * kiln_factor_can_be_packed(plan, 1)};
            int64_t columns = kiln_least(tiling.columns, kiln_plan_size(plan, KILN_ROLE_COLUMNS));
            double repeated = (double)kiln_round_up(size, rows) / (double)size;
            kiln_offer_tiling(tilings, tiling,
                              distance((double)(rows * columns), fmin(IDEAL_TILE, share)) +
                                  2 * distance((double)columns, MOST_COLUMNS) + 16 * repeated);
        }
}

/* A contraction as the lowering sees it: vectors lie along the right factor's own variables. */
typedef struct product {
    const kiln_plan *plan;
    bool swapped, left_in_place;
    int64_t rows, columns, k;
    int lanes;
    kiln_grouping group;
    double helper_cycles; /* to copy the left factor beforehand, or 0 if that is not done */
    double left_cycles, right_cycles, store_cycles; /* for each element that is packed or stored */
} product;

/* To move an element into a buffer that is contiguous along `run`. */
static double packing_cycles(const product *p, const kiln_factor *factor, int64_t run,
                             int64_t other_run) {
    double along = run > 1 ? 1 + (double)p->lanes / (double)run : p->lanes / 2.0 + 1;
    double across = 5 + (other_run > 1 ? 1 + (double)p->lanes / (double)other_run : p->lanes / 2.0);
    int moved = factor->is_matrix ? p->group.size : 1; /* whole words at once */
    return (fmin(along, across) + !factor->is_matrix + !factor->is_plain) * 2 / p->lanes / moved;
}

static double packed_bytes(const product *p) { return (double)kiln_dtype_size(p->group.left); }

static kiln_register_tile registers_for(const product *p, int64_t rows, int64_t columns) {
    return kiln_register_tile_for(p->plan->target, &p->group, rows,
                                  kiln_divide_up(columns, p->lanes));
}

/* To bring an element from beyond the second-level cache. Windows that overlap share theirs. */
static double fetching_cycles(const product *p, const kiln_factor *factor, int64_t own) {
    double bytes = packed_bytes(p), footprint = (double)factor->footprint;
    if (footprint * bytes <= (double)p->plan->target->l2_bytes / 2) return 0;
    return bytes / p->plan->cpu->memory_bytes * fmin(1, footprint / ((double)own * (double)p->k));
}

static product describe_product(const kiln_plan *plan, bool swapped) {
    const kiln_term *terms = plan->expression->terms;
    const kiln_factor *left = &plan->factors[swapped], *right = &plan->factors[!swapped];
    kiln_dtype sums = terms[plan->reduction].dtype;
    product p = {plan,
                 swapped,
                 .rows = kiln_plan_size(plan, KILN_ROLE_ROWS + swapped),
                 .columns = kiln_plan_size(plan, KILN_ROLE_ROWS + !swapped),
                 .k = kiln_plan_size(plan, KILN_ROLE_K),
                 .lanes = plan->target->vector_bytes / (int)kiln_dtype_size(sums)};
    p.group = kiln_plan_grouping(plan, left->term, right->term);
    bool is_strided = left->is_matrix ? left->k_run < p.k : left->k_run < left->own_run;
    p.left_in_place = left->is_plain && terms[left->term].dtype == sums &&
                      (!is_strided || p.columns <= KILN_MOST_COLUMNS_IN_PLACE);
    p.left_cycles = fetching_cycles(&p, left, p.rows) * (p.left_in_place ? 0.5 : 1);
    if (!p.left_in_place) p.left_cycles += packing_cycles(&p, left, left->k_run, left->own_run);
    p.right_cycles = fetching_cycles(&p, right, p.columns) +
                     packing_cycles(&p, right, right->own_run, right->k_run);
    if (right->is_quantized) p.right_cycles = DECODING_CYCLES / (double)p.lanes;
    p.store_cycles = (swapped ? 10.0 : 3.0) / p.lanes;
    return p;
}

/* A transposed left factor is turned again for each tile of columns, unless a helper does so once.
 * One that fits a core's cache would only be handed from core to core. */
static bool add_transposing_helper(product *p) {
    enum { MOST_BYTES = 64 << 20 };
    const kiln_factor *left = &p->plan->factors[0];
    const kiln_term *terms = p->plan->expression->terms;
    kiln_dtype sums = terms[p->plan->reduction].dtype;
    int64_t bytes = left->footprint * (int64_t)kiln_dtype_size(sums);
    if (p->swapped || p->left_in_place || !left->is_plain || !left->is_matrix ||
        left->own_run <= left->k_run || terms[left->term].dtype != sums ||
        bytes <= (int64_t)p->plan->target->l2_bytes || bytes > MOST_BYTES ||
        !kiln_factor_can_be_packed(p->plan, 0))
        return false;
    p->helper_cycles = p->plan->cpu->kernel +
                       (double)left->footprint * p->left_cycles / p->plan->target->processors;
    p->left_in_place = true;
    p->left_cycles = fetching_cycles(p, left, p->rows) * 0.5;
    return true;
}

/* The size of equal tiles of at most `most`, in whole grains. */
static int64_t even_tile(int64_t size, int64_t most, int64_t grain) {
    int64_t tile = kiln_round_up(kiln_divide_up(size, kiln_divide_up(size, most)), grain);
    return kiln_least(tile, kiln_least(most, size));
}

static double product_cycles(const product *p, const kiln_tiling *tiling, int64_t rows,
                             int64_t columns) {
    const kiln_plan *plan = p->plan;
    const kiln_target *target = plan->target;
    int64_t vectors = kiln_divide_up(columns, p->lanes);
    kiln_register_tile registers = registers_for(p, rows, columns);
    double k = (double)p->k / tiling->splits, iterations = ceil(k / tiling->k);
    double calls =
        (double)(kiln_divide_up(rows, registers.rows) * kiln_divide_up(vectors, registers.vectors));
    double cycles = registers.cycles * k +
                    iterations * (calls * plan->cpu->call + 2.0 * (double)(rows * vectors));

    /* What passes between two uses of a panel should leave it in the second-level cache. */
    double element = (double)target->vector_bytes / p->lanes, cache = (double)target->l2_bytes;
    double panels = packed_bytes(p) * (double)columns * tiling->k;
    double others = (double)rows * (element * (double)columns +
                                    (p->left_in_place ? 0 : packed_bytes(p) * tiling->k));
    cycles *= 1 + fmax(0, panels / cache - 0.45) + 0.03 * fmin(2, others / cache);

    /* AMX waits for whatever has left that cache, which two threads may share. */
    if (p->group.is_amx) cycles *= 1 + fmax(0, (panels + others) / cache - 0.45);
    if (panels + others > (double)target->l1_bytes)
        cycles += 2 * (double)vectors * ((double)rows + (double)tiling->k / p->group.size);

    double sharing = 1;
    if (p->k <= tiling->k)
        sharing = fmin((double)kiln_divide_up(p->rows, rows), waves(p->plan, tiling));
    cycles += k * ((double)rows * p->left_cycles + (double)columns * p->right_cycles / sharing);
    cycles += (double)(rows * columns) * p->store_cycles + plan->cpu->instance;
    return cycles * uneven_waves(plan, tiling) + second_kernel_cycles(p->plan, tiling);
}

/* Each tile of rows meets every panel in iteration, so it should stay in the second-level cache,
 * beside a panel and the next. */
static double panel_cycles(const product *p, const kiln_tiling *tiling) {
    const kiln_plan *plan = p->plan;
    int64_t rows = tiling->rows, vectors = kiln_divide_up(p->columns, p->lanes);
    kiln_register_tile registers = registers_for(p, rows, p->columns);
    double k = (double)p->k / tiling->splits, iterations = ceil(k / tiling->k);
    double cycles =
        registers.cycles * k +
        iterations * ((double)kiln_divide_up(rows, registers.rows) * plan->cpu->panel_call +
                      (double)(rows * vectors));
    double left =
        fmin((double)rows * k, (double)plan->factors[0].footprint * (double)rows / (double)p->rows);
    double panels = 2 * packed_bytes(p) * (double)p->columns * tiling->k,
           cache = (double)plan->target->l2_bytes;
    if (!p->left_in_place) left = (double)rows * tiling->k;
    double bytes =
        packed_bytes(p) * left + panels + 2.0 * sizeof(float) * (double)(p->columns * rows);
    cycles *= 1 + 0.1 * fmin(1, fmax(0, bytes / cache - 0.7)) + 0.3 * fmax(0, panels / cache - 0.5);
    if (p->group.is_amx) cycles *= 1 + fmax(0, (bytes - panels / 2) / cache - 0.45);
    cycles += k * (double)p->columns * 0.15 / p->group.size +
              (double)(rows * p->columns) * p->store_cycles + plan->cpu->instance;
    if (!p->left_in_place)
        cycles += k * (double)rows * p->left_cycles /
                  (iterations > 1
                       ? 1
                       : fmin((double)kiln_plan_size(plan, KILN_ROLE_OUTER), waves(plan, tiling)));
    return cycles * uneven_waves(plan, tiling) + second_kernel_cycles(plan, tiling);
}

static int64_t k_grain(const product *p) {
    return p->plan->factors[!p->swapped].is_quantized ? KILN_BLOCK_STEP
                                                      : (int64_t)p->lanes * p->group.size;
}

static void offer_product(const product *p, kiln_tilings *tilings, int64_t most_rows,
                          int64_t most_columns, int64_t most_k) {
    const kiln_target *target = p->plan->target;
    kiln_register_tile grain = registers_for(p, most_rows, kiln_least(most_columns, p->columns));
    int64_t rows = even_tile(p->rows, most_rows, grain.rows);
    int64_t columns = even_tile(p->columns, most_columns, (int64_t)grain.vectors * p->lanes);
    kiln_tiling tiling = {(int32_t)(p->swapped ? columns : rows),
                          (int32_t)(p->swapped ? rows : columns),
                          (int32_t)even_tile(p->k, most_k, k_grain(p)),
                          1,
                          p->swapped,
                          p->helper_cycles > 0};
    bool is_idle = kiln_tiling_instances(p->plan, &tiling) < target->processors;
    kiln_tiling_split(p->plan, &tiling, is_idle ? 2 * target->processors : 1);
    kiln_offer_tiling(tilings, tiling,
                      p->helper_cycles + (p->plan->has_panels
                                              ? panel_cycles(p, &tiling)
                                              : product_cycles(p, &tiling, rows, columns)));
}

static void offer_products(const product *p, kiln_tilings *tilings) {
    enum { MOST_ROWS = 1024, MOST_COLUMNS = 1024, MOST_K = 2048 };
    int64_t all_rows = kiln_clamp(2 * p->rows - 1, 32, MOST_ROWS);
    int64_t all_columns = kiln_clamp(2 * p->columns - 1, 32, MOST_COLUMNS);
    int64_t all_k = kiln_clamp(2 * p->k - 1, 128, MOST_K * p->group.size);
    for (int64_t rows = 32; rows <= all_rows; rows *= 2)
        for (int64_t columns = p->plan->has_panels ? all_columns : 32; columns <= all_columns;
             columns *= 2)
            for (int64_t k = 128; k <= all_k; k *= 2) offer_product(p, tilings, rows, columns, k);
}

/* At each point an instance packs its operands, multiplies them, and adds the product to some of
 * its outputs. The factors are cycles for each vector that it so moves. */
static double winograd_cycles(const product *p, const kiln_tiling *tiling) {
    const kiln_plan *plan = p->plan;
    bool is_gradient = kiln_winograd_is_gradient(plan);
    int64_t vectors = kiln_divide_up(tiling->columns, p->lanes);
    kiln_register_tile registers = registers_for(p, tiling->rows, tiling->columns);
    double calls = (double)(kiln_divide_up(tiling->rows, registers.rows) *
                            kiln_divide_up(vectors, registers.vectors));
    double k = tiling->k, left = tiling->rows * k, right = tiling->columns * k,
           sums = (double)tiling->rows * tiling->columns, outputs = is_gradient ? 9 : 4;
    double moves = is_gradient ? 10 * left + 6 * right + 9 * sums : 6 * left + 2 * right + 6 * sums;
    double bytes =
        sizeof(float) * ((outputs + 1) * sums + 5 * left + (is_gradient ? 5 : 2) * right);
    double point = (registers.cycles * k + calls * plan->cpu->call + moves / p->lanes) *
                   (1 + 0.3 * fmax(0, bytes / (double)plan->target->l2_bytes - 0.7));
    double cycles = KILN_WINOGRAD_POINTS * point * ceil((double)p->k / k / tiling->splits) +
                    3 * outputs * sums * p->store_cycles + plan->cpu->instance;
    double helper = is_gradient ? 0.3 * (double)kiln_plan_outputs(plan) * tiling->splits
                                : 0.4 * (double)kiln_winograd_filter_size(plan, tiling);
    return cycles * uneven_waves(plan, tiling) + helper / plan->target->processors +
           plan->cpu->kernel;
}

static void offer_winograd(const product *p, kiln_tilings *tilings, int64_t most_rows,
                           int64_t most_columns, int64_t most_k) {
    const kiln_plan *plan = p->plan;
    bool is_gradient = kiln_winograd_is_gradient(plan);
    kiln_register_tile grain = registers_for(p, most_rows, kiln_least(most_columns, p->columns));
    int64_t rows = even_tile(p->rows, most_rows, is_gradient ? p->lanes : grain.rows);
    int64_t columns = even_tile(p->columns, most_columns, (int64_t)grain.vectors * p->lanes);
    kiln_tiling tiling = {(int32_t)rows, (int32_t)kiln_round_up(columns, p->lanes),
                          (int32_t)kiln_round_up(even_tile(p->k, most_k, KILN_WINOGRAD_K_GRAIN),
                                                 KILN_WINOGRAD_K_GRAIN),
                          1, .winograd = true};
    int64_t instances = kiln_tiling_instances(plan, &tiling), threads = plan->target->processors;
    if (is_gradient)
        kiln_tiling_split(plan, &tiling, instances < threads ? 2 * threads / instances : 1);
    kiln_offer_tiling(tilings, tiling, winograd_cycles(p, &tiling));
}

/* Only its best are offered, so that direct tilings stay in the list. */
static void find_winograd_tilings(kiln_plan plan, kiln_tilings *tilings) {
    enum { MOST_OFFERED = 12, MOST_ROWS = 384, MOST_COLUMNS = 256, MOST_K = 512 };
    if (!kiln_plan_winograd(&plan)) return;
    product p = describe_product(&plan, false);
    kiln_tilings own = {0};
    for (int64_t rows = kiln_winograd_is_gradient(&plan) ? 32 : 24; rows <= MOST_ROWS; rows *= 2)
        for (int64_t columns = 32; columns <= MOST_COLUMNS; columns *= 2)
            for (int64_t k = 64; k <= MOST_K; k *= 2) offer_winograd(&p, &own, rows, columns, k);
    for (int i = 0; i < kiln_least(own.count, MOST_OFFERED); i++)
        kiln_offer_tiling(tilings, own.items[i], own.costs[i]);
}

static void find_product_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    for (int swapped = 0; swapped <= !plan->has_panels; swapped++) {
        /* Quantised weights are decoded a vector of rows at a time. */
        if (plan->factors[swapped].is_quantized && !plan->factors[!swapped].is_quantized) continue;
        product p = describe_product(plan, swapped);
        offer_products(&p, tilings);
        if (add_transposing_helper(&p)) offer_products(&p, tilings);
    }
    find_winograd_tilings(*plan, tilings);
}

void kiln_shrink_cpu_tiles(const kiln_plan *plan, kiln_tiling *tiling) {
    product p = describe_product(plan, tiling->swapped);
    int32_t *rows = p.swapped ? &tiling->columns : &tiling->rows,
            *columns = p.swapped ? &tiling->rows : &tiling->columns;
    kiln_register_tile grain = registers_for(&p, *rows, *columns);
    if (kiln_plan_varies(plan, KILN_ROLE_K))
        tiling->k = (int32_t)even_tile(p.k, tiling->k, k_grain(&p));
    if (kiln_plan_varies(plan, KILN_ROLE_ROWS + !p.swapped))
        *columns = (int32_t)even_tile(p.columns, *columns, (int64_t)grain.vectors * p.lanes);
    if (!kiln_plan_varies(plan, KILN_ROLE_ROWS + p.swapped)) return;
    /* Every thread should have a tile. */
    int64_t others = kiln_tiling_instances(plan, tiling) / kiln_divide_up(p.rows, *rows);
    int64_t share = kiln_divide_up(p.rows, kiln_divide_up(plan->target->processors, others));
    *rows =
        (int32_t)even_tile(p.rows, kiln_least(*rows, kiln_round_up(share, grain.rows)), grain.rows);
}

/* One tiling for each kind of plan, so that small sizes share their kernels. */
static kiln_tiling tiny_tiling(const kiln_plan *plan) {
    enum { LINE = 1024 };
    if (plan->kind == KILN_PLAN_CONTRACTION) return (kiln_tiling){TINY_TILE, TINY_TILE, 128, 1};
    if (plan->kind == KILN_PLAN_MAP)
        return (kiln_tiling){TINY_TILE, plan->transposes ? TINY_TILE : LINE, 1, 1};
    return (kiln_tiling){1, plan->reduces_runs ? 16 : 64, plan->reduces_runs ? LINE : 256, 1};
}

void kiln_find_cpu_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    if (plan->is_tiny)
        kiln_offer_tiling(tilings, tiny_tiling(plan), 0);
    else if (plan->kind == KILN_PLAN_MAP)
        find_map_tilings(plan, tilings);
    else if (plan->kind == KILN_PLAN_CONTRACTION)
        find_product_tilings(plan, tilings);
    else if (plan->has_strips)
        find_strip_tilings(plan, tilings);
    else
        find_reduction_tilings(plan, tilings);
}
