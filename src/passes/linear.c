/* Linear forms, and their ranges. */
#include "passes/linear.h"

#include "base/integers.h"

enum { MOST_VISITS = 512 }; /* a sum with shared subexpressions can have exponentially many terms */

static void add_product(kiln_linear *owner, int64_t *sum, int64_t a, int64_t b) {
    int64_t product;
    owner->failed |= __builtin_mul_overflow(a, b, &product) ||
                     __builtin_add_overflow(*sum, product, sum) || *sum >= KILN_NO_END ||
                     *sum <= -KILN_NO_END;
}

static void add_multiple(kiln_linear *sum, kiln_ref atom, int64_t a, int64_t b) {
    int at = 0;
    while (at < sum->count && sum->atoms[at] != atom) at++;
    sum->failed |= at == KILN_MOST_ATOMS;
    if (sum->failed) return;
    if (at == sum->count) sum->atoms[sum->count] = atom, sum->factors[sum->count++] = 0;
    add_product(sum, &sum->factors[at], a, b);
    if (sum->factors[at]) return;
    sum->atoms[at] = sum->atoms[--sum->count];
    sum->factors[at] = sum->factors[sum->count];
}

void kiln_linear_add_atom(kiln_linear *sum, kiln_ref atom, int64_t factor) {
    add_multiple(sum, atom, factor, 1);
}

void kiln_linear_add(kiln_linear *sum, const kiln_linear *other, int64_t factor) {
    sum->failed |= other->failed;
    add_product(sum, &sum->constant, other->constant, factor);
    for (int i = 0; i < other->count; i++)
        add_multiple(sum, other->atoms[i], other->factors[i], factor);
}

static void gather(const kiln_ir *ir, kiln_ref value, int64_t factor, kiln_linear *sum,
                   int *visits) {
    const kiln_inst *inst = &ir->insts[value], *right = &ir->insts[inst->args[1]];
    sum->failed |= ++*visits > MOST_VISITS || (inst->type != KILN_I32 && inst->type != KILN_I64);
    if (sum->failed) return;
    if (inst->op == KILN_OP_CONST) {
        add_product(sum, &sum->constant, (int64_t)inst->imm, factor);
    } else if (inst->op == KILN_OP_ADD || inst->op == KILN_OP_SUB) {
        gather(ir, inst->args[0], factor, sum, visits);
        gather(ir, inst->args[1], inst->op == KILN_OP_ADD ? factor : -factor, sum, visits);
    } else if (inst->op == KILN_OP_MUL && right->op == KILN_OP_CONST) {
        int64_t product = 0;
        add_product(sum, &product, factor, (int64_t)right->imm);
        gather(ir, inst->args[0], product, sum, visits);
    } else if (inst->op == KILN_OP_CAST && kiln_ir_type(ir, inst->args[0]) == KILN_I32) {
        gather(ir, inst->args[0], factor, sum, visits);
    } else {
        kiln_linear_add_atom(sum, value, factor);
    }
}

kiln_linear kiln_linear_of(const kiln_ir *ir, kiln_ref value) {
    kiln_linear form = {0};
    gather(ir, value, 1, &form, &(int){0});
    return form;
}

kiln_ref kiln_linear_value(kiln_ir *ir, const kiln_linear *form) {
    kiln_ref sum = kiln_ir_int(ir, KILN_I64, form->constant);
    for (int i = 0; i < form->count; i++) {
        kiln_ref atom = kiln_ir_cast(ir, KILN_I64, form->atoms[i]);
        kiln_ref factor = kiln_ir_int(ir, KILN_I64, form->factors[i]);
        sum = kiln_ir_binary(ir, KILN_OP_ADD, sum, kiln_ir_binary(ir, KILN_OP_MUL, atom, factor));
    }
    return sum;
}

static kiln_range range_of_atom(const kiln_ir *ir, kiln_ref atom) {
    const kiln_inst *inst = &ir->insts[atom], *left = &ir->insts[inst->args[0]],
                    *right = &ir->insts[inst->args[1]];
    kiln_range range = {-KILN_NO_END, KILN_NO_END};
    if (inst->op == KILN_OP_AXIS) return (kiln_range){0, (int64_t)inst->imm - 1};
    if (inst->op == KILN_OP_PROGRAM_ID || inst->op == KILN_OP_LOOP) range.low = 0;
    if (inst->op == KILN_OP_LOOP && left->op == KILN_OP_CONST) range.high = (int64_t)left->imm - 1;
    bool divides = inst->op == KILN_OP_INDEX_DIV || inst->op == KILN_OP_DIV;
    bool wraps = inst->op == KILN_OP_INDEX_MOD || inst->op == KILN_OP_REM;
    if (!(divides || wraps) || right->op != KILN_OP_CONST || (int64_t)right->imm <= 0) return range;
    kiln_linear form = kiln_linear_of(ir, inst->args[0]);
    kiln_range dividend = kiln_linear_range(ir, &form);
    if (dividend.low < 0 && (inst->op == KILN_OP_DIV || inst->op == KILN_OP_REM)) return range;
    if (wraps) return (kiln_range){0, kiln_least(dividend.high, (int64_t)right->imm - 1)};
    return (kiln_range){0, dividend.high == KILN_NO_END ? KILN_NO_END
                                                        : dividend.high / (int64_t)right->imm};
}

/* Moves one end of a range, which is lost for good if it gets too far. */
static void move_end(int64_t *end, int64_t by, int64_t factor, int64_t lost) {
    kiln_linear check = {.failed = *end == lost || by == KILN_NO_END || by == -KILN_NO_END};
    add_product(&check, end, by, factor);
    if (check.failed) *end = lost;
}

kiln_range kiln_linear_range(const kiln_ir *ir, const kiln_linear *form) {
    if (form->failed) return (kiln_range){-KILN_NO_END, KILN_NO_END};
    kiln_range range = {form->constant, form->constant};
    for (int i = 0; i < form->count; i++) {
        kiln_range own = range_of_atom(ir, form->atoms[i]);
        int64_t factor = form->factors[i];
        move_end(&range.low, factor > 0 ? own.low : own.high, factor, -KILN_NO_END);
        move_end(&range.high, factor > 0 ? own.high : own.low, factor, KILN_NO_END);
    }
    return range;
}
