/* Products on the ordinary arithmetic units: each thread adds outer products to a block of sums. */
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
static void spread(const gpu_lowering *g, const gpu_dot *dot, kiln_layout *layout) {
    kiln_spread *spreads = layout->spreads;
    int own[2] = {spreads[0].extent, spreads[1].extent}, bits[2] = {0}, weights[2];
    for (int bit = 0; bit < gpu_thread_bits(g) && own[0] * own[1] > 1; bit++) {
        int side = own[GPU_ROWS] >= own[GPU_COLUMNS] + favours_rows(g) ? GPU_ROWS : GPU_COLUMNS;
        own[side] /= 2;
        bits[side]++;
    }
    int vector = GPU_VECTOR_BYTES / gpu_bytes(kiln_ir_type(g->ir, dot->var));
    for (int side = 0; side < 2; side++)
        weights[side] =
            gpu_is_across(&dot->operands[side]) ? (int)kiln_least(own[side], vector) : 1;
    for (int bit = 0; bits[0] + bits[1]; bit++) {
        int side = bit >= 3 && bit < KILN_GPU_LANE_BITS ? GPU_ROWS : GPU_COLUMNS;
        if (!bits[side]--) bits[side]++, bits[side = !side]--;
        spreads[side].weights[bit] = weights[side];
        weights[side] *= 2;
    }
}

/* Fills `name`[k][slot] for the `count` values of k from `first`. */
static void read_operand(gpu_lowering *g, const gpu_dot *dot, int side, const char *name,
                         gpu_sum first, int count) {
    const gpu_operand *operand = &dot->operands[side];
    const kiln_spread *spread = &dot->layout->spreads[side];
    kiln_dtype type = operand->tile.type;
    int slots = kiln_spread_slots(spread), size = gpu_bytes(type);
    bool is_across = gpu_is_across(operand);
    int lanes =
        is_across ? (int)kiln_least(kiln_spread_run(spread), GPU_VECTOR_BYTES / size) : count;
    GPU_LINE(g, "%s %s[%d][%d];", gpu_type(type), name, count, slots);
    gpu_point point = {0};
    for (int k = 0; k < count; k += is_across ? 1 : lanes)
        for (int slot = 0; slot < slots; slot += is_across ? lanes : 1) {
            point.lanes[operand->outer] =
                kiln_gpu_lane(g, spread, kiln_spread_offset(spread, slot));
            point.lanes[operand->inner].at = (gpu_sum){first.text, first.offset + k};
            const char *vector = kiln_gpu_load_shared(
                g, kiln_gpu_shared_place(g, &operand->tile, &point), lanes * size);
            for (int lane = 0; lane < lanes; lane++) {
                const char *value = kiln_gpu_unpack(g, type, vector, lanes, lane);
                GPU_LINE(g, "%s[%d][%d] = %s;", name, k + !is_across * lane,
                         slot + is_across * lane, value);
            }
        }
}

static void add_products(gpu_lowering *g, const gpu_dot *dot, const char *head, gpu_sum first,
                         int count) {
    kiln_gpu_open(g, head);
    read_operand(g, dot, GPU_ROWS, "rows", first, count);
    read_operand(g, dot, GPU_COLUMNS, "columns", first, count);
    int rows = kiln_spread_slots(&dot->layout->spreads[GPU_ROWS]);
    GPU_LINE(g, "KILN_ADD_PRODUCTS(kiln_multiply_add_%s, r%u, %d, %d, %d, %d)",
             gpu_type(kiln_ir_type(g->ir, dot->var)), dot->var, count, rows,
             kiln_spread_slots(&dot->layout->spreads[GPU_COLUMNS]),
             favours_rows(g) && rows > 1 ? 2 : 1);
    kiln_gpu_close(g);
}

static void multiply(gpu_lowering *g, const gpu_dot *dot) {
    const gpu_operand *rows = &dot->operands[GPU_ROWS];
    int depth = gpu_tile_depth(rows);
    bool both_across = gpu_is_across(rows) && gpu_is_across(&dot->operands[GPU_COLUMNS]);
    int count = both_across ? 1 : GPU_VECTOR_BYTES / gpu_bytes(rows->tile.type);
    bool unrolls = depth <= LONGEST_UNROLLED && !g->slice_depth; /* slices are unrolled already */
    bool is_glsl = g->target->language == KILN_LANGUAGE_GLSL;
    if (is_glsl && !g->target->is_cpu && unrolls) {
        /* GLSL indexes shared memory by vectors, and only a written constant folds into that. */
        for (int k = 0; k < depth; k += count) add_products(g, dot, "", (gpu_sum){NULL, k}, count);
    } else {
        const char *manner = is_glsl && g->target->is_cpu ? "KILN_ROLLED"
                             : unrolls                    ? "KILN_UNROLLED"
                                                          : "KILN_TWICE";
        add_products(g, dot,
                     GPU_TEXT(g, "%s for (i32 k = 0; k < %d; k += %d)", manner, depth, count),
                     (gpu_sum){"k"}, count);
    }
    /* Two work groups hide each other's barriers, if a thread can do with 128 registers. */
    if (g->threads == 256 && kiln_layout_slots(dot->layout) * gpu_bytes(rows->tile.type) <= 256 &&
        !dot->whole_rows)
        g->least_groups = 2;
}

const gpu_unit kiln_gpu_unit_fma = {accepts, spread, multiply};
