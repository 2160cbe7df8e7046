/* Tiles in scratch memory, and the bindings of values to their storage. */
#include "codegen/cpu/lowering.h"

#include <inttypes.h>

enum { CACHE_LINE = 64, CONFLICTING_BYTES = 1024, MOST_SCRATCH_MEBIBYTES = 256 };

static cpu_tile *allocate_tile(cpu_lowering *c, cpu_tile tile, int64_t elements, bool kept) {
    cpu_writer *w = &c->w;
    int64_t *used = kept ? &c->kept_bytes : &c->stack_bytes;
    const char *type = kiln_cpu_type_name(tile.type, false);
    tile.pointer = kiln_cpu_new_name(w, "tile");
    kiln_cpu_line_at(w, 0,
                     CPU_FORMAT(w, "%s *%s = (%s *)(%s + %" PRId64 ");", type, tile.pointer, type,
                                kept ? "kept" : "scratch", *used));
    tile.bytes = kiln_round_up(elements * (int64_t)kiln_dtype_size(tile.type), CACHE_LINE);
    *used += tile.bytes;
    c->most_stack_bytes = kiln_most(c->most_stack_bytes, c->stack_bytes);
    int64_t mebibytes = kiln_divide_up(c->most_stack_bytes + c->kept_bytes, 1 << 20);
    if (mebibytes > MOST_SCRATCH_MEBIBYTES && !w->status)
        w->status = kiln_fail(KILN_E_LIMIT,
                              "the tiles of kernel %s need at least %" PRId64
                              " MiB, and a CPU thread has %d MiB for them",
                              c->ir->name, mebibytes, MOST_SCRATCH_MEBIBYTES);
    cpu_tile *copy = kiln_arena_copy(&c->arena, &tile, sizeof tile);
    if (copy) return copy;
    w->status = KILN_E_NOMEM;
    c->spare_tile = tile;
    return &c->spare_tile;
}

cpu_tile *kiln_cpu_new_tile(cpu_lowering *c, kiln_dtype type, kiln_axis_set axes, int inner,
                            int rows, bool kept) {
    cpu_tile tile = {.type = type, .axes = axes, .inner = inner};
    tile.strides[inner] = 1;
    int64_t elements = kiln_round_up(kiln_cpu_size(c, inner), c->w.lanes);
    /* Rows a large power of two apart would map to the same few cache sets. */
    if (elements * (int64_t)kiln_dtype_size(type) % CONFLICTING_BYTES == 0) elements += c->w.lanes;
    for (kiln_axis_set rest = axes ^ kiln_cpu_bit(inner); rest;) {
        int axis = kiln_cpu_last_axis(rest);
        rest ^= kiln_cpu_bit(axis);
        tile.strides[axis] = elements;
        elements *= kiln_round_up(kiln_cpu_size(c, axis), rows);
    }
    return allocate_tile(c, tile, elements, kept);
}

cpu_tile *kiln_cpu_new_panels(cpu_lowering *c, kiln_dtype type, int inner, int other, int width,
                              int group) {
    cpu_tile tile = {.type = type, .inner = inner, .panel_width = width};
    tile.axes = kiln_cpu_bit(inner) | kiln_cpu_bit(other);
    tile.strides[inner] = 1;
    tile.strides[other] = width;
    tile.panel_stride =
        (kiln_round_up(kiln_divide_up(kiln_cpu_size(c, other), group), c->w.lanes) + 1) * width;
    return allocate_tile(c, tile,
                         kiln_divide_up(kiln_cpu_size(c, inner), width) * tile.panel_stride, true);
}

cpu_tile *kiln_cpu_new_rows(cpu_lowering *c, kiln_dtype type, int row, int inner, int rows) {
    int64_t size = (int64_t)kiln_dtype_size(type), vector = c->target->vector_bytes;
    int64_t bytes = kiln_round_up(kiln_cpu_size(c, inner) * size, vector);
    if (bytes % CONFLICTING_BYTES == 0) bytes += vector;
    cpu_tile tile = {.type = type, .axes = kiln_cpu_bit(row) | kiln_cpu_bit(inner), .inner = inner};
    tile.strides[inner] = 1;
    tile.strides[row] = bytes / size;
    return allocate_tile(c, tile, bytes / size * kiln_round_up(kiln_cpu_size(c, row), rows), true);
}

