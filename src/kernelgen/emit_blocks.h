/* What the kernel of block products shares with the rounding of its activations. */
#ifndef KILN_KERNELGEN_EMIT_BLOCKS_H
#define KILN_KERNELGEN_EMIT_BLOCKS_H

#include "kernelgen/emitter.h"

enum { QUAD = 4 }; /* codes in a word */

static inline kiln_ref apply(kiln_emitter *e, kiln_op op, kiln_ref a, kiln_ref b, kiln_ref c) {
    return kiln_ir_apply(e->ir, op, KILN_AUTO, (kiln_ref[]){a, b, c});
}

static inline kiln_ref real(kiln_emitter *e, double value) {
    return kiln_ir_const(e->ir, KILN_F32, kiln_bits_from_double(KILN_F32, value));
}

static inline kiln_ref as_i32(kiln_emitter *e, kiln_ref bits) {
    return kiln_ir_apply(e->ir, KILN_OP_BITCAST, KILN_I32, &bits);
}

/* base + lane * factor + offset, for an i32 lane. */
static inline kiln_ref index_at(kiln_emitter *e, kiln_ref base, kiln_ref lane, int64_t factor,
                                int64_t offset) {
    base = kiln_ir_offset(e->ir, base, kiln_ir_with(e->ir, KILN_OP_MUL, lane, factor));
    return kiln_ir_with(e->ir, KILN_OP_ADD, base, offset);
}

static inline bool is_gpu(const kiln_emitter *e) { return kiln_target_is_gpu(e->plan->target); }

static inline int64_t k_size(const kiln_emitter *e) { return kiln_plan_size(e->plan, KILN_ROLE_K); }

/* An axis over `size` weights from `start`, with `unit` of them in each lane. */
static inline kiln_ref k_axis(kiln_emitter *e, kiln_ref start, int64_t size, int64_t unit) {
    if (k_size(e) % size == 0) return kiln_ir_axis(e->ir, size / unit, 0);
    kiln_ref left = kiln_emit_apply(e, KILN_OP_SUB, kiln_emit_int(e, k_size(e)), start);
    return kiln_ir_axis(
        e->ir, size / unit,
        kiln_ir_cast(e->ir, KILN_I32, kiln_ir_with(e->ir, KILN_OP_INDEX_DIV, left, unit)));
}

/* Where one token's rounded activations are: its codes, and a scale and a sum for each group. */
typedef struct rounded {
    kiln_rounding how;
    kiln_ref codes, scales;           /* buffers */
    kiln_ref first_word, first_scale; /* indices */
    bool defers_common;               /* leaves out their common factor, */
    kiln_ref common;                  /* which is this, or 0 if there is none */
} rounded;

/* As a helper kernel has left them. */
rounded kiln_rounded_in_memory(kiln_emitter *e, const kiln_block_product *product);
rounded kiln_round_into_scratch(kiln_emitter *e, kiln_term_id product);
/* Makes now the loads that depend on K, or else all the others, such as a residual's. */
void kiln_load_early(kiln_emitter *e, bool along_k);

#endif
