/* The rows, columns and K of a contraction, and how its factors lie in memory. */
#include "kernelgen/planner.h"

#include "base/error.h"
#include "base/integers.h"
#include "graph/layout.h"
#include "kernelgen/images.h"

enum { LONG_SUM = 2048, LONG_SUM_OF_WINDOWS = 256, GRAIN_BYTES = 16 };

/* Of the runs that start the group `along`. */
static bool has_aligned_runs(const kiln_plan *plan, const kiln_term *load,
                             const kiln_group *along) {
    const kiln_indices *indices = kiln_indices_of(plan);
    const kiln_index_sum *sum = &indices->sums[load->index];
    int64_t grain = GRAIN_BYTES / (int64_t)kiln_dtype_size(load->dtype), common = sum->constant;
    kiln_variable_set run = 0, uniform = plan->groups[KILN_ROLE_STEPS].set |
                                         plan->groups[KILN_ROLE_OUTER].set;
    for (int i = kiln_group_run(indices, along, 0, load->index); i-- > 0;)
        run |= kiln_variable_bit(along->variables[i]);
    for (const kiln_summand *s = indices->summands + sum->first;
         s < indices->summands + sum->first + sum->count; s++) {
        if (s->factor < 0 && s->variables & ~uniform) return false;
        if (s->kind != KILN_SUMMAND_VARIABLE || !(s->variables & run))
            common = kiln_gcd(common, s->factor);
    }
    return plan->expression->operands[load->value].aligned && common % grain == 0;
}

bool kiln_plan_reads_whole_rows(const kiln_plan *plan, const kiln_term *weights) {
    const kiln_group *k = &plan->groups[KILN_ROLE_K];
    kiln_index column = plan->expression->terms[weights->args[1]].index;
    const kiln_index_sum *sum = &kiln_indices_of(plan)->sums[column];
    return k->count && sum->variables == k->set && !sum->non_affine && !sum->constant &&
           kiln_contiguous_run(plan, k, column) ==
               kiln_variables_size(kiln_indices_of(plan), k->set);
}

static bool is_quantized(const kiln_plan *plan, const kiln_term *factor) {
    if (factor->kind == KILN_TERM_APPLY && factor->op == KILN_OP_CAST)
        factor = &plan->expression->terms[factor->args[0]];
    return factor->kind == KILN_TERM_DEQUANTIZE && kiln_plan_reads_whole_rows(plan, factor);
}

kiln_status kiln_describe_factor(kiln_plan *plan, int side) {
    const kiln_expression *expression = plan->expression;
    const kiln_indices *indices = kiln_indices_of(plan);
    const kiln_group *own = &plan->groups[KILN_ROLE_ROWS + side];
    const kiln_group *k = &plan->groups[KILN_ROLE_K];
    kiln_factor *factor = &plan->factors[side];
    const kiln_term *load;
    KILN_TRY(kiln_find_main_load(expression, factor->term, &load,
                                 factor->slides.count ? &factor->slides : NULL));
    factor->own_run = kiln_contiguous_run(plan, own, load->index);
    factor->k_run = kiln_contiguous_run(plan, k, load->index);
    factor->footprint = load->kind ? kiln_load_footprint(expression, load) : 1;
    factor->is_plain = load == &expression->terms[factor->term] && !load->args[0] &&
                       !indices->sums[load->index].non_affine;
    factor->is_matrix = factor->is_plain &&
                        kiln_group_run(indices, own, 0, load->index) == own->count &&
                        kiln_group_run(indices, k, 0, load->index) == k->count;
    factor->has_aligned_runs =
        factor->own_run * factor->k_run > 1 &&
        has_aligned_runs(plan, load, factor->k_run > factor->own_run ? k : own);
    factor->is_aligned = factor->is_matrix && factor->has_aligned_runs;
    factor->is_quantized = is_quantized(plan, &expression->terms[factor->term]);
    factor->is_image = !factor->is_aligned && kiln_factor_is_image(plan, side, load);
    return KILN_OK;
}

