/* The patterns of softmax.h. */
#include "kernelgen/softmax.h"

static bool applies(const kiln_term *term, kiln_op op) {
    return term->kind == KILN_TERM_APPLY && term->op == op;
}

/* The `d` of `exp(d)`, and of `d == 0` as a float; or 0. */
static kiln_term_id exponent_of(const kiln_term *terms, kiln_term_id id) {
    return applies(&terms[id], KILN_OP_EXP) ? terms[id].args[0] : 0;
}

static kiln_term_id tested_by(const kiln_term *terms, kiln_term_id id) {
    const kiln_term *test = &terms[terms[id].args[0]], *zero = &terms[test->args[1]];
    bool is_test = applies(&terms[id], KILN_OP_CAST) && applies(test, KILN_OP_EQ) &&
                   zero->kind == KILN_TERM_CONSTANT && !zero->value;
    return is_test ? test->args[0] : 0;
}

kiln_softmax_sum kiln_softmax_sum_of(const kiln_expression *expression, kiln_term_id maximum,
                                     kiln_term_id reduction, kiln_term_id *shift) {
    const kiln_term *terms = expression->terms, *sum = &terms[reduction],
                    *body = &terms[sum->args[0]];
    kiln_softmax_sum kind = KILN_SUM_OF_EXPONENTIALS;
    kiln_term_id d = exponent_of(terms, sum->args[0]);
    if (!d) kind = KILN_SUM_OF_ONES, d = tested_by(terms, sum->args[0]);
    if (applies(body, KILN_OP_SUB) &&
        exponent_of(terms, body->args[0]) == tested_by(terms, body->args[1]))
        kind = KILN_SUM_OF_REST, d = exponent_of(terms, body->args[0]);
    *shift = terms[d].args[1];
    bool matches = sum->op == KILN_OP_ADD && sum->dtype == terms[maximum].dtype &&
                   applies(&terms[d], KILN_OP_SUB) && terms[d].args[0] == terms[maximum].args[0] &&
                   !(terms[*shift].variables & expression->reduced) &&
                   (kind == KILN_SUM_OF_EXPONENTIALS || *shift == maximum);
    return matches ? kind : KILN_NO_SOFTMAX_SUM;
}

kiln_term_id kiln_find_softmax(const kiln_expression *expression, const kiln_usage *usage) {
    enum { FIRST_PASS = 2, SECOND_PASS = 3 };
    kiln_term_id maximum = 0, shift;
    bool has_sums = false;
    for (kiln_term_id id = 1; id < (kiln_term_id)expression->term_count; id++) {
        const kiln_term *term = &expression->terms[id];
        if (!usage->terms[id] || !kiln_term_reduces(term)) continue;
        if (term->kind != KILN_TERM_REDUCE) return 0;
        if (usage->terms[id] == FIRST_PASS) {
            if (!maximum && term->op == KILN_OP_MAX && kiln_dtype_is_float(term->dtype))
                maximum = id;
            continue;
        }
        if (usage->terms[id] != SECOND_PASS || !maximum ||
            !kiln_softmax_sum_of(expression, maximum, id, &shift))
            return 0;
        has_sums = true;
    }
    return has_sums ? maximum : 0;
}

kiln_term_id kiln_find_rounded_weight(const kiln_expression *expression, kiln_term_id maximum) {
    const kiln_term *terms = expression->terms, *result = &terms[expression->stores->value],
                    *product = &terms[result->args[0]], *scale = &terms[product->args[1]];
    kiln_term_id weight = product->args[0], sum = scale->args[1], shift;
    bool matches =
        expression->store_count == 1 && applies(result, KILN_OP_CAST) &&
        kiln_dtype_is_narrow(result->dtype) && applies(product, KILN_OP_MUL) &&
        applies(scale, KILN_OP_DIV) && terms[scale->args[0]].kind == KILN_TERM_CONSTANT &&
        terms[sum].kind == KILN_TERM_REDUCE && terms[sum].args[0] == weight &&
        kiln_softmax_sum_of(expression, maximum, sum, &shift) == KILN_SUM_OF_EXPONENTIALS;
    return matches && shift == maximum ? weight : 0;
}
