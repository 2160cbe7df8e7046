/* Evaluates expressions at a point, as values or as indices. */
#include "codegen/cpu/lowering.h"

#include "passes/address.h"

static cpu_value truth(cpu_lowering *c) { return kiln_cpu_constant(&c->w, KILN_BOOL, true); }

static cpu_point moved(cpu_lowering *c, const cpu_point *point, int axis,
                       const cpu_coordinate *to) {
    cpu_point result = *point;
    result.at[axis] = kiln_arena_copy(&c->arena, to, sizeof *to);
    result.serial = ++c->w.serial;
    if (result.at[axis]) return result;
    static const cpu_coordinate nowhere = {.index.base.text = "", .live.text = ""};
    result.at[axis] = &nowhere;
    c->w.status = KILN_E_NOMEM;
    return result;
}

cpu_point kiln_cpu_at_lane(cpu_lowering *c, const cpu_point *point, int axis, cpu_value lane) {
    return moved(c, point, axis, &(cpu_coordinate){kiln_cpu_index_of(c, lane), truth(c), true});
}

cpu_point kiln_cpu_at_offset(cpu_lowering *c, const cpu_point *point, int axis, cpu_value first,
                             int64_t period, int64_t offset) {
    cpu_index index =
        kiln_cpu_index_of(c, kiln_cpu_sum(&c->w, first, kiln_cpu_number(&c->w, offset)));
    if (!first.is_constant) index.period = period;
    return moved(c, point, axis, &(cpu_coordinate){index, truth(c), true});
}

cpu_point kiln_cpu_at_vector(cpu_lowering *c, const cpu_point *point, int axis, cpu_value first,
                             bool all_live) {
    cpu_writer *w = &c->w;
    cpu_coordinate to = {kiln_cpu_index_of(c, first), truth(c), true};
    if (!first.is_constant) to.index.multiple = w->lanes;
    for (int lane = 0; lane < w->lanes; lane++) to.index.pattern[lane] = lane;
    if (!all_live && !kiln_cpu_has_whole_vectors(c, axis)) {
        cpu_value left = kiln_cpu_difference(w, kiln_cpu_extent(c, axis), first);
        to.live = kiln_cpu_define(w, KILN_BOOL, true, left.depth,
                                  CPU_FORMAT(w, "first_lanes(%s)", left.text));
    }
    return moved(c, point, axis, &to);
}

cpu_value kiln_cpu_uniform(cpu_lowering *c, kiln_ref ref) {
    return kiln_cpu_value_at(c, &(cpu_point){.serial = ++c->w.serial}, ref);
}

cpu_value kiln_cpu_extent(cpu_lowering *c, int axis) {
    kiln_ref bound = c->ir->insts[c->ir->axes[axis]].args[0];
    cpu_value size = kiln_cpu_number(&c->w, kiln_cpu_size(c, axis));
    if (!bound) return size;
    return kiln_cpu_least(&c->w, kiln_cpu_cast(&c->w, KILN_I64, kiln_cpu_uniform(c, bound)), size);
}

bool kiln_cpu_has_whole_vectors(cpu_lowering *c, int axis) {
    int lanes = c->w.lanes;
    cpu_value extent = kiln_cpu_extent(c, axis);
    if (extent.is_constant) return extent.number % lanes == 0;
    /* An axis of one vector has no loop, so only its mask enforces a bound of 0. */
    kiln_ref bound = c->ir->insts[c->ir->axes[axis]].args[0];
    return kiln_cpu_size(c, axis) > lanes && kiln_cpu_size(c, axis) % lanes == 0 &&
           kiln_facts_along(c->ir, bound, 0).multiple_of >= lanes;
}

cpu_value kiln_cpu_live(cpu_lowering *c, const cpu_point *point, kiln_axis_set axes) {
    cpu_value live = truth(c);
    for (; axes; axes &= axes - 1)
        live =
            kiln_cpu_binary(&c->w, KILN_OP_AND, live, point->at[kiln_cpu_first_axis(axes)]->live);
    return live;
}

/* The point at which a `reindex` reads its operand. This and the next functions have large locals,
 * so they stay out of line and deep expressions recurse in small frames. */
