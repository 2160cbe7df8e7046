/* The TMA loader: the producer's code, and the consumers' side of its channels. */
#include "codegen/gpu/producer.h"

#include <inttypes.h>

enum { BARRIER_BYTES = 8, PRODUCER_WARPS = 4, FIRST_TURN_BARRIER = 2 };

static int number_of(const gpu_lowering *g, const gpu_channel *channel) {
    return (int)(channel - g->producer->channels);
}

static const char *stage_of(gpu_lowering *g, const gpu_channel *channel) {
    return GPU_TEXT(g, "slot%d", number_of(g, channel));
}

static const char *full(gpu_lowering *g, const gpu_channel *channel, const char *stage) {
    return GPU_TEXT(g, "%" PRId64 " + %d * %s", channel->barriers, 2 * BARRIER_BYTES, stage);
}

static const char *empty(gpu_lowering *g, const gpu_channel *channel, const char *stage) {
    return GPU_TEXT(g, "%s + %d", full(g, channel, stage), BARRIER_BYTES);
}

static void advance(gpu_lowering *g, const gpu_channel *channel, int number) {
    GPU_LINE(g, "if (++slot%d == %d) slot%d = 0, parity%d ^= 1;", number, channel->stages, number,
             number);
}

static const char *tile_at(gpu_lowering *g, const gpu_stream *stream, const char *stage) {
    return kiln_gpu_snapshot(
        g, "i32",
        GPU_TEXT(g, "%" PRId64 " + %s * %" PRId64, stream->ring, stage, stream->tile.bytes));
}

/* The producer keeps its own place in each stream, under the stream's number. */
static void load_boxes(gpu_lowering *g, int number, const gpu_point *point) {
    const gpu_stream *stream = &g->producer->streams[number];
    const gpu_shared_tile *tile = &stream->tile;
    const kiln_gpu_window *window = &stream->window;
    const char *at[KILN_WINDOW_RANK], *taps = "", *stage = GPU_TEXT(g, "slot%d", number);
    for (int i = 0; i < KILN_WINDOW_RANK; i++)
        at[i] = kiln_gpu_value(g, window->coordinates[i], point);
    if (window->map.steps[0]) {
        const char *across = kiln_gpu_value(g, window->taps[0], point);
        taps = GPU_TEXT(g, ", %s, %s", across, kiln_gpu_value(g, window->taps[1], point));
    }
    int width = (int)window->map.box[0], height = (int)window->map.box[1],
        rows = tile->rank > 1 ? tile->extents[1] : 1;
    const char *base = tile_at(g, stream, stage), *barrier = full(g, stream->channel, stage);
    GPU_LINE(g, "kiln_mbarrier_wait(%s, parity%d ^ 1);", empty(g, stream->channel, stage), number);
    GPU_LINE(g, "kiln_mbarrier_expect_tx(%s, %d);", barrier,
             tile->extents[0] * rows * gpu_bytes(tile->type));
    for (int column = 0; column < tile->extents[0]; column += width)
        for (int row = 0; row < rows; row += height)
            GPU_LINE(g, "kiln_tma_load%s(%s + %d, map%d, {%s + %d, %s + %d, %s, %s}%s, %s);",
                     *taps ? "_pixels" : "", base, (column / width * rows + row) * tile->swizzle,
                     number, at[0], column, at[1], row, at[2], at[3], taps, barrier);
    advance(g, stream->channel, number);
}

/* Those of the warp's streams that the statement is the first to use. */
static void load_streams(gpu_lowering *g, int warp, kiln_ref statement, const gpu_point *point) {
    for (int i = warp; i < g->producer->stream_count; i += PRODUCER_WARPS)
        if (g->producer->streams[i].first_use == statement) load_boxes(g, i, point);
}

static const char *step_count(gpu_lowering *g) {
    return kiln_gpu_uniform(g, g->ir->insts[g->producer->pipeline->loop].args[0]);
}

