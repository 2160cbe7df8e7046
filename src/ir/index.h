/* Index expressions: which element a view means, as integer sums over loop variables.
 *
 * Every sum knows its range, which is what removes divisions and tests that cannot fail. A division
 * that is left can often be removed by splitting a variable in two; the table then notes the
 * request, and its owner starts again with the finer variables. */
#ifndef KILN_IR_INDEX_H
#define KILN_IR_INDEX_H

#include "base/memory.h"

/* A position in the table's sums. Equal sums have one position, and 0 is the constant zero. */
typedef int32_t kiln_index;
/* Bit i stands for variable i. */
typedef uint64_t kiln_variable_set;

enum { KILN_MAX_VARIABLES = 64, KILN_NO_VARIABLE = -1 };

static inline kiln_variable_set kiln_variable_bit(int variable) {
    return (kiln_variable_set)1 << variable;
}

typedef enum kiln_summand_kind {
    KILN_SUMMAND_VARIABLE, /* the operand is a variable */
    KILN_SUMMAND_DIV,      /* the operand is an index, which is never negative */
    KILN_SUMMAND_MOD,
    KILN_SUMMAND_OPAQUE /* the operand is the owner's name for a value from 0 to below `divisor` */
} kiln_summand_kind;

typedef struct kiln_summand {
    kiln_summand_kind kind;
    int32_t operand;
    int64_t divisor, factor;
    kiln_variable_set variables;
} kiln_summand;

typedef struct kiln_index_sum {
    int64_t constant, low, high;
    size_t first, count; /* of its summands */
    kiln_variable_set variables;
    kiln_variable_set non_affine; /* those that it depends on other than by a stride */
} kiln_index_sum;

typedef struct kiln_variable {
    int64_t size; /* it counts from 0 to below this */
    int outer;    /* the next slower part of the variable that it was split from */
} kiln_variable;

/* After a failure every builder returns 0, so check `status` once, at the end. */
typedef struct kiln_indices {
    kiln_index_sum *sums;
    kiln_summand *summands;
    size_t sum_count, sum_capacity, summand_count, summand_capacity;
    kiln_variable variables[KILN_MAX_VARIABLES];
    int variable_count;
    int variable_to_split;
    int64_t split_size; /* of the faster part, or 0 if no split is requested */
    kiln_status status;
} kiln_indices;

/* Makes the requested split, if any, and forgets every sum. Also starts a zeroed table. */
kiln_status kiln_indices_restart(kiln_indices *table);
kiln_status kiln_indices_clone(kiln_indices *clone, const kiln_indices *table);
void kiln_indices_free(kiln_indices *table);

/* KILN_NO_VARIABLE for a size of 1. */
int kiln_indices_add_variable(kiln_indices *table, int64_t size);
/* The variable with all the parts that have been split from it. */
kiln_variable_set kiln_variable_parts(const kiln_indices *table, int variable);
/* The product of their sizes. */
int64_t kiln_variables_size(const kiln_indices *table, kiln_variable_set variables);

kiln_index kiln_index_variable(kiln_indices *table, int variable);
/* The row-major position over those parts of `variable` that are in `parts`. */
kiln_index kiln_index_flatten(kiln_indices *table, int variable, kiln_variable_set parts);
kiln_index kiln_index_opaque(kiln_indices *table, int32_t name, int64_t limit,
                             kiln_variable_set variables);
/* a + b * factor */
kiln_index kiln_index_add(kiln_indices *table, kiln_index a, kiln_index b, int64_t factor);
kiln_index kiln_index_offset(kiln_indices *table, kiln_index a, int64_t offset);

typedef struct kiln_division {
    kiln_index quotient, remainder;
} kiln_division;

/* Rounds down. The divisor is positive. */
kiln_division kiln_index_divide(kiln_indices *table, kiln_index index, int64_t divisor);

/* Makes the variable count the other way, in every sum. */
void kiln_indices_reverse(kiln_indices *table, int variable);

/* Whether different values of its variables are sure to give different values of the index. */
bool kiln_index_is_injective(const kiln_indices *table, kiln_index index);

/* The factor of the variable's own summand, or 0. */
int64_t kiln_index_stride(const kiln_indices *table, kiln_index index, int variable);

#endif