__attribute__((noinline)) static const cpu_point *
reindexed_point(cpu_lowering *c, const cpu_point *point, const kiln_inst *reindex) {
    const kiln_inst *axis = &c->ir->insts[reindex->args[1]],
                    *lane = &c->ir->insts[reindex->args[2]];
    cpu_coordinate to = {.index = kiln_cpu_index_at(c, point, reindex->args[2]),
                         .live = kiln_cpu_live(c, point, reindex->axes)};
    to.is_plain = lane->op == KILN_OP_AXIS && lane->imm <= axis->imm &&
                  point->at[kiln_cpu_first_axis(lane->axes)]->is_plain;
    if (axis->args[0] && !(lane->op == KILN_OP_AXIS && lane->args[0] == axis->args[0])) {
        cpu_value number = kiln_cpu_index_value(c, &to.index, KILN_I32);
        cpu_value in_bounds =
            kiln_cpu_binary(&c->w, KILN_OP_LT, number, kiln_cpu_uniform(c, axis->args[0]));
        to.live = kiln_cpu_binary(&c->w, KILN_OP_AND, to.live, in_bounds);
    }
    cpu_point result = moved(c, point, kiln_cpu_first_axis(axis->axes), &to);
    const cpu_point *kept = kiln_arena_copy(&c->arena, &result, sizeof result);
    if (!kept) c->w.status = KILN_E_NOMEM;
    return kept ? kept : point;
}

__attribute__((noinline)) static cpu_value load_at(cpu_lowering *c, const cpu_point *point,
                                                   kiln_ref ref) {
    cpu_access access = kiln_cpu_access_at(c, point, ref);
    kiln_cpu_prefetch_ahead(c, &access);
    return kiln_cpu_load(c, &access, kiln_cpu_value_at(c, point, c->ir->insts[ref].args[3]));
}

__attribute__((noinline)) static cpu_value read_tile(cpu_lowering *c, const cpu_point *point,
                                                     const cpu_tile *tile) {
    cpu_access access = kiln_cpu_tile_access(c, point, tile);
    return kiln_cpu_load(c, &access, kiln_cpu_constant(&c->w, tile->type, 0));
}

__attribute__((noinline)) static cpu_value by_index(cpu_lowering *c, const cpu_point *point,
                                                    kiln_ref ref) {
    cpu_index index = kiln_cpu_index_at(c, point, ref);
    return kiln_cpu_index_value(c, &index, kiln_ir_type(c->ir, ref));
}

static bool is_index_type(kiln_dtype type) { return type == KILN_I32 || type == KILN_I64; }

static bool divides_by_constant(const kiln_ir *ir, const kiln_inst *inst) {
    return (inst->op == KILN_OP_INDEX_DIV || inst->op == KILN_OP_INDEX_MOD) && inst->axes &&
           is_index_type(inst->type) && kiln_ir_is_const(ir, inst->args[1]);
}

static cpu_value apply_at(cpu_lowering *c, const cpu_point *point, const kiln_inst *inst) {
    cpu_value operands[3] = {0};
    for (int k = 0; k < kiln_ops[inst->op].arity; k++)
        operands[k] = kiln_cpu_value_at(c, point, inst->args[k]);
    return kiln_cpu_apply(&c->w, inst->op, inst->type, operands);
}

static cpu_value compute(cpu_lowering *c, const cpu_point *point, kiln_ref ref) {
    const kiln_inst *inst = &c->ir->insts[ref];
    const cpu_binding *binding = kiln_cpu_binding(c, ref);
    if (binding) return binding->tile ? read_tile(c, point, binding->tile) : binding->scalar;
    if (inst->op == KILN_OP_CONST) return kiln_cpu_constant(&c->w, inst->type, inst->imm);
    if (inst->op == KILN_OP_LOAD || inst->op == KILN_OP_FETCH) return load_at(c, point, ref);
    if (inst->op == KILN_OP_REINDEX)
        return kiln_cpu_value_at(c, reindexed_point(c, point, inst), inst->args[0]);
    if (inst->op == KILN_OP_AXIS || divides_by_constant(c->ir, inst))
        return by_index(c, point, ref);
    if (kiln_ops[inst->op].flags & KILN_ON_BYTES) return kiln_cpu_bytes_at(c, point, ref);
    return apply_at(c, point, inst);
}

