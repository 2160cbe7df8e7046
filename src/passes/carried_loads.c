/* A kernel that prefetches carries a loaded tile round its loop, and loads one too many. Carrying
 * the address instead moves each load to where it is used, so the last one never happens. */
#include "passes/passes.h"
#include "passes/rewriter.h"

#include <stdlib.h>

enum { PARTS = 3 }; /* the operands of a load after its buffer */

typedef struct carrier {
    kiln_ref model; /* one of the loads that the variable holds, or 0 if it stays as it is */
    kiln_ref vars[PARTS];
} carrier;

static kiln_ref load_under(const kiln_ir *ir, kiln_ref value) {
    if (ir->insts[value].op == KILN_OP_CAST) value = ir->insts[value].args[0];
    return ir->insts[value].op == KILN_OP_LOAD || ir->insts[value].op == KILN_OP_FETCH ? value : 0;
}

static kiln_ref assigned(const kiln_inst *inst) { return inst->args[inst->op == KILN_OP_WRITE]; }

/* The variable's first load, if all its values are loads from one buffer, some of them in a loop,
 * and nothing is stored between a fetch and its use. */
static kiln_ref carried_load(const kiln_ir *ir, kiln_ref var) {
    kiln_ref first = load_under(ir, assigned(&ir->insts[var])), last = var, loop_end = 0;
    bool is_carried = false;
    for (kiln_ref i = var + 1; i < ir->count && first; i++) {
        const kiln_inst *inst = &ir->insts[i];
        if (inst->op == KILN_OP_LOOP && i > loop_end) loop_end = kiln_ir_block_end(ir, i);
        if (inst->args[0] != var) continue;
        last = loop_end > i ? loop_end : i;
        if (inst->op == KILN_OP_READ) continue;
        kiln_ref load = inst->op == KILN_OP_WRITE ? load_under(ir, assigned(inst)) : 0;
        if (!load || ir->insts[load].args[0] != ir->insts[first].args[0] ||
            (ir->insts[load].op == KILN_OP_FETCH && load < first))
            return 0;
        is_carried |= i < loop_end;
    }
    for (kiln_ref i = first; i < last && ir->insts[first].op == KILN_OP_FETCH; i++)
        if (ir->insts[i].op > KILN_OP_FETCH && ir->insts[i].op <= KILN_OP_CAS) return 0;
    return is_carried ? first : 0;
}

static void assign_address(kiln_rewriter *r, kiln_ref statement, carrier *c) {
    const kiln_inst *inst = &r->from->insts[statement];
    const kiln_inst *load = &r->from->insts[load_under(r->from, assigned(inst))];
    for (int k = 0; k < PARTS; k++) {
        kiln_ref part = kiln_rewritten(r, load->args[k + 1]);
        if (k == 0) part = kiln_ir_cast(r->to, KILN_I64, part);
        if (inst->op == KILN_OP_VAR)
            c->vars[k] = kiln_ir_var(r->to, kiln_rewritten_axes(r, inst->imm), part);
        else
            kiln_ir_write(r->to, c->vars[k], part);
    }
}

static kiln_ref load_now(kiln_rewriter *r, kiln_ref read, const carrier *c) {
    const kiln_inst *model = &r->from->insts[c->model];
    kiln_ref parts[PARTS];
    for (int k = 0; k < PARTS; k++) parts[k] = kiln_ir_read(r->to, c->vars[k]);
    r->to->line = model->line;
    kiln_ref load = kiln_ir_load(r->to, kiln_rewritten(r, model->args[0]), parts[0], parts[1], parts[2]);
    return kiln_ir_cast(r->to, kiln_ir_type(r->from, read), load);
}

bool kiln_pass_carried_loads(kiln_ir *ir) {
    carrier *carriers = kiln_table_for(ir, sizeof *carriers);
    bool any = false;
    for (kiln_ref i = 1; i < ir->count && carriers; i++)
        if (ir->insts[i].op == KILN_OP_VAR) any |= (carriers[i].model = carried_load(ir, i)) != 0;
    kiln_rewriter r;
    if (any && kiln_rewrite_begin(&r, ir)) {
        for (kiln_ref i = 1; i < ir->count; i++) {
            const kiln_inst *inst = &ir->insts[i];
            carrier *c = &carriers[inst->op == KILN_OP_VAR ? i : inst->args[0]];
            if (!c->model)
                kiln_rewrite_copy(&r, i);
            else if (inst->op == KILN_OP_READ)
                r.map[i] = load_now(&r, i, c);
            else
                assign_address(&r, i, c);
        }
        kiln_rewrite_finish(&r);
    }
    free(carriers);
    return any;
}
