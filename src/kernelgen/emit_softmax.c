/* A softmax over a row that is too long for a GPU's registers, which reads memory once.
 *
 * In a first loop, with no barrier in it, each thread keeps its own maximum and its own sums
 * relative to that, and rescales them when it rises. The loop that stores then runs backwards, so
 * that it meets what the caches still hold. Both loops move aligned vectors whatever the row's
 * length, since the few elements before the first vector and after the last are taken apart. */
#include "kernelgen/emitter.h"

#include "base/integers.h"
#include "kernelgen/softmax.h"

#include <float.h>
#include <math.h>

enum { WARP = 32, MOST_STEPS = 8 };

typedef struct row {
    kiln_emitter *e;
    kiln_ir *ir;
    kiln_term_id maximum, rounded_weight;
    kiln_dtype dtype;
    kiln_index main; /* the index that is aligned */
    int64_t threads, lanes,
        steps;          /* in an iteration, each thread takes `steps` vectors of `lanes` */
    int64_t tail_steps; /* enough for what the whole iterations leave */
    kiln_ref iterations;
    bool has_edges, counts_ones;
    kiln_ref length, head, vectors; /* the vectors start at `head` */
    kiln_ref thread;                /* an axis, which the variables have */
    kiln_ref top, sum, ones;        /* the sum leaves out what is counted among the ones */
} row;

static kiln_ref apply(const row *r, kiln_op op, kiln_ref a, kiln_ref b) {
    return kiln_ir_binary(r->ir, op, a, b);
}

static kiln_ref with(const row *r, kiln_op op, kiln_ref a, int64_t number) {
    return apply(r, op, a, kiln_ir_int(r->ir, kiln_ir_type(r->ir, a), number));
}

static kiln_ref real(const row *r, double value) {
    return kiln_ir_const(r->ir, r->dtype, kiln_bits_from_double(r->dtype, value));
}

static kiln_ref as_index(const row *r, kiln_ref axis) {
    return kiln_ir_cast(r->ir, r->e->index_type, axis);
}

/* Whether two indices always differ by a multiple of a vector. Index 0 is zero. */
static bool are_congruent(const row *r, kiln_index a, kiln_index b, kiln_variable_set variables) {
    const kiln_indices *indices = &r->e->expression->indices;
    bool are = !(indices->sums[a].non_affine | indices->sums[b].non_affine) &&
               (indices->sums[a].constant - indices->sums[b].constant) % r->lanes == 0;
    for (; variables; variables &= variables - 1) {
        int variable = __builtin_ctzll(variables);
        int64_t gap =
            kiln_index_stride(indices, a, variable) - kiln_index_stride(indices, b, variable);
        are &= r->e->expression->reduced >> variable & 1 ? gap == 0 : gap % r->lanes == 0;
    }
    return are || a == b;
}

static void move_to(const row *r, kiln_ref position) {
    r->e->counts[KILN_ROLE_K] = (kiln_counting){position};
    kiln_emit_forget(r->e, r->e->expression->reduced);
}

/* `offset` counts from the first vector. Indices are written so that their alignment shows. */
static void move_among_vectors(const row *r, kiln_ref offset) {
    kiln_emitter *e = r->e;
    const kiln_expression *expression = e->expression;
    move_to(r, r->head);
    for (kiln_index i = 1; i < (kiln_index)expression->indices.sum_count; i++) {
        if (!e->plan->usage.indices[i] ||
            !are_congruent(r, i, r->main, expression->kept | expression->reduced))
            continue;
        kiln_ref first =
            with(r, KILN_OP_SHR, kiln_emit_index(e, i), __builtin_ctzll((uint64_t)r->lanes));
        e->indices[i] = apply(r, KILN_OP_ADD, with(r, KILN_OP_MUL, first, r->lanes), offset);
    }
    e->counts[KILN_ROLE_K] = (kiln_counting){apply(r, KILN_OP_ADD, r->head, offset)};
}

static kiln_ref edge_position(const row *r, kiln_ref lane) {
    kiln_ref past = apply(r, KILN_OP_ADD, lane, with(r, KILN_OP_MUL, r->vectors, r->lanes));
    return kiln_ir_select(r->ir, apply(r, KILN_OP_LT, lane, r->head), lane, past);
}

static kiln_ref new_variable(const row *r, kiln_ref initial) {
    return kiln_ir_var(r->ir, kiln_ir_axes(r->ir, r->thread), initial);
}

