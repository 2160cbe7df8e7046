/* Tile products, structured as in BLIS. The right operand, which varies along the accumulator's
 * vector axis, is packed into panels that stay in L2. The left one is read by rows, in place if
 * possible. A microkernel multiplies a few rows by one panel, with its accumulators in
 * registers. */
#include "codegen/cpu/lowering.h"

#include "codegen/cpu/register_tile.h"
#include "passes/address.h"

#include <inttypes.h>

enum {
    MOST_UNPACKED_ROWS = 32,
    MOST_UNPACKED_K = 128,
    WINDOW_PREFETCH_BYTES = 512,
    /* The K loop is unrolled for this many accumulators. With fewer it is bound by latency, and
     * with more its overhead is hidden anyway. */
    FEWEST_UNROLLED_ACCUMULATORS = 9,
    MOST_UNROLLED_ACCUMULATORS = 12
};

typedef struct product {
    const cpu_binding *var;
    kiln_dtype type;
    int row, column, k_axis;
    kiln_ref left, right;
    kiln_register_tile registers;
    cpu_grouping group;
    const cpu_tile *packed_left; /* NULL if it is read in place */
    const cpu_tile *offsets;     /* of each k in a row, unless those are consecutive */
    kiln_ref row_index;          /* of a row that is read in place, before those offsets */
    /* C expressions for the right operand: its first element, and its strides between panels and
     * along K. */
    const char *panels, *panel_step, *k_step;
    bool has_k_step; /* else the stride along K is the panel's width */
    bool prefetches; /* the next panel, a share of it with each block of rows */
    kiln_ref store;  /* whose cache lines are prefetched during the product, or 0 */
} product;

static kiln_register_tile register_tile(const cpu_lowering *c, int row, int column) {
    return kiln_register_tile_for(c->target, kiln_cpu_size(c, row),
                                  kiln_divide_up(kiln_cpu_size(c, column), c->w.lanes));
}

cpu_tile *kiln_cpu_new_accumulator(cpu_lowering *c, kiln_ref var) {
    kiln_axis_set axes = kiln_ir_axes(c->ir, var);
    int column = c->ir->hints[KILN_HINT_VECTOR_COLUMNS] ? kiln_cpu_last_axis(axes)
                                                        : kiln_cpu_inner_axis(c, axes);
    int rows = register_tile(c, kiln_cpu_first_axis(axes ^ kiln_cpu_bit(column)), column).rows;
    return kiln_cpu_new_tile(c, kiln_ir_type(c->ir, var), axes, column, rows, false);
}

static void print_multiply_adds(cpu_lowering *c, const product *p, int vectors) {
    kiln_printer *out = &c->w.printer;
    const char *type = kiln_cpu_type_name(p->type, false);
    for (int j = 0; j < vectors; j++)
        kiln_print_line(out, "%sv b%d = AT(%s, b + %d);", type, j, type, j * c->w.lanes);
    kiln_print_line(out, "i64 at = %s;", p->offsets ? "offsets[k]" : "k");
    for (int i = 0; i < p->registers.rows; i++) {
        kiln_print_line(out, "%sv x%d = splat_%s(a%d[at]);", type, i, type, i);
        for (int j = 0; j < vectors; j++)
            kiln_print_line(out, "s%d%d = multiply_add_%s(x%d, b%d, s%d%d);", i, j, p->group.name,
                            i, j, i, j);
    }
}

static void print_results(cpu_lowering *c, const product *p, int vectors, const char *pattern) {
    cpu_writer *w = &c->w;
    for (int i = 0; i < p->registers.rows; i++)
        for (int j = 0; j < vectors; j++) {
            const char *element =
                CPU_FORMAT(w, "AT(%s, sums + %" PRId64 ")", kiln_cpu_type_name(p->type, false),
                           i * p->var->tile->strides[p->row] + j * w->lanes);
            const char *operands[] = {CPU_FORMAT(w, "s%d%d", i, j), element};
            kiln_print_line(&w->printer, "%s", kiln_format_pattern(&w->printer, pattern, operands));
        }
}

