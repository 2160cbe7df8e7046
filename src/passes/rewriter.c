/* Copying instructions from one IR to another. */
#include "passes/rewriter.h"

#include <stdlib.h>
#include <string.h>

void *kiln_table_for(kiln_ir *ir, size_t entry_bytes) {
    void *table = kiln_allocate(ir->count, entry_bytes);
    if (!table) ir->status = KILN_E_NOMEM;
    return table;
}

bool kiln_rewrite_begin(kiln_rewriter *rewriter, kiln_ir *from) {
    if (from->status != KILN_OK) return false;
    kiln_ir *to = kiln_ir_create(from->name);
    kiln_ref *map = to ? kiln_table_for(from, sizeof *map) : NULL;
    if (!map) {
        kiln_ir_free(to);
        from->status = KILN_E_NOMEM;
        return false;
    }
    memcpy(to->hints, from->hints, sizeof to->hints);
    for (int i = 0; i < from->string_count; i++) kiln_ir_string(to, from->strings[i]);
    for (int i = 0; i < from->param_count; i++) {
        const kiln_param *old = &from->params[i];
        map[old->ref] = old->is_buffer ? kiln_ir_buffer(to, old->name, old->type, old->written,
                                                        old->multiple_of)
                                       : kiln_ir_scalar(to, old->name, old->type, old->multiple_of);
    }
    *rewriter = (kiln_rewriter){from, to, map};
    return true;
}

kiln_ref kiln_rewritten(kiln_rewriter *rewriter, kiln_ref ref) {
    if (ref < rewriter->replaceable && rewriter->replacements[ref])
        return kiln_rewritten(rewriter, rewriter->replacements[ref]);
    if (!ref || kiln_is_statement(&rewriter->from->insts[ref])) return rewriter->map[ref];
    return kiln_rewrite_copy(rewriter, ref);
}

kiln_axis_set kiln_rewritten_axes(kiln_rewriter *rewriter, kiln_axis_set axes) {
    kiln_axis_set result = 0;
    for (; axes; axes &= axes - 1) {
        kiln_ref axis = kiln_rewritten(rewriter, rewriter->from->axes[__builtin_ctzll(axes)]);
        result |= kiln_ir_axes(rewriter->to, axis);
    }
    return result;
}

kiln_inst kiln_rewritten_inst(kiln_rewriter *rewriter, kiln_ref ref) {
    kiln_inst inst = rewriter->from->insts[ref];
    for (int k = 0; k < kiln_ops[inst.op].arity; k++)
        inst.args[k] = kiln_rewritten(rewriter, inst.args[k]);
    if (inst.op == KILN_OP_VAR) inst.imm = kiln_rewritten_axes(rewriter, inst.imm);
    return inst;
}

kiln_ref kiln_rewrite_copy(kiln_rewriter *rewriter, kiln_ref ref) {
    if (!rewriter->map[ref] && rewriter->to->status == KILN_OK)
        rewriter->map[ref] = kiln_ir_rebuild(rewriter->to, kiln_rewritten_inst(rewriter, ref));
    return rewriter->map[ref];
}

bool kiln_rewrite_finish(kiln_rewriter *rewriter) {
    kiln_ir old = *rewriter->from;
    if (old.status != KILN_OK) rewriter->to->status = old.status;
    *rewriter->from = *rewriter->to;
    *rewriter->to = old;
    kiln_ir_free(rewriter->to);
    free(rewriter->map);
    return true;
}

bool kiln_rewrite_with(kiln_ir *ir,
                       bool (*find)(kiln_ir *, kiln_ref count, kiln_ref *replacements)) {
    kiln_ref count = ir->count, *replacements = kiln_table_for(ir, sizeof *replacements);
    kiln_rewriter r;
    bool changes = replacements && find(ir, count, replacements) && kiln_rewrite_begin(&r, ir);
    if (changes) {
        r.replacements = replacements;
        r.replaceable = count;
        for (kiln_ref i = 1; i < count; i++)
            if (kiln_is_statement(&ir->insts[i]) && !replacements[i]) kiln_rewrite_copy(&r, i);
        kiln_rewrite_finish(&r);
    }
    free(replacements);
    return changes;
}

bool kiln_loop_has_jumps(const kiln_ir *ir, kiln_ref loop) {
    kiln_ref end = kiln_ir_block_end(ir, loop);
    for (kiln_ref i = loop + 1; i < end; i++) {
        kiln_op op = ir->insts[i].op;
        if (op == KILN_OP_BREAK || op == KILN_OP_CONTINUE) return true;
        if (op == KILN_OP_LOOP) i = kiln_ir_block_end(ir, i);
    }
    return false;
}
