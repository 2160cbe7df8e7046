/* Layouts. Each axis has one spread wherever it can, so tiles that share axes meet in the same
 * threads, and broadcasting moves nothing. Accumulators choose first, then the largest tiles. */
#include "codegen/gpu/dot.h"

#include "passes/address.h"

#include <stdlib.h>

enum { MOST_WEIGHED = 24, LINE_BYTES = 128, MOST_RUN = 16 };

static int64_t lanes_of(const gpu_lowering *g, kiln_axis_set axes) {
    int64_t lanes = 1;
    for (; axes; axes &= axes - 1)
        lanes = kiln_least(lanes * gpu_size(g, gpu_first_axis(axes)), INT32_MAX);
    return lanes;
}

typedef struct access_list {
    kiln_ref refs[MOST_WEIGHED];
    int count;
} access_list;

static access_list find_accesses(const gpu_lowering *g, const kiln_layout *layout,
                                 kiln_ref formula) {
    kiln_axis_set axes = 0;
    for (int i = 0; i < layout->rank; i++) axes |= gpu_bit(layout->spreads[i].axis);
    kiln_ref_set parts;
    if (formula) kiln_find_parts(g->ir, formula, &parts);
    access_list list = {0};
    for (kiln_ref i = formula ? formula + 1 : g->count; i-- > 1 && list.count < MOST_WEIGHED;) {
        const kiln_inst *inst = &g->ir->insts[i];
        bool is_access =
            inst->op == KILN_OP_LOAD || (inst->op >= KILN_OP_FETCH && inst->op <= KILN_OP_CAS);
        if (is_access && inst->axes && !(inst->axes & ~axes) &&
            (!formula || kiln_ref_set_has(&parts, i)))
            list.refs[list.count++] = i;
    }
    return list;
}

/* How many more cache lines a warp touches if its threads differ by `weight` along the axis. */
static double scatter(const gpu_lowering *g, const access_list *list, int axis, int weight) {
    double cost = 0;
    for (int i = 0; i < list->count; i++) {
        const kiln_inst *inst = &g->ir->insts[list->refs[i]];
        int64_t step = kiln_sample_index(g->ir, inst->args[1], axis, weight) -
                       kiln_sample_index(g->ir, inst->args[1], axis, 0);
        int64_t bytes = llabs(kiln_clamp(step, -LINE_BYTES, LINE_BYTES)) * gpu_bytes(inst->type);
        cost += (double)(kiln_least(bytes, LINE_BYTES) * lanes_of(g, inst->axes));
    }
    return cost;
}

/* In the same measure, what it costs for warps to differ along an axis that is folded: they must
 * then exchange their parts, which is dearer than storing them. */
static double exchanging(const gpu_lowering *g, int axis) {
    double cost = 0;
    for (kiln_ref i = 1; i < g->count; i++) {
        const kiln_inst *inst = &g->ir->insts[i];
        if (inst->op == KILN_OP_REDUCE && kiln_ir_axes(g->ir, inst->args[2]) == gpu_bit(axis))
            cost += 4.0 * LINE_BYTES * (double)lanes_of(g, kiln_ir_axes(g->ir, inst->args[0]));
    }
    return cost;
}

/* The widest vector of the largest accesses along the axis, and of the widest elements. */
static int wanted_run(gpu_lowering *g, const access_list *list, int axis) {
    int64_t largest = 0;
    for (int i = 0; i < list->count; i++)
        largest = kiln_most(largest, lanes_of(g, kiln_ir_axes(g->ir, list->refs[i])));
    int run = 1, limit = MOST_RUN;
    for (int i = 0; i < list->count; i++) {
        const kiln_inst *inst = &g->ir->insts[list->refs[i]];
        if (lanes_of(g, inst->axes) < largest || !(inst->axes & gpu_bit(axis))) continue;
        int lanes = kiln_gpu_vector_lanes(g, list->refs[i], axis);
        run = (int)kiln_most(run, lanes);
        if (lanes > 1) limit = (int)kiln_least(limit, 2 * GPU_VECTOR_BYTES / gpu_bytes(inst->type));
    }
    return (int)kiln_least(run, limit);
}

