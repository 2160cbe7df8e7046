/* The kernel of block products, and that which rounds their activations. The grid is (column tiles,
 * row tiles, outer). The rows are tokens, and the columns rows of the weights. */
#include "kernelgen/emit_weights.h"

enum { QUAD = 4, CPU_PREFETCH_BYTES = 8192 };

static kiln_ref apply(kiln_emitter *e, kiln_op op, kiln_ref a, kiln_ref b, kiln_ref c) {
    return kiln_ir_apply(e->ir, op, KILN_AUTO, (kiln_ref[]){a, b, c});
}

static kiln_ref real(kiln_emitter *e, double value) {
    return kiln_ir_const(e->ir, KILN_F32, kiln_bits_from_double(KILN_F32, value));
}

static kiln_ref as_i32(kiln_emitter *e, kiln_ref bits) {
    return kiln_ir_apply(e->ir, KILN_OP_BITCAST, KILN_I32, &bits);
}

/* base + lane * factor + offset, for an i32 lane. */
static kiln_ref index_at(kiln_emitter *e, kiln_ref base, kiln_ref lane, int64_t factor,
                         int64_t offset) {
    base = kiln_ir_offset(e->ir, base, kiln_ir_with(e->ir, KILN_OP_MUL, lane, factor));
    return kiln_ir_with(e->ir, KILN_OP_ADD, base, offset);
}

static bool is_gpu(const kiln_emitter *e) { return kiln_target_is_gpu(e->plan->target); }

static int64_t k_size(const kiln_emitter *e) { return kiln_plan_size(e->plan, KILN_ROLE_K); }

/* An axis over `size` weights from `start`, with `unit` of them in each lane. */
static kiln_ref k_axis(kiln_emitter *e, kiln_ref start, int64_t size, int64_t unit) {
    if (k_size(e) % size == 0) return kiln_ir_axis(e->ir, size / unit, 0);
    kiln_ref left = kiln_emit_apply(e, KILN_OP_SUB, kiln_emit_int(e, k_size(e)), start);
    return kiln_ir_axis(
        e->ir, size / unit,
        kiln_ir_cast(e->ir, KILN_I32, kiln_ir_with(e->ir, KILN_OP_INDEX_DIV, left, unit)));
}

static void move_along_k(kiln_emitter *e, kiln_counting to) {
    e->counts[KILN_ROLE_K] = to;
    kiln_emit_forget(e, e->expression->reduced);
}

static kiln_ref reduced(kiln_emitter *e, kiln_op op, kiln_ref value, kiln_ref axis) {
    kiln_ir *ir = e->ir;
    if (!axis) return value;
    kiln_dtype type = kiln_ir_type(ir, value);
    kiln_ref total = kiln_ir_var(ir, kiln_ir_axes(ir, value) & ~kiln_ir_axes(ir, axis),
                                 kiln_ir_const(ir, type, kiln_op_identity(op, type)));
    kiln_ir_reduce(ir, op, total, value, axis);
    return kiln_ir_read(ir, total);
}

kiln_ref kiln_emit_prologue(kiln_emitter *e, const kiln_term *reduction) {
    kiln_counting before = e->counts[KILN_ROLE_K];
    kiln_ref k = kiln_ir_axis(e->ir, k_size(e), 0);
    move_along_k(e, (kiln_counting){kiln_emit_int(e, 0), k, k_size(e)});
    kiln_ref value = reduced(e, reduction->op, kiln_emit_term(e, reduction->args[0]), k);
    move_along_k(e, before);
    return value;
}

/* Where one token's rounded activations are: its codes, and a scale and a sum for each group. */
typedef struct rounded {
    kiln_rounding how;
    kiln_ref codes, scales;           /* buffers */
    kiln_ref first_word, first_scale; /* indices */
    bool defers_common;               /* leaves out their common factor, */
    kiln_ref common;                  /* which is this, or 0 if there is none */
} rounded;

/* Whether it is the same all along K, and waits for a prologue, as the factor of a norm does. */
static bool is_common(const kiln_emitter *e, kiln_term_id id) {
    return !(e->expression->terms[id].variables & e->expression->reduced) &&
           e->plan->usage.terms[id] > 1;
}

