/* The state that the parts of the translation share. It asks each result for one element, and
 * follows the question down to the buffers.
 *
 * An attempt stops at the first variable that should be split or unrolled, and is then made again,
 * or at the first item that does not belong in this kernel: the obstacle. */
#ifndef KILN_KERNELGEN_TRANSLATION_H
#define KILN_KERNELGEN_TRANSLATION_H

#include "graph/coordinates.h"
#include "kernelgen/translate.h"

/* The term for one element of an item. */
typedef struct kiln_answer {
    int item;
    kiln_index flat;
    kiln_term_id mask, term;
} kiln_answer;

typedef struct kiln_translation {
    const kiln_dag *dag;
    const kiln_decision *decisions;
    const kiln_job *job;
    kiln_expression *expression;
    kiln_indices *indices;
    int root_variable, k_variable, inner_variable;
    /* A concatenation that hid an obstacle, or -1; and the variable that counts its parts. With a
     * store for each part no mask is needed, so that a rotation can follow a product. */
    int unrolled_item, unrolled_variable, hidden_obstacle;
    int64_t unrolled_run; /* that variable's stride in the result */

    /* Of this attempt. */
    kiln_answer *answers;
    size_t answer_count, answer_capacity;
    int obstacle;
    bool starts_again;
    int first_reduction; /* the item, or -1 */
    bool has_dot;        /* of a matrix product or attention, which admits no other reduction */
    bool has_scan;       /* nor does that */
    bool has_plain_reduction;   /* other than a block product or a prologue */
    kiln_term_id block_product; /* the latest, or 0 */
    int block_count;            /* of those before it */
    kiln_index k_position;

    /* Of the question in hand. */
    kiln_variable_set loops; /* around it, if it is within a reduction; else 0 */
    bool in_logits;
    int prologue, concat; /* the innermost that it is within, or -1 */
} kiln_translation;

static inline bool kiln_has_stopped(const kiln_translation *self) {
    return self->obstacle >= 0 || self->starts_again || self->indices->split_size ||
           self->indices->status != KILN_OK;
}

/* translate_terms.c. After a stop, these give 0. */

kiln_term_id kiln_stop_at(kiln_translation *self, int item);
/* The value of an item at `element`, which may be anything where `mask` is false. */
kiln_term_id kiln_value_at(kiln_translation *self, int item, const kiln_coordinates *element,
                           kiln_term_id mask);
/* The same, computed here even if it is stored. */
kiln_term_id kiln_compute_at(kiln_translation *self, int item, const kiln_coordinates *element,
                             kiln_term_id mask);
/* The index that the term `row` holds, and in `*mask` whether it is below the limit. */
kiln_index kiln_checked_row(kiln_translation *self, kiln_term_id row, int64_t limit,
                            kiln_term_id *mask);
void kiln_in_own_shape(kiln_translation *self, int item, const kiln_coordinates *element,
                       kiln_coordinates *own);
kiln_index kiln_in_memory(kiln_translation *self, int item, const kiln_coordinates *element);
int kiln_operand_for(kiln_translation *self, int item, bool written);

/* translate_reductions.c */

kiln_term_id kiln_reduction_at(kiln_translation *self, int item, const kiln_coordinates *element,
                               kiln_term_id mask);
kiln_term_id kiln_scan_at(kiln_translation *self, int item, const kiln_coordinates *element,
                          kiln_term_id mask);
kiln_term_id kiln_attention_at(kiln_translation *self, int item, const kiln_coordinates *element,
                               kiln_term_id mask);

/* translate.c */

bool kiln_is_own_result(const kiln_translation *self, int item);
/* Stores the term as that element of the item. */
void kiln_store_element(kiln_translation *self, int item, const kiln_coordinates *element,
                        kiln_term_id value);

#endif