/* The microkernel accumulates from zero and adds to the variable at the end, which keeps a long sum
 * accurate. */
static const char *print_microkernel(cpu_lowering *c, const product *p, int vectors) {
    kiln_printer *out = &c->w.printer;
    const char *name = kiln_cpu_new_name(&c->w, "multiply");
    const char *type = kiln_cpu_type_name(p->type, false);
    kiln_print_open(out,
                    "OUTLINE void %s(%s *sums, int adds, const %s **a, const %s *b, i64 step, "
                    "i64 k_size, const %s *offsets%s)",
                    name, type, type, type,
                    p->offsets ? kiln_cpu_type_name(p->offsets->type, false) : "void",
                    p->prefetches ? ", u64 ahead, i64 share" : "");
    if (p->offsets) kiln_print_line(out, "offsets += k_size;");
    for (int i = 0; i < p->registers.rows; i++) {
        kiln_print_line(out, "const %s *a%d = a[%d]%s;", type, i, i, p->offsets ? "" : " + k_size");
        for (int j = 0; j < vectors; j++) kiln_print_line(out, "%sv s%d%d = {0};", type, i, j);
    }
    kiln_print_line(out, "i64 k = -k_size;");
    int sums = p->registers.rows * vectors;
    if (sums >= FEWEST_UNROLLED_ACCUMULATORS && sums <= MOST_UNROLLED_ACCUMULATORS)
        kiln_print_line(out, "#pragma GCC unroll 2");
    kiln_print_open(out, "do");
    print_multiply_adds(c, p, vectors);
    if (p->prefetches)
        kiln_print_line(out, "__builtin_prefetch((void *)ahead, 0, 2), ahead += share;");
    kiln_print_line(out, "b += %s;", p->has_k_step ? "step" : p->k_step);
    kiln_print_close(out);
    kiln_print_line(out, "while (++k);");
    kiln_print_open(out, "if (adds)");
    print_results(c, p, vectors, "$0 += $1;");
    kiln_print_close(out);
    print_results(c, p, vectors, "$1 = $0;");
    kiln_print_close(out);
    return name;
}

/* Whether it is a load that needs no conversion and no mask. */
static bool is_plain(const cpu_lowering *c, kiln_ref operand, kiln_dtype type) {
    const kiln_inst *inst = &c->ir->insts[operand], *mask = &c->ir->insts[inst->args[2]];
    return inst->op == KILN_OP_LOAD && inst->type == type && mask->op == KILN_OP_CONST && mask->imm;
}

/* The stride of such an operand, or 0. This may move ir->insts. */
static kiln_ref stride_in_place(cpu_lowering *c, kiln_ref operand, kiln_dtype type, int axis) {
    if (!is_plain(c, operand, type)) return 0;
    return kiln_stride_along(c->ir, c->ir->insts[operand].args[1], c->ir->axes[axis]);
}

static bool is_contiguous(cpu_lowering *c, kiln_ref operand, kiln_dtype type, int axis) {
    kiln_ref stride = stride_in_place(c, operand, type, axis);
    return kiln_ir_is_const(c->ir, stride) && c->ir->insts[stride].imm == 1;
}

static cpu_index address_of(cpu_lowering *c, kiln_ref index, int axis, cpu_value lane, int k_axis,
                            int64_t k) {
    cpu_point point = kiln_cpu_at_lane(c, &(cpu_point){0}, axis, lane);
    point = kiln_cpu_at_lane(c, &point, k_axis, kiln_cpu_number(&c->w, k));
    return kiln_cpu_index_at(c, &point, index);
}

static const char *buffer_of(const cpu_lowering *c, kiln_ref load) {
    return kiln_cpu_binding(c, c->ir->insts[load].args[0])->scalar.text;
}

