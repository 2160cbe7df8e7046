/* Tiles for strips of windows on a GPU: their length, and the columns that each thread takes. */
#include "kernelgen/tiling.h"

#include "base/integers.h"

#include <math.h>

enum { WARPS = 4, THREADS = WARPS * 32, LONGEST = 16, VECTOR_BYTES = 16, MOST_PRODUCTS = 1024 };

static double taps_of(const kiln_plan *plan, const kiln_tiling *tiling) {
    return fmin((double)plan->expression->indices.variables[plan->strip.tap].size, tiling->k);
}

/* The positions that a strip reads in each step. */
static double reach_of(const kiln_plan *plan, const kiln_tiling *tiling) {
    return fmin((double)((tiling->rows - 1) * plan->strip.step) +
                    (taps_of(plan, tiling) - 1) * (double)plan->strip.dilation + 1,
                tiling->rows * taps_of(plan, tiling));
}

/* The elements at each of those: one for each column, or else the channels of their group. */
static double depth_of(const kiln_plan *plan, const kiln_tiling *tiling) {
    return tiling->k > taps_of(plan, tiling) ? tiling->k / taps_of(plan, tiling)
                                             : (double)tiling->columns / THREADS;
}

static double registers_of(const kiln_plan *plan, const kiln_tiling *tiling) {
    return (tiling->rows + taps_of(plan, tiling)) * tiling->columns / THREADS +
           reach_of(plan, tiling) * depth_of(plan, tiling) + 24;
}

/* Longer strips and vectors share more of their loads, but leave fewer threads to hide them. */
static double strip_cycles(const kiln_plan *plan, const kiln_tiling *tiling) {
    double lanes = (double)tiling->columns / THREADS, outputs = tiling->rows * lanes;
    double steps = ceil((double)kiln_tiling_iterations(plan, tiling) / tiling->splits),
           processors = plan->target->processors;
    double step = tiling->k * (outputs + lanes + 2) +
                  reach_of(plan, tiling) * (4 + depth_of(plan, tiling)) + 8;
    double instructions = steps * step + outputs * (2 + kiln_epilogue_length(plan)) + 80;
    double groups = ceil((double)kiln_tiling_instances(plan, tiling) / processors);
    double together = fmin(
        fmin(floor(512 / (plan->has_long_strips ? 40 + outputs : registers_of(plan, tiling))), 16),
        groups);
    /* The compiler spreads a long strip's loads among its products, a few at a time. */
    double trips = plan->has_long_strips ? 1 + sqrt(tiling->k) / 2 : 1;
    double waiting =
        ceil(groups / together) * ((steps * trips + 1) * plan->gpu->latency + instructions);
    double moving =
        (double)plan->work.bytes / (plan->gpu->memory_bytes * processors) * (1 + 0.8 / together);
    return hypot(hypot(groups * instructions, waiting), moving) +
           kiln_gpu_helper_cycles(plan, tiling);
}

/* Vectors of columns need runs that no window slides along, unless all read the same. */
static int64_t longest_vector(const kiln_plan *plan) {
    const kiln_indices *indices = &plan->expression->indices;
    int first = plan->groups[KILN_ROLE_COLUMNS].variables[0];
    int64_t run = kiln_gcd(indices->variables[first].size, VECTOR_BYTES / 2);
    for (size_t i = 1; i < plan->expression->term_count; i++) {
        const kiln_term *term = &plan->expression->terms[i];
        if (!plan->usage.terms[i] || term->kind != KILN_TERM_LOAD ||
            !(term->variables >> plan->strip.pixel & 1) || !(term->variables >> first & 1))
            continue;
        if (kiln_index_stride(indices, term->index, first) != 1) return 1;
        run = kiln_gcd(run, VECTOR_BYTES / (int64_t)kiln_dtype_size(term->dtype));
        for (kiln_variable_set rest = term->variables & ~kiln_variable_bit(first); rest;
             rest &= rest - 1)
            run = kiln_gcd(run, kiln_index_stride(indices, term->index, __builtin_ctzll(rest)));
    }
    return plan->has_long_strips
               ? run
               : kiln_gcd(
                     run,
                     VECTOR_BYTES /
                         (int64_t)kiln_dtype_size(
                             plan->expression->operands[plan->expression->stores->operand].dtype));
}

static bool fits(const kiln_plan *plan, const kiln_tiling *tiling) {
    enum { MOST_REGISTERS = 168 };
    return registers_of(plan, tiling) <= MOST_REGISTERS &&
           tiling->rows * tiling->columns / THREADS * tiling->k <= MOST_PRODUCTS;
}

/* Tiles divide K, since lanes under a bound would share no loads. */
static void find_long_strips(const kiln_plan *plan, kiln_tilings *tilings) {
    int64_t length = kiln_plan_size(plan, KILN_ROLE_K), vector = longest_vector(plan);
    kiln_tiling tiling = {(int32_t)kiln_plan_size(plan, KILN_ROLE_ROWS), .warps = WARPS};
    for (tiling.columns = THREADS; tiling.columns <= vector * THREADS; tiling.columns *= 2)
        for (tiling.k = 1; tiling.k <= kiln_least(length, 2 * LONGEST); tiling.k++)
            for (int groups = 2; groups <= 32 && length % tiling.k == 0; groups *= 2) {
                tiling.splits = 1;
                kiln_tiling_split(plan, &tiling,
                                  groups * plan->target->processors /
                                      kiln_tiling_instances(plan, &tiling));
                if (!tilings->count || fits(plan, &tiling))
                    kiln_offer_tiling(tilings, tiling, strip_cycles(plan, &tiling));
            }
}

void kiln_find_strip_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    enum { WORTH_PACKING = 1 << 22 };
    if (plan->has_long_strips) {
        find_long_strips(plan, tilings);
        return;
    }
    int64_t size = kiln_plan_size(plan, KILN_ROLE_ROWS), vector = longest_vector(plan);
    int64_t products = kiln_variables_size(&plan->expression->indices, plan->expression->reduced);
    /* Gathering the weights costs as much as all the rest, unless there is little of either. */
    bool packs =
        kiln_factor_can_be_packed(plan, 1) && kiln_plan_outputs(plan) >= WORTH_PACKING / products;
    kiln_tiling tiling = {
        .k = (int32_t)kiln_plan_size(plan, KILN_ROLE_K), 1, .packs = 2 * packs, WARPS};
    for (int32_t lanes = 1; lanes <= vector; lanes *= 2)
        for (int64_t longest = 2; longest <= LONGEST; longest += longest < 8 ? 2 : 4) {
            tiling.rows = (int32_t)kiln_divide_up(size, kiln_divide_up(size, longest));
            tiling.columns = lanes * THREADS;
            if (!tilings->count || fits(plan, &tiling))
                kiln_offer_tiling(tilings, tiling, strip_cycles(plan, &tiling));
        }
}
