/* Estimates an index at one lane, with placeholder values for all that is known only at run
 * time. */
#include "passes/address.h"

enum { MOST_SAMPLED_OPS = 512, UNKNOWN_SIZE = 1009 };

typedef struct sampler {
    const kiln_ir *ir;
    int64_t lanes[KILN_MAX_AXES];
    int budget;
} sampler;

static kiln_bits sample(sampler *s, kiln_ref ref) {
    const kiln_inst *inst = &s->ir->insts[ref];
    if (--s->budget < 0 || inst->op == KILN_OP_PROGRAM_ID || inst->op == KILN_OP_LOOP) return 0;
    if (inst->op == KILN_OP_CONST) return inst->imm;
    if (inst->op == KILN_OP_AXIS) return (kiln_bits)s->lanes[__builtin_ctzll(inst->axes)];
    if (inst->op == KILN_OP_REINDEX) {
        int64_t *lane = &s->lanes[__builtin_ctzll(kiln_ir_axes(s->ir, inst->args[1]))];
        int64_t before = *lane;
        *lane = (int64_t)sample(s, inst->args[2]);
        kiln_bits value = sample(s, inst->args[0]);
        *lane = before;
        return value;
    }
    kiln_bits operands[3] = {UNKNOWN_SIZE};
    if (!(kiln_ops[inst->op].flags & KILN_LANEWISE)) {
        for (kiln_axis_set axes = inst->axes; axes; axes &= axes - 1)
            operands[0] += UNKNOWN_SIZE * (kiln_bits)s->lanes[__builtin_ctzll(axes)];
        return kiln_bits_wrap(inst->type, operands[0]);
    }
    int arity = kiln_ops[inst->op].arity;
    for (int k = 0; k < arity; k++) operands[k] = sample(s, inst->args[k]);
    return kiln_op_apply(inst->op, inst->type, kiln_ir_type(s->ir, inst->args[arity - 1]),
                         operands);
}

int64_t kiln_sample_index(const kiln_ir *ir, kiln_ref index, int axis, int64_t lane) {
    sampler s = {ir, .budget = MOST_SAMPLED_OPS};
    s.lanes[axis] = lane;
    return (int64_t)sample(&s, index) % ((int64_t)1 << 61);
}