static void add_subexpressions(const kiln_ir *ir, kiln_ref ref, kiln_ref_set *all) {
    kiln_ref_set parts;
    kiln_find_subexpressions(ir, ref, &parts);
    for (kiln_ref i = 0; i <= ref / 64; i++) all->words[i] |= parts.words[i];
}

/* The C condition under which a packed tile must be packed again: a program id or loop counter that
 * it depends on has changed. NULL if it depends on anything else that can change. */
static const char *is_stale(cpu_lowering *c, kiln_ref operand, kiln_axis_set axes) {
    cpu_writer *w = &c->w;
    const kiln_ir *ir = c->ir;
    kiln_ref_set parts = {0};
    add_subexpressions(ir, operand, &parts);
    for (int axis = ir->axis_count; axis-- > 0;)
        if (axes & kiln_cpu_bit(axis) || kiln_ref_set_has(&parts, ir->axes[axis]))
            add_subexpressions(ir, ir->insts[ir->axes[axis]].args[0], &parts);
    const char *keys[8];
    size_t count = 1;
    for (kiln_ref ref = 1; ref < ir->count; ref++) {
        kiln_op op = ir->insts[ref].op;
        bool varies = op == KILN_OP_PROGRAM_ID || kiln_ops[op].flags & KILN_STATEMENT;
        if (!varies || !kiln_ref_set_has(&parts, ref)) continue;
        if ((op != KILN_OP_PROGRAM_ID && op != KILN_OP_LOOP) || count == KILN_LENGTH(keys))
            return NULL;
        keys[count++] = kiln_cpu_uniform(c, ref).text;
    }
    const char *made_for = kiln_cpu_keep_words(c, KILN_LENGTH(keys));
    kiln_cpu_line_at(w, 0, CPU_FORMAT(w, "if (!resumes) %s[0] = -1;", made_for));
    const char *condition = CPU_FORMAT(w, "changes(%s, 0)", made_for);
    for (size_t i = 1; i < count; i++)
        condition = CPU_FORMAT(w, "%s | changes(%s + %zu, %s)", condition, made_for, i, keys[i]);
    return condition;
}

static void group_panels(cpu_lowering *c, const product *p, const cpu_tile *panels) {
    cpu_value column = kiln_cpu_open_axis(c, p->column, panels->panel_width);
    kiln_cpu_line(&c->w, "group_rows(%s + %s / %" PRId64 " * %" PRId64 ", %" PRId64 ", %s, %d);",
                  panels->pointer, column.text, panels->panel_width, panels->panel_stride,
                  panels->panel_width, kiln_cpu_extent(c, p->k_axis).text, p->group.size);
    kiln_cpu_close(&c->w);
}

static void pack(cpu_lowering *c, const product *p, const cpu_tile *tile, kiln_ref operand) {
    const char *condition = is_stale(c, operand, tile->axes);
    kiln_cpu_open(&c->w, condition ? CPU_FORMAT(&c->w, "if (%s)", condition) : "");
    /* Convolution windows read an image in more streams than the hardware prefetcher follows. */
    bool is_windowed = false;
    for (kiln_axis_set axes = tile->axes; axes; axes &= axes - 1)
        is_windowed |=
            kiln_cpu_work_along(c, (cpu_roots){{operand}}, kiln_cpu_first_axis(axes)).divisions > 0;
    c->prefetch_bytes = is_windowed ? WINDOW_PREFETCH_BYTES : 0;
    kiln_cpu_fill(c, tile, operand, true);
    c->prefetch_bytes = 0;
    if (tile->panel_width && p->group.size > 1) group_panels(c, p, tile);
    kiln_cpu_close(&c->w);
}

/* A small operand of whole vectors is used too few times to repay packing. */
static bool may_stay_unpacked(cpu_lowering *c, const product *p) {
    bool is_small = kiln_cpu_size(c, p->row) <= MOST_UNPACKED_ROWS &&
                    kiln_cpu_size(c, p->k_axis) <= MOST_UNPACKED_K;
    return (is_small || c->ir->hints[KILN_HINT_PANELS]) &&
           is_contiguous(c, p->right, p->type, p->column) &&
           stride_in_place(c, p->right, p->type, p->k_axis);
}

