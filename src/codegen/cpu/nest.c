/* Loop nests over the lanes of a statement, and the tiles that are computed before them: tables of
 * what the loops would recompute, and transposed copies of what they would gather. */
#include "codegen/cpu/lowering.h"

#include "passes/address.h"

#include <inttypes.h>

enum {
    MOST_TEMPORARY_LANES = 1 << 18,
    MOST_TEMPORARIES = 80,
    FEWEST_SHARING_ITERATIONS = 3, /* of the loops around a table, for it to pay */
    MOST_REPEATED_CYCLES = 24      /* for a body to be duplicated as a masked tail */
};

int64_t kiln_cpu_open_guard(cpu_lowering *c, kiln_axis_set axes) {
    cpu_writer *w = &c->w;
    const char *condition = NULL;
    for (; axes; axes &= axes - 1) {
        cpu_value extent = kiln_cpu_extent(c, kiln_cpu_first_axis(axes));
        if (extent.is_constant && extent.number > 0) continue;
        condition = CPU_FORMAT(w, "%s%s%s > 0", condition ? condition : "", condition ? " && " : "",
                               extent.text);
    }
    kiln_cpu_open(w, condition ? CPU_FORMAT(w, "if (%s)", condition) : "");
    kiln_cpu_fence(w);
    return c->stack_bytes;
}

void kiln_cpu_close_guard(cpu_lowering *c, int64_t stack_bytes) {
    kiln_cpu_close(&c->w);
    c->stack_bytes = stack_bytes;
}

cpu_value kiln_cpu_open_axis(cpu_lowering *c, int axis, int64_t step) {
    cpu_writer *w = &c->w;
    cpu_value end =
        kiln_cpu_size(c, axis) <= step ? kiln_cpu_number(w, 1) : kiln_cpu_extent(c, axis);
    return kiln_cpu_open_loop(w, kiln_cpu_number(w, 0), end, step);
}

typedef struct walk {
    int vector;
    bool splits; /* into an unmasked main loop and a masked tail */
    cpu_body body;
    const void *context;
    cpu_roots bound_tests; /* at whose changes the main loop is partitioned */
} walk;

static void walk_vectors(cpu_lowering *c, const cpu_point *point, const walk *how) {
    if (how->bound_tests.refs[0]) {
        kiln_cpu_visit_partitions(c, point, how->vector, &how->bound_tests, how->body,
                                  how->context);
        return;
    }
    cpu_writer *w = &c->w;
    cpu_value extent = kiln_cpu_extent(c, how->vector), first;
    bool is_whole = kiln_cpu_has_whole_vectors(c, how->vector);
    if (how->splits && !is_whole && kiln_cpu_size(c, how->vector) > 2 * w->lanes) {
        first = kiln_cpu_round_down(w, extent, w->lanes);
        cpu_value counter = kiln_cpu_open_loop(w, kiln_cpu_number(w, 0), first, w->lanes);
        cpu_point interior = kiln_cpu_at_vector(c, point, how->vector, counter, true);
        how->body(c, &interior, how->context);
        kiln_cpu_close(w);
        kiln_cpu_open(w, CPU_FORMAT(w, "if (%s < %s)", first.text, extent.text));
        kiln_cpu_fence(w);
    } else {
        first = kiln_cpu_open_axis(c, how->vector, w->lanes);
    }
    cpu_point tail = kiln_cpu_at_vector(c, point, how->vector, first, false);
    how->body(c, &tail, how->context);
    kiln_cpu_close(w);
}

static void walk_lanes(cpu_lowering *c, const cpu_point *point, kiln_axis_set axes,
                       const walk *how) {
    if (axes) {
        int axis = kiln_cpu_first_axis(axes);
        cpu_point inside = kiln_cpu_at_lane(c, point, axis, kiln_cpu_open_axis(c, axis, 1));
        walk_lanes(c, &inside, axes & (axes - 1), how);
        kiln_cpu_close(&c->w);
    } else if (how->vector == CPU_NO_AXIS) {
        how->body(c, point, how->context);
    } else {
        walk_vectors(c, point, how);
    }
}

static kiln_axis_set without(kiln_axis_set axes, int axis) {
    return axis == CPU_NO_AXIS ? axes : axes & ~kiln_cpu_bit(axis);
}

void kiln_cpu_visit(cpu_lowering *c, const cpu_point *point, kiln_axis_set axes, int vector,
                    cpu_body body, const void *context) {
    cpu_point start = point ? *point : (cpu_point){.serial = ++c->w.serial};
    walk_lanes(c, &start, without(axes, vector), &(walk){vector, false, body, context});
}

void kiln_cpu_visit_vectors(cpu_lowering *c, const cpu_point *point, int vector, cpu_body body,
                            const void *context) {
    walk_vectors(c, point, &(walk){vector, true, body, context});
}

