/* What one kernel computes, with nothing yet said of tiles: for every value of the loop variables,
 * some terms are stored at their indices. Views are gone, into the indices and masks of loads. */
#ifndef KILN_KERNELGEN_EXPRESSION_H
#define KILN_KERNELGEN_EXPRESSION_H

#include "graph/encoding.h"
#include "graph/primitives.h"
#include "ir/index.h"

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
    /* A kiln_precision. Reduces args[0] over the reduced variables. In a contraction args[0] is a
     * product, and args[1] and args[2] are its factors, in the type that a `dot` would take. */
    KILN_TERM_REDUCE,
    /* Whether it keeps its order. Scans args[0] over those variables, in the order of the index. */
    KILN_TERM_SCAN,
    /* A kiln_precision. The softmax of args[0] over the reduced variables, times args[1]. If there
     * is an args[2], only so many keys count. A backward pass has no softmax. */
    KILN_TERM_ATTENTION,
    KILN_TERM_INNER,       /* a contraction over the inner variables, within attention's logits */
    KILN_TERM_LOG_SUM_EXP, /* of the logits of args[0], an attention */
    /* The operand, which holds quantised weights. The index is the row, and args[1] an INDEX term
     * for the column. Where the mask, args[0], is false, it reads nothing and may be anything. */
    KILN_TERM_DEQUANTIZE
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

/* A buffer. */
typedef struct kiln_operand {
    int item; /* in the graph, or -1 for a helper's */
    int slot; /* in the program, once that is known */
    kiln_dtype dtype;
    int64_t size;
    bool aligned;
    bool is_packed; /* weights, in the order of the product that reads them */
    bool written;
    int64_t row_words; /* of quantised weights; else 0 */
    kiln_encoding encoding;
    int64_t padded_row; /* the length of its rows, if each is followed by padding; else 0 */
} kiln_operand;

typedef struct kiln_store {
    int operand;
    kiln_term_id value, mask;
    kiln_index index;
    kiln_op combine; /* with what is there; nop replaces it */
    bool is_partial; /* each split of the sum stores its own, a whole result after the one before */
} kiln_store;

enum { KILN_MOST_STORES = 16 };

/* After a failure every builder returns 0. The status is that of the indices. */
typedef struct kiln_expression {
    kiln_indices indices;
    kiln_term *terms;
    kiln_operand *operands;
    size_t term_count, term_capacity, operand_count, operand_capacity;

    /* The loops follow the order in memory of the first. */
    kiln_store stores[KILN_MOST_STORES];
    int store_count;
    /* Every reduction runs over all of `reduced`, the K of a matmul. So does a store whose index
     * depends on it. */
    kiln_variable_set kept, reduced;

    /* If the first store is a scatter whose writes may meet. */
    struct {
        bool may_collide;
        kiln_scatter_order order;
        kiln_index position; /* which write it is */
        kiln_term_id key;    /* equal for writes to the same elements */
    } scatter;
    /* If a scan is split: the operand that passes totals between splits, and which line this is. */
    struct {
        int totals;
        kiln_index line;
    } scan;
    /* If there is an attention term. */
    struct {
        kiln_attention_options options;
        kiln_variable_set inner, width; /* of the queries and keys; of the values */
        kiln_index query, key, feature; /* which of each, counted from 0 */
        int64_t queries;
    } attention;

    /* For its name alone. */
    const char *helper; /* what it does for another kernel, or NULL */
    char shape[24];     /* of its result, as in "_64x56x56" */
} kiln_expression;

/* As kiln_indices_restart(), and forgets every term and operand. */
kiln_status kiln_expression_restart(kiln_expression *expression);
/* Free the clone on failure too. */
kiln_status kiln_expression_clone(kiln_expression *clone, const kiln_expression *expression);
void kiln_expression_free(kiln_expression *expression);
/* The same in every process, for equal work. */
kiln_hash kiln_expression_hash(const kiln_expression *expression);
/* The same for two that differ only in their sizes, strides and constants. */
kiln_hash kiln_expression_structure(const kiln_expression *expression);

int kiln_expression_add_operand(kiln_expression *expression, kiln_operand operand);
/* Adds the variables of its parts to the term, unless it is a reduction, and finds its equal. */
kiln_term_id kiln_expression_add(kiln_expression *expression, kiln_term term);
kiln_term_id kiln_term_constant(kiln_expression *expression, kiln_dtype dtype, kiln_bits bits);
kiln_term_id kiln_term_load(kiln_expression *expression, int operand, kiln_index index,
                            kiln_term_id mask);
kiln_term_id kiln_term_apply(kiln_expression *expression, kiln_op op, kiln_dtype dtype,
                             kiln_term_id a, kiln_term_id b, kiln_term_id c);
/* The narrow float that the term widens to float32, or 0. */
kiln_term_id kiln_widened_narrow(const kiln_expression *expression, kiln_term_id term);
kiln_term_id kiln_term_both(kiln_expression *expression, kiln_term_id mask, kiln_term_id other);
/* `mask`, and that the index is from 0 to below `size`, without the tests that cannot fail. If it
 * `keeps_upper`, that test stays, so that other sizes give the same kernel. */
kiln_term_id kiln_term_within(kiln_expression *expression, kiln_term_id mask, kiln_index index,
                              int64_t size, bool keeps_upper);

static inline bool kiln_term_reduces(const kiln_term *term) {
    return term->kind == KILN_TERM_REDUCE || term->kind == KILN_TERM_SCAN ||
           term->kind == KILN_TERM_ATTENTION;
}

/* An expression has at most one, and then no other reduction. NULL if it has none. */
const kiln_term *kiln_find_scan(const kiln_expression *expression);

static inline bool kiln_store_is_along_k(const kiln_expression *expression,
                                         const kiln_store *store) {
    return expression->indices.sums[store->index].variables & expression->reduced;
}

static inline bool kiln_stores_along_k(const kiln_expression *expression) {
    for (int i = 0; i < expression->store_count; i++)
        if (kiln_store_is_along_k(expression, &expression->stores[i])) return true;
    return false;
}

/* The elements that a load reads. */
int64_t kiln_load_footprint(const kiln_expression *expression, const kiln_term *load);

/* The terms and indices that some term needs. Each has its stage: 1, and one more for each loop
 * over K that has to end before it is known. So in a softmax the maximum has 2 and the sum 3. One
 * that is not needed has 0. Fill a zeroed usage, and free it on failure too. */
typedef struct kiln_usage {
    uint8_t *terms, *indices;
} kiln_usage;

kiln_status kiln_usage_add_term(kiln_usage *usage, const kiln_expression *expression,
                                kiln_term_id term);
kiln_status kiln_usage_add_stores(kiln_usage *usage, const kiln_expression *expression);
int kiln_store_stage(const kiln_usage *usage, const kiln_store *store);
void kiln_usage_free(kiln_usage *usage);

/* Whether the reduction is a contraction that is worth a `dot`: each factor has kept variables that
 * the other lacks. Those are put in `own`. */
bool kiln_is_matrix_product(const kiln_expression *expression, kiln_term_id reduction,
                            kiln_variable_set own[2]);

#endif
