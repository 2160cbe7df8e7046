/* From a grid of instances to work groups: the kernel's side, and the launcher's. */
#include "codegen/gpu/launch.h"

#include "base/error.h"
#include "codegen/gpu/producer.h"

#include <inttypes.h>

enum { MOST_GROUPS = 65535 };

static bool is_cuda(const gpu_lowering *g) { return g->target->language == KILN_LANGUAGE_CUDA; }

void kiln_gpu_open_instance(gpu_lowering *g) {
    const char *order = g->has_dot ? "grouped" : "linear";
    if (g->producer) {
        kiln_gpu_open(g, "for (u32 wave = 0, instance; (instance = kiln_instance_in(wave)) < "
                         "grid0 * grid1 * grid2; wave++)");
    } else {
        kiln_gpu_open(g, "");
        GPU_LINE(g, "const u32 instance = %s;", is_cuda(g) ? "blockIdx.x" : "kiln_group()");
    }
    if (!is_cuda(g)) GPU_LINE(g, "if (instance >= grid0 * grid1 * grid2) return;");
    GPU_LINE(g, "const u32x4 program_id = %skiln_%s_program_id(instance, grid0, grid1);",
             is_cuda(g) && !g->has_dot
                 ? "gridDim.x == grid0 ? u32x4{blockIdx.x, blockIdx.y, blockIdx.z} : "
                 : "",
             order);
}

static void describe_words(const gpu_lowering *g, kiln_prototype *prototype) {
    for (int i = 0; i < g->ir->param_count; i++) {
        const kiln_param *param = &g->ir->params[i];
        prototype->kinds[i] = !param->is_buffer ? (uint8_t)kiln_most(gpu_bytes(param->type), 4)
                              : param->written  ? KILN_WORD_WRITTEN
                              : gpu_is_image(g, param->ref) ? KILN_WORD_IMAGE
                                                            : KILN_WORD_BUFFER;
    }
    prototype->word_count = g->ir->param_count;
    for (int axis = 0; axis < 3; axis++) prototype->kinds[prototype->word_count++] = 4;
}

void kiln_gpu_describe_launch(gpu_lowering *g, kiln_lowered *out) {
    kiln_gpu_launcher *launcher = kiln_arena_zeroed(&g->ir->arena, 1, sizeof *launcher);
    if (!launcher) {
        g->status = KILN_E_NOMEM;
        return;
    }
    *launcher = (kiln_gpu_launcher){g->producer ? g->target->processors : 0,
                                    g->has_dot || !is_cuda(g), g->target->max_groups[0]};
    const gpu_producer *producer = g->producer;
    for (int i = 0; producer && i < producer->stream_count; i++)
        launcher->windows[launcher->window_count++] = producer->streams[i].window;
    for (int i = 0; producer && i < producer->store_count; i++)
        launcher->windows[launcher->window_count++] = producer->stores[i].window;
    out->gpu = launcher;
    out->scratch_bytes = (size_t)g->w.shared_bytes;
    describe_words(g, &out->prototype);
    for (int axis = 0; axis < 3; axis++) out->prototype.threads[axis] = g->local_size[axis];
    if (producer) out->prototype.threads[0] = gpu_consumers(g) + GPU_WARP_GROUP;
    out->prototype.subgroup_size = g->subgroup_size;
    out->prototype.takes_addresses = g->target->has_addresses;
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
        int64_t groups = launcher->persistent_groups
                             ? kiln_least(instances, launcher->persistent_groups)
                             : instances;
        grid[1] = kiln_divide_up(groups, launcher->max_grid_x);
        grid[0] = kiln_divide_up(groups, grid[1]);
        grid[2] = 1;
    }
    for (; launch->map_count < launcher->window_count; launch->map_count++)
        KILN_TRY(kiln_gpu_map_window(ir, &launcher->windows[launch->map_count], launch->words,
                                     &launch->maps[launch->map_count]));
    return KILN_OK;
}
