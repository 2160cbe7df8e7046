/* A model of a GPU, in the cycles of one multiprocessor. */
#include "kernelgen/tiling.h"

#include <kiln/linalg.h>

#include "base/integers.h"
#include "kernelgen/images.h"

#include <math.h>

enum { WARP = 32 };

static double waste(const kiln_plan *plan, kiln_role role, int64_t tile) {
    int64_t size = kiln_plan_size(plan, role);
    return (double)kiln_round_up(size, tile) / (double)size;
}

static bool is_cuda(const kiln_plan *plan) { return plan->target->language == KILN_LANGUAGE_CUDA; }

static double distance(double size, double ideal) { return fabs(log2(size / ideal)); }

/* A thread should have a few vectors in flight, unless that leaves multiprocessors idle. */
static void find_map_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    enum { WARPS = 4, GROUPS_PER_PROCESSOR = 4 };
    double threads = (double)plan->target->processors * GROUPS_PER_PROCESSOR * WARPS * WARP;
    double ideal = plan->reduction_count ? 4 : 32.0 / (double)plan->widest;
    ideal = fmax(fmin(ideal, (double)kiln_plan_outputs(plan) / threads), plan->transposes ? 4 : 1);
    for (int64_t each = 1; each <= (plan->reduction_count ? 16 : 32); each *= 2)
        for (int64_t most = 16, area = each * WARPS * WARP; most <= area; most *= 2) {
            kiln_tiling tiling = {.k = 1, .splits = 1, .warps = WARPS};
            tiling.columns = kiln_covering_tile(plan, KILN_ROLE_COLUMNS, 1, most);
            tiling.rows = kiln_covering_tile(plan, KILN_ROLE_ROWS, 1, area / tiling.columns);
            double lanes = (double)tiling.rows * tiling.columns;
            double idle = waste(plan, KILN_ROLE_COLUMNS, tiling.columns) *
                          waste(plan, KILN_ROLE_ROWS, tiling.rows);
            double shape = plan->transposes || plan->reduction_count
                               ? 0.3 * distance(tiling.columns, 1.4 * sqrt(lanes))
                               : 16.0 / tiling.columns;
            kiln_offer_tiling(tilings, tiling,
                              distance(lanes / (WARPS * WARP), ideal) + 4 * log2(idle) + shape);
        }
}

double kiln_gpu_helper_cycles(const kiln_plan *plan, const kiln_tiling *tiling) {
    const kiln_gpu_costs *costs = plan->gpu;
    double cycles = 0, processors = plan->target->processors;
    if (tiling->splits > 1)
        cycles += costs->kernel + 8.0 * (double)kiln_plan_outputs(plan) * tiling->splits /
                                      (costs->cache_bytes * processors);
    for (int side = 0; side < 2; side++) {
        if (!(tiling->packs >> side & 1)) continue;
        double bytes =
            (double)(kiln_packed_size(plan, side) + plan->factors[side].footprint) *
            (double)kiln_dtype_size(plan->expression->terms[plan->factors[side].term].dtype);
        cycles += costs->kernel + bytes / (costs->memory_bytes * processors);
    }
    return cycles;
}

