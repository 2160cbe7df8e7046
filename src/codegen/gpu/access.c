/* Loads, stores and atomics, each as wide as its index allows. */
#include "codegen/gpu/dialect.h"
#include "codegen/gpu/producer.h"

#include "passes/address.h"

#include <inttypes.h>

enum { BATCH_SLOTS = 32, MOST_LOADS_AHEAD = 16 };

const char *kiln_gpu_address(gpu_lowering *g, kiln_ref access, const gpu_point *point) {
    const kiln_inst *inst = &g->ir->insts[access];
    return g->dialect->address(g, inst->args[0], kiln_gpu_index(g, inst->args[1], point));
}

static bool is_in_scratch(const gpu_lowering *g, kiln_ref access) {
    return g->ir->insts[g->ir->insts[access].args[0]].op == KILN_OP_SCRATCH;
}

gpu_sum kiln_gpu_scratch_offset(gpu_lowering *g, kiln_ref access, const gpu_point *point) {
    const kiln_inst *inst = &g->ir->insts[access];
    gpu_sum index = kiln_gpu_index(g, inst->args[1], point);
    int size = gpu_bytes(inst->type);
    return (gpu_sum){kiln_gpu_let(g, "i32", "to_i32(%s) * %d", index.text ? index.text : "0", size),
                     g->notes[inst->args[0]].scratch_offset + index.offset * size};
}

const char *kiln_gpu_predicate(gpu_lowering *g, kiln_ref access, const gpu_point *point) {
    const kiln_inst *inst = &g->ir->insts[access];
    const char *live = kiln_gpu_and(g, point->guard, kiln_gpu_live(g, inst->axes, point));
    return inst->op == KILN_OP_CAS ? live
                                   : kiln_gpu_and(g, kiln_gpu_value(g, inst->args[2], point), live);
}

int kiln_gpu_vector_lanes(gpu_lowering *g, kiln_ref access, int axis) {
    gpu_note *note = &g->notes[access];
    if (g->ir->insts[access].op == KILN_OP_FETCH && g->ir->insts[access].imm) return 1;
    if (!note->vector_lanes && !(note->vector_lanes = kiln_gpu_allocate(g, KILN_MAX_AXES, 1)))
        return 1;
    if (!note->vector_lanes[axis])
        note->vector_lanes[axis] =
            (uint8_t)kiln_vector_lanes(g->ir, access, g->ir->axes[axis],
                                       GPU_VECTOR_BYTES / gpu_bytes(kiln_ir_type(g->ir, access)));
    return note->vector_lanes[axis];
}

static int equal_lanes(gpu_lowering *g, kiln_ref access, int axis) {
    gpu_note *note = &g->notes[access];
    if (!note->equal_lanes && !(note->equal_lanes = kiln_gpu_allocate(g, KILN_MAX_AXES, 1)))
        return 1;
    if (note->equal_lanes[axis]) return note->equal_lanes[axis];
    kiln_ref along = g->ir->axes[axis], bound = g->ir->insts[along].args[0];
    int64_t lanes = kiln_gcd(gpu_size(g, axis), GPU_VECTOR_BYTES);
    for (int k = 1; k <= 2; k++)
        lanes = kiln_least(lanes,
                           kiln_facts_along(g->ir, g->ir->insts[access].args[k], along).constant);
    if (bound) lanes = kiln_least(lanes, kiln_facts_along(g->ir, bound, 0).multiple_of);
    return note->equal_lanes[axis] = (uint8_t)lanes;
}

/* The vector that holds a point's element. */
typedef struct vector {
    int axis, lanes, lane;
} vector;

static vector vector_at(gpu_lowering *g, kiln_ref access, const gpu_point *point) {
    const gpu_stream *stream = g->notes[access].stream;
    vector best = {0, 1, 0};
    for (kiln_axis_set axes = kiln_ir_axes(g->ir, access); axes; axes &= axes - 1) {
        int axis = gpu_first_axis(axes);
        const gpu_lane *lane = &point->lanes[axis];
        if (lane->run <= best.lanes) continue;
        int lanes = !stream                        ? kiln_gpu_vector_lanes(g, access, axis)
                    : axis == stream->tile.axes[0] ? GPU_VECTOR_BYTES / gpu_bytes(stream->tile.type)
                                                   : 1;
        lanes = (int)kiln_least(lane->run, lanes);
        if (lanes > best.lanes) best = (vector){axis, lanes, (int)(lane->at.offset % lanes)};
    }
    return best;
}

