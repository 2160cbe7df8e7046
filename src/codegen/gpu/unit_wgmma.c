/* Products by Hopper's wgmma, in which a warp group multiplies 64 rows asynchronously, straight
 * from shared memory. */
#include "codegen/gpu/dot.h"

enum { GROUP_BITS = 7, GROUP_ROWS = 64, MOST_COLUMNS = 256, PANEL = 64, STEP = 16 };

static int extent_of(const gpu_lowering *g, const gpu_dot *dot, int side) {
    return (int)kiln_power_of_two_above(gpu_size(g, dot->operands[side].outer));
}

/* Warp groups divide the rows, and when those run out the columns, in whole panels. */
static bool accepts(const gpu_lowering *g, const gpu_dot *dot) {
    int groups = g->threads >> GROUP_BITS, blocks = extent_of(g, dot, GPU_ROWS) / GROUP_ROWS;
    if (!(g->target->matrix_units & KILN_MATRIX_WGMMA) || !kiln_dtype_is_half(dot->type) ||
        kiln_ir_type(g->ir, dot->var) != KILN_F32 || !groups || !blocks)
        return false;
    int columns = extent_of(g, dot, GPU_COLUMNS) / (int)kiln_most(groups / blocks, 1);
    int64_t accumulators = (int64_t)columns * kiln_most(blocks / groups, 1) / 2;
    return accumulators <= (groups > 2 ? 64 : MOST_COLUMNS / 2) && groups <= 4 &&
           (groups <= blocks || columns >= PANEL);
}

static void distribute(const gpu_lowering *g, const gpu_dot *dot, kiln_layout *layout) {
    (void)dot;
    kiln_gpu_distribute_fragment(layout);
    kiln_dim_layout *rows = &layout->dims[GPU_ROWS], *columns = &layout->dims[GPU_COLUMNS];
    int row_stride = 16, own_columns = columns->extent;
    for (int bit = KILN_GPU_LANE_BITS; bit < gpu_thread_bits(g); bit++, row_stride *= 2) {
        if (row_stride < rows->extent)
            rows->strides[bit] = row_stride;
        else
            columns->strides[bit] = own_columns /= 2;
    }
}

/* The instruction lists each accumulator register, so its wrapper is generated for each width. */
static const char *define_instruction(gpu_lowering *g, const gpu_dot *dot, int width) {
    kiln_text *out = &g->w.definitions;
    const gpu_operand *rows = &dot->operands[GPU_ROWS];
    bool has_fragment = rows->route == GPU_ROUTE_REGISTERS;
    const char *name = GPU_TEXT(g, "multiply%u", g->w.statement);
    int accumulators = 2 * width;
    kiln_text_printf(out, "KILN_DEFINE_WGMMA_%s(%s, %d, %s, %d, %d, \"%%%d\", \"{",
                     has_fragment ? "FRAGMENT" : "SHARED", name, 4 * width, gpu_type(dot->type),
                     !has_fragment && gpu_is_mn_major(rows),
                     gpu_is_mn_major(&dot->operands[GPU_COLUMNS]), accumulators);
    for (int i = 0; i < accumulators; i++)
        kiln_text_printf(out, "%%%d%s", i, i + 1 < accumulators ? ", " : "}, ");
    if (has_fragment)
        kiln_text_printf(out, "{%%%d, %%%d, %%%d, %%%d}", accumulators + 2, accumulators + 3,
                         accumulators + 4, accumulators + 5);
    else
        kiln_text_printf(out, "%%%d", accumulators + 2);
    kiln_text_printf(out, ", %%%d\"", accumulators + 1);
    for (int i = 0; i < width; i += 2) kiln_text_printf(out, ", KILN_SUMS(%d)", i);
    kiln_text_printf(out, ")\n");
    return name;
}

/* The matrix descriptor of the warp group's part of the tile, from `first` along M or N and from
 * `k` along K. */
static const char *descriptor(gpu_lowering *g, const gpu_dot *dot, int side, int first, int k) {
    const gpu_operand *operand = &dot->operands[side];
    const gpu_shared_tile *tile = &operand->tile;
    int panel_bytes = tile->extents[1] * tile->swizzle, width = tile->swizzle / 2;
    int outer_bytes = gpu_is_mn_major(operand) ? panel_bytes / width : tile->swizzle;
    const char *base = tile->base;
    for (int bit = GROUP_BITS; bit < gpu_thread_bits(g); bit++)
        base = GPU_TEXT(g, "%s + (warp_group >> %d & 1) * %d", base, bit - GROUP_BITS,
                        dot->layout->dims[side].strides[bit] * outer_bytes);
    int bytes =
        first * outer_bytes +
        (gpu_is_mn_major(operand) ? k * tile->swizzle : k / width * panel_bytes + k % width * 2);
    return GPU_TEXT(
        g, "%s + %d",
        kiln_gpu_let(g, "u64", "kiln_descriptor(%s, %d, %d)", base, tile->swizzle, panel_bytes),
        bytes / 16);
}

void kiln_gpu_await_wgmma(gpu_lowering *g, const gpu_dot *dot, int pending) {
    GPU_LINE(g, "kiln_wgmma_wait<%d>();", pending);
    if (!pending) GPU_LINE(g, "kiln_fence_operands(r%u);", dot->var);
}

static void multiply(gpu_lowering *g, const gpu_dot *dot) {
    const kiln_dim_layout *rows = &dot->layout->dims[GPU_ROWS];
    int width = kiln_dim_slots(&dot->layout->dims[GPU_COLUMNS]), blocks = kiln_dim_slots(rows) / 2;
    int count = blocks * (int)kiln_divide_up(gpu_size(g, dot->operands[GPU_ROWS].k_axis), STEP);
    const char **left = kiln_gpu_allocate(g, 2 * (size_t)count, sizeof *left),
               **right = left + count;
    if (!left) return;
    bool has_fragments = dot->operands[GPU_ROWS].route == GPU_ROUTE_REGISTERS;
    for (int i = 0; i < count; i++) {
        int row = kiln_dim_offset(rows, i % blocks * 2), k = i / blocks * STEP;
        right[i] = descriptor(g, dot, GPU_COLUMNS, 0, k);
        left[i] = has_fragments ? kiln_gpu_snapshot(g, "u32x4",
                                                    GPU_TEXT(g, "kiln_fenced_fragment(%s)",
                                                             kiln_gpu_row_fragment(g, dot, row, k)))
                                : descriptor(g, dot, GPU_ROWS, row, k);
    }
    const char *name = define_instruction(g, dot, width);
    if (!dot->stays_in_flight) GPU_LINE(g, "kiln_fence_operands(r%u);", dot->var);
    GPU_LINE(g, "kiln_wgmma_begin();");
    for (int i = 0; i < count; i++)
        GPU_LINE(g, "%s(r%u + %d, r%u + %d, %s, %s, true);", name, dot->var, i % blocks * 2 * width,
                 dot->var, (i % blocks * 2 + 1) * width, left[i], right[i]);
    GPU_LINE(g, "kiln_wgmma_commit();");
    kiln_gpu_await_wgmma(g, dot, dot->stays_in_flight);
}

const gpu_unit kiln_gpu_unit_wgmma = {accepts, distribute, multiply};