/* The product of a term's common factors, or of its others. 0 if it has none. */
static kiln_ref factors_of(kiln_emitter *e, kiln_term_id id, bool common) {
    const kiln_term *term = &e->expression->terms[id];
    bool is_product =
        term->kind == KILN_TERM_APPLY && !is_common(e, id) &&
        (term->op == KILN_OP_MUL || (term->op == KILN_OP_DIV && is_common(e, term->args[1])));
    if (!is_product) return is_common(e, id) == common ? kiln_emit_term(e, id) : 0;
    kiln_ref a = factors_of(e, term->args[0], common), b = factors_of(e, term->args[1], common);
    if (!b || (!a && term->op == KILN_OP_MUL)) return a ? a : b;
    return kiln_emit_apply(e, term->op, a ? a : real(e, 1), b);
}

/* A CPU stores vectors of bytes. A GPU's thread makes whole words. */
static int codes_per_element(const kiln_emitter *e, const rounded *to) {
    return (int)kiln_dtype_size(kiln_ir_type(e->ir, to->codes));
}

/* Makes now the loads that depend on K, or else all the others, such as a residual's. */
static void load_early(kiln_emitter *e, bool along_k) {
    const kiln_expression *expression = e->expression;
    for (kiln_term_id id = 1; id < (kiln_term_id)expression->term_count; id++) {
        const kiln_term *term = &expression->terms[id];
        if (e->plan->usage.terms[id] != 1 || term->kind != KILN_TERM_LOAD ||
            !(term->variables & expression->reduced) == along_k)
            continue;
        kiln_ref value = kiln_emit_term(e, id);
        e->terms[id] = kiln_ir_read(e->ir, kiln_ir_var(e->ir, kiln_ir_axes(e->ir, value), value));
    }
}

/* Of a normal number below 2^125. Negating the exponent is right to 3 bits, and each of Newton's
 * steps doubles those. A GPU's exact division has a branch, which keeps lanes from overlapping. */
static kiln_ref reciprocal(kiln_emitter *e, kiln_ref x) {
    enum { FIRST_GUESS = 0x7ef311c7, STEPS = 3 };
    kiln_ir *ir = e->ir;
    kiln_ref y =
        kiln_emit_apply(e, KILN_OP_SUB, kiln_ir_int(ir, KILN_I32, FIRST_GUESS), as_i32(e, x));
    y = kiln_ir_apply(ir, KILN_OP_BITCAST, KILN_F32, &y);
    for (int step = 0; step < STEPS; step++)
        y = apply(e, KILN_OP_FMA, y,
                  apply(e, KILN_OP_FMA, kiln_ir_unary(ir, KILN_OP_NEG, x), y, real(e, 1)), y);
    return y;
}

