/* Reductions, vectorised either along the reduction axis or along an axis of the result. */
#include "codegen/cpu/lowering.h"

enum {
    ACCUMULATORS = 4,         /* enough to hide the latency of an addition */
    MOST_UNROLLED_CYCLES = 8, /* a longer body hides it unaided */
    LONGEST_SUM = 4096,       /* the lanes that one accumulator takes */
    MOST_SIDE_BY_SIDE = 8,
    PANEL = 64,
    WIDE_BAND = 1024,
    BAND_PREFETCH_BYTES = 1024,
    BAND_ROWS = 8 /* as many streams as the hardware prefetcher follows */
};

typedef struct reduction {
    kiln_op op;
    kiln_ref value;
    int axis;
    const cpu_binding *var;
    cpu_value identity;
    bool unrolls;
} reduction;

static cpu_value new_accumulator(cpu_lowering *c, const reduction *r) {
    return kiln_cpu_declare(&c->w, r->identity.type, true, kiln_cpu_splat(&c->w, r->identity).text);
}

static cpu_value copy_of(cpu_lowering *c, cpu_value variable) {
    return kiln_cpu_declare(&c->w, variable.type, variable.is_vector, variable.text);
}

static void accumulate(cpu_lowering *c, const reduction *r, const cpu_point *point,
                       cpu_value accumulator) {
    cpu_writer *w = &c->w;
    const kiln_inst *inst = &c->ir->insts[r->value];
    cpu_value before = copy_of(c, accumulator), after;
    if (r->op == KILN_OP_ADD && inst->op == KILN_OP_MUL && kiln_dtype_is_float(inst->type) &&
        !kiln_cpu_binding(c, r->value)) {
        cpu_value a = kiln_cpu_value_at(c, point, inst->args[0]);
        cpu_value b = kiln_cpu_value_at(c, point, inst->args[1]);
        after = kiln_cpu_apply(w, KILN_OP_FMA, inst->type, (cpu_value[]){a, b, before});
    } else {
        after = kiln_cpu_binary(w, r->op, before, kiln_cpu_value_at(c, point, r->value));
    }
    after = kiln_cpu_select(w, point->at[r->axis]->live, after, before);
    kiln_cpu_line(w, "%s = %s;", accumulator.text, after.text);
}

const char *kiln_cpu_variable_at(cpu_lowering *c, const cpu_point *point, const cpu_binding *var,
                                 bool is_vector) {
    if (!var->tile) return var->scalar.text;
    const char *address = kiln_cpu_tile_address(c, point, var->tile);
    return is_vector ? CPU_FORMAT(&c->w, "AT(%s, %s)", kiln_cpu_type_name(var->tile->type, false),
                                  address)
                     : CPU_FORMAT(&c->w, "*(%s)", address);
}

static void reduce_into_variable(cpu_lowering *c, const reduction *r, const cpu_point *point,
                                 cpu_value part) {
    cpu_writer *w = &c->w;
    const char *target = kiln_cpu_variable_at(c, point, r->var, part.is_vector);
    cpu_value before = kiln_cpu_declare(w, part.type, part.is_vector, target);
    kiln_cpu_line(w, "%s = %s;", target, kiln_cpu_binary(w, r->op, before, part).text);
}

static cpu_value reduce_lanes(cpu_lowering *c, kiln_op op, cpu_value vector) {
    cpu_writer *w = &c->w;
    for (int distance = w->lanes / 2; distance; distance /= 2) {
        cpu_value swapped = kiln_cpu_define(w, vector.type, true, vector.depth,
                                            CPU_FORMAT(w, "SWAP(%s, %d)", vector.text, distance));
        vector = kiln_cpu_binary(w, op, vector, swapped);
    }
    return kiln_cpu_define(w, vector.type, false, vector.depth,
                           CPU_FORMAT(w, "%s[0]", vector.text));
}