/* A GPU steps through K in short tiles. With the longest variable first, the others,
 * which are the taps of a window, are the same throughout a tile. */
static void take_longest_first(kiln_plan *plan, kiln_variable_set reduced) {
    while (reduced) {
        int longest = __builtin_ctzll(reduced);
        for (kiln_variable_set rest = reduced; rest; rest &= rest - 1)
            if (kiln_variable_size(kiln_indices_of(plan), __builtin_ctzll(rest)) >
                kiln_variable_size(kiln_indices_of(plan), longest))
                longest = __builtin_ctzll(rest);
        kiln_group_append(plan, &plan->groups[KILN_ROLE_K], longest);
        reduced &= ~kiln_variable_bit(longest);
    }
}

/* A CPU reads the left factor where it lies. If that has many rows, they repay gathering the right
 * one in the order of its runs. */
static bool left_sets_order(const kiln_plan *plan, const kiln_term *left) {
    enum { MANY_ROWS = 64, LINE = 16 };
    int unit = kiln_unit_variable(plan, plan->expression->reduced, left->index);
    return !kiln_target_is_gpu(plan->target) && kiln_plan_size(plan, KILN_ROLE_ROWS) >= MANY_ROWS &&
           unit != KILN_NO_VARIABLE && kiln_variable_size(kiln_indices_of(plan), unit) >= LINE;
}

static void order_k(kiln_plan *plan, const kiln_term *const loads[2]) {
    const kiln_expression *expression = plan->expression;
    int larger =
        !loads[0]->kind || (loads[1]->kind && kiln_load_footprint(expression, loads[1]) >
                                                  kiln_load_footprint(expression, loads[0]));
    bool has_runs = kiln_unit_variable(plan, expression->reduced, loads[larger]->index) >= 0;
    /* In a window, a kept variable moves by one as well, and has the longer runs. */
    bool slides =
        kiln_unit_variable(plan, expression->kept, loads[larger]->index) >= 0 && has_runs &&
        kiln_variable_size(kiln_indices_of(plan),
                           kiln_fastest_variable(plan, expression->reduced, loads[larger]->index)) <
            kiln_variable_size(kiln_indices_of(plan),
                               kiln_fastest_variable(plan, expression->kept, loads[larger]->index));
    if (plan->has_panels)
        kiln_take_variables(plan, KILN_ROLE_K, expression->reduced, loads[1]->index);
    else if (!slides && left_sets_order(plan, loads[0]))
        kiln_take_variables(plan, KILN_ROLE_K, expression->reduced, loads[0]->index);
    else if (has_runs && !slides)
        kiln_take_variables(plan, KILN_ROLE_K, expression->reduced, loads[larger]->index);
    else if (kiln_target_is_gpu(plan->target))
        take_longest_first(plan, expression->reduced);
    else
        kiln_take_variables(plan, KILN_ROLE_K, expression->reduced, loads[!larger]->index);
}

/* Pixels that are long enough end where the store would jump, as from one image to the next. */
static void keep_one_image(kiln_plan *plan, kiln_role pixels) {
    enum { LONG_ENOUGH = 1024 };
    const kiln_group *all = &plan->groups[pixels];
    kiln_group first = {.size = 1};
    for (int count = kiln_group_run(kiln_indices_of(plan), all, 0, plan->expression->stores->index);
         first.count < count;)
        kiln_group_append(plan, &first, all->variables[first.count]);
    if (first.size >= LONG_ENOUGH) plan->groups[pixels] = first;
}

/* Before any cast to int32. */
static const kiln_term *narrow_factor(const kiln_plan *plan, kiln_term_id factor) {
    const kiln_term *terms = plan->expression->terms, *term = &terms[factor];
    bool widens =
        term->kind == KILN_TERM_APPLY && term->op == KILN_OP_CAST && term->dtype == KILN_I32;
    return widens ? &terms[term->args[0]] : term;
}