/* Adding 1.5 * 2^23 rounds to an integer, which is then the low bits of the sum. */
static void round_activations(kiln_emitter *e, const rounded *to, kiln_ref start, int64_t size) {
    enum { MAGIC_BITS = 0x4b400000, LARGEST_CODE = 127, SIGN = 0x80 };
    kiln_ir *ir = e->ir;
    int group = to->how.group, each = codes_per_element(e, to);
    kiln_ref groups = k_axis(e, start, size, group), lanes = kiln_ir_axis(ir, group / each, 0);
    kiln_ref bytes = each > 1 ? kiln_ir_axis(ir, each, 0) : 0;
    kiln_ref element =
        kiln_emit_apply(e, KILN_OP_ADD, kiln_ir_with(ir, KILN_OP_MUL, groups, group / each), lanes);
    move_along_k(e, (kiln_counting){start, bytes ? index_at(e, bytes, element, each, 0) : element});
    if (to->defers_common) load_early(e, true);
    kiln_ref value = to->defers_common ? factors_of(e, to->how.activations, false)
                                       : kiln_emit_term(e, to->how.activations);
    kiln_ref largest = reduced(e, KILN_OP_MAX, kiln_ir_unary(ir, KILN_OP_ABS, value), bytes);
    kiln_ref scale =
        kiln_emit_apply(e, KILN_OP_MAX, reduced(e, KILN_OP_MAX, largest, lanes), real(e, 1e-35));
    scale = kiln_emit_apply(e, KILN_OP_MUL, scale, real(e, 1.0 / LARGEST_CODE));
    kiln_ref code = as_i32(e, apply(e, KILN_OP_FMA, value, reciprocal(e, scale),
                                    kiln_ir_const(ir, KILN_F32, MAGIC_BITS + (bytes ? SIGN : 0))));
    code = kiln_ir_with(ir, KILN_OP_SUB, code, MAGIC_BITS);
    kiln_ref word = kiln_ir_cast(ir, kiln_ir_type(ir, to->codes), code), sum = code;
    if (bytes) { /* which are positive until they are joined, so that none borrows from the next */
        kiln_ref shift = kiln_ir_cast(ir, KILN_U32, kiln_ir_with(ir, KILN_OP_MUL, bytes, 8));
        word = reduced(e, KILN_OP_ADD, kiln_emit_apply(e, KILN_OP_SHL, word, shift), bytes);
        word = kiln_ir_with(ir, KILN_OP_XOR, word, SIGN * 0x01010101u);
        sum = as_i32(e, apply(e, KILN_OP_DOT4, kiln_ir_int(ir, KILN_U32, 0x01010101), word,
                              kiln_ir_int(ir, KILN_U32, 0)));
    }
    sum = kiln_ir_with(ir, KILN_OP_MUL, reduced(e, KILN_OP_ADD, sum, lanes), to->how.sum_factor);
    kiln_ref first =
        kiln_emit_apply(e, KILN_OP_ADD, kiln_ir_with(ir, KILN_OP_MUL, to->first_word, QUAD / each),
                        kiln_ir_with(ir, KILN_OP_INDEX_DIV, start, each));
    kiln_ir_store(ir, to->codes, index_at(e, first, element, 1, 0), 0, word);
    first = kiln_emit_apply(
        e, KILN_OP_ADD, to->first_scale,
        kiln_ir_with(ir, KILN_OP_MUL, kiln_ir_with(ir, KILN_OP_INDEX_DIV, start, group), 2));
    kiln_ir_store(ir, to->scales, index_at(e, first, groups, 2, 0), 0, scale);
    kiln_ir_store(ir, to->scales, index_at(e, first, groups, 2, 1), 0,
                  kiln_emit_apply(e, KILN_OP_MUL, scale, kiln_ir_cast(ir, KILN_F32, sum)));
}

static rounded in_memory(kiln_emitter *e, const kiln_block_product *product) {
    rounded x = {kiln_rounding_for(e->expression, product->term),
                 kiln_emit_buffer(e, product->codes), kiln_emit_buffer(e, product->scales)};
    kiln_ref token = kiln_emit_index(e, product->token);
    x.first_word = kiln_ir_with(e->ir, KILN_OP_MUL, token, product->code_words);
    x.first_scale = kiln_ir_with(e->ir, KILN_OP_MUL, token, product->scale_words);
    return x;
}

void kiln_emit_rounding(kiln_emitter *e) {
    kiln_ref tile = kiln_emit_grid_axis(e, 0, kiln_emit_tile_count(e, KILN_ROLE_K));
    e->ir->hints[KILN_HINT_DISJOINT_STORES] = true;
    kiln_emit_open_outer(e);
    rounded to = in_memory(e, e->plan->products);
    round_activations(e, &to,
                      e->grid[0] > 1 ? kiln_ir_with(e->ir, KILN_OP_MUL, tile, e->tiling->k)
                                     : kiln_emit_int(e, 0),
                      e->tiling->k);
}

/* The codes do not depend on a common factor, so they need not wait for it. */
static rounded in_scratch(kiln_emitter *e, kiln_term_id product) {
    rounded x = {kiln_rounding_for(e->expression, product), .first_word = kiln_emit_int(e, 0),
                 kiln_emit_int(e, 0)};
    x.defers_common = !is_common(e, x.how.activations);
    x.codes = kiln_ir_scratch(e->ir, KILN_U32, k_size(e) / QUAD);
    x.scales = kiln_ir_scratch(e->ir, KILN_F32, 2 * k_size(e) / x.how.group);
    round_activations(e, &x, kiln_emit_int(e, 0), k_size(e));
    if (x.defers_common) x.common = factors_of(e, x.how.activations, true);
    return x;
}

/* One product's tile. Its axis counts every row of the weights, also where the columns are every
 * second one, so two products may share it. */
