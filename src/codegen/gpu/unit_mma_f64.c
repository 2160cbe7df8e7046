/* Products of float64 on tensor cores. ldmatrix cannot move these, so each thread reads its own
 * elements, from tiles that are padded for that. */
#include "codegen/gpu/dot.h"

enum { STEP = 8, QUAD = 4 };

static bool accepts(const gpu_lowering *g, const gpu_dot *dot) {
    return g->target->matrix_units & KILN_MATRIX_MMA && dot->type == KILN_F64;
}

/* The two elements that a thread has of 8 rows or columns from `first`, as arguments. */
static const char *read_pair(gpu_lowering *g, const gpu_dot *dot, int side, int first, int k) {
    const gpu_operand *operand = &dot->operands[side];
    kiln_dim_layout outer = dot->layout->dims[side], inner = {operand->k_axis, STEP, {1, 2}};
    for (int bit = 0; bit < KILN_GPU_LANE_BITS; bit++) outer.strides[bit] = (1 << bit) / QUAD;
    const char *values[2];
    gpu_point point = {0};
    for (int i = 0; i < 2; i++) {
        point.lanes[operand->outer] = kiln_gpu_lane(g, &outer, first);
        point.lanes[operand->k_axis] = kiln_gpu_lane(g, &inner, k + i * QUAD);
        values[i] = kiln_gpu_read_shared(g, &operand->tile, &point);
    }
    return GPU_TEXT(g, "%s, %s", values[0], values[1]);
}

static void multiply(gpu_lowering *g, const gpu_dot *dot) {
    const kiln_dim_layout *columns = &dot->layout->dims[GPU_COLUMNS],
                          *rows = &dot->layout->dims[GPU_ROWS];
    int width = kiln_dim_slots(columns), height = kiln_dim_slots(rows);
    const char **right = kiln_gpu_allocate(g, (size_t)width, sizeof *right);
    for (int k = 0; k < gpu_size(g, dot->operands[GPU_ROWS].k_axis) && right; k += STEP) {
        for (int j = 0; j < width; j += 2)
            right[j] = read_pair(g, dot, GPU_COLUMNS, kiln_dim_offset(columns, j), k);
        for (int i = 0; i < height; i += 2) {
            const char *upper = read_pair(g, dot, GPU_ROWS, kiln_dim_offset(rows, i), k);
            const char *lower = read_pair(g, dot, GPU_ROWS, kiln_dim_offset(rows, i + 1), k);
            for (int j = 0; j < width; j += 2)
                GPU_LINE(g, "kiln_mma_f64(r%u + %d, r%u + %d, %s, %s, %s);", dot->var,
                         i * width + j, dot->var, (i + 1) * width + j, upper, lower, right[j]);
        }
    }
}

const gpu_unit kiln_gpu_unit_mma_f64 = {accepts, kiln_gpu_distribute_blocks, multiply};
