/* Tiles in shared memory. */
#include "codegen/gpu/lowering.h"

#include <inttypes.h>

static bool is_free(const gpu_writer *w, int64_t offset, int64_t bytes) {
    for (int i = 0; i < w->block_count; i++)
        if (offset < w->blocks[i].end && w->blocks[i].offset < offset + bytes) return false;
    return true;
}

int64_t kiln_gpu_reserve(gpu_lowering *g, int64_t bytes, int alignment, kiln_ref until) {
    gpu_writer *w = &g->w;
    for (int i = w->block_count; i-- > 0;)
        if (w->blocks[i].until < w->statement) w->blocks[i] = w->blocks[--w->block_count];
    if (w->block_count == GPU_MOST_BLOCKS) {
        g->status = kiln_fail(KILN_E_LIMIT, "kernel %s keeps more than %d tiles in shared memory",
                              g->ir->name, GPU_MOST_BLOCKS);
        return 0;
    }
    int64_t offset = is_free(w, 0, bytes) ? 0 : INT64_MAX;
    for (int i = 0; i < w->block_count; i++) {
        int64_t after = kiln_round_up(w->blocks[i].end, alignment);
        if (after < offset && is_free(w, after, bytes)) offset = after;
    }
    w->blocks[w->block_count].offset = offset;
    w->blocks[w->block_count].end = offset + bytes;
    w->blocks[w->block_count++].until = until;
    w->shared_bytes = kiln_most(w->shared_bytes, offset + bytes);
    return offset;
}

void kiln_gpu_swizzle_tile(gpu_shared_tile *tile) {
    enum { NARROWEST = 32, WIDEST = 128 };
    int size = gpu_bytes(tile->type);
    tile->swizzle = (int)kiln_clamp(kiln_power_of_two_above((int64_t)tile->extents[0] * size),
                                    NARROWEST, WIDEST);
    tile->extents[0] = (int)kiln_round_up(tile->extents[0], tile->swizzle / size);
}

void kiln_gpu_measure_tile(gpu_shared_tile *tile, int padding_bytes) {
    int row_bytes = (tile->rank ? tile->extents[0] : 1) * gpu_bytes(tile->type);
    tile->pitch = tile->swizzle ? tile->swizzle
                                : (int)kiln_round_up(row_bytes, GPU_VECTOR_BYTES) + padding_bytes;
    tile->bytes = tile->swizzle ? row_bytes : tile->pitch;
    for (int i = 1; i < tile->rank; i++) tile->bytes *= tile->extents[i];
    /* Each stage of a ring starts where the swizzle's pattern does. */
    if (tile->swizzle) tile->bytes = kiln_round_up(tile->bytes, 1024);
}

/* The thread's base and the slot's offset have no bits in common, so each can be swizzled alone. */
static gpu_sum swizzled_offset(gpu_lowering *g, const gpu_shared_tile *tile,
                               const gpu_point *point) {
    gpu_sum column = point->lanes[tile->axes[0]].at, row = point->lanes[tile->axes[1]].at;
    int size = gpu_bytes(tile->type), width = tile->swizzle / size, rows = tile->extents[1];
    int64_t fixed =
        (column.offset / width * rows + row.offset) * tile->swizzle + column.offset % width * size;
    int mask = tile->swizzle - GPU_VECTOR_BYTES;
    const char *own =
        kiln_gpu_let(g, "i32", "kiln_swizzle(%s * %d, %s, %d, %d)", column.text ? column.text : "0",
                     size, row.text ? row.text : "0", tile->swizzle, rows);
    int flips = (int)((fixed ^ fixed >> 3) & mask);
    return (gpu_sum){flips ? kiln_gpu_let(g, "i32", "%s ^ %d", own, flips) : own, fixed & ~mask};
}

static gpu_sum plain_offset(gpu_lowering *g, const gpu_shared_tile *tile, const gpu_point *point) {
    gpu_sum offset = {"0"};
    int64_t stride = gpu_bytes(tile->type);
    for (int i = 0; i < tile->rank; i++) {
        gpu_sum at = point->lanes[tile->axes[i]].at;
        if (at.text)
            offset.text =
                kiln_gpu_let(g, "i32", "%s + %s * %" PRId64, offset.text, at.text, stride);
        offset.offset += (at.offset - tile->origins[i]) * stride;
        stride = i ? stride * tile->extents[i] : tile->pitch;
    }
    return offset;
}