static bool has_bound(const cpu_lowering *c, int axis) {
    return c->ir->insts[c->ir->axes[axis]].args[0];
}

static void prepare_right(cpu_lowering *c, product *p) {
    cpu_writer *w = &c->w;
    int width = p->registers.vectors * w->lanes;
    cpu_tile *panels = kiln_cpu_new_panels(c, p->type, p->column, p->k_axis, width);
    p->panels = panels->pointer;
    p->panel_step = kiln_cpu_number(w, panels->panel_stride).text;
    p->k_step = kiln_cpu_number(w, width).text;
    p->has_k_step = may_stay_unpacked(c, p);
    if (!p->has_k_step) {
        pack(c, p, panels, p->right);
        return;
    }
    cpu_value zero = kiln_cpu_number(w, 0);
    kiln_ref index = c->ir->insts[p->right].args[1];
    cpu_value first = address_of(c, index, p->column, zero, p->k_axis, 0).base;
    cpu_value next = address_of(c, index, p->column, zero, p->k_axis, 1).base;
    const char *ragged = CPU_FORMAT(w, "%s %% LANES", kiln_cpu_extent(c, p->column).text);
    if (has_bound(c, p->column) || kiln_cpu_size(c, p->column) % w->lanes) {
        kiln_cpu_open(w, CPU_FORMAT(w, "if (%s)", ragged));
        pack(c, p, panels, p->right);
        kiln_cpu_close(w);
    }
    p->prefetches = c->ir->hints[KILN_HINT_PANELS];
    p->panels =
        CPU_FORMAT(w, "(%s ? %s : %s + %s)", ragged, p->panels, buffer_of(c, p->right), first.text);
    p->panel_step = CPU_FORMAT(w, "(%s ? %s : %d)", ragged, p->panel_step, width);
    p->k_step = CPU_FORMAT(w, "%s ? %d : %s - %s", ragged, width, next.text, first.text);
}

/* Emits the array of row pointers. Rows past the bound repeat the last live one, and their results
 * are unused. */
static const char *point_at_rows(cpu_lowering *c, const product *p, cpu_value first) {
    cpu_writer *w = &c->w;
    const char *rows = kiln_cpu_new_name(w, "rows");
    kiln_cpu_line(w, "const %s *%s[%d];", kiln_cpu_type_name(p->type, false), rows,
                  p->registers.rows);
    cpu_value last = kiln_cpu_difference(w, kiln_cpu_extent(c, p->row), kiln_cpu_number(w, 1));
    cpu_value i =
        kiln_cpu_open_loop(w, kiln_cpu_number(w, 0), kiln_cpu_number(w, p->registers.rows), 1);
    cpu_value row = kiln_cpu_least(w, kiln_cpu_sum(w, first, i), last);
    if (p->packed_left)
        kiln_cpu_line(w, "%s[%s] = (void *)(%s + %s * %" PRId64 ");", rows, i.text,
                      p->packed_left->pointer, row.text, p->packed_left->strides[p->row]);
    else
        kiln_cpu_line(w, "%s[%s] = %s + %s;", rows, i.text, buffer_of(c, p->left),
                      address_of(c, p->row_index, p->row, row, p->k_axis, 0).base.text);
    kiln_cpu_close(w);
    return rows;
}

/* Whether some panel can be this many vectors wide. */
static bool needs_width(const cpu_lowering *c, const product *p, int vectors) {
    if (has_bound(c, p->column)) return true;
    int64_t all = kiln_divide_up(kiln_cpu_size(c, p->column), c->w.lanes);
    return vectors == p->registers.vectors || vectors == all % p->registers.vectors;
}

