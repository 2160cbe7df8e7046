/* What changes a tile's shape: ranges, subscripts, reductions, transposes and reshapes. */
#include "lang/builder.h"

#include <inttypes.h>

static kiln_ref number(lang_builder *b, int64_t value) {
    return kiln_ir_int(b->ir, KILN_I32, value);
}

static kiln_ref with(lang_builder *b, kiln_op op, kiln_ref x, int64_t value) {
    return kiln_ir_binary(b->ir, op, x, number(b, value));
}

static lang_tile without_sizes(lang_tile tile) {
    tile.rank = 0;
    return tile;
}

static void remove_position(lang_tile *tile, int position) {
    for (tile->rank--; position < tile->rank; position++) {
        tile->sizes[position] = tile->sizes[position + 1];
        tile->axes[position] = tile->axes[position + 1];
    }
}

static kiln_ref axis_for(lang_builder *b, int size, kiln_axis_set taken) {
    return size > 1 ? kiln_lang_shared_axis(b, size, taken) : 0;
}

lang_tile kiln_lang_range(lang_builder *b, const lang_node *node) {
    int64_t first = kiln_lang_integer(b, node->parts[0]),
            end = kiln_lang_integer(b, node->parts[1]);
    lang_tile range = {.dtype = KILN_I32};
    kiln_lang_add_size(b, node->at, &range, end - first, 0);
    kiln_ref axis = range.axes[0] = axis_for(b, range.sizes[0], 0);
    range.ref = with(b, KILN_OP_ADD, axis ? axis : number(b, 0), first);
    return range;
}

int kiln_lang_position(lang_builder *b, const lang_token *at, const lang_tile *tile, int64_t axis) {
    if (axis < -tile->rank || axis >= tile->rank)
        LANG_FAIL(b, at, "expected an axis of %s, but found %" PRId64, kiln_lang_describe(b, tile),
                  axis);
    return (int)(axis < 0 ? axis + tile->rank : axis);
}

lang_tile kiln_lang_reduce(lang_builder *b, const lang_token *at, kiln_op op, lang_tile tile,
                           int64_t position) {
    int which = kiln_lang_position(b, at, &tile, position);
    kiln_dtype given = tile.dtype;
    tile = kiln_lang_cast(
        b, at, tile, kiln_dtype_is_narrow(given) ? KILN_F32 : kiln_lang_common_type(&tile, &tile));
    lang_tile total = tile;
    remove_position(&total, which);
    if (tile.sizes[which] > 1) {
        total.ref = kiln_ir_const(b->ir, tile.dtype, kiln_op_identity(op, tile.dtype));
        kiln_ref var = kiln_lang_materialize(b, &total), axes[LANG_MOST_RANK];
        for (int i = 0; i < tile.rank; i++)
            axes[i] = i == which ? tile.axes[i] : total.axes[i - (i > which)];
        if (!axes[which] || kiln_ir_axes(b->ir, axes[which]) & total.stored_axes)
            axes[which] = kiln_lang_shared_axis(b, tile.sizes[which], total.stored_axes);
        kiln_lang_rename(b, &tile, axes);
        kiln_ir_reduce(b->ir, op, var, tile.ref, axes[which]);
        total.ref = kiln_ir_read(b->ir, var);
    }
    return op == KILN_OP_ADD ? total : kiln_lang_cast(b, at, total, given);
}

static int64_t bound_of(lang_builder *b, const lang_node *node, int size, int64_t otherwise) {
    int64_t given = node ? kiln_lang_integer(b, node) : otherwise;
    if (node && (given < -size || given > size))
        LANG_FAIL(b, node->at, "expected a position from %d to %d, but found %" PRId64, -size, size,
                  given);
    return node && given < 0 ? given + size : given;
}

static void slice(lang_builder *b, const lang_node *node, lang_tile *tile, int position) {
    int size = tile->sizes[position];
    int64_t step = node->parts[2] ? kiln_lang_integer(b, node->parts[2]) : 1;
    int64_t first = bound_of(b, node->parts[0], size, step < 0 ? size - 1 : 0);
    int64_t end = bound_of(b, node->parts[1], size, step < 0 ? -1 : size);
    if (step < 0) first = kiln_least(first, size - 1);
    int64_t count = step > 0 ? kiln_divide_up(end - first, step)
                    : step   ? kiln_divide_up(first - end, -step)
                             : 0;
    if (count < 1) LANG_FAIL(b, node->at, "expected a slice with at least one element");
    if (count == size && step == 1) return;
    kiln_ref axis = tile->axes[position] ? axis_for(b, (int)count, kiln_lang_axes_of(b, tile)) : 0;
    kiln_lang_reindex(
        b, tile, position,
        with(b, KILN_OP_ADD, axis ? with(b, KILN_OP_MUL, axis, step) : number(b, 0), first));
    tile->sizes[position] = (int)count;
    tile->axes[position] = axis;
}

