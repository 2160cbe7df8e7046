/* Tile products, structured as in BLIS. The right operand, which varies along the accumulator's
 * vector axis, is packed into panels that stay in L2. The left one is read by rows, in place if
 * possible. A microkernel multiplies a few rows by one panel, with its accumulators in
 * registers. */
#include "codegen/cpu/lowering.h"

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
    cpu_grouped group;
    kiln_dtype word; /* what the microkernel reads: the type of the sums, or i32 for groups */
    const cpu_tile *starts;      /* of each column's sums, if the left operand is flipped */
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

static kiln_register_tile register_tile(const cpu_lowering *c, const cpu_grouped *g) {
    return kiln_register_tile_for(c->target, &g->how, kiln_cpu_size(c, g->row),
                                  kiln_divide_up(kiln_cpu_size(c, g->column), c->w.lanes));
}

cpu_tile *kiln_cpu_new_accumulator(cpu_lowering *c, kiln_ref var) {
    kiln_axis_set axes = kiln_ir_axes(c->ir, var);
    int column = c->ir->hints[KILN_HINT_VECTOR_COLUMNS] ? kiln_cpu_last_axis(axes)
                                                        : kiln_cpu_inner_axis(c, axes);
    int row = kiln_cpu_first_axis(axes ^ kiln_cpu_bit(column));
    int64_t rows = 1;
    for (kiln_ref dot = var; dot <= c->lifetimes[var].last_use; dot++) {
        if (c->ir->insts[dot].op != KILN_OP_DOT || c->ir->insts[dot].args[0] != var) continue;
        cpu_grouped g = kiln_cpu_group_dot(c, dot, row, column);
        rows = kiln_most(rows, kiln_round_up(kiln_cpu_size(c, row), register_tile(c, &g).rows));
    }
    return kiln_cpu_new_tile(c, kiln_ir_type(c->ir, var), axes, column, (int)rows, false);
}

