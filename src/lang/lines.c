/* Functions of a tile's lines along one axis: scans, sorts, the positions of extremes, and gathers.
 */
#include "lang/builder.h"

#include "ir/sort_keys.h"

/* A tile that has an axis at `position`, even if it does not vary there. */
typedef struct lines {
    lang_tile tile;
    int position;
    bool is_reversed;
} lines;

static kiln_ref axis_of(const lines *self) { return self->tile.axes[self->position]; }

static int length_of(const lines *self) { return self->tile.sizes[self->position]; }

/* From the arguments after the tile: an axis, by default the last, and a flag. */
static lines lines_of(lang_builder *b, const lang_node *call, const lang_node *rest) {
    lines self = {kiln_lang_unmasked_value(b, call->parts[0])};
    self.tile =
        kiln_lang_cast(b, call->at, self.tile, self.tile.is_weak ? KILN_F32 : self.tile.dtype);
    self.position =
        kiln_lang_position(b, call->at, &self.tile, rest ? kiln_lang_integer(b, rest) : -1);
    self.is_reversed = rest && rest->next && kiln_lang_integer(b, rest->next);
    if (!axis_of(&self) && length_of(&self) > 1)
        self.tile.axes[self.position] =
            kiln_lang_shared_axis(b, length_of(&self), kiln_lang_axes_of(b, &self.tile));
    kiln_lang_step(b, call->at);
    return self;
}

/* The tile with the value of a statement over the same axes. */
static lang_tile yielded(lang_builder *b, lang_tile tile, kiln_ref ref) {
    tile.ref = ref;
    tile.dtype = kiln_ir_type(b->ir, ref);
    tile.stored_axes |= kiln_ir_axes(b->ir, ref);
    return tile;
}

static lang_tile lane_numbers(lang_builder *b, const lines *self) {
    lang_tile lanes = self->tile;
    lanes.dtype = KILN_I32;
    lanes.ref = axis_of(self) ? axis_of(self) : kiln_ir_int(b->ir, KILN_I32, 0);
    return lanes;
}

/* Each lane takes the one that `from` names. `from` has the tile's axes. */
static lang_tile permuted(lang_builder *b, const lines *self, lang_tile tile, kiln_ref from) {
    kiln_ref axis = axis_of(self);
    kiln_ref other = kiln_lang_shared_axis(b, length_of(self), kiln_lang_axes_of(b, &tile));
    kiln_lang_reindex(b, &tile, self->position, other);
    tile.axes[self->position] = other;
    kiln_lang_reindex(b, &tile, self->position, from);
    tile.axes[self->position] = axis;
    return tile;
}

static lang_tile in_direction(lang_builder *b, const lines *self, lang_tile tile) {
    if (!self->is_reversed) return tile;
    kiln_ref last = kiln_ir_int(b->ir, KILN_I32, length_of(self) - 1);
    return permuted(b, self, tile, kiln_ir_binary(b->ir, KILN_OP_SUB, last, axis_of(self)));
}

lang_tile kiln_lang_scan(lang_builder *b, const lang_node *call, kiln_op op) {
    lines self = lines_of(b, call, call->parts[0]->next);
    kiln_dtype given = self.tile.dtype, dtype = kiln_dtype_is_narrow(given)
                                                    ? KILN_F32
                                                    : kiln_lang_common_type(&self.tile, &self.tile);
    lang_tile tile = kiln_lang_cast(b, call->at, self.tile, dtype);
    if (axis_of(&self)) {
        tile = in_direction(b, &self, tile);
        kiln_ref total =
            kiln_ir_var(b->ir, kiln_ir_axes(b->ir, tile.ref) & ~kiln_ir_axes(b->ir, axis_of(&self)),
                        kiln_ir_const(b->ir, dtype, kiln_op_exact_identity(op, dtype)));
        tile = in_direction(
            b, &self, yielded(b, tile, kiln_ir_scan(b->ir, op, total, tile.ref, axis_of(&self))));
    }
    return op == KILN_OP_MAX || op == KILN_OP_MIN ? kiln_lang_cast(b, call->at, tile, given) : tile;
}

/* The first of the extremes, or of the NaNs, as in NumPy. */
lang_tile kiln_lang_extreme_position(lang_builder *b, const lang_node *call, kiln_op op) {
    const lang_token *at = call->at;
    lines self = lines_of(b, call, call->parts[0]->next);
    lang_tile x = self.tile;
    lang_tile extreme = kiln_lang_reduce(b, at, op, x, self.position);
    extreme = kiln_lang_with_new_axis(b, at, &extreme, self.position);
    lang_tile is_found =
        kiln_lang_binary(b, at, KILN_OP_OR, kiln_lang_binary(b, at, KILN_OP_EQ, x, extreme),
                         kiln_lang_binary(b, at, KILN_OP_NE, x, x));
    lang_tile last = kiln_lang_scalar(b, kiln_ir_int(b->ir, KILN_I32, length_of(&self) - 1));
    return kiln_lang_reduce(b, at, KILN_OP_MIN,
                            kiln_lang_select(b, at, is_found, lane_numbers(b, &self), last),
                            self.position);
}