static double reduction_cycles(const kiln_plan *plan, const kiln_tiling *tiling) {
    double threads = tiling->warps * WARP, lanes = (double)tiling->columns * tiling->k;
    double iterations = ceil((double)kiln_tiling_iterations(plan, tiling) / tiling->splits);
    double groups = ceil((double)kiln_tiling_instances(plan, tiling) / plan->target->processors);
    double together = fmin(fmin(groups, WARP),
                           plan->gpu->resident_threads / threads / (1 + lanes / threads / 24));
    double passes = iterations > 1 ? plan->pass_count : 1;

    double run = (double)plan->widest * (plan->reduces_runs ? tiling->k : tiling->columns);
    double whole =
        (double)plan->widest *
        (double)kiln_plan_size(plan, plan->reduces_runs ? KILN_ROLE_K : KILN_ROLE_COLUMNS);
    double scatter = run >= whole ? 1 : 1 + 24 / run;
    /* Where the runs are short, the lines that they lie in are shared with the next columns. */
    if (plan->reduces_runs && !plan->groups[KILN_ROLE_K].is_straight && tiling->columns < 4)
        scatter *= 1.5;
    double idle =
        waste(plan, KILN_ROLE_K, tiling->k) * waste(plan, KILN_ROLE_COLUMNS, tiling->columns);
    double bytes = (double)plan->work.bytes / (double)kiln_tiling_instances(plan, tiling);
    double moving = groups * (bytes * scatter * sqrt(idle * passes) / plan->gpu->memory_bytes +
                              kiln_prologue_bytes(plan) / plan->gpu->cache_bytes);

    /* Lanes that several threads share cost shuffles, and beyond a warp barriers too. */
    double sharers =
        fmax(1, fmin(tiling->k, threads * (plan->reduces_runs ? 1 : 4) / tiling->columns));
    double combining =
        plan->reduction_count * (30 * log2(sharers) + (sharers > WARP) * 4 * tiling->warps);
    double waiting =
        (iterations * passes * plan->gpu->latency * (1 + lanes / threads / 64) + combining) *
        ceil(groups / together);
    double issuing =
        groups * (threads * (12 + combining / 10) + 3 * lanes * iterations * passes) / 128;
    return hypot(hypot(moving, waiting), issuing) + kiln_gpu_helper_cycles(plan, tiling);
}

static void offer_reduction(const kiln_plan *plan, kiln_tilings *tilings, kiln_tiling tiling) {
    kiln_tiling_split(plan, &tiling, 1);
    kiln_offer_tiling(tilings, tiling, reduction_cycles(plan, &tiling));
    tiling.splits = 1;
    int64_t wanted =
        (int64_t)plan->target->processors * plan->gpu->resident_threads / 2 / (tiling.warps * WARP);
    /* The sum of the parts may be split in turn, so it has to be far shorter. */
    enum { SHORTEST_PART = 16 };
    int64_t most =
        kiln_plan_size(plan, KILN_ROLE_STEPS) * kiln_plan_size(plan, KILN_ROLE_K) / SHORTEST_PART;
    kiln_tiling_split(plan, &tiling,
                      kiln_least(wanted / kiln_tiling_instances(plan, &tiling), most));
    kiln_offer_tiling(tilings, tiling, reduction_cycles(plan, &tiling));
}

/* A norm before a matrix-vector product seems to call for wide tiles, which repeat it less. But it
 * is read from the first-level cache, and each column costs every thread its shuffles. On an H200,
 * two to four rows of weights in a group of four warps are 1.4 to 1.7 times as fast. */
static bool offer_normalized_products(const kiln_plan *plan, kiln_tilings *tilings) {
    enum { WARPS = 4, SHORTEST_K = 1024, MANY_GROUPS = 32 };
    if (!kiln_prologue_bytes(plan) || !plan->reduces_runs || plan->target->is_cpu ||
        kiln_plan_size(plan, KILN_ROLE_K) < SHORTEST_K || plan->target->max_threads < WARPS * WARP)
        return false;
    bool is_paired = plan->reduction_count > 2 &&
                     kiln_plan_outputs(plan) < MANY_GROUPS * (int64_t)plan->target->processors;
    int32_t columns = kiln_covering_tile(plan, KILN_ROLE_COLUMNS, 1, is_paired ? 1 : 2);
    for (int32_t k = SHORTEST_K; k <= 2 * SHORTEST_K; k *= 2)
        offer_reduction(
            plan, tilings,
            (kiln_tiling){1, columns, kiln_covering_tile(plan, KILN_ROLE_K, 1, k), .warps = WARPS});
    return true;
}

