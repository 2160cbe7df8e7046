/* Recognises masks such as `first + lane < end`, which keep a prefix of the lanes. */
#include "passes/address.h"

enum { MOST_LEVELS = 8 }; /* of a sum that are looked into */

/* Whether `index` is linear in each unknown of the polynomial `value`, with a stride other than 0.
 */
static bool moves_with(kiln_ir *ir, kiln_ref index, kiln_ref value, int depth) {
    kiln_inst inst = ir->insts[value];
    if (inst.op == KILN_OP_CONST) return true;
    if (depth && inst.op == KILN_OP_CAST && kiln_ir_type(ir, inst.args[0]) == KILN_I32)
        return moves_with(ir, index, inst.args[0], depth - 1);
    if (depth && inst.op >= KILN_OP_ADD && inst.op <= KILN_OP_MUL)
        return moves_with(ir, index, inst.args[0], depth - 1) &&
               moves_with(ir, index, inst.args[1], depth - 1);
    kiln_ref stride = kiln_stride_along(ir, index, value);
    return stride && stride != kiln_ir_int(ir, kiln_ir_type(ir, stride), 0);
}

static kiln_ref at_first_lane(kiln_ir *ir, kiln_ref value, kiln_ref axis) {
    return kiln_substitute(ir, value, axis, kiln_ir_int(ir, KILN_I32, 0));
}

/* Whether `first + lane` or `first - lane` cannot wrap around. That holds if `first` is a small
 * constant, or an int that is aligned to the tile. It is assumed if the access's address moves with
 * `first`, since a lane that wraps would then be out of bounds. */
static bool never_wraps(kiln_ir *ir, kiln_ref lanes, kiln_ref axis, kiln_ref index) {
    kiln_ref first = at_first_lane(ir, lanes, axis);
    if (kiln_ir_is_const(ir, first))
        return ir->insts[first].imm + KILN_UNBOUNDED < 2u * KILN_UNBOUNDED;
    bool counts_up = kiln_stride_along(ir, lanes, axis) == kiln_ir_int(ir, KILN_I32, 1);
    return (counts_up &&
            kiln_facts_along(ir, first, 0).multiple_of >= (int64_t)ir->insts[axis].imm) ||
           moves_with(ir, index, first, MOST_LEVELS);
}

/* The same for an expression and for each value that it converts, as in `(long)(first + lane)`. */
static bool no_part_wraps(kiln_ir *ir, kiln_ref lanes, kiln_ref axis, kiln_ref index) {
    kiln_ref_set parts;
    kiln_find_subexpressions(ir, lanes, &parts);
    for (kiln_ref i = axis; i <= lanes; i++) {
        kiln_inst inst = ir->insts[i];
        if (kiln_ref_set_has(&parts, i) && inst.op == KILN_OP_CAST && inst.axes &&
            !never_wraps(ir, inst.args[0], axis, index))
            return false;
    }
    return never_wraps(ir, lanes, axis, index);
}

kiln_ref kiln_ir_clamp(kiln_ir *ir, kiln_ref value, int64_t low, int64_t high) {
    value = kiln_ir_binary(ir, KILN_OP_MAX, value, kiln_ir_int(ir, KILN_I64, low));
    return kiln_ir_binary(ir, KILN_OP_MIN, value, kiln_ir_int(ir, KILN_I64, high));
}

kiln_ref kiln_lane_limit(kiln_ir *ir, kiln_ref condition, kiln_ref axis, kiln_ref index) {
    kiln_inst test = ir->insts[condition];
    kiln_dtype type = kiln_ir_type(ir, test.args[0]);
    if ((test.op != KILN_OP_LT && test.op != KILN_OP_LE) || test.axes != kiln_ir_axes(ir, axis) ||
        (type != KILN_I32 && type != KILN_I64))
        return 0;
    /* Either `first + lane < end`, or `end < first - lane`. */
    bool counts_up = kiln_ir_axes(ir, test.args[0]);
    kiln_ref lanes = test.args[!counts_up], end = test.args[counts_up];
    if (kiln_ir_axes(ir, end) ||
        kiln_stride_along(ir, lanes, axis) != kiln_ir_int(ir, type, counts_up ? 1 : -1) ||
        kiln_varies_unsigned(ir, lanes, axis) || !no_part_wraps(ir, lanes, axis, index))
        return 0;

    kiln_ref first = kiln_ir_cast(ir, KILN_I64, at_first_lane(ir, lanes, axis));
    end = kiln_ir_cast(ir, KILN_I64, end);
    if (test.op == KILN_OP_LT && counts_up && first == kiln_ir_int(ir, KILN_I64, 0)) return end;
    const int64_t beyond_any_index = (int64_t)1 << 62;
    if (type == KILN_I64) end = kiln_ir_clamp(ir, end, -beyond_any_index, beyond_any_index);
    kiln_ref distance =
        kiln_ir_binary(ir, KILN_OP_SUB, counts_up ? end : first, counts_up ? first : end);
    return kiln_ir_binary(ir, KILN_OP_ADD, distance,
                          kiln_ir_int(ir, KILN_I64, test.op == KILN_OP_LE));
}