/* Reduces a thread's vector, if there is one. */
static kiln_ref over_lanes(const row *r, kiln_op op, kiln_ref value, kiln_ref lane) {
    if (!lane) return value;
    kiln_dtype dtype = kiln_ir_type(r->ir, value);
    kiln_ref var = new_variable(r, kiln_ir_const(r->ir, dtype, kiln_op_exact_identity(op, dtype)));
    kiln_ir_reduce(r->ir, op, var, value, lane);
    return kiln_ir_read(r->ir, var);
}

static void accumulate(const row *r, kiln_op op, kiln_ref var, kiln_ref value, kiln_ref lane,
                       kiln_ref counts) {
    kiln_ref part = over_lanes(r, op, value, lane), before = kiln_ir_read(r->ir, var);
    kiln_ir_write(r->ir, var, kiln_ir_select(r->ir, counts, apply(r, op, before, part), before));
}

/* What a thread's sums are relative to. It is finite, so that infinite elements give no NaN. */
static kiln_ref shift_for(const row *r, kiln_ref top) {
    double largest = r->dtype == KILN_F32 ? FLT_MAX : DBL_MAX;
    return apply(r, KILN_OP_MAX, apply(r, KILN_OP_MIN, top, real(r, largest)), real(r, -largest));
}

/* Its rounding error is large only for terms that are small beside the maximum's 1. Without the
 * subnormal ones, float32 takes one instruction on CUDA. */
static kiln_ref quick_exp(const row *r, kiln_ref x) {
    x = apply(r, KILN_OP_MUL, x, real(r, M_LOG2E));
    kiln_ref power = kiln_ir_unary(r->ir, KILN_OP_EXP2, x);
    if (r->dtype != KILN_F32) return power;
    return kiln_ir_select(r->ir, apply(r, KILN_OP_LT, x, real(r, FLT_MIN_EXP - 1)), real(r, 0),
                          power);
}

/* Gives the sum and the ones relative to a shift that is higher by `-drop`. */
static void rescale(const row *r, kiln_ref drop, kiln_ref *sum, kiln_ref *ones) {
    kiln_ref stays = apply(r, KILN_OP_EQ, drop, real(r, 0));
    kiln_ref own = kiln_ir_read(r->ir, r->sum), count = kiln_ir_read(r->ir, r->ones);
    kiln_ref all = r->counts_ones ? apply(r, KILN_OP_ADD, own, count) : own;
    *sum = kiln_ir_select(r->ir, stays, own,
                          apply(r, KILN_OP_MUL, all, kiln_ir_unary(r->ir, KILN_OP_EXP, drop)));
    *ones = kiln_ir_select(r->ir, stays, count, real(r, 0));
}

/* Elements that do not count repeat others, so they cannot raise the maximum. */
static void take_in(const row *r, const kiln_ref *x, const kiln_ref *counts, int64_t steps,
                    kiln_ref lane) {
    kiln_ir *ir = r->ir;
    kiln_ref top = x[0], sum, ones;
    for (int step = 1; step < steps; step++) top = apply(r, KILN_OP_MAX, top, x[step]);
    top = over_lanes(r, KILN_OP_MAX, top, lane);
    kiln_ref before = kiln_ir_read(ir, r->top);
    top = apply(r, KILN_OP_MAX, before, top);
    kiln_ref shift = shift_for(r, top);
    rescale(r, apply(r, KILN_OP_SUB, shift_for(r, before), shift), &sum, &ones);
    kiln_ir_write(ir, r->sum, sum);
    kiln_ir_write(ir, r->ones, ones);
    for (int step = 0; step < steps; step++) {
        kiln_ref d = apply(r, KILN_OP_SUB, x[step], shift), term = quick_exp(r, d);
        if (r->counts_ones) {
            kiln_ref one = kiln_ir_cast(ir, r->dtype, apply(r, KILN_OP_EQ, d, real(r, 0)));
            accumulate(r, KILN_OP_ADD, r->ones, one, lane, counts[step]);
            term = apply(r, KILN_OP_SUB, term, one);
        }
        accumulate(r, KILN_OP_ADD, r->sum, term, lane, counts[step]);
    }
    kiln_ir_write(ir, r->top, top);
}

static bool is_reduction(const row *r, kiln_term_id id) {
    return r->e->plan->usage.terms[id] && r->e->expression->terms[id].kind == KILN_TERM_REDUCE;
}

/* One that is neither the maximum nor a sum of it. Until the loop ends, its term is a variable. */
static bool is_bystander(const row *r, kiln_term_id id) {
    const uint8_t *stages = r->e->plan->usage.terms;
    return is_reduction(r, id) && id != r->maximum && stages[id] == stages[r->maximum];
}

