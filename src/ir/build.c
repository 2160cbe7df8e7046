/* Builders of expressions and statements. Expressions are simplified as they are built, by rules
 * that hold for every input: none drops a NaN, an infinity or the sign of a zero. */
#include "ir/ir.h"

static kiln_ref append(kiln_ir *ir, kiln_op op, kiln_dtype type, kiln_ref a, kiln_ref b, kiln_ref c,
                       kiln_ref d) {
    return kiln_ir_append(ir, (kiln_inst){.op = op, .type = type, .args = {a, b, c, d}});
}

kiln_ref kiln_ir_const(kiln_ir *ir, kiln_dtype type, kiln_bits bits) {
    return kiln_ir_append(ir, (kiln_inst){.op = KILN_OP_CONST, .type = type, .imm = bits});
}

kiln_ref kiln_ir_int(kiln_ir *ir, kiln_dtype type, int64_t value) {
    return kiln_ir_const(ir, type, kiln_bits_convert(type, KILN_I64, (kiln_bits)value));
}

kiln_ref kiln_ir_program_id(kiln_ir *ir, int grid_axis) {
    return kiln_ir_append(
        ir, (kiln_inst){.op = KILN_OP_PROGRAM_ID, .type = KILN_I32, .imm = (uint64_t)grid_axis});
}

kiln_ref kiln_ir_axis(kiln_ir *ir, int64_t size, kiln_ref bound) {
    if (kiln_ir_is_const(ir, bound) && (int64_t)ir->insts[bound].imm >= size) bound = 0;
    return kiln_ir_append(
        ir,
        (kiln_inst){.op = KILN_OP_AXIS, .type = KILN_I32, .args = {bound}, .imm = (uint64_t)size});
}

static bool is_number(const kiln_ir *ir, kiln_ref ref, int64_t value) {
    const kiln_inst *inst = &ir->insts[ref];
    return inst->op == KILN_OP_CONST &&
           inst->imm == kiln_bits_convert(inst->type, KILN_I64, (kiln_bits)value);
}

/* Whether every value of `from` survives conversion to `to`. */
static bool is_widening(kiln_dtype from, kiln_dtype to) {
    if (from == KILN_BOOL) return true;
    if (kiln_dtype_size(to) <= kiln_dtype_size(from)) return false;
    if (kiln_dtype_is_float(from)) return kiln_dtype_is_float(to);
    return kiln_dtype_is_signed(to) || (kiln_dtype_is_unsigned(to) && kiln_dtype_is_unsigned(from));
}

/* Each rule gives the simpler expression, or 0 if it has none. */
static kiln_ref simplify_conversion(kiln_ir *ir, kiln_op op, kiln_dtype type, kiln_ref value) {
    kiln_inst inner = ir->insts[value];
    if (inner.type == type) return value;
    if (inner.op != op) return 0;
    if (op == KILN_OP_BITCAST || is_widening(kiln_ir_type(ir, inner.args[0]), inner.type))
        return kiln_ir_apply(ir, op, type, inner.args);
    return 0;
}

static kiln_ref simplify_select(kiln_ir *ir, kiln_ref condition, kiln_ref a, kiln_ref b) {
    if (kiln_ir_is_const(ir, condition)) return ir->insts[condition].imm ? a : b;
    if (a == b) return a;
    kiln_inst test = ir->insts[condition], chosen = ir->insts[a];
    if (test.op == KILN_OP_NOT) return kiln_ir_select(ir, test.args[0], b, a);
    if (chosen.op == KILN_OP_LOAD && chosen.args[2] == condition)
        return kiln_ir_load(ir, chosen.args[0], chosen.args[1], condition, b);
    if (chosen.type == KILN_BOOL && is_number(ir, b, 0))
        return kiln_ir_binary(ir, KILN_OP_AND, condition, a);
    return 0;
}

