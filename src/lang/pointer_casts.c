/* Accesses through a pointer that has been cast from its argument's type. Its offset counts the
 * narrower of the two types, so a wide one may start at any element. Memory is little-endian. */
#include "lang/builder.h"

static int64_t bytes_of(kiln_dtype dtype) { return (int64_t)kiln_dtype_size(dtype); }

static kiln_dtype word_for(kiln_dtype dtype) {
    return KILN_U8 + __builtin_ctzll(kiln_dtype_size(dtype));
}

static kiln_dtype element_type(const lang_builder *b, const lang_tile *pointer) {
    return pointer->buffer == LANG_NO_BUFFER ? pointer->dtype : b->ir->params[pointer->buffer].type;
}

static int64_t unit_of(const lang_builder *b, const lang_tile *pointer) {
    return kiln_least(bytes_of(pointer->dtype), bytes_of(element_type(b, pointer)));
}

int64_t kiln_lang_pointer_step(const lang_builder *b, const lang_tile *pointer) {
    return bytes_of(pointer->dtype) / unit_of(b, pointer);
}

lang_tile kiln_lang_cast_pointer(lang_builder *b, lang_tile pointer, kiln_dtype dtype) {
    int before = __builtin_ctzll((uint64_t)unit_of(b, &pointer));
    pointer.dtype = dtype;
    int after = __builtin_ctzll((uint64_t)unit_of(b, &pointer));
    pointer.ref = before > after
                      ? kiln_ir_with(b->ir, KILN_OP_MUL, pointer.ref, 1 << (before - after))
                      : kiln_ir_with(b->ir, KILN_OP_SHR, pointer.ref, after - before);
    return pointer;
}

static kiln_ref reinterpreted(kiln_ir *ir, kiln_dtype to, kiln_ref value) {
    kiln_dtype from = kiln_ir_type(ir, value);
    if (from == to) return value;
    if (from == KILN_BOOL) value = kiln_ir_cast(ir, KILN_U8, value);
    value =
        kiln_ir_apply(ir, KILN_OP_BITCAST, to == KILN_BOOL ? KILN_U8 : to, (kiln_ref[3]){value});
    return kiln_ir_cast(ir, to, value);
}

/* Its bits, in an unsigned type that may be wider. */
static kiln_ref bits_in(kiln_ir *ir, kiln_dtype word, kiln_ref value) {
    return kiln_ir_cast(ir, word, reinterpreted(ir, word_for(kiln_ir_type(ir, value)), value));
}

static kiln_ref from_low_bits(kiln_ir *ir, kiln_dtype to, kiln_ref bits) {
    return reinterpreted(ir, to, kiln_ir_cast(ir, word_for(to), bits));
}

/* Where a narrow access lies in the buffer's elements. */
typedef struct part {
    kiln_ref index, shift;
} part;

static part part_at(kiln_ir *ir, kiln_dtype element, const lang_tile *pointer) {
    int64_t count = bytes_of(element) / bytes_of(pointer->dtype);
    kiln_ref place =
        kiln_ir_cast(ir, word_for(element), kiln_ir_with(ir, KILN_OP_AND, pointer->ref, count - 1));
    return (part){kiln_ir_with(ir, KILN_OP_SHR, pointer->ref, __builtin_ctzll((uint64_t)count)),
                  kiln_ir_with(ir, KILN_OP_MUL, place, 8 * bytes_of(pointer->dtype))};
}

kiln_ref kiln_lang_load_through(lang_builder *b, const lang_tile *pointer, kiln_ref mask) {
    kiln_ir *ir = b->ir;
    kiln_ref buffer = ir->params[pointer->buffer].ref;
    kiln_dtype element = element_type(b, pointer), word = word_for(pointer->dtype);
    if (bytes_of(element) == bytes_of(pointer->dtype))
        return reinterpreted(ir, pointer->dtype, kiln_ir_load(ir, buffer, pointer->ref, mask, 0));
    if (bytes_of(element) > bytes_of(pointer->dtype)) {
        part at = part_at(ir, element, pointer);
        kiln_ref whole =
            bits_in(ir, word_for(element), kiln_ir_load(ir, buffer, at.index, mask, 0));
        return from_low_bits(ir, pointer->dtype, kiln_ir_binary(ir, KILN_OP_SHR, whole, at.shift));
    }
    kiln_ref bits = kiln_ir_int(ir, word, 0);
    for (int64_t i = 0; i < kiln_lang_pointer_step(b, pointer); i++) {
        kiln_ref piece =
            kiln_ir_load(ir, buffer, kiln_ir_with(ir, KILN_OP_ADD, pointer->ref, i), mask, 0);
        bits = kiln_ir_binary(
            ir, KILN_OP_OR, bits,
            kiln_ir_with(ir, KILN_OP_SHL, bits_in(ir, word, piece), 8 * i * bytes_of(element)));
    }
    return reinterpreted(ir, pointer->dtype, bits);
}

/* Part of an element is cleared and then set atomically, since other lanes may store its rest. */
void kiln_lang_store_through(lang_builder *b, const lang_tile *pointer, kiln_ref mask,
                             kiln_ref value) {
    kiln_ir *ir = b->ir;
    kiln_ref buffer = ir->params[pointer->buffer].ref;
    kiln_dtype element = element_type(b, pointer), word = word_for(element);
    if (bytes_of(element) == bytes_of(pointer->dtype)) {
        kiln_ir_store(ir, buffer, pointer->ref, mask, reinterpreted(ir, element, value));
    } else if (bytes_of(element) > bytes_of(pointer->dtype)) {
        part at = part_at(ir, element, pointer);
        kiln_ref ones = kiln_ir_const(ir, word, kiln_bits_highest(word_for(pointer->dtype)));
        kiln_ref kept =
            kiln_ir_unary(ir, KILN_OP_NOT, kiln_ir_binary(ir, KILN_OP_SHL, ones, at.shift));
        kiln_ref bits = kiln_ir_binary(ir, KILN_OP_SHL, bits_in(ir, word, value), at.shift);
        kiln_ir_append(
            ir, (kiln_inst){KILN_OP_ATOMIC, word, {buffer, at.index, mask, kept}, KILN_OP_AND});
        kiln_ir_append(
            ir, (kiln_inst){KILN_OP_ATOMIC, word, {buffer, at.index, mask, bits}, KILN_OP_OR});
    } else {
        kiln_ref bits = bits_in(ir, word_for(pointer->dtype), value);
        for (int64_t i = 0; i < kiln_lang_pointer_step(b, pointer); i++)
            kiln_ir_store(
                ir, buffer, kiln_ir_with(ir, KILN_OP_ADD, pointer->ref, i), mask,
                from_low_bits(ir, element,
                              kiln_ir_with(ir, KILN_OP_SHR, bits, 8 * i * bytes_of(element))));
    }
}
