/* Shapes, broadcasting, and the choice of axes. Renaming an axis is free in a lazy tile. A
 * materialised tile needs a `reindex`, which the pass merge_axes removes where it can. */
#include "lang/builder.h"

#include "passes/address.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_INSTRUCTIONS = 16000, MOST_WORK = 1 << 18, MOST_OWN_AXES = 44 };

void kiln_lang_step(lang_builder *b, const lang_token *at) {
    b->at = at;
    b->ir->line = at->line;
    if (b->ir->status == KILN_E_LIMIT) LANG_FAIL(b, at, "%s", kiln_last_error()->message);
    if (b->ir->status != KILN_OK) kiln_lang_unwind(b->source);
    if (++b->work > MOST_WORK || b->ir->count > MOST_INSTRUCTIONS)
        LANG_FAIL(b, at,
                  "with its helpers written out, the kernel passes the limit of %d instructions",
                  MOST_INSTRUCTIONS);
}

lang_tile kiln_lang_scalar(const lang_builder *b, kiln_ref ref) {
    return (lang_tile){ref, kiln_ir_type(b->ir, ref)};
}

const char *kiln_lang_describe(lang_builder *b, const lang_tile *tile) {
    kiln_shape shape = {tile->rank};
    for (int i = 0; i < tile->rank; i++) shape.dims[i] = tile->sizes[i];
    kiln_text text = {0};
    kiln_text_printf(&text, "%s%s%s", kiln_dtype_name(tile->dtype), tile->is_pointer ? " *" : "",
                     tile->rank ? kiln_shape_text(&shape).chars : "");
    const char *kept =
        text.failed ? NULL : kiln_arena_copy(&b->source->arena, text.chars, text.length + 1);
    kiln_text_free(&text);
    if (!kept) kiln_lang_unwind(b->source);
    return kept;
}

void kiln_lang_add_size(lang_builder *b, const lang_token *at, lang_tile *tile, int64_t size,
                        kiln_ref axis) {
    if (size < 1) LANG_FAIL(b, at, "expected a size of at least 1, but this is %" PRId64, size);
    int64_t elements = kiln_least(size, LANG_MOST_ELEMENTS + 1);
    for (int i = 0; i < tile->rank; i++) elements *= tile->sizes[i];
    if (tile->rank == LANG_MOST_RANK || elements > LANG_MOST_ELEMENTS)
        LANG_FAIL(b, at, "this tile passes the limit of %d axes and %d elements", LANG_MOST_RANK,
                  LANG_MOST_ELEMENTS);
    tile->sizes[tile->rank] = (int)size;
    tile->axes[tile->rank++] = axis;
}

static kiln_axis_set set_of(const lang_builder *b, const kiln_ref *axes, int count) {
    kiln_axis_set set = 0;
    for (int i = 0; i < count; i++) set |= kiln_ir_axes(b->ir, axes[i]);
    return set;
}

kiln_axis_set kiln_lang_axes_of(const lang_builder *b, const lang_tile *tile) {
    return set_of(b, tile->axes, tile->rank);
}

kiln_ref kiln_lang_shared_axis(lang_builder *b, int size, kiln_axis_set taken) {
    for (kiln_axis_set rest = b->shared_axes & ~taken; rest; rest &= rest - 1) {
        kiln_ref axis = b->ir->axes[__builtin_ctzll(rest)];
        if (b->ir->insts[axis].imm == (uint64_t)size) return axis;
    }
    kiln_ref axis = kiln_ir_axis(b->ir, size, 0);
    kiln_lang_step(b, b->at);
    b->shared_axes |= kiln_ir_axes(b->ir, axis);
    return axis;
}

void kiln_lang_reindex(lang_builder *b, lang_tile *tile, int position, kiln_ref lane) {
    kiln_ref axis = tile->axes[position];
    if (!axis) return;
    b->work += tile->ref / 256;
    kiln_lang_step(b, b->at);
    tile->ref = kiln_substitute(b->ir, tile->ref, axis, lane);
    tile->axes[position] = 0;
    kiln_axis_set old = kiln_ir_axes(b->ir, axis);
    if (tile->stored_axes & old)
        tile->stored_axes = (tile->stored_axes & ~old) | kiln_ir_axes(b->ir, lane);
}

static void move_axis(lang_builder *b, lang_tile *tile, int position, kiln_ref axis) {
    if (tile->axes[position] != axis) kiln_lang_reindex(b, tile, position, axis);
    tile->axes[position] = axis;
}