/* Reduces the lanes from `from` to `end`, multiples of ACCUMULATORS vectors. */
static cpu_value reduce_interior(cpu_lowering *c, const reduction *r, const cpu_point *point,
                                 cpu_value from, cpu_value end) {
    cpu_writer *w = &c->w;
    cpu_value totals[ACCUMULATORS];
    for (int i = 0; i < ACCUMULATORS; i++) totals[i] = new_accumulator(c, r);
    cpu_value counter = kiln_cpu_open_loop(w, from, end, ACCUMULATORS * w->lanes);
    for (int i = 0; i < ACCUMULATORS; i++) {
        cpu_value first = kiln_cpu_sum(w, counter, kiln_cpu_number(w, i * w->lanes));
        cpu_point inside = kiln_cpu_at_vector(c, point, r->axis, first, true);
        accumulate(c, r, &inside, totals[i]);
    }
    kiln_cpu_close(w);
    for (int distance = ACCUMULATORS / 2; distance; distance /= 2)
        for (int i = 0; i < distance; i++)
            totals[i] = kiln_cpu_binary(w, r->op, totals[i], totals[i + distance]);
    return copy_of(c, totals[0]);
}

static void reduce_span(cpu_lowering *c, const reduction *r, const cpu_point *point, cpu_value from,
                        cpu_value end) {
    cpu_writer *w = &c->w;
    cpu_value total, first;
    if (r->unrolls) {
        cpu_value done = kiln_cpu_round_down(w, end, ACCUMULATORS * w->lanes);
        total = reduce_interior(c, r, point, from, done);
        first = kiln_cpu_open_loop(w, done, end, w->lanes);
    } else {
        total = new_accumulator(c, r);
        bool is_one_vector = kiln_cpu_size(c, r->axis) <= w->lanes;
        first = kiln_cpu_open_loop(w, from, is_one_vector ? kiln_cpu_number(w, 1) : end, w->lanes);
    }
    cpu_point inside = kiln_cpu_at_vector(c, point, r->axis, first, false);
    accumulate(c, r, &inside, total);
    kiln_cpu_close(w);
    reduce_into_variable(c, r, point, reduce_lanes(c, r->op, copy_of(c, total)));
}

/* A long sum of floats is taken in spans, for accuracy. */
static void reduce_row(cpu_lowering *c, const cpu_point *point, const void *context) {
    const reduction *r = context;
    cpu_writer *w = &c->w;
    cpu_value extent = kiln_cpu_extent(c, r->axis);
    int64_t span = r->unrolls ? ACCUMULATORS * LONGEST_SUM : LONGEST_SUM;
    if (r->op != KILN_OP_ADD || !kiln_dtype_is_float(r->identity.type) ||
        kiln_cpu_size(c, r->axis) <= span) {
        reduce_span(c, r, point, kiln_cpu_number(w, 0), extent);
        return;
    }
    cpu_value from = kiln_cpu_open_axis(c, r->axis, span);
    reduce_span(c, r, point, from,
                kiln_cpu_least(w, kiln_cpu_sum(w, from, kiln_cpu_number(w, span)), extent));
    kiln_cpu_close(w);
}

/* A block of rows of the reduction axis, when an axis of the result is vectorised. */
typedef struct band {
    const reduction *r;
    int vector;
    int side_by_side; /* vectors that share each row's address arithmetic */
    cpu_value first, end;
} band;

/* Reduces the band's columns from `from` to `to`, `count` vectors at a time. With a count above 1,
 * all their lanes must be live. */
static void reduce_vectors(cpu_lowering *c, const cpu_point *point, const band *b, cpu_value from,
                           cpu_value to, int count) {
    cpu_writer *w = &c->w;
    cpu_value totals[MOST_SIDE_BY_SIDE], first = kiln_cpu_open_loop(w, from, to, count * w->lanes);
    cpu_point points[MOST_SIDE_BY_SIDE];
    for (int i = 0; i < count; i++) {
        cpu_value lane = kiln_cpu_sum(w, first, kiln_cpu_number(w, i * w->lanes));
        points[i] = kiln_cpu_at_vector(c, point, b->vector, lane, count > 1);
        totals[i] = new_accumulator(c, b->r);
    }
    cpu_value row = kiln_cpu_open_loop(w, b->first, b->end, 1);
    for (int i = 0; i < count; i++) {
        cpu_point inside = kiln_cpu_at_lane(c, &points[i], b->r->axis, row);
        accumulate(c, b->r, &inside, totals[i]);
    }
    kiln_cpu_close(w);
    for (int i = 0; i < count; i++)
        reduce_into_variable(c, b->r, &points[i], copy_of(c, totals[i]));
    kiln_cpu_close(w);
}

