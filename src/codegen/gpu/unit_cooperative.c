/* Products through Vulkan's cooperative matrices. If their layout is known, they are made from a
 * variable's registers for each dot, at no cost. Otherwise a variable is the sum of its registers
 * and of the matrices c<var>[], which are added to them through shared memory when it is read. */
#include "codegen/gpu/dot.h"

#include <inttypes.h>

enum { BLOCK = 16, ROW_SLOTS = 2, COLUMN_SLOTS = 4, BLOCK_BYTES = BLOCK * BLOCK * 4 };

static bool accepts(const gpu_lowering *g, const gpu_dot *dot) {
    return g->target->matrix_units & KILN_MATRIX_COOPERATIVE && g->subgroup_size == KILN_GPU_WARP &&
           dot->type == KILN_F16 && kiln_ir_type(g->ir, dot->var) == KILN_F32;
}

static int block_count(const kiln_layout *layout) {
    return kiln_layout_slots(layout) / (ROW_SLOTS * COLUMN_SLOTS);
}

static const char *make_block(gpu_lowering *g, const gpu_dot *dot, int slot, int k) {
    int row = kiln_dim_offset(&dot->layout->dims[GPU_ROWS], slot);
    return GPU_TEXT(g, "kiln_rows_of(%s)", kiln_gpu_row_fragment(g, dot, row, k));
}

static const char *held_block(gpu_lowering *g, const gpu_dot *dot, int slot, int k) {
    return GPU_TEXT(g, "held%u_%d_%d", dot->statement, slot, k);
}

void kiln_gpu_hold_blocks(gpu_lowering *g, const gpu_dot *dot, const char *guard) {
    for (int is_declared = 0; is_declared < 2; is_declared++) {
        if (is_declared) kiln_gpu_open(g, GPU_TEXT(g, "if (%s)", guard));
        for (int slot = 0; slot < kiln_dim_slots(&dot->layout->dims[GPU_ROWS]); slot += ROW_SLOTS)
            for (int k = 0; k < gpu_tile_k(&dot->operands[GPU_ROWS]); k += BLOCK) {
                const char *value = is_declared ? make_block(g, dot, slot, k) : "kiln_rows(0.0hf)";
                GPU_LINE(g, "%s%s = %s;", is_declared ? "" : "kiln_rows ",
                         held_block(g, dot, slot, k), value);
            }
    }
    kiln_gpu_close(g);
}

static const char *read_block(gpu_lowering *g, const gpu_dot *dot, int side, int slot, int k) {
    const gpu_operand *operand = &dot->operands[side];
    if (operand->route == GPU_ROUTE_HELD) return held_block(g, dot, slot, k);
    const char *name = GPU_TEXT(g, "v%d", g->w.name_count++);
    if (operand->route == GPU_ROUTE_REGISTERS) {
        const char *block = make_block(g, dot, slot, k);
        GPU_LINE(g, "kiln_rows %s = %s;", name, block);
        return name;
    }
    kiln_dim_layout warps = dot->layout->dims[side];
    int first = kiln_dim_offset(&warps, slot);
    for (int bit = 0; bit < KILN_GPU_LANE_BITS; bit++) warps.strides[bit] = 0;
    gpu_point point = {0};
    point.lanes[operand->outer] = kiln_gpu_lane(g, &warps, first);
    point.lanes[operand->k_axis].at.offset = k;
    gpu_sum at = kiln_gpu_shared_offset(g, &operand->tile, &point);
    bool by_rows = gpu_is_mn_major(operand) == (side == GPU_COLUMNS);
    GPU_LINE(g, "kiln_%s %s;", side == GPU_ROWS ? "rows" : "columns", name);
    GPU_LINE(g, "kiln_load_block(%s, %s, %" PRId64 ", %d, kiln_by_%s);", name, at.text, at.offset,
             operand->tile.pitch, by_rows ? "rows" : "columns");
    return name;
}

