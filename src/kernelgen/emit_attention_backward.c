/* Attention's backward pass, as in FlashAttention-2 but without its atomics. Each instance takes a
 * tile of rows through K, a tile at a time: it computes the scores again, makes weights of them,
 * and adds their product with the values to its own rows. For the gradient of the queries, those
 * are the rows and K is the keys. For the gradients of the keys and the values, which can share a
 * kernel and its scores, it is the other way round. */
#include "kernelgen/emitter.h"

#include "base/integers.h"

typedef struct backward {
    kiln_emitter *e;
    bool rows_are_keys;
    kiln_ref length;   /* the keys that count */
    kiln_ref diagonal; /* if it is causal: the last key that query 0 sees */
    kiln_ref is_idle;
    kiln_ref first_row; /* of the tile, if its rows are neighbours; else 0 */
} backward;

static kiln_ref apply(const backward *self, kiln_op op, kiln_ref a, kiln_ref b) {
    return kiln_emit_apply(self->e, op, a, b);
}

static kiln_ref plus(const backward *self, kiln_ref a, int64_t b) {
    return apply(self, KILN_OP_ADD, a, kiln_emit_int(self->e, b));
}

static bool is_used(const kiln_emitter *e, size_t term, kiln_term_kind kind) {
    return e->plan->usage.terms[term] && e->expression->terms[term].kind == kind;
}

static bool uses_dot(const kiln_emitter *e) {
    return e->plan->groups[KILN_ROLE_ROWS].count && e->plan->groups[KILN_ROLE_COLUMNS].count;
}

static void multiply(const backward *self, kiln_ref sums, kiln_ref a, kiln_ref b, kiln_role along,
                     const kiln_term *product) {
    kiln_emit_product(self->e, sums, a, b, along, product,
                      along == KILN_ROLE_INNER ? self->e->plan->groups[KILN_ROLE_ROWS].count
                                               : uses_dot(self->e));
}

/* Whether the tile's rows are a run of neighbouring queries or keys, from its base. */
static bool rows_are_in_order(const kiln_emitter *e) {
    const kiln_indices *indices = &e->expression->indices;
    const kiln_group *rows = &e->plan->groups[KILN_ROLE_ROWS];
    kiln_index row = e->expression->attention.query;
    return rows->count && indices->sums[row].variables == rows->set &&
           !indices->sums[row].constant && rows->size == e->expression->attention.queries &&
           kiln_index_stride(indices, row, rows->variables[0]) == 1 &&
           kiln_group_run(indices, rows, 0, row) == rows->count;
}

/* The loop visits no tile that lies wholly above the diagonal, or beyond the length. */
static void open_k(backward *self) {
    kiln_emitter *e = self->e;
    const kiln_expression *expression = e->expression;
    kiln_ref rows = kiln_emit_group_number(e, KILN_ROLE_INNER, KILN_OUTPUTS,
                                           expression->attention.queries),
             end = kiln_emit_group_number(e, KILN_ROLE_K, KILN_SIZE,
                                          kiln_plan_size(e->plan, KILN_ROLE_K));
    kiln_ref queries = self->rows_are_keys ? end : rows, zero = kiln_emit_int(e, 0), first = zero;
    kiln_term_id lengths = expression->terms[e->plan->reduction].args[2];
    kiln_ref keys = self->rows_are_keys ? rows : end;
    if (lengths)
        keys = self->length = apply(self, KILN_OP_MIN, keys,
                                    kiln_ir_cast(e->ir, e->index_type, kiln_emit_term(e, lengths)));
    if (lengths && !self->rows_are_keys) end = e->k_limit = keys;
    if (expression->attention.options.causal)
        self->diagonal = apply(self, KILN_OP_SUB, keys, queries);
    kiln_ref base = self->first_row;
    if (base && self->rows_are_keys && lengths)
        end = kiln_ir_select(e->ir, apply(self, KILN_OP_LT, base, keys), end, zero);
    if (base && self->diagonal && self->rows_are_keys)
        first = apply(self, KILN_OP_MAX, apply(self, KILN_OP_SUB, base, self->diagonal), zero);
    else if (base && self->diagonal)
        end = apply(self, KILN_OP_MIN, end,
                    apply(self, KILN_OP_ADD, plus(self, base, e->tiling->rows), self->diagonal));
    if (self->diagonal && !self->rows_are_keys && !kiln_target_is_gpu(e->plan->target))
        e->k_limit = end;
    if (self->is_idle) end = kiln_ir_select(e->ir, self->is_idle, zero, end);
    kiln_ref tile = kiln_emit_int(e, e->tiling->k);
    first = apply(self, KILN_OP_INDEX_DIV, first, tile);
    end = apply(self, KILN_OP_INDEX_DIV,
                plus(self, apply(self, KILN_OP_MAX, end, zero), e->tiling->k - 1), tile);
    kiln_ref position =
        kiln_ir_loop(e->ir, apply(self, KILN_OP_MAX, apply(self, KILN_OP_SUB, end, first), zero));
    kiln_emit_open_tile(e, KILN_ROLE_K, apply(self, KILN_OP_ADD, first, position));
}