/* One thread's arithmetic could not keep up with small tiles, so the warps share the streams. */
static void write_producer(gpu_lowering *g, int warp) {
    const gpu_pipeline *pipeline = g->producer->pipeline;
    const gpu_point anywhere = {0}, ahead = {.loop = pipeline->loop, "ahead"};
    kiln_gpu_open_instance(g);
    for (kiln_ref i = 1; i < pipeline->loop; i++) load_streams(g, warp, i, &anywhere);
    const char *count = step_count(g);
    kiln_gpu_open(g, GPU_TEXT(g, "if (%s > 0)", count));
    load_streams(g, warp, pipeline->loop, &anywhere);
    kiln_gpu_close(g);
    kiln_gpu_open(g, GPU_TEXT(g, "KILN_ROLLED for (%s ahead = 0; ahead < %s; ahead++)",
                              gpu_type(kiln_ir_type(g->ir, pipeline->loop)), count));
    for (kiln_ref i = pipeline->loop + 1; i < pipeline->end; i++) load_streams(g, warp, i, &ahead);
    kiln_gpu_close(g);
    for (kiln_ref i = pipeline->end; i < g->count; i++) load_streams(g, warp, i, &anywhere);
    kiln_gpu_close(g);
}

static void reserve(gpu_lowering *g) {
    enum { TILE_ALIGNMENT = 1024, VECTOR_ALIGNMENT = 128 };
    gpu_producer *self = g->producer;
    if (self->store_count)
        self->boxes = kiln_gpu_reserve(g, gpu_boxes_bytes(g), TILE_ALIGNMENT, g->count);
    for (int rank = 2; rank > 0; rank--)
        for (gpu_stream *s = self->streams; s < self->streams + self->stream_count; s++)
            if (s->tile.rank == rank)
                s->ring = kiln_gpu_reserve(g, s->tile.bytes * s->channel->stages,
                                           rank > 1 ? TILE_ALIGNMENT : VECTOR_ALIGNMENT, g->count);
    for (gpu_channel *c = self->channels; c < self->channels + self->channel_count; c++) {
        c->barriers = kiln_gpu_reserve(g, 2 * BARRIER_BYTES * c->stages, BARRIER_BYTES, g->count);
        kiln_gpu_open(g, GPU_TEXT(g, "if (threadIdx.x < %d)", c->stages));
        GPU_LINE(g, "kiln_mbarrier_init(%s, %d);", full(g, c, "threadIdx.x"), c->stream_count);
        GPU_LINE(g, "kiln_mbarrier_init(%s, %d);", empty(g, c, "threadIdx.x"),
                 g->threads / KILN_GPU_WARP);
        GPU_LINE(g, "kiln_fence_async();");
        kiln_gpu_close(g);
    }
    for (int i = 0; i < self->stream_count + self->store_count; i++)
        GPU_LINE(g, "if (threadIdx.x == %d) kiln_prefetch_map(map%d);", KILN_GPU_WARP, i);
    GPU_LINE(g, "kiln_barrier();");
}

static void declare_places(gpu_lowering *g, int count) {
    for (int i = 0; i < count; i++) GPU_LINE(g, "i32 slot%d = 0, parity%d = 0;", i, i);
}

void kiln_gpu_begin_turn(gpu_lowering *g) {
    GPU_LINE(g, "kiln_barrier_among(%d + side, %d);", FIRST_TURN_BARRIER, gpu_consumers(g));
}

void kiln_gpu_end_turn(gpu_lowering *g) {
    GPU_LINE(g, "kiln_barrier_arrive(%d - side, %d);", FIRST_TURN_BARRIER + 1, gpu_consumers(g));
}

void kiln_gpu_specialize_warps(gpu_lowering *g) {
    const gpu_producer *self = g->producer;
    reserve(g); /* while the previous kernel ends */
    GPU_LINE(g, "%s", kiln_gpu_await_prior_grid(g));
    /* All start with an equal share of the registers, too few for a large accumulator and an
     * epilogue. So the producer gives some to the consumers. */
    int groups = gpu_consumers(g) / GPU_WARP_GROUP;
    kiln_gpu_open(g, GPU_TEXT(g, "if (kiln_warp_group() == %d)", groups));
    if (groups > 1) GPU_LINE(g, "kiln_release_registers<%d>();", groups > 2 ? 32 : 40);
    declare_places(g, self->stream_count);
    for (int warp = 0; warp < kiln_least(self->stream_count, PRODUCER_WARPS); warp++) {
        kiln_gpu_open(
            g, GPU_TEXT(g, "if (threadIdx.x == %d)", gpu_consumers(g) + warp * KILN_GPU_WARP));
        write_producer(g, warp);
        kiln_gpu_close(g);
    }
    kiln_gpu_close(g);
    kiln_gpu_open(g, "else");
    if (groups > 1) GPU_LINE(g, "kiln_claim_registers<%d>();", groups > 2 ? 112 : 232);
    declare_places(g, self->channel_count);
    if (self->teams == 1 && !self->takes_turns) return;
    GPU_LINE(g, "const i32 side = warp_group / %d;", groups / 2);
    kiln_gpu_open(g, "if (side)");
    kiln_gpu_end_turn(g);
    kiln_gpu_close(g);
}

