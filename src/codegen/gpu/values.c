/* Evaluates expressions at single lanes. */
#include "codegen/gpu/lowering.h"

gpu_lane kiln_gpu_lane(gpu_lowering *g, const kiln_dim_layout *dim, int offset) {
    return (gpu_lane){{kiln_gpu_thread_base(g, dim), dim->origin + offset},
                      kiln_dim_thread_span(dim),
                      kiln_dim_run(dim)};
}

void kiln_gpu_move_to_slot(gpu_lowering *g, const kiln_layout *layout, int slot, gpu_point *point) {
    for (int i = 0; i < layout->rank; i++) {
        const kiln_dim_layout *dim = &layout->dims[i];
        int slots = kiln_dim_slots(dim);
        point->lanes[dim->axis] = kiln_gpu_lane(g, dim, kiln_dim_offset(dim, slot % slots));
        slot /= slots;
    }
}

/* The slot in which this thread holds the point, or -1. */
static int slot_at(gpu_lowering *g, const kiln_layout *layout, const gpu_point *point) {
    int slot = 0;
    for (int i = layout->rank; i-- > 0;) {
        const kiln_dim_layout *dim = &layout->dims[i];
        gpu_sum at = point->lanes[dim->axis].at;
        /* A lane that is past the extent in every thread is dead, so any value will do. */
        int own = at.offset >= dim->extent ? 0 : kiln_dim_slot(dim, at.offset);
        if (own < 0 || at.text != kiln_gpu_thread_base(g, dim)) return -1;
        slot = slot * kiln_dim_slots(dim) + own;
    }
    return slot;
}

const char *kiln_gpu_below(gpu_lowering *g, const gpu_lane *lane, int size) {
    if (lane->span >= 0 && lane->at.offset >= 0 && lane->at.offset + lane->span < size) return NULL;
    return kiln_gpu_let(g, "bool", "to_u32(%s) < %d", kiln_gpu_total(g, lane->at), size);
}

const char *kiln_gpu_live(gpu_lowering *g, kiln_axis_set axes, const gpu_point *point) {
    const char *live = NULL;
    for (; axes; axes &= axes - 1) {
        int axis = gpu_first_axis(axes);
        const gpu_lane *lane = &point->lanes[axis];
        const char *within = kiln_gpu_below(g, lane, gpu_size(g, axis));
        kiln_ref bound = g->ir->insts[g->ir->axes[axis]].args[0];
        if (bound) {
            const char *limit = kiln_gpu_value(g, bound, point);
            /* The lanes of a run share one test, if the bound cannot fall among them. */
            gpu_sum at = lane->at;
            int64_t grain = kiln_least(lane->run, g->bound_multiples[axis]);
            at.offset -= grain > 1 ? at.offset % grain : 0;
            within = kiln_gpu_and(g, within,
                                  kiln_gpu_let(g, "bool", "%s < %s", kiln_gpu_total(g, at), limit));
        }
        live = kiln_gpu_and(g, live, within);
    }
    return live;
}

const char *kiln_gpu_is_leader(gpu_lowering *g, const kiln_layout *layout) {
    unsigned copies = (unsigned)(g->threads - 1) & ~kiln_layout_thread_bits(layout);
    const char *is_leader = copies ? kiln_gpu_let(g, "bool", "(thread & %u) == 0", copies) : NULL;
    return kiln_gpu_and(g, is_leader, gpu_has_spare_threads(g) ? "is_active" : NULL);
}

/* Equal values have one name, so the name's address identifies the value. */
kiln_hash kiln_gpu_key(const gpu_lowering *g, char kind, kiln_ref ref, const gpu_point *point) {
    kiln_hash key = {0};
    kiln_hash_word(&key, (uint64_t)kind << 32 | ref);
    kiln_hash_word(&key, (uintptr_t)point->guard);
    kiln_hash_word(&key, (uintptr_t)point->step);
    for (kiln_axis_set axes = kiln_ir_axes(g->ir, ref); axes; axes &= axes - 1) {
        const gpu_lane *lane = &point->lanes[gpu_first_axis(axes)];
        kiln_hash_word(&key, (uintptr_t)lane->at.text);
        kiln_hash_word(&key, (uint64_t)lane->at.offset);
    }
    return key;
}

