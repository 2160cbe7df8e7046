/* Tiles for a product that TMA feeds to wgmma, in the cycles of one multiprocessor. */
#include "kernelgen/images.h"
#include "kernelgen/tiling.h"

#include "base/integers.h"

#include <math.h>

enum { STEP_BYTES = 32, LINE_BYTES = 128, GROUP_WARPS = 4, BOX_BYTES = 4096 };
static const double DECODED_A_CYCLE = 18; /* weights, by two warp groups */

static kiln_dtype type_of(const kiln_plan *plan) {
    return plan->expression->terms[plan->factors[0].term].dtype;
}

static int64_t bytes_of(const kiln_plan *plan) { return (int64_t)kiln_dtype_size(type_of(plan)); }

static int32_t tile_of(const kiln_tiling *tiling, int side) {
    return side ? tiling->columns : tiling->rows;
}

static bool lies_along_k(const kiln_plan *plan, const kiln_tiling *tiling, int side) {
    const kiln_factor *factor = &plan->factors[side];
    if (tiling->packs >> side & 1) return kiln_factor_is_packed_along_k(plan, side);
    return factor->is_image ? factor->pixels != KILN_ROLE_K : factor->k_run > factor->own_run;
}

/* A run of channels must fill whole panels. Unless it is the only one, it also ends with a tile. */
static bool suits_im2col(const kiln_plan *plan, const kiln_tiling *tiling, int side) {
    kiln_role channels = kiln_plan_channels(plan, side);
    int64_t lanes = channels == KILN_ROLE_K ? tiling->k : tile_of(tiling, side),
            bytes = lanes * bytes_of(plan);
    bool is_alone = !kiln_image_has_offset(plan, side) &&
                    (plan->factors[side].slides.count || !plan->groups[KILN_ROLE_STEPS].count);
    return (bytes % LINE_BYTES == 0 || LINE_BYTES % bytes == 0) &&
           (is_alone || kiln_plan_size(plan, channels) % lanes == 0);
}

static bool can_load(const kiln_plan *plan, const kiln_tiling *tiling, int side) {
    const kiln_factor *factor = &plan->factors[side];
    bool is_packed = tiling->packs >> side & 1;
    if (factor->is_quantized) /* threads decode it into their fragments, with a warp to 16 rows */
        return side == tiling->swapped && bytes_of(plan) == 2 &&
               tile_of(tiling, side) == 16 * tiling->warps &&
               kiln_plan_size(plan, KILN_ROLE_K) % tiling->k == 0;
    if (is_packed ? factor->slides.count : factor->is_image) {
        const kiln_group *pixels = &plan->groups[factor->pixels];
        kiln_variable_set last = pixels->count == 3 ? kiln_variable_bit(pixels->variables[2]) : 0;
        if (pixels->count > 3 || plan->varies & pixels->set & ~last ||
            !suits_im2col(plan, tiling, side))
            return false;
    } else if (!is_packed && !factor->is_aligned) {
        return false;
    }
    /* Only the first operand can be transposed in registers. */
    return lies_along_k(plan, tiling, side) || bytes_of(plan) == 2 || side == tiling->swapped;
}

static double stage_bytes(const kiln_plan *plan, const kiln_tiling *tiling) {
    double lanes = 0;
    for (int side = 0; side < 2; side++) {
        if (plan->factors[side].is_quantized) continue;
        int64_t own = tile_of(tiling, side), panel = LINE_BYTES / bytes_of(plan);
        lanes +=
            (double)(lies_along_k(plan, tiling, side) || own < panel ? own
                                                                     : kiln_round_up(own, panel));
    }
    return lanes * (double)(tiling->k * bytes_of(plan));
}

/* TMA takes a while for each row however short, and far longer if im2col has to fill its end. */
static double row_cycles(const kiln_plan *plan, const kiln_tiling *tiling) {
    int64_t k = kiln_plan_size(plan, KILN_ROLE_K);
    if (kiln_tiling_pads_both(plan, tiling))
        k = k * bytes_of(plan) < LINE_BYTES ? kiln_power_of_two_above(k)
                                            : kiln_round_up(k, STEP_BYTES / bytes_of(plan));
    double cycles = 0, filling = k % tiling->k ? 4.6 / (double)kiln_divide_up(k, tiling->k) : 0;
    double panels = (double)kiln_divide_up(tiling->k * bytes_of(plan), LINE_BYTES);
    for (int side = 0; side < 2; side++)
        if (lies_along_k(plan, tiling, side))
            cycles += tile_of(tiling, side) *
                      (plan->factors[side].slides.count ? 2.4 * panels + filling : 2 * panels);
    return cycles;
}

