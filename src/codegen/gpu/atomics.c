/* Atomic updates. Each is a loop of compare-and-swap, unless the dialect has an instruction. */
#include "codegen/gpu/dialect.h"

/* The value that replaces `old`. `second` is what a compare-and-swap expects. */
static const char *updated(gpu_lowering *g, const kiln_inst *inst, const char *old,
                           const char *second, const char *value) {
    kiln_dtype type = inst->type, wide = kiln_dtype_is_narrow(type) ? KILN_F32 : type;
    if (inst->op == KILN_OP_CAS) {
        const char *same = kiln_gpu_let(g, "bool", "%s == %s", kiln_gpu_bits_of(g, type, old),
                                        kiln_gpu_bits_of(g, type, second));
        return kiln_gpu_select(g, type, same, value, old);
    }
    if (inst->imm == KILN_OP_NOP) return value;
    const char *operands[] = {kiln_gpu_cast(g, wide, type, old),
                              kiln_gpu_cast(g, wide, type, value)};
    return kiln_gpu_cast(g, type, wide,
                         kiln_gpu_apply(g, (kiln_op)inst->imm, wide, wide, operands));
}

/* An element of under four bytes is changed within its word. The first try guesses that it is 0. */
static const char *cas_loop(gpu_lowering *g, const kiln_inst *inst, const char *address,
                            const char *live, const char *second, const char *value) {
    int bytes = gpu_bytes(inst->type);
    const char *word = bytes == 8 ? "u64" : "u32", *type = gpu_type(inst->type);
    const char *seen = GPU_TEXT(g, "v%d", g->w.name_count++);
    const char *shift = bytes < 4 ? kiln_gpu_let(g, "u32", "kiln_shift_in_word(%s)", address) : "0";
    const char *current = kiln_gpu_from_bits(g, inst->type, GPU_TEXT(g, "%s >> %s", seen, shift));
    GPU_LINE(g, "%s %s = to_%s(0);", word, seen, word);
    kiln_gpu_open(g, GPU_TEXT(g, "while (%s)", live));
    const char *old = kiln_gpu_snapshot(g, type, current);
    const char *bits = kiln_gpu_bits_of(g, inst->type, updated(g, inst, old, second, value));
    if (bytes < 4)
        bits = GPU_TEXT(g, "%s ^ to_u32(%s ^ %s) << %s", seen, kiln_gpu_bits_of(g, inst->type, old),
                        bits, shift);
    const char *found = kiln_gpu_snapshot(
        g, word, GPU_TEXT(g, "kiln_cas_%d(%s, %s, %s)", bytes == 8 ? 8 : 4, address, seen, bits));
    GPU_LINE(g, "if (%s == %s) break;", found, seen);
    GPU_LINE(g, "%s = %s;", seen, found);
    kiln_gpu_close(g);
    return current;
}

void kiln_gpu_atomic(gpu_lowering *g, kiln_ref atomic) {
    const kiln_inst *inst = &g->ir->insts[atomic];
    gpu_note *note = &g->notes[atomic];
    const char **values = kiln_gpu_new_values(g, atomic);
    if (!values) return;
    if (!inst->axes) {
        GPU_LINE(g, "kiln_fence();");
        kiln_gpu_barrier(g);
    }
    kiln_gpu_order_access(g, true);
    gpu_point point = {0};
    const char *is_leader = kiln_gpu_is_leader(g, note->layout), *type = gpu_type(inst->type);
    bool is_native = g->dialect->has_atomic_add && inst->op == KILN_OP_ATOMIC &&
                     inst->imm == KILN_OP_ADD && gpu_bytes(inst->type) >= 4 &&
                     inst->type == kiln_ir_type(g->ir, inst->args[0]);
    for (int slot = 0, slots = kiln_layout_slots(note->layout); slot < slots; slot++) {
        kiln_gpu_visit(g, atomic, note->layout, slot, &point);
        const char *address = kiln_gpu_address(g, atomic, &point);
        const char *second = kiln_gpu_value(g, inst->args[2], &point);
        const char *value = kiln_gpu_value(g, inst->args[3], &point);
        const char *live =
            gpu_condition(kiln_gpu_and(g, is_leader, kiln_gpu_predicate(g, atomic, &point)));
        values[slot] =
            kiln_gpu_snapshot(g, type,
                              is_native ? GPU_TEXT(g, "%s ? kiln_atomic_add(%s, %s) : to_%s(0)",
                                                   live, address, value, type)
                                        : cas_loop(g, inst, address, live, second, value));
    }
    if (!inst->axes) GPU_LINE(g, "kiln_fence();");
    if (is_leader && g->lifetimes[atomic].last_use) {
        /* Of the threads that replicate a lane, only the leader has seen the old value. */
        kiln_gpu_share(g, atomic);
        note->values = NULL;
    }
}
