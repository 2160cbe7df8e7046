/* The loader in which the computing threads copy the operands themselves. A plain load uses
 * cp.async. Any other passes through registers: it is loaded before an iteration's product, and
 * stored to shared memory after it. */
#include "codegen/gpu/dot.h"

#include <inttypes.h>

enum { USUAL_STAGES = 3, MOST_STAGES = 8, TILE_ALIGNMENT = 1024, SHORT_ROW_BYTES = 64 };

static void start_loads(gpu_lowering *g, const gpu_operand *operand, gpu_point *point) {
    if (!operand->copy_lanes) kiln_gpu_load_all(g, operand->value, &operand->layout, point);
}

static void start_copies(gpu_lowering *g, const gpu_operand *operand, gpu_point *point) {
    const kiln_layout *layout = &operand->layout;
    if (!operand->copy_lanes) return;
    int bytes = operand->copy_lanes * gpu_bytes(operand->tile.type);
    /* A padded image's short rows come again with the next tap, from the first-level cache. */
    bool is_reread = bytes == GPU_VECTOR_BYTES &&
                     !kiln_ir_is_const(g->ir, g->ir->insts[operand->value].args[2]) &&
                     operand->tile.extents[0] * gpu_bytes(operand->tile.type) <= SHORT_ROW_BYTES;
    for (int slot = 0, slots = kiln_layout_slots(layout); slot < slots; slot++) {
        kiln_gpu_move_to_slot(g, layout, slot, point);
        if (point->lanes[operand->tile.axes[0]].at.offset % operand->copy_lanes) continue;
        const char *to = kiln_gpu_total(g, kiln_gpu_shared_offset(g, &operand->tile, point));
        const char *from = kiln_gpu_address(g, operand->value, point);
        const char *live = gpu_condition(kiln_gpu_predicate(g, operand->value, point));
        kiln_gpu_line_if(g, kiln_gpu_writes_at(g, &operand->tile, layout, point),
                         GPU_TEXT(g, "kiln_copy_%d%s(%s, %s, %s);", bytes,
                                  is_reread ? "_cached" : "", to, from, live));
    }
}

static void finish(gpu_lowering *g, const gpu_operand *operand, gpu_point *point) {
    if (!operand->copy_lanes)
        kiln_gpu_write_shared(g, &operand->tile, operand->value, &operand->layout,
                              gpu_bit(operand->k_axis), point);
}

static bool has_copies(const gpu_lowering *g) { return g->target->matrix_units & KILN_MATRIX_MMA; }

static void commit(gpu_lowering *g) {
    if (has_copies(g)) GPU_LINE(g, "kiln_copy_commit();");
}

/* Makes all but the latest groups of copies, and every store, visible to the matrix units. */
static void publish(gpu_lowering *g, int pending) {
    if (has_copies(g)) GPU_LINE(g, "kiln_copy_wait<%d>();", pending);
    if (g->uses_hopper) GPU_LINE(g, "kiln_fence_async();");
    kiln_gpu_barrier(g);
}

static int64_t reserve(gpu_lowering *g, const gpu_operand *operand, int stages, kiln_ref until) {
    return kiln_gpu_reserve(g, operand->tile.bytes * stages,
                            operand->tile.swizzle ? TILE_ALIGNMENT : GPU_VECTOR_BYTES, until);
}

static void load_now(gpu_lowering *g, gpu_operand *const *operands, int count, gpu_route route,
                     kiln_ref until, const char *guard) {
    gpu_point point = {.guard = guard};
    bool any = false;
    for (int i = 0; i < count; i++) {
        if (operands[i]->route != route || operands[i]->stream) continue;
        if (!any) kiln_gpu_barrier(g);
        any = true;
        operands[i]->tile.base = GPU_TEXT(g, "%" PRId64, reserve(g, operands[i], 1, until));
        start_loads(g, operands[i], &point);
        start_copies(g, operands[i], &point);
    }
    if (!any) return;
    commit(g);
    for (int i = 0; i < count; i++)
        if (operands[i]->route == route && !operands[i]->stream) finish(g, operands[i], &point);
    publish(g, 0);
}

