/* Recognising a softmax and its relatives among the terms of an expression: a maximum, and then
 * sums of exponentials. One loop can find them all, as in Milakov and Gimelshein's online softmax.
 */
#ifndef KILN_KERNELGEN_SOFTMAX_H
#define KILN_KERNELGEN_SOFTMAX_H

#include "kernelgen/expression.h"

/* What a reduction adds up, where `d` is the maximum's operand less a number for the whole row. In
 * the last two that number is the maximum. */
typedef enum kiln_softmax_sum {
    KILN_NO_SOFTMAX_SUM,
    KILN_SUM_OF_EXPONENTIALS, /* exp(d) */
    KILN_SUM_OF_ONES,         /* d == 0 */
    KILN_SUM_OF_REST          /* exp(d) - (d == 0) */
} kiln_softmax_sum;

/* `*shift` receives that number. */
kiln_softmax_sum kiln_softmax_sum_of(const kiln_expression *expression, kiln_term_id maximum,
                                     kiln_term_id reduction, kiln_term_id *shift);
/* The maximum, if there are such sums of it and no other reduction waits for one. Otherwise 0. */
kiln_term_id kiln_find_softmax(const kiln_expression *expression, const kiln_usage *usage);

/* The exponential, if all that is stored is a softmax in a narrow float, which has no use for its
 * last bits. Otherwise 0. */
kiln_term_id kiln_find_rounded_weight(const kiln_expression *expression, kiln_term_id maximum);

#endif
