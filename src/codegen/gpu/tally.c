/* Atomics on scratch memory, which count. If the old counts are used, they must follow the order of
 * the lanes. So each warp first ranks its own consecutive lanes, in counters of its own, and then
 * adds what the warps before it have counted. Only CUDA has that. */
#include "codegen/gpu/lowering.h"

#include "base/error.h"

#include <inttypes.h>

static bool gives_ranks(const gpu_lowering *g, kiln_ref ref) {
    return g->ir->insts[ref].op == KILN_OP_ATOMIC && !gpu_uses_buffer(g, ref) &&
           g->lifetimes[ref].last_use;
}

void kiln_gpu_lay_out_tallies(gpu_lowering *g) {
    for (kiln_ref i = 1; i < g->count; i++) {
        if (!gives_ranks(g, i)) continue;
        int axis = gpu_first_axis(kiln_ir_axes(g->ir, i));
        int slots = (int)kiln_power_of_two_above(kiln_divide_up(gpu_size(g, axis), g->threads));
        kiln_dim_layout dim = {axis, slots * g->threads};
        for (int bit = 0; bit < gpu_thread_bits(g); bit++)
            dim.strides[bit] = (bit < KILN_GPU_LANE_BITS ? 1 : slots) << bit;
        g->preferred[axis] = dim;
        if (g->target->language != KILN_LANGUAGE_CUDA)
            g->status = kiln_fail(KILN_E_UNAVAILABLE, "kernel %s: only CUDA ranks lanes by a tally",
                                  g->ir->name);
    }
}

static void rank_lanes(gpu_lowering *g, kiln_ref tally, const char **ranks, const char **bins) {
    const kiln_inst *inst = &g->ir->insts[tally];
    const kiln_layout *layout = g->notes[tally].layout;
    int64_t size = (int64_t)g->ir->insts[inst->args[0]].imm, warps = g->threads / KILN_GPU_WARP,
            all = kiln_gpu_reserve(g, warps * size * 4, GPU_VECTOR_BYTES, tally);
    const char *own = kiln_gpu_let(g, "i32", "%" PRId64 " + thread / %d * %" PRId64, all,
                                   KILN_GPU_WARP, size * 4);
    gpu_point point = {0};
    kiln_gpu_load_all(g, tally, layout, &point);
    kiln_gpu_barrier(g);
    GPU_LINE(g, "kiln_clear_warp_counts<%" PRId64 ">(%s);", size, own);
    for (int slot = 0; slot < kiln_layout_slots(layout); slot++) {
        kiln_gpu_move_to_slot(g, layout, slot, &point);
        const char *live = gpu_condition(kiln_gpu_predicate(g, tally, &point));
        bins[slot] =
            kiln_gpu_let(g, "i32", "%s ? %s : 0", live, kiln_gpu_value(g, inst->args[1], &point));
        ranks[slot] = kiln_gpu_snapshot(
            g, "i32",
            GPU_TEXT(g, "kiln_rank_in_warp<%" PRId64 ">(%s, %s, %s)", size, own, bins[slot], live));
    }
    kiln_gpu_barrier(g);
    GPU_LINE(g, "kiln_scan_warp_counts<%" PRId64 ", %" PRId64 ">(%" PRId64 ", %" PRId64 ");", size,
             warps, all, g->notes[inst->args[0]].scratch_offset);
    kiln_gpu_barrier(g);
    for (int slot = 0; slot < kiln_layout_slots(layout); slot++)
        ranks[slot] = kiln_gpu_snapshot(
            g, "i32",
            GPU_TEXT(g, "%s + KILN_SHARED(i32, %s + 4 * %s)", ranks[slot], own, bins[slot]));
}

void kiln_gpu_tally(gpu_lowering *g, kiln_ref tally) {
    const kiln_layout *layout = g->notes[tally].layout;
    int slots = kiln_layout_slots(layout);
    if (gives_ranks(g, tally)) {
        const char **ranks = kiln_gpu_new_values(g, tally),
                   **bins = kiln_gpu_allocate(g, (size_t)slots, sizeof *bins);
        if (ranks && bins) rank_lanes(g, tally, ranks, bins);
        return;
    }
    kiln_gpu_order_access(g, true);
    gpu_point point = {0};
    for (int slot = 0; slot < slots; slot++) {
        kiln_gpu_visit(g, tally, layout, slot, &point);
        const char *live = kiln_gpu_predicate(g, tally, &point);
        gpu_sum at = kiln_gpu_scratch_offset(g, tally, &point);
        kiln_gpu_line_if(g, kiln_gpu_and(g, kiln_gpu_is_leader(g, layout), live),
                         GPU_TEXT(g, "kiln_shared_count(%s, %" PRId64 ");", at.text, at.offset));
    }
}