static void reduce_band(cpu_lowering *c, const cpu_point *point, const void *context) {
    const band *b = context;
    cpu_writer *w = &c->w;
    cpu_value extent = kiln_cpu_extent(c, b->vector), done = kiln_cpu_number(w, 0);
    if (b->side_by_side > 1) {
        done = kiln_cpu_round_down(w, extent, b->side_by_side * w->lanes);
        reduce_vectors(c, point, b, kiln_cpu_number(w, 0), done, b->side_by_side);
    }
    if (!extent.is_constant || !kiln_cpu_is(done, extent.number))
        reduce_vectors(c, point, b, done, extent, 1);
}

static void reduce_bands(cpu_lowering *c, const reduction *r, kiln_axis_set kept, int vector) {
    cpu_writer *w = &c->w;
    cpu_roots roots = {{r->value}};
    kiln_cpu_tabulate(c, roots, r->axis, false);
    /* A bound may leave far fewer vectors than the axis has room for. But a panel of weights is
     * whole, and the prefetcher follows it only if it is read row by row. */
    cpu_value extent = kiln_cpu_extent(c, vector);
    int64_t size = kiln_cpu_size(c, vector), likely = kiln_most(size / 4, kiln_least(size, PANEL));
    int64_t sure = (extent.is_constant ? extent.number : likely) / w->lanes;
    bool is_cheap = kiln_cpu_work_along(c, roots, vector).cycles <= MOST_UNROLLED_CYCLES;
    band b = {r, vector, is_cheap ? (int)kiln_least(sure, MOST_SIDE_BY_SIDE) : 1};
    b.first = kiln_cpu_open_axis(c, r->axis, BAND_ROWS);
    b.end = kiln_cpu_least(w, kiln_cpu_sum(w, b.first, kiln_cpu_number(w, BAND_ROWS)),
                           kiln_cpu_extent(c, r->axis));
    c->prefetch_bytes = kiln_cpu_size(c, vector) >= WIDE_BAND ? BAND_PREFETCH_BYTES : 0;
    kiln_cpu_visit(c, NULL, kept ^ kiln_cpu_bit(vector), CPU_NO_AXIS, reduce_band, &b);
    c->prefetch_bytes = 0;
    kiln_cpu_close(w);
}

void kiln_cpu_reduce(cpu_lowering *c, kiln_ref statement) {
    if (kiln_cpu_sum_byte_dots(c, statement)) return;
    const kiln_inst *inst = &c->ir->insts[statement];
    reduction r = {.op = (kiln_op)inst->imm, .value = inst->args[1]};
    r.axis = kiln_cpu_first_axis(kiln_ir_axes(c->ir, inst->args[2]));
    r.var = kiln_cpu_binding(c, inst->args[0]);
    kiln_dtype type = kiln_ir_type(c->ir, inst->args[0]);
    r.identity = kiln_cpu_constant(&c->w, type, kiln_op_exact_identity(r.op, type));

    cpu_roots roots = {{r.value}};
    kiln_axis_set kept = kiln_ir_axes(c->ir, inst->args[0]);
    kiln_axis_set choices = kiln_cpu_bit(r.axis) | (kept ? kiln_cpu_bit(r.var->tile->inner) : 0);
    int vector = kiln_cpu_best_axis(c, roots, choices);
    if (vector != r.axis) {
        reduce_bands(c, &r, kept, vector);
        return;
    }
    if (kiln_cpu_lanes_of(c, kept) > 2) kiln_cpu_tabulate(c, roots, r.axis, true);
    cpu_work work = kiln_cpu_work_along(c, roots, r.axis);
    r.unrolls = work.cycles <= MOST_UNROLLED_CYCLES &&
                kiln_cpu_size(c, r.axis) >= 2 * ACCUMULATORS * c->w.lanes;
    kiln_cpu_visit(c, NULL, kept, CPU_NO_AXIS, reduce_row, &r);
}