static kiln_ref simplify_difference(kiln_ir *ir, kiln_ref a, kiln_ref b) {
    kiln_inst left = ir->insts[a], right = ir->insts[b];
    if (a == b) return kiln_ir_int(ir, left.type, 0);
    if (right.op == KILN_OP_CONST)
        return kiln_ir_binary(ir, KILN_OP_ADD, a, kiln_ir_unary(ir, KILN_OP_NEG, b));
    for (int k = 0; k < 2 && left.op == KILN_OP_ADD; k++) {
        if (left.args[k] == b) return left.args[1 - k];
        for (int j = 0; j < 2 && right.op == KILN_OP_ADD; j++)
            if (left.args[k] == right.args[j])
                return kiln_ir_binary(ir, KILN_OP_SUB, left.args[1 - k], right.args[1 - j]);
    }
    return 0;
}

/* For integers and bools. A constant operand of an op that commutes is `b`. */
static kiln_ref simplify_exact(kiln_ir *ir, kiln_op op, kiln_ref a, kiln_ref b) {
    kiln_inst left = ir->insts[a];
    bool zero = is_number(ir, b, 0), one = is_number(ir, b, 1), all_bits = is_number(ir, b, -1);
    if (op == left.op && (op == KILN_OP_ADD || op == KILN_OP_MUL) && kiln_ir_is_const(ir, b) &&
        kiln_ir_is_const(ir, left.args[1]))
        return kiln_ir_binary(ir, op, left.args[0], kiln_ir_binary(ir, op, left.args[1], b));
    switch (op) {
    case KILN_OP_ADD:
    case KILN_OP_XOR:
    case KILN_OP_SHL:
    case KILN_OP_SHR: return zero ? a : 0;
    case KILN_OP_SUB: return simplify_difference(ir, a, b);
    case KILN_OP_MUL: return zero ? b : one ? a : 0;
    case KILN_OP_DIV:
    case KILN_OP_INDEX_DIV: return one ? a : 0;
    case KILN_OP_REM:
    case KILN_OP_INDEX_MOD: return one ? kiln_ir_int(ir, left.type, 0) : 0;
    case KILN_OP_AND: return zero ? b : all_bits || a == b ? a : 0;
    case KILN_OP_OR: return all_bits ? b : zero || a == b ? a : 0;
    case KILN_OP_MAX:
    case KILN_OP_MIN: return a == b ? a : 0;
    default: return 0;
    }
}

static kiln_ref simplify(kiln_ir *ir, kiln_op op, kiln_dtype type, const kiln_ref *args) {
    kiln_inst first = ir->insts[args[0]];
    if (op == KILN_OP_CAST || op == KILN_OP_BITCAST)
        return simplify_conversion(ir, op, type, args[0]);
    if (op == KILN_OP_SELECT) return simplify_select(ir, args[0], args[1], args[2]);
    if (op == KILN_OP_NOT || op == KILN_OP_NEG) return first.op == op ? first.args[0] : 0;
    if (kiln_ops[op].arity != 2) return 0;
    if (!kiln_dtype_is_float(first.type)) return simplify_exact(ir, op, args[0], args[1]);
    return (op == KILN_OP_MUL || op == KILN_OP_DIV) && is_number(ir, args[1], 1) ? args[0] : 0;
}

/* The logical op that an arithmetic op means on bools, or a nop. */
static kiln_op logic_for(kiln_op op) {
    if (op == KILN_OP_ADD || op == KILN_OP_MAX) return KILN_OP_OR;
    if (op == KILN_OP_MUL || op == KILN_OP_MIN) return KILN_OP_AND;
    return op == KILN_OP_NE ? KILN_OP_XOR : KILN_OP_NOP;
}

static kiln_ref apply_in_wider_type(kiln_ir *ir, kiln_op op, kiln_dtype type, kiln_dtype wider,
                                    const kiln_ref *operands) {
    kiln_ref widened[3] = {0};
    for (int k = 0; k < kiln_ops[op].arity; k++) widened[k] = kiln_ir_cast(ir, wider, operands[k]);
    return kiln_ir_cast(ir, type, kiln_ir_apply(ir, op, wider, widened));
}

