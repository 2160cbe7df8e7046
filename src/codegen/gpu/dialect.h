/* What differs between CUDA, OpenCL C and GLSL. Each prelude hides the other differences behind the
 * same names. */
#ifndef KILN_CODEGEN_GPU_DIALECT_H
#define KILN_CODEGEN_GPU_DIALECT_H

#include "codegen/gpu/lowering.h"

typedef struct gpu_dialect {
    /* Patterns of a value's type, name and expression: for floats, and for all else. */
    const char *float_declaration, *declaration;
    const char *float_patterns[KILN_OP_COUNT]; /* overriding those of scalars.c */
    const char *opaque_zero;                   /* a 0 that cannot be constant-folded, or NULL */
    const char *function_prefix, *f32_suffix;  /* around the name of a function of <math.h> */
    bool has_atomic_add;
    /* An element's address, as the prelude's loads and stores take it. */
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
/* Declares the scalar, address or grid size that this word of a launch carries. */
void kiln_gpu_print_scalar(gpu_lowering *g, int word, const char *bits, kiln_text *text);

#endif
