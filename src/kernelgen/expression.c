/* Building the terms of an expression. */
#include "kernelgen/expression.h"

#include "base/error.h"
#include "base/integers.h"

#include <stdlib.h>
#include <string.h>

static int out_of_memory(kiln_expression *expression) {
    expression->indices.status = KILN_E_NOMEM;
    return 0;
}

kiln_status kiln_expression_restart(kiln_expression *expression) {
    KILN_TRY(kiln_indices_restart(&expression->indices));
    if (!KILN_RESERVE(expression->terms, expression->term_capacity, 1) ||
        !KILN_RESERVE(expression->operands, expression->operand_capacity, 1))
        return KILN_E_NOMEM;
    expression->terms[0] = (kiln_term){KILN_TERM_NONE};
    expression->term_count = 1;
    expression->operand_count = 0;
    expression->store_count = 0;
    memset(&expression->scatter, 0, sizeof expression->scatter);
    memset(&expression->attention, 0, sizeof expression->attention);
    expression->kept = expression->reduced = 0;
    return KILN_OK;
}

kiln_status kiln_expression_clone(kiln_expression *clone, const kiln_expression *expression) {
    *clone = *expression;
    clone->terms = kiln_duplicate(expression->terms, expression->term_count, sizeof(kiln_term));
    clone->operands =
        kiln_duplicate(expression->operands, expression->operand_count, sizeof(kiln_operand));
    clone->term_capacity = expression->term_count;
    clone->operand_capacity = expression->operand_count;
    KILN_TRY(kiln_indices_clone(&clone->indices, &expression->indices));
    return clone->terms && clone->operands ? KILN_OK : KILN_E_NOMEM;
}

void kiln_expression_free(kiln_expression *expression) {
    kiln_indices_free(&expression->indices);
    free(expression->terms);
    free(expression->operands);
    *expression = (kiln_expression){0};
}

static void hash_words(kiln_hash *hash, const int64_t *words, size_t count) {
    for (size_t i = 0; i < count; i++) kiln_hash_word(hash, (uint64_t)words[i]);
}

/* A block product's plan hangs on where its weights' rows are, so only its tokens may vary. */
static void hash_rows(kiln_hash *hash, const kiln_indices *indices, kiln_index row) {
    kiln_hash_word(hash, (uint64_t)indices->sums[row].constant);
    for (int i = 0; i < indices->variable_count; i++)
        if (indices->sums[row].variables & kiln_variable_bit(i))
            hash_words(hash,
                       (int64_t[]){kiln_index_stride(indices, row, i), indices->variables[i].size},
                       2);
}

/* Tuning files are keyed by this, so what a kernel of one result adds to it must stay as it is. */
static kiln_hash hash_of(const kiln_expression *expression, bool with_sizes) {
    const kiln_indices *indices = &expression->indices;
    kiln_hash hash = {0};
    for (const kiln_store *s = expression->stores; s < expression->stores + expression->store_count;
         s++) {
        hash_words(&hash, (int64_t[]){s->value, s->mask, s->index}, 3);
        if (s->combine || s->operand) hash_words(&hash, (int64_t[]){s->combine, s->operand}, 2);
    }
    for (int i = 0; i < indices->variable_count; i++)
        kiln_hash_word(&hash, with_sizes ? (uint64_t)indices->variables[i].size : 0);
    for (size_t i = 0; i < indices->sum_count; i++)
        hash_words(&hash,
                   (int64_t[]){with_sizes * indices->sums[i].constant, indices->sums[i].count}, 2);
    for (size_t i = 0; i < indices->summand_count; i++) {
        const kiln_summand *s = &indices->summands[i];
        hash_words(
            &hash,
            (int64_t[]){s->kind, s->operand, with_sizes * s->divisor, with_sizes * s->factor}, 4);
    }
    for (size_t i = 1; i < expression->term_count; i++) {
        const kiln_term *t = &expression->terms[i];
        /* A constant is an argument in one run and written out in another. */
        bool is_number = t->kind == KILN_TERM_CONSTANT || t->kind == KILN_TERM_SCALAR;
        bool is_bound = t->kind == KILN_TERM_AT_LEAST || t->kind == KILN_TERM_BELOW,
             has_factors = t->kind == KILN_TERM_REDUCE;
        hash_words(&hash,
                   (int64_t[]){t->op, t->dtype, t->args[0], has_factors ? 0 : t->args[1],
                               has_factors ? 0 : t->args[2]},
                   5);
        if (!is_number)
            hash_words(&hash,
                       (int64_t[]){t->kind, t->index, is_bound && !with_sizes ? 0 : t->value}, 3);
        if (has_factors && t->value == KILN_PRECISION_BLOCKS)
            hash_rows(&hash, indices, expression->terms[t->args[2]].index);
        if (t->kind == KILN_TERM_ATTENTION)
            kiln_hash_word(&hash, expression->attention.options.causal +
                                      2 * expression->attention.options.pass);
    }
    for (size_t i = 0; i < expression->operand_count; i++) {
        const kiln_operand *operand = &expression->operands[i];
        kiln_hash_word(&hash, operand->aligned);
        if (!operand->row_words) continue;
        kiln_hash_word(&hash, (uint64_t)operand->row_words);
        kiln_hash_bytes(&hash, &operand->encoding, sizeof operand->encoding);
    }
    if (expression->scatter.may_collide) kiln_hash_word(&hash, expression->scatter.order);
    return hash;
}

