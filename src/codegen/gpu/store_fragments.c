/* The epilogue that stores a tensor core's accumulator. A thread holds pairs of columns, which
 * store poorly: with half types, four threads cover only half of a 32-byte sector. */
#include "codegen/gpu/dot.h"

#include <inttypes.h>

enum { PAIR = 2, QUAD = 4, BLOCK_COLUMNS = PAIR * QUAD };

/* The layout of the columns, if the store has a matrix unit's layout and whole runs of `width`. */
static const kiln_dim_layout *fragment_columns(const gpu_lowering *g, kiln_ref store, int width) {
    const kiln_layout *layout = g->notes[store].layout;
    for (int i = 0; i < layout->rank && layout->rank == 2; i++) {
        const kiln_dim_layout *columns = &layout->dims[i];
        if (columns->strides[0] == PAIR && columns->strides[1] == 2 * PAIR &&
            (kiln_dim_thread_span(columns) & (width - 1)) == BLOCK_COLUMNS - PAIR &&
            columns->extent % width == 0)
            return columns;
    }
    return NULL;
}

static const kiln_dim_layout *other_dim(const kiln_layout *layout, const kiln_dim_layout *dim) {
    return &layout->dims[dim == layout->dims];
}

static const char *pair_at(gpu_lowering *g, kiln_ref store, const kiln_dim_layout *columns,
                           int column, gpu_point *point) {
    const kiln_inst *inst = &g->ir->insts[store];
    point->lanes[columns->axis] = kiln_gpu_lane(g, columns, column);
    return kiln_gpu_vector(g, inst->args[3], inst->type, point, columns->axis, PAIR, 0);
}

/* Four threads exchange pairs by shuffles, until each has eight consecutive columns. */
static void store_by_quads(gpu_lowering *g, kiln_ref store, const kiln_dim_layout *columns) {
    const kiln_layout *layout = g->notes[store].layout;
    kiln_dim_layout widened = *columns;
    widened.strides[0] = BLOCK_COLUMNS, widened.strides[1] = 2 * BLOCK_COLUMNS;
    gpu_point point = {0};
    for (int slot = 0, slots = kiln_layout_slots(layout); slot < slots; slot++) {
        kiln_gpu_visit(g, store, layout, slot, &point);
        int first = (int)point.lanes[columns->axis].at.offset - (QUAD - 1) * BLOCK_COLUMNS - 1;
        if (first < 0 || first % (QUAD * BLOCK_COLUMNS)) continue;
        const char *words[QUAD];
        for (int i = 0; i < QUAD; i++)
            words[i] = pair_at(g, store, columns, first + i * BLOCK_COLUMNS, &point);
        const char *transposed = GPU_TEXT(g, "kiln_transpose_words(%s)",
                                          kiln_gpu_vector_of_words(g, words, GPU_VECTOR_BYTES));
        point.lanes[columns->axis] = kiln_gpu_lane(g, &widened, first);
        kiln_gpu_store_vector(g, store, &point, BLOCK_COLUMNS,
                              kiln_gpu_snapshot(g, "u32x4", transposed));
    }
}

/* The part of a dim's layout that depends on the warp, or else on the thread's index within it. */
static kiln_dim_layout part_of(const kiln_dim_layout *dim, bool of_warp) {
    kiln_dim_layout part = *dim;
    for (int bit = 0; bit < KILN_GPU_THREAD_BITS; bit++)
        if ((bit >= KILN_GPU_LANE_BITS) != of_warp) part.strides[bit] = 0;
    return part;
}

static void store_box(gpu_lowering *g, const kiln_dim_layout *dims[2], const int first[2],
                      int number) {
    const gpu_tma_store *tma = g->tma_store;
    kiln_dtype type = kiln_ir_type(g->ir, tma->store);
    int size = gpu_bytes(type), width = GPU_BOX_ROW_BYTES / size;
    const char *warp = kiln_gpu_let(g, "i32", "thread / %d", KILN_GPU_WARP),
               *is_leader = kiln_gpu_let(g, "bool", "thread %% %d == 0", KILN_GPU_WARP);
    const char *warp_barrier = GPU_TEXT(g, "kiln_barrier_among(2 + %s, %d);", warp, KILN_GPU_WARP);
    gpu_shared_tile box = {type,
                           2,
                           {dims[0]->axis, dims[1]->axis},
                           {width, GPU_BOX_ROWS},
                           .swizzle = GPU_BOX_ROW_BYTES,
                           .base = kiln_gpu_let(g, "i32", "%" PRId64 " + (2 * %s + %d) * %d",
                                                tma->boxes, warp, number % 2, GPU_BOX_BYTES)};
    kiln_dim_layout own[] = {part_of(dims[0], false), part_of(dims[1], false)};
    const char *pairs[2][GPU_BOX_ROW_BYTES / PAIR / BLOCK_COLUMNS];
    gpu_point point = {0};
    for (int half = 0; half < 2; half++) {
        point.lanes[dims[1]->axis] = kiln_gpu_lane(g, dims[1], first[1] + half * GPU_BOX_ROWS / 2);
        for (int column = 0; column < width; column += BLOCK_COLUMNS)
            pairs[half][column / BLOCK_COLUMNS] =
                kiln_gpu_snapshot(g, kiln_gpu_vector_type(PAIR * size),
                                  pair_at(g, tma->store, dims[0], first[0] + column, &point));
    }
    kiln_gpu_line_if(g, is_leader, GPU_TEXT(g, "kiln_tma_stores_wait<%d>();", number > 0));
    GPU_LINE(g, "%s", warp_barrier);
    for (int half = 0; half < 2; half++)
        for (int column = 0; column < width; column += BLOCK_COLUMNS) {
            point.lanes[own[0].axis] = kiln_gpu_lane(g, &own[0], column);
            point.lanes[own[1].axis] = kiln_gpu_lane(g, &own[1], half * GPU_BOX_ROWS / 2);
            GPU_LINE(g, "%s",
                     kiln_gpu_shared_store(g, kiln_gpu_shared_offset(g, &box, &point), PAIR * size,
                                           pairs[half][column / BLOCK_COLUMNS]));
        }
    GPU_LINE(g, "kiln_fence_async();");
    GPU_LINE(g, "%s", warp_barrier);
    const char *at[KILN_WINDOW_RANK];
    for (int i = 0; i < KILN_WINDOW_RANK; i++) {
        at[i] = kiln_gpu_uniform(g, tma->window.coordinates[i]);
        if (i >= 2) continue;
        kiln_dim_layout of_warp = part_of(dims[i], true);
        at[i] = GPU_TEXT(g, "%s + %s", at[i],
                         kiln_gpu_total(g, kiln_gpu_lane(g, &of_warp, first[i]).at));
    }
    kiln_gpu_line_if(
        g, is_leader,
        GPU_TEXT(g, "kiln_tma_store(%s, results, {%s, %s, %s, %s}), kiln_tma_stores_commit();",
                 box.base, at[0], at[1], at[2], at[3]));
}

