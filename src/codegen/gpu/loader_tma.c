/* The TMA loader, for Hopper. One thread of a producer warp group runs ahead through the work
 * group's instances, so the next tile's loads overlap this one's epilogue. Each stage has a "full"
 * mbarrier and an "empty" one. */
#include "codegen/gpu/dot.h"

#include <inttypes.h>

enum { USUAL_STAGES = 6, WARP_GROUP = 128, BARRIER_BYTES = 8 };

/* Whether nothing else in the loop reads the accumulator, so that an iteration need not wait for
 * its wgmma. */
static bool can_stay_in_flight(const gpu_lowering *g, const gpu_pipeline *pipeline) {
    const gpu_dot *dot = pipeline->first_dot;
    for (kiln_ref i = pipeline->loop + 1; i < pipeline->end; i++)
        if (kiln_ops[g->ir->insts[i].op].flags & KILN_STATEMENT && g->notes[i].dot != dot)
            return false;
    return pipeline->operand_count == 2;
}

bool kiln_gpu_tma_accepts(gpu_lowering *g, gpu_pipeline *pipeline) {
    if (g->threads + WARP_GROUP > g->target->max_threads ||
        !kiln_gpu_is_known_ahead(g->ir, g->ir->insts[pipeline->loop].args[0]))
        return false;
    for (kiln_ref i = pipeline->loop; i < pipeline->end; i++)
        if (g->notes[i].dot && g->notes[i].dot->unit != &kiln_gpu_unit_wgmma) return false;
    int streams = 0;
    for (int i = 0; i < pipeline->operand_count; i++) {
        gpu_operand *operand = pipeline->operands[i];
        if (operand->route != GPU_ROUTE_STREAMED) continue;
        if (!kiln_gpu_find_window(g->ir, operand->value, &operand->tile, &operand->window))
            return false;
        streams++;
    }
    pipeline->first_dot->stays_in_flight = streams && can_stay_in_flight(g, pipeline);
    return streams;
}

static const char *full(gpu_lowering *g, const gpu_pipeline *pipeline, const char *stage) {
    return GPU_TEXT(g, "%" PRId64 " + %d * %s", pipeline->barriers, 2 * BARRIER_BYTES, stage);
}

static const char *empty(gpu_lowering *g, const gpu_pipeline *pipeline, const char *stage) {
    return GPU_TEXT(g, "%s + %d", full(g, pipeline, stage), BARRIER_BYTES);
}

static void advance(gpu_lowering *g, const gpu_pipeline *pipeline) {
    GPU_LINE(g, "if (++stage == %d) stage = 0, parity ^= 1;", pipeline->stages);
}

static void load_boxes(gpu_lowering *g, const gpu_pipeline *pipeline, int position) {
    const gpu_operand *operand = pipeline->operands[position];
    const gpu_shared_tile *tile = &operand->tile;
    const char *at[KILN_WINDOW_RANK];
    for (int i = 0; i < KILN_WINDOW_RANK; i++)
        at[i] = kiln_gpu_value(g, operand->window.coordinates[i], &pipeline->ahead);
    int width = (int)operand->window.map.box[0], height = (int)operand->window.map.box[1];
    for (int column = 0; column < tile->extents[0]; column += width)
        for (int row = 0; row < tile->extents[1]; row += height)
            GPU_LINE(g, "kiln_tma_load(%s + %d, map%d, {%s + %d, %s + %d, %s, %s}, %s);",
                     tile->base, (column / width * tile->extents[1] + row) * tile->swizzle,
                     position, at[0], column, at[1], row, at[2], at[3], full(g, pipeline, "stage"));
}

