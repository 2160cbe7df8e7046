/* A float's key is its magnitude's bits with its sign. All NaNs become one, which frees enough
 * codes to move the other numbers away from 0. The gap holds the zeros, each with its lane and its
 * sign. */
#include "ir/sort_keys.h"

#include <math.h>

enum { GAP = KILN_MOST_KEY_LANES };

static kiln_dtype wide_float(kiln_dtype dtype) { return dtype == KILN_F64 ? KILN_F64 : KILN_F32; }

static kiln_ref bitcast(kiln_ir *ir, kiln_dtype type, kiln_ref value) {
    return kiln_ir_apply(ir, KILN_OP_BITCAST, type, (kiln_ref[3]){value});
}

static kiln_ref bits_of(kiln_ir *ir, kiln_dtype dtype, kiln_ref value) {
    return bitcast(ir, kiln_key_type(dtype), kiln_ir_cast(ir, wide_float(dtype), value));
}

/* 1 if the integer is negative, and else 0. */
static kiln_ref top_bit(kiln_ir *ir, kiln_ref x) {
    return kiln_ir_cast(ir, kiln_ir_type(ir, x), kiln_ir_with(ir, KILN_OP_LT, x, 0));
}

/* An integer's key, or the integer of a key. */
static kiln_ref flipped(kiln_ir *ir, kiln_key_format format, kiln_ref x) {
    kiln_dtype type = kiln_key_type(format.dtype);
    bool is_unsigned = format.dtype == KILN_U32 || format.dtype == KILN_U64;
    return kiln_ir_binary(ir, KILN_OP_XOR, kiln_ir_cast(ir, type, x),
                          kiln_ir_with(ir, KILN_OP_XOR, format.reversal,
                                       is_unsigned ? (int64_t)kiln_bits_lowest(type) : 0));
}

kiln_ref kiln_encode_key(kiln_ir *ir, kiln_key_format format, kiln_ref value, kiln_ref lane) {
    if (!kiln_dtype_is_float(format.dtype)) return flipped(ir, format, value);
    kiln_dtype type = kiln_key_type(format.dtype), wide = wide_float(format.dtype);
    kiln_ref real = kiln_ir_cast(ir, wide, value), zero = kiln_ir_int(ir, type, 0);
    kiln_ref nan = kiln_ir_const(ir, type, kiln_bits_from_double(wide, NAN));
    kiln_ref bits = kiln_ir_select(ir, kiln_ir_binary(ir, KILN_OP_NE, real, real), nan,
                                   bitcast(ir, type, real));
    kiln_ref size = kiln_ir_with(ir, KILN_OP_AND, bits, (int64_t)kiln_bits_highest(type)),
             moved = kiln_ir_with(ir, KILN_OP_ADD, size, GAP);
    kiln_ref is_low =
        kiln_ir_with(ir, KILN_OP_LT, kiln_ir_binary(ir, KILN_OP_XOR, bits, format.reversal), 0);
    if (lane)
        zero = kiln_ir_offset(
            ir, top_bit(ir, bits),
            kiln_ir_with(ir, KILN_OP_SUB, kiln_ir_with(ir, KILN_OP_MUL, lane, 2), GAP));
    return kiln_ir_select(ir, kiln_ir_with(ir, KILN_OP_EQ, size, 0), zero,
                          kiln_ir_select(ir, is_low, kiln_ir_unary(ir, KILN_OP_NEG, moved), moved));
}

kiln_ref kiln_decode_key(kiln_ir *ir, kiln_key_format format, kiln_ref key) {
    if (!kiln_dtype_is_float(format.dtype))
        return kiln_ir_cast(ir, format.dtype, flipped(ir, format, key));
    kiln_dtype type = kiln_key_type(format.dtype);
    kiln_ref size = kiln_ir_with(ir, KILN_OP_SUB, kiln_ir_unary(ir, KILN_OP_ABS, key), GAP);
    kiln_ref sign =
        kiln_ir_with(ir, KILN_OP_AND, kiln_ir_binary(ir, KILN_OP_XOR, key, format.reversal),
                     (int64_t)kiln_bits_lowest(type));
    kiln_ref zero = kiln_ir_with(ir, KILN_OP_SHL, key, 8 * (int64_t)kiln_dtype_size(type) - 1);
    kiln_ref bits = kiln_ir_select(ir, kiln_ir_with(ir, KILN_OP_LE, size, 0), zero,
                                   kiln_ir_binary(ir, KILN_OP_OR, size, sign));
    return kiln_ir_cast(ir, format.dtype, bitcast(ir, wide_float(format.dtype), bits));
}

/* The lowest bit is a float's sign, for the sake of zeros. */
kiln_ref kiln_encode_pair(kiln_ir *ir, kiln_key_format format, kiln_ref value, kiln_ref position) {
    kiln_ref low = kiln_ir_with(ir, KILN_OP_SHL, position, 1);
    if (kiln_dtype_is_float(format.dtype))
        low = kiln_ir_binary(ir, KILN_OP_OR, low, top_bit(ir, bits_of(ir, format.dtype, value)));
    kiln_ref high = kiln_ir_cast(ir, KILN_I64, kiln_encode_key(ir, format, value, 0));
    return kiln_ir_binary(ir, KILN_OP_OR, kiln_ir_with(ir, KILN_OP_SHL, high, 32),
                          kiln_ir_cast(ir, KILN_I64, kiln_ir_cast(ir, KILN_U32, low)));
}

kiln_ref kiln_decode_value(kiln_ir *ir, kiln_key_format format, kiln_ref pair) {
    kiln_ref key = kiln_ir_cast(
        ir, KILN_I32, kiln_ir_with(ir, KILN_OP_SHR, kiln_ir_cast(ir, KILN_U64, pair), 32));
    if (kiln_dtype_is_float(format.dtype))
        key =
            kiln_ir_select(ir, kiln_ir_with(ir, KILN_OP_EQ, key, 0),
                           kiln_ir_with(ir, KILN_OP_AND, kiln_ir_cast(ir, KILN_I32, pair), 1), key);
    return kiln_decode_key(ir, format, key);
}

kiln_ref kiln_decode_position(kiln_ir *ir, kiln_ref pair) {
    return kiln_ir_cast(ir, KILN_I32,
                        kiln_ir_with(ir, KILN_OP_SHR, kiln_ir_cast(ir, KILN_U32, pair), 1));
}
