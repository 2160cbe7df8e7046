/* Rounding the activations of a block product to int8, in a helper kernel or in its own. */
#include "kernelgen/emit_blocks.h"

static void move_along_k(kiln_emitter *e, kiln_counting to) {
    e->counts[KILN_ROLE_K] = to;
    kiln_emit_forget(e, e->expression->reduced);
}

static kiln_ref reduced(kiln_emitter *e, kiln_op op, kiln_ref value, kiln_ref axis) {
    kiln_ir *ir = e->ir;
    if (!axis) return value;
    kiln_dtype type = kiln_ir_type(ir, value);
    kiln_ref total = kiln_ir_var(ir, kiln_ir_axes(ir, value) & ~kiln_ir_axes(ir, axis),
                                 kiln_ir_const(ir, type, kiln_op_identity(op, type)));
    kiln_ir_reduce(ir, op, total, value, axis);
    return kiln_ir_read(ir, total);
}

kiln_ref kiln_emit_prologue(kiln_emitter *e, const kiln_term *reduction) {
    kiln_counting before = e->counts[KILN_ROLE_K];
    kiln_ref k = kiln_ir_axis(e->ir, k_size(e), 0);
    move_along_k(e, (kiln_counting){kiln_emit_int(e, 0), k, k_size(e)});
    kiln_ref value = reduced(e, reduction->op, kiln_emit_term(e, reduction->args[0]), k);
    move_along_k(e, before);
    return value;
}

/* Whether it is the same all along K, and waits for a prologue, as the factor of a norm does. */
static bool is_common(const kiln_emitter *e, kiln_term_id id) {
    return !(e->expression->terms[id].variables & e->expression->reduced) &&
           e->plan->usage.terms[id] > 1;
}

/* The product of a term's common factors, or of its others. 0 if it has none. */
static kiln_ref factors_of(kiln_emitter *e, kiln_term_id id, bool common) {
    const kiln_term *term = &e->expression->terms[id];
    bool is_product =
        term->kind == KILN_TERM_APPLY && !is_common(e, id) &&
        (term->op == KILN_OP_MUL || (term->op == KILN_OP_DIV && is_common(e, term->args[1])));
    if (!is_product) return is_common(e, id) == common ? kiln_emit_term(e, id) : 0;
    kiln_ref a = factors_of(e, term->args[0], common), b = factors_of(e, term->args[1], common);
    if (!b || (!a && term->op == KILN_OP_MUL)) return a ? a : b;
    return kiln_emit_apply(e, term->op, a ? a : real(e, 1), b);
}

/* A CPU stores vectors of bytes. A GPU's thread makes whole words. */
static int codes_per_element(const kiln_emitter *e, const rounded *to) {
    return (int)kiln_dtype_size(kiln_ir_type(e->ir, to->codes));
}

void kiln_load_early(kiln_emitter *e, bool along_k) {
    const kiln_expression *expression = e->expression;
    for (kiln_term_id id = 1; id < (kiln_term_id)expression->term_count; id++) {
        const kiln_term *term = &expression->terms[id];
        if (e->plan->usage.terms[id] != 1 || term->kind != KILN_TERM_LOAD ||
            !(term->variables & expression->reduced) == along_k)
            continue;
        kiln_ref value = kiln_emit_term(e, id);
        e->terms[id] = kiln_ir_read(e->ir, kiln_ir_var(e->ir, kiln_ir_axes(e->ir, value), value));
    }
}

/* Of a normal number below 2^125. Negating the exponent is right to 3 bits, and each of Newton's
 * steps doubles those. A GPU's exact division has a branch, which keeps lanes from overlapping. */
static kiln_ref reciprocal(kiln_emitter *e, kiln_ref x) {
    enum { FIRST_GUESS = 0x7ef311c7, STEPS = 3 };
    kiln_ir *ir = e->ir;
    kiln_ref y =
        kiln_emit_apply(e, KILN_OP_SUB, kiln_ir_int(ir, KILN_I32, FIRST_GUESS), as_i32(e, x));
    y = kiln_ir_apply(ir, KILN_OP_BITCAST, KILN_F32, &y);
    for (int step = 0; step < STEPS; step++)
        y = apply(e, KILN_OP_FMA, y,
                  apply(e, KILN_OP_FMA, kiln_ir_unary(ir, KILN_OP_NEG, x), y, real(e, 1)), y);
    return y;
}

/* Or a tiny number, if that is more. Magnitudes are in the order of their bits, with NaN last, and
 * a maximum of integers is one instruction on every device. */
static kiln_ref largest_magnitude(kiln_emitter *e, kiln_ref value, kiln_ref bytes, kiln_ref lanes) {
    kiln_ref bits = kiln_ir_with(e->ir, KILN_OP_AND, as_i32(e, value), INT32_MAX);
    bits = reduced(e, KILN_OP_MAX, reduced(e, KILN_OP_MAX, bits, bytes), lanes);
    bits = kiln_emit_apply(e, KILN_OP_MAX, bits, as_i32(e, real(e, 1e-35)));
    return kiln_ir_apply(e->ir, KILN_OP_BITCAST, KILN_F32, &bits);
}