static void start_slice_at(gpu_dot *dot, int first) {
    for (gpu_operand *operand = dot->operands; operand < dot->operands + 2; operand++)
        operand->layout.dims[1].origin = operand->tile.origins[gpu_is_mn_major(operand)] = first;
}

void kiln_gpu_write_dot(gpu_lowering *g, gpu_dot *dot) {
    int k_size = gpu_size(g, dot->operands[0].k_axis);
    for (int first = 0; first < k_size; first += gpu_tile_k(&dot->operands[0])) {
        start_slice_at(dot, first);
        load_now(g, (gpu_operand *[]){&dot->operands[0], &dot->operands[1]}, 2, GPU_ROUTE_AT_DOT,
                 g->w.statement, NULL);
        start_slice_at(dot, 0);
        dot->unit->multiply(g, dot);
        for (int side = 0; side < 2 && g->k_slice; side++) kiln_gpu_release_latest(g);
    }
}

void kiln_gpu_load_invariants(gpu_lowering *g, gpu_pipeline *pipeline) {
    const char *runs = kiln_gpu_let(g, "bool", "%s > 0", pipeline->count);
    for (kiln_ref i = pipeline->loop; i < pipeline->end; i++)
        if (g->notes[i].dot && g->notes[i].dot->operands[GPU_ROWS].route == GPU_ROUTE_HELD &&
            g->notes[i].dot->holder == pipeline)
            kiln_gpu_hold_blocks(g, g->notes[i].dot, runs);
    load_now(g, pipeline->operands, pipeline->operand_count, GPU_ROUTE_ONCE, pipeline->end, runs);
}

static void reserve_rings(gpu_lowering *g, gpu_pipeline *pipeline) {
    int hint = g->ir->hints[KILN_HINT_STAGES];
    pipeline->stages = (int)kiln_most(
        kiln_least(hint > 0 ? hint : USUAL_STAGES, MOST_STAGES) - g->dropped_stages, 2);
    /* Without cp.async, the next iteration's operands wait in registers. A second stage then saves
     * a barrier, but on Vulkan it measures far slower. */
    if (!has_copies(g)) pipeline->stages = g->target->language == KILN_LANGUAGE_GLSL ? 1 : 2;
    for (int i = 0; i < pipeline->operand_count; i++)
        if (pipeline->operands[i]->route == GPU_ROUTE_STREAMED)
            pipeline->operands[i]->ring =
                reserve(g, pipeline->operands[i], pipeline->stages, pipeline->end);
}

static void point_at_stage(gpu_lowering *g, gpu_pipeline *pipeline, const char *stage) {
    for (int i = 0; i < pipeline->operand_count; i++) {
        gpu_operand *operand = pipeline->operands[i];
        if (operand->route == GPU_ROUTE_STREAMED)
            operand->tile.base = kiln_gpu_let(g, "i32", "%" PRId64 " + %s * %" PRId64,
                                              operand->ring, stage, operand->tile.bytes);
    }
}

static void for_each_stream(gpu_lowering *g, gpu_pipeline *pipeline, const char *stage,
                            void (*move)(gpu_lowering *, const gpu_operand *, gpu_point *)) {
    point_at_stage(g, pipeline, stage);
    for (int i = 0; i < pipeline->operand_count; i++)
        if (pipeline->operands[i]->route == GPU_ROUTE_STREAMED)
            move(g, pipeline->operands[i], &pipeline->ahead);
}

static const char *counter_type(const gpu_lowering *g, const gpu_pipeline *pipeline) {
    return gpu_type(kiln_ir_type(g->ir, pipeline->loop));
}

