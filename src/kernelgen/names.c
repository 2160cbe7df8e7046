/* A name is the kind of reduction, if there is one, and then what is applied to its result. Graph
 * operations have been broken into terms by now, so the common ones are known by their formulas. */
#include "kernelgen/names.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_WORDS = 3, MOST_SEEN = 16 };

typedef struct word {
    const char *text;
    bool is_telling; /* it is kept before plain arithmetic */
} word;

static const kiln_term *term_at(const kiln_plan *plan, kiln_term_id id) {
    return &plan->expression->terms[id];
}

static bool applies(const kiln_term *term, kiln_op op) {
    return term->kind == KILN_TERM_APPLY && term->op == op;
}

/* Looks through conversions. */
static const kiln_term *argument(const kiln_plan *plan, const kiln_term *term, int which) {
    term = term_at(plan, term->args[which]);
    while (applies(term, KILN_OP_CAST)) term = term_at(plan, term->args[0]);
    return term;
}

static bool is_constant(const kiln_term *term, double value) {
    return term->kind == KILN_TERM_CONSTANT &&
           term->value == kiln_bits_from_double(term->dtype, value);
}

/* The other argument of a binary term, if one of them is this constant. */
static const kiln_term *beside(const kiln_plan *plan, const kiln_term *term, kiln_op op,
                               double value) {
    for (int side = 0; side < 2 && applies(term, op); side++)
        if (is_constant(argument(plan, term, side), value)) return argument(plan, term, !side);
    return NULL;
}

static bool is_bias(const kiln_plan *plan, const kiln_term *add) {
    for (int side = 0; side < 2 && applies(add, KILN_OP_ADD); side++) {
        const kiln_term *sum = argument(plan, add, side), *bias = argument(plan, add, !side);
        if (sum->kind == KILN_TERM_REDUCE && bias->kind == KILN_TERM_LOAD &&
            sum->variables & ~bias->variables)
            return true;
    }
    return false;
}

/* The activation that ends in this term, or NULL. Sets `*input` to a term near its start. */
static const char *activation_of(const kiln_plan *plan, const kiln_term *term,
                                 const kiln_term **input) {
    if ((*input = beside(plan, term, KILN_OP_MAX, 0))) return "relu";
    const kiln_term *halved = beside(plan, term, KILN_OP_MUL, 0.5), *gated = halved ? halved : term;
    for (int side = 0; side < 2 && applies(gated, KILN_OP_MUL); side++) {
        const kiln_term *erf = beside(plan, argument(plan, gated, side), KILN_OP_ADD, 1);
        if (!erf || !applies(erf, KILN_OP_ERF)) continue;
        *input = argument(plan, erf, 0);
        if ((*input)->kind == KILN_TERM_APPLY) *input = argument(plan, *input, 0);
        return "gelu";
    }
    const kiln_term *power =
        applies(term, KILN_OP_DIV) ? beside(plan, argument(plan, term, 1), KILN_OP_ADD, 1) : NULL;
    if (!power || !applies(power, KILN_OP_EXP)) return NULL;
    const kiln_term *exponent = argument(plan, power, 0);
    *input = argument(plan, term, 0);
    if (!is_constant(*input, 1)) return applies(exponent, KILN_OP_NEG) ? "silu" : "gelu";
    *input = applies(exponent, KILN_OP_NEG) ? argument(plan, exponent, 0) : exponent;
    return "sigmoid";
}

static bool is_looked_up(const kiln_plan *plan, kiln_index index) {
    const kiln_indices *indices = &plan->expression->indices;
    for (size_t i = 0; i < indices->sums[index].count; i++)
        if (indices->summands[indices->sums[index].first + i].kind == KILN_SUMMAND_OPAQUE)
            return true;
    return false;
}

/* Masks and indices are left out, and so is all that comes before a reduction. */
static word visit(const kiln_plan *plan, const kiln_term *term, bool *reached) {
    const kiln_term *terms = plan->expression->terms, *input;
    if (term->kind == KILN_TERM_RANDOM) return (word){"random", true};
    if (term->kind == KILN_TERM_DEQUANTIZE) return (word){"dequantize", true};
    if (term->kind == KILN_TERM_LOAD && is_looked_up(plan, term->index))
        return (word){"gather", true};
    if (term->kind != KILN_TERM_APPLY) return (word){0};
    const char *activation = activation_of(plan, term, &input);
    if (activation) return reached[input - terms] = true, (word){activation, true};
    bool selects = term->op == KILN_OP_SELECT;
    for (int k = selects; k < 3; k++) reached[term->args[k]] = true;
    if (term->op == KILN_OP_CAST) return (word){0};
    if (is_bias(plan, term)) return (word){"bias", true};
    return (word){selects ? "where" : kiln_ops[term->op].name,
                  kiln_ops[term->op].flags & KILN_COSTLY || term->op == KILN_OP_SQRT ||
                      term->op == KILN_OP_RINT};
}

