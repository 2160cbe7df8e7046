/* Tiles of queries and keys for attention, and how many instances share the keys. */
#include "kernelgen/tiling.h"

#include "base/integers.h"

#include <math.h>

enum { SMALLEST = 16, GROUP_ROWS = 64, GROUPS_TOGETHER = 3 };

static kiln_dtype value_type(const kiln_plan *plan) {
    const kiln_term *terms = plan->expression->terms;
    return terms[terms[plan->reduction].args[1]].dtype;
}

static bool has_tensor_cores(const kiln_plan *plan) {
    if (plan->target->has_known_fragments) return value_type(plan) == KILN_F16;
    return kiln_dtype_is_half(value_type(plan)) && plan->target->matrix_units & KILN_MATRIX_MMA;
}

static kiln_tiling usual_tiling(const kiln_plan *plan) {
    const kiln_target *target = plan->target;
    kiln_attention_options options = plan->expression->attention.options;
    bool starts_at_diagonal = options.causal && options.pass == KILN_ATTENTION_BY_KEYS;
    if (target->language == KILN_LANGUAGE_IR) return (kiln_tiling){16, .k = 16};
    if (target->language == KILN_LANGUAGE_C)
        return (kiln_tiling){96, .k = starts_at_diagonal ? 96 : 256};
    if (has_tensor_cores(plan) && target->has_known_fragments &&
        kiln_plan_size(plan, KILN_ROLE_INNER) > 64)
        return (kiln_tiling){128, .k = 64, .warps = 8, 2}; /* fewer loads wait in each thread */
    if (has_tensor_cores(plan)) return (kiln_tiling){64, .k = 64, .warps = 4, 2};
    int64_t rows = kiln_plan_size(plan, KILN_ROLE_ROWS) * kiln_plan_size(plan, KILN_ROLE_OUTER);
    bool is_ample =
        rows >= 128 * (int64_t)target->processors && target->language == KILN_LANGUAGE_CUDA;
    return (kiln_tiling){is_ample ? 64 : 32, .k = target->is_cpu ? 32 : 64, .warps = 4, 2};
}

static int inner_products(const kiln_plan *plan) {
    int count = 0;
    for (size_t i = 1; i < plan->expression->term_count; i++)
        count += plan->usage.terms[i] && plan->expression->terms[i].kind == KILN_TERM_INNER;
    return count;
}

/* Shared memory holds the queries, the weights, and two stages of keys and values. */
static void fit_shared_memory(const kiln_plan *plan, kiln_tiling *t) {
    enum { PADDING = 8 };
    int64_t inner = kiln_covering_tile(plan, KILN_ROLE_INNER, SMALLEST, INT32_MAX) *
                    kiln_most(inner_products(plan), 1);
    size_t element = has_tensor_cores(plan)
                         ? 2
                         : (size_t)kiln_most(4, (int64_t)kiln_dtype_size(value_type(plan)));
    while (t->rows > SMALLEST || t->k > SMALLEST) {
        int64_t elements =
            (t->rows + PADDING) * (inner + t->k + PADDING) +
            2 * (t->k + PADDING) * (inner + plan->reduction_count * (t->columns + PADDING));
        if (has_tensor_cores(plan) &&
            plan->target->has_known_fragments) /* one stage, and nothing else */
            elements = (t->k + PADDING) * (inner + plan->reduction_count * (t->columns + PADDING));
        if ((size_t)elements * element <= plan->target->shared_bytes) break;
        *(t->k >= t->rows ? &t->k : &t->rows) /= 2;
    }
}

static bool has_wgmma(const kiln_plan *plan) {
    return has_tensor_cores(plan) && plan->target->matrix_units & KILN_MATRIX_WGMMA &&
           plan->groups[KILN_ROLE_COLUMNS].count;
}

int32_t kiln_attention_width(const kiln_plan *plan, kiln_role role) {
    if (!has_wgmma(plan)) return kiln_covering_tile(plan, role, SMALLEST, INT32_MAX);
    return (int32_t)kiln_round_up(kiln_plan_size(plan, role), SMALLEST);
}