static kiln_key_format format_of(lang_builder *b, kiln_dtype dtype, bool descends) {
    return (kiln_key_format){dtype, kiln_ir_int(b->ir, kiln_key_type(dtype), -descends)};
}

static lang_tile sorted_keys(lang_builder *b, const lines *self, kiln_ref keys) {
    return yielded(b, self->tile, kiln_ir_sort(b->ir, keys, axis_of(self), 0));
}

lang_tile kiln_lang_sort(lang_builder *b, const lang_node *call, kiln_op op) {
    (void)op;
    lines self = lines_of(b, call, call->parts[0]->next);
    if (!axis_of(&self)) return self.tile;
    kiln_key_format format = format_of(b, self.tile.dtype, self.is_reversed);
    lang_tile tile =
        sorted_keys(b, &self, kiln_encode_key(b->ir, format, self.tile.ref, axis_of(&self)));
    tile.ref = kiln_decode_key(b->ir, format, tile.ref);
    tile.dtype = format.dtype;
    return tile;
}

/* The positions of a stable sort by values of up to 32 bits. */
static lang_tile order_by(lang_builder *b, const lines *self, kiln_ref values, bool descends) {
    kiln_key_format format = format_of(b, kiln_ir_type(b->ir, values), descends);
    lang_tile tile = sorted_keys(b, self, kiln_encode_pair(b->ir, format, values, axis_of(self)));
    tile.ref = kiln_decode_position(b->ir, tile.ref);
    tile.dtype = KILN_I32;
    return tile;
}

/* Keys of 64 bits leave no room for a position, so they are sorted by their low half, and then by
 * their high one. */
lang_tile kiln_lang_argsort(lang_builder *b, const lang_node *call, kiln_op op) {
    (void)op;
    kiln_ir *ir = b->ir;
    lines self = lines_of(b, call, call->parts[0]->next);
    if (!axis_of(&self)) return lane_numbers(b, &self);
    if (kiln_dtype_size(self.tile.dtype) < 8)
        return order_by(b, &self, self.tile.ref, self.is_reversed);
    kiln_ref keys =
        kiln_encode_key(ir, format_of(b, self.tile.dtype, self.is_reversed), self.tile.ref, 0);
    lang_tile first = order_by(b, &self, kiln_ir_cast(ir, KILN_U32, keys), false), high = self.tile;
    high.ref = kiln_ir_cast(ir, KILN_I32, kiln_ir_with(ir, KILN_OP_SHR, keys, 32));
    lang_tile second = order_by(b, &self, permuted(b, &self, high, first.ref).ref, false);
    lang_tile order = permuted(b, &self, first, second.ref);
    order.stored_axes |= second.stored_axes;
    return order;
}

/* As NumPy's take_along_axis, with each index clamped to the tile. */
lang_tile kiln_lang_gather(lang_builder *b, const lang_node *call, kiln_op op) {
    (void)op;
    const lang_node *second = call->parts[0]->next;
    lines self = lines_of(b, call, second->next);
    lang_tile lanes = kiln_lang_unmasked_value(b, second);
    if (lanes.is_pointer || kiln_dtype_is_float(lanes.dtype) ||
        (lanes.rank != self.tile.rank && self.tile.rank > 1))
        LANG_FAIL(b, second->at, "expected integers with the axes of %s, but found %s",
                  kiln_lang_describe(b, &self.tile), kiln_lang_describe(b, &lanes));
    lanes = kiln_lang_binary(b, call->at, KILN_OP_MAX, lanes,
                             kiln_lang_scalar(b, kiln_ir_int(b->ir, KILN_I32, 0)));
    lanes =
        kiln_lang_binary(b, call->at, KILN_OP_MIN, lanes,
                         kiln_lang_scalar(b, kiln_ir_int(b->ir, KILN_I32, length_of(&self) - 1)));
    lanes = kiln_lang_cast(b, call->at, lanes, KILN_I32);

    /* The other axes are matched as in any operation, while this one stands apart. */
    lang_tile shape[] = {lanes, self.tile};
    shape[1].rank = self.tile.rank > 1 ? self.tile.rank : 0;
    shape[1].sizes[self.position] = 1;
    shape[1].axes[self.position] = 0;
    shape[1].ref = kiln_ir_int(b->ir, KILN_I32, 0);
    kiln_lang_align(b, call->at, shape, 2);
    lang_tile result = shape[0];
    kiln_ref axes[LANG_MOST_RANK];
    for (int i = 0; i < self.tile.rank; i++)
        axes[i] = i != self.position ? (self.tile.sizes[i] > 1 ? result.axes[i] : 0)
                  : axis_of(&self)   ? kiln_lang_shared_axis(b, length_of(&self),
                                                             kiln_lang_axes_of(b, &result) |
                                                                 kiln_lang_axes_of(b, &self.tile))
                                     : 0;
    kiln_lang_rename(b, &self.tile, axes);
    kiln_lang_reindex(b, &self.tile, self.position, result.ref);
    result.ref = self.tile.ref;
    result.dtype = self.tile.dtype;
    result.stored_axes |= self.tile.stored_axes;
    return result;
}
