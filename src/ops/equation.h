/* An einsum equation, parsed and checked against its operands. */
#ifndef KILN_OPS_EQUATION_H
#define KILN_OPS_EQUATION_H

#include "ops/checks.h"

/* Labels number A to Z, a to z, and then the axes under an ellipsis, from the last one back. */
enum { KILN_LETTER_COUNT = 52, KILN_LABEL_COUNT = KILN_LETTER_COUNT + KILN_MAX_RANK };

/* A label for each axis of a tensor. */
typedef struct kiln_term {
    kiln_tensor *tensor;
    int rank;
    uint8_t labels[KILN_MAX_RANK];
} kiln_term;

typedef struct kiln_equation {
    const char *text;
    kiln_term *terms; /* the caller's, with their tensors filled in */
    size_t count;
    kiln_term output;
    int64_t sizes[KILN_LABEL_COUNT]; /* after broadcasting */
} kiln_equation;

/* Works out the labels and the sizes from the text and the tensors. */
kiln_status kiln_equation_parse(kiln_equation *equation);

#endif
