/* Products by Hopper's wgmma, in which a warp group multiplies 64 rows asynchronously, straight
 * from shared memory. */
#include "codegen/gpu/producer.h"

#include "passes/rewriter.h"

enum { GROUP_BITS = 7, GROUP_ROWS = 64, MOST_COLUMNS = 256, PANEL = 64, STEP_BYTES = 32 };

static int row_blocks(const gpu_lowering *g, const gpu_dot *dot) {
    return (int)kiln_power_of_two_above(gpu_size(g, dot->operands[GPU_ROWS].outer)) / GROUP_ROWS;
}

/* Warp groups divide the rows, and when those run out the columns, in whole panels. */
static int own_columns(const gpu_lowering *g, const gpu_dot *dot) {
    int size = gpu_size(g, dot->operands[GPU_COLUMNS].outer);
    int sharers = (g->threads >> GROUP_BITS) / row_blocks(g, dot);
    return (int)(sharers > 1 ? kiln_power_of_two_above(size) / sharers : kiln_round_up(size, 16));
}

static bool accepts(const gpu_lowering *g, const gpu_dot *dot) {
    int groups = g->threads >> GROUP_BITS, blocks = row_blocks(g, dot);
    if (!(g->target->matrix_units & KILN_MATRIX_WGMMA) || !kiln_gpu_operand_type(g, dot) ||
        !groups || !blocks)
        return false;
    int64_t accumulators = (int64_t)own_columns(g, dot) * kiln_most(blocks / groups, 1) / 2;
    return accumulators <= (groups > 2 ? 64 : MOST_COLUMNS / 2) && groups <= 4 &&
           (groups <= blocks || own_columns(g, dot) >= PANEL);
}

static void distribute(const gpu_lowering *g, const gpu_dot *dot, kiln_layout *layout) {
    kiln_gpu_distribute_fragment(layout);
    kiln_dim_layout *rows = &layout->dims[GPU_ROWS], *columns = &layout->dims[GPU_COLUMNS];
    /* Fragments may hold any rows. A thread whose two are neighbours loads their words together. */
    for (int bit = 0; bit < KILN_GPU_LANE_BITS && dot->decodes; bit++) rows->strides[bit] *= 2;
    int row_stride = 16, share = columns->extent;
    for (int bit = KILN_GPU_LANE_BITS; bit < gpu_thread_bits(g); bit++, row_stride *= 2) {
        if (row_stride < rows->extent)
            rows->strides[bit] = row_stride;
        else
            columns->strides[bit] = share /= 2;
    }
    if (share == columns->extent) columns->extent = own_columns(g, dot);
}

/* A thread's accumulators in each of its rows. */
static int width_of(const gpu_dot *dot) { return kiln_dim_slots(&dot->layout->dims[GPU_COLUMNS]); }
static int blocks_of(const gpu_dot *dot) {
    return kiln_dim_slots(&dot->layout->dims[GPU_ROWS]) / 2;
}
static int step_of(const gpu_dot *dot) { return STEP_BYTES / gpu_bytes(dot->type); }
static int steps_of(const gpu_lowering *g, const gpu_dot *dot) {
    return (int)kiln_divide_up(gpu_size(g, dot->operands[GPU_ROWS].k_axis), step_of(dot));
}
static bool has_fragments(const gpu_dot *dot) {
    return dot->operands[GPU_ROWS].route == GPU_ROUTE_REGISTERS;
}

