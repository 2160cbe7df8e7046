/* The epilogue that stores a tensor core's accumulator. A thread holds pairs of columns, which
 * store poorly: with half types, four threads cover only half of a 32-byte sector. */
#include "codegen/gpu/dot.h"

#include "passes/address.h"

enum { PAIR = 2, QUAD = 4, BLOCK_COLUMNS = PAIR * QUAD, BLOCK_ROWS = 8, QUAD_BITS = 2 };

const kiln_dim_layout *kiln_gpu_fragment_columns(const gpu_lowering *g, kiln_ref store, int width) {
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

const char *kiln_gpu_pair_at(gpu_lowering *g, kiln_ref store, const kiln_dim_layout *columns,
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
            words[i] = kiln_gpu_pair_at(g, store, columns, first + i * BLOCK_COLUMNS, &point);
        const char *transposed = GPU_TEXT(g, "kiln_transpose_words(%s)",
                                          kiln_gpu_vector_of_words(g, words, GPU_VECTOR_BYTES));
        point.lanes[columns->axis] = kiln_gpu_lane(g, &widened, first);
        kiln_gpu_store_vector(g, store, &point, BLOCK_COLUMNS,
                              kiln_gpu_snapshot(g, "u32x4", transposed));
    }
}

/* Rows that are not aligned take a store for each element or pair. The quads first exchange their
 * pairs, so that a warp's store lies in one row and not in eight. */
static void store_by_rows(gpu_lowering *g, kiln_ref store, const kiln_dim_layout *columns,
                          const kiln_dim_layout *rows, int lanes) {
    const kiln_layout *layout = g->notes[store].layout;
    kiln_dim_layout across = *columns, down = *rows;
    for (int bit = QUAD_BITS; bit < KILN_GPU_LANE_BITS; bit++)
        across.strides[bit] = PAIR << bit, down.strides[bit] = 0;
    gpu_point point = {0};
    for (int slot = 0, slots = kiln_layout_slots(layout); slot < slots; slot++) {
        kiln_gpu_visit(g, store, layout, slot, &point);
        int first =
            (int)point.lanes[columns->axis].at.offset - (BLOCK_ROWS - 1) * BLOCK_COLUMNS - 1;
        if (first < 0 || first % (BLOCK_ROWS * BLOCK_COLUMNS)) continue;
        const char *words = "", *name = GPU_TEXT(g, "v%d", g->w.name_count++);
        for (int i = 0; i < BLOCK_ROWS; i++)
            words =
                GPU_TEXT(g, "%s%s, ", words,
                         kiln_gpu_pair_at(g, store, columns, first + i * BLOCK_COLUMNS, &point));
        GPU_LINE(g, "u32 %s[] = {%s}; kiln_transpose_quads(%s);", name, words, name);
        gpu_point to = point;
        for (int i = 0; i < BLOCK_ROWS * PAIR; i += lanes) {
            to.lanes[rows->axis] =
                kiln_gpu_lane(g, &down, (int)point.lanes[rows->axis].at.offset + i / PAIR);
            to.lanes[columns->axis] = kiln_gpu_lane(g, &across, first + i % PAIR);
            kiln_gpu_store_vector(g, store, &to, lanes,
                                  GPU_TEXT(g, "%s[%d] >> %d", name, i / PAIR, 16 * (i % PAIR)));
        }
    }
}

/* The layout of the rows, if the store runs along its columns and each quad has a row of its own.
 */
static const kiln_dim_layout *rows_of_quads(gpu_lowering *g, kiln_ref store,
                                            const kiln_dim_layout *columns) {
    const kiln_layout *layout = g->notes[store].layout;
    const kiln_dim_layout *rows = &layout->dims[columns == layout->dims];
    kiln_ref index = g->ir->insts[store].args[1];
    for (int bit = QUAD_BITS; bit < KILN_GPU_LANE_BITS; bit++)
        if (rows->strides[bit] != 1 << (bit - QUAD_BITS)) return NULL;
    return kiln_sample_index(g->ir, index, columns->axis, 1) ==
                   kiln_sample_index(g->ir, index, columns->axis, 0) + 1
               ? rows
               : NULL;
}

bool kiln_gpu_store_fragments(gpu_lowering *g, kiln_ref store) {
    const kiln_dim_layout *columns = kiln_gpu_fragment_columns(g, store, QUAD * BLOCK_COLUMNS);
    if (!columns || g->target->language != KILN_LANGUAGE_CUDA ||
        gpu_bytes(kiln_ir_type(g->ir, store)) != 2)
        return false;
    int lanes = kiln_gpu_vector_lanes(g, store, columns->axis);
    if (lanes >= BLOCK_COLUMNS) {
        store_by_quads(g, store, columns);
        return true;
    }
    const kiln_dim_layout *rows = rows_of_quads(g, store, columns);
    if (!rows || !kiln_gpu_fragment_columns(g, store, BLOCK_ROWS * BLOCK_COLUMNS)) return false;
    store_by_rows(g, store, columns, rows, (int)kiln_least(lanes, PAIR));
    return true;
}