/* The last comes first. Gives their count. */
static int find_words(const kiln_plan *plan, word *words) {
    const kiln_expression *expression = plan->expression;
    bool *reached = kiln_allocate(expression->term_count, sizeof *reached);
    for (int i = 0; reached && i < expression->store_count; i++)
        reached[expression->stores[i].value] = true;
    int count = 0;
    for (size_t id = expression->term_count; reached && count < MOST_SEEN && --id;) {
        if (!reached[id]) continue;
        words[count] = visit(plan, &expression->terms[id], reached);
        int first = 0;
        while (words[count].text && strcmp(words[first].text, words[count].text) != 0) first++;
        count += words[count].text && first == count;
    }
    free(reached);
    return count;
}

static void add_word(kiln_note *note, const char *text) {
    KILN_APPEND(note->name, "%s%s", *note->name ? "_" : "", text);
}

static void add_words(const kiln_plan *plan, kiln_note *note) {
    word words[MOST_SEEN];
    int count = find_words(plan, words), telling = 0;
    for (int i = 0; i < count; i++) telling += words[i].is_telling;
    for (int room = MOST_WORDS; count-- > 0 && room;) {
        telling -= words[count].is_telling;
        if (!words[count].is_telling && room <= telling) continue;
        add_word(note, words[count].text);
        room--;
    }
}

static const kiln_term *find_used(const kiln_plan *plan, kiln_term_kind kind, kiln_op op) {
    for (kiln_term_id id = 1; id < (kiln_term_id)plan->expression->term_count; id++) {
        const kiln_term *term = term_at(plan, id);
        if (plan->usage.terms[id] && term->kind == kind && (!op || term->op == op)) return term;
    }
    return NULL;
}

/* Those of the first load that has any. */
static kiln_slides find_windows(const kiln_plan *plan) {
    const kiln_expression *expression = plan->expression;
    kiln_slides slides = {0};
    for (kiln_term_id id = 1; id < plan->reduction && !slides.count; id++) {
        const kiln_term *term = term_at(plan, id);
        kiln_usage usage = {0};
        if (plan->usage.terms[id] && term->kind == KILN_TERM_LOAD &&
            term->variables & expression->reduced && term->variables & expression->kept &&
            kiln_usage_add_term(&usage, expression, id) == KILN_OK)
            slides = kiln_find_slides(expression, &usage, term);
        kiln_usage_free(&usage);
    }
    return slides;
}

static const char *reduction_name(kiln_op op) {
    return op == KILN_OP_ADD ? "sum" : op == KILN_OP_MUL ? "prod" : kiln_ops[op].name;
}

/* The layer that its reductions belong to, or NULL. */
static const char *layer_of(const kiln_plan *plan) {
    const kiln_term *last = term_at(plan, plan->reduction);
    bool is_second = plan->pass_count > 1, has_max = find_used(plan, KILN_TERM_REDUCE, KILN_OP_MAX);
    if (is_second && last->op == KILN_OP_MIN && !kiln_dtype_is_float(last->dtype))
        return has_max ? "argmax" : "argmin";
    if (is_second && has_max && find_used(plan, KILN_TERM_APPLY, KILN_OP_EXP))
        return !kiln_stores_along_k(plan->expression)          ? "logsumexp"
               : find_used(plan, KILN_TERM_APPLY, KILN_OP_LOG) ? "log_softmax"
                                                               : "softmax";
    return last->op == KILN_OP_ADD && find_used(plan, KILN_TERM_APPLY, KILN_OP_SQRT) ? "norm"
                                                                                     : NULL;
}

