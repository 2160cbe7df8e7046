/* Liveness analysis. Operands precede their users, so each fact takes one sweep. */
#include "passes/lifetimes.h"

static bool is_statement(const kiln_inst *inst) {
    return kiln_ops[inst->op].flags & KILN_STATEMENT;
}

static void note_uses(kiln_lifetime *lifetime, kiln_ref first, kiln_ref last) {
    if (!lifetime->first_use || first < lifetime->first_use) lifetime->first_use = first;
    if (last > lifetime->last_use) lifetime->last_use = last;
}

/* `reindexed_axes` gathers, for each value, the axes that a `reindex` among its users
 * substitutes. */
static void find_uses(const kiln_ir *ir, kiln_lifetime *lifetimes, kiln_axis_set *reindexed_axes) {
    for (kiln_ref i = ir->count; i-- > 1;) {
        const kiln_inst *inst = &ir->insts[i];
        bool statement = is_statement(inst);
        kiln_ref first = statement ? i : lifetimes[i].first_use;
        kiln_ref last = statement ? i : lifetimes[i].last_use;
        lifetimes[i].reindexed = reindexed_axes[i] & inst->axes;
        if (!last) continue;
        for (int k = 0; k < kiln_ops[inst->op].arity; k++) {
            if (!inst->args[k]) continue;
            note_uses(&lifetimes[inst->args[k]], first, last);
            if (!statement) reindexed_axes[inst->args[k]] |= reindexed_axes[i];
        }
        if (inst->op == KILN_OP_REINDEX)
            reindexed_axes[inst->args[0]] |= kiln_ir_axes(ir, inst->args[1]);
        for (kiln_axis_set axes = statement ? inst->axes : 0; axes; axes &= axes - 1)
            note_uses(&lifetimes[ir->axes[__builtin_ctzll(axes)]], first, last);
    }
}

/* `loop_around` is the innermost loop that each position is in, and `ends` where each loop ends. */
static void find_loops(const kiln_ir *ir, kiln_ref *loop_around, kiln_ref *ends) {
    kiln_ref loop = 0;
    for (kiln_ref i = 1; i < ir->count; i++) {
        loop_around[i] = loop;
        if (loop && i == ends[loop]) loop = loop_around[loop];
        if (ir->insts[i].op == KILN_OP_LOOP) {
            ends[i] = kiln_ir_block_end(ir, i);
            loop = i;
        }
    }
}

static void find_reads_in_place(const kiln_ir *ir, kiln_lifetime *lifetimes, kiln_ref *next_write) {
    for (kiln_ref i = ir->count; i-- > 1;) {
        const kiln_inst *inst = &ir->insts[i];
        if (inst->op >= KILN_OP_WRITE && inst->op <= KILN_OP_DOT) next_write[inst->args[0]] = i;
        if (inst->op != KILN_OP_READ) continue;
        kiln_ref write = next_write[inst->args[0]];
        kiln_lifetime *read = &lifetimes[i];
        read->in_place =
            !write || write > read->last_use ||
            (write == read->last_use && ir->insts[write].op == KILN_OP_WRITE && !read->reindexed);
    }
}

static void find_fetches_in_place(const kiln_ir *ir, kiln_lifetime *lifetimes, kiln_ref *next_store,
                                  bool *reads_state) {
    for (kiln_ref i = 1; i < ir->count; i++) {
        const kiln_inst *inst = &ir->insts[i];
        for (int k = 0; k < kiln_ops[inst->op].arity; k++)
            reads_state[i] |= reads_state[inst->args[k]];
        if (inst->op == KILN_OP_FETCH) lifetimes[i].in_place = !reads_state[i];
        if (is_statement(inst)) reads_state[i] = inst->op != KILN_OP_LOOP;
    }
    for (kiln_ref i = ir->count; i-- > 1;) {
        const kiln_inst *inst = &ir->insts[i];
        if (inst->op == KILN_OP_STORE || inst->op == KILN_OP_ATOMIC) next_store[inst->args[0]] = i;
        if (inst->op != KILN_OP_FETCH) continue;
        kiln_ref store = next_store[inst->args[0]];
        lifetimes[i].in_place &= ir->insts[inst->args[0]].op == KILN_OP_SCRATCH &&
                                 (!store || store > lifetimes[i].last_use);
    }
}

kiln_lifetime *kiln_find_lifetimes(const kiln_ir *ir, kiln_arena *arena) {
    kiln_lifetime *lifetimes = kiln_arena_zeroed(arena, ir->count, sizeof *lifetimes);
    kiln_axis_set *reindexed_axes = kiln_arena_zeroed(arena, ir->count, sizeof *reindexed_axes);
    kiln_ref *loop_around = kiln_arena_zeroed(arena, ir->count, sizeof *loop_around);
    kiln_ref *ends = kiln_arena_zeroed(arena, ir->count, sizeof *ends);
    kiln_ref *next_write = kiln_arena_zeroed(arena, ir->count, sizeof *next_write);
    bool *reads_state = kiln_arena_zeroed(arena, ir->count, sizeof *reads_state);
    if (!lifetimes || !reindexed_axes || !loop_around || !ends || !next_write || !reads_state)
        return NULL;

    find_uses(ir, lifetimes, reindexed_axes);
    find_loops(ir, loop_around, ends);
    for (kiln_ref i = 1; i < ir->count; i++) {
        const kiln_inst *inst = &ir->insts[i];
        kiln_lifetime *lifetime = &lifetimes[i];
        if (is_statement(inst)) {
            lifetime->ready_after = i;
            for (kiln_ref loop = loop_around[lifetime->last_use]; loop > i;
                 loop = loop_around[loop])
                lifetime->last_use = ends[loop];
            continue;
        }
        for (int k = 0; k < kiln_ops[inst->op].arity; k++)
            if (lifetimes[inst->args[k]].ready_after > lifetime->ready_after)
                lifetime->ready_after = lifetimes[inst->args[k]].ready_after;
    }
    find_reads_in_place(ir, lifetimes, next_write);
    find_fetches_in_place(ir, lifetimes, next_write, reads_state);
    return lifetimes;
}
