/* Chooses layouts. An axis keeps the same layout in every tile where it can, so tiles that share
 * axes are held by the same threads, and a broadcast moves no data. Accumulators choose first, then
 * the largest tiles. */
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

/* A full list keeps the largest. */
static void add_access(const gpu_lowering *g, access_list *list, kiln_ref access) {
    if (list->count < MOST_WEIGHED) {
        list->refs[list->count++] = access;
        return;
    }
    int64_t lanes = lanes_of(g, kiln_ir_axes(g->ir, access));
    for (int i = list->count; i-- > 0;)
        if (lanes_of(g, kiln_ir_axes(g->ir, list->refs[i])) < lanes) {
            list->refs[i] = access;
            return;
        }
}

static access_list find_accesses(const gpu_lowering *g, const kiln_layout *layout,
                                 kiln_ref expression) {
    kiln_axis_set axes = 0;
    for (int i = 0; i < layout->rank; i++) axes |= gpu_bit(layout->dims[i].axis);
    kiln_ref_set parts;
    if (expression) kiln_find_subexpressions(g->ir, expression, &parts);
    access_list list = {0};
    for (kiln_ref i = expression ? expression + 1 : g->count; i-- > 1;) {
        const kiln_inst *inst = &g->ir->insts[i];
        bool is_access =
            inst->op == KILN_OP_LOAD || (inst->op >= KILN_OP_FETCH && inst->op <= KILN_OP_CAS);
        if (is_access && inst->axes && !(inst->axes & ~axes) &&
            (!expression || kiln_ref_set_has(&parts, i)))
            add_access(g, &list, i);
    }
    return list;
}

/* How many more cache lines a warp touches if its threads differ by `weight` along the axis. */
static double coalescing_cost(const gpu_lowering *g, const access_list *list, int axis,
                              int stride) {
    double cost = 0;
    for (int i = 0; i < list->count; i++) {
        const kiln_inst *inst = &g->ir->insts[list->refs[i]];
        int64_t step = kiln_sample_index(g->ir, inst->args[1], axis, stride) -
                       kiln_sample_index(g->ir, inst->args[1], axis, 0);
        int64_t bytes = llabs(kiln_clamp(step, -LINE_BYTES, LINE_BYTES)) * gpu_bytes(inst->type);
        cost += (double)(kiln_least(bytes, LINE_BYTES) * lanes_of(g, inst->axes));
    }
    return cost;
}

/* In the same unit, the cost of splitting a reduction axis among warps: they must then combine
 * their partial results through shared memory. */