void kiln_gpu_skip_other_team(gpu_lowering *g) {
    const gpu_producer *self = g->producer;
    if (self->teams == 1) return;
    kiln_gpu_open(g, "if ((wave & 1) != side)");
    const char *count = step_count(g);
    for (int i = 0; i < self->channel_count; i++)
        GPU_LINE(g, "kiln_skip_stages(slot%d, parity%d, %s, %d);", i, i,
                 self->channels[i].is_per_step ? count : "1", self->channels[i].stages);
    GPU_LINE(g, "continue;");
    kiln_gpu_close(g);
}

/* What a loop uses is not loaded if it takes no step. */
static const char *is_loaded(gpu_lowering *g, kiln_ref statement) {
    return statement == g->producer->pipeline->loop ? GPU_TEXT(g, "if (%s > 0)", step_count(g))
                                                    : "";
}

void kiln_gpu_acquire_streams(gpu_lowering *g, kiln_ref statement) {
    gpu_producer *self = g->producer;
    for (int i = 0; self && i < self->channel_count; i++) {
        const gpu_channel *channel = &self->channels[i];
        if (channel->first_use != statement) continue;
        const char *stage = stage_of(g, channel);
        GPU_LINE(g, "%skiln_mbarrier_wait(%s, parity%d);", is_loaded(g, statement),
                 full(g, channel, stage), i);
        for (gpu_stream *s = self->streams; s < self->streams + self->stream_count; s++)
            if (s->channel == channel) s->tile.base = tile_at(g, s, stage);
    }
}

static void release(gpu_lowering *g, const gpu_channel *channel, const char *stage) {
    GPU_LINE(g, "kiln_mbarrier_arrive_as_warp(%s);", empty(g, channel, stage));
}

void kiln_gpu_release_streams(gpu_lowering *g, kiln_ref statement) {
    const gpu_producer *self = g->producer;
    for (int i = 0; self && i < self->channel_count; i++) {
        if (self->channels[i].last_use != statement) continue;
        kiln_gpu_open(g, is_loaded(g, statement));
        release(g, &self->channels[i], stage_of(g, &self->channels[i]));
        advance(g, &self->channels[i], i);
        kiln_gpu_close(g);
    }
}

static void open(gpu_lowering *g, gpu_pipeline *pipeline) {
    const gpu_producer *self = g->producer;
    if (pipeline->first_dot->stays_in_flight) GPU_LINE(g, "i32 busy = -1;");
    if (self->held_dot) kiln_gpu_declare_fragments(g, self->held_dot);
    if (self->teams > 1) kiln_gpu_begin_turn(g);
}

static void begin_step(gpu_lowering *g, gpu_pipeline *pipeline) { (void)g, (void)pipeline; }

/* A dot that stays in flight has one channel, whose previous stage is `busy`. */
static void release_previous(gpu_lowering *g) {
    kiln_gpu_open(g, "if (busy >= 0)");
    release(g, g->producer->channels, "busy");
    kiln_gpu_close(g);
}

static void end_step(gpu_lowering *g, gpu_pipeline *pipeline) {
    kiln_gpu_await_step(g, pipeline);
    if (!pipeline->first_dot->stays_in_flight) return;
    release_previous(g);
    GPU_LINE(g, "busy = slot0;");
    advance(g, g->producer->channels, 0);
}

static void close(gpu_lowering *g, gpu_pipeline *pipeline) {
    const gpu_producer *self = g->producer;
    if (self->teams > 1) kiln_gpu_end_turn(g);
    if (self->held_dot) {
        kiln_gpu_open(g, GPU_TEXT(g, "if (%s > 0)", pipeline->count));
        g->w.statement = pipeline->end;
        kiln_gpu_start_held_dot(g, "");
        kiln_gpu_await_dots(g);
        kiln_gpu_close(g);
    }
    kiln_gpu_await_dots(g);
    if (pipeline->first_dot->stays_in_flight) release_previous(g);
}

const gpu_loader kiln_gpu_loader_tma = {open, begin_step, end_step, close};
