/* Chooses each dot's matrix unit, and how each operand reaches it. */
#include "codegen/gpu/producer.h"

#include <kiln/linalg.h>

#include "passes/address.h"
#include "passes/rewriter.h"

enum { STEP_BYTES = 32, SMALLEST_BLOCK = 16, LARGE_BLOCK = 64 };

static bool is_packed(const gpu_lowering *g, const gpu_operand *operand) {
    enum { FEWEST_LANES = 4 };
    kiln_ref_set parts;
    kiln_find_subexpressions(g->ir, operand->value, &parts);
    for (kiln_ref i = 1; i < operand->value; i++) {
        const kiln_inst *inst = &g->ir->insts[i];
        if (kiln_ref_set_has(&parts, i) && inst->op == KILN_OP_LOAD && inst->type == KILN_U32 &&
            inst->axes == (gpu_bit(operand->outer) | gpu_bit(operand->k_axis)) &&
            kiln_facts_along(g->ir, inst->args[1], g->ir->axes[operand->k_axis]).constant >=
                FEWEST_LANES)
            return true;
    }
    return false;
}

static void describe_operands(const gpu_lowering *g, const kiln_inst *inst, gpu_dot *dot) {
    const kiln_ir *ir = g->ir;
    kiln_axis_set axes = kiln_ir_axes(ir, dot->var);
    kiln_axis_set rows = axes & kiln_ir_axes(ir, inst->args[1]);
    if (!rows) rows = axes & ~kiln_ir_axes(ir, inst->args[2]);
    int row = gpu_first_axis(rows), inner = gpu_first_axis(kiln_ir_axes(ir, inst->args[3]));
    dot->operands[GPU_ROWS] = (gpu_operand){inst->args[1], row, inner};
    dot->operands[GPU_COLUMNS] =
        (gpu_operand){inst->args[2], gpu_first_axis(axes ^ gpu_bit(row)), inner};
    for (int side = 0; side < 2; side++)
        dot->operands[side].is_packed = is_packed(g, &dot->operands[side]);
}

/* The dims of a loader's layout. */
enum { OUTER, INNER, NEITHER };

static void lay_out_loader(gpu_lowering *g, gpu_operand *operand, int outer_extent,
                           int inner_extent, const int *runs) {
    operand->layout =
        (kiln_layout){2, {{operand->outer, outer_extent}, {operand->k_axis, inner_extent}}};
    /* A thread decodes whole words, and as many as share a scale if it has that many. */
    int64_t own = kiln_power_of_two_above(outer_extent * inner_extent / g->threads);
    int words[] = {1, (int)kiln_least(kiln_clamp(own, 8, 32), inner_extent & -inner_extent)};
    kiln_gpu_distribute(g, &operand->layout, 0, operand->value, operand->is_packed ? words : runs);
}

/* The dim along which the loader's accesses are vectors. Failing that, if `or_lanes`, the one along
 * which neighbouring threads lie. */
static int leading_side(const gpu_operand *operand, bool or_lanes) {
    const kiln_dim_layout *dims = operand->layout.dims;
    for (int side = INNER; side >= OUTER; side--)
        if (kiln_dim_thread_span(&dims[side]) && kiln_dim_run(&dims[side]) > 1) return side;
    for (int side = INNER; side >= OUTER; side--)
        if (or_lanes && dims[side].strides[0]) return side;
    return NEITHER;
}

/* Whether TMA can load it with `near` contiguous. Unlike vector loads, it needs no aligned
 * bound. */
static bool suits_tma(gpu_lowering *g, const gpu_dot *dot, kiln_ref value, int near, int far) {
    gpu_shared_tile tile = {dot->type, 2, {near, far}, {gpu_size(g, near), gpu_size(g, far)}};
    kiln_gpu_swizzle_tile(&tile);
    return dot->unit == &kiln_gpu_unit_wgmma &&
           kiln_gpu_find_window(g->ir, value, &tile, &(kiln_gpu_window){0});
}

/* With this many accumulators, a thread has no registers to spare for vectors along K. */
static bool has_large_blocks(const gpu_lowering *g, const gpu_dot *dot) {
    return (int64_t)gpu_size(g, dot->operands[GPU_ROWS].outer) *
               gpu_size(g, dot->operands[GPU_COLUMNS].outer) >=
           (int64_t)LARGE_BLOCK * g->threads;
}