static void find_reduction_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    enum { MOST_LANES = 32 };
    if (offer_normalized_products(plan, tilings)) return;
    for (int32_t warps = 2; warps <= kiln_clamp(plan->target->max_threads / WARP, 2, 16);
         warps *= 2)
        for (int64_t lanes = warps * WARP; lanes <= MOST_LANES * warps * WARP; lanes *= 2)
            for (int64_t most = 1; most <= lanes; most *= 2) {
                kiln_tiling tiling = {.rows = 1, .warps = warps};
                tiling.columns = kiln_covering_tile(plan, KILN_ROLE_COLUMNS, 1, most);
                tiling.k = kiln_covering_tile(plan, KILN_ROLE_K, 1, lanes / tiling.columns);
                if (2 * tiling.columns * tiling.k > lanes || warps == 2)
                    offer_reduction(plan, tilings, tiling);
            }
}

/* The rows that a multiprocessor works on together should fit its first-level cache, so a long row
 * has it alone. */
static void find_softmax_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    enum { HALF_THE_CACHE = 112 << 10, VECTOR_BYTES = 16 };
    int64_t lanes = kiln_plan_row_lanes(plan);
    bool shares = kiln_plan_size(plan, KILN_ROLE_K) / lanes <= HALF_THE_CACHE / VECTOR_BYTES &&
                  kiln_plan_outputs(plan) > plan->target->processors;
    for (int32_t warps = 1; warps <= kiln_most(kiln_target_most_threads(plan->target) / WARP, 1);
         warps *= 2)
        for (int32_t steps = 2; steps <= 8; steps *= 2)
            kiln_offer_tiling(
                tilings,
                (kiln_tiling){1, 1, warps * WARP * (int32_t)lanes * steps, 1, .warps = warps},
                distance(warps, shares ? 16 : 32) + distance(steps, 4));
}

typedef enum unit { FMA, MMA, WGMMA } unit;

typedef struct product {
    const kiln_plan *plan;
    unit best;
    double bytes;   /* of an operand's element in shared memory */
    double rate;    /* multiply-adds a cycle, on the best unit */
    double reading; /* what it costs a thread to read its operands, against using them once */
} product;

double kiln_epilogue_length(const kiln_plan *plan) {
    double length = 0;
    for (size_t i = (size_t)plan->reduction + 1; i < plan->expression->term_count; i++) {
        const kiln_term *term = &plan->expression->terms[i];
        if (plan->usage.terms[i] && term->kind == KILN_TERM_APPLY)
            length += kiln_ops[term->op].flags & KILN_COSTLY ? 12
                      : term->op == KILN_OP_DIV              ? 10
                      : term->op == KILN_OP_CAST             ? 0.5
                                                 : 1 + 2 * kiln_dtype_is_half(term->dtype);
    }
    return length;
}

static product describe_product(const kiln_plan *plan) {
    const kiln_term *sum = &plan->expression->terms[plan->reduction];
    kiln_dtype type = plan->expression->terms[plan->factors[0].term].dtype;
    const kiln_gpu_costs *costs = plan->gpu;
    unsigned units = plan->target->matrix_units;
    if (units == KILN_MATRIX_COOPERATIVE && type != KILN_F16) units = 0;
    double size = (double)kiln_dtype_size(type);
    if (kiln_plan_suits_wgmma(plan))
        return (product){plan, WGMMA, size, 2 * costs->rates.wgmma / size, costs->mma_reading};
    if (kiln_dtype_is_narrow(type) && units)
        return (product){plan, MMA, 2, costs->rates.mma, costs->mma_reading};
    if ((type == KILN_I8 || type == KILN_U8) && sum->dtype == KILN_I32 && units)
        return (product){plan, MMA, 1, 2 * costs->rates.mma, costs->mma_reading};
    if (type == KILN_F64 && units) return (product){plan, MMA, 8, 2 * costs->rates.f64, 4};
    if (type == KILN_F32 && sum->value == KILN_PRECISION_TF32 && units)
        return (product){plan, MMA, 4, costs->rates.tf32, costs->mma_reading};
    double bytes = (double)kiln_dtype_size(sum->dtype);
    return (product){plan, FMA, bytes, sum->dtype == KILN_F32 ? costs->rates.f32 : costs->rates.f64,
                     2.5};
}

