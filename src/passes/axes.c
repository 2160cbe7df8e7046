/* Removing the `reindex`es that only rename an axis. */
#include "passes/address.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

/* A reindex of a lazy expression is that expression with the lane substituted. */
bool kiln_pass_expand_reindexes(kiln_ir *ir) {
    kiln_rewriter r;
    if (!kiln_rewrite_begin(&r, ir)) return false;
    for (kiln_ref i = 1; i < ir->count; i++) {
        if (ir->insts[i].op != KILN_OP_REINDEX) {
            kiln_rewrite_copy(&r, i);
            continue;
        }
        kiln_inst reindex = kiln_rewritten_inst(&r, i);
        r.map[i] = kiln_substitute(r.to, reindex.args[0], reindex.args[1], reindex.args[2]);
    }
    return kiln_rewrite_finish(&r);
}

static int position_of(const kiln_ir *ir, kiln_ref axis) {
    return __builtin_ctzll(kiln_ir_axes(ir, axis));
}

/* Two axes of one size can be one axis, unless something varies along both. */
static bool merge_all(kiln_ir *ir, kiln_ref count, kiln_ref *replacements) {
    kiln_axis_set members[KILN_MAX_AXES], conflicts[KILN_MAX_AXES] = {0};
    for (int axis = 0; axis < ir->axis_count; axis++) members[axis] = (kiln_axis_set)1 << axis;
    for (kiln_ref i = 1; i < count; i++)
        for (kiln_axis_set axes = ir->insts[i].axes; axes; axes &= axes - 1)
            conflicts[__builtin_ctzll(axes)] |= ir->insts[i].axes;
    bool any = false;
    for (kiln_ref i = 1; i < count; i++) {
        const kiln_inst *reindex = &ir->insts[i], *from = &ir->insts[reindex->args[1]],
                        *to = &ir->insts[reindex->args[2]];
        if (reindex->op != KILN_OP_REINDEX || to->op != KILN_OP_AXIS || to->imm != from->imm ||
            to->args[0] || from->args[0])
            continue;
        int a = position_of(ir, reindex->args[1]), b = position_of(ir, reindex->args[2]);
        if (conflicts[a] & members[b]) continue;
        kiln_axis_set merged = members[a] | members[b], others = conflicts[a] | conflicts[b];
        for (kiln_axis_set axes = merged; axes; axes &= axes - 1) {
            int axis = __builtin_ctzll(axes);
            members[axis] = merged;
            conflicts[axis] = others;
            if (axes != merged) replacements[ir->axes[axis]] = ir->axes[__builtin_ctzll(merged)];
        }
        any = true;
    }
    return any;
}

bool kiln_pass_merge_axes(kiln_ir *ir) { return kiln_rewrite_with(ir, merge_all); }
