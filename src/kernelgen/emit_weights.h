/* The IR that decodes quantised weights, from the form that graph/encoding.h describes. */
#ifndef KILN_KERNELGEN_EMIT_WEIGHTS_H
#define KILN_KERNELGEN_EMIT_WEIGHTS_H

#include "kernelgen/emitter.h"

/* The value of a DEQUANTIZE term. */
kiln_ref kiln_emit_weight(kiln_emitter *e, const kiln_term *term);

#endif
