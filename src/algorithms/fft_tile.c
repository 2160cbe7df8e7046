/* Lanes, loads and stores of an FFT's tile. */
#include "algorithms/fft_tile.h"

static kiln_ref number(kiln_ir *ir, int64_t value) { return kiln_ir_int(ir, KILN_I32, value); }

/* A GPU gets one axis, so that sizes that are not powers of two leave few threads idle. */
kiln_fft_lanes kiln_fft_spread(const kiln_fft_tile *tile, int64_t count,
                               const kiln_fft_place *place) {
    kiln_ir *ir = tile->ir;
    if (!tile->is_gpu) {
        kiln_ref position = kiln_ir_axis(ir, count, 0);
        return (kiln_fft_lanes){kiln_ir_axis(ir, tile->lines, 0), position};
    }
    kiln_ref lane = kiln_ir_axis(ir, tile->lines * count, 0);
    int64_t inner = place->is_columns ? tile->lines : count;
    kiln_ref slow = kiln_ir_with(ir, KILN_OP_INDEX_DIV, lane, inner),
             fast = kiln_ir_with(ir, KILN_OP_INDEX_MOD, lane, inner);
    return place->is_columns ? (kiln_fft_lanes){fast, slow} : (kiln_fft_lanes){slow, fast};
}

/* A CPU's is [position][part][line]. A GPU's is [part][line][position], with lines an odd number
 * apart. */
kiln_fft_place kiln_fft_scratch(const kiln_fft_tile *tile, int64_t length, int64_t pad_every) {
    kiln_ir *ir = tile->ir;
    int64_t pitch = tile->is_gpu ? (length + (pad_every ? length / pad_every : 0)) | 1 : length,
            size = pitch * tile->lines;
    kiln_fft_place place = {
        kiln_ir_scratch(ir, tile->element, tile->element == tile->real ? 2 * size : size),
        number(ir, 0)};
    place.line_stride = number(ir, tile->is_gpu ? pitch : 1);
    place.stride = number(ir, tile->is_gpu ? 1 : 2 * tile->lines);
    place.imaginary = tile->is_gpu ? size : tile->lines;
    return place;
}

static kiln_ref add_product(kiln_ir *ir, kiln_ref sum, kiln_ref count, kiln_ref stride) {
    if (!count) return sum;
    return kiln_ir_offset(
        ir, sum,
        kiln_ir_binary(ir, KILN_OP_MUL, kiln_ir_cast(ir, kiln_ir_type(ir, stride), count), stride));
}

static kiln_ref index_of(kiln_ir *ir, const kiln_fft_place *place, kiln_fft_lanes at,
                         int64_t offset) {
    if (place->pad_every) {
        at.position = kiln_ir_offset(
            ir, at.position, kiln_ir_with(ir, KILN_OP_INDEX_DIV, at.position, place->pad_every));
        offset += offset / place->pad_every;
    }
    kiln_ref index =
        add_product(ir, place->base, place->line_stride ? at.line : 0, place->line_stride);
    index = add_product(ir, index, at.position, place->stride);
    return add_product(ir, index, number(ir, offset), place->stride);
}

static kiln_ref mask_of(const kiln_fft_tile *tile, const kiln_fft_place *place, kiln_ref line) {
    return place->is_tensor ? kiln_ir_binary(tile->ir, KILN_OP_LT, line, tile->live_lines) : 0;
}

static kiln_ref mask_at(const kiln_fft_tile *tile, const kiln_fft_place *place, kiln_fft_lanes at,
                        int64_t offset) {
    kiln_ir *ir = tile->ir;
    kiln_ref has_line = mask_of(tile, place, at.line);
    if (!place->length) return has_line;
    kiln_ref is_inside = kiln_ir_binary(
        ir, KILN_OP_LT, kiln_ir_with(ir, KILN_OP_ADD, at.position, offset), place->length);
    return has_line ? kiln_ir_binary(ir, KILN_OP_AND, has_line, is_inside) : is_inside;
}

static kiln_ref bitcast(kiln_ir *ir, kiln_dtype type, kiln_ref value) {
    return kiln_ir_apply(ir, KILN_OP_BITCAST, type, (kiln_ref[3]){value});
}

