/* A `sort`: the keys go to a tile, and the prelude cpu_sort.h sorts or merges each of its rows. */
#include "codegen/cpu/lowering.h"

/* The prelude overruns a row by up to a leaf. Rows are done in order, so later ones repair that. */
enum { OVERRUN_KEYS = 16 * CPU_MAX_LANES };

typedef struct sorting {
    const cpu_tile *from, *to;
    const char *spare, *split, *size;
    int axis;
} sorting;

static void sort_row(cpu_lowering *c, const cpu_point *point, const void *context) {
    const sorting *s = context;
    cpu_point start = kiln_cpu_at_lane(c, point, s->axis, kiln_cpu_number(&c->w, 0));
    const char *to = kiln_cpu_tile_address(c, &start, s->to),
               *from = kiln_cpu_tile_address(c, &start, s->from);
    kiln_cpu_line(&c->w, "%s_%s(%s, %s, %s, %s);", s->split ? "merge" : "sort",
                  kiln_cpu_type_name(s->to->type, false), to, from, s->split ? s->split : s->spare,
                  s->size);
}

static const cpu_tile *new_rows(cpu_lowering *c, const kiln_inst *sort, int axis) {
    const cpu_tile *tile = kiln_cpu_new_tile(c, sort->type, sort->axes, axis, 1, false);
    kiln_cpu_new_array(c, sort->type, OVERRUN_KEYS);
    return tile;
}

void kiln_cpu_sort(cpu_lowering *c, kiln_ref statement) {
    cpu_writer *w = &c->w;
    kiln_inst inst = c->ir->insts[statement];
    int axis = kiln_cpu_first_axis(kiln_ir_axes(c->ir, inst.args[1]));
    w->needs |= inst.type == KILN_I32 ? CPU_NEEDS_SORT_32 : CPU_NEEDS_SORT_64;
    sorting s = {.to = new_rows(c, &inst, axis), .axis = axis};
    int64_t stack_bytes = kiln_cpu_open_guard(c, inst.axes);
    s.from = new_rows(c, &inst, axis);
    kiln_cpu_fill(c, s.from, inst.args[0], false);
    cpu_value size = kiln_cpu_extent(c, axis);
    s.size = size.text;
    if (inst.args[2]) {
        cpu_value split = kiln_cpu_cast(w, KILN_I64, kiln_cpu_uniform(c, inst.args[2]));
        split = kiln_cpu_binary(w, KILN_OP_MAX, split, kiln_cpu_number(w, 0));
        s.split = kiln_cpu_least(w, split, size).text;
    } else {
        s.spare = kiln_cpu_new_array(c, inst.type, kiln_cpu_size(c, axis) + OVERRUN_KEYS);
    }
    kiln_cpu_visit(c, NULL, inst.axes & ~kiln_cpu_bit(axis), CPU_NO_AXIS, sort_row, &s);
    kiln_cpu_close_guard(c, stack_bytes);
    kiln_cpu_bind(c, statement, s.to, (cpu_value){0});
}
