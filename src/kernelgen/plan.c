/* Sorting an expression's variables into groups, by the strides that they have in memory. */
#include "kernelgen/plan.h"

#include "base/error.h"
#include "base/integers.h"
#include "graph/layout.h"
#include "kernelgen/images.h"
#include "kernelgen/softmax.h"

#include <stdlib.h>

enum {
    TINY_POINTS = 1 << 15,
    LARGEST_WINDOW = 64,
    FEWEST_WINDOWS = 4096,
    SHORT_WINDOW = 8,
    LONG_SUM = 2048,
    FEW_CHANNELS = 8,
    MOST_TAPS = 16,
    GRAIN_BYTES = 16
};

const char *const kiln_plan_names[] = {"map",     "reduce",  "contraction", "scan",    "attention",
                                       "scatter", "softmax", "blocks",      "rounding"};

static const kiln_indices *indices_of(const kiln_plan *plan) { return &plan->expression->indices; }

static int64_t size_of(const kiln_indices *indices, int variable) {
    return indices->variables[variable].size;
}

static bool continues(const kiln_indices *indices, kiln_index index, int faster, int slower) {
    int64_t stride;
    return !__builtin_mul_overflow(kiln_index_stride(indices, index, faster),
                                   size_of(indices, faster), &stride) &&
           stride == kiln_index_stride(indices, index, slower);
}

int kiln_group_run(const kiln_indices *indices, const kiln_group *group, int first,
                   kiln_index index) {
    int end = first + 1;
    while (end < group->count &&
           continues(indices, index, group->variables[end - 1], group->variables[end]))
        end++;
    return end - first;
}

static bool continues_everywhere(const kiln_plan *plan, int faster, int slower) {
    for (size_t i = 1; i < indices_of(plan)->sum_count; i++)
        if (plan->usage.indices[i] && !continues(indices_of(plan), (kiln_index)i, faster, slower))
            return false;
    return true;
}

void kiln_group_append(const kiln_plan *plan, kiln_group *group, int variable) {
    group->variables[group->count++] = (uint8_t)variable;
    group->set |= kiln_variable_bit(variable);
    group->size = kiln_variables_size(indices_of(plan), group->set);
}

/* The one with the shortest stride in the index. Those that have none come last. */
static int fastest(const kiln_plan *plan, kiln_variable_set variables, kiln_index index) {
    int best = KILN_NO_VARIABLE;
    uint64_t shortest = 0;
    for (; variables; variables &= variables - 1) {
        int variable = __builtin_ctzll(variables);
        uint64_t stride = (uint64_t)llabs(kiln_index_stride(indices_of(plan), index, variable)) - 1;
        if (best != KILN_NO_VARIABLE && stride >= shortest) continue;
        best = variable;
        shortest = stride;
    }
    return best;
}

/* Moves variables from `*rest` to the group, in the order of their strides in `order`: enough to
 * reach the size `least`, and then any that cost no further division. */
static void fill(kiln_plan *plan, kiln_role role, kiln_variable_set *rest, kiln_index order,
                 int64_t least) {
    kiln_group *group = &plan->groups[role];
    while (*rest) {
        int next = fastest(plan, *rest, order);
        if (group->count && group->size >= least &&
            !continues_everywhere(plan, group->variables[group->count - 1], next))
            return;
        kiln_group_append(plan, group, next);
        *rest &= ~kiln_variable_bit(next);
    }
}

static void take_all(kiln_plan *plan, kiln_role role, kiln_variable_set all, kiln_index order) {
    fill(plan, role, &all, order, INT64_MAX);
}

/* The load among `terms` that reads the most and varies with any of `variables`, or term 0. */
static const kiln_term *largest_load(const kiln_expression *expression, const uint8_t *terms,
                                     kiln_variable_set variables) {
    const kiln_term *best = expression->terms;
    for (size_t i = 1; i < expression->term_count; i++) {
        const kiln_term *term = &expression->terms[i];
        if (terms[i] && term->kind == KILN_TERM_LOAD && term->variables & variables &&
            (!best->kind ||
             kiln_load_footprint(expression, term) > kiln_load_footprint(expression, best)))
            best = term;
    }
    return best;
}

/* The variable of the set along which the index moves by one, if there is one. */
static int unit_variable(const kiln_plan *plan, kiln_variable_set variables, kiln_index index) {
    int variable = fastest(plan, variables, index);
    return variable != KILN_NO_VARIABLE &&
                   llabs(kiln_index_stride(indices_of(plan), index, variable)) == 1
               ? variable
               : KILN_NO_VARIABLE;
}

static void start_rows_for_transposing(kiln_plan *plan, kiln_variable_set *rest) {
    enum { SHORTEST_RUN = 4 };
    const kiln_expression *expression = plan->expression;
    for (size_t i = 1; i < expression->term_count && !plan->transposes; i++) {
        const kiln_term *load = &expression->terms[i];
        if (!plan->usage.terms[i] || load->kind != KILN_TERM_LOAD ||
            kiln_load_footprint(expression, load) <
                plan->groups[KILN_ROLE_COLUMNS].size * SHORTEST_RUN ||
            !(load->variables & plan->groups[KILN_ROLE_COLUMNS].set) ||
            unit_variable(plan, plan->groups[KILN_ROLE_COLUMNS].set, load->index) >= 0 ||
            unit_variable(plan, *rest, load->index) < 0)
            continue;
        plan->transposes = true;
        fill(plan, KILN_ROLE_ROWS, rest, load->index, SHORTEST_RUN);
    }
}