static double cross_warp_cost(const gpu_lowering *g, int axis) {
    double cost = 0;
    for (kiln_ref i = 1; i < g->count; i++) {
        const kiln_inst *inst = &g->ir->insts[i];
        if ((inst->op == KILN_OP_REDUCE || inst->op == KILN_OP_SCAN) &&
            kiln_ir_axes(g->ir, inst->args[2]) == gpu_bit(axis))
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

void kiln_gpu_distribute(gpu_lowering *g, kiln_layout *layout, int first, kiln_ref expression,
                         const int *runs) {
    access_list list = find_accesses(g, layout, expression);
    unsigned free_bits = (unsigned)(g->threads - 1) & ~kiln_layout_thread_bits(layout);
    int64_t room = 1; /* lanes for each thread */
    for (int i = first; i < layout->rank; i++)
        room = kiln_least(room * kiln_power_of_two_above(layout->dims[i].extent), 1 << 30);
    room = kiln_most(room >> __builtin_popcount(free_bits), expression ? MOST_RUN : 1);
    int strides[KILN_GPU_MAX_RANK];
    for (int i = layout->rank; i-- > first;) {
        strides[i] =
            (int)kiln_least(runs ? runs[i] : wanted_run(g, &list, layout->dims[i].axis), room);
        room /= strides[i];
    }
    for (; free_bits; free_bits &= free_bits - 1) {
        int best = -1, bit = __builtin_ctz(free_bits);
        double least = 0;
        for (int i = first; i < layout->rank; i++) {
            if (strides[i] >= layout->dims[i].extent) continue;
            double cost = coalescing_cost(g, &list, layout->dims[i].axis, strides[i]);
            if (bit >= KILN_GPU_LANE_BITS) cost += cross_warp_cost(g, layout->dims[i].axis);
            /* On a tie, a warp's threads go along the last axis, and warps along the first. */
            if (best >= 0 && (cost > least || (cost == least && bit >= KILN_GPU_LANE_BITS)))
                continue;
            best = i;
            least = cost;
        }
        if (best < 0) return;
        layout->dims[best].strides[bit] = strides[best];
        strides[best] *= 2;
    }
}

/* Adds the axes that the layout lacks, with their preferred layouts where those thread bits are
 * free. */
static void extend(gpu_lowering *g, kiln_layout *layout, kiln_axis_set axes) {
    for (int i = 0; i < layout->rank; i++) axes &= ~gpu_bit(layout->dims[i].axis);
    for (kiln_axis_set rest = axes; rest; rest &= rest - 1) {
        const kiln_dim_layout *preferred = &g->preferred[gpu_first_axis(rest)];
        if (!preferred->extent || kiln_dim_thread_bits(preferred) & kiln_layout_thread_bits(layout))
            continue;
        layout->dims[layout->rank++] = *preferred;
        axes &= ~gpu_bit(preferred->axis);
    }
    int first = layout->rank;
    for (; axes; axes &= axes - 1)
        layout->dims[layout->rank++] =
            (kiln_dim_layout){gpu_first_axis(axes), gpu_size(g, gpu_first_axis(axes))};
    if (first < layout->rank) kiln_gpu_distribute(g, layout, first, 0, NULL);
    for (int i = first; i < layout->rank; i++) {
        kiln_gpu_suit_scans(g, &layout->dims[i]);
        if (!g->preferred[layout->dims[i].axis].extent)
            g->preferred[layout->dims[i].axis] = layout->dims[i];
    }
}

static bool needs_layout(const kiln_inst *inst) {
    return kiln_ops[inst->op].flags & KILN_STATEMENT && inst->op != KILN_OP_DOT;
}

static void lay_out_largest_first(gpu_lowering *g) {
    for (;;) {
        kiln_axis_set largest = 0, done = 0;
        for (int axis = 0; axis < g->ir->axis_count; axis++)
            if (g->preferred[axis].extent) done |= gpu_bit(axis);
        for (kiln_ref i = 1; i < g->count; i++) {
            const kiln_inst *inst = &g->ir->insts[i];
            if (needs_layout(inst) && inst->axes & ~done &&
                (!largest || lanes_of(g, inst->axes) > lanes_of(g, largest)))
                largest = inst->axes;
        }
        if (!largest) return;
        extend(g, &(kiln_layout){0}, largest);
    }
}

/* If only one kind of `reduce` ever assigns a variable, threads can keep partial results until it
 * is read. Returns that `reduce`, or 0. */
static kiln_ref sole_reduce(const gpu_lowering *g, kiln_ref var) {
    const kiln_inst *insts = g->ir->insts;
    kiln_ref reduce = 0;
    for (kiln_ref i = var + 1; i <= g->lifetimes[var].last_use; i++) {
        if (insts[i].args[0] != var || insts[i].op == KILN_OP_READ) continue;
        if (insts[i].op != KILN_OP_REDUCE ||
            (reduce &&
             (insts[i].imm != insts[reduce].imm || insts[i].args[2] != insts[reduce].args[2])))
            return 0;
        reduce = i;
    }
    return reduce;
}

static void lay_out(gpu_lowering *g, kiln_ref ref) {
    const kiln_inst *inst = &g->ir->insts[ref];
    gpu_note *note = &g->notes[ref];
    if (!note->layout) {
        kiln_layout *layout = kiln_gpu_allocate(g, 1, sizeof *layout);
        if (!layout) return;
        if (inst->op >= KILN_OP_READ && inst->op <= KILN_OP_SCAN)
            *layout = *g->notes[inst->args[0]].layout;
        extend(g, layout, inst->axes);
        note->layout = layout;
    }
    if (inst->op == KILN_OP_VAR) note->reduce = sole_reduce(g, ref);
    int slots = kiln_layout_slots(note->layout);
    if (slots > GPU_MOST_SLOTS)
        g->status = kiln_fail(KILN_E_LIMIT,
                              "kernel %s: a tile needs %d registers in each of %d threads, but the "
                              "limit is %d",
                              g->ir->name, slots, g->threads, GPU_MOST_SLOTS);
}

static void choose_threads(gpu_lowering *g) {
    enum { GROUP = 128 };
    int64_t largest = 1, accumulators = 0;
    for (kiln_ref i = 1; i < g->count; i++) {
        const kiln_inst *inst = &g->ir->insts[i];
        if (needs_layout(inst)) largest = kiln_most(largest, lanes_of(g, inst->axes));
        if (inst->op == KILN_OP_DOT)
            accumulators += lanes_of(g, kiln_ir_axes(g->ir, inst->args[0]));
        if (needs_layout(inst) && __builtin_popcountll(inst->axes) > KILN_GPU_MAX_RANK)
            g->status = kiln_fail(KILN_E_LIMIT, "kernel %s: on a GPU a tile has at most %d axes",
                                  g->ir->name, KILN_GPU_MAX_RANK);
    }
    int64_t threads = accumulators ? kiln_clamp(accumulators / 64, GROUP, 2 * GROUP)
                                   : kiln_most(kiln_least(largest / 4, GROUP),
                                               kiln_least(largest / 16, 4 * GROUP));
    if (g->ir->hints[KILN_HINT_WARPS] > 0)
        threads = (int64_t)g->ir->hints[KILN_HINT_WARPS] * KILN_GPU_WARP;
    g->threads = (int)kiln_least(kiln_most(kiln_power_of_two_above(threads), KILN_GPU_WARP),
                                 kiln_target_most_threads(g->target));
    g->min_groups = g->ir->hints[KILN_HINT_OCCUPANCY] / g->threads;
    g->has_dot = accumulators > 0;
}

/* A work group that the user has chosen computes with the largest power of two of its threads. It
 * gives way to Kiln's own choice if it is over this kernel's limit. */
static void shape_work_group(gpu_lowering *g) {
    const int32_t *chosen = &g->ir->hints[KILN_HINT_LOCAL_X];
    int threads = chosen[0] * chosen[1] * chosen[2];
    bool is_chosen = threads && threads <= g->target->max_threads;
    for (int axis = 0; axis < 3; axis++)
        g->local_size[axis] = is_chosen ? chosen[axis] : axis ? 1 : g->threads;
    if (is_chosen)
        g->threads =
            (int)kiln_least(kiln_power_of_two_above(threads + 1) / 2, 1 << KILN_GPU_THREAD_BITS);
    int size = g->target->warp_size;
    if (g->target->features & KILN_FEATURE_SUBGROUPS && g->local_size[0] % size == 0 &&
        !gpu_has_spare_threads(g) &&
        (!g->target->max_subgroups || g->threads <= size * g->target->max_subgroups))
        g->subgroup_size = size;
}

/* A buffer becomes an image if some load takes four aligned elements of it at once. */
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

/* Each thread takes consecutive lanes of the longest axis, and all of the others. */
static void lay_out_strips(gpu_lowering *g) {
    int longest = 0;
    for (int axis = 0; axis < g->ir->axis_count; axis++) {
        g->preferred[axis] = (kiln_dim_layout){axis, gpu_size(g, axis)};
        if (gpu_size(g, axis) > gpu_size(g, longest)) longest = axis;
    }
    kiln_dim_layout *dim = &g->preferred[longest];
    int run = (int)kiln_power_of_two_above(kiln_divide_up(dim->extent, g->threads));
    for (int bit = 0; bit < gpu_thread_bits(g) && run << bit < dim->extent; bit++)
        dim->strides[bit] = run << bit;
}

/* Threads that split the tokens of a `dot4` would each unpack the same weights. */
static void keep_tokens_whole(gpu_lowering *g) {
    for (const kiln_inst *inst = g->ir->insts; inst < g->ir->insts + g->count; inst++) {
        kiln_axis_set weights = inst->op == KILN_OP_DOT4 ? kiln_ir_axes(g->ir, inst->args[0]) : 0;
        if (__builtin_popcountll(weights) != 2 || inst->axes == weights) continue;
        int axis = gpu_first_axis(inst->axes & ~weights);
        g->preferred[axis] = (kiln_dim_layout){axis, gpu_size(g, axis)};
    }
}

void kiln_gpu_plan(gpu_lowering *g) {
    for (int axis = 0; axis < g->ir->axis_count; axis++) {
        kiln_ref bound = g->ir->insts[g->ir->axes[axis]].args[0];
        if (bound) g->bound_multiples[axis] = kiln_facts_along(g->ir, bound, 0).multiple_of;
    }
    choose_threads(g);
    shape_work_group(g);
    if (g->ir->hints[KILN_HINT_IMAGES]) choose_images(g);
    if (g->ir->hints[KILN_HINT_STRIPS] && !g->has_dot) lay_out_strips(g);
    if (!g->has_dot) keep_tokens_whole(g);
    kiln_gpu_lay_out_tallies(g);
    if (g->status == KILN_OK) kiln_gpu_plan_accumulators(g);
    if (g->status == KILN_OK) lay_out_largest_first(g);
    for (kiln_ref i = 1; i < g->count && g->status == KILN_OK; i++)
        if (needs_layout(&g->ir->insts[i])) lay_out(g, i);
    if (g->status == KILN_OK) kiln_gpu_plan_operands(g);
}
