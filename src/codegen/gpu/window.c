/* Derives a TMA window from the index, mask and bounds of an access. */
#include "codegen/gpu/window.h"

#include "base/integers.h"
#include "passes/address.h"

#include <inttypes.h>

enum {
    GRANULE_BYTES = 16, /* of TMA's addresses and strides */
    STRIDE_BITS = 40,
    MOST_BOX_SIZE = 256,
    SLIDE_BITS = 30, /* of each sliding axis: 2 * 30 + 4 for alignment makes 64 */
    MOST_CONJUNCTS = 8
};

static kiln_ref wide(kiln_ir *ir, kiln_ref value) { return kiln_ir_cast(ir, KILN_I64, value); }
static kiln_ref number(kiln_ir *ir, int64_t value) { return kiln_ir_int(ir, KILN_I64, value); }

static bool is_number(const kiln_ir *ir, kiln_ref ref, int64_t value) {
    return kiln_ir_is_const(ir, ref) && (int64_t)ir->insts[ref].imm == value;
}

static bool is_multiple(const kiln_ir *ir, kiln_ref value, int64_t of) {
    return kiln_facts_along(ir, value, 0).multiple_of % of == 0;
}

static bool all_subexpressions(const kiln_ir *ir, kiln_ref expression,
                               bool (*test)(const kiln_ir *, const kiln_inst *)) {
    kiln_ref_set parts;
    kiln_find_subexpressions(ir, expression, &parts);
    for (kiln_ref i = 1; i <= expression; i++)
        if (kiln_ref_set_has(&parts, i) && !test(ir, &ir->insts[i])) return false;
    return true;
}

static bool is_lazy_or_counter(const kiln_ir *ir, const kiln_inst *inst) {
    (void)ir;
    return !inst->axes && (kiln_ops[inst->op].flags & KILN_LAZY || inst->op == KILN_OP_LOOP);
}

static bool is_known_at_launch(const kiln_ir *ir, const kiln_inst *inst) {
    (void)ir;
    return inst->op == KILN_OP_CONST || inst->op == KILN_OP_PARAM ||
           kiln_ops[inst->op].flags & KILN_LANEWISE;
}

static bool is_known_and_never_negative(const kiln_ir *ir, const kiln_inst *inst) {
    if (inst->op == KILN_OP_CONST) return (int64_t)inst->imm >= 0;
    if (inst->op == KILN_OP_PARAM) return ir->params[inst->imm].multiple_of > 1;
    return inst->op == KILN_OP_ADD || inst->op == KILN_OP_MUL || inst->op == KILN_OP_CAST;
}

bool kiln_gpu_is_known_ahead(const kiln_ir *ir, kiln_ref expression) {
    return all_subexpressions(ir, expression, is_lazy_or_counter);
}

/* An i64 known at launch that is congruent to `value` modulo `granule`, or 0. */
static kiln_ref congruent(kiln_ir *ir, kiln_ref value, int granule, int depth) {
    kiln_inst inst = ir->insts[value];
    if (is_multiple(ir, value, granule)) return number(ir, 0);
    if (inst.type != KILN_I32 && inst.type != KILN_I64) return 0;
    if (all_subexpressions(ir, value, is_known_at_launch)) return wide(ir, value);
    if (depth == 0) return 0;
    if (inst.op == KILN_OP_CAST) return congruent(ir, inst.args[0], granule, depth - 1);
    if (inst.op != KILN_OP_ADD && inst.op != KILN_OP_SUB) return 0;
    kiln_ref a = congruent(ir, inst.args[0], granule, depth - 1);
    kiln_ref b = congruent(ir, inst.args[1], granule, depth - 1);
    return a && b ? kiln_ir_binary(ir, inst.op, a, b) : 0;
}

/* A bound, without the clamps that make no difference to an axis of this size. */
static kiln_ref unclamped(const kiln_ir *ir, kiln_ref bound, int64_t size) {
    for (;;) {
        const kiln_inst *inst = &ir->insts[bound], *clamp = &ir->insts[inst->args[1]];
        bool idle = inst->op == KILN_OP_CAST && kiln_ir_type(ir, inst->args[0]) == KILN_I64;
        if (inst->op == KILN_OP_MIN || inst->op == KILN_OP_MAX)
            idle =
                clamp->op == KILN_OP_CONST &&
                (inst->op == KILN_OP_MIN ? (int64_t)clamp->imm >= size : (int64_t)clamp->imm <= 0);
        if (!idle) return bound;
        bound = inst->args[0];
    }
}

/* One axis of a tile. Its live lanes are those below `limit`, an i64, or all if that is 0. */
typedef struct side {
    kiln_ref axis, limit;
    int64_t size;
} side;

static void tighten(kiln_ir *ir, side *of, kiln_ref limit) {
    of->limit = of->limit ? kiln_ir_binary(ir, KILN_OP_MIN, of->limit, limit) : limit;
}