static void look_ahead(gpu_lowering *g, gpu_pipeline *pipeline, const char *step) {
    pipeline->ahead = (gpu_point){
        .guard = kiln_gpu_let(g, "bool", "%s < %s", step, pipeline->count), pipeline->loop, step};
}

/* A dot that stays in flight keeps the previous step's stage too. */
static int steps_ahead(const gpu_pipeline *pipeline) {
    return (int)kiln_most(pipeline->stages - 1 - pipeline->first_dot->stays_in_flight, 1);
}

static void open(gpu_lowering *g, gpu_pipeline *pipeline) {
    reserve_rings(g, pipeline);
    pipeline->first_dot->stays_in_flight &= pipeline->stages > 3;
    kiln_gpu_barrier(g);
    const char *step = GPU_TEXT(g, "early%u", pipeline->loop);
    kiln_gpu_open(g, GPU_TEXT(g, "KILN_ROLLED for (%s %s = 0; %s < %d; %s++)",
                              counter_type(g, pipeline), step, step, steps_ahead(pipeline), step));
    look_ahead(g, pipeline, step);
    for_each_stream(g, pipeline, step, start_loads);
    for_each_stream(g, pipeline, step, start_copies);
    commit(g);
    for_each_stream(g, pipeline, step, finish);
    kiln_gpu_close(g);
    GPU_LINE(g, "i32 stage%u = 0, spare%u = %d;", pipeline->loop, pipeline->loop,
             steps_ahead(pipeline) % pipeline->stages);
}

/* The products of float64 are few and slow, so they start before the next copies are issued. */
static bool copies_last(const gpu_pipeline *pipeline) {
    return pipeline->first_dot->unit == &kiln_gpu_unit_mma_f64 && pipeline->stages > 2;
}

static void refill(gpu_lowering *g, gpu_pipeline *pipeline) {
    for_each_stream(g, pipeline, GPU_TEXT(g, "spare%u", pipeline->loop), start_copies);
    commit(g);
}

/* After the barrier no thread reads the previous iteration's stage, so it can be refilled. Loads
 * into registers are issued before the barrier, or the compiler would sink them to their stores. */
static void begin_step(gpu_lowering *g, gpu_pipeline *pipeline) {
    kiln_ref loop = pipeline->loop;
    look_ahead(
        g, pipeline,
        kiln_gpu_let(g, counter_type(g, pipeline), "step%u + %d", loop, steps_ahead(pipeline)));
    for_each_stream(g, pipeline, GPU_TEXT(g, "spare%u", loop), start_loads);
    publish(g, steps_ahead(pipeline) - 1);
    if (!copies_last(pipeline)) refill(g, pipeline);
    point_at_stage(g, pipeline, GPU_TEXT(g, "stage%u", loop));
}

static void end_step(gpu_lowering *g, gpu_pipeline *pipeline) {
    kiln_ref loop = pipeline->loop;
    if (pipeline->stages == 1) kiln_gpu_barrier(g);
    if (copies_last(pipeline)) refill(g, pipeline);
    for_each_stream(g, pipeline, GPU_TEXT(g, "spare%u", loop), finish);
    kiln_gpu_await_step(g, pipeline);
    if (pipeline->stages == 1) return;
    if (steps_ahead(pipeline) == pipeline->stages - 1)
        GPU_LINE(g, "spare%u = stage%u;", loop, loop);
    else
        GPU_LINE(g, "if (++spare%u == %d) spare%u = 0;", loop, pipeline->stages, loop);
    GPU_LINE(g, "if (++stage%u == %d) stage%u = 0;", loop, pipeline->stages, loop);
}

static void close(gpu_lowering *g, gpu_pipeline *pipeline) {
    (void)pipeline;
    kiln_gpu_await_dots(g);
    if (has_copies(g)) GPU_LINE(g, "kiln_copy_wait<0>();");
}

const gpu_loader kiln_gpu_loader_threads = {open, begin_step, end_step, close};