/* Where a block of rows starts to prefetch, and by how many bytes it moves on with each k. */
static const char *prefetch_arguments(cpu_lowering *c, const product *p, cpu_value row) {
    const char *k_size = kiln_cpu_extent(c, p->k_axis).text,
               *rows = kiln_cpu_extent(c, p->row).text;
    const char *step = CPU_FORMAT(&c->w, "(u32)(%s) * %zu", p->k_step, kiln_dtype_size(p->type));
    const char *blocks =
        CPU_FORMAT(&c->w, "((u32)(%s + %d) / %d)", rows, p->registers.rows - 1, p->registers.rows);
    const char *share = CPU_FORMAT(&c->w, "(u32)((%s + %s - 1) / %s)", step, blocks, blocks);
    return CPU_FORMAT(&c->w, ", (u64)%s + %s * (%s + (u64)%s / %d * %s), %s", p->panels, k_size,
                      step, row.text, p->registers.rows, share, share);
}

static void prefetch_results(cpu_lowering *c, const product *p, cpu_value row, cpu_value column) {
    cpu_writer *w = &c->w;
    cpu_value end = kiln_cpu_least(w, kiln_cpu_sum(w, row, kiln_cpu_number(w, p->registers.rows)),
                                   kiln_cpu_extent(c, p->row));
    cpu_point point = kiln_cpu_at_lane(c, &(cpu_point){0}, p->column, column);
    point = kiln_cpu_at_lane(c, &point, p->row, kiln_cpu_open_loop(w, row, end, 1));
    kiln_cpu_prefetch_store(c, &point, p->store, p->registers.vectors * w->lanes);
    kiln_cpu_close(w);
}

/* The hardware prefetcher picks up a row only after missing its first lines, so each panel
 * prefetches a few of those for the next block of rows. */
static void prefetch_next_rows(cpu_lowering *c, const product *p, cpu_value row, cpu_value column) {
    enum { LINES = 3, LINE_BYTES = 64, FEWEST_ROWS = 256, LEAST_K = 256 };
    if (p->packed_left || p->offsets || p->prefetches || kiln_cpu_size(c, p->row) < FEWEST_ROWS ||
        kiln_cpu_size(c, p->k_axis) < LEAST_K)
        return;
    cpu_writer *w = &c->w;
    cpu_value block = kiln_cpu_number(w, p->registers.rows), first = kiln_cpu_sum(w, row, block);
    cpu_value end = kiln_cpu_least(w, kiln_cpu_sum(w, first, block), kiln_cpu_extent(c, p->row));
    cpu_value next = kiln_cpu_open_loop(w, first, end, 1);
    const char *start = address_of(c, p->row_index, p->row, next, p->k_axis, 0).base.text;
    for (int line = 0; line < LINES; line++)
        kiln_cpu_line(
            w, "__builtin_prefetch((char *)(%s + %s) + ((u64)%s / %d * %d + %d) * %d, 0, 2);",
            buffer_of(c, p->left), start, column.text, p->registers.vectors * w->lanes, LINES, line,
            LINE_BYTES);
    kiln_cpu_close(w);
}