/* Gives the maximum's operand at the present position. */
static kiln_ref visit(const row *r, kiln_ref lane, kiln_ref counts) {
    kiln_emitter *e = r->e;
    const kiln_term *terms = e->expression->terms;
    for (kiln_term_id id = 1; id <= e->plan->reduction; id++)
        if (is_bystander(r, id))
            accumulate(r, terms[id].op, e->terms[id], kiln_emit_term(e, terms[id].args[0]), lane,
                       counts);
    return kiln_emit_term(e, terms[r->maximum].args[0]);
}

/* Takes `steps` vectors for each thread, from the vector `first`. */
static void read_vectors(const row *r, kiln_ref first, int64_t steps, bool is_tail) {
    kiln_ref x[MOST_STEPS] = {0}, counts[MOST_STEPS] = {0}, lane = kiln_ir_axis(r->ir, r->lanes, 0);
    for (int step = 0; step < steps; step++) {
        kiln_ref vector = with(r, KILN_OP_ADD, apply(r, KILN_OP_ADD, first, as_index(r, r->thread)),
                               step * r->threads);
        counts[step] =
            is_tail ? apply(r, KILN_OP_LT, vector, r->vectors) : kiln_ir_int(r->ir, KILN_BOOL, 1);
        if (is_tail) vector = apply(r, KILN_OP_MIN, vector, with(r, KILN_OP_SUB, r->vectors, 1));
        move_among_vectors(
            r, apply(r, KILN_OP_ADD, with(r, KILN_OP_MUL, vector, r->lanes), as_index(r, lane)));
        x[step] = visit(r, lane, counts[step]);
    }
    take_in(r, x, counts, steps, lane);
}

static kiln_ref start_of(const row *r, kiln_ref iteration) {
    return with(r, KILN_OP_MUL, iteration, r->threads * r->steps);
}

static void read_row(const row *r) {
    read_vectors(r, start_of(r, kiln_ir_loop(r->ir, r->iterations)), r->steps, false);
    kiln_ir_end(r->ir);
    kiln_ir_if(r->ir, with(r, KILN_OP_NE, r->vectors, 0));
    read_vectors(r, start_of(r, r->iterations), r->tail_steps, true);
    kiln_ir_end(r->ir);
    if (!r->has_edges) return;
    kiln_ref position = edge_position(r, as_index(r, r->thread));
    kiln_ref counts = apply(r, KILN_OP_LT, position, r->length);
    move_to(r, apply(r, KILN_OP_MIN, position, with(r, KILN_OP_SUB, r->length, 1)));
    kiln_ref x = visit(r, 0, counts);
    take_in(r, &x, &counts, 1, 0);
}

static kiln_ref over_threads(const row *r, const kiln_term *reduction, kiln_ref value) {
    kiln_ref identity =
        kiln_ir_const(r->ir, reduction->dtype, kiln_op_identity(reduction->op, reduction->dtype));
    kiln_ref var = kiln_ir_var(r->ir, 0, identity);
    kiln_ir_reduce(r->ir, reduction->op, var, value, r->thread);
    return kiln_ir_read(r->ir, var);
}

/* Gives each reduction its value. */
static void finish_reductions(const row *r) {
    kiln_emitter *e = r->e;
    const kiln_term *terms = e->expression->terms;
    kiln_ref top = kiln_ir_read(r->ir, r->top), sum, ones;
    e->terms[r->maximum] = over_threads(r, &terms[r->maximum], top);
    for (kiln_term_id id = 1, shift; id <= e->plan->reduction; id++) {
        if (!is_reduction(r, id) || id == r->maximum) continue;
        if (is_bystander(r, id)) {
            e->terms[id] = over_threads(r, &terms[id], kiln_ir_read(r->ir, e->terms[id]));
            continue;
        }
        kiln_softmax_sum kind = kiln_softmax_sum_of(e->expression, r->maximum, id, &shift);
        rescale(r, apply(r, KILN_OP_SUB, shift_for(r, top), kiln_emit_term(e, shift)), &sum, &ones);
        e->terms[id] = over_threads(r, &terms[id],
                                    kind == KILN_SUM_OF_ONES   ? ones
                                    : kind == KILN_SUM_OF_REST ? sum
                                                               : apply(r, KILN_OP_ADD, sum, ones));
    }
}

static void store_here(const row *r) {
    const kiln_term *weight = &r->e->expression->terms[r->rounded_weight];
    if (r->rounded_weight)
        r->e->terms[r->rounded_weight] = quick_exp(r, kiln_emit_term(r->e, weight->args[0]));
    for (int stage = 1; stage <= r->e->plan->pass_count; stage++) kiln_emit_stores(r->e, stage);
}

