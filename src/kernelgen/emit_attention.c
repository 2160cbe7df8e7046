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
    return set_of(self, KILN_ROLE_ROWS) && set_of(self, KILN_ROLE_COLUMNS) && !has_few;
}

static void multiply(const attention *self, kiln_ref sums, kiln_ref a, kiln_ref b, kiln_role along,
                     const kiln_term *product) {
    kiln_ir *ir = self->e->ir;
    kiln_ref axis = self->e->counts[along].axis;
    if (uses_dot(self))
        kiln_ir_dot(ir, sums, a, b, axis, (int)product->value);
    else
        kiln_ir_reduce(ir, KILN_OP_ADD, sums,
                       apply(self, KILN_OP_MUL, kiln_ir_cast(ir, product->dtype, a),
                             kiln_ir_cast(ir, product->dtype, b)),
                       axis);
}

/* The last query of this instance's tile, or one that is sure to be no earlier. */
static kiln_ref last_query(const attention *self, kiln_ref queries) {
    kiln_emitter *e = self->e;
    kiln_index query = e->expression->attention.query;
    kiln_variable_set own = e->expression->indices.sums[query].variables,
                      rows = set_of(self, KILN_ROLE_ROWS);
    kiln_ref last = apply(self, KILN_OP_SUB, queries, kiln_emit_int(e, 1));
    if (!(own & rows)) return kiln_emit_index(e, query);
    if (own != rows || e->expression->indices.sums[query].constant ||
        kiln_plan_size(e->plan, KILN_ROLE_ROWS) != e->expression->attention.queries ||
        kiln_index_stride(&e->expression->indices, query,
                          e->plan->groups[KILN_ROLE_ROWS].variables[0]) != 1)
        return last;
    return apply(self, KILN_OP_MIN, last,
                 apply(self, KILN_OP_ADD, e->counts[KILN_ROLE_ROWS].base,
                       kiln_emit_int(e, e->tiling->rows - 1)));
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
        kiln_ref queries = kiln_emit_group_number(e, KILN_ROLE_INNER, KILN_OUTPUTS,
                                                  e->expression->attention.queries);
        self->diagonal = apply(self, KILN_OP_SUB, length, queries);
        end = apply(self, KILN_OP_ADD, self->diagonal,
                    apply(self, KILN_OP_ADD, last_query(self, queries), one));
    }
    end = apply(self, KILN_OP_MAX, end, kiln_emit_int(e, 0));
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

static kiln_ref emit_logits(const attention *self) {
    kiln_emitter *e = self->e;
    kiln_variable_set tile = set_of(self, KILN_ROLE_ROWS) | set_of(self, KILN_ROLE_K);
    kiln_ref scores = 0;
    for (size_t i = 1; i < e->expression->term_count; i++) {
        const kiln_term *product = &e->expression->terms[i];
        if (!e->plan->usage.terms[i] || product->kind != KILN_TERM_INNER) continue;
        scores = kiln_emit_variable(e, tile, product->dtype, 0);
        kiln_ref queries = kiln_emit_term(e, product->args[1]);
        multiply(self, scores, queries, kiln_emit_term(e, product->args[2]), KILN_ROLE_INNER,
                 product);
        e->terms[i] = kiln_ir_read(e->ir, scores);
    }
    kiln_ref logits = kiln_emit_term(e, self->term->args[0]);
    if (self->diagonal) {
        kiln_ref last_seen = apply(self, KILN_OP_ADD, self->diagonal,
                                   kiln_emit_index(e, e->expression->attention.query));
        logits = kiln_ir_select(
            e->ir,
            apply(self, KILN_OP_LE, kiln_emit_index(e, e->expression->attention.key), last_seen),
            logits, self->lowest);
    }
    if (kiln_target_is_gpu(e->plan->target)) return logits;
    /* A CPU would compute them once for the maximum, and again for the weights. */
    if (!scores || kiln_ir_type(e->ir, scores) != self->term->dtype)
        scores = variable(self, tile, 0);
    kiln_ir_write(e->ir, scores, logits);
    return kiln_ir_read(e->ir, scores);
}

