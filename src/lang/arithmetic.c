/* Types, conversions and the operations that work lane by lane. */
#include "lang/builder.h"

static void need_number(lang_builder *b, const lang_token *at, const lang_tile *tile) {
    if (tile->is_pointer)
        LANG_FAIL(b, at, "expected a number, but found %s", kiln_lang_describe(b, tile));
}

static void need_integer(lang_builder *b, const lang_token *at, const lang_tile *tile) {
    if (tile->is_pointer || kiln_dtype_is_float(tile->dtype))
        LANG_FAIL(b, at, "expected an integer, but found %s", kiln_lang_describe(b, tile));
}

static kiln_dtype promoted(kiln_dtype dtype) {
    return kiln_dtype_is_float(dtype) || kiln_dtype_size(dtype) >= 4 ? dtype : KILN_I32;
}

/* C's usual arithmetic conversions. Two different narrow floats meet in float. */
kiln_dtype kiln_lang_common_type(const lang_tile *x, const lang_tile *y) {
    kiln_dtype a = x->is_weak && !y->is_weak ? KILN_F32 : promoted(x->dtype);
    kiln_dtype b = y->is_weak && !x->is_weak ? KILN_F32 : promoted(y->dtype);
    if (a != b && kiln_dtype_is_narrow(a) && kiln_dtype_is_narrow(b)) return KILN_F32;
    if (kiln_dtype_is_float(a) && kiln_dtype_is_float(b))
        return kiln_dtype_size(a) > kiln_dtype_size(b) ? a : b;
    if (kiln_dtype_is_float(a) || kiln_dtype_is_float(b) ||
        kiln_dtype_size(a) == kiln_dtype_size(b))
        return a > b ? a : b;
    return kiln_dtype_size(a) > kiln_dtype_size(b) ? a : b;
}

lang_tile kiln_lang_cast(lang_builder *b, const lang_token *at, lang_tile tile, kiln_dtype dtype) {
    need_number(b, at, &tile);
    tile.ref = kiln_ir_cast(b->ir, dtype, tile.ref);
    tile.dtype = dtype;
    tile.is_weak = false;
    return tile;
}

lang_tile kiln_lang_convert(lang_builder *b, const lang_token *at, lang_tile tile,
                            const lang_tile *target) {
    if (tile.is_pointer != target->is_pointer || (tile.is_pointer && tile.dtype != target->dtype))
        LANG_FAIL(b, at, "expected %s, but found %s", kiln_lang_describe(b, target),
                  kiln_lang_describe(b, &tile));
    kiln_lang_broadcast(b, at, &tile, target);
    return tile.is_pointer ? tile : kiln_lang_cast(b, at, tile, target->dtype);
}

static kiln_dtype operand_type(kiln_op op, kiln_dtype common) {
    bool needs_floats = !(kiln_ops[op].flags & KILN_ON_INTEGERS);
    return needs_floats && !kiln_dtype_is_float(common) ? KILN_F32 : common;
}

lang_tile kiln_lang_unary(lang_builder *b, const lang_token *at, kiln_op op, lang_tile x) {
    if (op == KILN_OP_NOT) need_integer(b, at, &x);
    lang_tile result = kiln_lang_cast(b, at, x, operand_type(op, promoted(x.dtype)));
    if (op != KILN_OP_NOP) result.ref = kiln_ir_unary(b->ir, op, result.ref);
    result.is_weak = x.is_weak;
    return result;
}

static void need_one_buffer(lang_builder *b, const lang_token *at, const lang_tile *x,
                            const lang_tile *y) {
    if (!x->is_pointer || !y->is_pointer || x->buffer != y->buffer || x->dtype != y->dtype)
        LANG_FAIL(b, at, "expected two pointers into the same argument, but found %s and %s",
                  kiln_lang_describe(b, x), kiln_lang_describe(b, y));
}

static lang_tile offset_of(lang_tile pointer) {
    pointer.is_pointer = false;
    pointer.dtype = KILN_I64;
    return pointer;
}

static lang_tile with_offset(const lang_tile *pointer, lang_tile offset) {
    offset.is_pointer = true;
    offset.dtype = pointer->dtype;
    offset.buffer = pointer->buffer;
    return offset;
}