/* Finds the largest subexpressions that pass a test. It does not enter a `reindex`, whose operand
 * may not be safe to evaluate at every lane. */
typedef struct search {
    bool (*wants)(cpu_lowering *, const struct search *, kiln_ref);
    kiln_axis_set axes;
    int axis;
    kiln_ref statement;
    bool enters_indices;
    kiln_ref found[MOST_TEMPORARIES];
    int count;
    kiln_ref_set seen;
} search;

static void search_expression(cpu_lowering *c, search *s, kiln_ref ref) {
    const kiln_inst *inst = &c->ir->insts[ref];
    if (!inst->axes || kiln_ref_set_has(&s->seen, ref) || s->count == MOST_TEMPORARIES) return;
    s->seen.words[ref / 64] |= (uint64_t)1 << ref % 64;
    bool is_value = kiln_ops[inst->op].flags & KILN_LAZY || inst->op == KILN_OP_FETCH ||
                    kiln_cpu_binding(c, ref);
    if (is_value && inst->op != KILN_OP_VAR && s->wants(c, s, ref)) {
        s->found[s->count++] = ref;
        return;
    }
    if (kiln_cpu_binding(c, ref) || inst->op == KILN_OP_REINDEX) return;
    bool is_access = inst->op == KILN_OP_LOAD || inst->op >= KILN_OP_FETCH;
    for (int k = is_access && !s->enters_indices ? 2 : 0; k < kiln_ops[inst->op].arity; k++)
        search_expression(c, s, inst->args[k]);
}

static void search_roots(cpu_lowering *c, search *s, cpu_roots roots) {
    for (size_t i = 0; i < KILN_LENGTH(roots.refs); i++) search_expression(c, s, roots.refs[i]);
}

static bool is_worth_a_table(cpu_lowering *c, const search *s, kiln_ref ref) {
    if (kiln_ir_axes(c->ir, ref) != s->axes || kiln_cpu_binding(c, ref)) return false;
    /* An index that stays lazy may have a known pattern, which a table would hide. */
    if (!s->enters_indices && kiln_dtype_is_integer(kiln_ir_type(c->ir, ref))) return false;
    cpu_work work = kiln_cpu_work_along(c, (cpu_roots){{ref}}, s->axis);
    return s->enters_indices ? work.divisions > 0 : work.is_costly;
}

static void materialize(cpu_lowering *c, kiln_ref ref, int inner, int rows) {
    const kiln_inst *inst = &c->ir->insts[ref];
    cpu_tile *tile = kiln_cpu_new_tile(c, inst->type, inst->axes, inner, rows, false);
    kiln_cpu_fill(c, tile, ref, rows > 1);
    kiln_cpu_bind(c, ref, tile, (cpu_value){0});
}

void kiln_cpu_tabulate(cpu_lowering *c, cpu_roots roots, int inner, bool is_vector) {
    if (kiln_cpu_size(c, inner) > MOST_TEMPORARY_LANES) return;
    search s = {is_worth_a_table, kiln_cpu_bit(inner), inner, .enters_indices = !is_vector};
    search_roots(c, &s, roots);
    for (int i = 0; i < s.count; i++) materialize(c, s.found[i], inner, 1);
}

/* The axis to read an expression along before transposing it to `inner`, or `inner` itself if that
 * does not pay. */
static int source_axis(cpu_lowering *c, kiln_ref ref, int inner) {
    kiln_axis_set axes = kiln_ir_axes(c->ir, ref);
    if (__builtin_popcountll(axes) != 2 || !(axes & kiln_cpu_bit(inner))) return inner;
    int other = kiln_cpu_first_axis(without(axes, inner));
    if (2 * kiln_least(kiln_cpu_size(c, inner), kiln_cpu_size(c, other)) < c->w.lanes) return inner;
    int along = kiln_cpu_work_along(c, (cpu_roots){{ref}}, inner).cycles;
    cpu_work across = kiln_cpu_work_along(c, (cpu_roots){{ref}}, other);
    bool gathers = along > c->w.lanes;
    return gathers && kiln_cpu_best_axis(c, (cpu_roots){{ref}}, axes) == other && across.cycles
               ? other
               : inner;
}

static bool is_worth_transposing(cpu_lowering *c, const search *s, kiln_ref ref) {
    kiln_op op = c->ir->insts[ref].op;
    return (op == KILN_OP_LOAD || op == KILN_OP_FETCH || op == KILN_OP_REINDEX
                ? !kiln_cpu_binding(c, ref)
                : op == KILN_OP_READ || op == KILN_OP_SCAN) &&
           kiln_cpu_lanes_of(c, kiln_ir_axes(c->ir, ref)) <= MOST_TEMPORARY_LANES &&
           kiln_cpu_access_cost(c, ref, s->axis) > c->w.lanes &&
           source_axis(c, ref, s->axis) != s->axis;
}

