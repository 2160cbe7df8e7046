/* Storage of the IR: instructions, parameters, and the hash-consing table of expressions. */
#include "ir/ir.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_TABLE_SIZE = 256 };

static kiln_ref fail(kiln_ir *ir, kiln_status status) {
    ir->status = status;
    return 0;
}

kiln_ir *kiln_ir_create(const char *name) {
    kiln_ir *ir = kiln_allocate(1, sizeof *ir);
    if (!ir) return NULL;
    (void)snprintf(ir->name, sizeof ir->name, "%s", name);
    if (!KILN_RESERVE(ir->insts, ir->inst_capacity, FIRST_TABLE_SIZE / 2)) {
        free(ir);
        return NULL;
    }
    ir->insts[ir->count++] = (kiln_inst){.op = KILN_OP_NOP};
    return ir;
}

void kiln_ir_free(kiln_ir *ir) {
    if (!ir) return;
    free(ir->insts);
    free(ir->params);
    free((void *)ir->strings);
    free(ir->table);
    kiln_arena_free(&ir->arena);
    free(ir);
}

kiln_ir *kiln_ir_clone(const kiln_ir *ir) {
    kiln_ir *clone = kiln_ir_create(ir->name);
    if (!clone) return NULL;
    if (!KILN_RESERVE(clone->insts, clone->inst_capacity, ir->count) ||
        !KILN_RESERVE(clone->params, clone->param_capacity, ir->param_count))
        clone->status = KILN_E_NOMEM;
    for (int i = 0; i < ir->string_count; i++) kiln_ir_string(clone, ir->strings[i]);
    if (clone->status != KILN_OK) {
        kiln_ir_free(clone);
        return NULL;
    }
    for (int i = 0; i < ir->param_count; i++) clone->params[i] = ir->params[i];
    memcpy(clone->insts, ir->insts, ir->count * sizeof *ir->insts);
    memcpy(clone->axes, ir->axes, sizeof ir->axes);
    memcpy(clone->hints, ir->hints, sizeof ir->hints);
    clone->count = ir->count;
    clone->param_count = ir->param_count;
    clone->axis_count = ir->axis_count;
    clone->status = ir->status;
    return clone;
}

static void hash_inst(kiln_hash *hash, const kiln_inst *inst) {
    _Static_assert(KILN_MAX_INSTS <= 1 << 16, "four operands share one word");
    uint64_t operands = 0;
    for (int k = 0; k < 4; k++) operands = operands << 16 | inst->args[k];
    kiln_hash_word(hash, (uint64_t)inst->op << 8 | (uint8_t)inst->type);
    kiln_hash_word(hash, operands);
    kiln_hash_word(hash, inst->imm);
}

kiln_hash kiln_ir_hash(const kiln_ir *ir) {
    kiln_hash hash = {0};
    kiln_hash_bytes(&hash, ir->hints, sizeof ir->hints);
    kiln_hash_word(&hash, ir->count);
    for (kiln_ref i = 1; i < ir->count; i++) hash_inst(&hash, &ir->insts[i]);
    for (int i = 0; i < ir->param_count; i++) {
        const kiln_param *param = &ir->params[i];
        kiln_hash_word(&hash, (uint64_t)param->multiple_of << 32 | (uint64_t)param->type << 2 |
                                  (uint64_t)param->written << 1 | param->is_buffer);
    }
    for (int i = 0; i < ir->string_count; i++) kiln_hash_string(&hash, ir->strings[i]);
    return hash;
}

static bool is_shareable(const kiln_inst *inst) {
    return kiln_ops[inst->op].flags & KILN_LAZY && inst->op != KILN_OP_AXIS &&
           inst->op != KILN_OP_SCRATCH;
}

/* The table's entry for `inst`: an equal instruction, or the empty entry where it belongs. */
static kiln_ref *table_entry(const kiln_ir *ir, const kiln_inst *inst) {
    uint64_t mixed = inst->imm ^ (uint64_t)inst->op << 40 ^ (uint64_t)inst->type << 50;
    for (int k = 0; k < 4; k++) mixed = (mixed ^ mixed >> 29 ^ inst->args[k]) * 0x9e3779b97f4a7c15u;
    for (size_t position = mixed >> 32;; position++) {
        kiln_ref *entry = &ir->table[position & (ir->table_size - 1)];
        const kiln_inst *other = &ir->insts[*entry];
        if (!*entry ||
            (other->op == inst->op && other->type == inst->type && other->imm == inst->imm &&
             memcmp(other->args, inst->args, sizeof inst->args) == 0))
            return entry;
    }
}

static bool grow_table(kiln_ir *ir) {
    size_t size = FIRST_TABLE_SIZE;
    while (size < 4 * (size_t)ir->count) size *= 2;
    kiln_ref *table = kiln_allocate(size, sizeof *table);
    if (!table) return false;
    free(ir->table);
    ir->table = table;
    ir->table_size = size;
    for (kiln_ref i = ir->count; i-- > 1;)
        if (is_shareable(&ir->insts[i])) *table_entry(ir, &ir->insts[i]) = i;
    return true;
}