kiln_hash kiln_expression_hash(const kiln_expression *expression) {
    return hash_of(expression, true);
}

kiln_hash kiln_expression_structure(const kiln_expression *expression) {
    kiln_hash hash = hash_of(expression, false);
    hash_words(&hash, (int64_t[]){(int64_t)expression->kept, (int64_t)expression->reduced}, 2);
    return hash;
}

int kiln_expression_add_operand(kiln_expression *expression, kiln_operand operand) {
    if (!KILN_RESERVE(expression->operands, expression->operand_capacity,
                      expression->operand_count + 1))
        return out_of_memory(expression);
    expression->operands[expression->operand_count] = operand;
    return (int)expression->operand_count++;
}

kiln_term_id kiln_expression_add(kiln_expression *expression, kiln_term term) {
    if (expression->indices.status != KILN_OK) return 0;
    if (term.kind < KILN_TERM_REDUCE || term.kind == KILN_TERM_DEQUANTIZE) {
        term.variables |= expression->indices.sums[term.index].variables;
        for (int k = 0; k < 3; k++) term.variables |= expression->terms[term.args[k]].variables;
    }
    for (size_t i = expression->term_count; i-- > 1;) {
        const kiln_term *old = &expression->terms[i];
        if (memcmp(old->args, term.args, sizeof term.args) == 0 && old->value == term.value &&
            old->kind == term.kind && old->op == term.op && old->dtype == term.dtype &&
            old->index == term.index)
            return (kiln_term_id)i;
    }
    if (!KILN_RESERVE(expression->terms, expression->term_capacity, expression->term_count + 1))
        return out_of_memory(expression);
    expression->terms[expression->term_count] = term;
    return (kiln_term_id)expression->term_count++;
}

kiln_term_id kiln_term_constant(kiln_expression *expression, kiln_dtype dtype, kiln_bits bits) {
    return kiln_expression_add(expression,
                               (kiln_term){KILN_TERM_CONSTANT, .dtype = dtype, .value = bits});
}

kiln_term_id kiln_term_load(kiln_expression *expression, int operand, kiln_index index,
                            kiln_term_id mask) {
    return kiln_expression_add(expression, (kiln_term){KILN_TERM_LOAD,
                                                       .dtype = expression->operands[operand].dtype,
                                                       .args = {mask}, index, (uint64_t)operand});
}

kiln_term_id kiln_term_apply(kiln_expression *expression, kiln_op op, kiln_dtype dtype,
                             kiln_term_id a, kiln_term_id b, kiln_term_id c) {
    const kiln_term *exponent = &expression->terms[b];
    if (op == KILN_OP_POW && exponent->kind == KILN_TERM_CONSTANT &&
        kiln_bits_to_double(dtype, exponent->value) == 2)
        return kiln_term_apply(expression, KILN_OP_MUL, dtype, a, a, 0);
    if (op == KILN_OP_CAST && expression->terms[a].dtype == dtype) return a;
    if (op == KILN_OP_CAST && kiln_widened_narrow(expression, a) &&
        expression->terms[kiln_widened_narrow(expression, a)].dtype == dtype)
        return kiln_widened_narrow(expression, a);
    return kiln_expression_add(expression,
                               (kiln_term){KILN_TERM_APPLY, op, dtype, .args = {a, b, c}});
}

kiln_term_id kiln_term_both(kiln_expression *expression, kiln_term_id mask, kiln_term_id other) {
    if (!mask || !other) return mask ? mask : other;
    return kiln_term_apply(expression, KILN_OP_AND, KILN_BOOL, mask, other, 0);
}

kiln_term_id kiln_term_within(kiln_expression *expression, kiln_term_id mask, kiln_index index,
                              int64_t size, bool keeps_upper) {
    kiln_index_sum sum = expression->indices.sums[index];
    kiln_term test = {.dtype = KILN_BOOL,
                      .index = kiln_index_offset(&expression->indices, index, -sum.constant)};
    if (sum.low < 0) {
        test.kind = KILN_TERM_AT_LEAST;
        test.value = (uint64_t)-sum.constant;
        mask = kiln_term_both(expression, mask, kiln_expression_add(expression, test));
    }
    if (sum.high >= size || keeps_upper) {
        test.kind = KILN_TERM_BELOW;
        test.value = (uint64_t)(size - sum.constant);
        mask = kiln_term_both(expression, mask, kiln_expression_add(expression, test));
    }
    return mask;
}

