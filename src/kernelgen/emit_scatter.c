/* A scatter whose writes may meet. No two instances write one element, and each does its writes in
 * order, so the result is the same in every run. */
#include "kernelgen/emitter.h"

#include "base/integers.h"

enum { CPU_COLUMNS = 1024, GPU_LANES = 512, UNROLL = 4, LINE = 64, SHORT_ROW = 1024 /* bytes */ };

static bool is_sorted(const kiln_plan *plan) {
    return plan->expression->scatter.order == KILN_SCATTER_SORTED;
}

static bool has_short_rows(const kiln_plan *plan) {
    int64_t bytes = kiln_plan_size(plan, KILN_ROLE_COLUMNS) * (int64_t)plan->widest;
    return bytes >= LINE && bytes <= SHORT_ROW;
}

/* Threads share the target's rows by their keys. If the target fits the caches, they first split
 * the columns in two, since each then reads the values at a fixed stride that the prefetcher
 * follows. */
static void share_among_threads(const kiln_plan *plan, kiln_tiling *tiling) {
    int64_t size = kiln_plan_size(plan, KILN_ROLE_COLUMNS), threads = plan->target->processors,
            lines = kiln_plan_size(plan, KILN_ROLE_OUTER);
    bool is_cached = plan->expression->operands->size * (int64_t)plan->widest <=
                     threads * (int64_t)plan->target->l2_bytes;
    if (is_cached && has_short_rows(plan) && lines < threads && size == tiling->columns &&
        size * (int64_t)plan->widest >= 4 * LINE)
        tiling->columns /= 2;
    tiling->splits =
        (int32_t)kiln_divide_up(threads, kiln_divide_up(size, tiling->columns) * lines);
}

/* Threads of a CPU share the targets, unless rows are so short that they would share cache lines.
 */
void kiln_find_scatter_tilings(const kiln_plan *plan, kiln_tilings *tilings) {
    enum { FEWEST_SHARED = 1 << 15, CPU_RUNS = 16 };
    bool is_gpu = kiln_target_is_gpu(plan->target);
    kiln_tiling tiling = {
        1, kiln_covering_tile(plan, KILN_ROLE_COLUMNS, 1, is_gpu ? GPU_LANES : CPU_COLUMNS), 1, 1,
        .warps = is_gpu ? 4 : 0};
    int64_t size = kiln_plan_size(plan, KILN_ROLE_COLUMNS);
    while (is_gpu && tiling.columns > GPU_LANES / 4 &&
           8 * kiln_round_up(size, tiling.columns) > 9 * size)
        tiling.columns /= 2;
    if (is_sorted(plan))
        tiling.rows = is_gpu ? (int32_t)kiln_least(GPU_LANES / tiling.columns, GPU_LANES / 4)
                      : tiling.columns < CPU_RUNS ? CPU_RUNS
                                                  : 1;
    else if (!is_gpu && size * (int64_t)plan->widest >= LINE &&
             (kiln_plan_outputs(plan) >= FEWEST_SHARED || plan->varies))
        share_among_threads(plan, &tiling);
    kiln_offer_tiling(tilings, tiling, 0);
}

static void move_to(kiln_emitter *e, kiln_ref write) {
    e->counts[KILN_ROLE_ROWS] = (kiln_counting){write};
    kiln_emit_forget(e, e->plan->groups[KILN_ROLE_ROWS].set);
}

static kiln_ref key_at(kiln_emitter *e, kiln_ref write) {
    move_to(e, write);
    return kiln_emit_term(e, e->expression->scatter.key);
}

static kiln_ref only_if(kiln_emitter *e, kiln_ref condition, kiln_term_id mask) {
    return mask ? kiln_emit_apply(e, KILN_OP_AND, condition, kiln_emit_term(e, mask)) : condition;
}

/* Every instance goes through all the writes, and does those to the targets that are its own. */
static void emit_sequential(kiln_emitter *e, kiln_ref count) {
    const kiln_store *store = e->expression->stores;
    kiln_ir *ir = e->ir;
    kiln_emit_open_outer(e);
    if (!kiln_target_is_gpu(e->plan->target) && has_short_rows(e->plan))
        ir->hints[KILN_HINT_PREFETCH] = 4 * SHORT_ROW;
    kiln_ref split = kiln_emit_split_number(e), key = key_at(e, kiln_ir_loop(ir, count));
    kiln_ref is_own = only_if(e, kiln_ir_const(ir, KILN_BOOL, true), store->mask);
    if (e->tiling->splits > 1) {
        kiln_dtype type = kiln_ir_type(ir, key);
        kiln_ref owner =
            kiln_emit_apply(e, KILN_OP_INDEX_MOD, key, kiln_ir_int(ir, type, e->tiling->splits));
        is_own =
            kiln_emit_apply(e, KILN_OP_AND, is_own,
                            kiln_emit_apply(e, KILN_OP_EQ, owner, kiln_ir_cast(ir, type, split)));
    }
    kiln_ir_if(ir, is_own);
    kiln_ref buffer = kiln_emit_buffer(e, 0), index = kiln_emit_index(e, store->index),
             value = kiln_emit_term(e, store->value);
    if (store->combine)
        value = kiln_emit_apply(e, store->combine, kiln_ir_load(ir, buffer, index, 0, 0), value);
    kiln_ir_store(ir, buffer, index, 0, value);
    kiln_ir_end(ir);
    kiln_ir_end(ir);
}

