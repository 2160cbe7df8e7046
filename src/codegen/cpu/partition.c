/* Loop partitioning. The tests of padding and concatenation, such as `first + lane < end`, change
 * once along a row. Between two such changes they are scalars, so the loads need no masks. */
#include "codegen/cpu/lowering.h"

#include "passes/address.h"

/* The operand of the comparison that moves along the axis: 0 or 1. */
static int moving_side(const kiln_ir *ir, const kiln_inst *test, int axis) {
    return !(kiln_ir_axes(ir, test->args[0]) & kiln_cpu_bit(axis));
}

bool kiln_cpu_is_bound_test(cpu_lowering *c, kiln_ref ref, int axis) {
    kiln_ir *ir = c->ir;
    kiln_inst test = ir->insts[ref];
    if ((test.op != KILN_OP_LT && test.op != KILN_OP_LE) || !(test.axes & kiln_cpu_bit(axis)) ||
        kiln_ir_type(ir, test.args[0]) != KILN_I32 || kiln_cpu_binding(c, ref))
        return false;
    int side = moving_side(ir, &test, axis);
    return !(kiln_ir_axes(ir, test.args[!side]) & kiln_cpu_bit(axis)) &&
           kiln_stride_along(ir, test.args[side], ir->axes[axis]) == kiln_ir_int(ir, KILN_I32, 1);
}

/* For how many lanes from the point's the test keeps its value: until it changes, or wraps. */
static cpu_value steady_lanes(cpu_lowering *c, const cpu_point *point, kiln_ref ref, int axis) {
    cpu_writer *w = &c->w;
    const kiln_inst *test = &c->ir->insts[ref];
    int side = moving_side(c->ir, test, axis);
    cpu_value at = kiln_cpu_cast(w, KILN_I64, kiln_cpu_value_at(c, point, test->args[side]));
    cpu_value change = kiln_cpu_cast(w, KILN_I64, kiln_cpu_value_at(c, point, test->args[!side]));
    change = kiln_cpu_sum(w, change, kiln_cpu_number(w, (test->op == KILN_OP_LE) != side));
    cpu_value end = kiln_cpu_select(w, kiln_cpu_binary(w, KILN_OP_LT, at, change), change,
                                    kiln_cpu_number(w, (int64_t)INT32_MAX + 1));
    return kiln_cpu_difference(w, end, at);
}

void kiln_cpu_visit_partitions(cpu_lowering *c, const cpu_point *point, int vector,
                               const cpu_roots *tests, cpu_body body, const void *context) {
    cpu_writer *w = &c->w;
    cpu_value extent = kiln_cpu_extent(c, vector), values[KILN_LENGTH(tests->refs)];
    cpu_value first = kiln_cpu_open_loop(w, kiln_cpu_number(w, 0), extent, w->lanes);
    cpu_point start = kiln_cpu_at_lane(c, point, vector, first);
    cpu_value lanes = kiln_cpu_difference(w, extent, first);
    size_t count = 0;
    for (; count < KILN_LENGTH(values) && tests->refs[count]; count++) {
        values[count] = kiln_cpu_value_at(c, &start, tests->refs[count]);
        lanes = kiln_cpu_least(w, lanes, steady_lanes(c, &start, tests->refs[count], vector));
    }
    cpu_value end = kiln_cpu_sum(w, first, kiln_cpu_round_down(w, lanes, w->lanes));
    cpu_value counter = kiln_cpu_open_loop(w, first, end, w->lanes);
    cpu_point steady = kiln_cpu_at_vector(c, point, vector, counter, true);
    while (count--) kiln_cpu_assume(c, &steady, tests->refs[count], values[count]);
    body(c, &steady, context);
    kiln_cpu_close(w);

    kiln_cpu_open(w, CPU_FORMAT(w, "if (%s < %s)", end.text, extent.text));
    kiln_cpu_fence(w);
    cpu_point mixed = kiln_cpu_at_vector(c, point, vector, end, false);
    body(c, &mixed, context);
    kiln_cpu_close(w);
    kiln_cpu_line(w, "%s = %s;", first.text, end.text);
    kiln_cpu_close(w);
}
