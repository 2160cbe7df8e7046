/* Software prefetching, for accesses that the hardware prefetcher misses: it needs long runs. */
#include "codegen/cpu/lowering.h"

#include "passes/address.h"

enum { LINE_BYTES = 64 };

static const char *buffer_of(const cpu_lowering *c, kiln_ref access) {
    return kiln_cpu_binding(c, c->ir->insts[access].args[0])->scalar.text;
}

static bool divides_along(cpu_lowering *c, kiln_ref access, int axis) {
    return kiln_cpu_work_along(c, (cpu_roots){{c->ir->insts[access].args[1]}}, axis).divisions;
}

void kiln_cpu_prefetch_row(cpu_lowering *c, const cpu_point *point, kiln_ref ref, int axis,
                           int lanes) {
    cpu_writer *w = &c->w;
    const kiln_inst *inst = &c->ir->insts[ref];
    cpu_value last = kiln_cpu_difference(w, kiln_cpu_extent(c, axis), kiln_cpu_number(w, 1));
    cpu_value lane = kiln_cpu_sum(w, point->at[axis]->index.base, kiln_cpu_number(w, lanes));
    cpu_point ahead = kiln_cpu_at_lane(c, point, axis, kiln_cpu_least(w, lane, last));
    cpu_index index = kiln_cpu_index_at(c, &ahead, inst->args[1]);
    if (!kiln_cpu_index_steps_by(c, &index, 1)) return;
    kiln_cpu_line(w, "__builtin_prefetch(%s + %s, %s);", buffer_of(c, ref), index.base.text,
                  inst->op == KILN_OP_STORE ? "1, 3" : "0, 2");
}

static void prefetch_lane(cpu_lowering *c, const cpu_access *access, int lane, int bytes) {
    const cpu_index *index = &access->index;
    cpu_value offset =
        kiln_cpu_sum(&c->w, index->base, kiln_cpu_number(&c->w, index->pattern[lane]));
    const char *varying =
        index->varying.text ? CPU_FORMAT(&c->w, " + %s[%d]", index->varying.text, lane) : "";
    cpu_value line = {CPU_FORMAT(&c->w, "__builtin_prefetch((char *)(%s + %s%s) + %d, 0, 2);",
                                 access->pointer, offset.text, varying, bytes),
                      .depth = c->w.depth};
    kiln_hash key = {0};
    kiln_hash_string(&key, line.text);
    if (kiln_cpu_recall(&c->w, key, &line)) return; /* the steps of an unrolled loop share it */
    kiln_cpu_remember(&c->w, key, line);
    kiln_cpu_line(&c->w, "%s", line.text);
}

void kiln_cpu_prefetch_ahead(cpu_lowering *c, const cpu_access *access) {
    enum { STRIDED_FACTOR = 4 }; /* strided lanes move through memory faster */
    if (!c->prefetch_bytes || kiln_cpu_index_steps_by(c, &access->index, 0)) return;
    if (kiln_cpu_index_steps_by(c, &access->index, 1)) {
        prefetch_lane(c, access, 0, c->prefetch_bytes);
        return;
    }
    prefetch_lane(c, access, 0, STRIDED_FACTOR * c->prefetch_bytes);
    prefetch_lane(c, access, c->w.lanes / 2, STRIDED_FACTOR * c->prefetch_bytes);
}

int kiln_cpu_short_rows(cpu_lowering *c, kiln_ref store, int vector) {
    enum { FEWEST_LANES = 8192, LONGEST_ROW = 256 };
    kiln_axis_set axes = kiln_ir_axes(c->ir, store);
    if (__builtin_popcountll(axes) != 2 || kiln_cpu_lanes_of(c, axes) < FEWEST_LANES ||
        kiln_cpu_size(c, vector) > LONGEST_ROW || kiln_cpu_streams(c))
        return CPU_NO_AXIS;
    int row = kiln_cpu_first_axis(axes ^ kiln_cpu_bit(vector));
    return divides_along(c, store, row) ? CPU_NO_AXIS : row;
}