static side side_of(kiln_ir *ir, int axis) {
    kiln_inst inst = ir->insts[ir->axes[axis]];
    side found = {.axis = ir->axes[axis], .size = (int64_t)inst.imm};
    if (inst.args[0]) tighten(ir, &found, wide(ir, unclamped(ir, inst.args[0], found.size)));
    return found;
}

static kiln_ref at_first_lane(kiln_ir *ir, kiln_ref value, const side *of) {
    return of->axis ? kiln_substitute(ir, value, of->axis, kiln_ir_int(ir, KILN_I32, 0)) : value;
}

/* Absorbs a condition into the side's limit, if it is just an upper bound on its lanes. */
static bool take_condition(kiln_ir *ir, side *of, kiln_ref condition, kiln_ref index) {
    kiln_ref limit = of->axis ? kiln_lane_limit(ir, condition, of->axis, index) : 0;
    if (limit) tighten(ir, of, limit);
    return limit;
}

static bool take_mask(kiln_ir *ir, side *columns, side *rows, kiln_ref mask, kiln_ref index) {
    kiln_ref conditions[MOST_CONJUNCTS];
    int count = kiln_conjuncts(ir, mask, conditions, MOST_CONJUNCTS);
    for (int i = 0; i < count; i++) {
        if (!kiln_ir_axes(ir, conditions[i]))
            tighten(ir, rows,
                    kiln_ir_select(ir, conditions[i], number(ir, rows->size), number(ir, 0)));
        else if (!take_condition(ir, columns, conditions[i], index) &&
                 !take_condition(ir, rows, conditions[i], index))
            return false;
    }
    return true;
}

/* How many lanes are live, less `slack`: from `least` up to the size. */
static kiln_ref live_lanes(kiln_ir *ir, const side *of, kiln_ref slack, int64_t least) {
    if (!of->limit) return number(ir, of->size);
    /* The slack is the limit's remainder, so this rounds down and cannot overflow. */
    return kiln_ir_clamp(ir, kiln_ir_binary(ir, KILN_OP_SUB, of->limit, slack), least, of->size);
}

static kiln_ref bit_field(kiln_ir *ir, kiln_ref value, int first, int count) {
    kiln_ref shifted = kiln_ir_binary(ir, KILN_OP_SHR, value, number(ir, first));
    return kiln_ir_binary(ir, KILN_OP_AND, shifted, number(ir, ((int64_t)1 << count) - 1));
}

static void slide(kiln_ir *ir, kiln_gpu_window *window, const side *columns, const side *rows,
                  kiln_ref first, kiln_ref slack, int granule) {
    kiln_ref width = live_lanes(ir, columns, slack, -granule);
    kiln_ref height = live_lanes(ir, rows, number(ir, 0), 0);
    kiln_ref *to = window->coordinates;
    to[0] = kiln_ir_binary(ir, KILN_OP_SUB, number(ir, columns->size), width);
    to[1] = kiln_ir_binary(ir, KILN_OP_SUB, number(ir, rows->size), height);
    kiln_ref skipped = kiln_ir_binary(
        ir, KILN_OP_ADD, kiln_ir_binary(ir, KILN_OP_MUL, to[1], window->strides[1]), to[0]);
    kiln_ref origin = kiln_ir_binary(ir, KILN_OP_SUB, first, skipped);
    int granule_bits = __builtin_ctz((unsigned)granule);
    to[2] = bit_field(ir, origin, granule_bits, SLIDE_BITS);
    to[3] = bit_field(ir, origin, granule_bits + SLIDE_BITS, SLIDE_BITS);
    for (int i = 0; i < KILN_WINDOW_RANK; i++) to[i] = kiln_ir_cast(ir, KILN_I32, to[i]);
}

static kiln_tensor_map map_of(const gpu_shared_tile *tile) {
    int box_rows = tile->rank > 1 ? tile->extents[1] : 1;
    if (box_rows > MOST_BOX_SIZE) box_rows = (int)kiln_gcd(box_rows, MOST_BOX_SIZE);
    int width = tile->swizzle ? tile->swizzle / gpu_bytes(tile->type) : tile->extents[0];
    return (kiln_tensor_map){.dtype = tile->type,
                             .rank = KILN_WINDOW_RANK,
                             .box = {(uint32_t)width, (uint32_t)box_rows, 1, 1},
                             .swizzle_bytes = (int16_t)tile->swizzle,
                             .rounds_to_tf32 = tile->rounds_to_tf32};
}

static bool is_plain_access(const kiln_ir *ir, const kiln_inst *inst) {
    bool fills_with_zero = inst->op == KILN_OP_LOAD && is_number(ir, inst->args[3], 0);
    return (fills_with_zero || inst->op == KILN_OP_STORE) &&
           ir->params[ir->insts[inst->args[0]].imm].multiple_of >= GRANULE_BYTES;
}