kiln_ir_complex kiln_fft_load(const kiln_fft_tile *tile, const kiln_fft_place *from,
                              kiln_fft_lanes at, int64_t offset) {
    kiln_ir *ir = tile->ir;
    kiln_ref index = index_of(ir, from, at, offset), mask = mask_at(tile, from, at, offset);
    kiln_ref first = kiln_ir_load(ir, from->buffer, index, mask, 0);
    if (tile->element == tile->real)
        return (kiln_ir_complex){
            first, kiln_ir_load(ir, from->buffer,
                                kiln_ir_with(ir, KILN_OP_ADD, index, from->imaginary), mask, 0)};
    kiln_ref re = bitcast(ir, KILN_F32, kiln_ir_cast(ir, KILN_U32, first));
    return (kiln_ir_complex){
        re, bitcast(ir, KILN_F32,
                    kiln_ir_cast(ir, KILN_U32, kiln_ir_with(ir, KILN_OP_SHR, first, 32)))};
}

void kiln_fft_store(const kiln_fft_tile *tile, const kiln_fft_place *to, kiln_fft_lanes at,
                    int64_t offset, kiln_ir_complex value) {
    kiln_ir *ir = tile->ir;
    kiln_ref index = index_of(ir, to, at, offset), mask = mask_at(tile, to, at, offset);
    if (tile->element == tile->real) {
        kiln_ir_store(ir, to->buffer, index, mask, value.re);
        kiln_ir_store(ir, to->buffer, kiln_ir_with(ir, KILN_OP_ADD, index, to->imaginary), mask,
                      value.im);
        return;
    }
    kiln_ref low = kiln_ir_cast(ir, KILN_U64, bitcast(ir, KILN_U32, value.re)),
             high = kiln_ir_cast(ir, KILN_U64, bitcast(ir, KILN_U32, value.im));
    kiln_ir_store(ir, to->buffer, index, mask,
                  kiln_ir_binary(ir, KILN_OP_OR, low, kiln_ir_with(ir, KILN_OP_SHL, high, 32)));
}

/* On a CPU both places hold the parts of a line in turn, so this copies floats. It goes in pieces,
 * since the lowering transposes through a tile of its own, which should stay in the first cache. */
void kiln_fft_transpose(const kiln_fft_tile *tile, const kiln_fft_place *to,
                        const kiln_fft_place *from, int64_t length) {
    enum { PIECE = 256 };
    kiln_ir *ir = tile->ir;
    if (tile->is_gpu) {
        kiln_fft_lanes at = kiln_fft_spread(tile, length, to);
        kiln_fft_store(tile, to, at, 0, kiln_fft_load(tile, from, at, 0));
        return;
    }
    kiln_ref live = (from->is_tensor ? from : to)->length;
    kiln_ref floats = live ? kiln_ir_with(ir, KILN_OP_MUL, live, 2) : number(ir, 2 * length);
    kiln_ref pieces = kiln_ir_with(ir, KILN_OP_INDEX_DIV,
                                   kiln_ir_with(ir, KILN_OP_ADD, floats, PIECE - 1), PIECE);
    kiln_ref first = kiln_ir_with(ir, KILN_OP_MUL, kiln_ir_loop(ir, pieces), PIECE);
    kiln_ref line = kiln_ir_axis(ir, tile->lines, 0),
             left = kiln_ir_binary(ir, KILN_OP_SUB, floats, first);
    kiln_ref part =
        kiln_ir_offset(ir, first, kiln_ir_axis(ir, PIECE, live || 2 * length % PIECE ? left : 0));
    kiln_ref indices[2];
    for (int i = 0; i < 2; i++) {
        const kiln_fft_place *place = i ? to : from;
        indices[i] = add_product(ir, add_product(ir, place->base, line, place->line_stride), part,
                                 number(ir, place->imaginary));
    }
    kiln_ref value = kiln_ir_load(ir, from->buffer, indices[0], mask_of(tile, from, line), 0);
    kiln_ir_store(ir, to->buffer, indices[1], mask_of(tile, to, line), value);
    kiln_ir_end(ir);
}
