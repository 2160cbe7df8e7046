/* What the models of all devices share, and the interpreter's tiles. */
#include "kernelgen/tiling.h"

#include "base/integers.h"

#include <string.h>

enum {
    MOST_ITERATIONS = 1024,  /* partial results that one float adds up in a row */
    MOST_PRODUCTS = 1 << 16, /* of a contraction, likewise */
    FEW_OUTPUTS = 1 << 16,
    MOST_HELPER_BYTES = 20 << 20 /* of a packed factor, and of the parts of a split sum */
};

void kiln_offer_tiling(kiln_tilings *tilings, kiln_tiling tiling, double cost) {
    for (int i = 0; i < tilings->count; i++)
        if (memcmp(&tilings->items[i], &tiling, sizeof tiling) == 0) return;
    int at = tilings->count;
    if (at < KILN_MOST_TILINGS) tilings->count++;
    for (; at > 0 && cost < tilings->costs[at - 1]; at--) {
        if (at == KILN_MOST_TILINGS) continue;
        tilings->items[at] = tilings->items[at - 1];
        tilings->costs[at] = tilings->costs[at - 1];
    }
    if (at == KILN_MOST_TILINGS) return;
    tilings->items[at] = tiling;
    tilings->costs[at] = cost;
}

int64_t kiln_tiling_iterations(const kiln_plan *plan, const kiln_tiling *tiling) {
    return kiln_plan_size(plan, KILN_ROLE_STEPS) *
           kiln_divide_up(kiln_plan_size(plan, KILN_ROLE_K), tiling->k);
}

void kiln_tiling_split(const kiln_plan *plan, kiln_tiling *tiling, int64_t wanted) {
    tiling->splits = 1;
    if (plan->kind == KILN_PLAN_SCAN) kiln_split_scan(plan, tiling, wanted);
    if (!kiln_plan_can_split(plan)) return;
    int64_t iterations = kiln_tiling_iterations(plan, tiling);
    /* A GPU adds each product to the one sum. With few outputs, more parts cost it nothing. */
    bool is_cheap = kiln_target_is_gpu(plan->target) && kiln_plan_outputs(plan) <= FEW_OUTPUTS;
    int64_t most_iterations = plan->kind != KILN_PLAN_REDUCE
                                  ? kiln_divide_up(MOST_PRODUCTS >> 3 * is_cheap, tiling->k)
                                  : MOST_ITERATIONS;
    int64_t part_bytes = kiln_plan_outputs(plan) * plan->reduction_count *
                         (int64_t)kiln_dtype_size(plan->expression->terms[plan->reduction].dtype);
    wanted = kiln_most(wanted, kiln_divide_up(iterations, most_iterations));
    /* A GPU's parts may also have the room of the two copies that are not made. */
    int64_t room =
        (int64_t)MOST_HELPER_BYTES * (kiln_target_is_gpu(plan->target) && !tiling->packs ? 3 : 1);
    wanted = kiln_clamp(kiln_least(wanted, room / part_bytes), 1, iterations);
    tiling->splits = (int32_t)kiln_divide_up(iterations, kiln_divide_up(iterations, wanted));
}

int64_t kiln_tiling_instances(const kiln_plan *plan, const kiln_tiling *tiling) {
    return kiln_plan_size(plan, KILN_ROLE_OUTER) * tiling->splits *
           kiln_divide_up(kiln_plan_size(plan, KILN_ROLE_ROWS), tiling->rows) *
           kiln_divide_up(kiln_plan_size(plan, KILN_ROLE_COLUMNS), tiling->columns);
}

int64_t kiln_packed_size(const kiln_plan *plan, int side) {
    const kiln_expression *expression = plan->expression;
    const kiln_slides *slides = &plan->factors[side].slides;
    kiln_variable_set variables =
        expression->terms[plan->factors[side].term].variables | expression->reduced;
    int64_t size = 1;
    for (const kiln_slide *slide = slides->items; slide < slides->items + slides->count; slide++) {
        variables &= ~kiln_variable_bit(slide->pixel) & ~kiln_variable_bit(slide->tap);
        size *= kiln_slide_length(&expression->indices, slide);
    }
    return size * kiln_variables_size(&expression->indices, variables);
}