bool kiln_factor_is_packed_transposed(const kiln_plan *plan, int side) {
    const kiln_factor *factor = &plan->factors[side];
    return kiln_target_is_gpu(plan->target) && describe_product(plan).best == FMA &&
           factor->is_aligned && factor->k_run > factor->own_run;
}

static bool lies_along_k(const kiln_plan *plan, const kiln_tiling *tiling, int side) {
    return kiln_factor_is_packed_transposed(plan, side) && !(tiling->packs >> side & 1);
}

static bool is_gathered(const product *p, const kiln_tiling *tiling, int side) {
    const kiln_factor *factor = &p->plan->factors[side];
    if (tiling->packs >> side & 1 || factor->is_aligned) return false;
    int64_t run = kiln_most(factor->own_run, factor->k_run);
    return !factor->has_aligned_runs || run * (int64_t)p->bytes % 16 != 0 ||
           (!factor->is_plain && factor->k_run != run);
}

/* What a multiprocessor spends on the instructions that bring in one element. */
static double loading_cycles(const product *p, const kiln_tiling *tiling, int side) {
    const kiln_factor *factor = &p->plan->factors[side];
    bool has_large_blocks = tiling->rows * tiling->columns >= 64 * tiling->warps * WARP;
    if (has_large_blocks && lies_along_k(p->plan, tiling, side)) return 1.0 / 22;
    /* Each short row of a group's channels is a request of its own. */
    if (p->best == WGMMA && factor->slides.count && factor->pixels != KILN_ROLE_K &&
        kiln_image_has_offset(p->plan, side) && !is_gathered(p, tiling, side))
        return p->bytes / 160 + 1.6 / tiling->k;
    if (tiling->packs >> side & 1 || factor->is_aligned) return p->bytes / 400;
    if (!is_gathered(p, tiling, side)) return p->bytes / 160;
    /* Halves are too small for asynchronous copies. They wait in registers, beside the sums. */
    int lanes = (side ? tiling->columns : tiling->rows) * tiling->k / (tiling->warps * WARP);
    double crowding = p->bytes < 4 && has_large_blocks ? 1 + fmax(0, lanes - 16) / 64 : 1;
    return crowding / (kiln_most(factor->own_run, factor->k_run) > 4 ? 14 : 8);
}

static double product_cycles(const product *p, const kiln_tiling *tiling) {
    const kiln_plan *plan = p->plan;
    double rows = tiling->swapped ? tiling->columns : tiling->rows,
           area = (double)tiling->rows * tiling->columns;
    double threads = tiling->warps * WARP, each = area / threads,
           sides = (double)tiling->rows + tiling->columns;
    bool is_wgmma = p->best == WGMMA && rows >= 64 && tiling->warps >= 4;
    if (tiling->stages == KILN_STAGES_THAT_FIT) return kiln_wgmma_cycles(plan, tiling);

    /* Small blocks of sums wait for shared memory. */
    double multiplying = area / p->rate * (1 + p->reading / sqrt(each));
    if (p->best == FMA && each > 64) multiplying *= plan->gpu->largest_blocks;
    /* Without asynchronous copies, one work group alone leaves the arithmetic idle at barriers. */
    if (p->best == FMA && !is_cuda(plan) && area > 16384) multiplying *= 1.07;
    for (int side = 0; side < 2; side++)
        if (each < 64 && lies_along_k(plan, tiling, side)) multiplying *= 1.08;
    if (is_wgmma) multiplying = area / p->rate * fmax(1, 0.65 + 48 * rows / area);
    if (p->best == WGMMA && !is_wgmma) multiplying *= 2;
    double loading = tiling->rows * loading_cycles(p, tiling, 0) +
                     tiling->columns * loading_cycles(p, tiling, 1);
    if (p->best == WGMMA && p->bytes == 4) loading *= 3; /* it is rounded to TF32, in registers */
    double step =
        tiling->k * hypot(multiplying + loading, 0.6 * sides * p->bytes / plan->gpu->cache_bytes) +
        40;
    if (kiln_plan_sums_by_tiles(plan)) step += area / 128;

    double groups = ceil((double)kiln_tiling_instances(plan, tiling) / plan->target->processors);
    double stage_bytes = sides * tiling->k * p->bytes;
    double all_shared = (double)plan->target->shared_bytes * plan->gpu->groups_in_shared;
    double together =
        fmin(floor(all_shared / (stage_bytes * tiling->stages)),
             floor(65536 / threads / (each * (p->best == FMA ? 1.3 : fmax(1, p->bytes / 4)) + 44)));
    together = fmax(1, fmin(together, groups));
    step *= 1 + 1.2 / (together * tiling->warps);
    if (p->best == MMA && p->bytes == 8 && together == 1) step *= 1.12; /* idle at its barriers */
    step = fmax(step, plan->gpu->latency / (fmax(tiling->stages - 1, 1) * together));
    double iterations = ceil((double)kiln_tiling_iterations(plan, tiling) / tiling->splits);
    double ends =
        area * (double)plan->widest / plan->gpu->cache_bytes + 2 * plan->gpu->latency / together;
    ends += area * kiln_epilogue_length(plan) / 128 * (1 + 3 / (together * tiling->warps));
    double moving =
        (double)plan->work.bytes / (1.3 * plan->gpu->memory_bytes * plan->target->processors);
    double cycles = groups * (iterations * step + ends) + 2 * plan->gpu->latency;
    if (p->best == WGMMA) cycles = hypot(cycles, moving);
    cycles += kiln_gpu_helper_cycles(plan, tiling);
    return tiling->swapped ? 1.1 * cycles : cycles;
}