static void plan_map(kiln_plan *plan) {
    enum { CPU_COLUMNS = 16, GPU_COLUMNS = 32, CPU_TILE = 1024 };
    const kiln_expression *expression = plan->expression;
    bool is_gpu = kiln_target_is_gpu(plan->target);
    kiln_variable_set rest = expression->kept;
    fill(plan, KILN_ROLE_COLUMNS, &rest, expression->stores->index,
         is_gpu ? GPU_COLUMNS : CPU_COLUMNS);
    start_rows_for_transposing(plan, &rest);
    int64_t rows = is_gpu ? INT64_MAX : CPU_TILE / kiln_plan_size(plan, KILN_ROLE_COLUMNS);
    if (plan->reduction_count && !is_gpu) rows *= 8;
    fill(plan, KILN_ROLE_ROWS, &rest, expression->stores->index,
         plan->is_tiny && !is_gpu ? 1 : rows);
    take_all(plan, KILN_ROLE_OUTER, rest, expression->stores->index);
    take_all(plan, KILN_ROLE_STEPS, expression->reduced, 0);
}

/* Many short reduces are faster side by side, unless that iterations their loads into gathers. */
static bool is_window(const kiln_plan *plan, const kiln_term *load) {
    const kiln_expression *expression = plan->expression;
    int64_t length = kiln_variables_size(indices_of(plan), expression->reduced);
    if (length > LARGEST_WINDOW || plan->varies & expression->reduced ||
        (kiln_plan_outputs(plan) < FEWEST_WINDOWS && !plan->varies) ||
        kiln_stores_along_k(expression))
        return false;
    int column = fastest(plan, expression->kept, expression->stores->index);
    return length <= SHORT_WINDOW ||
           llabs(kiln_index_stride(indices_of(plan), load->index, column)) <= 4;
}

/* Reducing each output by itself would take several moves for a vector, or a new line of the cache
 * for each run, and pass over the same lines again for the next output. */
static void find_short_run(kiln_plan *plan, const kiln_term *load) {
    enum { VECTOR = 16, LONGEST = 64, FAR = 128 };
    kiln_group run = {.size = 1};
    for (kiln_variable_set rest = plan->expression->reduced; rest; rest &= ~run.set) {
        int next = fastest(plan, rest, load->index);
        if (kiln_index_stride(indices_of(plan), load->index, next) != run.size) break;
        kiln_group_append(plan, &run, next);
    }
    kiln_variable_set rest = plan->expression->reduced & ~run.set;
    int column = fastest(plan, plan->expression->kept, load->index);
    if (!run.count || run.size >= LONGEST || column == KILN_NO_VARIABLE ||
        kiln_index_stride(indices_of(plan), load->index, column) != run.size ||
        kiln_variables_size(indices_of(plan), rest) < VECTOR)
        return;
    if (run.size < VECTOR ||
        kiln_index_stride(indices_of(plan), load->index, fastest(plan, rest, load->index)) >= FAR)
        plan->short_run = run;
}

/* As along one part of complex numbers, which a vector still gets from contiguous memory. */
static bool reduces_every_other(const kiln_plan *plan, kiln_index index) {
    const kiln_expression *expression = plan->expression;
    int variable = fastest(plan, expression->kept | expression->reduced, index);
    return variable != KILN_NO_VARIABLE && expression->reduced >> variable & 1 &&
           kiln_index_stride(indices_of(plan), index, variable) == 2;
}

static void plan_reduction(kiln_plan *plan, const kiln_term *load) {
    enum { CPU_COLUMNS = 16, CPU_BAND = 512, CPU_K = 64, GPU_K = 256 };
    const kiln_expression *expression = plan->expression;
    bool is_gpu = kiln_target_is_gpu(plan->target);
    kiln_variable_set kept = expression->kept, reduced = expression->reduced;
    plan->reduces_runs = !kept || unit_variable(plan, reduced, load->index) >= 0 ||
                         reduces_every_other(plan, load->index);
    /* Part of a vector that is contiguous is cheaper than a whole one that is not. */
    bool is_by_runs = !is_gpu && !plan->reduces_runs && unit_variable(plan, kept, load->index) >= 0;
    fill(plan, KILN_ROLE_COLUMNS, &kept,
         plan->reduces_runs ? expression->stores->index : load->index,
         is_gpu       ? INT64_MAX
         : is_by_runs ? 1
                      : CPU_COLUMNS);
    /* A long reduction repays the divisions that finding its outputs then takes. */
    bool is_long = !kiln_stores_along_k(expression) && !plan->is_tiny &&
                   kiln_variables_size(indices_of(plan), reduced) >= CPU_K;
    while (is_by_runs && kept &&
           plan->groups[KILN_ROLE_COLUMNS].size < (is_long ? CPU_BAND : CPU_COLUMNS) &&
           kiln_index_stride(indices_of(plan), load->index, fastest(plan, kept, load->index)) ==
               plan->groups[KILN_ROLE_COLUMNS].size)
        fill(plan, KILN_ROLE_COLUMNS, &kept, load->index, plan->groups[KILN_ROLE_COLUMNS].size + 1);
    take_all(plan, KILN_ROLE_OUTER, kept, expression->stores->index);
    if (plan->reduces_runs && !is_gpu && !plan->is_tiny) find_short_run(plan, load);
    fill(plan, KILN_ROLE_K, &reduced, load->index, is_gpu ? GPU_K : CPU_K);
    take_all(plan, KILN_ROLE_STEPS, reduced, load->index);
}

