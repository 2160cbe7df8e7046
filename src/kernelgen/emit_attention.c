/* Attention as one kernel, in the manner of FlashAttention. Each instance takes a tile of queries
 * through the keys, a tile at a time, with an online softmax: a running maximum keeps the weights
 * in range, and what has been summed is rescaled when it grows. */
#include "kernelgen/emitter.h"

#include "base/integers.h"

#include <math.h>

typedef struct attention {
    kiln_emitter *e;
    const kiln_term *term;
    kiln_ref zero, lowest;
    kiln_ref diagonal; /* if it is causal: the last key that query 0 sees */
    kiln_ref is_idle;  /* or 0: whether the instance is only a gap in the order */
    double scale;      /* a positive factor of the logits, which is left to the exponential */
} attention;

static kiln_ref apply(const attention *self, kiln_op op, kiln_ref a, kiln_ref b) {
    return kiln_emit_apply(self->e, op, a, b);
}

static kiln_variable_set set_of(const attention *self, kiln_role role) {
    return self->e->plan->groups[role].set;
}

static kiln_ref variable(const attention *self, kiln_variable_set variables, double initial) {
    return kiln_emit_variable(self->e, variables, self->term->dtype,
                              kiln_bits_from_double(self->term->dtype, initial));
}

/* A few rows would not repay the CPU's packing of the keys and values for a `dot`. */
static bool uses_dot(const attention *self) {
    enum { FEW_ROWS = 8 };
    const kiln_plan *plan = self->e->plan;
    bool has_few = !kiln_target_is_gpu(plan->target) && !kiln_plan_varies(plan, KILN_ROLE_ROWS) &&
                   kiln_plan_size(plan, KILN_ROLE_ROWS) <= FEW_ROWS;
    return (set_of(self, KILN_ROLE_ROWS) || self->e->only_row) && set_of(self, KILN_ROLE_COLUMNS) &&
           !has_few;
}

static void multiply(const attention *self, kiln_ref sums, kiln_ref a, kiln_ref b, kiln_role along,
                     const kiln_term *product) {
    kiln_emit_product(self->e, sums, a, b, along, product, uses_dot(self));
}

static kiln_ref query_count(const attention *self) {
    return kiln_emit_group_number(self->e, KILN_ROLE_INNER, KILN_OUTPUTS,
                                  self->e->expression->attention.queries);
}

/* The first or the last query of this instance's tile, or one that is sure to be beyond that. */
static kiln_ref outermost_query(const attention *self, bool last) {
    kiln_emitter *e = self->e;
    kiln_index query = e->expression->attention.query;
    kiln_variable_set own = e->expression->indices.sums[query].variables,
                      rows = set_of(self, KILN_ROLE_ROWS);
    if (!(own & rows)) return kiln_emit_index(e, query);
    kiln_ref limit = last ? apply(self, KILN_OP_SUB, query_count(self), kiln_emit_int(e, 1))
                          : kiln_emit_int(e, 0);
    if (own != rows || e->expression->indices.sums[query].constant ||
        kiln_plan_size(e->plan, KILN_ROLE_ROWS) != e->expression->attention.queries ||
        kiln_index_stride(&e->expression->indices, query,
                          e->plan->groups[KILN_ROLE_ROWS].variables[0]) != 1)
        return limit;
    kiln_ref base = e->counts[KILN_ROLE_ROWS].base;
    if (!last) return base;
    return apply(self, KILN_OP_MIN, limit,
                 apply(self, KILN_OP_ADD, base, kiln_emit_int(e, e->tiling->rows - 1)));
}

