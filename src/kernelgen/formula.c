/* Building the terms of a formula. */
#include "kernelgen/formula.h"

#include "base/error.h"

#include <stdlib.h>
#include <string.h>

static int out_of_memory(kiln_formula *formula) {
    formula->indices.status = KILN_E_NOMEM;
    return 0;
}

kiln_status kiln_formula_restart(kiln_formula *formula) {
    KILN_TRY(kiln_indices_restart(&formula->indices));
    if (!KILN_RESERVE(formula->terms, formula->term_capacity, 1) ||
        !KILN_RESERVE(formula->operands, formula->operand_capacity, 1))
        return KILN_E_NOMEM;
    formula->terms[0] = (kiln_term){KILN_TERM_NONE};
    formula->term_count = 1;
    formula->operand_count = 0;
    formula->value = formula->mask = formula->place = 0;
    formula->kept = formula->depth = 0;
    return KILN_OK;
}

kiln_status kiln_formula_clone(kiln_formula *clone, const kiln_formula *formula) {
    *clone = *formula;
    clone->terms = kiln_duplicate(formula->terms, formula->term_count, sizeof(kiln_term));
    clone->operands =
        kiln_duplicate(formula->operands, formula->operand_count, sizeof(kiln_operand));
    clone->term_capacity = formula->term_count;
    clone->operand_capacity = formula->operand_count;
    KILN_TRY(kiln_indices_clone(&clone->indices, &formula->indices));
    return clone->terms && clone->operands ? KILN_OK : KILN_E_NOMEM;
}

void kiln_formula_free(kiln_formula *formula) {
    kiln_indices_free(&formula->indices);
    free(formula->terms);
    free(formula->operands);
    *formula = (kiln_formula){0};
}

static void hash_words(kiln_hash *hash, const int64_t *words, size_t count) {
    for (size_t i = 0; i < count; i++) kiln_hash_word(hash, (uint64_t)words[i]);
}

kiln_hash kiln_formula_hash(const kiln_formula *formula) {
    const kiln_indices *indices = &formula->indices;
    kiln_hash hash = {0};
    hash_words(&hash, (int64_t[]){formula->value, formula->mask, formula->place}, 3);
    for (int i = 0; i < indices->variable_count; i++)
        kiln_hash_word(&hash, (uint64_t)indices->variables[i].size);
    for (size_t i = 0; i < indices->sum_count; i++)
        hash_words(&hash, (int64_t[]){indices->sums[i].constant, indices->sums[i].count}, 2);
    for (size_t i = 0; i < indices->summand_count; i++) {
        const kiln_summand *s = &indices->summands[i];
        hash_words(&hash, (int64_t[]){s->kind, s->operand, s->divisor, s->factor}, 4);
    }
    for (size_t i = 1; i < formula->term_count; i++) {
        const kiln_term *t = &formula->terms[i];
        /* A constant is an argument in one run and written out in another. */
        bool is_number = t->kind == KILN_TERM_CONSTANT || t->kind == KILN_TERM_SCALAR;
        hash_words(&hash, (int64_t[]){t->op, t->dtype, t->args[0], t->args[1], t->args[2]}, 5);
        if (!is_number) hash_words(&hash, (int64_t[]){t->kind, t->index, t->value}, 3);
    }
    for (size_t i = 0; i < formula->operand_count; i++)
        kiln_hash_word(&hash, formula->operands[i].aligned);
    return hash;
}

int kiln_formula_add_operand(kiln_formula *formula, kiln_operand operand) {
    if (!KILN_RESERVE(formula->operands, formula->operand_capacity, formula->operand_count + 1))
        return out_of_memory(formula);
    formula->operands[formula->operand_count] = operand;
    return (int)formula->operand_count++;
}

kiln_term_id kiln_formula_add(kiln_formula *formula, kiln_term term) {
    if (formula->indices.status != KILN_OK) return 0;
    if (term.kind != KILN_TERM_REDUCE) {
        term.variables |= formula->indices.sums[term.index].variables;
        for (int k = 0; k < 3; k++) term.variables |= formula->terms[term.args[k]].variables;
    }
    for (size_t i = formula->term_count; i-- > 1;) {
        const kiln_term *old = &formula->terms[i];
        if (memcmp(old->args, term.args, sizeof term.args) == 0 && old->value == term.value &&
            old->kind == term.kind && old->op == term.op && old->dtype == term.dtype &&
            old->index == term.index)
            return (kiln_term_id)i;
    }
    if (!KILN_RESERVE(formula->terms, formula->term_capacity, formula->term_count + 1))
        return out_of_memory(formula);
    formula->terms[formula->term_count] = term;
    return (kiln_term_id)formula->term_count++;
}

kiln_term_id kiln_term_constant(kiln_formula *formula, kiln_dtype dtype, kiln_bits bits) {
    return kiln_formula_add(formula,
                            (kiln_term){KILN_TERM_CONSTANT, .dtype = dtype, .value = bits});
}

kiln_term_id kiln_term_load(kiln_formula *formula, int operand, kiln_index index,
                            kiln_term_id mask) {
    return kiln_formula_add(formula,
                            (kiln_term){KILN_TERM_LOAD, .dtype = formula->operands[operand].dtype,
                                        .args = {mask}, index, (uint64_t)operand});
}