/* The instruction lists each accumulator register, so its wrapper is generated for each dot. */
static void define_instruction(gpu_lowering *g, const gpu_dot *dot, int width) {
    kiln_text *out = &g->w.definitions;
    int accumulators = 2 * width;
    kiln_text_printf(out, "KILN_DEFINE_WGMMA_%s(multiply%u, %d, %s, %d, %d, \"%%%d\", \"{",
                     has_fragments(dot) ? "FRAGMENT" : "SHARED", dot->statement, 4 * width,
                     kiln_gpu_operand_type(g, dot),
                     !has_fragments(dot) && gpu_is_mn_major(&dot->operands[GPU_ROWS]),
                     gpu_is_mn_major(&dot->operands[GPU_COLUMNS]), accumulators);
    for (int i = 0; i < accumulators; i++)
        kiln_text_printf(out, "%%%d%s", i, i + 1 < accumulators ? ", " : "}, ");
    if (has_fragments(dot))
        kiln_text_printf(out, "{%%%d, %%%d, %%%d, %%%d}", accumulators + 2, accumulators + 3,
                         accumulators + 4, accumulators + 5);
    else
        kiln_text_printf(out, "%%%d", accumulators + 2);
    kiln_text_printf(out, ", %%%d\"", accumulators + 1);
    for (int i = 0; i < width; i += 2)
        kiln_text_printf(out, ", KILN_%sSUMS(%d)", kiln_dtype_is_float(dot->type) ? "" : "INTEGER_",
                         i);
    kiln_text_printf(out, ")\n");
}

/* The matrix descriptor of the warp group's part of the tile, from `first` along M or N and from
 * `k` along K. */
static const char *descriptor(gpu_lowering *g, const gpu_dot *dot, int side, int first, int k) {
    const gpu_operand *operand = &dot->operands[side];
    const gpu_shared_tile *tile = operand->stream ? &operand->stream->tile : &operand->tile;
    int size = gpu_bytes(tile->type), panel_bytes = tile->extents[1] * tile->swizzle,
        width = tile->swizzle / size;
    int outer_bytes = gpu_is_mn_major(operand) ? panel_bytes / width : tile->swizzle;
    const char *base = tile->base;
    for (int bit = GROUP_BITS; bit < gpu_thread_bits(g); bit++)
        base = GPU_TEXT(g, "%s + (warp_group >> %d & 1) * %d", base, bit - GROUP_BITS,
                        dot->layout->dims[side].strides[bit] * outer_bytes);
    int bytes =
        first * outer_bytes +
        (gpu_is_mn_major(operand) ? k * tile->swizzle : k / width * panel_bytes + k % width * size);
    return GPU_TEXT(
        g, "%s + %d",
        kiln_gpu_let(g, "u64", "kiln_descriptor(%s, %d, %d)", base, tile->swizzle, panel_bytes),
        bytes / 16);
}

static int first_row(const gpu_dot *dot, int block) {
    return kiln_dim_offset(&dot->layout->dims[GPU_ROWS], 2 * block);
}

static void fill_fragments(gpu_lowering *g, const gpu_dot *dot) {
    for (int step = 0; step < steps_of(g, dot); step++)
        for (int block = 0; block < blocks_of(dot); block++) {
            const char *value =
                kiln_gpu_row_fragment(g, dot, first_row(dot, block), step * step_of(dot));
            GPU_LINE(g, "fragments%u[%d][%d] = kiln_fenced_fragment(%s);", dot->statement, step,
                     block, value);
        }
}

void kiln_gpu_declare_fragments(gpu_lowering *g, const gpu_dot *dot) {
    GPU_LINE(g, "u32x4 fragments%u[%d][%d];", dot->statement, steps_of(g, dot), blocks_of(dot));
}

/* One instruction: into `sums`, whose rows are `width` apart. */
static void issue(gpu_lowering *g, const gpu_dot *dot, const char *sums, int width, int block,
                  int column, int step, bool adds) {
    int k = step * step_of(dot);
    const char *left = has_fragments(dot)
                           ? GPU_TEXT(g, "fragments%u[%d][%d]", dot->statement, step, block)
                           : descriptor(g, dot, GPU_ROWS, first_row(dot, block), k);
    const char *right = descriptor(g, dot, GPU_COLUMNS, column, k);
    GPU_LINE(g, "multiply%u(%s, %s + %d, %s, %s, %s);", dot->statement, sums, sums, width, left,
             right, adds ? "true" : "false");
}

