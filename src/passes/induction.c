/* Induction variables become closed-form expressions of the loop's counter, so that their strides
 * and alignment can be analysed. A loop that tests such an expression gets a trip count. */
#include "passes/address.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

/* Whether the expression is loop-invariant. If `may_count`, it may use the loop's counter too. */
static bool is_invariant(const kiln_ir *ir, kiln_ref value, kiln_ref loop, bool may_count) {
    kiln_ref_set parts;
    kiln_find_subexpressions(ir, value, &parts);
    for (kiln_ref i = loop + may_count; i <= value; i++)
        if (kiln_ref_set_has(&parts, i) && kiln_is_statement(&ir->insts[i])) return false;
    return true;
}

/* The variable's one assignment in the loop that follows it, if that runs in every iteration.
 * Otherwise 0. */
static kiln_ref find_write(const kiln_ir *ir, kiln_ref var, kiln_ref *loop) {
    for (*loop = var; *loop < ir->count && ir->insts[*loop].op < KILN_OP_LOOP;) ++*loop;
    if (*loop == ir->count || ir->insts[*loop].op != KILN_OP_LOOP) return 0;
    kiln_ref end = kiln_ir_block_end(ir, *loop), write = 0, inner_end = 0;
    for (kiln_ref i = var + 1; i < end; i++) {
        const kiln_inst *inst = &ir->insts[i];
        if (i > *loop && i > inner_end && (inst->op == KILN_OP_LOOP || inst->op == KILN_OP_IF))
            inner_end = kiln_ir_block_end(ir, i);
        if (inst->op == KILN_OP_CONTINUE) return 0;
        if (!kiln_assigns(inst) || inst->args[0] != var) continue;
        /* No later iteration sees an assignment just before a `break`. */
        kiln_ref next = i;
        while (ir->insts[next].op == KILN_OP_WRITE || !kiln_is_statement(&ir->insts[next])) next++;
        if (i > *loop && ir->insts[next].op == KILN_OP_BREAK) continue;
        if (write || inst->op != KILN_OP_WRITE || i < *loop || i < inner_end) return 0;
        write = i;
    }
    return write;
}

/* The value at the start of an iteration, first + counter * step, if the step is invariant. */
static kiln_ref linear_form(kiln_ir *ir, kiln_ref read, kiln_ref first, kiln_ref next,
                            kiln_ref loop) {
    kiln_dtype type = kiln_ir_type(ir, read);
    if (kiln_stride_along(ir, next, read) != kiln_ir_int(ir, type, 1) ||
        !kiln_dtype_is_integer(type))
        return 0;
    kiln_ref step = kiln_substitute(ir, next, read, kiln_ir_int(ir, type, 0));
    if (!is_invariant(ir, step, loop, false)) return 0;
    return kiln_ir_binary(ir, KILN_OP_ADD, first,
                          kiln_ir_binary(ir, KILN_OP_MUL, kiln_ir_cast(ir, type, loop), step));
}

/* The expression with its loads masked by `condition`. */
static kiln_ref guarded(kiln_ir *ir, kiln_ref value, kiln_ref condition) {
    for (kiln_ref i = value; i > 0; i--) {
        kiln_inst load = ir->insts[i];
        if (load.op != KILN_OP_LOAD || !kiln_depends_on(ir, value, i)) continue;
        load.args[2] = kiln_ir_binary(ir, KILN_OP_AND, load.args[2], condition);
        value = kiln_substitute(ir, value, i, kiln_ir_rebuild(ir, load));
    }
    return value;
}

/* The value at the start of an iteration, if the previous one computed it from its counter alone: a
 * wrap-around variable. */
static kiln_ref wrap_around_form(kiln_ir *ir, kiln_ref first, kiln_ref next, kiln_ref loop) {
    if (!is_invariant(ir, next, loop, true)) return 0;
    kiln_ref zero = kiln_ir_int(ir, kiln_ir_type(ir, loop), 0);
    kiln_ref before =
        kiln_ir_binary(ir, KILN_OP_ADD, loop, kiln_ir_int(ir, kiln_ir_type(ir, loop), -1));
    kiln_ref later = kiln_substitute(ir, next, loop, before);
    if (kiln_are_equal_sums(ir, kiln_substitute(ir, later, loop, zero), first)) return later;
    kiln_ref is_later = kiln_ir_binary(ir, KILN_OP_LT, zero, loop);
    return kiln_ir_select(ir, is_later, guarded(ir, later, is_later), first);
}

static bool is_read_of(const kiln_ir *ir, kiln_ref ref, kiln_ref var) {
    return ir->insts[ref].op == KILN_OP_READ && ir->insts[ref].args[0] == var;
}

static bool solve(kiln_ir *ir, kiln_ref var, kiln_ref *replacements) {
    kiln_ref loop = 0, write = find_write(ir, var, &loop), last = write;
    while (last > loop && !is_read_of(ir, last, var)) last--;
    if (last <= loop) return false;
    kiln_ref first = ir->insts[var].args[0], next = ir->insts[write].args[1];
    kiln_ref closed_form = linear_form(ir, last, first, next, loop);
    if (!closed_form) closed_form = wrap_around_form(ir, first, next, loop);
    for (kiln_ref i = loop; i <= last; i++)
        if (is_read_of(ir, i, var)) replacements[i] = closed_form;
    return closed_form;
}

