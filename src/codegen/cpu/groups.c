/* Packs the narrow operands of a dot in 32-bit words, each a group that is consecutive along K. The
 * left one becomes rows of words, and the right one panels of them. Both are padded with zeros. */
#include "codegen/cpu/lowering.h"

#include <inttypes.h>

static kiln_ref before_widening(const kiln_ir *ir, kiln_ref ref) {
    const kiln_inst *inst = &ir->insts[ref];
    return inst->op == KILN_OP_CAST && inst->type == KILN_I32 ? inst->args[0] : ref;
}

cpu_grouped kiln_cpu_group_dot(const cpu_lowering *c, kiln_ref dot, int row, int column) {
    const kiln_ir *ir = c->ir;
    const kiln_inst *inst = &ir->insts[dot];
    kiln_dtype sums = kiln_ir_type(ir, inst->args[0]);
    bool swapped = kiln_ir_axes(ir, inst->args[1]) & kiln_cpu_bit(column) ||
                   kiln_ir_axes(ir, inst->args[2]) & kiln_cpu_bit(row);
    cpu_grouped g = {kiln_grouping_for(c->target, sums, sums, sums, 0),
                     row,
                     column,
                     kiln_cpu_first_axis(kiln_ir_axes(ir, inst->args[3])),
                     inst->args[1 + swapped],
                     inst->args[2 - swapped]};
    if (4 * c->w.lanes != c->target->vector_bytes) return g;
    kiln_ref left = before_widening(ir, g.left), right = before_widening(ir, g.right);
    int64_t points = kiln_cpu_size(c, row) * kiln_cpu_size(c, column) * kiln_cpu_size(c, g.k_axis);
    g.how =
        kiln_grouping_for(c->target, sums, kiln_ir_type(ir, left), kiln_ir_type(ir, right), points);
    if (g.how.size > 1) g.left = left, g.right = right;
    return g;
}

static cpu_value padded_k(cpu_lowering *c, const cpu_grouped *g) {
    cpu_writer *w = &c->w;
    int grain = kiln_k_grain(&g->how);
    return kiln_cpu_round_down(
        w, kiln_cpu_sum(w, kiln_cpu_extent(c, g->k_axis), kiln_cpu_number(w, grain - 1)), grain);
}

static cpu_value in_words(cpu_lowering *c, const cpu_grouped *g, cpu_value k) {
    return kiln_cpu_binary(&c->w, KILN_OP_INDEX_DIV, k, kiln_cpu_number(&c->w, g->how.size));
}

cpu_value kiln_cpu_word_count(cpu_lowering *c, const cpu_grouped *g) {
    return g->how.size == 1 ? kiln_cpu_extent(c, g->k_axis) : in_words(c, g, padded_k(c, g));
}

static const char *k_bytes(cpu_lowering *c, const cpu_grouped *g) {
    return CPU_FORMAT(&c->w, "%s * %d", kiln_cpu_extent(c, g->k_axis).text, 4 / g->how.size);
}

/* The address of a line along K: in the tile if there is one, or else where the load finds it. */
static const char *line_at(cpu_lowering *c, const cpu_grouped *g, kiln_ref load,
                           const cpu_tile *tile, int axis, cpu_value lane) {
    cpu_point point = kiln_cpu_at_lane(c, &(cpu_point){0}, axis, lane);
    point = kiln_cpu_at_lane(c, &point, g->k_axis, kiln_cpu_number(&c->w, 0));
    if (tile) return kiln_cpu_tile_address(c, &point, tile);
    cpu_access access = kiln_cpu_access_at(c, &point, load);
    return CPU_FORMAT(&c->w, "%s + %s", access.pointer, access.index.base.text);
}

void kiln_cpu_group_left(cpu_lowering *c, const cpu_grouped *g, const cpu_tile *rows) {
    cpu_writer *w = &c->w;
    w->needs |= CPU_NEEDS_GROUPS | CPU_NEEDS_PANELS;
    bool is_copy = kiln_cpu_is_contiguous(c, g->left, rows->type, g->k_axis);
    if (!is_copy) kiln_cpu_fill(c, rows, g->left, true);
    cpu_value row = kiln_cpu_open_axis(c, g->row, 1);
    kiln_cpu_line(w, "copy_words(%s, %s, %s, %d);", line_at(c, g, 0, rows, g->row, row),
                  line_at(c, g, g->left, is_copy ? NULL : rows, g->row, row), k_bytes(c, g),
                  g->how.flips);
    kiln_cpu_close(w);
}

static const char *panel_at(cpu_lowering *c, const cpu_grouped *g, const cpu_tile *panels,
                            cpu_value column, cpu_value word) {
    cpu_point point = kiln_cpu_at_lane(c, &(cpu_point){0}, g->column, column);
    point = kiln_cpu_at_lane(c, &point, g->k_axis, word);
    return kiln_cpu_tile_address(c, &point, panels);
}