static kiln_axis_set axes_of(const kiln_ir *ir, const kiln_inst *inst) {
    if (inst->op == KILN_OP_AXIS) return (kiln_axis_set)1 << ir->axis_count;
    if (inst->op == KILN_OP_VAR) return inst->imm;
    if (inst->op == KILN_OP_REINDEX)
        return (kiln_ir_axes(ir, inst->args[0]) & ~kiln_ir_axes(ir, inst->args[1])) |
               kiln_ir_axes(ir, inst->args[2]);
    kiln_axis_set axes = 0;
    for (int k = 0; k < 4; k++) axes |= kiln_ir_axes(ir, inst->args[k]);
    return axes;
}

kiln_ref kiln_ir_append(kiln_ir *ir, kiln_inst inst) {
    if (ir->status != KILN_OK || inst.op == KILN_OP_NOP) return 0;
    if (2 * (size_t)ir->count >= ir->table_size && !grow_table(ir)) return fail(ir, KILN_E_NOMEM);
    kiln_ref *entry = is_shareable(&inst) ? table_entry(ir, &inst) : NULL;
    if (entry && *entry) return *entry;

    if (ir->count == KILN_MAX_INSTS)
        return fail(ir, kiln_fail(KILN_E_LIMIT, "kernel %s needs more than %d instructions",
                                  ir->name, KILN_MAX_INSTS));
    if (inst.op == KILN_OP_AXIS && ir->axis_count == KILN_MAX_AXES)
        return fail(ir, kiln_fail(KILN_E_LIMIT, "kernel %s needs more than %d tile axes", ir->name,
                                  KILN_MAX_AXES));
    if (!KILN_RESERVE(ir->insts, ir->inst_capacity, ir->count + 1)) return fail(ir, KILN_E_NOMEM);
    inst.axes = axes_of(ir, &inst);
    if (!inst.line) inst.line = ir->line;
    if (inst.op == KILN_OP_AXIS) ir->axes[ir->axis_count++] = ir->count;
    if (entry) *entry = ir->count;
    ir->insts[ir->count] = inst;
    return ir->count++;
}

static kiln_ref add_param(kiln_ir *ir, const char *name, kiln_param param) {
    if (ir->status != KILN_OK) return 0;
    if (ir->param_count == KILN_MAX_PARAMS)
        return fail(ir, kiln_fail(KILN_E_LIMIT, "kernel %s needs more than %d parameters", ir->name,
                                  KILN_MAX_PARAMS));
    if (!KILN_RESERVE(ir->params, ir->param_capacity, ir->param_count + 1))
        return fail(ir, KILN_E_NOMEM);
    memcpy(param.name, name, strnlen(name, sizeof param.name - 1));
    if (!param.multiple_of) param.multiple_of = 1;
    param.ref = kiln_ir_append(
        ir, (kiln_inst){.op = KILN_OP_PARAM, .type = param.type, .imm = (uint64_t)ir->param_count});
    if (param.ref) ir->params[ir->param_count++] = param;
    return param.ref;
}

kiln_ref kiln_ir_buffer(kiln_ir *ir, const char *name, kiln_dtype type, bool written,
                        uint32_t alignment) {
    kiln_param param = {.type = type, .is_buffer = true, .written = written};
    param.multiple_of = alignment > kiln_dtype_size(type) ? alignment : kiln_dtype_size(type);
    return add_param(ir, name, param);
}

kiln_ref kiln_ir_scalar(kiln_ir *ir, const char *name, kiln_dtype type, uint32_t multiple_of) {
    return add_param(ir, name, (kiln_param){.type = type, .multiple_of = multiple_of});
}

kiln_ref kiln_ir_scratch(kiln_ir *ir, kiln_dtype type, int64_t size) {
    return kiln_ir_append(ir, (kiln_inst){KILN_OP_SCRATCH, type, .imm = (uint64_t)size});
}

kiln_param kiln_ir_param(const kiln_ir *ir, kiln_ref ref) {
    const kiln_inst *inst = &ir->insts[ref];
    if (inst->op == KILN_OP_PARAM) return ir->params[inst->imm];
    return (kiln_param){"scratch", inst->type, .is_buffer = true, .written = true, 16, ref};
}

int kiln_ir_string(kiln_ir *ir, const char *string) {
    if (ir->status != KILN_OK) return 0;
    const char *copy = kiln_arena_copy(&ir->arena, string, strlen(string) + 1);
    if (!copy || !KILN_RESERVE(ir->strings, ir->string_capacity, ir->string_count + 1))
        return (int)fail(ir, KILN_E_NOMEM);
    ir->strings[ir->string_count] = copy;
    return ir->string_count++;
}

kiln_ref kiln_ir_block_end(const kiln_ir *ir, kiln_ref block) {
    int depth = 1;
    for (kiln_ref i = block + 1; i < ir->count; i++) {
        kiln_op op = ir->insts[i].op;
        depth += (op == KILN_OP_LOOP || op == KILN_OP_IF) - (op == KILN_OP_END);
        if (depth == 0) return i;
    }
    return 0;
}

kiln_bits kiln_ir_evaluate(const kiln_ir *ir, kiln_ref expression, const uint64_t *words) {
    const kiln_inst *inst = &ir->insts[expression];
    if (inst->op == KILN_OP_PARAM) return words[inst->imm];
    if (!(kiln_ops[inst->op].flags & KILN_LANEWISE)) return inst->imm;
    kiln_bits operands[3] = {0};
    int arity = kiln_ops[inst->op].arity;
    for (int k = 0; k < arity; k++) operands[k] = kiln_ir_evaluate(ir, inst->args[k], words);
    return kiln_op_apply(inst->op, inst->type, kiln_ir_type(ir, inst->args[arity - 1]), operands);
}
