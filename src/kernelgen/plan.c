/* Choosing the kind of kernel, and the roles of the variables in all but products and strips. */
#include "kernelgen/planner.h"

#include "base/error.h"
#include "base/integers.h"
#include "graph/layout.h"
#include "kernelgen/images.h"
#include "kernelgen/softmax.h"
#include "kernelgen/winograd.h"

#include <stdlib.h>

enum { TINY_POINTS = 1 << 15, LARGEST_WINDOW = 64, SHORT_WINDOW = 8 };

const char *const kiln_plan_names[] = {"map",     "reduce",  "contraction", "scan",     "attention",
                                       "scatter", "softmax", "blocks",      "rounding", "filters"};

static void start_rows_for_transposing(kiln_plan *plan, kiln_variable_set *rest) {
    enum { SHORTEST_RUN = 4 };
    const kiln_expression *expression = plan->expression;
    for (size_t i = 1; i < expression->term_count && !plan->transposes; i++) {
        const kiln_term *load = &expression->terms[i];
        if (!plan->usage.terms[i] || load->kind != KILN_TERM_LOAD ||
            kiln_load_footprint(expression, load) <
                plan->groups[KILN_ROLE_COLUMNS].size * SHORTEST_RUN ||
            !(load->variables & plan->groups[KILN_ROLE_COLUMNS].set) ||
            kiln_unit_variable(plan, plan->groups[KILN_ROLE_COLUMNS].set, load->index) >= 0 ||
            kiln_unit_variable(plan, *rest, load->index) < 0)
            continue;
        plan->transposes = true;
        kiln_fill_group(plan, KILN_ROLE_ROWS, rest, load->index, SHORTEST_RUN);
    }
}

static void plan_map(kiln_plan *plan) {
    enum { CPU_COLUMNS = 16, GPU_COLUMNS = 32, CPU_TILE = 1024 };
    const kiln_expression *expression = plan->expression;
    bool is_gpu = kiln_target_is_gpu(plan->target);
    kiln_variable_set rest = expression->kept;
    kiln_fill_group(plan, KILN_ROLE_COLUMNS, &rest, expression->stores->index,
                    is_gpu ? GPU_COLUMNS : CPU_COLUMNS);
    start_rows_for_transposing(plan, &rest);
    int64_t rows = is_gpu ? INT64_MAX : CPU_TILE / kiln_plan_size(plan, KILN_ROLE_COLUMNS);
    if (plan->reduction_count && !is_gpu) rows *= 8;
    kiln_fill_group(plan, KILN_ROLE_ROWS, &rest, expression->stores->index,
                    plan->is_tiny && !is_gpu ? 1 : rows);
    kiln_take_variables(plan, KILN_ROLE_OUTER, rest, expression->stores->index);
    kiln_take_variables(plan, KILN_ROLE_STEPS, expression->reduced, 0);
}

/* Many short reduces are faster side by side, unless that iterations their loads into gathers. */
static bool is_window(const kiln_plan *plan, const kiln_term *load) {
    const kiln_expression *expression = plan->expression;
    int64_t length = kiln_variables_size(kiln_indices_of(plan), expression->reduced);
    if (length > LARGEST_WINDOW || plan->varies & expression->reduced ||
        (kiln_plan_outputs(plan) < KILN_FEWEST_WINDOWS && !plan->varies) ||
        kiln_stores_along_k(expression))
        return false;
    int column = kiln_fastest_variable(plan, expression->kept, expression->stores->index);
    return length <= SHORT_WINDOW ||
           llabs(kiln_index_stride(kiln_indices_of(plan), load->index, column)) <= 4;
}

/* The fastest reduced variables, for as long as the load's elements along them are `step` apart. */
static kiln_group reduced_run(const kiln_plan *plan, const kiln_term *load, int64_t step) {
    kiln_group run = {.size = 1};
    for (kiln_variable_set rest = plan->expression->reduced; rest; rest &= ~run.set) {
        int next = kiln_fastest_variable(plan, rest, load->index);
        if (kiln_index_stride(kiln_indices_of(plan), load->index, next) != step * run.size) break;
        kiln_group_append(plan, &run, next);
    }
    return run;
}

/* Reducing each output by itself would take several moves for a vector, or a new line of the cache
 * for each run, and pass over the same lines again for the next output. */
