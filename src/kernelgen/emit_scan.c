/* A scan: each tile is scanned by itself, and then takes in the total of the tiles before it.
 *
 * An instance carries that total along its loop. If lines are split among instances, it starts from
 * the totals of the earlier splits, which either a first kernel has reduced or it looks back for.
 *
 * The look-back is Merrill and Garland's single pass, but with one association, so that results
 * repeat. Each split is a tile, and publishes its own total at once, except that the last of every
 * window of splits publishes the total from the start of the line. A split adds up that of the
 * previous window and those before it in its own, so only one split in a window waits in a chain.
 */
#include "kernelgen/emitter.h"

#include "base/integers.h"

typedef struct scanning {
    kiln_emitter *e;
    kiln_ir *ir;
    const kiln_term *term;
    kiln_ref totals; /* the buffer */
} scanning;

static kiln_ref apply(const scanning *s, kiln_op op, kiln_ref a, kiln_ref b) {
    return kiln_ir_binary(s->ir, op, a, b);
}

static kiln_ref with(const scanning *s, kiln_op op, kiln_ref a, int64_t number) {
    return apply(s, op, a, kiln_ir_int(s->ir, kiln_ir_type(s->ir, a), number));
}

static kiln_ref new_total(const scanning *s) {
    return kiln_emit_variable(s->e, s->e->expression->kept, s->term->dtype,
                              kiln_op_exact_identity(s->term->op, s->term->dtype));
}

/* Scans the open tile from the identity, and sets `*total` to its total. */
static kiln_ref scan_tile(const scanning *s, kiln_ref *total) {
    kiln_ref value = kiln_emit_term(s->e, s->term->args[0]), k = s->e->counts[KILN_ROLE_K].axis;
    if (!k) return *total = value;
    kiln_ref var = new_total(s), prefix = kiln_ir_scan(s->ir, s->term->op, var, value, k);
    *total = kiln_ir_read(s->ir, var);
    return prefix;
}

static void store_tile(const scanning *s, kiln_ref value) {
    s->e->terms[s->e->plan->reduction] = value;
    for (int stage = 1; stage <= s->e->plan->pass_count; stage++) kiln_emit_stores(s->e, stage);
}

/* Where the totals of a split are, for this instance's lines. */
static kiln_ref total_index(const scanning *s, kiln_ref split) {
    kiln_emitter *e = s->e;
    kiln_ref lines =
        kiln_emit_group_number(e, KILN_ROLE_OUTER, KILN_OUTPUTS, kiln_plan_outputs(e->plan));
    return apply(s, KILN_OP_ADD, apply(s, KILN_OP_MUL, split, lines),
                 kiln_emit_index(e, e->expression->scan.line));
}

/* An axis over the splits from `first` to before this one, whose numbers it puts in `*splits`. */
static kiln_ref earlier_splits(const scanning *s, kiln_ref first, int64_t most, kiln_ref *splits) {
    kiln_ref count = apply(s, KILN_OP_SUB, kiln_emit_split_number(s->e), first);
    kiln_ref axis = kiln_ir_axis(s->ir, most, kiln_ir_cast(s->ir, KILN_I32, count));
    *splits = apply(s, KILN_OP_ADD, first, kiln_ir_cast(s->ir, s->e->index_type, axis));
    return axis;
}

static void emit_one_tile(const scanning *s) {
    kiln_ref total;
    kiln_emit_open_k(s->e);
    store_tile(s, scan_tile(s, &total));
}

