/* What a block product asks of its weights and its activations. */
#include "kernelgen/blocks.h"

static int variable_with_stride(const kiln_indices *indices, kiln_index index,
                                kiln_variable_set among, int64_t stride) {
    for (; among; among &= among - 1)
        if (kiln_index_stride(indices, index, __builtin_ctzll(among)) == stride)
            return __builtin_ctzll(among);
    return KILN_NO_VARIABLE;
}

bool kiln_find_row_run(const kiln_expression *expression, const kiln_term *product,
                       kiln_row_run *run) {
    const kiln_indices *indices = &expression->indices;
    const kiln_term *weights = &expression->terms[product->args[2]];
    const kiln_index_sum *row = &indices->sums[weights->index];
    if (weights->args[0] || row->non_affine || row->variables & expression->reduced) return false;
    kiln_variable_set rest = row->variables, own = ~expression->terms[product->args[1]].variables;
    *run = (kiln_row_run){
        .step = variable_with_stride(indices, weights->index, rest & own, 1) < 0 ? 2 : 1};
    for (int64_t stride = run->step, next;
         (next = variable_with_stride(indices, weights->index, rest & own, stride)) >= 0;
         stride *= indices->variables[next].size) {
        run->variables[run->count++] = (uint8_t)next;
        rest &= ~kiln_variable_bit((int)next);
    }
    for (; rest; rest &= rest - 1)
        if (kiln_index_stride(indices, weights->index, __builtin_ctzll(rest)) % KILN_PANEL_ROWS)
            return false;
    return run->count && row->constant % KILN_PANEL_ROWS < run->step;
}

bool kiln_products_agree(const kiln_expression *expression, const kiln_term *a,
                         const kiln_term *b) {
    const kiln_indices *indices = &expression->indices;
    const kiln_term *terms = expression->terms;
    for (int variable = 0; variable < indices->variable_count; variable++)
        if (kiln_index_stride(indices, terms[a->args[2]].index, variable) !=
            kiln_index_stride(indices, terms[b->args[2]].index, variable))
            return false;
    return terms[a->args[1]].variables == terms[b->args[1]].variables;
}

kiln_rounding kiln_rounding_for(const kiln_expression *expression, kiln_term_id product) {
    const kiln_encoding *encoding = kiln_product_encoding(expression, product);
    return (kiln_rounding){expression->terms[product].args[1],
                           (int)kiln_least(encoding->group, KILN_BLOCK_STEP),
                           kiln_has_offsets(encoding) ? 1 : -encoding->zero};
}

bool kiln_round_alike(const kiln_expression *expression, kiln_term_id a, kiln_term_id b) {
    kiln_rounding x = kiln_rounding_for(expression, a), y = kiln_rounding_for(expression, b);
    return x.activations == y.activations && x.group == y.group && x.sum_factor == y.sum_factor;
}