static void find_short_run(kiln_plan *plan, const kiln_term *load) {
    enum { VECTOR = 16, LONGEST = 64, FAR = 128 };
    kiln_group run = reduced_run(plan, load, 1);
    kiln_variable_set rest = plan->expression->reduced & ~run.set;
    int column = kiln_fastest_variable(plan, plan->expression->kept, load->index);
    if (!run.count || run.size >= LONGEST || column == KILN_NO_VARIABLE ||
        kiln_index_stride(kiln_indices_of(plan), load->index, column) != run.size ||
        kiln_variables_size(kiln_indices_of(plan), rest) < VECTOR)
        return;
    if (run.size < VECTOR ||
        kiln_index_stride(kiln_indices_of(plan), load->index,
                          kiln_fastest_variable(plan, rest, load->index)) >= FAR)
        plan->short_run = run;
}

/* As along one part of complex numbers, which a vector still gets from contiguous memory. */
static bool reduces_every_other(const kiln_plan *plan, kiln_index index) {
    const kiln_expression *expression = plan->expression;
    int variable = kiln_fastest_variable(plan, expression->kept | expression->reduced, index);
    return variable != KILN_NO_VARIABLE && expression->reduced >> variable & 1 &&
           kiln_index_stride(kiln_indices_of(plan), index, variable) == 2;
}

/* The length to which a CPU fills K. A vector that spans two rows of a cropped image is gathered,
 * which costs far more than a partial load, so there K is one row. */
static int64_t least_cpu_k(const kiln_plan *plan, const kiln_term *load) {
    enum { SHORTEST_RUN = 7, USUAL = 64, NARROWEST_GATHERED = 4 };
    if (!plan->reduces_runs || plan->is_tiny || plan->widest < NARROWEST_GATHERED || load->args[0])
        return USUAL;
    int fastest = kiln_fastest_variable(plan, plan->expression->reduced, load->index);
    kiln_group run =
        reduced_run(plan, load, kiln_index_stride(kiln_indices_of(plan), load->index, fastest));
    /* Runs of a power of two line up with the vectors, and are loaded without gathering. */
    bool lines_up = run.size == kiln_power_of_two_above(run.size);
    return run.size < SHORTEST_RUN || lines_up ? USUAL : kiln_least(run.size, USUAL);
}

static void plan_reduction(kiln_plan *plan, const kiln_term *load) {
    enum { CPU_COLUMNS = 16, CPU_BAND = 512, LONG = 64, GPU_K = 256 };
    const kiln_expression *expression = plan->expression;
    bool is_gpu = kiln_target_is_gpu(plan->target);
    kiln_variable_set kept = expression->kept, reduced = expression->reduced;
    plan->reduces_runs = !kept || kiln_unit_variable(plan, reduced, load->index) >= 0 ||
                         reduces_every_other(plan, load->index);
    /* Part of a vector that is contiguous is cheaper than a whole one that is not. */
    bool is_by_runs =
        !is_gpu && !plan->reduces_runs && kiln_unit_variable(plan, kept, load->index) >= 0;
    kiln_fill_group(plan, KILN_ROLE_COLUMNS, &kept,
                    plan->reduces_runs ? expression->stores->index : load->index,
                    is_gpu       ? INT64_MAX
                    : is_by_runs ? 1
                                 : CPU_COLUMNS);
    /* A long reduction repays the divisions that finding its outputs then takes. */
    bool is_long = !kiln_stores_along_k(expression) && !plan->is_tiny &&
                   kiln_variables_size(kiln_indices_of(plan), reduced) >= LONG;
    while (is_by_runs && kept &&
           plan->groups[KILN_ROLE_COLUMNS].size < (is_long ? CPU_BAND : CPU_COLUMNS) &&
           kiln_index_stride(kiln_indices_of(plan), load->index,
                             kiln_fastest_variable(plan, kept, load->index)) ==
               plan->groups[KILN_ROLE_COLUMNS].size)
        kiln_fill_group(plan, KILN_ROLE_COLUMNS, &kept, load->index,
                        plan->groups[KILN_ROLE_COLUMNS].size + 1);
    kiln_take_variables(plan, KILN_ROLE_OUTER, kept, expression->stores->index);
    if (plan->reduces_runs && !is_gpu && !plan->is_tiny) find_short_run(plan, load);
    kiln_fill_group(plan, KILN_ROLE_K, &reduced, load->index,
                    is_gpu ? GPU_K : least_cpu_k(plan, load));
    kiln_take_variables(plan, KILN_ROLE_STEPS, reduced, load->index);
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
        expression->reduced >> kiln_fastest_variable(plan, kept | expression->reduced, order) & 1;
    kiln_take_variables(plan, scan->value ? KILN_ROLE_STEPS : KILN_ROLE_K, expression->reduced,
                        scan->index);
    /* A scalar loop along a line is faster than gathering a vector across lines. */
    if (is_gpu || !scan->value || !plan->reduces_runs ||
        kiln_plan_size(plan, KILN_ROLE_STEPS) < LONG_LINE)
        kiln_fill_group(plan, KILN_ROLE_COLUMNS, &kept, order,
                        is_gpu               ? INT64_MAX
                        : plan->reduces_runs ? CPU_COLUMNS
                                             : 1);
    kiln_take_variables(plan, KILN_ROLE_OUTER, kept, expression->stores->index);
}

