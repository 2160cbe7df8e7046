/* Tiles for strips of windows on a GPU: their length, and the columns that each thread takes. */
#include "kernelgen/tiling.h"

#include "base/integers.h"

#include <math.h>

enum { WARPS = 4, THREADS = WARPS * 32, LONGEST = 16, MOST_VALUES = 112, VECTOR_BYTES = 16 };

static double loads_per_step(const kiln_plan *plan, const kiln_tiling *tiling) {
    double reach = (double)((tiling->rows - 1) * plan->strip.step +
                            (tiling->k - 1) * plan->strip.dilation + 1);
    return fmin(reach, tiling->rows * tiling->k) + tiling->k;
}

/* Longer strips and vectors share more of their loads, but leave fewer threads to hide them. */
static double strip_cycles(const kiln_plan *plan, const kiln_tiling *tiling) {
    double lanes = (double)tiling->columns / THREADS, loads = loads_per_step(plan, tiling);
    double steps = (double)kiln_plan_size(plan, KILN_ROLE_STEPS), outputs = tiling->rows * lanes;
    double instructions = steps * (outputs * tiling->k + loads * (3 + lanes) + 8) +
                          outputs * (2 + kiln_epilogue_length(plan)) + 60;
    double groups = (double)kiln_tiling_instances(plan, tiling) / plan->target->processors;
    double together = fmin(floor(512 / (outputs + loads * lanes + 30)), 16);
    double waiting = ceil(groups / together) * (steps + 1) * plan->gpu->latency / 2;
    return hypot(ceil(groups) * instructions, waiting);
}

void kiln_find_strip_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    const kiln_indices *indices = &plan->expression->indices;
    int first = plan->groups[KILN_ROLE_COLUMNS].variables[0];
    int64_t size = kiln_plan_size(plan, KILN_ROLE_ROWS), run = indices->variables[first].size;
    for (size_t i = 1; i < plan->expression->term_count; i++) {
        const kiln_term *term = &plan->expression->terms[i];
        if (!plan->usage.terms[i] || term->kind != KILN_TERM_LOAD ||
            !(term->variables >> plan->strip.pixel & 1))
            continue;
        /* Vectors need runs that no window slides along. */
        for (kiln_variable_set rest = term->variables & ~kiln_variable_bit(first); rest;
             rest &= rest - 1)
            run = kiln_gcd(run, kiln_index_stride(indices, term->index, __builtin_ctzll(rest)));
        if (kiln_index_stride(indices, term->index, first) != 1) run = 1;
    }
    /* Gathering the weights costs about as much as the rest, unless there is little of either. */
    enum { WORTH_PACKING = 1 << 22 };
    int64_t taps = kiln_variables_size(indices, plan->expression->reduced);
    int32_t packs =
        2 * (kiln_factor_can_be_packed(plan, 1) && kiln_plan_outputs(plan) >= WORTH_PACKING / taps);
    for (int64_t lanes = 1; run % lanes == 0 && lanes <= VECTOR_BYTES / 2; lanes *= 2)
        for (int64_t longest = 2; longest <= LONGEST; longest += longest < 8 ? 2 : 4) {
            kiln_tiling tiling = {(int32_t)kiln_divide_up(size, kiln_divide_up(size, longest)),
                                  (int32_t)(lanes * THREADS),
                                  (int32_t)kiln_plan_size(plan, KILN_ROLE_K),
                                  1,
                                  .packs = packs,
                                  .warps = WARPS};
            if (!tilings->count ||
                (double)lanes * (tiling.rows + loads_per_step(plan, &tiling)) <= MOST_VALUES + 32)
                kiln_offer_tiling(tilings, tiling, strip_cycles(plan, &tiling));
        }
}