typedef struct tile {
    const kiln_term *weights;
    rounded x;
    kiln_ref panel, total, result;
    kiln_ref earlier;       /* the total before a last iteration that has one of its own, or 0 */
    kiln_early_words early; /* those of the first iteration */
} tile;

typedef struct tiles {
    tile list[KILN_MOST_BLOCK_PRODUCTS];
    int count;
    kiln_ref rows;                /* of the weights: an axis */
    kiln_ref iteration, start, k; /* its first weight, and its axis */
    int64_t unit;                 /* the weights of one lane of that */
    bool is_early;                /* this iteration's words are loaded before the rounding */
} tiles;

/* A CPU decodes the weights again for every few tokens, so it keeps what takes more than a shift
 * and a mask. */
static kiln_ref kept_for_all_tokens(kiln_emitter *e, const tiles *all, kiln_ref value) {
    if (is_gpu(e) || !e->counts[KILN_ROLE_ROWS].axis) return value;
    kiln_axis_set axes = kiln_ir_axes(e->ir, all->rows) | kiln_ir_axes(e->ir, all->k);
    return kiln_ir_read(e->ir, kiln_ir_var(e->ir, axes, value));
}

static kiln_block_reader reader_at(kiln_emitter *e, const tiles *all, tile *t, int64_t offset) {
    kiln_ref panel = index_at(
        e, t->panel, kiln_ir_with(e->ir, KILN_OP_INDEX_DIV, all->rows, KILN_PANEL_ROWS), 1, 0);
    int64_t count = kiln_power_of_two_above((int64_t)e->ir->insts[all->k].imm);
    kiln_block_reader reader = kiln_open_block(
        e, t->weights, panel, kiln_ir_with(e->ir, KILN_OP_INDEX_MOD, all->rows, KILN_PANEL_ROWS),
        all->start, (kiln_position){{all->k, all->unit, count}, .offset = offset});
    if (all->is_early) reader.early = &t->early;
    return reader;
}

/* A lane's elements in a token's buffer, which has one for every `span` weights. A GPU loads them
 * as vectors along an axis of their own. */
typedef struct lane_elements {
    kiln_ref buffer, first, axis;
} lane_elements;

static lane_elements elements_of(kiln_emitter *e, const tiles *all, kiln_ref buffer, kiln_ref first,
                                 int64_t span) {
    first = kiln_emit_apply(e, KILN_OP_ADD, first,
                            kiln_ir_with(e->ir, KILN_OP_MUL, all->iteration, e->tiling->k / span));
    return (lane_elements){buffer, index_at(e, first, all->k, all->unit / span, 0),
                           is_gpu(e) && e->tiling->packs ? kiln_ir_axis(e->ir, all->unit / span, 0)
                                                         : 0};
}

static kiln_ref element_at(kiln_emitter *e, lane_elements own, int64_t position) {
    kiln_ref at = kiln_ir_int(e->ir, KILN_I32, position);
    kiln_ref load = kiln_ir_load(e->ir, own.buffer,
                                 kiln_ir_offset(e->ir, own.first, own.axis ? own.axis : at), 0, 0);
    return own.axis ? kiln_ir_reindex(e->ir, load, own.axis, at) : load;
}

static kiln_ref multiply_add(kiln_emitter *e, kiln_ref a, kiln_ref b, kiln_ref sum) {
    return apply(e, sum ? KILN_OP_FMA : KILN_OP_MUL, a, b, sum);
}

/* Adds the products of the group that starts `offset` weights into each lane. */
static kiln_ref add_group(kiln_emitter *e, const tiles *all, tile *t, lane_elements codes,
                          lane_elements scales, int64_t offset, kiln_ref sum) {
    const rounded *x = &t->x;
    kiln_block_reader reader = reader_at(e, all, t, offset);
    bool is_plain =
        reader.layout.fields[KILN_FIELD_CODES].plane_count == 1 && !reader.encoding->has_levels;
    kiln_ref dot = kiln_ir_int(e->ir, KILN_U32, 0);
    for (int64_t at = offset; at < offset + x->how.group; at += QUAD) {
        kiln_block_reader own = reader_at(e, all, t, at);
        kiln_ref levels = kiln_read_levels(&own);
        if (!is_plain) levels = kept_for_all_tokens(e, all, levels);
        dot = apply(e, KILN_OP_DOT4, levels, element_at(e, codes, at / QUAD), dot);
    }
    int64_t half = x->how.group / 2;
    kiln_ref scale = element_at(e, scales, offset / half),
             total = element_at(e, scales, offset / half + 1);
    bool has_offsets = kiln_has_offsets(reader.encoding);
    if (has_offsets)
        sum = multiply_add(e, kept_for_all_tokens(e, all, kiln_read_offset(&reader)), total, sum);
    dot = multiply_add(e, kiln_ir_cast(e->ir, KILN_F32, as_i32(e, dot)), scale,
                       has_offsets ? 0 : total);
    return multiply_add(e, kept_for_all_tokens(e, all, kiln_read_scale(&reader)), dot, sum);
}