/* Whether it can be evaluated anywhere in the kernel, without touching memory. */
static bool is_arithmetic(const kiln_ir *ir, kiln_ref expression) {
    kiln_ref_set parts;
    kiln_find_subexpressions(ir, expression, &parts);
    for (kiln_ref ref = 1; ref <= expression; ref++) {
        kiln_op op = ir->insts[ref].op;
        if (kiln_ref_set_has(&parts, ref) &&
            (op == KILN_OP_LOAD || op == KILN_OP_REINDEX || kiln_ops[op].flags & KILN_STATEMENT))
            return false;
    }
    return true;
}

kiln_ref kiln_cpu_store_after(cpu_lowering *c, kiln_ref dot, int row, int column) {
    enum { FEWEST_LANES = 1024 };
    const kiln_ir *ir = c->ir;
    kiln_axis_set axes = kiln_cpu_bit(row) | kiln_cpu_bit(column);
    kiln_ref next = dot + 1;
    while (next < ir->count && (ir->insts[next].op == KILN_OP_READ ||
                                !(kiln_ops[ir->insts[next].op].flags & KILN_STATEMENT)))
        next++;
    if (next == ir->count || ir->insts[next].op != KILN_OP_STORE || kiln_cpu_streams(c) ||
        kiln_cpu_lanes_of(c, axes) < FEWEST_LANES)
        return 0;
    kiln_ref index = ir->insts[next].args[1];
    bool suits = kiln_ir_axes(ir, index) == axes && is_arithmetic(ir, index) &&
                 !divides_along(c, next, row) && !divides_along(c, next, column) &&
                 kiln_cpu_access_cost(c, next, column) == 1;
    return suits ? next : 0;
}

void kiln_cpu_prefetch_store(cpu_lowering *c, const cpu_point *point, kiln_ref store, int lanes) {
    cpu_value first = kiln_cpu_index_at(c, point, c->ir->insts[store].args[1]).base;
    int line = LINE_BYTES / (int)kiln_dtype_size(kiln_ir_type(c->ir, store));
    for (int lane = 0; lane < lanes; lane += line)
        kiln_cpu_line(&c->w, "__builtin_prefetch(%s + %s + %d, 1, 2);", buffer_of(c, store),
                      first.text, lane);
}

bool kiln_cpu_prefetches_next_tile(cpu_lowering *c, kiln_ref load, int vector) {
    const kiln_inst *inst = &c->ir->insts[load];
    return kiln_cpu_streams(c) && inst->op == KILN_OP_LOAD && is_arithmetic(c->ir, inst->args[1]) &&
           !divides_along(c, load, vector) &&
           !divides_along(c, load, kiln_cpu_first_axis(inst->axes ^ kiln_cpu_bit(vector)));
}

/* So memory is read while it is written, as in a copy. The next instance goes on along `vector`.
 * Its tile is fetched in the order of memory, as many elements at a time as are stored. */
void kiln_cpu_prefetch_next_tile(cpu_lowering *c, const cpu_point *point, kiln_ref load,
                                 int vector) {
    cpu_writer *w = &c->w;
    const kiln_inst *inst = &c->ir->insts[load];
    int source = kiln_cpu_first_axis(inst->axes ^ kiln_cpu_bit(vector));
    cpu_value rows = kiln_cpu_number(w, kiln_cpu_size(c, vector)),
              length = kiln_cpu_number(w, kiln_cpu_size(c, source));
    cpu_value stored = kiln_cpu_sum(w, kiln_cpu_product(w, point->at[source]->index.base, rows),
                                    point->at[vector]->index.base);
    cpu_value row = kiln_cpu_sum(w, rows, kiln_cpu_binary(w, KILN_OP_INDEX_DIV, stored, length));
    cpu_point ahead = kiln_cpu_at_lane(c, point, vector, row);
    ahead =
        kiln_cpu_at_lane(c, &ahead, source, kiln_cpu_binary(w, KILN_OP_INDEX_MOD, stored, length));
    kiln_cpu_line(w, "__builtin_prefetch(%s + %s, 0, 2);", buffer_of(c, load),
                  kiln_cpu_index_at(c, &ahead, inst->args[1]).base.text);
}