/* Kahan's compensation keeps a long sum of floats as accurate as a short one. */
static void emit_loop(const scanning *s) {
    enum { MOST_PLAIN_ITERATIONS = 256 };
    kiln_emitter *e = s->e;
    kiln_ir *ir = s->ir;
    kiln_op op = s->term->op;
    bool compensates = op == KILN_OP_ADD && kiln_dtype_is_float(s->term->dtype) &&
                       !e->plan->is_tiny &&
                       (kiln_tiling_iterations(e->plan, e->tiling) > MOST_PLAIN_ITERATIONS ||
                        kiln_plan_varies(e->plan, KILN_ROLE_K));
    kiln_ref carry = new_total(s), lost = compensates ? new_total(s) : 0, splits, total;
    if (e->tiling->splits > 1) {
        kiln_ref axis = earlier_splits(s, kiln_emit_int(e, 0),
                                       kiln_power_of_two_above(e->tiling->splits), &splits);
        kiln_ir_reduce(ir, op, carry, kiln_ir_load(ir, s->totals, total_index(s, splits), 0, 0),
                       axis);
    }
    kiln_emit_open_k(e);
    kiln_ref prefix = scan_tile(s, &total), before = kiln_ir_read(ir, carry);
    if (compensates) total = apply(s, op, total, kiln_ir_read(ir, lost));
    store_tile(s, apply(s, op, before, prefix));
    kiln_ref after = apply(s, op, before, total);
    if (compensates) {
        kiln_ref error = apply(s, KILN_OP_SUB, total, apply(s, KILN_OP_SUB, after, before));
        kiln_ref infinity = kiln_ir_const(ir, s->term->dtype, kiln_bits_highest(s->term->dtype));
        kiln_ref size = kiln_ir_unary(ir, KILN_OP_ABS, error);
        kiln_ref counts = apply(s, KILN_OP_AND, apply(s, KILN_OP_LT, size, infinity),
                                with(s, KILN_OP_NE, size, 0));
        kiln_ir_write(ir, lost, kiln_ir_select(ir, counts, error, ir->insts[lost].args[0]));
    }
    kiln_ir_write(ir, carry, after);
    kiln_emit_close_k(e);
}

static kiln_ref add_to_word(const scanning *s, kiln_ref index, kiln_ref mask, kiln_ref value) {
    return kiln_ir_append(
        s->ir, (kiln_inst){KILN_OP_ATOMIC, KILN_U64, {s->totals, index, mask, value}, KILN_OP_ADD});
}

/* Instances take their places in the order in which they start, so that those that one waits for
 * are running. The axis keeps the atomic from being a fence. */
static void take_ticket(const scanning *s) {
    kiln_ir *ir = s->ir;
    kiln_ref lane = kiln_ir_axis(ir, 1, 0), zero = kiln_ir_int(ir, KILN_I32, 0);
    kiln_ref taken =
        add_to_word(s, lane, kiln_ir_int(ir, KILN_BOOL, 1), kiln_ir_int(ir, KILN_U64, 1));
    kiln_ref ticket = kiln_ir_cast(ir, KILN_I32, kiln_ir_reindex(ir, taken, lane, zero));
    kiln_ref tiles = kiln_ir_append(ir, (kiln_inst){KILN_OP_PROGRAM_COUNT, KILN_I32});
    kiln_ref var = kiln_ir_var(ir, 0, ticket);
    ticket = kiln_ir_read(ir, var);
    s->e->tickets[0] = apply(s, KILN_OP_INDEX_MOD, ticket, tiles);
    s->e->tickets[1] = zero;
    s->e->tickets[2] = apply(s, KILN_OP_INDEX_DIV, ticket, tiles);
}

/* A total travels 32 bits to a word, under a bit that says that it is there. So it needs no fence.
 */
static kiln_ref word_index(const scanning *s, kiln_ref split, kiln_ref word) {
    kiln_ref index = with(s, KILN_OP_MUL, total_index(s, split), kiln_scan_words(s->term->dtype));
    return with(s, KILN_OP_ADD,
                apply(s, KILN_OP_ADD, index, kiln_ir_cast(s->ir, s->e->index_type, word)),
                KILN_SCAN_HEADER_WORDS);
}

