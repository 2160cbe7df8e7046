/* Chooses what TMA loads and stores, and divides shared memory among the rings. */
#include "codegen/gpu/producer.h"

#include "passes/address.h"
#include "passes/rewriter.h"

#include <string.h>

enum { FEWEST_STAGES = 2, ENOUGH_STAGES = 4, USUAL_STAGES = 6 };
enum { BARRIERS_BYTES = 1024, VECTOR_ALIGNMENT = 128 };

static bool is_same_tile(const gpu_shared_tile *a, const gpu_shared_tile *b) {
    return a->rank == b->rank && a->swizzle == b->swizzle &&
           a->rounds_to_tf32 == b->rounds_to_tf32 && !memcmp(a->axes, b->axes, sizeof a->axes) &&
           !memcmp(a->extents, b->extents, sizeof a->extents);
}

static gpu_stream *add_stream(gpu_lowering *g, gpu_producer *self, gpu_stream wanted) {
    for (gpu_stream *old = self->streams; old < self->streams + self->stream_count; old++) {
        if (old->load != wanted.load || old->is_optional != wanted.is_optional ||
            !is_same_tile(&old->tile, &wanted.tile))
            continue;
        old->last_use = (kiln_ref)kiln_most(old->last_use, wanted.last_use);
        return old;
    }
    if (self->stream_count + self->store_count == KILN_MAX_TENSOR_MAPS ||
        !kiln_gpu_find_window(g->ir, wanted.load, &wanted.tile, &wanted.window))
        return NULL;
    self->streams[self->stream_count] = wanted;
    return &self->streams[self->stream_count++];
}

/* The statement that is `ref` or holds it, among those of the block that opens at `block`. */
static kiln_ref statement_around(const kiln_ir *ir, kiln_ref block, kiln_ref ref) {
    for (kiln_ref i = block + 1; i < ref; i++) {
        if (ir->insts[i].op != KILN_OP_LOOP && ir->insts[i].op != KILN_OP_IF) continue;
        kiln_ref end = kiln_ir_block_end(ir, i);
        if (ref <= end) return i;
        i = end;
    }
    return ref;
}

/* The tile that covers a load in the layout of the statement that uses it, with `near` contiguous.
 */
static gpu_shared_tile covering_tile(const gpu_lowering *g, const kiln_inst *load, int near) {
    enum { BLOCK = 16, STEP_BYTES = 32 };
    gpu_shared_tile tile = {load->type, __builtin_popcountll(load->axes), {near}};
    if (tile.rank > 1) tile.axes[1] = gpu_first_axis(load->axes ^ gpu_bit(near));
    for (int i = 0; i < tile.rank; i++)
        tile.extents[i] =
            (int)kiln_most(g->preferred[tile.axes[i]].extent,
                           kiln_round_up(gpu_size(g, tile.axes[i]),
                                         kiln_most(BLOCK, STEP_BYTES / gpu_bytes(tile.type))));
    if (tile.rank > 1) kiln_gpu_swizzle_tile(&tile);
    kiln_gpu_measure_tile(&tile, 0);
    tile.bytes = kiln_round_up(tile.bytes, VECTOR_ALIGNMENT);
    return tile;
}

/* Whether threads evaluate the statement's operands at the lanes of an accumulator or a fragment.
 */
static bool is_in_fragments(const gpu_lowering *g, kiln_ref statement, kiln_ref load) {
    const gpu_dot *dot = g->notes[statement].dot;
    if (dot)
        return dot->operands[GPU_ROWS].route == GPU_ROUTE_REGISTERS &&
               !kiln_depends_on(g->ir, dot->operands[GPU_COLUMNS].value, load);
    for (kiln_ref i = 1; i < g->count; i++)
        if (g->notes[i].dot && g->notes[i].dot->unit == &kiln_gpu_unit_wgmma &&
            kiln_ir_axes(g->ir, g->notes[i].dot->var) == kiln_ir_axes(g->ir, statement))
            return true;
    return false;
}

static bool is_used_in_fragments(const gpu_lowering *g, kiln_ref load) {
    const kiln_lifetime *life = &g->lifetimes[load];
    for (kiln_ref i = life->first_use; i <= life->last_use; i++) {
        const kiln_inst *inst = &g->ir->insts[i];
        for (int k = 0; k < kiln_ops[inst->op].arity && kiln_is_statement(inst); k++)
            if (kiln_depends_on(g->ir, inst->args[k], load) && !is_in_fragments(g, i, load))
                return false;
    }
    return life->first_use && !life->reindexed;
}

/* A bias, a residual or a mask. A load may be out of range where nothing uses it, so its first use
 * must be sure to happen. */
