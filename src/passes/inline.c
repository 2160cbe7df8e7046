/* One kernel's statements as a part of another. */
#include "passes/rewriter.h"

#include <stdlib.h>

void kiln_ir_inline(kiln_ir *to, const kiln_ir *from, const kiln_ref *arguments,
                    const kiln_ref program_ids[3], const int64_t grid[3]) {
    kiln_rewriter rewriter = {(kiln_ir *)from, to, kiln_allocate(from->count, sizeof(kiln_ref))};
    if (!rewriter.map) {
        to->status = KILN_E_NOMEM;
        return;
    }
    for (kiln_ref i = 1; i < from->count; i++) {
        const kiln_inst *inst = &from->insts[i];
        if (inst->op == KILN_OP_PARAM) rewriter.map[i] = arguments[inst->imm];
        if (inst->op == KILN_OP_PROGRAM_ID) rewriter.map[i] = program_ids[inst->imm];
        if (inst->op == KILN_OP_PROGRAM_COUNT)
            rewriter.map[i] = kiln_ir_int(to, KILN_I32, grid[inst->imm]);
        kiln_rewrite_copy(&rewriter, i);
    }
    free(rewriter.map);
}