static const char *yielded_value(gpu_lowering *g, kiln_ref ref, const gpu_point *point) {
    gpu_note *note = &g->notes[ref];
    if (ref == point->loop) return point->step;
    int slot = note->values ? slot_at(g, note->layout, point) : -1;
    if (slot >= 0) return note->values[slot];
    if (note->shared) return kiln_gpu_read_shared(g, note->shared, point);
    g->w.again |= !note->wants_shared;
    note->wants_shared = true;
    return "0";
}

/* A slice or a renaming keeps the thread's base lane, so its value may still be in a register. */
static const char *reindexed_value(gpu_lowering *g, const kiln_inst *reindex,
                                   const gpu_point *point) {
    gpu_point inner = *point;
    kiln_axis_set lane_axes = kiln_ir_axes(g->ir, reindex->args[2]);
    gpu_lane lane = {kiln_gpu_index(g, reindex->args[2], point), -1, 1};
    if (!lane.at.text) lane.span = 0;
    /* Fixed lanes of a load share the vector that holds them. */
    if (kiln_ir_is_const(g->ir, reindex->args[2]) &&
        g->ir->insts[reindex->args[0]].op == KILN_OP_LOAD)
        lane.run = GPU_VECTOR_BYTES;
    for (kiln_axis_set axes = lane_axes; axes; axes &= axes - 1)
        if (point->lanes[gpu_first_axis(axes)].at.text == lane.at.text)
            lane.span = point->lanes[gpu_first_axis(axes)].span;
    inner.guard = kiln_gpu_and(g, point->guard, kiln_gpu_live(g, lane_axes, point));
    inner.lanes[gpu_first_axis(kiln_ir_axes(g->ir, reindex->args[1]))] = lane;
    return kiln_gpu_value(g, reindex->args[0], &inner);
}

/* An axis, or its quotient or remainder by powers of two. The thread's base and the slot's offset
 * have no bit in common, so they divide apart, and lanes with one result get one name for it. */
static bool divide_lane(gpu_lowering *g, kiln_ref ref, const gpu_point *point, gpu_lane *lane) {
    const kiln_inst *inst = &g->ir->insts[ref], *by = &g->ir->insts[inst->args[1]];
    if (inst->op == KILN_OP_AXIS) {
        *lane = point->lanes[gpu_first_axis(inst->axes)];
        return lane->span >= 0 && lane->at.offset >= 0 && !(lane->at.offset & lane->span);
    }
    if ((inst->op != KILN_OP_INDEX_DIV && inst->op != KILN_OP_INDEX_MOD) ||
        by->op != KILN_OP_CONST || __builtin_popcountll(by->imm) != 1 ||
        !divide_lane(g, inst->args[0], point, lane))
        return false;
    bool divides = inst->op == KILN_OP_INDEX_DIV;
    int shift = divides ? __builtin_ctzll(by->imm) : 0, mask = divides ? -1 : (int)by->imm - 1;
    int span = lane->span >> shift & mask;
    if (span && span != lane->span)
        lane->at.text = kiln_gpu_let(g, "i32", "%s >> %d & %d", lane->at.text, shift, span);
    *lane = (gpu_lane){{span ? lane->at.text : NULL, lane->at.offset >> shift & mask}, span, 1};
    return true;
}

static const char *evaluate(gpu_lowering *g, kiln_ref ref, const gpu_point *point) {
    const kiln_inst *inst = &g->ir->insts[ref];
    switch (inst->op) {
    case KILN_OP_CONST: return kiln_gpu_literal(g, inst->type, inst->imm);
    case KILN_OP_PARAM: return GPU_TEXT(g, "p%d", (int)inst->imm);
    case KILN_OP_PROGRAM_ID: return GPU_TEXT(g, "to_i32(program_id.%c)", "xyz"[inst->imm]);
    case KILN_OP_PROGRAM_COUNT: return GPU_TEXT(g, "to_i32(grid%d)", (int)inst->imm);
    case KILN_OP_AXIS: return kiln_gpu_total(g, point->lanes[gpu_first_axis(inst->axes)].at);
    case KILN_OP_LOAD: return kiln_gpu_load(g, ref, point);
    case KILN_OP_REINDEX: return reindexed_value(g, inst, point);
    default: break;
    }
    const char *shortcut = kiln_gpu_shortcut(g, ref, point), *operands[3] = {0};
    if (shortcut) return shortcut;
    gpu_lane lane;
    if (divide_lane(g, ref, point, &lane))
        return kiln_gpu_let(g, "i32", "%s", kiln_gpu_total(g, lane.at));
    int arity = kiln_ops[inst->op].arity;
    /* As sums, the equal edge tests of a strip get one name. */
    bool by_sums = g->ir->hints[KILN_HINT_STRIPS] && kiln_ops[inst->op].flags & KILN_COMPARES;
    for (int k = 0; k < arity; k++)
        operands[k] = by_sums ? kiln_gpu_total(g, kiln_gpu_index(g, inst->args[k], point))
                              : kiln_gpu_value(g, inst->args[k], point);
    return kiln_gpu_apply(g, inst->op, inst->type, kiln_ir_type(g->ir, inst->args[arity - 1]),
                          operands);
}