static gpu_stream *add_side_stream(gpu_lowering *g, gpu_producer *self, kiln_ref load) {
    kiln_inst inst = g->ir->insts[load];
    if (inst.op != KILN_OP_LOAD || !inst.axes || __builtin_popcountll(inst.axes) > 2 ||
        !is_used_in_fragments(g, load))
        return NULL;
    const kiln_lifetime *life = &g->lifetimes[load];
    gpu_stream wanted = {load, .is_per_step = life->ready_after == self->pipeline->loop,
                         .is_optional = true};
    kiln_ref block = wanted.is_per_step ? self->pipeline->loop : 0;
    wanted.first_use = statement_around(g->ir, block, life->first_use);
    wanted.last_use = statement_around(g->ir, block, life->last_use);
    if (wanted.first_use != life->first_use) return NULL;
    gpu_stream *stream = NULL;
    for (kiln_axis_set axes = inst.axes; axes && !stream; axes &= axes - 1) {
        wanted.tile = covering_tile(g, &inst, gpu_first_axis(axes));
        stream = add_stream(g, self, wanted);
    }
    return stream;
}

/* False if TMA cannot load an operand that changes from step to step. */
static bool add_operand_streams(gpu_lowering *g, gpu_producer *self) {
    const gpu_pipeline *pipeline = self->pipeline;
    bool any_per_step = false;
    for (kiln_ref i = pipeline->loop; i < pipeline->end; i++) {
        gpu_dot *dot = g->notes[i].dot;
        if (dot && dot->unit != &kiln_gpu_unit_wgmma) return false;
        for (int side = 0; side < 2 && dot; side++) {
            gpu_operand *operand = &dot->operands[side];
            bool is_per_step = operand->route == GPU_ROUTE_STREAMED;
            if (!is_per_step && operand->route != GPU_ROUTE_ONCE) continue;
            kiln_ref use = is_per_step ? i : pipeline->loop;
            operand->stream = add_stream(
                g, self, (gpu_stream){operand->value, use, use, is_per_step, false, operand->tile});
            if (is_per_step && !operand->stream) return false;
            any_per_step |= is_per_step;
        }
    }
    return any_per_step;
}

static void group_into_channels(gpu_producer *self) {
    self->channel_count = 0;
    for (gpu_stream *stream = self->streams; stream < self->streams + self->stream_count;
         stream++) {
        gpu_channel *channel = self->channels, *end = channel + self->channel_count;
        while (channel < end &&
               (channel->first_use != stream->first_use || channel->last_use != stream->last_use))
            channel++;
        if (channel == end)
            self->channels[self->channel_count++] =
                (gpu_channel){stream->first_use, stream->last_use, stream->is_per_step,
                              stream->is_per_step ? FEWEST_STAGES : self->teams};
        channel->stream_count++;
        channel->stage_bytes += stream->tile.bytes;
        stream->channel = channel;
    }
}

/* Deepens the channels of one kind up to `stages`, for as long as they all fit the room. */
static void deepen(gpu_producer *self, bool per_step, int stages, int64_t *room) {
    int by = per_step ? 1 : self->teams; /* each team has its own stages */
    gpu_channel *end = self->channels + self->channel_count;
    for (int64_t bytes;; *room -= bytes) {
        bytes = 0;
        for (const gpu_channel *channel = self->channels; channel < end; channel++)
            if (channel->is_per_step == per_step && channel->stages + by <= stages)
                bytes += by * channel->stage_bytes;
        if (!bytes || bytes > *room) return;
        for (gpu_channel *channel = self->channels; channel < end; channel++)
            if (channel->is_per_step == per_step && channel->stages + by <= stages)
                channel->stages += by;
    }
}

/* TMA's stores are ordered neither with the threads' accesses nor with one another. */
static void add_stores(gpu_lowering *g, gpu_producer *self) {
    bool has_stored = false;
    for (kiln_ref i = 1, previous = 0; i < g->count; i++) {
        kiln_op op = g->ir->insts[i].op;
        bool is_disjoint =
            g->ir->hints[KILN_HINT_DISJOINT_STORES] && g->ir->insts[previous].op == KILN_OP_STORE;
        if (op == KILN_OP_STORE ? has_stored && !is_disjoint
                                : op >= KILN_OP_FETCH && op <= KILN_OP_CAS)
            return;
        has_stored |= op == KILN_OP_STORE;
        if (kiln_is_statement(&g->ir->insts[i])) previous = i;
    }
    for (kiln_ref i = 1; i < g->count; i++)
        if (g->ir->insts[i].op == KILN_OP_STORE &&
            self->stream_count + self->store_count < KILN_MAX_TENSOR_MAPS)
            self->store_count += kiln_gpu_plan_tma_store(g, i, &self->stores[self->store_count]);
}

/* In the order of their worth: the stages that a loop needs to run at all, the boxes, the side
 * streams, and then more stages. */