/* The bindings that transposed copies replace during one loop nest. */
typedef struct displaced {
    kiln_ref refs[MOST_TEMPORARIES];
    cpu_binding bindings[MOST_TEMPORARIES];
    int count;
} displaced;

static void transpose_gathers(cpu_lowering *c, cpu_roots roots, int vector, displaced *before) {
    search s = {is_worth_transposing, .axis = vector};
    search_roots(c, &s, roots);
    for (; before->count < s.count; before->count++) {
        kiln_ref ref = before->refs[before->count] = s.found[before->count];
        before->bindings[before->count] = c->bindings[ref];
        if (!c->transposed && kiln_cpu_prefetches_next_tile(c, ref, vector)) c->transposed = ref;
        materialize(c, ref, vector, c->w.lanes);
    }
}

static bool is_bound_test(cpu_lowering *c, const search *s, kiln_ref ref) {
    return kiln_cpu_is_bound_test(c, ref, s->axis);
}

/* None, unless most vectors of a row lie between their changes. */
static cpu_roots find_bound_tests(cpu_lowering *c, cpu_roots roots, int vector) {
    enum { VECTORS_PER_TEST = 8 };
    cpu_roots tests = {0};
    cpu_value extent = kiln_cpu_extent(c, vector);
    int64_t vectors = (extent.is_constant ? extent.number : kiln_cpu_size(c, vector)) / c->w.lanes;
    int64_t most = kiln_least(vectors / VECTORS_PER_TEST, KILN_LENGTH(tests.refs));
    search s = {is_bound_test, .axis = vector};
    if (most > 0) search_roots(c, &s, roots);
    for (int i = 0; i < s.count && s.count <= most; i++) tests.refs[i] = s.found[i];
    return tests;
}

typedef struct outer_vectors {
    kiln_axis_set others;
    walk inside;
} outer_vectors;

static void walk_inside(cpu_lowering *c, const cpu_point *point, const void *context) {
    const outer_vectors *outer = context;
    walk_lanes(c, point, outer->others, &outer->inside);
}

static void walk_tile(cpu_lowering *c, cpu_roots roots, kiln_axis_set others, int vector,
                      cpu_body body, const void *context) {
    cpu_point start = {.serial = ++c->w.serial};
    bool is_shared = kiln_cpu_lanes_of(c, others) >= FEWEST_SHARING_ITERATIONS;
    cpu_work work = kiln_cpu_work_along(c, roots, vector);
    bool is_one_vector = kiln_cpu_size(c, vector) <= c->w.lanes;
    if (is_shared && !is_one_vector) {
        kiln_cpu_tabulate(c, roots, vector, true);
        work = kiln_cpu_work_along(c, roots, vector);
    }
    if (is_shared && work.divisions) {
        /* The lanes' offsets need divisions, so the vector loop goes outermost and all rows share
         * them. */
        if (!is_one_vector) kiln_cpu_tabulate(c, roots, kiln_cpu_last_axis(others), false);
        outer_vectors outer = {others, {CPU_NO_AXIS, false, body, context}};
        walk_vectors(c, &start, &(walk){vector, false, walk_inside, &outer});
        return;
    }
    walk how = {vector, work.cycles <= MOST_REPEATED_CYCLES, body, context};
    if (how.splits) how.bound_tests = find_bound_tests(c, roots, vector);
    walk_lanes(c, &start, others, &how);
}

void kiln_cpu_nest(cpu_lowering *c, cpu_roots roots, kiln_axis_set axes, int vector, cpu_body body,
                   const void *context) {
    if (!axes) {
        body(c, &(cpu_point){.serial = ++c->w.serial}, context);
        return;
    }
    displaced before = {.count = 0};
    kiln_ref outer = c->transposed;
    if (without(axes, vector)) transpose_gathers(c, roots, vector, &before);
    walk_tile(c, roots, without(axes, vector), vector, body, context);
    c->transposed = outer;
    while (before.count--) c->bindings[before.refs[before.count]] = before.bindings[before.count];
}

typedef struct filling {
    const cpu_tile *tile;
    kiln_ref value;
} filling;

static cpu_value value_for(cpu_lowering *c, const cpu_point *point, const filling *f) {
    return kiln_cpu_cast(&c->w, f->tile->type, kiln_cpu_value_at(c, point, f->value));
}

static void fill_vector(cpu_lowering *c, const cpu_point *point, const void *context) {
    const filling *f = context;
    cpu_access access = kiln_cpu_tile_access(c, point, f->tile);
    kiln_cpu_store(c, &access, value_for(c, point, f));
}