const char *kiln_gpu_value(gpu_lowering *g, kiln_ref ref, const gpu_point *point) {
    if (kiln_ops[g->ir->insts[ref].op].flags & KILN_STATEMENT) return yielded_value(g, ref, point);
    kiln_hash key = kiln_gpu_key(g, 'v', ref, point);
    gpu_sum value;
    if (kiln_gpu_recall(g, key, &value)) return value.text;
    return kiln_gpu_remember(g, key, (gpu_sum){evaluate(g, ref, point)}).text;
}

const char *kiln_gpu_uniform(gpu_lowering *g, kiln_ref ref) {
    static const gpu_point anywhere;
    return kiln_gpu_value(g, ref, &anywhere);
}

static int64_t wrapped(kiln_dtype type, uint64_t value) {
    return (int64_t)kiln_bits_wrap(type, value);
}

static gpu_sum sum_of(gpu_lowering *g, kiln_dtype type, gpu_sum a, gpu_sum b) {
    const char *text = !a.text   ? b.text
                       : !b.text ? a.text
                                 : kiln_gpu_let(g, gpu_type(type), "%s + %s", a.text, b.text);
    return (gpu_sum){text, wrapped(type, (uint64_t)a.offset + (uint64_t)b.offset)};
}

static gpu_sum scaled(gpu_lowering *g, kiln_dtype type, gpu_sum a, int64_t factor) {
    const char *text = a.text ? kiln_gpu_let(g, gpu_type(type), "%s * %s", a.text,
                                             kiln_gpu_literal(g, type, (kiln_bits)factor))
                              : NULL;
    return (gpu_sum){text, wrapped(type, (uint64_t)a.offset * (uint64_t)factor)};
}

static gpu_sum product_of(gpu_lowering *g, const kiln_inst *inst, const gpu_point *point) {
    bool swaps = !kiln_ir_axes(g->ir, inst->args[0]) && !kiln_ir_is_const(g->ir, inst->args[1]);
    gpu_sum a = kiln_gpu_index(g, inst->args[swaps], point);
    gpu_sum b = kiln_gpu_index(g, inst->args[!swaps], point);
    if (!b.text) return scaled(g, inst->type, a, b.offset);
    const char *factor = kiln_gpu_total(g, b), *type = gpu_type(inst->type);
    gpu_sum own = {a.text ? kiln_gpu_let(g, type, "%s * %s", a.text, factor) : NULL};
    return a.offset ? sum_of(g, inst->type, own, scaled(g, inst->type, (gpu_sum){factor}, a.offset))
                    : own;
}

