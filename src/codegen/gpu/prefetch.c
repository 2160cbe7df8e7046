/* Prefetches, on CUDA. Only those at the start of a kernel are made: they keep memory busy while
 * the previous kernel ends, and while this one prepares its other operands. */
#include "codegen/gpu/dialect.h"

#include "passes/address.h"
#include "passes/rewriter.h"

#include <inttypes.h>

/* Until the wait, nothing may be loaded. */
static bool can_come_first(const gpu_lowering *g, kiln_ref prefetch) {
    kiln_ref_set parts;
    kiln_find_subexpressions(g->ir, g->ir->insts[prefetch].args[1], &parts);
    for (kiln_ref i = 1; i < prefetch; i++) {
        const kiln_inst *inst = &g->ir->insts[i];
        if (inst->op == KILN_OP_LOAD ? kiln_ref_set_has(&parts, i)
                                     : kiln_is_statement(inst) && inst->op != KILN_OP_PREFETCH)
            return false;
    }
    return kiln_ir_is_const(g->ir, g->ir->insts[prefetch].args[2]);
}

bool kiln_gpu_prefetches(const gpu_lowering *g) {
    return g->dialect == &kiln_gpu_cuda && !g->producer &&
           gpu_uses_op(g, KILN_OP_PREFETCH, KILN_OP_PREFETCH);
}

void kiln_gpu_write_prefetches(gpu_lowering *g) {
    static const gpu_point anywhere;
    kiln_gpu_open(g, ""); /* so that no address is kept from before the wait */
    for (kiln_ref i = 1; i < g->count; i++) {
        const kiln_inst *inst = &g->ir->insts[i];
        if (inst->op != KILN_OP_PREFETCH || !can_come_first(g, i)) continue;
        GPU_LINE(g, "kiln_prefetch(%s, %" PRIu64 ");", kiln_gpu_address(g, i, &anywhere),
                 g->ir->insts[inst->args[2]].imm * gpu_bytes(kiln_ir_type(g->ir, inst->args[0])));
    }
    kiln_gpu_close(g);
    GPU_LINE(g, "%s", kiln_gpu_await_prior_grid(g));
}