/* A long sum may be worth a few more parts, if they leave no multiprocessor idle at the end. */
static int64_t evenest_splits(const product *p, kiln_tiling tiling) {
    enum { FEWEST = 5, MOST = 12, LONG_SUM = 4096 };
    if (kiln_tiling_iterations(p->plan, &tiling) * tiling.k < LONG_SUM) return 1;
    int64_t best = 1;
    double least = INFINITY;
    for (int64_t wanted = FEWEST; wanted <= MOST; wanted++) {
        kiln_tiling_split(p->plan, &tiling, wanted);
        double cycles = product_cycles(p, &tiling);
        if (cycles < least) least = cycles, best = wanted;
    }
    return best;
}

static void offer_product(const product *p, kiln_tilings *tilings, kiln_tiling tiling) {
    const kiln_plan *plan = p->plan;
    double stage_bytes = (double)(tiling.rows + tiling.columns + 8) * tiling.k * p->bytes;
    if (!is_cuda(plan)) stage_bytes += 16.0 * (tiling.rows + tiling.columns); /* rows are padded */
    int64_t fitting = (int64_t)((double)plan->target->shared_bytes / stage_bytes);
    bool is_plain = (plan->factors[0].is_aligned || tiling.packs & 1) &&
                    (plan->factors[1].is_aligned || tiling.packs & 2);
    int fewest = plan->target->language == KILN_LANGUAGE_GLSL ? 1 : 2;
    int deepest = !is_cuda(plan) ? fewest : p->best != WGMMA ? 3 : is_plain ? 6 : 5;
    tiling.stages = (int32_t)kiln_least(fitting, deepest);
    if (tiling.stages < fewest) return;
    tiling.splits = 1;
    int64_t spare = plan->target->processors / kiln_tiling_instances(plan, &tiling);
    int64_t evenest = evenest_splits(p, tiling);
    int64_t wanted[] = {
        1, spare, 2 * spare, 4 * spare, spare ? 1 : 2, spare ? 1 : 3, spare ? 1 : 4, evenest};
    for (size_t i = 0; i < KILN_LENGTH(wanted); i++) {
        kiln_tiling_split(plan, &tiling, wanted[i]);
        if (!i || wanted[i] > 1) kiln_offer_tiling(tilings, tiling, product_cycles(p, &tiling));
    }
}