gpu_sum kiln_gpu_shared_offset(gpu_lowering *g, const gpu_shared_tile *tile,
                               const gpu_point *point) {
    gpu_sum offset = (tile->swizzle ? swizzled_offset : plain_offset)(g, tile, point);
    offset.text = kiln_gpu_let(g, "i32", "%s + %s", tile->base, offset.text);
    return offset;
}

const char *kiln_gpu_load_shared(gpu_lowering *g, gpu_sum at, int bytes) {
    return kiln_gpu_snapshot(
        g, kiln_gpu_vector_type(bytes),
        GPU_TEXT(g, "kiln_shared_load_%d(%s, %" PRId64 ")", bytes, at.text, at.offset));
}

const char *kiln_gpu_shared_store(gpu_lowering *g, gpu_sum at, int bytes, const char *vector) {
    return GPU_TEXT(g, "kiln_shared_store_%d(%s, %" PRId64 ", %s);", bytes, at.text, at.offset,
                    vector);
}

static const char *is_inside(gpu_lowering *g, const gpu_shared_tile *tile, const gpu_point *point) {
    const char *inside = NULL;
    for (int i = 0; i < tile->rank; i++)
        inside = kiln_gpu_and(
            g, inside,
            kiln_gpu_below(g, &point->lanes[tile->axes[i]], tile->origins[i] + tile->extents[i]));
    return inside;
}

const char *kiln_gpu_read_shared(gpu_lowering *g, const gpu_shared_tile *tile,
                                 const gpu_point *point) {
    gpu_sum at = kiln_gpu_shared_offset(g, tile, point);
    const char *inside = is_inside(g, tile, point);
    if (inside)
        at = (gpu_sum){kiln_gpu_select(g, KILN_I32, inside, kiln_gpu_total(g, at), tile->base)};
    return kiln_gpu_unpack(g, tile->type, kiln_gpu_load_shared(g, at, gpu_bytes(tile->type)), 1, 0);
}

const char *kiln_gpu_writes_at(gpu_lowering *g, const gpu_shared_tile *tile,
                               const kiln_layout *layout, const gpu_point *point) {
    const char *inside = is_inside(g, tile, point);
    return kiln_gpu_and(g, kiln_gpu_is_leader(g, layout), inside);
}

void kiln_gpu_write_shared(gpu_lowering *g, const gpu_shared_tile *tile, kiln_ref ref,
                           const kiln_layout *layout, kiln_axis_set zeroed, gpu_point *point) {
    int near = tile->axes[0], size = gpu_bytes(tile->type), lanes = 1;
    if (tile->rank)
        lanes =
            (int)kiln_least(kiln_dim_run(kiln_layout_find(layout, near)), GPU_VECTOR_BYTES / size);
    for (int slot = 0, slots = kiln_layout_slots(layout); slot < slots; slot++) {
        kiln_gpu_move_to_slot(g, layout, slot, point);
        if (point->lanes[near].at.offset % lanes) continue;
        const char *value = kiln_gpu_vector(g, ref, tile->type, point, near, lanes, zeroed);
        if (tile->rounds_to_tf32) value = GPU_TEXT(g, "kiln_as_tf32(%s)", value);
        gpu_sum at = kiln_gpu_shared_offset(g, tile, point);
        kiln_gpu_line_if(g, kiln_gpu_writes_at(g, tile, layout, point),
                         kiln_gpu_shared_store(g, at, lanes * size, value));
    }
}

void kiln_gpu_share(gpu_lowering *g, kiln_ref statement) {
    gpu_note *note = &g->notes[statement];
    gpu_shared_tile *tile = kiln_gpu_allocate(g, 1, sizeof *tile);
    if (!tile || note->shared) return;
    tile->type = kiln_ir_type(g->ir, statement);
    for (tile->rank = 0; tile->rank < note->layout->rank; tile->rank++) {
        tile->axes[tile->rank] = note->layout->dims[tile->rank].axis;
        tile->extents[tile->rank] = note->layout->dims[tile->rank].extent;
    }
    kiln_gpu_measure_tile(tile, tile->rank > 1 ? GPU_VECTOR_BYTES : 0);
    tile->base = GPU_TEXT(
        g, "%" PRId64,
        kiln_gpu_reserve(g, tile->bytes, GPU_VECTOR_BYTES, g->lifetimes[statement].last_use));
    kiln_gpu_barrier(g);
    kiln_gpu_write_shared(g, tile, statement, note->layout, 0, &(gpu_point){0});
    kiln_gpu_barrier(g);
    note->shared = tile;
}