/* A shorter row stays in registers, and needs no loop. */
static bool plan_softmax(kiln_plan *plan, const kiln_term *load) {
    enum { LONGEST_IN_REGISTERS = 1 << 14 };
    const kiln_expression *expression = plan->expression;
    if (!kiln_target_is_gpu(plan->target) || plan->is_tiny ||
        kiln_variables_size(kiln_indices_of(plan), expression->reduced) <= LONGEST_IN_REGISTERS ||
        kiln_indices_of(plan)->sums[load->index].non_affine & expression->reduced ||
        !kiln_find_softmax(expression, &plan->usage))
        return false;
    kiln_group k = reduced_run(plan, load, 1);
    if (k.set != expression->reduced) return false;
    plan->kind = KILN_PLAN_SOFTMAX;
    plan->row_load = (kiln_term_id)(load - expression->terms);
    plan->groups[KILN_ROLE_K] = k;
    kiln_take_variables(plan, KILN_ROLE_OUTER, expression->kept, load->index);
    return true;
}

/* Queries that share their keys and values are the rows. So with few queries, the heads of a group
 * fill the tile, and the cache is read once for all of them. */
static void plan_attention(kiln_plan *plan) {
    enum { MANY_QUERIES = 64 };
    const kiln_expression *expression = plan->expression;
    const kiln_term *terms = expression->terms, *attention = &terms[plan->reduction];
    kiln_index order = expression->stores->index;
    kiln_variable_set width = expression->attention.width,
                      queries = kiln_indices_of(plan)->sums[expression->attention.query].variables;
    kiln_variable_set rows = expression->kept & ~width & ~terms[attention->args[1]].variables &
                             ~terms[attention->args[2]].variables;
    for (size_t i = 1; i < expression->term_count; i++)
        if (plan->usage.terms[i] && terms[i].kind == KILN_TERM_INNER)
            rows &= ~terms[terms[i].args[2]].variables;
    if (kiln_variables_size(kiln_indices_of(plan), rows & queries) >= MANY_QUERIES ||
        plan->varies & queries)
        rows &= queries;
    plan->kind = KILN_PLAN_ATTENTION;
    kiln_take_variables(plan, KILN_ROLE_ROWS, rows & queries, expression->attention.query);
    kiln_take_variables(plan, KILN_ROLE_ROWS, rows & ~queries, order);
    kiln_take_variables(plan, KILN_ROLE_COLUMNS, width, order);
    kiln_take_variables(plan, KILN_ROLE_OUTER, expression->kept & ~rows & ~width, order);
    kiln_take_variables(plan, KILN_ROLE_K, expression->reduced, expression->attention.key);
    kiln_take_variables(plan, KILN_ROLE_INNER, expression->attention.inner,
                        expression->attention.feature);
}

/* The variables that lie farther apart in the result than all that its indices reach. */
static kiln_variable_set lines_of_scatter(const kiln_plan *plan, kiln_variable_set others) {
    const kiln_indices *indices = kiln_indices_of(plan);
    kiln_index index = plan->expression->stores->index;
    const kiln_summand *first = indices->summands + indices->sums[index].first;
    int64_t widest = 0;
    for (const kiln_summand *s = first; s < first + indices->sums[index].count; s++)
        if (s->kind != KILN_SUMMAND_VARIABLE) widest = kiln_most(widest, llabs(s->factor));
    kiln_variable_set lines = 0;
    for (; others; others &= others - 1)
        if (llabs(kiln_index_stride(indices, index, __builtin_ctzll(others))) > widest)
            lines |= kiln_variable_bit(__builtin_ctzll(others));
    return lines;
}