bool kiln_factor_can_be_packed(const kiln_plan *plan, int side) {
    const kiln_factor *factor = &plan->factors[side];
    int64_t size = kiln_packed_size(plan, side), k = kiln_plan_size(plan, KILN_ROLE_K);
    int64_t bytes = size * (int64_t)kiln_dtype_size(plan->expression->terms[factor->term].dtype);
    if (plan->has_strips)
        return factor->term &&
               (kiln_target_is_gpu(plan->target) ? 16 * size : 0) <= kiln_plan_outputs(plan);
    if (factor->pixels)
        return size <= kiln_most(2 * factor->footprint, kiln_plan_outputs(plan)) ||
               (size <= 8 * factor->footprint && size <= plan->factors[!side].footprint);
    /* Padding the rows of a thin matrix would multiply its size. */
    bool may_be_large = (factor->is_matrix || plan->factors[!side].pixels) &&
                        kiln_least(k, size / k) >= 16 &&
                        (!kiln_target_is_gpu(plan->target) || plan->target->has_addresses ||
                         (uint64_t)bytes <= plan->target->max_buffer_bytes / 2);
    return size <= factor->footprint && (may_be_large || bytes <= MOST_HELPER_BYTES);
}

bool kiln_tiling_pads_both(const kiln_plan *plan, const kiln_tiling *tiling) {
    for (int side = 0; side < 2 && tiling->packs == 3; side++)
        if (plan->factors[side].slides.count && kiln_factor_is_packed_along_k(plan, side))
            return true;
    return false;
}

bool kiln_factor_is_packed_along_k(const kiln_plan *plan, int side) {
    const kiln_factor *factor = &plan->factors[side];
    if (plan->has_strips) return false;
    if (!kiln_target_is_gpu(plan->target)) return true;
    if (factor->slides.count) return factor->pixels != KILN_ROLE_K;
    if (plan->factors[!side].slides.count && plan->factors[!side].pixels != KILN_ROLE_K)
        return true;
    if (kiln_plan_suits_wgmma(plan))
        return factor->k_run >= factor->own_run ||
               !kiln_dtype_is_half(plan->expression->terms[factor->term].dtype);
    return factor->k_run > factor->own_run && factor->is_matrix &&
           !kiln_factor_is_packed_transposed(plan, side);
}

int32_t kiln_covering_tile(const kiln_plan *plan, kiln_role role, int64_t least, int64_t most) {
    if (!plan->groups[role].count) return 1;
    return (int32_t)kiln_clamp(kiln_power_of_two_above(kiln_plan_size(plan, role)), least, most);
}

/* Small, so that even small tests meet several tiles and their edges. */
static void find_interpreter_tiling(const kiln_plan *plan, kiln_tilings *tilings) {
    bool is_product = plan->kind == KILN_PLAN_CONTRACTION;
    kiln_tiling tiling = {.rows = kiln_covering_tile(plan, KILN_ROLE_ROWS, 1, 16),
                          .columns = kiln_covering_tile(plan, KILN_ROLE_COLUMNS, 1, 64),
                          .k = kiln_covering_tile(plan, KILN_ROLE_K, 1, is_product ? 64 : 256)};
    kiln_tiling_split(plan, &tiling, 1);
    kiln_offer_tiling(tilings, tiling, 0);
}

void kiln_find_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    tilings->count = 0;
    if (plan->kind == KILN_PLAN_ATTENTION)
        kiln_find_attention_tilings(plan, tilings);
    else if (plan->kind == KILN_PLAN_SCATTER)
        kiln_find_scatter_tilings(plan, tilings);
    else if (plan->kind == KILN_PLAN_BLOCKS)
        kiln_find_block_tilings(plan, tilings);
    else if (plan->target->language == KILN_LANGUAGE_IR)
        find_interpreter_tiling(plan, tilings);
    else if (plan->kind == KILN_PLAN_SCAN)
        kiln_find_scan_tilings(plan, tilings);
    else if (kiln_target_is_gpu(plan->target))
        kiln_find_gpu_tilings(plan, tilings);
    else
        kiln_find_cpu_tilings(plan, tilings);
}

void kiln_fit_tilings(const kiln_plan *plan, kiln_tilings *tilings, int threads) {
    enum { MOST_LANES = 64 }; /* of one thread */
    int64_t most = (int64_t)threads * MOST_LANES;
    for (int i = 0; i < tilings->count; i++) {
        kiln_tiling *t = &tilings->items[i];
        if (plan->has_strips) {
            t->columns = (int32_t)kiln_least(t->columns, threads); /* one for each */
            continue;
        }
        while ((int64_t)t->rows * t->columns > most)
            *(t->rows >= t->columns ? &t->rows : &t->columns) /= 2;
        while (t->k > 1 && kiln_most(t->rows, t->columns) * t->k > most) t->k /= 2;
        kiln_tiling_split(plan, t, t->splits);
    }
}