/* Iterations share an axis where they can, since a GPU's threads then keep their own sums. */
static void open_iteration(kiln_emitter *e, tiles *all, kiln_ref iteration) {
    all->iteration = iteration;
    all->start = kiln_ir_with(e->ir, KILN_OP_MUL, iteration, e->tiling->k);
    all->unit = (int64_t)KILN_BLOCK_STEP * e->tiling->stages;
    if (!all->k) all->k = k_axis(e, all->start, e->tiling->k, all->unit);
}

/* Memory then stays busy while the activations are rounded. */
static void load_first_words(kiln_emitter *e, tiles *all) {
    all->is_early = true;
    open_iteration(e, all, kiln_emit_int(e, 0));
    for (tile *t = all->list; t < all->list + all->count; t++)
        for (int64_t offset = 0; offset < all->unit; offset += QUAD) {
            kiln_block_reader reader = reader_at(e, all, t, offset);
            kiln_read_levels(&reader);
            kiln_read_scale(&reader);
            if (kiln_has_offsets(reader.encoding)) kiln_read_offset(&reader);
        }
}

static void add_iteration(kiln_emitter *e, tiles *all) {
    for (tile *t = all->list; t < all->list + all->count; t++) {
        lane_elements codes = elements_of(e, all, t->x.codes, t->x.first_word, QUAD),
                      scales =
                          elements_of(e, all, t->x.scales, t->x.first_scale, t->x.how.group / 2);
        kiln_ref sum = 0;
        for (int64_t offset = 0; offset < all->unit; offset += t->x.how.group)
            sum = add_group(e, all, t, codes, scales, offset, sum);
        kiln_ir_reduce(e->ir, KILN_OP_ADD, t->total, sum, all->k);
    }
}

static void add_iterations(kiln_emitter *e, tiles *all, int64_t first, int64_t count) {
    if (count < 1) return;
    kiln_ref step = count > 1 ? kiln_ir_loop(e->ir, kiln_emit_int(e, count)) : kiln_emit_int(e, 0);
    open_iteration(e, all, kiln_ir_with(e->ir, KILN_OP_ADD, step, first));
    add_iteration(e, all);
    if (count > 1) kiln_ir_end(e->ir);
}

static kiln_ref new_total(kiln_emitter *e, const tiles *all) {
    kiln_ref tokens = e->counts[KILN_ROLE_ROWS].axis;
    return kiln_ir_var(e->ir, kiln_ir_axes(e->ir, all->rows) | kiln_ir_axes(e->ir, tokens),
                       real(e, 0));
}

/* After early words, a last iteration that is cut short stands apart, since its bound would slow
 * the others by a third. */
static void multiply(kiln_emitter *e, tiles *all) {
    int64_t count = kiln_emit_tile_count(e, KILN_ROLE_K), whole = k_size(e) / e->tiling->k;
    if (!all->is_early) {
        add_iterations(e, all, 0, count);
        return;
    }
    add_iteration(e, all);
    all->is_early = false;
    add_iterations(e, all, 1, whole - 1);
    if (!whole || whole == count) return;
    for (tile *t = all->list; t < all->list + all->count; t++) {
        t->earlier = t->total;
        t->total = new_total(e, all);
    }
    all->k = 0;
    add_iterations(e, all, whole, 1);
}

static int64_t first_row(const kiln_emitter *e, const kiln_term *weights) {
    return e->expression->indices.sums[weights->index].constant;
}