void kiln_gpu_deal(gpu_lowering *g, kiln_layout *layout, int first, kiln_ref formula,
                   const int *runs) {
    access_list list = find_accesses(g, layout, formula);
    unsigned free_bits = (unsigned)(g->threads - 1) & ~kiln_layout_thread_bits(layout);
    int64_t room = 1; /* lanes for each thread */
    for (int i = first; i < layout->rank; i++)
        room = kiln_least(room * kiln_power_of_two_above(layout->spreads[i].extent), 1 << 30);
    room = kiln_most(room >> __builtin_popcount(free_bits), formula ? MOST_RUN : 1);
    int weights[KILN_GPU_MAX_RANK];
    for (int i = layout->rank; i-- > first;) {
        weights[i] =
            (int)kiln_least(runs ? runs[i] : wanted_run(g, &list, layout->spreads[i].axis), room);
        room /= weights[i];
    }
    for (; free_bits; free_bits &= free_bits - 1) {
        int best = -1, bit = __builtin_ctz(free_bits);
        double least = 0;
        for (int i = first; i < layout->rank; i++) {
            if (weights[i] >= layout->spreads[i].extent) continue;
            double cost = scatter(g, &list, layout->spreads[i].axis, weights[i]);
            if (bit >= KILN_GPU_LANE_BITS) cost += exchanging(g, layout->spreads[i].axis);
            /* Of equals, a warp takes the last axis, and warps differ in the first. */
            if (best >= 0 && (cost > least || (cost == least && bit >= KILN_GPU_LANE_BITS)))
                continue;
            best = i;
            least = cost;
        }
        if (best < 0) return;
        layout->spreads[best].weights[bit] = weights[best];
        weights[best] *= 2;
    }
}

/* Adds the axes that the layout lacks: with their usual spreads, where those fit. */
static void extend(gpu_lowering *g, kiln_layout *layout, kiln_axis_set axes) {
    for (int i = 0; i < layout->rank; i++) axes &= ~gpu_bit(layout->spreads[i].axis);
    for (kiln_axis_set rest = axes; rest; rest &= rest - 1) {
        const kiln_spread *usual = &g->spreads[gpu_first_axis(rest)];
        if (!usual->extent || kiln_spread_thread_bits(usual) & kiln_layout_thread_bits(layout))
            continue;
        layout->spreads[layout->rank++] = *usual;
        axes &= ~gpu_bit(usual->axis);
    }
    int first = layout->rank;
    for (; axes; axes &= axes - 1)
        layout->spreads[layout->rank++] =
            (kiln_spread){gpu_first_axis(axes), gpu_size(g, gpu_first_axis(axes))};
    if (first < layout->rank) kiln_gpu_deal(g, layout, first, 0, NULL);
    for (int i = first; i < layout->rank; i++)
        if (!g->spreads[layout->spreads[i].axis].extent)
            g->spreads[layout->spreads[i].axis] = layout->spreads[i];
}

static bool needs_layout(const kiln_inst *inst) {
    return kiln_ops[inst->op].flags & KILN_STATEMENT && inst->op != KILN_OP_DOT;
}

static void spread_largest_first(gpu_lowering *g) {
    for (;;) {
        kiln_axis_set largest = 0, spread = 0;
        for (int axis = 0; axis < g->ir->axis_count; axis++)
            if (g->spreads[axis].extent) spread |= gpu_bit(axis);
        for (kiln_ref i = 1; i < g->count; i++) {
            const kiln_inst *inst = &g->ir->insts[i];
            if (needs_layout(inst) && inst->axes & ~spread &&
                (!largest || lanes_of(g, inst->axes) > lanes_of(g, largest)))
                largest = inst->axes;
        }
        if (!largest) return;
        extend(g, &(kiln_layout){0}, largest);
    }
}

/* Threads can fold a variable on their own if all that ever changes it is one kind of `reduce`. */
static kiln_ref sole_fold(const gpu_lowering *g, kiln_ref var) {
    const kiln_inst *insts = g->ir->insts;
    kiln_ref fold = 0;
    for (kiln_ref i = var + 1; i <= g->lifetimes[var].last_use; i++) {
        if (insts[i].args[0] != var || insts[i].op == KILN_OP_READ) continue;
        if (insts[i].op != KILN_OP_REDUCE ||
            (fold && (insts[i].imm != insts[fold].imm || insts[i].args[2] != insts[fold].args[2])))
            return 0;
        fold = i;
    }
    return fold;
}

