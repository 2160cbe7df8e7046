/* What sets the GPU languages apart. All else that differs is in their preludes, under the same
 * names. */
#ifndef KILN_CODEGEN_GPU_DIALECT_H
#define KILN_CODEGEN_GPU_DIALECT_H

#include "codegen/gpu/lowering.h"

typedef struct gpu_dialect {
    /* Patterns of a value's type, name and expression: for floats, and for all else. */
    const char *float_declaration, *declaration;
    const char *float_patterns[KILN_OP_COUNT]; /* in place of the usual, in scalars.c */
    const char
        *unknown_zero; /* the bits 0, in a form that the compiler cannot see through, or NULL */
    const char *function_prefix, *f32_suffix; /* around the name of a function of <math.h> */
    bool has_atomic_add;
    /* The arguments by which the prelude's accesses know an element of a buffer. */
    const char *(*address)(gpu_lowering *, kiln_ref buffer, gpu_sum index);
    /* The preludes, and the kernel's function up to its first statement. */
    void (*open_kernel)(gpu_lowering *, const kiln_prototype *, kiln_text *);
} gpu_dialect;

extern const gpu_dialect kiln_gpu_cuda, kiln_gpu_opencl, kiln_gpu_glsl;

/* dialect.c */

/* Finds the features that the kernel needs. Fails if the target lacks one. */
void kiln_gpu_find_needs(gpu_lowering *g);
/* Defines KILN_INT64 and the like, for those that it needs. */
void kiln_gpu_print_needs(const gpu_lowering *g, kiln_text *text);
/* An address as a buffer and a byte offset. */
const char *kiln_gpu_offset_address(gpu_lowering *g, kiln_ref buffer, gpu_sum index);
/* Declares the scalar, address or size of the grid, that is this word of a launch. */
void kiln_gpu_print_scalar(gpu_lowering *g, int word, const char *bits, kiln_text *text);

#endif