/* Chooses the contiguous axis in shared memory: the same as in global memory, if the loads are
 * vectors. Otherwise a warp loads single halves along one axis, and each thread stores them as
 * vectors along the other. */
static void orient(gpu_lowering *g, const gpu_dot *dot, gpu_operand *operand) {
    lay_out_loader(g, operand, gpu_size(g, operand->outer), gpu_size(g, operand->k_axis), NULL);
    int near = leading_side(operand, false);
    if (near == NEITHER && g->ir->insts[operand->value].op == KILN_OP_LOAD) {
        const int axes[] = {[OUTER] = operand->outer, [INNER] = operand->k_axis};
        for (int side = OUTER; side <= INNER; side++)
            if (kiln_gpu_vector_lanes(g, operand->value, axes[side]) > 1 ||
                suits_tma(g, dot, operand->value, axes[side], axes[!side]))
                near = side;
    }
    if (dot->unit == &kiln_gpu_unit_fma)
        near = near == INNER && !has_large_blocks(g, dot) ? INNER : OUTER;
    else if (!kiln_dtype_is_half(dot->type) && dot->type != KILN_F64)
        near = INNER;
    else if (near == NEITHER)
        near = leading_side(operand, true) == INNER ? OUTER : INNER;
    operand->tile.axes[0] = near == OUTER ? operand->outer : operand->k_axis;
    operand->tile.axes[1] = near == OUTER ? operand->k_axis : operand->outer;
}

static const gpu_unit *best_unit(const gpu_lowering *g, const gpu_dot *dot) {
    if (kiln_gpu_unit_wgmma.accepts(g, dot)) return &kiln_gpu_unit_wgmma;
    if (kiln_gpu_unit_cooperative.accepts(g, dot)) return &kiln_gpu_unit_cooperative;
    if (kiln_gpu_unit_mma_f64.accepts(g, dot)) return &kiln_gpu_unit_mma_f64;
    return kiln_gpu_unit_mma.accepts(g, dot) ? &kiln_gpu_unit_mma : &kiln_gpu_unit_fma;
}

/* If the dots into one variable want different units, all use FMA, which suits any layout. */
static void choose_unit(gpu_lowering *g, kiln_ref ref) {
    gpu_dot *dot = g->notes[ref].dot;
    bool agree = true;
    for (kiln_ref i = dot->var; i < g->count; i++) {
        const gpu_dot *other = g->notes[i].dot;
        if (other && other->var == dot->var)
            agree &= best_unit(g, other) == best_unit(g, dot) &&
                     other->operands[GPU_ROWS].outer == dot->operands[GPU_ROWS].outer;
    }
    dot->unit = agree ? best_unit(g, dot) : &kiln_gpu_unit_fma;
}

/* Each warp has 16 rows of its own, so no weight is decoded twice. */
static bool can_decode_fragments(const gpu_lowering *g, const gpu_dot *dot) {
    const gpu_operand *rows = &dot->operands[GPU_ROWS];
    return rows->is_packed && dot->unit == &kiln_gpu_unit_wgmma && kiln_dtype_is_half(dot->type) &&
           !dot->whole_rows && gpu_size(g, rows->k_axis) % (2 * SMALLEST_BLOCK) == 0 &&
           gpu_size(g, rows->outer) == g->threads / KILN_GPU_WARP * SMALLEST_BLOCK;
}

static void lay_out_accumulator(gpu_lowering *g, gpu_dot *dot) {
    gpu_note *note = &g->notes[dot->var];
    if (!note->layout) {
        kiln_layout *layout = kiln_gpu_allocate(g, 1, sizeof *layout);
        if (!layout) return;
        int least = dot->unit == &kiln_gpu_unit_fma ? 1 : SMALLEST_BLOCK;
        for (layout->rank = 0; layout->rank < 2; layout->rank++) {
            int axis = dot->operands[layout->rank].outer;
            layout->dims[layout->rank] = (kiln_dim_layout){
                axis, (int)kiln_power_of_two_above(kiln_most(gpu_size(g, axis), least))};
        }
        dot->unit->distribute(g, dot, layout);
        for (int side = 0; side < 2; side++)
            if (!g->preferred[layout->dims[side].axis].extent)
                g->preferred[layout->dims[side].axis] = layout->dims[side];
        note->layout = layout;
    }
    dot->layout = note->layout;
    if (dot->layout->dims[GPU_ROWS].axis == dot->operands[GPU_ROWS].outer) return;
    gpu_operand rows = dot->operands[GPU_COLUMNS];
    dot->operands[GPU_COLUMNS] = dot->operands[GPU_ROWS];
    dot->operands[GPU_ROWS] = rows;
}

