/* How many lanes a kernel's vectors have: as many of its widest elements as fill a register. */
#include "codegen/cpu/lowering.h"

#include "passes/address.h"

enum { SHORTEST_NARROW_AXIS = 64 };

/* The small tiles beside a large one, such as the results of a reduction, take little of the time.
 */
static bool has_wide_data(const cpu_lowering *c, int64_t largest) {
    for (kiln_ref ref = 1; ref < c->ir->count; ref++) {
        const kiln_inst *inst = &c->ir->insts[ref];
        bool is_data = inst->type == KILN_F64 || inst->op == KILN_OP_LOAD ||
                       kiln_ops[inst->op].flags & KILN_STATEMENT;
        if (is_data && inst->axes && kiln_dtype_size(inst->type) == 8 &&
            kiln_cpu_lanes_of(c, inst->axes) * 16 > largest)
            return true;
    }
    return false;
}

static bool is_plain_access(const cpu_lowering *c, const kiln_inst *inst, int axis) {
    int64_t first = kiln_sample_index(c->ir, inst->args[1], axis, 0);
    int64_t last = kiln_cpu_size(c, axis) - 1;
    int64_t step = kiln_sample_index(c->ir, inst->args[1], axis, 1) - first;
    return (step == 1 || (step == -1 && inst->op == KILN_OP_LOAD)) &&
           kiln_sample_index(c->ir, inst->args[1], axis, last) == first + step * last;
}

/* The widest element that varies along the axis, if all its accesses are consecutive. Their indices
 * do not count, since those are never vectors. */
static int widest_along(const cpu_lowering *c, int axis) {
    kiln_ref_set used = {0};
    int widest = 1;
    for (kiln_ref ref = c->ir->count; ref-- > 1;) {
        const kiln_inst *inst = &c->ir->insts[ref];
        kiln_op op = inst->op;
        bool is_access = op == KILN_OP_LOAD || op == KILN_OP_FETCH || op == KILN_OP_STORE;
        if (!(inst->axes & kiln_cpu_bit(axis)) ||
            !(kiln_ops[op].flags & KILN_STATEMENT || kiln_ref_set_has(&used, ref)))
            continue;
        if (is_access ? !is_plain_access(c, inst, axis)
                      : !(kiln_ops[op].flags & KILN_LANEWISE) &&
                            (op < KILN_OP_VAR || op > KILN_OP_REDUCE))
            return 4;
        widest = (int)kiln_most(widest, (int64_t)kiln_dtype_size(inst->type));
        for (int k = is_access ? 2 : 0; k < kiln_ops[op].arity - (op == KILN_OP_REDUCE); k++)
            used.words[inst->args[k] / 64] |= (uint64_t)1 << inst->args[k] % 64;
    }
    return widest;
}

int kiln_cpu_word_bytes(const cpu_lowering *c) {
    const kiln_ir *ir = c->ir;
    kiln_axis_set largest = 0;
    bool may_be_narrow = true;
    for (kiln_ref ref = 1; ref < ir->count; ref++) {
        const kiln_inst *inst = &ir->insts[ref];
        if (inst->op == KILN_OP_DOT) return (int)kiln_dtype_size(kiln_ir_type(ir, inst->args[0]));
        may_be_narrow &= inst->op != KILN_OP_SORT;
        if (kiln_ops[inst->op].flags & KILN_STATEMENT &&
            kiln_cpu_lanes_of(c, inst->axes) > kiln_cpu_lanes_of(c, largest))
            largest = inst->axes;
    }
    if (has_wide_data(c, kiln_cpu_lanes_of(c, largest))) return 8;
    int bytes = 4;
    for (; largest && may_be_narrow; largest &= largest - 1)
        if (kiln_cpu_size(c, kiln_cpu_first_axis(largest)) >= SHORTEST_NARROW_AXIS)
            bytes = (int)kiln_least(bytes, widest_along(c, kiln_cpu_first_axis(largest)));
    return bytes;
}