/* The last TMA stores overlap the next instance's main loop. */
static void store_by_boxes(gpu_lowering *g, kiln_ref store) {
    int width = GPU_BOX_ROW_BYTES / gpu_bytes(kiln_ir_type(g->ir, store)), number = 0;
    const kiln_dim_layout *columns = fragment_columns(g, store, width),
                          *rows = other_dim(g->notes[store].layout, columns);
    for (int row = 0; row < kiln_dim_slots(rows); row += 2)
        for (int column = 0; column < kiln_dim_slots(columns); column += width / QUAD)
            store_box(g, (const kiln_dim_layout *[]){columns, rows},
                      (int[]){kiln_dim_offset(columns, column), kiln_dim_offset(rows, row)},
                      number++);
}

/* The kernel's one access to written memory, if that is a store, or 0. TMA's stores are not ordered
 * with the threads' own accesses. */
static kiln_ref sole_store(const gpu_lowering *g) {
    kiln_ref store = 0;
    for (kiln_ref i = 1; i < g->count; i++) {
        kiln_op op = g->ir->insts[i].op;
        if (op < KILN_OP_FETCH || op > KILN_OP_CAS) continue;
        if (store || op != KILN_OP_STORE) return 0;
        store = i;
    }
    return store;
}

void kiln_gpu_plan_tma_store(gpu_lowering *g) {
    enum { MOST_WARPS = 8 }; /* each has a barrier */
    kiln_ref store = sole_store(g);
    if (!store || g->threads > MOST_WARPS * KILN_GPU_WARP ||
        g->tma_pipeline->operand_count == KILN_MAX_TENSOR_MAPS)
        return;
    kiln_dtype type = kiln_ir_type(g->ir, store);
    const kiln_layout *layout = g->notes[store].layout;
    const kiln_dim_layout *columns =
        kiln_dtype_is_half(type) || type == KILN_F32
            ? fragment_columns(g, store, GPU_BOX_ROW_BYTES / gpu_bytes(type))
            : NULL;
    if (!columns || kiln_layout_thread_bits(layout) != (unsigned)g->threads - 1) return;
    const kiln_dim_layout *rows = other_dim(layout, columns);
    gpu_shared_tile whole = {type,
                             2,
                             {columns->axis, rows->axis},
                             {columns->extent, rows->extent},
                             .swizzle = GPU_BOX_ROW_BYTES};
    gpu_tma_store found = {store};
    if (rows->strides[2] != 1 || rows->strides[3] != 2 || rows->strides[4] != 4 ||
        kiln_dim_thread_span(rows) & GPU_BOX_ROWS / 2 || rows->extent % GPU_BOX_ROWS ||
        !kiln_gpu_find_window(g->ir, store, &whole, &found.window) ||
        !(g->tma_store = kiln_gpu_allocate(g, 1, sizeof found)))
        return;
    found.window.map.box[1] = GPU_BOX_ROWS;
    *g->tma_store = found;
}

bool kiln_gpu_store_fragments(gpu_lowering *g, kiln_ref store) {
    if (g->tma_store) {
        store_by_boxes(g, store);
        return true;
    }
    const kiln_dim_layout *columns = fragment_columns(g, store, QUAD * BLOCK_COLUMNS);
    if (!columns || g->target->language != KILN_LANGUAGE_CUDA ||
        gpu_bytes(kiln_ir_type(g->ir, store)) != 2 ||
        kiln_gpu_vector_lanes(g, store, columns->axis) < BLOCK_COLUMNS)
        return false;
    store_by_quads(g, store, columns);
    return true;
}