kiln_grouping kiln_plan_grouping(const kiln_plan *plan, kiln_term_id left, kiln_term_id right) {
    const kiln_expression *expression = plan->expression;
    return kiln_grouping_for(
        plan->target, expression->terms[plan->reduction].dtype, narrow_factor(plan, left)->dtype,
        narrow_factor(plan, right)->dtype,
        plan->is_general
            ? INT64_MAX
            : kiln_variables_size(&expression->indices, expression->kept | expression->reduced));
}

/* If `right` is weights in panels that a CPU's `dot` can read in place: the elements of K in each
 * word of those. Otherwise 0. */
static int panel_word(const kiln_plan *plan, kiln_term_id left, kiln_term_id right,
                      kiln_variable_set own) {
    enum { LANES = 16 };
    const kiln_indices *indices = kiln_indices_of(plan);
    const kiln_term *load = narrow_factor(plan, right);
    if (plan->target->language != KILN_LANGUAGE_C || load->kind != KILN_TERM_LOAD ||
        !plan->expression->operands[load->value].is_packed)
        return 0;
    kiln_grouping group = kiln_plan_grouping(plan, left, right);
    int column = kiln_fastest_variable(plan, own, plan->expression->stores->index);
    int64_t width = kiln_variable_size(indices, column), size = 1;
    /* A store that interleaves the outputs, as a pixel shuffle does, may leave a sliver. */
    bool is_sliver = width < LANES && width < kiln_variables_size(indices, own);
    if (kiln_index_stride(indices, load->index, column) != group.size ||
        width > KILN_WIDEST_PANEL || is_sliver)
        return 0;
    if (group.size == 1) return load->dtype == KILN_F32 && load == &plan->expression->terms[right];
    for (kiln_variable_set rest = plan->expression->reduced; rest;) {
        int next = kiln_fastest_variable(plan, rest, load->index);
        if (kiln_index_stride(indices, load->index, next) != (size == 1 ? 1 : size * width))
            return 0;
        if (size == 1 && kiln_variable_size(indices, next) != group.size) return 0;
        size *= kiln_variable_size(indices, next);
        rest &= ~kiln_variable_bit(next);
    }
    group.is_amx = plan->target->has_amx;
    bool is_whole = width % LANES == 0 && size % kiln_k_grain(&group) == 0 &&
                    !(plan->varies & plan->expression->reduced);
    return is_whole && load->dtype == group.right && !indices->sums[load->index].non_affine
               ? group.size
               : 0;
}

/* Vectors lie along the fastest axis of the result. But panels are worth a transposing store if
 * they are in words, or if the other factor has its channels last. */
static int side_of_columns(const kiln_plan *plan, const kiln_variable_set own[2]) {
    enum { LINE = 16 };
    const kiln_expression *expression = plan->expression;
    const kiln_term_id *factors = expression->terms[plan->reduction].args + 1;
    int side =
        own[1] >> kiln_fastest_variable(plan, own[0] | own[1], expression->stores->index) & 1;
    int word = panel_word(plan, factors[side], factors[!side], own[!side]);
    const kiln_term *other = &expression->terms[factors[side]];
    int unit = other->kind == KILN_TERM_LOAD
                   ? kiln_unit_variable(plan, expression->reduced, other->index)
                   : KILN_NO_VARIABLE;
    return side ^ (word > 1 ||
                   (word && unit >= 0 && kiln_variable_size(kiln_indices_of(plan), unit) >= LINE));
}

static void keep_one_panel(kiln_plan *plan, kiln_variable_set own) {
    plan->panel_word = panel_word(plan, plan->factors[0].term, plan->factors[1].term, own);
    plan->has_panels = plan->panel_word;
    if (!plan->has_panels) return;
    plan->groups[KILN_ROLE_COLUMNS] = (kiln_group){0};
    kiln_group_append(plan, &plan->groups[KILN_ROLE_COLUMNS],
                      kiln_fastest_variable(plan, own, plan->expression->stores->index));
}

