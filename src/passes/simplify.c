/* Removes control flow whose outcome is known. Copying folds the constants that this exposes. */
#include "passes/passes.h"
#include "passes/rewriter.h"

static void copy_block(kiln_rewriter *r, kiln_ref first, kiln_ref end);

static bool is_jump(kiln_op op) {
    return op == KILN_OP_BREAK || op == KILN_OP_CONTINUE || op == KILN_OP_RETURN;
}

/* The `else` of an `if`, or its `end` if it has none. */
static kiln_ref first_branch_end(const kiln_ir *ir, kiln_ref block) {
    for (kiln_ref i = block + 1;; i++) {
        kiln_op op = ir->insts[i].op;
        if (op == KILN_OP_ELSE || op == KILN_OP_END) return i;
        if (op == KILN_OP_LOOP || op == KILN_OP_IF) i = kiln_ir_block_end(ir, i);
    }
}

static void copy_branches(kiln_rewriter *r, kiln_ref block, kiln_ref end) {
    kiln_ref middle = first_branch_end(r->from, block);
    kiln_inst condition = r->to->insts[kiln_rewritten(r, r->from->insts[block].args[0])];
    bool known = condition.op == KILN_OP_CONST;
    if (!known) kiln_rewrite_copy(r, block);
    if (!known || condition.imm) copy_block(r, block + 1, middle);
    if (!known) kiln_rewrite_copy(r, middle);
    if (!known || !condition.imm) copy_block(r, middle + 1, end);
    if (!known) kiln_rewrite_copy(r, end);
}

static void copy_loop(kiln_rewriter *r, kiln_ref loop, kiln_ref end) {
    kiln_inst count = r->to->insts[kiln_rewritten(r, r->from->insts[loop].args[0])];
    bool known = count.op == KILN_OP_CONST;
    if (known && (int64_t)count.imm <= 0) return;
    bool once = known && count.imm == 1 && !kiln_loop_has_jumps(r->from, loop) &&
                r->from->hints[KILN_HINT_STAGES] < KILN_STAGES_THAT_FIT;
    r->map[loop] = once ? kiln_ir_int(r->to, count.type, 0) : kiln_rewrite_copy(r, loop);
    copy_block(r, loop + 1, end);
    if (!once) kiln_rewrite_copy(r, end);
}

/* A store that is masked off, or a write of the value that was just read from the same variable. */
static bool does_nothing(const kiln_ir *ir, const kiln_inst *inst) {
    const kiln_inst *mask = &ir->insts[inst->args[2]], *value = &ir->insts[inst->args[1]];
    if (inst->op == KILN_OP_STORE) return mask->op == KILN_OP_CONST && !mask->imm;
    return inst->op == KILN_OP_WRITE && inst->args[1] == ir->count - 1 &&
           value->op == KILN_OP_READ && value->args[0] == inst->args[0];
}

static void copy_block(kiln_rewriter *r, kiln_ref first, kiln_ref end) {
    for (kiln_ref i = first; i < end; i++) {
        kiln_op op = r->from->insts[i].op;
        if (op == KILN_OP_IF || op == KILN_OP_LOOP) {
            kiln_ref block_end = kiln_ir_block_end(r->from, i);
            (op == KILN_OP_IF ? copy_branches : copy_loop)(r, i, block_end);
            i = block_end;
        } else if (kiln_is_statement(&r->from->insts[i])) {
            kiln_inst inst = kiln_rewritten_inst(r, i);
            if (!does_nothing(r->to, &inst)) r->map[i] = kiln_ir_append(r->to, inst);
            if (is_jump(op)) return;
        } else {
            kiln_rewrite_copy(r, i);
        }
    }
}

bool kiln_pass_simplify(kiln_ir *ir) {
    kiln_rewriter r;
    if (!kiln_rewrite_begin(&r, ir)) return false;
    copy_block(&r, 1, ir->count);
    return kiln_rewrite_finish(&r);
}