static bool solve_all(kiln_ir *ir, kiln_ref count, kiln_ref *replacements) {
    bool any = false;
    for (kiln_ref i = 1; i < count; i++)
        if (ir->insts[i].op == KILN_OP_VAR) any |= solve(ir, i, replacements);
    return any;
}

bool kiln_pass_induction(kiln_ir *ir) {
    enum { MOST_ROUNDS = 6 }; /* one variable may follow from another */
    int rounds = 0;
    while (rounds < MOST_ROUNDS && kiln_rewrite_with(ir, solve_all) &&
           kiln_pass_expand_reindexes(ir))
        rounds++;
    return rounds;
}

static kiln_ref next_statement(const kiln_ir *ir, kiln_ref ref) {
    do ref++;
    while (!kiln_is_statement(&ir->insts[ref]) || ir->insts[ref].op == KILN_OP_READ);
    return ref;
}

static kiln_ref wide_number(kiln_ir *ir, int64_t value) { return kiln_ir_int(ir, KILN_I64, value); }

/* ceil(distance / step) or 0, for a distance between two ints. */
static kiln_ref steps_between_ints(kiln_ir *ir, kiln_ref distance, int64_t step, bool is_strict) {
    distance = kiln_ir_binary(ir, KILN_OP_ADD, distance, wide_number(ir, step - is_strict));
    distance = kiln_ir_binary(ir, KILN_OP_MAX, distance, wide_number(ir, 0));
    return kiln_ir_binary(ir, KILN_OP_INDEX_DIV, distance, wide_number(ir, step));
}

/* The same between two longs, whose distance fits only as unsigned, and only if the loop `enters`.
 */
static kiln_ref steps_between_longs(kiln_ir *ir, kiln_ref distance, int64_t step, bool is_strict,
                                    kiln_ref enters) {
    distance = kiln_ir_binary(ir, KILN_OP_SUB, distance, wide_number(ir, is_strict));
    kiln_ref later = kiln_ir_binary(ir, KILN_OP_DIV, kiln_ir_cast(ir, KILN_U64, distance),
                                    kiln_ir_int(ir, KILN_U64, step));
    later = kiln_ir_binary(ir, KILN_OP_MIN, later, kiln_ir_int(ir, KILN_U64, INT64_MAX - 1));
    kiln_ref steps =
        kiln_ir_binary(ir, KILN_OP_ADD, kiln_ir_cast(ir, KILN_I64, later), wide_number(ir, 1));
    return kiln_ir_select(ir, enters, steps, wide_number(ir, 0));
}

/* The number of iterations before `leaves` is true, or 0 if that cannot be computed before the
 * loop. */
static kiln_ref trip_count(kiln_ir *ir, kiln_ref leaves, kiln_ref loop) {
    kiln_inst negation = ir->insts[leaves], test = ir->insts[negation.args[0]];
    kiln_dtype type = kiln_ir_type(ir, test.args[0]), counter = kiln_ir_type(ir, loop);
    if (negation.op != KILN_OP_NOT || (test.op != KILN_OP_LT && test.op != KILN_OP_LE) ||
        (type != KILN_I32 && type != KILN_I64) || !is_invariant(ir, leaves, loop, true) ||
        kiln_varies_unsigned(ir, leaves, loop))
        return 0;
    kiln_ref distance = kiln_ir_binary(ir, KILN_OP_SUB, kiln_ir_cast(ir, KILN_I64, test.args[1]),
                                       kiln_ir_cast(ir, KILN_I64, test.args[0]));
    kiln_ref stride = kiln_stride_along(ir, distance, loop), zero = kiln_ir_int(ir, counter, 0);
    int64_t step = (int64_t)-ir->insts[stride].imm;
    if (!kiln_ir_is_const(ir, stride) || step <= 0) return 0;
    distance = kiln_substitute(ir, distance, loop, zero);
    bool is_strict = test.op == KILN_OP_LT;
    kiln_ref trips = type == KILN_I32
                         ? steps_between_ints(ir, distance, step, is_strict)
                         : steps_between_longs(ir, distance, step, is_strict,
                                               kiln_substitute(ir, negation.args[0], loop, zero));
    kiln_ref most = wide_number(ir, (int64_t)kiln_bits_highest(counter));
    return kiln_ir_cast(ir, counter, kiln_ir_binary(ir, KILN_OP_MIN, trips, most));
}

static bool count_all(kiln_ir *ir, kiln_ref count, kiln_ref *replacements) {
    (void)replacements;
    bool any = false;
    for (kiln_ref loop = 1; loop < count; loop++) {
        if (ir->insts[loop].op != KILN_OP_LOOP || ir->insts[loop].args[0]) continue;
        kiln_ref test = next_statement(ir, loop);
        if (ir->insts[test].op != KILN_OP_IF) continue;
        kiln_ref jump = next_statement(ir, test);
        if (ir->insts[jump].op != KILN_OP_BREAK ||
            ir->insts[next_statement(ir, jump)].op != KILN_OP_END)
            continue;
        kiln_ref trips = trip_count(ir, ir->insts[test].args[0], loop);
        if (!trips) continue;
        kiln_ref never = kiln_ir_const(ir, KILN_BOOL, false);
        ir->insts[loop].args[0] = trips;
        ir->insts[test].args[0] = never;
        any = true;
    }
    return any;
}

bool kiln_pass_count_loops(kiln_ir *ir) { return kiln_rewrite_with(ir, count_all); }
