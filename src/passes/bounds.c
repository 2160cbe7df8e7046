/* Turns masks into bounds. With the mask `first + lane < size`, every lane does a test. As the
 * bound `size - first` of an axis, it shortens the loops instead, and leaves unmasked loads that a
 * dot can read in place. */
#include "passes/address.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

enum { MOST_CONJUNCTS = 8 };

static bool has_conjunct(kiln_ir *ir, kiln_ref mask, kiln_ref condition) {
    kiln_ref conjuncts[MOST_CONJUNCTS];
    for (int i = kiln_conjuncts(ir, mask, conjuncts, MOST_CONJUNCTS); i-- > 0;)
        if (conjuncts[i] == condition) return true;
    return false;
}

/* Whether the value depends on a statement, or on a load if `loads`. Unless `axes` is 0, only those
 * that vary along them count. */
static bool reads_state(const kiln_ir *ir, kiln_ref value, bool loads, kiln_axis_set axes) {
    kiln_ref_set parts;
    kiln_find_subexpressions(ir, value, &parts);
    for (kiln_ref i = 1; i <= value; i++) {
        const kiln_inst *inst = &ir->insts[i];
        if (kiln_ref_set_has(&parts, i) && (!axes || inst->axes & axes) &&
            (kiln_is_statement(inst) || (loads && inst->op == KILN_OP_LOAD)))
            return true;
    }
    return false;
}

/* The bound that is equivalent to the condition, or 0. */
static kiln_ref bound_of(kiln_ir *ir, kiln_ref condition, kiln_ref axis, kiln_ref access) {
    kiln_ref limit = kiln_lane_limit(ir, condition, axis, ir->insts[access].args[1]);
    if (!limit) return 0;
    kiln_inst inst = ir->insts[limit];
    bool is_widened = inst.op == KILN_OP_CAST && kiln_ir_type(ir, inst.args[0]) == KILN_I32;
    if (!is_widened) limit = kiln_ir_clamp(ir, limit, 0, (int64_t)ir->insts[axis].imm);
    return kiln_ir_cast(ir, KILN_I32, limit);
}

/* Whether lanes that fail the condition are unobservable: it masks every store along the axis, and
 * no reduction, sort or reindex moves data between lanes. */
static bool hides_lanes(kiln_ir *ir, kiln_ref count, kiln_ref condition, kiln_ref axis) {
    kiln_axis_set own = kiln_ir_axes(ir, axis);
    for (kiln_ref i = 1; i < count; i++) {
        kiln_inst inst = ir->insts[i];
        bool crosses =
            ((inst.op == KILN_OP_REDUCE || inst.op == KILN_OP_SCAN) && inst.args[2] == axis) ||
            (inst.op == KILN_OP_SORT && inst.args[1] == axis) ||
            (inst.op == KILN_OP_DOT && inst.args[3] == axis) ||
            (inst.op == KILN_OP_REINDEX &&
             (inst.args[1] == axis || kiln_ir_axes(ir, inst.args[2]) & own));
        bool is_effect = inst.op > KILN_OP_FETCH && inst.op <= KILN_OP_CAS && inst.axes & own;
        /* If only its mask varies along the axis, dropping the mask would make an access
         * unconditional. */
        bool is_access =
            inst.op == KILN_OP_LOAD || (inst.op >= KILN_OP_FETCH && inst.op <= KILN_OP_CAS);
        if (is_access && inst.axes & own && !(kiln_ir_axes(ir, inst.args[1]) & own)) return false;
        if (crosses ||
            (is_effect && (inst.op == KILN_OP_CAS || !has_conjunct(ir, inst.args[2], condition))))
            return false;
    }
    return true;
}

static bool bound_stored_axes(kiln_ir *ir, kiln_ref count, kiln_ref *replacements) {
    bool any = false;
    for (kiln_ref store = 1; store < count; store++) {
        if (ir->insts[store].op != KILN_OP_STORE) continue;
        kiln_ref conjuncts[MOST_CONJUNCTS];
        for (int i = kiln_conjuncts(ir, ir->insts[store].args[2], conjuncts, MOST_CONJUNCTS);
             i-- > 0;) {
            kiln_axis_set axes = kiln_ir_axes(ir, conjuncts[i]);
            kiln_ref axis = axes ? ir->axes[__builtin_ctzll(axes)] : 0;
            kiln_ref bound =
                axis && !ir->insts[axis].args[0] ? bound_of(ir, conjuncts[i], axis, store) : 0;
            if (!bound || reads_state(ir, conjuncts[i], true, 0) ||
                !hides_lanes(ir, count, conjuncts[i], axis))
                continue;
            replacements[conjuncts[i]] = kiln_ir_const(ir, KILN_BOOL, true);
            ir->insts[axis].args[0] = bound;
            any = true;
        }
    }
    return any;
}

/* The load that the value is, if it varies along the axis and fills with zeros. Otherwise 0. */
static kiln_ref zeroing_load(const kiln_ir *ir, kiln_ref value, kiln_ref axis) {
    if (ir->insts[value].op == KILN_OP_CAST) value = ir->insts[value].args[0];
    const kiln_inst *load = &ir->insts[value], *fill = &ir->insts[load->args[3]];
    bool moves = kiln_ir_axes(ir, load->args[1]) & kiln_ir_axes(ir, axis);
    return load->op == KILN_OP_LOAD && moves && fill->op == KILN_OP_CONST && !fill->imm ? value : 0;
}

/* Lanes at which both operands are masked to zero add nothing, so the dot gets a K axis with that
 * bound. */
static bool bound_k_axis(kiln_ir *ir, kiln_ref dot) {
    kiln_inst inst = ir->insts[dot];
    kiln_ref axis = inst.args[3],
             loads[] = {zeroing_load(ir, inst.args[1], axis), zeroing_load(ir, inst.args[2], axis)};
    kiln_axis_set own = kiln_ir_axes(ir, axis);
    if (!loads[0] || !loads[1] || ir->insts[axis].args[0] || ir->axis_count == KILN_MAX_AXES ||
        reads_state(ir, inst.args[1], false, own) || reads_state(ir, inst.args[2], false, own))
        return false;
    kiln_ref conjuncts[MOST_CONJUNCTS];
    for (int i = kiln_conjuncts(ir, ir->insts[loads[0]].args[2], conjuncts, MOST_CONJUNCTS);
         i-- > 0;) {
        kiln_ref bound = has_conjunct(ir, ir->insts[loads[1]].args[2], conjuncts[i])
                             ? bound_of(ir, conjuncts[i], axis, loads[0])
                             : 0;
        if (!bound) continue;
        inst.args[3] = kiln_ir_axis(ir, (int64_t)ir->insts[axis].imm, bound);
        for (int k = 1; k <= 2; k++)
            inst.args[k] = kiln_substitute(
                ir,
                kiln_substitute(ir, inst.args[k], conjuncts[i], kiln_ir_const(ir, KILN_BOOL, true)),
                axis, inst.args[3]);
        ir->insts[dot] = inst;
        return true;
    }
    return false;
}

static bool bound_k_axes(kiln_ir *ir, kiln_ref count, kiln_ref *replacements) {
    (void)replacements;
    bool any = false;
    for (kiln_ref i = 1; i < count; i++)
        if (ir->insts[i].op == KILN_OP_DOT) any |= bound_k_axis(ir, i);
    return any;
}

bool kiln_pass_bounds(kiln_ir *ir) {
    bool changed = kiln_rewrite_with(ir, bound_k_axes);
    return kiln_rewrite_with(ir, bound_stored_axes) || changed;
}
