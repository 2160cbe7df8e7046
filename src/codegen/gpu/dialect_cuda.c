/* CUDA C++. */
#include "codegen/gpu/dialect.h"
#include "codegen/gpu/producer.h"

#include <inttypes.h>

extern const char kiln_prelude_cuda_ptx_cu[], kiln_prelude_cuda_hopper_cu[], kiln_prelude_cuda_cu[],
    kiln_prelude_gpu_casts_h[], kiln_prelude_gpu_common_h[];

static const char *address(gpu_lowering *g, kiln_ref buffer, gpu_sum index) {
    const char *pointer = kiln_gpu_uniform(g, buffer);
    if (index.text) pointer = kiln_gpu_let(g, "auto", "%s + %s", pointer, index.text);
    return index.offset ? GPU_TEXT(g, "(%s + %" PRId64 ")", pointer, index.offset) : pointer;
}

const char *kiln_gpu_await_prior_grid(gpu_lowering *g) {
    const char *pointers = "";
    for (int i = 0; i < g->ir->param_count; i++)
        if (g->ir->params[i].is_buffer)
            pointers = GPU_TEXT(g, "%s%sp%d", pointers, *pointers ? ", " : "", i);
    return GPU_TEXT(g, "kiln_await_prior_grid(%s);", pointers);
}

static void open_kernel(gpu_lowering *g, const kiln_prototype *prototype, kiln_text *text) {
    kiln_text_printf(text, "%s%s%s%s%s\n", kiln_prelude_cuda_ptx_cu,
                     g->uses_hopper ? kiln_prelude_cuda_hopper_cu : "", kiln_prelude_gpu_casts_h,
                     kiln_prelude_cuda_cu, kiln_prelude_gpu_common_h);
    g->prelude_bytes = text->length;
    kiln_text_printf(text, "%sextern \"C\" __global__ void __launch_bounds__(%d",
                     kiln_text_chars(&g->w.definitions), prototype->threads[0]);
    if (g->producer || g->min_groups)
        kiln_text_printf(text, ", %d", g->producer ? 1 : g->min_groups);
    kiln_text_printf(text, ")\n" KILN_ENTRY_NAME "(");
    for (int i = 0; i < g->ir->param_count; i++)
        kiln_text_printf(text, "%s %sp%d, ", gpu_type(g->ir->params[i].type),
                         g->ir->params[i].is_buffer ? "*" : "", i);
    kiln_text_printf(text, "u32 grid0, u32 grid1, u32 grid2");
    for (int i = 0; g->producer && i < g->producer->stream_count + g->producer->store_count; i++)
        kiln_text_printf(text, ", const __grid_constant__ kiln_map map%d", i);
    kiln_text_printf(text, ") {\n  %s\n", g->producer ? "" : kiln_gpu_await_prior_grid(g));
}

const gpu_dialect kiln_gpu_cuda = {
    .float_declaration = "const $0 $1 = $2;",
    .declaration = "const $0 $1 = $2;",
    .function_prefix = "",
    .f32_suffix = "f",
    .has_atomic_add = true,
    .address = address,
    .open_kernel = open_kernel,
};