/* For x[:, places], a CPU finishes one line at a time. A vector across the lines would gather. */
static void plan_scatter(kiln_plan *plan) {
    enum { FEW_WRITES = 8 };
    const kiln_expression *expression = plan->expression;
    kiln_variable_set writes = kiln_indices_of(plan)->sums[expression->scatter.position].variables;
    kiln_variable_set columns = expression->kept & ~writes, lines = 0;
    plan->kind = KILN_PLAN_SCATTER;
    kiln_take_variables(plan, KILN_ROLE_ROWS, writes, expression->scatter.position);
    if (plan->target->language == KILN_LANGUAGE_C &&
        expression->scatter.order == KILN_SCATTER_SEQUENTIAL &&
        (kiln_plan_size(plan, KILN_ROLE_ROWS) > FEW_WRITES || plan->varies & writes))
        lines = lines_of_scatter(plan, columns);
    kiln_take_variables(plan, KILN_ROLE_OUTER, lines, expression->stores->index);
    kiln_take_variables(plan, KILN_ROLE_COLUMNS, columns & ~lines, expression->stores->index);
}

bool kiln_plan_stores_padded_rows(const kiln_plan *plan) {
    const kiln_expression *expression = plan->expression;
    const kiln_group *columns = &plan->groups[KILN_ROLE_COLUMNS];
    bool does = plan->kind == KILN_PLAN_CONTRACTION;
    for (const kiln_store *s = expression->stores;
         does && s < expression->stores + expression->store_count; s++)
        does = !s->mask && expression->operands[s->operand].padded_row == columns->size &&
               kiln_contiguous_run(plan, columns, s->index) == columns->size;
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
    int64_t read = kiln_variables_size(kiln_indices_of(plan), weights->variables);
    count_bytes(plan, KILN_U32, kiln_least(words->size, kiln_row_words(&words->encoding, read)));
}

static kiln_status survey(kiln_plan *plan) {
    const kiln_expression *expression = plan->expression;
    const kiln_indices *indices = kiln_indices_of(plan);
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
    int64_t run = kiln_contiguous_run(plan, &plan->groups[along], expression->stores->index);
    int64_t stored = kiln_variables_size(
        kiln_indices_of(plan), expression->kept | (stores_along_k ? expression->reduced : 0));
    int64_t size = (int64_t)kiln_dtype_size(output->dtype);
    return plan->target->language == KILN_LANGUAGE_C && plan->kind < KILN_PLAN_ATTENTION &&
           !expression->stores->combine && stored == output->size &&
           stored > plan->cpu->last_cache_bytes / size &&
           (run == stored || run % (LINE_BYTES / size) == 0);
}

static kiln_status describe_groups(kiln_plan *plan) {
    for (int role = 0; role < KILN_ROLE_COUNT; role++) {
        kiln_group *group = &plan->groups[role];
        group->size = kiln_variables_size(kiln_indices_of(plan), group->set);
        group->is_straight = true;
        for (int i = 1; i < group->count; i++)
            group->is_straight &=
                kiln_continues_everywhere(plan, group->variables[i - 1], group->variables[i]);
    }
    if (plan->winograd.tiles)
        plan->groups[plan->winograd.tiles].size = kiln_winograd_tile_count(plan);
    for (int side = 0; side < 2 && plan->kind == KILN_PLAN_CONTRACTION; side++)
        KILN_TRY(kiln_describe_factor(plan, side));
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
    KILN_TRY(kiln_find_main_load(expression, expression->stores->value, &load, NULL));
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
    const kiln_term *load = kiln_largest_load(expression, plan->usage.terms, expression->reduced);
    kiln_variable_set own[2];
    kiln_list_block_products(plan);
    if (plan->product_count) {
        kiln_plan_blocks(plan);
    } else if (expression->terms[plan->reduction].kind == KILN_TERM_SCAN) {
        plan_scan(plan, load);
    } else if (expression->attention.queries &&
               expression->terms[plan->reduction].kind == KILN_TERM_ATTENTION) {
        plan_attention(plan);
    } else if (expression->scatter.key) {
        plan_scatter(plan);
    } else if (kiln_plan_cpu_strips(plan)) {
        plan->kind = KILN_PLAN_REDUCE;
    } else if (plan->reduction_count == 1 && !kiln_stores_along_k(expression) &&
               kiln_is_matrix_product(expression, plan->reduction, own)) {
        bool by_strips = kiln_has_small_groups(plan, own) && kiln_plan_strips(plan, load);
        plan->kind = by_strips ? KILN_PLAN_REDUCE : KILN_PLAN_CONTRACTION;
        if (!by_strips) KILN_TRY(kiln_plan_contraction(plan, own));
    } else if (kiln_plan_strips(plan, load) || kiln_plan_filter_strips(plan, load)) {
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