/* Moves each block between the variable's registers and a matrix, by this macro. */
static void move_blocks(gpu_lowering *g, const gpu_dot *dot, const char *macro) {
    int slots = kiln_dim_slots(&dot->layout->dims[GPU_COLUMNS]), width = slots / COLUMN_SLOTS;
    for (int i = 0; i < block_count(dot->layout) && g->target->has_known_fragments; i++) {
        int upper = i / width * ROW_SLOTS * slots + i % width * COLUMN_SLOTS;
        GPU_LINE(g, "%s(c%u[%d], r%u, %d, %d);", macro, dot->var, i, dot->var, upper,
                 upper + slots);
    }
}

static void multiply(gpu_lowering *g, const gpu_dot *dot) {
    move_blocks(g, dot, "kiln_gather_sums");
    int width = kiln_dim_slots(&dot->layout->dims[GPU_COLUMNS]) / COLUMN_SLOTS;
    const char **right = kiln_gpu_allocate(g, (size_t)width, sizeof *right);
    for (int k = 0; k < gpu_tile_k(&dot->operands[GPU_ROWS]) && right; k += BLOCK) {
        for (int j = 0; j < width; j++)
            right[j] = read_block(g, dot, GPU_COLUMNS, j * COLUMN_SLOTS, k);
        for (int first = 0; first < block_count(dot->layout); first += width) {
            const char *left = read_block(g, dot, GPU_ROWS, first / width * ROW_SLOTS, k);
            for (int j = 0; j < width; j++)
                GPU_LINE(g, "c%u[%d] = coopMatMulAdd(%s, %s, c%u[%d]);", dot->var, first + j, left,
                         right[j], dot->var, first + j);
        }
    }
    move_blocks(g, dot, "kiln_scatter_sums");
}

void kiln_gpu_clear_matrices(gpu_lowering *g, kiln_ref var, bool declares) {
    int count = block_count(g->notes[var].layout);
    if (declares) GPU_LINE(g, "kiln_sums c%u[%d];", var, count);
    for (int i = 0; i < count && (declares || !g->target->has_known_fragments); i++)
        GPU_LINE(g, "c%u[%d] = kiln_sums(0.0);", var, i);
}

/* A thread has two pairs of columns in each of two rows of a block, as with mma.sync. */
void kiln_gpu_collect_matrices(gpu_lowering *g, kiln_ref var) {
    if (g->target->has_known_fragments) return;
    const kiln_layout *layout = g->notes[var].layout;
    int slots = kiln_dim_slots(&layout->dims[GPU_COLUMNS]), width = slots / COLUMN_SLOTS;
    int64_t base =
        kiln_gpu_reserve(g, (int64_t)g->threads / KILN_GPU_WARP * BLOCK_BYTES, GPU_VECTOR_BYTES, 0);
    const char *block =
        kiln_gpu_let(g, "i32", "%" PRId64 " + (thread >> 5) * %d", base, BLOCK_BYTES);
    const char *own =
        kiln_gpu_let(g, "i32", "%s + (thread >> 2 & 7) * 64 + (thread & 3) * 8", block);
    kiln_gpu_barrier(g);
    for (int i = 0; i < block_count(layout); i++) {
        GPU_LINE(g, "kiln_store_sums(c%u[%d], %s);", var, i, block);
        for (int row = 0; row < ROW_SLOTS; row++)
            for (int column = 0; column < COLUMN_SLOTS; column++) {
                gpu_sum at = {own, 4 * (row * 8 * BLOCK + column / 2 * 8 + column % 2)};
                GPU_LINE(g, "r%u[%d] += %s;", var,
                         (i / width * ROW_SLOTS + row) * slots + i % width * COLUMN_SLOTS + column,
                         kiln_gpu_unpack(g, KILN_F32, kiln_gpu_load_shared(g, at, 4), 1, 0));
            }
    }
    kiln_gpu_clear_matrices(g, var, false);
}

const gpu_unit kiln_gpu_unit_cooperative = {accepts, kiln_gpu_distribute_blocks, multiply};
