/* Atomic updates, a lane at a time, each as a compare-and-swap. */
#include "codegen/cpu/lowering.h"

static cpu_value combine(cpu_writer *w, kiln_op op, cpu_value a, cpu_value b) {
    kiln_dtype wide = kiln_dtype_is_narrow(a.type) ? KILN_F32
                      : a.type == KILN_BOOL        ? KILN_I32
                                                   : a.type;
    cpu_value wide_a = kiln_cpu_cast(w, wide, a), wide_b = kiln_cpu_cast(w, wide, b);
    return kiln_cpu_cast(w, a.type, kiln_cpu_binary(w, op, wide_a, wide_b));
}

typedef struct update {
    kiln_ref statement;
    const cpu_tile *tile; /* for the old elements, if there are axes and they are used */
    cpu_value scalar;     /* for the old element, if there are no axes */
} update;

static void update_lane(cpu_lowering *c, const cpu_point *point, const void *context) {
    const update *u = context;
    cpu_writer *w = &c->w;
    const kiln_inst *inst = &c->ir->insts[u->statement];
    cpu_access access = kiln_cpu_access_at(c, point, u->statement);
    const char *address = CPU_FORMAT(w, "(%s *)(%s + %s)", kiln_cpu_type_name(inst->type, false),
                                     access.pointer, access.index.base.text);
    const char *order = inst->axes ? "__ATOMIC_RELAXED" : "__ATOMIC_SEQ_CST";
    cpu_value value = kiln_cpu_value_at(c, point, inst->args[3]);
    bool is_cas = inst->op == KILN_OP_CAS;
    cpu_value old = kiln_cpu_declare(
        w, inst->type, false, is_cas ? kiln_cpu_value_at(c, point, inst->args[2]).text : "0");
    kiln_cpu_open(w, CPU_FORMAT(w, "if (%s)", access.mask.text));
    if (!is_cas) kiln_cpu_line(w, "__atomic_load(%s, &%s, __ATOMIC_RELAXED);", address, old.text);
    kiln_cpu_open(w, is_cas ? "" : "for (;;)");
    if (!is_cas && inst->imm != KILN_OP_NOP)
        value =
            combine(w, (kiln_op)inst->imm, kiln_cpu_declare(w, old.type, false, old.text), value);
    value = kiln_cpu_declare(w, inst->type, false, value.text);
    const char *swap = CPU_FORMAT(w, "__atomic_compare_exchange(%s, &%s, &%s, 0, %s, %s)", address,
                                  old.text, value.text, order, order);
    kiln_cpu_line(w, "%s%s%s;", is_cas ? "" : "if (", swap, is_cas ? "" : ") break");
    kiln_cpu_close(w);
    kiln_cpu_close(w);
    if (u->tile)
        kiln_cpu_line(w, "*(%s) = %s;", kiln_cpu_tile_address(c, point, u->tile), old.text);
    else if (u->scalar.text)
        kiln_cpu_line(w, "%s = %s;", u->scalar.text, old.text);
}

void kiln_cpu_atomic(cpu_lowering *c, kiln_ref statement) {
    const kiln_inst *inst = &c->ir->insts[statement];
    update u = {.statement = statement};
    if (!inst->axes)
        u.scalar = kiln_cpu_declare(&c->w, inst->type, false, "0");
    else if (c->lifetimes[statement].last_use)
        u.tile = kiln_cpu_new_tile(c, inst->type, inst->axes, kiln_cpu_inner_axis(c, inst->axes), 1,
                                   false);
    int64_t stack_bytes = kiln_cpu_open_guard(c, inst->axes);
    kiln_cpu_visit(c, NULL, inst->axes, CPU_NO_AXIS, update_lane, &u);
    kiln_cpu_close_guard(c, stack_bytes);
    kiln_cpu_bind(c, statement, u.tile, u.scalar);
}