static kiln_ref exp_of_difference(const attention *self, kiln_ref a, kiln_ref b) {
    return kiln_ir_unary(self->e->ir, KILN_OP_EXP, apply(self, KILN_OP_SUB, a, b));
}

/* While every key so far is masked, subtracting the maximum would give NaN. */
static kiln_ref shift_for(const attention *self, kiln_ref top) {
    return kiln_ir_select(self->e->ir, apply(self, KILN_OP_EQ, top, self->lowest), self->zero, top);
}

static void emit_tile(const attention *self, kiln_ref top, kiln_ref total, kiln_ref sums) {
    kiln_emitter *e = self->e;
    kiln_ir *ir = e->ir;
    kiln_ref keys = e->counts[KILN_ROLE_K].axis, logits = emit_logits(self);
    kiln_ref old_top = kiln_ir_read(ir, top),
             highest = variable(self, set_of(self, KILN_ROLE_ROWS), -INFINITY);
    kiln_ir_reduce(ir, KILN_OP_MAX, highest, logits, keys);
    kiln_ref new_top = apply(self, KILN_OP_MAX, old_top, kiln_ir_read(ir, highest)),
             shift = shift_for(self, new_top);
    kiln_ref weights = exp_of_difference(self, logits, shift),
             rescale = exp_of_difference(self, old_top, shift);

    kiln_ref part = variable(self, set_of(self, KILN_ROLE_ROWS), 0);
    kiln_ir_reduce(ir, KILN_OP_ADD, part, weights, keys);
    kiln_ref before = apply(self, KILN_OP_MUL, kiln_ir_read(ir, total), rescale);
    kiln_ir_write(ir, total, apply(self, KILN_OP_ADD, before, kiln_ir_read(ir, part)));
    kiln_ir_write(ir, sums, apply(self, KILN_OP_MUL, kiln_ir_read(ir, sums), rescale));
    kiln_ref values = kiln_emit_term(e, self->term->args[1]);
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
            e->terms[i] = apply(self, KILN_OP_ADD, shift_for(self, kiln_ir_read(ir, top)),
                                kiln_ir_unary(ir, KILN_OP_LOG, all));
    kiln_emit_stores(e, 0);
}

void kiln_emit_attention(kiln_emitter *e) {
    const kiln_term *term = &e->expression->terms[e->plan->reduction];
    attention self = {e, term, kiln_ir_const(e->ir, term->dtype, 0),
                      kiln_ir_const(e->ir, term->dtype, kiln_bits_lowest(term->dtype))};
    int64_t tiles = kiln_emit_tile_count(e, KILN_ROLE_ROWS);
    kiln_ref tile = kiln_emit_grid_axis(e, 0, tiles);
    if (e->expression->attention.options
            .causal) /* the last queries see most keys, so they start first */
        tile = apply(&self, KILN_OP_SUB,
                     kiln_emit_group_number(e, KILN_ROLE_ROWS, KILN_TILES, tiles - 1), tile);
    kiln_emit_open_tile(e, KILN_ROLE_ROWS, tile);
    kiln_emit_open_tile(e, KILN_ROLE_INNER, 0);
    kiln_emit_open_tile(e, KILN_ROLE_COLUMNS, 0);
    kiln_emit_open_outer(e);

    kiln_variable_set rows = set_of(&self, KILN_ROLE_ROWS);
    kiln_ref sums = variable(&self, rows | set_of(&self, KILN_ROLE_COLUMNS), 0);
    kiln_ref top = variable(&self, rows, -INFINITY), total = variable(&self, rows, 0);
    open_keys(&self);
    emit_tile(&self, top, total, sums);
    kiln_ir_end(e->ir);
    finish(&self, top, total, sums);
}