/* The loop ends at the length, and visits no tile above the diagonal. Splits share what is left. */
static void open_keys(attention *self) {
    kiln_emitter *e = self->e;
    kiln_ref length =
        kiln_emit_group_number(e, KILN_ROLE_K, KILN_SIZE, kiln_plan_size(e->plan, KILN_ROLE_K));
    if (self->term->args[2])
        length = e->k_limit =
            apply(self, KILN_OP_MIN, length,
                  kiln_ir_cast(e->ir, e->index_type, kiln_emit_term(e, self->term->args[2])));
    kiln_ref end = length, one = kiln_emit_int(e, 1);
    if (e->expression->attention.options.causal && e->expression->attention.queries > 1) {
        self->diagonal = apply(self, KILN_OP_SUB, length, query_count(self));
        end = apply(self, KILN_OP_ADD, self->diagonal,
                    apply(self, KILN_OP_ADD, outermost_query(self, true), one));
    }
    end = apply(self, KILN_OP_MAX, end, kiln_emit_int(e, 0));
    /* A CPU's tiles may have any length, so the last one ends at the diagonal. */
    if (self->diagonal && !kiln_target_is_gpu(e->plan->target)) e->k_limit = end;
    if (self->is_idle) end = kiln_ir_select(e->ir, self->is_idle, kiln_emit_int(e, 0), end);
    kiln_ref tiles = apply(self, KILN_OP_INDEX_DIV,
                           apply(self, KILN_OP_ADD, end, kiln_emit_int(e, e->tiling->k - 1)),
                           kiln_emit_int(e, e->tiling->k));
    kiln_ref first = kiln_emit_int(e, 0);
    if (e->tiling->splits > 1) {
        kiln_ref splits = kiln_emit_group_number(e, KILN_ROLE_STEPS, KILN_SHARE, e->tiling->splits);
        kiln_ref share =
            apply(self, KILN_OP_INDEX_DIV,
                  apply(self, KILN_OP_ADD, tiles, apply(self, KILN_OP_SUB, splits, one)), splits);
        first = apply(self, KILN_OP_MUL, kiln_emit_split_number(e), share);
        tiles = apply(self, KILN_OP_MIN, share, apply(self, KILN_OP_SUB, tiles, first));
    }
    kiln_emit_open_tile(e, KILN_ROLE_K,
                        apply(self, KILN_OP_ADD, first, kiln_ir_loop(e->ir, tiles)));
}

/* The logits without their scale, which commutes with the maximum. */
static kiln_ref unscaled(attention *self, kiln_ref logits) {
    kiln_ir *ir = self->e->ir;
    kiln_inst inst = ir->insts[logits];
    if (inst.op == KILN_OP_SELECT && inst.args[2] == self->lowest)
        return kiln_ir_select(ir, inst.args[0], unscaled(self, inst.args[1]), self->lowest);
    for (int k = 0; k < 2 && inst.op == KILN_OP_ADD; k++) {
        kiln_inst product = ir->insts[inst.args[k]];
        if (product.op == KILN_OP_MUL && kiln_ir_is_const(ir, product.args[1]))
            return kiln_ir_apply(ir, KILN_OP_FMA, inst.type,
                                 (kiln_ref[]){product.args[0], product.args[1], inst.args[!k]});
    }
    if (inst.op != KILN_OP_MUL || !kiln_ir_is_const(ir, inst.args[1])) return logits;
    double factor = kiln_bits_to_double(inst.type, ir->insts[inst.args[1]].imm);
    if (!(factor >= 0x1p-20 && factor <= 1)) return logits;
    self->scale = factor;
    return inst.args[0];
}

/* Only a tile that crosses the diagonal, or the end of the keys, pays for a mask. */
static void mask_edge(const attention *self, kiln_ref logits) {
    kiln_emitter *e = self->e;
    kiln_ir *ir = e->ir;
    kiln_ref counts = e->live_keys, is_edge;
    if (self->diagonal) {
        kiln_ref after = apply(self, KILN_OP_SUB, self->diagonal, e->counts[KILN_ROLE_K].base);
        kiln_ref query = kiln_emit_index(e, e->expression->attention.query);
        kiln_ref lane = kiln_ir_cast(ir, e->index_type, e->counts[KILN_ROLE_K].axis);
        counts = apply(self, KILN_OP_LE, lane, apply(self, KILN_OP_ADD, after, query));
        is_edge =
            apply(self, KILN_OP_LT, apply(self, KILN_OP_ADD, after, outermost_query(self, false)),
                  kiln_emit_int(e, e->tiling->k - 1));
    } else if (counts) {
        is_edge = apply(self, KILN_OP_LT, ir->insts[counts].args[1],
                        kiln_ir_int(ir, KILN_I32, e->tiling->k));
    } else {
        return;
    }
    kiln_ir_if(ir, is_edge);
    kiln_ir_write(ir, logits, kiln_ir_select(ir, counts, kiln_ir_read(ir, logits), self->lowest));
    kiln_ir_end(ir);
}

