/* The epilogue that stores an accumulator through TMA. Each warp stages 16 rows by 128 bytes at a
 * time in shared memory, and its last stores overlap the next instance's loop. */
#include "codegen/gpu/producer.h"

#include <inttypes.h>
#include <string.h>

enum { PAIR = 2, QUAD = 4, BLOCK_COLUMNS = PAIR * QUAD, HALF_ROWS = GPU_BOX_ROWS / 2 };

/* The part of a dim's layout that depends on the warp, or else on the thread's index within it. */
static kiln_dim_layout part_of(const kiln_dim_layout *dim, bool of_warp) {
    kiln_dim_layout part = *dim;
    for (int bit = 0; bit < KILN_GPU_THREAD_BITS; bit++)
        if ((bit >= KILN_GPU_LANE_BITS) != of_warp) part.strides[bit] = 0;
    return part;
}

typedef struct box {
    gpu_shared_tile tile;
    const kiln_dim_layout *dims[2]; /* of the columns and the rows */
    int first[2], width;
    const char
        *pairs[GPU_BOX_ROW_BYTES / BLOCK_COLUMNS][2]; /* by block, then by half of the rows */
} box;

static void stage_by_pairs(gpu_lowering *g, const box *self) {
    kiln_dim_layout own[] = {part_of(self->dims[0], false), part_of(self->dims[1], false)};
    gpu_point point = {0};
    for (int column = 0; column < self->width; column += BLOCK_COLUMNS)
        for (int half = 0; half < 2; half++) {
            point.lanes[own[0].axis] = kiln_gpu_lane(g, &own[0], column);
            point.lanes[own[1].axis] = kiln_gpu_lane(g, &own[1], half * HALF_ROWS);
            gpu_sum at = kiln_gpu_shared_offset(g, &self->tile, &point);
            GPU_LINE(g, "%s",
                     kiln_gpu_shared_store(g, at, PAIR * gpu_bytes(self->tile.type),
                                           self->pairs[column / BLOCK_COLUMNS][half]));
        }
}

/* stmatrix: each thread gives the address of one row of one of four blocks. */
static void stage_by_matrices(gpu_lowering *g, const box *self) {
    kiln_dim_layout columns = {self->dims[0]->axis, self->width, {[4] = BLOCK_COLUMNS}},
                    rows = {self->dims[1]->axis, GPU_BOX_ROWS, {1, 2, 4, 8}};
    gpu_point point = {0};
    point.lanes[rows.axis] = kiln_gpu_lane(g, &rows, 0);
    for (int block = 0; block < self->width / BLOCK_COLUMNS; block += 2) {
        point.lanes[columns.axis] = kiln_gpu_lane(g, &columns, block * BLOCK_COLUMNS);
        const char *at = kiln_gpu_total(g, kiln_gpu_shared_offset(g, &self->tile, &point));
        const char *words[] = {self->pairs[block][0], self->pairs[block][1],
                               self->pairs[block + 1][0], self->pairs[block + 1][1]};
        const char *vector = kiln_gpu_vector_of_words(g, words, GPU_VECTOR_BYTES);
        GPU_LINE(g, "kiln_store_matrices(%s, %s);", at, vector);
    }
}

static void store_box(gpu_lowering *g, const gpu_tma_store *plan, box *self) {
    int size = gpu_bytes(self->tile.type), number = g->w.box_count++;
    const char *is_leader = kiln_gpu_let(g, "bool", "thread %% %d == 0", KILN_GPU_WARP);
    self->tile.base = kiln_gpu_let(g, "i32", "%" PRId64 " + (2 * kiln_warp() + %d) * %d",
                                   g->producer->boxes, number % 2, GPU_BOX_BYTES);
    gpu_point point = {0};
    for (int block = 0; block < self->width / BLOCK_COLUMNS; block++)
        for (int half = 0; half < 2; half++) {
            point.lanes[self->dims[1]->axis] =
                kiln_gpu_lane(g, self->dims[1], self->first[1] + half * HALF_ROWS);
            self->pairs[block][half] = kiln_gpu_pair_at(
                g, plan->store, self->dims[0], self->first[0] + block * BLOCK_COLUMNS, &point);
        }
    kiln_gpu_line_if(g, is_leader, GPU_TEXT(g, "kiln_tma_stores_wait<%d>();", number > 0));
    GPU_LINE(g, "kiln_sync_warp();");
    (size == 2 ? stage_by_matrices : stage_by_pairs)(g, self);
    GPU_LINE(g, "kiln_fence_async(), kiln_sync_warp();");
    const char *at[KILN_WINDOW_RANK];
    for (int i = 0; i < KILN_WINDOW_RANK; i++) {
        at[i] = kiln_gpu_uniform(g, plan->window.coordinates[i]);
        if (i >= 2) continue;
        kiln_dim_layout of_warp = part_of(self->dims[i], true);
        at[i] = GPU_TEXT(g, "%s + %s", at[i],
                         kiln_gpu_total(g, kiln_gpu_lane(g, &of_warp, self->first[i]).at));
    }
    int map = g->producer->stream_count + (int)(plan - g->producer->stores);
    kiln_gpu_line_if(
        g, is_leader,
        GPU_TEXT(g, "kiln_tma_store(%s, map%d, {%s, %s, %s, %s}), kiln_tma_stores_commit();",
                 self->tile.base, map, at[0], at[1], at[2], at[3]));
}