bool kiln_attention_is_persistent(const kiln_plan *plan, const kiln_tiling *tiling) {
    return has_wgmma(plan) && tiling->rows >= GROUP_ROWS;
}

bool kiln_attention_shares_tiles(const kiln_plan *plan) {
    return has_wgmma(plan) && plan->groups[KILN_ROLE_INNER].count &&
           kiln_plan_size(plan, KILN_ROLE_INNER) == kiln_plan_size(plan, KILN_ROLE_COLUMNS);
}

static double widths(const kiln_plan *plan) {
    return kiln_attention_width(plan, KILN_ROLE_INNER) +
           kiln_attention_width(plan, KILN_ROLE_COLUMNS);
}

/* A causal mask spares an instance the tiles above its diagonal. */
static double mean_steps(const kiln_plan *plan, const kiln_tiling *tiling) {
    double steps = (double)kiln_tiling_iterations(plan, tiling);
    double queries = (double)plan->expression->attention.queries;
    /* A cache is seldom full: take the geometric mean of its least use and its most. */
    if (plan->expression->terms[plan->reduction].args[2])
        steps = fmin(steps, ceil(sqrt(steps * queries / tiling->k)));
    if (plan->expression->attention.options.causal && queries > tiling->rows)
        steps = fmax(steps - (queries - tiling->rows) / 2 / tiling->k, 1);
    return tiling->splits > 1 ? ceil(steps / tiling->splits) : steps;
}

/* The products, the exponentials and the loads overlap, in part. */
static double wgmma_cycles(const kiln_plan *plan, const kiln_tiling *tiling) {
    double area = (double)tiling->rows * tiling->k, processors = plan->target->processors;
    double instances = (double)kiln_tiling_instances(plan, tiling);
    double row_tiles = ceil((double)kiln_plan_size(plan, KILN_ROLE_ROWS) / tiling->rows);
    double products = area * widths(plan) / plan->gpu->rates.wgmma * 2.16, softmax = area / 10;
    double rescaling = 200 + (double)tiling->rows * tiling->columns / 64;
    double bytes = 2 * widths(plan) * tiling->k * fmin(1, instances / processors);
    double step = fmax((cbrt(pow(products, 3) + pow(softmax, 3)) + rescaling) *
                           (tiling->warps == 4                  ? 1.3
                            : tiling->rows > 16 * tiling->warps ? 1.1
                                                                : 1),
                       bytes / row_tiles / (1.35 * plan->gpu->memory_bytes));
    double each =
        mean_steps(plan, tiling) * step + 0.4 * step + 600 + tiling->rows * widths(plan) / 64;
    double waves = instances / processors;
    if (!plan->expression->attention.options.causal || row_tiles == 1)
        waves = ceil(waves);
    else
        waves = fmax(waves, 2 * row_tiles / (row_tiles + 1));
    return waves * each + 1500;
}

double kiln_attention_cycles(const kiln_plan *plan, const kiln_tiling *tiling) {
    double merging = tiling->splits > 1 ? plan->gpu->kernel + 20.0 * tiling->splits : 0;
    if (kiln_attention_is_persistent(plan, tiling)) return wgmma_cycles(plan, tiling) + merging;
    double step =
        fmax(700, tiling->rows * tiling->k * widths(plan) / (has_tensor_cores(plan) ? 700 : 50));
    double iterations = ceil((double)kiln_tiling_iterations(plan, tiling) / tiling->splits);
    double waves = ceil((double)kiln_tiling_instances(plan, tiling) /
                        (GROUPS_TOGETHER * plan->target->processors));
    return waves * (iterations + 2) * step + merging;
}