/* Where a tile's weights count, and whether that is less than all of it. Either may be 0. */
typedef struct edge {
    kiln_ref counts, is_crossed;
} edge;

static kiln_ref combined(const backward *self, kiln_op op, kiln_ref a, kiln_ref b) {
    return a && b ? apply(self, op, a, b) : a | b;
}

static edge find_edge(const backward *self) {
    kiln_emitter *e = self->e;
    const kiln_counting *k = &e->counts[KILN_ROLE_K];
    kiln_ref row = kiln_emit_index(e, e->expression->attention.query), first_row = self->first_row;
    kiln_ref last_row = first_row ? plus(self, first_row, e->tiling->rows - 1) : 0;
    kiln_ref lane = kiln_ir_cast(e->ir, e->index_type, k->axis);
    edge found = {0};
    if (self->diagonal && self->rows_are_keys) {
        kiln_ref reach = apply(self, KILN_OP_ADD, self->diagonal, k->base);
        found.counts = apply(self, KILN_OP_LE, apply(self, KILN_OP_SUB, row, reach), lane);
        found.is_crossed = last_row ? apply(self, KILN_OP_LT, reach, last_row) : 0;
    } else if (self->diagonal) {
        kiln_ref after = apply(self, KILN_OP_SUB, self->diagonal, k->base);
        found.counts = apply(self, KILN_OP_LE, lane, apply(self, KILN_OP_ADD, after, row));
        if (first_row)
            found.is_crossed = apply(self, KILN_OP_LT, apply(self, KILN_OP_ADD, after, first_row),
                                     kiln_emit_int(e, e->tiling->k - 1));
    } else if (self->length && self->rows_are_keys) {
        found.counts = apply(self, KILN_OP_LT, row, self->length);
        found.is_crossed = last_row ? apply(self, KILN_OP_LE, self->length, last_row) : 0;
    }
    if (!e->live_keys) return found;
    kiln_ref is_short = apply(self, KILN_OP_LT, e->ir->insts[e->live_keys].args[1],
                              kiln_ir_int(e->ir, KILN_I32, e->tiling->k));
    if (!found.counts || found.is_crossed)
        found.is_crossed = combined(self, KILN_OP_OR, found.is_crossed, is_short);
    found.counts = combined(self, KILN_OP_AND, found.counts, e->live_keys);
    return found;
}

static kiln_variable_set tile_variables(const kiln_emitter *e) {
    return e->plan->groups[KILN_ROLE_ROWS].set | e->plan->groups[KILN_ROLE_K].set;
}

/* The term's value, which is computed once. */
static kiln_ref kept(kiln_emitter *e, kiln_term_id term, edge edge) {
    kiln_ir *ir = e->ir;
    kiln_dtype dtype = e->expression->terms[term].dtype;
    kiln_ref value = kiln_emit_term(e, term), zero = kiln_ir_const(ir, dtype, 0);
    if (edge.counts && !edge.is_crossed) value = kiln_ir_select(ir, edge.counts, value, zero);
    kiln_ref variable = kiln_emit_variable(e, tile_variables(e), dtype, 0);
    kiln_ir_write(ir, variable, value);
    if (edge.is_crossed) {
        kiln_ir_if(ir, edge.is_crossed);
        kiln_ir_write(ir, variable,
                      kiln_ir_select(ir, edge.counts, kiln_ir_read(ir, variable), zero));
        kiln_ir_end(ir);
    }
    return e->terms[term] = kiln_ir_read(ir, variable);
}

static bool holds_variable(const kiln_emitter *e, size_t term) {
    return e->terms[term] && e->ir->insts[e->terms[term]].op == KILN_OP_VAR;
}

/* Reads the inner products that the term needs, and no others, which can then still be running on
 * the tensor cores. So an exponential is computed before the next product is waited for. */