static void write_vectors(const row *r, kiln_ref first, int64_t steps, kiln_ref bound) {
    kiln_ref lane = kiln_ir_axis(r->ir, steps * r->threads * r->lanes, bound);
    move_among_vectors(
        r, apply(r, KILN_OP_ADD, with(r, KILN_OP_MUL, first, r->lanes), as_index(r, lane)));
    store_here(r);
}

static void write_row(const row *r) {
    kiln_ir *ir = r->ir;
    if (r->has_edges) {
        kiln_ref left =
            apply(r, KILN_OP_SUB, r->length, with(r, KILN_OP_MUL, r->vectors, r->lanes));
        kiln_ref lane = kiln_ir_axis(ir, 2 * r->lanes, kiln_ir_cast(ir, KILN_I32, left));
        move_to(r, edge_position(r, as_index(r, lane)));
        store_here(r);
    }
    kiln_ref tail = start_of(r, r->iterations), left = apply(r, KILN_OP_SUB, r->vectors, tail);
    write_vectors(r, tail, r->tail_steps,
                  kiln_ir_cast(ir, KILN_I32, with(r, KILN_OP_MUL, left, r->lanes)));
    kiln_ref last = with(r, KILN_OP_SUB, r->iterations, 1);
    write_vectors(r, start_of(r, apply(r, KILN_OP_SUB, last, kiln_ir_loop(ir, r->iterations))),
                  r->steps, 0);
    kiln_ir_end(ir);
}

static void find_vectors(row *r) {
    kiln_emitter *e = r->e;
    int64_t length = kiln_plan_size(e->plan, KILN_ROLE_K);
    r->length = kiln_emit_group_number(e, KILN_ROLE_K, KILN_SIZE, length);
    r->has_edges = length % r->lanes || kiln_plan_varies(e->plan, KILN_ROLE_K) ||
                   !are_congruent(r, r->main, 0, e->expression->kept);
    move_to(r, r->head = kiln_emit_int(e, 0));
    if (r->has_edges) {
        kiln_ref start = kiln_ir_unary(r->ir, KILN_OP_NEG, kiln_emit_index(e, r->main));
        r->head = apply(r, KILN_OP_MIN, with(r, KILN_OP_AND, start, r->lanes - 1), r->length);
    }
    r->vectors = with(r, KILN_OP_INDEX_DIV, apply(r, KILN_OP_SUB, r->length, r->head), r->lanes);
    /* Whatever the head, there are at least `sure` vectors, and at most one more. */
    int64_t sure = kiln_most(length / r->lanes - 1, 0), each = r->threads * r->steps;
    r->iterations = kiln_emit_group_number(e, KILN_ROLE_STEPS, KILN_ITERATIONS, sure / each);
    r->tail_steps =
        kiln_plan_varies(e->plan, KILN_ROLE_K) ? r->steps : sure % each / r->threads + 1;
}

void kiln_emit_softmax(kiln_emitter *e) {
    const kiln_plan *plan = e->plan;
    const kiln_term *terms = e->expression->terms;
    row r = {e,
             e->ir,
             kiln_find_softmax(e->expression, &plan->usage),
             .main = terms[plan->row_load].index,
             .threads = e->tiling->warps * WARP,
             kiln_plan_row_lanes(plan)};
    r.rounded_weight = kiln_find_rounded_weight(e->expression, r.maximum);
    r.dtype = terms[r.maximum].dtype;
    r.steps = kiln_clamp(e->tiling->k / (r.threads * r.lanes), 1, MOST_STEPS);
    kiln_emit_open_outer(e);
    find_vectors(&r);
    r.thread = kiln_ir_axis(e->ir, r.threads, 0);
    r.top = new_variable(&r, real(&r, -INFINITY));
    r.sum = new_variable(&r, real(&r, 0));
    r.ones = new_variable(&r, real(&r, 0));
    for (kiln_term_id id = 1, shift; id <= plan->reduction; id++)
        if (is_bystander(&r, id))
            e->terms[id] =
                new_variable(&r, kiln_ir_const(e->ir, terms[id].dtype,
                                               kiln_op_identity(terms[id].op, terms[id].dtype)));
        else if (is_reduction(&r, id))
            r.counts_ones |=
                kiln_softmax_sum_of(e->expression, r.maximum, id, &shift) >= KILN_SUM_OF_ONES;
    read_row(&r);
    finish_reductions(&r);
    if (kiln_stores_along_k(e->expression)) write_row(&r);
    kiln_emit_stores(e, 0);
}