/* Reads a square of vectors along `source`, and writes it along the tile's inner axis. */
static void fill_square(cpu_lowering *c, const filling *f, int source, cpu_value along,
                        cpu_value across) {
    cpu_writer *w = &c->w;
    int inner = f->tile->inner;
    const char *type = kiln_cpu_type_name(f->tile->type, false);
    const char *square = kiln_cpu_new_name(w, "square");
    kiln_cpu_line(w, "%sv %s[LANES];", type, square);
    cpu_point point = kiln_cpu_at_vector(c, &(cpu_point){0}, source, along, false);
    cpu_value rows = kiln_cpu_least(w, kiln_cpu_difference(w, kiln_cpu_extent(c, inner), across),
                                    kiln_cpu_number(w, w->lanes));
    cpu_value row = kiln_cpu_open_loop(w, kiln_cpu_number(w, 0), rows, 1);
    cpu_point inside = kiln_cpu_at_lane(c, &point, inner, kiln_cpu_sum(w, across, row));
    if (c->ir->insts[f->value].op == KILN_OP_LOAD && !kiln_cpu_binding(c, f->value) &&
        kiln_cpu_size(c, inner) > 2 * w->lanes && !c->prefetch_bytes && f->value != c->transposed)
        kiln_cpu_prefetch_row(c, &inside, f->value, inner, w->lanes);
    cpu_value value = value_for(c, &inside, f);
    if (value.type == KILN_BOOL) value = kiln_cpu_cast(w, KILN_U8, value);
    kiln_cpu_line(w, "%s[%s] = %s;", square, row.text, kiln_cpu_splat(w, value).text);
    kiln_cpu_close(w);

    point = kiln_cpu_at_lane(c, &point, source, along);
    point = kiln_cpu_at_lane(c, &point, inner, across);
    c->transposed_types |= 1u << f->tile->type;
    kiln_cpu_line(w, "transpose_%s(%s, %" PRId64 ", %s, %s);", type,
                  kiln_cpu_tile_address(c, &point, f->tile), f->tile->strides[source], square,
                  rows.text);
}

static void fill_transposed(cpu_lowering *c, const filling *f, int source) {
    cpu_roots roots = {{f->value}};
    int lanes = c->w.lanes, inner = f->tile->inner;
    cpu_value along, across;
    if (kiln_cpu_size(c, source) > lanes) kiln_cpu_tabulate(c, roots, inner, false);
    if (kiln_cpu_work_along(c, roots, source).divisions) {
        along = kiln_cpu_open_axis(c, source, lanes);
        across = kiln_cpu_open_axis(c, inner, lanes);
    } else {
        across = kiln_cpu_open_axis(c, inner, lanes);
        along = kiln_cpu_open_axis(c, source, lanes);
    }
    fill_square(c, f, source, along, across);
    kiln_cpu_close(&c->w);
    kiln_cpu_close(&c->w);
}

void kiln_cpu_fill(cpu_lowering *c, const cpu_tile *tile, kiln_ref value, bool has_padded_rows) {
    filling f = {tile, value};
    int64_t stack_bytes = kiln_cpu_open_guard(c, 0);
    int source = has_padded_rows ? source_axis(c, value, tile->inner) : tile->inner;
    if (source == tile->inner)
        kiln_cpu_nest(c, (cpu_roots){{value}}, tile->axes, source, fill_vector, &f);
    else
        fill_transposed(c, &f, source);
    kiln_cpu_close_guard(c, stack_bytes);
}

static bool is_costly_and_shared(cpu_lowering *c, const search *s, kiln_ref ref) {
    const kiln_inst *inst = &c->ir->insts[ref];
    return kiln_ops[inst->op].flags & KILN_COSTLY && inst->axes == s->axes &&
           c->lifetimes[ref].last_use > s->statement && !kiln_cpu_binding(c, ref);
}

void kiln_cpu_keep_shared(cpu_lowering *c, cpu_roots statements) {
    kiln_axis_set axes = kiln_ir_axes(c->ir, statements.refs[0]);
    if (!axes || kiln_cpu_lanes_of(c, axes) > MOST_TEMPORARY_LANES) return;
    search s = {is_costly_and_shared, axes};
    for (size_t i = 0; i < KILN_LENGTH(statements.refs) && statements.refs[i]; i++)
        s.statement = statements.refs[i];
    search_roots(c, &s, statements);
    for (int i = 0; i < s.count; i++) {
        kiln_ref ref = s.found[i];
        int inner = kiln_cpu_best_axis(c, (cpu_roots){{ref}}, axes);
        cpu_tile *tile = kiln_cpu_new_tile(c, kiln_ir_type(c->ir, ref), axes, inner, 1, false);
        int64_t stack_bytes = kiln_cpu_open_guard(c, axes);
        kiln_cpu_fill(c, tile, ref, false);
        kiln_cpu_close_guard(c, stack_bytes);
        kiln_cpu_bind(c, ref, tile, (cpu_value){0});
    }
}
