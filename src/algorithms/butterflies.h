/* Complex arithmetic in the tile IR, and the small transforms that an FFT's stages are made of. */
#ifndef KILN_ALGORITHMS_BUTTERFLIES_H
#define KILN_ALGORITHMS_BUTTERFLIES_H

#include "ir/ir.h"

typedef struct kiln_ir_complex {
    kiln_ref re, im;
} kiln_ir_complex;

/* `op` is add or sub. */
kiln_ir_complex kiln_complex_apply(kiln_ir *ir, kiln_op op, kiln_ir_complex a, kiln_ir_complex b);
kiln_ir_complex kiln_complex_product(kiln_ir *ir, kiln_ir_complex a, kiln_ir_complex b);
/* Replaces up to KILN_LARGEST_RADIX values by their forward transform. */
void kiln_butterfly(kiln_ir *ir, kiln_ir_complex *values, int radix);

#endif