/* Whether a wgmma is the first to touch a variable that starts at zero, in the same block. */
static bool finds_zero(const gpu_lowering *g, const gpu_dot *dot) {
    const kiln_inst *insts = g->ir->insts, *initial = &insts[insts[dot->var].args[0]];
    for (kiln_ref i = dot->var; i < dot->statement; i++)
        if (insts[i].op >= KILN_OP_LOOP) return false;
    return dot->unit == &kiln_gpu_unit_wgmma && !kiln_dtype_is_float8(dot->type) &&
           initial->op == KILN_OP_CONST && !initial->imm &&
           g->lifetimes[dot->var].first_use == dot->statement;
}

void kiln_gpu_plan_accumulators(gpu_lowering *g) {
    int users = 0; /* dots and reductions */
    for (kiln_ref i = 1; i < g->count; i++)
        users += g->ir->insts[i].op == KILN_OP_DOT || g->ir->insts[i].op == KILN_OP_REDUCE;
    for (kiln_ref i = 1; i < g->count; i++) {
        const kiln_inst *inst = &g->ir->insts[i];
        if (inst->op != KILN_OP_DOT) continue;
        gpu_dot *dot = g->notes[i].dot = kiln_gpu_allocate(g, 1, sizeof *dot);
        if (!dot) return;
        *dot = (gpu_dot){i, inst->args[0], kiln_ir_type(g->ir, inst->args[1]),
                         inst->imm == KILN_PRECISION_TF32, users > 1};
        describe_operands(g, inst, dot);
        /* Only wgmma takes float8, but float16 holds every value of it. */
        if (kiln_dtype_is_float8(dot->type) && !kiln_gpu_unit_wgmma.accepts(g, dot))
            dot->type = KILN_F16;
    }
    for (kiln_ref i = 1; i < g->count && g->status == KILN_OK; i++) {
        gpu_dot *dot = g->notes[i].dot;
        if (!dot) continue;
        choose_unit(g, i);
        dot->overwrites = finds_zero(g, dot);
        g->uses_hopper |= dot->unit == &kiln_gpu_unit_wgmma;
        g->uses_matrices |= g->notes[dot->var].has_matrices =
            dot->unit == &kiln_gpu_unit_cooperative;
        dot->decodes = can_decode_fragments(g, dot);
        for (int side = 0; side < 2; side++) orient(g, dot, &dot->operands[side]);
        lay_out_accumulator(g, dot);
    }
}

static int copy_lanes(gpu_lowering *g, const gpu_operand *operand) {
    const kiln_inst *inst = &g->ir->insts[operand->value], *fill = &g->ir->insts[inst->args[3]];
    if (!(g->target->matrix_units & KILN_MATRIX_MMA) || inst->op != KILN_OP_LOAD ||
        inst->type != operand->tile.type || operand->tile.rounds_to_tf32 ||
        fill->op != KILN_OP_CONST || fill->imm || !(inst->axes & gpu_bit(operand->k_axis)))
        return 0;
    int near = operand->tile.axes[0];
    int lanes = (int)kiln_least(kiln_gpu_vector_lanes(g, operand->value, near),
                                kiln_dim_run(kiln_layout_find(&operand->layout, near)));
    return lanes * gpu_bytes(inst->type) >= 4 ? lanes : 0;
}