/* What a streaming kernel stores, and what it loads to do so, is not needed again. So it leaves the
 * caches first, and the rest of a row that is read twice stays there. */
static bool evicts_first(const gpu_lowering *g, int bytes) {
    return g->is_storing && g->ir->hints[KILN_HINT_STREAMS] && bytes == GPU_VECTOR_BYTES &&
           g->target->language == KILN_LANGUAGE_CUDA;
}

static const char *load_text(gpu_lowering *g, kiln_ref access, const gpu_point *point, int bytes) {
    if (g->notes[access].stream) {
        gpu_sum at = kiln_gpu_shared_offset(g, &g->notes[access].stream->tile, point);
        return GPU_TEXT(g, "kiln_shared_load_%d(%s, %" PRId64 ")", bytes, at.text, at.offset);
    }
    const char *live = gpu_condition(kiln_gpu_predicate(g, access, point));
    if (is_in_scratch(g, access)) {
        gpu_sum at = kiln_gpu_scratch_offset(g, access, point);
        const char *zeros =
            kiln_gpu_vector_of_words(g, (const char *[]){"0u", "0u", "0u", "0u"}, bytes);
        return GPU_TEXT(g, "%s ? kiln_shared_load_%d(%s, %" PRId64 ") : %s", live, bytes, at.text,
                        at.offset, zeros);
    }
    const kiln_inst *inst = &g->ir->insts[access];
    const char *verb = gpu_is_image(g, inst->args[0]) ? "sample"
                       : inst->imm                    ? "await"
                       : inst->op == KILN_OP_LOAD && evicts_first(g, bytes)
                           ? "load_streaming"
                           : kiln_ops[inst->op].name;
    return GPU_TEXT(g, "kiln_%s_%d(%s, %s)", verb, bytes, kiln_gpu_address(g, access, point), live);
}

static const char *load_vector(gpu_lowering *g, kiln_ref access, const gpu_point *point,
                               vector where) {
    gpu_point first = *point;
    first.lanes[where.axis].at.offset -= where.lane;
    for (kiln_axis_set axes = kiln_ir_axes(g->ir, access); axes; axes &= axes - 1) {
        gpu_lane *lane = &first.lanes[gpu_first_axis(axes)];
        if (lane->run > 1)
            lane->at.offset -= lane->at.offset %
                               kiln_least(lane->run, equal_lanes(g, access, gpu_first_axis(axes)));
    }
    kiln_hash key = kiln_gpu_key(g, (char)where.lanes, access, &first);
    kiln_hash_word(&key, (uint64_t)where.axis);
    gpu_sum known;
    if (kiln_gpu_recall(g, key, &known)) return known.text;
    int bytes = where.lanes * gpu_bytes(kiln_ir_type(g->ir, access));
    const char *text = load_text(g, access, &first, bytes), *type = kiln_gpu_vector_type(bytes);
    bool is_pure = g->ir->insts[access].op == KILN_OP_LOAD && !g->notes[access].stream;
    known.text = is_pure ? kiln_gpu_let(g, type, "%s", text) : kiln_gpu_snapshot(g, type, text);
    return kiln_gpu_remember(g, key, known).text;
}

const char *kiln_gpu_load(gpu_lowering *g, kiln_ref access, const gpu_point *point) {
    const kiln_inst *inst = &g->ir->insts[access], *fill = &g->ir->insts[inst->args[3]];
    vector where = vector_at(g, access, point);
    const char *value = kiln_gpu_unpack(g, inst->type, load_vector(g, access, point, where),
                                        where.lanes, where.lane);
    if (fill->op == KILN_OP_CONST && !fill->imm) return value;
    const char *mask = kiln_gpu_value(g, inst->args[2], point);
    return kiln_gpu_select(g, inst->type, mask, value, kiln_gpu_value(g, inst->args[3], point));
}

const char *kiln_gpu_load_whole(gpu_lowering *g, kiln_ref load, const gpu_point *point, int axis,
                                int lanes) {
    vector where = vector_at(g, load, point);
    return where.axis == axis && where.lanes == lanes && !where.lane
               ? load_vector(g, load, point, where)
               : NULL;
}

