/* Prefetches, on CUDA. Only those at the start of a kernel are made: they keep memory busy while
 * the previous kernel ends, and while this one prepares its other operands. */
#include "codegen/gpu/dialect.h"

#include "passes/address.h"
#include "passes/rewriter.h"

#include <inttypes.h>

/* Until the wait, nothing may be loaded. */
static bool needs_no_load(const gpu_lowering *g, kiln_ref value) {
    kiln_ref_set parts;
    kiln_find_subexpressions(g->ir, value, &parts);
    for (kiln_ref i = 1; i <= value; i++)
        if (g->ir->insts[i].op == KILN_OP_LOAD && kiln_ref_set_has(&parts, i)) return false;
    return true;
}

bool kiln_gpu_prefetches(const gpu_lowering *g) {
    return g->dialect == &kiln_gpu_cuda && !g->producer &&
           gpu_uses_op(g, KILN_OP_PREFETCH, KILN_OP_PREFETCH);
}

static void write_prefetch(gpu_lowering *g, kiln_ref ref) {
    static const gpu_point anywhere;
    const kiln_ref *args = g->ir->insts[ref].args;
    if (needs_no_load(g, args[1]) && kiln_ir_is_const(g->ir, args[2]))
        GPU_LINE(g, "kiln_prefetch(%s, %" PRIu64 ");", kiln_gpu_address(g, ref, &anywhere),
                 g->ir->insts[args[2]].imm * gpu_bytes(kiln_ir_type(g->ir, args[0])));
}

/* The `else` of an `if`, or 0. */
static kiln_ref else_of(const kiln_ir *ir, kiln_ref branch) {
    for (kiln_ref i = branch + 1; ir->insts[i].op != KILN_OP_END; i++) {
        kiln_op op = ir->insts[i].op;
        if (op == KILN_OP_ELSE) return i;
        if (op == KILN_OP_IF || op == KILN_OP_LOOP) i = kiln_ir_block_end(ir, i);
    }
    return 0;
}

/* Those that open the block after `start`, or its branches, as in a joined kernel. Closes a scope,
 * and gives whether there were branches. */
static bool write_opening(gpu_lowering *g, kiln_ref start) {
    const kiln_inst *insts = g->ir->insts;
    kiln_ref i = start + 1;
    for (; i < g->count && (!kiln_is_statement(&insts[i]) || insts[i].op == KILN_OP_PREFETCH); i++)
        if (insts[i].op == KILN_OP_PREFETCH) write_prefetch(g, i);
    bool branches = i < g->count && insts[i].op == KILN_OP_IF && needs_no_load(g, insts[i].args[0]);
    if (branches) {
        kiln_ref other = else_of(g->ir, i);
        kiln_gpu_open(g, GPU_TEXT(g, "if (%s)", kiln_gpu_uniform(g, insts[i].args[0])));
        write_opening(g, i);
        if (other) kiln_gpu_open(g, "else");
        if (other) write_opening(g, other);
    }
    kiln_gpu_close(g);
    return branches;
}

void kiln_gpu_write_prefetches(gpu_lowering *g) {
    kiln_gpu_open(g, ""); /* so that no address is kept from before the wait */
    bool is_joined = write_opening(g, 0);
    GPU_LINE(g, "%s", kiln_gpu_await_prior_grid(g));
    /* One product with weights is mostly followed by another, which has prefetches to make. A
     * joined kernel's results mostly go to attention, which has none. */
    if (!is_joined) GPU_LINE(g, "kiln_release_next_grid(%d);", 2 * g->target->processors);
}