/* Gives false for a layer whose own arithmetic is all that follows. */
static bool name_reduction(const kiln_plan *plan, kiln_note *note) {
    const kiln_expression *expression = plan->expression;
    const kiln_term *last = term_at(plan, plan->reduction);
    kiln_slides windows = find_windows(plan);
    kiln_variable_set own[2];
    bool multiplies = last->args[1],
         is_matrix = multiplies && kiln_is_matrix_product(expression, plan->reduction, own);
    if (windows.count) {
        add_word(note, !multiplies ? (last->op == KILN_OP_ADD ? "avgpool" : "maxpool")
                       : is_matrix ? "conv"
                                   : "dwconv");
        for (int i = windows.count; i-- > 0;)
            KILN_APPEND(note->name, "%" PRId64 "%s",
                        expression->indices.variables[windows.items[i].tap].size, i ? "x" : "");
        if (!(expression->reduced & kiln_variable_bit(windows.items->tap)))
            add_word(note, "filter_grad");
        return true;
    }
    if (multiplies &&
        (is_matrix || argument(plan, last, 1)->variables != argument(plan, last, 2)->variables)) {
        if (find_used(plan, KILN_TERM_DEQUANTIZE, 0)) add_word(note, "quantized");
        add_word(note, is_matrix ? "matmul" : "matvec");
        return true;
    }
    const char *layer = layer_of(plan);
    add_word(note, layer ? layer : reduction_name(last->op));
    return !layer;
}

static void find_name(const kiln_plan *plan, kiln_note *note) {
    const kiln_expression *expression = plan->expression;
    static const char *const passes[] = {"attention", "attention_dq", "attention_dkv"};
    const kiln_term *scan = kiln_find_scan(expression);
    const char *whole = plan->kind == KILN_PLAN_ROUNDING  ? "quantize_activations"
                        : plan->kind == KILN_PLAN_FILTERS ? "transform_filters"
                        : expression->helper              ? expression->helper
                        : plan->kind == KILN_PLAN_ATTENTION
                            ? passes[expression->attention.options.pass]
                            : NULL;
    if (whole) {
        add_word(note, whole);
        return;
    }
    if (scan)
        KILN_APPEND(note->name, "cum%s", reduction_name(scan->op));
    else if (plan->reduction && !name_reduction(plan, note))
        return;
    add_words(plan, note);
    const kiln_store *store = expression->stores;
    if (is_looked_up(plan, store->index)) add_word(note, "scatter");
    if (*note->name) return;
    const kiln_term *value = term_at(plan, store->value);
    add_word(note, !find_used(plan, KILN_TERM_LOAD, 0) ? "fill"
                   : plan->transposes                  ? "transpose"
                   : applies(value, KILN_OP_CAST)      ? "cast"
                                                       : "copy");
}

static void describe_tiling(const kiln_plan *plan, const kiln_tiling *tiling, kiln_note *note) {
    static const char *const roles[] = {"outer", "rows", "columns", "steps", "K", "inner"};
    const int32_t tiles[KILN_ROLE_COUNT] = {0, tiling->rows, tiling->columns, 0, tiling->k};
    KILN_APPEND(note->tiling, "%s", kiln_plan_names[plan->kind]);
    if (plan->winograd.tiles) KILN_APPEND(note->tiling, " by Winograd's F(2x2, 3x3)");
    for (int role = 0; role < KILN_ROLE_COUNT; role++) {
        if (kiln_plan_size(plan, role) == 1) continue;
        KILN_APPEND(note->tiling, ", %s %" PRId64, roles[role], kiln_plan_size(plan, role));
        if (tiles[role] > 1) KILN_APPEND(note->tiling, " in tiles of %d", tiles[role]);
    }
    if (tiling->splits > 1) KILN_APPEND(note->tiling, ", %d splits", tiling->splits);
    if (tiling->warps) KILN_APPEND(note->tiling, ", %d warps", tiling->warps);
}

void kiln_describe_plan(const kiln_plan *plan, const kiln_tiling *tiling, kiln_note *note) {
    find_name(plan, note);
    note->is_helper = plan->expression->helper || plan->kind >= KILN_PLAN_ROUNDING;
    describe_tiling(plan, tiling, note);
    const kiln_term *reduction = term_at(plan, plan->reduction);
    bool is_product = plan->kind == KILN_PLAN_CONTRACTION || plan->kind == KILN_PLAN_ATTENTION;
    kiln_dtype dtype =
        term_at(plan, is_product ? reduction->args[1] : plan->expression->stores->value)->dtype;
    note->dtype =
        dtype == KILN_F64 || (is_product && kiln_dtype_is_float(dtype)) ? dtype : KILN_F32;
    note->precision = is_product ? (kiln_precision)reduction->value : KILN_PRECISION_FULL;
}