kiln_ref kiln_ir_apply(kiln_ir *ir, kiln_op op, kiln_dtype type, const kiln_ref *operands) {
    if (ir->status != KILN_OK) return 0;
    const kiln_op_info *info = &kiln_ops[op];
    kiln_ref args[3] = {0};
    kiln_bits values[3] = {0};
    bool all_constant = true;
    for (int k = 0; k < info->arity; k++) {
        args[k] = operands[k];
        values[k] = ir->insts[args[k]].imm;
        all_constant &= kiln_ir_is_const(ir, args[k]);
    }
    kiln_dtype from = kiln_ir_type(ir, args[info->arity - 1]);
    if (op != KILN_OP_CAST && op != KILN_OP_BITCAST)
        type = info->flags & KILN_COMPARES ? KILN_BOOL : from;

    if (kiln_dtype_is_narrow(from) && !(info->flags & KILN_ON_NARROW))
        return apply_in_wider_type(ir, op, type, KILN_F32, args);
    if (from == KILN_BOOL && !(info->flags & KILN_ON_BOOLS))
        return logic_for(op) ? kiln_ir_apply(ir, logic_for(op), type, args)
                             : apply_in_wider_type(ir, op, type, KILN_I32, args);
    if (all_constant) return kiln_ir_const(ir, type, kiln_op_apply(op, type, from, values));

    /* Commutative operands get a canonical order, constants last, so that hash-consing finds equal
     * expressions. */
    if (info->flags & KILN_COMMUTES &&
        (kiln_ir_is_const(ir, args[0]) || (!kiln_ir_is_const(ir, args[1]) && args[0] > args[1]))) {
        kiln_ref first = args[0];
        args[0] = args[1];
        args[1] = first;
    }
    kiln_ref simpler = simplify(ir, op, type, args);
    return simpler ? simpler : append(ir, op, type, args[0], args[1], args[2], 0);
}

kiln_ref kiln_ir_cast(kiln_ir *ir, kiln_dtype type, kiln_ref value) {
    return kiln_ir_apply(ir, KILN_OP_CAST, type, (kiln_ref[3]){value});
}

kiln_ref kiln_ir_unary(kiln_ir *ir, kiln_op op, kiln_ref value) {
    return kiln_ir_apply(ir, op, KILN_AUTO, (kiln_ref[3]){value});
}

kiln_ref kiln_ir_binary(kiln_ir *ir, kiln_op op, kiln_ref a, kiln_ref b) {
    return kiln_ir_apply(ir, op, KILN_AUTO, (kiln_ref[3]){a, b});
}

kiln_ref kiln_ir_select(kiln_ir *ir, kiln_ref condition, kiln_ref a, kiln_ref b) {
    return kiln_ir_apply(ir, KILN_OP_SELECT, KILN_AUTO, (kiln_ref[3]){condition, a, b});
}

kiln_ref kiln_ir_load(kiln_ir *ir, kiln_ref buffer, kiln_ref index, kiln_ref mask, kiln_ref fill) {
    if (ir->status != KILN_OK) return 0;
    kiln_param param = kiln_ir_param(ir, buffer);
    if (!mask) mask = kiln_ir_const(ir, KILN_BOOL, true);
    if (!fill || is_number(ir, mask, 1)) fill = kiln_ir_const(ir, param.type, 0);
    if (is_number(ir, mask, 0)) return fill;
    return append(ir, param.written ? KILN_OP_FETCH : KILN_OP_LOAD, param.type, buffer, index, mask,
                  fill);
}

kiln_ref kiln_ir_reindex(kiln_ir *ir, kiln_ref value, kiln_ref axis, kiln_ref lane) {
    if (lane == axis || !(kiln_ir_axes(ir, value) & kiln_ir_axes(ir, axis))) return value;
    if (value == axis) return lane;
    kiln_inst inner = ir->insts[value];
    if (inner.op == KILN_OP_REINDEX && inner.args[2] == axis &&
        !(kiln_ir_axes(ir, inner.args[0]) & kiln_ir_axes(ir, axis)))
        return kiln_ir_reindex(ir, inner.args[0], inner.args[1], lane);
    return append(ir, KILN_OP_REINDEX, inner.type, value, axis, lane, 0);
}

