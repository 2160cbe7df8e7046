/* Products by plain FMA: each thread adds outer products to its block of accumulators. */
#include "codegen/gpu/dot.h"

enum { LONGEST_UNROLLED = 32 };

static bool accepts(const gpu_lowering *g, const gpu_dot *dot) {
    (void)g, (void)dot;
    return true;
}

/* Tall blocks, taken two rows at a time, measure faster on CUDA and OpenCL, and wide ones on
 * Vulkan. */
static bool favours_rows(const gpu_lowering *g) {
    return g->target->language != KILN_LANGUAGE_GLSL;
}

/* A warp is 8 by 4 threads, so that one read of shared memory serves it. Each thread's block is
 * near square, and made of vectors where the tile is contiguous that way. */
static void distribute(const gpu_lowering *g, const gpu_dot *dot, kiln_layout *layout) {
    kiln_dim_layout *dims = layout->dims;
    int own[2] = {dims[0].extent, dims[1].extent}, bits[2] = {0}, strides[2];
    for (int bit = 0; bit < gpu_thread_bits(g) && own[0] * own[1] > 1; bit++) {
        int side = own[GPU_ROWS] >= own[GPU_COLUMNS] + favours_rows(g) ? GPU_ROWS : GPU_COLUMNS;
        own[side] /= 2;
        bits[side]++;
    }
    int vector = GPU_VECTOR_BYTES / gpu_bytes(kiln_ir_type(g->ir, dot->var));
    for (int side = 0; side < 2; side++)
        strides[side] =
            gpu_is_mn_major(&dot->operands[side]) ? (int)kiln_least(own[side], vector) : 1;
    for (int bit = 0; bits[0] + bits[1]; bit++) {
        int side = bit >= 3 && bit < KILN_GPU_LANE_BITS ? GPU_ROWS : GPU_COLUMNS;
        if (!bits[side]--) bits[side]++, bits[side = !side]--;
        dims[side].strides[bit] = strides[side];
        strides[side] *= 2;
    }
}

/* Fills `name`[k][slot] for the `count` values of k from `first`. */
static void read_operand(gpu_lowering *g, const gpu_dot *dot, int side, const char *name,
                         gpu_sum first, int count) {
    const gpu_operand *operand = &dot->operands[side];
    const kiln_dim_layout *dim = &dot->layout->dims[side];
    kiln_dtype type = operand->tile.type;
    int slots = kiln_dim_slots(dim), size = gpu_bytes(type);
    bool is_mn_major = gpu_is_mn_major(operand);
    int lanes = is_mn_major ? (int)kiln_least(kiln_dim_run(dim), GPU_VECTOR_BYTES / size) : count;
    GPU_LINE(g, "%s %s[%d][%d];", gpu_type(type), name, count, slots);
    gpu_point point = {0};
    for (int k = 0; k < count; k += is_mn_major ? 1 : lanes)
        for (int slot = 0; slot < slots; slot += is_mn_major ? lanes : 1) {
            point.lanes[operand->outer] = kiln_gpu_lane(g, dim, kiln_dim_offset(dim, slot));
            point.lanes[operand->k_axis].at = (gpu_sum){first.text, first.offset + k};
            const char *vector = kiln_gpu_load_shared(
                g, kiln_gpu_shared_offset(g, &operand->tile, &point), lanes * size);
            for (int lane = 0; lane < lanes; lane++) {
                const char *value = kiln_gpu_unpack(g, type, vector, lanes, lane);
                GPU_LINE(g, "%s[%d][%d] = %s;", name, k + !is_mn_major * lane,
                         slot + is_mn_major * lane, value);
            }
        }
}

static void add_products(gpu_lowering *g, const gpu_dot *dot, const char *head, gpu_sum first,
                         int count) {
    kiln_gpu_open(g, head);
    read_operand(g, dot, GPU_ROWS, "rows", first, count);
    read_operand(g, dot, GPU_COLUMNS, "columns", first, count);
    int rows = kiln_dim_slots(&dot->layout->dims[GPU_ROWS]);
    GPU_LINE(g, "KILN_ADD_PRODUCTS(kiln_multiply_add_%s, r%u, %d, %d, %d, %d)",
             gpu_type(kiln_ir_type(g->ir, dot->var)), dot->var, count, rows,
             kiln_dim_slots(&dot->layout->dims[GPU_COLUMNS]), favours_rows(g) && rows > 1 ? 2 : 1);
    kiln_gpu_close(g);
}

static void multiply(gpu_lowering *g, const gpu_dot *dot) {
    const gpu_operand *rows = &dot->operands[GPU_ROWS];
    int k_size = gpu_tile_k(rows);
    bool both_mn_major = gpu_is_mn_major(rows) && gpu_is_mn_major(&dot->operands[GPU_COLUMNS]);
    int count = both_mn_major ? 1 : GPU_VECTOR_BYTES / gpu_bytes(rows->tile.type);
    bool unrolls = k_size <= LONGEST_UNROLLED && !g->k_slice; /* slices are unrolled already */
    bool is_glsl = g->target->language == KILN_LANGUAGE_GLSL;
    if (is_glsl && !g->target->is_cpu && unrolls) {
        /* GLSL indexes shared memory by uvec4, and that division folds only for a literal
         * offset. */
        for (int k = 0; k < k_size; k += count) add_products(g, dot, "", (gpu_sum){NULL, k}, count);
    } else {
        const char *manner = is_glsl && g->target->is_cpu ? "KILN_ROLLED"
                             : unrolls                    ? "KILN_UNROLLED"
                                                          : "KILN_TWICE";
        add_products(g, dot,
                     GPU_TEXT(g, "%s for (i32 k = 0; k < %d; k += %d)", manner, k_size, count),
                     (gpu_sum){"k"}, count);
    }
    /* Several work groups hide each other's barriers, if a thread fits in 128 registers. */
    if (g->threads <= 256 &&
        kiln_layout_slots(dot->layout) * gpu_bytes(rows->tile.type) <= g->threads &&
        !dot->whole_rows)
        g->min_groups = (int)kiln_least(512 / g->threads, 4);
}

const gpu_unit kiln_gpu_unit_fma = {accepts, distribute, multiply};
