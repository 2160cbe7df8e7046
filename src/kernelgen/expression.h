/* What one kernel computes, with nothing yet said of tiles: for every value of the loop variables,
 * a term is stored at an index. Views are gone, into the indices and masks of loads. */
#ifndef KILN_KERNELGEN_EXPRESSION_H
#define KILN_KERNELGEN_EXPRESSION_H

#include "ir/index.h"
#include "ir/ir.h"

/* A position among the terms. 0 is no term, and as a mask it is true. */
typedef int32_t kiln_term_id;

/* With the meaning of `value`. */
typedef enum kiln_term_kind {
    KILN_TERM_NONE,
    KILN_TERM_CONSTANT, /* its bits */
    KILN_TERM_SCALAR,   /* a position among the scalars of a run */
    KILN_TERM_INDEX,
    KILN_TERM_AT_LEAST, /* the bound that the index is compared with */
    KILN_TERM_BELOW,
    KILN_TERM_RANDOM, /* args[0] is the key */
    KILN_TERM_LOAD,   /* the operand. Zero where the mask, args[0], is false. */
    KILN_TERM_APPLY,
    KILN_TERM_REDUCE, /* a kiln_precision. Folds args[0] over the depth variables. */
    KILN_TERM_SCAN    /* runs over them, and is only ever the term that is stored */
} kiln_term_kind;

typedef struct kiln_term {
    kiln_term_kind kind;
    kiln_op op;
    kiln_dtype dtype;
    kiln_term_id args[3];
    kiln_index index; /* whose opaque summands name terms */
    uint64_t value;
    kiln_variable_set variables;
} kiln_term;

/* A buffer. Operand 0 is the one that is written. */
typedef struct kiln_operand {
    int item; /* in the snapshot */
    int slot; /* in the program, once that is known */
    kiln_dtype dtype;
    int64_t size;
    bool aligned;
    bool is_packed; /* weights, in the order of the product that reads them */
} kiln_operand;

/* After a failure every builder returns 0. The status is that of the indices. */
typedef struct kiln_expression {
    kiln_indices indices;
    kiln_term *terms;
    kiln_operand *operands;
    size_t term_count, term_capacity, operand_count, operand_capacity;

    kiln_term_id value, mask; /* of the store */
    kiln_index index;
    bool keeps_greatest; /* stores may meet, and the greatest stays */
    /* Every reduction runs over all of `depth`. So does the store, if its place depends on it. */
    kiln_variable_set kept, reduced;
} kiln_expression;

/* As kiln_indices_restart(), and forgets every term and operand. */
kiln_status kiln_expression_restart(kiln_expression *expression);
/* Free the clone on failure too. */
kiln_status kiln_expression_clone(kiln_expression *clone, const kiln_expression *expression);
void kiln_expression_free(kiln_expression *expression);
/* The same in every process, for equal work. */
kiln_hash kiln_expression_hash(const kiln_expression *expression);

int kiln_expression_add_operand(kiln_expression *expression, kiln_operand operand);
/* Adds the variables of its parts to the term, unless it is a reduction, and finds its equal. */
kiln_term_id kiln_expression_add(kiln_expression *expression, kiln_term term);
kiln_term_id kiln_term_constant(kiln_expression *expression, kiln_dtype dtype, kiln_bits bits);
kiln_term_id kiln_term_load(kiln_expression *expression, int operand, kiln_index index,
                            kiln_term_id mask);
kiln_term_id kiln_term_apply(kiln_expression *expression, kiln_op op, kiln_dtype dtype,
                             kiln_term_id a, kiln_term_id b, kiln_term_id c);
kiln_term_id kiln_term_both(kiln_expression *expression, kiln_term_id mask, kiln_term_id other);
/* `mask`, and that the index is from 0 to below `size`, without the tests that cannot fail. */
kiln_term_id kiln_term_within(kiln_expression *expression, kiln_term_id mask, kiln_index index,
                              int64_t size);

static inline bool kiln_stores_along_k(const kiln_expression *expression) {
    return expression->indices.sums[expression->index].variables & expression->reduced;
}

/* The terms and indices that some term needs. Fill a zeroed one, and free it on failure too. */
typedef struct kiln_usage {
    bool *terms, *indices;
} kiln_usage;

kiln_status kiln_usage_add_term(kiln_usage *usage, const kiln_expression *expression,
                                kiln_term_id term);
kiln_status kiln_usage_add_store(kiln_usage *usage, const kiln_expression *expression);
void kiln_usage_free(kiln_usage *usage);

/* A sum of products in which each factor has variables that the other lacks. */
typedef struct kiln_product {
    kiln_term_id factors[2];  /* in their own type, if they are half types */
    kiln_variable_set own[2]; /* the kept variables of one factor alone */
} kiln_product;

/* Whether the reduction is such a sum, and large enough to be worth a `dot`. */
bool kiln_expression_find_product(const kiln_expression *expression, kiln_term_id reduction,
                                  kiln_product *product);

#endif