kiln_ref kiln_ir_rebuild(kiln_ir *ir, kiln_inst inst) {
    const kiln_ref *args = inst.args;
    int line = ir->line;
    if (inst.line) ir->line = inst.line;
    kiln_ref rebuilt;
    if (kiln_ops[inst.op].flags & KILN_LANEWISE)
        rebuilt = kiln_ir_apply(ir, inst.op, inst.type, args);
    else if (inst.op == KILN_OP_LOAD)
        rebuilt = kiln_ir_load(ir, args[0], args[1], args[2], args[3]);
    else if (inst.op == KILN_OP_REINDEX)
        rebuilt = kiln_ir_reindex(ir, args[0], args[1], args[2]);
    else if (inst.op == KILN_OP_AXIS)
        rebuilt = kiln_ir_axis(ir, (int64_t)inst.imm, args[0]);
    else
        rebuilt = kiln_ir_append(ir, inst);
    ir->line = line;
    return rebuilt;
}

/* A statement on a variable or a buffer has that one's type. */
static kiln_ref statement(kiln_ir *ir, kiln_inst inst) {
    inst.type = kiln_ir_type(ir, inst.args[0]);
    return kiln_ir_append(ir, inst);
}

kiln_ref kiln_ir_var(kiln_ir *ir, kiln_axis_set axes, kiln_ref initial) {
    return statement(ir, (kiln_inst){.op = KILN_OP_VAR, .args = {initial}, .imm = axes});
}

kiln_ref kiln_ir_read(kiln_ir *ir, kiln_ref var) {
    return statement(ir, (kiln_inst){.op = KILN_OP_READ, .args = {var}});
}

void kiln_ir_write(kiln_ir *ir, kiln_ref var, kiln_ref value) {
    statement(ir, (kiln_inst){.op = KILN_OP_WRITE, .args = {var, value}});
}

void kiln_ir_reduce(kiln_ir *ir, kiln_op op, kiln_ref var, kiln_ref value, kiln_ref axis) {
    statement(ir, (kiln_inst){.op = KILN_OP_REDUCE, .args = {var, value, axis}, .imm = op});
}

kiln_ref kiln_ir_scan(kiln_ir *ir, kiln_op op, kiln_ref var, kiln_ref value, kiln_ref axis) {
    return statement(ir, (kiln_inst){.op = KILN_OP_SCAN, .args = {var, value, axis}, .imm = op});
}

void kiln_ir_dot(kiln_ir *ir, kiln_ref var, kiln_ref a, kiln_ref b, kiln_ref axis, int precision) {
    statement(
        ir, (kiln_inst){.op = KILN_OP_DOT, .args = {var, a, b, axis}, .imm = (uint64_t)precision});
}

kiln_ref kiln_ir_sort(kiln_ir *ir, kiln_ref keys, kiln_ref axis, kiln_ref split) {
    return statement(ir, (kiln_inst){.op = KILN_OP_SORT, .args = {keys, axis, split}});
}

void kiln_ir_store(kiln_ir *ir, kiln_ref buffer, kiln_ref index, kiln_ref mask, kiln_ref value) {
    if (!mask) mask = kiln_ir_const(ir, KILN_BOOL, true);
    statement(ir, (kiln_inst){.op = KILN_OP_STORE, .args = {buffer, index, mask, value}});
}

kiln_ref kiln_ir_tally(kiln_ir *ir, kiln_ref scratch, kiln_ref index, kiln_ref mask) {
    if (!mask) mask = kiln_ir_const(ir, KILN_BOOL, true);
    kiln_ref one = kiln_ir_int(ir, KILN_I32, 1);
    return statement(
        ir,
        (kiln_inst){.op = KILN_OP_ATOMIC, .args = {scratch, index, mask, one}, .imm = KILN_OP_ADD});
}

kiln_ref kiln_ir_loop(kiln_ir *ir, kiln_ref count) {
    return append(ir, KILN_OP_LOOP, count ? kiln_ir_type(ir, count) : KILN_I32, count, 0, 0, 0);
}

void kiln_ir_end(kiln_ir *ir) { kiln_ir_append(ir, (kiln_inst){.op = KILN_OP_END}); }
