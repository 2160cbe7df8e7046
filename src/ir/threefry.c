/* Random bits from Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, SC 2011). It needs
 * only 32-bit adds, shifts and xors, which every vector unit and GPU has. */
#include "ir/threefry.h"

static void split_words(kiln_ir *ir, kiln_ref value, kiln_ref words[2]) {
    bool wide = kiln_dtype_size(kiln_ir_type(ir, value)) == sizeof(uint64_t);
    words[0] = kiln_ir_cast(ir, KILN_U32, value);
    words[1] = wide ? kiln_ir_cast(ir, KILN_U32, kiln_ir_with(ir, KILN_OP_SHR, value, 32))
                    : kiln_ir_int(ir, KILN_U32, 0);
}

kiln_ref kiln_threefry(kiln_ir *ir, kiln_dtype dtype, kiln_ref key, kiln_ref position) {
    enum { ROUNDS = 20, KEY_PARITY = 0x1bd11bda };
    static const int rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
    kiln_ref keys[3], x[2];
    split_words(ir, key, keys);
    split_words(ir, position, x);
    keys[2] = kiln_ir_with(ir, KILN_OP_XOR, kiln_ir_binary(ir, KILN_OP_XOR, keys[0], keys[1]),
                           KEY_PARITY);

    for (int round = 0;; round++) {
        if (round % 4 == 0) {
            int n = round / 4;
            x[0] = kiln_ir_binary(ir, KILN_OP_ADD, x[0], keys[n % 3]);
            x[1] = kiln_ir_binary(ir, KILN_OP_ADD, x[1],
                                  kiln_ir_with(ir, KILN_OP_ADD, keys[(n + 1) % 3], n));
        }
        if (round == ROUNDS) break;
        x[0] = kiln_ir_binary(ir, KILN_OP_ADD, x[0], x[1]);
        kiln_ref up = kiln_ir_with(ir, KILN_OP_SHL, x[1], rotations[round % 8]);
        kiln_ref down = kiln_ir_with(ir, KILN_OP_SHR, x[1], 32 - rotations[round % 8]);
        x[1] = kiln_ir_binary(ir, KILN_OP_XOR, kiln_ir_binary(ir, KILN_OP_OR, up, down), x[0]);
    }
    if (dtype == KILN_U32) return x[0];
    kiln_ref high = kiln_ir_with(ir, KILN_OP_SHL, kiln_ir_cast(ir, KILN_U64, x[1]), 32);
    return kiln_ir_binary(ir, KILN_OP_OR, high, kiln_ir_cast(ir, KILN_U64, x[0]));
}
