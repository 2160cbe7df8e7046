/* Dead-code removal. An instruction is live if an effect depends on it: an assignment if its
 * variable is read, and a block if it holds anything live. */
#include "passes/passes.h"
#include "passes/rewriter.h"

#include <stdlib.h>

typedef struct entry {
    kiln_ref block; /* the enclosing `loop` or `if`; for `else` and `end`, their own */
    bool live;
} entry;

static void find_blocks(const kiln_ir *ir, entry *entries) {
    kiln_ref open = 0;
    for (kiln_ref i = 1; i < ir->count; i++) {
        kiln_op op = ir->insts[i].op;
        entries[i].block = open;
        if (op == KILN_OP_LOOP || op == KILN_OP_IF) open = i;
        if (op == KILN_OP_END) open = entries[open].block;
    }
}

static bool is_needed(const kiln_inst *inst, const entry *entries, kiln_ref ref) {
    if (kiln_assigns(inst)) return entries[inst->args[0]].live;
    if (inst->op == KILN_OP_ELSE || inst->op == KILN_OP_END)
        return entries[entries[ref].block].live;
    return (inst->op >= KILN_OP_STORE && inst->op <= KILN_OP_CAS) || inst->op >= KILN_OP_BREAK ||
           inst->op == KILN_OP_PARAM;
}

/* Operands precede their users, so one backward sweep finds all but loop-carried uses. */
static bool sweep(const kiln_ir *ir, entry *entries) {
    bool found = false;
    for (kiln_ref i = ir->count; i-- > 1;) {
        const kiln_inst *inst = &ir->insts[i];
        if (!entries[i].live && is_needed(inst, entries, i)) entries[i].live = found = true;
        if (!entries[i].live) continue;
        for (int k = 0; k < kiln_ops[inst->op].arity; k++) entries[inst->args[k]].live = true;
        if (kiln_is_statement(inst)) entries[entries[i].block].live = true;
        for (kiln_axis_set axes = inst->op == KILN_OP_VAR ? inst->imm : 0; axes; axes &= axes - 1)
            entries[ir->axes[__builtin_ctzll(axes)]].live = true;
    }
    return found;
}

bool kiln_pass_dce(kiln_ir *ir) {
    entry *entries = kiln_table_for(ir, sizeof *entries);
    if (!entries) return false;
    find_blocks(ir, entries);
    while (sweep(ir, entries)) continue;

    bool changed = false;
    for (kiln_ref i = 1; i < ir->count; i++) changed |= !entries[i].live;
    kiln_rewriter r;
    if (changed && kiln_rewrite_begin(&r, ir)) {
        for (kiln_ref i = 1; i < ir->count; i++)
            if (entries[i].live) kiln_rewrite_copy(&r, i);
        kiln_rewrite_finish(&r);
    }
    free(entries);
    return changed;
}
