/* Removing the picks that only rename an axis. */
#include "passes/address.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

/* A pick of a formula is that formula of the lane. */
bool kiln_pass_expand_picks(kiln_ir *ir) {
    kiln_rewriter r;
    if (!kiln_rewrite_begin(&r, ir)) return false;
    for (kiln_ref i = 1; i < ir->count; i++) {
        if (ir->insts[i].op != KILN_OP_PICK) {
            kiln_rewrite_copy(&r, i);
            continue;
        }
        kiln_inst pick = kiln_rewritten_inst(&r, i);
        r.map[i] = kiln_substitute(r.to, pick.args[0], pick.args[1], pick.args[2]);
    }
    return kiln_rewrite_finish(&r);
}

static int position_of(const kiln_ir *ir, kiln_ref axis) {
    return __builtin_ctzll(kiln_ir_axes(ir, axis));
}

/* Two axes of one size can be one axis, unless something varies along both. */
static bool merge_all(kiln_ir *ir, kiln_ref count, kiln_ref *replacements) {
    kiln_axis_set members[KILN_MAX_AXES], beside[KILN_MAX_AXES] = {0};
    for (int axis = 0; axis < ir->axis_count; axis++) members[axis] = (kiln_axis_set)1 << axis;
    for (kiln_ref i = 1; i < count; i++)
        for (kiln_axis_set axes = ir->insts[i].axes; axes; axes &= axes - 1)
            beside[__builtin_ctzll(axes)] |= ir->insts[i].axes;
    bool any = false;
    for (kiln_ref i = 1; i < count; i++) {
        const kiln_inst *pick = &ir->insts[i], *from = &ir->insts[pick->args[1]],
                        *to = &ir->insts[pick->args[2]];
        if (pick->op != KILN_OP_PICK || to->op != KILN_OP_AXIS || to->imm != from->imm ||
            to->args[0] || from->args[0])
            continue;
        int a = position_of(ir, pick->args[1]), b = position_of(ir, pick->args[2]);
        if (beside[a] & members[b]) continue;
        kiln_axis_set merged = members[a] | members[b], others = beside[a] | beside[b];
        for (kiln_axis_set axes = merged; axes; axes &= axes - 1) {
            int axis = __builtin_ctzll(axes);
            members[axis] = merged;
            beside[axis] = others;
            if (axes != merged) replacements[ir->axes[axis]] = ir->axes[__builtin_ctzll(merged)];
        }
        any = true;
    }
    return any;
}

bool kiln_pass_merge_axes(kiln_ir *ir) { return kiln_rewrite_with(ir, merge_all); }