static void lay_out(gpu_lowering *g, kiln_ref ref) {
    const kiln_inst *inst = &g->ir->insts[ref];
    gpu_note *note = &g->notes[ref];
    if (!note->layout) {
        kiln_layout *layout = kiln_gpu_allocate(g, 1, sizeof *layout);
        if (!layout) return;
        if (inst->op >= KILN_OP_READ && inst->op <= KILN_OP_REDUCE)
            *layout = *g->notes[inst->args[0]].layout;
        extend(g, layout, inst->axes);
        note->layout = layout;
    }
    if (inst->op == KILN_OP_VAR) note->fold = sole_fold(g, ref);
    int slots = kiln_layout_slots(note->layout);
    if (slots > GPU_MOST_SLOTS)
        g->status = kiln_fail(KILN_E_LIMIT,
                              "kernel %s: a tile needs %d registers in each of %d threads, but the "
                              "limit is %d",
                              g->ir->name, slots, g->threads, GPU_MOST_SLOTS);
}

static void choose_threads(gpu_lowering *g) {
    enum { GROUP = 128 };
    int64_t largest = 1, sums = 0;
    for (kiln_ref i = 1; i < g->count; i++) {
        const kiln_inst *inst = &g->ir->insts[i];
        if (needs_layout(inst)) largest = kiln_most(largest, lanes_of(g, inst->axes));
        if (inst->op == KILN_OP_DOT) sums += lanes_of(g, kiln_ir_axes(g->ir, inst->args[0]));
        if (needs_layout(inst) && __builtin_popcountll(inst->axes) > KILN_GPU_MAX_RANK)
            g->status = kiln_fail(KILN_E_LIMIT, "kernel %s: on a GPU a tile has at most %d axes",
                                  g->ir->name, KILN_GPU_MAX_RANK);
    }
    int64_t threads =
        sums ? kiln_clamp(sums / 64, GROUP, 2 * GROUP)
             : kiln_most(kiln_least(largest / 4, GROUP), kiln_least(largest / 16, 4 * GROUP));
    if (g->ir->hints[KILN_HINT_WARPS] > 0)
        threads = (int64_t)g->ir->hints[KILN_HINT_WARPS] * KILN_GPU_WARP;
    g->threads = (int)kiln_least(kiln_most(kiln_power_of_two_above(threads), KILN_GPU_WARP),
                                 kiln_target_most_threads(g->target));
    g->has_dot = sums > 0;
}

/* A work group that the user has chosen computes with the largest power of two of its threads. */
static void shape_work_group(gpu_lowering *g) {
    const int32_t *chosen = &g->ir->hints[KILN_HINT_LOCAL_X];
    for (int axis = 0; axis < 3; axis++)
        g->local_size[axis] = chosen[0] ? chosen[axis] : axis ? 1 : g->threads;
    if (chosen[0])
        g->threads =
            (int)kiln_least(kiln_power_of_two_above(chosen[0] * chosen[1] * chosen[2] + 1) / 2,
                            1 << KILN_GPU_THREAD_BITS);
    int size = g->target->warp_size;
    if (g->target->features & KILN_FEATURE_SUBGROUPS && g->local_size[0] % size == 0 &&
        !gpu_has_spare_threads(g) &&
        (!g->target->max_subgroups || g->threads <= size * g->target->max_subgroups))
        g->subgroup_size = size;
}

/* The buffers of which some load takes four aligned elements at once. */
static void choose_images(gpu_lowering *g) {
    enum { MOST_IMAGES = 8, CHANNELS = 4 };
    int count = 0;
    for (kiln_ref i = 1; i < g->count && count < MOST_IMAGES; i++) {
        const kiln_inst *inst = &g->ir->insts[i];
        if (inst->op != KILN_OP_LOAD || !kiln_dtype_is_float(inst->type)) continue;
        gpu_note *buffer = &g->notes[inst->args[0]];
        for (kiln_axis_set axes = inst->axes; axes && !buffer->is_image; axes &= axes - 1)
            count += buffer->is_image =
                kiln_gpu_vector_lanes(g, i, gpu_first_axis(axes)) >= CHANNELS;
    }
    g->has_images = count > 0;
}

void kiln_gpu_plan(gpu_lowering *g) {
    choose_threads(g);
    shape_work_group(g);
    if (g->ir->hints[KILN_HINT_IMAGES]) choose_images(g);
    if (g->status == KILN_OK) kiln_gpu_plan_accumulators(g);
    if (g->status == KILN_OK) spread_largest_first(g);
    for (kiln_ref i = 1; i < g->count && g->status == KILN_OK; i++)
        if (needs_layout(&g->ir->insts[i])) lay_out(g, i);
    if (g->status == KILN_OK) kiln_gpu_plan_operands(g);
}