static void print_multiply_adds(cpu_lowering *c, const product *p, int vectors) {
    kiln_printer *out = &c->w.printer;
    const char *type = kiln_cpu_type_name(p->word, false);
    for (int j = 0; j < vectors; j++)
        kiln_print_line(out, "%sv b%d = AT(%s, b + %d);", type, j, type, j * c->w.lanes);
    kiln_print_line(out, "i64 at = %s;", p->offsets ? "offsets[k]" : "k");
    for (int i = 0; i < p->registers.rows; i++) {
        kiln_print_line(out, "%sv x%d = splat_%s(a%d[at]);", type, i, type, i);
        for (int j = 0; j < vectors; j++)
            kiln_print_line(out, "s%d%d = multiply_add_%s(x%d, b%d, s%d%d);", i, j,
                            p->group.how.name, i, j, i, j);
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
    const char *type = kiln_cpu_type_name(p->type, false),
               *word = kiln_cpu_type_name(p->word, false);
    kiln_print_open(
        out,
        "OUTLINE void %s(%s *sums, int adds, const %s **a, const %s *b, i64 step, "
        "i64 k_size, const %s *offsets%s%s)",
        name, type, word, word, p->offsets ? kiln_cpu_type_name(p->offsets->type, false) : "void",
        p->prefetches ? ", u64 ahead, i64 share" : "", p->starts ? ", const i32 *starts" : "");
    if (p->offsets) kiln_print_line(out, "offsets += k_size;");
    for (int i = 0; i < p->registers.rows; i++) {
        kiln_print_line(out, "const %s *a%d = a[%d]%s;", word, i, i, p->offsets ? "" : " + k_size");
        for (int j = 0; j < vectors; j++)
            kiln_print_line(out, "%sv s%d%d = %s;", type, i, j,
                            p->starts ? CPU_FORMAT(&c->w, "AT(i32, starts + %d)", j * c->w.lanes)
                                      : "{0}");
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

static const char *panel_at(cpu_lowering *c, const product *p, cpu_value column) {
    return CPU_FORMAT(&c->w, "%s + (u64)%s / %d * %s", p->panels, column.text,
                      p->registers.vectors * c->w.lanes, p->panel_step);
}

static void find_starts(cpu_lowering *c, const product *p) {
    cpu_writer *w = &c->w;
    cpu_value column = kiln_cpu_open_axis(c, p->column, w->lanes);
    kiln_cpu_line(w, "AT(i32, %s + %s) = UNDO_FLIP(%s, %s + %s %% %d, %s, %s);", p->starts->pointer,
                  column.text, p->group.how.name, panel_at(c, p, column), column.text,
                  p->registers.vectors * w->lanes, p->k_step,
                  kiln_cpu_word_count(c, &p->group).text);
    kiln_cpu_close(w);
}

static void fill_packed(cpu_lowering *c, const product *p, const cpu_tile *tile, kiln_ref operand) {
    if (p->group.how.size == 1)
        kiln_cpu_fill(c, tile, operand, true);
    else
        (tile->panel_width ? kiln_cpu_group_right : kiln_cpu_group_left)(c, &p->group, tile);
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
    if (!tile->panel_width || !kiln_cpu_pack_bit_fields(c, &p->group, tile))
        fill_packed(c, p, tile, operand);
    c->prefetch_bytes = 0;
    if (tile->panel_width && p->starts) find_starts(c, p);
    kiln_cpu_close(&c->w);
}

/* A small operand of whole vectors is used too few times to repay packing. */
static bool may_stay_unpacked(cpu_lowering *c, const product *p) {
    bool is_small = kiln_cpu_size(c, p->row) <= MOST_UNPACKED_ROWS &&
                    kiln_cpu_size(c, p->k_axis) <= MOST_UNPACKED_K;
    return (is_small || c->ir->hints[KILN_HINT_PANELS]) && p->group.how.size == 1 &&
           kiln_cpu_is_contiguous(c, p->right, p->type, p->column) &&
           kiln_cpu_stride_in_place(c, p->right, p->type, p->k_axis);
}

static bool has_bound(const cpu_lowering *c, int axis) {
    return c->ir->insts[c->ir->axes[axis]].args[0];
}

/* Packed weights are in words already, which fill whole vectors and whole steps along K. */
static bool read_words_in_place(cpu_lowering *c, product *p) {
    cpu_writer *w = &c->w;
    int size = p->group.how.size;
    if (size == 1 || c->ir->hints[KILN_HINT_PANELS] != size ||
        !kiln_cpu_is_plain(c, p->right, p->group.how.right))
        return false;
    cpu_value zero = kiln_cpu_number(w, 0);
    kiln_ref index = c->ir->insts[p->right].args[1];
    cpu_value first = address_of(c, index, p->column, zero, p->k_axis, 0).base;
    cpu_value next = address_of(c, index, p->column, zero, p->k_axis, size).base;
    p->panels = CPU_FORMAT(w, "(const i32 *)(%s + %s)", buffer_of(c, p->right), first.text);
    p->panel_step = kiln_cpu_number(w, p->registers.vectors * w->lanes).text;
    p->k_step = CPU_FORMAT(w, "((%s - %s) / %d)", next.text, first.text, size);
    p->has_k_step = p->prefetches = true;
    if (p->starts) find_starts(c, p);
    return true;
}

static void prepare_right(cpu_lowering *c, product *p) {
    cpu_writer *w = &c->w;
    int width = p->registers.vectors * w->lanes;
    if (p->group.how.flips)
        p->starts = kiln_cpu_new_tile(c, KILN_I32, kiln_cpu_bit(p->column), p->column, 1, true);
    if (read_words_in_place(c, p)) return;
    cpu_tile *panels =
        kiln_cpu_new_panels(c, p->word, p->column, p->k_axis, width, p->group.how.size);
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
    kiln_cpu_line(w, "const %s *%s[%d];", kiln_cpu_type_name(p->word, false), rows,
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
    const char *k_size = kiln_cpu_word_count(c, &p->group).text,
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
    const char *k_size = kiln_cpu_word_count(c, &p->group).text;
    const char *arguments =
        CPU_FORMAT(w, "%s, !%s, %s, %s, %s, %s, %s", kiln_cpu_tile_address(c, &point, p->var->tile),
                   p->var->unset ? p->var->unset : "0", rows, panel_at(c, p, column), p->k_step,
                   k_size, p->offsets ? p->offsets->pointer : "0");
    if (p->prefetches) arguments = CPU_FORMAT(w, "%s%s", arguments, prefetch_arguments(c, p, row));
    if (p->starts)
        arguments = CPU_FORMAT(w, "%s, %s + %s", arguments, p->starts->pointer, column.text);
    cpu_value left = kiln_cpu_difference(w, kiln_cpu_extent(c, p->column), column);
    for (int vectors = p->registers.vectors; vectors; vectors--)
        if (needs_width(c, p, vectors))
            kiln_cpu_line(w, "%sif (%s > %d) %s(%s);",
                          vectors < p->registers.vectors ? "else " : "", left.text,
                          (vectors - 1) * w->lanes, print_microkernel(c, p, vectors), arguments);
    kiln_cpu_close(w);
    kiln_cpu_close(w);
}

/* The registers are configured for each dot, since an interrupt check may run other kernels. */
static void multiply_by_amx(cpu_lowering *c, const product *p) {
    cpu_writer *w = &c->w;
    const cpu_tile *left = p->packed_left;
    int width = p->registers.vectors * w->lanes;
    const char *name = kiln_cpu_new_name(w, "multiply");
    w->needs |= CPU_NEEDS_AMX;
    kiln_print_line(&w->printer, "AMX_KERNEL(%s, %s, %" PRId64 ", %" PRId64 ")", name,
                    p->group.how.name, 4 * p->var->tile->strides[p->row],
                    left->strides[p->row] * (int64_t)kiln_dtype_size(left->type));
    kiln_cpu_open(w, "");
    kiln_cpu_line(w, "AMX_START();");
    cpu_value row = kiln_cpu_open_axis(c, p->row, p->registers.rows);
    cpu_value column = kiln_cpu_open_axis(c, p->column, width);
    cpu_point point = kiln_cpu_at_lane(c, &(cpu_point){0}, p->row, row);
    point = kiln_cpu_at_lane(c, &point, p->column, column);
    kiln_cpu_line(w, "%s(%s, !%s, %s + %s * %" PRId64 ", %s, 4 * %s, %s, %s, %s);", name,
                  kiln_cpu_tile_address(c, &point, p->var->tile),
                  p->var->unset ? p->var->unset : "0", left->pointer, row.text,
                  left->strides[p->row], panel_at(c, p, column), p->k_step,
                  kiln_cpu_word_count(c, &p->group).text,
                  kiln_cpu_difference(w, kiln_cpu_extent(c, p->row), row).text,
                  kiln_cpu_difference(w, kiln_cpu_extent(c, p->column), column).text);
    kiln_cpu_close(w);
    kiln_cpu_close(w);
    kiln_cpu_line(w, "AMX_FINISH();");
    kiln_cpu_close(w);
}

/* The left operand is broadcast one element at a time, so a table of offsets along K serves as well
 * as a packed copy. Only a long stride, whose lines conflict in the cache, is worth packing, and
 * only for many columns. */
static bool read_by_offsets(cpu_lowering *c, product *p) {
    if (!kiln_cpu_is_plain(c, p->left, p->type)) return false;
    bool is_strided =
        kiln_cpu_stride_in_place(c, p->left, p->type, p->k_axis) ||
        kiln_cpu_access_cost(c, p->left, p->row) < kiln_cpu_access_cost(c, p->left, p->k_axis);
    if (is_strided && kiln_cpu_size(c, p->column) > KILN_MOST_COLUMNS_IN_PLACE) return false;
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
    if (p->group.how.size > 1)
        p->packed_left = kiln_cpu_new_rows(c, p->group.how.left, p->row, p->k_axis, c->w.lanes);
    else if (kiln_cpu_is_contiguous(c, p->left, p->type, p->k_axis) || read_by_offsets(c, p))
        return;
    else
        p->packed_left =
            kiln_cpu_new_tile(c, p->type, kiln_cpu_bit(p->row) | kiln_cpu_bit(p->k_axis), p->k_axis,
                              c->w.lanes, true);
    pack(c, p, p->packed_left, p->left);
}

void kiln_cpu_dot(cpu_lowering *c, kiln_ref statement) {
    product p = {.var = kiln_cpu_binding(c, c->ir->insts[statement].args[0])};
    p.type = p.var->tile->type;
    p.column = p.var->tile->inner;
    p.row = kiln_cpu_first_axis(p.var->tile->axes ^ kiln_cpu_bit(p.column));
    p.group = kiln_cpu_group_dot(c, statement, p.row, p.column);
    p.k_axis = p.group.k_axis;
    p.left = p.group.left;
    p.right = p.group.right;
    p.word = p.group.how.size > 1 ? KILN_I32 : p.type;
    p.registers = register_tile(c, &p.group);

    prepare_right(c, &p);
    prepare_left(c, &p);
    p.store = kiln_cpu_store_after(c, statement, p.row, p.column);
    (p.group.how.is_amx ? multiply_by_amx : multiply)(c, &p);
    if (p.var->unset) kiln_cpu_line(&c->w, "%s = 0;", p.var->unset);
}