static void shape_tile(gpu_lowering *g, const gpu_dot *dot, int side, gpu_operand *operand) {
    gpu_shared_tile *tile = &operand->tile;
    bool is_plain = dot->unit == &kiln_gpu_unit_fma, is_wgmma = dot->unit == &kiln_gpu_unit_wgmma;
    tile->type = is_plain ? kiln_ir_type(g->ir, dot->var) : dot->type;
    tile->rank = 2;
    int size = gpu_bytes(tile->type), k_size = gpu_size(g, operand->k_axis);
    if (g->k_slice) k_size = (int)kiln_least(k_size, g->k_slice);
    int outer = dot->layout->dims[side].extent;
    int inner =
        (int)(is_plain ? kiln_round_up(k_size, GPU_VECTOR_BYTES / size)
              : is_wgmma
                  ? kiln_round_up(k_size, STEP_BYTES / size)
                  : kiln_power_of_two_above(kiln_most(k_size, kiln_most(STEP_BYTES / size, 8))));
    tile->extents[!gpu_is_mn_major(operand)] = outer;
    tile->extents[gpu_is_mn_major(operand)] = inner;
    if (is_wgmma || dot->unit == &kiln_gpu_unit_mma) kiln_gpu_swizzle_tile(tile);
    tile->rounds_to_tf32 = is_wgmma && tile->type == KILN_F32;
    lay_out_loader(g, operand, outer, inner, NULL);
    int near = gpu_is_mn_major(operand) ? OUTER : INNER, runs[2] = {1, 1};
    int vector_side = leading_side(operand, false);
    /* Padding avoids bank conflicts down a column. If only whole rows are accessed, it just
     * misaligns them. */
    const int *strides = operand->layout.dims[OUTER].strides;
    bool by_rows = is_plain && vector_side == OUTER && strides[0] && strides[1] && strides[2];
    int padding = dot->unit == &kiln_gpu_unit_mma_f64 ? 2 * GPU_VECTOR_BYTES : GPU_VECTOR_BYTES;
    kiln_gpu_measure_tile(tile, by_rows ? 0 : padding);
    bool transposes = leading_side(operand, !is_plain) == !near;
    if (transposes && !is_plain) {
        runs[!near] = vector_side == NEITHER ? 1 : kiln_dim_run(&operand->layout.dims[!near]);
        runs[near] = GPU_VECTOR_BYTES / size;
        lay_out_loader(g, operand, outer, inner, runs);
    }
    operand->copy_lanes = transposes ? 0 : copy_lanes(g, operand);
    if (kiln_layout_slots(&operand->layout) > GPU_MOST_SLOTS)
        g->status =
            kiln_fail(KILN_E_LIMIT,
                      "kernel %s: an operand of %d by %d needs more than the %d registers that "
                      "each of %d threads can have",
                      g->ir->name, outer, inner, GPU_MOST_SLOTS, g->threads);
}

/* The last statement that an operand's value or its bounds depend on. */
static kiln_ref ready_after(const gpu_lowering *g, const gpu_operand *operand) {
    int64_t latest = g->lifetimes[operand->value].ready_after;
    latest = kiln_most(latest, g->lifetimes[g->ir->axes[operand->outer]].ready_after);
    return (kiln_ref)kiln_most(latest, g->lifetimes[g->ir->axes[operand->k_axis]].ready_after);
}

static bool uses_accumulator(const gpu_lowering *g, const gpu_operand *operand) {
    kiln_ref_set parts;
    kiln_find_subexpressions(g->ir, operand->value, &parts);
    for (kiln_ref i = 1; i <= operand->value; i++) {
        const kiln_inst *inst = &g->ir->insts[i];
        if (kiln_ref_set_has(&parts, i) && inst->op == KILN_OP_READ &&
            kiln_dtype_is_float(inst->type) && __builtin_popcountll(inst->axes) == 2)
            return true;
    }
    return false;
}

/* wgmma transposes only half types. For another, TMA brings the rows as they lie, and threads pick
 * their fragments from that. */
static bool transposes_in_registers(gpu_lowering *g, const gpu_dot *dot) {
    const gpu_operand *rows = &dot->operands[GPU_ROWS], *columns = &dot->operands[GPU_COLUMNS];
    return !kiln_dtype_is_half(dot->type) &&
           suits_tma(g, dot, rows->value, rows->outer, rows->k_axis) &&
           suits_tma(g, dot, columns->value, columns->k_axis, columns->outer);
}

static void mark_weights(gpu_lowering *g, kiln_ref operand) {
    kiln_ref_set parts;
    kiln_find_subexpressions(g->ir, operand, &parts);
    for (kiln_ref i = 1; i <= operand; i++)
        g->notes[i].makes_weights |= kiln_ref_set_has(&parts, i);
}

static bool takes_fragments(const gpu_lowering *g, const gpu_dot *dot) {
    return dot->unit == &kiln_gpu_unit_cooperative && g->target->has_known_fragments && !g->k_slice;
}

/* Vulkan has too little shared memory for attention's queries beside its keys and values. */
static bool holds_rows(const gpu_lowering *g, const gpu_dot *dot, const gpu_pipeline *pipeline) {
    enum { MOST_ELEMENTS = 128 };
    const gpu_operand *rows = &dot->operands[GPU_ROWS];
    return takes_fragments(g, dot) && ready_after(g, rows) < pipeline->loop &&
           ready_after(g, &dot->operands[GPU_COLUMNS]) == pipeline->loop &&
           pipeline->operand_count &&
           kiln_dim_slots(&dot->layout->dims[GPU_ROWS]) * gpu_tile_k(rows) / 4 <= MOST_ELEMENTS;
}