/* Whether the condition holds in any lane of the axis. */
static kiln_ref in_any_lane(kiln_ir *ir, kiln_ref condition, kiln_ref axis) {
    if (!axis) return condition;
    kiln_ref zero = kiln_ir_int(ir, KILN_I32, 0), any = kiln_ir_var(ir, 0, zero);
    kiln_ir_reduce(ir, KILN_OP_MAX, any, kiln_ir_cast(ir, KILN_I32, condition), axis);
    return kiln_ir_binary(ir, KILN_OP_LT, zero, kiln_ir_read(ir, any));
}

/* Each lane has one write. If that starts a run of equal keys, the lane combines the whole run. */
static void emit_sorted(kiln_emitter *e, kiln_ref count) {
    const kiln_store *store = e->expression->stores;
    kiln_ir *ir = e->ir;
    kiln_ref own = kiln_emit_grid_axis(e, 1, kiln_emit_tile_count(e, KILN_ROLE_ROWS)), axis = 0;
    if (e->tiling->rows > 1) {
        kiln_emit_open_tile(e, KILN_ROLE_ROWS, own);
        axis = e->counts[KILN_ROLE_ROWS].axis;
        own = kiln_emit_apply(e, KILN_OP_ADD, e->counts[KILN_ROLE_ROWS].base,
                              kiln_ir_cast(ir, e->index_type, axis));
    }
    kiln_ref zero = kiln_emit_int(e, 0), one = kiln_emit_int(e, 1),
             last = kiln_emit_apply(e, KILN_OP_SUB, count, one);
    kiln_ref before = key_at(e, kiln_emit_apply(e, KILN_OP_MAX,
                                                kiln_emit_apply(e, KILN_OP_SUB, own, one), zero)),
             key = key_at(e, own);
    kiln_ref starts =
        only_if(e,
                kiln_emit_apply(e, KILN_OP_OR, kiln_emit_apply(e, KILN_OP_EQ, own, zero),
                                kiln_emit_apply(e, KILN_OP_NE, before, key)),
                store->mask);
    kiln_ref buffer = kiln_emit_buffer(e, 0), index = kiln_emit_index(e, store->index);
    kiln_dtype type = e->expression->operands[0].dtype,
               wide = kiln_dtype_is_narrow(type) ? KILN_F32 : type;
    kiln_ir_if(ir, in_any_lane(ir, starts, axis));
    kiln_ref first = kiln_ir_cast(ir, wide, kiln_emit_term(e, store->value));
    first =
        kiln_emit_apply(e, store->combine,
                        kiln_ir_cast(ir, wide, kiln_ir_load(ir, buffer, index, starts, 0)), first);
    kiln_ref total = kiln_ir_var(
        ir, kiln_ir_axes(ir, axis) | kiln_ir_axes(ir, e->counts[KILN_ROLE_COLUMNS].axis), first);

    kiln_ref next =
                 kiln_emit_apply(e, KILN_OP_MUL, kiln_ir_loop(ir, count), kiln_emit_int(e, UNROLL)),
             sum = 0;
    for (int i = 1; i <= UNROLL; i++) {
        kiln_ref write = kiln_emit_apply(
            e, KILN_OP_ADD, own, kiln_emit_apply(e, KILN_OP_ADD, next, kiln_emit_int(e, i)));
        kiln_ref is_equal = kiln_emit_apply(
            e, KILN_OP_EQ, key_at(e, kiln_emit_apply(e, KILN_OP_MIN, write, last)), key);
        kiln_ref goes_on = kiln_emit_apply(
            e, KILN_OP_AND, starts,
            kiln_emit_apply(e, KILN_OP_AND, kiln_emit_apply(e, KILN_OP_LE, write, last), is_equal));
        if (i == 1) {
            kiln_ir_if(ir, kiln_ir_unary(ir, KILN_OP_NOT, in_any_lane(ir, goes_on, axis)));
            kiln_ir_append(ir, (kiln_inst){KILN_OP_BREAK});
            kiln_ir_end(ir);
            sum = kiln_ir_read(ir, total);
        }
        kiln_ref value = kiln_ir_cast(ir, wide, kiln_emit_term(e, store->value));
        sum = kiln_ir_select(ir, goes_on, kiln_emit_apply(e, store->combine, sum, value), sum);
    }
    kiln_ir_write(ir, total, sum);
    kiln_ir_end(ir);
    kiln_ir_store(ir, buffer, index, starts, kiln_ir_cast(ir, type, kiln_ir_read(ir, total)));
    kiln_ir_end(ir);
}

void kiln_emit_scatter(kiln_emitter *e) {
    kiln_emit_open_tile(e, KILN_ROLE_COLUMNS,
                        kiln_emit_grid_axis(e, 0, kiln_emit_tile_count(e, KILN_ROLE_COLUMNS)));
    kiln_ref count = kiln_emit_group_number(e, KILN_ROLE_ROWS, KILN_SIZE,
                                            kiln_plan_size(e->plan, KILN_ROLE_ROWS));
    (is_sorted(e->plan) ? emit_sorted : emit_sequential)(e, count);
}