/* Those of each output that the epilogue loads, such as a residual. */
static double side_bytes(const kiln_plan *plan) {
    const kiln_expression *expression = plan->expression;
    double bytes = 0;
    for (size_t i = 1; i < expression->term_count; i++) {
        const kiln_term *term = &expression->terms[i];
        if (plan->usage.terms[i] && term->kind == KILN_TERM_LOAD &&
            !(term->variables & expression->reduced) &&
            term->variables & plan->groups[KILN_ROLE_ROWS].set &&
            term->variables & plan->groups[KILN_ROLE_COLUMNS].set)
            bytes += (double)kiln_dtype_size(term->dtype);
    }
    return bytes;
}

static double stored_bytes(const kiln_plan *plan) {
    const kiln_expression *expression = plan->expression;
    double bytes = 0;
    for (const kiln_store *s = expression->stores; s < expression->stores + expression->store_count;
         s++)
        bytes += (double)kiln_dtype_size(expression->operands[s->operand].dtype);
    return bytes;
}

static bool stores_by_tma(const kiln_plan *plan, const kiln_tiling *tiling) {
    const kiln_expression *expression = plan->expression;
    const kiln_group *columns = &plan->groups[KILN_ROLE_COLUMNS],
                     *rows = &plan->groups[KILN_ROLE_ROWS];
    kiln_index index = expression->stores->index;
    int64_t size =
        tiling->splits > 1
            ? 4
            : (int64_t)kiln_dtype_size(expression->operands[expression->stores->operand].dtype);
    bool is_padded = tiling->splits == 1 && kiln_plan_stores_padded_rows(plan);
    return !tiling->swapped && (is_padded || columns->size * size % 16 == 0) &&
           (tiling->splits > 1 ||
            (!expression->stores->mask &&
             kiln_group_run(&expression->indices, columns, 0, index) == columns->count &&
             kiln_group_run(&expression->indices, rows, 0, index) == rows->count));
}

/* In bytes a cycle. Without TMA, a thread stores vectors only along its fragments' columns. */
static double storing_rate(const kiln_plan *plan, const kiln_tiling *tiling, double stored) {
    const kiln_group *along = &plan->groups[KILN_ROLE_COLUMNS];
    if (stores_by_tma(plan, tiling)) return 50;
    bool has_vectors =
        !tiling->swapped && along->count &&
        kiln_index_stride(&plan->expression->indices, plan->expression->stores->index,
                          along->variables[0]) == 1 &&
        plan->expression->indices.variables[along->variables[0]].size % 8 == 0;
    return has_vectors ? fmax(28, 8 * stored) : 8 * stored;
}

double kiln_wgmma_cycles(const kiln_plan *plan, const kiln_tiling *tiling) {
    double m = tile_of(tiling, tiling->swapped), n = tile_of(tiling, !tiling->swapped),
           area = m * n;
    if (!kiln_plan_suits_wgmma(plan) || m < 16 * tiling->warps || !can_load(plan, tiling, 0) ||
        !can_load(plan, tiling, 1))
        return 0;
    double size = (double)bytes_of(plan), processors = plan->target->processors;
    bool is_float8 = kiln_dtype_is_float8(type_of(plan)), is_split = tiling->splits > 1;
    bool decodes = plan->factors[tiling->swapped].is_quantized;
    bool in_registers = size != 2 && !lies_along_k(plan, tiling, tiling->swapped);
    bool waits = is_float8 || in_registers || kiln_plan_sums_by_tiles(plan);
    int teams = tiling->warps == GROUP_WARPS && !waits ? 2 : 1;
    double instances = (double)kiln_tiling_instances(plan, tiling),
           waves = ceil(instances / processors);

    double sides = is_split ? 0 : side_bytes(plan), stored = is_split ? 4 : stored_bytes(plan);
    double room = (double)plan->target->shared_bytes - BOX_BYTES * tiling->warps * teams - 2048;
    bool streams_sides = room - sides * area * teams >= 3 * stage_bytes(plan, tiling);
    double stages =
        fmin(floor((room - streams_sides * sides * area * teams) / stage_bytes(plan, tiling)),
             KILN_STAGES_THAT_FIT);
    if (stages < 2) return 0;

    /* A narrow instruction waits for its first operand to come from shared memory. */
    double multiplying = m * tiling->k * size / plan->gpu->rates.wgmma * fmax(n, 32 + 0.6 * n);
    if (waits) multiplying = multiplying * (tiling->warps == GROUP_WARPS ? 1.6 : 1.08) + 30;
    /* The words of the next step are loaded during this one. */
    if (decodes)
        multiplying =
            fmax(hypot(multiplying, 128 * tiling->k / DECODED_A_CYCLE), 1.3 * plan->gpu->latency);
    double loading = stage_bytes(plan, tiling) / (64 - 12 * fmin(instances / processors, 1));
    loading = fmax(loading, row_cycles(plan, tiling));
    double step = fmax(pow(pow(multiplying, 6) + pow(loading, 6), 1.0 / 6) + 10,
                       1.5 * plan->gpu->latency / (stages - 1));
    double loop = ceil((double)kiln_tiling_iterations(plan, tiling) / tiling->splits) * step;

    double issuing = area * ((is_split ? 0 : kiln_epilogue_length(plan)) + 1) /
                     (tiling->warps == GROUP_WARPS ? 80 : 100);
    double moving =
        area * (stored / storing_rate(plan, tiling, stored) + sides / (streams_sides ? 100 : 12));
    double ending = issuing + moving + 300;
    double each = teams > 1 ? fmax(loop, (loop + ending) / 2) : loop + ending;
    double cycles = (waves - 1) * each + loop + ending + 2 * plan->gpu->latency;
    double memory = (double)plan->work.bytes / (1.3 * plan->gpu->memory_bytes * processors);
    cycles = pow(pow(cycles, 4) +
                     pow(memory * waves * processors / fmax(instances, 0.6 * processors), 4),
                 0.25);
    /* Scattered stores slow the loads too. */
    cycles += 0.15 * waves * moving +
              0.03 * cycles * (m > 16 * tiling->warps && tiling->warps > GROUP_WARPS);
    /* Other sizes can share the kernel of a usual width. */
    if (n != (double)kiln_power_of_two_above((int64_t)n)) cycles = 1.01 * cycles + 200;
    return cycles + kiln_gpu_helper_cycles(plan, tiling);
}