/* An index that is known only at run time is clamped to the tile. */
static void take_one(lang_builder *b, const lang_node *node, lang_tile *tile, int position) {
    lang_tile index = kiln_lang_unmasked_value(b, node);
    int size = tile->sizes[position];
    if (index.rank || index.is_pointer || kiln_dtype_is_float(index.dtype))
        LANG_FAIL(b, node->at, "expected one integer, but found %s", kiln_lang_describe(b, &index));
    kiln_ref lane = kiln_ir_cast(b->ir, KILN_I32, index.ref);
    if (kiln_ir_is_const(b->ir, lane)) {
        int64_t given = (int64_t)b->ir->insts[lane].imm;
        if (given < -size || given >= size)
            LANG_FAIL(b, node->at, "expected an index below %d, but found %" PRId64, size, given);
        lane = number(b, given < 0 ? given + size : given);
    }
    kiln_lang_reindex(b, tile, position,
                      with(b, KILN_OP_MIN, with(b, KILN_OP_MAX, lane, 0), size - 1));
    remove_position(tile, position);
}

lang_tile kiln_lang_with_new_axis(lang_builder *b, const lang_token *at, const lang_tile *tile,
                                  int position) {
    lang_tile wider = without_sizes(*tile);
    for (int i = 0; i <= tile->rank; i++) {
        if (i == position) kiln_lang_add_size(b, at, &wider, 1, 0);
        if (i < tile->rank) kiln_lang_add_size(b, at, &wider, tile->sizes[i], tile->axes[i]);
    }
    return wider;
}

/* One subscript of x[^1, ^0]. */
static bool is_transposed_axis(const lang_node *part) {
    return part->kind == NODE_UNARY && kiln_lang_is(part->at, "^");
}

lang_tile kiln_lang_subscript(lang_builder *b, const lang_node *node, lang_tile tile) {
    if (is_transposed_axis(node->parts[1])) {
        for (const lang_node *part = node->parts[1]; part; part = part->next)
            if (!is_transposed_axis(part))
                kiln_lang_expected(b->source, part->at, "'^' and an axis");
        return kiln_lang_transpose(b, node->at, tile, node->parts[1]);
    }
    const lang_tile given = tile;
    int position = 0;
    for (const lang_node *part = node->parts[1]; part; part = part->next) {
        if (part->kind == NODE_WORD && kiln_lang_is(part->at, "newaxis"))
            tile = kiln_lang_with_new_axis(b, part->at, &tile, position++);
        else if (position == tile.rank)
            LANG_FAIL(b, part->at, "expected at most %d subscripts of %s, apart from newaxis",
                      given.rank, kiln_lang_describe(b, &given));
        else if (part->kind == NODE_SLICE)
            slice(b, part, &tile, position++);
        else if (part->kind != NODE_WORD)
            take_one(b, part, &tile, position);
        else
            tile = kiln_lang_reduce(b, part->at,
                                    kiln_lang_is(part->at, "+")     ? KILN_OP_ADD
                                    : kiln_lang_is(part->at, "max") ? KILN_OP_MAX
                                                                    : KILN_OP_MIN,
                                    tile, position);
    }
    return tile;
}

lang_tile kiln_lang_transpose(lang_builder *b, const lang_token *at, lang_tile tile,
                              const lang_node *order) {
    if (tile.rank < 2)
        LANG_FAIL(b, at, "expected a tile of two axes or more, but found %s",
                  kiln_lang_describe(b, &tile));
    lang_tile result = without_sizes(tile);
    unsigned used = 0;
    for (const lang_node *part = order; part || result.rank < tile.rank;
         part = part ? part->next : NULL) {
        int64_t from = part ? kiln_lang_integer(b, is_transposed_axis(part) ? part->parts[0] : part)
                       : order ? -1
                               : result.rank ^ (result.rank < 2);
        if (from < 0 || from >= tile.rank || used >> from & 1)
            LANG_FAIL(b, part ? part->at : at, "expected each of the %d axes once", tile.rank);
        used |= 1u << from;
        kiln_lang_add_size(b, at, &result, tile.sizes[from], tile.axes[from]);
    }
    return result;
}

int kiln_lang_elements(const lang_tile *tile) {
    int elements = 1;
    for (int i = 0; i < tile->rank; i++) elements *= tile->sizes[i];
    return elements;
}

lang_tile kiln_lang_reshape(lang_builder *b, const lang_token *at, lang_tile tile,
                            const lang_node *sizes) {
    lang_tile result = without_sizes(tile);
    kiln_ref flat = number(b, 0);
    for (; sizes; sizes = sizes->next) {
        kiln_axis_set taken = kiln_lang_axes_of(b, &tile) | kiln_lang_axes_of(b, &result);
        kiln_lang_add_size(b, sizes->at, &result, kiln_lang_integer(b, sizes), 0);
        int size = result.sizes[result.rank - 1];
        kiln_ref axis = result.axes[result.rank - 1] = axis_for(b, size, taken);
        if (axis) flat = kiln_ir_binary(b->ir, KILN_OP_ADD, with(b, KILN_OP_MUL, flat, size), axis);
    }
    if (kiln_lang_elements(&result) != kiln_lang_elements(&tile))
        LANG_FAIL(b, at, "expected a shape with the %d elements of %s, but found %s",
                  kiln_lang_elements(&tile), kiln_lang_describe(b, &tile),
                  kiln_lang_describe(b, &result));
    for (int i = tile.rank; i-- > 0; flat = with(b, KILN_OP_INDEX_DIV, flat, tile.sizes[i]))
        kiln_lang_reindex(b, &tile, i, i ? with(b, KILN_OP_INDEX_MOD, flat, tile.sizes[i]) : flat);
    result.ref = tile.ref;
    result.stored_axes = tile.stored_axes;
    return result;
}