static int64_t use_term(kiln_usage *usage, const kiln_expression *expression, kiln_term_id id);

/* Both give the stage. */
static int64_t use_index(kiln_usage *usage, const kiln_expression *expression, kiln_index index) {
    if (usage->indices[index]) return usage->indices[index];
    const kiln_index_sum *sum = &expression->indices.sums[index];
    int64_t stage = 1;
    for (size_t i = 0; i < sum->count; i++) {
        const kiln_summand *summand = &expression->indices.summands[sum->first + i];
        if (summand->kind == KILN_SUMMAND_OPAQUE)
            stage = kiln_most(stage, use_term(usage, expression, summand->operand));
        else if (summand->kind != KILN_SUMMAND_VARIABLE)
            stage = kiln_most(stage, use_index(usage, expression, summand->operand));
    }
    return usage->indices[index] = (uint8_t)stage;
}

static int64_t use_term(kiln_usage *usage, const kiln_expression *expression, kiln_term_id id) {
    if (!id || usage->terms[id]) return usage->terms[id];
    const kiln_term *term = &expression->terms[id];
    int64_t stage = use_index(usage, expression, term->index);
    for (int k = 0; k < 3; k++)
        stage = kiln_most(stage, use_term(usage, expression, term->args[k]));
    return usage->terms[id] = (uint8_t)(stage + kiln_term_reduces(term));
}

kiln_status kiln_usage_add_term(kiln_usage *usage, const kiln_expression *expression,
                                kiln_term_id term) {
    if (!usage->terms) {
        usage->terms = kiln_allocate(expression->term_count + expression->indices.sum_count, 1);
        if (!usage->terms) return KILN_E_NOMEM;
        usage->indices = usage->terms + expression->term_count;
    }
    use_term(usage, expression, term);
    return KILN_OK;
}

kiln_status kiln_usage_add_stores(kiln_usage *usage, const kiln_expression *expression) {
    KILN_TRY(kiln_usage_add_term(usage, expression, expression->scatter.key));
    for (const kiln_store *s = expression->stores; s < expression->stores + expression->store_count;
         s++) {
        use_term(usage, expression, s->value);
        use_term(usage, expression, s->mask);
        use_index(usage, expression, s->index);
    }
    if (expression->attention.options.causal || expression->attention.options.pass) {
        use_index(usage, expression, expression->attention.query);
        use_index(usage, expression, expression->attention.key);
    }
    return KILN_OK;
}

int kiln_store_stage(const kiln_usage *usage, const kiln_store *store) {
    return (int)kiln_most(kiln_most(usage->terms[store->value], usage->terms[store->mask]),
                          usage->indices[store->index]);
}

void kiln_usage_free(kiln_usage *usage) {
    free(usage->terms);
    *usage = (kiln_usage){0};
}

kiln_term_id kiln_widened_narrow(const kiln_expression *expression, kiln_term_id id) {
    const kiln_term *term = &expression->terms[id];
    bool widens = term->kind == KILN_TERM_APPLY && term->op == KILN_OP_CAST &&
                  term->dtype == KILN_F32 &&
                  kiln_dtype_is_narrow(expression->terms[term->args[0]].dtype);
    return widens ? term->args[0] : 0;
}

const kiln_term *kiln_find_scan(const kiln_expression *expression) {
    for (size_t i = 1; i < expression->term_count; i++)
        if (expression->terms[i].kind == KILN_TERM_SCAN) return &expression->terms[i];
    return NULL;
}

int64_t kiln_load_footprint(const kiln_expression *expression, const kiln_term *load) {
    return kiln_least(expression->operands[load->value].size,
                      kiln_variables_size(&expression->indices, load->variables));
}

bool kiln_is_matrix_product(const kiln_expression *expression, kiln_term_id reduction,
                            kiln_variable_set own[2]) {
    /* Many tiny matrices are faster side by side in the lanes of a vector. */
    enum { TINY_MATRIX = 64, MANY_MATRICES = 64 };
    const kiln_term *terms = expression->terms, *sum = &terms[reduction];
    if (sum->kind != KILN_TERM_REDUCE || sum->value == KILN_PRECISION_BLOCKS) return false;
    for (int side = 0; side < 2; side++)
        own[side] = terms[sum->args[1 + side]].variables & ~terms[sum->args[2 - side]].variables &
                    expression->kept;
    kiln_variable_set matrix = own[0] | own[1];
    return own[0] && own[1] &&
           (kiln_variables_size(&expression->indices, matrix) >= TINY_MATRIX ||
            kiln_variables_size(&expression->indices, expression->kept & ~matrix) < MANY_MATRICES);
}