/* K is the scanned axis, unless the scan keeps its order and so takes it a step at a time. */
static void plan_scan(kiln_plan *plan, const kiln_term *load) {
    enum { CPU_COLUMNS = 16, LONG_LINE = 32 };
    const kiln_expression *expression = plan->expression;
    const kiln_term *scan = &expression->terms[plan->reduction];
    kiln_index order = load->kind ? load->index : expression->stores->index;
    kiln_variable_set kept = expression->kept;
    bool is_gpu = kiln_target_is_gpu(plan->target);
    plan->kind = KILN_PLAN_SCAN;
    plan->reduces_runs =
        expression->reduced >> fastest(plan, kept | expression->reduced, order) & 1;
    take_all(plan, scan->value ? KILN_ROLE_STEPS : KILN_ROLE_K, expression->reduced, scan->index);
    /* A scalar loop along a line is faster than gathering a vector across lines. */
    if (is_gpu || !scan->value || !plan->reduces_runs ||
        kiln_plan_size(plan, KILN_ROLE_STEPS) < LONG_LINE)
        fill(plan, KILN_ROLE_COLUMNS, &kept, order,
             is_gpu               ? INT64_MAX
             : plan->reduces_runs ? CPU_COLUMNS
                                  : 1);
    take_all(plan, KILN_ROLE_OUTER, kept, expression->stores->index);
}

/* A shorter row stays in registers, and needs no loop. */
static bool plan_softmax(kiln_plan *plan, const kiln_term *load) {
    enum { LONGEST_IN_REGISTERS = 1 << 14 };
    const kiln_expression *expression = plan->expression;
    if (!kiln_target_is_gpu(plan->target) || plan->is_tiny ||
        kiln_variables_size(indices_of(plan), expression->reduced) <= LONGEST_IN_REGISTERS ||
        indices_of(plan)->sums[load->index].non_affine & expression->reduced ||
        !kiln_find_softmax(expression, &plan->usage))
        return false;
    kiln_group k = {.size = 1};
    for (kiln_variable_set rest = expression->reduced; rest; rest &= ~k.set) {
        int next = fastest(plan, rest, load->index);
        if (kiln_index_stride(indices_of(plan), load->index, next) != k.size) return false;
        kiln_group_append(plan, &k, next);
    }
    plan->kind = KILN_PLAN_SOFTMAX;
    plan->row_load = (kiln_term_id)(load - expression->terms);
    plan->groups[KILN_ROLE_K] = k;
    take_all(plan, KILN_ROLE_OUTER, expression->kept, load->index);
    return true;
}

/* Unless `slides` is NULL, also finds the windows that slide over it, or reviews those given. */
static kiln_status find_main_load(const kiln_expression *expression, kiln_term_id term,
                                  const kiln_term **load, kiln_slides *slides) {
    kiln_usage usage = {0};
    KILN_TRY(kiln_usage_add_term(&usage, expression, term));
    *load = largest_load(expression, usage.terms, ~(kiln_variable_set)0);
    if (slides && slides->count)
        kiln_review_slides(expression, &usage, *load, slides);
    else if (slides)
        *slides = kiln_find_slides(expression, &usage, *load);
    kiln_usage_free(&usage);
    return KILN_OK;
}

static int64_t contiguous_run(const kiln_plan *plan, const kiln_group *group, kiln_index index) {
    if (!group->count || kiln_index_stride(indices_of(plan), index, group->variables[0]) != 1)
        return 1;
    int64_t run = 1;
    for (int i = kiln_group_run(indices_of(plan), group, 0, index); i-- > 0;)
        run *= size_of(indices_of(plan), group->variables[i]);
    return run;
}

/* Of the runs that start the group `along`. */
static bool has_aligned_runs(const kiln_plan *plan, const kiln_term *load,
                             const kiln_group *along) {
    const kiln_indices *indices = indices_of(plan);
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
    const kiln_index_sum *sum = &indices_of(plan)->sums[column];
    return k->count && sum->variables == k->set && !sum->non_affine && !sum->constant &&
           contiguous_run(plan, k, column) == kiln_variables_size(indices_of(plan), k->set);
}

static bool is_quantized(const kiln_plan *plan, const kiln_term *factor) {
    if (factor->kind == KILN_TERM_APPLY && factor->op == KILN_OP_CAST)
        factor = &plan->expression->terms[factor->args[0]];
    return factor->kind == KILN_TERM_DEQUANTIZE && kiln_plan_reads_whole_rows(plan, factor);
}

static kiln_status describe_factor(kiln_plan *plan, int side) {
    const kiln_expression *expression = plan->expression;
    const kiln_indices *indices = indices_of(plan);
    const kiln_group *own = &plan->groups[KILN_ROLE_ROWS + side];
    const kiln_group *k = &plan->groups[KILN_ROLE_K];
    kiln_factor *factor = &plan->factors[side];
    const kiln_term *load;
    KILN_TRY(find_main_load(expression, factor->term, &load,
                            factor->slides.count ? &factor->slides : NULL));
    factor->own_run = contiguous_run(plan, own, load->index);
    factor->k_run = contiguous_run(plan, k, load->index);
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
            if (size_of(indices_of(plan), __builtin_ctzll(rest)) >
                size_of(indices_of(plan), longest))
                longest = __builtin_ctzll(rest);
        kiln_group_append(plan, &plan->groups[KILN_ROLE_K], longest);
        reduced &= ~kiln_variable_bit(longest);
    }
}

/* A CPU reads the left factor where it lies. If that has many rows, they repay gathering the right
 * one in the order of its runs. */
static bool left_sets_order(const kiln_plan *plan, const kiln_term *left) {
    enum { MANY_ROWS = 64, LINE = 16 };
    int unit = unit_variable(plan, plan->expression->reduced, left->index);
    return !kiln_target_is_gpu(plan->target) && kiln_plan_size(plan, KILN_ROLE_ROWS) >= MANY_ROWS &&
           unit != KILN_NO_VARIABLE && size_of(indices_of(plan), unit) >= LINE;
}