static void divide_shared_memory(gpu_lowering *g, gpu_producer *self) {
    while (self->stream_count && self->streams[self->stream_count - 1].is_optional)
        self->stream_count--;
    self->store_count = 0;
    int hint = g->ir->hints[KILN_HINT_STAGES];
    int deepest =
        (int)kiln_clamp(hint > 0 ? hint : USUAL_STAGES, FEWEST_STAGES, KILN_STAGES_THAT_FIT);
    /* With no second instance to load ahead, spare stages would only keep the next kernel out. */
    const kiln_inst *steps = &g->ir->insts[g->ir->insts[self->pipeline->loop].args[0]];
    if (g->ir->hints[KILN_HINT_ONE_WAVE] && steps->op == KILN_OP_CONST)
        deepest = (int)kiln_clamp((int64_t)steps->imm, FEWEST_STAGES, deepest);
    int needed = (int)kiln_least(deepest, self->pipeline->dot_count > 1 ? FEWEST_STAGES : 3);
    int64_t all = (int64_t)g->target->shared_bytes - BARRIERS_BYTES - self->other_bytes, room = all;
    for (const gpu_stream *s = self->streams; s < self->streams + self->stream_count; s++)
        room -= s->tile.bytes * (s->is_per_step ? needed : self->teams);
    if (room >= gpu_boxes_bytes(g)) add_stores(g, self);
    if (self->store_count) room -= gpu_boxes_bytes(g), all -= gpu_boxes_bytes(g);
    for (kiln_ref i = 1; i < g->count; i++) {
        gpu_stream *stream =
            gpu_uses_op(g, KILN_OP_RETURN, KILN_OP_RETURN) ? NULL : add_side_stream(g, self, i);
        int64_t bytes =
            stream ? stream->tile.bytes * (stream->is_per_step ? needed : self->teams) : 0;
        if (stream && bytes > room) self->stream_count--, stream = NULL, bytes = 0;
        g->notes[i].stream = stream;
        g->notes[i].tma_store = NULL;
        room -= bytes;
    }
    for (gpu_tma_store *plan = self->stores; plan < self->stores + self->store_count; plan++)
        g->notes[plan->store].tma_store = plan;
    group_into_channels(self);
    for (int i = 0; i < self->channel_count; i++)
        all -= self->channels[i].stages * self->channels[i].stage_bytes;
    deepen(self, true, (int)kiln_least(deepest, needed > FEWEST_STAGES ? ENOUGH_STAGES : needed),
           &all);
    if (!g->ir->hints[KILN_HINT_ONE_WAVE]) deepen(self, false, 2 * self->teams, &all);
    deepen(self, true, deepest, &all);
}

/* Its fragments wait in registers, and its tile in a channel that nothing else uses. */
static bool can_hold_last_dot(const gpu_lowering *g, const gpu_producer *self) {
    const gpu_pipeline *pipeline = self->pipeline;
    const gpu_dot *dot = pipeline->last_dot;
    const gpu_stream *stream = dot->operands[GPU_COLUMNS].stream;
    if (pipeline->dot_count != 2 || dot->operands[GPU_ROWS].route != GPU_ROUTE_REGISTERS ||
        !kiln_dtype_is_half(dot->type) || kiln_dtype_is_float8(pipeline->first_dot->type) ||
        dot->var > pipeline->loop || !stream || stream->first_use != dot->statement)
        return false;
    for (const gpu_stream *s = self->streams; s < self->streams + self->stream_count; s++)
        if (s != stream && (s->first_use == dot->statement || s->last_use == dot->statement))
            return false;
    for (kiln_ref i = pipeline->loop + 1; i < pipeline->end; i++)
        if (g->ir->insts[i].args[0] == dot->var &&
            (i <= pipeline->first_dot->statement || i > dot->statement))
            return false;
    return true;
}

static void settle(gpu_lowering *g, gpu_producer *self) {
    divide_shared_memory(g, self);
    self->held_dot = can_hold_last_dot(g, self) ? self->pipeline->last_dot : NULL;
    self->takes_turns = self->held_dot && g->threads == 2 * GPU_WARP_GROUP;
}

void kiln_gpu_plan_producer(gpu_lowering *g, gpu_pipeline *pipeline) {
    if (g->ir->hints[KILN_HINT_NO_TMA] || g->threads + GPU_WARP_GROUP > g->target->max_threads ||
        !kiln_gpu_is_known_ahead(g->ir, g->ir->insts[pipeline->loop].args[0]))
        return;
    gpu_producer *self = kiln_gpu_allocate(g, 1, sizeof *self);
    if (!self) return;
    self->pipeline = pipeline;
    if (!add_operand_streams(g, self)) {
        for (int i = 0; i < pipeline->operand_count; i++) pipeline->operands[i]->stream = NULL;
        return;
    }
    g->producer = self;
    bool alternates = pipeline->first_dot->stays_in_flight && g->threads == GPU_WARP_GROUP &&
                      !g->ir->hints[KILN_HINT_ONE_WAVE];
    self->teams = alternates ? 2 : 1;
    settle(g, self);
}

bool kiln_gpu_revise_producer(gpu_lowering *g) {
    gpu_producer *self = g->producer;
    int64_t excess = g->w.shared_bytes - (int64_t)g->target->shared_bytes;
    if (self->teams > 1 && (g->w.barrier_count || self->other_bytes > BARRIERS_BYTES)) {
        self->teams = 1; /* they would share barriers and scratch memory */
        self->other_bytes = 0;
    } else if (excess > 0 && self->other_bytes < (int64_t)g->target->shared_bytes) {
        self->other_bytes += kiln_most(excess, self->other_bytes / 2);
    } else {
        return false;
    }
    settle(g, self);
    return true;
}
