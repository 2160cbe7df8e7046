/* Block products: contractions with quantised weights that are summed in integers. The activations
 * are rounded to int8 in groups, each with a scale, and `dot4` multiplies them by the weights'
 * levels. Such a product is a REDUCE term, whose second factor is the DEQUANTIZE term. */
#ifndef KILN_KERNELGEN_BLOCKS_H
#define KILN_KERNELGEN_BLOCKS_H

#include "kernelgen/expression.h"

enum { KILN_MOST_BLOCK_PRODUCTS = 4 }; /* in one kernel */

static inline bool kiln_is_block_product(const kiln_term *term) {
    return term->kind == KILN_TERM_REDUCE && term->value == KILN_PRECISION_BLOCKS;
}

static inline const kiln_term *kiln_weights_of(const kiln_expression *expression,
                                               kiln_term_id product) {
    return &expression->terms[expression->terms[product].args[2]];
}

static inline const kiln_encoding *kiln_product_encoding(const kiln_expression *expression,
                                                         kiln_term_id product) {
    return &expression->operands[kiln_weights_of(expression, product)->value].encoding;
}

/* The variables that count rows of the weights from the start of a panel, the fastest first: every
 * row, or every second one, as the pairs of a rotation do. */
typedef struct kiln_row_run {
    int count;
    uint8_t variables[KILN_MAX_VARIABLES];
    int64_t step;
} kiln_row_run;

/* False if the product does not read whole rows of whole panels. */
bool kiln_find_row_run(const kiln_expression *expression, const kiln_term *product,
                       kiln_row_run *run);
/* Whether two products, which both have such runs, can share their tiles. */
bool kiln_products_agree(const kiln_expression *expression, const kiln_term *a, const kiln_term *b);

/* How a product wants its activations. Beside the scale of each group, it takes the group's sum
 * times a factor: 1 where the weights have offsets, and else minus their zero. */
typedef struct kiln_rounding {
    kiln_term_id activations;
    int group, sum_factor;
} kiln_rounding;

kiln_rounding kiln_rounding_for(const kiln_expression *expression, kiln_term_id product);
bool kiln_round_alike(const kiln_expression *expression, kiln_term_id a, kiln_term_id b);

#endif