static void offer_shape(const product *p, kiln_tilings *tilings, kiln_tiling tiling) {
    const kiln_plan *plan = p->plan;
    int64_t area = (int64_t)tiling.rows * tiling.columns,
            most_each = p->bytes == 8 || kiln_plan_sums_by_tiles(plan) ? 64 : 128;
    int unaligned = 0;
    for (int side = 0; side < 2; side++)
        unaligned |=
            ((!plan->factors[side].is_aligned || kiln_factor_is_packed_transposed(plan, side)) &&
             kiln_factor_can_be_packed(plan, side))
            << side;
    int32_t usual = (int32_t)((p->best == FMA ? 64 : 128) / p->bytes);
    for (tiling.warps = 4; tiling.warps <= 8; tiling.warps *= 2) {
        int64_t each = area / (tiling.warps * WARP);
        if (each > most_each || (each < 16 && tiling.warps > 4)) continue;
        for (int32_t k = usual / 2;
             k <= (area <= 2048 || kiln_plan_sums_by_tiles(plan) ? 2 * usual : usual); k *= 2) {
            tiling.k = kiln_covering_tile(plan, KILN_ROLE_K, usual / 4, k);
            for (tiling.packs = 0; tiling.packs < 4; tiling.packs++)
                if (!(tiling.packs & ~unaligned)) offer_product(p, tilings, tiling);
        }
    }
}

static void find_product_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    product p = describe_product(plan);
    if (p.best == WGMMA) kiln_find_wgmma_tilings(plan, tilings);
    int64_t rows = kiln_covering_tile(plan, KILN_ROLE_ROWS, 16, 256);
    int64_t columns = kiln_covering_tile(plan, KILN_ROLE_COLUMNS, 16, 256);
    for (int32_t height = 16; height <= rows; height *= 2)
        for (int32_t width = 16; width <= columns; width *= 2)
            offer_shape(&p, tilings,
                        (kiln_tiling){height, width,
                                      .swapped = p.best == WGMMA && rows < 64 && width >= 64});
}

/* One tiling for each kind of plan, so that small sizes share their kernels. */
static kiln_tiling tiny_tiling(const kiln_plan *plan) {
    if (plan->kind == KILN_PLAN_CONTRACTION) return (kiln_tiling){32, 32, 32, 1, .warps = 4, 2};
    if (plan->kind == KILN_PLAN_MAP && plan->groups[KILN_ROLE_ROWS].count)
        return (kiln_tiling){4, 32, 1, 1, .warps = 4};
    if (plan->kind == KILN_PLAN_MAP) return (kiln_tiling){1, 128, 1, 1, .warps = 4};
    if (!plan->groups[KILN_ROLE_COLUMNS].count) return (kiln_tiling){1, 1, 1024, 1, .warps = 8};
    return plan->reduces_runs ? (kiln_tiling){1, 4, 128, 1, .warps = 4}
                              : (kiln_tiling){1, 16, 32, 1, .warps = 4};
}

double kiln_gpu_cycles(const kiln_plan *plan, const kiln_tiling *tiling) {
    if (plan->kind == KILN_PLAN_ATTENTION) return kiln_attention_cycles(plan, tiling);
    if (plan->kind == KILN_PLAN_REDUCE && !plan->has_strips) return reduction_cycles(plan, tiling);
    if (plan->kind != KILN_PLAN_CONTRACTION) return 0;
    product p = describe_product(plan);
    return product_cycles(&p, tiling);
}

void kiln_find_gpu_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    if (plan->is_tiny && !plan->has_strips)
        kiln_offer_tiling(tilings, tiny_tiling(plan), 0);
    else if (plan->kind == KILN_PLAN_MAP)
        find_map_tilings(plan, tilings);
    else if (plan->kind == KILN_PLAN_SOFTMAX)
        find_softmax_tilings(plan, tilings);
    else if (plan->has_strips)
        kiln_find_strip_tilings(plan, tilings);
    else if (plan->kind == KILN_PLAN_CONTRACTION)
        find_product_tilings(plan, tilings);
    else
        find_reduction_tilings(plan, tilings);
}