static void route(gpu_lowering *g, gpu_dot *dot, gpu_pipeline *pipeline) {
    for (int side = 0; side < 2; side++) {
        gpu_operand *operand = &dot->operands[side];
        shape_tile(g, dot, side, operand);
        operand->route = GPU_ROUTE_AT_DOT;
        kiln_ref latest = ready_after(g, operand);
        if (side == GPU_ROWS && (operand->tile.swizzle || takes_fragments(g, dot)) &&
            kiln_dtype_is_half(dot->type) && uses_accumulator(g, operand)) {
            operand->route = GPU_ROUTE_REGISTERS;
            mark_weights(g, operand->value);
        } else if (side == GPU_ROWS && pipeline && transposes_in_registers(g, dot)) {
            operand->route = GPU_ROUTE_REGISTERS;
        } else if (side == GPU_ROWS && dot->decodes) {
            operand->route = GPU_ROUTE_REGISTERS;
        } else if (side == GPU_ROWS && pipeline && holds_rows(g, dot, pipeline)) {
            operand->route = GPU_ROUTE_HELD;
            dot->holder = pipeline;
        } else if (pipeline && latest <= pipeline->loop &&
                   pipeline->operand_count < (int)KILN_LENGTH(pipeline->operands)) {
            operand->route = latest < pipeline->loop ? GPU_ROUTE_ONCE : GPU_ROUTE_STREAMED;
            pipeline->operands[pipeline->operand_count++] = operand;
        }
    }
    if (!pipeline) return;
    if (!pipeline->dot_count++) pipeline->first_dot = dot;
    pipeline->last_dot = dot;
}

/* Whether the loop is nothing but a wgmma, so that a step need not wait for it. */
static bool can_stay_in_flight(const gpu_lowering *g, const gpu_pipeline *pipeline) {
    const gpu_dot *dot = pipeline->first_dot;
    for (kiln_ref i = pipeline->loop + 1; i < pipeline->end; i++)
        if (kiln_is_statement(&g->ir->insts[i]) && i != dot->statement) return false;
    return dot->unit == &kiln_gpu_unit_wgmma && !kiln_dtype_is_float8(dot->type) &&
           dot->operands[0].route == GPU_ROUTE_STREAMED &&
           (dot->operands[1].route == GPU_ROUTE_STREAMED || dot->decodes);
}

static bool returns_within(const kiln_ir *ir, kiln_ref first, kiln_ref end) {
    while (first < end && ir->insts[first].op != KILN_OP_RETURN) first++;
    return first < end;
}

static gpu_pipeline *new_pipeline(gpu_lowering *g, kiln_ref loop, kiln_ref end) {
    const kiln_inst *inst = &g->ir->insts[loop];
    if (inst->op != KILN_OP_LOOP || !inst->args[0] || kiln_loop_has_jumps(g->ir, loop) ||
        returns_within(g->ir, loop, end))
        return NULL;
    gpu_pipeline *pipeline = kiln_gpu_allocate(g, 1, sizeof *pipeline);
    if (pipeline) *pipeline = (gpu_pipeline){loop, end};
    return pipeline;
}

static void route_block(gpu_lowering *g, kiln_ref first, kiln_ref end, gpu_pipeline *around) {
    for (kiln_ref i = first; i < end; i++) {
        if (g->notes[i].dot) route(g, g->notes[i].dot, around);
        if (g->ir->insts[i].op != KILN_OP_LOOP && g->ir->insts[i].op != KILN_OP_IF) continue;
        kiln_ref block_end = kiln_ir_block_end(g->ir, i);
        gpu_pipeline *pipeline = g->k_slice ? NULL : new_pipeline(g, i, block_end);
        g->notes[i].pipeline = NULL;
        route_block(g, i + 1, block_end, pipeline);
        if (pipeline && pipeline->operand_count) {
            g->notes[i].pipeline = pipeline;
            pipeline->first_dot->stays_in_flight = can_stay_in_flight(g, pipeline);
            if (first == 1 && !g->producer && !returns_within(g->ir, 1, i))
                kiln_gpu_plan_producer(g, pipeline);
        }
        i = block_end;
    }
}

void kiln_gpu_plan_operands(gpu_lowering *g) { route_block(g, 1, g->count, NULL); }
