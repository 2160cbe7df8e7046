/* Scans, vectorised either along the scanned axis or along an axis of the variable. */
#include "codegen/cpu/lowering.h"

typedef struct scan {
    kiln_op op;
    kiln_ref value;
    int axis;
    const cpu_binding *var;
    const cpu_tile *result;
    cpu_value total; /* a C variable, within the loop along the axis */
} scan;

static cpu_value shuffle(cpu_writer *w, cpu_value a, cpu_value b, const char *source, int number) {
    return kiln_cpu_define(
        w, a.type, true, kiln_cpu_deeper(a.depth, b),
        CPU_FORMAT(w, "SHUFFLE(%s, %s, %s, %d)", a.text, b.text, source, number));
}

/* Sklansky's prefix within the vector does not wait for the total, so that only one addition does.
 */
static void scan_vector(cpu_lowering *c, const cpu_point *point, const void *context) {
    const scan *s = context;
    cpu_writer *w = &c->w;
    kiln_dtype type = s->result->type;
    cpu_value identity =
        kiln_cpu_splat(w, kiln_cpu_constant(w, type, kiln_op_exact_identity(s->op, type)));
    cpu_value prefix = kiln_cpu_splat(w, kiln_cpu_value_at(c, point, s->value));
    prefix = kiln_cpu_select(w, point->at[s->axis]->live, prefix, identity);
    int used = (int)kiln_least(w->lanes, kiln_power_of_two_above(kiln_cpu_size(c, s->axis)));
    for (int half = 1; half < used; half *= 2)
        prefix =
            kiln_cpu_binary(w, s->op, shuffle(w, prefix, identity, "LOWER_HALF", half), prefix);
    cpu_value before = kiln_cpu_declare(w, type, true, s->total.text);
    cpu_access access = kiln_cpu_tile_access(c, point, s->result);
    kiln_cpu_store(c, &access, kiln_cpu_binary(w, s->op, before, prefix));
    cpu_value last = shuffle(w, prefix, prefix, "SAME", used - 1);
    kiln_cpu_line(w, "%s = %s;", s->total.text, kiln_cpu_binary(w, s->op, before, last).text);
}

static void scan_row(cpu_lowering *c, const cpu_point *point, const void *context) {
    scan s = *(const scan *)context;
    cpu_writer *w = &c->w;
    const char *var = kiln_cpu_variable_at(c, point, s.var, false);
    const char *type = kiln_cpu_type_name(s.result->type, false);
    s.total = kiln_cpu_declare(w, s.result->type, true, CPU_FORMAT(w, "splat_%s(%s)", type, var));
    kiln_cpu_visit_vectors(c, point, s.axis, scan_vector, &s);
    kiln_cpu_line(w, "%s = %s[0];", var, s.total.text);
}

/* A vector of lines, side by side. */
static void scan_columns(cpu_lowering *c, const cpu_point *point, const void *context) {
    const scan *s = context;
    cpu_writer *w = &c->w;
    const char *var = kiln_cpu_variable_at(c, point, s->var, true);
    cpu_value total = kiln_cpu_declare(w, s->result->type, true, var);
    cpu_point inside = kiln_cpu_at_lane(c, point, s->axis, kiln_cpu_open_axis(c, s->axis, 1));
    cpu_value before = kiln_cpu_declare(w, total.type, true, total.text);
    cpu_value after = kiln_cpu_binary(w, s->op, before, kiln_cpu_value_at(c, &inside, s->value));
    cpu_access access = kiln_cpu_tile_access(c, &inside, s->result);
    kiln_cpu_store(c, &access, after);
    kiln_cpu_line(w, "%s = %s;", total.text, after.text);
    kiln_cpu_close(w);
    kiln_cpu_line(w, "%s = %s;", var, total.text);
}

void kiln_cpu_scan(cpu_lowering *c, kiln_ref statement) {
    const kiln_inst inst = c->ir->insts[statement];
    scan s = {(kiln_op)inst.imm, inst.args[1],
              kiln_cpu_first_axis(kiln_ir_axes(c->ir, inst.args[2])),
              kiln_cpu_binding(c, inst.args[0])};
    kiln_axis_set kept = kiln_ir_axes(c->ir, inst.args[0]);
    kiln_axis_set choices = kiln_cpu_bit(s.axis) | (kept ? kiln_cpu_bit(s.var->tile->inner) : 0);
    int vector = kiln_cpu_best_axis(c, (cpu_roots){{s.value}}, choices);
    s.result = kiln_cpu_new_tile(c, inst.type, inst.axes, vector, 1, false);
    int64_t stack_bytes = kiln_cpu_open_guard(c, inst.axes);
    if (vector == s.axis) {
        kiln_cpu_visit(c, NULL, kept, CPU_NO_AXIS, scan_row, &s);
    } else {
        kiln_cpu_visit(c, NULL, kept, vector, scan_columns, &s);
    }
    kiln_cpu_close_guard(c, stack_bytes);
    kiln_cpu_bind(c, statement, s.result, (cpu_value){0});
}