static kiln_ref emit_logits(attention *self) {
    kiln_emitter *e = self->e;
    kiln_variable_set tile = set_of(self, KILN_ROLE_ROWS) | set_of(self, KILN_ROLE_K);
    kiln_ref scores = 0, product_read = 0;
    for (size_t i = 1; i < e->expression->term_count; i++) {
        const kiln_term *product = &e->expression->terms[i];
        if (!e->plan->usage.terms[i] || product->kind != KILN_TERM_INNER) continue;
        scores = kiln_emit_variable(e, tile, product->dtype, 0);
        kiln_ref queries = kiln_emit_term(e, product->args[1]);
        multiply(self, scores, queries, kiln_emit_term(e, product->args[2]), KILN_ROLE_INNER,
                 product);
        e->terms[i] = product_read = kiln_ir_read(e->ir, scores);
    }
    kiln_ref logits = unscaled(self, kiln_emit_term(e, self->term->args[0]));
    if (!scores || kiln_ir_type(e->ir, scores) != self->term->dtype)
        scores = variable(self, tile, 0);
    if (logits != product_read) kiln_ir_write(e->ir, scores, logits);
    mask_edge(self, scores);
    return kiln_ir_read(e->ir, scores);
}

static kiln_ref real(const attention *self, double value) {
    kiln_dtype type = self->term->dtype;
    return kiln_ir_const(self->e->ir, type, kiln_bits_from_double(type, value));
}

/* exp(scale * (logits - shift)), in one fused multiply-add and one exp2. The rounding of the
 * shift's product is common to a row, and no worse than that of its logits. But for huge logits it
 * could overflow the weights, so those take the nearest power of two as their factor. */
static kiln_ref weights_of(const attention *self, kiln_ref logits, kiln_ref shift) {
    kiln_ir *ir = self->e->ir;
    double factor = self->scale * M_LOG2E, huge = self->term->dtype == KILN_F64 ? 0x1p53 : 0x1p24;
    kiln_ref is_usual =
        apply(self, KILN_OP_LT, kiln_ir_unary(ir, KILN_OP_ABS, shift), real(self, huge / factor));
    kiln_ref by = kiln_ir_select(ir, is_usual, real(self, factor),
                                 real(self, fmin(exp2(round(log2(factor))), 1)));
    kiln_ref offset = kiln_ir_unary(ir, KILN_OP_NEG, apply(self, KILN_OP_MUL, shift, by));
    return kiln_ir_unary(
        ir, KILN_OP_EXP2,
        kiln_ir_apply(ir, KILN_OP_FMA, self->term->dtype, (kiln_ref[]){logits, by, offset}));
}

/* While every key so far is masked, subtracting the maximum would give NaN. */
static kiln_ref shift_for(const attention *self, kiln_ref top) {
    return kiln_ir_select(self->e->ir, apply(self, KILN_OP_EQ, top, self->lowest), self->zero, top);
}

