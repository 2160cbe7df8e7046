/* Moves the read of a variable down to the first statement that uses it. The front end reads a
 * loop's variables at its top, where a product that is still under way would have to be awaited. */
#include "passes/lifetimes.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

/* The last statement of the read's own block that it can precede. */
static kiln_ref latest_place(const kiln_ir *ir, kiln_ref read, kiln_ref first_use) {
    kiln_ref place = read;
    for (kiln_ref i = read + 1, inside_until = 0; i <= first_use; i++) {
        const kiln_inst *inst = &ir->insts[i];
        if (i > inside_until && kiln_is_statement(inst)) {
            place = i;
            if (inst->op == KILN_OP_LOOP || inst->op == KILN_OP_IF)
                inside_until = kiln_ir_block_end(ir, i);
        }
        if (kiln_assigns(inst) && inst->args[0] == ir->insts[read].args[0]) break;
    }
    return place;
}

static bool sink(kiln_ir *ir, const kiln_lifetime *lifetimes, kiln_ref *arrivals, kiln_ref *next) {
    bool any = false;
    for (kiln_ref i = ir->count; i-- > 1;) {
        if (ir->insts[i].op != KILN_OP_READ || __builtin_popcountll(ir->insts[i].axes) < 2)
            continue;
        kiln_ref place = latest_place(ir, i, lifetimes[i].first_use);
        if (place == i) continue;
        /* A list ends at the statement itself. */
        next[i] = arrivals[place] ? arrivals[place] : place;
        arrivals[place] = i;
        any = true;
    }
    kiln_rewriter r;
    if (!any || !kiln_rewrite_begin(&r, ir)) return false;
    for (kiln_ref i = 1; i < ir->count; i++) {
        for (kiln_ref read = arrivals[i]; read && read != i; read = next[read])
            kiln_rewrite_copy(&r, read);
        if (kiln_is_statement(&ir->insts[i]) && !next[i]) kiln_rewrite_copy(&r, i);
    }
    return kiln_rewrite_finish(&r);
}

bool kiln_pass_sink_reads(kiln_ir *ir) {
    kiln_arena arena = {0};
    const kiln_lifetime *lifetimes = kiln_find_lifetimes(ir, &arena);
    kiln_ref *lists = kiln_arena_zeroed(&arena, 2 * (size_t)ir->count, sizeof *lists);
    if (!lifetimes || !lists) ir->status = KILN_E_NOMEM;
    bool changed = lifetimes && lists && sink(ir, lifetimes, lists, lists + ir->count);
    kiln_arena_free(&arena);
    return changed;
}
