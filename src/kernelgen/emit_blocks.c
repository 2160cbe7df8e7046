/* The kernel of block products. Its rows are tokens, and its columns rows of the weights. */
#include "kernelgen/emit_blocks.h"

#include "kernelgen/emit_weights.h"

enum { CPU_PREFETCH_BYTES = 8192 };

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
    if (is_gpu(e)) kiln_load_early(e, false);
    for (int i = 0; i < plan->product_count; i++) {
        const kiln_block_product *product = &plan->products[i];
        if (tile_of[i]->total) continue;
        tile_of[i]->x = product->rounds_like < i ? tile_of[product->rounds_like]->x
                        : e->tiling->packs       ? kiln_rounded_in_memory(e, product)
                                                 : kiln_round_into_scratch(e, product->term);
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