static void emit_tile(attention *self, kiln_ref top, kiln_ref total, kiln_ref sums) {
    kiln_emitter *e = self->e;
    kiln_ir *ir = e->ir;
    kiln_ref keys = e->counts[KILN_ROLE_K].axis, logits = emit_logits(self);
    kiln_ref old_top = kiln_ir_read(ir, top),
             highest = variable(self, set_of(self, KILN_ROLE_ROWS), -INFINITY);
    kiln_ir_reduce(ir, KILN_OP_MAX, highest, logits, keys);
    kiln_ref new_top = apply(self, KILN_OP_MAX, old_top, kiln_ir_read(ir, highest)),
             shift = shift_for(self, new_top);
    kiln_ref weights = weights_of(self, logits, shift);
    kiln_ref rescale =
        kiln_ir_unary(ir, KILN_OP_EXP2,
                      apply(self, KILN_OP_MUL, apply(self, KILN_OP_SUB, old_top, shift),
                            real(self, self->scale * M_LOG2E)));

    kiln_ref part = variable(self, set_of(self, KILN_ROLE_ROWS), 0);
    kiln_ir_reduce(ir, KILN_OP_ADD, part, weights, keys);
    kiln_ref before = apply(self, KILN_OP_MUL, kiln_ir_read(ir, total), rescale);
    kiln_ir_write(ir, total, apply(self, KILN_OP_ADD, before, kiln_ir_read(ir, part)));
    kiln_ir_write(ir, sums, apply(self, KILN_OP_MUL, kiln_ir_read(ir, sums), rescale));
    kiln_ref values = kiln_emit_term(e, self->term->args[1]);
    if (e->live_keys && ir->insts[values].op != KILN_OP_LOAD)
        values = kiln_ir_select(ir, e->live_keys, values,
                                kiln_ir_const(ir, kiln_ir_type(ir, values), 0));
    if (uses_dot(self)) weights = kiln_ir_cast(ir, kiln_ir_type(ir, values), weights);
    multiply(self, sums, weights, values, KILN_ROLE_K, self->term);
    kiln_ir_write(ir, top, new_top);
}

static void finish(const attention *self, kiln_ref top, kiln_ref total, kiln_ref sums) {
    kiln_emitter *e = self->e;
    kiln_ir *ir = e->ir;
    kiln_masked_rows masked_rows = e->expression->attention.options.masked_rows;
    kiln_ref all = kiln_ir_read(ir, total), one = kiln_ir_int(ir, self->term->dtype, 1);
    kiln_ref result =
        apply(self, KILN_OP_MUL, kiln_ir_read(ir, sums), apply(self, KILN_OP_DIV, one, all));
    if (masked_rows != KILN_MASKED_ROWS_NAN)
        result = kiln_ir_select(
            ir,
            apply(self, masked_rows == KILN_MASKED_ROWS_ZERO ? KILN_OP_NE : KILN_OP_LT, self->zero,
                  all),
            result, self->zero);
    e->terms[e->plan->reduction] = result;
    for (size_t i = 1; i < e->expression->term_count; i++)
        if (e->plan->usage.terms[i] && e->expression->terms[i].kind == KILN_TERM_LOG_SUM_EXP)
            e->terms[i] = apply(self, KILN_OP_ADD,
                                apply(self, KILN_OP_MUL, shift_for(self, kiln_ir_read(ir, top)),
                                      real(self, self->scale)),
                                kiln_ir_unary(ir, KILN_OP_LOG, all));
    kiln_emit_stores(e, 0);
}

/* A persistent grid deals the instances out in waves that go to and fro. So each block gets equal
 * work from a section of heads that is sorted by length and fills an even number of waves, and the
 * section's keys stay in the cache. The last one takes the heads that are left over. */