const char *kiln_cpu_new_array(cpu_lowering *c, kiln_dtype type, int64_t count) {
    return allocate_tile(c, (cpu_tile){.type = type}, count, false)->pointer;
}

const char *kiln_cpu_keep_words(cpu_lowering *c, int count) {
    return allocate_tile(c, (cpu_tile){.type = KILN_I64}, count, true)->pointer;
}

/* The extra offset of the panel that holds lane `first` of the inner axis. A vector never spans two
 * panels. */
static cpu_value panel_shift(cpu_lowering *c, const cpu_tile *tile, cpu_value first) {
    cpu_writer *w = &c->w;
    if (kiln_cpu_size(c, tile->inner) <= tile->panel_width) return kiln_cpu_number(w, 0);
    cpu_value panel =
        kiln_cpu_binary(w, KILN_OP_INDEX_DIV, first, kiln_cpu_number(w, tile->panel_width));
    return kiln_cpu_product(w, panel, kiln_cpu_number(w, tile->panel_stride - tile->panel_width));
}

cpu_access kiln_cpu_tile_access(cpu_lowering *c, const cpu_point *point, const cpu_tile *tile) {
    cpu_writer *w = &c->w;
    cpu_access access = {.pointer = tile->pointer, .type = tile->type};
    access.index = kiln_cpu_index_of(c, kiln_cpu_number(w, 0));
    bool stays_within = true;
    for (kiln_axis_set rest = tile->axes; rest; rest &= rest - 1) {
        int axis = kiln_cpu_first_axis(rest);
        const cpu_coordinate *at = point->at[axis];
        cpu_index stride = kiln_cpu_index_of(c, kiln_cpu_number(w, tile->strides[axis]));
        cpu_index term = kiln_cpu_index_scale(c, at->index, &stride, KILN_I32);
        access.index = kiln_cpu_index_sum(c, access.index, &term, KILN_I32);
        stays_within &=
            at->is_plain && (axis == tile->inner || kiln_cpu_index_steps_by(c, &at->index, 0));
    }
    if (tile->panel_width)
        access.index.base = kiln_cpu_sum(w, access.index.base,
                                         panel_shift(c, tile, point->at[tile->inner]->index.base));
    access.mask = access.live = kiln_cpu_live(c, point, stays_within ? 0 : tile->axes);
    return access;
}

const char *kiln_cpu_tile_address(cpu_lowering *c, const cpu_point *point, const cpu_tile *tile) {
    cpu_access access = kiln_cpu_tile_access(c, point, tile);
    return CPU_FORMAT(&c->w, "%s + %s", tile->pointer, access.index.base.text);
}

void kiln_cpu_bind(cpu_lowering *c, kiln_ref ref, const cpu_tile *tile, cpu_value scalar) {
    cpu_binding *binding = &c->bindings[ref];
    binding->tile = tile;
    binding->scalar = scalar;
    binding->depth = c->w.depth;
    binding->scope = c->w.scopes[c->w.depth].serial;
}

const cpu_binding *kiln_cpu_binding(const cpu_lowering *c, kiln_ref ref) {
    const cpu_binding *binding = &c->bindings[ref];
    bool in_scope =
        binding->depth <= c->w.depth && c->w.scopes[binding->depth].serial == binding->scope;
    return (binding->tile || binding->scalar.text) && in_scope ? binding : NULL;
}

int64_t kiln_cpu_lanes_of(const cpu_lowering *c, kiln_axis_set axes) {
    int64_t lanes = 1;
    for (; axes; axes &= axes - 1) lanes *= kiln_cpu_size(c, kiln_cpu_first_axis(axes));
    return lanes;
}