static void offer_splits(const kiln_plan *plan, kiln_tilings *tilings, kiln_tiling tiling) {
    enum { MOST_SPLITS = 64, FEWEST_KEYS = 256 };
    tiling.splits = 1;
    int64_t spare =
        GROUPS_TOGETHER * (int64_t)plan->target->processors / kiln_tiling_instances(plan, &tiling);
    if (!kiln_plan_varies(plan, KILN_ROLE_K))
        spare = kiln_least(spare, kiln_plan_size(plan, KILN_ROLE_K) / FEWEST_KEYS);
    /* A cache is seldom full, and its splits share what it holds, so they need not divide it. */
    bool is_cache = plan->expression->terms[plan->reduction].args[2] && tiling.rows == SMALLEST;
    if (is_cache) spare = kiln_power_of_two_above(spare + 1) / 2;
    /* That leaves Hopper about two groups for each multiprocessor, and room for a third stage. */
    if (is_cache && spare > 1 && tiling.columns == 128 && has_wgmma(plan)) tiling.stages = 3;
    for (int64_t wanted = kiln_clamp(spare, 1, MOST_SPLITS); wanted > 0; wanted /= 2) {
        kiln_tiling_split(plan, &tiling, wanted);
        if (is_cache && 2 * tiling.splits > wanted + 1)
            tiling.splits = (int32_t)kiln_most(tiling.splits, wanted);
        kiln_offer_tiling(tilings, tiling, kiln_attention_cycles(plan, &tiling));
    }
    if (!kiln_attention_is_persistent(plan, &tiling)) return;
    tiling.splits = 1;
    int64_t one_wave = plan->target->processors / kiln_tiling_instances(plan, &tiling);
    kiln_tiling_split(plan, &tiling, kiln_least(kiln_least(one_wave, spare), MOST_SPLITS));
    kiln_offer_tiling(tilings, tiling, kiln_attention_cycles(plan, &tiling));
}

/* Those that each score loads, such as a mask's. */
static int64_t bias_bytes(const kiln_plan *plan) {
    int64_t bytes = 0;
    for (size_t i = 1; i < plan->expression->term_count; i++) {
        const kiln_term *term = &plan->expression->terms[i];
        if (plan->usage.terms[i] && term->kind == KILN_TERM_LOAD &&
            term->variables & plan->expression->reduced &&
            term->variables & plan->groups[KILN_ROLE_ROWS].set)
            bytes += (int64_t)kiln_dtype_size(term->dtype);
    }
    return bytes;
}

/* A thread holds its sums, its scores, and the previous step's weights. Shared memory holds the
 * queries, two stages of keys and values, and the boxes of the result. */
static bool fits_wgmma(const kiln_plan *plan, const kiln_tiling *t) {
    enum { PANEL = 64, BOXES = 4096 };
    int64_t blocks = t->rows / (SMALLEST * t->warps),
            registers = blocks * (2 * t->columns + 3 * t->k) / 4;
    int64_t inner = kiln_round_up(kiln_attention_width(plan, KILN_ROLE_INNER), PANEL);
    int64_t bytes = 2 * (t->rows * inner + 2 * t->k * (inner + kiln_round_up(t->columns, PANEL)));
    bytes += 2 * t->rows * t->k * bias_bytes(plan);
    return registers <= (t->warps > 8 ? 80 : 192) && blocks * t->k <= 256 &&
           bytes + BOXES * t->warps < (int64_t)plan->target->shared_bytes;
}

/* Cuts K into equal steps, if its length is known. */
static int32_t even_step(const kiln_plan *plan, int64_t longest) {
    int64_t length = kiln_plan_size(plan, KILN_ROLE_K);
    if (kiln_plan_varies(plan, KILN_ROLE_K) || plan->expression->terms[plan->reduction].args[2])
        return (int32_t)longest;
    return (int32_t)kiln_round_up(kiln_divide_up(length, kiln_divide_up(length, longest)),
                                  SMALLEST);
}

static void offer_wgmma(const kiln_plan *plan, kiln_tilings *tilings) {
    static const kiln_tiling shapes[] = {
        {64, .warps = 4}, {128, .warps = 8}, {256, .warps = 8}, {256, .warps = 16}};
    static const int32_t longest[] = {32, 64, 96, 128, 160, 208};
    for (const kiln_tiling *shape = shapes; shape < shapes + KILN_LENGTH(shapes); shape++)
        for (size_t i = 0; i < KILN_LENGTH(longest); i++) {
            kiln_tiling tiling = *shape;
            if (shape > shapes && 2 * kiln_plan_size(plan, KILN_ROLE_ROWS) <= tiling.rows) return;
            tiling.stages = KILN_STAGES_THAT_FIT;
            tiling.columns = kiln_attention_width(plan, KILN_ROLE_COLUMNS);
            tiling.k = even_step(plan, longest[i]);
            if (fits_wgmma(plan, &tiling)) offer_splits(plan, tilings, tiling);
        }
}