static void begin(gpu_lowering *g, const gpu_dot *dot) {
    for (int side = 0; side <= !has_fragments(dot); side++) descriptor(g, dot, side, 0, 0);
    GPU_LINE(g, "kiln_wgmma_begin();");
}

static void issue_all(gpu_lowering *g, const gpu_dot *dot) {
    int width = width_of(dot);
    begin(g, dot);
    for (int step = 0; step < steps_of(g, dot); step++)
        for (int block = 0; block < blocks_of(dot); block++)
            issue(g, dot, GPU_TEXT(g, "r%u + %d", dot->var, 2 * block * width), width, block, 0,
                  step, step || !dot->overwrites);
}

/* Tensor cores keep only about 14 bits of a sum of float8 products. So each dot is summed apart, a
 * block at a time, and added to the variable in float32. */
static void multiply_float8(gpu_lowering *g, const gpu_dot *dot) {
    enum { WIDEST = 32 };
    int all = width_of(dot), width = all > WIDEST ? all / 2 : all;
    define_instruction(g, dot, width);
    for (int block = 0; block < blocks_of(dot); block++)
        for (int first = 0; first < all; first += width) {
            /* A wait that passes at once ends the basic block, or ptxas would overlap two parts,
             * and spill. */
            if (block || first) kiln_gpu_acquire_streams(g, dot->statement);
            kiln_gpu_open(g, "");
            GPU_LINE(g, "f32 part[%d];", 2 * width);
            begin(g, dot);
            for (int step = 0; step < steps_of(g, dot); step++)
                issue(g, dot, "part", width, block, 4 * first, step, step);
            GPU_LINE(g, "kiln_wgmma_commit(), kiln_wgmma_wait<0>(), kiln_fence_operands(part);");
            if (block + 1 == blocks_of(dot) && first + width == all)
                kiln_gpu_release_streams(g, dot->statement);
            GPU_LINE(g, "kiln_add_part(r%u + %d, %d, part);", dot->var, 2 * block * all + first,
                     all);
            kiln_gpu_close(g);
        }
}

static const gpu_dot *held_dot(const gpu_lowering *g) {
    return g->producer ? g->producer->held_dot : NULL;
}

static const char *after_first_step(gpu_lowering *g) {
    return GPU_TEXT(g, "if (step%u > 0)", g->producer->pipeline->loop);
}

/* Waits for the oldest `count` of those in flight. ptxas moves a wait to the top of its basic
 * block, so that for a held dot gets a block of its own, after the work that should overlap it. */
static void land(gpu_lowering *g, int count) {
    gpu_writer *w = &g->w;
    for (int i = 0; i < count; i++) {
        const gpu_dot *dot = w->in_flight[i];
        bool is_held = dot == held_dot(g) && w->statement < g->producer->pipeline->end;
        const char *wait = GPU_TEXT(g, "kiln_wgmma_wait<%d>();", w->in_flight_count - i - 1);
        kiln_gpu_open(g, is_held ? after_first_step(g) : "");
        GPU_LINE(g, "%s", wait);
        if (!dot->stays_in_flight) kiln_gpu_release_streams(g, dot->statement);
        kiln_gpu_close(g);
        GPU_LINE(g, "%skiln_fence_operands(r%u);", is_held ? wait : "", dot->var);
    }
    w->in_flight_count -= count;
    for (int i = 0; i < w->in_flight_count; i++) w->in_flight[i] = w->in_flight[i + count];
}

void kiln_gpu_await_dots(gpu_lowering *g) { land(g, g->w.in_flight_count); }

void kiln_gpu_await_dots_before(gpu_lowering *g, kiln_ref statement) {
    const kiln_inst *insts = g->ir->insts;
    kiln_op op = insts[statement].op;
    kiln_ref end = op == KILN_OP_IF ? kiln_ir_block_end(g->ir, statement) : statement;
    int count = 0;
    for (kiln_ref i = statement; i <= end && g->w.in_flight_count; i++) {
        if (insts[i].op == KILN_OP_LOOP || insts[i].op >= KILN_OP_BREAK ||
            (insts[i].op == KILN_OP_DOT && i > statement))
            count = g->w.in_flight_count;
        for (int n = count; n < g->w.in_flight_count; n++)
            if (insts[i].args[0] == g->w.in_flight[n]->var) count = n + 1;
    }
    land(g, count);
}