/* Adding 1.5 * 2^23 rounds to an integer, which is then the low bits of the sum. */
static void round_activations(kiln_emitter *e, const rounded *to, kiln_ref start, int64_t size) {
    enum { MAGIC_BITS = 0x4b400000, LARGEST_CODE = 127, SIGN = 0x80 };
    kiln_ir *ir = e->ir;
    int group = to->how.group, each = codes_per_element(e, to);
    kiln_ref groups = k_axis(e, start, size, group), lanes = kiln_ir_axis(ir, group / each, 0);
    kiln_ref bytes = each > 1 ? kiln_ir_axis(ir, each, 0) : 0;
    kiln_ref element =
        kiln_emit_apply(e, KILN_OP_ADD, kiln_ir_with(ir, KILN_OP_MUL, groups, group / each), lanes);
    move_along_k(e, (kiln_counting){start, bytes ? index_at(e, bytes, element, each, 0) : element});
    if (to->defers_common) kiln_load_early(e, true);
    kiln_ref value = to->defers_common ? factors_of(e, to->how.activations, false)
                                       : kiln_emit_term(e, to->how.activations);
    kiln_ref scale = largest_magnitude(e, value, bytes, lanes);
    scale = kiln_emit_apply(e, KILN_OP_MUL, scale, real(e, 1.0 / LARGEST_CODE));
    kiln_ref code = as_i32(e, apply(e, KILN_OP_FMA, value, reciprocal(e, scale),
                                    kiln_ir_const(ir, KILN_F32, MAGIC_BITS + (bytes ? SIGN : 0))));
    code = kiln_ir_with(ir, KILN_OP_SUB, code, MAGIC_BITS);
    kiln_ref word = kiln_ir_cast(ir, kiln_ir_type(ir, to->codes), code), sum = code;
    if (bytes) { /* which are positive until they are joined, so that none borrows from the next */
        kiln_ref shift = kiln_ir_cast(ir, KILN_U32, kiln_ir_with(ir, KILN_OP_MUL, bytes, 8));
        word = reduced(e, KILN_OP_ADD, kiln_emit_apply(e, KILN_OP_SHL, word, shift), bytes);
        word = kiln_ir_with(ir, KILN_OP_XOR, word, SIGN * 0x01010101u);
        sum = as_i32(e, apply(e, KILN_OP_DOT4, kiln_ir_int(ir, KILN_U32, 0x01010101), word,
                              kiln_ir_int(ir, KILN_U32, 0)));
    }
    sum = kiln_ir_with(ir, KILN_OP_MUL, reduced(e, KILN_OP_ADD, sum, lanes), to->how.sum_factor);
    kiln_ref first =
        kiln_emit_apply(e, KILN_OP_ADD, kiln_ir_with(ir, KILN_OP_MUL, to->first_word, QUAD / each),
                        kiln_ir_with(ir, KILN_OP_INDEX_DIV, start, each));
    kiln_ir_store(ir, to->codes, index_at(e, first, element, 1, 0), 0, word);
    first = kiln_emit_apply(
        e, KILN_OP_ADD, to->first_scale,
        kiln_ir_with(ir, KILN_OP_MUL, kiln_ir_with(ir, KILN_OP_INDEX_DIV, start, group), 2));
    kiln_ir_store(ir, to->scales, index_at(e, first, groups, 2, 0), 0, scale);
    kiln_ir_store(ir, to->scales, index_at(e, first, groups, 2, 1), 0,
                  kiln_emit_apply(e, KILN_OP_MUL, scale, kiln_ir_cast(ir, KILN_F32, sum)));
}

rounded kiln_rounded_in_memory(kiln_emitter *e, const kiln_block_product *product) {
    rounded x = {kiln_rounding_for(e->expression, product->term),
                 kiln_emit_buffer(e, product->codes), kiln_emit_buffer(e, product->scales)};
    kiln_ref token = kiln_emit_index(e, product->token);
    x.first_word = kiln_ir_with(e->ir, KILN_OP_MUL, token, product->code_words);
    x.first_scale = kiln_ir_with(e->ir, KILN_OP_MUL, token, product->scale_words);
    return x;
}

void kiln_emit_rounding(kiln_emitter *e) {
    kiln_ref tile = kiln_emit_grid_axis(e, 0, kiln_emit_tile_count(e, KILN_ROLE_K));
    e->ir->hints[KILN_HINT_DISJOINT_STORES] = true;
    kiln_emit_open_outer(e);
    rounded to = kiln_rounded_in_memory(e, e->plan->products);
    round_activations(e, &to,
                      e->grid[0] > 1 ? kiln_ir_with(e->ir, KILN_OP_MUL, tile, e->tiling->k)
                                     : kiln_emit_int(e, 0),
                      e->tiling->k);
}

/* The codes do not depend on a common factor, so they need not wait for it. */
rounded kiln_round_into_scratch(kiln_emitter *e, kiln_term_id product) {
    rounded x = {kiln_rounding_for(e->expression, product), .first_word = kiln_emit_int(e, 0),
                 kiln_emit_int(e, 0)};
    x.defers_common = !is_common(e, x.how.activations);
    x.codes = kiln_ir_scratch(e->ir, KILN_U32, k_size(e) / QUAD);
    x.scales = kiln_ir_scratch(e->ir, KILN_F32, 2 * k_size(e) / x.how.group);
    round_activations(e, &x, kiln_emit_int(e, 0), k_size(e));
    if (x.defers_common) x.common = factors_of(e, x.how.activations, true);
    return x;
}
