/* Products on tensor cores through mma.sync, in blocks of 16 by 16 that ldmatrix reads. */
#include "codegen/gpu/dot.h"

enum { BLOCK = 16, STEP_BYTES = 32 };

const char *kiln_gpu_operand_type(const gpu_lowering *g, const gpu_dot *dot) {
    kiln_dtype sums = kiln_ir_type(g->ir, dot->var);
    bool is_narrow = sums == KILN_F32
                         ? kiln_dtype_is_narrow(dot->type)
                         : sums == KILN_I32 && (dot->type == KILN_I8 || dot->type == KILN_U8);
    if (is_narrow) return gpu_type(dot->type);
    return sums == KILN_F32 && dot->type == KILN_F32 && dot->allows_tf32 ? "tf32" : NULL;
}

static bool accepts(const gpu_lowering *g, const gpu_dot *dot) {
    return g->target->matrix_units & KILN_MATRIX_MMA && kiln_gpu_operand_type(g, dot) &&
           !kiln_dtype_is_float8(dot->type);
}

void kiln_gpu_distribute_fragment(kiln_layout *layout) {
    int *columns = layout->dims[GPU_COLUMNS].strides, *rows = layout->dims[GPU_ROWS].strides;
    columns[0] = 2, columns[1] = 4;
    rows[2] = 1, rows[3] = 2, rows[4] = 4;
}

/* Each warp bit halves the longer side, which minimises the reads of shared memory. */
void kiln_gpu_distribute_blocks(const gpu_lowering *g, const gpu_dot *dot, kiln_layout *layout) {
    kiln_gpu_distribute_fragment(layout);
    int own[2] = {layout->dims[0].extent, layout->dims[1].extent};
    for (int bit = KILN_GPU_LANE_BITS; bit < gpu_thread_bits(g); bit++) {
        bool by_rows =
            own[GPU_ROWS] > BLOCK && (dot->whole_rows || own[GPU_ROWS] >= own[GPU_COLUMNS]);
        int side = by_rows ? GPU_ROWS : GPU_COLUMNS;
        if (own[side] > BLOCK) layout->dims[side].strides[bit] = own[side] /= 2;
    }
}

void kiln_gpu_move_to_fragment(gpu_lowering *g, const gpu_dot *dot, int row, int k, int word,
                               gpu_point *point) {
    const gpu_operand *operand = &dot->operands[GPU_ROWS];
    int lanes = 4 / gpu_bytes(dot->type);
    kiln_dim_layout along = {operand->k_axis, 8 * lanes, {lanes, 2 * lanes}};
    const kiln_dim_layout *rows = &dot->layout->dims[GPU_ROWS];
    point->lanes[operand->outer] = kiln_gpu_lane(g, rows, row + kiln_dim_offset(rows, word % 2));
    point->lanes[operand->k_axis] = kiln_gpu_lane(g, &along, k + word / 2 * 4 * lanes);
}

const char *kiln_gpu_row_fragment(gpu_lowering *g, const gpu_dot *dot, int row, int k) {
    const gpu_operand *operand = &dot->operands[GPU_ROWS];
    int lanes = 4 / gpu_bytes(dot->type);
    const char *words[4];
    gpu_point point = {0};
    for (int i = 0; i < 4; i++) {
        kiln_gpu_move_to_fragment(g, dot, row, k, i, &point);
        words[i] = kiln_gpu_vector(g, operand->value, dot->type, &point, operand->k_axis, lanes,
                                   gpu_bit(operand->k_axis));
    }
    const char *fragment = kiln_gpu_vector_of_words(g, words, GPU_VECTOR_BYTES);
    return dot->type == KILN_F32 ? GPU_TEXT(g, "kiln_as_tf32(%s)", fragment) : fragment;
}

/* ldmatrix: each thread gives the address of one row of one of four matrices of 8 rows by 16
 * bytes. */
static const char *read_fragment(gpu_lowering *g, const gpu_dot *dot, int side, int first, int k) {
    const gpu_operand *operand = &dot->operands[side];
    if (operand->route == GPU_ROUTE_REGISTERS) return kiln_gpu_row_fragment(g, dot, first, k);
    bool is_mn_major = gpu_is_mn_major(operand);
    kiln_dim_layout outer = dot->layout->dims[side], inner = {operand->k_axis, STEP_BYTES};
    for (int bit = 0; bit < KILN_GPU_LANE_BITS; bit++) outer.strides[bit] = 0;
    for (int bit = 0; bit < 3; bit++) (is_mn_major ? &inner : &outer)->strides[bit] = 1 << bit;
    outer.strides[3] = 8;
    inner.strides[4] = GPU_VECTOR_BYTES / gpu_bytes(dot->type);
    gpu_point point = {0};
    point.lanes[operand->outer] = kiln_gpu_lane(g, &outer, first);
    point.lanes[operand->k_axis] = kiln_gpu_lane(g, &inner, k);
    const char *read =
        GPU_TEXT(g, "kiln_load_matrices%s(%s)", is_mn_major ? "_transposed" : "",
                 kiln_gpu_total(g, kiln_gpu_shared_offset(g, &operand->tile, &point)));
    return kiln_gpu_snapshot(g, "u32x4",
                             dot->type == KILN_F32 ? GPU_TEXT(g, "kiln_as_tf32(%s)", read) : read);
}

static void multiply(gpu_lowering *g, const gpu_dot *dot) {
    const kiln_dim_layout *columns = &dot->layout->dims[GPU_COLUMNS],
                          *rows = &dot->layout->dims[GPU_ROWS];
    int width = kiln_dim_slots(columns), height = kiln_dim_slots(rows);
    const char **right = kiln_gpu_allocate(g, (size_t)width, sizeof *right);
    int k_size = gpu_size(g, dot->operands[GPU_ROWS].k_axis);
    for (int k = 0; k < k_size && right; k += STEP_BYTES / gpu_bytes(dot->type)) {
        for (int j = 0; j < width; j += 4)
            right[j] = read_fragment(g, dot, GPU_COLUMNS, kiln_dim_offset(columns, j), k);
        for (int i = 0; i < height; i += 2) {
            const char *left = read_fragment(g, dot, GPU_ROWS, kiln_dim_offset(rows, i), k);
            for (int j = 0; j < width; j += 4)
                GPU_LINE(g, "KILN_MMA_BLOCK(%s, r%u, %d, %d, %s, %s);",
                         kiln_gpu_operand_type(g, dot), dot->var, i * width + j,
                         (i + 1) * width + j, left, right[j]);
        }
    }
}

const gpu_unit kiln_gpu_unit_mma = {accepts, kiln_gpu_distribute_blocks, multiply};
