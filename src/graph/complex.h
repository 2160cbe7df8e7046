/* Complex tensors. Arithmetic on them is written in real nodes as it is built, between PART nodes
 * that take them apart and a PAIR that joins the result. Only views, writes, transfers and FFTs
 * take them whole. So sharding and kernels know no complex arithmetic, and the pass `lower_complex`
 * leaves only floats. */
#ifndef KILN_GRAPH_COMPLEX_H
#define KILN_GRAPH_COMPLEX_H

#include "graph/compose.h"
#include "graph/tensor.h"

static inline bool kiln_is_complex(const kiln_tensor *x) {
    return x && kiln_dtype_is_complex(x->dtype);
}

static inline kiln_dtype kiln_complex_type(kiln_dtype part) {
    return part == KILN_F64 ? KILN_C128 : KILN_C64;
}

/* Float32 or float64 tensors of one shape. */
typedef struct kiln_parts {
    kiln_tensor *re, *im;
} kiln_parts;

kiln_tensor *kiln_graph_pair(kiln_parts parts);
/* A real tensor is its own real part, and has zeros for the other. */
kiln_tensor *kiln_graph_part(kiln_tensor *z, bool imaginary);

static inline kiln_parts kiln_parts_of(kiln_tensor *z) {
    return (kiln_parts){kiln_graph_part(z, false), kiln_graph_part(z, true)};
}

kiln_tensor *kiln_conjugate(kiln_tensor *z);
/* The square of the absolute value, which is real. */
kiln_tensor *kiln_squared_size(kiln_tensor *z);

/* False if the primitive is to be a node as it stands. */
bool kiln_needs_parts(const kiln_primitive *primitive);
/* The same in real nodes, or NULL with KILN_E_TYPE if it has no meaning for complex numbers. */
kiln_tensor *kiln_in_parts(const kiln_primitive *primitive);
/* Whether a gradient sees such a primitive whole. The formula for its parts may have kinks where
 * the function has none. */
bool kiln_has_own_derivative(const kiln_operation *own);

/* complex_functions.c: an elementwise op that mixes the parts. False if there is no such function.
 */
bool kiln_complex_function(kiln_op op, const kiln_parts *operands, kiln_parts *result);

#endif