static kiln_ref open_sections(kiln_emitter *e, int64_t tiles) {
    enum { FEWEST_HEADS = 12 };
    int64_t heads = kiln_plan_size(e->plan, KILN_ROLE_OUTER);
    int64_t span = kiln_round_up(FEWEST_HEADS * tiles, 2 * (int64_t)e->plan->target->processors);
    int64_t each = span / tiles, last = kiln_most(heads / each - 1, 0);
    kiln_ref position = kiln_emit_grid_axis(e, 0, last * span + (heads - last * each) * tiles);
    kiln_ref its_span = kiln_emit_group_number(e, KILN_ROLE_ROWS, KILN_SHARE, span),
             its_each = kiln_emit_group_number(e, KILN_ROLE_ROWS, KILN_TILE, each),
             its_last = kiln_emit_group_number(e, KILN_ROLE_ROWS, KILN_ITERATIONS, last);
    kiln_ref section = kiln_emit_apply(
        e, KILN_OP_MIN, kiln_emit_apply(e, KILN_OP_INDEX_DIV, position, its_span), its_last);
    position = kiln_emit_apply(e, KILN_OP_SUB, position,
                               kiln_emit_apply(e, KILN_OP_MUL, section, its_span));
    kiln_ref left = kiln_emit_apply(e, KILN_OP_SUB,
                                    kiln_emit_group_number(e, KILN_ROLE_OUTER, KILN_SIZE, heads),
                                    kiln_emit_apply(e, KILN_OP_MUL, its_last, its_each));
    kiln_ref count =
        kiln_ir_select(e->ir, kiln_emit_apply(e, KILN_OP_EQ, section, its_last), left, its_each);
    e->counts[KILN_ROLE_OUTER].base =
        kiln_emit_apply(e, KILN_OP_ADD, kiln_emit_apply(e, KILN_OP_MUL, section, its_each),
                        kiln_emit_apply(e, KILN_OP_INDEX_MOD, position, count));
    return kiln_emit_apply(e, KILN_OP_INDEX_DIV, position, count);
}

kiln_ref kiln_emit_open_attention_rows(kiln_emitter *e) {
    kiln_attention_options options = e->expression->attention.options;
    int64_t tiles = kiln_emit_tile_count(e, KILN_ROLE_ROWS);
    bool is_causal = options.causal && e->expression->attention.queries > 1;
    bool has_sections = is_causal && e->tiling->splits == 1 &&
                        e->plan->groups[KILN_ROLE_ROWS].set &&
                        kiln_attention_is_persistent(e->plan, e->tiling);
    kiln_ref tile = has_sections ? open_sections(e, tiles) : kiln_emit_grid_axis(e, 0, tiles),
             is_idle = 0;
    if (!has_sections) kiln_emit_open_outer(e);
    kiln_ref last =
        is_causal ? kiln_emit_group_number(e, KILN_ROLE_ROWS, KILN_TILES, tiles - 1) : 0;
    if (has_sections) is_idle = kiln_emit_apply(e, KILN_OP_LT, last, tile);
    if (is_causal && options.pass != KILN_ATTENTION_BY_KEYS) {
        kiln_ref from_end = kiln_emit_apply(e, KILN_OP_SUB, last, tile);
        tile = is_idle ? kiln_ir_select(e->ir, is_idle, tile, from_end) : from_end;
    }
    e->bounded = (unsigned)has_sections << KILN_ROLE_ROWS;
    kiln_emit_open_tile(e, KILN_ROLE_ROWS, tile);
    return is_idle;
}

void kiln_emit_attention(kiln_emitter *e) {
    const kiln_term *term = &e->expression->terms[e->plan->reduction];
    attention self = {e, term, kiln_ir_const(e->ir, term->dtype, 0),
                      kiln_ir_const(e->ir, term->dtype, kiln_bits_lowest(term->dtype)), .scale = 1};
    self.is_idle = kiln_emit_open_attention_rows(e);
    if (!set_of(&self, KILN_ROLE_ROWS) && e->tiling->rows > 1)
        e->only_row = kiln_ir_axis(e->ir, e->tiling->rows, kiln_ir_int(e->ir, KILN_I32, 1));
    /* One query waits for memory, since a CPU's prefetcher stops at the end of each page. */
    if (!kiln_target_is_gpu(e->plan->target) && !set_of(&self, KILN_ROLE_ROWS))
        e->ir->hints[KILN_HINT_PREFETCH] = 4096;
    kiln_emit_open_tile(e, KILN_ROLE_INNER, 0);
    kiln_emit_open_tile(e, KILN_ROLE_COLUMNS, 0);

    kiln_variable_set rows = set_of(&self, KILN_ROLE_ROWS);
    kiln_ref sums = variable(&self, rows | set_of(&self, KILN_ROLE_COLUMNS), 0);
    kiln_ref top = variable(&self, rows, -INFINITY), total = variable(&self, rows, 0);
    open_keys(&self);
    emit_tile(&self, top, total, sums);
    kiln_ir_end(e->ir);
    finish(&self, top, total, sums);
}
