/* From a grid of instances to work groups: the kernel's side, and the launcher's. */
#include "codegen/gpu/dot.h"

#include "base/error.h"

#include <inttypes.h>

enum { WARP_GROUP = 128, MOST_GROUPS = 65535 };

typedef struct kiln_gpu_launcher {
    int threads;
    int residents; /* if not 0, so many work groups take turns at all the instances */
    bool is_linear;
    int window_count;
    kiln_gpu_window windows[KILN_MAX_TENSOR_MAPS];
} kiln_gpu_launcher;

int kiln_gpu_all_threads(const gpu_lowering *g) {
    return g->threads + (g->by_engine ? WARP_GROUP : 0);
}

void kiln_gpu_open_instance(gpu_lowering *g) {
    if (g->by_engine)
        kiln_gpu_open(g, "for (u32 instance = blockIdx.x; instance < grid0 * grid1 * grid2; "
                         "instance += gridDim.x)");
    else
        kiln_gpu_open(g, "");
    if (g->has_dot)
        GPU_LINE(g, "const u32x4 place = kiln_place_in_bands(%s, grid0, grid1);",
                 g->by_engine ? "instance" : "blockIdx.x");
    else
        GPU_LINE(g, "const u32x4 place = kiln_place(grid0, grid1);");
}

void kiln_gpu_describe_launch(gpu_lowering *g, kiln_text *parameters, kiln_lowered *out) {
    kiln_gpu_launcher *launcher = kiln_arena_zeroed(&g->ir->arena, 1, sizeof *launcher);
    if (!launcher) {
        g->status = KILN_E_NOMEM;
        return;
    }
    *launcher = (kiln_gpu_launcher){kiln_gpu_all_threads(g),
                                    g->by_engine ? g->target->processors : 0, g->has_dot};
    kiln_text_printf(parameters, "u32 grid0, u32 grid1, u32 grid2");
    for (int i = 0; g->by_engine && i < g->by_engine->operand_count; i++) {
        if (g->by_engine->operands[i]->route != GPU_ROUTE_STREAMED) continue;
        launcher->windows[launcher->window_count++] = g->by_engine->operands[i]->window;
        kiln_text_printf(parameters, ", const __grid_constant__ kiln_map map%d", i);
    }
    out->gpu = launcher;
    out->scratch_bytes = (size_t)g->w.shared_bytes;
}

kiln_status kiln_complete_gpu_launch(const kiln_ir *ir, const kiln_lowered *lowered,
                                     kiln_launch *launch) {
    const kiln_gpu_launcher *launcher = lowered->gpu;
    int64_t *grid = launch->grid, instances = grid[0] * grid[1] * grid[2];
    if (instances > INT32_MAX)
        return kiln_fail(KILN_E_LIMIT,
                         "kernel %s: %" PRId64 " instances, but a GPU runs at most 2^31 - 1",
                         ir->name, instances);
    for (int axis = 0; axis < 3; axis++) launch->words[launch->word_count++] = (uint64_t)grid[axis];
    if (launcher->is_linear || grid[1] > MOST_GROUPS || grid[2] > MOST_GROUPS) {
        grid[0] = launcher->residents ? kiln_least(instances, launcher->residents) : instances;
        grid[1] = grid[2] = 1;
    }
    launch->threads[0] = launcher->threads;
    for (; launch->map_count < launcher->window_count; launch->map_count++)
        KILN_TRY(kiln_gpu_map_window(ir, &launcher->windows[launch->map_count], launch->words,
                                     &launch->maps[launch->map_count]));
    return KILN_OK;
}