/* For an operand that lies along K, whose words are whole already. */
static void transpose_words(cpu_lowering *c, const cpu_grouped *g, const cpu_tile *panels) {
    cpu_writer *w = &c->w;
    const cpu_tile *copy = NULL;
    if (!kiln_cpu_is_contiguous(c, g->right, g->how.right, g->k_axis)) {
        copy = kiln_cpu_new_tile(c, g->how.right, panels->axes, g->k_axis, 1, false);
        kiln_cpu_fill(c, copy, g->right, false);
    }
    cpu_value zero = kiln_cpu_number(w, 0);
    cpu_value last = kiln_cpu_difference(w, kiln_cpu_extent(c, g->column), kiln_cpu_number(w, 1));
    cpu_value column = kiln_cpu_open_axis(c, g->column, w->lanes);
    const char *lines = kiln_cpu_new_name(w, "lines");
    kiln_cpu_line(w, "const void *%s[LANES];", lines);
    cpu_value i = kiln_cpu_open_loop(w, zero, kiln_cpu_number(w, w->lanes), 1);
    cpu_value lane = kiln_cpu_least(w, kiln_cpu_sum(w, column, i), last);
    kiln_cpu_line(w, "%s[%s] = %s;", lines, i.text, line_at(c, g, g->right, copy, g->column, lane));
    kiln_cpu_close(w);
    kiln_cpu_line(w, "transpose_words(%s, %" PRId64 ", %s, %s);",
                  panel_at(c, g, panels, column, zero), panels->panel_width, lines, k_bytes(c, g));
    kiln_cpu_close(w);
}

typedef struct interleaving {
    const cpu_grouped *g;
    const cpu_tile *panels;
    cpu_value k;  /* the first of a group */
    bool is_edge; /* some of the group may lie past the end of K */
} interleaving;

static void interleave_group(cpu_lowering *c, const cpu_point *point, const void *context) {
    const interleaving *how = context;
    const cpu_grouped *g = how->g;
    cpu_writer *w = &c->w;
    cpu_value extent = kiln_cpu_extent(c, g->k_axis), zero = kiln_cpu_constant(w, KILN_U32, 0),
              word = zero;
    cpu_value last = kiln_cpu_difference(w, extent, kiln_cpu_number(w, 1));
    for (int i = 0; i < g->how.size; i++) {
        cpu_value k = kiln_cpu_sum(w, how->k, kiln_cpu_number(w, i));
        cpu_point at =
            kiln_cpu_at_lane(c, point, g->k_axis, how->is_edge ? kiln_cpu_least(w, k, last) : k);
        cpu_value value = kiln_cpu_cast(w, g->how.right, kiln_cpu_value_at(c, &at, g->right));
        value = kiln_cpu_apply(w, KILN_OP_BITCAST, g->how.size == 2 ? KILN_U16 : KILN_U8, &value);
        value = kiln_cpu_cast(w, KILN_U32, value);
        if (how->is_edge)
            value = kiln_cpu_select(w, kiln_cpu_binary(w, KILN_OP_LT, k, extent), value, zero);
        value = kiln_cpu_binary(w, KILN_OP_SHL, value,
                                kiln_cpu_constant(w, KILN_U32, i * 32 / g->how.size));
        word = kiln_cpu_binary(w, KILN_OP_OR, word, value);
    }
    kiln_cpu_line(
        w, "AT(u32, %s) = %s;",
        panel_at(c, g, how->panels, point->at[g->column]->index.base, in_words(c, g, how->k)),
        kiln_cpu_splat(w, word).text);
}

/* The whole groups, and then the rest with its padding: at one vector, or else at all of them. */
static void interleave_groups(cpu_lowering *c, const cpu_point *point, const void *context) {
    cpu_writer *w = &c->w;
    interleaving how = *(const interleaving *)context;
    const cpu_grouped *g = how.g;
    cpu_value whole = kiln_cpu_round_down(w, kiln_cpu_extent(c, g->k_axis), g->how.size);
    cpu_value ends[] = {kiln_cpu_number(w, 0), whole, padded_k(c, g)};
    for (int part = 0; part < 2; part++) {
        if (ends[part].is_constant && kiln_cpu_is(ends[part + 1], ends[part].number)) continue;
        how.is_edge = part;
        how.k = kiln_cpu_open_loop(w, ends[part], ends[part + 1], g->how.size);
        if (point->at[g->column])
            interleave_group(c, point, &how);
        else if (how.is_edge)
            kiln_cpu_visit(c, point, kiln_cpu_bit(g->column), g->column, interleave_group, &how);
        else
            kiln_cpu_visit_vectors(c, point, g->column, interleave_group, &how);
        kiln_cpu_close(w);
    }
}

/* For an operand that lies along its columns. If the lanes' offsets need divisions, the vector loop
 * goes outermost and all of K shares them. */
static void interleave(cpu_lowering *c, const cpu_grouped *g, const cpu_tile *panels) {
    cpu_roots roots = {{g->right}};
    interleaving how = {g, panels};
    kiln_cpu_tabulate(c, roots, g->k_axis, false);
    if (kiln_cpu_work_along(c, roots, g->column).divisions)
        kiln_cpu_visit(c, NULL, kiln_cpu_bit(g->column), g->column, interleave_groups, &how);
    else
        interleave_groups(c, &(cpu_point){.serial = ++c->w.serial}, &how);
}

void kiln_cpu_group_right(cpu_lowering *c, const cpu_grouped *g, const cpu_tile *panels) {
    int64_t stack_bytes = kiln_cpu_open_guard(c, 0);
    if (kiln_cpu_best_axis(c, (cpu_roots){{g->right}}, panels->axes) == g->k_axis)
        transpose_words(c, g, panels);
    else
        interleave(c, g, panels);
    kiln_cpu_close_guard(c, stack_bytes);
}