static void order_k(kiln_plan *plan, const kiln_term *const loads[2]) {
    const kiln_expression *expression = plan->expression;
    int larger =
        !loads[0]->kind || (loads[1]->kind && kiln_load_footprint(expression, loads[1]) >
                                                  kiln_load_footprint(expression, loads[0]));
    bool has_runs = unit_variable(plan, expression->reduced, loads[larger]->index) >= 0;
    /* In a window, a kept variable moves by one as well, and has the longer runs. */
    bool slides =
        unit_variable(plan, expression->kept, loads[larger]->index) >= 0 && has_runs &&
        size_of(indices_of(plan), fastest(plan, expression->reduced, loads[larger]->index)) <
            size_of(indices_of(plan), fastest(plan, expression->kept, loads[larger]->index));
    if (plan->has_panels)
        take_all(plan, KILN_ROLE_K, expression->reduced, loads[1]->index);
    else if (!slides && left_sets_order(plan, loads[0]))
        take_all(plan, KILN_ROLE_K, expression->reduced, loads[0]->index);
    else if (has_runs && !slides)
        take_all(plan, KILN_ROLE_K, expression->reduced, loads[larger]->index);
    else if (kiln_target_is_gpu(plan->target))
        take_longest_first(plan, expression->reduced);
    else
        take_all(plan, KILN_ROLE_K, expression->reduced, loads[!larger]->index);
}