static kiln_dtype bits_type(kiln_dtype dtype) {
    return (kiln_dtype)(KILN_U8 + __builtin_ctzll(kiln_dtype_size(dtype)));
}

static void publish(const scanning *s, kiln_ref mask, kiln_ref total) {
    kiln_ir *ir = s->ir;
    kiln_ref word = kiln_ir_axis(ir, kiln_scan_words(s->term->dtype), 0);
    kiln_ref bits = kiln_ir_cast(
        ir, KILN_U64, kiln_ir_apply(ir, KILN_OP_BITCAST, bits_type(s->term->dtype), &total));
    bits = apply(s, KILN_OP_SHR, bits, kiln_ir_cast(ir, KILN_U64, with(s, KILN_OP_MUL, word, 32)));
    bits = with(s, KILN_OP_OR, with(s, KILN_OP_AND, bits, UINT32_MAX), (int64_t)1 << 32);
    add_to_word(s, word_index(s, kiln_emit_split_number(s->e), word), mask, bits);
}

static kiln_ref await_totals(const scanning *s, kiln_ref splits) {
    kiln_ir *ir = s->ir;
    kiln_ref zero = kiln_ir_int(ir, KILN_U64, 0), bits = zero;
    for (int word = 0; word < kiln_scan_words(s->term->dtype); word++) {
        kiln_ref index = word_index(s, splits, kiln_emit_int(s->e, word));
        kiln_ref part =
            kiln_ir_append(ir, (kiln_inst){KILN_OP_FETCH,
                                           KILN_U64,
                                           {s->totals, index, kiln_ir_int(ir, KILN_BOOL, 1), zero},
                                           1});
        bits = apply(s, KILN_OP_OR, bits,
                     with(s, KILN_OP_SHL, with(s, KILN_OP_AND, part, UINT32_MAX), 32 * word));
    }
    bits = kiln_ir_cast(ir, bits_type(s->term->dtype), bits);
    return kiln_ir_apply(ir, KILN_OP_BITCAST, s->term->dtype, &bits);
}

static void emit_looking_back(const scanning *s) {
    enum { WIDEST_WINDOW = 256, NARROWEST_WINDOW = 16, MOST_AWAITED = 512 };
    kiln_emitter *e = s->e;
    kiln_op op = s->term->op;
    int64_t window = kiln_clamp(MOST_AWAITED / e->tiling->columns, NARROWEST_WINDOW, WIDEST_WINDOW);
    kiln_ref split = kiln_emit_split_number(e), place = with(s, KILN_OP_INDEX_MOD, split, window);
    kiln_emit_open_tile(e, KILN_ROLE_K, split);
    kiln_ref total, prefix = scan_tile(s, &total), splits;
    publish(s, with(s, KILN_OP_NE, place, window - 1), total);

    kiln_ref first =
        with(s, KILN_OP_MAX, with(s, KILN_OP_SUB, apply(s, KILN_OP_SUB, split, place), 1), 0);
    kiln_ref axis = earlier_splits(s, first, window, &splits), carry = new_total(s);
    kiln_ir_reduce(s->ir, op, carry, await_totals(s, splits), axis);
    kiln_ref before = kiln_ir_read(s->ir, carry);
    publish(s, with(s, KILN_OP_EQ, place, window - 1), apply(s, op, before, total));
    store_tile(s, apply(s, op, before, prefix));
}

void kiln_emit_scan(kiln_emitter *e) {
    scanning s = {e, e->ir, &e->expression->terms[e->plan->reduction]};
    bool is_split = e->tiling->splits > 1, looks_back = is_split && kiln_plan_looks_back(e->plan);
    if (is_split) s.totals = kiln_emit_buffer(e, e->expression->scan.totals);
    if (looks_back) take_ticket(&s);
    kiln_emit_open_grid(e);
    (looks_back ? emit_looking_back : kiln_emit_loops(e) ? emit_loop : emit_one_tile)(&s);
}