void kiln_lang_rename(lang_builder *b, lang_tile *tile, const kiln_ref *axes) {
    kiln_axis_set wanted = set_of(b, axes, tile->rank);
    for (int i = 0; i < tile->rank; i++) {
        for (int other = i + 1; other < tile->rank; other++)
            if (axes[i] && tile->axes[other] == axes[i])
                move_axis(b, tile, other,
                          kiln_lang_shared_axis(b, tile->sizes[other],
                                                wanted | kiln_lang_axes_of(b, tile)));
        move_axis(b, tile, i, axes[i]);
    }
}

void kiln_lang_broadcast(lang_builder *b, const lang_token *at, lang_tile *tile,
                         const lang_tile *model) {
    lang_tile wide = *tile;
    int shift = model->rank - tile->rank;
    bool fits = true;
    for (int i = 0; i < tile->rank; i++)
        fits &=
            tile->sizes[i] == 1 || (i + shift >= 0 && tile->sizes[i] == model->sizes[i + shift]);
    if (!fits)
        LANG_FAIL(b, at, "expected a shape that broadcasts to that of %s, but found %s",
                  kiln_lang_describe(b, model), kiln_lang_describe(b, tile));
    for (wide.rank = 0; wide.rank < model->rank; wide.rank++) {
        wide.sizes[wide.rank] = model->sizes[wide.rank];
        wide.axes[wide.rank] = wide.rank >= shift ? tile->axes[wide.rank - shift] : 0;
    }
    *tile = wide;
}

static lang_tile common_shape(lang_builder *b, const lang_token *at, const lang_tile *tiles,
                              int count) {
    lang_tile shape = {0};
    int rank = 0;
    for (int k = 0; k < count; k++) rank = (int)kiln_most(rank, tiles[k].rank);
    for (int from_end = rank; from_end > 0; from_end--) {
        const lang_tile *setter = NULL;
        for (const lang_tile *tile = tiles; tile < tiles + count; tile++) {
            if (tile->rank < from_end || tile->sizes[tile->rank - from_end] == 1) continue;
            if (setter &&
                setter->sizes[setter->rank - from_end] != tile->sizes[tile->rank - from_end])
                LANG_FAIL(b, at, "expected shapes that broadcast together, but found %s and %s",
                          kiln_lang_describe(b, setter), kiln_lang_describe(b, tile));
            setter = tile;
        }
        kiln_lang_add_size(b, at, &shape, setter ? setter->sizes[setter->rank - from_end] : 1, 0);
    }
    return shape;
}

void kiln_lang_align(lang_builder *b, const lang_token *at, lang_tile *tiles, int count) {
    lang_tile shape = common_shape(b, at, tiles, count);
    for (int k = 0; k < count; k++) kiln_lang_broadcast(b, at, &tiles[k], &shape);
    enum { STORED, ANY, NEW };
    for (int choice = STORED; choice <= NEW; choice++)
        for (const lang_tile *tile = tiles; tile < tiles + count; tile++)
            for (int i = 0; i < shape.rank; i++) {
                kiln_axis_set own = kiln_ir_axes(b->ir, tile->axes[i]),
                              taken = kiln_lang_axes_of(b, &shape);
                if (shape.axes[i] || !own) continue;
                if (choice == NEW)
                    shape.axes[i] = kiln_lang_shared_axis(b, shape.sizes[i], taken);
                else if (!(own & taken) && (choice == ANY || own & tile->stored_axes))
                    shape.axes[i] = tile->axes[i];
            }
    for (int k = 0; k < count; k++) {
        kiln_lang_rename(b, &tiles[k], shape.axes);
        shape.stored_axes |= tiles[k].stored_axes;
    }
    for (int k = 0; k < count; k++) tiles[k].stored_axes = shape.stored_axes;
}

/* Fresh axes leave the pass merge_axes free to choose which ones to unify. */
kiln_ref kiln_lang_materialize(lang_builder *b, lang_tile *tile) {
    kiln_ref axes[LANG_MOST_RANK];
    memcpy(axes, tile->axes, sizeof axes);
    for (int i = 0; i < tile->rank; i++) {
        if (tile->sizes[i] == 1 || kiln_ir_axes(b->ir, axes[i]) & tile->stored_axes) continue;
        if (b->ir->axis_count < MOST_OWN_AXES)
            axes[i] = kiln_ir_axis(b->ir, tile->sizes[i], 0);
        else if (!axes[i])
            axes[i] = kiln_lang_shared_axis(b, tile->sizes[i], set_of(b, axes, tile->rank));
    }
    kiln_lang_rename(b, tile, axes);
    tile->stored_axes = kiln_lang_axes_of(b, tile);
    return kiln_ir_var(b->ir, tile->stored_axes, tile->ref);
}