/* Pixels that are long enough end where the store would jump, as from one image to the next. */
static void keep_one_image(kiln_plan *plan, kiln_role pixels) {
    enum { LONG_ENOUGH = 1024 };
    const kiln_group *all = &plan->groups[pixels];
    kiln_group first = {.size = 1};
    for (int count = kiln_group_run(indices_of(plan), all, 0, plan->expression->stores->index);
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
    const kiln_indices *indices = indices_of(plan);
    const kiln_term *load = narrow_factor(plan, right);
    if (plan->target->language != KILN_LANGUAGE_C || load->kind != KILN_TERM_LOAD ||
        !plan->expression->operands[load->value].is_packed)
        return 0;
    kiln_grouping group = kiln_plan_grouping(plan, left, right);
    int column = fastest(plan, own, plan->expression->stores->index);
    int64_t width = size_of(indices, column), size = 1;
    if (kiln_index_stride(indices, load->index, column) != group.size || width > KILN_WIDEST_PANEL)
        return 0;
    if (group.size == 1) return load->dtype == KILN_F32 && load == &plan->expression->terms[right];
    for (kiln_variable_set rest = plan->expression->reduced; rest;) {
        int next = fastest(plan, rest, load->index);
        if (kiln_index_stride(indices, load->index, next) != (size == 1 ? 1 : size * width))
            return 0;
        if (size == 1 && size_of(indices, next) != group.size) return 0;
        size *= size_of(indices, next);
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
    int side = own[1] >> fastest(plan, own[0] | own[1], expression->stores->index) & 1;
    int word = panel_word(plan, factors[side], factors[!side], own[!side]);
    const kiln_term *other = &expression->terms[factors[side]];
    int unit = other->kind == KILN_TERM_LOAD
                   ? unit_variable(plan, expression->reduced, other->index)
                   : KILN_NO_VARIABLE;
    return side ^ (word > 1 || (word && unit >= 0 && size_of(indices_of(plan), unit) >= LINE));
}

static void keep_one_panel(kiln_plan *plan, kiln_variable_set own) {
    plan->panel_word = panel_word(plan, plan->factors[0].term, plan->factors[1].term, own);
    plan->has_panels = plan->panel_word;
    if (!plan->has_panels) return;
    plan->groups[KILN_ROLE_COLUMNS] = (kiln_group){0};
    kiln_group_append(plan, &plan->groups[KILN_ROLE_COLUMNS],
                      fastest(plan, own, plan->expression->stores->index));
}

static kiln_status plan_contraction(kiln_plan *plan, const kiln_variable_set own[2]) {
    const kiln_term_id *factors = plan->expression->terms[plan->reduction].args + 1;
    const kiln_expression *expression = plan->expression;
    int columns = side_of_columns(plan, own);
    const kiln_term *loads[2];
    kiln_slides slides[2] = {0};
    for (int side = 0; side < 2; side++) {
        int which = side ? columns : !columns;
        plan->factors[side].term = factors[which];
        KILN_TRY(find_main_load(expression, factors[which], &loads[side], &slides[side]));
        /* After a long sum, the order of the loads matters more than that of the store. */
        bool by_load = kiln_variables_size(indices_of(plan), expression->reduced) >= LONG_SUM &&
                       unit_variable(plan, own[which], loads[side]->index) >= 0;
        take_all(plan, KILN_ROLE_ROWS + side, own[which],
                 by_load ? loads[side]->index : expression->stores->index);
    }
    bool stores_rows =
        own[!columns] >> fastest(plan, own[0] | own[1], expression->stores->index) & 1;
    if (!kiln_target_is_gpu(plan->target)) keep_one_image(plan, KILN_ROLE_COLUMNS - stores_rows);
    keep_one_panel(plan, own[columns]);
    take_all(plan, KILN_ROLE_OUTER,
             expression->kept & ~plan->groups[KILN_ROLE_ROWS].set &
                 ~plan->groups[KILN_ROLE_COLUMNS].set,
             expression->stores->index);
    order_k(plan, loads);
    if (kiln_plan_suits_wgmma(plan) && !plan->is_tiny) kiln_plan_images(plan, loads, slides);
    return KILN_OK;
}

/* Queries that share their keys and values are the rows. So with few queries, the heads of a group
 * fill the tile, and the cache is read once for all of them. */
static void plan_attention(kiln_plan *plan) {
    enum { MANY_QUERIES = 64 };
    const kiln_expression *expression = plan->expression;
    const kiln_term *terms = expression->terms, *attention = &terms[plan->reduction];
    kiln_index order = expression->stores->index;
    kiln_variable_set width = expression->attention.width,
                      queries = indices_of(plan)->sums[expression->attention.query].variables;
    kiln_variable_set rows = expression->kept & ~width & ~terms[attention->args[1]].variables &
                             ~terms[attention->args[2]].variables;
    for (size_t i = 1; i < expression->term_count; i++)
        if (plan->usage.terms[i] && terms[i].kind == KILN_TERM_INNER)
            rows &= ~terms[terms[i].args[2]].variables;
    if (kiln_variables_size(indices_of(plan), rows & queries) >= MANY_QUERIES ||
        plan->varies & queries)
        rows &= queries;
    plan->kind = KILN_PLAN_ATTENTION;
    take_all(plan, KILN_ROLE_ROWS, rows & queries, expression->attention.query);
    take_all(plan, KILN_ROLE_ROWS, rows & ~queries, order);
    take_all(plan, KILN_ROLE_COLUMNS, width, order);
    take_all(plan, KILN_ROLE_OUTER, expression->kept & ~rows & ~width, order);
    take_all(plan, KILN_ROLE_K, expression->reduced, expression->attention.key);
    take_all(plan, KILN_ROLE_INNER, expression->attention.inner, expression->attention.feature);
}

static void plan_scatter(kiln_plan *plan) {
    const kiln_expression *expression = plan->expression;
    kiln_variable_set writes = indices_of(plan)->sums[expression->scatter.position].variables;
    plan->kind = KILN_PLAN_SCATTER;
    take_all(plan, KILN_ROLE_ROWS, writes, expression->scatter.position);
    take_all(plan, KILN_ROLE_COLUMNS, expression->kept & ~writes, expression->stores->index);
}

/* The load of the weights, if those of neighbouring channels lie apart. */
static kiln_term_id scattered_filter(const kiln_plan *plan, int channel) {
    const kiln_group *columns = &plan->groups[KILN_ROLE_COLUMNS];
    const kiln_expression *expression = plan->expression;
    for (size_t i = 1; i < expression->term_count; i++) {
        const kiln_term *term = &expression->terms[i];
        if (plan->usage.terms[i] && term->kind == KILN_TERM_LOAD &&
            term->variables >> plan->strip.tap & 1 && !(term->variables >> plan->strip.pixel & 1) &&
            term->variables >> channel & 1 &&
            contiguous_run(plan, columns, term->index) <
                kiln_variables_size(indices_of(plan), columns->set & term->variables))
            return (kiln_term_id)i;
    }
    return 0;
}

static bool suits_strips(const kiln_plan *plan) {
    return kiln_target_is_gpu(plan->target) && !plan->target->is_cpu &&
           plan->reduction_count == 1 && !kiln_stores_along_k(plan->expression);
}

/* Those of the sum's operand that has any, whose largest load is then `*load`. */
static kiln_slides slides_of_sum(const kiln_plan *plan, const kiln_term **load) {
    const kiln_term *sum = &plan->expression->terms[plan->reduction];
    kiln_slides slides = {0};
    for (int k = 0; k < 3 && !slides.count; k++)
        if (sum->args[k] && find_main_load(plan->expression, sum->args[k], load, &slides))
            return (kiln_slides){0};
    return slides;
}

/* The windows of a pooling, or of a convolution in small groups. Threads lie along the fastest
 * axis, so a strip runs along another. */
static bool plan_strips(kiln_plan *plan, const kiln_term *load) {
    enum { LARGEST = 1024 };
    const kiln_expression *expression = plan->expression;
    if (!suits_strips(plan) || kiln_plan_outputs(plan) < 4 * FEWEST_WINDOWS ||
        kiln_variables_size(indices_of(plan), expression->reduced) > LARGEST)
        return false;
    kiln_slides slides = slides_of_sum(plan, &load);
    int first = fastest(plan, expression->kept, expression->stores->index);
    for (const kiln_slide *slide = slides.items; slide < slides.items + slides.count; slide++) {
        kiln_variable_set pixel = kiln_variable_bit(slide->pixel),
                          tap = kiln_variable_bit(slide->tap);
        if (slide->pixel == first || !(pixel & expression->kept) || (pixel | tap) & plan->varies ||
            size_of(indices_of(plan), slide->tap) > MOST_TAPS)
            continue;
        take_all(plan, KILN_ROLE_ROWS, pixel, 0);
        take_all(plan, KILN_ROLE_COLUMNS, expression->kept & ~pixel, expression->stores->index);
        /* The channels of a group are loaded as one vector. */
        int channel = unit_variable(plan, expression->reduced & ~tap, load->index);
        bool is_short = channel != KILN_NO_VARIABLE &&
                        size_of(indices_of(plan), channel) <= FEW_CHANNELS &&
                        !kiln_index_stride(indices_of(plan), load->index, first) &&
                        !(plan->varies >> channel & 1);
        if (is_short) tap |= kiln_variable_bit(channel);
        take_all(plan, KILN_ROLE_K, tap, load->index);
        take_all(plan, KILN_ROLE_STEPS, expression->reduced & ~tap, load->index);
        plan->strip = *slide;
        plan->factors[1].term = scattered_filter(plan, first);
        return plan->has_strips = true;
    }
    return false;
}

/* The gradient of a depthwise filter: the strip is a row of its taps, and K a run of pixels. If
 * memory is contiguous along other pixels, a first stage keeps those, as its columns. */
static bool plan_filter_strips(kiln_plan *plan, const kiln_term *load) {
    enum { FEWEST_POINTS = 1 << 20 };
    const kiln_expression *expression = plan->expression;
    if (!suits_strips(plan) ||
        kiln_variables_size(indices_of(plan), expression->kept | expression->reduced) <
            FEWEST_POINTS)
        return false;
    kiln_slides slides = slides_of_sum(plan, &load);
    int across = unit_variable(plan, expression->reduced, load->index);
    for (const kiln_slide *slide = slides.items; slide < slides.items + slides.count; slide++) {
        kiln_variable_set pixel = kiln_variable_bit(slide->pixel),
                          tap = kiln_variable_bit(slide->tap);
        if (!(tap & expression->kept) || (pixel | tap) & plan->varies || tap == expression->kept ||
            size_of(indices_of(plan), slide->tap) > MOST_TAPS ||
            kiln_index_stride(indices_of(plan), load->index, slide->tap) == 1)
            continue;
        if (across != KILN_NO_VARIABLE) {
            kiln_group_append(plan, &plan->short_run, across);
            return false;
        }
        take_all(plan, KILN_ROLE_ROWS, tap, 0);
        take_all(plan, KILN_ROLE_COLUMNS, expression->kept & ~tap, load->index);
        take_all(plan, KILN_ROLE_K, pixel, 0);
        take_all(plan, KILN_ROLE_STEPS, expression->reduced & ~pixel, load->index);
        plan->strip = (kiln_slide){slide->tap, slide->pixel, slide->dilation, slide->step};
        return plan->has_strips = plan->has_long_strips = true;
    }
    return false;
}

/* Too few outputs share an input to fill a matrix unit's tile. */
static bool has_small_groups(const kiln_plan *plan, const kiln_variable_set own[2]) {
    return plan->expression->kept & ~own[0] & ~own[1] &&
           kiln_least(kiln_variables_size(indices_of(plan), own[0]),
                      kiln_variables_size(indices_of(plan), own[1])) <= FEW_CHANNELS;
}

static void list_block_products(kiln_plan *plan) {
    const kiln_expression *expression = plan->expression;
    for (kiln_term_id id = 1; id < (kiln_term_id)expression->term_count; id++) {
        if (!plan->usage.terms[id] || !kiln_is_block_product(&expression->terms[id])) continue;
        kiln_block_product *product = &plan->products[plan->product_count++];
        *product = (kiln_block_product){id};
        while (!kiln_round_alike(expression, plan->products[product->rounds_like].term, id))
            product->rounds_like++;
    }
}

static void plan_blocks(kiln_plan *plan) {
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
    take_all(plan, KILN_ROLE_ROWS, tokens, expression->stores->index);
    /* These kernels are slow to compile, so on a CPU one serves any number of tokens. */
    if (!kiln_target_is_gpu(plan->target)) plan->varies |= tokens;
    take_all(plan, KILN_ROLE_OUTER,
             expression->kept & ~tokens & ~plan->groups[KILN_ROLE_COLUMNS].set, weights->index);
    take_all(plan, KILN_ROLE_K, expression->reduced, terms[weights->args[1]].index);
}

/* The variables along which a CPU's vectors would lie in a strip: the fastest of the result, and
 * the next too if the first is short, as the outputs of a group are. None if that would gather. */
static kiln_variable_set strip_columns(const kiln_plan *plan, const kiln_term *input) {
    const kiln_expression *expression = plan->expression;
    const kiln_indices *indices = indices_of(plan);
    kiln_index order = expression->stores->index;
    int64_t lanes = plan->target->vector_bytes /
                    (int64_t)kiln_dtype_size(expression->terms[plan->reduction].dtype);
    int first = fastest(plan, expression->kept, order);
    int64_t size = size_of(indices, first),
            stride = kiln_index_stride(indices, input->index, first);
    if (stride < 0 || stride > 2 || indices->sums[input->index].non_affine) return 0;
    int group = fastest(plan, expression->kept & ~kiln_variable_bit(first), order);
    if (size < lanes && group != KILN_NO_VARIABLE) {
        int64_t apart = kiln_index_stride(indices, input->index, group);
        if (continues(indices, order, first, group) && lanes % size == 0 &&
            size * size_of(indices, group) % lanes == 0 &&
            !(expression->terms[input->args[0]].variables >> group & 1) &&
            (stride ? apart == stride * size : llabs(apart) <= 2 * size))
            return kiln_variable_bit(first) | kiln_variable_bit(group);
    }
    return (stride ? 3 : 2) * size >= lanes ? kiln_variable_bit(first) : 0;
}

/* On a CPU, strips also suit a convolution with too few outputs in a group to repay packing its
 * windows for a `dot`. */
static bool plan_cpu_strips(kiln_plan *plan) {
    enum { MOST_TAPS = 16, SMALL_POOL = 9 };
    const kiln_expression *expression = plan->expression;
    const kiln_indices *indices = indices_of(plan);
    const kiln_term *sum = &expression->terms[plan->reduction], *input;
    int64_t length = kiln_variables_size(indices, expression->reduced);
    if (plan->target->language != KILN_LANGUAGE_C || plan->is_tiny || plan->reduction_count != 1 ||
        kiln_stores_along_k(expression) || length > KILN_MOST_STRIP_TAPS ||
        plan->varies & expression->reduced || sum->variables != expression->kept ||
        (!sum->args[1] && length <= SMALL_POOL))
        return false;
    kiln_slides slides = {0};
    int k = 0;
    for (; k < 3 && !slides.count; k++)
        if (sum->args[k] && find_main_load(expression, sum->args[k], &input, &slides)) return false;
    kiln_variable_set columns = slides.count ? strip_columns(plan, input) : 0;
    if (!columns) return false;
    kiln_variable_set outputs = expression->kept & ~input->variables;
    if (kiln_variables_size(indices, outputs) >
        KILN_MOST_STRIP_OUTPUTS * (outputs & columns ? 2 : 1))
        return false;
    for (const kiln_slide *slide = slides.items; slide < slides.items + slides.count; slide++) {
        kiln_variable_set pixel = kiln_variable_bit(slide->pixel),
                          tap = kiln_variable_bit(slide->tap);
        if (pixel & (columns | ~expression->kept) || size_of(indices, slide->tap) > MOST_TAPS)
            continue;
        take_all(plan, KILN_ROLE_OUTER, expression->kept & ~pixel & ~columns,
                 expression->stores->index);
        take_all(plan, KILN_ROLE_ROWS, pixel, 0);
        take_all(plan, KILN_ROLE_COLUMNS, columns, expression->stores->index);
        take_all(plan, KILN_ROLE_STEPS, expression->reduced & ~tap, input->index);
        take_all(plan, KILN_ROLE_K, tap, 0);
        plan->strip = *slide;
        plan->factors[1].term =
            scattered_filter(plan, plan->groups[KILN_ROLE_COLUMNS].variables[0]);
        return plan->has_strips = true;
    }
    return false;
}

bool kiln_plan_stores_padded_rows(const kiln_plan *plan) {
    const kiln_expression *expression = plan->expression;
    const kiln_group *columns = &plan->groups[KILN_ROLE_COLUMNS];
    bool does = plan->kind == KILN_PLAN_CONTRACTION;
    for (const kiln_store *s = expression->stores;
         does && s < expression->stores + expression->store_count; s++)
        does = !s->mask && expression->operands[s->operand].padded_row == columns->size &&
               contiguous_run(plan, columns, s->index) == columns->size;
    return does;
}

double kiln_prologue_bytes(const kiln_plan *plan) {
    const kiln_expression *expression = plan->expression;
    double bytes = 0;
    for (size_t i = 1; i < expression->term_count && expression->kept; i++)
        if (plan->usage.terms[i] && expression->terms[i].kind == KILN_TERM_REDUCE &&
            !expression->terms[i].variables)
            bytes += 3.0 * (double)plan->widest *
                     (double)kiln_variables_size(&expression->indices, expression->reduced);
    return bytes;
}

bool kiln_plan_can_split(const kiln_plan *plan) {
    const kiln_expression *expression = plan->expression;
    return plan->has_strips == plan->has_long_strips && !expression->attention.options.pass &&
           (plan->kind == KILN_PLAN_REDUCE || plan->kind == KILN_PLAN_CONTRACTION ||
            plan->kind == KILN_PLAN_ATTENTION) &&
           plan->pass_count == 1 && !kiln_prologue_bytes(plan) &&
           plan->reduction_count + expression->store_count <= KILN_MOST_STORES / 2 + 1;
}

static uint64_t capped_sum(uint64_t total, int64_t amount) {
    const uint64_t cap = (uint64_t)1 << 60;
    return total >= cap || (uint64_t)amount >= cap ? cap : total + (uint64_t)amount;
}

static void count_bytes(kiln_plan *plan, kiln_dtype dtype, int64_t elements) {
    size_t size = kiln_dtype_size(dtype);
    plan->work.bytes = capped_sum(plan->work.bytes, elements * (int64_t)size);
    if (size > plan->widest) plan->widest = size;
}

static void count_weight_bytes(kiln_plan *plan, const kiln_term *weights) {
    const kiln_operand *words = &plan->expression->operands[weights->value];
    int64_t read = kiln_variables_size(indices_of(plan), weights->variables);
    count_bytes(plan, KILN_U32, kiln_least(words->size, kiln_row_words(&words->encoding, read)));
}

static kiln_status survey(kiln_plan *plan) {
    const kiln_expression *expression = plan->expression;
    const kiln_indices *indices = indices_of(plan);
    kiln_usage_free(&plan->usage);
    KILN_TRY(kiln_usage_add_stores(&plan->usage, expression));
    plan->work = (kiln_work){0};
    plan->reduction_count = plan->pass_count = 0;
    for (size_t i = 1; i < expression->term_count; i++) {
        const kiln_term *term = &expression->terms[i];
        if (!plan->usage.terms[i]) continue;
        bool reduces = kiln_term_reduces(term);
        bool computes = term->kind == KILN_TERM_APPLY && term->op != KILN_OP_CAST &&
                        (term->dtype != KILN_BOOL || term->op != KILN_OP_AND);
        kiln_variable_set loops = term->variables | (reduces ? expression->reduced : 0) |
                                  (term->kind == KILN_TERM_INNER ? expression->attention.inner : 0);
        int operations = term->kind == KILN_TERM_ATTENTION
                             ? 2
                             : reduces || computes || term->kind == KILN_TERM_INNER;
        while (operations-- > 0)
            plan->work.flops = capped_sum(plan->work.flops, kiln_variables_size(indices, loops));
        if (term->kind == KILN_TERM_LOAD)
            count_bytes(plan, term->dtype, kiln_load_footprint(expression, term));
        if (term->kind == KILN_TERM_DEQUANTIZE) count_weight_bytes(plan, term);
        plan->reduction_count += reduces;
        if (!reduces) continue;
        plan->reduction = (kiln_term_id)i;
        plan->pass_count = (int)kiln_most(plan->pass_count, plan->usage.terms[i] - 1);
    }
    for (const kiln_store *s = expression->stores; s < expression->stores + expression->store_count;
         s++) {
        kiln_variable_set stored = indices->sums[s->index].variables;
        count_bytes(plan, expression->operands[s->operand].dtype,
                    kiln_variables_size(indices, stored));
        if (kiln_store_is_along_k(expression, s))
            plan->pass_count = (int)kiln_most(plan->pass_count, kiln_store_stage(&plan->usage, s));
    }
    return KILN_OK;
}

static bool streams(const kiln_plan *plan) {
    enum { LINE_BYTES = 64, GPU_CACHE_BYTES = 48 << 20 };
    if (plan->kind == KILN_PLAN_SOFTMAX)
        return plan->target->language == KILN_LANGUAGE_CUDA && plan->work.bytes > GPU_CACHE_BYTES;
    const kiln_expression *expression = plan->expression;
    const kiln_operand *output = &expression->operands[0];
    bool stores_along_k = kiln_stores_along_k(expression);
    kiln_role along = stores_along_k && plan->reduces_runs ? KILN_ROLE_K : KILN_ROLE_COLUMNS;
    int64_t run = contiguous_run(plan, &plan->groups[along], expression->stores->index);
    int64_t stored = kiln_variables_size(
        indices_of(plan), expression->kept | (stores_along_k ? expression->reduced : 0));
    int64_t size = (int64_t)kiln_dtype_size(output->dtype);
    return plan->target->language == KILN_LANGUAGE_C && plan->kind < KILN_PLAN_ATTENTION &&
           !expression->stores->combine && stored == output->size &&
           stored > plan->cpu->last_cache_bytes / size &&
           (run == stored || run % (LINE_BYTES / size) == 0);
}

static kiln_status describe_groups(kiln_plan *plan) {
    for (int role = 0; role < KILN_ROLE_COUNT; role++) {
        kiln_group *group = &plan->groups[role];
        group->size = kiln_variables_size(indices_of(plan), group->set);
        group->is_straight = true;
        for (int i = 1; i < group->count; i++)
            group->is_straight &=
                continues_everywhere(plan, group->variables[i - 1], group->variables[i]);
    }
    for (int side = 0; side < 2 && plan->kind == KILN_PLAN_CONTRACTION; side++)
        KILN_TRY(describe_factor(plan, side));
    return KILN_OK;
}

static kiln_status face_forward(kiln_expression *expression, kiln_index index) {
    for (int variable = 0; variable < expression->indices.variable_count; variable++)
        if (kiln_index_stride(&expression->indices, index, variable) < 0)
            kiln_indices_reverse(&expression->indices, variable);
    return KILN_OK;
}

kiln_status kiln_plan_face_forward(kiln_expression *expression) {
    enum { LONG_REDUCTION = 64 };
    const kiln_term *scan = kiln_find_scan(expression);
    if (scan) return face_forward(expression, scan->index);
    if (expression->attention.queries || kiln_stores_along_k(expression) ||
        kiln_variables_size(&expression->indices, expression->reduced) <= LONG_REDUCTION)
        return KILN_OK;
    const kiln_term *load;
    KILN_TRY(find_main_load(expression, expression->stores->value, &load, NULL));
    if (load->variables != (expression->kept | expression->reduced)) return KILN_OK;
    return face_forward(expression, load->index);
}

kiln_status kiln_plan_make(kiln_plan *plan, const kiln_expression *expression,
                           const kiln_target *target) {
    plan->expression = expression;
    plan->target = target;
    plan->cpu = kiln_cpu_costs_of(target);
    plan->gpu = kiln_gpu_costs_of(target);
    for (int role = 0; role < KILN_ROLE_COUNT; role++) plan->groups[role].size = 1;
    KILN_TRY(survey(plan));
    int64_t points =
        kiln_variables_size(&expression->indices, expression->kept | expression->reduced);
    if (points > KILN_MAX_POINTS)
        return kiln_fail(KILN_E_LIMIT, "one kernel can visit at most 2^60 elements");
    plan->is_tiny = points <= TINY_POINTS && !plan->varies;
    const kiln_term *load = largest_load(expression, plan->usage.terms, expression->reduced);
    kiln_variable_set own[2];
    list_block_products(plan);
    if (plan->product_count) {
        plan_blocks(plan);
    } else if (expression->terms[plan->reduction].kind == KILN_TERM_SCAN) {
        plan_scan(plan, load);
    } else if (expression->attention.queries &&
               expression->terms[plan->reduction].kind == KILN_TERM_ATTENTION) {
        plan_attention(plan);
    } else if (expression->scatter.key) {
        plan_scatter(plan);
    } else if (plan_cpu_strips(plan)) {
        plan->kind = KILN_PLAN_REDUCE;
    } else if (plan->reduction_count == 1 && !kiln_stores_along_k(expression) &&
               kiln_is_matrix_product(expression, plan->reduction, own)) {
        bool by_strips = has_small_groups(plan, own) && plan_strips(plan, load);
        plan->kind = by_strips ? KILN_PLAN_REDUCE : KILN_PLAN_CONTRACTION;
        if (!by_strips) KILN_TRY(plan_contraction(plan, own));
    } else if (plan_strips(plan, load) || plan_filter_strips(plan, load)) {
        plan->kind = KILN_PLAN_REDUCE;
    } else if (expression->reduced && !is_window(plan, load)) {
        plan->kind = KILN_PLAN_REDUCE;
        if (!plan_softmax(plan, load)) plan_reduction(plan, load);
    } else {
        plan_map(plan);
    }
    plan->streams = streams(plan);
    return describe_groups(plan);
}

kiln_status kiln_plan_review(kiln_plan *plan, const kiln_expression *expression) {
    plan->expression = expression;
    KILN_TRY(survey(plan));
    if (!plan->is_general) plan->streams = streams(plan);
    return describe_groups(plan);
}

void kiln_plan_free(kiln_plan *plan) { kiln_usage_free(&plan->usage); }