static void read_products(kiln_emitter *e, kiln_term_id term, const uint8_t *needed) {
    const kiln_expression *expression = e->expression;
    for (kiln_term_id i = 1; i <= term; i++) {
        const kiln_term *part = &expression->terms[i];
        bool is_power =
            part->kind == KILN_TERM_APPLY &&
            (part->op == KILN_OP_EXP || part->op == KILN_OP_EXP2) &&
            part->variables & expression->reduced &&
            !(part->variables & (expression->attention.inner | expression->attention.width));
        if (needed[i] && is_power && i < term && !e->terms[i]) kept(e, i, (edge){0});
        if (needed[i] && part->kind == KILN_TERM_INNER && holds_variable(e, (size_t)i))
            e->terms[i] = kiln_ir_read(e->ir, e->terms[i]);
    }
}

/* The attention term holds its sums' variable meanwhile. */
static void add_to_sums(const backward *self, kiln_term_id id, edge edge) {
    kiln_emitter *e = self->e;
    kiln_ir *ir = e->ir;
    const kiln_term *term = &e->expression->terms[id];
    kiln_usage usage = {0};
    if (kiln_usage_add_term(&usage, e->expression, term->args[0]) == KILN_OK)
        read_products(e, term->args[0], usage.terms);
    else
        ir->status = KILN_E_NOMEM;
    kiln_usage_free(&usage);
    kiln_ref weights = kept(e, term->args[0], edge), values = kiln_emit_term(e, term->args[1]);
    if (e->live_keys && ir->insts[values].op != KILN_OP_LOAD)
        values = kiln_ir_select(ir, e->live_keys, values,
                                kiln_ir_const(ir, kiln_ir_type(ir, values), 0));
    if (uses_dot(e)) weights = kiln_ir_cast(ir, kiln_ir_type(ir, values), weights);
    multiply(self, e->terms[id], weights, values, KILN_ROLE_K, term);
}

static void emit_tile(const backward *self) {
    kiln_emitter *e = self->e;
    const kiln_term *terms = e->expression->terms;
    for (size_t i = 1; i < e->expression->term_count; i++) {
        if (!is_used(e, i, KILN_TERM_INNER)) continue;
        kiln_ref scores = kiln_emit_variable(e, tile_variables(e), terms[i].dtype, 0),
                 own = kiln_emit_term(e, terms[i].args[1]);
        multiply(self, scores, own, kiln_emit_term(e, terms[i].args[2]), KILN_ROLE_INNER,
                 &terms[i]);
        e->terms[i] = scores;
    }
    edge edge = find_edge(self);
    /* The weights for the values' gradient are a part of those for the keys', so they go first. */
    for (size_t weights = 1; weights < e->expression->term_count; weights++)
        for (size_t i = weights; i < e->expression->term_count; i++)
            if (is_used(e, i, KILN_TERM_ATTENTION) && (size_t)terms[i].args[0] == weights)
                add_to_sums(self, (kiln_term_id)i, edge);
}

void kiln_emit_attention_backward(kiln_emitter *e) {
    const kiln_expression *expression = e->expression;
    backward self = {e, expression->attention.options.pass == KILN_ATTENTION_BY_KEYS};
    self.is_idle = kiln_emit_open_attention_rows(e);
    self.first_row = rows_are_in_order(e) ? e->counts[KILN_ROLE_ROWS].base : 0;
    kiln_emit_open_tile(e, KILN_ROLE_INNER, 0);
    /* With one axis for both, a tile that goes into two products is one load. */
    if (kiln_attention_shares_tiles(e->plan))
        e->counts[KILN_ROLE_COLUMNS] = e->counts[KILN_ROLE_INNER];
    else
        kiln_emit_open_tile(e, KILN_ROLE_COLUMNS, 0);
    kiln_variable_set own =
        e->plan->groups[KILN_ROLE_ROWS].set | e->plan->groups[KILN_ROLE_COLUMNS].set;
    for (size_t i = 1; i < expression->term_count; i++)
        if (is_used(e, i, KILN_TERM_ATTENTION))
            e->terms[i] = kiln_emit_variable(e, own, expression->terms[i].dtype, 0);
    open_k(&self);
    emit_tile(&self);
    kiln_ir_end(e->ir);
    for (size_t i = 1; i < expression->term_count; i++)
        if (is_used(e, i, KILN_TERM_ATTENTION)) e->terms[i] = kiln_ir_read(e->ir, e->terms[i]);
    kiln_emit_stores(e, 0);
}