/* The loads that `root` uses outside any `reindex`, with those that compute an address first. */
static int find_loads(const gpu_lowering *g, kiln_ref root, kiln_ref *loads) {
    kiln_ref_set parts = {0};
    parts.words[root / 64] = (uint64_t)1 << root % 64;
    int count = 0;
    for (kiln_ref i = root; i > 0 && count < MOST_LOADS_AHEAD; i--) {
        const kiln_inst *inst = &g->ir->insts[i];
        bool is_open = i == root || kiln_ops[inst->op].flags & KILN_LAZY;
        if (!kiln_ref_set_has(&parts, i) || !is_open || inst->op == KILN_OP_REINDEX) continue;
        if (inst->op == KILN_OP_LOAD && !g->notes[i].stream) loads[MOST_LOADS_AHEAD - ++count] = i;
        for (int k = 0; k < kiln_ops[inst->op].arity; k++)
            parts.words[inst->args[k] / 64] |= (uint64_t)1 << inst->args[k] % 64;
    }
    return count;
}

static void load_slots(gpu_lowering *g, kiln_ref ref, const kiln_layout *layout, int first, int end,
                       gpu_point *point) {
    kiln_ref loads[MOST_LOADS_AHEAD];
    for (int i = MOST_LOADS_AHEAD - find_loads(g, ref, loads); i < MOST_LOADS_AHEAD; i++)
        for (int slot = first; slot < end; slot++) {
            kiln_gpu_move_to_slot(g, layout, slot, point);
            load_vector(g, loads[i], point, vector_at(g, loads[i], point));
        }
}

void kiln_gpu_visit(gpu_lowering *g, kiln_ref ref, const kiln_layout *layout, int slot,
                    gpu_point *point) {
    if (slot % BATCH_SLOTS == 0)
        load_slots(g, ref, layout, slot,
                   (int)kiln_least(slot + BATCH_SLOTS, kiln_layout_slots(layout)), point);
    kiln_gpu_move_to_slot(g, layout, slot, point);
}

void kiln_gpu_load_all(gpu_lowering *g, kiln_ref ref, const kiln_layout *layout, gpu_point *point) {
    load_slots(g, ref, layout, 0, kiln_layout_slots(layout), point);
}

void kiln_gpu_order_access(gpu_lowering *g, bool writes) {
    if (g->w.has_written || (writes && g->w.has_read)) kiln_gpu_barrier(g);
    *(writes ? &g->w.has_written : &g->w.has_read) = true;
    g->w.has_used_buffers |= gpu_uses_buffer(g, g->w.statement);
}

static void store_by_vectors(gpu_lowering *g, kiln_ref store) {
    const kiln_inst *inst = &g->ir->insts[store];
    const kiln_layout *layout = g->notes[store].layout;
    gpu_point point = {0};
    for (int slot = 0, slots = kiln_layout_slots(layout); slot < slots; slot++) {
        kiln_gpu_visit(g, store, layout, slot, &point);
        vector where = vector_at(g, store, &point);
        if (where.lane) continue;
        const char *value =
            kiln_gpu_vector(g, inst->args[3], inst->type, &point, where.axis, where.lanes, 0);
        kiln_gpu_store_vector(g, store, &point, where.lanes, value);
    }
}

void kiln_gpu_store_vector(gpu_lowering *g, kiln_ref store, const gpu_point *point, int lanes,
                           const char *value) {
    const char *live = kiln_gpu_predicate(g, store, point);
    live = gpu_condition(kiln_gpu_and(g, kiln_gpu_is_leader(g, g->notes[store].layout), live));
    int bytes = lanes * gpu_bytes(kiln_ir_type(g->ir, store));
    if (is_in_scratch(g, store))
        kiln_gpu_line_if(
            g, live,
            kiln_gpu_shared_store(g, kiln_gpu_scratch_offset(g, store, point), bytes, value));
    else
        GPU_LINE(g, "kiln_store_%s%d(%s, %s, %s);", evicts_first(g, bytes) ? "streaming_" : "",
                 bytes, kiln_gpu_address(g, store, point), live, value);
}

/* Whether it directly follows a store that it cannot meet. */
static bool continues_stores(const kiln_ir *ir, kiln_ref store) {
    while (--store && !(kiln_ops[ir->insts[store].op].flags & KILN_STATEMENT)) continue;
    return ir->hints[KILN_HINT_DISJOINT_STORES] && ir->insts[store].op == KILN_OP_STORE;
}

void kiln_gpu_store(gpu_lowering *g, kiln_ref store) {
    if (!continues_stores(g->ir, store)) kiln_gpu_order_access(g, true);
    g->w.has_written = g->is_storing = true;
    if (g->notes[store].tma_store)
        kiln_gpu_store_boxes(g, g->notes[store].tma_store);
    else if (is_in_scratch(g, store) || !kiln_gpu_store_fragments(g, store))
        store_by_vectors(g, store);
    g->is_storing = false;
}