kiln_term_id kiln_term_apply(kiln_formula *formula, kiln_op op, kiln_dtype dtype, kiln_term_id a,
                             kiln_term_id b, kiln_term_id c) {
    const kiln_term *exponent = &formula->terms[b];
    if (op == KILN_OP_POW && exponent->kind == KILN_TERM_CONSTANT &&
        kiln_bits_to_double(dtype, exponent->value) == 2)
        return kiln_term_apply(formula, KILN_OP_MUL, dtype, a, a, 0);
    return kiln_formula_add(formula, (kiln_term){KILN_TERM_APPLY, op, dtype, .args = {a, b, c}});
}

kiln_term_id kiln_term_both(kiln_formula *formula, kiln_term_id mask, kiln_term_id other) {
    if (!mask || !other) return mask ? mask : other;
    return kiln_term_apply(formula, KILN_OP_AND, KILN_BOOL, mask, other, 0);
}

kiln_term_id kiln_term_within(kiln_formula *formula, kiln_term_id mask, kiln_index index,
                              int64_t size) {
    kiln_index_sum sum = formula->indices.sums[index];
    kiln_term test = {.dtype = KILN_BOOL,
                      .index = kiln_index_offset(&formula->indices, index, -sum.constant)};
    if (sum.low < 0) {
        test.kind = KILN_TERM_AT_LEAST;
        test.value = (uint64_t)-sum.constant;
        mask = kiln_term_both(formula, mask, kiln_formula_add(formula, test));
    }
    if (sum.high >= size) {
        test.kind = KILN_TERM_BELOW;
        test.value = (uint64_t)(size - sum.constant);
        mask = kiln_term_both(formula, mask, kiln_formula_add(formula, test));
    }
    return mask;
}

static void use_term(kiln_usage *usage, const kiln_formula *formula, kiln_term_id id);

static void use_index(kiln_usage *usage, const kiln_formula *formula, kiln_index index) {
    if (usage->indices[index]) return;
    usage->indices[index] = true;
    const kiln_index_sum *sum = &formula->indices.sums[index];
    for (size_t i = 0; i < sum->count; i++) {
        const kiln_summand *summand = &formula->indices.summands[sum->first + i];
        if (summand->kind == KILN_SUMMAND_OPAQUE)
            use_term(usage, formula, summand->operand);
        else if (summand->kind != KILN_SUMMAND_VARIABLE)
            use_index(usage, formula, summand->operand);
    }
}

static void use_term(kiln_usage *usage, const kiln_formula *formula, kiln_term_id id) {
    if (!id || usage->terms[id]) return;
    usage->terms[id] = true;
    use_index(usage, formula, formula->terms[id].index);
    for (int k = 0; k < 3; k++) use_term(usage, formula, formula->terms[id].args[k]);
}

kiln_status kiln_usage_add_term(kiln_usage *usage, const kiln_formula *formula, kiln_term_id term) {
    if (!usage->terms) {
        usage->terms = kiln_allocate(formula->term_count + formula->indices.sum_count, 1);
        if (!usage->terms) return KILN_E_NOMEM;
        usage->indices = usage->terms + formula->term_count;
    }
    use_term(usage, formula, term);
    return KILN_OK;
}

kiln_status kiln_usage_add_store(kiln_usage *usage, const kiln_formula *formula) {
    KILN_TRY(kiln_usage_add_term(usage, formula, formula->value));
    use_term(usage, formula, formula->mask);
    use_index(usage, formula, formula->place);
    return KILN_OK;
}

void kiln_usage_free(kiln_usage *usage) {
    free(usage->terms);
    *usage = (kiln_usage){0};
}

/* The half-type value that the term widens, or 0. */
static kiln_term_id widened_half(const kiln_formula *formula, kiln_term_id id) {
    const kiln_term *term = &formula->terms[id];
    bool widens = term->kind == KILN_TERM_APPLY && term->op == KILN_OP_CAST &&
                  term->dtype == KILN_F32 &&
                  kiln_dtype_is_half(formula->terms[term->args[0]].dtype);
    return widens ? term->args[0] : 0;
}

bool kiln_formula_find_product(const kiln_formula *formula, kiln_term_id reduction,
                               kiln_product *product) {
    /* Many tiny matrices are faster side by side in the lanes of a vector. */
    enum { TINY_MATRIX = 64, MANY_MATRICES = 64 };
    const kiln_term *terms = formula->terms, *sum = &terms[reduction], *body = &terms[sum->args[0]];
    if (sum->op != KILN_OP_ADD || body->kind != KILN_TERM_APPLY || body->op != KILN_OP_MUL ||
        kiln_dtype_is_unsigned(sum->dtype) || kiln_dtype_size(sum->dtype) < 4)
        return false;
    kiln_term_id a = widened_half(formula, body->args[0]), b = widened_half(formula, body->args[1]);
    if (!a || !b || terms[a].dtype != terms[b].dtype) {
        a = body->args[0];
        b = body->args[1];
    }
    *product = (kiln_product){{a, b},
                              {terms[a].variables & ~terms[b].variables & formula->kept,
                               terms[b].variables & ~terms[a].variables & formula->kept}};
    kiln_variable_set matrix = product->own[0] | product->own[1];
    return product->own[0] && product->own[1] &&
           (kiln_variables_size(&formula->indices, matrix) >= TINY_MATRIX ||
            kiln_variables_size(&formula->indices, formula->kept & ~matrix) < MANY_MATRICES);
}