static void write_producer(gpu_lowering *g, gpu_pipeline *pipeline) {
    int bytes = 0;
    for (int i = 0; i < pipeline->operand_count; i++) {
        const gpu_shared_tile *tile = &pipeline->operands[i]->tile;
        if (pipeline->operands[i]->route == GPU_ROUTE_STREAMED)
            bytes += tile->extents[0] * tile->extents[1] * gpu_bytes(tile->type);
    }
    kiln_gpu_open_instance(g);
    const kiln_inst *loop = &g->ir->insts[pipeline->loop];
    const char *count = kiln_gpu_uniform(g, loop->args[0]);
    kiln_gpu_open(g, GPU_TEXT(g, "KILN_ROLLED for (%s ahead = 0; ahead < %s; ahead++)",
                              gpu_type(loop->type), count));
    pipeline->ahead = (gpu_point){.loop = pipeline->loop, "ahead"};
    kiln_gpu_point_at_stage(g, pipeline, "stage");
    GPU_LINE(g, "kiln_mbarrier_wait(%s, parity ^ 1);", empty(g, pipeline, "stage"));
    GPU_LINE(g, "kiln_mbarrier_expect_tx(%s, %d);", full(g, pipeline, "stage"), bytes);
    for (int i = 0; i < pipeline->operand_count; i++)
        if (pipeline->operands[i]->route == GPU_ROUTE_STREAMED) load_boxes(g, pipeline, i);
    advance(g, pipeline);
    kiln_gpu_close(g);
    kiln_gpu_close(g);
}

void kiln_gpu_specialize_warps(gpu_lowering *g) {
    gpu_pipeline *pipeline = g->tma_pipeline;
    kiln_gpu_reserve_rings(g, pipeline, USUAL_STAGES, g->count);
    if (g->tma_store)
        g->tma_store->boxes = kiln_gpu_reserve(g, 2 * GPU_BOX_BYTES * g->threads / KILN_GPU_WARP,
                                               GPU_BOX_BYTES / 2, g->count);
    pipeline->barriers =
        kiln_gpu_reserve(g, 2 * BARRIER_BYTES * pipeline->stages, BARRIER_BYTES, g->count);
    kiln_gpu_open(g, GPU_TEXT(g, "if (thread < %d)", pipeline->stages));
    GPU_LINE(g, "kiln_mbarrier_init(%s, 1);", full(g, pipeline, "thread"));
    GPU_LINE(g, "kiln_mbarrier_init(%s, %d);", empty(g, pipeline, "thread"),
             g->threads / KILN_GPU_WARP);
    GPU_LINE(g, "kiln_fence_async();");
    kiln_gpu_close(g);
    GPU_LINE(g, "kiln_barrier();");
    GPU_LINE(g, "i32 stage = 0, parity = 0;");
    /* Three warp groups start with 168 registers a thread, too few for 128 accumulators and an
     * epilogue. So the producer gives some to the consumers. */
    bool moves_registers = g->threads == 2 * WARP_GROUP;
    kiln_gpu_open(g, GPU_TEXT(g, "if (kiln_warp_group() == %d)", g->threads / WARP_GROUP));
    if (moves_registers) GPU_LINE(g, "kiln_release_registers<40>();");
    kiln_gpu_open(g, GPU_TEXT(g, "if (thread == %d)", g->threads));
    write_producer(g, pipeline);
    kiln_gpu_close(g);
    kiln_gpu_close(g);
    kiln_gpu_open(g, "else");
    if (moves_registers) GPU_LINE(g, "kiln_claim_registers<232>();");
}

static void release(gpu_lowering *g, const gpu_pipeline *pipeline, const char *condition,
                    const char *stage) {
    GPU_LINE(g, "if (%s && thread %% %d == 0) kiln_mbarrier_arrive(%s);", condition, KILN_GPU_WARP,
             empty(g, pipeline, stage));
}

static void open(gpu_lowering *g, gpu_pipeline *pipeline) {
    if (pipeline->first_dot->stays_in_flight) GPU_LINE(g, "i32 busy = -1;");
}

static void begin_step(gpu_lowering *g, gpu_pipeline *pipeline) {
    kiln_gpu_point_at_stage(g, pipeline, "stage");
    GPU_LINE(g, "kiln_mbarrier_wait(%s, parity);", full(g, pipeline, "stage"));
}

static void end_step(gpu_lowering *g, gpu_pipeline *pipeline) {
    if (pipeline->first_dot->stays_in_flight) {
        release(g, pipeline, "busy >= 0", "busy");
        GPU_LINE(g, "busy = stage;");
    } else {
        release(g, pipeline, "true", "stage");
    }
    advance(g, pipeline);
}

static void close(gpu_lowering *g, gpu_pipeline *pipeline) {
    if (!pipeline->first_dot->stays_in_flight) return;
    kiln_gpu_await_wgmma(g, pipeline->first_dot, 0);
    release(g, pipeline, "busy >= 0", "busy");
}

const gpu_loader kiln_gpu_loader_tma = {open, begin_step, end_step, close};
