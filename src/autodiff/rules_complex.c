/* The gradients of the nodes that take complex tensors whole. As in PyTorch, the parts of a
 * cotangent are the derivatives by the two parts, so a linear map's rule is its conjugate
 * transpose. */
#include "autodiff/rules.h"

#include "graph/complex.h"
#include "graph/fft.h"

#include <string.h>

kiln_status kiln_pair_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    for (int k = 0; k < 2; k++) KILN_GIVE(y, k, kiln_graph_part(g, k));
    return KILN_OK;
}

kiln_status kiln_complex_part_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    kiln_tensor *zero = kiln_like(g, 0);
    return kiln_accumulate(
        y->inputs[0],
        kiln_graph_pair(*kiln_integers_of(y) ? (kiln_parts){zero, g} : (kiln_parts){g, zero}));
}

/* Scales all but the first and the last term along an axis. */
static kiln_tensor *scaled_between_ends(kiln_tensor *z, int axis, double factor) {
    if (!z) return NULL;
    kiln_parts parts = kiln_parts_of(z);
    kiln_tensor *k = kiln_counted(z, axis);
    kiln_tensor *is_end = kiln_map2(KILN_OP_OR, kiln_map_int(KILN_OP_EQ, k, 0),
                                    kiln_map_int(KILN_OP_EQ, k, z->shape.dims[axis] - 1));
    kiln_tensor *factors = kiln_select(is_end, kiln_like(parts.re, 1), kiln_like(parts.re, factor));
    return kiln_graph_pair(
        (kiln_parts){kiln_times(parts.re, factors), kiln_times(parts.im, factors)});
}

/* An inverse real transform counts each term between the ends twice, for its conjugate. */
kiln_status kiln_fft_gradient(const kiln_adjoint *y, kiln_tensor *g) {
    kiln_fft_node back;
    memcpy(&back, y->entry->attributes, sizeof back);
    back.is_inverse = !back.is_inverse;
    if (back.plan.is_real && back.is_inverse) g = scaled_between_ends(g, (int)back.axis, 0.5);
    g = kiln_graph_fft(g, y->sources[1], &back);
    if (back.plan.is_real && !back.is_inverse) g = scaled_between_ends(g, (int)back.axis, 2);
    return kiln_accumulate(y->inputs[0], g);
}