static bool find_matrix(kiln_ir *ir, const kiln_inst *access, const gpu_shared_tile *tile,
                        side columns, kiln_gpu_window *window) {
    int granule = GRANULE_BYTES / gpu_bytes(access->type);
    side rows = tile->rank > 1 ? side_of(ir, tile->axes[1]) : (side){.size = 1};
    kiln_ref index = access->args[1];
    kiln_ref pitch = rows.axis ? kiln_stride_along(ir, index, rows.axis) : number(ir, granule);
    if (!pitch || !all_subexpressions(ir, pitch, is_known_and_never_negative) ||
        !is_multiple(ir, pitch, granule) || !take_mask(ir, &columns, &rows, access->args[2], index))
        return false;

    kiln_ref first = wide(ir, at_first_lane(ir, at_first_lane(ir, index, &columns), &rows));
    /* The window is wider than the tile by this much, since it slides by whole granules. */
    kiln_ref slack = columns.limit ? congruent(ir, columns.limit, granule, 8) : number(ir, 0);
    if (!slack || !is_multiple(ir, first, granule)) return false;
    slack = kiln_ir_binary(ir, KILN_OP_AND, slack, number(ir, granule - 1));
    if (access->op == KILN_OP_STORE && ir->hints[KILN_HINT_PADDED_ROWS] &&
        !is_number(ir, slack, 0)) {
        kiln_ref missing = kiln_ir_binary(ir, KILN_OP_AND, kiln_ir_unary(ir, KILN_OP_NEG, slack),
                                          number(ir, granule - 1));
        columns.limit = kiln_ir_binary(ir, KILN_OP_ADD, columns.limit, missing);
        slack = number(ir, 0);
    }
    /* A padded tile would reach into the slack, and TMA stores only whole granules. */
    if (!is_number(ir, slack, 0) &&
        (tile->extents[0] > columns.size || access->op == KILN_OP_STORE))
        return false;

    window->sizes[0] = kiln_ir_binary(ir, KILN_OP_ADD, slack, number(ir, columns.size));
    window->sizes[1] = number(ir, rows.size);
    window->sizes[2] = window->sizes[3] = number(ir, 1 << SLIDE_BITS);
    window->strides[1] = wide(ir, pitch);
    window->strides[2] = number(ir, granule);
    window->strides[3] = number(ir, (int64_t)granule << SLIDE_BITS);
    slide(ir, window, &columns, &rows, first, slack, granule);
    return true;
}

bool kiln_gpu_find_window(kiln_ir *ir, kiln_ref access, const gpu_shared_tile *tile,
                          kiln_gpu_window *window) {
    kiln_inst inst = ir->insts[access];
    bool is_vector = tile->rank == 1 && tile->extents[0] <= MOST_BOX_SIZE;
    if (!(tile->swizzle || is_vector) || !is_plain_access(ir, &inst) || inst.type != tile->type)
        return false;
    side columns = side_of(ir, tile->axes[0]);
    if (columns.size * gpu_bytes(inst.type) % GRANULE_BYTES ||
        !is_number(ir, kiln_stride_along(ir, inst.args[1], columns.axis), 1))
        return false;
    *window =
        (kiln_gpu_window){.buffer = inst.args[0], .strides = {number(ir, 1)}, .map = map_of(tile)};
    if (!find_matrix(ir, &inst, tile, columns, window) &&
        (inst.op != KILN_OP_LOAD || is_vector ||
         !kiln_gpu_find_image(ir, access, tile,
                              (kiln_ref[]){columns.limit, side_of(ir, tile->axes[1]).limit},
                              window)))
        return false;
    bool is_known = kiln_gpu_is_known_ahead(ir, window->taps[0]) &&
                    kiln_gpu_is_known_ahead(ir, window->taps[1]);
    for (int i = 0; i < KILN_WINDOW_RANK; i++)
        is_known &= kiln_gpu_is_known_ahead(ir, window->coordinates[i]) &&
                    all_subexpressions(ir, window->sizes[i], is_known_at_launch);
    return is_known && ir->status == KILN_OK;
}

kiln_status kiln_gpu_map_window(const kiln_ir *ir, const kiln_gpu_window *window,
                                const uint64_t *words, kiln_tensor_map *map) {
    *map = window->map;
    uint64_t param = ir->insts[window->buffer].imm, size = kiln_dtype_size(map->dtype);
    for (int i = 0; i < KILN_WINDOW_RANK; i++) {
        uint64_t stride = kiln_ir_evaluate(ir, window->strides[i], words);
        if (stride >= ((uint64_t)1 << STRIDE_BITS) / size)
            return kiln_fail(KILN_E_LIMIT,
                             "%s: the rows of %s are %" PRIu64 " elements apart, too far for TMA",
                             ir->name, ir->params[param].name, stride);
        map->stride_bytes[i] = stride * size;
        map->sizes[i] = kiln_ir_evaluate(ir, window->sizes[i], words);
    }
    /* An empty buffer has no address, and no lane of it is live, so any other will do. */
    map->address = words[param];
    for (int i = 0; i < ir->param_count && !map->address; i++)
        if (ir->params[i].is_buffer) map->address = words[i] / GRANULE_BYTES * GRANULE_BYTES;
    return KILN_OK;
}