static tile *find_tile(kiln_emitter *e, tiles *all, const kiln_block_product *product) {
    const kiln_term *weights = kiln_weights_of(e->expression, product->term);
    kiln_term_id activations = e->expression->terms[product->term].args[1];
    for (tile *t = all->list; t < all->list + all->count; t++)
        if (t->weights->value == weights->value && t->x.how.activations == activations &&
            first_row(e, t->weights) / KILN_PANEL_ROWS == first_row(e, weights) / KILN_PANEL_ROWS)
            return t;
    tile *t = &all->list[all->count++];
    *t = (tile){weights, .x.how.activations = activations};
    kiln_counting columns = e->counts[KILN_ROLE_COLUMNS];
    e->counts[KILN_ROLE_COLUMNS].axis = 0;
    t->panel =
        kiln_ir_with(e->ir, KILN_OP_INDEX_DIV, kiln_emit_index(e, weights->index), KILN_PANEL_ROWS);
    e->counts[KILN_ROLE_COLUMNS] = columns;
    kiln_emit_forget(e, e->plan->groups[KILN_ROLE_COLUMNS].set);
    return t;
}

/* The columns' own axis serves if it has every row of the tile. */
static kiln_ref open_weight_rows(kiln_emitter *e) {
    kiln_ref columns = e->counts[KILN_ROLE_COLUMNS].axis;
    int64_t size = e->tiling->columns * e->plan->row_step;
    kiln_inst axis = e->ir->insts[columns];
    return !axis.args[0] && (int64_t)axis.imm == size ? columns : kiln_ir_axis(e->ir, size, 0);
}

/* Several tokens stay long on one slice of a panel, so they ask for the whole of the next. */
static int32_t prefetch_distance(const kiln_emitter *e) {
    if (!e->plan->groups[KILN_ROLE_ROWS].count) return CPU_PREFETCH_BYTES;
    const kiln_encoding *encoding = kiln_product_encoding(e->expression, e->plan->products->term);
    return (int32_t)kiln_row_words(encoding, e->tiling->k) * KILN_PANEL_ROWS * QUAD;
}

void kiln_emit_block_products(kiln_emitter *e) {
    const kiln_plan *plan = e->plan;
    kiln_ir *ir = e->ir;
    ir->hints[KILN_HINT_DISJOINT_STORES] = true;
    if (!is_gpu(e)) ir->hints[KILN_HINT_PREFETCH] = prefetch_distance(e);
    kiln_emit_open_grid(e);
    tiles all = {.rows = open_weight_rows(e)};
    tile *tile_of[KILN_MOST_BLOCK_PRODUCTS];
    for (int i = 0; i < plan->product_count; i++)
        tile_of[i] = find_tile(e, &all, &plan->products[i]);
    if (is_gpu(e) && !e->tiling->packs) load_first_words(e, &all);
    if (is_gpu(e)) load_early(e, false);
    for (int i = 0; i < plan->product_count; i++) {
        const kiln_block_product *product = &plan->products[i];
        if (tile_of[i]->total) continue;
        tile_of[i]->x = product->rounds_like < i ? tile_of[product->rounds_like]->x
                        : e->tiling->packs       ? in_memory(e, product)
                                                 : in_scratch(e, product->term);
        tile_of[i]->total = new_total(e, &all);
    }
    multiply(e, &all);
    for (tile *t = all.list; t < all.list + all.count; t++) {
        t->result = kiln_ir_read(ir, t->total);
        if (t->earlier)
            t->result = kiln_emit_apply(e, KILN_OP_ADD, kiln_ir_read(ir, t->earlier), t->result);
        if (t->x.common) t->result = kiln_emit_apply(e, KILN_OP_MUL, t->result, t->x.common);
    }
    for (int i = 0; i < plan->product_count; i++) {
        kiln_term_id id = plan->products[i].term;
        kiln_ref row =
            kiln_ir_with(ir, KILN_OP_MUL, e->counts[KILN_ROLE_COLUMNS].axis, plan->row_step);
        row = kiln_ir_with(ir, KILN_OP_ADD, row,
                           first_row(e, kiln_weights_of(e->expression, id)) % KILN_PANEL_ROWS);
        e->terms[id] = kiln_ir_reindex(ir, tile_of[i]->result, all.rows, row);
    }
    kiln_emit_stores(e, 0);
}