/* A thread holds each of its sums and inner products, and the fragments of one set of weights.
 * The longest step that fits is the fastest. */
static void offer_backward_wgmma(const kiln_plan *plan, kiln_tilings *tilings) {
    enum { PANEL = 64, BOXES = 4096, MOST_REGISTERS = 224 };
    int64_t columns = kiln_attention_width(plan, KILN_ROLE_COLUMNS),
            products = inner_products(plan);
    int64_t held = products * kiln_round_up(kiln_attention_width(plan, KILN_ROLE_INNER), PANEL);
    int64_t streamed = held + (kiln_attention_shares_tiles(plan) && products > 1
                                   ? 0
                                   : plan->reduction_count * kiln_round_up(columns, PANEL));
    for (int32_t rows = GROUP_ROWS; rows <= 2 * GROUP_ROWS; rows *= 2)
        for (int64_t longest = 32; longest <= 128; longest *= 2) {
            int32_t k = even_step(plan, longest);
            kiln_tiling tiling = {rows, (int32_t)columns,         k,
                                  1,    .warps = rows / SMALLEST, KILN_STAGES_THAT_FIT};
            int64_t registers = (2 * plan->reduction_count * columns +
                                 (2 * products + 1 + (bias_bytes(plan) > 0)) * k) /
                                4;
            int64_t bytes = 2 * (rows * held + 2 * k * streamed + rows * k * bias_bytes(plan)) +
                            BOXES * tiling.warps;
            if (registers <= MOST_REGISTERS && bytes < (int64_t)plan->target->shared_bytes)
                kiln_offer_tiling(tilings, tiling, kiln_attention_cycles(plan, &tiling));
        }
}

/* With few queries the keys are split among instances, as in flash-decoding. */
void kiln_find_attention_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    enum { FEWEST_CPU_KEYS = 1024 };
    bool is_gpu = kiln_target_is_gpu(plan->target);
    bool has_rows =
        kiln_plan_size(plan, KILN_ROLE_ROWS) > SMALLEST || kiln_plan_varies(plan, KILN_ROLE_ROWS);
    if (has_wgmma(plan) && has_rows)
        (plan->expression->attention.options.pass ? offer_backward_wgmma : offer_wgmma)(plan,
                                                                                        tilings);
    kiln_tiling tiling = usual_tiling(plan);
    tiling.splits = 1;
    tiling.columns = kiln_attention_width(plan, KILN_ROLE_COLUMNS);
    if (!kiln_plan_varies(plan, KILN_ROLE_ROWS))
        tiling.rows =
            (int32_t)kiln_least(tiling.rows, kiln_covering_tile(plan, KILN_ROLE_ROWS,
                                                                is_gpu ? SMALLEST : 1, INT32_MAX));
    if (is_gpu) {
        if (has_tensor_cores(plan) && plan->groups[KILN_ROLE_COLUMNS].count)
            tiling.rows = (int32_t)kiln_most(tiling.rows, SMALLEST);
        if (tiling.rows < 128) tiling.warps = 4;
        fit_shared_memory(plan, &tiling);
        if (!tilings->count || !kiln_attention_is_persistent(plan, &tiling))
            offer_splits(plan, tilings, tiling);
        return;
    }
    int64_t spare = plan->target->processors / kiln_tiling_instances(plan, &tiling);
    kiln_tiling_split(plan, &tiling,
                      kiln_least(spare, kiln_plan_size(plan, KILN_ROLE_K) / FEWEST_CPU_KEYS));
    kiln_offer_tiling(tilings, tiling, 0);
}
