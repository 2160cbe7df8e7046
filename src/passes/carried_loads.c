/* Undoes hand-written prefetching. Such a kernel carries a loaded tile from one iteration to the
 * next, and its last load is past the end. Carrying the address instead sinks each load to its use,
 * so the last one never happens. */
#include "base/integers.h"
#include "passes/address.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

#include <stdlib.h>

enum { PARTS = 3 }; /* the operands of a load after its buffer */

typedef struct carrier {
    kiln_ref model; /* if a variable only ever holds loads from one buffer: the first */
    bool is_carried;
    kiln_ref parts[PARTS]; /* the new variables; for a `read`, their values */
} carrier;

static bool gives_value(const kiln_inst *inst) {
    return inst->op == KILN_OP_VAR || kiln_assigns(inst);
}
static kiln_ref target_of(const kiln_ir *ir, kiln_ref ref) {
    return ir->insts[ref].op == KILN_OP_VAR ? ref : ir->insts[ref].args[0];
}
static kiln_ref assigned(const kiln_inst *inst) { return inst->args[inst->op != KILN_OP_VAR]; }

/* The load that a value casts or reindexes, or the variable that it is a copy of, or 0. */
static kiln_ref origin_of(const kiln_ir *ir, kiln_ref value) {
    int casts = 0;
    for (kiln_op op; (op = ir->insts[value].op) == KILN_OP_REINDEX || op == KILN_OP_CAST;
         value = ir->insts[value].args[0])
        casts += op == KILN_OP_CAST;
    const kiln_inst *inst = &ir->insts[value];
    if (inst->op == KILN_OP_READ) return casts ? 0 : inst->args[0];
    return casts <= 1 && (inst->op == KILN_OP_LOAD || inst->op == KILN_OP_FETCH) ? value : 0;
}

static kiln_ref model_of(const kiln_ir *ir, const carrier *carriers, const kiln_inst *inst) {
    kiln_ref origin =
        inst->op == KILN_OP_VAR || inst->op == KILN_OP_WRITE ? origin_of(ir, assigned(inst)) : 0;
    return ir->insts[origin].op == KILN_OP_VAR ? carriers[origin].model : origin;
}

/* Whether something may be stored between the first fetch and the last use of the variable. */
static bool passes_a_store(const kiln_ir *ir, kiln_ref var, kiln_ref first) {
    kiln_ref last = var, loop_end = 0;
    for (kiln_ref i = 1; i < ir->count; i++) {
        if (ir->insts[i].op == KILN_OP_LOOP && i > loop_end && i > first)
            loop_end = kiln_ir_block_end(ir, i);
        if (ir->insts[i].args[0] != var) continue;
        last = (kiln_ref)kiln_most(i, loop_end);
        kiln_ref origin =
            ir->insts[i].op == KILN_OP_WRITE ? origin_of(ir, assigned(&ir->insts[i])) : 0;
        if (origin && origin < first) return true;
    }
    for (kiln_ref i = first; i < last; i++)
        if (ir->insts[i].op > KILN_OP_FETCH && ir->insts[i].op <= KILN_OP_CAS) return true;
    return false;
}

/* Starts from every variable that is initialised by a load, and drops those that are assigned
 * anything else. */
static void find_models(const kiln_ir *ir, carrier *carriers) {
    for (kiln_ref i = 1; i < ir->count; i++) {
        kiln_ref model = ir->insts[i].op == KILN_OP_VAR ? model_of(ir, carriers, &ir->insts[i]) : 0;
        if (ir->insts[model].op != KILN_OP_FETCH || !passes_a_store(ir, i, model))
            carriers[i].model = model;
    }
    for (bool changed = true; changed;) {
        changed = false;
        for (kiln_ref i = 1; i < ir->count; i++) {
            kiln_ref *own = gives_value(&ir->insts[i]) ? &carriers[target_of(ir, i)].model : NULL;
            if (!own || !*own ||
                ir->insts[model_of(ir, carriers, &ir->insts[i])].args[0] == ir->insts[*own].args[0])
                continue;
            *own = 0;
            changed = true;
        }
    }
}

/* Marks the variables that a loop assigns, and those that they are copied from. */
static bool find_carried(const kiln_ir *ir, carrier *carriers) {
    bool any = false;
    for (bool changed = true; changed; any |= changed) {
        changed = false;
        for (kiln_ref i = 1, loop_end = 0; i < ir->count; i++) {
            if (ir->insts[i].op == KILN_OP_LOOP && i > loop_end)
                loop_end = kiln_ir_block_end(ir, i);
            carrier *own = gives_value(&ir->insts[i]) ? &carriers[target_of(ir, i)] : NULL;
            if (!own || !own->model || (!own->is_carried && i > loop_end)) continue;
            carrier *source = &carriers[origin_of(ir, assigned(&ir->insts[i]))];
            changed |= !own->is_carried || (source->model && !source->is_carried);
            own->is_carried = true;
            source->is_carried |= source->model != 0;
        }
    }
    return any;
}

static kiln_ref part_of(kiln_rewriter *r, const carrier *carriers, kiln_ref value, int k) {
    const kiln_inst *inst = &r->from->insts[value];
    if (inst->op == KILN_OP_READ) return carriers[value].parts[k];
    if (inst->op == KILN_OP_LOAD || inst->op == KILN_OP_FETCH) {
        kiln_ref part = kiln_rewritten(r, inst->args[k + 1]);
        return k ? part : kiln_ir_cast(r->to, KILN_I64, part);
    }
    kiln_ref part = part_of(r, carriers, inst->args[0], k);
    if (inst->op == KILN_OP_CAST) return part;
    return kiln_substitute(r->to, part, kiln_rewritten(r, inst->args[1]),
                           kiln_rewritten(r, inst->args[2]));
}

static void rewrite(kiln_rewriter *r, carrier *carriers, kiln_ref ref) {
    const kiln_inst *inst = &r->from->insts[ref];
    carrier *var = &carriers[target_of(r->from, ref)];
    kiln_ref *parts = carriers[ref].parts;
    for (int k = 0; k < PARTS; k++) {
        if (inst->op == KILN_OP_READ)
            parts[k] = kiln_ir_read(r->to, var->parts[k]);
        else if (inst->op == KILN_OP_VAR)
            parts[k] = kiln_ir_var(r->to, kiln_rewritten_axes(r, inst->imm),
                                   part_of(r, carriers, assigned(inst), k));
        else
            kiln_ir_write(r->to, var->parts[k], part_of(r, carriers, assigned(inst), k));
    }
    if (inst->op != KILN_OP_READ) return;
    const kiln_inst *model = &r->from->insts[var->model];
    r->to->line = model->line;
    kiln_ref load =
        kiln_ir_load(r->to, kiln_rewritten(r, model->args[0]), parts[0], parts[1], parts[2]);
    r->map[ref] = kiln_ir_cast(r->to, inst->type, load);
}

bool kiln_pass_carried_loads(kiln_ir *ir) {
    carrier *carriers = kiln_table_for(ir, sizeof *carriers);
    if (!carriers) return false;
    find_models(ir, carriers);
    kiln_rewriter r;
    bool changes = find_carried(ir, carriers) && kiln_rewrite_begin(&r, ir);
    for (kiln_ref i = 1; changes && i < ir->count; i++) {
        if (carriers[target_of(ir, i)].is_carried)
            rewrite(&r, carriers, i);
        else
            kiln_rewrite_copy(&r, i);
    }
    free(carriers);
    return changes && kiln_rewrite_finish(&r);
}