static gpu_sum evaluate_index(gpu_lowering *g, kiln_ref ref, const gpu_point *point) {
    const kiln_inst *inst = &g->ir->insts[ref];
    if (inst->type != KILN_I32 && inst->type != KILN_I64)
        return (gpu_sum){kiln_gpu_value(g, ref, point)};
    if (inst->op == KILN_OP_CONST) return (gpu_sum){NULL, (int64_t)inst->imm};
    if (inst->op == KILN_OP_AXIS) return point->lanes[gpu_first_axis(inst->axes)].at;
    gpu_lane lane;
    if (divide_lane(g, ref, point, &lane)) return lane.at;
    if (inst->op == KILN_OP_MUL) return product_of(g, inst, point);
    if (inst->op == KILN_OP_ADD || inst->op == KILN_OP_SUB) {
        gpu_sum a = kiln_gpu_index(g, inst->args[0], point);
        gpu_sum b = kiln_gpu_index(g, inst->args[1], point);
        return sum_of(g, inst->type, a, inst->op == KILN_OP_ADD ? b : scaled(g, inst->type, b, -1));
    }
    if (inst->op == KILN_OP_INDEX_DIV || inst->op == KILN_OP_INDEX_MOD) {
        gpu_sum a = kiln_gpu_index(g, inst->args[0], point),
                b = kiln_gpu_index(g, inst->args[1], point);
        if (!a.text && !b.text && b.offset > 0)
            return (gpu_sum){NULL, inst->op == KILN_OP_INDEX_DIV ? a.offset / b.offset
                                                                 : a.offset % b.offset};
    }
    if (inst->op != KILN_OP_CAST || kiln_ir_type(g->ir, inst->args[0]) != KILN_I32)
        return (gpu_sum){kiln_gpu_value(g, ref, point)};
    gpu_sum narrow = kiln_gpu_index(g, inst->args[0], point);
    if (narrow.text) narrow.text = kiln_gpu_let(g, "i64", "to_i64(%s)", narrow.text);
    return narrow;
}

/* Keeping the constants apart lets the slots of a thread share one address register. */
gpu_sum kiln_gpu_index(gpu_lowering *g, kiln_ref ref, const gpu_point *point) {
    kiln_hash key = kiln_gpu_key(g, 'i', ref, point);
    gpu_sum index;
    return kiln_gpu_recall(g, key, &index)
               ? index
               : kiln_gpu_remember(g, key, evaluate_index(g, ref, point));
}

static bool loads_or_zeros(const gpu_lowering *g, const kiln_inst *inst) {
    const kiln_inst *fill = &g->ir->insts[inst->args[3]];
    return inst->op == KILN_OP_LOAD && fill->op == KILN_OP_CONST && !fill->imm;
}

static void list_values(gpu_lowering *g, kiln_ref ref, kiln_dtype type, gpu_point point, int axis,
                        int lanes, kiln_axis_set zeroed, const char **values) {
    const kiln_inst *inst = &g->ir->insts[ref];
    if (loads_or_zeros(g, inst)) zeroed &= ~inst->axes;
    for (int lane = 0; lane < lanes; lane++, point.lanes[axis].at.offset++) {
        const char *value = kiln_gpu_cast(g, type, inst->type, kiln_gpu_value(g, ref, &point));
        values[lane] = kiln_gpu_select(g, type, kiln_gpu_live(g, zeroed, &point), value,
                                       kiln_gpu_literal(g, type, 0));
    }
}

const char *kiln_gpu_vector(gpu_lowering *g, kiln_ref ref, kiln_dtype type, const gpu_point *point,
                            int axis, int lanes, kiln_axis_set zeroed) {
    const char *values[GPU_VECTOR_BYTES];
    const kiln_inst *inst = &g->ir->insts[ref];
    bool is_as_loaded = loads_or_zeros(g, inst) && inst->type == type && type != KILN_BOOL &&
                        !(zeroed & ~inst->axes);
    const char *whole = is_as_loaded ? kiln_gpu_load_whole(g, ref, point, axis, lanes) : NULL;
    if (whole) return whole;
    if (lanes == 1 || inst->op != KILN_OP_CAST || inst->type != type ||
        !kiln_dtype_is_narrow(type) || kiln_ir_type(g->ir, inst->args[0]) != KILN_F32) {
        list_values(g, ref, type, *point, axis, lanes, zeroed, values);
        return kiln_gpu_pack(g, type, values, lanes);
    }
    /* One instruction narrows two floats. */
    list_values(g, inst->args[0], KILN_F32, *point, axis, lanes, zeroed, values);
    for (int pair = 0; pair < lanes / 2; pair++)
        values[pair] = GPU_TEXT(g, "kiln_pack_%s(%s, %s)", gpu_type(type), values[2 * pair],
                                values[2 * pair + 1]);
    for (int quad = 0; quad < lanes / 4 && gpu_bytes(type) == 1; quad++)
        values[quad] = GPU_TEXT(g, "%s | %s << 16", values[2 * quad], values[2 * quad + 1]);
    return kiln_gpu_vector_of_words(g, values, lanes * gpu_bytes(type));
}