kiln_hash kiln_cpu_key(const cpu_point *point, kiln_ref ref, char kind) {
    kiln_hash key = {0};
    kiln_hash_word(&key, (uint64_t)point->serial << 32 | ref << 8 | (uint8_t)kind);
    return key;
}

cpu_value kiln_cpu_value_at(cpu_lowering *c, const cpu_point *point, kiln_ref ref) {
    if (c->w.status) return (cpu_value){.text = "", .type = kiln_ir_type(c->ir, ref)};
    cpu_value value;
    if (kiln_cpu_recall(&c->w, kiln_cpu_key(point, ref, 'v'), &value)) return value;
    value = compute(c, point, ref);
    kiln_cpu_remember(&c->w, kiln_cpu_key(point, ref, 'v'), value);
    return value;
}

void kiln_cpu_assume(cpu_lowering *c, const cpu_point *point, kiln_ref ref, cpu_value value) {
    kiln_cpu_remember(&c->w, kiln_cpu_key(point, ref, 'v'), value);
}

static cpu_index combine_indices(cpu_lowering *c, const cpu_point *point, const kiln_inst *inst) {
    cpu_index a = kiln_cpu_index_at(c, point, inst->args[0]);
    cpu_index b = kiln_cpu_index_at(c, point, inst->args[1]);
    if (inst->op == KILN_OP_SUB) {
        cpu_index minus_one = kiln_cpu_index_of(c, kiln_cpu_number(&c->w, -1));
        b = kiln_cpu_index_scale(c, b, &minus_one, inst->type);
    }
    if (inst->op == KILN_OP_ADD || inst->op == KILN_OP_SUB)
        return kiln_cpu_index_sum(c, a, &b, inst->type);
    if (inst->op != KILN_OP_MUL) {
        if (kiln_cpu_index_divide(c, inst->op, &a, b.base.number)) return a;
    } else if (kiln_cpu_index_steps_by(c, &b, 0)) {
        return kiln_cpu_index_scale(c, a, &b, inst->type);
    } else if (kiln_cpu_index_steps_by(c, &a, 0)) {
        return kiln_cpu_index_scale(c, b, &a, inst->type);
    }
    return kiln_cpu_index_of(c, apply_at(c, point, inst));
}

static cpu_index compute_index(cpu_lowering *c, const cpu_point *point, kiln_ref ref) {
    const kiln_ir *ir = c->ir;
    const kiln_inst *inst = &ir->insts[ref];
    if (!kiln_cpu_binding(c, ref)) {
        if (inst->op == KILN_OP_AXIS) return point->at[kiln_cpu_first_axis(inst->axes)]->index;
        if (inst->op == KILN_OP_REINDEX)
            return kiln_cpu_index_at(c, reindexed_point(c, point, inst), inst->args[0]);
        if (inst->op == KILN_OP_CAST && kiln_ir_type(ir, inst->args[0]) == KILN_I32)
            return kiln_cpu_index_at(c, point, inst->args[0]);
        if (inst->op == KILN_OP_ADD || inst->op == KILN_OP_SUB || inst->op == KILN_OP_MUL ||
            divides_by_constant(ir, inst))
            return combine_indices(c, point, inst);
    }
    cpu_index index = kiln_cpu_index_of(c, kiln_cpu_value_at(c, point, ref));
    if (inst->op == KILN_OP_PARAM)
        index.multiple = kiln_gcd(ir->params[inst->imm].multiple_of, 4096);
    return index;
}

/* Indices are memoised in the writer's table of values, as pointers. */
cpu_index kiln_cpu_index_at(cpu_lowering *c, const cpu_point *point, kiln_ref ref) {
    if (c->w.status) return kiln_cpu_index_of(c, kiln_cpu_number(&c->w, 0));
    cpu_value note;
    if (kiln_cpu_recall(&c->w, kiln_cpu_key(point, ref, 'i'), &note))
        return *(const cpu_index *)(intptr_t)note.number;
    cpu_index index = compute_index(c, point, ref);
    note = (cpu_value){.text = "", .depth = kiln_cpu_deeper(index.base.depth, index.varying)};
    note.number = (intptr_t)kiln_arena_copy(&c->arena, &index, sizeof index);
    if (note.number)
        kiln_cpu_remember(&c->w, kiln_cpu_key(point, ref, 'i'), note);
    else
        c->w.status = KILN_E_NOMEM;
    return index;
}