static void offer_splits(const kiln_plan *plan, kiln_tilings *tilings, kiln_tiling tiling) {
    tiling.splits = 1;
    int64_t instances = kiln_tiling_instances(plan, &tiling), processors = plan->target->processors;
    const int64_t wanted[] = {1,
                              processors / instances,
                              processors / instances / 2,
                              2 * processors / instances,
                              3 * processors / instances,
                              2,
                              4};
    kiln_tiling best = tiling;
    double least = INFINITY;
    for (size_t i = 0; i < KILN_LENGTH(wanted); i++) {
        kiln_tiling_split(plan, &tiling, wanted[i]);
        double cycles = kiln_wgmma_cycles(plan, &tiling);
        if (cycles == 0) return;
        if (!i) kiln_offer_tiling(tilings, tiling, cycles);
        if (cycles < least) least = cycles, best = tiling;
    }
    kiln_offer_tiling(tilings, best, least);
}

static void offer_shape(const kiln_plan *plan, kiln_tilings *tilings, kiln_tiling tiling,
                        int may_pack) {
    int64_t k_bytes = kiln_plan_size(plan, KILN_ROLE_K) * bytes_of(plan);
    bool is_small = tiling.rows + tiling.columns <= 192 || kiln_plan_sums_by_tiles(plan);
    int64_t most = is_small ? 2 * LINE_BYTES : LINE_BYTES;
    if (plan->factors[tiling.swapped].is_quantized)
        most = LINE_BYTES * kiln_least(256 / tile_of(&tiling, !tiling.swapped), 4);
    for (int64_t bytes = STEP_BYTES; bytes <= most; bytes *= 2) {
        if (bytes >= 2 * k_bytes && bytes > STEP_BYTES) break;
        if (bytes < LINE_BYTES && k_bytes % (2 * bytes) == 0) continue;
        tiling.k = (int32_t)(bytes / bytes_of(plan));
        for (tiling.packs = 0; tiling.packs < 4; tiling.packs++)
            if (!(tiling.packs & ~may_pack)) offer_splits(plan, tilings, tiling);
    }
}

void kiln_find_wgmma_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    static const struct {
        int32_t m, warps, widest;
    } shapes[] = {{64, 4, 256}, {128, 4, 128}, {256, 4, 64}, {128, 8, 256}, {256, 8, 128}};
    static const int32_t widths[] = {16, 32, 48, 64, 80, 96, 112, 128, 160, 192, 224, 256};
    int may_pack = 0;
    for (int side = 0; side < 2; side++) {
        const kiln_factor *factor = &plan->factors[side];
        bool is_fit =
            factor->is_image ||
            (factor->is_aligned && (bytes_of(plan) == 2 || factor->k_run > factor->own_run));
        may_pack |= (!is_fit && kiln_factor_can_be_packed(plan, side)) << side;
    }
    for (int swapped = 0; swapped < 2; swapped++)
        for (size_t i = 0; i < KILN_LENGTH(shapes); i++) {
            int32_t m = shapes[i].m, widest = shapes[i].widest >> kiln_plan_sums_by_tiles(plan);
            int64_t across = kiln_plan_size(plan, KILN_ROLE_COLUMNS - swapped);
            if (m > 64 && m >= 2 * kiln_plan_size(plan, KILN_ROLE_ROWS + swapped)) continue;
            for (size_t j = 0;
                 j < KILN_LENGTH(widths) && widths[j] <= widest && (!j || widths[j - 1] < across);
                 j++)
                offer_shape(plan, tilings,
                            (kiln_tiling){swapped ? widths[j] : m, swapped ? m : widths[j],
                                          .swapped = swapped, .warps = shapes[i].warps,
                                          KILN_STAGES_THAT_FIT},
                            may_pack);
        }
}