static void multiply(cpu_lowering *c, const product *p) {
    cpu_writer *w = &c->w;
    int width = p->registers.vectors * w->lanes;
    cpu_value row = kiln_cpu_open_axis(c, p->row, p->registers.rows);
    const char *rows = point_at_rows(c, p, row);
    cpu_value column = kiln_cpu_open_axis(c, p->column, width);
    prefetch_next_rows(c, p, row, column);
    if (p->store) prefetch_results(c, p, row, column);
    cpu_point point = kiln_cpu_at_lane(c, &(cpu_point){0}, p->row, row);
    point = kiln_cpu_at_lane(c, &point, p->column, column);
    const char *k_size = kiln_cpu_extent(c, p->k_axis).text;
    if (p->group.size > 1)
        k_size = CPU_FORMAT(w, "(%s + %d) / %d", k_size, p->group.size - 1, p->group.size);
    const char *arguments =
        CPU_FORMAT(w, "%s, !%s, %s, %s + (u64)%s / %d * %s, %s, %s, %s",
                   kiln_cpu_tile_address(c, &point, p->var->tile),
                   p->var->unset ? p->var->unset : "0", rows, p->panels, column.text, width,
                   p->panel_step, p->k_step, k_size, p->offsets ? p->offsets->pointer : "0");
    if (p->prefetches) arguments = CPU_FORMAT(w, "%s%s", arguments, prefetch_arguments(c, p, row));
    cpu_value left = kiln_cpu_difference(w, kiln_cpu_extent(c, p->column), column);
    for (int vectors = p->registers.vectors; vectors; vectors--)
        if (needs_width(c, p, vectors))
            kiln_cpu_line(w, "%sif (%s > %d) %s(%s);",
                          vectors < p->registers.vectors ? "else " : "", left.text,
                          (vectors - 1) * w->lanes, print_microkernel(c, p, vectors), arguments);
    kiln_cpu_close(w);
    kiln_cpu_close(w);
    if (p->var->unset) kiln_cpu_line(w, "%s = 0;", p->var->unset);
}

/* The left operand is broadcast one element at a time, so a table of offsets along K serves as well
 * as a packed copy. Only a long stride, whose lines conflict in the cache, is worth packing, and
 * only for many columns. */
static bool read_by_offsets(cpu_lowering *c, product *p) {
    if (!is_plain(c, p->left, p->type) ||
        (stride_in_place(c, p->left, p->type, p->k_axis) &&
         kiln_cpu_size(c, p->column) > KILN_MOST_COLUMNS_IN_PLACE))
        return false;
    kiln_ref along;
    kiln_split_sum(c->ir, c->ir->insts[p->left].args[1], kiln_cpu_bit(p->k_axis), &along,
                   &p->row_index);
    if (kiln_ir_axes(c->ir, along) != kiln_cpu_bit(p->k_axis)) return false;
    p->offsets = kiln_cpu_new_tile(c, kiln_ir_type(c->ir, along), kiln_cpu_bit(p->k_axis),
                                   p->k_axis, 1, true);
    pack(c, p, p->offsets, along);
    return true;
}

static void prepare_left(cpu_lowering *c, product *p) {
    p->row_index = c->ir->insts[p->left].args[1];
    if (is_contiguous(c, p->left, p->type, p->k_axis) || read_by_offsets(c, p)) return;
    p->packed_left =
        kiln_cpu_new_tile(c, p->group.element, kiln_cpu_bit(p->row) | kiln_cpu_bit(p->k_axis),
                          p->k_axis, c->w.lanes, true);
    pack(c, p, p->packed_left, p->left);
}

void kiln_cpu_dot(cpu_lowering *c, kiln_ref statement) {
    kiln_inst inst = c->ir->insts[statement];
    product p = {.var = kiln_cpu_binding(c, inst.args[0])};
    p.type = p.var->tile->type;
    p.column = p.var->tile->inner;
    p.row = kiln_cpu_first_axis(p.var->tile->axes ^ kiln_cpu_bit(p.column));
    p.k_axis = kiln_cpu_first_axis(kiln_ir_axes(c->ir, inst.args[3]));
    p.registers = register_tile(c, p.row, p.column);
    bool swapped = kiln_ir_axes(c->ir, inst.args[1]) & kiln_cpu_bit(p.column) ||
                   kiln_ir_axes(c->ir, inst.args[2]) & kiln_cpu_bit(p.row);
    p.left = inst.args[swapped ? 2 : 1];
    p.right = inst.args[swapped ? 1 : 2];
    p.group = kiln_cpu_group_operands(c, p.type, &p.left, &p.right);

    prepare_right(c, &p);
    prepare_left(c, &p);
    p.store = kiln_cpu_store_after(c, statement, p.row, p.column);
    multiply(c, &p);
}