/* A box for the store, with no dims unless each warp holds whole boxes of it. */
static box box_for(const gpu_lowering *g, kiln_ref store) {
    kiln_dtype type = kiln_ir_type(g->ir, store);
    const kiln_layout *layout = g->notes[store].layout;
    int width = GPU_BOX_ROW_BYTES / gpu_bytes(type);
    const kiln_dim_layout *columns = kiln_gpu_fragment_columns(g, store, 2 * BLOCK_COLUMNS);
    if (!columns || kiln_dim_thread_span(columns) % width >= BLOCK_COLUMNS || gpu_bytes(type) > 4 ||
        kiln_layout_thread_bits(layout) != (unsigned)g->threads - 1)
        return (box){0};
    const kiln_dim_layout *rows = &layout->dims[columns == layout->dims];
    if (rows->strides[2] != 1 || rows->strides[3] != 2 || rows->strides[4] != 4 ||
        kiln_dim_thread_span(rows) & HALF_ROWS || rows->extent % GPU_BOX_ROWS)
        return (box){0};
    return (box){
        {type, 2, {columns->axis, rows->axis}, {width, GPU_BOX_ROWS}, .swizzle = GPU_BOX_ROW_BYTES},
        {columns, rows}};
}

kiln_ref kiln_gpu_partner_store(const gpu_lowering *g, kiln_ref store) {
    if (!g->notes[store].tma_store || !g->ir->hints[KILN_HINT_DISJOINT_STORES]) return 0;
    kiln_ref next = store + 1;
    while (next < g->count && !(kiln_ops[g->ir->insts[next].op].flags & KILN_STATEMENT)) next++;
    if (next == g->count || !g->notes[next].tma_store) return 0;
    box a = box_for(g, store), b = box_for(g, next);
    bool are_alike = a.tile.extents[0] == b.tile.extents[0];
    for (int i = 0; i < 2; i++) are_alike &= !memcmp(a.dims[i], b.dims[i], sizeof *a.dims[i]);
    return are_alike ? next : 0;
}

void kiln_gpu_store_boxes(gpu_lowering *g, const gpu_tma_store *plan) {
    kiln_ref partner = kiln_gpu_partner_store(g, plan->store);
    const gpu_tma_store *plans[] = {plan, partner ? g->notes[partner].tma_store : NULL};
    box first = box_for(g, plan->store);
    const kiln_dim_layout *columns = first.dims[0], *rows = first.dims[1];
    int width = first.tile.extents[0];
    for (int column = 0; columns && column < kiln_dim_slots(columns); column += width / QUAD)
        for (int row = 0; row < kiln_dim_slots(rows); row += 2)
            for (int i = 0; i < 2 && plans[i]; i++) {
                box self = box_for(g, plans[i]->store);
                self.first[0] = kiln_dim_offset(columns, column);
                self.first[1] = kiln_dim_offset(rows, row);
                self.width = (int)kiln_least(width, columns->extent - self.first[0]);
                store_box(g, plans[i], &self);
            }
}

bool kiln_gpu_plan_tma_store(gpu_lowering *g, kiln_ref store, gpu_tma_store *plan) {
    box self = box_for(g, store);
    if (!self.dims[0]) return false;
    gpu_shared_tile whole = self.tile;
    for (int i = 0; i < 2; i++) whole.extents[i] = self.dims[i]->extent;
    plan->store = store;
    if (!kiln_gpu_find_window(g->ir, store, &whole, &plan->window)) return false;
    plan->window.map.box[1] = GPU_BOX_ROWS;
    return true;
}
