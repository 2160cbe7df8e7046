/* Windows that slide over an operand, as in a convolution or a pooling. */
#ifndef KILN_KERNELGEN_SLIDES_H
#define KILN_KERNELGEN_SLIDES_H

#include "kernelgen/expression.h"

/* Two variables that a term depends on only through pixel * step + tap * dilation. One is kept and
 * the other reduced: the pixel in a convolution, and the tap in the gradient of its weights. */
typedef struct kiln_slide {
    int pixel, tap;
    int64_t step, dilation;
} kiln_slide;

enum { KILN_MOST_SLIDES = 2 };
/* A CPU slides its windows in registers, and packs none, if each has at most so many elements and
 * makes at most so many outputs. Twice as many will do if they are the lanes of a vector. */
enum { KILN_MOST_STRIP_TAPS = 3072, KILN_MOST_STRIP_OUTPUTS = 8 };

/* The one with the shortest strides first. */
typedef struct kiln_slides {
    kiln_slide items[KILN_MOST_SLIDES];
    int count;
} kiln_slides;

/* Finds those whose windows overlap in `load`. `usage` has the term that it is part of. */
kiln_slides kiln_find_slides(const kiln_expression *expression, const kiln_usage *usage,
                             const kiln_term *load);

/* Measures them again in an expression of other sizes and strides. If one has gone, so do all. */
void kiln_review_slides(const kiln_expression *expression, const kiln_usage *usage,
                        const kiln_term *load, kiln_slides *slides);

/* The positions that it reaches. */
static inline int64_t kiln_slide_length(const kiln_indices *indices, const kiln_slide *slide) {
    return (indices->variables[slide->pixel].size - 1) * slide->step +
           (indices->variables[slide->tap].size - 1) * slide->dilation + 1;
}

#endif
