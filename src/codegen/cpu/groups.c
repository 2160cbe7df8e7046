/* Which products can use the instructions for narrow integers, of preludes/cpu_groups.h. */
#include "codegen/cpu/lowering.h"

static kiln_ref before_widening(const kiln_ir *ir, kiln_ref ref) {
    const kiln_inst *inst = &ir->insts[ref];
    return inst->op == KILN_OP_CAST && inst->type == KILN_I32 ? inst->args[0] : ref;
}

static bool fits_a_pair(kiln_dtype type) {
    return type == KILN_I8 || type == KILN_U8 || type == KILN_I16;
}

static cpu_grouping find_grouping(const kiln_target *target, kiln_dtype a, kiln_dtype b) {
    bool is_x86 = target->isa == KILN_ISA_AVX2 || target->isa == KILN_ISA_AVX512;
    if (is_x86 && fits_a_pair(a) && fits_a_pair(b))
        return (cpu_grouping){2, KILN_I16, target->has_dot_products ? "vnni_pairs" : "pairs"};
    if (target->isa == KILN_ISA_NEON && target->has_dot_products && a == b &&
        (a == KILN_I8 || a == KILN_U8))
        return (cpu_grouping){4, a, a == KILN_I8 ? "signed_quads" : "unsigned_quads"};
    return (cpu_grouping){0};
}

cpu_grouping kiln_cpu_group_operands(cpu_lowering *c, kiln_dtype sums, kiln_ref *a, kiln_ref *b) {
    kiln_ref narrow_a = before_widening(c->ir, *a), narrow_b = before_widening(c->ir, *b);
    cpu_grouping found =
        find_grouping(c->target, kiln_ir_type(c->ir, narrow_a), kiln_ir_type(c->ir, narrow_b));
    if (!found.size || sums != KILN_I32 || 4 * c->w.lanes != c->target->vector_bytes)
        return (cpu_grouping){1, sums, kiln_cpu_type_name(sums, false)};
    *a = narrow_a;
    *b = narrow_b;
    c->w.needs |= CPU_NEEDS_GROUPS;
    return found;
}