static lang_tile on_pointers(lang_builder *b, const lang_token *at, kiln_op op, lang_tile x,
                             lang_tile y) {
    if (kiln_ops[op].flags & KILN_COMPARES || (op == KILN_OP_SUB && y.is_pointer)) {
        need_one_buffer(b, at, &x, &y);
        lang_tile result = kiln_lang_binary(b, at, op, offset_of(x), offset_of(y));
        if (op == KILN_OP_SUB && kiln_lang_pointer_step(b, &x) > 1)
            result.ref =
                kiln_ir_with(b->ir, KILN_OP_DIV, result.ref, kiln_lang_pointer_step(b, &x));
        return result;
    }
    const lang_tile *pointer = x.is_pointer ? &x : &y, *step = x.is_pointer ? &y : &x;
    if (op != KILN_OP_ADD && op != KILN_OP_SUB) need_number(b, at, pointer);
    need_integer(b, at, step);
    lang_tile distance = kiln_lang_cast(b, at, *step, KILN_I64);
    distance.ref =
        kiln_ir_with(b->ir, KILN_OP_MUL, distance.ref, kiln_lang_pointer_step(b, pointer));
    return with_offset(pointer, kiln_lang_binary(b, at, op, offset_of(*pointer), distance));
}

lang_tile kiln_lang_binary(lang_builder *b, const lang_token *at, kiln_op op, lang_tile x,
                           lang_tile y) {
    if (x.is_pointer || y.is_pointer) return on_pointers(b, at, op, x, y);
    kiln_dtype dtype = operand_type(op, kiln_lang_common_type(&x, &y));
    if (!(kiln_ops[op].flags & KILN_ON_FLOATS)) {
        need_integer(b, at, &x);
        need_integer(b, at, &y);
    }
    if (op == KILN_OP_SHL || op == KILN_OP_SHR) dtype = promoted(x.dtype);
    /* Bools are not promoted to int, so that the passes can split a mask into its conjuncts. */
    if (kiln_ops[op].flags & KILN_ON_BOOLS && x.dtype == KILN_BOOL && y.dtype == KILN_BOOL)
        dtype = KILN_BOOL;
    lang_tile operands[] = {kiln_lang_cast(b, at, x, dtype), kiln_lang_cast(b, at, y, dtype)};
    kiln_lang_align(b, at, operands, 2);
    lang_tile result = operands[0];
    result.ref = kiln_ir_binary(b->ir, op, operands[0].ref, operands[1].ref);
    result.dtype = kiln_ops[op].flags & KILN_COMPARES ? KILN_BOOL : dtype;
    result.is_weak = x.is_weak && y.is_weak && result.dtype == KILN_F64;
    return result;
}

/* Whether the other operand's narrow float holds a constant exactly. Then `mask ? *p : 0` keeps
 * that type, and folds into one masked load. */
static bool fits(const lang_builder *b, const lang_tile *constant, const lang_tile *other) {
    const kiln_inst *inst = &b->ir->insts[constant->ref];
    if (inst->op != KILN_OP_CONST || other->is_weak || kiln_ir_is_const(b->ir, other->ref) ||
        !kiln_dtype_is_narrow(other->dtype))
        return false;
    kiln_bits narrow = kiln_bits_convert(other->dtype, inst->type, inst->imm);
    return kiln_bits_convert(inst->type, other->dtype, narrow) == inst->imm;
}

lang_tile kiln_lang_select(lang_builder *b, const lang_token *at, lang_tile condition, lang_tile x,
                           lang_tile y) {
    if (x.is_pointer || y.is_pointer) {
        need_one_buffer(b, at, &x, &y);
        return with_offset(&x, kiln_lang_select(b, at, condition, offset_of(x), offset_of(y)));
    }
    kiln_dtype dtype = (x.dtype == y.dtype && x.is_weak == y.is_weak) || fits(b, &y, &x) ? x.dtype
                       : fits(b, &x, &y)                                                 ? y.dtype
                                         : kiln_lang_common_type(&x, &y);
    if (x.is_weak && y.is_weak) dtype = KILN_F32;
    lang_tile operands[] = {kiln_lang_cast(b, at, x, dtype), kiln_lang_cast(b, at, y, dtype),
                            kiln_lang_cast(b, at, condition, KILN_BOOL)};
    kiln_lang_align(b, at, operands, 3);
    operands[0].ref = kiln_ir_select(b->ir, operands[2].ref, operands[0].ref, operands[1].ref);
    return operands[0];
}