void kiln_gpu_await_step(gpu_lowering *g, const gpu_pipeline *pipeline) {
    if (pipeline->first_dot->stays_in_flight)
        GPU_LINE(g, "kiln_wgmma_wait<1>();");
    else
        kiln_gpu_await_dots(g);
}

static void commit(gpu_lowering *g, const gpu_dot *dot) {
    GPU_LINE(g, "kiln_wgmma_commit();");
    g->w.in_flight[g->w.in_flight_count++] = dot;
}

void kiln_gpu_start_held_dot(gpu_lowering *g, const char *head) {
    const gpu_dot *dot = held_dot(g);
    kiln_gpu_open(g, head);
    kiln_gpu_acquire_streams(g, dot->statement);
    issue_all(g, dot);
    commit(g, dot);
    kiln_gpu_close(g);
    if (*head) GPU_LINE(g, "else kiln_wgmma_commit(); /* so that the waits count alike */");
}

/* Each fragment is decoded while the tensor cores multiply the one before it. */
static void multiply_decoded(gpu_lowering *g, const gpu_dot *dot) {
    kiln_gpu_await_dots(g);
    define_instruction(g, dot, width_of(dot));
    kiln_gpu_declare_fragments(g, dot);
    if (!dot->stays_in_flight) GPU_LINE(g, "kiln_fence_operands(r%u);", dot->var);
    for (int step = 0, steps = steps_of(g, dot); step < steps; step++) {
        const char *value = kiln_gpu_row_fragment(g, dot, 0, step * step_of(dot));
        GPU_LINE(g, "fragments%u[%d][0] = kiln_fenced_fragment(%s);", dot->statement, step, value);
        begin(g, dot);
        issue(g, dot, GPU_TEXT(g, "r%u", dot->var), width_of(dot), 0, 0, step,
              step || !dot->overwrites);
        if (step + 1 < steps) GPU_LINE(g, "kiln_wgmma_commit(), kiln_wgmma_wait<1>();");
    }
    commit(g, dot);
}

static void multiply(gpu_lowering *g, const gpu_dot *dot) {
    if (dot->decodes) {
        multiply_decoded(g, dot);
        return;
    }
    const gpu_dot *held = held_dot(g);
    if (dot == held || g->w.in_flight_count + 1 >= GPU_MOST_IN_FLIGHT) kiln_gpu_await_dots(g);
    if (has_fragments(dot) && dot != held) kiln_gpu_declare_fragments(g, dot);
    if (has_fragments(dot)) fill_fragments(g, dot);
    if (kiln_dtype_is_float8(dot->type)) {
        kiln_gpu_await_dots(g);
        multiply_float8(g, dot);
        return;
    }
    define_instruction(g, dot, width_of(dot));
    if (!dot->stays_in_flight && !dot->overwrites)
        GPU_LINE(g, "kiln_fence_operands(r%u);", dot->var);
    if (dot == held) return;
    bool starts_held = held && dot == g->producer->pipeline->first_dot;
    if (starts_held && g->producer->takes_turns) kiln_gpu_begin_turn(g);
    issue_all(g, dot);
    commit(g, dot);
    if (starts_held) kiln_gpu_start_held_dot(g, after_first_step(g));
    if (starts_held && g->producer->takes_turns) kiln_gpu_end_turn(g);
    /* A tile that was made for this dot alone may be overwritten by the next statement. */
    if (dot->operands[0].route == GPU_ROUTE_AT_DOT || dot->operands[1].route == GPU_ROUTE_AT_DOT)
        kiln_gpu_await_dots(g);
}

const gpu_unit kiln_gpu_unit_wgmma = {accepts, distribute, multiply};