kiln_status kiln_plan_contraction(kiln_plan *plan, const kiln_variable_set own[2]) {
    const kiln_term_id *factors = plan->expression->terms[plan->reduction].args + 1;
    const kiln_expression *expression = plan->expression;
    int columns = side_of_columns(plan, own);
    const kiln_term *loads[2];
    kiln_slides slides[2] = {0};
    for (int side = 0; side < 2; side++) {
        int which = side ? columns : !columns;
        plan->factors[side].term = factors[which];
        KILN_TRY(kiln_find_main_load(expression, factors[which], &loads[side], &slides[side]));
        /* After a long sum, the order of the loads matters more than that of the store. That comes
         * sooner where a CPU would gather the taps of a filter's gradient. */
        bool gathers_taps = !kiln_target_is_gpu(plan->target) && slides[side].count &&
                            own[which] >> slides[side].items->tap & 1;
        bool by_load = kiln_variables_size(kiln_indices_of(plan), expression->reduced) >=
                           (gathers_taps ? LONG_SUM_OF_WINDOWS : LONG_SUM) &&
                       kiln_unit_variable(plan, own[which], loads[side]->index) >= 0;
        kiln_take_variables(plan, KILN_ROLE_ROWS + side, own[which],
                            by_load ? loads[side]->index : expression->stores->index);
    }
    bool stores_rows =
        own[!columns] >> kiln_fastest_variable(plan, own[0] | own[1], expression->stores->index) &
        1;
    if (!kiln_target_is_gpu(plan->target)) keep_one_image(plan, KILN_ROLE_COLUMNS - stores_rows);
    keep_one_panel(plan, own[columns]);
    kiln_take_variables(plan, KILN_ROLE_OUTER,
                        expression->kept & ~plan->groups[KILN_ROLE_ROWS].set &
                            ~plan->groups[KILN_ROLE_COLUMNS].set,
                        expression->stores->index);
    order_k(plan, loads);
    if (kiln_plan_suits_wgmma(plan) && !plan->is_tiny) kiln_plan_images(plan, loads, slides);
    return KILN_OK;
}

void kiln_list_block_products(kiln_plan *plan) {
    const kiln_expression *expression = plan->expression;
    for (kiln_term_id id = 1; id < (kiln_term_id)expression->term_count; id++) {
        if (!plan->usage.terms[id] || !kiln_is_block_product(&expression->terms[id])) continue;
        kiln_block_product *product = &plan->products[plan->product_count++];
        *product = (kiln_block_product){id};
        while (!kiln_round_alike(expression, plan->products[product->rounds_like].term, id))
            product->rounds_like++;
    }
}

void kiln_plan_blocks(kiln_plan *plan) {
    const kiln_expression *expression = plan->expression;
    const kiln_term *terms = expression->terms, *first = &terms[plan->products->term],
                    *weights = &terms[first->args[2]];
    kiln_row_run run;
    kiln_find_row_run(expression, first, &run);
    plan->kind = KILN_PLAN_BLOCKS;
    plan->is_tiny = false;
    plan->row_step = run.step;
    for (int i = 0; i < run.count; i++)
        kiln_group_append(plan, &plan->groups[KILN_ROLE_COLUMNS], run.variables[i]);
    kiln_variable_set tokens =
        expression->kept & terms[first->args[1]].variables & ~weights->variables;
    kiln_take_variables(plan, KILN_ROLE_ROWS, tokens, expression->stores->index);
    /* These kernels are slow to compile, so on a CPU one serves any number of tokens. */
    if (!kiln_target_is_gpu(plan->target)) plan->varies |= tokens;
    kiln_take_variables(plan, KILN_ROLE_OUTER,
                        expression->kept & ~tokens & ~plan->groups[KILN_ROLE_COLUMNS].set,
                        weights->index);
    kiln_take_variables(plan, KILN_ROLE_K, expression->reduced, terms[weights->args[1]].index);
}
